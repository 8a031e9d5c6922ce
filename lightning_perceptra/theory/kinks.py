"""Networks on the line as their kinks: f″ = Σ_j a_j |w_j| δ(x − t_j), with t_j = −b_j/w_j."""

from dataclasses import dataclass

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.theory.perceptron import Perceptron

# Two kinks or hyperplanes are one when they agree to this relative error.
ROUNDING = 16 * float(np.finfo(np.float64).eps)
# Below this share of the path norm, the slopes on the data are cancellation noise.
_NOISE = 1e-12


def line_seminorm(variation: Array, end_slopes: Array, price: float = 1.0) -> Array:
    """max(V, (V + S)/2), with V = ∫|f″| and S = |f′(−∞) + f′(+∞)|.

    What exceeds V is the linear part that the kinks cannot supply, at `price` for each unit.
    """
    return variation + price * np.maximum(np.abs(end_slopes) - variation, 0) / 2


@dataclass(frozen=True)
class Kinks:
    """The neurons of a population in one dimension, from left to right. All arrays are [P, m].

    Attributes:
        at: Positions. Those that agree to rounding are equal; a constant neuron is at +∞.
        slope: a_j w_j, the slope of each neuron where it is active.
        rightward: Whether the neuron is active to the right of its kink.
        jump: The change of f′. A shared kink has all of it on its first neuron.
    """

    at: Array
    slope: Array
    rightward: np.ndarray
    jump: Array

    @classmethod
    def of(cls, net: Perceptron) -> "Kinks":
        """Sort and merge the kinks of a ReLU population [P, m, 1] with finite weights."""
        w = net.w[..., 0]
        slope = net.a * w
        at = np.divide(-net.b, w, out=np.full(w.shape, np.inf), where=slope != 0)
        order = np.argsort(at, axis=-1) + net.width * np.arange(len(w))[:, None]
        at, slope, rightward = at.take(order), slope.take(order), (w > 0).take(order)
        jump = np.where(rightward, slope, -slope)
        repeat = np.zeros(w.shape, dtype=bool)
        size = np.abs(at)
        with np.errstate(invalid="ignore"):  # idle neurons all sit at infinity
            repeat[:, 1:] = np.diff(at) <= ROUNDING * np.minimum(size[:, 1:], size[:, :-1])
        if repeat.any():
            first = np.flatnonzero(~repeat)
            at = np.repeat(at.take(first), np.diff(first, append=at.size)).reshape(w.shape)
            merged = np.add.reduceat(jump.ravel(), first)
            jump = np.zeros(w.shape)
            jump.put(first, merged)
        return cls(at, slope, rightward, jump)

    def seminorm(self, linear: Array | float = 0.0, price: float = 1.0) -> Array:
        """[f + linear·x], [P]."""
        return line_seminorm(np.abs(self.jump).sum(-1), self.slope.sum(-1) + 2 * linear, price)

    def lipschitz(self) -> Array:
        """max|f′| over the whole line, [P]."""
        leftmost = np.where(self.rightward, 0, self.slope).sum(-1, keepdims=True)
        slopes = np.concatenate([leftmost, self.jump], axis=-1).cumsum(-1)
        return np.asarray(np.abs(slopes).max(-1))

    def rises(self, nodes: Array) -> Array:
        """f(x) − f(x₁) at the sorted `nodes` [n], [P, n], in O(n + m) a member."""
        members, n, x = len(self.at), len(nodes), nodes - nodes[0]
        cell = (np.searchsorted(nodes, self.at) + (n + 1) * np.arange(members)[:, None]).ravel()
        moments = self.jump * np.clip(self.at - nodes[0], 0, x[-1])
        slopes, offsets = (
            np.bincount(cell, part.ravel(), members * (n + 1))
            .reshape(members, -1)[:, :n]
            .cumsum(-1)
            for part in (self.jump, moments)
        )
        leftmost = np.where(self.rightward, 0, self.slope).sum(-1, keepdims=True)
        return np.asarray((leftmost + slopes) * x - offsets)

    def least_seminorm(self, nodes: Array, leak: float = 0.0, price: float = 1.0) -> Array:
        """The least seminorm with f's values on the sorted, distinct `nodes`; NaN if constant.

        Connecting the dots shares each jump between the two nodes around it, by linear
        interpolation. No outputs are differenced, so close nodes lose no digits. With a `leak`, f
        and the seminorm are those of leaky neurons with these weights.
        """
        members, n = len(self.at), len(nodes)
        if n < 2:
            return np.full(members, np.nan)
        cell = np.clip(np.searchsorted(nodes, self.at) - 1, 0, n - 2)
        share = np.clip((self.at - nodes[cell]) / np.diff(nodes)[cell], 0, 1)
        left = (cell + n * np.arange(members)[:, None]).ravel()
        jumps = np.bincount(left, (self.jump * (1 - share)).ravel(), members * n)
        jumps = jumps + np.bincount(left + 1, (self.jump * share).ravel(), members * n)
        variation = np.abs(jumps.reshape(members, n)[:, 1:-1]).sum(-1)
        # How much of the first cell plus how much of the last lies to the left of each kink.
        before = np.where(cell == 0, share, 1) + np.where(cell == n - 2, share, 0)
        active = np.where(self.rightward, 2 - before, before)
        active = ((1 - leak) * active + 2 * leak) / (1 + leak)
        least = line_seminorm(variation, (self.slope * active).sum(-1), price)
        live = np.abs(self.slope * (active > 0)).sum(-1)
        return np.where(least > _NOISE * live, least, np.nan)
