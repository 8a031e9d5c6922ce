"""The radial-bump study."""

import numpy as np
import pytest
from verdicts import check_flips, claims_of, runs

from lightning_perceptra import RadialBump, SymmetryMetric, run_study
from lightning_perceptra.experiments.radial_bump import controls, figures
from lightning_perceptra.theory.bump import optimal_bump
from lightning_perceptra.theory.perceptron import Perceptron
from lightning_perceptra.theory.spheres import mean_positive_part


@pytest.mark.parametrize("claim", claims_of("radial-bump"), ids=lambda claim: claim.metric)
def test_each_verdict_can_flip(claim):
    table = runs(variant=["sgd", "momentum", "adam"]).assign(bump_seminorm=100)
    table = table.assign(unlike_error=0.1, alike_error=0.1)
    adam = table["variant"] == "adam"

    def world(error, size):
        errors = dict.fromkeys(["whole_error", "bump_error", "bump_error_stretched"], error)
        return table.assign(**errors, radial_std=size, weight_norm=size, seminorm=size)

    true, false = world(0.01, np.where(adam, 300, 90)), world(0.1, np.where(adam, 20, 30))
    check_flips(claim, ["variant"], true, false)


def test_controls_recognise_a_stretched_bump_and_a_cone():
    # A radial mean does not depend on the neurons' directions, so one direction serves for all.
    bump, axis, data = optimal_bump(7), np.eye(7)[:1], RadialBump(dim=7)

    def measure(net):
        metric = SymmetryMetric(data.train.x, profile=bump.profile)
        metric.update(net)
        return controls(net, data) | {name: float(v) for name, v in metric.compute().items()}

    found = measure(Perceptron(axis.repeat(5, 0) / 2.5, -bump.knots, 2 * bump.masses, 1))
    assert found["stretch"] == pytest.approx(2.5, rel=1e-5)
    assert max(found["bump_error_stretched"], found["whole_error"]) < 1e-6
    assert found["unlike_error"] > found["alike_error"] > 1e-3
    found = measure(Perceptron(axis, [0], [-0.8 / mean_positive_part(7)], 1))
    assert (
        found["unlike_error"] == found["cone_error"] < 1e-6 < 1e-2 < found["bump_error_stretched"]
    )
    assert found["bump_error_outside"] == pytest.approx(0.8 * 7 - 1, rel=0.01)


def test_a_tiny_run_is_inconclusive_and_draws():
    tiny = {"max_steps": 100, "seeds": 1, "width": 16, "dim": 3, "n": 100}
    found = run_study("radial-bump", "s", overrides=tiny, report=False)
    assert all("unfinished" in verdict["reason"] for verdict in found.verdicts)
    assert found.table["bump_seminorm"].tolist() == pytest.approx([16] * 3)
    drawn = figures(found)
    assert [len(figure.axes) for figure, _ in drawn.values()] == [4, 3]
    at_origin = drawn["profiles"][0].axes[0].lines[0].get_ydata()[0]
    assert at_origin == pytest.approx(found.network(found.table.iloc[0])(np.zeros((1, 3)))[0])
