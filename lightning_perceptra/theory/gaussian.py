"""The Gaussian f(x) = exp(−π|x|²) as a Barron function and as an infinitely wide ReLU network.

f is the mean of g(ν·x) over unit vectors ν, with g(s) = ₁F₁(d/2; ½; −πs²). Since f is its own
Fourier transform, g(s) is also the mean of cos(2πs|ω|) for ω drawn from the density f.
"""

import math
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import check_count
from lightning_perceptra.theory.spheres import mean_positive_part

MAX_DIM = 2000
# Past this |s|, all that is left of g above 1e-20 is the algebraic tail of a low, even dimension.
_TAIL = 6.0


def barron_constant(dim: int) -> float:
    """C_f = 2π ∫|ω| |f̂(ω)| dω = 2√π Γ((d+1)/2) / Γ(d/2)."""
    return 1 / mean_positive_part(check_count("dim", dim, high=MAX_DIM))


def ridge(dim: int, s: ArrayLike) -> Array:
    """g(s), in the shape of s, to an absolute error of 1e-12."""
    return _ridge(dim, s, slope=False)


def ridge_slope(dim: int, s: ArrayLike) -> Array:
    """g′(s) = −2πds ₁F₁(d/2 + 1; 3/2; −πs²), in the shape of s, to an absolute error of 1e-11."""
    return _ridge(dim, s, slope=True)


def inflections(dim: int) -> Array:
    """The ⌊d/2⌋ + 1 zeros of g″ on s > 0, in increasing order."""
    return _inflections(check_count("dim", dim, high=MAX_DIM)).copy()


def seminorm(dim: int) -> float:
    """[f] = ∫_ℝ |g″|: the changes of g′ between its extrema, from g′(0) = 0 to g′(∞) = 0."""
    return float(2 * np.abs(np.diff(ridge_slope(dim, inflections(dim)), prepend=0, append=0)).sum())


def _ridge(dim: int, s: ArrayLike, slope: bool) -> Array:
    # SciPy's hyp1f1 serves in the tail only: nearer in, it loses every digit by d = 300.
    dim, points = check_count("dim", dim, high=MAX_DIM), np.asarray(s, dtype=np.float64)
    values, tail = np.zeros(points.shape), np.abs(points) > _TAIL
    near, total = points[~tail], np.zeros(np.count_nonzero(~tail))
    for k, weight in zip(*_frequencies(dim), strict=True):
        total += -weight * k * np.sin(k * near) if slope else weight * np.cos(k * near)
    values[~tail] = total
    tail = tail & (np.abs(points) < 1e100)
    if dim % 2 == 0 and dim <= 40 and tail.any():
        from scipy.special import hyp1f1

        far = points[tail]
        kummer = hyp1f1(dim / 2 + slope, 0.5 + slope, -np.pi * far**2)
        values[tail] = -2 * np.pi * dim * far * kummer if slope else kummer
    return values


@cache
def _frequencies(dim: int) -> tuple[Array, Array]:
    """Gauss–Legendre nodes and weights for 2π|ω|, where |ω| has density ∝ r^(d−1) exp(−πr²)."""
    peak = math.sqrt((dim - 1) / (2 * math.pi))
    low, high = max(0, peak - 3.7), peak + 3.7
    nodes, weights = np.polynomial.legendre.leggauss(160)
    r = low + (high - low) * (nodes + 1) / 2
    log_density = (dim - 1) * np.log(r / (peak or 1)) - np.pi * (r - peak) * (r + peak)
    weights = weights * np.exp(log_density)
    return 2 * np.pi * r, weights / weights.sum()


@cache
def _inflections(dim: int) -> Array:
    """Follow the phase of g″, which stays well scaled where g″ itself underflows.

    u = g″ exp(πs²/2) solves u″ + (k² − π²s²) u = 0 with k² = π(2d + 3). Its Prüfer angle,
    tan θ = k u/u′, starts at π/2, has θ′ = k − (πs sin θ)²/k, and is a multiple of π at a zero.
    """
    from scipy.integrate import solve_ivp

    k = math.sqrt(math.pi * (2 * dim + 3))
    angles = np.pi * np.arange(1, dim // 2 + 2)
    solution = solve_ivp(
        lambda angle, s: k / (k * k - (math.pi * s[0] * math.sin(angle)) ** 2),
        (np.pi / 2, angles[-1]),
        [0.0],
        method="DOP853",
        t_eval=angles,
        rtol=1e-13,
        atol=1e-15,
    )
    return np.asarray(solution.y[0])
