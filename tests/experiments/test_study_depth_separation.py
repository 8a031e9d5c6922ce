"""The depth-separation study."""

import itertools

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from study_checks import flipped, full_plan

from lightning_perceptra import Perceptron, run_study
from lightning_perceptra.experiments.depth_separation import figures
from lightning_perceptra.experiments.depth_tables import best_shallow_fit, l1_gradient, separation
from lightning_perceptra.theory.sawtooth import piece_bound, sawtooth, shallow_fit_error

GRID = (np.arange(100_000) + 0.5) / 100_000


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    tiny = {"restarts": 1, "levels": [2], "shallow": [4, 64], "ks": [2, 3], "hardest": [3]}
    tiny |= {"constructions": [2, 6], "widths": [2, 32], "depths": [1, 2], "draws": range(5)}
    overrides = {f"params.{name}": value for name, value in tiny.items()}
    overrides |= {"parts.limited.sweep.k": [{"k": 6, "depth": 2, "width": 2}]}
    overrides |= {"max_steps": 5, "seeds": 5}
    return run_study("depth-separation", tmp_path_factory.mktemp("depth"), False, overrides, False)


def test_l1_error_and_its_gradient_against_a_grid_and_differences():
    rng = np.random.default_rng(0)
    facing, kinks, a = np.array([1.0, -1, 1, -1]), rng.uniform(-1, 9, 4), rng.normal(0, 0.1, 4)
    theta = np.r_[kinks, a, 0.4]
    value, gradient = l1_gradient(theta, facing, 3)
    net = Perceptron(facing[:, None], -facing * kinks, a, 0.4)
    assert value == pytest.approx(8 * np.abs(net(8 * GRID) - sawtooth(3, GRID)).mean())
    differences = approx_fprime(theta, lambda t: l1_gradient(t, facing, 3)[0])
    assert gradient == pytest.approx(differences, abs=1e-4)


def test_the_search_beats_the_construction_where_that_is_not_the_best():
    net = best_shallow_fit(2, 3, 6)
    assert net.width == 3
    assert np.abs(net(GRID) - sawtooth(2, GRID)).mean() < 0.8 * shallow_fit_error(2, 3)


def test_the_piece_bound_covers_every_architecture():
    shapes = (w for depth in (1, 2, 3) for w in itertools.product(range(1, 9), repeat=depth))
    assert separation(3, 0)["piece_bound"] == max(piece_bound(w) for w in shapes if sum(w) <= 8)


def test_theorems_hold_however_short_the_training(results):
    assert [verdict["verdict"] for verdict in results.verdicts[:8]] == ["holds"] * 8
    assert results.verdicts[11]["verdict"] == "fails"


def test_each_verdict_can_flip(results):
    def only(variant):
        return {"l1_error": lambda t: np.where(t["variant"] == variant, 1e-3, 0.25)}

    cases = [
        ({}, {"l1_error": 1e-6}),
        ({}, {"weight_norm": lambda t: 31.0 * t["k"]}),
        ({}, {"seminorm": lambda t: t["seminorm"] / 2}),
        ({}, {"lower_bound": 0.03}),
        ({}, {"upper_bound": 0.17}),  # far above the theorem's bound, which is 0.088 there
        ({}, {"l1_error": 0.17}),
        ({}, {"upper_bound": 0.04}),
        ({}, {"pieces": lambda t: t["piece_bound"] + 1}),
        ({"pieces": lambda t: 32 * t["depth"]}, {"pieces": lambda t: t["piece_bound"]}),
        (only("wide"), only("narrow")),
        (only("perturbed"), only("wide")),
        (only("wide"), only("placed")),
        (only("placed"), only("wide")),
    ]
    assert flipped(results, cases) == [["holds", "fails"]] * 13


def test_figures_count_a_diverged_seed_as_a_miss(results, monkeypatch):
    lost = results.table["seed"] == 0
    status, errors = np.where(lost, "diverged", "ok"), np.where(lost, np.nan, 1e-3)
    monkeypatch.setattr(results, "table", results.table.assign(status=status, l1_error=errors))
    drawn = figures(results)
    assert [len(figure.axes) for figure, _ in drawn.values()] == [2, 3, 2, 8]
    assert {y for line in drawn["training"][0].axes[0].lines for y in line.get_ydata()} == {0.8}


def test_full_scale_plans():
    members, tables = full_plan("depth-separation")
    assert (members, len(tables)) == (16 * (3 + 11 + 4 * 6), 4)
