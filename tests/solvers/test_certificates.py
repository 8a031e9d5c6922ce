"""Optima of every ReLU model in any dimension, against reference values and the conic program."""

import itertools

import numpy as np
import pytest
from conic import check_solution, conic_optimum, random_problem
from point_sets import PLANES

import lightning_perceptra as lp
from lightning_perceptra.metrics.optima import Budget
from lightning_perceptra.solvers.optimum import NeuronSearch, certified_minimum

X = np.array([(-2, 0), (-1, 1), (0, -1), (1, 2), (2, -1), (0.5, 0.5)])
Y = np.array([1.0, -1, 1, 1, -1, -1])
PROBLEMS = [("squared", 0), ("squared", 0.02), ("hinge", 0)]
PROBLEMS += [(loss, 0.02) for loss in ("logistic", "hinge", "exponential")]
DEFAULT = [3.106987, 0.059407, 3.067687, 0.221393, 0.061354, 0.223437]
NO_C = {"output_bias": False}


@pytest.mark.parametrize(
    ("model", "values"),
    [
        ({}, DEFAULT),
        (NO_C, DEFAULT),
        ({"skip": True}, [3.100101, 0.059213, 3.041381, 0.219550, 0.060828, 0.221645]),
        (
            NO_C | {"penalize_biases": True},
            [4.248877, 0.079686, 4.240328, 0.277627, 0.084807, 0.281942],
        ),
        (NO_C | {"bias": "none"}, [17.797039, 0.172351, 10.980206, 0.369342, 0.219604, 0.417888]),
    ],
)
def test_the_reference_table(model, values):
    for (loss, decay), value in zip(PROBLEMS, values, strict=True):
        solution = lp.solve(X, Y, decay, loss=loss, time_limit=None, **model)
        assert solution.certified and solution.objective == pytest.approx(value, abs=2e-6)
        check_solution(X, Y, solution, 0, loss, **model)


CUBE = np.array(list(itertools.product([-1.0, 1], repeat=3)))


@pytest.mark.parametrize(
    ("x", "y", "model", "least"),
    [
        (CUBE, CUBE.prod(1), {}, 4 * 3**0.5),
        (np.vstack([np.zeros(3), np.eye(3), -np.eye(3)]), np.eye(7)[0], {}, 2 * 3**0.5),
        (np.eye(4), np.array([3.0, 4, -1, -2]), NO_C | {"bias": "none"}, 5 + 5**0.5),
        (
            np.array([[-0.5], [2]]),
            np.array([-1.0, 1]),
            NO_C | {"penalize_biases": True},
            3 / 5**0.5,
        ),
    ],
)
def test_closed_forms(x, y, model, least):
    solution = lp.solve(x, y, time_limit=None, **model)
    assert solution.certified and solution.lower_bound <= least
    assert solution.objective == pytest.approx(least, rel=1e-6)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("seed", range(42))
def test_random_problems_agree_with_the_conic_program(seed):
    x, y, decay, slope, model = random_problem(seed)
    least, activation = conic_optimum(x, y, decay, slope, **model), f"leaky_relu({slope})"
    if least is None:
        with pytest.raises(lp.PerceptraError, match="weight_decay"):
            lp.solve(x, y, decay, activation=activation, **model)
        return
    solution = lp.solve(x, y, decay, activation=activation, time_limit=None, **model)
    check_solution(x, y, solution, slope, **model)
    # Clarabel's exponential cones are good to a few 1e-7.
    assert solution.certified and solution.objective == pytest.approx(least, rel=2e-6, abs=3e-7)


@pytest.mark.parametrize("leak", [0, 0.4])
@pytest.mark.parametrize("kind", PLANES)
def test_in_the_plane_branch_and_bound_agrees_with_turning_lines(kind, leak):
    rng = np.random.default_rng(1)
    x = PLANES[kind](rng).astype(float)
    old, new = (
        NeuronSearch(x, leak=leak),
        NeuronSearch(x, leak=leak, max_plane_points=0, restarts=1, steps=1),
    )
    for u in rng.normal(size=(10, len(x))):
        value, found = old(u := u - u.mean()).value, new.exactly(u)
        assert found.exact and found.value <= value * (1 + 1e-9) and value <= found.bound


def noisy(dim, n):
    rng = np.random.default_rng(n)
    return (x := rng.normal(size=(n, dim))), np.abs(x[:, 0]) - x[:, 1] * x[:, 2] + rng.normal(
        size=n
    ) / 5


def test_threads_change_nothing_and_the_bounds_close():
    seen = []
    one, two = (
        lp.solve(
            *noisy(4, 40), 0.003, time_limit=None, threads=k, progress=lambda *b: seen.append(b)
        )
        for k in (1, 3)
    )
    assert one.certified and (one.objective, one.lower_bound) == (two.objective, two.lower_bound)
    lower, upper = np.transpose(seen[: len(seen) // 2])
    assert (
        (np.diff(lower) >= 0).all() and (np.diff(upper) <= 0).all() and lower[0] < 0.9 * lower[-1]
    )


def test_a_search_that_is_cut_short_gives_a_true_bound():
    x, y = noisy(5, 200)
    solution = lp.solve(x, y, 0.003, time_limit=0.5)
    assert solution.timed_out
    check_solution(x, y, solution, 0, "squared")


@pytest.mark.parametrize("loss", ["squared", "hinge"])
@pytest.mark.parametrize(
    "model", [{"skip": True}, NO_C | {"penalize_biases": True}, NO_C | {"bias": "none"}]
)
def test_with_no_time_the_network_still_fits(model, loss):
    x, y = noisy(3, 12)
    y = y if loss == "squared" else np.sign(y - np.median(y))
    solution = lp.solve(x, y, time_limit=0, loss=loss, activation="leaky_relu(0.2)", **model)
    assert solution.timed_out
    check_solution(x, y, solution, 0.2, loss, **model)


@pytest.mark.parametrize(
    "model", [{}, {"loss": "logistic", "bias": "none"}, {"skip": True, "loss": "hinge"}]
)
def test_no_neuron_is_used_from_the_threshold_on(model):
    top = lp.max_weight_decay(X, Y, **model).value
    above, below = lp.regularization_path(X, Y, [1.02 * top, 0.9 * top], **model)
    assert above.seminorm < 1e-5 < below.seminorm and above.certified


@pytest.mark.parametrize(
    ("x", "y", "settings", "message"),
    [
        ([1, 2], [1, 3], NO_C | {"bias": "none"}, "No network without biases interpolates"),
        ([1, 2], [1, -1], NO_C | {"bias": "none", "loss": "hinge"}, "separates"),
        ([1, 1], [0, 1], {"loss": "logistic"}, "Samples 1 and 2"),
        ([1, 2], [0, 1], {"activation": "tanh"}, "no least norm"),
        ([1, 2], [0, 1], {"loss": "huber", "weight_decay": 0.1}, "no certificate"),
        ([1, 2, 3], [0, 1, 2], {"loss": "hinge"}, "two values"),
        ([1, 2], [0, 1], {"threads": 0}, "threads"),
    ],
)
def test_what_cannot_be_solved_is_refused(x, y, settings, message):
    with pytest.raises(lp.PerceptraError, match=message):
        lp.solve(x, y, **settings)


@pytest.mark.parametrize(
    "model",
    [
        {"activation": "leaky_relu(0.2)", "skip": True},
        NO_C | {"loss": "logistic", "penalize_biases": True},
        {"loss": "logistic", "bias": "none"},
    ],
)
def test_members_are_measured_under_their_own_model_and_never_beat_the_bound(model):
    x, y = noisy(3, 16)
    y = np.sign(y - np.median(y))
    run = lp.train(x, y, steps=3000, width=32, lr=0.02, seeds=2, weight_decay=0.01, **model)
    slope, shared = (
        0.2 * ("skip" in model),
        {k: v for k, v in model.items() if k not in ("activation", "loss")},
    )
    rows, least = run.results, lp.solve(x, y, 0.01, **model)
    assert (rows["objective"] >= least.lower_bound).all() and (rows["optimality_gap"] < 0.2).all()
    np.testing.assert_allclose(
        rows["optimality_gap"], rows["objective"] / least.objective - 1, atol=2e-6
    )
    widest = lp.solve(x, y, **model | {"loss": "hinge"}).objective
    np.testing.assert_allclose(rows["margin_gap"], 1 - rows["margin"] * widest, atol=2e-6)
    net = run.module.perceptra(0)
    lengths = np.sqrt((net.w**2).sum(1) + ("penalize_biases" in model) * net.b**2)
    own = lp.solve(x, net(x), activation=f"leaky_relu({slope})", **shared).objective
    assert rows["excess"][0] == pytest.approx(np.abs(net.a) @ lengths / own - 1, abs=3e-6)
    audited = lp.audit(
        run.member(0),
        x,
        y,
        0.01,
        **{k: model[k] for k in model.keys() & {"loss", "penalize_biases"}},
    )
    for name in ("optimality_gap", "margin_gap", "excess"):
        assert audited[name] == pytest.approx(rows[name][0], abs=3e-6)


def test_certified_minimum_takes_the_model():
    assert certified_minimum(X, Y, 0, loss="hinge", skip=True) == pytest.approx(3.041381)


def test_in_31_dimensions_there_are_intervals():
    x, y = noisy(31, 40)
    run = lp.train(
        x,
        y,
        steps=2000,
        width=64,
        lr=0.01,
        gain=3,
        weight_decay=1e-3,
        callbacks=[lp.OptimumMonitor(3)],
    )
    row = run.results.iloc[0]
    for name in ("optimality_gap", "excess"):
        assert 0 < row[f"{name}_low"] < row[f"{name}_high"] < np.inf
        assert name not in row and run.module.withheld()[name]
    assert "excess_low" in str(run)
    assert (
        "excess_low" not in (plain := lp.audit(run.module, x, y))
        and "intervals" in plain["withheld"]["excess"]
    )


def test_an_interval_holds_the_certified_value_however_little_time_it_has():
    x, y = noisy(3, 14)
    module = lp.train(
        x, y > 0, steps=500, width=32, lr=0.02, weight_decay=0.01, loss="logistic"
    ).module
    exact = lp.audit(module, x, y > 0, intervals=True)
    for seconds in (0, 0.05):
        row = lp.audit(module, x, y > 0, intervals=True, time_limit=seconds)
        for name in ("optimality_gap", "excess", "margin_gap"):
            assert row[f"{name}_low"] - 2e-6 <= exact[name] <= row[f"{name}_high"] + 2e-6
            assert exact[f"{name}_high"] - exact[f"{name}_low"] < 1e-5


def test_many_inputs_get_an_excess_on_a_line_and_elsewhere_cost_no_outputs(monkeypatch):
    rng = np.random.default_rng(0)
    t, settings = rng.normal(size=1500), {"steps": 5, "width": 4, "seeds": 1}
    line = lp.train(np.outer(t, [0.6, 0.8]), np.abs(t), **settings)
    net = line.module.networks()[0]
    order = np.argsort(t)
    slopes = np.diff(net(np.outer(t[order], [0.6, 0.8]))) / np.diff(t[order])
    least = max(np.abs(np.diff(slopes)).sum(), abs(slopes[0] + slopes[-1]))
    assert line.results["excess"][0] == pytest.approx(line.results["seminorm"][0] / least - 1, 1e-5)
    monkeypatch.setattr(Budget, "bracket", None)  # which needs the outputs
    cloud = lp.train(rng.normal(size=(1500, 3)), t, **settings)
    assert "OptimumMonitor" in cloud.module.withheld()["excess"]
