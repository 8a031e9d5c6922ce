"""Gaussian mixtures, the networks sampled from their representations, and the bounds."""

from functools import partial

import numpy as np
import pytest

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.theory import bounds, gaussian
from lightning_perceptra.theory.barron import GaussianMixture
from lightning_perceptra.theory.bump import optimal_bump
from lightning_perceptra.theory.norms import weight_norm
from lightning_perceptra.theory.sampling import (
    sample_bump_network,
    sample_gaussian_network,
    sample_threshold_network,
)
from lightning_perceptra.theory.spheres import neuron_mean

TARGETS = {
    "line": partial(GaussianMixture, 1, [1, -0.7], [0.3, -0.4], [1, 2]),
    "ring": partial(GaussianMixture, 2, [1, -1], [[0.3, 0.1]] * 2, [0.8, 1.5]),
    "pair": partial(GaussianMixture, 3, [2, -1], [[0.4, 0, 0], [0, -0.3, 0.2]], [1, 0.6]),
    "high": partial(GaussianMixture, 100),
}


def ball(rng, n, dim):
    x = rng.normal(size=(n, dim))
    return x * rng.random((n, 1)) / np.linalg.norm(x, axis=1, keepdims=True)


def check_maurey(sample, x, values, bound, rng):
    """Draws have the mean f, and a squared error that falls as 1/width, below the bound."""
    scaled = []
    for width in (16, 256):
        errors = np.array([sample(width, rng)(x) - values for _ in range(300)])
        assert (np.abs(errors.mean(0)) < 4.5 * errors.std(0) / np.sqrt(300)).all()
        assert (errors**2).mean() <= bound(width)
        scaled.append(width * (errors**2).mean(1))
    assert abs(np.diff(np.mean(scaled, 1))) < 4 * np.sqrt(np.var(scaled, 1).sum() / 300)


@pytest.mark.parametrize("dim", [1, 2, 3, 10, 31, 100])
def test_a_shift_changes_nothing_and_a_dilation_scales(dim):
    f = GaussianMixture(dim, [-2], np.full(dim, 0.3), [1.5])
    assert f.barron_constant == (pytest.approx(3 * gaussian.barron_constant(dim), rel=1e-9), True)
    assert f.seminorm == (pytest.approx(3 * gaussian.seminorm(dim), rel=1e-9), True)
    assert f(np.full((1, dim), 0.4)) == pytest.approx(-2 * np.exp(-np.pi * 0.0225 * dim))


@pytest.mark.parametrize("shifts", [[0.2, 0.2, 0.2], [0.5, -0.4, 0]])
def test_constants_on_the_line_match_differences_and_the_fft(shifts):
    f = GaussianMixture(1, [1, -0.8, 0.3], shifts, [1, 2, 5])
    x, step = np.linspace(-200, 200, 2**19, retstep=True)
    values = f(x)
    assert f.seminorm == (pytest.approx(np.abs(np.diff(values, 2)).sum() / step, rel=1e-4), True)
    constant = 4 * np.pi * np.fft.rfftfreq(len(x), step) @ np.abs(np.fft.rfft(values)) / len(x)
    if len(set(shifts)) == 1:
        assert f.barron_constant == (pytest.approx(constant, rel=1e-4), True)
    else:
        assert f.barron_constant.value > constant
        assert str(f.barron_constant).startswith("≤")


def test_several_centres_give_the_sum_as_a_bound():
    assert TARGETS["pair"]().seminorm == (pytest.approx(2.6 * gaussian.seminorm(3)), False)


def test_terms_that_cancel_give_the_zero_network():
    f = GaussianMixture(2, [1, -1])
    assert f.seminorm == f.barron_constant == (0, True)
    for sample in (sample_gaussian_network, sample_threshold_network):
        assert not sample(f, 4, np.random.default_rng(0))(np.eye(2)).any()


@pytest.mark.parametrize("dim", [2, 3, 100])
def test_the_relu_representation_reproduces_f_by_quadrature(dim):
    f = GaussianMixture(dim, [1, -0.5], dilations=[1, 1.7])
    measure, radii = f.curvature[0].measure, np.array([0.1, 0.4, 1])
    kinks = (measure.points[1:] + measure.points[:-1]) / 2
    neurons = neuron_mean(dim, radii[:, None], -kinks) - np.maximum(-kinks, 0)
    values = 0.5 + neurons @ (measure.signs * np.diff(measure.cumulative))
    np.testing.assert_allclose(values, f(radii[:, None] * np.eye(dim)[0]), atol=2e-5)


@pytest.mark.parametrize("name", TARGETS)
def test_threshold_units_reproduce_f_at_maureys_rate(name):
    f, rng = TARGETS[name](), np.random.default_rng(1)
    x = ball(rng, 12, f.dim)
    bound = partial(bounds.maurey, f.barron_constant.value)
    check_maurey(partial(sample_threshold_network, f), x, f(x), bound, rng)


@pytest.mark.parametrize("case", [*TARGETS, 1, 3, 99])
def test_direct_approximation(case):
    rng = np.random.default_rng(2)
    if case in TARGETS:
        f = TARGETS[case]()
        x = 1.5 * ball(rng, 12, f.dim)
        sample, values, seminorm = partial(sample_gaussian_network, f), f(x), f.seminorm.value
    else:
        bump, x = optimal_bump(case), 1.5 * ball(rng, 12, case)
        values, seminorm = bump.profile(np.linalg.norm(x, axis=1)), bump.seminorm
        sample = partial(sample_bump_network, case)
    assert weight_norm(sample(50, rng)) == pytest.approx(seminorm, rel=1e-12)
    bound = partial(bounds.direct_approximation, seminorm, spread=bounds.directional_spread(x))
    check_maurey(sample, x, values, lambda width: bound(width) ** 2, rng)


def test_the_rademacher_bounds_exceed_the_best_neuron_on_the_line():
    rng = np.random.default_rng(3)
    x = rng.normal(size=100)
    b = np.r_[-x, x, 0][:, None]
    neurons = np.vstack([np.maximum(w * x + b, 0) - np.maximum(b, 0) for w in (1, -1)])
    measured = np.abs(neurons @ rng.choice([-1, 1], size=(100, 200))).max(0).mean() / 100
    assert measured < bounds.rademacher_sample(1, 100, np.abs(x).max()) < 30 * measured
    assert measured < bounds.rademacher_mean(1, 100, np.sqrt(2 / np.pi), 1) < 30 * measured


def test_gradient_descent_on_a_quadratic_contracts():
    curvatures, steps = np.array([0.3, 1, 49]), np.arange(500)
    left = ((1 - curvatures / 49) ** (2 * steps[:, None])).mean(1)
    assert (left <= bounds.descent_contraction(1 / 49, 0.3, 49, steps)).all()
    assert np.isnan(bounds.descent_contraction(1.5 / 49, 0.3, 49, steps)).all()


def test_formulas_at_numbers_worked_by_hand():
    n, root = np.e**2, np.e
    terms = bounds.convergence_terms(3, n, 10, 0.1, 2, 5, 2)
    assert (*terms, terms.total) == pytest.approx((4.5, 108 / root, 0.3, 4.8 + 108 / root))
    gap = bounds.generalization_shape(
        3, n, 2, 2, 1 / root, target_slope=1, target_offset=5, offset=7
    )
    assert gap == pytest.approx(4800 / root)
    assert bounds.rademacher_mean(2, n, 1, 3, 5) == pytest.approx((19 + 42 * 2**0.5) / root)
    assert bounds.frank_wolfe(3, [1, 9]).tolist() == bounds.maurey(1.5, [1, 9]).tolist() == [9, 1]
    assert bounds.direct_approximation(3, 4, 5) == 15
    assert bounds.directional_spread(np.diag([3.0, 4, 1, 0])) == 2
    powers = [(1, 0.25), (1, 0), (1, 0.5), (0.2, 0.25)]
    assert [bounds.schedule_converges(*pair) for pair in powers] == [True, False, False, False]


def test_refusals():
    rng = np.random.default_rng(4)
    for attempt, message in [
        (lambda: GaussianMixture(2, []), "weights"),
        (lambda: GaussianMixture(2, ["a"]), "weights"),
        (lambda: GaussianMixture(2, [1, 1], [0, 0]), r"shifts.*\[2, 2\]"),
        (lambda: GaussianMixture(2, dilations=[0]), "> 0"),
        (lambda: GaussianMixture(2)(np.ones((2, 3))), "shape"),
        (lambda: sample_gaussian_network(GaussianMixture(2), 0, rng), "width"),
        (lambda: sample_bump_network(101, 2 * 10**9, rng), "GiB"),
        (lambda: sample_bump_network(2, 8, rng), "odd"),
        (lambda: bounds.maurey(1, -1), "negative"),
    ]:
        with pytest.raises(PerceptraError, match=message):
            attempt()
