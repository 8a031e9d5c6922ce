"""Compares the compiled Triton kernel with PyTorch on the device, before a fit relies on it.

The kernel never writes its gradient out, so the comparison is of one whole update: the batch loss,
the new weights and the rule's new states, for each layer's weights and biases separately.

No fixed tolerance suits every problem. Rounding can flip a ReLU, or the sign of a gradient near
zero, which a rule such as Adam turns into a full step. So the tolerance is measured by Monte Carlo
arithmetic: the reference update is repeated with injected errors that are several times larger than
rounding errors, and the kernel must be as close to the reference as those repetitions are.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lightning_perceptra.arrays import Array
from lightning_perceptra.engine.batched.backend import Batched
from lightning_perceptra.engine.problem import OptimizerGroup, Problem, State
from lightning_perceptra.engine.triton.backend import Triton
from lightning_perceptra.networks.architecture import Architecture

MEMBER_COUNT = 3
TRIAL_COUNT = 3  # a wrong kernel fails every trial, and an improbable rounding error only one
_DISPLACEMENT = 0.1  # of a trial's weights, relative to their layer's root mean square
_INJECTED_ULPS = 16
_TF32_INJECTED_ERROR = 2**-9
_SPREAD_FACTOR = 3
# Relative to the update. It covers long sums, whose rounding errors are not injected.
_RELATIVE_TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-3}
_EXACT_OPERATIONS = ("greater", "where")


class KernelMismatchError(RuntimeError):
    """The kernel's update differs from PyTorch's by more than rounding explains."""


class _PerturbedBatched(Batched):
    """The batched back end, with a relative error in the weights, the samples and traced code."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(replace(problem, tf32=False))
        self._operation_error = _INJECTED_ULPS * torch.finfo(problem.dtype).eps
        self._operand_error = _TF32_INJECTED_ERROR if problem.tf32 else self._operation_error
        self._generator = torch.Generator(problem.device)
        self._sign = 0
        self._operations = {
            name: operation if name in _EXACT_OPERATIONS else self._perturb_result(operation)
            for name, operation in self._operations.items()
        }

    def set_errors(self, sign: int, seed: int) -> None:
        """Inject the errors of `seed` for `sign` 1, their negatives for -1, and none for 0."""
        self._sign = sign
        self._generator.manual_seed(seed)

    def _perturb(self, values: Tensor, relative_error: float) -> Tensor:
        # The mean is not zero, because tensor cores truncate and such errors do not average out.
        errors = torch.empty_like(values).normal_(1, 1, generator=self._generator)
        return values * (1 + self._sign * relative_error * errors)

    def _perturb_result(self, operation: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda *operands: self._perturb(operation(*operands), self._operation_error)

    def _take(self, samples: Tensor, members: Tensor, rows: Tensor) -> Tensor:
        return self._perturb(super()._take(samples, members, rows), self._operand_error)

    def _backpropagate(
        self, p: Tensor, members: Tensor, seeds: Tensor, step: int | Tensor, backward: bool
    ) -> tuple[Tensor, Tensor]:
        perturbed = self._perturb(p, self._operand_error)
        return super()._backpropagate(perturbed, members, seeds, step, backward)


@torch.no_grad()
def verify_kernel(
    backend: Triton, state: State, cohort: OptimizerGroup, start: int, coefficients: Array
) -> None:
    """Compare one update of the kernel with PyTorch's, on copies of a few members of `cohort`.

    The arguments are those of `Backend.advance`, with `coefficients` [groups, 1, C]. Neither
    `state` nor a global random generator changes.

    Raises:
        KernelMismatchError: If the updates differ in every trial.
    """
    running = np.flatnonzero(~state.diverged.cpu().numpy()[cohort.rows])
    if not len(running):
        return
    chosen = running[np.linspace(0, len(running) - 1, min(MEMBER_COUNT, len(running))).astype(int)]
    copies = replace(
        cohort,
        rows=np.arange(len(chosen)),
        seeds=cohort.seeds[chosen],
        penalties=cohort.penalties[chosen],
        groups=cohort.groups[chosen],
    )
    problem, rows = backend.problem, cohort.rows[chosen].tolist()
    reference = _PerturbedBatched(problem)

    def compute_reference(initial: State, sign: int, seed: int) -> State:
        updated = _copy_rows(initial, list(range(len(rows))))
        reference.set_errors(sign, seed)
        reference.advance(updated, copies, start, coefficients)
        return updated

    for trial in range(TRIAL_COUNT):
        initial = _copy_rows(state, rows)
        initial.limits.fill_(torch.inf)
        initial.losses.zero_()
        _displace_weights(problem.architecture, initial.weights, trial)
        actual = _copy_rows(initial, list(range(len(rows))))
        backend.launch(actual, copies, start, coefficients, member_count=len(cohort.rows))
        expected = compute_reference(initial, 0, 0)
        perturbed = [compute_reference(initial, sign, seed) for seed in (1, 2) for sign in (1, -1)]
        mismatch = _find_mismatch(problem, initial, actual, expected, perturbed)
        if mismatch is None:
            return
    raise KernelMismatchError(f"its first update differs from PyTorch's in {mismatch}")


def _copy_rows(state: State, rows: list[int]) -> State:
    return State(*(tensor[rows] for tensor in vars(state).values()))


def _displace_weights(architecture: Architecture, weights: Tensor, seed: int) -> None:
    """Add noise to `weights` [members, size] in place.

    At a stationary point, a zero layer or an exact kink, a wrong gradient could go unnoticed.
    """
    generator = torch.Generator(weights.device).manual_seed(seed)
    layers = architecture.matrices(weights)
    if architecture.skip:
        layers.append(architecture.skip_weights(weights)[:, :, None])
    for layer in layers:
        scale = layer.square().mean((1, 2), keepdim=True).sqrt()
        scale = scale.where(scale > 0, layer.shape[1] ** -0.5)
        layer += _DISPLACEMENT * scale * torch.empty_like(layer).normal_(generator=generator)


def _compute_block_norms(architecture: Architecture, values: Tensor) -> dict[str, Tensor]:
    """The norms [...] of each block of `values` [..., size], by the block's name."""
    norms = {}
    for layer, matrix in enumerate(architecture.matrices(values), 1):
        norms[f"the weights of layer {layer}"] = matrix[..., :-1, :].flatten(-2).norm(dim=-1)
        norms[f"the biases of layer {layer}"] = matrix[..., -1, :].norm(dim=-1)
    if architecture.skip:
        norms["the skip"] = architecture.skip_weights(values).norm(dim=-1)
    return norms


def _concatenate_results(state: State) -> Tensor:
    """The weights and the rule's states, [members, 1 + states, size] in float64."""
    return torch.cat([state.weights[:, None], state.moments], 1).double()


def _find_mismatch(
    problem: Problem, initial: State, actual: State, expected: State, perturbed: list[State]
) -> str | None:
    """The name of the first block in which `actual` is outside the tolerance, or None."""
    references = [expected, *perturbed]
    has_finite_loss = torch.stack([state.losses for state in references]).isfinite().all(0)
    is_comparable = has_finite_loss[:, None, None]
    for state in references:
        is_comparable = is_comparable & _concatenate_results(state).isfinite()

    def compute_distances(state: State) -> dict[str, Tensor]:
        difference = _concatenate_results(state) - _concatenate_results(expected)
        distances = _compute_block_norms(problem.architecture, difference.where(is_comparable, 0))
        loss_distance = (state.losses - expected.losses).abs().where(has_finite_loss, 0)
        return {"the batch loss": loss_distance} | distances

    update_norms = compute_distances(initial)
    spreads = [compute_distances(state) for state in perturbed]
    for name, error in compute_distances(actual).items():
        tolerance = _SPREAD_FACTOR * torch.stack([spread[name] for spread in spreads]).amax(0)
        tolerance += _RELATIVE_TOLERANCE[problem.dtype] * update_norms[name]
        if not (error <= tolerance).all():
            return name
    return None
