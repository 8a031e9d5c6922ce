"""The sawtooth, its deep construction, and the depth separation."""

from fractions import Fraction

import numpy as np
import pytest

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.theory.piecewise import PiecewiseLinear
from lightning_perceptra.theory.sawtooth import (
    l1_lower_bound,
    l1_sharp_bound,
    piece_bound,
    sawtooth,
    sawtooth_function,
    sawtooth_network,
    shallow_fit,
    shallow_fit_error,
)


def test_values_have_no_rounding_error():
    for x in np.random.default_rng(0).uniform(-0.1, 1.1, 30) ** 3:
        value = Fraction(x)
        for k in range(1, 54):
            value = max(2 * max(value, 0) - 4 * max(value - Fraction(1, 2), 0), 0)
            assert sawtooth(k, x) == value


@pytest.mark.parametrize("k", [2, 3, 8, 16])
def test_three_constructions_agree_on_the_whole_line(k):
    composed = tent = sawtooth_function(1)
    for _ in range(k - 1):
        composed = tent.compose(composed)
    exact = sawtooth_function(k)
    x = np.random.default_rng(k).uniform(-1, 2, 500)
    for f in (
        exact,
        composed,
        PiecewiseLinear.from_network(sawtooth_network(k)),
        PiecewiseLinear.from_perceptron(exact.to_perceptron()),
    ):
        assert (f.pieces, f.seminorm) == (2**k + 2, 2 ** (2 * k + 1))
        assert (f - exact).pieces == 1
        np.testing.assert_array_equal(f(x), sawtooth(k, x))
    assert exact.l1_distance(PiecewiseLinear.affine(0, 0)) == 0.5
    assert exact.l1_distance(PiecewiseLinear.affine(0, 0.5)) == 0.25
    assert sawtooth_network(k).weight_norm() == 20 * k - 9


@pytest.mark.parametrize(("k", "width", "depth"), [(1, 2, 2), (1, 3, 4), (3, 5, 3), (3, 4, 6)])
def test_spare_units_and_layers_change_nothing(k, width, depth):
    net, x = sawtooth_network(k, width, depth), np.linspace(-2, 3, 641)
    assert net.widths == (width,) * depth
    np.testing.assert_array_equal(net(x), sawtooth(k, x))


def test_the_l1_lower_bound_on_functions_that_chase_the_teeth():
    rng = np.random.default_rng(1)
    for _ in range(300):
        k = rng.integers(3, 8)
        x = np.unique(rng.integers(0, rng.integers(2, 2**k + 2), rng.integers(1, 2**k // 2))) / 2**k
        y = np.r_[0.5, sawtooth(k, x) + rng.choice([0, 0.1]) * rng.normal(size=len(x)), 0.5]
        g = PiecewiseLinear.through(np.r_[x[0] - 2.0**-k, x, x[-1] + 2.0**-k], y)
        assert sawtooth_function(k).l1_distance(g) >= l1_sharp_bound(k, g.pieces) - 1e-15
        assert l1_sharp_bound(k, g.pieces) >= 2 * l1_lower_bound(k, g.pieces)
    assert l1_lower_bound(4, 2) == 11 / 128
    assert l1_lower_bound(4, 10**400) == 0


@pytest.mark.parametrize("layers", [2, 3, 4, 5])
def test_telgarskys_separation(layers):
    widest = [len(part) for part in np.array_split(range(2**layers), layers)]
    assert l1_lower_bound(layers**2 + 2, piece_bound(widest)) >= 1 / 32


@pytest.mark.parametrize("k", [1, 2, 5])
def test_the_shallow_fit_has_its_stated_error(k):
    for width in range(1, 2**k + 2):
        net = shallow_fit(k, width)
        error = sawtooth_function(k).l1_distance(PiecewiseLinear.from_perceptron(net))
        assert net.width <= width
        assert error == pytest.approx(shallow_fit_error(k, width), abs=1e-12)
        assert l1_sharp_bound(k, width + 1) <= error < 0.25
    assert error == 0


def test_refusals():
    for attempt in (
        lambda: sawtooth(0, 0.5),
        lambda: sawtooth(54, 0.5),
        lambda: sawtooth_function(22),
        lambda: sawtooth_network(3, width=1),
        lambda: sawtooth_network(3, depth=2),
    ):
        with pytest.raises(PerceptraError, match="whole number"):
            attempt()
