"""Frank–Wolfe: g_i is the best λ g_{i−1} + (1 − λ) v over λ in [0, 1] and v in a set S.

If the target is in the convex hull of S, then |g_i − target|² ≤ max|v|²/i. The fully corrective
form takes the best point in the hull of all v chosen so far. Norms are root mean squares over the
sample.
"""

from dataclasses import dataclass

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import check_count, check_memory, check_number
from lightning_perceptra.io.tables import check_samples
from lightning_perceptra.solvers.active_set import ActiveSet
from lightning_perceptra.solvers.problem import balanced
from lightning_perceptra.solvers.search import NeuronSearch
from lightning_perceptra.theory.perceptron import Perceptron

MAX_ITERATIONS = 5_000
MAX_EXACT_POINTS = 500  # in a plane, where an exact search costs n² at every iteration


@dataclass(frozen=True)
class Approximation:
    """A run of Frank–Wolfe. Row i − 1 of each array belongs to iteration i.

    Attributes:
        errors: |g_i − target|², [iterations].
        bounds: max|v|²/i, or an upper bound on it, [iterations].
        exact: Whether the search was exact, so that `errors` ≤ `bounds` is a theorem for a target
            in the hull. If not, it is an observation.
    """

    errors: Array
    bounds: Array
    exact: bool


@dataclass(frozen=True)
class DictionaryApproximation(Approximation):
    """`weights` [k] is the last iterate, as a convex combination of the dictionary's rows."""

    weights: Array


@dataclass(frozen=True)
class NetworkApproximation(Approximation):
    """`networks[i − 1]` is the iterate g_i, a balanced network of at most i neurons."""

    networks: list[Perceptron]

    @property
    def network(self) -> Perceptron:
        return self.networks[-1]


class _Iterate:
    """A convex combination of the vectors that it has been given, kept as its error g − target."""

    def __init__(self, target: Array, iterations: int, size: float, corrective: bool) -> None:
        n = len(target)
        self.target, self.error, self.weights = target, -target, np.empty(0)
        self._hull = None
        if corrective:
            check_memory("Frank–Wolfe", 16.0 * n * iterations, "use fewer points or iterations")
            # The point nearest to 0 in the hull of p_j = v_j − target is Σ c_j p_j / Σ c_j, for the
            # c ≥ 0 that minimises |Σ c_j (p_j, 1) − (0, 1)|. The p_j are scaled to about length 1.
            self._hull = ActiveSet(np.append(np.zeros(n), 1.0), 0.0, min(iterations, n + 1))
            self._lifted, self._scale = np.ones((iterations, n + 1)), np.sqrt(n * size) or 1.0

    def line_search(self, vectors: Array) -> tuple[Array, Array]:
        """For each row v, the best step 1 − λ and the squared error after it."""
        directions = vectors - (self.target + self.error)
        slopes, squares = directions @ self.error, np.einsum("ij,ij->i", directions, directions)
        steps = np.ones(len(vectors))
        if len(self.weights):
            steps = np.clip(-slopes / np.maximum(squares, 1e-300), 0, 1)
        change = steps * (2 * slopes + steps * squares)
        return steps, (self.error @ self.error + change) / len(self.error)

    def advance(self, vectors: Array) -> int:
        """Move towards the best row of `vectors`, and return its index."""
        steps, errors = self.line_search(vectors)
        best, count = int(errors.argmin()), len(self.weights) + 1
        step, difference = steps[best], vectors[best] - self.target
        self.weights = np.append((1 - step) * self.weights, step)
        self.error = (1 - step) * self.error + step * difference
        if self._hull is not None:
            lifted = self._lifted[:count]
            lifted[-1, :-1] = difference / self._scale
            self._hull.offer(lifted, np.arange(count), 1e-15, 10 * count)
            weights = np.zeros(count)
            np.add.at(weights, self._hull.labels, self._hull.coefficients.clip(0))
            weights /= weights.sum()
            error = self._scale * (weights @ lifted)[:-1]
            if error @ error <= self.error @ self.error:  # fails only at the level of rounding
                self.weights, self.error = weights, error
        return best


def frank_wolfe(
    dictionary: Array, target: Array, iterations: int, *, corrective: bool = False
) -> DictionaryApproximation:
    """Approximate `target` [n] from the rows of `dictionary` [k, n], searching all of them."""
    columns, target = check_samples(np.transpose(dictionary), target)
    vectors = np.ascontiguousarray(columns.T)
    iterations = check_count("iterations", iterations, high=MAX_ITERATIONS)
    size = float(np.mean(vectors**2, axis=1).max())
    iterate = _Iterate(target, iterations, size, corrective)
    chosen, errors = [], np.empty(iterations)
    for i in range(iterations):
        chosen.append(iterate.advance(vectors))
        errors[i] = np.mean(iterate.error**2)
    weights = np.bincount(chosen, iterate.weights, len(vectors)).astype(np.float64)
    return DictionaryApproximation(errors, size / np.arange(1, iterations + 1), True, weights)


def frank_wolfe_network(
    x: Array,
    y: Array,
    radius: float,
    iterations: int,
    *,
    at_origin: float = 0.0,
    corrective: bool = False,
    seed: int = 0,
) -> NetworkApproximation:
    """Approximate y − f(0) from S = { ±Q (σ(w·x + b) − σ(b)) : |w| = 1 }, a neuron at a time.

    The candidates for v come from the neuron search against target − (1 − 1/i) g_{i−1}. An exact
    search (on a line, or for at most 500 points in a plane) then keeps the bound. The corrective
    form searches against the residual instead, whenever that is enough to keep it.

    Args:
        x: Inputs, [n, d] or [n].
        y: The values f(x), [n].
        radius: Q. The target is in the hull of S when Q ≥ [f].
        at_origin: f(0), which every iterate takes at the origin.
    """
    x, y = check_samples(x, y)
    radius = check_number("radius", radius, 0, ends="(]")
    iterations = check_count("iterations", iterations, high=MAX_ITERATIONS)
    check_memory("The iterates", 4.0 * (x.shape[1] + 2) * iterations**2, "use fewer iterations")
    target = y - check_number("at_origin", at_origin)
    # The origin joins the sample with the weight −Σ u, which accounts for the term σ(b).
    points = np.vstack([x, np.zeros(x.shape[1])])
    search = NeuronSearch(
        points, restarts=3, steps=8, max_plane_points=MAX_EXACT_POINTS + 1, seed=seed
    )
    size = radius**2 * float(np.linalg.norm(x, 2)) ** 2 / len(x)
    bounds = size / np.arange(1, iterations + 1)
    iterate = _Iterate(target, iterations, size, corrective)

    def candidates(u: Array, starts: Array | None) -> tuple[Array, Array, Array, Array]:
        found = search(np.append(u, -u.sum()), starts)
        w, b, a = found.w[:8], found.b[:8], np.copysign(radius, found.correlations[:8])
        outputs = np.maximum(w @ x.T + b[:, None], 0) - np.maximum(b, 0)[:, None]
        return w, b, a, a[:, None] * outputs

    ws, bs, signed = np.empty((iterations, x.shape[1])), np.empty(iterations), np.empty(iterations)
    errors, networks, starts = np.empty(iterations), [], None
    for i in range(iterations):
        lookahead = (target + iterate.error) / (i + 1) - iterate.error
        w, b, a, vectors = candidates(-iterate.error if corrective else lookahead, starts)
        if corrective and iterate.line_search(vectors)[1].min() > bounds[i]:
            w, b, a, vectors = candidates(lookahead, starts)
        best = iterate.advance(vectors)
        ws[i], bs[i], signed[i] = w[best], b[best], a[best]
        starts = np.delete(w, best, axis=0)[:1]
        errors[i] = np.mean(iterate.error**2)
        used = np.flatnonzero(iterate.weights)
        outer = signed[used] * iterate.weights[used]
        bias = at_origin - outer @ np.maximum(bs[used], 0)
        networks.append(balanced(Perceptron(ws[used], bs[used], outer, bias)))
    return NetworkApproximation(errors, bounds, search.exact, networks)
