"""Backpropagation in Triton for any depth, width and dimension, from tiles in scratch memory.

A team's scratch holds the activations [depth, plan.samples, plan.padded] of one run of samples,
which the backward pass overwrites with δ; then their σ′, unless it is a ReLU; then the gradient
[size]; then each neuron's mean g².
"""

import triton.language as tl

from lightning_perceptra.engine.triton.math import activated, gated, pieces_of, product, transposed
from lightning_perceptra.engine.triton.rules import apply_rule, jit, load_states, load_traits, meet


@jit
def _start(layer: tl.tensor, plan: tl.constexpr) -> tl.tensor:
    """Where a layer after the first begins in the flat vector."""
    return (plan.dim + 1 + (layer - 1) * (plan.width + 1)) * plan.width


@jit
def _accumulate(place: tl.tensor, value: tl.tensor, live: tl.tensor, first: tl.tensor) -> None:
    """Add to a gradient, which the run of samples with `first` = 0 starts."""
    if first > 0:
        value += tl.load(place, live, 0)
        tl.debug_barrier()
    tl.store(place, value, live)


@jit
def _units(block: tl.tensor, plan: tl.constexpr) -> tl.tensor:
    """The places [samples, neurons] of a block of units in a layer's activations."""
    i, j = tl.arange(0, plan.samples)[:, None], tl.arange(0, plan.neurons)[None, :]
    return block + (i * plan.padded + j)


@jit
def _weights(k: tl.tensor, block: tl.tensor, fan_in: tl.constexpr, plan: tl.constexpr) -> tl.tuple:
    """The places [inputs k, neurons] of a block of units in a layer, and which of them exist."""
    j = block + tl.arange(0, plan.neurons)[None, :]
    return k[:, None] * plan.width + j, (k[:, None] < fan_in) & (j < plan.width)


@jit
def _read(layer: tl.tuple, block: tl.tensor, plan: tl.constexpr) -> tl.tensor:
    """A block of a layer, given as (its place, its last block). A narrow one stays in registers."""
    return layer[1] if plan.narrow else tl.load(layer[0] + _units(block, plan))


@jit
def _gated(
    value: tl.tensor, h: tl.tensor, layer: tl.tensor, block: tl.tensor, plan: tl.constexpr
) -> tl.tensor:
    """`value` × σ′ for the block `h` of a layer's activations."""
    return gated(value, h if plan.relu else tl.load(layer + plan.marks + _units(block, plan)), plan)


@jit
def _forward(
    matrix: tl.tensor, inputs: tl.tuple, out: tl.tensor, team: tl.tuple, plan: tl.constexpr
) -> tl.tensor:
    """out = σ(inputs W + b), of a layer or of (samples,). Returns its last block."""
    lowest: tl.constexpr = len(inputs) == 1
    fan_in: tl.constexpr = plan.dim if lowest else plan.width
    inner: tl.constexpr = plan.inner if lowest else plan.neurons
    z = tl.zeros((plan.samples, plan.neurons), out.dtype.element_ty)
    for block in range(team[0] * plan.neurons, plan.width, team[1] * plan.neurons):
        j = block + tl.arange(0, plan.neurons)[None, :]
        z = tl.broadcast_to(tl.load(matrix + fan_in * plan.width + j, j < plan.width, 0), z.shape)
        for part in range(0, fan_in, inner):
            k = part + tl.arange(0, inner)
            at, live = _weights(k, block, fan_in, plan)
            w = tl.load(matrix + at, live, 0)
            if lowest:
                h = tl.load(inputs[0] + k * plan.pitch + tl.arange(0, plan.samples)[:, None])
            else:
                h = _read(inputs, part, plan)
            z += h * w if inner == 1 else product(pieces_of(h, plan), pieces_of(w, plan), plan)
        z, mark = activated(z, plan)
        if not plan.relu:
            tl.store(out + plan.marks + _units(block, plan), mark)
        tl.store(out + _units(block, plan), z)
    if not plan.narrow:
        meet(team)
    return z


@jit
def _backward(
    matrix: tl.tensor,
    gradient: tl.tensor,
    inputs: tl.tensor,
    deltas: tl.tuple,
    first: tl.tensor,
    team: tl.tuple,
    plan: tl.constexpr,
) -> tl.tensor:
    """Add to the gradient of a square W and of the biases below it, and turn `inputs` into δ."""
    back = deltas[1]
    for part in range(team[0] * plan.neurons, plan.width, team[1] * plan.neurons):
        k, h = part + tl.arange(0, plan.neurons), tl.load(inputs + _units(part, plan))
        back, units = tl.zeros_like(h), transposed(pieces_of(h, plan))
        for block in range(0, plan.width, plan.neurons):
            at, live = _weights(k, block, plan.width, plan)
            w = transposed(pieces_of(tl.load(matrix + at, live, 0), plan))
            delta = pieces_of(_read(deltas, block, plan), plan)
            back += product(delta, w, plan)
            _accumulate(gradient + at, product(units, delta, plan), live, first)
        back = _gated(back, h, inputs, part, plan)
        _accumulate(gradient - plan.width + k, tl.sum(back, 0), k < plan.width, first)
        if not plan.narrow:
            tl.debug_barrier()
            tl.store(inputs + _units(part, plan), back)
    if not plan.narrow:
        meet(team)
    return back


@jit
def _lowest_gradient(
    gradient: tl.tensor, run: tl.tuple, deltas: tl.tuple, team: tl.tuple, plan: tl.constexpr
) -> None:
    xs, first = run
    for block in range(team[0] * plan.neurons, plan.width, team[1] * plan.neurons):
        delta, i = _read(deltas, block, plan), tl.arange(0, plan.samples)
        for part in range(0, plan.dim, plan.inner):
            k = part + tl.arange(0, plan.inner)
            at, live = _weights(k, block, plan.dim, plan)
            if plan.inner > 1:
                x = tl.load(xs + k[:, None] * plan.pitch + i)
                g = product(pieces_of(x, plan), pieces_of(delta, plan), plan)
            else:
                g = tl.sum(tl.load(xs + k * plan.pitch + i[:, None]) * delta, 0, keep_dims=True)
            _accumulate(gradient + at, g, live, first)


@jit
def deep_gradient(
    weights: tl.tensor,
    batch: tl.tuple,
    hidden: tl.tensor,
    team: tl.tuple,
    plan: tl.constexpr,
) -> tl.tensor:
    """Write the gradient of the batch loss, and return the sum of the points' losses."""
    m: tl.constexpr = plan.width
    area: tl.constexpr = plan.samples * plan.padded
    outer: tl.constexpr = plan.c - m
    xs, size, inverse = batch
    gradient, last = hidden + plan.sums, hidden + (plan.depth - 1) * area
    i = tl.arange(0, plan.samples)[:, None]
    losses = tl.zeros((plan.samples, 1), tl.float64)
    residuals = tl.zeros((plan.samples, 1), xs.dtype.element_ty)
    for first in range(0, plan.batch, plan.samples):
        h = _forward(weights, (xs + first,), hidden, team, plan)
        for layer in range(1, plan.depth):
            out = hidden + layer * area
            h = _forward(weights + _start(layer, plan), (out - area, h), out, team, plan)
        output = tl.zeros_like(residuals) + tl.load(weights + plan.c)
        for block in range(0, m, plan.neurons):
            j, units = block + tl.arange(0, plan.neurons), _read((last, h), block, plan)
            output += tl.sum(tl.load(weights + outer + j, j < m, 0) * units, 1, keep_dims=True)
        if plan.skip:
            for k in range(plan.dim):
                x = tl.load(xs + k * plan.pitch + first + i)
                output += tl.load(weights + plan.c + 1 + k) * x
        loss, residual = plan.loss(output, tl.load(xs + plan.targets + first + i))
        losses += tl.where(first + i < size, loss, 0.0).to(tl.float64)
        r = tl.where(first + i < size, residual, 0.0) * inverse
        residuals += r
        if plan.skip:
            for part in range(team[0] * 16, plan.dim, team[1] * 16):
                ks = part + tl.arange(0, 16)
                xk = tl.load(xs + ks * plan.pitch + first + i, ks[None, :] < plan.dim, 0)
                _accumulate(gradient + plan.c + 1 + ks, tl.sum(xk * r, 0), ks < plan.dim, first)
        delta = h
        meet(team)  # before δ takes the place of the activations
        for block in range(team[0] * plan.neurons, m, team[1] * plan.neurons):
            j, units = block + tl.arange(0, plan.neurons), _read((last, h), block, plan)
            delta = _gated(tl.load(weights + outer + j, j < m, 0) * r, units, last, block, plan)
            _accumulate(gradient + outer + j, tl.sum(units * r, 0), j < m, first)
            _accumulate(gradient + outer - m + j, tl.sum(delta, 0), j < m, first)
            if not plan.narrow:
                tl.debug_barrier()
                tl.store(last + _units(block, plan), delta)
        meet(team)
        for above in range(1, plan.depth):
            start, inputs = _start(plan.depth - above, plan), last - above * area
            deltas = inputs + area, delta
            delta = _backward(weights + start, gradient + start, inputs, deltas, first, team, plan)
        _lowest_gradient(gradient, (xs + first, first), (hidden, delta), team, plan)
        meet(team)
    tl.store(gradient + plan.c, tl.sum(residuals))
    return tl.sum(losses)


@jit
def _mean_squares(
    layer: tl.tuple, penalty: tl.tensor, fan_in: tl.constexpr, team: tl.tuple, plan: tl.constexpr
) -> None:
    """Write the mean of g² over each neuron's input weights."""
    matrix, gradient, means = layer
    for block in range(team[0] * plan.neurons, plan.width, team[1] * plan.neurons):
        j = block + tl.arange(0, plan.neurons)
        squares = tl.zeros((16, plan.neurons), means.dtype.element_ty)
        for part in range(0, fan_in, 16):
            k = part + tl.arange(0, 16)[:, None]
            at, live = k * plan.width + j[None, :], (k < fan_in) & (j < plan.width)
            g = tl.load(gradient + at, live, 0) + penalty * tl.load(matrix + at, live, 0)
            squares += g * g
        tl.store(means + j, tl.sum(squares, 0) * (1 / fan_in), j < plan.width)


@jit
def deep_update(
    rule: tl.constexpr,
    member: tl.tuple,
    penalty: tl.tensor,
    traits: tl.tensor,
    work: tl.tensor,
    team: tl.tuple,
    plan: tl.constexpr,
) -> None:
    """Update every parameter."""
    m: tl.constexpr = plan.width
    weights, gradient, means = member[0], work + plan.sums, work + plan.sums + plan.size
    if plan.pooled:
        _mean_squares((weights, gradient, means), penalty, plan.dim, team, plan)
        for layer in range(1, plan.depth):
            start, out = _start(layer, plan), means + layer * m
            _mean_squares((weights + start, gradient + start, out), penalty, m, team, plan)
        meet(team)
    for block in range(team[0] * 1024, plan.size, team[1] * 1024):
        at = block + tl.arange(0, 1024)
        live, own = at < plan.size, load_traits(traits, at, plan)
        p, states = tl.load(weights + at, live, 0), load_states(member, at, live, plan)
        g = tl.load(gradient + at, live, 0) + penalty * own[0] * p
        g2 = g * g
        if plan.pooled:
            row = tl.maximum(at // m + m - plan.dim, 0)  # as if the first layer were square too
            pooled = (row % (m + 1) < m) & (at < plan.c - m)
            g2 = tl.where(pooled, tl.load(means + row // (m + 1) * m + at % m, pooled, 0), g2)
        tl.debug_barrier()
        apply_rule(rule, member, at, live, (p, g, g2, states), own, plan)
