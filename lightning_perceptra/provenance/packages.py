"""Hashes of installed packages, from their files and whatever version they claim."""

import hashlib
import re
import sys
import time
import uuid
from collections.abc import Iterable
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

import psutil

from lightning_perceptra.provenance.hashing import hash_data
from lightning_perceptra.provenance.origins import (
    INSTALL_DIRECTORY_NAMES,
    OWN_PACKAGE,
    get_origin,
)

_CODE_SUFFIXES = (".py", ".so", ".pyd")
_TOP_LEVEL_IMPORT = re.compile(rb"^(?:from|import) +(\w+)", re.MULTILINE)
# By the id of a module's spec, which a reload replaces. Holding the spec keeps its id unique.
_load_tokens: dict[int, tuple[object, str]] = {}


class _CodeFile(NamedTuple):
    content_hash: str
    imported_packages: frozenset[str]


@cache  # a process runs the code that it imported first
def hash_own_package() -> str:
    """Return a hash of this package's source files."""
    return hash_package_files(OWN_PACKAGE)


def hash_package_files(package_name: str) -> str:
    """Return a hash of a top-level package's code files, without importing it."""
    paths = _list_code_files(_find_spec(package_name))
    return hash_data([_read_code_file(path).content_hash for path in paths])


def hash_package(package_name: str) -> str:
    """Return a hash of an installed package, and of the untrusted ones that its modules import."""
    install_directories = [path for path in sys.path if Path(path).name in INSTALL_DIRECTORY_NAMES]
    hashes: dict[str, object] = {}
    pending_specs = {package_name: _find_spec(package_name)}
    while pending_specs:
        name, spec = pending_specs.popitem()
        paths = _list_code_files(spec)
        files = [_read_code_file(path) for path in paths]
        hashes[name] = [file.content_hash for file in files], get_load_token(name, paths)
        for imported_name in {name for file in files for name in file.imported_packages}:
            if imported_name in hashes or get_origin({"__name__": imported_name}).is_library:
                continue
            if imported_spec := PathFinder.find_spec(imported_name, install_directories):
                pending_specs[imported_name] = imported_spec
    return hash_data(hashes)


def get_load_token(module_name: str, paths: Iterable[Path]) -> str:
    """Return text to hash along with a module's files, in case they are not what was imported.

    The text is empty if no file has changed since this process started. Otherwise it is unique to
    this import of the module, so that no other process takes the files for the code that ran.
    """
    module = sys.modules.get(module_name)
    if module is None or all(path.stat().st_ctime < _get_process_start_time() for path in paths):
        return ""
    spec = module.__spec__ or module
    return _load_tokens.setdefault(id(spec), (spec, uuid.uuid4().hex))[1]


@cache
def _get_process_start_time() -> float:
    start_time = psutil.Process().create_time()
    if sys.platform == "linux":  # psutil adds the boot time, which is rounded to whole seconds
        boot_time = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        start_time += boot_time - psutil.boot_time()
    return start_time


def _find_spec(package_name: str) -> ModuleSpec | None:
    """Find a package without the finders in `sys.meta_path`, some of which import as they look."""
    loaded_spec = getattr(sys.modules.get(package_name), "__spec__", None)
    return loaded_spec or PathFinder.find_spec(package_name)


def _list_code_files(spec: ModuleSpec | None) -> list[Path]:
    if spec is None:
        return []
    if spec.submodule_search_locations is None:
        return [Path(spec.origin)] if spec.origin and Path(spec.origin).is_file() else []
    paths = []
    for directory in spec.submodule_search_locations:
        paths += sorted(Path(directory).rglob("*"))
    return [path for path in paths if path.suffix in _CODE_SUFFIXES and path.is_file()]


def _read_code_file(path: Path) -> _CodeFile:
    status = path.stat()
    return _read_file_version(path, status.st_size, status.st_ctime_ns)


@cache
def _read_file_version(path: Path, size: int, change_time: int) -> _CodeFile:
    """Read a file once for each `size` and `change_time`."""
    content = path.read_bytes()
    names = _TOP_LEVEL_IMPORT.findall(content) if path.suffix == ".py" else []
    return _CodeFile(hashlib.sha256(content).hexdigest(), frozenset(map(bytes.decode, names)))
