"""Classes that are described by their constructor's arguments."""

import inspect
import re
import reprlib
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from lightning_perceptra.signatures import get_signature

_ARGUMENT = re.compile(r"^    (\w+): .*(?:\n        .*)*", re.MULTILINE)


class Configured:
    """Remembers its arguments, for a short `repr` and so that a sweep can build variations of it.

    In this package a subclass's docstring also gains its bases' entries under `Args`.
    """

    _arguments: dict[str, Any]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = _remembering(cls.__init__)  # type: ignore[method-assign]
        if cls.__module__.startswith("lightning_perceptra.") and Configured not in cls.__bases__:
            cls.__doc__ = _with_inherited_arguments(cls)

    def __repr__(self) -> str:
        return short_repr(self, arguments_of(self))

    __str__ = __repr__


def arguments_of(instance: Configured) -> dict[str, Any]:
    """What `instance` was built with, by name."""
    return dict(vars(instance).get("_arguments", {}))


def short_repr(instance: object, values: Mapping[str, Any]) -> str:
    """Such as `Convex1D(n=60)`: the values that are not the defaults, and arrays by their shape."""
    defaults = {n: p.default for n, p in get_signature(type(instance)).parameters.items()}
    brief = reprlib.Repr()
    brief.maxstring, brief.maxlevel = 60, 2

    def show(value: Any) -> str:
        if getattr(value, "ndim", 0):
            return f"<{'×'.join(map(str, value.shape))} array>"
        return getattr(value, "__name__", None) or brief.repr(value)

    shown = {name: show(value) for name, value in values.items()}
    changed = [f"{n}={s}" for n, s in shown.items() if n not in defaults or s != show(defaults[n])]
    return f"{type(instance).__name__}({', '.join(changed)})"


def _remembering(init: Callable[..., None]) -> Callable[..., None]:
    names = list(get_signature(init).parameters)[1:]

    @wraps(init)
    def remember(self: Any, *positional: Any, **named: Any) -> None:
        init(self, *positional, **named)  # so the outermost constructor has the last word
        self._arguments = dict(zip(names, positional, strict=False)) | named

    # jsonargparse calls `inspect.signature`, which would evaluate deferred annotations.
    remember.__signature__ = get_signature(init)  # type: ignore[attr-defined]
    return remember


def _with_inherited_arguments(cls: type) -> str:
    texts = [inspect.cleandoc(c.__doc__ or "") for c in cls.__mro__ if issubclass(c, Configured)]
    entries = {m[1]: m[0] for text in reversed(texts) for m in _ARGUMENT.finditer(text)}
    listed = [entries[name] for name in get_signature(cls).parameters if name in entries]
    return "\n".join([texts[0].partition("\n\nArgs:")[0], "", "Args:", *listed])
