"""The Gaussian's constants against reference values, and its ridge function against mpmath."""

import mpmath
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import beta, roots_hermite

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.theory import gaussian


def kummer(a, b, s):
    """₁F₁(a; b; −πs²), through Kummer's transformation."""
    x = mpmath.pi * mpmath.mpf(s) ** 2
    return mpmath.exp(-x) * mpmath.hyp1f1(b - a, b, x)


@pytest.mark.parametrize(
    ("dim", "constant", "seminorm"),
    [
        (1, 2, 6.08138760427),
        (2, np.pi, 11.9530124488),
        (3, 4, 17.5966906615),
        (5, 16 / 3, 28.9353187922),
        (10, 7.73126317094, 57.2407989684),
        (31, 13.844236602, 176.057234242),
    ],
)
def test_reference_values(dim, constant, seminorm):
    assert gaussian.barron_constant(dim) == pytest.approx(constant, rel=1e-10)
    assert gaussian.seminorm(dim) == pytest.approx(seminorm, rel=1e-11)


@pytest.mark.parametrize("dim", [1, 2, 3, 4, 12, 31, 40, 42, 100, 301, 700, gaussian.MAX_DIM])
def test_the_ridge_matches_mpmath(dim):
    s = np.append(np.linspace(-1, 7, 33), [6.0001, 30])
    values = [float(kummer(dim / 2, 0.5, t)) for t in s]
    slopes = [-2 * np.pi * dim * t * float(kummer(dim / 2 + 1, 1.5, t)) for t in s]
    assert gaussian.ridge(dim, s) == pytest.approx(values, abs=1e-12)
    assert gaussian.ridge_slope(dim, s) == pytest.approx(slopes, abs=1e-11)


@pytest.mark.parametrize("dim", [2, 3, 10, 300])
def test_the_gaussian_is_the_mean_of_its_ridge(dim):
    def weighted(angle):
        return gaussian.ridge(dim, 0.7 * np.sin(angle)) * np.cos(angle) ** (dim - 2)

    mean = 2 * quad(weighted, 0, np.pi / 2)[0] / beta(0.5, (dim - 1) / 2)
    assert mean == pytest.approx(np.exp(-np.pi * 0.49))


@pytest.mark.parametrize("dim", [1, 7, 301])
def test_odd_inflections_are_hermite_zeros(dim):
    zeros = roots_hermite(dim + 1)[0] / np.sqrt(np.pi)
    assert gaussian.inflections(dim) == pytest.approx(zeros[zeros > 0], rel=1e-10)


@pytest.mark.parametrize("dim", [2, 10, 300])
def test_even_inflections_are_all_the_sign_changes(dim):
    zeros = gaussian.inflections(dim)
    s = np.append(np.outer(zeros, [1 - 1e-10, 1 + 1e-10]), 3 * zeros[-1])
    signs = [mpmath.sign(kummer(dim / 2 + 1, 0.5, t)) for t in s]
    assert signs == [(-1) ** ((i + 1) // 2) for i in range(len(s))]


def test_the_size_limit():
    with pytest.raises(PerceptraError, match="2,000"):
        gaussian.seminorm(gaussian.MAX_DIM + 1)
