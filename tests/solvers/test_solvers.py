"""The solvers against reference values, other solvers, and certificates recomputed from scratch."""

import itertools
import time
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from brute_force import compute_polar, evaluate_neurons
from point_sets import PLANES, make_circle
from scipy.optimize import linprog

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.solvers import problem
from lightning_perceptra.solvers.columns import ColumnSolver
from lightning_perceptra.solvers.hull import affine_hull
from lightning_perceptra.solvers.optimum import (
    NeuronSearch,
    certified_minimum,
    max_weight_decay,
    regularization_path,
    solve,
)
from lightning_perceptra.solvers.problem import PreprocessedData
from lightning_perceptra.theory.norms import least_seminorm_1d, seminorm, weight_norm

GAP = np.concatenate([-np.linspace(1, 2, 15), np.linspace(1, 2, 15)])
CORNERS = np.array(list(itertools.product([-1.0, 1.0], repeat=2)))


def check(x, y, solution, certified=True):
    """Both bounds, from the network and the dual alone."""
    x, u, decay = x.reshape(len(y), -1), solution.dual, solution.weight_decay
    errors = solution.network(x) - y
    norm, loss = weight_norm(solution.network), np.mean(errors**2) / 2
    gain = u @ (y - y.mean())
    if decay:
        upper, lower = loss + decay * norm, decay * gain - len(y) * decay**2 * (u @ u) / 2
        assert solution.train_loss == pytest.approx(loss, rel=1e-6)
    else:
        upper, lower = norm, gain
        assert np.abs(errors).max() <= 1e-7 * np.ptp(y)
    assert solution.seminorm == pytest.approx(norm, rel=1e-9)
    assert solution.objective == pytest.approx(upper, rel=1e-7, abs=0)
    assert solution.lower_bound == pytest.approx(lower, rel=1e-7, abs=0)
    assert abs(u.sum()) <= 1e-12 * np.abs(u).sum()
    if x.shape[1] <= 2:
        assert compute_polar(x, u) <= 1 + 1e-8
    assert solution.certified == certified == (upper - lower <= 1e-6 * upper)


def dictionary_optimum(x, y, decay, directions):
    """The optimum over finitely many neurons, by HiGHS or Clarabel."""
    outputs = evaluate_neurons(x, directions).T
    if not decay:
        costs = np.append(np.ones(2 * outputs.shape[1]), 0)
        bounds = [(0, None)] * (len(costs) - 1) + [(None, None)]
        matrix = np.column_stack([outputs, -outputs, np.ones(len(y))])
        return linprog(costs, A_eq=matrix, b_eq=y, bounds=bounds).fun
    a, c = cp.Variable(outputs.shape[1]), cp.Variable()
    risk = cp.sum_squares(outputs @ a + c - y) / (2 * len(y)) + decay * cp.norm1(a)
    return cp.Problem(cp.Minimize(risk)).solve(solver=cp.CLARABEL)


@pytest.mark.parametrize(
    ("decay", "objective", "norm"),
    [
        (0, 2, 2),
        (0.002, 0.003916, 1.916),
        (0.02, 0.0316, 1.16),
        (1 / 21, 1 / 21, 0),
        (5, 1 / 21, 0),
    ],
)
def test_reference_values_of_the_absolute_value(decay, objective, norm):
    solution = solve(GAP, np.abs(GAP), decay)
    assert (solution.objective, solution.seminorm) == pytest.approx((objective, norm), abs=1e-12)
    check(GAP, np.abs(GAP), solution)


@pytest.mark.parametrize(
    ("x", "y", "least"),
    [
        (CORNERS, CORNERS.prod(axis=1), 2 * np.sqrt(2)),
        (np.vstack([[0, 0], make_circle(6)]), np.eye(7)[0], 3),
    ],
)
def test_reference_values_in_the_plane(x, y, least):
    solution = solve(x, y)
    assert solution.seminorm == pytest.approx(least, rel=1e-6)
    check(x, y, solution)


# V > S for the first two, S > V for the third, and the risk minimiser of the last has S = V.
SHAPES = [np.sin, np.square, lambda t: 5 * t + np.sin(t), lambda t: np.maximum(t, 0)]


@pytest.mark.parametrize("seed", range(16))
def test_line_agrees_with_other_solvers(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rng.integers(2, 25))
    y = SHAPES[seed % 4](2 * x) + 0.2 * (seed % 3) * rng.normal(size=len(x))
    assert solve(x, y).seminorm == pytest.approx(least_seminorm_1d(x, y), rel=1e-12)
    for share in (0, 0.3, 0.01):
        inputs = np.round(x, 1)[:, None] if share else x[:, None]  # with repeats
        solution = solve(inputs, y, share * max_weight_decay(inputs, y).value)
        check(inputs, y, solution)
        other = dictionary_optimum(inputs, y, solution.weight_decay, np.array([[1.0], [-1.0]]))
        assert solution.objective == pytest.approx(other, rel=1e-6, abs=1e-8)
        assert seminorm(solution.network) == pytest.approx(solution.seminorm, rel=1e-9)


def exact_bound(x, y, solution):
    """The lower bound of a dual on the line, once it is found feasible in rational arithmetic."""
    u, x, y = (np.array([Fraction(v) for v in part]) for part in (solution.dual, x, y))
    assert abs(u.sum()) <= 1e-15 * np.abs(u).sum() * bool(solution.weight_decay)
    for kink, side in itertools.product(x, (1, -1)):
        assert abs(u @ np.maximum(side * (x - kink), 0)) <= 1 + 1e-11
    gain, decay = float(u @ y), solution.weight_decay
    return decay * gain - len(y) * decay**2 * float(u @ u) / 2 if decay else gain


def test_line_is_certified_when_the_gaps_span_many_orders_of_magnitude():
    rng = np.random.default_rng(0)
    for _ in range(200):
        x = np.exp(4 * rng.normal(size=rng.integers(3, 12)))
        y = rng.normal(size=len(x))
        solution = solve(x, y, rng.choice([0, 0.9, 0.5, 1e-3]) * max_weight_decay(x, y).value)
        assert solution.certified
        assert exact_bound(x, y, solution) == pytest.approx(solution.objective, rel=1e-6)


@pytest.mark.parametrize("decay", [0, 1e-2, 1e-7, 1e-13])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_line_is_certified_at_100_000_uneven_points(noise, decay):
    rng = np.random.default_rng(1)
    x = np.sort(rng.normal(size=100_000))
    y = np.sin(3 * x) + noise * rng.normal(size=len(x))
    solution = solve(x, y, decay)
    assert solution.certified

    # Running sums stand in for the n² activations, on both sides of the gap.
    u, net = solution.dual, solution.network
    tails = np.cumsum(u[:0:-1])[::-1]
    right = np.append(np.cumsum((tails * np.diff(x))[::-1])[::-1], 0)
    assert max(np.abs(right).max(), np.abs(right - right[0]).max()) <= 1 + 1e-9
    assert abs(tails[0] + u[0]) <= 1e-12 * np.abs(u).max()
    gain = tails @ np.diff(y)
    lower = decay * gain - len(y) * decay**2 * (u @ u) / 2 if decay else gain
    upper = solution.train_loss + decay * weight_norm(net) if decay else weight_norm(net)
    assert lower == pytest.approx(upper, rel=1e-6, abs=0)
    # At the optimum y − f = n λ u.
    fitted = (y - len(y) * decay * u)[::1000]
    assert net(x[::1000]) == pytest.approx(fitted, abs=1e-6 + 1e-14 * solution.seminorm)


@pytest.mark.parametrize(("distance", "certified"), [(1e-7, True), (1e-12, False)])
def test_the_bound_stays_true_when_points_are_too_close_for_float64(distance, certified):
    rng = np.random.default_rng(2)
    x = np.repeat(rng.normal(size=10), 2) + np.tile([0, distance], 10)
    y = rng.normal(size=20)
    solution = solve(x, y)
    assert solution.certified == certified
    assert solution.seminorm == pytest.approx(least_seminorm_1d(x, y), rel=1e-12)
    assert solution.lower_bound == pytest.approx(exact_bound(x, y, solution), rel=1e-12)


@pytest.mark.parametrize("share", [0, 0.05])
@pytest.mark.parametrize("kind", PLANES)
def test_plane_agrees_with_a_program_over_fixed_directions(kind, share):
    rng = np.random.default_rng(3)
    x = PLANES[kind](rng).astype(float)
    y = rng.normal(size=len(x))
    solution = solve(x, y, share * max_weight_decay(x, y).value)
    check(x, y, solution)
    # Fixed directions cannot beat the optimum, and with the solver's own they reach it.
    own = solution.network.w / np.linalg.norm(solution.network.w, axis=1, keepdims=True)
    directions = np.vstack([make_circle(24), own])
    other = dictionary_optimum(x - x.mean(axis=0), y, solution.weight_decay, directions)
    assert solution.objective == pytest.approx(other, rel=5e-6)


@pytest.mark.parametrize(("noise", "decay"), [(0.1, 0), (0, 1e-4)])
def test_plane_is_certified_at_200_points(noise, decay):
    rng = np.random.default_rng(4)
    x = rng.normal(size=(200, 2))
    y = np.sin(2 * x[:, 0]) * x[:, 1] + noise * rng.normal(size=200)
    check(x, y, solve(x, y, decay, time_limit=None))


def test_plane_merges_repeated_inputs():
    rng = np.random.default_rng(5)
    x, y = rng.integers(0, 3, (30, 2)).astype(float), rng.normal(size=30)
    check(x, y, solve(x, y, 0.01))
    check(x, x.prod(axis=1), solve(x, x.prod(axis=1)))


@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize("decay", [0, 0.01])
def test_a_line_or_plane_inside_a_higher_dimension_is_solved_exactly(rank, decay):
    rng = np.random.default_rng(6)
    flat, y = rng.normal(size=(15, rank)), rng.normal(size=15)
    x = flat @ np.linalg.qr(rng.normal(size=(5, rank)))[0].T + 3
    solution = solve(x, y, decay)
    check(x, y, solution)
    assert compute_polar(flat, solution.dual) <= 1 + 1e-8
    assert solution.objective == pytest.approx(solve(flat, y, decay).objective, rel=1e-6)


@pytest.mark.parametrize("decay", [0, 0.01])
def test_three_dimensions_are_certified_and_beat_fixed_directions(decay):
    rng = np.random.default_rng(7)
    x, y = rng.normal(size=(10, 3)), rng.normal(size=10)
    solution = solve(x, y, decay, time_limit=None)
    check(x, y, solution)
    directions = rng.normal(size=(2000, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    assert np.abs(evaluate_neurons(x, directions) @ solution.dual).max() <= 1
    assert 0 < solution.lower_bound < solution.objective
    assert solution.objective < dictionary_optimum(x, y, decay, directions[:200])


def test_local_search_recovers_a_single_neuron():
    rng = np.random.default_rng(8)
    x = rng.normal(size=(150, 4))
    y = np.maximum(x @ [0.5, 0.5, -0.5, 0.5] - 0.2, 0)
    assert solve(x, y, 1e-3, time_limit=None).objective <= 1e-3


@pytest.mark.parametrize("dim", [2, 5])
@pytest.mark.parametrize("decay", [0, 1e-3])
def test_time_limit_returns_a_valid_network(dim, decay):
    rng = np.random.default_rng(9)
    x, y = rng.normal(size=(40, dim)), rng.normal(size=40)
    solution = solve(x, y, decay, time_limit=0)
    assert solution.timed_out
    check(x, y, solution, certified=False)


@pytest.mark.parametrize("rounds", [3, 8, 12])
def test_an_interrupted_interpolation_still_interpolates(rounds):
    rng = np.random.default_rng(10)
    x, y = rng.normal(size=(150, 4)), rng.normal(size=150)
    check(x, y, ColumnSolver(PreprocessedData(x, y), 0).solve(0.0, np.inf, rounds), certified=False)


@pytest.mark.parametrize("dim", [1, 2, 4])
@pytest.mark.parametrize("decay", [0, 0.1])
def test_trivial_samples(dim, decay):
    x = np.random.default_rng(11).normal(size=(6, dim))
    for count in (1, 6):
        solution = solve(x[:count], np.full(count, 0.1), decay)
        assert (solution.objective, solution.certified) == (0, True)
        assert (solution.network(x) == 0.1).all()
    y = np.array([0.0, 3.0])
    check(x[:2], y, solve(x[:2], y, decay))
    assert solve(x[:2], y).seminorm == pytest.approx(3 / np.linalg.norm(x[0] - x[1]))
    assert solve(x[[0, 0]], y, 0.1).objective == pytest.approx(np.var(y) / 2)


@pytest.mark.parametrize("dim", [1, 2])
def test_scaling_and_shifting_the_data(dim):
    rng = np.random.default_rng(12)
    x, y = rng.integers(0, 1000, (20, dim)).astype(float), rng.integers(0, 99, 20).astype(float)
    base = solve(x, y, 0.5).objective
    assert solve(x + 2.0**40, y - 2.0**30, 0.5).objective == pytest.approx(base, rel=1e-6)
    assert solve(x * 1e-20, y * 1e9, 0.5e-11).objective == pytest.approx(base * 1e18, rel=1e-6)


@pytest.mark.parametrize("dim", [1, 2])
def test_path_matches_separate_solves_and_is_constant_from_the_threshold(dim):
    rng = np.random.default_rng(13)
    x, y = rng.normal(size=(30, dim)), rng.normal(size=30)
    top = max_weight_decay(x, y)
    assert top.exact
    assert top.value == top.bound == pytest.approx(compute_polar(x, y - y.mean()) / 30)
    decays = top.value * np.array([0.01, 1.001, 0, 0.99, 0.2, 0.01])
    path = regularization_path(x, y, decays)
    for decay, solution in zip(decays, path, strict=True):
        check(x, y, solution)
        assert solution.objective == pytest.approx(solve(x, y, decay).objective, rel=1e-6)
    assert path[1].seminorm == 0 < path[3].seminorm


def test_certified_minimum_answers_only_where_it_is_sure():
    rng = np.random.default_rng(14)
    x, y = rng.normal(size=(150, 4)), rng.normal(size=150)
    assert max_weight_decay(GAP, np.abs(GAP)).value == pytest.approx(1 / 21)
    assert certified_minimum(GAP, np.abs(GAP), 0.02) == pytest.approx(0.0316)
    plane = x[:40, :2], y[:40], 0.01
    assert certified_minimum(*plane) == certified_minimum(*plane) == solve(*plane).objective
    assert certified_minimum(x[:, :2], y, 1e-3) is None
    assert certified_minimum([0, 0, 1], [0, 1, 2], 0) is None
    top = max_weight_decay(x, y)
    assert not top.exact and top.value < top.bound
    assert certified_minimum(x, y, (top.value + top.bound) / 2) is None
    assert certified_minimum(x, y, top.bound) == pytest.approx(np.var(y) / 2)


@pytest.mark.parametrize("kind", [*PLANES, "line", "repeats"])
def test_exact_search_matches_enumeration(kind):
    rng = np.random.default_rng(15)
    others = {"line": rng.integers(0, 9, (20, 1)), "repeats": rng.integers(0, 3, (20, 2))}
    x = (others[kind] if kind in others else PLANES[kind](rng)).astype(float)
    search = NeuronSearch(x)
    for _ in range(10):
        u = rng.normal(size=len(x))
        u -= u.mean()
        found = search(u)
        assert found.exact
        assert found.value == found.bound == pytest.approx(compute_polar(x, u), rel=1e-12)
        assert np.linalg.norm(found.w, axis=1) == pytest.approx(1)
        sums = np.maximum(found.w @ x.T + found.b[:, None], 0) @ u
        assert sums == pytest.approx(found.correlations, abs=1e-8 * found.value)


def test_local_search_comes_close_to_the_exact_value_and_its_bound_holds():
    rng = np.random.default_rng(16)
    x = rng.normal(size=(100, 2)) * [1, 5]
    exact, local = NeuronSearch(x), NeuronSearch(x, max_plane_points=0)
    for _ in range(20):
        u = rng.normal(size=100)
        u -= u.mean()
        found, value = local(u), exact(u).value
        assert not found.exact
        assert 0.98 * value <= found.value <= value * (1 + 1e-12) <= found.bound * (1 + 1e-11)
        sums = np.maximum(found.w @ x.T + found.b[:, None], 0) @ u
        assert sums == pytest.approx(found.correlations)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: solve([0, 1, 0], [1, 2, 3]), "Samples 1 and 3 .* --weight_decay"),
        (lambda: solve([[0, 1], [0, 1]], [1, 2]), "--weight_decay"),
        (lambda: solve([0, 1], [1, 2], -1), "weight_decay is -1"),
        (lambda: solve([0, 1], [1, 2], time_limit=-1), "time_limit"),
        (lambda: solve([0, np.nan], [1, 2]), "row 2"),
        (lambda: solve([0, 1e200], [1, 2]), "rescale"),
        (lambda: solve(make_circle(5001), np.arange(5001)), "5,001 distinct inputs"),
        (lambda: NeuronSearch(GAP)(np.ones(30)), "sum to 0"),
        (lambda: NeuronSearch(GAP)(np.zeros(3)), "30 finite weights"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(PerceptraError, match=message):
        call()


@pytest.mark.parametrize(
    ("n", "dim", "decay"), [(3000, 700, 0), (200, 12000, 0), (20000, 200, 1e-4)]
)
def test_the_time_limit_holds_for_wide_and_long_data(n, dim, decay):
    rng = np.random.default_rng(0)
    solve(rng.normal(size=(9, 3)), rng.normal(size=9), time_limit=None)  # compile
    x = rng.normal(size=(n, dim))
    start = time.thread_time()
    solution = solve(x, np.abs(x[:, 0]), decay, time_limit=0.2)
    assert time.thread_time() - start < 3 and solution.timed_out
    assert 0 < solution.lower_bound <= 2 * (decay or 1)  # what |x₁| itself attains


@pytest.mark.parametrize("rank", [1, 2, 5, 40])
@pytest.mark.parametrize("n", [30, 90])
def test_without_a_factorisation_both_bounds_stay_true(monkeypatch, n, rank):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, 40)) + 3
    x[:, 0], x[-1] = 7, x[-2]
    y = np.abs(x[:, 1] - 3) + np.abs(x[:, 2] - 3)
    thorough = solve(x, y, 0.01, time_limit=0.5 if rank > 2 else None)
    monkeypatch.setattr(problem, "WORK_PER_SECOND", 1)
    quick = solve(x, y, 0.01, time_limit=0.5 if rank > 2 else 100)
    assert len(PreprocessedData(x, y, 1).x) == n - 1 and quick.certified >= (rank <= 2)
    loss = np.mean((quick.network(x) - y) ** 2) / 2
    assert quick.objective == pytest.approx(loss + 0.01 * weight_norm(quick.network))
    assert 0 < quick.lower_bound <= thorough.objective * (1 + 1e-9)
    assert NeuronSearch(x)(quick.dual).value <= 1 + 1e-9


@pytest.mark.parametrize("shape", [(50, 30), (30, 50), (1100, 1100)])
def test_the_quick_spectral_norm_is_an_upper_bound(shape):
    x = np.random.default_rng(0).normal(size=shape)
    exact = np.linalg.norm(x - x.mean(0), 2)
    assert exact <= affine_hull(x, quick=True).principal[2] <= 1.42 * exact
