"""Losses. Each is one function of a point's output and target, which every back end traces."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import check_number
from lightning_perceptra.theory.activations import relu, softplus
from lightning_perceptra.tracing.code import SYMBOLS, code_of
from lightning_perceptra.tracing.formula import Formula
from lightning_perceptra.tracing.symbols import Symbol, exp, where


def squared(output: Any, target: Any) -> Any:
    """½ (f − y)²."""
    error = output - target
    return 0.5 * (error * error)


def huber(output: Any, target: Any, delta: float = 1.0) -> Any:
    """½ (f − y)² up to |f − y| = δ, and linear beyond."""
    size = abs(output - target)
    linear = check_number("delta", delta, 0, ends="()") * (size - delta / 2)
    return where(size > delta, linear, squared(output, target))


def logistic(output: Any, target: Any) -> Any:
    """log(1 + e^(−y f))."""
    return softplus(-target * output)


def hinge(output: Any, target: Any) -> Any:
    """max(0, 1 − y f)."""
    return relu(1 - target * output)


def exponential(output: Any, target: Any) -> Any:
    """e^(−y f)."""
    return exp(-target * output)


class Loss(Formula):
    """ℓ. Call it on arrays of outputs and targets for the points' losses."""

    kind, inputs = "loss", ("output", "target")
    built_in = {f.__name__: f for f in (squared, logistic, hinge, exponential, huber)}  # noqa: RUF012

    @cached_property
    def classifies(self) -> bool:
        """Whether it depends on the margin y f alone, so that its labels are ±1."""
        margins, targets = np.linspace(-3, 3, 25), np.array([[-1], [0.5], [2]])
        return bool(np.allclose(self(margins / targets, targets), self(margins, 1), 1e-12, 0, True))

    def of_best_constant(self, y: Array) -> float:
        """The least mean loss of a constant function on the targets y [n]."""
        if self == SQUARED:
            return float(np.var(y)) / 2
        from scipy.optimize import minimize_scalar

        reach = 40 + np.abs(y).max()
        best = minimize_scalar(
            lambda c: np.nan_to_num(self(c, y).mean(), nan=np.inf),
            bounds=(-reach, reach),
            options={"xatol": 1e-10 * (np.ptp(y) or 1)},
        )
        return float(best.fun)

    def checked(self) -> Self:
        if self.name.partition("(")[0] in self.built_in:
            return self
        # A NaN must reach the loss, whichever branch it takes.
        error = Symbol("input", "output") - Symbol("input", "target")
        return replace(self, value=code_of([self.value.run(SYMBOLS)[0] + 0 * error]))


SQUARED = Loss.of("squared")
