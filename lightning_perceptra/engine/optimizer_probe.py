"""Finds out what a `torch.optim` class does, by running it for a few updates on a quadratic."""

from dataclasses import replace

import numpy as np
import torch
from torch.optim import LBFGS, Optimizer

from lightning_perceptra.engine.members import Settings
from lightning_perceptra.engine.problem import Problem
from lightning_perceptra.engine.torch_optim import ClassBehavior, TorchMember, given
from lightning_perceptra.signatures import get_signature

_UPDATE_COUNT = 8  # RAdam is not adaptive before its sixth update
_LR = 0.01  # large enough that rounding hides no decay
_WEIGHT_DECAY = 2**-4  # λp is exact, so a coupled class gives the same bits as the penalty
_RELATIVE_TOLERANCE = 1e-4  # of the decay's effect
_ROUNDING_ULPS = 64


def get_probe_settings(optimizer_class: type[Optimizer], settings: Settings) -> Settings:
    """`settings` with the probe's learning rate, a constant schedule and no weight decay."""
    options = {name: value for name, value in settings.options.items() if name != "lr"}
    takes_lr = "lr" in get_signature(optimizer_class).parameters or "lr" in given(settings)
    lr = _LR if takes_lr else None
    return replace(settings, lr=lr, options=options, schedule="constant", weight_decay=0)


@torch.no_grad()
def probe_class(
    optimizer_class: type[Optimizer], settings: Settings, problem: Problem
) -> ClassBehavior:
    """Determine how a member must use `optimizer_class`.

    Args:
        optimizer_class: The class.
        settings: From `get_probe_settings`.
        problem: Gives the parameters' shapes, dtype and device. Its samples are not used.

    Returns:
        What the class did.

    Raises:
        Exception: Whatever the class raises, if it cannot make one update even on matrices alone.
    """
    if issubclass(optimizer_class, LBFGS):
        return ClassBehavior()
    probe = _Probe(optimizer_class, settings, replace(problem, clip=None, mean_field=False))
    behavior = ClassBehavior()
    try:
        has_weight_decay = probe.check_first_update(behavior)
    except Exception:  # classes reject vectors with any exception, in the constructor or in step
        behavior = ClassBehavior(matrices_only=True)
        has_weight_decay = probe.check_first_update(behavior)
    if not has_weight_decay or not probe.is_decay_decoupled(behavior):
        return behavior
    behavior = replace(behavior, decoupled=True)
    return replace(behavior, reads_group_decay=probe.is_group_decay_read(behavior))


class _Probe:
    """Trains members of one class on ½|p − target|², all from the same random start."""

    def __init__(
        self, optimizer_class: type[Optimizer], settings: Settings, problem: Problem
    ) -> None:
        self._class, self._settings, self._problem = optimizer_class, settings, problem
        points = np.random.default_rng(0).standard_normal((2, problem.architecture.size))
        self._start, self._target = torch.tensor(points, device=problem.device)

    def check_first_update(self, behavior: ClassBehavior) -> bool:
        """Make one update, and return whether the class has a `weight_decay`."""
        member = self._build_member(behavior, 0, self._problem.dtype)
        self._train(member, 1)
        return member.has_weight_decay

    def is_decay_decoupled(self, behavior: ClassBehavior) -> bool:
        """Whether `weight_decay=λ` has an effect, other than that of adding λp to the gradient."""
        # A class that supports only float32 fails in float64.
        for dtype in dict.fromkeys([torch.float64, self._problem.dtype]):
            try:
                return self._compare_decays(behavior, dtype)
            except Exception:
                continue
        return False  # it rejects a weight_decay above 0

    def _compare_decays(self, behavior: ClassBehavior, dtype: torch.dtype) -> bool:
        def train_with(decoupled: bool, weight_decay: float) -> torch.Tensor:
            variant = replace(behavior, decoupled=decoupled)
            member = self._build_member(variant, weight_decay, dtype, penalizes_all=True)
            weights = self._train(member, _UPDATE_COUNT)
            if behavior.matrices_only:  # the vectors are not this class's
                for matrix in self._problem.architecture.matrices(weights):
                    matrix[-1] = 0
            return weights

        undecayed = train_with(False, 0)
        penalized = train_with(False, _WEIGHT_DECAY)
        decayed = train_with(True, _WEIGHT_DECAY)
        rounding = _ROUNDING_ULPS * torch.finfo(dtype).eps * float(undecayed.norm())
        effect = float((decayed - undecayed).norm())
        difference = float((decayed - penalized).norm())
        return effect > rounding and difference > rounding + _RELATIVE_TOLERANCE * effect

    def is_group_decay_read(self, behavior: ClassBehavior) -> bool:
        """Whether a second parameter group with `weight_decay=0` trains, and does not decay."""
        dtype = self._problem.dtype
        is_unpenalized = self._problem.trait_vectors()[0] == 0

        def train_with(weight_decay: float) -> torch.Tensor:
            return self._train(self._build_member(behavior, weight_decay, dtype), 1)[is_unpenalized]

        try:
            weak, strong = train_with(_WEIGHT_DECAY / 16), train_with(_WEIGHT_DECAY)
        except Exception:  # it takes only a list of tensors
            return False
        start = self._start.to(dtype)[is_unpenalized]
        is_skipped = torch.equal(weak, start) and not torch.equal(train_with(0), start)
        return torch.equal(weak, strong) and not is_skipped

    def _build_member(
        self,
        behavior: ClassBehavior,
        weight_decay: float,
        dtype: torch.dtype,
        penalizes_all: bool = False,
    ) -> TorchMember:
        problem = replace(self._problem, dtype=dtype)
        traits = problem.trait_vectors()
        if penalizes_all:
            traits[0] = 1
        settings = replace(self._settings, weight_decay=weight_decay)
        return TorchMember(self._class, settings, problem, traits, behavior, seed=0)

    def _train(self, member: TorchMember, update_count: int) -> torch.Tensor:
        def compute_gradient(weights: torch.Tensor, step: int) -> tuple[float, torch.Tensor]:
            gradient = weights - self._target.to(weights.dtype)
            return float(gradient.double().square().sum()) / 2, gradient

        weights: torch.Tensor = self._start.to(member.dtype, copy=True)
        member.train(weights, compute_gradient, 0, np.ones(update_count), np.inf)
        return weights
