"""The data as the solvers see them, and the two sides of the duality gap."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lightning_perceptra.arrays import Array, Indices
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.tables import check_samples
from lightning_perceptra.solvers.family import DUALS, HypothesisClass
from lightning_perceptra.solvers.hull import Hull, affine_hull
from lightning_perceptra.solvers.search import NeuronSearch
from lightning_perceptra.solvers.solution import TOLERANCE, Solution
from lightning_perceptra.theory.perceptron import Perceptron

# An [n, d] matrix is factorised if n d min(n, d) is at most this for each second of the time limit.
WORK_PER_SECOND = 5e8
REMEDY = "give a positive --weight_decay (weight_decay in Python)"
_DEFAULT = HypothesisClass()


@dataclass(frozen=True)
class PrimalSolution:
    """A network with unit input weights on a design's points, and its residuals y − f there.

    Its `skip` is in the original coordinates, so the network itself has none.
    """

    network: Perceptron
    residuals: Array
    skip: Array | None = None

    @property
    def seminorm(self) -> float:
        return float(np.abs(self.network.a).sum())


class PreprocessedData:
    """Distinct inputs in the coordinates of their hull, sorted, with merged labels.

    Penalised biases are no biases on the inputs (x, 1), so the solvers know only free ones or none.

    Attributes:
        x: The distinct points, [k, rank]. One that has both classes stands twice.
        inputs: The same as they were given, [k, d].
        space: The points as a hull of their own, which the neuron searches share.
        y: The mean label at each, [k].
        weights: The share of the rows at each, [k].
        mean: The mean label, if a constant costs nothing.
        scatter: The squared loss that no function avoids, from different labels at one point.
    """

    def __init__(
        self, x: Array, y: Array, seconds: float = math.inf, family: HypothesisClass = _DEFAULT
    ) -> None:
        (x, y), self.family, linear = check_samples(x, y), family, family.biases != "free"
        for name, part in (("inputs", x), ("targets", y)):
            extent = np.ptp(part, axis=0).max()
            if np.abs(part).max() > 1e50 or 0 < extent < 1e-50:
                raise PerceptraError(f"The {name} are on a scale beyond 1e±50: rescale them.")
        distinct, groups = _distinct(self._lifted(x, np.ones(len(x))))
        quick = distinct.size * min(distinct.shape) > WORK_PER_SECOND * max(1, seconds)
        self.hull = affine_hull(distinct, quick, linear)
        self.x, projected = _distinct(self.hull.points)
        self._groups = self._places = projected[groups]
        if family.loss.classifies:
            pairs, self._groups = np.unique(2 * self._places + (y > 0), return_inverse=True)
            self.x = self.x[pairs // 2]
        axes = np.zeros(self.rank), np.arange(self.rank)
        self.space = Hull(self.x, *axes, quick=self.hull.quick, linear=linear)
        self._counts = np.bincount(self._groups)
        self.weights: Array = self._counts / len(y)
        self._first = np.empty(len(self.x), dtype=np.intp)
        self._first[self._groups[::-1]] = np.arange(len(y))[::-1]
        self._given, self._labels = x, y
        # Means are taken of differences, so that equal labels have exactly that label as theirs.
        offsets = y - y[self._first][self._groups]
        self.y: Array = y[self._first] + np.bincount(self._groups, offsets) / self._counts
        self.mean = float(self.y[0] + self.weights @ (self.y - self.y[0])) * family.free_constant
        self._deviations = y - self.y[self._groups]
        self.scatter = float(np.mean(self._deviations**2) / 2)

    @property
    def rank(self) -> int:
        return int(self.x.shape[1])

    @cached_property
    def inputs(self) -> Array:
        return self._given[self._first]

    @cached_property
    def extents(self) -> Array:
        """How far the points reach along each axis."""
        return np.asarray(
            np.abs(self.x).max(axis=0) if self.space.linear else np.ptp(self.x, axis=0)
        )

    @property
    def range(self) -> float:
        """The size of the labels, beside which a residual is small."""
        return float(np.ptp(self.y) if self.family.free_constant else np.abs(self.y).max())

    def search(self, **options: Any) -> NeuronSearch:
        return NeuronSearch(self.space, leak=self.family.leak, **options)

    def conflict(self) -> tuple[int, int] | None:
        """Two rows with the same inputs and different targets, if there are any."""
        firsts = np.unique(self._places, return_index=True)[1][self._places]
        rows = np.flatnonzero(self._labels != self._labels[firsts])
        return (int(firsts[rows[0]]), int(rows[0])) if len(rows) else None

    def _lifted(self, x: Array, last: Array) -> Array:
        return np.column_stack([x, last]) if self.family.biases == "penalised" else x

    @cached_property
    def _skip_basis(self) -> tuple[Array, Array, Array]:
        """A centre [d], and orthonormal linear functions: values [p, k] and slopes [p, d]."""
        centre = self.inputs[0] + self.weights @ (self.inputs - self.inputs[0])
        x = self.inputs - centre * self.family.free_constant
        scale = np.where(x.any(axis=0), np.abs(x).max(axis=0), 1)
        root = np.sqrt(self.weights)
        left, singular, right = np.linalg.svd(root[:, None] * x / scale, full_matrices=False)
        kept = singular > 1e-13 * singular[0]
        values, slopes = left.T[kept] / root, right[kept] / singular[kept, None] / scale
        return centre * self.family.free_constant, values, slopes

    @cached_property
    def free(self) -> Array:
        """The functions that cost nothing, [p, k], orthonormal over the rows."""
        constant = np.ones((int(self.family.free_constant), len(self.y)))
        return np.vstack([constant, self._skip_basis[1]]) if self.family.skip else constant

    def centred(self, values: Array, passes: int = 2) -> Array:
        """Values at the points, [..., k], less their fit by the functions that cost nothing.

        The second pass removes the rounding of a large mean.
        """
        for _ in range(passes):
            values = values - (values @ (self.free * self.weights).T) @ self.free
        return values

    def orthogonal(self, u: Array, room: Array | None = None) -> Array:
        """u [k], moved in proportion to its `room` until it is orthogonal to those functions."""
        moves = self.free * (self.weights if room is None else room)
        for _ in range(2):
            u = u - np.linalg.lstsq(moves @ self.free.T, self.free @ u, 1e-15)[0] @ moves
        tilted = np.abs(self.free @ u) > 1e-13 * (np.abs(self.free) @ np.abs(u))
        return 0 * u if tilted.any() else u

    def slack(self, u: Array) -> float:
        """How much P(u) on the original inputs can exceed P(u) in the hull."""
        return self.hull.slack * float(np.linalg.norm(u))

    def pool_of(self, w: Array, b: Array) -> tuple[Array, Array]:
        """Neurons of the original space as a pool, and the lengths that they were divided by."""
        w = self._lifted(w, b)
        w, b = self.hull.project(w), (b + w @ self.hull.origin) * (not self.space.linear)
        lengths = np.linalg.norm(w, axis=1)
        pool = np.column_stack([w, b]) / np.where(lengths, lengths, np.inf)[:, None]
        return np.column_stack([pool, np.ones(len(w))]), lengths

    def outputs(self, pool: Array) -> Array:
        """The signed outputs [m, k] of the neurons in the rows (w, b, sign) of a pool."""
        z = pool[:, :-2] @ self.x.T
        z += pool[:, -2:-1]
        outputs: Array = self.family.activation.over(z)
        outputs *= pool[:, -1:]
        return outputs

    def fit(self, pool: Array, coefficients: Array, affine: Array | None = None) -> PrimalSolution:
        """A pool's network. Its free terms have the values `affine` [k], or else the best ones."""
        a = pool[:, -1] * coefficients
        keep = np.abs(a) > 1e-15 * np.abs(a).max(initial=0)
        net = Perceptron(
            pool[keep, :-2], pool[keep, -2], a[keep], np.zeros(()), None, self.family.activation
        )
        residuals = self.y - self.mean - net(self.x)
        target = residuals if affine is None else affine - self.mean
        shift, skip = self.family.free_constant * (self.weights @ target), None
        residuals = residuals - shift
        if self.family.skip:
            centre, values, slopes = self._skip_basis
            skip = values @ (self.weights * (target - shift)) @ slopes
            residuals, shift = residuals - (self.inputs - centre) @ skip, shift - centre @ skip
        return PrimalSolution(replace(net, c=np.array(self.mean + shift)), residuals, skip)

    def margins(self, fit: PrimalSolution) -> Array:
        return 1 - self.y * fit.residuals

    def at_margin_1(self, fit: PrimalSolution, margin: float = 1.0) -> PrimalSolution:
        """A fit that separates the classes, scaled to that least `margin`; any other as it is."""
        if not (least := self.margins(fit).min()) > 1e-4 * (fit.network.width > 0):
            return fit
        net, scale = fit.network, margin / least
        skip = None if fit.skip is None else scale * fit.skip
        residuals = self.y - scale * (self.y - fit.residuals)
        return PrimalSolution(replace(net, a=scale * net.a, c=scale * net.c), residuals, skip)

    def loss(self, fit: PrimalSolution) -> float:
        if self.family.loss.classifies:
            return float(self.weights @ self.family.loss(self.margins(fit), 1.0))
        return float(self.weights @ fit.residuals**2 / 2 + self.scatter)

    def objective(self, fit: PrimalSolution, weight_decay: float) -> float:
        return self.loss(fit) + weight_decay * fit.seminorm if weight_decay else fit.seminorm

    def lower_bound(self, u: Array, weight_decay: float) -> float:
        """The dual objective of a feasible u [k]."""
        if self.family.loss.classifies and weight_decay:
            shares = weight_decay * u * self.y / self.weights
            return float(self.weights @ DUALS[self.family.loss].value(shares))
        gain = _exact_dot(u, self.y) - math.fsum(u.tolist()) * self.mean
        if not weight_decay:
            return gain
        penalty = np.sum((weight_decay * u) ** 2 / self.weights) / 2
        return float(weight_decay * gain - penalty + self.scatter)

    def feasible(self, u: Array, bound: float, weight_decay: float) -> Array:
        """The multiple of u with the best dual objective, given that P(u) ≤ `bound`."""
        gain = float(u @ self.centred(self.y))
        if gain <= 0 or bound == np.inf or not (bound or weight_decay):
            return np.zeros_like(u)
        if not self.family.loss.classifies:
            return u * (gain / max(gain * bound, weight_decay * float(np.sum(u**2 / self.weights))))
        if (u * self.y).min() < 0:
            return np.zeros_like(u)
        if not weight_decay:
            return u / bound
        largest = weight_decay * (u * self.y / self.weights).max() / DUALS[self.family.loss].limit
        return u / max(1.0, bound, largest)

    def solution(
        self, fit: PrimalSolution, u: Array, weight_decay: float, timed_out: bool = False
    ) -> Solution:
        """A fit and a feasible u [k], on the original rows and in the original coordinates."""
        objective, bound = self.objective(fit, weight_decay), self.lower_bound(u, weight_decay)
        certified = abs(objective - bound) <= TOLERANCE * objective
        dual = (u / self._counts)[self._groups]
        if weight_decay:
            dual += self._deviations / (len(dual) * weight_decay)
        return Solution(
            network=self._network(fit),
            seminorm=fit.seminorm,
            objective=objective,
            lower_bound=min(bound, objective),
            certified=certified,
            train_loss=self.loss(fit),
            dual=dual,
            weight_decay=weight_decay,
            timed_out=timed_out and not certified,
        )

    def _network(self, fit: PrimalSolution) -> Perceptron:
        unit, family = fit.network, self.family
        if unit.width == 0:  # a constant keeps one idle neuron, so that it is an ordinary network
            unit = Perceptron(np.eye(1, self.rank), np.zeros(1), np.zeros(1), unit.c)
        w, b = self.hull.lift(unit.w, unit.b)
        w, b = (w[:, :-1], w[:, -1]) if family.biases == "penalised" else (w, b)
        net = balanced(Perceptron(w, b, unit.a, unit.c))
        if net.c and not family.output_bias:  # a neuron that is always on, at no visible cost
            a = np.sign(net.c) * 1e-9 * (math.sqrt(fit.seminorm) or 1e-9)
            arrays = (
                np.vstack([net.w, 0 * net.w[0]]),
                np.append(net.b, net.c / a),
                np.append(net.a, a),
            )
            net = Perceptron(*arrays, np.zeros(()))
        return replace(net, activation=family.activation, v=fit.skip)


def balanced(unit: Perceptron) -> Perceptron:
    """A network with unit input weights, rescaled to the same function with |a_j| = |w_j|."""
    size = np.sqrt(np.abs(unit.a))
    return Perceptron(size[:, None] * unit.w, size * unit.b, np.sign(unit.a) * size, unit.c)


def _distinct(x: Array) -> tuple[Array, Indices]:
    """The distinct rows, by their first entry unless wide, and where each row went."""
    order = np.argsort(x[:, 0])
    if not np.diff(x[order, 0]).all():  # a pass for each column is slow, so wide rows sort as bytes
        wide = x.shape[1] > 32
        order = np.lexsort((x + 0.0).view(f"V{8 * x.shape[1]}").T if wide else x.T[::-1])
    rows = x[order]
    new = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
    groups = np.empty(len(x), dtype=np.intp)
    groups[order] = np.cumsum(new) - 1
    return rows[new], groups


def _exact_dot(u: Array, v: Array) -> float:
    """u·v without cancellation (Dekker's product): close points make u huge and alternating."""

    def halves(values: Array) -> tuple[Array, Array]:
        spread = (2.0**27 + 1) * values
        high = spread - (spread - values)
        return high, values - high

    (u_high, u_low), (v_high, v_low), product = halves(u), halves(v), u * v
    error = ((u_high * v_high - product) + u_high * v_low + u_low * v_high) + u_low * v_low
    return math.fsum(product.tolist()) + float(error.sum())
