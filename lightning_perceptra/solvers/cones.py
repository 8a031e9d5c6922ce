"""The exact neuron search in any dimension: cones that cover all neurons, dealt out to threads.

A ReLU with the leak s is ½ (1 + s) z + ½ (1 − s) |z|. So of the neurons θ and −θ, the better has

    |Σ u_i σ(±θ·x_i)| = ½ (1 + s) |θ·Σ u_i x_i| + ½ (1 − s) |Σ u_i |θ·x_i||,

and it is enough to bound this, for both signs of the second sum, on half of all θ.
"""

import itertools
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lightning_perceptra.arrays import Array, Indices
from lightning_perceptra.solvers.branch import MAX_DEPTH, NOISE, Terms, explore

_EPSILON = float(np.finfo(float).eps)
_CONES_PER_TASK = 8


class Found(NamedTuple):
    """The best neurons w [k, rank] and b [k] in some cones, up to sign; a `bound` on all neurons in
    them, which is ∞ if the search was cut short; and the `work` in cones.
    """

    w: Array
    b: Array
    bound: float
    work: int


def default_threads() -> int:
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return len(usable) or os.cpu_count() or 1


class ConeSearch:
    """Searches for the inputs x [n, rank], with a free bias or with none.

    Each cone is searched by itself, so the threads change no result.
    """

    def __init__(self, x: Array, biased: bool, leak: float, threads: int | None) -> None:
        self._leak, self._threads, self._biased = leak, threads or default_threads(), biased
        self._mean = x.mean(axis=0) * biased
        _, singular, self._axes = np.linalg.svd(x - self._mean, full_matrices=False)
        turned, rank = (x - self._mean) @ self._axes.T, len(singular)
        self._size = rank + biased
        self._lanes = max(4, self._size + self._size % 2)
        self._points = np.zeros((len(x), self._lanes))
        self._points[:, :rank], self._points[:, rank : self._size] = turned, 1
        # In these units each coordinate of θ moves the pre-activations by about 1.
        spreads = np.maximum(singular, 1e-30 * singular[0] + 1e-100) / math.sqrt(len(x))
        self._units = np.ones(self._lanes)
        self._units[:rank] = 1 / spreads
        self._normed = (np.arange(self._lanes) < rank).astype(float)
        # The largest ℓ¹ length, in those units, of a neuron with |w| = 1 and its kink on the data.
        self._reach = float(np.linalg.norm(spreads) + biased * np.linalg.norm(turned, axis=1).max())

    @cached_property
    def _cover(self) -> tuple[Array, Indices]:
        """Half of the orthants for each sign, halved further until there are enough to share."""
        size, lanes = self._size, self._lanes
        corners = np.array(list(itertools.product((1.0, -1.0), repeat=size)))
        signs, cones = (corners[:, 0] < 0).astype(np.int64), np.zeros((len(corners), lanes, lanes))
        cones[:, range(size), range(size)] = np.column_stack([np.ones(len(signs)), corners[:, 1:]])
        while size > 2 and len(cones) < min(512, len(self._points) * 2 ** (size - 3)):
            own, rows = cones[:, :size], np.arange(len(cones))
            lengths = ((own[:, :, None] - own[:, None]) ** 2).sum(-1).reshape(len(cones), -1)
            ends = np.divmod(lengths.argmax(1), size)
            halves = [cones.copy(), cones.copy()]
            for half, end in zip(halves, ends, strict=True):
                half[rows, end] = (cones[rows, ends[0]] + cones[rows, ends[1]]) / 2
            cones, signs = np.concatenate(halves), np.tile(signs, 2)
        return cones * self._units, signs

    def everywhere(
        self, u: Array, level: float, slack: float, work: float, deadline: float
    ) -> Found:
        """Try to show P(u) ≤ `level`. Where that is false, find the best neuron to within `slack`.

        It gives up at the monotonic `deadline`, or if a cone takes far more than its share of the
        `work`.
        """
        cones, signs = self._cover
        limit = int(min(work * min(1, 40 / len(cones)), 2**62))
        found = self._explore(u, cones, signs, level, slack, limit, deadline, whole=True)
        # How far the other threads had come is a matter of chance.
        return (
            found
            if found.bound < math.inf
            else Found(found.w[:0], found.b[:0], math.inf, 4 * limit)
        )

    def near(self, u: Array, w: Array, b: Array, level: float, rng: np.random.Generator) -> Found:
        """The best neurons above `level` in a small cone around each of these."""
        size, lanes = self._size, self._lanes
        theta = np.zeros((len(w), lanes))
        theta[:, : len(self._axes)] = w @ self._axes.T
        theta[:, len(self._axes) : size] = (b + w @ self._mean)[:, None]
        signs = (np.abs(theta @ self._points.T) @ u < 0).astype(np.int64)
        theta /= self._units
        theta /= np.maximum(np.linalg.norm(theta, axis=1, keepdims=True), 1e-300)
        # A regular simplex around each, turned at random, that a few dozen kinks pass through.
        frames = rng.standard_normal((len(w), size, size))
        frames[:, :, 0] = theta[:, :size]
        across = np.linalg.qr(frames)[0][:, :, 1:].swapaxes(1, 2)
        simplex = np.linalg.svd(np.eye(size) - 1 / size)[0][:, : size - 1]
        radius = min(0.5, 8 * size / len(u)) * 2 ** rng.uniform(-1, 1, (len(w), 1, 1))
        cones = np.zeros((len(w), lanes, lanes))
        cones[:, :size, :size] = theta[:, None, :size] + radius * (simplex @ across)
        return self._explore(u, cones * self._units, signs, level, 1e-10, 30 * size, math.inf)

    def _terms(self, u: Array) -> Terms:
        """Every value at a vertex is a sum of n terms, each a convex combination of at most
        `MAX_DEPTH` steps. So its rounding is a multiple of the largest Σ |u_i| |θ·x_i| at a corner.
        """
        linear = u @ self._points
        weights = (
            np.column_stack([np.outer([1, -1], u) * (1 - self._leak), [1 + self._leak] * 2]) / 2
        )
        largest = (np.abs(u) @ np.abs(self._points) * self._units).max()
        steps = len(u) + 8 * MAX_DEPTH + 8 * self._size**2
        tolerance = (steps * _EPSILON / 2 + 2 * NOISE) * largest
        tolerance += self._biased * abs(linear[self._size - 1])
        points = np.vstack([self._points, linear])
        return Terms(points, weights, self._normed, self._size, tolerance, (0,) * self._lanes)

    def _explore(
        self,
        u: Array,
        cones: Array,
        signs: Indices,
        level: float,
        slack: float,
        limit: int,
        deadline: float,
        whole: bool = False,
    ) -> Found:
        """If only the `whole` is of use, one cone that is given up ends the search."""
        terms, stop = self._terms(u), np.array([0, whole], np.int64)
        tasks = min(8 * self._threads, 1 + len(cones) // _CONES_PER_TASK)
        shares = [slice(k, None, tasks) for k in range(tasks)]
        explore(terms, cones[:0], signs[:0], level, slack, limit, stop)  # compile, if need be
        with ThreadPoolExecutor(self._threads) as pool:
            try:
                jobs = [
                    pool.submit(
                        explore, terms, cones[s].copy(), signs[s].copy(), level, slack, limit, stop
                    )
                    for s in shares
                ]
                wait(jobs, None if deadline == math.inf else max(0, deadline - time.monotonic()))
            finally:  # also after Ctrl-C
                stop[0] = 1
        order = np.argsort(np.concatenate([np.arange(len(cones))[share] for share in shares]))
        parts = zip(*(job.result() for job in jobs), strict=True)
        levels, values, thetas, counts = (np.concatenate(part)[order] for part in parts)
        rank, thetas = len(self._axes), thetas[values > 0]
        thetas /= np.linalg.norm(thetas[:, :rank], axis=1, keepdims=True)
        w = thetas[:, :rank] @ self._axes
        b = thetas[:, rank : self._size].sum(axis=1) - w @ self._mean
        # Once for the tolerance that closing a cone allows, and once for the rounding itself.
        bound = levels.max(initial=0) * (1 + 1e-12) + 2 * terms.tolerance * self._reach
        return Found(w, b, float(bound), int(counts.sum()))
