"""Backpropagation through a deep network, with a layer's units in the lanes."""

from typing import Any, NamedTuple

from lightning_perceptra.engine.fused.simd import (
    at,
    fma,
    inlined,
    lanes,
    load,
    multiply,
    routine,
    store,
    total,
    transpose,
    zeros,
)
from lightning_perceptra.engine.fused.task import (
    Batch,
    Task,
    add_losses,
    evaluate_all,
    gather,
)
from lightning_perceptra.engine.fused.teams import SAMPLE_TILE_SIZE
from lightning_perceptra.engine.fused.tiles import (
    accumulate,
    accumulate_tile,
    preactivations,
    product,
    store_tile,
)
from lightning_perceptra.engine.fused.traced import evaluate, gate, is_leaky
from lightning_perceptra.networks.architecture import Architecture


def deep_memory(shape: Architecture, lanes: int) -> tuple[int, int]:
    """The numbers of floats and of integers that `deep` needs."""
    pitch = -(-shape.width // lanes) * lanes + 16
    areas = shape.depth * (1 + (shape.activation.slope is None)) + 2
    return SAMPLE_TILE_SIZE * (areas * pitch + 2 + shape.dim + 4) + (
        shape.depth - 1
    ) * pitch * pitch, 1


class Layer(NamedTuple):
    """A hidden layer, on one slab of samples. Outputs and deltas have rows `pitch` apart.

    Attributes:
        start: Where its panels [fan_in + 1, length] begin among the parameters.
        inputs: A row (x, 1) for each of the `samples`. They are `stride` apart.
    """

    start: int
    length: int
    fan_in: int
    inputs: Any
    stride: int
    pitch: int
    samples: int


@routine
def deep(
    task: Task, p: Any, grad: Any, batch: Batch, backward: bool, zero: Any, short: Any
) -> float:
    """The backward pass finds σ′ in `marks`. A leaky ReLU's own values serve as those.

    If `short` is shorter than `zero`, it is the vector for a layer's last block of units.
    """
    length, d, m = lanes(zero), task.dim, task.width
    padded = (m + length - 1) // length * length
    pitch, whole = padded + 16, padded - length * (lanes(short) < length)
    outer = _layer(task, task.depth, p, length, pitch, 0).start
    hidden, area = (
        task.scratch,
        SAMPLE_TILE_SIZE * pitch,
    )  # hidden[layer] is [SAMPLE_TILE_SIZE, pitch], with rows (h, 1)
    last, transposed = at(hidden, (task.depth - 1) * area), at(hidden, (task.depth + 2) * area)
    ys = at(transposed, (task.depth - 1) * pitch * pitch)
    outputs, xs, totals = at(ys, SAMPLE_TILE_SIZE), at(ys, 2 * SAMPLE_TILE_SIZE), (0.0, 0.0)
    sigma = task.activation
    marks = hidden if is_leaky(sigma) else at(xs, SAMPLE_TILE_SIZE * (d + 4))
    for first in range(0, batch.size, SAMPLE_TILE_SIZE):
        count = min(SAMPLE_TILE_SIZE, batch.size - first)
        gather(task, batch, first, count, xs, ys)
        for index in range(task.depth):
            layer = _layer(task, index, xs, length, pitch, count)
            h, slopes = at(hidden, index * area), at(marks, index * area)
            for j in range(0, whole, length):
                _forward(sigma, layer, j, p, h, slopes, zero)
            if lanes(short) < length:
                _forward(sigma, layer, whole, p, h, slopes, short)
            for i in range(count):
                h[i * pitch + m] = 1
        delta, spare = at(hidden, task.depth * area), at(hidden, (task.depth + 1) * area)
        for i in range(count):
            output = zero
            for j in range(0, padded, length):
                a = load(at(p, outer + j), zero)
                output = fma(a, load(at(last, i * pitch + j), zero), output)
            outputs[i] = total(output) + p[outer + padded]
        evaluate_all(task, outputs, ys, first, count)
        totals = add_losses(totals, outputs, ys, count, batch.size)
        if not backward:
            continue
        for j in range(0, padded, length):
            a, da = load(at(p, outer + j), zero), zero
            for i in range(count):
                da = fma(load(at(last, i * pitch + j), zero), ys[i], da)
                mark = load(at(marks, (task.depth - 1) * area + i * pitch + j), zero)
                store(at(delta, i * pitch + j), gate(sigma, mark, multiply(a, ys[i])))
            accumulate(at(grad, outer + j), da, first == 0)
        for index in range(task.depth - 1, -1, -1):
            layer = _layer(task, index, xs, length, pitch, count)
            for j in range(0, whole, length):
                _add_gradient(layer, j, grad, delta, first == 0, zero)
            if lanes(short) < length:
                _add_gradient(layer, whole, grad, delta, first == 0, short)
            if index:
                wt, below = at(transposed, (index - 1) * pitch**2), at(marks, (index - 1) * area)
                if not first:
                    _transpose(layer, p, wt)
                for j in range(0, whole, length):
                    _propagate(sigma, layer, j, wt, delta, below, spare, zero)
                if lanes(short) < length:
                    _propagate(sigma, layer, whole, wt, delta, below, spare, short)
                delta, spare = spare, delta
    grad[outer + padded] = totals[1] / batch.size
    return totals[0] / batch.size


@inlined
def _gated(sigma: Any, marks: Any, tile: Any) -> Any:
    return (
        gate(sigma, marks[0], tile[0]),
        gate(sigma, marks[1], tile[1]),
        gate(sigma, marks[2], tile[2]),
        gate(sigma, marks[3], tile[3]),
    )


@inlined
def _layer(task: Task, index: int, xs: Any, length: int, pitch: int, count: int) -> Layer:
    d, m, padded = task.dim, task.width, pitch - 16
    if not index:
        return Layer(0, length, d, xs, d + 4, pitch, count)
    start, below = (d + 1 + (index - 1) * (m + 1)) * padded, (index - 1) * SAMPLE_TILE_SIZE * pitch
    return Layer(start, length, m, at(task.scratch, below), pitch, pitch, count)


@inlined
def _forward(sigma: Any, layer: Layer, j: int, p: Any, h: Any, slopes: Any, zero: Any) -> None:
    """The outputs of the block of units from j on, and σ′ unless they serve for it."""
    start, length, fan_in, inputs, stride, pitch, count = layer
    panel = at(p, start + j * (fan_in + 1))
    for i in range(0, count, 4):
        z = preactivations(panel, length, fan_in, at(inputs, i * stride), stride, 4, zero)
        store_tile(at(h, i * pitch + j), pitch, _gated(sigma, z, z) if is_leaky(sigma) else z)
    for i in range(j, 0 if is_leaky(sigma) else j + count * pitch, pitch):
        value, slope = evaluate(sigma, load(at(h, i), zero), zero)
        store(at(h, i), value)
        store(at(slopes, i), slope)


@inlined
def _add_gradient(layer: Layer, j: int, grad: Any, delta: Any, fresh: bool, zero: Any) -> None:
    """That of the block's weights and biases."""
    start, length, fan_in, inputs, stride, pitch, count = layer
    panel = at(grad, start + j * (fan_in + 1))
    for k in range(0, fan_in, 4):
        tile = product(at(delta, j), pitch, count, at(inputs, k), stride, 1, zero)
        accumulate_tile(at(panel, k * length), length, tile, fan_in + 1 - k, fresh)
    if not fan_in % 4:  # the biases would have a tile to themselves
        sums = zero
        for i in range(count):
            sums = fma(load(at(delta, i * pitch + j), zero), 1.0, sums)
        accumulate(at(panel, fan_in * length), sums, fresh)


@inlined
def _transpose(layer: Layer, p: Any, wt: Any) -> None:
    """Write Wᵀ of a square layer to `wt`."""
    m, length, pitch, side = layer.fan_in, layer.length, layer.pitch, lanes(zeros(p, 1))
    for j in range(0, m, side):
        columns = at(p, layer.start + j // length * (m + 1) * length + j % length)
        for k in range(0, m, side):  # rows past m reach only lanes that nothing uses
            transpose(at(columns, k * length), length, at(wt, j * pitch + k), pitch)


@inlined
def _propagate(
    sigma: Any, layer: Layer, k: int, wt: Any, delta: Any, marks: Any, out: Any, zero: Any
) -> None:
    """out = σ′ ⊙ delta Wᵀ, for the block of the units below from k on."""
    pitch = layer.pitch
    for i in range(0, layer.samples, 4):
        tile = product(at(wt, k), pitch, layer.fan_in, at(delta, i * pitch), 1, pitch, zero)
        unit = at(marks, i * pitch + k)
        gates = (
            load(unit, zero),
            load(at(unit, pitch), zero),
            load(at(unit, 2 * pitch), zero),
            load(at(unit, 3 * pitch), zero),
        )
        store_tile(at(out, i * pitch + k), pitch, _gated(sigma, gates, tile))
