"""With `resample`, each member is what it would be alone on its seed's data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer
from reference import QUIET, fit, population

import lightning_perceptra as lp
from lightning_perceptra.cli.main import main

X = np.random.default_rng(0).normal(2, 3, (60, 2))
Y = np.sin(X).sum(1)
SEEDS = [4, 0, 7]


class Mean(lp.NetworkMetric):
    def measure(self, networks):
        return {"mean_output": networks(self.x).mean(-1)}


class MeanMonitor(lp.Monitor):
    def metric(self, data):
        return Mean(data.train.x)


def worst(net, x, y):
    return np.abs(net(x) - y).max()


@pytest.mark.parametrize(
    "make",
    [
        lambda **s: lp.Convex1D(spacing="random", noise=0.1, n=20, **s),
        lambda **s: lp.TwoClass(n=30, flip=0.1, batch_size=7, sampling="shuffle", **s),
        lambda **s: lp.Table(x=X, y=Y, holdout=0.3, validation=0.1, standardize=True, **s),
    ],
)
def test_a_member_is_the_lone_run_on_its_seeds_data(make):
    def train(seeds, **data):
        grid = {"optimizer": ["adam", "torch.optim.Adam"]}
        callbacks = [MeanMonitor(), lp.FunctionMonitor(worst)]
        settings = {"width": 9, "weight_decay": 0.01, "init": "data_dependent", "grid": grid}
        return lp.train(make(**data), steps=20, seeds=seeds, callbacks=callbacks, **settings)

    run = train(SEEDS, resample=True)
    points = X[:5, : run.data.train.x.shape[1]]
    tested = Trainer(**QUIET).test(run.module, run.data, verbose=False)
    np.testing.assert_array_equal(run.module.evaluation["test_loss"], run.results["test_loss"])
    assert tested[0]["test_loss"] == pytest.approx(run.results["test_loss"].median())
    for column, seed in enumerate(SEEDS):
        alone, rows = train([seed], seed=seed), [column, column + 3]
        assert torch.equal(run.module.weights[rows], alone.module.weights)
        ours = run.results.iloc[rows].reset_index(drop=True).drop(columns="member")
        pd.testing.assert_frame_equal(ours, alone.results.drop(columns="member"), rtol=1e-12)
        expected = alone.predict(points)
        np.testing.assert_allclose(run.predict(points)[rows], expected, atol=1e-13)
        np.testing.assert_allclose(run.networks(points)[rows], expected, atol=1e-13)
        member = run.member(rows[1])(torch.tensor(points))
        np.testing.assert_allclose(member.detach()[:, 0], expected[1], atol=1e-13)
        labels = np.ones(5)
        losses = alone.module.losses(points, labels)
        np.testing.assert_allclose(run.module.losses(points, labels)[rows], losses)
        assert lp.audit(run.module, points, labels, time_limit=0)[rows[1]][
            "train_loss"
        ] == pytest.approx(losses[1])
    assert run.plot()


def test_the_datas_seed_still_counts():
    first, other = (lp.RadialBump(n=9, resample=True, seed=s).for_seed(3).train.x for s in (0, 1))
    assert (first == lp.RadialBump(n=9, seed=3).train.x).all()
    assert (other == lp.RadialBump(n=9, seed=1_000_006).train.x).all()


def test_no_member_is_scored_on_rows_that_it_trained_on(capsys):
    pd.DataFrame(X).add_prefix("x").assign(y=Y).to_csv("t.csv", index=False)
    line = "fit --config table --data.path t.csv --data.holdout 0.3 --data.resample true --out run"
    main(f"{line} --model.seeds 3 --trainer.max_steps 5 --trainer.logger false".split())
    for command in ("test", "predict"):
        main(f"{command} --out run".split())
    tested, results = (pd.read_csv(f"run/{name}.csv")["test_loss"] for name in ("test", "results"))
    assert (tested == results).all() and len(pd.read_csv("run/predictions.csv")) == 60
    with pytest.raises(SystemExit):
        main(["test", "--out", "run", "--data.resample", "false"])
    assert "training rows" in capsys.readouterr().err
    module = lp.PerceptronModule.load_from_checkpoint("run/last.ckpt")
    with pytest.raises(lp.PerceptraError, match="training rows"):
        Trainer(**QUIET).test(module, lp.Table("t.csv", holdout=0.3))
    with pytest.raises(lp.PerceptraError, match="differs"):
        fit(module, lp.Table("t.csv", holdout=0.3), 9)


def test_a_table_with_nothing_to_draw_is_refused():
    with pytest.raises(lp.PerceptraError, match="set holdout"):
        lp.Table(x=X, y=Y, resample=True)


def test_a_study_trains_one_population_and_knows_each_seeds_data():
    model = {
        "class_path": "PerceptronModule",
        "init_args": {"seeds": 3, "width": 4, "loss": "logistic"},
    }
    data = {"class_path": "TwoClass", "init_args": {"n": 21}}
    study = {"model": model, "data": data, "trainer": {"max_steps": 3}, "resample": True}
    found = lp.run_study(study, "out", report=False)
    assert len(list(Path("out/runs").iterdir())) == 1
    for _, row in found.table.iterrows():
        x, y = found.data(row).train
        share = (y > 0).mean()
        assert row["data_seed"] == row["seed"]
        assert row["constant_loss"] == pytest.approx(
            -share * np.log(share) - (1 - share) * np.log1p(-share)
        )
        assert row["train_loss"] == pytest.approx(
            np.logaddexp(0, -y * found.network(row)(x)).mean()
        )


class Shifted(lp.SyntheticData):
    def __init__(self, seed=0):
        super().__init__(1, 5, seed=seed)

    def draw(self, n, rng):
        return rng.random((n, 1))

    def target(self, x):
        return x[:, 0] + self.seed


def test_a_study_resamples_a_class_that_has_no_such_setting():
    model = {"class_path": "PerceptronModule", "init_args": {"seeds": 2, "width": 4}}
    study = {"model": model, "data": {"class_path": Shifted}, "trainer": {"max_steps": 1}}
    found = lp.run_study(study | {"resample": True}, "out", report=False)
    assert found.table["data_seed"].tolist() == [0, 1]


def test_one_pass_over_a_large_sample_is_online_sgd():
    data = lp.TeacherStudent(n=3000, batch_size=1, sampling="shuffle", resample=True)
    seen = lp.train(data, max_epochs=1, seeds=2, width=9, optimizer="sgd", lr=1e-9, freeze="hidden")
    start = fit(population(width=9, seeds=2, freeze="hidden"), data, 0)
    for member in range(2):  # so small a step adds up each point's gradient, exactly once
        x, y = data.for_seed(member).train
        moved = seen.module.perceptra(member).c / 1e-9
        assert moved == pytest.approx((y - start(x)[member].numpy()).sum(), rel=1e-4)
