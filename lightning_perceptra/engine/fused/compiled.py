"""The compiled entry points, cached on disk.

A gradient kernel and a rule compile apart and meet through a function pointer, so a new rule
costs a fraction of a second.
"""

import hashlib
import math
from collections import namedtuple
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit, types
from numba.core.ccallback import CFunc

from lightning_perceptra.compilation.cache import cached
from lightning_perceptra.engine import batches
from lightning_perceptra.engine.fused import traced
from lightning_perceptra.engine.fused.deep import deep
from lightning_perceptra.engine.fused.layout import Layout
from lightning_perceptra.engine.fused.line import forget_cuts, line
from lightning_perceptra.engine.fused.shallow import shallow
from lightning_perceptra.engine.fused.simd import at, fma, lanes, load, multiply, pointer, zeros
from lightning_perceptra.engine.fused.task import (
    REPLACEMENT,
    Batch,
    Task,
    Update,
    apply_rule,
    epoch_batch,
)
from lightning_perceptra.engine.fused.teams import ThreadGroup
from lightning_perceptra.theory.activations import Activation
from lightning_perceptra.theory.losses import Loss
from lightning_perceptra.tracing.code import Code

SHALLOW, DEEP, LINE = range(3)
LOSS, GRADIENT, TRAIN = range(3)
Data = namedtuple("Data", "x y sampling batch width depth skip clips")
Memory = namedtuple("Memory", "work scratch integers")
Arrays = namedtuple("Arrays", "weights moments steps diverged limits losses")  # of a `State`
Job = namedtuple("Job", "mode rule states start table rows seeds penalties groups samples outputs")
_SOURCES = [*sorted(Path(__file__).parent.glob("*.py")), Path(batches.__file__)]
_BUILD = b"".join(path.read_bytes() for path in _SOURCES)


def _named(function: Callable[..., Any], *variant: Any) -> Callable[..., Any]:
    """Name a closure after its variant and all the code that it calls, as the cache needs."""
    digest = hashlib.sha256(repr((_BUILD, variant)).encode()).hexdigest()[:24]
    function.__qualname__ = f"{function.__name__}_{digest}"
    return function


@cache
def compile_rule(code: Code, precision: str, parts: int, clip: Any = None) -> Any:
    """A C function that adds the penalty to the gradient, clips, and runs `code` on segments."""
    norm, bound = (clip[1] if clip and clip[0] == kind else math.inf for kind in ("norm", "value"))
    per_neuron, real = "g2" in code.reads("input"), getattr(types, precision)
    source = traced.as_source(code, real.bitwidth)
    reals, integers = types.CPointer(real), types.CPointer(types.int64)

    def update(
        work: Any,
        grad: Any,
        stride: int,
        segments: Any,
        count: int,
        traits: Any,
        row: Any,
        penalty: float,
    ) -> None:
        zero, squares = zeros(work, parts), 0.0
        if clip is not None:
            for s in range(count):
                decay, scale = penalty * traits[2 * s], traits[2 * s + 1]
                for vector in range(segments[4 * s + 1]):
                    first = segments[4 * s] + vector * lanes(zero)
                    for i in range(first, first + segments[4 * s + 2]):
                        grad[i] = min(max(grad[i] + decay * work[i], -bound * scale), bound * scale)
                        squares += (grad[i] * (1 / scale)) ** 2
            factor, penalty = min(1, norm / (math.sqrt(squares) + 1e-6)), 0.0
            for i in range(stride):
                grad[i] *= factor
        for s in range(count):
            start, live = segments[4 * s], segments[4 * s + 2]
            stop = start + segments[4 * s + 1] * lanes(zero)
            decay, pooled, mean = penalty * traits[2 * s], segments[4 * s + 3], zero
            if per_neuron and pooled:
                for i in range(start, stop, lanes(zero)):
                    g = fma(load(at(work, i), zero), decay, load(at(grad, i), zero))
                    mean = fma(g, g, mean)
                mean = multiply(mean, 1 / segments[4 * s + 1])
            for i in range(start, stop, lanes(zero)):
                p = at(work, i)
                g = fma(load(p, zero), decay, load(at(grad, i), zero))
                g2 = mean if pooled else multiply(g, g)
                traced.apply(source, p, stride, g, g2, (at(traits, 2 * s), row), live)

    arguments = reals, reals, types.int64, integers, types.int64, reals, reals, types.float64
    named = _named(update, source, precision, parts, clip)
    function = cached(CFunc(named, (arguments, types.void), {}, {"error_model": "numpy"}))
    function.compile()
    return function


@cache
def compile_kernel(
    kind: int, precision: str, parts: int, last: int, activation: Activation, loss: Loss
) -> Any:
    """The loop over members and updates, around one gradient kernel.

    A block of neurons has so many `parts`, or registers, and a deep layer's `last` block may have
    fewer. `work` holds the gradient, the parameters and the rule's states, one padded row each.
    The modes LOSS and GRADIENT only measure, and the second leaves the gradient as the member's one
    state. The first fills the job's `outputs`, if it has room for any.
    """
    bits = getattr(types, precision).bitwidth
    sigma = traced.as_source(activation.code, bits, activation.slope)
    ell = traced.as_source(loss.code, 64 if kind == LINE else bits)

    def run(
        data: Data, memory: Memory, layout: Layout, crew: ThreadGroup, state: Arrays, job: Job
    ) -> None:
        team = ThreadGroup(pointer(crew.posts), pointer(crew.counts), *crew[2:])
        places, segments, (_, n, dim) = layout.places, layout.segments, data.x.shape
        room = pointer(memory.scratch), pointer(memory.integers)
        model = n, dim, data.width, data.depth, data.skip, job.outputs.size > 0
        formulas = traced.as_formula(sigma), traced.as_formula(ell)
        grad, stride, size = pointer(memory.work), memory.work.shape[1], len(places)
        p, zero, training = at(grad, stride), zeros(grad, parts), job.mode == TRAIN
        backward = job.mode != LOSS
        eager = layout.per_block if training and not data.clips else 0
        shared = backward, eager, job.rule, stride, pointer(segments), pointer(layout.traits)
        updates, columns = job.table.shape[1:]
        for member in range(len(job.rows)):
            row, seed = job.rows[member], job.seeds[member]
            if state.diverged[row]:
                continue
            start, out = job.samples[member] * n, at(pointer(job.outputs), member * n)
            sample = at(pointer(data.x), start * dim), at(pointer(data.y), start)
            task = Task(*sample, out, *room, *model, *formulas, team)
            if kind == LINE and len(data.y) > 1:
                forget_cuts(task)
            own = at(pointer(state.weights), row * size)
            saved = at(pointer(state.moments), row * state.moments[0].size)
            for s in range(1 + job.states if training else 1):
                source = at(saved, (s - 1) * size) if s else own
                for k in range(size):
                    if places[k] >= 0:
                        p[s * stride + places[k]] = source[k]
            for t in range(updates):
                table = at(pointer(job.table), (job.groups[member] * updates + t) * columns)
                update = Update(*shared, table, job.penalties[member], state.limits[row])
                batch, done = Batch(data.sampling, seed, job.start + t, 0, data.batch), 0
                if kind != LINE and data.sampling != REPLACEMENT:
                    batch = Batch(data.sampling, seed, *epoch_batch(batch.draw, data.batch, task.n))
                if kind == LINE:
                    loss = line(task, p, grad, backward, zero)
                elif kind == SHALLOW:
                    loss, done = shallow(task, p, grad, batch, update, zero)
                else:
                    loss = deep(task, p, grad, batch, backward, zero, zeros(grad, last))
                if not (training and team.rank):  # a team's threads would fight over the cache line
                    state.losses[row] = loss
                if not training:
                    break
                if not loss <= update.limit:
                    state.diverged[row] = True
                    break
                apply_rule(update, p, grad, done, len(segments))
                if not team.rank:
                    state.steps[row] += 1
            for s in range(0 if training else 1, 1 + job.states):
                source = at(p, s * stride) if training else grad
                target = at(saved, (s - 1) * size) if s else own
                for k in range(size):
                    if places[k] >= 0:
                        target[k] = source[places[k]]

    named = _named(run, kind, precision, parts, last, sigma, ell)
    return cached(njit(named, nogil=True, error_model="numpy", no_cfunc_wrapper=True))
