"""Column generation: fit with the neurons found so far, and search for one that the fit wants."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.solvers.blas import one_blas_thread
from lightning_perceptra.solvers.masters import MAX_WIDTH, OFFERED, Classification, Regression
from lightning_perceptra.solvers.neurons import Neurons
from lightning_perceptra.solvers.patches import shares_a_line
from lightning_perceptra.solvers.problem import PreprocessedData, PrimalSolution
from lightning_perceptra.solvers.proofs import BoundScheduler
from lightning_perceptra.solvers.solution import TOLERANCE, Solution
from lightning_perceptra.theory.perceptron import Perceptron

MAX_STALLED_ITERATIONS = 30  # rounds without progress before giving up
WORK = 3e7  # the cones of all proofs for one λ, if there is no time limit
_SMALL = 400  # points
Progress = Callable[[float, float], None]  # is told the lower bound and the objective


def _share(deadline: float) -> float:
    """When one search must end, so that there is time to use what it finds."""
    return (2 * time.monotonic() + deadline) / 3


class _Bounds:
    """The best network and the best certificate so far."""

    def __init__(self, design: PreprocessedData, weight_decay: float, fit: PrimalSolution) -> None:
        self._design, self._decay, self.fit, self.upper = design, weight_decay, fit, np.inf
        self.certificate = 0 * design.y
        self.lower = design.lower_bound(self.certificate, weight_decay)

    def closed(self, lower: float, tolerance: float) -> bool:
        return lower >= (1 - tolerance) * self.upper

    def certify(self, u: Array, bound: float) -> tuple[Array, float]:
        """A feasible multiple of u and its value, if P(u) ≤ `bound`."""
        feasible = self._design.feasible(u, bound + self._design.slack(u), self._decay)
        return feasible, self._design.lower_bound(feasible, self._decay)

    def raise_lower(self, u: Array, bound: float) -> None:
        if (found := self.certify(u, bound))[1] > self.lower:
            self.certificate, self.lower = found


class ColumnSolver:
    """Solves a problem for one λ after another, each from the neurons of the last.

    Where the neuron search is not exact by itself, most rounds search locally. Branch and bound
    then bounds all neurons at once, and hands back those that the local search missed.

    Args:
        start: A network whose neurons are candidates in every round.
    """

    def __init__(
        self,
        design: PreprocessedData,
        seed: int,
        deadline: float = np.inf,
        threads: int | None = None,
        start: Perceptron | None = None,
    ) -> None:
        self._design, self._rng = design, np.random.default_rng(seed)
        self._search = design.search(restarts=64, steps=20, seed=seed, threads=threads)
        self._labels = design.orthogonal(design.weights * design.centred(design.y))
        self._first = self._search(self._labels, deadline=_share(deadline))
        kind = Classification if design.family.loss.classifies else Regression
        self._master = kind(design, self._first.value or float(np.abs(self._labels).sum()))
        self._given = None if start is None else design.pool_of(start.w, start.b)[0][:MAX_WIDTH]

    def compile(self) -> float:
        """Have branch and bound ready, and return the seconds that took."""
        began = time.monotonic()
        if self._search.can_prove:
            self._search.polish(self._labels, self._first.w[:0], self._first.b[:0])
        return time.monotonic() - began

    def solve(
        self,
        weight_decay: float,
        deadline: float,
        rounds: int = 5_000,
        work: float = WORK,
        progress: Progress | None = None,
    ) -> Solution:
        """Stop when certified, when nothing improves, after `rounds`, or at the monotonic time."""
        with one_blas_thread() if len(self._design.y) <= _SMALL else nullcontext():
            return self._solve(weight_decay, deadline, rounds, work, progress)

    def _solve(
        self,
        weight_decay: float,
        deadline: float,
        rounds: int,
        work: float,
        progress: Progress | None,
    ) -> Solution:
        design, master, search = self._design, self._master, self._search
        bounds = self._begin(weight_decay)
        prover = None
        if search.can_prove:
            prover = BoundScheduler(search.prove, search.size, len(design.y), work, deadline)
        found, stalled, timed_out = self._first, 0, False
        for _ in range(rounds):
            if bounds.closed(bounds.lower, TOLERANCE / 2) or stalled >= MAX_STALLED_ITERATIONS:
                break
            if timed_out := time.monotonic() >= deadline:
                break
            penalty, before = master.penalty, (bounds.upper, bounds.lower)
            u = master.step(self._offered(found), found.value, weight_decay, deadline)
            found = self._neurons(u, deadline, bool(prover and prover.is_close))
            fit = master.fit(weight_decay)
            if (objective := master.objective(fit, weight_decay)) < bounds.upper:
                bounds.fit, bounds.upper = fit, objective
            bounds.raise_lower(u, found.bound)
            hoped = bounds.certify(u, found.value)[1]  # if the search has missed nothing
            rests = bounds.closed(hoped, TOLERANCE / 5) or stalled >= MAX_STALLED_ITERATIONS // 3
            if prover and master.penalty > penalty / 2 and (prover.is_due() or rests):
                if proof := prover.attempt(u, found):
                    bounds.raise_lower(u, proof.bound)
                    found = found.joined(proof)
                elif rests:
                    timed_out = deadline < np.inf
                    break
            least = 1e-10 if search.exact or (prover and prover.is_close) else 1e-5
            moved = bounds.upper < (1 - least) * before[0] or bounds.lower > (1 + least) * before[1]
            growing = objective == np.inf and found.value > 1.01
            stalled = 0 if moved or growing or master.penalty < penalty / 2 else stalled + 1
            if progress:
                progress(bounds.lower, bounds.upper)
        if not weight_decay and not bounds.closed(bounds.lower, TOLERANCE):
            last = master.completed(self._rng)
            if last.seminorm < bounds.upper:
                bounds.fit, bounds.upper = last, last.seminorm
        if isinstance(master, Classification) and time.monotonic() < deadline:
            most = max(bounds.upper, (1 + 0.9 * TOLERANCE) * bounds.lower)
            bounds.fit = master.thinned(bounds.fit, weight_decay, most, deadline)
        return design.solution(bounds.fit, bounds.certificate, weight_decay, timed_out)

    def _begin(self, weight_decay: float) -> _Bounds:
        design, master = self._design, self._master
        bounds = _Bounds(design, weight_decay, master.fit(weight_decay))
        if not weight_decay and design.family.biases == "none" and shares_a_line(design):
            bounds.fit = master.completed(self._rng)  # which refuses if there is none
            bounds.upper = bounds.fit.seminorm
        else:
            bounds.upper = master.objective(bounds.fit, weight_decay)
        bounds.raise_lower(self._labels, self._first.bound)
        for u in () if self._search.exact or design.family.loss.classifies else self._guesses():
            bounds.raise_lower(u, self._search.upper_bound(u))
        return bounds

    def _offered(self, found: Neurons) -> Array:
        """A pool of the best. Of those with one sign and the same active points, one will do."""
        pool = np.column_stack([found.w, found.b, np.sign(found.correlations)])[: 3 * OFFERED]
        if not self._search.exact:
            active = pool[:, :-2] @ self._design.x.T > -pool[:, -2:-1]
            keys = np.packbits(np.column_stack([active, pool[:, -1] > 0]), axis=1)
            pool = pool[np.sort(np.unique(keys.view(f"V{keys.shape[1]}"), return_index=True)[1])]
        return pool[:OFFERED]

    def _neurons(self, u: Array, deadline: float, polish: bool) -> Neurons:
        """The best new neurons are often small moves of those in use."""
        search, used = self._search, self._rng.permutation(self._master.used)
        found = search(u, used[:128, :-2], _share(deadline))
        if self._given is not None:
            found = found.joined(search.score(u, self._given[:, :-2], self._given[:, -2]))
        if polish and time.monotonic() < deadline:
            w, b = np.vstack([used[:, :-2], found.w[:64]]), np.append(used[:, -2], found.b[:64])
            found = found.joined(search.polish(u, w, b))
        return found

    def _guesses(self) -> list[Array]:
        """A few u that suit the loose bound on P: the labels less shares of their linear fit, and
        the two points with the steepest slope between them.
        """
        from scipy.sparse.linalg import lsqr
        from scipy.spatial import KDTree

        design, x, y = self._design, self._design.x, self._design.y
        root = np.sqrt(design.weights)
        inputs = root[:, None] * design.centred(x.T).T
        solver = partial(lsqr, iter_lim=10) if design.space.quick else np.linalg.lstsq
        linear = root * (inputs @ solver(inputs, self._labels / root)[0])
        guesses = [
            self._labels - share * linear for share in (0.5, 0.9, 1.0) if not design.family.skip
        ]
        if len(x) > 1:
            # In high dimensions each query is a pass over the points, so fewer are made.
            points = x[:MAX_WIDTH]
            asked = points[: max(1, 3 * 10**8 // points.size)]
            distances, near = KDTree(points).query(asked, range(2, min(9, len(x)) + 1))
            slopes = (y[: len(near), None] - y[near]) / np.maximum(distances, 1e-300)
            i, j = np.unravel_index(np.abs(slopes).argmax(), slopes.shape)
            guesses.append(np.zeros(len(y)))
            guesses[-1][[i, near[i, j]]] = np.sign(slopes[i, j]) * np.array([1, -1])
        return [design.orthogonal(u) for u in guesses]
