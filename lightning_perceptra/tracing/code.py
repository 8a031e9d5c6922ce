"""Straight-line code: recording it from symbols, and running it.

Whatever in a rule depends only on a member's settings and the update number, such as Adam's
1 − β^t, is split off as a coefficient and computed in float64. The rest runs per coordinate, in the
working precision. Compiled kernels are keyed by the code, so an edit to a function is never missed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lightning_perceptra.tracing.symbols import LEAVES, Symbol

Instruction = tuple[Any, ...]  # (operation, operand positions...), or (leaf kind, value)
Operations = dict[str, Callable[..., Any]]
# NumPy and PyTorch have functions of these names.
COMMON = ("add", "subtract", "multiply", "divide", "sqrt", "exp", "log", "log1p", "tanh")


def _erf(x: Any) -> Any:
    from scipy.special import erf

    return erf(x)


NUMPY: Operations = {
    **{name: getattr(np, name) for name in COMMON},
    "erf": _erf,
    "power": np.float_power,  # unlike np.power, it rounds the same way whatever the array's shape
    "greater": lambda a, b: np.greater(a, b).astype(float),
    "where": np.where,
    "constant": np.float64,
}
SYMBOLS: Operations = {name: partial(Symbol, name) for name in (*NUMPY, *LEAVES)}


@dataclass(frozen=True)
class Code:
    """Straight-line code, and the positions of its results."""

    instructions: tuple[Instruction, ...]
    results: tuple[int, ...]

    def run(self, operations: Mapping[str, Callable[..., Any]]) -> list[Any]:
        """Bind the operations and leaves: `operations["input"](name)` gives an input, and so on."""
        values: list[Any] = []
        for name, *operands in self.instructions:
            arguments = operands if name in LEAVES else [values[i] for i in operands]
            values.append(operations[name](*arguments))
        return [values[i] for i in self.results]

    def reads(self, leaf: str) -> list[Any]:
        """The names of the inputs, or of the settings, that the code uses."""
        return [instruction[1] for instruction in self.instructions if instruction[0] == leaf]


def record(results: Sequence[Symbol]) -> tuple[Code, Code]:
    """Split `results` into code per coordinate, and code for the coefficients that it reads."""
    coefficients: dict[Code, tuple[int, Symbol]] = {}

    def as_leaf(value: Symbol) -> Instruction | None:
        if value.varies or value.operation == "constant":
            return None
        place = coefficients.setdefault(code_of([value]), (len(coefficients), value))[0]
        return "coefficient", place

    coordinate = code_of(results, as_leaf)
    return coordinate, code_of([value for _, value in coefficients.values()])


def evaluate(code: Code, named: Mapping[str, Any]) -> list[Any]:
    """The results in float64, for arrays of the `named` inputs or settings."""
    with np.errstate(all="ignore"):  # the branch that `where` drops may divide by zero
        return code.run(NUMPY | dict.fromkeys(("input", "setting"), named.__getitem__))


def code_of(
    results: Sequence[Symbol], as_leaf: Callable[[Symbol], Instruction | None] = lambda _: None
) -> Code:
    """The code that computes `results`, with nothing computed twice."""
    positions: dict[Instruction, int] = {}
    seen: dict[int, int] = {}

    def visit(value: Symbol) -> int:
        if id(value) not in seen:
            operands = value.operands if value.operation in LEAVES else map(visit, value.operands)
            instruction = as_leaf(value) or (value.operation, *operands)
            seen[id(value)] = positions.setdefault(instruction, len(positions))
        return seen[id(value)]

    found = tuple(map(visit, results))
    return Code(tuple(positions), found)
