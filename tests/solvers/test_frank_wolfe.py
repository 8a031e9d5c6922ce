"""Frank–Wolfe against its bound, a closed form and a quadratic program."""

import cvxpy as cp
import numpy as np
import pytest

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.solvers.frank_wolfe import frank_wolfe, frank_wolfe_network
from lightning_perceptra.theory.norms import path_norm, weight_norm
from lightning_perceptra.theory.perceptron import Perceptron


@pytest.mark.parametrize("corrective", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_bound_holds_at_every_iteration_on_finite_dictionaries(seed, corrective):
    rng = np.random.default_rng(seed)
    k, n = rng.integers(1, 80, 2)
    dictionary = rng.normal(size=(k, n)) * rng.uniform(size=(k, 1)) + seed % 2
    target = rng.dirichlet(np.full(k, 0.3)) @ dictionary
    run = frank_wolfe(dictionary, target, 60, corrective=corrective)
    assert run.bounds == pytest.approx(np.mean(dictionary**2, axis=1).max() / np.arange(1, 61))
    assert (run.errors <= run.bounds).all()
    assert (np.diff(run.errors) <= 1e-15).all()
    assert run.weights.min() >= 0 and run.weights.sum() == pytest.approx(1)
    assert np.mean((run.weights @ dictionary - target) ** 2) == pytest.approx(run.errors[-1])


@pytest.mark.parametrize("corrective", [False, True])
def test_orthonormal_dictionary_nearly_attains_the_bound(corrective):
    run = frank_wolfe(np.sqrt(50) * np.eye(50), np.full(50, 50**-0.5), 50, corrective=corrective)
    assert run.errors == pytest.approx(1 / np.arange(1, 51) - 1 / 50, abs=1e-12)


def test_step_and_vector_are_chosen_jointly():
    rng = np.random.default_rng(0)
    dictionary = rng.normal(size=(20, 8)) * rng.uniform(size=(20, 1))
    target, steps = rng.normal(size=8), np.linspace(0, 1, 2001)[:, None, None]
    for i in range(1, 5):
        last = frank_wolfe(dictionary, target, i).weights @ dictionary
        best = np.mean((steps * last + (1 - steps) * dictionary - target) ** 2, axis=-1).min()
        assert frank_wolfe(dictionary, target, i + 1).errors[-1] == pytest.approx(best, rel=1e-6)


def test_corrective_form_finds_the_nearest_point_of_the_hull():
    rng = np.random.default_rng(1)
    dictionary, target = rng.normal(size=(40, 25)), 0.5 * rng.normal(size=25)
    weights = cp.Variable(40, nonneg=True)
    distance = cp.Minimize(cp.sum_squares(weights @ dictionary - target) / 25)
    least = cp.Problem(distance, [cp.sum(weights) == 1]).solve(solver=cp.CLARABEL)
    run = frank_wolfe(dictionary, target, 40, corrective=True)
    assert run.errors[-1] == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("dim", [1, 2, 10])
def test_networks_keep_the_bound_and_have_the_reported_errors(dim):
    rng = np.random.default_rng(dim)
    teacher = Perceptron(rng.normal(size=(6, dim)), rng.normal(size=6), rng.normal(size=6), 2.0)
    x, origin = rng.normal(size=(120, dim)) + 0.5, np.zeros((1, dim))
    y, radius, centre = teacher(x), float(path_norm(teacher)), teacher(origin)[0]
    plain, corrective = (
        frank_wolfe_network(x, y, radius, 50, at_origin=centre, corrective=choice)
        for choice in (False, True)
    )
    for run in (plain, corrective):
        assert run.exact == (dim <= 2)
        assert (run.errors <= run.bounds).all()
        for i, network in enumerate(run.networks):
            assert network.width <= i + 1
            assert weight_norm(network) <= radius * (1 + 1e-12)
            assert network(origin) == pytest.approx(centre)
            assert np.mean((network(x) - y) ** 2) == pytest.approx(run.errors[i], abs=1e-12)
    assert corrective.errors[-1] < plain.errors[-1] < plain.errors[4]


def test_a_seed_fixes_the_local_search():
    x = np.random.default_rng(0).normal(size=(50, 5))
    first, second = (frank_wolfe_network(x, np.abs(x[:, 0]), 2, 10, seed=3) for _ in range(2))
    assert np.array_equal(first.network.w, second.network.w)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: frank_wolfe(np.eye(3), np.ones(2), 5), "shape"),
        (lambda: frank_wolfe(np.eye(3), np.ones(3), 0), "iterations"),
        (lambda: frank_wolfe_network(np.eye(3), np.ones(3), 0, 5), "radius"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(PerceptraError, match=message):
        call()
