"""Exact optima on a line, where [f] = max(V, (V + S)/2), V = ∫|f″|, S = |f′(−∞) + f′(+∞)|."""

from typing import NamedTuple

import numpy as np

from lightning_perceptra.arrays import Array, Indices
from lightning_perceptra.solvers.knots import round_tails, trend_filter
from lightning_perceptra.solvers.problem import PreprocessedData, PrimalSolution
from lightning_perceptra.solvers.search import NeuronSearch
from lightning_perceptra.solvers.solution import Solution
from lightning_perceptra.theory.perceptron import Perceptron


def connect_the_dots(x: Array, y: Array) -> Perceptron:
    """The least-norm network, with w = ±1, through sorted distinct points x [k ≥ 2] and y [k].

    Each change of slope is a neuron that may face either way. Enough of them face left to make
    the first slope, and if all are too few, one neuron that is linear on the data adds the rest.
    """
    slopes = np.diff(y) / np.diff(x)
    kinks, left_sign = np.diff(slopes), -np.sign(slopes[0])
    capacity = np.maximum(left_sign * kinks, 0)
    used = np.cumsum(np.append(0.0, capacity))
    left = left_sign * np.clip(abs(slopes[0]) - used[:-1], 0, capacity)
    linear = -left_sign * max(0.0, abs(slopes[0]) - used[-1])
    a = np.concatenate([left, [linear], kinks - left])
    w = np.repeat([-1.0, 1.0], [len(left), len(left) + 1])
    b = -w * np.concatenate([x[1:-1], x[:-1]])
    keep = a != 0
    return Perceptron(w[keep, None], b[keep], a[keep], y[0] - left @ (x[1:-1] - x[0]))


class _Spline(NamedTuple):
    """What `trend_filter` gives at M = `moment`, with s_first + s_last and V."""

    moment: float
    knots: Indices
    values: Array
    tails: Array
    ends: float
    variation: float

    def surplus(self, side: float) -> float:
        """S − V, if the end slopes add up to the sign `side`."""
        return side * self.ends - self.variation


class LineSolver:
    """Solves a problem of rank 1 for one λ after another, each from the knots of the last."""

    def __init__(self, design: PreprocessedData) -> None:
        self._design = design
        self._x = np.ascontiguousarray(design.x[:, 0])
        self._centred = design.y - design.mean
        self._search = NeuronSearch(self._x)
        self._signs = np.zeros(len(self._x))

    def solve(self, weight_decay: float) -> Solution:
        design = self._design
        if not weight_decay:
            return design.solution(*self._interpolate(), 0.0)
        fit, u = self._regularise(weight_decay)
        solution = design.solution(fit, u, weight_decay)
        if solution.certified:
            return solution
        # A λ so small that the residuals are lost in rounding: the limit λ → 0 is then as good.
        limit, limit_u = self._interpolate()
        fit = min(fit, limit, key=lambda option: design.objective(option, weight_decay))
        u = max(u, limit_u, key=lambda option: design.lower_bound(option, weight_decay))
        return design.solution(fit, u, weight_decay)

    def _interpolate(self) -> tuple[PrimalSolution, Array]:
        x, y = self._x, self._design.y
        slopes = np.diff(y) / np.diff(x)
        kinks, ends = np.diff(slopes), slopes[0] + slopes[-1]
        moment = float(np.sign(ends)) if abs(ends) > np.abs(kinks).sum() else 0.0
        levels = np.r_[moment / 2, np.sign(kinks) * (1 - abs(moment) / 2), -moment / 2]
        knots = np.flatnonzero(np.r_[1.0, kinks, 1.0])
        tails = np.repeat(-np.diff(levels[knots]) / np.diff(x[knots]), np.diff(knots))
        return PrimalSolution(connect_the_dots(x, y), np.zeros_like(y)), self._certificate(
            tails, moment
        )

    def _regularise(self, weight_decay: float) -> tuple[PrimalSolution, Array]:
        """[f] is the largest (1 − |M|/2) V + M (s_first + s_last)/2 over |M| ≤ 1.

        For a fixed M that is trend filtering. The saddle point has M = 0 if V ≥ S there, |M| = 1
        if S ≥ V there, and otherwise the M in between at which S = V.
        """
        x, mean = self._x, self._design.mean
        spline = level = self._filter(weight_decay, 0.0)
        side = float(np.sign(level.ends))
        if level.surplus(side) > 0:
            spline = self._filter(weight_decay, side)
            if spline.surplus(side) < 0:
                spline = self._balance(weight_decay, level, spline)
        centred = connect_the_dots(x[spline.knots], spline.values)
        network = Perceptron(centred.w, centred.b, centred.a, centred.c + mean)
        residuals = self._centred - np.interp(x, x[spline.knots], spline.values)
        return PrimalSolution(network, residuals), self._certificate(spline.tails, spline.moment)

    def _filter(self, weight_decay: float, moment: float) -> _Spline:
        knots, values, tails = trend_filter(
            self._x, self._centred, self._design.weights, weight_decay, moment, self._signs
        )
        slopes = np.diff(values) / np.diff(self._x[knots])
        ends, variation = slopes[0] + slopes[-1], np.abs(np.diff(slopes)).sum()
        return _Spline(moment, knots, values, tails, ends, variation)

    def _balance(self, weight_decay: float, steep: _Spline, bent: _Spline) -> _Spline:
        """The spline with S = V, between one with S > V at M = 0 and one with S < V at M = ±1."""
        from scipy.optimize import brentq

        x, side = self._x, bent.moment

        def surplus(moment: float) -> float:
            nonlocal steep, bent
            known = [spline for spline in (steep, bent) if spline.moment == moment]
            spline = known[0] if known else self._filter(weight_decay, moment)
            steep, bent = (spline, bent) if spline.surplus(side) >= 0 else (steep, spline)
            return spline.surplus(side)

        brentq(surplus, 0.0, side, xtol=1e-14, disp=False)
        # With very uneven spacing S − V jumps between neighbouring floats M. A mixture has S = V.
        share = steep.surplus(side) / (steep.surplus(side) - bent.surplus(side))
        knots = np.union1d(steep.knots, bent.knots)
        first, second = (np.interp(x[knots], x[end.knots], end.values) for end in (steep, bent))
        nearer = steep if share < 0.5 else bent
        return nearer._replace(knots=knots, values=first + share * (second - first))

    def _certificate(self, tails: Array, moment: float) -> Array:
        """A feasible u with nearly these tails.

        Close points make u so large that rounding it would break P(u) ≤ 1. So the tails are
        rounded until their differences are exact, and u is shrunk until the search accepts it.
        """
        sizes = np.pad(np.abs(tails), 1)
        grids = 2 * np.spacing(np.maximum(np.maximum(sizes[:-2], sizes[2:]), sizes[1:-1]))
        shrink = 1.0
        for attempt in range(8):
            rounded = round_tails(self._x, shrink * tails, shrink * moment, grids)
            u: Array = -np.diff(rounded, prepend=0.0, append=0.0)
            bound = self._search(u).bound + self._design.slack(u)
            if bound <= 1 + 1e-12:
                return u
            shrink /= 1 + (bound - 1) * 2**attempt
        return u / bound
