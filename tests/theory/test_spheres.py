"""Means and spreads on spheres against the incomplete beta function and Monte Carlo."""

import numpy as np
import pytest
from scipy.special import beta, betainc

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.theory.perceptron import Perceptron
from lightning_perceptra.theory.spheres import (
    mirror_asymmetry,
    neuron_mean,
    radial_mean,
    radial_std,
)

RADII = np.array([0, 0.3, 1, 5])


def population(dim, width=20):
    rng = np.random.default_rng(dim)
    w, (b, a) = rng.normal(size=(3, width, dim)), rng.normal(size=(2, 3, width))
    w[:, 0], b[:, 1], w[:, 2], b[:, 2] = 0, 0, 0, 0
    return Perceptron(w, b, a, rng.normal(size=3))


@pytest.mark.parametrize("dim", [2, 3, 4, 5, 30, 31, 1000, 1001])
def test_a_neurons_mean_matches_the_incomplete_beta_function(dim):
    bias, half = np.linspace(-3, 3, 601), (dim - 1) / 2
    s = np.clip(bias / 2, -1, 1)
    expected = bias * betainc(half, half, (1 + s) / 2) + (1 - s**2) ** half / half / beta(half, 0.5)
    assert neuron_mean(dim, 2.0, bias) == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize("dim", [2, 3, 16])
def test_mean_and_spread_match_monte_carlo(dim):
    net, units = population(dim), np.random.default_rng(1).normal(size=(20_000, dim))
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    values = np.stack([net(r * units) for r in RADII], axis=1)
    error = np.abs(radial_mean(net, RADII) - values.mean(-1))
    assert (error <= 4 * values.std(-1) / np.sqrt(len(units)) + 1e-12).all()
    assert radial_std(net, RADII, 20_000) == pytest.approx(values.std(-1), rel=0.03, abs=1e-12)
    assert radial_std(net, RADII) == pytest.approx(values.std(-1), rel=0.2, abs=1e-12)


def test_a_sphere_on_the_line_is_two_points():
    net = population(1, width=9000)
    right, left = net(RADII), net(-RADII)
    assert radial_mean(net, RADII) == pytest.approx((right + left) / 2)
    assert radial_std(net, RADII) == pytest.approx(np.abs(right - left) / 2, abs=1e-10)


@pytest.mark.parametrize("measure", [radial_mean, radial_std])
def test_members_are_independent(measure):
    net = population(4)
    net.w[0, 5, 0] = np.inf
    together = measure(net, RADII)
    assert np.isnan(together[0]).all()
    assert (together[1:] == [measure(net[1], RADII), measure(net[2], RADII)]).all()
    with pytest.raises(PerceptraError, match="radii"):
        measure(net, [-1])


def test_mirror_asymmetry_is_the_size_of_the_odd_part():
    def f(x):
        return np.stack([np.abs(x - 0.5), (x - 0.5) ** 2 + 3 * (x - 0.5)])

    assert mirror_asymmetry(f, [1.5, 7.5], centre=0.5) == pytest.approx([0, 15])
