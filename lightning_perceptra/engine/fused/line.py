"""The full-batch gradient of a ReLU perceptron on the line, in O(n + m).

On sorted inputs a neuron is active on one side of a cut. Prefix sums over the cuts give every
output, and prefix sums over the residuals give every gradient. All sums are in float64.
A leaky ReLU is (1 − s) relu(z) + s z, so it adds a linear term, as a skip does.
"""

import math
from typing import Any

from lightning_perceptra.engine.fused.simd import at, inlined, lanes, routine, summing
from lightning_perceptra.engine.fused.task import Task, evaluate_all
from lightning_perceptra.engine.fused.traced import evaluate, is_long, leak, sees_only_error


def line_memory(n: int, width: int) -> tuple[int, int]:
    """The numbers of floats and of 32-bit integers that `line` needs."""
    return 4 * (n + 1) + 4 * width + 2 * (n + 32), 2 * width


@inlined
def _past(x: float, w: float, b: float) -> bool:
    """Whether x is to the right of the neuron's cut."""
    return (w * x + b > 0) != (w < 0)


@inlined
def _cut(x: Any, n: int, w: float, b: float, guess: int) -> int:
    """The number of inputs left of the cut. It is most often the last update's, or next to it."""
    low, high, reach = guess, guess, 1
    while high < n and not _past(x[high], w, b):
        low, high, reach = high + 1, min(high + reach, n), 2 * reach
    while low > 0 and _past(x[low - 1], w, b):
        low, high, reach = max(low - reach, 0), low - 1, 2 * reach
    while low < high:
        middle = (low + high) >> 1
        if _past(x[middle], w, b):
            high = middle
        else:
            low = middle + 1
    return low


@routine
def _follow_cuts(task: Task, ws: Any, bs: Any, lows: Any, highs: Any) -> None:
    """Bring the cuts up to date. `lows` and `highs` hold the inputs on either side of each, so
    that one vectorised pass finds the few that have moved.
    """
    n, x, cuts, moved = task.n, task.x, task.integers, at(task.integers, task.width)
    count = 0
    for j in range(task.width):
        w, b = ws[j] * 1.0, bs[j] * 1.0
        stale = _past(lows[j], w, b) | (not _past(highs[j], w, b))
        moved[j] = stale
        count += stale
    j = 0
    while count:
        if moved[j]:
            cut = cuts[j] = _cut(x, n, ws[j] * 1.0, bs[j] * 1.0, cuts[j])
            lows[j] = x[cut - 1] if cut else -math.inf
            highs[j] = x[cut] if cut < n else math.inf
            count -= 1
        j += 1


@summing
def _kinks(task: Task, ws: Any, bs: Any, outer: Any, changes: Any) -> tuple[float, float]:
    """The slope and offset of Σ a σ(w x + b) at −∞, with their `changes` at each neuron's cut."""
    slope, offset, s = 0.0, 0.0, leak(task.activation)
    for j in range(task.width):
        w, b, a = ws[j] * 1.0, bs[j] * 1.0, outer[j] * 1.0
        left = a if w < 0 else 0.0
        jump = a - 2 * left
        if s > 0:
            left, jump = (1 - s) * left + s * a, (1 - s) * jump
        slope += left * w + 0 * a  # a NaN anywhere must reach the loss
        offset += left * b
        changes[2 * j], changes[2 * j + 1] = jump * w, jump * b
    return slope, offset


@inlined
def forget_cuts(task: Task) -> None:
    """Make `line` look for every cut again, as it must on another sample."""
    for j in range(2 * task.width):
        task.scratch[4 * (task.n + 1) + 2 * task.width + j] = 0.0


@inlined
def _add_point(totals: Any, loss: float, residual: float, x: float, sums: Any) -> Any:
    """The sums of the losses, of r x and of r. The last two are also kept at `sums`."""
    sums[0], sums[1] = moment, mass = totals[1] + residual * x, totals[2] + residual
    return totals[0] + loss, moment, mass


@routine
def line(task: Task, p: Any, grad: Any, backward: bool, zero: Any) -> float:
    """The loss, and its gradient in `grad`."""
    n, m, x, cuts = task.n, task.width, task.x, task.integers
    padded = (m + lanes(zero) - 1) // lanes(zero) * lanes(zero)
    ws, bs, outer = p, at(p, padded), at(p, 2 * padded)
    jumps, sums = task.scratch, at(task.scratch, 2 * (n + 1))  # pairs, by cut
    pairs = at(sums, 2 * (n + 1))  # pairs, by neuron
    _follow_cuts(task, ws, bs, at(pairs, 2 * m), at(pairs, 3 * m))
    slope, offset = _kinks(task, ws, bs, outer, pairs)
    offset += p[3 * padded]
    if task.skip:
        slope += p[3 * padded + lanes(zero)]
    for j in range(m):
        cut = 2 * cuts[j]
        jumps[cut], jumps[cut + 1] = jumps[cut] + pairs[2 * j], jumps[cut + 1] + pairs[2 * j + 1]
    values, residuals, totals = at(pairs, 4 * m), at(pairs, 4 * m + n + 32), (0.0, 0.0, 0.0)
    apart = task.records or is_long(task.loss)
    for i in range(n):
        slope += jumps[2 * i]
        offset += jumps[2 * i + 1]
        jumps[2 * i] = jumps[2 * i + 1] = 0.0
        output, target = slope * x[i] + offset, task.y[i]
        if sees_only_error(task.loss) and not task.records:
            output, target = slope * x[i] + (offset - target), 0.0  # a large target cancels first
        if apart:
            values[i], residuals[i] = output, target
        else:
            loss, residual = evaluate(task.loss, output, target)
            totals = _add_point(totals, loss, residual, x[i], at(sums, 2 * i + 2))
    if apart:
        evaluate_all(task, values, residuals, 0, n)
        for i in range(n):
            totals = _add_point(totals, values[i], residuals[i], x[i], at(sums, 2 * i + 2))
    losses, moment, mass = totals
    jumps[2 * n] = jumps[2 * n + 1] = 0.0
    if backward:
        s = leak(task.activation)
        for j in range(m):
            pairs[2 * j], pairs[2 * j + 1] = sums[2 * cuts[j]], sums[2 * cuts[j] + 1]
        for j in range(m):
            w, b, a = ws[j] * 1.0, bs[j] * 1.0, outer[j] * (1 / n)
            before_w, before_b = pairs[2 * j], pairs[2 * j + 1]
            gw = before_w if w < 0 else moment - before_w
            gb = before_b if w < 0 else mass - before_b
            if s > 0:
                gw, gb = (1 - s) * gw + s * moment, (1 - s) * gb + s * mass
            grad[j], grad[padded + j] = a * gw, a * gb
            grad[2 * padded + j] = (w * gw + b * gb) * (1 / n)
        grad[3 * padded] = mass / n
        if task.skip:
            grad[3 * padded + lanes(zero)] = moment / n
    return losses / n
