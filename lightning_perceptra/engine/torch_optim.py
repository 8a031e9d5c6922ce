"""Any `torch.optim` optimizer, one instance per member, fed by a back end's gradient."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import LBFGS, Adam, AdamW, Optimizer

from lightning_perceptra.arrays import Array
from lightning_perceptra.engine.batches import scramble
from lightning_perceptra.engine.members import Settings
from lightning_perceptra.engine.problem import Backend, Problem, State, clipped, gradient_of
from lightning_perceptra.errors import PerceptraError, check_choice
from lightning_perceptra.random_state import fork_global_generators
from lightning_perceptra.signatures import get_signature

# One update is one iteration. The stock tolerances would stop it at a loss of about 1e-9.
LBFGS_SETTINGS: dict[str, Any] = {
    "max_iter": 1,
    "max_eval": 26,
    "history_size": 10,
    "line_search_fn": "strong_wolfe",
    "tolerance_grad": 0.0,
    "tolerance_change": 1e-30,
}
_CONSTRUCTOR_STEP = 2**32 - 1  # seeds the constructor, and is no update's number
_Gradient = Callable[[Tensor], tuple[float, Tensor]]  # maps weights to the loss and its gradient


@dataclass(frozen=True)
class ClassBehavior:
    """What a `torch.optim` class does, as `probe_class` observes it.

    Attributes:
        matrices_only: It rejects vectors, so Adam trains the biases.
        decoupled: Its `weight_decay` is not a penalty in the gradient, so it is given λ itself.
        reads_group_decay: It honours each parameter group's `weight_decay`.
    """

    matrices_only: bool = False
    decoupled: bool = False
    reads_group_decay: bool = True


def given(settings: Settings) -> dict[str, Any]:
    """What the settings ask of the optimizer."""
    values = {"lr": settings.lr, "momentum": settings.momentum, "eps": settings.eps}
    named = values | {"betas": settings.betas and tuple(settings.betas)}
    return {k: v for k, v in named.items() if v is not None} | dict(settings.options)


def _build(
    kind: type[Optimizer],
    penalized: list[Tensor],
    unpenalized: list[Tensor],
    weight_decay: float,
    settings: Settings,
) -> tuple[Optimizer, dict[str, Any]]:
    """An instance and its arguments' values. What the settings leave open keeps its default.

    The instance applies `weight_decay` to the `penalized` tensors, and none to the others.
    """
    parameters = list(get_signature(kind).parameters.values())[1:]
    named = {p.name: p.default for p in parameters if p.kind != p.VAR_KEYWORD}
    forwards = len(named) < len(parameters)  # it has **kwargs
    accepted = {*named, *(given(settings) if forwards else ())}
    for key in settings.options:
        check_choice(f"option of {kind.__name__}", key, sorted(accepted - {"weight_decay"}))
    arguments: dict[str, Any] = dict(LBFGS_SETTINGS) if issubclass(kind, LBFGS) else {}
    arguments |= {key: value for key, value in given(settings).items() if key in accepted}
    construct: Callable[..., Optimizer] = kind
    inherited = construct(penalized + unpenalized, **arguments).defaults if forwards else {}
    if "weight_decay" in named or inherited.get("weight_decay"):
        arguments["weight_decay"] = weight_decay
    optimizer = construct(_group_parameters(penalized, unpenalized), **arguments)
    if weight_decay and "weight_decay" not in arguments:
        for group in optimizer.param_groups[:1] if unpenalized else optimizer.param_groups:
            group["weight_decay"] = weight_decay
    values = {name: arguments.get(name, default) for name, default in named.items()}
    return optimizer, (optimizer.defaults if forwards else {}) | values


def _group_parameters(
    penalized: list[Tensor], unpenalized: list[Tensor]
) -> list[Tensor] | list[dict[str, Any]]:
    """An optimizer's `params` argument, which is a plain list unless two groups are needed."""
    if not unpenalized:
        return penalized
    exempt_group: dict[str, Any] = {"params": unpenalized, "weight_decay": 0.0}
    return [{"params": penalized}, exempt_group]


def _trained(problem: Problem, flat: torch.Tensor, as_linear: bool) -> list[torch.Tensor]:
    """Views of the parameters that train: as `torch.nn.Linear` holds them, or else contiguous."""
    shape, views = problem.architecture, []
    for layer, matrix in enumerate(shape.matrices(flat)):
        if layer not in problem.frozen:
            views += [matrix[:-1].T if as_linear else matrix[:-1], matrix[-1]][
                : 1 + shape.has_bias(layer)
            ]
    return views + [shape.skip_weights(flat)[None]] * shape.skip


class TorchMember:
    """One member under a `torch.optim` optimizer, which sees each layer's weight and bias as
    `torch.nn.Linear` would hold them.

    The global random generators are seeded from `seed` for the constructor, and from `seed` and the
    update's number for each step.

    Attributes:
        optimizers: The instance of `kind`, and then Adam for the biases if it takes only matrices.
        values: The arguments of its constructor, with defaults filled in.
    """

    def __init__(
        self,
        kind: type[Optimizer],
        settings: Settings,
        problem: Problem,
        traits: Tensor,
        behavior: ClassBehavior,
        seed: int,
    ) -> None:
        self._kind, self._settings, self._problem, self._seed = kind, settings, problem, seed
        self._penalised, self._scale, self._trained = traits
        self._penalty = 0.0 if behavior.decoupled else settings.weight_decay
        self._flat, self._grad = torch.zeros_like(self._scale), torch.zeros_like(self._scale)
        self._known: tuple[torch.Tensor, float, float] | None = None
        as_linear = not issubclass(kind, LBFGS)  # which cannot take a transposed gradient
        both = (_trained(problem, flat, as_linear) for flat in (self._flat, self._grad))
        views = list(zip(*both, strict=True))
        if issubclass(kind, LBFGS) and problem.trains_everything:  # it sees one vector either way
            views = [(self._flat, self._grad)]
        for p, g in views:
            p.grad = g
        self._views = views
        with self._fork_generators() as seed_generators:
            seed_generators(scramble(seed, _CONSTRUCTOR_STEP))
            self.optimizers, self.values = self._build_optimizers(behavior)
        self.lr = float(self.optimizers[0].defaults.get("lr", np.nan))

    @property
    def dtype(self) -> torch.dtype:
        return self._problem.dtype

    @property
    def has_weight_decay(self) -> bool:
        return "weight_decay" in self.values or "weight_decay" in self.optimizers[0].defaults

    def _build_optimizers(self, behavior: ClassBehavior) -> tuple[list[Optimizer], dict[str, Any]]:
        name, tensors, biases = self._kind.__name__, [p for p, _ in self._views], []
        if behavior.matrices_only:
            biases = [p for p in tensors if p.ndim == 1]
            tensors = [p for p in tensors if p.ndim == 2]
        weight_decay = self._settings.weight_decay if behavior.decoupled else 0.0
        penalized, unpenalized, main_decay = self._partition(tensors, weight_decay)
        if unpenalized and not behavior.reads_group_decay:
            raise PerceptraError(
                f"weight_decay={weight_decay:g} must not apply to every parameter, and {name} does "
                "not honour a parameter group's weight_decay: make its step loop over "
                'self.param_groups and read group["weight_decay"].'
            )
        try:
            main, values = _build(self._kind, penalized, unpenalized, main_decay, self._settings)
        except (TypeError, ValueError) as error:
            raise PerceptraError(f"Cannot build {name}: {error}") from error
        if not biases:
            return [main], values
        penalized, unpenalized, bias_decay = self._partition(biases, weight_decay)
        companion = (AdamW if bias_decay else Adam)(
            _group_parameters(penalized, unpenalized), main.defaults["lr"], weight_decay=bias_decay
        )
        return [main, companion], values

    def _partition(
        self, tensors: list[Tensor], weight_decay: float
    ) -> tuple[list[Tensor], list[Tensor], float]:
        """The tensors to decay, the others, and the decay. With no decay, all are in the first."""
        penalized: list[Tensor] = []
        unpenalized: list[Tensor] = []
        if weight_decay:
            for tensor in tensors:
                is_penalized = self._penalised[int(tensor.storage_offset())]
                (penalized if is_penalized else unpenalized).append(tensor)
        if not penalized:
            return tensors, [], 0.0
        return penalized, unpenalized, weight_decay

    def _fork_generators(self) -> AbstractContextManager[Callable[[int], None]]:
        if self._kind.__module__.startswith("torch.optim"):  # these draw no random numbers
            return nullcontext(lambda seed: None)
        return fork_global_generators(self._problem.device)

    def advance(
        self, backend: Backend, state: State, row: int, seed: int, start: int, factors: Array
    ) -> None:
        """Make an update for each of the `factors` on lr, as `Backend.advance` does."""
        if state.diverged[row]:
            return

        def compute_gradient(weights: Tensor, step: int) -> tuple[float, Tensor]:
            return gradient_of(backend, weights, seed, step, row)

        limit = float(state.limits[row])
        update_count, loss = self.train(state.weights[row], compute_gradient, start, factors, limit)
        if update_count < len(factors):
            state.diverged[row] = True
        state.steps[row] += update_count
        state.losses[row] = loss

    def train(
        self,
        weights: Tensor,
        compute_gradient: Callable[..., tuple[float, Tensor]],
        start: int,
        factors: Array,
        limit: float,
    ) -> tuple[int, float]:
        """Update `weights` [size] in place, until the loss is not at or below `limit`.

        Args:
            weights: The member's parameters after `start` updates.
            compute_gradient: Maps `weights` and `step` to the batch loss and its gradient.
            start: The number of updates made so far.
            factors: The factor on lr for each update to make.
            limit: The batch loss above which the member has diverged.

        Returns:
            The number of updates made, and the last batch loss.
        """
        torch.mul(weights, self._scale, out=self._flat)
        update_count, loss = 0, np.nan
        with self._fork_generators() as seed_generators:
            for step, factor in enumerate(factors, start):
                gradient = partial(compute_gradient, step=step)
                if not self._problem.full_batch:
                    self._known = None
                loss = self._evaluate(gradient)[0]
                if not loss <= limit:
                    break
                seed_generators(scramble(self._seed, step))
                self._step(gradient, float(factor))
                update_count += 1
        torch.div(self._flat, self._scale, out=weights)
        return update_count, loss

    def _step(self, gradient: _Gradient, lr_factor: float) -> None:
        if self._settings.schedule != "constant":
            for optimizer in self.optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = self.lr * lr_factor
        self.optimizers[0].step(partial(self._closure, gradient))
        for companion in self.optimizers[1:]:
            companion.step()
        if self._problem.mean_field:  # round as a pause here would
            self._flat.div_(self._scale).mul_(self._scale)

    def _closure(self, gradient: _Gradient) -> Any:
        return torch.tensor(self._evaluate(gradient)[1], dtype=torch.float64)

    def _evaluate(self, of: _Gradient) -> tuple[float, float]:
        """The batch loss and the objective, with the objective's gradient put in place."""
        if self._known is None or not torch.equal(self._known[0], self._flat):
            weights, decay = self._flat / self._scale, self._penalty
            loss, gradient = of(weights)
            objective = loss
            if decay:
                penalised = weights * self._penalised
                gradient = gradient.add_(penalised, alpha=decay)
                objective += decay / 2 * float(penalised.double().square().sum())
            self._gradient = gradient.div_(self._scale)
            if self._problem.clip:
                self._gradient = clipped(self._gradient * self._trained, *self._problem.clip)
            self._known = self._flat.clone(), loss, objective
        self._grad.copy_(self._gradient)  # an optimizer may have overwritten or dropped it
        for p, g in self._views:
            p.grad = g
        return self._known[1:]
