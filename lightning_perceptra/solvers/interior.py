"""The best classifier from given neurons, by a primal–dual interior point method on its dual:

    maximise Σ_i s_i ψ(v_i/s_i)   over   0 ≤ v_i ≤ s_i · limit,   A v ≤ 1,   E v = 0.

A row of A is a neuron's outputs times the labels, and a row of E the same for a term that costs
nothing. The multipliers of those rows are the network's outer weights. The steps are Mehrotra's.
"""

import time

import numpy as np
from scipy.linalg import cho_solve

from lightning_perceptra.arrays import Array
from lightning_perceptra.solvers.family import Dual

_MOST_STEPS = 80


def maximise(
    neurons: Array, free: Array, sizes: Array, dual: Dual, tolerance: float, deadline: float
) -> tuple[Array, Array, Array]:
    """v [n], and the multipliers of A = `neurons` [k, n] and E = `free` [p, n], for s = `sizes`.

    It ends at a relative gap of `tolerance`, or when rounding allows no better.
    """
    (k, n), bounded = neurons.shape, bool(np.isfinite(dual.limit))
    rows = np.vstack([neurons, free])
    v = sizes * min(0.3, 0.5 / max((np.abs(neurons) @ sizes).max(initial=0), 1e-300))
    # The slacks of A v ≤ 1, of v ≥ 0 and of its upper bound, and their multipliers.
    slacks = np.concatenate([np.ones(k), v, (sizes - v)[: n * bounded]])
    prices, c = v.mean() / slacks, np.zeros(len(free))
    best, least = (v, prices[:k], c), np.inf
    for _ in range(_MOST_STEPS):
        v = slacks[k : k + n]
        share = np.minimum(v / sizes, dual.limit * (1 - 1e-16))
        margins = np.concatenate([prices[:k], c]) @ rows
        pull = dual.slope(share) - margins + _net(prices, k, n)
        excess = rows @ v + np.concatenate([slacks[:k] - 1, np.zeros(len(free))])
        gap, size = slacks @ prices, sizes @ dual.value(share)
        error = (gap + np.abs(pull) @ v + np.abs(excess[:k]) @ prices[:k]) / abs(size)
        error += np.abs(excess[k:]).sum() / v.sum() + 1e-3 * np.abs(pull).max()
        if error < least:
            best, least = (v, prices[:k], c), error
        worse = least < 1e-7 and error > 1e3 * least
        if not error > tolerance or worse or time.monotonic() > deadline:
            break
        ratios = prices / slacks
        stiffness = dual.curvature(share) / sizes + _net(ratios, k, n, 1)
        system = (_ByPoints if n <= max(k, 150) else _ByNeurons)(
            rows, stiffness, np.concatenate([1 / ratios[:k], np.zeros(len(free))])
        )
        target = -slacks * prices
        for corrected in (False, True):
            aim = np.concatenate([target[:k] / prices[:k], np.zeros(len(free))])
            dv, dy = system.solve(pull + _net(target / slacks, k, n), -excess - aim)
            ds = np.concatenate(
                [(target[:k] - slacks[:k] * dy[:k]) / prices[:k], dv, -dv[: n * bounded]]
            )
            dp = (target - prices * ds) / slacks
            step = 1 / max(1.0, (-ds / slacks).max() / 0.99, (-dp / prices).max() / 0.99)
            if not corrected:
                left = (slacks + step * ds) @ (prices + step * dp) / gap
                target = target - ds * dp * step + max(left**3, 1e-3) * gap / len(slacks)
        slacks, prices, c = slacks + step * ds, prices + step * dp, c + step * dy[k:]
    return best


def _net(values: Array, k: int, n: int, sign: int = -1) -> Array:
    """The entries of the lower bounds, plus `sign` times those of the upper bounds."""
    lower, upper = values[k : k + n], values[k + n :]
    return lower + sign * upper if len(upper) else lower


class _ByNeurons:
    """H x + Bᵀ y = r and B x − D y = t, for diagonal H and D, through the normal equations."""

    def __init__(self, rows: Array, stiffness: Array, softness: Array) -> None:
        self._rows, self._stiffness, self._softness = rows, stiffness, softness
        scaled = rows / np.sqrt(stiffness)
        normal = scaled @ scaled.T
        diagonal = normal.diagonal() + softness + 1e-300
        for damping in 1e-14 * 1e3 ** np.arange(6):  # neurons that nearly coincide make it singular
            np.fill_diagonal(normal, diagonal * (1 + damping))
            try:
                # Not SciPy's, whose threads would take turns with those of NumPy's product.
                self._factor = np.linalg.cholesky(normal).T, False
                return
            except np.linalg.LinAlgError:
                self._factor = np.diag(np.sqrt(diagonal)), False

    def solve(self, r: Array, t: Array) -> tuple[Array, Array]:
        x, y = r / self._stiffness, np.zeros(len(t))
        for _ in range(3):  # the later rounds refine
            more = cho_solve(
                self._factor, self._rows @ x - self._softness * y - t, check_finite=False
            )
            x, y = x - more @ self._rows / self._stiffness, y + more
        return x, y


class _ByPoints:
    """The same with the y of D > 0 eliminated instead. It takes QR, which loses fewer digits."""

    def __init__(self, rows: Array, stiffness: Array, softness: Array) -> None:
        self._rows, self._stiffness, self._softness = rows, stiffness, softness
        self._soft = softness > 0
        scaled = rows[self._soft] / np.sqrt(softness[self._soft, None])
        stacked = np.vstack([scaled, np.diag(np.sqrt(stiffness))])
        self._factor = np.linalg.qr(stacked, "r"), False
        self._moves = cho_solve(self._factor, rows[~self._soft].T, check_finite=False)
        self._inverse = np.linalg.pinv(rows[~self._soft] @ self._moves)

    def solve(self, r: Array, t: Array) -> tuple[Array, Array]:
        rows, soft = self._rows, self._soft
        x, y, hardness = np.zeros(len(r)), np.zeros(len(t)), soft / (self._softness + ~soft)
        for _ in range(3):  # the later rounds refine
            left, short = r - self._stiffness * x - y @ rows, t - rows @ x + self._softness * y
            dx = cho_solve(self._factor, left + (hardness * short) @ rows, check_finite=False)
            free = self._inverse @ (rows[~soft] @ dx - short[~soft])
            dx -= self._moves @ free
            x, y = x + dx, y + hardness * (rows @ dx - short)
            y[~soft] += free
        return x, y
