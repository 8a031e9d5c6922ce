"""The sizes that the Triton kernel is compiled for. They follow from the problem and the rule."""

from typing import NamedTuple

import torch
import triton

from lightning_perceptra.engine.problem import Problem
from lightning_perceptra.engine.rules import Program
from lightning_perceptra.engine.triton.rules import compile_formula

TEAM = 256  # the most programs that train one member


def _power_of_two(size: int, low: int, high: int) -> int:
    """The least power of two that holds `size`, kept from `low` to `high`."""
    return max(low, min(1 << (size - 1).bit_length(), high))


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _cut(size: int, most: int, least: int, tile: int) -> tuple[int, int]:
    """The length and number of up to `most` pieces of `size`, each `least` or more, in tiles."""
    length = _round_up(-(-size // max(1, min(most, size // least))), tile)
    return length, -(-size // length)


class Tiles(NamedTuple):
    """How a program goes over a network and a batch.

    Attributes:
        layered: Whether it is the general kernel, and not the perceptron's.
        warps: Warps in a program.
        inner: Inputs in a tile of the first layer. With 1, that layer needs no tensor cores.
        neurons: Neurons in a tile.
        samples: Samples in a tile.
        forward_neurons: The same for the perceptron's forward pass.
        forward_samples: Likewise.
        stages: Blocks of neurons that this pass has in flight from memory.
    """

    layered: bool
    warps: int
    inner: int
    neurons: int
    samples: int
    forward_neurons: int = 1
    forward_samples: int = 1
    stages: int = 1


def choose_tiles(problem: Problem) -> Tiles:
    """The tiles that were fastest on an H100. They need under 99 KiB of shared memory."""
    dim, width, batch = problem.architecture.dim, problem.architecture.width, problem.batch
    single, samples = problem.dtype == torch.float32, _power_of_two(batch, 16, 64)
    if problem.architecture.depth > 1 or dim >= 64:
        inner = 1 if dim < 4 else _power_of_two(dim, 16, 32)
        return Tiles(True, 4, inner, _power_of_two(width, 16, 64 if single else 32), samples)
    if dim >= 8:
        inner = _power_of_two(dim + 1, 16, 64)
        warps, most = (4, 64) if single else {16: (2, 32), 32: (4, 64), 64: (4, 16)}[inner]
        neurons = _power_of_two(width, 16, most)
        return Tiles(False, warps, inner, neurons, samples, neurons, samples, 3)
    if dim == 1 and batch > 256:  # the outputs need no sum over threads if those share the samples
        neurons = _power_of_two(width, 32, 512)
        warps, run = min(4, neurons // 32), 32 if single else 16
        return Tiles(False, warps, 1, neurons, run, 4, _power_of_two(batch, 512, 2 * neurons))
    if dim == 1 and width <= 256 and single:
        neurons = _power_of_two(width, 32, 256)
        return Tiles(False, 1, 1, neurons, 16, neurons, 16)
    neurons, run = _power_of_two(width, 32, 256), 8 if single or dim == 1 else 4
    return Tiles(False, max(1, neurons // 64), 1, neurons, run, neurons, run)


class Plan:
    """The tiles, and every other constant of the kernel.

    Attributes:
        activation: Its traced function, as `loss` is. A plain `relu` has ways of its own.
        c: The place of the output bias. The skip's weights follow.
        draws: How many samples the members are spread over.
        frozen: Whether some parameter does not train.
        pooled: Whether the rule reads g2.
        pieces: How many numbers stand for one in a matrix product.
        parts: Tiles that hold a neuron's (w, b).
        fields: Numbers in a sample: (x, 1), padded to whole tiles, and y.
        run: Samples that are gathered at once. `errors` become residuals at once.
        pitch: The padded batch. A batch is [fields, pitch], and y starts at `targets`.
        padded: The width in whole `blocks` of neurons. A `narrow` layer is one block.
        span: Samples whose gradient is summed apart. A batch has `spans`.
        slice: Neurons whose output is summed apart. There are `slices`, and `pairs` with a run.
        shares: The most programs that a team has work for.
        marks: How far the general kernel keeps σ′ from σ.
        sums: Where the spans' sums, or the general kernel's gradient, start in a team's scratch.
        work: Where two mini-batches start in it.
        scratch: Its length, before each program's residuals.
    """

    def __init__(self, problem: Problem, program: Program, tiles: Tiles) -> None:
        shape, single = problem.architecture, problem.dtype == torch.float32
        vars(self).update(tiles._asdict())
        self.dim, self.width, self.depth = shape.dim, shape.width, shape.depth
        self.activation = compile_formula(shape.activation, 8 * problem.dtype.itemsize)
        self.loss = compile_formula(problem.loss, 8 * problem.dtype.itemsize)
        self.relu, self.skip, self.c = (
            shape.activation.slope == 0,
            shape.skip,
            shape.layers_size - 1,
        )
        self.size, self.sampling = shape.size, problem.sampling
        self.draws, self.n = problem.y.shape
        self.batch, self.frozen = problem.batch, not problem.trains_everything
        self.states, self.coefficients = program.states, len(program.coefficients.results)
        self.pooled = "g2" in program.update.reads("input")
        self.interpreted = bool(triton.knobs.runtime.interpret)
        self.products = "tf32" if single and problem.tf32 else "ieee"
        self.pieces = 3 if single and not problem.tf32 else 1
        # Left alone, ptxas takes a few registers more here, and a multiprocessor one program less.
        tight = (
            single and tiles.inner == 16 and not tiles.layered and self.states <= 3 and self.relu
        )
        self.registers = (168 if self.states else 128) if tight else None
        self.parts = -(-(shape.dim + 1) // tiles.inner)
        self.fields = self.parts * tiles.inner + 1
        self.run = _power_of_two(self.batch, 32, 32 * tiles.warps)
        self.pitch = _round_up(self.batch, max(self.run, tiles.samples, tiles.forward_samples))
        self.targets, self.area = (self.fields - 1) * self.pitch, self.fields * self.pitch
        self.padded = _round_up(shape.width, tiles.neurons)
        self.blocks, self.narrow = self.padded // tiles.neurons, self.padded == tiles.neurons
        # Both `sums` are unaligned like the weights, so Triton deals them to the threads alike.
        if tiles.layered:
            self.shares = 1 if self.narrow else min(max(self.blocks, shape.size // 8192), TEAM)
            self.marks = 0 if self.relu else shape.depth * tiles.samples * self.padded
            self.sums = shape.depth * tiles.samples * self.padded + self.marks + 1
            self.work = _round_up(self.sums + shape.size + shape.depth * shape.width, 32)
        else:
            span, least = (128, 4 * tiles.forward_neurons) if tiles.inner == 1 else (512, 256)
            most, runs = min(16, TEAM // self.blocks), -(-self.batch // tiles.forward_samples)
            self.span, self.spans = _cut(self.batch, most, span, tiles.samples)
            self.shares = min(self.blocks * self.spans, TEAM)
            most = -(-self.shares // runs)
            self.slice, self.slices = _cut(shape.width, most, least, tiles.forward_neurons)
            self.pairs, self.slots = runs * self.slices, _power_of_two(self.slices, 1, TEAM)
            self.errors = _power_of_two(self.batch, 32, 1024 * tiles.warps // max(4, self.slots))
            self.sums = self.slices * self.pitch + 1
            self.work = _round_up(self.sums + self.spans * shape.size * (self.spans > 1), 32)
        self.scratch = self.work + (0 if problem.full_batch else 2 * self.area)
        longest = self.work + 2 * self.area + self.shares * self.pitch
        if max((3 + self.states) * shape.size, longest) >= 2**31:
            raise ValueError("it takes under 2³¹ numbers a member")
