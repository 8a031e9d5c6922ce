"""An activation or a loss: a function of a few numbers, as code for its value and its slope."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from lightning_perceptra.errors import PerceptraError, check_choice, check_number
from lightning_perceptra.plugins import Plugins, split_call
from lightning_perceptra.signatures import get_signature
from lightning_perceptra.tracing.code import SYMBOLS, Code, Instruction, code_of, evaluate
from lightning_perceptra.tracing.derivatives import derivative
from lightning_perceptra.tracing.symbols import ALLOWED, Symbol, symbol


@dataclass(frozen=True)
class Formula:
    """Two formulas are equal if their arithmetic is.

    Attributes:
        name: The function's name with all its parameters, such as huber(delta=1).
        value: Maps the inputs to the function's value.
    """

    name: str = field(compare=False)
    value: Code = field(repr=False)

    kind: ClassVar[str]
    inputs: ClassVar[tuple[str, ...]]
    built_in: ClassVar[Mapping[str, Callable[..., Any]]]

    @cached_property
    def code(self) -> Code:
        """Maps the inputs to the value, and to its derivative in the first input."""
        (value,) = self.value.run(SYMBOLS)
        return code_of([value, derivative(value, self.inputs[0])], _folded)

    def __call__(self, *inputs: Any) -> Any:
        """The values on arrays, in float64."""
        return evaluate(self.value, dict(zip(self.inputs, inputs, strict=True)))[0]

    def with_slopes(self, *inputs: Any) -> list[Any]:
        """The values and the derivatives."""
        results = evaluate(self.code, dict(zip(self.inputs, inputs, strict=True)))
        return [np.broadcast_to(result, np.shape(results[0])) for result in results]

    def curvature(self, *inputs: Any) -> Any:
        """The second derivatives in the first input."""
        return evaluate(self._second, dict(zip(self.inputs, inputs, strict=True)))[0]

    @cached_property
    def _second(self) -> Code:
        return code_of([derivative(self.code.run(SYMBOLS)[1], self.inputs[0])], _folded)

    @classmethod
    def of(cls, given: Any, plugins: Plugins | None = None) -> Self:
        """Trace a function, a built-in's name or an import path, as in `huber(delta=2)`."""
        if isinstance(given, cls):
            return given
        plugins = plugins or Plugins()
        name, numbers, named = split_call(cls.kind, plugins.name(given))
        function = plugins.resolve(cls.kind, name, cls.built_in)
        inputs = [Symbol("input", name) for name in cls.inputs]
        for key, number in (*enumerate(numbers, start=1), *named.items()):
            check_number(f"Parameter {key} of {name}", number)
        try:
            call = get_signature(function).bind(*inputs, *numbers, **named)
            call.apply_defaults()
            value = symbol(function(*call.args, **call.kwargs))
        except PerceptraError:
            raise
        except Exception as error:
            raise PerceptraError(
                f"The {cls.kind} {name!r} cannot be compiled: {str(error).splitlines()[0]}. Give "
                f"one of {', '.join(cls.built_in)}, or a function of ({', '.join(cls.inputs)}) "
                f"that uses {ALLOWED}."
            ) from error
        own = [(k, v) for k, v in call.arguments.items() if isinstance(v, int | float)]
        text = ", ".join(f"{key}={float(number)!r}".removesuffix(".0") for key, number in own)
        traced = cls(f"{name}({text})" if own else name, code_of([value], _folded))
        if cls.inputs[0] not in traced.value.reads("input"):
            raise PerceptraError(f"The {cls.kind} {name!r} ignores its {cls.inputs[0]}: use it.")
        return traced.checked()

    def checked(self) -> Self:
        """This formula as the back ends should run it, if they can."""
        return self

    def save(self) -> dict[str, Any]:
        """Plain values for a checkpoint, which can then predict without importing anything."""
        return {"name": self.name, "instructions": [list(i) for i in self.value.instructions]}

    @classmethod
    def load(cls, saved: Mapping[str, Any] | str) -> Self:
        """The inverse of `save`. It admits arithmetic, or a built-in's name, and nothing else."""
        if isinstance(saved, str):
            check_choice(cls.kind, saved.partition("(")[0], cls.built_in)
            return cls.of(saved)
        instructions = tuple(map(tuple, saved["instructions"]))
        leaves: Any = {"constant": symbol, "input": {n: Symbol("input", n) for n in cls.inputs}.get}
        operations = {k: v for k, v in SYMBOLS.items() if k not in ("setting", "coefficient")}
        try:
            results = Code(instructions, (-1,)).run(operations | leaves)
            return cls(str(saved["name"]), code_of([*map(symbol, results)]))
        except (LookupError, TypeError) as error:
            raise PerceptraError(f"The checkpoint's {cls.kind} is damaged: restore it.") from error


def _folded(value: Symbol) -> Instruction | None:
    """What depends on no input is computed now."""
    return None if value.varies else ("constant", float(evaluate(code_of([value]), {})[0]))
