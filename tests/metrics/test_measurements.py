"""What a run reports, held to direct computations and to the certified bounds."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from reference import fit, population
from torchmetrics import MetricCollection

import lightning_perceptra as lp
from lightning_perceptra.io.files import read_csv, write_csv
from lightning_perceptra.runtime.summaries import curves
from lightning_perceptra.theory.quantiles import quantiles


@pytest.mark.parametrize("data", [lp.Convex1D(noise=0.05), lp.TeacherStudent(dim=2, n=25)])
def test_no_member_beats_the_certificate(data):
    variants = {
        "adam": {"lr": 0.01, "schedule": "cosine"},
        "momentum": {"optimizer": "momentum", "lr": 0.03},
    }
    module = population(width=60, seeds=4, variants=variants, grid={"weight_decay": [0.002, 0.02]})
    results, outputs = fit(module, data, 8000).results(), module(data.train.x).numpy()
    for decay, rows in results.groupby("weight_decay"):
        best = lp.solve(*data.train, decay)
        assert best.certified
        assert (rows["objective"] >= best.lower_bound).all()
        assert (results["seminorm"] >= outputs @ best.dual - 1e-12).all()
        np.testing.assert_allclose(
            rows["objective"], rows["train_loss"] + decay * rows["weight_norm"]
        )
        np.testing.assert_allclose(
            rows["optimality_gap"], rows["objective"] / best.objective - 1, atol=1e-5
        )
        assert rows["optimality_gap"].min() < 0.02


def test_metrics_on_the_absolute_value():
    net = lp.Perceptron([[1], [-1], [2]], [0, 0, -6], [1, 1, -0.5], 0)  # |x|, flat beyond 3
    x = lp.Convex1D().train.x
    values = {}
    for metric in (
        lp.SeminormMetric(x),
        lp.WeightNormMetric(x),
        lp.SymmetryMetric(x),
        lp.PiecesMetric(x),
    ):
        metric.update(net)
        metric.update(net)
        values |= metric.compute()
    expected = {"seminorm": 3, "ball_seminorm": 2, "path_norm": 3, "barron_norm": 6, "excess": 0.5}
    expected |= {"lipschitz_lower_bound": 1, "nonconvexity": 1, "dead_fraction": 1 / 3, "pieces": 3}
    expected |= {"weight_norm": 4.125, "weight_norm_1": 3, "weight_norm_2": 1.125}
    expected |= {"mirror_asymmetry": 0}
    assert {k: v.tolist() for k, v in values.items()} == {
        k: pytest.approx([v, v]) for k, v in expected.items()
    }


def test_the_sawtooth_construction_is_exact():
    module = population(depth=5, width=3, init="sawtooth")
    row = fit(module, lp.Sawtooth(k=4), 0).results().iloc[0]
    assert (row["pieces"], row["seminorm"], row["l1_error"]) == (2**4 + 2, 2**9, 0)
    assert row["train_loss"] < 1e-28


def test_a_sampled_bump_has_the_exact_profile():
    module = population(width=100_000, init="representation", optimizer="sgd", lr=1e-12)
    callbacks = [lp.SymmetryMonitor(radii=[0.25])]
    row = (
        fit(module, lp.RadialBump(dim=3, n=20, radius=2), 1, callbacks=callbacks).results().iloc[0]
    )
    assert row["radial_mean_0.25"] == pytest.approx(0.625, abs=0.02)
    assert row["stretch"] == pytest.approx(1, abs=0.05)
    assert max(row["bump_error"], row["bump_error_outside"]) < 0.05
    assert row["weight_norm"] == pytest.approx(16, rel=1e-3)
    even = fit(population(), lp.RadialBump(dim=2, n=20), 1, callbacks=callbacks).results()
    assert "radial_std" in even
    assert "stretch" not in even


@pytest.mark.parametrize(
    ("cadence", "steps"),
    [
        ({"every": 400}, [0, 400, 800, 1111]),
        ({}, [0, 100, 200, 500, 1000, 1111]),
        ({"first": 1, "per_decade": 1}, [0, 1, 10, 100, 1000, 1111]),
    ],
)
def test_cadence(cadence, steps):
    module = fit(population(), lp.Convex1D(), 1111, callbacks=[lp.WeightNormMonitor(**cadence)])
    assert module.history_table()["step"].tolist() == steps


@pytest.mark.parametrize(
    ("init", "inner", "outer"),
    [("xavier", 2 / 4010, 2 / 4001), ("he", 2 / 10, 2 / 4000), ("pytorch", 1 / 30, 1 / 12000)],
)
def test_initial_scales(init, inner, outer):
    module = population(width=4000, init=init, gain=2, grid={"bias": ["random", "zero"]})
    nets = fit(module, lp.RadialBump(dim=10, n=5), 0).perceptra()
    variances = nets.w[0].var(), nets.b[0].var(), nets.a[0].var()
    assert variances == pytest.approx((4 * inner, 4 * inner, 4 * outer), rel=0.1)
    assert np.array_equal(nets.w[0], nets.w[1])
    assert not nets.b[1].any()


def test_the_mean_field_scale():
    plain, scaled = (
        fit(population(width=16, init="normal", parametrization=kind), lp.Convex1D(), 0)
        for kind in ("plain", "mean_field")
    )
    assert torch.equal(plain.weights / 4, scaled.weights)


def test_data_dependent_kinks_lie_on_data_points():
    data = lp.Sawtooth(k=2)
    net = fit(population(depth=2, width=6, init="data_dependent"), data, 0).member(0)
    for layers in (1, 3):
        z = net[:layers](torch.tensor(data.train.x))
        assert (z.abs().amin(0) < 1e-12).all()
        torch.testing.assert_close(z.std(0, correction=0), torch.ones(6).double())


def test_the_samples():
    side = np.linspace(1, 2, 15)
    np.testing.assert_array_equal(lp.Convex1D().train.x[:, 0], np.r_[-side[::-1], side])
    x, y = lp.RadialBump(dim=5, n=1000).train
    radii = np.linalg.norm(x, axis=1)
    assert [(radii == 0).sum(), np.isclose(radii, 1).sum(), y.sum()] == [200, 200, 200]
    assert radii[400:].mean() == pytest.approx(4, abs=0.25)
    for inputs, mean_square in (("ball", 10 / 12), ("gaussian", 10), ("uniform_radius", 1 / 3)):
        x, y = lp.GaussianBarron(dim=10, n=20_000, inputs=inputs, noise=0.1).train
        assert (x**2).sum(1).mean() == pytest.approx(mean_square, rel=0.02)
        assert np.std(y - np.exp(-np.pi * (x**2).sum(1))) == pytest.approx(0.1, rel=0.02)
    assert np.mean(lp.Sawtooth(k=12, n=512).train.y) == pytest.approx(0.5, abs=0.05)
    teacher = lp.TeacherStudent(dim=2, teacher_width=9, n=20)
    assert teacher.teacher_seminorm == pytest.approx(3)
    assert lp.solve(*teacher.train).seminorm <= 3
    assert not np.isin(teacher.test.x, np.r_[teacher.train.x, teacher.val.x]).any()


def test_a_table_standardises_on_its_training_rows_only():
    x = np.random.default_rng(0).normal(5, 3, (50, 2))
    data = lp.Table(x=x, y=np.arange(50), holdout=0.2, validation=0.1, standardize=True)
    assert [len(s.y) for s in (data.train, data.val, data.test)] == [35, 5, 10]
    assert sorted(np.r_[data.train.y, data.val.y, data.test.y]) == list(range(50))
    record = data.describe()["standardized"]
    np.testing.assert_allclose(
        [record["mean"], record["scale"]], [data.train.x.mean(0), data.train.x.std(0)]
    )
    np.testing.assert_array_equal(data.test.x, x[data.test.y.astype(int)])


def test_summaries_count_the_diverged():
    values = np.random.default_rng(0).normal(size=(4, 11))
    levels = [0, 0.1, 0.5, 0.93, 1]
    np.testing.assert_allclose(
        quantiles(values, False, levels), np.quantile(values, levels, axis=1)
    )
    loss = np.array([1, 2, np.nan, 5, np.nan, np.nan])
    logged = curves({"loss": loss}, np.isnan(loss), ["a", "b"])
    assert (logged["loss/median/a"], logged["loss/median/b"]) == (2, np.inf)
    assert (logged["diverged"], logged["diverged/count/b"]) == (3, 2)


def test_names_stay_text_in_csv():
    names = ["=1+1", "'=1", "-x", "007", "NA"]
    results = fit(
        population(width=2, variants={name: {} for name in names}), lp.Convex1D(), 1
    ).results()
    write_csv("results.csv", results)
    assert ",'=1+1," in Path("results.csv").read_text()
    assert read_csv("results.csv")["group"].tolist() == names
    assert read_csv("results.csv")["seminorm"].tolist() == results["seminorm"].tolist()


def test_a_collection_gives_what_each_metric_gives_alone():
    def metrics():
        return {"near": lp.SeminormMetric([-2, 2]), "far": lp.SeminormMetric([-4, 4])}

    collection = MetricCollection(metrics())
    collection.update(lp.Perceptron([[1], [-1]], [0, 0], [1, 1], 0))  # both have the same state
    collection.update(lp.Perceptron([[1], [-1], [1]], [0, 0, -3], [1, 1, 5], 0))
    found = collection.compute()
    assert found["near_ball_seminorm"].tolist() == [2, 2]
    assert found["far_ball_seminorm"].tolist() == [2, 7]


class Wave(lp.SyntheticData):
    def __init__(self, k):
        super().__init__(1, 20)
        self.k = k

    def draw(self, n, rng):
        return rng.uniform(0, 1, (n, 1))

    def target(self, x):
        return np.sin(self.k * x[:, 0])


def test_an_attribute_k_does_not_make_a_sawtooth():
    run = lp.train(Wave(2.5), steps=0, depth=3, width=3, init="sawtooth")
    assert run.results["pieces"][0] == 2**3 + 2 and "l1_error" not in run.results
    assert run.module.withheld()["l1_error"] == "needs sawtooth data"


LINE = np.linspace(100, 104, 9)


@pytest.mark.parametrize(
    ("data", "depth", "expected"),
    [
        (lp.Convex1D(spacing="random"), 1, {"mirror_asymmetry"}),
        (lp.Convex1D("exp"), 1, set()),
        (lp.Table(x=LINE, y=abs(LINE - 102)), 1, {"mirror_asymmetry"}),
        (lp.Table(x=LINE, y=LINE), 2, {"pieces"}),
        (lp.Sawtooth(n=20), 1, {"mirror_asymmetry", "pieces"}),
        (lp.RadialBump(n=20), 1, {"radial_std", "bump_error"}),
        (lp.RadialBump(n=20), 2, set()),
        (lp.GaussianBarron(n=20), 1, {"radial_std"}),
        (lp.GaussianBarron(n=20, shifts=[[1, 0]]), 1, set()),
        (lp.TeacherStudent(n=20), 1, set()),
    ],
)
def test_a_run_has_the_monitors_that_apply(data, depth, expected):
    run = lp.train(data, steps=101, width=4, depth=depth)
    early = run.history[run.history["step"] == 0].dropna(axis="columns")
    assert {"mirror_asymmetry", "pieces", "radial_std", "bump_error"} & {*early} == expected
    if "mirror_asymmetry" in expected:
        x, centre = data.train.x, {lp.Convex1D: 0, lp.Table: 102, lp.Sawtooth: 0.5}[type(data)]
        odd = (run.predict(x) - run.predict(2 * centre - x)) / 2
        assert run.results["mirror_asymmetry"][0] == pytest.approx(np.sqrt(np.mean(odd**2)))


def test_a_monitor_of_your_own_replaces_the_usual_one_or_is_refused():
    callbacks = [*lp.default_monitors(), lp.SymmetryMonitor(radii=[2], every=3)]
    history = fit(population(width=4), lp.RadialBump(n=20), 4, callbacks=callbacks).history_table()
    assert list(history.filter(like="radial_mean")) == ["radial_mean_2"]
    assert history.dropna(subset="radial_std")["step"].tolist() == [0, 3, 4]
    with pytest.raises(
        lp.PerceptraError, match="PiecesMonitor has nothing to measure, as it needs"
    ):
        fit(population(), lp.RadialBump(n=20), 1, callbacks=[lp.PiecesMonitor()])


@pytest.mark.parametrize("seed", range(6))
def test_mirror_asymmetry_from_kinks_is_that_of_the_outputs(seed):
    rng = np.random.default_rng(seed)
    w, b, a = rng.normal(size=(3, 4, 30)).round(
        seed % 3
    )  # with ties, and neurons that are constant
    w[:, 0] = 1e-200  # and a kink that is all but infinitely far
    x, centre = rng.normal(size=25).round(1), float(rng.choice([0, 0.5, -7]))
    metric, net = lp.SymmetryMetric(x, centre=centre), lp.Perceptron(w[..., None], b, a, b[:, 0])
    metric.update(net)
    expected = np.sqrt((((net(x) - net(2 * centre - x)) / 2) ** 2).mean(1))
    np.testing.assert_allclose(metric.compute()["mirror_asymmetry"], expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("data", "depth"),
    [(lp.Convex1D(), 1), (lp.RadialBump(dim=5, n=60), 1), (lp.Sawtooth(n=50), 3)],
)
def test_no_digit_of_a_measurement_depends_on_the_other_members(data, depth):
    settings = {"steps": 20, "width": 37, "depth": depth, "weight_decay": 0.01}
    larger_population = lp.train(data, seeds=7, **settings).results.drop(columns="member")
    for seed in range(7):
        alone = lp.train(data, seeds=[seed], **settings).results.drop(columns="member")
        pd.testing.assert_series_equal(
            alone.loc[0], larger_population.loc[seed], check_exact=True, check_names=False
        )


def test_a_run_of_one_pass_over_the_data_records_a_history():
    data = lp.TeacherStudent(dim=3, n=4000, batch_size=1, sampling="shuffle")
    history = lp.train(data, max_epochs=1, width=4).history
    assert history.dropna(subset="train_loss").step.tolist() == [0, 200, 500, 1000, 2000, 4000]
