"""Piecewise-linear algebra, held to pointwise evaluation and to rational arithmetic."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.theory.deep import DeepNetwork
from lightning_perceptra.theory.perceptron import Perceptron
from lightning_perceptra.theory.piecewise import PiecewiseLinear
from lightning_perceptra.theory.sawtooth import piece_bound, sawtooth_function, sawtooth_network

X = np.linspace(-6, 6, 1001)


def random_function(rng):
    x = np.sort(rng.normal(size=rng.integers(1, 12)))
    return PiecewiseLinear.through(x, rng.normal(size=len(x)), *rng.normal(size=2))


def random_network(rng, widths, dim=1, members=()):
    sizes = list(pairwise([dim, *widths, 1]))
    return DeepNetwork(
        tuple(rng.normal(size=(*members, rows, columns)) for columns, rows in sizes),
        tuple(rng.normal(size=(*members, rows)) for _, rows in sizes),
    )


def rational_knots(weights, biases):
    """The kinks of a network with integer weights, with no rounding at all."""

    def forward(x, layers):
        z = np.array([x], dtype=object)
        for layer in range(layers):
            z = weights[layer].astype(object) @ (np.maximum(z, 0) if layer else z) + biases[layer]
        return z

    points = [Fraction(-(10**9)), Fraction(10**9)]
    for layers in range(1, len(weights)):
        values = [forward(x, layers) for x in points]
        roots = {
            x + (y - x) * p / (p - q)
            for (x, y), (here, there) in zip(pairwise(points), pairwise(values), strict=True)
            for p, q in zip(here, there, strict=True)
            if p * q < 0
        }
        points = sorted({*points, *roots})
    values = np.array([forward(x, len(weights))[0] for x in points])
    slopes = np.diff(values) / np.diff(points)
    return np.array(points[1:-1], dtype=float)[np.diff(slopes) != 0]


def test_operations_match_their_values_and_obey_the_sawtooth_lemma():
    rng = np.random.default_rng(0)
    for _ in range(100):
        f, g = random_function(rng), random_function(rng)
        a, b = rng.normal(size=2)
        s, t = f.pieces, g.pieces
        for h, values, most in [
            (a * f + b, a * f(X) + b, s),
            (b - f, b - f(X), s),
            (f + g, f(X) + g(X), s + t),
            (f - g, f(X) - g(X), s + t),
            (f.compose(g), f(g(X)), s * t),
            (f.relu(), np.maximum(f(X), 0), 2 * s),
        ]:
            np.testing.assert_allclose(h(X), values, rtol=1e-8, atol=1e-8)
            np.testing.assert_allclose(h.jumps, np.diff(h.slopes), rtol=1e-8, atol=1e-8)
            assert h.pieces <= most


def test_deep_networks_match_their_values_and_obey_the_piece_bound():
    rng = np.random.default_rng(1)
    attained = 0
    for _ in range(200):
        net = random_network(rng, rng.integers(1, 7, size=rng.integers(0, 5)))
        f = PiecewiseLinear.from_network(net)
        x = np.r_[X, f.knots]
        np.testing.assert_allclose(f(x), net(x), rtol=1e-9, atol=1e-9)
        assert f.pieces <= piece_bound(net.widths)
        attained += 1 < f.pieces == piece_bound(net.widths)
    assert attained


def test_knots_match_rational_arithmetic_when_ties_are_blurred_by_rounding():
    rng = np.random.default_rng(2)
    for _ in range(150):
        sizes = [1, *rng.integers(2, 6, size=rng.integers(1, 5)), 1]
        weights = [rng.integers(-2, 3, size=(rows, columns)) for columns, rows in pairwise(sizes)]
        biases = [rng.integers(-2, 3, size=rows) for rows in sizes[1:]]
        scales = [np.ones(1), *(np.exp(3 * rng.normal(size=size)) for size in sizes[1:])]
        net = DeepNetwork(
            [w * q[:, None] / p for w, (p, q) in zip(weights, pairwise(scales), strict=True)],
            [b * q for b, q in zip(biases, scales[1:], strict=True)],
        )
        knots = PiecewiseLinear.from_network(net).knots
        np.testing.assert_allclose(knots, rational_knots(weights, biases), atol=1e-10)


def test_a_line_through_a_network():
    rng = np.random.default_rng(3)
    origin, direction = rng.normal(size=(2, 5))
    for widths in ([9], [6, 7]):
        net = random_network(rng, widths, dim=5)
        f = PiecewiseLinear.from_network(net, origin, direction)
        np.testing.assert_allclose(f(X), net(origin + X[:, None] * direction), atol=1e-10)


def test_rounding_makes_no_kinks():
    rng = np.random.default_rng(4)
    for _ in range(50):
        f, g = random_function(rng), random_function(rng)
        assert (0.1 * f + 0.2 * f - 0.3 * f).pieces == 1
        assert (f + g - g).pieces == f.pieces
        assert (f.relu() - (-f).relu()).pieces == f.pieces
        x, y = np.sort(rng.normal(size=(2, 6)))
        there, back = PiecewiseLinear.through(x, y, 1, 1), PiecewiseLinear.through(y, x, 1, 1)
        assert back.compose(there).pieces == 1
    assert PiecewiseLinear.through(X, 0.3 * X + 7, 0.3, 0.3).pieces == 1
    twins = Perceptron([[1], [3]], [-0.1, -0.3], [1, -1 / 3], 0)
    assert PiecewiseLinear.from_perceptron(twins).pieces == 1


def test_small_kinks_and_short_pieces_are_real():
    net = Perceptron([[1], [1], [1], [1e-40]], [-1, -1 - 1e-12, -2, -1], [1, 1, 1e-30, 1], 0)
    deep = DeepNetwork((net.w, [net.a], [[1]]), (net.b, [1], [0]))
    for f in (PiecewiseLinear.from_perceptron(net), PiecewiseLinear.from_network(deep)):
        for g in (f, f + 1, f.relu(), f.compose(PiecewiseLinear.affine())):
            np.testing.assert_allclose(g.jumps, [1, 1, 1e-30, 1e-40], rtol=1e-14)
    assert PiecewiseLinear.from_perceptron(net)(2.5) == pytest.approx(net([2.5])[0], rel=1e-14)


def test_to_perceptron_has_the_least_path_norm():
    rng = np.random.default_rng(5)
    lines = [PiecewiseLinear.affine(-2, 1), PiecewiseLinear.affine(0, 3)]
    for f in lines + [random_function(rng) for _ in range(100)]:
        net = f.to_perceptron()
        np.testing.assert_allclose(net(X), f(X), atol=1e-9)
        least = max(np.abs(f.jumps).sum(), abs(f.slopes[0] + f.slopes[-1]))
        assert np.abs(net.a).sum() == pytest.approx(least)
        assert PiecewiseLinear.from_perceptron(net).pieces == f.pieces


def test_seminorms_of_the_textbook_functions():
    x = PiecewiseLinear.affine()
    hat = PiecewiseLinear.through([-1, 0, 1], [0, 1, 0])
    functions = [x.relu() + (-x).relu(), x.relu(), x, hat, x.relu() - x.relu()]
    assert [f.seminorm for f in functions] == [2, 1, 1, 4, 0]


def test_l1_distance_matches_quadrature():
    rng = np.random.default_rng(6)
    x = np.linspace(-1, 2, 100_001)
    for _ in range(10):
        f, g = random_function(rng), random_function(rng)
        assert f.l1_distance(g, -1, 2) == pytest.approx(np.trapezoid(abs(f(x) - g(x)), x), rel=1e-5)
        assert f.l1_distance(f) == 0


def test_refusals():
    rng = np.random.default_rng(7)
    teeth = sawtooth_function(12)
    spike = Perceptron([[1], [1], [1]], [-1, -1 - 2**-50, -1 - 2**-49], [2**50, -(2**51), 2**50], 0)
    for attempt, message in [
        (lambda: teeth.compose(teeth), "affine pieces"),
        (lambda: teeth.compose(PiecewiseLinear.affine(2**40, -(2**40))), "cannot hold"),
        (lambda: PiecewiseLinear.from_perceptron(spike), "cannot hold"),
        (lambda: teeth * 1e308, "overflows"),
        (lambda: teeth.l1_distance(teeth, 1, 0), "high"),
        (lambda: PiecewiseLinear.through([1, 0], [0, 0]), "increasing"),
        (lambda: PiecewiseLinear.through([0, 1], [0, np.nan]), "not finite"),
        (lambda: PiecewiseLinear.from_network(random_network(rng, [4000, 2])), "4,000 units"),
        (lambda: PiecewiseLinear.from_network(random_network(rng, [2], dim=3)), "direction"),
        (lambda: PiecewiseLinear.from_network(sawtooth_network(2), [0, 0]), "origin"),
        (lambda: PiecewiseLinear.from_network(random_network(rng, [2], members=[3])), "member"),
        (lambda: PiecewiseLinear.from_perceptron(Perceptron([[np.nan]], [0], [1], 0)), "diverged"),
        (lambda: DeepNetwork(([[1], [1]],), ([0, 0],)), "one output"),
    ]:
        with pytest.raises(PerceptraError, match=message):
            attempt()


def test_a_population_matches_a_plain_forward_pass():
    rng = np.random.default_rng(8)
    nets, x = random_network(rng, [40, 5], dim=2, members=[3]), rng.random((5000, 2))
    assert (nets.dim, nets.widths, nets(x[:0]).shape) == (2, (40, 5), (3, 0))
    for i in range(3):
        (u, v, w), (a, b, c) = nets[i].weights, nets[i].biases
        first = np.maximum(x @ u.T + a, 0)
        second = np.maximum(first @ v.T + b, 0)
        np.testing.assert_allclose(nets(x)[i], second @ w[0] + c, atol=1e-12)
        assert nets.dead_fraction(x)[i] == (np.c_[first, second] == 0).all(axis=0).mean() > 0
        paths = np.hypot(*u.T)[None] * v * w.T
        assert nets.path_norm()[i] == pytest.approx(np.abs(paths).sum())
        assert nets.weight_norm()[i] == pytest.approx(sum((m**2).sum() for m in (u, v, w)) / 2)
