"""The Triton kernel: a team of one or more programs takes one member through many updates.

The plan cuts an update into pieces and fixes the order of every sum. A team only deals the pieces
out, so its size changes no bit. Threads talk through global memory, and Triton does not order a
store before another thread's load, so a barrier or a meeting ends every stage.

Triton's interpreter broadcasts a comparison of scalars in its operands' dtype, and then rejects the
result as a mask. So a mask for a tile always comes from a comparison of tiles.
"""

# Triton has no lists, so tuples grow.
# mypy: disable-error-code=assignment

import triton
import triton.language as tl

from lightning_perceptra.engine.triton.deep import deep_gradient, deep_update
from lightning_perceptra.engine.triton.rules import (
    apply_rule,
    batch_row,
    epoch_batch,
    jit,
    load_states,
    load_traits,
    meet,
    shuffled_row,
)
from lightning_perceptra.engine.triton.shallow import shallow_outputs, shallow_update, skip_update


@jit
def _gather(
    data: tl.tensor, xs: tl.tensor, draw: tl.tuple, team: tl.tuple, plan: tl.constexpr
) -> None:
    """Copy the batch of `draw`, (seed, step, n), to `xs`. The last ranks are the least busy."""
    seed, step, n = draw
    epoch, start, size = epoch_batch(step, tl.minimum(n, plan.batch), n)
    for first in range((team[1] - 1 - team[0]) * plan.run, plan.pitch, team[1] * plan.run):
        i = first + tl.arange(0, plan.run)[None, :]
        rows = start + tl.minimum(i, size - 1)
        if plan.sampling == "shuffle":
            rows = shuffled_row(seed, epoch, rows, n)
        elif plan.sampling == "replacement":
            rows = batch_row(seed, step, i.to(tl.int64), n)
        for part in range(0, plan.fields, 8):
            k = part + tl.arange(0, 8)[:, None]
            fields = tl.load(data + rows * plan.fields + k, k < plan.fields)
            tl.store(xs + k * plan.pitch + i, fields, k < plan.fields)


@jit
def _residuals(
    c: tl.tensor,
    batch: tl.tuple,
    outputs: tl.tensor,
    out: tl.tensor,
    plan: tl.constexpr,
) -> tl.tuple:
    """Add up the slices' `outputs`, and write r_i. Returns the sum of the losses, and Σ r_i."""
    xs, size, inverse = batch
    losses, total = tl.zeros((1, plan.errors), tl.float64), tl.zeros((1, plan.errors), c.dtype)
    s = tl.arange(0, plan.slots)[:, None]
    for first in range(0, plan.pitch, plan.errors):
        i = first + tl.arange(0, plan.errors)[None, :]
        parts = tl.load(outputs + s * plan.pitch + i, (s < plan.slices) & (i < plan.batch), 0)
        y = tl.load(xs + plan.targets + i, i < plan.pitch)
        loss, residual = plan.loss(tl.sum(parts, 0, keep_dims=True) + c, y)
        losses += tl.where(i < size, loss, 0.0).to(tl.float64)
        r = tl.where(i < size, residual, 0.0) * inverse
        total += r
        tl.store(out + i, r, i < plan.pitch)
    return tl.sum(losses), tl.sum(total)


@triton.jit(do_not_specialize=["stride", "offset", "start", "count"])  # type: ignore[untyped-decorator]
def train(
    data: tl.tensor,
    traits: tl.tensor,
    scratch: tl.tensor,
    gates: tl.tensor,
    weights: tl.tensor,
    moments: tl.tensor,
    steps: tl.tensor,
    diverged: tl.tensor,
    limits: tl.tensor,
    losses: tl.tensor,
    rows: tl.tensor,
    seeds: tl.tensor,
    penalties: tl.tensor,
    groups: tl.tensor,
    table: tl.tensor,
    stride: tl.int64,
    offset: tl.int64,
    start: tl.int64,
    count: tl.int64,
    rule: tl.constexpr,
    plan: tl.constexpr,
) -> None:
    """Make `count` updates after `start`, for the cohort's members from `offset` on.

    The tensors are those of `State` and `OptimizerGroup`, and `stride` is that of a member's
    moments. The grid is [teams, ranks]. Each team has a row of `scratch` and of `gates`.
    """
    rank, ranks = (tl.program_id(1), tl.num_programs(1)) if plan.shares > 1 else (0, 1)
    work = scratch + tl.program_id(0).to(tl.int64) * (ranks * plan.pitch + plan.scratch)
    index, team = offset + tl.program_id(0), (rank, ranks, gates + tl.program_id(0) * 32)
    row, seed, penalty = tl.load(rows + index), tl.load(seeds + index), tl.load(penalties + index)
    if plan.draws > 1:
        data += row % plan.draws * (plan.n * plan.fields if plan.batch < plan.n else plan.area)
    weights += row * plan.size
    moments += row * stride
    table += tl.load(groups + index) * count * plan.coefficients
    residuals, batches = work + plan.scratch + rank * plan.pitch, work + plan.work
    limit, loss, made = tl.load(limits + row), tl.load(losses + row), tl.load(steps + row)
    alive, t = tl.load(diverged + row) == 0, tl.zeros((), tl.int64)
    n = tl.full((), plan.n, tl.int64)
    # Addresses hoisted out of this loop would spill. The interpreter cannot be told so.
    while alive & (t < count) if plan.interpreted else tl.condition(alive & (t < count), True):
        coefficients = ()
        for k in tl.static_range(plan.coefficients):
            coefficients += (tl.load(table + t * plan.coefficients + k),)
        member = weights, moments, coefficients
        meet(team)
        xs, size = data, tl.minimum(n, plan.batch)
        if plan.batch < plan.n:  # an update gathers the next batch, and the first one its own too
            for u in range(t + (t > 0), t + 2):
                _gather(data, batches + plan.area * (u % 2), (seed, start + u, n), team, plan)
            if t == 0:
                meet(team)
            xs = batches + t % 2 * plan.area
            if plan.sampling != "replacement":
                size = epoch_batch(start + t, size, n)[2]
        batch = xs, size.to(tl.int32), (1 / size.to(tl.float64)).to(data.dtype.element_ty)
        if plan.layered:
            summed = deep_gradient(weights, batch, work, team, plan)
        else:
            at = tl.full((), plan.c, tl.int32)
            c, states = tl.load(weights + at), load_states(member, at, alive, plan)
            shallow_outputs(weights, xs, work, team, plan)
            meet(team)
            summed, dc = _residuals(c, batch, work, residuals, plan)
        tl.debug_barrier()
        loss = summed * (1 / size.to(tl.float64))
        alive = loss <= limit
        if alive:
            if plan.layered:
                deep_update(rule, member, penalty, traits, work, team, plan)
            else:
                own = load_traits(traits, at, plan)
                apply_rule(rule, member, at, rank == 0, (c, dc, dc * dc, states), own, plan)
                if plan.skip:
                    skip_update(rule, member, traits, xs, residuals, rank, plan)
                kinds = (
                    load_traits(traits, 0, plan),
                    load_traits(traits, plan.dim * plan.width, plan),
                    load_traits(traits, at - 1, plan),
                )
                shallow_update(rule, member, penalty, kinds, (xs, residuals, work), team, plan)
            t += 1
    tl.debug_barrier()
    tl.store(losses + row, loss, rank == 0)
    tl.store(steps + row, made + t, rank == 0)
    tl.store(diverged + row, alive == 0, rank == 0)
