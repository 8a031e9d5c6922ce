"""Whether code is the user's, an installed package's, or a trusted library's."""

import sys
import sysconfig
from collections.abc import Mapping
from enum import Enum, auto
from functools import cache
from pathlib import Path

OWN_PACKAGE = "lightning_perceptra"
_TRUSTED_PACKAGES = {
    OWN_PACKAGE,
    "lazy_loader",
    "lightning",
    "lightning_fabric",
    "llvmlite",
    "matplotlib",
    "numba",
    "numpy",
    "pandas",
    "pytorch_lightning",
    "scipy",
    "torch",
    "torchmetrics",
    "triton",
}
INSTALL_DIRECTORY_NAMES = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY_DIRECTORIES = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]


class Origin(Enum):
    """Where a module comes from, which decides how its code is compared."""

    STANDARD = auto()  # the standard library: by name
    TRUSTED = auto()  # the numerical stack: by name, so that an upgrade keeps stored results
    INSTALLED = auto()  # any other package, or an extension module: by the contents of its files
    USER = auto()  # a script, a notebook or a local module: by its code and values in memory

    @property
    def is_library(self) -> bool:
        """Whether the code is compared by name only."""
        return self in (Origin.STANDARD, Origin.TRUSTED)


def get_package_name(namespace: Mapping[str, object]) -> str:
    """Return the top-level package of the module whose globals are `namespace`."""
    return str(namespace.get("__name__")).partition(".")[0]


def get_origin(namespace: Mapping[str, object]) -> Origin:
    """Return the origin of the module whose globals are `namespace`."""
    file_name = namespace.get("__file__")
    if not isinstance(file_name, str):
        file_name = None
    return _classify(get_package_name(namespace), file_name)


def is_library_file(path: Path) -> bool:
    """Return whether the absolute `path` belongs to Python, an installed package or this one."""
    if INSTALL_DIRECTORY_NAMES.intersection(path.parts):
        return True
    directories = [*_STANDARD_LIBRARY_DIRECTORIES, str(Path(__file__).parent.parent)]
    return any(path.is_relative_to(directory) for directory in directories)


@cache
def _classify(package_name: str, file_name: str | None) -> Origin:
    if package_name in _TRUSTED_PACKAGES:
        return Origin.TRUSTED
    if file_name is None:
        is_standard = package_name in (*sys.stdlib_module_names, *sys.builtin_module_names)
        return Origin.STANDARD if is_standard else Origin.USER
    # The location decides: a user's statistics.py has the name of a standard module.
    path = Path(file_name)
    if INSTALL_DIRECTORY_NAMES.intersection(path.parts):
        return Origin.INSTALLED
    if is_library_file(path):
        return Origin.STANDARD
    return Origin.INSTALLED if path.suffix in (".so", ".pyd") else Origin.USER
