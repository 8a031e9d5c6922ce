"""The compiled arithmetic behind `PiecewiseLinear`: many functions on ℝ that share their knots.

They are held as `knots` [k] and a `table` [3, k + 1, m]. For each piece and function the table has
the slope, the intercept, and the jump in slope at the piece's left end (0 for the first piece).

Jumps are carried along instead of being taken from slopes, so a kink keeps its relative accuracy
however small it is. A number counts as zero only when it is what rounding leaves of a cancellation:
each comes with a `size`, the sum of the absolute terms that made it.
"""

import math
from typing import Any

import numpy as np

from lightning_perceptra.arrays import Array, Indices
from lightning_perceptra.compilation.jit import kernel
from lightning_perceptra.errors import PerceptraError

MAX_PIECES = 3_000_000
MAX_CELLS = 10_000_000  # pieces times units, in one layer
ROUNDING = 2.0**-46  # 64 units in the last place
_END = np.finfo(np.float64).max


def most_pieces(units: int = 1) -> int:
    return min(MAX_PIECES, MAX_CELLS // max(1, units))


def check_pieces(pieces: float, units: int = 1) -> None:
    """Refuse a function that is too large to hold."""
    if pieces > (limit := most_pieces(units)):
        where = f" for a layer of {units:,} units" if limit < MAX_PIECES else ""
        raise PerceptraError(
            f"This needs {pieces:,} affine pieces and the limit{where} is {limit:,}: "
            "use fewer layers or units, or evaluate the function at sample points."
        )


def check_error(error: float) -> None:
    """Refuse a function for which `settle` returned more than 0."""
    if error == math.inf:
        raise PerceptraError("The function's coefficients are not finite in float64: rescale them.")
    if error:
        raise PerceptraError(
            f"float64 cannot hold this function, whose rounding error may reach {error:.2g}: "
            "make its pieces less steep, or move them closer to 0."
        )


@kernel()
def settle(knots: Array, table: Array, size: Array) -> float:
    """Set what rounding leaves of cancellations in `table` to zero.

    It returns 0, or that rounding if it could exceed a thousandth of both 1 and the values at the
    knots.
    """
    cells, sizes, finite, error = table.reshape(-1), size.reshape(-1), True, 0.0
    for i in range(len(sizes) // 3, 2 * len(sizes) // 3):
        error = max(error, ROUNDING * sizes[i])
    floor = 1.0 if len(knots) else math.inf
    for piece in range(1, len(knots) + 1 if error > 1e-3 else 0):
        for unit in range(table.shape[2]):
            value = table[0, piece, unit] * knots[piece - 1] + table[1, piece, unit]
            floor = max(floor, abs(value))
    for i in range(len(cells)):
        finite &= sizes[i] < math.inf
        cells[i] = cells[i] if abs(cells[i]) > ROUNDING * sizes[i] else 0.0
    return math.inf if not finite else error if error > 1e-3 * floor else 0.0


@kernel()
def edges(knots: Array) -> Array:
    """The ends [k + 2] of the pieces. The largest floats stand for ±∞."""
    ends = np.empty(len(knots) + 2)
    ends[0], ends[-1] = -_END, _END
    for i in range(len(knots)):
        ends[i + 1] = knots[i]
    return ends


@kernel()
def cluster(points: Array, blur: Array) -> Indices:
    """Where each run of sorted `points` starts, if neighbours within `blur` are one point."""
    starts, count = np.empty(len(points), np.int64), 0
    for i in range(len(points)):
        if not i or points[i] - points[i - 1] > max(blur[i], blur[i - 1]):
            starts[count], count = i, count + 1
    return starts[:count]


@kernel()
def crossings(ends: Array, pieces: Indices, roots: Array, blur: Array) -> Array:
    """In order and once each, the `roots` that are inside their piece by more than their `blur`."""
    inside, reach, count = np.empty(len(roots)), np.empty(len(roots)), 0
    for i in np.argsort(roots):
        if min(roots[i] - ends[pieces[i]], ends[pieces[i] + 1] - roots[i]) > blur[i]:
            inside[count], reach[count] = roots[i], min(blur[i], 2.0**-30 * abs(roots[i]))
            count += 1
    starts = cluster(inside[:count], reach[:count])
    for i in range(len(starts)):
        inside[i] = inside[starts[i]]
    return inside[: len(starts)]


@kernel()
def refine(knots: Array, table: Array, roots: Array, finer: Array) -> Array:
    """The knots with the sorted `roots` among them. Their table goes to `finer`."""
    merged, old = np.empty(len(knots) + len(roots)), 0
    for piece in range(len(merged) + 1):
        new = piece - 1 - old  # the next root
        is_old = not piece or new == len(roots) or (old < len(knots) and knots[old] <= roots[new])
        if piece:
            merged[piece - 1], old = knots[old] if is_old else roots[new], old + is_old
        for row in range(3):
            for unit in range(table.shape[2]):
                finer[row, piece, unit] = table[row, old, unit] if is_old or row < 2 else 0.0
    return merged


@kernel()
def trace(flat: Array, sizes: Indices, limits: Indices) -> tuple[Array, Array, int, int, float]:
    """The knots and the table [3, k + 1, 1] of a ReLU network on ℝ, one layer after another.

    `flat` has a matrix [fan_in + 1, fan_out] for each layer, with the biases last, and `limits` the
    most pieces for each. It also returns the arguments of `check_pieces` and of `check_error`.
    """
    knots, table, start = np.empty(0), np.zeros((3, 1, 1)), 0
    table[0, 0, 0] = 1
    memory = [np.empty(0), np.empty(0), np.empty(0)]  # fresh pages would cost more than the sums
    for layer in range(len(limits)):
        fan_in, units = sizes[layer], sizes[layer + 1]
        if len(knots) >= limits[layer]:
            return knots, table, len(knots) + 1, units, 0.0
        matrix = flat[start : start + (fan_in + 1) * units].reshape(fan_in + 1, units)
        after, size = _room(memory, 1, len(knots), units), _room(memory, 2, len(knots), units)
        _affine(table, matrix, after, size)
        table, error = after, settle(knots, after, size)
        if error > 0:
            return knots, table, 0, units, error
        if layer < len(limits) - 1:
            roots = _roots(knots, table, size)
            if len(knots) + len(roots) >= limits[layer]:
                return knots, table, len(knots) + len(roots) + 1, units, 0.0
            table = _room(memory, 0, len(knots) + len(roots), units)
            knots = refine(knots, after, roots, table)
            _rectify(edges(knots), table)
        start += matrix.size
    return knots, table, 0, 1, 0.0


@kernel()
def _room(memory: list[Array], index: int, knots: int, units: int) -> Array:
    """A table in `memory[index]`, which grows if need be."""
    cells = 3 * (knots + 1) * units
    if len(memory[index]) < cells:
        memory[index] = np.empty(2 * cells)
    return memory[index][:cells].reshape(3, knots + 1, units)


@kernel()
def _affine(table: Array, matrix: Array, after: Array, size: Array) -> None:
    """Write the table after a layer, and its sizes. It spoils `table`."""
    (_, pieces, fan_in), units = table.shape, matrix.shape[1]
    rows, cells = table.reshape(3 * pieces, fan_in), table.reshape(-1)
    np.dot(rows, matrix[:fan_in], after.reshape(3 * pieces, units))
    for i in range(len(cells)):
        cells[i] = abs(cells[i])
    np.dot(rows, np.abs(matrix[:fan_in]), size.reshape(3 * pieces, units))
    for piece in range(pieces):
        for unit in range(units):
            after[1, piece, unit] += matrix[fan_in, unit]
            size[1, piece, unit] += abs(matrix[fan_in, unit])


@kernel()
def _roots(knots: Array, table: Array, size: Array) -> Array:
    ends, room, count = edges(knots), table.size // 3, 0
    pieces, roots, blur = np.empty(room, np.int64), np.empty(room), np.empty(room)
    for piece in range(len(knots) + 1):
        for unit in range(table.shape[2]):
            slope = table[0, piece, unit]
            root = -table[1, piece, unit] / slope
            if (ends[piece] < root) & (root < ends[piece + 1]):
                noise = size[0, piece, unit] * abs(root) + size[1, piece, unit]
                pieces[count], roots[count], blur[count] = (
                    piece,
                    root,
                    ROUNDING * noise / abs(slope),
                )
                count += 1
    return crossings(ends, pieces[:count], roots[:count], blur[:count])


@kernel()
def _rectify(ends: Array, table: Array) -> None:
    """Apply the ReLU to functions that keep their sign on every piece."""
    was_active = np.empty(table.shape[2], np.bool_)
    for piece in range(table.shape[1]):
        middle = ends[piece] / 2 + ends[piece + 1] / 2
        for unit in range(table.shape[2]):
            active = table[0, piece, unit] * middle + table[1, piece, unit] > 0
            for row in range(3):
                table[row, piece, unit] *= active
            if piece and active != was_active[unit]:
                table[2, piece, unit] = table[0, piece, unit] - table[0, piece - 1, unit]
            was_active[unit] = active


@kernel()
def kinked(knots: Array, table: Array) -> tuple[Array, Array, Array, Array]:
    """One function's knots, slopes, intercepts and jumps, without the knots where nothing jumps."""
    found, count = np.empty((4, len(knots) + 1)), 0
    for piece in range(len(knots) + 1):
        if not piece or table[2, piece, 0]:
            found[3, count] = knots[piece - 1] if piece else 0.0
            for row in range(3):
                found[row, count] = table[row, piece, 0]
            count += 1
    return found[3][1:count], found[0][:count], found[1][:count], found[2][1:count]


@kernel()
def neurons(knots: Array, jumps: Array, slope: float, intercept: float) -> tuple[Any, ...]:
    """w, b, a and c of the ReLU network with these kinks and this first piece.

    Neurons face right, but for as many as must turn round to give the first piece its slope. A pair
    at 0 supplies any slope that is left. A constant keeps one idle neuron.
    """
    found, count, c = np.zeros((3, 2 * len(knots) + 2)), 0, intercept
    found[0, 0], sign = 1, -math.copysign(1, slope)
    for w in (1.0, -1.0):
        missing = abs(slope)
        for i in range(len(knots) + 1):
            knot, jump = (knots[i], jumps[i]) if i < len(knots) else (0.0, 0.0)
            turned = min(missing, max(sign * jump, 0.0)) if i < len(knots) else missing
            missing -= turned
            if a := (jump - sign * turned if w > 0 else sign * turned):
                found[0, count], found[1, count], found[2, count] = w, -w * knot, a
                count, c = count + 1, c - (a * knot if w < 0 else 0.0)
    count = max(1, count)
    return found[0][:count], found[1][:count], found[2][:count], c
