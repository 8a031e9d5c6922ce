"""What every gradient kernel is given, and the steps that they share.

A kernel returns the batch loss, and writes its gradient to `grad` if `backward` is set. The shallow
and the deep one take the batch in slabs, so that their memory does not grow with it.
"""

from typing import Any, NamedTuple

from numba.extending import register_jitable

from lightning_perceptra.engine import batches
from lightning_perceptra.engine.fused.simd import at, call, inlined, lanes, load, store, zeros
from lightning_perceptra.engine.fused.teams import ThreadGroup
from lightning_perceptra.engine.fused.traced import evaluate

register_jitable(batches.scramble)
batch_row, epoch_batch = inlined(batches.batch_row), inlined(batches.epoch_batch)
shuffled_row = inlined(batches.shuffled_row)
REPLACEMENT, SHUFFLE, SEQUENTIAL = range(len(batches.SAMPLINGS))


class Task(NamedTuple):
    """Pointers to the data and to one thread's scratch memory, the sizes, and the model.

    If it `records`, the kernel also writes the network's `outputs` [n]. In a `team`, the `width` is
    this thread's part.
    """

    x: Any
    y: Any
    outputs: Any
    scratch: Any
    integers: Any
    n: int
    dim: int
    width: int
    depth: int
    skip: bool
    records: bool
    activation: Any
    loss: Any
    team: ThreadGroup


class Batch(NamedTuple):
    """One update's rows. `draw` is the update with replacement, and otherwise the epoch."""

    sampling: int
    seed: int
    draw: int
    start: int
    size: int


class Update(NamedTuple):
    """One update of one member: the compiled rule's address and its arguments."""

    backward: bool  # whether the gradient is required
    eager: int  # the segments of a block of w and b that may be updated before the others
    rule: int
    stride: int
    segments: Any
    traits: Any
    coefficients: Any
    penalty: float
    limit: float


@inlined
def apply_rule(update: Update, p: Any, grad: Any, first: int, stop: int) -> None:
    """Update the segments from `first` to `stop`."""
    segments, traits = at(update.segments, 4 * first), at(update.traits, 2 * first)
    numbers = traits, update.coefficients, update.penalty
    call(update.rule, (p, grad, update.stride, segments, stop - first, *numbers))


@inlined
def gather(task: Task, batch: Batch, first: int, count: int, xs: Any, ys: Any) -> None:
    """Copy samples of the batch to `xs`, as rows (x, 1) with a pitch of dim + 4, and to `ys`."""
    for i in range(count):
        row = batch.start + first + i
        if batch.sampling == REPLACEMENT:
            row = batch_row(batch.seed, batch.draw, row, task.n)
        elif batch.sampling == SHUFFLE:
            row = shuffled_row(batch.seed, batch.draw, row, task.n)
        for k in range(task.dim):
            xs[i * (task.dim + 4) + k] = task.x[row * task.dim + k]
        xs[i * (task.dim + 4) + task.dim] = 1
        ys[i] = task.y[row]


@inlined
def evaluate_all(task: Task, outputs: Any, targets: Any, first: int, count: int) -> None:
    """Replace the outputs of the points from `first` on by their losses, and their targets by the
    derivatives. Both need room for whole registers.
    """
    register = zeros(outputs, 1)
    for i in range(count if task.records else 0):
        task.outputs[first + i] = outputs[i]
    for i in range(0, count, lanes(register)):
        f, y = at(outputs, i), at(targets, i)
        loss, residual = evaluate(task.loss, load(f, register), load(y, register))
        store(f, loss)
        store(y, residual)


@inlined
def add_losses(totals: Any, losses: Any, residuals: Any, count: int, size: int) -> Any:
    """Add to the sums of the losses and of the residuals, and divide those by `size`."""
    for i in range(count):
        totals = totals[0] + losses[i], totals[1] + residuals[i]
        residuals[i] *= 1 / size
    return totals
