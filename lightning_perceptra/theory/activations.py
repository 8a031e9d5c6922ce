"""Activations. Each is one function of the pre-activation z, which every back end traces."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import PerceptraError, check_number
from lightning_perceptra.tracing import symbols
from lightning_perceptra.tracing.code import NUMPY, SYMBOLS, code_of
from lightning_perceptra.tracing.formula import Formula
from lightning_perceptra.tracing.symbols import Symbol, exp, log, maximum, where


def relu(z: Any) -> Any:
    """max(z, 0)."""
    return leaky_relu(z, 0)


def leaky_relu(z: Any, slope: float = 0.01) -> Any:
    """z where that is positive, and slope · z elsewhere."""
    return z * where(z > 0, 1, slope)


def tanh(z: Any) -> Any:
    return symbols.tanh(z)


def erf(z: Any) -> Any:
    return symbols.erf(z)


def softplus(z: Any, beta: float = 1.0) -> Any:
    """log(1 + e^(βz))/β, in a form that does not overflow."""
    if check_number("beta", beta, 0, ends="()") != 1:
        return softplus(beta * z) / beta
    return maximum(z, 0) + log(1 + exp(-abs(z)))


def gelu(z: Any) -> Any:
    """z Φ(z), with the exact Gaussian distribution function Φ."""
    return z * (0.5 + 0.5 * erf(z * math.sqrt(0.5)))


class Activation(Formula):
    """σ. Call it on an array for its values."""

    kind, inputs = "activation", ("z",)
    built_in = {f.__name__: f for f in (relu, leaky_relu, tanh, erf, softplus, gelu)}  # noqa: RUF012

    @cached_property
    def slope(self) -> float | None:
        """s if σ(z) = max(z, s z) with 0 ≤ s < 1, however that is written, and otherwise None.

        These are the activations that have special kernels and a seminorm.
        """
        left, right = self(np.array([-1.0, 1.0])).tolist()
        leaky = self.value.run(_DEGREES)[0] in (1, None) and right == 1 and 0 <= -left < 1
        return -left + 0.0 if leaky else None

    def over(self, z: Array) -> Any:
        """The values, which may overwrite z."""
        if self.slope is None:
            return self(z)
        return np.maximum(z, self.slope * z if self.slope else 0, out=z)

    def checked(self) -> Self:
        z = Symbol("input", "z")
        if self.slope is not None:  # at the kink, the derivative is then the left one
            return replace(self, value=code_of([leaky_relu(z, self.slope)]))
        if not np.isfinite(self.with_slopes(np.array([-1.0, 0.0, 1.0]))).all():
            raise PerceptraError(
                f"The activation {self.name!r} or its derivative is not finite at −1, 0 or 1: "
                "guard that case with where."
            )
        if self.name.partition("(")[0] in self.built_in:
            return self
        # A NaN must reach the loss, whichever branch it takes.
        return replace(self, value=code_of([self.value.run(SYMBOLS)[0] + 0 * z]))


def _same_degree(*degrees: float | None) -> float | None:
    known = {degree for degree in degrees if degree is not None}
    return math.nan if len(known) > 1 else next(iter(known), None)


# The k with value(t z) = tᵏ value(z) for t > 0. It is None for the constant 0, and NaN if unknown.
_DEGREES: dict[str, Any] = {name: lambda *d: 0 if not any(d) else math.nan for name in NUMPY} | {
    "input": lambda _: 1,
    "constant": lambda number: 0 if number else None,
    "add": _same_degree,
    "subtract": _same_degree,
    "multiply": lambda a, b: None if None in (a, b) else a + b,
    "greater": lambda a, b: 0 * (_same_degree(a, b) or 0),
    "where": lambda condition, a, b: math.nan if condition else _same_degree(a, b),
}
RELU = Activation.of("relu")
