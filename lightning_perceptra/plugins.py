"""A user's own functions and classes, named by import path."""

import ast
import inspect
import os
import pkgutil
import re
from collections.abc import Callable, Container, Mapping
from functools import lru_cache
from typing import Any

from lightning_perceptra.errors import PerceptraError, check_choice
from lightning_perceptra.signatures import get_signature

NameOrFunction = str | Callable[..., Any]  # a built-in's name, an import path, or the object
_PATH = re.compile(r"\b[^\W\d]\w*(?:\.\w+)+")


class Plugins:
    """Turns objects into names that a checkpoint can hold, and names back into objects."""

    def __init__(self) -> None:
        self._given: dict[str, Any] = {}

    def name(self, value: Any) -> Any:
        """`value` in plain types, with every function or class replaced by its import path."""
        if isinstance(value, Mapping):
            return {self._key(key): self.name(item) for key, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [self.name(item) for item in value]
        if not callable(value):
            if isinstance(value, os.PathLike):
                return os.fspath(value)
            return value.tolist() if hasattr(value, "tolist") else value
        owner = value if hasattr(value, "__name__") else type(value)
        name = f"{owner.__module__}.{owner.__name__}"
        while self._given.setdefault(name, value) is not value:
            name += "_"
        return name

    def _key(self, key: Any) -> Any:
        named = self.name(key)
        return named if type(named) in (str, int, float, bool, type(None)) else str(key)

    def objects(self, value: Any, imports: Container[str] = (), key: str = "") -> Any:
        """`value` with the objects that were given in place of their names, and under the keys in
        `imports` with import paths resolved too.
        """
        if isinstance(value, dict):
            return {k: self.objects(item, imports, k) for k, item in value.items()}
        if isinstance(value, list):
            return [self.objects(item, imports, key) for item in value]
        if isinstance(value, str) and key in imports and "(" in value:
            paths = [self.resolve(key, path, {}) for path in _PATH.findall(value)]
            return [value, *paths] if paths else value
        if isinstance(value, str) and (value in self._given or (key in imports and "." in value)):
            return self.resolve(key, value, {})
        return value

    def must_import(self, name: str) -> bool:
        return "." in name and name not in self._given

    def resolve(self, kind: str, name: str, built_in: Mapping[str, Any]) -> Any:
        """The built-in, the object given earlier, or the import, that `name` stands for."""
        if name in self._given:
            return self._given[name]
        if "." not in name:
            return built_in[check_choice(kind, name, [*built_in, "an import path"])]
        try:
            found = pkgutil.resolve_name(name)
        except Exception as error:  # importing runs the module, which may raise anything
            raise PerceptraError(
                f"Cannot import the {kind} {name!r} ({error}): give module.name, with the module "
                "in this folder or installed."
            ) from error
        if not callable(found):
            raise PerceptraError(f"The {kind} {name!r} is not a function: name one in the module.")
        return found


def split_call(kind: str, text: Any) -> tuple[str, list[Any], dict[str, Any]]:
    """The name and the arguments of a text such as `huber(delta=2)`, which is never run."""
    if not isinstance(text, str):
        raise PerceptraError(f"{kind} is {text!r}: give a name, an import path or a function.")
    name, bracket, rest = text.partition("(")
    try:
        call: Any = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
        named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
        return name.strip(), [*map(ast.literal_eval, call.args)], named
    except (SyntaxError, ValueError, AttributeError) as error:
        raise PerceptraError(
            f"Cannot read the {kind} {text!r}: write it as name or name(parameter=number)."
        ) from error


def call_by_name(kind: str, function: Callable[..., Any], **offered: Any) -> Any:
    """Call `function` with those of the `offered` arguments that it asks for."""
    parameters = _parameters(function)
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in offered:
            check_choice(f"{kind} argument", name, offered)
    return function(**{name: offered[name] for name in parameters if name in offered})


def with_defaults(function: Callable[..., Any]) -> set[str]:
    """The names of the arguments that have a default."""
    return {name for name, p in _parameters(function).items() if p.default is not p.empty}


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    read = _remembered_signature if inspect.isfunction(function) else get_signature
    return read(function).parameters


_remembered_signature = lru_cache(maxsize=32)(get_signature)  # it is asked once per member
