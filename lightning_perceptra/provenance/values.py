"""Hashes of objects in memory: their state, their code, and everything that the code can load."""

import ast
import functools
import gc
import inspect
import sys
import types
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np
import torch

from lightning_perceptra.provenance.bytecode import (
    find_global_names,
    find_names,
    hash_bytecode,
    iterate_nested_code,
)
from lightning_perceptra.provenance.hashing import hash_data
from lightning_perceptra.provenance.introspection import (
    LAZY_IMPORT_TYPES,
    find_user_modules,
    get_closure,
    get_defining_namespace,
    get_module_contents,
    get_state,
    get_wrapper_parts,
    is_made_at_run_time,
    is_stateless,
    is_submodule,
    resolve_lazy_import,
)
from lightning_perceptra.provenance.origins import Origin, get_origin, get_package_name
from lightning_perceptra.provenance.packages import get_load_token, hash_package
from lightning_perceptra.provenance.syntax import (
    find_library_settings,
    hash_syntax,
    read_syntax_tree,
)

_SCALAR_TYPES = (type(None), bool, float, complex, str, bytes)
_CACHE_WRAPPER_TYPE = type(functools.cache(len))
# Code with one of these names can load any global of its module.
_NAMESPACE_ACCESSORS = {"globals", "__globals__", "f_globals"}
# Code with one of these names can load any attribute.
_ATTRIBUTE_ACCESSORS = {"__dict__", "attrgetter", "eval", "exec", "getattr", "getmembers", "vars"}
# What the interpreter, `abc`, `dataclasses` and `pickle` note about a class.
_CLASS_METADATA = {
    *("__abstractmethods__", "__annotate__", "__annotate_func__", "__annotations__"),
    *("__annotations_cache__", "__dataclass_fields__", "__dataclass_params__", "__dict__"),
    *("__classcell__", "__classdictcell__"),
    *("__doc__", "__firstlineno__", "__module__", "__orig_bases__", "__parameters__"),
    *("__slotnames__", "__static_attributes__", "__type_params__", "__weakref__", "_abc_impl"),
}
_FUNCTION_METADATA = {*functools.WRAPPER_ASSIGNMENTS, "__annotations__", "__signature__"}
# The hash of each Numba function's source and globals at the time when it was compiled.
_hashes_at_compilation = weakref.WeakKeyDictionary[object, str]()


class ValueHasher:
    """Hashes one object with all that is reachable from it.

    A function of the user's counts with its code, defaults and closure, and the globals that it
    can load. A module of the user's counts with all its globals. What is hashed is in memory, so
    it is the code that runs, whatever has happened to its file since the import.

    Which submodules a package has depends on what has been imported so far, so they do not count
    among its globals.

    Args:
        include_submodules: Whether to hash those submodules whose names occur in the hashed code.
            Otherwise the caller must cover all that `find_submodules` returns.

    Attributes:
        code_objects: The user's code that the hash covers.
        package_names: The installed packages that it covers.
        opaque_types: The types of the objects whose state cannot be read, such as a generator.
            If there is any, equal hashes do not prove equal behaviour.
    """

    def __init__(self, include_submodules: bool = True) -> None:
        self._include_submodules = include_submodules
        self._user_packages: list[Mapping[str, object]] = []
        self.code_objects: set[CodeType] = set()
        self.package_names: set[str] = set()
        self.opaque_types: set[str] = set()
        # By id. Holding each object keeps the ids of temporary ones unique.
        self._hashes: dict[int, tuple[object, str]] = {}
        self._package_hashes: dict[str, str] = {}
        self._user_module_names: set[str] = set()

    def hash_value(self, value: object) -> str:
        """Return a hash of `value` that is the same in every process."""
        try:
            value_hash = self._visit(value)
            submodule_hashes = self._visit_named_submodules() if self._include_submodules else {}
            return hash_data([value_hash, submodule_hashes, self._describe_library_settings()])
        except RecursionError:
            self.opaque_types.add(f"deeply nested {type(value).__name__}")
            return ""

    def find_submodules(self) -> list[ModuleType]:
        """Return the loaded submodules of the user's packages that have been hashed."""
        return [
            value
            for namespace in self._user_packages
            for name, value in sorted(get_module_contents(namespace).items())
            if isinstance(value, ModuleType) and is_submodule(namespace, name, value)
        ]

    def _visit_named_submodules(self) -> dict[str, str]:
        hashes: dict[str, str] = {}
        while submodules := [m for m in self.find_submodules() if m.__name__ not in hashes]:
            names = {name for code in self.code_objects for name in code.co_names}
            if names.isdisjoint(_ATTRIBUTE_ACCESSORS):
                submodules = [m for m in submodules if m.__name__.rpartition(".")[2] in names]
            if not submodules:
                break
            hashes |= {module.__name__: self._visit(module) for module in submodules}
        return hashes

    def _visit(self, value: object) -> str:
        if type(value) in _SCALAR_TYPES:
            return repr(value)
        if type(value) is int:
            return hex(value)  # `repr` has a limit on the digits
        if id(value) not in self._hashes:
            self._hashes[id(value)] = value, f"cycle {len(self._hashes)}"
            self._hashes[id(value)] = value, hash_data(self._describe(value))
        return self._hashes[id(value)][1]

    def _visit_all(self, values: Iterable[object]) -> list[str]:
        return [self._visit(value) for value in values]

    def _visit_named(self, values: Mapping[str, object]) -> dict[str, str]:
        return {name: self._visit(values[name]) for name in sorted(values)}

    def _describe(self, value: object) -> object:
        """Return plain data that determine the behaviour of `value`."""
        if isinstance(value, LAZY_IMPORT_TYPES):
            return self._visit(resolve_lazy_import(value))
        if isinstance(value, ModuleType):
            return self._describe_module(value)
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, type):
            return self._describe_class(value)
        if isinstance(value, CodeType):
            self.code_objects.update(iterate_nested_code(value))
            return self._describe_code(value)
        if isinstance(value, _CACHE_WRAPPER_TYPE):
            return self._describe_cached_function(value)
        if type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__"):
            return self._describe_compiled_function(value, value.__wrapped__)
        if (parts := get_wrapper_parts(value)) is not None:
            return type(value).__name__, self._visit_all(parts)
        return self._describe_data(value)

    def _describe_code(self, code: CodeType) -> object:
        return hash_bytecode(code)

    def _describe_package(self, package_name: str) -> object:
        if package_name not in self._package_hashes:
            self._package_hashes[package_name] = hash_package(package_name)
        return self._package_hashes[package_name]

    def _describe_library(self, namespace: Mapping[str, object]) -> object:
        """Describe a module that is not the user's, given its globals."""
        package_name = get_package_name(namespace)
        if get_origin(namespace).is_library:
            return package_name
        self.package_names.add(package_name)
        options = {  # a script may have set them
            name: value
            for name, value in list(namespace.items())
            if type(value) in (bool, int, float, str) and not name.startswith("_")
        }
        return package_name, self._describe_package(package_name), options

    def _describe_module(self, module: ModuleType) -> object:
        namespace = vars(module)
        if get_origin(namespace) is not Origin.USER:
            return module.__name__, self._describe_library(namespace)
        return self._describe_user_module(namespace)

    def _describe_user_module(self, namespace: Mapping[str, object]) -> object:
        self._user_module_names.add(str(namespace.get("__name__")))
        contents = {k: resolve_lazy_import(v) for k, v in get_module_contents(namespace).items()}
        if "__path__" in namespace:
            self._user_packages.append(namespace)
            contents = {k: v for k, v in contents.items() if not is_submodule(namespace, k, v)}
        return self._visit_named(contents)

    def _describe_function(self, function: FunctionType) -> object:
        code, namespace = function.__code__, function.__globals__
        if get_origin(namespace) is Origin.USER:
            self._user_module_names.add(str(namespace.get("__name__")))
            body: object = self._visit(code), self._visit_named(self._find_globals(function))
        else:
            body = code.co_qualname, self._describe_library(namespace)
            if "<locals>" not in code.co_qualname:
                return body
        attributes = {k: v for k, v in vars(function).items() if k not in _FUNCTION_METADATA}
        return (
            function.__name__,  # it can be the name of a column
            body,
            self._visit_all(function.__defaults__ or ()),
            self._visit_named(function.__kwdefaults__ or {}),
            self._visit_named(get_closure(function)),
            self._visit_named(attributes),
        )

    def _find_globals(self, function: FunctionType) -> dict[str, object]:
        """Return the globals that `function` can load, by name."""
        code, namespace = function.__code__, function.__globals__
        global_names = find_global_names(code) - {"__name__"}
        values = {name: namespace[name] for name in global_names if name in namespace}
        names = find_names(code)
        if names & _NAMESPACE_ACCESSORS:
            values |= get_module_contents(namespace)
        uses_sys = "sys" in names or any(value is sys for value in values.values())
        if uses_sys and "argv" in names:
            values["sys.argv"] = sys.argv
        if uses_sys and "modules" in names:
            values["sys.modules"] = sys.modules
        return values

    def _describe_class(self, cls: type) -> object:
        namespace = get_defining_namespace(cls)
        if get_origin(namespace) is not Origin.USER and not is_made_at_run_time(cls, namespace):
            return cls.__qualname__, self._describe_library(namespace)
        attributes = {k: v for k, v in vars(cls).items() if k not in _CLASS_METADATA}
        if issubclass(cls, torch.optim.Optimizer):
            # The first instance wraps `step` for the profiler, also where it is only inherited.
            attributes["step"] = inspect.unwrap(
                cls.step, stop=lambda step: not getattr(step, "hooked", False)
            )
        return cls.__name__, self._visit_all(cls.__bases__), self._visit_named(attributes)

    def _describe_cached_function(self, wrapper: object) -> object:
        """A `functools.cache` counts with its entries, which stand in for code that did not run."""
        function = vars(wrapper)["__wrapped__"]
        entries = []
        if get_origin(get_defining_namespace(function)) is Origin.USER:
            entries = [part for part in gc.get_referents(wrapper) if part is not vars(wrapper)]
        return self._visit(function), self._visit_all(entries)

    def _describe_compiled_function(self, dispatcher: object, function: object) -> object:
        """Numba freezes globals as it compiles, so their values at that time count too."""
        compiler = getattr(dispatcher, "_dispatcher", dispatcher)
        options = [getattr(compiler, name, None) for name in ("targetoptions", "locals")]
        signatures = [getattr(dispatcher, "_sig", None)]
        if getattr(dispatcher, "_frozen", False) or not getattr(compiler, "_can_compile", True):
            signatures += getattr(compiler, "overloads", ())  # the decorator has listed them
        current_hash = hash_data([self._visit(function), options, signatures], repr)
        if not getattr(compiler, "overloads", None):
            _hashes_at_compilation.pop(compiler, None)
        return current_hash, _hashes_at_compilation.setdefault(compiler, current_hash)

    def _describe_data(self, value: object) -> object:
        """Describe a container, an array or an instance."""
        if value is sys.modules:
            return self._visit_named(find_user_modules())
        if type(value) in (list, tuple) and isinstance(value, list | tuple):
            return type(value).__name__, self._visit_all(value)
        if type(value) in (set, frozenset) and isinstance(value, set | frozenset):
            return "set", sorted(self._visit_all(value))
        if type(value) in (dict, types.MappingProxyType) and isinstance(value, Mapping):
            return "dict", [self._visit_all(pair) for pair in list(value.items())]
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return value
        if is_stateless(value):
            return type(value).__name__
        try:
            parts = get_state(value)
        except Exception:  # `__reduce_ex__` may raise anything
            self.opaque_types.add(type(value).__name__)
            return type(value).__name__
        return self._visit(type(value)), self._visit_all(parts)

    def _describe_library_settings(self) -> object:
        """Describe how the user's visited modules, and the script, configure their libraries."""
        if not self._user_module_names and not self.package_names:
            return []
        settings = []
        for module_name in sorted(self._user_module_names | {"__main__"}):
            namespace = getattr(sys.modules.get(module_name), "__dict__", {})
            if get_origin(namespace) is not Origin.USER or not namespace.get("__file__"):
                continue
            path = Path(namespace["__file__"])
            tree = read_syntax_tree(path)
            if tree is None or not (statements := find_library_settings(tree)):
                continue
            nodes = [node for statement in statements for node in ast.walk(statement)]
            names = {node.id for node in nodes if isinstance(node, ast.Name)}
            arguments = self._visit_named({n: namespace[n] for n in names if n in namespace})
            token = get_load_token(module_name, [path])
            settings.append((hash_syntax(statements), arguments, token))
        return settings
