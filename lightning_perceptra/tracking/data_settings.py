"""Which data are built-in problems, and which settings of other data are public."""

import re
from collections.abc import Mapping
from numbers import Integral

import yaml

SIZES = ("n", "dim", "n_val", "n_test", "batch_size")
# These names are trusted only for this package's classes, which define what they mean.
_PUBLIC_ARGUMENTS = (
    *SIZES,
    *("holdout", "validation", "seed", "standardize", "noise", "flip", "sampling", "resample"),
)
_SYNTHETIC_CLASSES = (
    *("Convex1D", "RadialBump", "GaussianBarron"),
    *("TeacherStudent", "Sawtooth", "TwoClass"),
)
_PACKAGE_CLASSES = (*_SYNTHETIC_CLASSES, "Table", "FunctionData")
_FUNCTION_SETTINGS = ("distribution", "inputs", "boundary")

DataSettings = Mapping[str, object]  # `class_path` beside the class's arguments


def parse_data_settings(config_text: str | None) -> dict[str, object]:
    """Return the data's `class_path` and arguments from the text of a config.yaml."""
    section = (yaml.safe_load(config_text or "") or {}).get("data") or {}
    return {**section.get("init_args", {}), "class_path": section.get("class_path", "")}


def is_synthetic(data: DataSettings) -> bool:
    """Return whether `data` is a built-in problem that calls no user-defined function."""
    functions = [data[name] for name in _FUNCTION_SETTINGS if data.get(name) is not None]
    is_built_in = all(isinstance(function, str) and "." not in function for function in functions)
    return is_built_in and _get_package_class_name(data) in _SYNTHETIC_CLASSES


def get_private_names(data: DataSettings) -> list[str]:
    """Return the keys of `data` whose values may be sent only with `log_data`."""
    if is_synthetic(data):
        return []
    if _get_package_class_name(data) in _PACKAGE_CLASSES:
        public_names = ["class_path", *_PUBLIC_ARGUMENTS]
    else:
        public_names = [name for name in SIZES if isinstance(data.get(name), Integral | None)]
    return [name for name in data if name not in public_names]


def _get_package_class_name(data: DataSettings) -> str | None:
    """Return the short name of the data's class, or None for a class from another package."""
    class_path = data.get("class_path")
    if isinstance(class_path, type):
        class_path = f"{class_path.__module__}.{class_path.__name__}"
    match = re.fullmatch(r"(?:lightning_perceptra\.(?:\w+\.)*)?(\w+)", str(class_path))
    return match[1] if match else None
