"""Networks that fit exactly, at whatever cost: to finish a search, and to tell if any does."""

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.solvers.line import connect_the_dots
from lightning_perceptra.solvers.problem import REMEDY, PreprocessedData, PrimalSolution


def interpolating(
    design: PreprocessedData, fit: PrimalSolution, rng: np.random.Generator
) -> PrimalSolution:
    """The fit, plus neurons that take up its residuals."""
    if design.family.biases != "none":
        return design.fit(*_joined(fit, *_along_a_line(design, fit.residuals, rng)))
    pool = _spanning(design, rng)
    vectors, target = design.centred(design.outputs(pool)), design.centred(fit.residuals)
    a = np.asarray(np.linalg.lstsq(vectors.T, target, 1e-13)[0], np.float64)
    patched = design.fit(*_joined(fit, pool, a))
    if np.abs(patched.residuals).max() > 1e-7 * design.range:
        raise _impossible("interpolates the targets")
    return patched


def separating(
    design: PreprocessedData, fit: PrimalSolution, rng: np.random.Generator
) -> PrimalSolution:
    """The fit, plus neurons that bring every margin to 1."""
    short = np.maximum(1 - design.margins(fit), 0)
    if design.family.biases != "none":
        pool, a = _joined(fit, *_along_a_line(design, short * design.y, rng))
        outputs = design.y - fit.residuals + short * design.y
        return design.at_margin_1(design.fit(pool, a, outputs - a @ design.outputs(pool)))
    pool = _spanning(design, rng)
    found = separate(np.vstack([design.outputs(pool), design.free]) * design.y)
    if found is None:
        raise _impossible("separates the classes")
    return design.at_margin_1(
        design.fit(pool, found[: len(pool)], found[len(pool) :] @ design.free)
    )


def separate(vectors: Array) -> Array | None:
    """Coefficients with which the rows of `vectors` add up to at least 1 everywhere, if any do."""
    from scipy.optimize import linprog

    if not len(vectors):
        return None
    found = linprog(
        np.zeros(len(vectors)), -vectors.T, -np.ones(vectors.shape[1]), bounds=(None, None)
    )
    return found.x if found.success and (found.x @ vectors).min() > 0.5 else None


def shares_a_line(design: PreprocessedData) -> bool:
    """Whether two inputs lie on one line through the origin, or one is the origin. Only then can a
    network without biases be unable to fit.
    """
    lengths = np.linalg.norm(design.x, axis=1)
    along = np.abs(design.x @ np.random.default_rng(0).standard_normal(design.rank))
    return not lengths.all() or bool((np.diff(np.sort(along / lengths)) < 1e-12).any())


def _impossible(what: str) -> PerceptraError:
    return PerceptraError(
        f"No network without biases {what}, since f(tx) = t f(x) for t > 0 and f(x) − f(−x) is "
        f"linear: allow biases, or {REMEDY}."
    )


def _joined(fit: PrimalSolution, pool: Array, a: Array) -> tuple[Array, Array]:
    net = fit.network
    own = np.column_stack([net.w, net.b, np.ones(net.width)])
    return np.vstack([own, pool]), np.concatenate([net.a, a])


def _spanning(design: PreprocessedData, rng: np.random.Generator) -> Array:
    """Neurons that span all that networks without biases can compute on the points.

    That is a linear function plus an even one. Kinks through the points' shadows in a plane give
    the second, and pairs of opposite neurons the first.
    """
    w = np.eye(design.rank)
    if design.rank > 1:
        plane = rng.standard_normal((2, design.rank)) / design.extents
        shadows = design.x @ plane.T
        w = np.vstack([w, shadows[shadows.any(axis=1), ::-1] * [1, -1] @ plane])
    w = np.vstack([w, -w[: design.rank]])
    w /= np.linalg.norm(w, axis=1, keepdims=True)
    return np.column_stack([w, np.zeros(len(w)), np.ones(len(w))])


def _along_a_line(
    design: PreprocessedData, values: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """A pool and its weights that have these `values`, up to a constant if that is free."""
    x, patches = design.inputs, []
    directions = rng.standard_normal((16, x.shape[1])) / np.where(x.std(0), x.std(0), np.inf)
    for w in directions / np.linalg.norm(directions, axis=1, keepdims=True):
        z = (x - x[0]) @ w
        order = np.argsort(z)
        if np.diff(z[order]).all():
            patches.append((connect_the_dots(z[order], values[order]), w))
    if not patches:
        raise PerceptraError(
            f"Some inputs differ only by rounding error, so float64 cannot fit them: {REMEDY}."
        )
    line, w = min(patches, key=lambda option: np.abs(option[0].a).sum())
    # The constant is a neuron with w = 0, and relu(z) is (σ(z) + s σ(−z))/(1 − s²).
    w, s = np.vstack([line.w * w, 0 * w]), design.family.leak
    b, a = np.append(line.b, 1) - w @ x[0], np.append(line.a, line.c)
    pool, lengths = design.pool_of(np.vstack([w, -w]), np.concatenate([b, -b]))
    return pool, np.concatenate([a, s * a]) / (1 - s * s) * lengths
