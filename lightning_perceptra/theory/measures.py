"""Signed measures on the line: their total mass, and samples from their absolute value."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lightning_perceptra.arrays import Array


@dataclass(frozen=True, eq=False)
class SignedMeasure:
    """dF, for a function F that is monotone between `points` [k].

    Attributes:
        signs: The sign of dF between neighbouring points, [k − 1].
        cumulative: ∫|dF| up to each point, [k].
    """

    points: Array
    signs: Array
    cumulative: Array

    @classmethod
    def of(cls, antiderivative: Callable[[Array], Array], grid: Array) -> "SignedMeasure":
        """From F and a grid that covers its changes and separates its extrema."""
        grid = np.unique(grid)
        grid = grid[np.r_[True, np.diff(grid) > 1e-12 * np.abs(grid[1:])]]
        values = antiderivative(grid)
        steps = np.diff(values)
        moving = np.flatnonzero(np.abs(steps) > 1e-14 * np.abs(values).max())
        turns = np.flatnonzero(np.diff(np.sign(steps[moving])))
        low, high = grid[moving[turns]], grid[moving[turns + 1] + 1]
        rising, rows = np.sign(steps[moving[turns]])[:, None], np.arange(len(turns))
        for _ in range(8):
            trials = np.linspace(low, high, 11, axis=-1)
            best = (rising * antiderivative(trials))[:, 1:-1].argmax(axis=1) + 1
            low, high = trials[rows, best - 1], trials[rows, best + 1]
        extrema = (low + high) / 2
        points, order = np.unique(np.r_[grid, extrema], return_index=True)
        steps = np.diff(np.r_[values, antiderivative(extrema)][order])
        return cls(points, np.sign(steps), np.r_[0, np.abs(steps).cumsum()])

    @property
    def mass(self) -> float:
        """∫|dF|."""
        return float(self.cumulative[-1])

    def quantiles(self, shares: Array) -> tuple[Array, Array]:
        """The points below which lie these `shares` in [0, 1) of |dF|, and the sign of dF there.

        Between two of `points` the mass is spread evenly.
        """
        levels = shares * self.mass
        cell = np.searchsorted(self.cumulative[1:-1], levels, side="right")
        return np.interp(levels, self.cumulative, self.points), self.signs[cell]
