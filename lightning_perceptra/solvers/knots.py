"""The inner loops of the 1D solver: trend filtering by an active set of knots.

A linear spline f has slopes s_k between sorted points x_k. Its dual variable is T_k, with
u·f = Σ s_k (T_k − T_{k+1}) and tails q_k = Σ_{i>k} u_i = (T_k − T_{k+1})/(x_{k+1} − x_k).
With M = Σ u_i x_i, P(u) ≤ 1 says that T runs from M/2 to −M/2 within |T| ≤ 1 − |M|/2. It touches
that bound at each knot, with the sign of the change of slope there.
"""

import math

import numpy as np

from lightning_perceptra.arrays import Array, Indices
from lightning_perceptra.compilation.jit import kernel


@kernel()
def _fit_spline(
    x: Array, y: Array, weights: Array, decay: float, knots: Indices, levels: Array, count: int
) -> Array:
    """The values at the knots that minimise loss + λ Σ s_k (T_k − T_{k+1}), where T = `levels`.

    In the basis of hat functions this is a tridiagonal system, well conditioned at any spacing.
    """
    diagonal, beside, values = np.zeros(count), np.zeros(count), np.zeros(count)
    for j in range(count):
        diagonal[j], values[j] = weights[knots[j]], weights[knots[j]] * y[knots[j]]
    for j in range(count - 1):
        left, right = knots[j], knots[j + 1]
        inverse = 1 / (x[right] - x[left])
        mass = first = second = label = moment = 0.0
        for i in range(left + 1, right):
            t = (x[i] - x[left]) * inverse
            mass, label = mass + weights[i], label + weights[i] * y[i]
            first, moment = first + weights[i] * t, moment + weights[i] * t * y[i]
            second += weights[i] * t * t
        pull = decay * (levels[left] - levels[right]) * inverse
        beside[j] = first - second
        diagonal[j] += mass - 2 * first + second
        values[j] += label - moment + pull
        factor = beside[j] / diagonal[j]
        diagonal[j + 1] += second - factor * beside[j]
        values[j + 1] += moment - pull - factor * values[j]
    values[count - 1] /= diagonal[count - 1]
    for j in range(count - 2, -1, -1):
        values[j] = (values[j] - beside[j] * values[j + 1]) / diagonal[j]
    return values


@kernel()
def _drop_knots(
    x: Array, values: Array, knots: Indices, levels: Array, kinks: Array, reach: int
) -> int:
    """Move `kinks` towards those of `values`, and drop each knot whose kink reaches 0 first.

    The classical rule drops one knot in all. A knot's influence decays geometrically, so here a
    step is only cut short by the `reach` knots on either side. Returns how many knots remain.
    """
    count = len(values)
    goal, own, step = np.zeros(count), np.full(count, 2.0), np.ones(count)
    before = (values[1] - values[0]) / (x[knots[1]] - x[knots[0]])
    for j in range(1, count - 1):
        after = (values[j + 1] - values[j]) / (x[knots[j + 1]] - x[knots[j]])
        goal[j], before = (after - before) * levels[knots[j]], after
        if goal[j] <= 0:
            own[j] = kinks[knots[j]] / max(kinks[knots[j]] - goal[j], 1e-300)
            for near in range(max(0, j - reach), min(count, j + reach + 1)):
                step[near] = min(step[near], own[j])
    kept = 0
    for j in range(count):
        knot = knots[j]
        kinks[knot] = max(0.0, kinks[knot] + step[j] * (goal[j] - kinks[knot]))
        if own[j] <= step[j]:
            levels[knot] = kinks[knot] = 0.0
        else:
            knots[kept] = knot
            kept += 1
    return kept


@kernel()
def trend_filter(
    x: Array, y: Array, weights: Array, decay: float, moment: float, signs: Array
) -> tuple[Indices, Array, Array]:
    """Minimise ½ Σ weights (f − y)² + λ ((1 − |M|/2) Σ |s_{k+1} − s_k| + M (s_first + s_last)/2).

    Each round adds, between any two knots, the points where T is furthest above and below its
    bounds. `signs` [n] marks the knots to start from, and is updated. Returns the knots with both
    ends, the values there, and the tails q [n − 1].
    """
    n, limit = len(x), 1 - abs(moment) / 2
    levels, kinks, tails = np.empty(n), np.zeros(n), np.empty(n - 1)
    knots, values, count = np.empty(n, dtype=np.int64), np.empty(0), 0
    for i in range(n):
        levels[i] = signs[i] * limit
    levels[0], levels[n - 1] = moment / 2, -moment / 2
    for iteration in range(400):
        count = 0
        for i in range(n):
            knots[count] = i
            count += levels[i] != 0 or i == 0 or i == n - 1
        while True:
            values = _fit_spline(x, y, weights, decay, knots, levels, count)
            count = _drop_knots(x, values, knots, levels, kinks, 1 << (iteration // 20))
            if count == len(values):
                break
        changed = False
        for i in range(1, n - 1):
            changed |= signs[i] != levels[i] / limit
            signs[i] = levels[i] / limit
        if iteration and not changed:  # what is left to add is rounding error
            break
        added = False
        for j in range(count - 1):
            # T is integrated from each knot afresh, so that errors do not build up along the line.
            left, right = knots[j], knots[j + 1]
            slope = (values[j + 1] - values[j]) / (x[right] - x[left])
            tail = fall = tails[left] = 0.0
            for i in range(left + 1, right):
                tail -= weights[i] * (y[i] - values[j] - slope * (x[i] - x[left])) / decay
                tails[i] = tail
                fall += tail * (x[i + 1] - x[i])
            shift = (levels[left] - levels[right] - fall) / (x[right] - x[left])
            level, top, bottom = levels[left], limit + 1e-10, -limit - 1e-10
            highest = lowest = 0
            tails[left] = shift
            for i in range(left + 1, right):
                level -= tails[i - 1] * (x[i] - x[i - 1])
                tails[i] += shift
                if level > top:
                    top, highest = level, i
                if level < bottom:
                    bottom, lowest = level, i
            if highest:
                levels[highest], added = limit, True
            if lowest:
                levels[lowest], added = -limit, True
        if not added:
            break
    return knots[:count], values, tails


@kernel()
def round_tails(x: Array, tails: Array, moment: float, grids: Array) -> Array:
    """The tails as multiples of `grids`, rounded so as to keep T on course and in bounds."""
    rounded = np.empty(len(tails))
    level, drift, limit = moment / 2, 0.0, 1 - abs(moment) / 2
    for i in range(len(tails)):
        gap, grid, least = x[i + 1] - x[i], grids[i], np.inf
        level -= tails[i] * gap
        for choice in (np.floor(tails[i] / grid) * grid, np.ceil(tails[i] / grid) * grid):
            error = drift + (tails[i] - choice) * gap
            cost = math.fabs(error) + 1e6 * max(0.0, abs(level + error) - limit - 1e-12)
            if cost < least:
                least, rounded[i] = cost, choice
        drift += (tails[i] - rounded[i]) * gap
    return rounded
