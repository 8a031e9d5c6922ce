"""The radial function of least seminorm with f(0) = 1 and f = 0 on |x| ≥ 1, in odd dimension."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike, NDArray

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import PerceptraError, check_count
from lightning_perceptra.theory.spheres import mean_positive_part, neuron_mean

MAX_DIM = 501
PROFILE_POINTS = 71  # the radii in the unit ball on which a profile is compared
STRETCH_RANGE = (0.25, 16.0)


@dataclass(frozen=True)
class OptimalBump:
    """f(x) is the mean of g(ν·x) over unit vectors ν, with g(s) = 1 + Σ_i μ_i σ(|s| − s_i).

    Attributes:
        dim: d = 2k + 1.
        knots: 0 = s_0 < … < s_{k+1} = 1.
        masses: μ_i, with Σ μ_i s_i = 1 and Σ μ_i s_i^{2j} = 0 for j = 0..k.
    """

    dim: int
    knots: Array
    masses: Array

    @property
    def seminorm(self) -> float:
        """[f] = 2 Σ|μ_i|."""
        return float(2 * np.abs(self.masses).sum())

    @property
    def lipschitz(self) -> float:
        """max|f′(r)|. The profile is steepest at the origin, where only s_0 counts."""
        return float(2 * mean_positive_part(self.dim) * abs(self.masses[0]))

    def ridge(self, s: ArrayLike) -> Array:
        """g(s), in the shape of s."""
        kinks = np.maximum(np.abs(np.asarray(s, dtype=np.float64))[..., None] - self.knots, 0)
        return np.asarray(1 + kinks @ self.masses)

    def profile(self, r: ArrayLike) -> Array:
        """f on the sphere of radius |r|, in the shape of r."""
        radii = np.abs(np.asarray(r, dtype=np.float64))
        values, inside = np.where(np.isnan(radii), np.nan, 0), radii < 1
        neurons = neuron_mean(self.dim, radii[inside][:, None], -self.knots)
        # f ≥ 0, but in its flat tail the sum cancels to rounding noise of either sign.
        values[inside] = np.maximum(1 + 2 * (neurons * self.masses).sum(-1), 0)
        return values


def optimal_bump(dim: int) -> OptimalBump:
    """The bump in an odd dimension up to `MAX_DIM`. Each is computed once."""
    dim = check_count("dim", dim, high=MAX_DIM)
    if dim % 2 == 0:
        raise PerceptraError(
            f"The optimal bump is known in odd dimensions only, and dim is {dim}: "
            f"use {dim - 1} or {dim + 1}."
        )
    return _remez(dim)


@cache
def _remez(dim: int) -> OptimalBump:
    """The knots are where the best even polynomial of degree d − 1 is furthest from s on [0, 1]."""
    count = dim // 2 + 2
    knots = np.sin(np.linspace(0, np.pi / 2, count))
    signs = (-1.0) ** np.arange(count)
    for _ in range(30):
        even = chebyshev.chebvander(knots, dim - 1)[:, ::2]
        error = np.zeros(dim + 1)  # s − p(s), in the Chebyshev basis
        error[::2] = -np.linalg.solve(np.column_stack([even, signs]), knots)[:-1]
        error[1] = 1
        roots = chebyshev.chebroots(chebyshev.chebder(error))
        extrema = np.sort(roots[(roots.imag == 0) & (roots.real > 0)].real)
        moved = np.abs(extrema - knots[1:-1]).max(initial=0)
        knots[1:-1] = extrema
        if moved < 1e-10:  # convergence is quadratic, so the new knots are right to rounding
            break
    else:
        raise ArithmeticError(f"The Remez exchange did not converge in dimension {dim}.")
    moments = np.vstack([knots, chebyshev.chebvander(knots, dim - 1)[:, ::2].T])
    masses = np.linalg.solve(moments, np.eye(count)[0])
    knots.flags.writeable = masses.flags.writeable = False
    return OptimalBump(dim, knots, masses)


class StretchFit(NamedTuple):
    """How far radial curves are from a profile f. Each array has one entry per curve.

    Attributes:
        raw_error: max_r |curve(r) − f(r)|.
        stretched_error: max_r |curve(r) − f(r/ρ)|.
        stretch: The ρ in `STRETCH_RANGE` with the least such error.
        on_edge: Whether ρ is an end of that range, so that the fit means little.
    """

    raw_error: Array
    stretched_error: Array
    stretch: Array
    on_edge: NDArray[np.bool_]


def fit_stretch(profile: Callable[[Array], Array], radii: Array, curves: Array) -> StretchFit:
    """Fit f(r/ρ) to each of `curves` [..., R], sampled at `radii` [R]. ρ is good to six digits.

    Where a range of ρ shares the largest error, the root mean square error decides. `profile` is
    called with vectors. A curve that is not finite gives NaN.
    """
    radii, curves = np.asarray(radii, dtype=np.float64), np.asarray(curves, dtype=np.float64)
    if not radii.size or curves.shape[-1:] != radii.shape:
        raise PerceptraError(
            f"curves has shape {curves.shape} and radii {radii.shape}: give [..., R] and [R]."
        )
    finite = np.isfinite(curves).all(-1)
    good = curves[finite]

    def misfit(octaves: Array) -> Array:
        distinct, index = np.unique(octaves, return_inverse=True)
        scaled = radii / 2 ** distinct[:, None]
        return np.asarray(np.abs(good - profile(scaled.ravel()).reshape(scaled.shape)[index]))

    def keep_better(octaves: Array) -> None:
        errors = misfit(octaves)
        with np.errstate(over="ignore"):
            cost = errors.max(-1) + 1e-6 * np.sqrt((errors**2).mean(-1))
        np.copyto(best, octaves, where=cost < least)
        np.minimum(least, cost, out=least)

    low, high = np.log2(STRETCH_RANGE)
    best, least, step = np.full(len(good), low), np.full(len(good), np.inf), 1 / 8
    for octave in np.arange(low, high + step, step):
        keep_better(np.array([octave]))
    while (step := step / 2) > 2**-21:
        for trial in np.clip([best - step, best + step], low, high):
            keep_better(trial)
    fit = np.full((*finite.shape, 3), np.nan)
    fit[finite] = np.column_stack([misfit(np.zeros(1)).max(-1), misfit(best).max(-1), 2**best])
    return StretchFit(fit[..., 0], fit[..., 1], fit[..., 2], np.isin(fit[..., 2], STRETCH_RANGE))
