"""Branch and bound on simplicial cones, for g(θ) = Σ c_i |θ·x_i| against a norm N(θ).

On a cone with vertices θ_k, write θ = Σ λ_k θ_k and z_ik = |c_i| θ_k·x_i. A term whose z_ik have
one sign is linear, there and in every part of the cone. Of the others, one with c_i > 0 is convex,
and so at most Σ λ_k |z_ik|. What is left, with −τN, is a concave function φ of λ. Its maximum over
the simplex is the value of a game, which the simplex method finds from φ's supergradients. If a
mixture of those is nowhere positive, then g ≤ τN on the cone. If not, an edge is cut where a convex
term has its kink. So the cuts follow the data, whatever their scale.

Rows have a fixed number of lanes, which a tuple's length carries to the compiler. Lanes beyond the
dimension hold 0.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from lightning_perceptra.arrays import Array, Indices
from lightning_perceptra.compilation.jit import kernel

MAX_DEPTH = 250
NOISE = 2e-14  # a term whose z_ik of one sign are this small beside the others counts as linear
_CLOSED, _OPEN, _UNSURE = range(3)
_inner = kernel("contract", "nsz", "reassoc", allocates=False)


class Terms(NamedTuple):
    """What is to be bounded.

    Attributes:
        points: The x_i, [n, lanes].
        weights: The c_i for each of the two signs of the sum, [2, n].
        normed: 1 for the coordinates that count in N, [lanes].
        size: The dimension.
        tolerance: What rounding may add to g at a vertex.
        lanes: A tuple of that length.
    """

    points: Array
    weights: Array
    normed: Array
    size: int
    tolerance: float
    lanes: tuple[int, ...]


class _Work(NamedTuple):
    """By depth: the `vertices`, the `linear` terms' sum at each, and the `spans` (first, middle and
    end) of the convex and the concave undecided `rows`. Then the game's tableau, and small vectors.
    """

    vertices: Array
    linear: Array
    spans: Indices
    cuts: Indices
    shares: Array
    rows: Array
    inverse: Array
    columns: Array
    mixed: Indices
    small: Array


_BASE, _PRICES, _WITNESS, _COLUMN, _AMOUNTS, _STEP, _THETA = range(7)


@kernel("contract")
def explore(
    terms: Terms, cones: Array, signs: Indices, level: float, slack: float, limit: int, stop: Any
) -> tuple[Array, Array, Array, Indices]:
    """Try to show g ≤ `level` · N on each of the `cones` [k, lanes, lanes], with its sign's c_i.

    Where that is false, the level rises to (1 + `slack`) times what is found. A cone is given up
    after `limit` parts, and all are once `stop[0]` is set. If `stop[1]` is, that cone sets it.

    Returns:
        The level shown on each cone, or ∞; the highest g/N that was seen, and its θ; and the number
        of parts.
    """
    n, lanes = terms.points.shape
    work = _Work(
        np.zeros((MAX_DEPTH, lanes, lanes)),
        np.zeros((MAX_DEPTH, lanes)),
        np.zeros((MAX_DEPTH, 3), np.int64),
        np.zeros((MAX_DEPTH, 3), np.int64),
        np.zeros((MAX_DEPTH, 2)),
        np.empty((min(MAX_DEPTH * n, 40 * n + 20_000), lanes)),
        np.zeros((lanes, lanes)),
        np.zeros((lanes, lanes)),
        np.zeros(lanes, np.int64),
        np.zeros((7, lanes)),
    )
    levels, values = np.zeros(len(cones)), np.zeros(len(cones))
    thetas, counts = np.zeros((len(cones), lanes)), np.zeros(len(cones), np.int64)
    for k in range(len(cones)):
        _start(terms, work, cones[k], terms.weights[signs[k]])
        levels[k], values[k], counts[k] = _search(terms, work, level, slack, limit, stop, thetas[k])
    return levels, values, thetas, counts


@_inner
def _start(terms: Terms, work: _Work, cone: Array, weights: Array) -> None:
    lanes, count = len(terms.lanes), 0
    for k in range(lanes):
        work.linear[0, k] = 0.0
        for c in range(lanes):
            work.vertices[0, k, c] = cone[k, c]
    for part in range(2):
        sign = 1.0 - 2 * part
        for i in range(len(weights)):
            if sign * weights[i] > 0:
                for k in range(lanes):
                    z = 0.0
                    for c in range(lanes):
                        z += cone[k, c] * terms.points[i, c]
                    work.rows[count, k] = z * abs(weights[i])
                count += _is_undecided(terms.lanes, work.rows, count, work.linear, 0, sign)
        work.spans[0, part + 1] = count


@_inner
def _is_undecided(like: Any, rows: Array, i: int, linear: Array, depth: int, sign: float) -> bool:
    """If the row has one sign, it is added to the linear part instead."""
    low = high = 0.0
    for k in range(len(like)):
        low, high = min(low, rows[i, k]), max(high, rows[i, k])
    undecided = (low < -NOISE * high) & (high > -NOISE * low)
    if not undecided:
        for k in range(len(like)):
            linear[depth, k] += sign * abs(rows[i, k])
    return undecided


@_inner
def _search(
    terms: Terms, work: _Work, level: float, slack: float, limit: int, stop: Any, theta: Array
) -> tuple[float, float, int]:
    """Depth first. `cuts` holds each level's edge, and how many of its two parts have been made."""
    depth, seen, best, solve_to_optimality = 0, 0, 0.0, False
    while True:
        seen += 1
        if seen > limit or stop[0]:
            stop[0] |= stop[1]
            return np.inf, best, seen
        first, middle, end = work.spans[depth, 0], work.spans[depth, 1], work.spans[depth, 2]
        solve_to_optimality |= first == middle
        outcome = _solve_matrix_game(terms, work, depth, level, solve_to_optimality)
        if outcome != _CLOSED:
            value = _ratio(terms, work, depth)
            if value > best:
                best = value
                for c in range(len(theta)):
                    theta[c] = work.small[_THETA, c]
            if value > level:  # look for the cone's own maximum, before cutting it
                level, solve_to_optimality = max(level, value * (1 + slack)), True
                continue
            if depth + 1 == MAX_DEPTH or 2 * end - first > len(work.rows):
                level *= 1 + max(slack, 1e-12 * seen)
                continue
            _choose_cut(terms, work, depth, middle)
            if outcome == _UNSURE and min(work.shares[depth, 0], work.shares[depth, 1]) < 0.01:
                if not solve_to_optimality:  # cutting off a sliver would not make the game easier
                    solve_to_optimality = True
                    continue
                _choose_cut(terms, work, depth, first)
            depth += 1
        else:
            while depth and work.cuts[depth - 1, 2] == 2:
                depth -= 1
            if not depth:
                return level, best, seen
        solve_to_optimality = False
        _make_part(terms, work, depth)


@_inner
def _make_part(terms: Terms, work: _Work, depth: int) -> None:
    """The next part of the cone above `depth`: the cut takes the place of one end of the edge."""
    lanes, above, rows = len(terms.lanes), depth - 1, work.rows
    j, k, made = work.cuts[above, 0], work.cuts[above, 1], work.cuts[above, 2]
    work.cuts[above, 2] += 1
    a, b, new = work.shares[above, 0], work.shares[above, 1], k if made else j
    for v in range(lanes):
        work.linear[depth, v] = work.linear[above, v]
        for c in range(lanes):
            work.vertices[depth, v, c] = work.vertices[above, v, c]
    for c in range(lanes):
        work.vertices[depth, new, c] = (
            a * work.vertices[above, j, c] + b * work.vertices[above, k, c]
        )
    work.linear[depth, new] = a * work.linear[above, j] + b * work.linear[above, k]
    count = work.spans[depth, 0] = work.spans[above, 2]
    for part in range(2):
        for i in range(work.spans[above, part], work.spans[above, part + 1]):
            left, right = a * rows[i, j], b * rows[i, k]
            z = left + right if abs(left + right) > 4e-16 * (abs(left) + abs(right)) else 0.0
            for v in range(lanes):
                rows[count, v] = z if v == new else rows[i, v]
            count += _is_undecided(terms.lanes, rows, count, work.linear, depth, 1.0 - 2 * part)
        work.spans[depth, part + 1] = count


@_inner
def _supergradient(terms: Terms, work: _Work, depth: int, level: float, blend: bool) -> float:
    """A linear bound on φ that is exact at the prices λ, and its value there. With `blend`, each
    concave term gets its secant's slope, which is closer on the rest of the cone.
    """
    lanes, small, rows = len(terms.lanes), work.small, work.rows
    length = 0.0
    for c in range(lanes):
        w = 0.0
        for k in range(lanes):
            w += small[_PRICES, k] * work.vertices[depth, k, c]
        small[_THETA, c] = w = w * terms.normed[c]
        length += w * w
    scale = level / math.sqrt(length) if length > 1e-290 else 0.0
    for k in range(lanes):
        along = 0.0
        for c in range(lanes):
            along += small[_THETA, c] * work.vertices[depth, k, c]
        small[_COLUMN, k] = small[_BASE, k] - scale * along
    for i in range(work.spans[depth, 1], work.spans[depth, 2]):
        z = size = 0.0
        for k in range(lanes):
            z += small[_PRICES, k] * rows[i, k]
        slope = math.copysign(1.0, z)
        if blend:
            for k in range(lanes):
                size += small[_PRICES, k] * abs(rows[i, k])
            slope = z / max(size, abs(z), 1e-300)
        for k in range(lanes):
            small[_COLUMN, k] -= slope * rows[i, k]
    value = 0.0
    for k in range(lanes):
        value += small[_PRICES, k] * small[_COLUMN, k]
    return value


@_inner
def _solve_matrix_game(
    terms: Terms, work: _Work, depth: int, level: float, solve_to_optimality: bool
) -> int:
    """Whether φ ≤ 0 on the simplex. If it is not, the witness is a λ with φ > 0, which with
    `solve_to_optimality` nearly maximises φ.

    The game is max Σ q_j over q ≥ 0 with Σ q_j (v_j + shift) ≤ 1, for supergradients v_j. Its
    prices are λ. Only the check of the final mixture has to be right for the result to be.
    """
    lanes, size, small, inverse = len(terms.lanes), terms.size, work.small, work.inverse
    for k in range(lanes):
        small[_BASE, k], small[_AMOUNTS, k], work.mixed[k] = work.linear[depth, k], 1.0, 0
        small[_PRICES, k] = small[_WITNESS, k] = (k < size) / size
        for c in range(lanes):
            inverse[k, c] = k == c
    for i in range(work.spans[depth, 0], work.spans[depth, 1]):
        for k in range(lanes):
            small[_BASE, k] += abs(work.rows[i, k])
    highest, upper, shift = -np.inf, np.inf, 0.0
    for turn in range(60 * size if solve_to_optimality else 3 * size + 2):
        value, top, bottom = _supergradient(terms, work, depth, level, turn == 1), -np.inf, 0.0
        for k in range(size):
            top, bottom = max(top, small[_COLUMN, k]), min(bottom, small[_COLUMN, k])
        if top <= terms.tolerance:
            return _CLOSED
        if value > highest and turn != 1:
            highest = value
            for k in range(lanes):
                small[_WITNESS, k] = small[_PRICES, k]
        if highest > terms.tolerance and (not solve_to_optimality or upper < 1.001 * highest):
            return _OPEN
        shift = shift if turn else 2 * (top - bottom)  # the game's value is above −shift/2
        upper = _improve(terms, work, shift, turn > 0) - shift
        if upper <= terms.tolerance and _mixture_closes(terms, work):
            return _CLOSED
    return _UNSURE


@_inner
def _improve(terms: Terms, work: _Work, shift: float, reprice: bool) -> float:
    """Pivot the new column in, and then any slack that has a negative price. Returns 1/Σ q."""
    lanes, size, small, inverse = len(terms.lanes), terms.size, work.small, work.inverse
    entering = -1
    for _ in range(4 * size):
        gain, leaving, least = 1.0 * (entering < 0), -1, np.inf
        for r in range(size):
            step = 0.0
            for k in range(lanes):
                step += inverse[r, k] * (small[_COLUMN, k] + shift)
            small[_STEP, r] = step = step if entering < 0 else inverse[r, entering]
            gain -= work.mixed[r] * step
            if step > 0 and small[_AMOUNTS, r] < least * step:
                leaving, least = r, small[_AMOUNTS, r] / step
        if gain > 0 and leaving >= 0:
            scale = 1 / small[_STEP, leaving]
            for k in range(lanes):
                inverse[leaving, k] *= scale
                work.columns[leaving, k] = small[_COLUMN, k]
            for r in range(size):
                if r != leaving:
                    step = small[_STEP, r]
                    small[_AMOUNTS, r] = max(small[_AMOUNTS, r] - least * step, 0.0)
                    for k in range(lanes):
                        inverse[r, k] -= step * inverse[leaving, k]
            small[_AMOUNTS, leaving], work.mixed[leaving] = least, entering < 0
        total, lowest, entering = 0.0, 0.0, -1
        for k in range(size):
            price = 0.0
            for r in range(size):
                price += work.mixed[r] * inverse[r, k]
            small[_STEP, k], total = max(price, 0.0), total + max(price, 0.0)
            if price < lowest:
                lowest, entering = price, k
        if lowest >= -1e-13 * total:
            break
    mass = 0.0
    for k in range(size):
        mass += work.mixed[k] * small[_AMOUNTS, k]
        if reprice and total > 0:
            small[_PRICES, k] = small[_STEP, k] / total
    return 1 / mass


@_inner
def _mixture_closes(terms: Terms, work: _Work) -> bool:
    for k in range(terms.size):
        total = mass = 0.0
        for r in range(terms.size):
            if work.mixed[r]:
                total += work.small[_AMOUNTS, r] * work.columns[r, k]
                mass += work.small[_AMOUNTS, r]
        if not (0 < mass < 1e300 and total <= terms.tolerance * mass):
            return False
    return True


@_inner
def _ratio(terms: Terms, work: _Work, depth: int) -> float:
    """g/N at the witness, less what rounding may have added. It leaves the witness's θ."""
    lanes, small = len(terms.lanes), work.small
    value, length = -terms.tolerance, 0.0
    for c in range(lanes):
        theta = 0.0
        for k in range(lanes):
            theta += small[_WITNESS, k] * work.vertices[depth, k, c]
        small[_THETA, c] = theta
        length += terms.normed[c] * theta * theta
        value += small[_WITNESS, c] * work.linear[depth, c]
    for i in range(work.spans[depth, 0], work.spans[depth, 2]):
        z = 0.0
        for k in range(lanes):
            z += small[_WITNESS, k] * work.rows[i, k]
        value += abs(z) if i < work.spans[depth, 1] else -abs(z)
    return value / math.sqrt(length) if length > 1e-290 else 0.0


@_inner
def _choose_cut(terms: Terms, work: _Work, depth: int, middle: int) -> None:
    """The edge along which the convex rows before `middle` are most overestimated near the
    witness, at the kink of the one that is most so. With no such row, the longest edge is halved.
    """
    lanes, size, rows, scores = len(terms.lanes), terms.size, work.rows, work.inverse
    first, small = work.spans[depth, 0], work.small
    for j in range(lanes):
        small[_PRICES, j] = small[_WITNESS, j] + 0.5 / size
        for k in range(lanes):
            scores[j, k] = 0.0
    for i in range(first, middle, 1 + (middle - first) // 32):
        total = 0.0
        for k in range(lanes):
            small[_STEP, k] = z = small[_PRICES, k] * rows[i, k]
            total += abs(z)
        for j in range(lanes):
            above = max(small[_STEP, j], 0.0) / total
            for k in range(lanes):
                scores[j, k] -= above * min(small[_STEP, k], 0.0)
    best, one, other, a, b = -1.0, 0, size - 1, 0.5, 0.5
    for j in range(size):
        for k in range(j):
            score = scores[j, k] + scores[k, j]
            for c in range(lanes if first == middle else 0):
                score += (work.vertices[depth, j, c] - work.vertices[depth, k, c]) ** 2
            if score > best:
                best, one, other = score, j, k
    best = 0.0
    for i in range(first, middle):
        left, right = abs(rows[i, one]), abs(rows[i, other])
        if (rows[i, one] < 0) != (rows[i, other] < 0) and min(left, right) > best:
            best, a, b = min(left, right), right / (left + right), left / (left + right)
    work.cuts[depth, 0], work.cuts[depth, 1], work.cuts[depth, 2] = one, other, 0
    work.shares[depth, 0], work.shares[depth, 1] = a, b
