"""One sweep over any settings, through `train`, `fit` and a study."""

import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint

import lightning_perceptra as lp
from lightning_perceptra.cli.main import main
from lightning_perceptra.io.files import read_csv

GRID = {"lr": [0.01, 0.02], "width": [3, 5], "n": [6, 10]}
NAMES = ["lr", "width", "n", "seed", "train_loss", "test_loss", "seminorm"]
X = np.linspace(-2, 2, 20)


def test_train_fit_and_a_study_give_one_table_of_the_single_runs(monkeypatch):
    monkeypatch.setattr(lp.RunFigures, "draw", lambda *_: None)
    run = lp.train(lp.Convex1D("exp"), steps=30, seeds=2, grid=GRID)
    assert len(run.results) == 16 and len(run.modules) == 4
    for row in run.results.query("seed == 1").itertuples():
        alone = lp.train(lp.Convex1D("exp", row.n), steps=30, seeds=[1], width=row.width, lr=row.lr)
        assert alone.results.train_loss[0] == row.train_loss
        history = run.history[run.history.member == row.member]
        assert history.seminorm.tolist() == alone.history.seminorm.tolist()
        outputs = run.member(row.member)(torch.tensor(X)[:, None]).detach()[:, 0]
        for found in (run.predict(X)[row.member], run.networks[row.member](X), outputs):
            np.testing.assert_allclose(found, alone.predict(X)[0])
    model = {"class_path": "PerceptronModule", "init_args": {"seeds": 2, "grid": GRID}}
    data = {"class_path": "Convex1D", "init_args": {"target": "exp"}}
    config = {"model": model, "data": data, "trainer": {"max_steps": 30}}
    Path("c.yaml").write_text(str(config))
    main(["fit", "--config", "c.yaml", "--out", "fit", "--trainer.logger", "false"])
    for table in (read_csv("fit/results.csv"), lp.run_study(config, "s", report=False).table):
        pd.testing.assert_frame_equal(table[NAMES], run.results[NAMES], check_exact=True)
    main(["fit", "--out", "fit", "--trainer.max_steps", "40"])
    found = lp.StudyResults.load("fit")
    x, y = found.data(row := found.table.iloc[-1]).train
    assert (row["step"], len(y)) == (40, 10)
    assert np.mean((found.network(row)(x) - y) ** 2) / 2 == pytest.approx(row["train_loss"])
    assert list(run.plot("fit")) == ["fit n=6", "fit n=10"]
    with pytest.raises(lp.PerceptraError, match="several populations"):
        run.module  # noqa: B018


def test_n_takes_nested_parts_of_a_tables_training_rows():
    run = lp.train(X, X**2, steps=5, holdout=0.25, width=3, grid={"n": [4, 15]})
    few, many = (module.data for module in run.modules.values())
    assert (len(few.train.y), len(many.train.y)) == (4, 15)
    assert np.isin(few.train.x, many.train.x).all() and (few.test.x == many.test.x).all()
    assert not np.isin(many.test.x, many.train.x).any()
    with pytest.raises(lp.PerceptraError, match="n is 16"):
        lp.train(X, X**2, holdout=0.25, grid={"n": [4, 16]}, out="run")
    assert not Path("run").exists()


def test_depth_steps_and_settings_that_move_together():
    def halved(g, lr):
        return lr * g / 2

    size = [{"depth": 1, "max_steps": 3}, {"depth": 2, "max_steps": 6}]
    variants = {"own": {"optimizer": halved, "lr": 0.02}, "sgd": {"optimizer": "sgd", "lr": 0.01}}
    run = lp.train(X, abs(X), width=4, grid={"size": size}, variants=variants)
    assert run.results.group.tolist() == [f"{v} size={k}" for v in variants for k in (1, 2)]
    assert run.results[["depth", "step"]].values.tolist() == [[1, 3], [2, 6]] * 2
    np.testing.assert_allclose(run.results.train_loss[:2], run.results.train_loss[2:])


def test_a_sweeps_folder_keeps_finished_populations_and_refuses_other_settings(monkeypatch):
    monkeypatch.setattr(lp.RunFigures, "draw", lambda *_: None)
    seen = []
    watch = LambdaCallback(on_train_start=lambda _, module: seen.append(module.hparams["width"]))
    for widths in ([3, 4], [2, 3, 4]):
        run = lp.train(X, abs(X), steps=5, grid={"width": widths}, out="run", callbacks=[watch])
    assert seen == [3, 4, 2]
    assert read_csv("run/results.csv").seminorm.tolist() == run.results.seminorm.tolist()
    with pytest.raises(lp.PerceptraError, match="sample differs"):
        lp.train(X, X, steps=5, grid={"width": [3]}, out="run")


def test_an_interrupted_sweep_returns_the_populations_that_began():
    def interrupt(trainer, module):
        if module.hparams["width"] == 4:
            signal.raise_signal(signal.SIGINT)

    callbacks = [LambdaCallback(on_train_end=interrupt)]
    run = lp.train(X, abs(X), steps=5, grid={"width": [3, 4, 5]}, callbacks=callbacks)
    assert run.results[["width", "step"]].values.tolist() == [[3, 5], [4, 5]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"grid": {"widht": [2]}}, "Did you mean 'width'"),
        ({"grid": {"width": [2, 0]}}, "width is 0"),
        ({"grid": {"width": [2]}, "callbacks": [EarlyStopping("train_loss")]}, "neighbours"),
        ({"grid": {"width": [2]}, "callbacks": [ModelCheckpoint()]}, "cannot share"),
        ({"grid": {"max_steps": [2]}, "steps": 5}, "keep one"),
        ({"variants": {"a": {"n": 5}}, "grid": {"data.n": [6]}}, "both set"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_training(options, cause):
    with pytest.raises(lp.PerceptraError, match=cause):
        lp.train(X, abs(X), out="run", **options)
    assert not Path("run").exists()


def test_numpy_values_and_paths_leave_a_checkpoint_that_loads():
    variants = {key: {"gain": np.float32(2)} for key in (np.float64(1), np.int64(2), np.str_("a"))}
    options = {"variants": variants | {Path("b"): {}, (np.int8(1), 2): {}}, "out": "run"}
    lp.train(X, abs(X), steps=2, width=np.int64(3), grid={"lr": np.array([0.1])}, **options)
    loaded = lp.PerceptronModule.load_from_checkpoint("run/last.ckpt")
    assert loaded.members().variant.tolist()[:4] == ["1.0", "2", "a", "b"]
    torch.load("run/last.ckpt", weights_only=True)
    with pytest.raises(lp.PerceptraError, match="options is"):
        lp.PerceptronModule(options={"mode": signal.SIGINT})


@pytest.mark.parametrize("axis", ["status", "group", "seminorm"])
def test_an_axis_may_not_replace_a_column_of_the_results(axis):
    with pytest.raises(lp.PerceptraError, match=f"'{axis}' would replace"):
        lp.train(X, X, grid={axis: {"narrow": {"width": 2}, "wide": {"width": 4}}})
