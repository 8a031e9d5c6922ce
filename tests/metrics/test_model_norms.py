"""Measurements and audits of leaky, smooth, bias-free and skip networks."""

import json

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from torch import nn

import lightning_perceptra as lp
from lightning_perceptra.cli.main import main
from lightning_perceptra.theory import norms, spheres


def least_cost(nodes, values, slope, skip, biases=True):
    """By linear programming, over neurons with their kinks on the nodes or far away."""
    kinks = np.r_[nodes, nodes.min() - 1, nodes.max() + 1] if biases else np.zeros(1)
    z = np.concatenate([nodes[:, None] - kinks, kinks - nodes[:, None]], axis=1)
    neurons, free = np.maximum(z, slope * z), np.column_stack([0 * nodes + biases, skip * nodes])
    costs = np.r_[np.ones(2 * z.shape[1]), np.zeros(4)]
    return linprog(costs, A_eq=np.hstack([neurons, -neurons, free, -free]), b_eq=values).fun


@pytest.mark.parametrize("seed", range(24))
def test_the_seminorm_and_excess_on_the_line_against_a_linear_program(seed):
    rng, slope, skip = np.random.default_rng(seed), [0, 0.3, 0.9][seed % 3], seed % 4 == 0
    w, a = rng.normal(size=(6, 1)), rng.normal(size=6)
    b = -w[:, 0] * rng.integers(-1, 2, 6)  # kinks that coincide
    net = lp.Perceptron(w, b, a, 0.5, None, f"leaky_relu({slope})", [0.7] if skip else None)
    grid, x = np.arange(-3.0, 4), rng.normal(size=4)
    whole = least_cost(grid, net(grid), slope, skip)
    assert norms.seminorm(net) == pytest.approx(whole)
    ball = np.array([-0.5, 0, 0.5])
    assert norms.ball_seminorm(net, 0.5) == pytest.approx(
        least_cost(ball, net(ball), slope, skip), abs=1e-9
    )
    if (least := least_cost(x, net(x), slope, skip)) > 1e-9:
        assert norms.excess(net, x) == pytest.approx(whole / least - 1, abs=1e-7)
    bare = lp.Perceptron(w, 0 * b, a, 0, None, net.activation, net.v)
    assert norms.seminorm(bare, "none") == pytest.approx(
        least_cost(grid, bare(grid), slope, skip, False)
    )
    # The same function of one coordinate in the plane has the same seminorm.
    plane = lp.Perceptron(w * [0.6, 0.8], b, a, 0, None, net.activation, [1, 2] if skip else None)
    assert norms.seminorm(plane) == pytest.approx(whole)


@pytest.mark.parametrize("depth", [1, 3])
def test_a_leaky_networks_function_is_measured_exactly(depth):
    settings = {"activation": "leaky_relu(0.2)", "skip": depth == 1, "backend": "batched"}
    run = lp.train(
        data := lp.Sawtooth(k=2, n=32), steps=5, width=4, depth=depth, lr=0.1, **settings
    )
    net, row = run.networks[0], run.results.iloc[0]
    f, x = lp.PiecewiseLinear.from_network(net), np.linspace(-300, 300, 600_001)
    np.testing.assert_allclose(f(x), net(x), atol=1e-10)
    slopes = np.diff(net(x)) / np.diff(x)
    assert row["pieces"] == f.pieces and np.abs(f.knots).max() < 300
    assert row["lipschitz_lower_bound"] == pytest.approx(np.abs(slopes).max(), rel=1e-6)
    assert row["nonconvexity"] == pytest.approx(np.maximum(-np.diff(slopes), 0).sum(), rel=1e-4)
    odd = (net(data.train.x) - net(1 - data.train.x)) / 2
    assert row["mirror_asymmetry"] == pytest.approx(np.sqrt((odd**2).mean()))
    assert np.isnan(row["seminorm"]) == (depth > 1) and "dead_fraction" not in row


@pytest.mark.parametrize("activation", ["leaky_relu(0.3)", "tanh"])
def test_spheres_against_sampling(activation):
    rng = np.random.default_rng(0)
    net = lp.Perceptron(
        *map(rng.normal, [0] * 4, [1] * 4, [(5, 3), 5, 5, ()]), None, activation, [1, 0, 2]
    )
    x = rng.normal(size=(200_000, 3))
    values = net(2 * x / np.linalg.norm(x, axis=1, keepdims=True))
    assert spheres.radial_std(net, [2], 20_000) == pytest.approx(values.std(), rel=0.02)
    if activation != "tanh":
        assert spheres.radial_mean(net, [2]) == pytest.approx(values.mean(), abs=0.03)


def test_a_smooth_network_never_gets_a_relus_value():
    run = lp.train(lp.RadialBump(n=20), steps=2, width=4, activation="tanh", weight_decay=0.1)
    withheld, row = run.module.withheld(), run.results.iloc[0]
    for name in (
        "seminorm",
        "ball_seminorm",
        "barron_norm",
        "dead_fraction",
        "bump_error",
        "optimality_gap",
    ):
        assert "relu" in withheld[name] and np.isnan(row.get(name, np.nan))
    assert np.isfinite(row[["radial_std", "weight_norm", "objective"]].astype(float)).all()
    assert "Dashed" not in run.plot()["radial"].get_supxlabel()
    net = run.module.perceptra(0)
    for function in (norms.seminorm, norms.barron_norm, lambda n: spheres.radial_mean(n, [1])):
        with pytest.raises(lp.PerceptraError, match=r"(?i)relu"):
            function(net)


class Theorists(nn.Module):
    def __init__(self, width, sigma, factor):
        super().__init__()
        torch.manual_seed(0)
        self.W, self.b = nn.Parameter(torch.randn(3, width)), nn.Parameter(torch.randn(width))
        self.register_buffer("a", torch.randn(width))
        self.sigma, self.factor = sigma, factor

    def forward(self, x):
        return self.sigma(x @ self.W + self.b) @ self.a * self.factor


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last, self.direct = nn.Linear(3, 4), nn.Linear(4, 1), nn.Linear(3, 1)

    def forward(self, x):
        return self.last(nn.functional.gelu(self.first(x))) + self.direct(x)


X = torch.randn(12, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def true_loss(module):
    return float((module.double()(X).detach().ravel() ** 2).mean() / 2)


@pytest.mark.parametrize(
    "module",
    [
        Theorists(5, torch.relu, 1 / 5),
        Theorists(3, torch.tanh, 3**-0.5),
        Theorists(4, torch.erf, 1),
        Theorists(4, nn.LeakyReLU(0.37), 0.5),
        Residual(),
        nn.Sequential(
            nn.Linear(3, 4), nn.Softplus(3), nn.Linear(4, 4), nn.Softplus(3), nn.Linear(4, 1)
        ),
    ],
)
def test_a_module_shows_its_own_model(module):
    assert lp.audit(module, X, 0 * X[:, 0])["train_loss"] == pytest.approx(true_loss(module))


def test_raw_arrays_with_a_factor(capsys):
    module = Theorists(5, torch.relu, 1 / 5)
    w, b, a = (tensor.detach().double().numpy() for tensor in (module.W, module.b, module.a))
    mean_field = ((w**2).sum() + (a**2).sum()) / 10
    for form in (module.state_dict(), (w.T, b, a), {"W": w, "b": b, "a": a[:, None]}):
        row = lp.audit(form, X, 0 * X[:, 0], factor="1/m")
        assert (row["train_loss"], row["weight_norm"]) == pytest.approx(
            (true_loss(module), mean_field)
        )
    np.savez("net.npz", W=w, b=b, a=a)
    np.savez("data.npz", x=X, y=X[:, 0] > 0)
    options = "--factor 1/sqrt(m) --activation tanh --loss hinge --json"
    main(f"audit net.npz --data data.npz {options}".split())
    margins = np.tanh(X.numpy() @ w + b) @ a / 5**0.5 * np.sign(X[:, 0].numpy())
    row = json.loads(capsys.readouterr().out)
    assert row["train_loss"] == pytest.approx(np.maximum(1 - margins, 0).mean())
    assert row["classes"] == [0, 1] and "relu" in row["withheld"]["margin"]


def test_what_the_weights_contradict_is_refused():
    ours = lp.train(lp.Convex1D(), steps=0, width=2).module
    raw = np.ones((2, 3)), np.ones(2), np.ones(2), 1.0
    for weights, given, message in [
        (raw, {"bias": "none"}, "bias is 'none'"),
        (raw, {"output_bias": False}, "output_bias is False"),
        (raw, {"skip": True}, "skip is True"),
        (raw, {"factor": "1/n"}, "Unknown factor"),
        ((np.eye(2), np.ones(2), np.ones(2)), {}, "W is square"),
        (Theorists(4, torch.tanh, 1), {"activation": "relu"}, "computes more"),
        (Theorists(4, torch.relu, 0.3), {}, "set activation or factor"),
        (ours, {"activation": "tanh"}, "activation is 'tanh'"),
        (ours, {"factor": "1/m"}, "factor"),
    ]:
        with pytest.raises(lp.PerceptraError, match=message):
            lp.audit(weights, **given)
