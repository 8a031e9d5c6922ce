"""The gradient of a perceptron on any batch.

With G_j = Σ_i r_i σ′(z_ij) (x_i, 1), the gradient is a_j G_j for (w_j, b_j). For a ReLU, leaky or
not, it is (w_j, b_j)·G_j for a_j, so the backward pass is one sum and needs one bit per activation.
For any other activation the forward pass keeps σ and σ′.
"""

from typing import Any

from lightning_perceptra.engine.fused.patterns import ENTRIES, fire, look_up, subsets
from lightning_perceptra.engine.fused.simd import (
    REGISTERS,
    at,
    fma,
    fold,
    inlined,
    lanes,
    load,
    multiply,
    routine,
    store,
    summing,
    total,
    zeros,
)
from lightning_perceptra.engine.fused.task import (
    Batch,
    Task,
    Update,
    add_losses,
    apply_rule,
    evaluate_all,
    gather,
)
from lightning_perceptra.engine.fused.teams import SAMPLE_TILE_SIZE, add_up, board, first_block
from lightning_perceptra.engine.fused.tiles import (
    accumulate,
    accumulate_tile,
    preactivations,
    product,
    store_tile,
)
from lightning_perceptra.engine.fused.traced import evaluate, is_leaky
from lightning_perceptra.networks.architecture import Architecture

_RUN = REGISTERS // 4  # registers whose activations are computed side by side


def shallow_memory(shape: Architecture, lanes: int) -> tuple[int, int]:
    """The numbers of floats and of integers that `shallow` needs."""
    blocks, pitch = -(-shape.width // lanes), shape.dim + 4
    kept = lanes * blocks if shape.activation.slope is None else ENTRIES // 4 * blocks
    return SAMPLE_TILE_SIZE * (ENTRIES + 2 + pitch + ENTRIES // 4 * pitch + kept), 1


@routine
def shallow(
    task: Task, p: Any, grad: Any, batch: Batch, update: Update, zero: Any
) -> tuple[float, int]:
    """It updates each block of w and b while that is in cache, and also returns how many segments
    it has done so.
    """
    length, register, sigma, team = lanes(zero), zeros(p, 1), task.activation, task.team
    d, pitch, blocks = task.dim, task.dim + 4, (task.width + length - 1) // length
    outer, panel_size = blocks * (d + 1) * length, (d + 1) * length
    c = outer + blocks * length
    partial, r = (
        task.scratch,
        at(task.scratch, SAMPLE_TILE_SIZE * ENTRIES),
    )  # a register for each output
    outputs, xs = at(r, SAMPLE_TILE_SIZE), at(r, 2 * SAMPLE_TILE_SIZE)
    tables = at(xs, SAMPLE_TILE_SIZE * pitch)  # [SAMPLE_TILE_SIZE / 4, pitch, ENTRIES]
    kept = at(
        tables, SAMPLE_TILE_SIZE // 4 * pitch * ENTRIES
    )  # for each block, its patterns or σ and σ′
    step, totals = ENTRIES if is_leaky(sigma) else 4 * length, (0.0, 0.0)
    slab = (
        SAMPLE_TILE_SIZE if is_leaky(sigma) else SAMPLE_TILE_SIZE // 2
    )  # so that σ and σ′ stay in cache
    for first in range(0, batch.size, slab):
        count = min(slab, batch.size - first)
        fours = (count + 3) // 4
        half = (fours + 1) // 2 * 2 * step  # from σ to σ′
        run = (fours * step if is_leaky(sigma) else 2 * half) if update.backward else 0
        gather(task, batch, first, count, xs, r)
        for band in range(team.first, team.stop):
            begin, end, posted = 0, blocks, outputs
            if team.bands > 1:
                begin, end = first_block(team, band), first_block(team, band + 1)
                posted = at(board(team), band * SAMPLE_TILE_SIZE)
            for i in range(4 * fours):
                store(at(partial, ENTRIES * i), register)
            for block in range(begin, end):
                panel, a = at(p, block * panel_size), load(at(p, outer + block * length), zero)
                own = at(kept, block * run)
                for q in range(fours):
                    z = _preactivations(panel, d, at(xs, 4 * q * pitch), count - 4 * q, zero)
                    if is_leaky(sigma):
                        fire(sigma, z, a, at(partial, 4 * q * ENTRIES), at(own, q * step))
                    else:
                        store_tile(at(own, q * step), length, z)
                if not is_leaky(sigma):
                    _activate(sigma, own, at(own, half), count * length)
                    for i in range(count):
                        output, h = at(partial, ENTRIES * i), load(at(own, i * length), zero)
                        store(output, fold(h, a, load(output, register)))
            for i in range(count):
                posted[i] = total(load(at(partial, ENTRIES * i), register))
        if team.bands > 1:
            add_up(team, outputs, count)
        for i in range(count):
            outputs[i] += p[c]
        if task.skip:
            _add_skip(outputs, at(p, c + length), xs, count, d)
        evaluate_all(task, outputs, r, first, count)
        totals = add_losses(totals, outputs, r, count, batch.size)
        if not update.backward or not totals[0] / batch.size <= update.limit:
            continue
        if task.skip:
            _skip_gradient(at(grad, c + length), r, xs, count, d, first == 0)
        _weigh(sigma, tables, r, xs, count, d)
        for block in range(blocks):
            # With one slab, every block's gradient can use the same hot memory.
            start, own, da = block * panel_size, at(kept, block * run), zero
            sums = grad if update.eager and batch.size <= slab else at(grad, start)
            for k in range(0, d + 1, 4):
                tile = (zero, zero, zero, zero)
                if is_leaky(sigma):
                    for q in range(fours):
                        table = at(tables, (q * pitch + k) * ENTRIES)
                        tile = look_up(sigma, tile, at(own, q * step), table)
                else:
                    tile = product(at(own, half), length, count, at(xs, k), pitch, 1, zero)
                rows, left = at(sums, k * length), d + 1 - k
                if first + count < batch.size:
                    accumulate_tile(rows, length, tile, left, first == 0)
                    continue
                a, w = at(p, outer + block * length), at(p, start + k * length)
                da = _finish(rows, w, a, 0, tile[0], first == 0, da)
                if left > 1:
                    da = _finish(rows, w, a, length, tile[1], first == 0, da)
                if left > 2:
                    da = _finish(rows, w, a, 2 * length, tile[2], first == 0, da)
                if left > 3:
                    da = _finish(rows, w, a, 3 * length, tile[3], first == 0, da)
            if not is_leaky(sigma):
                da = zero
                for i in range(count):
                    da = fma(load(at(own, length * i), zero), r[i], da)
            accumulate(at(grad, outer + block * length), da, first == 0 or is_leaky(sigma))
            if first + count == batch.size and update.eager:
                done = update.eager * block
                apply_rule(update, p, at(sums, -start), done, done + update.eager)
    grad[c] = totals[1] / batch.size
    return totals[0] / batch.size, blocks * update.eager


@inlined
def _preactivations(panel: Any, d: int, xs: Any, samples: int, zero: Any) -> Any:
    """On the next four samples, or on fewer if so few `samples` are left."""
    if samples > 2:
        return preactivations(panel, lanes(zero), d, xs, d + 4, 4, zero)
    if samples == 2:
        return preactivations(panel, lanes(zero), d, xs, d + 4, 2, zero)
    return preactivations(panel, lanes(zero), d, xs, d + 4, 1, zero)


@inlined
def _finish(sums: Any, w: Any, a: Any, row: int, last: Any, fresh: bool, da: Any) -> Any:
    """Add the `last` slab's part to a row of G, store a G there, and return da + w G."""
    g = last if fresh else fma(last, 1.0, load(at(sums, row), last))
    store(at(sums, row), multiply(g, load(a, last)))
    return fma(g, load(at(w, row), last), da)


@inlined
def _activate(sigma: Any, z: Any, slopes: Any, count: int) -> None:
    """Replace so many z by σ(z), and write σ′(z). It works on whole runs of registers."""
    wide = zeros(z, _RUN)
    for i in range(0, count, lanes(wide)):
        value, slope = evaluate(sigma, load(at(z, i), wide), wide)
        store(at(z, i), value)
        store(at(slopes, i), slope)


@inlined
def _weigh(sigma: Any, tables: Any, r: Any, xs: Any, count: int, d: int) -> None:
    """Turn the samples into r (x, 1); for a leaky ReLU, into tables of that over four samples."""
    pitch = d + 4
    if not is_leaky(sigma):
        for i in range(count):
            for k in range(d + 1):
                xs[i * pitch + k] *= r[i]
        return
    for i in range(count, (count + 3) // 4 * 4):
        r[i] = 0
    for i in range(0, count, 4):
        (r0, r1, r2, r3), x = subsets(sigma, at(r, i)), at(xs, i * pitch)
        for k in range(d + 1):
            table = fma(r1, x[pitch + k], multiply(r0, x[k]))
            table = fma(r3, x[3 * pitch + k], fma(r2, x[2 * pitch + k], table))
            store(at(tables, (i // 4 * pitch + k) * ENTRIES), table)


@summing
def _add_skip(outputs: Any, v: Any, xs: Any, count: int, d: int) -> None:
    for i in range(count):
        output = outputs[i]
        for k in range(d):
            output += v[k] * xs[i * (d + 4) + k]
        outputs[i] = output


@routine
def _skip_gradient(dv: Any, r: Any, xs: Any, count: int, d: int, fresh: bool) -> None:
    """It reads and writes whole registers, whose lanes beyond d are never used."""
    register = zeros(dv, 1)
    for k in range(0, d, lanes(register)):
        sums = register
        for i in range(count):
            sums = fma(load(at(xs, i * (d + 4) + k), register), r[i], sums)
        accumulate(at(dv, k), sums, fresh)
