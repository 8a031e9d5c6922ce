"""The best network from a pool of neurons, for regression and for classification.

A pool has a row (w, b, sign) for each neuron. A master takes new ones in, forgets the least
promising, and returns the dual u for which the next ones are sought.
"""

import time
from typing import Any

import numpy as np

from lightning_perceptra.arrays import Array, Indices
from lightning_perceptra.solvers.active_set import ActiveSet
from lightning_perceptra.solvers.family import DUALS, HINGE
from lightning_perceptra.solvers.interior import maximise
from lightning_perceptra.solvers.patches import interpolating, separating
from lightning_perceptra.solvers.problem import PreprocessedData, PrimalSolution

MAX_WIDTH = 5_000
OFFERED = 400  # the most new neurons in a round


class Regression:
    """A neuron is its centred outputs times √weights, so that the loss is Euclidean and the terms
    that cost nothing drop out.

    Interpolation and tiny λ would leave the dual u = residual/λ to rounding error, so each round
    solves with a `penalty` ρ ≥ λ and adds (ρ − λ) times the last dual to the labels. That is the
    proximal point method on the dual: its fixed point is the solution at λ.
    """

    def __init__(self, design: PreprocessedData, penalty: float) -> None:
        self._design, self._root, self.penalty = design, np.sqrt(design.weights), penalty
        self._y = self._root * design.centred(design.y)
        self._pool = np.empty((0, design.rank + 2))  # the active set's labels index it
        self._active = ActiveSet(self._y, penalty, min(len(self._y) + 1, MAX_WIDTH))
        self._dual = self._y / penalty

    @property
    def used(self) -> Array:
        return self._pool[self._active.labels]

    def step(self, new: Array, violation: float, weight_decay: float, deadline: float) -> Array:
        """`violation` is P(u) for the last u, as far as it is known."""
        self._dual /= max(1.0, violation) if len(self._pool) else 1
        floor = 1e-6 * float(np.linalg.norm(self._y) / np.linalg.norm(self._dual))
        self.penalty = max(weight_decay, floor, self.penalty / 4)
        self._active.aim(self._y + (self.penalty - weight_decay) * self._dual, self.penalty)
        self._offer(new, deadline)
        u = self._design.orthogonal(self._root * self._active.residual / self.penalty)
        self._dual = u / self._root
        return u

    def _offer(self, new: Array, deadline: float) -> None:
        active, pool = self._active, np.vstack([self._pool, new])
        vectors, labels = self._vectors(pool), np.arange(len(pool))
        offered = labels if len(pool) <= 3 * OFFERED else np.setdiff1d(labels, active.labels)
        candidates, steps = vectors[offered], max(10, 10**8 // (len(self._y) * len(pool)))
        for _ in range(1 + 4 * len(pool) // steps):
            before = active.residual.copy()
            active.offer(candidates, offered, 1e-9 * self.penalty, min(steps, 10 * len(pool)))
            if time.monotonic() >= deadline or np.array_equal(before, active.residual):
                break
        idle = np.setdiff1d(labels, active.labels)
        promising = np.argsort(-(vectors @ active.residual)[idle], kind="stable")
        spare = idle[promising[: min(OFFERED, 2 * len(self._y))]]
        self._pool = pool[np.concatenate([active.labels, spare])]
        active.labels[:] = np.arange(len(active.labels))

    def _vectors(self, pool: Array) -> Array:
        outputs = self._design.centred(self._design.outputs(pool), passes=1)
        outputs *= self._root
        return outputs

    def fit(self, weight_decay: float) -> PrimalSolution:
        """The network that the neurons in use give at λ itself."""
        return self._design.fit(self.used, self._active.stationary(self._y, weight_decay)[0])

    def objective(self, fit: PrimalSolution, weight_decay: float) -> float:
        """Infinite for interpolation, until the residuals are too small to change the seminorm."""
        design, net = self._design, fit.network
        if not weight_decay:
            rounding = 2e-15 * np.abs(net.a) @ (np.abs(net.w) @ design.extents)
            harmless = 1e-8 * fit.seminorm / (np.abs(self._dual) @ self._root)
            if np.abs(fit.residuals).max() > max(rounding, min(harmless, 1e-8 * design.range)):
                return np.inf
        return design.objective(fit, weight_decay)

    def completed(self, rng: np.random.Generator) -> PrimalSolution:
        """An interpolant from the neurons in use, the spare ones if needed, and then a patch."""
        design, active, fit = self._design, self._active, self.fit(0.0)
        if self.objective(fit, 0.0) < np.inf:
            return fit
        options, spare = [interpolating(design, fit, rng)], self._pool[len(active.labels) :]
        if len(spare):
            vectors = self._vectors(spare)
            extra = np.linalg.lstsq(active.outside(vectors).T, active.outside(self._y), 1e-8)[0]
            own, _ = active.stationary(self._y - extra @ vectors, 0.0)
            wider = design.fit(self._pool, np.concatenate([own, extra]))
            options += [wider] * bool(self.objective(wider, 0.0) < np.inf)
        return min(options, key=lambda option: option.seminorm)


class Classification:
    """Each round solves for a `penalty` that falls towards λ. The maximum margin is the limit of
    the hinge loss, which it reaches once no dual variable is at its upper bound.
    """

    def __init__(self, design: PreprocessedData, penalty: float) -> None:
        self._design, self.penalty, self._capped = design, penalty, True
        self._pool = self.used = np.empty((0, design.rank + 2))
        self._idle = np.empty(0)  # the rounds since each neuron was used
        self._fit = design.fit(self._pool, np.empty(0), 0 * design.y)

    def step(self, new: Array, violation: float, weight_decay: float, deadline: float) -> Array:
        design, y = self._design, self._design.y
        if weight_decay or self._capped:
            self.penalty = max(weight_decay, self.penalty / 4, 1e-100)
        most = min(OFFERED, 40 + len(self.used))
        pool = np.vstack([self._pool, new[:most]])
        # While better neurons are far off, a u from the interior is the better guide to them.
        tolerance = float(np.clip(1e-2 * (violation - 1), 0, 1e-3)) * bool(len(self._pool))
        self._fit, v, a, slacks = self._solve(pool, weight_decay, tolerance, deadline)
        self._capped = bool((v > 0.5 * design.weights / self.penalty).any())
        used = a > slacks * a.max(initial=0) / 10
        # Neurons that nearly coincide share their weight, and a few of each bunch will do.
        bunches = _bunches(design.outputs(pool), a, used, 0.02)
        heaviest = np.lexsort((-a, bunches))
        places = np.arange(len(a)) - np.searchsorted(bunches[heaviest], bunches[heaviest])
        used[heaviest[places > 2 * design.rank + 2]] = False
        # The dual need not be unique, so a neuron that it has left may well be needed again.
        idle = np.append(self._idle + 1, np.full(len(pool) - len(self._idle), 3)) * ~used
        spares = np.lexsort((-a, idle + 1000 * ((bunches >= 0) & ~used)))
        kept = spares[: used.sum() + max(60, most // 2)]
        self.used, self._pool, self._idle = pool[used], pool[kept], idle[kept]
        u = design.orthogonal(v * y, v)
        if not (u * y).min() >= 0 or not u.any():  # some of v has to be 0, and is only nearly so
            v = v * (v > 1e-8 * v.max())
            u = design.orthogonal(v * y, v)
        return u

    def _solve(
        self, pool: Array, weight_decay: float, tolerance: float, deadline: float
    ) -> tuple[PrimalSolution, Array, Array, Array]:
        """The pool's best network, the dual v = u y, and each neuron's weight and slack."""
        design, y, outputs = self._design, self._design.y, self._design.outputs(pool)
        # A neuron's part in the span of the free terms changes nothing but the conditioning.
        vectors, sizes = design.centred(outputs) * y, design.weights / self.penalty
        dual = DUALS[design.family.loss] if weight_decay else HINGE
        with np.errstate(all="ignore"):
            v, a, c = maximise(
                vectors, design.free * y, sizes, dual, max(tolerance, 1e-11), deadline
            )
        kept = a > 1e-10 * a.sum()
        affine = c @ design.free - a[kept] @ (outputs - vectors * y)[kept]
        return design.fit(pool[kept], a[kept], affine), v, a, 1 - vectors @ v

    def thinned(
        self, fit: PrimalSolution, weight_decay: float, most: float, deadline: float
    ) -> PrimalSolution:
        """`fit` with the neurons that nearly coincide made one, if its objective stays within
        `most`. An interior point spreads its weight over all of them.
        """
        net, design = fit.network, self._design
        rows = np.column_stack([net.w, net.b, np.sign(net.a)])
        outputs, sizes = design.outputs(rows), np.abs(net.a)
        if net.width > 1:
            for reach in (1e-2, 1e-3, 1e-4):
                bunches = _bunches(outputs, sizes, sizes > 1e-3 * reach * sizes.mean(), reach)
                pool = ((bunches == np.unique(bunches[bunches >= 0])[:, None]) * sizes) @ rows
                pool[:, :-1] /= np.maximum(
                    np.linalg.norm(pool[:, :-2], axis=1, keepdims=True), 1e-300
                )
                pool[:, -1] = np.sign(pool[:, -1])
                thin = self._solve(pool, weight_decay, 0, deadline)[0]
                thin = thin if weight_decay else design.at_margin_1(thin)
                if self.objective(thin, weight_decay) <= most:
                    return thin
        return fit

    def fit(self, weight_decay: float) -> PrimalSolution:
        return self._fit if weight_decay else self._design.at_margin_1(self._fit)

    def objective(self, fit: PrimalSolution, weight_decay: float) -> float:
        if not weight_decay and self._design.margins(fit).min() < 1 - 1e-9:
            return np.inf
        return self._design.objective(fit, weight_decay)

    def completed(self, rng: np.random.Generator) -> PrimalSolution:
        """A network with the margin 1."""
        fit = self.fit(0.0)
        return fit if self.objective(fit, 0.0) < np.inf else separating(self._design, fit, rng)


def _bunches(outputs: Array, sizes: Array, among: Any, reach: float) -> Indices:
    """For each neuron `among` these, the heaviest whose outputs point the same way to within
    `reach`, and −1 for the others.
    """
    units = outputs / np.maximum(np.linalg.norm(outputs, axis=1, keepdims=True), 1e-300)
    bunches, waiting = np.full(len(sizes), -1), among.copy()
    while waiting.any():
        head = np.argmax(np.where(waiting, sizes, -1))
        near = waiting & (2 - 2 * (units @ units[head]) <= reach**2)
        near[head] = True
        bunches[near], waiting = head, waiting & ~near
    return bunches
