"""The batched PyTorch back end, for any device. Nothing in an update waits for the host."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_perceptra.arrays import Array, Indices
from lightning_perceptra.engine.batches import batch_row, epoch_batch, shuffled_row
from lightning_perceptra.engine.problem import OptimizerGroup, Problem, State, clipped
from lightning_perceptra.engine.rules import Program
from lightning_perceptra.networks.layers import TORCH
from lightning_perceptra.tracing.code import Code, Operations

# The most activations held at once: what a CPU keeps in cache, and what keeps a GPU busy.
TILE = {"cpu": 2**19, "cuda": 2**26}


@dataclass(frozen=True)
class Split:
    """One rank's share of every batch. `add_up` sums a tensor over the ranks, in place."""

    rank: int = 0
    ranks: int = 1
    add_up: Callable[[Tensor], object] = lambda tensor: None


class Columns(NamedTuple):
    """An `OptimizerGroup`'s arrays, on the device."""

    rows: Tensor
    seeds: Tensor
    penalties: Tensor
    groups: Tensor


@contextmanager
def _products(problem: Problem) -> Iterator[None]:
    """Multiply matrices in the problem's precision, whatever the process has asked of PyTorch."""
    cuda = problem.device.type == "cuda"
    switch: Any = (torch.backends.cuda if cuda else torch.backends.mkldnn).matmul
    before = switch.fp32_precision
    switch.fp32_precision = "tf32" if cuda and problem.tf32 else "ieee"
    try:
        with torch.autocast(problem.device.type, enabled=False):
            yield
    finally:
        switch.fp32_precision = before


class Batched:
    """Backpropagation with batched products, over tiles of members and samples."""

    name = "batched"

    def __init__(self, problem: Problem, split: Split | None = None) -> None:
        self.problem, self._split = problem, split or Split()
        self._x, self._y, self._traits = (
            torch.tensor(problem.x, dtype=problem.dtype, device=problem.device),
            torch.tensor(problem.y, dtype=problem.dtype, device=problem.device),
            problem.trait_vectors(),
        )
        shape, tile = problem.architecture, TILE.get(problem.device.type, TILE["cuda"])
        per_sample = (
            shape.width * shape.depth * (1 if shape.activation.slope == 0 else 4) + shape.dim
        )
        self._samples = min(problem.batch, max(64, tile // per_sample))
        # A rule's temporaries weigh about as much as 8 activations a parameter.
        self._members = max(1, tile // max(per_sample * self._samples, 8 * shape.size))
        self._positions = torch.arange(problem.batch, device=problem.device)[
            self._split.rank :: self._split.ranks
        ]
        self._operations = TORCH
        self._constants: dict[float, Tensor] = {}
        self._cohorts: dict[OptimizerGroup, Columns] = {}

    def advance(
        self, state: State, cohort: OptimizerGroup, start: int, coefficients: Array
    ) -> None:
        table, columns = self._upload(coefficients), self._columns(cohort)
        for part in self._tiles(len(cohort.rows)):
            members = Columns(*(column[part] for column in columns))
            tile = State(*(tensor[members.rows] for tensor in vars(state).values()))
            self._advance_tile(tile, cohort.program, members, start, table)
            for whole, piece in zip(vars(state).values(), vars(tile).values(), strict=True):
                whole.index_copy_(0, members.rows, piece)

    def _advance_tile(
        self, tile: State, program: Program, members: Columns, start: int, table: Tensor
    ) -> None:
        for t in range(table.shape[1]):
            row = table[members.groups, t]
            self.update(tile, program, members, start + t, row)

    def update(
        self,
        state: State,
        program: Program,
        members: Columns,
        step: int | Tensor,
        coefficients: Tensor,
    ) -> None:
        """One update of every member in `state`, in place, with `coefficients` [P, C]."""
        p, (penalised, scale, trained) = state.weights, self._traits
        with _products(self.problem):
            loss, g = self._backpropagate(p, members.rows, members.seeds, step, backward=True)
        state.losses.copy_(torch.where(state.diverged, state.losses, loss))
        state.diverged.logical_or_(~(loss <= state.limits))
        state.steps.add_(~state.diverged)
        g.addcmul_(p * penalised, members.penalties[:, None])
        if self.problem.clip:
            g = clipped(g * trained / scale, *self.problem.clip) * scale
        states = state.moments.unbind(1)[: program.states]
        inputs: dict[Any, Tensor] = dict(enumerate(states))
        inputs |= {"p": p, "g": g, "penalised": penalised, "scale": scale}
        if "g2" in program.update.reads("input"):
            inputs["g2"] = g * g
            for matrix in self.problem.architecture.matrices(inputs["g2"])[:-1]:
                matrix[:, :-1] = matrix[:, :-1].mean(1, keepdim=True)
        leaves = {
            "input": inputs.__getitem__,
            "coefficient": lambda k: coefficients[:, k, None],
            "constant": self._constant,
        }
        results = program.update.run({**self._operations, **leaves})
        moving = ~state.diverged[:, None]
        if not self.problem.trains_everything:
            moving = moving & (trained != 0)
        olds = (p, *states)
        results = [new.clone() if any(new is old for old in olds) else new for new in results]
        for old, new in zip(olds, results, strict=True):
            torch.where(moving, new, old, out=old)

    def gradients(
        self, weights: Tensor, seeds: Indices, step: int, members: Indices
    ) -> tuple[Tensor, Tensor]:
        columns = weights, self._upload(members.copy()), self._upload(seeds.copy())
        with _products(self.problem):
            tiles = ([column[part] for column in columns] for part in self._tiles(len(weights)))
            found = [self._backpropagate(p, own, draws, step, True) for p, own, draws in tiles]
        return torch.cat([loss for loss, _ in found]), torch.cat([g for _, g in found])

    def share(self, work: Callable[[slice], None], members: int) -> None:
        work(slice(None))

    def losses(self, weights: Tensor, members: Indices) -> Tensor:
        with _products(self.problem):
            tiles = self._each_tile(weights, members)
            return torch.cat([self._backpropagate(p, own, own, 0, False)[0] for p, own in tiles])

    def outputs(self, weights: Tensor, members: Indices) -> Tensor:
        runs, tiles = self._positions.split(self._samples), self._each_tile(weights, members)
        with _products(self.problem):
            parts = ([self._forward(p, own, rows)[0] for rows in runs] for p, own in tiles)
            return torch.cat([torch.cat(part, 1) for part in parts])

    def layer_norms_and_dead_fractions(
        self, weights: Tensor, members: Indices
    ) -> tuple[Tensor, Tensor]:
        """½ |W_l|² [layers, P], and the share [P] of hidden units that fire on no input."""
        norms, shares = [], []
        for p, own in self._each_tile(weights, members):
            layers, peaks = self.problem.architecture.matrices(p), p.new_zeros(())
            norms.append(torch.stack([layer[:, :-1].square().sum((1, 2)) / 2 for layer in layers]))
            for rows in self._positions.split(self._samples):
                hidden = self._forward(p, own, rows)[1][1:]
                peaks = peaks.maximum(torch.cat([h.amax(1) for h in hidden], 1))
            share = (peaks == 0).sum(1).to(p.dtype) / p.new_full((), peaks.shape[1])
            shares.append(share.where(p.isfinite().all(1), torch.nan))
        return torch.cat(norms, 1), torch.cat(shares)

    def _each_tile(self, weights: Tensor, members: Indices) -> Iterator[tuple[Tensor, Tensor]]:
        for part in self._tiles(len(weights)):
            yield weights[part].to(self.problem.dtype), self._upload(members[part].copy())

    def _rows(self, seeds: Tensor, step: int | Tensor, positions: Tensor) -> tuple[Tensor, Any]:
        """The rows at `positions`, and the batch's size. A short batch repeats to fill them."""
        problem, n = self.problem, self.problem.n
        if problem.full_batch:
            return positions, n
        if problem.sampling == "replacement":
            return batch_row(seeds, step, positions, n), problem.batch
        epoch, start, count = epoch_batch(step, problem.batch, n)
        rows = start + positions % count
        return shuffled_row(seeds, epoch, rows, n) if problem.sampling == "shuffle" else rows, count

    def _take(self, samples: Tensor, members: Tensor, rows: Tensor) -> Tensor:
        """The `rows` of each member's sample. What all members share is not repeated."""
        return (
            samples[members[:, None] % len(samples), rows] if len(samples) > 1 else samples[0][rows]
        )

    def _run(self, code: Code, **inputs: Tensor) -> list[Tensor]:
        leaves: Operations = {"input": inputs.__getitem__, "constant": self._constant}
        return code.run(self._operations | leaves)

    def _forward(self, p: Tensor, members: Tensor, rows: Tensor) -> tuple[Tensor, Any, Any]:
        """The outputs [P, samples], each layer's inputs [P, samples, fan_in], and σ′ of each
        hidden layer. A ReLU's own values serve for that.
        """
        shape, slopes = self.problem.architecture, []
        *hidden, outer = shape.matrices(p)
        inputs = [self._take(self._x, members, rows).expand(len(p), -1, -1)]
        for layer in hidden:
            z = torch.baddbmm(layer[:, -1:], inputs[-1], layer[:, :-1])
            relu = shape.activation.slope == 0
            h, slope = [z.relu_()] * 2 if relu else self._run(shape.activation.code, z=z)
            inputs.append(h)
            slopes.append(slope)
        output = torch.baddbmm(outer[:, -1:], outer[:, :-1].mT, inputs[-1].mT)
        if shape.skip:
            output.baddbmm_(shape.skip_weights(p)[:, None], inputs[0].mT)
        return output[:, 0], inputs, slopes

    def _backpropagate(
        self, p: Tensor, members: Tensor, seeds: Tensor, step: int | Tensor, backward: bool
    ) -> tuple[Tensor, Tensor]:
        """The batch losses [P] and their gradients [P, size]."""
        problem, shape = self.problem, self.problem.architecture
        loss, gradient = p.new_zeros(len(p), dtype=torch.float64), torch.zeros_like(p)
        layers, sums = shape.matrices(p), shape.matrices(gradient)
        for positions in self._positions.split(self._samples):
            rows, count = self._rows(seeds[:, None], step, positions)
            output, inputs, slopes = self._forward(p, members, rows)
            target = self._take(self._y, members, rows)
            values, residuals = self._run(problem.loss.code, output=output, target=target)
            residuals = residuals.expand_as(values)
            if problem.sampling != "replacement":
                values, residuals = values * (positions < count), residuals * (positions < count)
            loss += values.double().sum(1) / count
            if not backward:
                continue
            delta = residuals[:, :, None] / count
            if shape.skip:
                shape.skip_weights(gradient).add_((delta.mT @ inputs[0])[:, 0])
            for index in reversed(range(len(layers))):
                sums[index][:, :-1] += (delta.mT @ inputs[index]).mT
                sums[index][:, -1] += delta.sum(1)
                if index:
                    weights = layers[index][:, :-1].mT
                    delta = delta * weights if index == shape.depth else delta @ weights
                    if shape.activation.slope == 0:
                        delta = torch.ops.aten.threshold_backward(delta, slopes[index - 1], 0)
                    else:
                        delta = delta * slopes[index - 1]
        self._split.add_up(loss)
        self._split.add_up(gradient)
        return loss, gradient

    def _upload(self, array: Any) -> Tensor:
        """`array` on the device, with floats in the working precision. The host does not wait."""
        tensor = torch.from_numpy(array)
        tensor = tensor.to(self.problem.dtype if tensor.is_floating_point() else torch.int64)
        if self.problem.device.type == "cuda":
            tensor = tensor.pin_memory()
        return tensor.to(self.problem.device, non_blocking=True)

    def _columns(self, cohort: OptimizerGroup) -> Columns:
        if cohort not in self._cohorts:
            arrays = (getattr(cohort, name) for name in Columns._fields)
            self._cohorts[cohort] = Columns(*map(self._upload, arrays))
        return self._cohorts[cohort]

    def _constant(self, value: float) -> Tensor:
        if value not in self._constants:
            self._constants[value] = self._x.new_full((), value)
        return self._constants[value]

    def _tiles(self, members: int) -> Iterator[slice]:
        return (slice(first, first + self._members) for first in range(0, members, self._members))
