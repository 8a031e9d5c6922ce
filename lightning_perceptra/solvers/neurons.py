"""The result of a neuron search."""

from dataclasses import dataclass

import numpy as np

from lightning_perceptra.arrays import Array


@dataclass(frozen=True)
class Neurons:
    """What a search found, best first. Always `value` ≤ P(u) ≤ `bound`, to rounding.

    Attributes:
        w: Unit input weights, [k, d].
        b: Biases, [k].
        correlations: Σ u_i σ(w·x_i + b), with its sign, [k].
        bound: An upper bound on P(u).
        exact: Whether `value` is P(u). If not, it is what local search reached.
    """

    w: Array
    b: Array
    correlations: Array
    bound: float
    exact: bool

    @property
    def value(self) -> float:
        return float(np.abs(self.correlations[:1]).sum())

    def joined(self, other: "Neurons") -> "Neurons":
        """Both sets of neurons, for the same u."""
        names, bound = ("w", "b", "correlations"), min(self.bound, other.bound)
        w, b, sums = (np.concatenate([getattr(self, k), getattr(other, k)]) for k in names)
        best = np.argsort(-np.abs(sums), kind="stable")
        return Neurons(w[best], b[best], sums[best], bound, self.exact or other.exact)
