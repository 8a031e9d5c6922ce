"""What the engine is given, and the interface of its back ends."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch

from lightning_perceptra.arrays import Array, Indices
from lightning_perceptra.engine.batches import SAMPLINGS
from lightning_perceptra.engine.rules import Program
from lightning_perceptra.errors import check_choice, check_number
from lightning_perceptra.networks.architecture import Architecture
from lightning_perceptra.theory.losses import SQUARED, Loss


@dataclass(frozen=True)
class Problem:
    """What all members share.

    Attributes:
        architecture: The networks' shape.
        x: Inputs, [samples, n, d]. Member i trains on sample i mod samples.
        y: Targets, [samples, n]. One sample can be given without the first axis.
        batch_size: Rows per update. None, or n and above, is the full batch.
        dtype: The working precision.
        device: Where the population is.
        mean_field: Whether rules see the parameters of f = c + v·x + (1/m) Σ a σ(w·x + b).
        penalize_biases: Whether weight decay also applies to the hidden biases.
        frozen: The layers that do not train, from 0.
        tf32: Whether a GPU may round the operands of float32 matrix products to TF32.
        sampling: How mini-batches are drawn: replacement, shuffle or sequential.
        clip: ("norm" or "value", the limit) for each member's gradient, or None.
        loss: That of one point.
    """

    architecture: Architecture
    x: Array
    y: Array
    batch_size: int | None = None
    dtype: torch.dtype = torch.float64
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    mean_field: bool = False
    penalize_biases: bool = False
    frozen: Sequence[int] = ()
    tf32: bool = False
    sampling: str = "replacement"
    clip: tuple[str, float] | None = None
    loss: Loss = SQUARED

    def __post_init__(self) -> None:
        if self.y.ndim == 1:
            object.__setattr__(self, "x", self.x[None])
            object.__setattr__(self, "y", self.y[None])
        check_choice("sampling", self.sampling, SAMPLINGS)
        if self.clip:
            check_choice("gradient_clip_algorithm", self.clip[0], ("norm", "value"))
            check_number("gradient_clip_val", self.clip[1], 0, ends="(]")

    @property
    def n(self) -> int:
        return int(self.y.shape[1])

    @property
    def batch(self) -> int:
        return min(self.batch_size or self.n, self.n)

    @property
    def full_batch(self) -> bool:
        return self.batch == self.n

    @property
    def trains_everything(self) -> bool:
        """Whether every place in the flat vector moves."""
        return not self.frozen and self.architecture.hidden_biases and self.architecture.output_bias

    def traits(self, layer: int, bias: bool) -> tuple[float, float, float]:
        """(penalised, scale, trained) for a layer's weights or biases. Rules see scale × p."""
        shape, scale = self.architecture, 1.0
        outer = layer == shape.depth
        if self.mean_field and not (outer and bias):
            # Only a homogeneous activation lets the two layers share the factor 1/m.
            smooth = shape.activation.slope is None
            scale = float(shape.width**outer) if smooth else math.sqrt(shape.width)
        penalised = not bias or (self.penalize_biases and not outer)
        trained = layer not in self.frozen and (not bias or shape.has_bias(layer))
        return float(penalised), scale, float(trained)

    @property
    def skip_traits(self) -> tuple[float, float, float]:
        """The skip is no layer, so `frozen` never holds it."""
        return 0.0, 1.0, 1.0

    def trait_vectors(self) -> torch.Tensor:
        """The same for each parameter, [3, size]."""
        vectors = torch.empty(3, self.architecture.size, dtype=torch.float64)
        for layer, matrix in enumerate(self.architecture.matrices(vectors)):
            for bias, rows in ((False, matrix[:, :-1]), (True, matrix[:, -1:])):
                rows[:] = vectors.new_tensor(self.traits(layer, bias))[:, None, None]
        self.architecture.skip_weights(vectors)[:] = vectors.new_tensor(self.skip_traits)[:, None]
        return vectors.to(self.device, self.dtype)


def clipped(gradient: torch.Tensor, kind: str, limit: float) -> torch.Tensor:
    """Each of the gradients [..., size], as `clip_grad_norm_` or `clip_grad_value_` leaves it."""
    if kind == "value":
        return gradient.clamp(-limit, limit)
    return gradient * torch.clamp(limit / (gradient.norm(dim=-1, keepdim=True) + 1e-6), max=1)


@dataclass(frozen=True)
class State:
    """All that training changes, for P members. Back ends update it in place.

    Attributes:
        weights: [P, size].
        moments: The rules' states, [P, most states of any rule, size].
        steps: Updates made, [P].
        diverged: Whether the member has stopped, [P].
        limits: The batch loss above which a member has diverged, [P] in float64.
        losses: The loss on the latest batch, before its update, [P] in float64.
    """

    weights: torch.Tensor
    moments: torch.Tensor
    steps: torch.Tensor
    diverged: torch.Tensor
    limits: torch.Tensor
    losses: torch.Tensor


@dataclass(frozen=True, eq=False)
class OptimizerGroup:
    """The M members that run one program.

    Attributes:
        program: The traced rule.
        rows: Their rows in the state, which are their numbers, [M].
        seeds: [M].
        penalties: The λ that the back end adds to the gradient, [M].
        groups: Their rows in the table of coefficients, [M].
        concurrent_member_count: The number of members that share the CPU, these included, or 0
            if it is unknown.
    """

    program: Program
    rows: Indices
    seeds: Indices
    penalties: Array
    groups: Indices
    concurrent_member_count: int = 0


def get_concurrent_member_count(member_count: int) -> int:
    """Return `member_count` on the main thread, or 0 elsewhere, where other fits may be running."""
    if threading.current_thread() is threading.main_thread():
        return member_count
    return 0


class FirstUpdate(NamedTuple):
    """The arguments of `Backend.advance` for one update, on which a kernel can be verified."""

    state: State
    cohort: OptimizerGroup
    start: int
    coefficients: Array


class Backend(Protocol):
    """Computes gradients of the batch loss, and applies programs to them."""

    name: str

    def advance(
        self, state: State, cohort: OptimizerGroup, start: int, coefficients: Array
    ) -> None:
        """Make k updates after `start`, with `coefficients` [groups, k, C].

        A member whose batch loss is not at or below its limit is marked and left as it was.
        """

    def gradients(
        self, weights: torch.Tensor, seeds: Indices, step: int, members: Indices
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The `members`' batch losses [P] in float64, and gradients [P, size] with no penalty."""

    def share(self, work: Callable[[slice], None], members: int) -> None:
        """Run `work`, which asks for many `gradients`, on slices that cover so many members."""

    def losses(self, weights: torch.Tensor, members: Indices) -> torch.Tensor:
        """The loss [P] of the `members`' `weights` [P, size] on the full batch, in float64."""

    def outputs(self, weights: torch.Tensor, members: Indices) -> torch.Tensor:
        """Their outputs [P, n] on it."""


def gradient_of(
    backend: Backend, weights: torch.Tensor, seed: int, step: int, member: int = 0
) -> tuple[float, torch.Tensor]:
    """`Backend.gradients` of one member."""
    losses, gradients = backend.gradients(weights[None], np.array([seed]), step, np.array([member]))
    return float(losses[0]), gradients[0]
