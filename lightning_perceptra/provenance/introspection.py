"""The parts of modules, functions and instances that determine their behaviour."""

import copyreg
import functools
import io
import os
import random
import sys
import threading
import types
import weakref
from collections.abc import Mapping
from types import FunctionType, ModuleType

import numba
import numpy as np
import torch

from lightning_perceptra.provenance.origins import Origin, get_origin

LAZY_IMPORT_TYPES = getattr(types, "LazyImportType", ())  # new in Python 3.15
# No result can depend on which object of such a type a function holds.
_STATELESS_TYPES = (
    type(threading.Lock()),
    type(threading.RLock()),
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    type(os.environ),  # the variables that are read are recorded one by one
)
# Their unseeded state differs in every process. The statements that seed them are hashed instead.
_GLOBAL_GENERATORS = (np.random.mtrand._rand, random.random.__self__)  # type: ignore[attr-defined]


def resolve_lazy_import(value: object) -> object:
    """Return the object that a lazy import stands for, or else `value` itself."""
    if not isinstance(value, LAZY_IMPORT_TYPES):
        return value
    try:
        return value.resolve()
    except Exception as error:  # an import runs the module, which may raise anything
        return type(error)


def get_module_contents(namespace: Mapping[str, object]) -> dict[str, object]:
    """Return a module's globals without the interpreter's own, such as `__file__`."""
    return {
        name: value
        for name, value in list(namespace.items())
        if name == "__getattr__" or not (name.startswith("__") and name.endswith("__"))
    }


def get_closure(function: FunctionType) -> dict[str, object]:
    """Return the free variables of `function` that have a value, by name."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # the enclosing function has not assigned it yet
            continue
    return values


def is_submodule(package_namespace: Mapping[str, object], name: str, value: object) -> bool:
    """Return whether `value`, the package's global `name`, is its submodule of that name."""
    full_name = f"{package_namespace.get('__name__')}.{name}"
    return isinstance(value, ModuleType) and value.__name__ == full_name


def find_user_modules() -> dict[str, object]:
    """Return the user's loaded modules: the script, and those that have a file."""
    modules: dict[str, object] = {}
    for name, module in list(sys.modules.items()):
        namespace = getattr(module, "__dict__", {})
        has_source = namespace.get("__file__") or name == "__main__"
        if has_source and get_origin(namespace) is Origin.USER:
            modules[name] = module
    return modules


def get_defining_namespace(value: object) -> Mapping[str, object]:
    """Return the globals of the module that a class or a function names as its own."""
    module_name = str(getattr(value, "__module__", None))
    return getattr(sys.modules.get(module_name), "__dict__", {"__name__": module_name})


def is_made_at_run_time(cls: type, namespace: Mapping[str, object]) -> bool:
    """Return whether a library has built `cls` around the user's functions, as `type(...)` does."""
    if namespace.get(cls.__name__) is cls:
        return False
    functions = [value for value in vars(cls).values() if isinstance(value, FunctionType)]
    has_user_code = any(get_origin(function.__globals__) is Origin.USER for function in functions)
    return has_user_code or "<locals>" in cls.__qualname__


def get_wrapper_parts(value: object) -> list[object] | None:
    """Return what a method, a descriptor or a reference refers to, or None for other objects."""
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.BuiltinFunctionType):
        return [value.__name__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget, value.fset, value.fdel]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, functools.partial):
        return [type(value), value.func, value.args, value.keywords, vars(value)]
    if isinstance(value, weakref.ref):
        return [value()]
    return None


def is_stateless(value: object) -> bool:
    """Return whether only the type of `value` matters, as for a lock or an output stream."""
    if isinstance(value, _STATELESS_TYPES) or type(value).__name__ == "_lru_list_elem":
        return True
    if any(value is shared for shared in (*_GLOBAL_GENERATORS, sys.stdout, sys.stderr)):
        return True
    return isinstance(value, io.IOBase) and (value.closed or not value.readable())


def get_state(value: object) -> list[object]:
    """Return the parts of an instance: those that `pickle` would store, and its attributes."""
    if isinstance(value, torch.Tensor):
        tensor = value.detach().to_dense().cpu().contiguous()
        content = tensor.reshape(-1).view(torch.uint8).numpy()
        return [str(tensor.dtype), tuple(tensor.shape), content, value.requires_grad]
    if isinstance(value, numba.types.Type):  # its pickle holds a counter of this process
        return [repr(value)]
    reducer = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # the name of a global
        module = sys.modules.get(str(getattr(value, "__module__", None)))
        is_user_module = module is not None and get_origin(vars(module)) is Origin.USER
        parts: list[object] = [reduced, None if is_user_module else module]
    else:
        parts = [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]
    if get_origin(get_defining_namespace(type(value))) is Origin.USER:
        parts.append(getattr(value, "__dict__", None))  # its `__getstate__` may leave some out
    return parts
