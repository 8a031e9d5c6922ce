"""The barron study."""

import numpy as np
import pytest
from study_checks import flipped, full_plan

from lightning_perceptra import run_study
from lightning_perceptra.data.base import Sample
from lightning_perceptra.experiments.barron import figures, methods, rate
from lightning_perceptra.experiments.barron_methods import random_features, smoother


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    tiny = {"dims": [1, 10], "high": [10], "widths": [4, 16], "widest": 16, "n": 100, "draws": 8}
    overrides = {f"params.{name}": value for name, value in tiny.items()}
    overrides |= {"max_steps": 50, "tables.constants.sweep.dim": [1, 3]}
    return run_study("barron", tmp_path_factory.mktemp("barron"), False, overrides, report=False)


def test_errors_and_bounds_share_one_scale(results):
    assert [results.verdicts[i]["verdict"] for i in (0, 1, 4)] == ["holds"] * 3
    row = results.select(dim=1, width=16).iloc[0]
    data = results.data(row)
    assert row["error"] == pytest.approx(2 * row["test_loss"] / data.test.y.var())
    sampled = results.tables["sampling"].query("dim == 1 and width == 16 and seed == 0")
    seminorm, (x, y) = 6.08138760427, data.test
    expected = np.array([4 * 2**2, 4 * seminorm**2 * np.mean(x**2)]) / 16 / y.var()
    assert sampled["bound"].tolist() == pytest.approx(expected)
    greedy, (x, y) = results.tables["frank_wolfe"].query("dim == 1 and width == 16"), data.train
    assert greedy["bound"].iloc[0] == pytest.approx(seminorm**2 * np.mean(x**2) / 16 / y.var())


def test_baselines_span_interpolation_to_the_mean():
    rng = np.random.default_rng(0)
    train = Sample(rng.random((12, 3)), rng.random(12))
    for outputs in (
        smoother(*train, train.x),
        random_features(train, 100, train.x, rng),
    ):
        assert outputs[0] == pytest.approx(train.y, abs=1e-5)
        assert outputs[-1].std() < train.y.std() / 2
    kernel = np.exp(-((train.x - 0.5) ** 2).sum(axis=1) / (2 * 4**2))
    widest = smoother(*train, np.full((1, 3), 0.5))[-1, 0]
    assert widest == pytest.approx(kernel @ train.y / kernel.sum())


def test_the_smoother_sees_every_label_at_any_width(results):
    rows = results.select(dim=10)
    data = results.data(rows.iloc[0])
    best = ((smoother(*data.train, data.val.x) - data.val.y) ** 2).mean(1).argmin()
    error = np.mean((smoother(*data.train, data.test.x)[best] - data.test.y) ** 2)
    assert rows["smoother_error"].tolist() == pytest.approx([error / data.test.y.var()] * len(rows))


def test_each_verdict_can_flip(results):
    def power(exponent):
        return lambda t: t["width"] ** float(exponent)

    def best(form):
        return {"error": lambda t: np.where(t["form"] == form, 0.1, 0.2)}

    def over(exact):
        return {"over_bound": lambda t: np.where(t["exact"] == exact, 1.1, 0.9)}

    cases = [
        ({}, {"barron_constant": lambda t: 2.0 * t["dim"]}),
        ({"error": lambda t: 0.9 * t["bound"]}, {"error": lambda t: 1.1 * t["bound"]}),
        ({"error": power(-1)}, {"error": power(-0.5)}),
        ({"bound": 0.5}, {"bound": lambda t: t["dim"] / 2}),
        (over(False), over(True)),
        (over(True), over(False)),
        (best("corrective"), best("plain")),
        ({"smoother_error": lambda t: t["dim"] / 100}, {"smoother_error": 0.1}),
        ({"error": 0.1, "smoother_error": 1}, {"error": 0.1, "smoother_error": 0.05}),
        ({"error": 0.1, "features_error": 1}, {"error": 0.1, "features_error": 0.05}),
    ]
    assert flipped(results, cases) == [["holds", "fails"]] * 10


def test_figures(results):
    found, drawn = methods(results), figures(results)
    assert [len(axis.lines) for axis in drawn["errors"][0].axes] == [7, 7, 0]
    rows = found["trained by Adam"].query("dim == 1")
    assert rate(rows.assign(error=3 / rows["width"] ** 2), 0.9).median == pytest.approx(-2)
    crosses = [line for line in drawn["bounds"][0].axes[0].lines if line.get_marker() == "x"]
    assert [len(line.get_xdata()) for line in crosses] == [2, 2, 2]  # no bound helps by width 16


def test_full_scale_plans():
    assert full_plan("barron") == (5 * 7 * 5, ["constants", "sampling", "frank_wolfe"])
