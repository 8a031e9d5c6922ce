"""A diverged member is the worst in every ranking, and stops no other member."""

import numpy as np
import pandas as pd
import pytest
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint

import lightning_perceptra as lp
from lightning_perceptra.io.files import read_csv
from lightning_perceptra.plots.history import group_bands
from lightning_perceptra.runtime.summaries import curves

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
Y = np.abs(X[:, 0]) + 0.5 * X[:, 1]
NOISE = rng.normal(size=60)
SETTINGS = {"validation": 0.2, "width": 16, "optimizer": "sgd", "max_epochs": 40}


def test_a_diverged_member_lowers_every_summary_of_the_margin():
    values, diverged = np.array([1.0, 2.0, np.nan]), np.array([False, False, True])
    logged = curves({"margin": values, "train_loss": values}, diverged, ["all"])
    assert (logged["margin"], logged["margin/q10/all"], logged["train_loss"]) == (1, -np.inf, 2)
    status = np.where(diverged, "diverged", "ok")
    table = pd.DataFrame({"member": range(3), "group": "all", "status": status, "step": 1})
    table = table.assign(train_loss=values, margin=values)
    assert group_bands(table, ["margin", "train_loss"])[1][1].tolist() == [[1], [2]]
    assert lp.summarize(table).split()[-3:] == ["min…max", "1…inf", "-inf…2"]


@pytest.mark.parametrize("key", ["margin", "accuracy"])
def test_the_best_checkpoint_is_never_one_of_diverged_members(key):
    accuracy = lp.FunctionMonitor(lambda net, x, y: np.mean(net(x) * y > 0), name="accuracy")
    saver = ModelCheckpoint("best", monitor=key, mode="max", every_n_train_steps=1)
    settings = {"optimizer": "sgd", "lr": 30, "width": 20, "steps": 12, "seeds": 3}
    run = lp.train(lp.TwoClass("linear", n=30), callbacks=[accuracy, saver], **settings)
    assert set(run.results.status) == {"diverged"} and np.isfinite(float(saver.best_model_score))


@pytest.mark.parametrize("large_lr", [2.5, 50.0])  # diverges after the patience ends, and before
def test_early_stopping_lets_each_group_train_as_long_as_it_would_alone(large_lr):
    alone = lp.train(X, Y, lr=0.05, callbacks=[EarlyStopping("val_loss")], **SETTINGS).results
    grid = {"lr": [0.05, large_lr]}
    both = lp.train(X, Y, grid=grid, callbacks=[EarlyStopping("val_loss")], **SETTINGS).results
    assert both.status.tolist() == ["ok", "diverged"]
    assert (both.step[0], both.val_loss[0]) == (40, alone.val_loss[0])


def test_early_stopping_ends_the_fit_when_the_last_group_stops():
    def count_updates(lrs):
        callbacks = [EarlyStopping("val_loss", patience=4)]
        settings = SETTINGS | {"max_epochs": 500, "grid": {"lr": lrs}, "seeds": 3}
        return lp.train(X, NOISE, callbacks=callbacks, **settings).results.step.max()

    counts = [count_updates([0.02]), count_updates([0.3])]
    assert counts[0] != counts[1] and count_updates([0.02, 0.3]) == max(counts) < 500


@pytest.mark.parametrize("key", ["val_loss", "val_loss/median/all"])
def test_repeating_an_early_stopped_run_changes_nothing(key, monkeypatch):
    def train_run(callbacks, steps=200):
        run = lp.train(X, NOISE, steps=steps, lr=0.01, validation=0.3, callbacks=callbacks, out="r")
        return run.results.step[0], read_csv("r/results.csv"), read_csv("r/history.csv")

    monkeypatch.setattr(lp.RunFigures, "draw", lambda *_: None)
    step, *tables = train_run([callback := EarlyStopping(key)])
    for callbacks, steps in (([callback], 200), ([EarlyStopping(key)], 300)):
        repeated_step, *repeated = train_run(callbacks, steps)
        assert repeated_step == step < 200
        assert all(a.equals(b) for a, b in zip(tables, repeated, strict=True))
    assert train_run([EarlyStopping(key, patience=6)])[0] == step + 3
    assert train_run([], steps=20)[0] == 20


def test_members_with_different_validation_samples_are_not_ranked():
    settings = {"steps": 2, "width": 4, "validation": 0.2}
    with pytest.raises(lp.PerceptraError, match="own validation sample"):
        lp.train(X, Y, seeds=2, resample=True, **settings).best()
    sorted_classes = np.arange(60) < 30  # every stratified split then has the same targets
    with pytest.raises(lp.PerceptraError, match="samples differ"):
        lp.train(X, sorted_classes, loss="hinge", grid={"data.seed": [0, 1]}, **settings).best()
    run = lp.train(X, Y, seeds=2, grid={"n": [20, 40]}, **settings)
    assert run.best() == run.results.val_loss.argmin()
