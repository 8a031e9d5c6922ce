"""The neuron search: P(u) = sup over |w| = 1 and b of |Σ u_i σ(w·x_i + b)|, for Σ u_i = 0."""

import math
import time
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lightning_perceptra.arrays import Array, finite_points
from lightning_perceptra.errors import PerceptraError, check_count, check_number
from lightning_perceptra.solvers.hull import Hull, affine_hull
from lightning_perceptra.solvers.neurons import Neurons
from lightning_perceptra.solvers.proofs import BoundScheduler
from lightning_perceptra.solvers.sweeps import slide_kinks, turn_lines, turning_order

if TYPE_CHECKING:
    from lightning_perceptra.solvers.cones import ConeSearch

MAX_PLANE_POINTS = 5_000  # the exact search keeps n² indices
MAX_CONE_SIZE = 14  # the coordinates of a neuron; the cones to begin with double with each


class NeuronSearch:
    """Searches for one set of inputs x, [n, d] or [n]. Build it once, and call it with each u.

    The search is exact when the inputs lie on a line, in O(n) a call, or in a plane, in O(n²).
    Otherwise, and for more than `max_plane_points` in a plane, it climbs for `steps` steps from
    `restarts` random directions. `exactly` is exact there too, by branch and bound on so many
    `threads`. `leak` is the slope of σ on the left.
    """

    def __init__(
        self,
        x: Array | Hull,
        *,
        restarts: int = 32,
        steps: int = 30,
        max_plane_points: int = MAX_PLANE_POINTS,
        seed: int = 0,
        leak: float = 0.0,
        threads: int | None = None,
    ) -> None:
        self._leak = check_number("leak", leak, 0, 1, "[)")
        self._threads = None if threads is None else check_count("threads", threads, high=4096)
        self._restarts, self._steps = check_count("restarts", restarts), check_count("steps", steps)
        self._rng = np.random.default_rng(check_count("seed", seed, 0, 2**63))
        self._hull = x if isinstance(x, Hull) else affine_hull(finite_points(x))
        points = self._hull.points
        self.rank: int = points.shape[1]
        self._biased = not self._hull.linear
        self.size = self.rank + self._biased  # of a neuron's (w, b)
        flat = self.rank == 1 or (self.rank == 2 and len(points) <= max_plane_points)
        self.exact: bool = flat and self._biased
        self.can_prove = not self.exact and self.size <= MAX_CONE_SIZE and self.rank <= len(points)
        if self.exact and self.rank == 1:
            self._order = np.argsort(points[:, 0])
            self._sorted = points[self._order, 0]
        elif self.exact:
            self._turns = turning_order(points)
        else:
            self._frame, self._spreads, self._norm = self._hull.principal

    def __call__(
        self, u: Array, starts: Array | None = None, deadline: float = math.inf
    ) -> Neurons:
        """The best neurons for u [n].

        Local search also climbs from the directions `starts`, and ends at the monotonic `deadline`.
        """
        u, points = self._checked(u), self._hull.points
        if self.exact and self.rank == 1:
            w, b, values = self._on_line(u)
        elif self.exact:
            w, values = turn_lines(points, u, self._turns, self._leak)
            b = -np.einsum("ij,ij->i", w, points)
        else:
            w, b, values = self._climb(u, starts, deadline)
        best = np.argsort(-np.abs(values), kind="stable")
        if self.exact:
            bound = abs(values[best[0]]) + self._hull.slack * np.linalg.norm(u)
        else:
            bound = self.upper_bound(u)
        return Neurons(*self._hull.lift(w[best], b[best]), values[best], float(bound), self.exact)

    def exactly(self, u: Array, time_limit: float | None = None) -> Neurons:
        """The best neurons for u [n], with `value` and `bound` within a relative 1e-6.

        If the `time_limit` in seconds ends the search, or the inputs span over 13 dimensions,
        `exact` is false and `bound` is the best that was shown.
        """
        deadline = time.monotonic() + (math.inf if time_limit is None else time_limit)
        found, prover = self(u), BoundScheduler(self.prove, self.size, len(u), math.inf, deadline)
        while self.can_prove and found.bound > (1 + 1e-6) * found.value:
            if (proof := prover.attempt(self._checked(u), found)) is None:
                break
            found, before = found.joined(proof), found.bound
            if found.bound >= before and proof.bound < math.inf:  # rounding allows no better
                break
        return replace(found, exact=found.exact or found.bound <= (1 + 1e-6) * found.value)

    def prove(
        self, u: Array, level: float, slack: float, work: float, deadline: float
    ) -> tuple[Neurons, int]:
        """One search of all neurons, as `ConeSearch.everywhere` makes it, and its work."""
        found = self._cones.everywhere(u, level, slack, work, deadline)
        bound = found.bound + self._hull.slack * float(np.linalg.norm(u))
        return replace(self._scored(u, found.w, found.b), bound=bound), found.work

    def polish(self, u: Array, w: Array, b: Array) -> Neurons:
        """The best neurons near these, where any has a sum above 1."""
        found = self._cones.near(u, *self._projected(w, b), 1 + 1e-9, self._rng)
        return self._scored(u, found.w, found.b)

    def score(self, u: Array, w: Array, b: Array) -> Neurons:
        """These neurons, which have unit weights, or their opposites if those are better."""
        return self._scored(u, *self._projected(w, b))

    @cached_property
    def _cones(self) -> "ConeSearch":
        from lightning_perceptra.solvers.cones import ConeSearch

        return ConeSearch(self._hull.points, self._biased, self._leak, self._threads)

    def _checked(self, u: Array) -> Array:
        u, n = np.ascontiguousarray(u, dtype=np.float64), len(self._hull.points)
        if u.shape != (n,) or not abs(u.sum()) * self._biased <= 1e-8 * np.abs(u).sum() < np.inf:
            raise PerceptraError(
                f"The neuron search needs {n} finite weights that sum to 0: give one "
                "for each input, and subtract their mean."
            )
        return u

    def _projected(self, w: Array, b: Array) -> tuple[Array, Array]:
        return self._hull.project(w), b + w @ self._hull.origin

    def _scored(self, u: Array, w: Array, b: Array) -> Neurons:
        z = w @ self._hull.points.T
        if self._biased:  # beyond the data, a kink changes only a constant
            b = np.clip(b, -z.max(axis=1), -z.min(axis=1))
        z += b[:, None]
        odd, even = (1 + self._leak) / 2 * (z @ u), (1 - self._leak) / 2 * (np.abs(z, out=z) @ u)
        facing = np.where(odd * even < 0, -1.0, 1.0)
        best = np.argsort(-np.abs(odd) - np.abs(even), kind="stable")
        lifted = self._hull.lift((facing[:, None] * w)[best], (facing * b)[best])
        return Neurons(*lifted, (even + facing * odd)[best], math.inf, False)

    def _on_line(self, u: Array) -> tuple[Array, Array, Array]:
        """The best neurons that face right or left, at peaks of the sum. Kinks lie on points."""
        tails = np.cumsum(u[self._order][:0:-1])
        right = np.append(np.cumsum(tails * np.diff(self._sorted)[::-1])[::-1], 0.0)
        sums = (1 - self._leak) * right + np.array([[self._leak], [-1.0]]) * right[0]
        sizes = np.pad(np.abs(sums), [(0, 0), (1, 1)], constant_values=-1)
        side, at = np.nonzero((sizes[:, 1:-1] > sizes[:, :-2]) & (sizes[:, 1:-1] >= sizes[:, 2:]))
        facing = np.where(side, -1.0, 1.0)
        return facing[:, None], -facing * self._sorted[at], sums[side, at]

    def _climb(self, u: Array, starts: Array | None, deadline: float) -> tuple[Array, Array, Array]:
        """Preconditioned ascent on the sphere, in principal axes, with the best b at each w."""
        x, spreads = self._frame.points, np.maximum(self._spreads, 1e-16 * self._norm)
        w = self._rng.standard_normal((self._restarts, self.rank))
        w[1::2] *= spreads.min() / spreads  # half of the starts are isotropic in whitened inputs
        if (linear := u @ x).any():
            w[0] = linear
        if starts is not None:
            given = self._frame.project(self._hull.project(starts))
            w = np.vstack([w, given[given.any(axis=1)]])
        trial, b, values = w.copy(), np.zeros(len(w)), np.zeros(len(w))
        w = _unit(w)
        ascent, rates = np.zeros_like(w), np.full(len(w), 0.4)
        for _ in range(self._steps):
            trial = _unit(trial)
            sums, kinks, facing, slopes = slide_kinks(
                trial @ x.T, u, 256 * self._biased, self._leak
            )
            gradient = np.sign(sums)[:, None] * (slopes @ x)
            gradient -= np.einsum("ij,ij->i", gradient, trial)[:, None] * trial
            spread = np.linalg.norm(trial * spreads, axis=1, keepdims=True)
            metric = np.hypot(spreads / spread, 1.0)
            step = _unit(gradient / metric) / metric
            better = np.abs(sums) > np.abs(values)
            w[better] = (facing[:, None] * trial)[better]
            ascent[better] = (facing[:, None] * step)[better]
            b[better], values[better] = -(facing * kinks)[better], sums[better]
            rates *= np.where(better, 1.25, 0.4)
            trial = w + rates[:, None] * ascent
            if time.monotonic() >= deadline:
                break
        return *self._frame.lift(w, b), values

    def upper_bound(self, u: Array) -> float:
        """The `bound` of a search, without the cost of a local search.

        Write σ(z) as a sum of multiples of z and |z|. As z → |z| is a contraction, the sum over |z|
        is at most |u| times the spectral norm of the inputs, and at most Σ |u_i| |x_i|. With a
        bias, the inputs can be centred on any point first.
        """
        if self.exact:
            return self(u).bound
        x, mass = self._frame.points, np.abs(u)
        offsets = x - self._biased * mass @ x / max(mass.sum(), 1e-300)
        transport = mass @ np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        spectral = np.linalg.norm(u) * self._norm
        slack = self._hull.slack * np.linalg.norm(u)
        odd, even = np.linalg.norm(u @ x), min(spectral, transport)
        return float(((1 + self._leak) * odd + (1 - self._leak) * even) / 2 + slack)


def _unit(rows: Array) -> Array:
    lengths: Array = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.maximum(lengths, 1e-300)
