"""Several threads on one wide perceptron, with the same bits as one.

The blocks of neurons form bands, whose number depends on the problem alone. A thread trains some
bands, and its own copy of c and the skip. For each slab of samples the threads post their bands'
outputs and wait for each other, and then all add them up in one order.
"""

import os
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from lightning_perceptra.engine.fused.simd import I32, at, inlined, intrinsic
from lightning_perceptra.engine.problem import Problem

SAMPLE_TILE_SIZE = 64  # samples that a kernel takes at once
MAX_BANDS = 16
LINE = 16  # integers from one thread's count to the next, so that they share no cache line
CAN_WAIT = hasattr(os, "sched_yield")
_BAND_WORK = 400_000  # multiply-adds in a slab, beside which waiting costs little


class ThreadGroup(NamedTuple):
    """A thread's place among those that share a member. Alone, it is a team of one.

    Attributes:
        posts: Two boards [bands, SAMPLE_TILE_SIZE] of outputs, used in turn.
        counts: How often each thread has posted, [size, LINE].
        rank: Its number, of `size`.
        bands: The member's, of which it has those from `first` to `stop`.
        blocks: The member's blocks of neurons.
    """

    posts: Any
    counts: Any
    rank: int
    size: int
    bands: int
    first: int
    stop: int
    blocks: int


def count_bands(problem: Problem, blocks: int) -> int:
    """A power of two, so that usual numbers of threads get even shares."""
    shape = problem.architecture
    work = shape.width * (shape.dim + 8) * min(problem.batch, SAMPLE_TILE_SIZE)
    return 1 << max(1, min(work // _BAND_WORK, blocks, MAX_BANDS)).bit_length() - 1


@inlined
def first_block(team: ThreadGroup, band: int) -> int:
    """Where a band begins among the thread's own blocks."""
    return team.blocks * band // team.bands - team.blocks * team.first // team.bands


@inlined
def board(team: ThreadGroup) -> Any:
    """Where the next outputs go. No thread gets two posts ahead, so two boards are enough."""
    return at(team.posts, team.counts[team.rank * LINE] % 2 * team.bands * SAMPLE_TILE_SIZE)


@inlined
def add_up(team: ThreadGroup, outputs: Any, count: int) -> None:
    """Wait until every band's outputs are on the board, and write their sums."""
    posted, own = board(team), at(team.counts, team.rank * LINE)
    _publish(own, own[0] + 1)
    for other in range(team.size):
        tries = 0
        while _read(at(team.counts, other * LINE)) < own[0]:
            tries += 1
            if tries > 4000:  # the other thread may need this core
                _yield()
    for i in range(count):
        outputs[i] = posted[i]
    for band in range(1, team.bands):
        for i in range(count):
            outputs[i] += posted[band * SAMPLE_TILE_SIZE + i]


@intrinsic
def _publish(_: Any, place: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        builder.store_atomic(values[1], values[0], "release", 8)
        return context.get_dummy_value()

    return types.void(place, types.int64), codegen


@intrinsic
def _read(_: Any, place: Any) -> Any:
    return types.int64(place), lambda c, builder, s, v: builder.load_atomic(v[0], "acquire", 8)


@intrinsic
def _yield(_: Any) -> Any:
    def codegen(context: Any, builder: Any, *_: Any) -> Any:
        if CAN_WAIT:
            kind = ir.FunctionType(I32, [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])
        return context.get_dummy_value()

    return types.void(), codegen
