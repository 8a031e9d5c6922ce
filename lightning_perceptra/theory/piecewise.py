"""Continuous piecewise-linear functions on ℝ, computed from their breakpoints."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lightning_perceptra.arrays import Array, Indices
from lightning_perceptra.errors import PerceptraError, check_number
from lightning_perceptra.theory import breakpoints
from lightning_perceptra.theory.breakpoints import ROUNDING, check_error, check_pieces
from lightning_perceptra.theory.deep import DeepNetwork
from lightning_perceptra.theory.kinks import line_seminorm
from lightning_perceptra.theory.perceptron import Perceptron

_DIVERGED = "This network has weights that are not finite: it has diverged."


@dataclass(frozen=True, eq=False)
class PiecewiseLinear:
    """f(x) = slopes[i] x + intercepts[i] between knots[i − 1] and knots[i].

    Make one with `affine`, `through`, `from_perceptron` or `from_network`. Kinks that cancel to
    within 64 roundings are dropped, and all others count however small they are. Operations raise
    `PerceptraError` past `breakpoints.MAX_PIECES`, or when float64 cannot resolve the result.

    Attributes:
        knots: The kinks in increasing order, [k].
        slopes: [k + 1].
        intercepts: [k + 1].
        jumps: The change of slope at each knot, never zero, [k].
    """

    knots: Array
    slopes: Array
    intercepts: Array
    jumps: Array

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to this class

    def __repr__(self) -> str:
        return f"PiecewiseLinear(pieces={self.pieces})"

    @classmethod
    def affine(cls, slope: float = 1.0, intercept: float = 0.0) -> "PiecewiseLinear":
        """slope · x + intercept."""
        line = [check_number("slope", slope), check_number("intercept", intercept), 0]
        return _from_table(np.empty(0), np.array(line)[:, None])

    @classmethod
    @np.errstate(all="ignore")
    def through(
        cls, x: ArrayLike, y: ArrayLike, left: float = 0.0, right: float = 0.0
    ) -> "PiecewiseLinear":
        """Connects the dots (x [k], y [k]), and has the slopes `left` and `right` beyond them."""
        x, y = np.asarray(x, dtype=np.float64), np.asarray(y, dtype=np.float64)
        if x.ndim != 1 or x.shape != y.shape or not len(x) or not (np.diff(x) > 0).all():
            raise PerceptraError("Cannot connect these dots: give increasing x, and a y for each.")
        check_pieces(len(x) + 1)
        slopes = np.r_[left, np.diff(y) / np.diff(x), right]
        at_x, at_y = np.r_[x[0], x], np.r_[y[0], y]
        table = np.stack([slopes, at_y - slopes * at_x, np.r_[0, np.diff(slopes)]])
        size = np.abs(at_y) + np.abs(slopes * at_x)
        # The dots are rounded once, not many times over: allow their slopes four roundings.
        blur = np.abs(slopes) + np.r_[0, (size[1:-1] + np.abs(y[1:])) / np.diff(x), 0]
        sizes = np.stack([np.abs(slopes), size, np.r_[0, blur[1:] + blur[:-1]] / 16])
        return _from_table(x, table, sizes)

    @classmethod
    @np.errstate(all="ignore")
    def from_perceptron(cls, net: Perceptron) -> "PiecewiseLinear":
        """The function of one two-layer network with one input, by a single sort."""
        _check_single(DeepNetwork.from_perceptron(net := net.fold_scaling().as_relu()))
        if net.dim != 1:
            raise PerceptraError(
                f"This network has {net.dim} inputs: choose a line with `from_network`."
            )
        roots = -net.b / net.w[:, 0]
        kinked = np.flatnonzero(np.isfinite(roots))
        constants = np.r_[net.c, np.delete(net.a * np.maximum(net.b, 0), kinked)]
        order = kinked[np.argsort(roots[kinked])]
        roots, w, b, a = roots[order], net.w[order, 0], net.b[order], net.a[order]
        first = breakpoints.cluster(roots, ROUNDING * np.abs(roots))
        check_pieces(len(first) + 1)

        # A piece sums the neurons on its left that face right, and those on its right facing left.
        terms = np.stack([a * w, a * b])
        rising = np.pad(terms * (w > 0), [(0, 0), (1, 0)]).cumsum(axis=1)
        falling = np.pad(terms * (w < 0), [(0, 0), (0, 1)])[:, ::-1].cumsum(axis=1)
        pieces = np.r_[first, len(roots)]
        table, size = np.zeros((2, 3, len(pieces)))
        for sums, step in ((rising, 1), (falling, -1)):
            table[:2] += sums[:, ::step][:, pieces]
            size[:2] += np.maximum.accumulate(np.abs(sums), axis=1)[:, ::step][:, pieces]
        table[1] += constants.sum()
        size[1] += np.abs(constants).sum()
        table[2, 1:] = np.add.reduceat(a * np.abs(w), first)
        size[2, 1:] = np.add.reduceat(np.abs(a * w), first)
        return _from_table(roots[first], table, size)

    @classmethod
    @np.errstate(all="ignore")
    def from_network(
        cls,
        net: DeepNetwork | Perceptron,
        origin: ArrayLike | None = None,
        direction: ArrayLike | None = None,
    ) -> "PiecewiseLinear":
        """t ↦ net(origin + t · direction). By default origin = 0, and in 1D direction = 1."""
        net = DeepNetwork.from_perceptron(net) if isinstance(net, Perceptron) else net
        _check_single(net := net.fold_scaling().as_relu())
        start = np.zeros(net.dim) if origin is None else np.atleast_1d(origin)
        step = np.ones(1) if direction is None else np.atleast_1d(direction)
        if not start.shape == step.shape == (net.dim,) or not np.isfinite([start, step]).all():
            raise PerceptraError(
                f"This network has {net.dim} inputs: give the line's direction, and its origin if "
                f"that is not 0, as {net.dim} finite numbers each."
            )
        weights = (net.weights[0] @ step[:, None], *net.weights[1:])
        biases = (net.weights[0] @ start + net.biases[0], *net.biases[1:])
        (function,) = each_function(DeepNetwork(weights, biases)[None])
        if isinstance(function, PerceptraError):
            raise function
        return function

    def to_perceptron(self) -> Perceptron:
        """A two-layer network equal to f on ℝ, with w = ±1 and the least path norm, max(V, S)."""
        w, b, a, c = self.neurons()
        return Perceptron(w[:, None], b, a, c)

    def neurons(self) -> tuple[Any, ...]:
        """That network's w [m], b [m], a [m] and c."""
        return breakpoints.neurons(self.knots, self.jumps, self.slopes[0], self.intercepts[0])

    @property
    def pieces(self) -> int:
        """The number of affine pieces on ℝ."""
        return len(self.slopes)

    @property
    def seminorm(self) -> float:
        """[f] = max(V, (V + S)/2), with V = ∫|f″| and S = |f′(−∞) + f′(+∞)|."""
        return float(line_seminorm(np.abs(self.jumps).sum(), self.slopes[0] + self.slopes[-1]))

    def __call__(self, x: ArrayLike) -> Array:
        """f at each entry of x."""
        x = np.asarray(x, dtype=np.float64)
        piece = np.searchsorted(self.knots, x)
        return np.asarray(self.slopes[piece] * x + self.intercepts[piece])

    def l1_distance(self, other: "PiecewiseLinear", low: float = 0.0, high: float = 1.0) -> float:
        """∫ |f − other| from `low` to `high`."""
        check_number("high", high, check_number("low", low))
        x = np.r_[low, self.knots, other.knots, high]
        x = np.sort(x[(x >= low) & (x <= high)], kind="stable")
        gap = self(x) - other(x)
        p, q = np.abs(gap[:-1]), np.abs(gap[1:])
        crosses = (gap[:-1] > 0) != (gap[1:] > 0)  # two triangles instead of a trapezium
        height = p + q - 2 * p * np.divide(q, p + q, out=np.zeros_like(q), where=crosses)
        return float(height @ np.diff(x) / 2)

    @np.errstate(all="ignore")
    def __mul__(self, factor: float) -> "PiecewiseLinear":
        table = self._table() * check_number("The factor", factor)
        if not np.isfinite(table).all():
            raise PerceptraError(f"Scaling by {factor:g} overflows float64: use a smaller factor.")
        return _from_table(self.knots, table)

    @np.errstate(all="ignore")
    def __add__(self, other: "PiecewiseLinear | float") -> "PiecewiseLinear":
        if not isinstance(other, PiecewiseLinear):
            other = PiecewiseLinear.affine(0, other)
        points = np.sort(np.r_[self.knots, other.knots], kind="stable")
        knots = points[breakpoints.cluster(points, ROUNDING * np.abs(points))]
        check_pieces(len(knots) + 1)
        terms = np.zeros((2, 3, len(knots) + 1))
        for term, f in zip(terms, (self, other), strict=True):
            term[:2] = f._table()[:2, np.searchsorted(f.knots, np.r_[knots, np.inf])]
            term[2] = np.bincount(np.searchsorted(knots, f.knots, "right"), f.jumps, len(knots) + 1)
        return _from_table(knots, terms.sum(axis=0), np.abs(terms).sum(axis=0))

    __rmul__ = __mul__
    __radd__ = __add__

    def __neg__(self) -> "PiecewiseLinear":
        return self * -1

    def __sub__(self, other: "PiecewiseLinear | float") -> "PiecewiseLinear":
        return self + -other

    def __rsub__(self, other: float) -> "PiecewiseLinear":
        return -self + other

    def relu(self) -> "PiecewiseLinear":
        """max(f, 0)."""
        return PiecewiseLinear.through([0], [0], right=1).compose(self)

    @np.errstate(all="ignore")
    def compose(self, inner: "PiecewiseLinear") -> "PiecewiseLinear":
        """f ∘ inner."""
        # Each piece of `inner` gains a knot for every knot of f in its range.
        ends = breakpoints.edges(inner.knots)
        values = inner.slopes * [ends[:-1], ends[1:]] + inner.intercepts
        reached = np.searchsorted(self.knots, values)
        counts = np.abs(reached[1] - reached[0])
        check_pieces(inner.pieces + int(counts.sum()))
        piece = np.repeat(np.arange(inner.pieces), counts)
        level = self.knots[np.arange(len(piece)) + (reached.max(axis=0) - counts.cumsum())[piece]]
        slope, intercept = inner.slopes[piece], inner.intercepts[piece]
        blur = ROUNDING * (np.abs(level) + np.abs(intercept)) / np.abs(slope)
        roots = (level - intercept) / slope
        if ((np.diff(piece) == 0) & (np.abs(np.diff(roots)) <= blur[1:])).any():
            raise PerceptraError(
                "float64 cannot hold this composition, whose kinks are within rounding error of "
                "each other: make the inner function less steep, or move it closer to 0."
            )
        roots = breakpoints.crossings(ends, piece, roots, blur)
        table = np.empty((3, inner.pieces + len(roots), 1))
        knots = breakpoints.refine(inner.knots, inner._table()[..., None], roots, table)

        (slopes, intercepts, _), halves = table[..., 0], breakpoints.edges(knots) / 2
        outer = np.searchsorted(self.knots, slopes * (halves[:-1] + halves[1:]) + intercepts)
        chained = table[..., 0] * self.slopes[outer]
        # By the product rule, (f′g′)₊ − (f′g′)₋ = f′₊ (g′₊ − g′₋) + (f′₊ − f′₋) g′₋.
        turns = self._turn(outer[:-1], outer[1:]) * slopes[:-1]
        added = np.stack([np.zeros(len(outer)), self.intercepts[outer], np.r_[0, turns]])
        return _from_table(knots, chained + added, np.abs(chained) + np.abs(added))

    def _turn(self, start: Indices, stop: Indices) -> Array:
        """The change of slope from the pieces `start` to the pieces `stop`."""
        jumps = np.r_[self.jumps, 0][np.minimum(start, stop)] * (stop - start)
        return np.where(abs(stop - start) > 1, self.slopes[stop] - self.slopes[start], jumps)

    def _table(self) -> Array:
        return np.stack([self.slopes, self.intercepts, np.r_[0, self.jumps]])


def each_function(nets: DeepNetwork) -> list[PiecewiseLinear | PerceptraError]:
    """The function of each member of a population with one input, or why it is refused."""
    nets, count = nets.fold_scaling().as_relu(), len(nets.weights[0])
    pairs = zip(nets.weights, nets.biases, strict=True)
    flat = np.hstack([part.reshape(count, -1) for w, b in pairs for part in (w.swapaxes(1, 2), b)])
    sizes, finite = np.array([1, *nets.widths, 1]), np.asarray(np.isfinite(flat).all(1))
    limits = np.array([breakpoints.most_pieces(units) for units in sizes[1:]])

    def function(index: int) -> PiecewiseLinear | PerceptraError:
        try:
            if not finite[index]:
                raise PerceptraError(_DIVERGED)
            if len(sizes) == 3:
                return PiecewiseLinear.from_perceptron(nets[index].to_perceptron())
            knots, table, pieces, units, error = breakpoints.trace(flat[index], sizes, limits)
            check_pieces(pieces, units)
            check_error(error)
            return PiecewiseLinear(*breakpoints.kinked(knots, table))
        except PerceptraError as refusal:
            return refusal

    return list(map(function, range(count)))


def _from_table(knots: Array, table: Array, size: Array | None = None) -> PiecewiseLinear:
    """The function of a table [3, k + 1], which is first settled if it comes with its sizes."""
    knots, table = np.array(knots), np.array(table[..., None], float, order="C")
    if size is not None:
        check_error(breakpoints.settle(knots, table, np.ascontiguousarray(size[..., None])))
    return PiecewiseLinear(*breakpoints.kinked(knots, table))


def _check_single(net: DeepNetwork) -> None:
    if net.weights[0].ndim != 2:
        raise PerceptraError("This is a population: pick one member, as in net[0].")
    if not all(np.isfinite(array).all() for array in (*net.weights, *net.biases)):
        raise PerceptraError(_DIVERGED)
