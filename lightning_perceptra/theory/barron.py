"""Targets with a known Fourier side: the Gaussian, and mixtures of its shifts and dilations."""

import math
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lightning_perceptra.arrays import Array, as_points
from lightning_perceptra.errors import PerceptraError, check_count
from lightning_perceptra.theory import gaussian
from lightning_perceptra.theory.measures import SignedMeasure

MAX_TERMS = 256

Terms = tuple[tuple[float, float, float], ...]  # each Gaussian's weight, dilation and offset


class Quantity(NamedTuple):
    """A number that is exact, or else an upper bound."""

    value: float
    exact: bool

    def __str__(self) -> str:
        return f"{'' if self.exact else '≤ '}{self.value:.8g}"


class Part(NamedTuple):
    """The Gaussians of a mixture that share a `centre` [d], as a measure on one variable."""

    centre: Array
    measure: SignedMeasure


class GaussianMixture:
    """f(x) = Σ_k α_k exp(−π t_k² |x − s_k|²).

    Args:
        dim: d.
        weights: α, of either sign, [K].
        shifts: s, [K, d]. By default 0.
        dilations: t > 0, [K]. By default 1.
    """

    def __init__(
        self,
        dim: int,
        weights: ArrayLike = (1,),
        shifts: ArrayLike | None = None,
        dilations: ArrayLike | None = None,
    ) -> None:
        self.dim = check_count("dim", dim, high=gaussian.MAX_DIM)
        count = check_count(
            "The number of weights", np.size(np.array(weights, object)), 1, MAX_TERMS
        )
        self.weights = _numbers("weights", weights, 1, (count,))
        self.shifts = _numbers("shifts", shifts, 0, (count, self.dim))
        self.dilations = _numbers("dilations", dilations, 1, (count,))
        if (self.dilations <= 0).any():
            raise PerceptraError(f"dilations is {dilations!r}: give numbers > 0.")

    def __call__(self, x: Array) -> Array:
        """The values [n] at the inputs [n, d]."""
        points = as_points(x, self.dim)
        values = np.zeros(len(points))
        for weight, shift, t in zip(self.weights, self.shifts, self.dilations, strict=True):
            values += weight * np.exp(-np.pi * t**2 * ((points - shift) ** 2).sum(axis=1))
        return values

    @property
    def barron_constant(self) -> Quantity:
        """C_f = 2π ∫ |ω| |f̂(ω)| dω: exact with one centre, or else the sum over the centres."""
        return _total(self.spectrum)

    @property
    def seminorm(self) -> Quantity:
        """[f]: exact with one centre or one input, or else the sum over the centres."""
        return _total(self.curvature)

    @cached_property
    def spectrum(self) -> list[Part]:
        """For each centre, 2π |ω| f̂(ω) dω as a measure on |ω|, with that centre moved to 0."""
        return [Part(centre, _spectrum(self.dim, terms)) for centre, terms in self._concentric()]

    @cached_property
    def curvature(self) -> list[Part]:
        """For each centre, g″(s) ds, where the part is the mean of g(ν·(x − centre)) over unit ν.

        In one dimension there is one part, f″(s) ds.
        """
        if self.dim == 1:
            terms = tuple(zip(self.weights, self.dilations, self.shifts[:, 0], strict=True))
            return [Part(np.zeros(1), _curvature(1, terms))]
        return [Part(centre, _curvature(self.dim, terms)) for centre, terms in self._concentric()]

    def _concentric(self) -> list[tuple[Array, Terms]]:
        groups: dict[tuple[float, ...], Terms] = {}
        for weight, shift, t in zip(self.weights, self.shifts, self.dilations, strict=True):
            groups[tuple(shift)] = (*groups.get(tuple(shift), ()), (weight, t, 0.0))
        return [(np.array(centre), terms) for centre, terms in groups.items()]


def _total(parts: list[Part]) -> Quantity:
    masses = [part.measure.mass for part in parts if part.measure.mass]
    return Quantity(math.fsum(masses), len(masses) <= 1)


@lru_cache(maxsize=MAX_TERMS)
def _spectrum(dim: int, terms: Terms) -> SignedMeasure:
    """For one Gaussian, π|ω|²/t² follows a gamma law of shape (d + 1)/2, with mass α t C."""
    from scipy.special import gammainc

    constant = gaussian.barron_constant(dim)

    def antiderivative(r: Array) -> Array:
        shares = [a * t * gammainc((dim + 1) / 2, np.pi * (r / t) ** 2) for a, t, _ in terms]
        return np.asarray(constant * np.sum(shares, axis=0))

    peak = math.sqrt(dim / (2 * np.pi))
    radii = np.linspace(max(0, peak - 4), peak + 4, 4001)
    return SignedMeasure.of(antiderivative, _cover(radii, [(1 / t, 0) for _, t, _ in terms]))


@lru_cache(maxsize=MAX_TERMS)
def _curvature(dim: int, terms: Terms) -> SignedMeasure:
    def antiderivative(s: Array) -> Array:
        return np.asarray(sum(a * t * gaussian.ridge_slope(dim, t * (s - c)) for a, t, c in terms))

    # g oscillates with a period of about √(2π/d), and has an algebraic tail when d is even.
    core = np.linspace(0, 5, 2000 + 400 * math.isqrt(dim))
    half = np.r_[core, np.geomspace(5, 1e4, 800)] if dim % 2 == 0 else core
    return SignedMeasure.of(antiderivative, _cover(np.r_[-half, half], [t[1:] for t in terms]))


def _cover(grid: Array, frames: list[tuple[float, float]]) -> Array:
    """grid / t + c for each frame (t, c), without the points that a finer frame makes needless."""
    points = np.empty(0)
    for t, c in sorted(set(frames), reverse=True):
        own = np.unique(grid / t + c)
        gaps = np.diff(np.r_[-np.inf, points, np.inf])[np.searchsorted(points, own)]
        points = np.union1d(points, own[gaps > 1.5 * np.gradient(own)])
    return points


def _numbers(name: str, values: ArrayLike | None, default: float, shape: tuple[int, ...]) -> Array:
    """A read-only array of `shape`, whose axes of length 1 the caller may leave out."""
    try:
        array = np.array(np.full(shape, default) if values is None else values, dtype=np.float64)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.squeeze().shape != tuple(n for n in shape if n > 1) or not np.isfinite(array).all():
        raise PerceptraError(
            f"Cannot use these {name}: give finite numbers of shape {list(shape)}."
        )
    array.flags.writeable = False
    return array.reshape(shape)
