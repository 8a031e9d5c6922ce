"""Gives members to threads, and each thread its memory."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from os import getpid
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_perceptra.arrays import Array, Indices
from lightning_perceptra.engine.batches import SAMPLINGS
from lightning_perceptra.engine.fused import compiled
from lightning_perceptra.engine.fused.compiled import (
    GRADIENT,
    LOSS,
    TRAIN,
    Arrays,
    Data,
    Job,
    Memory,
)
from lightning_perceptra.engine.fused.deep import deep_memory
from lightning_perceptra.engine.fused.layout import Layout, lay_out
from lightning_perceptra.engine.fused.line import line_memory
from lightning_perceptra.engine.fused.shallow import shallow_memory
from lightning_perceptra.engine.fused.simd import MAX_PARTS, REGISTER_BYTES
from lightning_perceptra.engine.fused.teams import (
    CAN_WAIT,
    LINE,
    SAMPLE_TILE_SIZE,
    ThreadGroup,
    count_bands,
)
from lightning_perceptra.engine.problem import (
    OptimizerGroup,
    Problem,
    State,
    get_concurrent_member_count,
)
from lightning_perceptra.networks.architecture import Architecture

# The time that a block of neurons takes, by its length in registers. Short ones wait on latency.
_COST = {5: 5.1, 4: 4.0, 3: 3.05, 2: 2.2, 1: 2.0}


class _WorkerContext(NamedTuple):
    """What one thread gives the kernel, beside the population and the job."""

    data: Data
    memory: Memory
    layout: Layout
    team: ThreadGroup


def _blocks(shape: Architecture, register: int) -> tuple[int, int]:
    """The quickest length in registers for the blocks of neurons, and that of a layer's last."""
    registers, uneven = -(-shape.width // register), shape.depth > 1
    looks_up = shape.depth == 1 and shape.activation.slope is not None  # its tables take registers
    most = 2 if looks_up and REGISTER_BYTES == 32 else MAX_PARTS

    def cost(parts: int, last: int) -> float:
        return _COST[parts] * ((registers - 1) // parts) + _COST[last]

    lengths = [parts for parts in _COST if parts <= most]
    options = [(parts, parts) for parts in lengths]
    options += [(parts, registers % parts) for parts in lengths if parts < registers and uneven]
    # An uneven block takes a kernel of its own, which is not worth a small gain.
    return min((o for o in options if o[1]), key=lambda o: cost(*o) * (1.03 if o[1] < o[0] else 1))


def _threads(count: int) -> ThreadPoolExecutor:
    """They flush denormals, which the decaying moments of dead neurons would fill with."""
    return ThreadPoolExecutor(count, "perceptra", torch.set_flush_denormal, (True,))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    return _threads(threads)


def _aligned(shape: tuple[int, ...], dtype: Any) -> Any:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    skip = -memory.ctypes.data % 64
    return memory[skip : skip + size].view(dtype).reshape(shape)


class Fused:
    """Each member has a thread, or if few are wide, a team. No result depends on their number."""

    name = "fused"

    def __init__(self, problem: Problem, threads: int) -> None:
        shape, n = problem.architecture, problem.n
        self._threads, self._clip, self._problem = threads, problem.clip, problem
        self._dtype = np.dtype(str(problem.dtype).removeprefix("torch."))
        register = REGISTER_BYTES // self._dtype.itemsize
        self._parts, last = _blocks(shape, register)
        x, y = problem.x.astype(self._dtype, order="C"), problem.y.astype(self._dtype, order="C")
        kinds: tuple[Any, Any] = self._dtype, np.int32
        self._order = None  # of each sample's rows, if they are sorted
        if shape.depth > 1:
            kind, sizes = compiled.DEEP, deep_memory(shape, self._parts * register)
        elif shape.dim > 1 or not problem.full_batch or shape.activation.slope is None:
            kind, sizes = compiled.SHALLOW, shallow_memory(shape, self._parts * register)
        else:
            kind, self._parts, last = compiled.LINE, 1, 1
            self._order = np.argsort(x[..., 0], kind="stable")
            x, y = (np.take_along_axis(a, self._order, 1).astype(float) for a in (x[..., 0], y))
            x, sizes, kinds = x[..., None], line_memory(n, shape.width), (np.float64, np.int32)
        self._lanes = self._parts * register
        layout, self._blocks = (
            lay_out(problem, self._lanes, kind != compiled.LINE),
            -(-shape.width // self._lanes),
        )
        self._bands = count_bands(problem, self._blocks) if kind == compiled.SHALLOW else 1
        # Rows a whole number of pages apart would fall in the same cache sets.
        # The deep kernel reads up to a page past the end.
        page = 4096 // self._dtype.itemsize
        self._stride = layout.size + page + (5 * page // 16 - layout.size) % page
        self._scratch = list(zip(sizes, kinds, strict=True))
        sampling = SAMPLINGS.index("sequential" if problem.full_batch else problem.sampling)
        model = shape.width, shape.depth, shape.skip
        self._data = Data(x, y, sampling, problem.batch, *model, bool(self._clip))
        self._no_outputs = np.empty((0, n), y.dtype)
        self._layout, self._teams = self._typed(layout), dict[Any, list[list[_WorkerContext]]]()
        self._kernel = compiled.compile_kernel(
            kind, self._dtype.name, self._parts, last, shape.activation, problem.loss
        )
        self._local = threading.local()

    def advance(
        self, state: State, cohort: OptimizerGroup, start: int, coefficients: Array
    ) -> None:
        program = cohort.program
        rule = compiled.compile_rule(program.update, self._dtype.name, self._parts, self._clip)
        arrays = Arrays(**{name: tensor.numpy() for name, tensor in vars(state).items()})
        table = np.ascontiguousarray(coefficients, self._dtype)
        columns = cohort.rows, cohort.seeds, cohort.penalties, cohort.groups, self._own(cohort.rows)

        def work(part: slice, seat: _WorkerContext | None = None) -> None:
            members: Any = [*(column[part] for column in columns), self._no_outputs]
            head = TRAIN, rule.address, program.states, start, table
            self._run(arrays, Job(*head, *members), seat)

        self._spread(work, len(cohort.rows), cohort)

    def gradients(
        self, weights: torch.Tensor, seeds: Indices, step: int, members: Indices
    ) -> tuple[torch.Tensor, torch.Tensor]:
        found = self._measure(weights.numpy(), members, self._no_outputs, GRADIENT, seeds, step)
        return torch.from_numpy(found[0]), torch.from_numpy(found[1][:, 0])

    def share(self, work: Callable[[slice], None], members: int) -> None:
        """A slice for each thread, unless Python's part of each call would then be most of it."""
        self._share(work, members, max(-(-members // self._threads), 2**15 // self._layout.size))

    def losses(self, weights: torch.Tensor, members: Indices) -> torch.Tensor:
        return torch.from_numpy(self._forward(weights, members, self._no_outputs))

    def outputs(self, weights: torch.Tensor, members: Indices) -> torch.Tensor:
        outputs = np.empty_like(self._no_outputs, shape=(len(weights), self._data.y.shape[1]))
        self._forward(weights, members, outputs)
        if self._order is not None:
            np.put_along_axis(outputs, self._order[self._own(members)], outputs.copy(), 1)
        return torch.from_numpy(outputs)

    def _own(self, members: Indices) -> Indices:
        """Each member's sample."""
        return members % len(self._data.y)

    def _forward(self, weights: torch.Tensor, members: Indices, outputs: Any) -> Array:
        flat, losses = weights.contiguous().numpy(), np.empty(len(weights))

        def work(part: slice, seat: _WorkerContext | None = None) -> None:
            own = flat[part].astype(self._dtype, copy=False)
            losses[part] = self._measure(own, members[part], outputs[part], LOSS, seat=seat)[0]

        self._spread(work, len(flat), None)
        return losses

    def _measure(
        self,
        weights: Any,
        members: Indices,
        outputs: Any,
        mode: int,
        seeds: Any = None,
        step: int = 0,
        seat: _WorkerContext | None = None,
    ) -> tuple[Any, Any]:
        count, states = len(weights), int(mode == GRADIENT)
        room, losses = np.zeros((count, states, weights.shape[1]), self._dtype), np.empty(count)
        rows, table = np.arange(count), np.empty((1, 1, 0), self._dtype)
        state = Arrays(weights, room, rows, np.zeros(count, bool), np.full(count, np.inf), losses)
        columns = rows, rows if seeds is None else seeds, np.zeros(count), rows, self._own(members)
        self._run(state, Job(mode, 0, states, step, table, *columns, outputs), seat)
        return losses, room

    def _run(self, state: Arrays, job: Job, seat: _WorkerContext | None) -> None:
        if seat is None:
            rows, seat = 2 + job.states, getattr(self._local, "seat", None)
            if seat is None or len(seat.memory.work) < rows:
                seat = self._local.seat = self._seats(1, rows)[0]
        self._kernel(*seat, state, job)

    def _seats(self, size: int, rows: int) -> list[_WorkerContext]:
        """Those of a team, each with memory for so many `rows` of parameters."""
        bands, blocks, seats = self._bands, self._blocks, []
        shared = (
            _aligned((2, bands, SAMPLE_TILE_SIZE), self._dtype),
            _aligned((size, LINE), np.int64),
        )
        for rank in range(size):
            first, stop = (bands * k // size for k in (rank, rank + 1))
            own = slice(*(self._lanes * (blocks * band // bands) for band in (first, stop)))
            data, layout = (
                self._data._replace(width=len(range(self._data.width)[own])),
                self._layout,
            )
            if size > 1:
                layout = self._typed(lay_out(self._problem, self._lanes, True, own))
            scratch = (_aligned((length,), kind) for length, kind in self._scratch)
            memory = Memory(_aligned((rows, self._stride), self._dtype), *scratch)
            seats.append(
                _WorkerContext(
                    data,
                    memory,
                    layout,
                    ThreadGroup(*shared, rank, size, bands, first, stop, blocks),
                )
            )
        return seats

    def _typed(self, layout: Layout) -> Layout:
        return layout._replace(traits=layout.traits.astype(self._dtype))

    def _spread(
        self, work: Callable[..., None], members: int, cohort: OptimizerGroup | None
    ) -> None:
        """Share out the members, or give each a team if there are threads to spare."""
        concurrent_member_count = (
            cohort.concurrent_member_count if cohort else get_concurrent_member_count(members)
        )
        size = (
            min(self._threads // concurrent_member_count, self._bands)
            if concurrent_member_count and CAN_WAIT
            else 1
        )
        if size < 2 or self._clip:  # the gradient's norm would need another wait
            return self._share(work, members)
        if (cohort, members) not in self._teams:
            rows = 2 + (cohort.program.states if cohort else 0)
            self._teams[cohort, members] = [self._seats(size, rows) for _ in range(members)]
        # All of a team must run at once, so it has threads of its own, which start together.
        ready = threading.Barrier(members * size, timeout=600)

        def play(member: int, seat: _WorkerContext) -> None:
            ready.wait()
            work(slice(member, member + 1), seat)

        teams = enumerate(self._teams[cohort, members])
        with _threads(members * size) as pool:
            for job in [pool.submit(play, k, seat) for k, team in teams for seat in team]:
                job.result()
        return None

    def _share(self, work: Callable[[slice], None], members: int, size: int = 0) -> None:
        """Run `work` on a few slices per thread, so that a slow thread holds nobody up."""
        size = size or -(-members // (1 if self._threads == 1 else 4 * self._threads)) or 1
        parts = [slice(first, first + size) for first in range(0, members, size)]
        list(_pool(self._threads, getpid()).map(work, parts))
