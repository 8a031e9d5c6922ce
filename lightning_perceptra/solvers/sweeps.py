"""The inner loops of the neuron search: move a kink past the points, keeping running sums."""

import math

import numpy as np
from numpy.typing import NDArray

from lightning_perceptra.arrays import Array
from lightning_perceptra.compilation.jit import kernel


def turning_order(x: Array) -> NDArray[np.int32]:
    """Row p lists the points of x [n, 2] as a line that turns about x_p meets them."""
    order = np.empty((len(x), len(x)), dtype=np.int32)
    for start in range(0, len(x), 256):
        dx, dy = (x[:, k] - x[start : start + 256, k, None] for k in range(2))
        slopes = np.divide(dy, dx, out=np.full_like(dx, -np.inf), where=dx != 0)
        order[start : start + 256] = np.argsort(slopes, axis=1)
    return order


@kernel()
def turn_lines(x: Array, u: Array, order: NDArray[np.int32], leak: float) -> tuple[Array, Array]:
    """For each pivot p, the unit w [n, 2] that maximises |Σ u_i σ(w·(x_i − x_p))|, and the sum [n].

    Until the line meets the next point the sum is w·g with g = Σ_active u_i (x_i − x_p), so its
    extremes lie at the ends of that arc, or at w = ±g/|g| if the arc holds it. Half a turn is
    enough: the neuron with −w has the sum w·(g − Σ_all). A leak adds a share of Σ_all.
    """
    n = len(u)
    directions, values = np.zeros((n, 2)), np.zeros(n)
    for p in range(n):
        gx = gy = all_x = all_y = 0.0
        for i in range(n):
            dx, dy = x[i, 0] - x[p, 0], x[i, 1] - x[p, 1]
            weight = u[i] * ((dx > 0) | ((dx == 0) & (dy < 0)))
            gx, gy = gx + weight * dx, gy + weight * dy
            all_x, all_y = all_x + u[i] * dx, all_y + u[i] * dy
        best, best_x, best_y = 0.0, 1.0, 0.0
        last_x, last_y = 1.0, 0.0
        for event in range(n + 1):
            dx, dy, weight = 0.0, 1.0, 0.0  # the last arc ends at w = (−1, 0)
            if event < n:
                i = order[p, event]
                dx, dy, weight = x[i, 0] - x[p, 0], x[i, 1] - x[p, 1], u[i]
                side = 1.0 - 2.0 * ((dx < 0) | ((dx == 0) & (dy > 0)))
                dx, dy = side * dx, side * dy
                if dx == 0 and dy == 0:
                    continue
            for facing in (1.0, -1.0):
                whole = leak if facing > 0 else -1.0
                hx, hy = (1 - leak) * gx + whole * all_x, (1 - leak) * gy + whole * all_y
                if hx * hx + hy * hy <= best * best:
                    continue
                wx, wy = -dy, dx
                if (last_x * hy - last_y * hx) * (wx * hy - wy * hx) < 0:
                    wx, wy = (hx, hy) if hy > 0 else (-hx, -hy)
                length = math.sqrt(wx * wx + wy * wy)
                value = (wx * hx + wy * hy) / length
                if abs(value) > abs(best):
                    best, best_x, best_y = value, facing * wx / length, facing * wy / length
            gx, gy = gx - weight * dx, gy - weight * dy
            last_x, last_y = -dy, dx
        values[p], directions[p, 0], directions[p, 1] = best, best_x, best_y
    return directions, values


@kernel()
def slide_kinks(z: Array, u: Array, bins: int, leak: float) -> tuple[Array, Array, Array, Array]:
    """For each row of projections z [k, n], the best neuron σ(±(z − t)) with t on an even grid.

    Returns the sums Σ u_i σ(±(z_i − t)) [k], the kinks t [k], the signs ± [k], and the
    derivatives of the sums in z [k, n]. Binning takes the place of a sort; the sums are exact.
    With no bins, t is 0.
    """
    k, n = z.shape
    values, kinks, facings, slopes = np.zeros(k), np.zeros(k), np.ones(k), np.empty((k, n))
    mass, moment = np.empty(bins + 1), np.empty(bins + 1)
    for row in range(k):
        low = high = z[row, 0]
        for i in range(n):
            low, high = min(low, z[row, i]), max(high, z[row, i])
        low, density = (low, bins / max(high - low, 1e-300)) if bins else (0.0, 1.0)
        mass[:], moment[:], total = 0.0, 0.0, 0.0
        for i in range(n):
            if bins or z[row, i] > 0:
                cell = int((z[row, i] - low) * density) if bins else 0
                mass[cell] += u[i]
                moment[cell] += u[i] * z[row, i]
            total += u[i] * z[row, i]
        tail_mass = tail_moment = 0.0
        for cell in range(bins, -1, -1):
            tail_mass, tail_moment = tail_mass + mass[cell], tail_moment + moment[cell]
            kink = low + cell / density
            right = (1 - leak) * (tail_moment - kink * tail_mass)
            for facing, value in ((1.0, right + leak * total), (-1.0, right - total)):
                if abs(value) > abs(values[row]):
                    values[row], kinks[row], facings[row] = value, kink, facing
        kink, facing = kinks[row], facings[row]
        for i in range(n):
            slopes[row, i] = facing * u[i] * (1.0 if facing * (z[row, i] - kink) > 0 else leak)
    return values, kinks, facings, slopes
