"""A fit that nothing watches runs no solver until its results are read."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback
from reference import fit

import lightning_perceptra as lp
from lightning_perceptra.solvers import optimum

X = np.random.default_rng(0).normal(size=(8, 2))
SETTINGS = {"steps": 120, "width": 4, "seeds": 2, "grid": {"weight_decay": [0, 0.01]}}


class Observer(Callback):
    """Any callback from outside the package may read the logged values."""


@pytest.fixture
def solved_problems(monkeypatch):
    problems, solve_cheaply = [], optimum.cheap_solution

    def record_problem(x, y, weight_decay, *arguments):
        problems.append(weight_decay)
        return solve_cheaply(x, y, weight_decay, *arguments)

    monkeypatch.setattr(optimum, "cheap_solution", record_problem)
    return problems


@pytest.mark.parametrize(("y", "loss"), [(np.abs(X[:, 0]), "squared"), (X.prod(1) > 0, "hinge")])
def test_deferred_values_equal_immediate_ones(y, loss, solved_problems):
    expected = lp.train(X, y, loss=loss, callbacks=[Observer()], **SETTINGS)
    solve_count = len(solved_problems)
    run = lp.train(X, y, loss=loss, **SETTINGS)
    run.predict(X), run.member(0), run.networks
    assert len(solved_problems) == solve_count > 0
    pd.testing.assert_frame_equal(run.results, expected.results, check_exact=True)
    pd.testing.assert_frame_equal(run.history, expected.history, check_exact=True)
    assert run.module.withheld() == expected.module.withheld()
    assert run.results["excess"].notna().all() and len(solved_problems) == 2 * solve_count


@pytest.mark.parametrize("action", ["copy", "continue", "edit", "checkpoint"])
def test_deferred_values_describe_the_weights_of_their_update(action):
    def get_history(callbacks):
        module, data = (
            lp.PerceptronModule(width=4, weight_decay=0.01),
            lp.Table(x=X, y=X[:, 0] ** 2),
        )
        fit(module, data, 3, callbacks=[lp.LossMonitor(), *callbacks])
        if action == "copy":
            module = copy.deepcopy(module)
        elif action == "continue":
            fit(module, data, 5, callbacks=callbacks)
        elif action == "edit":
            module.weights.data.mul_(2)
            module.results()
        else:
            torch.save(module.population_checkpoint(), "population.ckpt")
            module = lp.PerceptronModule.load_from_checkpoint("population.ckpt")
        return module.history_table()

    history = get_history([])
    assert history["optimality_gap"].notna().all() and history["excess"][1:].notna().all()
    pd.testing.assert_frame_equal(history, get_history([Observer()]), check_exact=True)


def test_a_large_population_is_measured_at_once(monkeypatch, solved_problems):
    monkeypatch.setattr("lightning_perceptra.modules.deferred.MAX_BYTES", 100)
    lp.train(X, np.abs(X[:, 0]), steps=1, width=4)
    assert solved_problems == [0]
