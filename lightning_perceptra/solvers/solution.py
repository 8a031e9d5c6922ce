"""What a solver returns."""

from dataclasses import dataclass, field

from lightning_perceptra.arrays import Array
from lightning_perceptra.theory.perceptron import Perceptron

TOLERANCE = 1e-6  # the relative gap that counts as certified


@dataclass(frozen=True)
class Solution:
    """A network, and a certificate of how far from the optimum it can be.

    Attributes:
        network: Balanced, so that its weight penalty equals `seminorm`.
        seminorm: Σ |a_j| |w_j|, or with penalised biases Σ |a_j| |(w_j, b_j)|.
        objective: `train_loss` + λ `seminorm`. For λ = 0 it is the seminorm.
        lower_bound: No network of any width has a smaller objective.
        certified: Whether the two agree to a relative 1e-6.
        train_loss: (1/n) Σ ℓ(f(x_i), y_i).
        dual: The certificate u [n], with P(u) ≤ 1, from which `lower_bound` is computed.
        weight_decay: λ. 0 stands for interpolation, or on two classes for the margin 1.
        timed_out: Whether the time limit ended the search, or kept it from a tighter proof.
        scores: val_loss and test_loss if rows were held out, and on two classes the error rates.
    """

    network: Perceptron
    seminorm: float
    objective: float
    lower_bound: float
    certified: bool
    train_loss: float
    dual: Array = field(repr=False)
    weight_decay: float
    timed_out: bool = False
    scores: dict[str, float] = field(default_factory=dict)

    @property
    def gap(self) -> float:
        """1 − lower_bound/objective."""
        return 1 - self.lower_bound / self.objective if self.objective else 0.0
