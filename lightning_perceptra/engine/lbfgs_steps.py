"""L-BFGS with a strong Wolfe line search (Nocedal and Wright, algorithms 7.4, 3.5 and 3.6).

It never calls the objective. `respond` takes each member's loss and gradient at its `trial` point,
and moves that point to wherever it needs them next. So one call of a back end serves all members,
each at its own stage. The constants and safeguards are those of `torch.optim.LBFGS`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from lightning_perceptra.arrays import Array, Indices
from lightning_perceptra.compilation.jit import kernel

DECREASE, CURVATURE, MAX_TRIALS = 1e-4, 0.9, 25
LEAST_SLOPE, LEAST_BRACKET, LEAST_CURVATURE = 1e-30, 1e-9, 1e-10
STARTING, GROWING, NARROWING, DONE = range(4)  # what a member's trial point is for
SCALARS = np.dtype(
    [
        *((name, np.int64) for name in ("phase", "made", "iterations", "pairs", "trials", "low")),
        *(
            (name, np.float64)
            for name in ("t", "gamma", "value", "slope", "loss", "limit", "decay")
        ),
        ("wary", np.bool_),  # the last trial was already near an end of the bracket
        ("diverged", np.bool_),
    ],
    align=True,
)


class Search(NamedTuple):
    """The state of M members, each with K parameters θ that train, and room for H pairs.

    Attributes:
        scalars: [M] of `SCALARS`.
        weights: The flat parameters in the working precision, [M, size]; likewise `trial`.
        gradient: In θ at `trial`, [M, K]; `previous` is that where the line search began.
        direction: [M, K].
        steps: The latest changes of θ, oldest first, [M, H, K]; `changes` are the gradient's.
        rho: 1 / (step · change), [M, H].
        ends: The bracket's two ends as (t, value, slope), [M, 2, 3].
    """

    scalars: Any
    weights: Any
    trial: Any
    gradient: Array
    previous: Array
    direction: Array
    steps: Array
    changes: Array
    rho: Array
    ends: Array


class Space(NamedTuple):
    """Where each θ is in the flat vector p, whether it is penalised, and dp/dθ; each [K]."""

    places: Indices
    penalised: Array
    factors: Array


@kernel("reassoc", allocates=False)
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@kernel(allocates=False)
def _add(target: Array, factor: float, source: Array) -> None:
    for k in range(len(target)):
        target[k] += factor * source[k]


@kernel(allocates=False)
def _copy(target: Any, source: Any) -> None:
    for k in range(len(target)):
        target[k] = source[k]


@kernel(allocates=False)
def _remember(z: Search, i: int) -> None:
    """Add the last step's pair, if it shows curvature. It uses up `direction` and `previous`."""
    own, step, change, g = z.scalars[i], z.direction[i], z.previous[i], z.gradient[i]
    for k in range(len(step)):
        step[k], change[k] = own.t * step[k], g[k] - change[k]
    product = _dot(step, change)
    if not product > LEAST_CURVATURE:
        return
    if own.pairs == z.rho.shape[1]:
        own.pairs -= 1
        for j in range(own.pairs):
            _copy(z.steps[i, j], z.steps[i, j + 1])
            _copy(z.changes[i, j], z.changes[i, j + 1])
            z.rho[i, j] = z.rho[i, j + 1]
    _copy(z.steps[i, own.pairs], step)
    _copy(z.changes[i, own.pairs], change)
    z.rho[i, own.pairs], own.gamma = 1 / product, product / _dot(change, change)
    own.pairs += 1


@kernel(allocates=False)
def _aim(z: Search, i: int, rate: float, alphas: Array) -> bool:
    """Choose the direction and the first t. Returns whether the objective falls along it."""
    own, g, d, length = z.scalars[i], z.gradient[i], z.direction[i], 0.0
    for k in range(len(g)):
        length += abs(g[k])
    if length == 0:
        return False
    if own.iterations:
        _remember(z, i)
    for k in range(len(g)):
        d[k] = -g[k]
    for j in range(own.pairs - 1, -1, -1):
        alphas[j] = _dot(z.steps[i, j], d) * z.rho[i, j]
        _add(d, -alphas[j], z.changes[i, j])
    for k in range(len(g)):
        d[k] *= own.gamma
    for j in range(own.pairs):
        _add(d, alphas[j] - _dot(z.changes[i, j], d) * z.rho[i, j], z.steps[i, j])
    _copy(z.previous[i], g)
    own.t, own.slope = rate * (1.0 if own.iterations else min(1.0, 1 / length)), _dot(g, d)
    own.iterations += 1
    return not own.slope > -LEAST_SLOPE


@kernel(allocates=False)
def _cubic(ends: Array, least: float, most: float) -> float:
    """The minimiser of the cubic that matches both ends, or failing that the range's middle."""
    first = 0 if ends[0, 0] <= ends[1, 0] else 1
    (t0, f0, g0), (t1, f1, g1) = ends[first], ends[1 - first]
    theta = g0 + g1 - 3 * (f0 - f1) / (t0 - t1)
    if not theta * theta - g0 * g1 >= 0:
        return (least + most) / 2
    root = math.sqrt(theta * theta - g0 * g1)
    t: float = t1 - (t1 - t0) * ((g1 + root - theta) / (g1 - g0 + 2 * root))
    return least if t < least else most if t > most else t


@kernel(allocates=False)
def _put(end: Array, t: float, value: float, slope: float) -> None:
    end[0], end[1], end[2] = t, value, slope


@kernel(allocates=False)
def _search(z: Search, i: int, value: float) -> bool:
    """Take the value at t, and set the next t. Returns whether that one is the last."""
    own, ends, d = z.scalars[i], z.ends[i], z.direction[i]
    t, slope = own.t, _dot(z.gradient[i], d)
    too_high, flat = (
        value > own.value + DECREASE * t * own.slope,
        abs(slope) <= -CURVATURE * own.slope,
    )
    if own.phase == GROWING:
        _put(ends[1], t, value, slope)
        too_high |= own.trials > 1 and value >= ends[0, 1]
        if own.trials == MAX_TRIALS:
            _put(ends[0], 0.0, own.value, own.slope)
        elif flat and not too_high:
            return True
        elif not (too_high or slope >= 0):
            own.t, own.trials = _cubic(ends, t + 0.01 * (t - ends[0, 0]), 10 * t), own.trials + 1
            _copy(ends[0], ends[1])
            return False
        own.phase, own.wary, own.low = NARROWING, False, 0 if ends[0, 1] <= value else 1
    elif too_high or value >= ends[own.low, 1]:
        _put(ends[1 - own.low], t, value, slope)
        own.low = 0 if ends[0, 1] <= ends[1, 1] else 1
    elif flat:
        return True
    else:
        if slope * (ends[1 - own.low, 0] - ends[own.low, 0]) >= 0:
            _copy(ends[1 - own.low], ends[own.low])
        _put(ends[own.low], t, value, slope)

    least, most, reach = min(ends[0, 0], ends[1, 0]), max(ends[0, 0], ends[1, 0]), 0.0
    for k in range(len(d)):
        reach = max(reach, abs(d[k]))
    if own.trials == MAX_TRIALS or (most - least) * reach < LEAST_BRACKET:
        own.t = ends[own.low, 0]
        return True
    t, margin = _cubic(ends, least, most), 0.1 * (most - least)
    near = min(most - t, t - least) < margin
    pushed = near and (own.wary or t >= most or t <= least)
    if pushed:
        t = most - margin if most - t < t - least else least + margin
    own.t, own.wary, own.trials = t, near and not pushed, own.trials + 1
    return False


@kernel(allocates=False)
def _place(z: Search, i: int, space: Space) -> bool:
    """Move `trial` to t along the direction. Returns whether that differs from the weights."""
    t, p, trial, d, moved = z.scalars[i].t, z.weights[i], z.trial[i], z.direction[i], False
    for k in range(len(d)):
        at = space.places[k]
        trial[at] = p[at] + t * d[k] * space.factors[k]
        moved |= trial[at] != p[at]
    return moved


@kernel(allocates=False)
def _objective(z: Search, i: int, space: Space, loss: float, gradient: Any) -> float:
    """Add the penalty to the loss at `trial`, and to its gradient, which becomes that in θ."""
    decay, trial, own, squares = z.scalars[i].decay, z.trial[i], z.gradient[i], 0.0
    for k in range(len(own)):
        p = space.penalised[k] * trial[space.places[k]]
        own[k] = (gradient[space.places[k]] + decay * p) * space.factors[k]
        squares += p * p
    return loss + decay / 2 * squares if decay else loss


@kernel()
def respond(
    z: Search, space: Space, members: Indices, losses: Array, gradients: Any, rates: Array
) -> Indices:
    """Go on from the `members`' losses and gradients, and return those that need another.

    A member is done after an update for each of its `rates` [M, updates], all on one batch.
    """
    alphas, waiting, count = np.empty(z.rho.shape[1]), members.copy(), 0
    for index, i in enumerate(members):
        own, loss = z.scalars[i], losses[index]
        value = _objective(z, i, space, loss, gradients[index])
        while True:
            tried, moved = own.t, False
            if own.phase == STARTING:
                own.loss, own.value, own.diverged = loss, value, not loss <= own.limit
                if own.diverged:
                    break
                if _aim(z, i, rates[i, own.made], alphas):
                    own.phase, own.trials = GROWING, 0
                    _put(z.ends[i, 0], 0.0, value, own.slope)
                    _place(z, i, space)
                    break
                tried = own.t
            elif _search(z, i, value):
                moved = _place(z, i, space)
                _copy(z.weights[i], z.trial[i])
            else:
                _place(z, i, space)
                break
            own.made += 1
            # An update that changed nothing would only repeat itself.
            while not moved and own.iterations > 1 and own.made < rates.shape[1]:
                if rates[i, own.made] != rates[i, own.made - 1]:
                    break
                own.made += 1
            own.phase = DONE if own.made == rates.shape[1] else STARTING
            if own.phase == DONE or own.t != tried:  # or else the gradient at hand is the new one
                break
        if own.phase != DONE and not own.diverged:
            waiting[count], count = i, count + 1
    return waiting[:count]
