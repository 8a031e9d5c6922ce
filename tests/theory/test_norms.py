"""The norms against reference values, linear and conic programs, and brute force."""

from fractions import Fraction
from itertools import pairwise

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import orth
from scipy.optimize import linprog, lsq_linear

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.theory import norms
from lightning_perceptra.theory.hyperplanes import zonotope_distance
from lightning_perceptra.theory.perceptron import Perceptron


def line(w, b, a):
    return Perceptron(np.array(w)[:, None], b, a, 0.0)


def random_net(rng, shape, width, dim):
    size = (*shape, width)
    w = rng.normal(size=(*size, dim))
    return Perceptron(w, rng.normal(size=size), rng.normal(size=size), rng.normal(size=shape))


def tied_net(rng, planes, width, dim):
    """Neurons on a few hyperplanes, with either orientation and any scale."""
    normal = rng.normal(size=(planes, dim))
    normal /= np.linalg.norm(normal, axis=1, keepdims=True)
    offset = rng.normal(size=planes)
    plane = rng.integers(planes, size=width)
    scale = rng.choice([-1, 1], width) * np.exp(rng.normal(size=width))
    w, b = scale[:, None] * normal[plane], scale * offset[plane]
    return Perceptron(w, b, rng.normal(size=width), 0.0), normal, offset


def conic_seminorm(net, normal, offset, x):
    """The least cost of both orientations of the hyperplanes and a linear term that match f."""
    z = x @ normal.T + offset
    features = np.column_stack([np.maximum(z, 0), np.maximum(-z, 0), x, np.ones(len(x))])
    a, v, c = cp.Variable(2 * len(normal)), cp.Variable(net.dim), cp.Variable(1)
    independent = orth(features).T
    fits = (independent @ features) @ cp.hstack([a, v, c]) == independent @ net(x)
    return cp.Problem(cp.Minimize(cp.norm1(a) + cp.norm2(v)), [fits]).solve("CLARABEL")


@pytest.mark.parametrize(
    ("net", "expected"),
    [
        (line([1, -1], [0, 0], [1, 1]), 2),
        (line([1], [0], [1]), 1),
        (line([1, -1], [0, 0], [1, -1]), 1),
        (line([1, 1, 1], [1, 0, -1], [1, -2, 1]), 4),
        (line([1, 1], [0, 0], [1, -1]), 0),
        (line([1, 3], [0.1, 0.3], [3, -1]), 0),
        (line([1, 1], [1, 1 + 1e-12], [1, -1]), 2),
        (line([0, 1, 0], [2, 0, 0], [5, 1, 1]), 1),
        (line([0], [1], [1]), 0),
    ],
)
@pytest.mark.parametrize("direction", [[1.0], [0.6, -0.8], [2 / 7, 3 / 7, 6 / 7]])
def test_reference_seminorms_in_any_direction(net, expected, direction):
    ridge = Perceptron(net.w * direction, net.b, net.a, net.c)
    assert norms.seminorm(ridge) == pytest.approx(expected, abs=1e-13)


def test_plain_norms():
    net = Perceptron([[3, 4], [0, 0]], [-1, 2], [-2, 3], 7)
    assert (norms.weight_norm(net), norms.path_norm(net), norms.barron_norm(net)) == (19, 10, 18)


@pytest.mark.parametrize("dim", [1, 2, 3, 5])
def test_seminorms_match_a_conic_program(dim):
    rng = np.random.default_rng(dim)
    for _ in range(8):
        net, normal, offset = tied_net(rng, int(rng.integers(1, 7)), 12, dim)
        x = np.vstack(
            [-offset[:, None] * normal + rng.normal(size=normal.shape) for _ in range(20)]
        )
        assert norms.seminorm(net) == pytest.approx(conic_seminorm(net, normal, offset, x), 1e-6)

        radius = 2 * np.abs(offset).min() + 0.1
        inside = np.abs(offset) < radius
        feet = np.tile(-offset[inside, None] * normal[inside], (200, 1))
        x = feet + rng.normal(size=feet.shape) * rng.uniform(0, radius, (len(feet), 1)) ** 2
        x = np.vstack([feet, x[np.linalg.norm(x, axis=1) < radius]])
        expected = conic_seminorm(net, normal[inside], offset[inside], x)
        assert norms.ball_seminorm(net, radius) == pytest.approx(expected, 1e-6)


def test_zonotope_distance_matches_bounded_least_squares():
    rng = np.random.default_rng(0)
    for _ in range(100):
        dim, count = rng.integers(2, 12), rng.integers(1, 60)
        normal = rng.normal(size=(count, dim))
        normal /= np.linalg.norm(normal, axis=1, keepdims=True)
        bound = np.exp(2 * rng.normal(size=count))
        corner = (np.sign(normal @ rng.normal(size=dim)) * bound) @ normal
        v = corner * rng.choice([0.3, 0.99, 1, 1.001, 3]) + rng.choice([0, 1]) * rng.normal(
            size=dim
        )
        fit = lsq_linear(normal.T, v, (-bound, bound), "bvls", tol=1e-14, max_iter=1000)
        expected = np.linalg.norm(fit.fun)
        assert zonotope_distance(v, normal, bound) == pytest.approx(
            expected, abs=1e-9 * bound.sum()
        )


def test_least_seminorm_matches_a_linear_program():
    rng = np.random.default_rng(0)
    for n in [1, 2, 3, *rng.integers(2, 15, 30)]:
        x = rng.integers(-8, 8, n) / 4
        y = rng.normal(size=16)[(4 * x).astype(int)] + 20 * rng.normal() * x
        z = x[:, None] - np.arange(-17, 18) / 8
        features = np.maximum(np.hstack([z, -z]), 0)
        system = np.hstack([features, -features, np.ones((n, 1)), -np.ones((n, 1))])
        cost = np.append(np.ones(2 * features.shape[1]), [0, 0])
        expected = linprog(cost, A_eq=system, b_eq=y).fun
        assert norms.least_seminorm_1d(x, [y, -2 * y]) == pytest.approx([expected, 2 * expected])
    assert norms.least_seminorm_1d([0, 1, 1], [0, 1, 2]) == np.inf


def exact_excess(net, x):
    """Difference the outputs in rational arithmetic."""
    neurons = [tuple(map(Fraction, row)) for row in zip(net.w[:, 0], net.b, net.a, strict=True)]
    dots = [(t, sum(a * max(w * t + b, 0) for w, b, a in neurons)) for t in map(Fraction, x)]
    slopes = [(q[1] - p[1]) / (q[0] - p[0]) for p, q in pairwise(sorted(set(dots)))]
    variation = sum(abs(t - s) for s, t in pairwise(slopes))
    least = max(variation, (variation + abs(slopes[0] + slopes[-1])) / 2)
    return norms.seminorm(net) / float(least) - 1 if least else np.nan


def test_excess_is_right_on_neighbouring_floats():
    rng = np.random.default_rng(0)
    for n in [1, 1, 2, *rng.integers(2, 12, 30)]:
        net, x = random_net(rng, (), 8, 1), rng.normal(size=n)
        x = rng.permutation(np.concatenate([x, x, np.nextafter(x, 9)]))
        assert norms.excess(net, x) == pytest.approx(exact_excess(net, x), 1e-9, 1e-12, True)


def test_excess_of_minimisers_and_constants():
    x = np.concatenate([np.linspace(1, 2, 1024), -np.linspace(1, 2, 1024)])
    assert norms.excess(line([1, -1], [0, 0], [1, 1]), x) == pytest.approx(0, abs=1e-15)
    assert norms.excess(line([1, -1, 1], [0, 0, -3], [1, 1, 1]), x) == pytest.approx(0.5)
    assert np.isnan(norms.excess(line([1, 1, 1], [0.3, 0.2, 0.1], [1, -2, 1]), x))
    assert np.isnan(norms.excess(line([1, -3], [-5, -7], [0.1, 0.7]), x))
    assert np.isnan(norms.excess(line([1], [0], [1]), [2, 2]))


def test_slopes_in_one_dimension_match_differences():
    rng = np.random.default_rng(0)
    for _ in range(20):
        net, normal, offset = tied_net(rng, 5, 12, 1)
        x = np.sort(np.append(-offset / normal[:, 0], [-9, 9]))
        slopes = np.diff(net(x)) / np.diff(x)
        assert norms.lipschitz_lower_bound(net, [0.0]) == pytest.approx(np.abs(slopes).max())
        negative = np.maximum(-np.diff(slopes), 0).sum()
        assert norms.nonconvexity(net) == pytest.approx(negative, abs=1e-9)


@pytest.mark.parametrize("dim", [1, 2, 7])
def test_gradients_and_dead_neurons_match_brute_force(dim):
    rng = np.random.default_rng(dim)
    net, x = random_net(rng, (3,), 700, dim), 0.1 * rng.normal(size=(500, dim))
    active = x @ net.w.swapaxes(1, 2) + net.b[:, None] > 0
    assert norms.dead_fraction(net, x) == pytest.approx(1 - active.any(1).mean(1))
    largest = np.linalg.norm((active * net.a[:, None]) @ net.w, axis=-1).max(1)
    bound = norms.lipschitz_lower_bound(net, x)
    assert (bound >= largest - 1e-12).all() if dim == 1 else bound == pytest.approx(largest)
    assert (bound <= norms.seminorm(net)).all()
    assert norms.seminorm(net) == pytest.approx(norms.path_norm(net))


def test_a_point_on_a_kink_does_not_inflate_the_lipschitz_bound():
    zero = Perceptron([[1, 0], [-1, 0], [1, 0], [-1, 0]], [0, 0, 1, -1], [1, -1, -1, 1], 1)
    assert norms.lipschitz_lower_bound(zero, np.zeros((1, 2))) == 0


@pytest.mark.parametrize("dim", [1, 3])
def test_members_are_independent_and_broken_ones_give_nan(dim):
    rng = np.random.default_rng(dim)
    net, x = random_net(rng, (2, 4), 50, dim), rng.normal(size=(9, dim))
    net.w[0, 0, 3], net.b[0, 1, 0], net.a[0, 2, 1], net.c[0, 3] = np.nan, np.inf, -np.inf, np.nan
    net.b[1, 0], net.w[1, 1, :25], net.b[1, 1, :25] = 0, -net.w[1, 1, 25:], -net.b[1, 1, 25:]
    measures = [norms.weight_norm, norms.path_norm, norms.barron_norm, norms.seminorm]
    measures += [
        lambda net: norms.ball_seminorm(net, 0.5),
        lambda net: norms.lipschitz_lower_bound(net, x),
        lambda net: norms.dead_fraction(net, x),
    ]
    if dim == 1:
        measures += [norms.nonconvexity, lambda net: norms.excess(net, x)]
    for measure in measures:
        together = measure(net)
        assert np.isnan(together[0]).all()
        assert together[1].tolist() == [measure(net[1, member]) for member in range(4)]


def test_wrong_shapes_are_refused():
    plane = random_net(np.random.default_rng(0), (), 3, 2)
    with pytest.raises(PerceptraError, match="one input"):
        norms.excess(plane, np.zeros((4, 2)))
    with pytest.raises(PerceptraError, match=r"\[n, 2\]"):
        norms.dead_fraction(plane, np.zeros((4, 3)))
    with pytest.raises(PerceptraError, match="last axis"):
        norms.least_seminorm_1d([0, 1], [0, 1, 2])


def test_each_member_can_have_its_own_radius_and_points():
    rng = np.random.default_rng(0)
    shapes = (4, 9, 3), (4, 9), (4, 9), (4,)
    net, x = Perceptron(*(rng.normal(size=shape) for shape in shapes)), rng.normal(size=(4, 2, 3))
    net.a[1, 0], radii = np.nan, np.array([0.1, 0.3, 0.6, 5])
    for norm, own in ((norms.ball_seminorm, radii), (norms.lipschitz_lower_bound, x)):
        np.testing.assert_array_equal(norm(net, own), [norm(net[k], own[k]) for k in range(4)])
        with pytest.raises(PerceptraError):
            norm(net, own[:3])
