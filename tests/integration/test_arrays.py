"""Arrays of the wrong shape are refused wherever points are taken, and never reshaped."""

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_perceptra.arrays import as_points
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.plots.population import population_figures
from lightning_perceptra.plots.solution import network_figure
from lightning_perceptra.theory import norms
from lightning_perceptra.theory.barron import GaussianMixture
from lightning_perceptra.theory.bounds import directional_spread
from lightning_perceptra.theory.deep import DeepNetwork
from lightning_perceptra.theory.perceptron import Perceptron
from lightning_perceptra.theory.piecewise import PiecewiseLinear
from lightning_perceptra.theory.sampling import ThresholdNetwork
from lightning_perceptra.theory.spheres import mirror_asymmetry

X = np.random.default_rng(0).normal(size=(10, 2))
NET = Perceptron([[1, 2], [-1, 1]], [0, 1], [1, -1], 3)
DEEP = DeepNetwork.from_perceptron(NET)
MEMBERS = pd.DataFrame({"member": [0], "group": "a", "status": "ok"})
TAKE_POINTS = {
    "perceptron": NET,
    "deep": DEEP,
    "thresholds": ThresholdNetwork(NET.w, NET.b, NET.a, 0),
    "mixture": GaussianMixture(2),
    "dead": lambda x: norms.dead_fraction(NET, x),
    "deep dead": DEEP.dead_fraction,
    "lipschitz": lambda x: norms.lipschitz_lower_bound(NET, x),
    "mirror": lambda x: mirror_asymmetry(NET, x),
    "network figure": lambda x: network_figure(x, X[:, 0], {"f": NET}, "uv", "y"),
    "population figures": lambda x: population_figures(lambda _: DEEP, MEMBERS, x, X[:, 0]),
}


@pytest.mark.parametrize("name", TAKE_POINTS)
def test_two_inputs_need_two_columns(name):
    for x in [X.T, np.tile(X, 2), X[:, 0], X[:, :1], X[0], X.ravel(), X.reshape(5, 2, 2), 1.0]:
        with pytest.raises(PerceptraError, match="shape"):
            TAKE_POINTS[name](x)
    TAKE_POINTS[name](X)


def test_points_of_every_kind():
    tensor = torch.tensor(X, requires_grad=True)
    for given in [X, X.tolist(), tensor, pd.DataFrame(X), X.astype(object)]:
        assert as_points(given, 2).tolist() == X.tolist()
        assert NET(given) == pytest.approx(3 + np.maximum(X @ NET.w.T + NET.b, 0) @ [1, -1])
    assert as_points([1, 2]).tolist() == as_points([[1], [2]], 1).tolist() == [[1], [2]]
    assert as_points(3, 1).tolist() == [[3]] and NET(X[:0]).shape == (0,)
    for bad in [X, X.T[:1], ["1", "2"], [1j], [1, None], [[1], [2, 3]]]:
        with pytest.raises(PerceptraError):
            as_points(bad, 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Perceptron([1, 2], [0, 0], [1, 1], 0),
        lambda: Perceptron(NET.w, [0], NET.a, 0),
        lambda: Perceptron(NET.w, NET.b, NET.a[:, None], 0),
        lambda: Perceptron(NET.w, NET.b, NET.a, [0, 0]),
        lambda: DeepNetwork((NET.w, np.ones((3, 1, 2))), (NET.b, np.ones((3, 1)))),
        lambda: PiecewiseLinear.from_network(
            Perceptron(np.ones((1, 4)), [0], [1], 0), direction=np.eye(2)
        ),
        lambda: mirror_asymmetry(np.exp, X[:, :1]),
        lambda: directional_spread(X.reshape(5, 2, 2)),
    ],
)
def test_shapes_that_would_broadcast_are_refused(make):
    with pytest.raises(PerceptraError):
        make()
