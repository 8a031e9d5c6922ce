"""The networks and the loss that a solver optimises over, and that loss's dual."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import PerceptraError, check_choice, check_flag
from lightning_perceptra.theory.activations import RELU, Activation
from lightning_perceptra.theory.losses import SQUARED, Loss
from lightning_perceptra.theory.perceptron import BIAS_CHOICES


class Dual(NamedTuple):
    """ψ(α) = min over m of ℓ(m) + α m, for a loss of the margin m and 0 ≤ α ≤ `limit`."""

    value: Callable[[Array], Any]
    slope: Callable[[Array], Any]
    curvature: Callable[[Array], Any]  # −ψ″
    limit: float


def _entropy(p: Array) -> Any:
    return -p * np.log(np.maximum(p, 1e-300))


DUALS = {
    Loss.of("hinge"): Dual(lambda a: a, np.ones_like, np.zeros_like, 1.0),
    Loss.of("logistic"): Dual(
        lambda a: _entropy(a) - (1 - a) * np.log1p(-np.minimum(a, 1 - 1e-16)),
        lambda a: np.log1p(-a) - np.log(a),
        lambda a: 1 / (a * (1 - a)),
        1.0,
    ),
    Loss.of("exponential"): Dual(
        lambda a: a + _entropy(a), lambda a: -np.log(a), np.reciprocal, np.inf
    ),
}
HINGE = DUALS[Loss.of("hinge")]


@dataclass(frozen=True)
class HypothesisClass:
    """Two-layer networks of any width, whose norm is Σ |a_j| N_j.

    Attributes:
        biases: free, with N_j = |w_j|; penalised, with N_j = |(w_j, b_j)|; or none.
    """

    activation: Activation = RELU
    loss: Loss = SQUARED
    biases: str = "free"
    output_bias: bool = True
    skip: bool = False

    @classmethod
    def of(
        cls,
        activation: Any = "relu",
        loss: Any = "squared",
        bias: str = "random",
        output_bias: bool = True,
        skip: bool = False,
        penalize_biases: bool = False,
    ) -> "HypothesisClass":
        """From a module's settings."""
        biases = "penalised" if check_flag("penalize_biases", penalize_biases) else "free"
        if check_choice("bias", bias, BIAS_CHOICES) == "none":
            if penalize_biases:
                raise PerceptraError("There are no biases to penalise: remove penalize_biases.")
            biases = "none"
        flags = check_flag("output_bias", output_bias), check_flag("skip", skip)
        family = cls(Activation.of(activation), Loss.of(loss), biases, *flags)
        if family.activation.slope is None:
            raise PerceptraError(
                f"Networks with {family.activation.name} have no least norm to solve for: use "
                "relu, or leaky_relu with a slope from 0 to below 1."
            )
        return family

    @property
    def leak(self) -> float:
        return self.activation.slope or 0.0

    @property
    def free_constant(self) -> bool:
        """With free biases a constant costs nothing in the limit, even without an output bias."""
        return self.output_bias or self.biases == "free"

    def solves(self, weight_decay: float) -> bool:
        """At λ = 0 the loss only chooses between interpolation and the maximum margin."""
        return not weight_decay or self.loss == SQUARED or self.loss in DUALS

    def check(self, weight_decay: float) -> None:
        if not self.solves(weight_decay):
            raise PerceptraError(
                f"With weight decay the solver has no certificate for the loss {self.loss.name}: "
                "use squared, logistic, hinge or exponential."
            )
