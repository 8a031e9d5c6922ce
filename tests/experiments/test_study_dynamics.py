"""The studies early-alignment, max-margin, edge-of-stability and lazy-training."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from study_checks import flipped, full_plan

from lightning_perceptra import Perceptron, run_study
from lightning_perceptra.experiments import (
    early_alignment,
    edge_of_stability,
    lazy_training,
    max_margin,
)


def small(name, **overrides):
    overrides = {"backend": "batched", "seeds": 5, "width": 10} | overrides
    return run_study(name, "s", overrides=overrides, report=False)


def check(results, study, cases):
    assert flipped(results, cases) == [["holds", "fails"]] * len(cases)
    assert any(v["source"] for v in results.verdicts)
    assert any(v["claim"].startswith("Control") for v in results.verdicts)
    assert all(len(figure.axes) > 1 for figure, _ in study.figures(results).values())
    assert full_plan(results.config["name"])[0] >= len(results.table)


def both(name, true, false):
    return {name: true}, {name: false}


def test_early_alignment():
    results = small("early-alignment", max_steps=600)
    rows = results.select(variant="small")
    assert rows["line_loss"].tolist() == pytest.approx([0.0875214] * 5)
    assert (rows["early_neurons"] < 1.5).all()
    cases = [
        both("early_neurons", 1, 9),
        both("effective_neurons", 1, 9),
        both("train_loss", 0.08, 0.001),
        both("train_loss", 0.0875214, 0.0877),
        both("effective_neurons", 20, 2),
        both("train_loss", 1e-9, 0.08),
    ]
    check(results, early_alignment, cases)


def test_max_margin():
    results = small("max-margin", max_steps=1000, width=30)
    table = results.table
    assert (table["margin"] / (1 - table["margin_gap"])).tolist() == pytest.approx(
        [1 / 4.240328] * 15
    )
    assert table["early_margin_gap"].tolist() == table["margin_gap"].tolist()
    cases = [
        both("margin_gap", 0.01, 2),
        both("early_kernel_margin_gap", 9, 1e-3),
        both("margin_gap", 0.1, 0.3),
        both("margin_gap", 0, -1e-3),
        both("margin_gap", lambda t: np.where(t["variant"] == "logistic", 0.1, 0.5), 0.1),
    ]
    check(results, max_margin, cases)


def test_the_kernel_machines_margin_against_a_quadratic_program():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(6, 2)), np.array([1.0, -1] * 3)
    w, b = rng.normal(size=(30, 2)), rng.normal(size=30)
    signed = y[:, None] * np.maximum(x @ w.T + b, 0)
    separates = {"type": "ineq", "fun": lambda a: signed @ a - 1, "jac": lambda a: signed}
    best = minimize(lambda a: a @ a, np.zeros(30), constraints=separates, tol=1e-12).x
    assert max_margin.kernel_margin_gap(Perceptron(w, b, 3 * best, 0), x, y) == pytest.approx(
        0, abs=1e-5
    )
    other = np.linalg.pinv(signed).sum(1)
    expected = 1 - np.linalg.norm(best) / np.linalg.norm(other)
    assert max_margin.kernel_margin_gap(Perceptron(w, b, other, 0), x, y) == pytest.approx(
        expected, 1e-4
    )


def test_edge_of_stability():
    pairs = "lightning_perceptra.experiments.edge_of_stability.LossPairs"
    callbacks = [{"class_path": c, "init_args": {"every": 5}} for c in ("SharpnessMonitor", pairs)]
    results = small("edge-of-stability", max_steps=22, callbacks=callbacks)
    measured = results.history.dropna(subset="train_loss")["step"].unique()
    assert measured.tolist() == [0, 5, 6, 10, 11, 15, 16, 20, 21, 22]
    near, often = both("edge_ratio", 1.02, 0.5), both("rises", 0.4, 0)
    cases = [
        near,
        near,
        often,
        both("loss_ratio", 0.9, 1.1),
        near,
        near[::-1],
        often[::-1],
        near,
        near,
    ]
    check(results, edge_of_stability, cases)


def test_the_second_half_of_a_made_up_history():
    steps = pd.Index([10, 11, 55, 56, 70, 71, 85, 86, 100], name="step")
    history = pd.DataFrame({"train_loss": [1, 9, 4, 5, 4, 3, 2, 1, 3], "sharpness": 15.0}, steps)
    found = edge_of_stability.second_half({"step": 100, "lr": 0.2, "momentum": 0.5}, history)
    assert found == pytest.approx({"edge_ratio": 1, "rises": 1 / 3, "loss_ratio": 0.5})


def test_lazy_training():
    results = small("lazy-training", max_steps=3)
    assert results.verdicts[0]["verdict"] == "inconclusive"
    results.table = results.table.assign(finished=True)
    cases = [
        both("lazy_gap", lambda t: 1 / t["gain"], 0.3),
        both("weight_distance", 1e-4, 0.1),
        both("lazy_gap", 0.01, 0.3),
        both("kernel_distance", 0.01, 0.3),
        both("lazy_gap", 0.3, 0.01),
        both("excess", 9, 0.1),
        both("test_loss", lambda t: t["gain"], lambda t: 1 / t["gain"]),
    ]
    check(results, lazy_training, cases)
