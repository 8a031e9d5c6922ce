"""The catalogue's functions for how training gets there. Each maps `MetricInputs` to values [P].

Derivatives and distances are in the parameters θ that the optimizer moves: those of the frozen
layers are left out, and under the mean-field parametrisation they are its own.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.metrics.members import Context, MetricInputs, Parameters
from lightning_perceptra.metrics.optima import MetricUnavailableError, require
from lightning_perceptra.networks.derivatives import (
    Hessian,
    Linearization,
    member_blocks,
    row_blocks,
)
from lightning_perceptra.solvers.blas import one_blas_thread
from lightning_perceptra.theory import neurons
from lightning_perceptra.theory.lanczos import largest_eigenvalues

KERNEL_POINTS = 256  # on which two kernels are compared
MAX_KERNEL_POINTS = 2000  # for the prediction, which costs their cube
_CONDITION = 1e11  # of the kernel, up to which its inverse keeps five digits


def _parameters(context: Context) -> Parameters:
    assert context.parameters is not None
    return context.parameters


def _starts(context: Context) -> Any:
    start = _parameters(context).start
    assert start is not None
    return start()


def _start(m: MetricInputs) -> Array:
    return np.asarray(_starts(m.context)[m.rows], np.float64)


@one_blas_thread()
def sharpness(m: MetricInputs) -> Array:
    """The largest eigenvalue of the Hessian of the training loss."""
    own, (x, y) = _parameters(m.context), m.context.samples["train"]
    guess = np.random.default_rng(0).standard_normal(own.shape.size) * (own.factors > 0)

    def of_block(p: Array) -> Array:
        hessian = Hessian(own.shape, p, x, y, m.context.loss)
        return largest_eigenvalues(
            lambda v: own.factors * (hessian @ (own.factors * v)), np.tile(guess, (len(p), 1))
        )

    blocks = member_blocks(own.shape, len(m), len(x))
    values = np.concatenate([of_block(m.flat[block]) for block in blocks])
    for index in np.flatnonzero(np.isnan(values)).tolist():
        m.reasons[index] = "the Hessian is not finite, or its eigenvalue did not converge"
    return values


def weight_distance(m: MetricInputs) -> Array:
    """|θ − θ₀| / |θ₀|."""
    factors = _parameters(m.context).factors
    scales, start = np.where(factors > 0, 1 / factors, 0), _start(m)
    return _relative(scales * (m.flat - start), scales * start)


@one_blas_thread()
def kernel_distance(m: MetricInputs) -> Array:
    """|K − K₀| / |K₀| in the Frobenius norm."""
    own, x, start, found = _parameters(m.context), m.context.x, _start(m), []
    if len(x) > KERNEL_POINTS:
        x = x[np.random.default_rng(0).choice(len(x), KERNEL_POINTS, replace=False)]
    for block in member_blocks(own.shape, len(m), len(x)):
        now, then = (
            Linearization(own.shape, p[block], x).kernel(own.factors) for p in (m.flat, start)
        )
        found.append(_relative(*(k.reshape(len(k), -1) for k in (now - then, then))))
    return np.concatenate(found)


def _relative(change: Array, base: Array) -> Array:
    size = np.linalg.norm(base, axis=1)
    return np.where(size > 0, np.linalg.norm(change, axis=1) / size, np.nan)


@one_blas_thread()
def lazy_prediction(context: Context, start: Array, x: Array) -> Array:
    """f₀(x) + K₀(x, X) K₀(X, X)⁺ (y − f₀(X)), [len(x)], for one member's `start` [size].

    Gradient descent on the linearised network ends there. K₀ is often singular, as when no kink
    lies among three inputs in a row, and the fit is then that of least squares.
    """
    own, (points, y), p = _parameters(context), context.samples["train"], start[None]
    train = Linearization(own.shape, p, points)
    kernel = train.kernel(own.factors)[0]
    require(np.isfinite(kernel).all(), "the tangent kernel overflows float64")
    values, vectors = np.linalg.eigh(kernel)
    kept = values > values[-1] / _CONDITION
    # K₀ = J Jᵀ cannot tell a tiny eigenvalue from 0, but J itself has twice the digits.
    lost = own.factors * train.transpose_times(vectors[:, ~kept].sum(1)[None])
    require(
        (lost**2).sum() <= 1e-18 * values[-1],
        "the tangent kernel is too close to singular for float64: use fewer points",
    )
    pull = vectors[:, kept] @ ((y - train.outputs[0]) @ vectors[:, kept] / values[kept])
    step = own.factors**2 * train.transpose_times(pull[None])
    parts = (Linearization(own.shape, p, x[rows]) for rows in row_blocks(own.shape, len(x)))
    return np.concatenate([(part.outputs + part.jacobian_times(step))[0] for part in parts])


def lazy_outputs(
    contexts: Sequence[Context], points: Sequence[Array], rows: Any, applies: Any
) -> Array:
    """[rows, n] for some of a run's members, with `points` for each of its samples."""
    outputs, starts = np.full((len(rows), len(points[0])), np.nan), _starts(contexts[0])
    for index, row in enumerate(rows.tolist()):
        draw, start = row % len(contexts), np.asarray(starts[row], np.float64)
        try:
            if applies[row]:
                outputs[index] = lazy_prediction(contexts[draw], start, points[draw])
        except MetricUnavailableError as reason:
            raise PerceptraError(f"For member {row}, {reason}.") from reason
    return outputs


def _held_out(context: Context) -> Array:
    """The test inputs, or else points between random pairs of training inputs."""
    if "test" in context.samples:
        return context.samples["test"][0]
    rng = np.random.default_rng(0)
    first, second = context.x[rng.integers(len(context.x), size=(2, KERNEL_POINTS))]
    return np.asarray(first + rng.random((KERNEL_POINTS, 1)) * (second - first))


def _of_lazy(m: MetricInputs, formula: Any) -> Array:
    """`formula` of each member's index and its prediction on the held-out inputs."""
    known, starts, x = m.context.lazy_predictions, _start(m), _held_out(m.context)

    def of_member(index: int) -> Any:
        if (key := sha256(starts[index].tobytes()).digest()) not in known:  # groups share starts
            try:
                known[key] = lazy_prediction(m.context, starts[index], x)
            except MetricUnavailableError as reason:
                known[key] = str(reason)
        require(not isinstance(known[key], str), known[key])
        return formula(index, known[key])

    return m.each(of_member, m.decay == 0)


def lazy_gap(m: MetricInputs) -> Array:
    outputs = m.networks(_held_out(m.context))

    def gap(index: int, lazy: Array) -> Any:
        require(lazy.std() > 1e-6 * np.abs(lazy).max(), "the tangent kernel predicts a constant")
        return np.sqrt(np.mean((outputs[index] - lazy) ** 2)) / lazy.std()

    return _of_lazy(m, gap)


def lazy_test_loss(m: MetricInputs) -> Array:
    return _of_lazy(m, lambda _, lazy: m.context.loss(lazy, m.context.samples["test"][1]).mean())


@one_blas_thread()
def effective_neurons(m: MetricInputs) -> Array:
    return neurons.effective_neurons(m.networks.to_perceptron(), m.context.x)
