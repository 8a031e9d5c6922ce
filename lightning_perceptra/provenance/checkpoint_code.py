"""Hashes by which a resumed run recognises the code of a user's function or class.

A mismatch refuses the resume, so these hashes leave out what changes from one fit to the next
without an edit, which the hashes of a study include.
"""

import platform
from collections.abc import Mapping
from hashlib import sha256
from types import CodeType, FunctionType, ModuleType

from lightning_perceptra.provenance.bytecode import find_imports, find_names
from lightning_perceptra.provenance.introspection import (
    get_closure,
    get_module_contents,
    resolve_lazy_import,
)
from lightning_perceptra.provenance.origins import Origin, get_origin
from lightning_perceptra.provenance.packages import hash_package_files
from lightning_perceptra.provenance.syntax import hash_function_syntax
from lightning_perceptra.provenance.values import ValueHasher


def compute_code_checksums(label: str, value: object, include_data: bool) -> dict[str, list[float]]:
    """Hash a function or a class, with the user's code and constants that it refers to.

    Args:
        label: Names `value` in the checkpoint and in a refusal, such as "The schedule mine.decay".
        value: The function or the class.
        include_data: Whether mutable objects and the files of installed packages count too.

    Returns:
        A checksum of the bytecode, under a name such as "LABEL (Python 3.15.1)". If all the code
        has its source, also one under "LABEL (source)", which every version of Python computes.
    """
    bytecode_hash = _CodeHasher(include_data).hash_value(value)
    checksums = {f"{label} (Python {platform.python_version()})": compute_checksum(bytecode_hash)}
    source_hasher = _SourceHasher(include_data)
    source_hash = source_hasher.hash_value(value)
    if source_hasher.has_all_sources:
        checksums[f"{label} (source)"] = compute_checksum(source_hash)
    return checksums


def compute_checksum(text: str) -> list[float]:
    """Return a hash of `text` as the list of numbers that a checkpoint holds."""
    return list(sha256(text.encode()).digest()[:8])


class _CodeHasher(ValueHasher):
    """Follows import statements, and takes from a module only the attributes that code names."""

    def __init__(self, include_data: bool) -> None:
        super().__init__()
        self._include_data = include_data

    def _find_globals(self, function: FunctionType) -> dict[str, object]:
        values = super()._find_globals(function)
        for name, from_names, level in find_imports(function.__code__):
            try:
                module = __import__(name, function.__globals__, None, from_names, level)
            except Exception:  # the function will meet it, if it gets there
                continue
            values[f"import {name}"] = module
        attribute_names = find_names(function.__code__)
        pending_values = list((values | get_closure(function)).values())
        visited_modules = []
        while pending_values:
            value = resolve_lazy_import(pending_values.pop())
            if not isinstance(value, ModuleType) or value in visited_modules:
                continue
            visited_modules.append(value)
            if get_origin(vars(value)) is Origin.USER:
                for name, attribute in get_module_contents(vars(value)).items():
                    if name in attribute_names or "getattr" in attribute_names:
                        values[f"{value.__name__}.{name}"] = attribute
                        pending_values.append(attribute)
        return values

    def _describe_user_module(self, namespace: Mapping[str, object]) -> object:
        return "module"

    def _describe_function(self, function: FunctionType) -> object:
        if get_origin(function.__globals__).is_library and hasattr(function, "__wrapped__"):
            return self._visit(function.__wrapped__)  # a decorator's closure varies by version
        return super()._describe_function(function)

    def _describe_package(self, package_name: str) -> object:
        return hash_package_files(package_name) if self._include_data else package_name

    def _describe_cached_function(self, wrapper: object) -> object:
        return self._visit(vars(wrapper)["__wrapped__"])

    def _describe_compiled_function(self, dispatcher: object, function: object) -> object:
        return self._visit(function)

    def _describe_data(self, value: object) -> object:
        if self._include_data or type(value) is tuple:
            return super()._describe_data(value)
        return self._visit(type(value))

    def _describe_library_settings(self) -> object:
        return []


class _SourceHasher(_CodeHasher):
    """Takes each function's syntax tree in place of its bytecode."""

    has_all_sources = True

    def _describe_code(self, code: CodeType) -> object:
        syntax_hash = hash_function_syntax(code)
        if syntax_hash is None:
            self.has_all_sources = False
        return syntax_hash
