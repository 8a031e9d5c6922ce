"""Intervals that assume nothing but independent seeds.

NaN stands for a value that is unknown, such as a diverged member's. It is never dropped: each end
of an interval is what it would be with the unknown values at their worst for that end.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr

from lightning_perceptra.arrays import Array


class Interval(NamedTuple):
    """A sample median, and an interval that holds the true one with probability ≥ `coverage`.

    The median is NaN when unknown values could move it.
    """

    median: float
    low: float
    high: float
    coverage: float


def seeds_needed(confidence: float) -> int:
    """The fewest values whose range is an interval for the median at this level."""
    return math.ceil(1 - math.log2(1 - confidence))


def median_interval(values: Any, confidence: float = 0.9) -> Interval:
    """The sign test's interval [x_(k), x_(n+1−k)], with coverage 1 − 2 P(Bin(n, ½) < k).

    k is the largest that reaches `confidence`. With too few values it is the whole line.
    """
    known = np.asarray(values, dtype=np.float64)
    n = len(known)
    lows, highs = (np.sort(np.where(np.isnan(known), end, known)) for end in (-np.inf, np.inf))
    with np.errstate(invalid="ignore"):
        least, most = (float(np.median(ordered)) for ordered in (lows, highs))
    median = least if least == most else math.nan
    coverages = 1 - 2 * bdtr(np.arange(n // 2 + 1), n, 0.5)
    if not (k := int((coverages >= confidence).sum())):
        return Interval(median, -math.inf, math.inf, 1.0)
    return Interval(median, float(lows[k - 1]), float(highs[n - k]), float(coverages[k - 1]))


def slope(x: Any, y: Any) -> float:
    """The least-squares p in y ≈ C xᵖ, on logarithmic axes. NaN unless all values are positive."""
    with np.errstate(all="ignore"):
        u, v = (np.log(np.asarray(values, dtype=np.float64)) for values in (x, y))
        u -= u.mean()
        return float(u @ v / (u @ u)) if np.isfinite(v).all() else math.nan


def fit_rate(x: Any, y: Array, confidence: float = 0.9) -> Interval:
    """The median over seeds of each seed's own `slope`, for x [points] and y [seeds, points].

    One seed's points share a draw, so they are not counted as independent.
    """
    return median_interval([slope(x, row) for row in y], confidence)
