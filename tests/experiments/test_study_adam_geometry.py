"""The adam-geometry study."""

import numpy as np
import pandas as pd
import pytest
from verdicts import check_flips, claims_of, runs

from lightning_perceptra import run_study
from lightning_perceptra.experiments.adam_geometry import figures, geometry
from lightning_perceptra.theory.perceptron import Perceptron


@pytest.mark.parametrize("claim", claims_of("adam-geometry"), ids=lambda claim: claim.claim[:40])
def test_each_verdict_can_flip(claim):
    sweep = runs(part=["sweep"], variant=["adam", "neuron_adam"], lr=[1e-4, 3e-4, 1e-3])
    table = pd.concat([sweep, runs(part=["baseline"], variant=["sgd"], lr=[0.05])]).reset_index()

    def world(worst, power):
        trend = np.where(table["part"] == "sweep", table["lr"] / 1e-3, 1) ** power
        marked = table["variant"] == worst
        spread, bias = np.where(marked, 2, 1) * trend, np.where(marked, -0.2, 0.01)
        return table.assign(
            radial_std=spread, weight_norm=spread**2, axis_bias=bias, dead_fraction=trend / 4
        )

    true, false = world("adam", 0.5), world("neuron_adam", -0.5)
    check_flips(claim, ["part", "variant", "lr"], true, false)


def test_geometry_of_axes_diagonals_and_uniform_directions():
    def of(w, a=1.0):
        return geometry(Perceptron(w, np.zeros(len(w)), a * np.ones(len(w)), 0))

    assert of(np.eye(4)) == pytest.approx({"effective_width": 4, "axis_bias": 1})
    assert of(np.ones((3, 4)))["axis_bias"] == pytest.approx(-0.5)
    assert of(np.diag([1, 2, 0]), [2, -1, 5])["effective_width"] == pytest.approx(2)
    assert abs(of(np.random.default_rng(0).standard_normal((20_000, 4)))["axis_bias"]) < 0.01
    assert np.isnan(of(np.zeros((2, 4)))["axis_bias"])


def test_a_tiny_run_is_inconclusive_and_draws():
    tiny = {"max_steps": 20, "seeds": 1, "width": 16, "dim": 3, "n": 100}
    found = run_study("adam-geometry", "s", overrides=tiny, report=False)
    assert all("unfinished" in verdict["reason"] for verdict in found.verdicts)
    ((figure, _),) = figures(found).values()
    drawn = figure.axes[0].lines[0].get_ydata()
    assert drawn.tolist() == found.select(variant="adam")["radial_std"].tolist()
