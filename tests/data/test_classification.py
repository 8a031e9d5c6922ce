"""Two-class data: labels in every form, error rates, margins and the figures."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning.callbacks import EarlyStopping
from reference import fit, population
from torch.utils.data import TensorDataset

import lightning_perceptra as lp
from lightning_perceptra.cli.main import main
from lightning_perceptra.errors import warn_once

X = np.random.default_rng(0).normal(size=(40, 2))
SIDE = X[:, 0] * X[:, 1] > 0
SETTINGS = {"loss": "logistic", "width": 16, "lr": 0.05, "steps": 60, "seeds": 2}
FIT = "fit --config table --model.loss logistic --model.width 16 --model.seeds 2 --model.grid null"
FIT += " --trainer.max_steps 60 --trainer.logger false --out run --data.path"


@pytest.mark.parametrize(
    "names", [(0, 1), (1, 2), (False, True), ("no", "Yes"), (-1.0, 1.0), ("B", "M")]
)
def test_every_coding_trains_the_same_networks(names, capsys):
    warn_once.cache_clear()
    y, signs = np.where(SIDE, names[1], names[0]), np.where(SIDE, 1.0, -1.0)
    expected = lp.train(X, signs, holdout=0.25, **SETTINGS)
    assert not capsys.readouterr().err
    for form in (y, y.tolist(), pd.Series(y), pd.Series(y).astype("category")):
        run = lp.train(X, form, holdout=0.25, **SETTINGS)
        pd.testing.assert_frame_equal(run.results, expected.results)
    assert ("→ +1" in capsys.readouterr().err) == (names[0] != -1)
    # One class alone is read as the run read it.
    found = run.module.losses(X[SIDE], y[SIDE])
    np.testing.assert_allclose(found, np.logaddexp(0, -run.predict(X[SIDE])).mean(1))


def test_a_loader_of_zeros_and_ones():
    rows = TensorDataset(torch.tensor(X), torch.tensor(SIDE).long())
    assert torch.equal(*(lp.train(*d, **SETTINGS).module.weights for d in ([rows], [X, SIDE])))


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize("biases", ["free", "penalised"])
def test_the_columns_against_their_definitions(dim, biases):
    data = lp.TwoClass("circle", dim, n=50, flip=0.2, n_val=30, n_test=70)
    run = lp.train(data, penalize_biases=biases == "penalised", val_check_interval=30, **SETTINGS)
    clean = np.sign(np.linalg.norm(data.test.x, axis=1) - 0.8)
    assert 0.05 < (clean != data.test.y).mean() < 0.4
    samples = {"": data.train, "val_": data.val, "test_": data.test, "clean_": (data.test.x, clean)}
    for prefix, (x, y) in samples.items():
        margins = run.predict(x) * y
        np.testing.assert_array_equal(run.results[f"{prefix}error_rate"], (margins <= 0).mean(1))
        losses = run.results[f"{prefix or 'train_'}loss"]
        np.testing.assert_allclose(losses, np.logaddexp(0, -margins).mean(1), rtol=1e-12)
    net = run.module.perceptra()
    lengths = np.sqrt((net.w**2).sum(-1) + (biases == "penalised") * net.b**2)
    least = (run.predict(data.train.x) * data.train.y).min(1)
    np.testing.assert_allclose(run.results["margin"], least / (np.abs(net.a) * lengths).sum(1))
    assert run.history.dropna(subset="error_rate")["step"].unique().tolist() == [0, 60]
    assert lp.audit(run.module, *data.train)[1]["margin"] == pytest.approx(run.results["margin"][1])
    assert ("boundary" in run.plot()) == (dim == 2)


def test_noisy_regression_has_a_clean_loss_and_no_error_rate():
    run = lp.train(data := lp.Convex1D(noise=0.5), steps=5)
    errors = run.predict(data.test.x) - np.abs(data.test.x[:, 0])
    np.testing.assert_allclose(run.results["clean_loss"], (errors**2).mean(1) / 2)
    assert not [name for name in run.results if "error_rate" in name]


def test_early_stopping_can_watch_an_error_rate():
    stopper = EarlyStopping("val_error_rate", stopping_threshold=0.3)
    module = population(width=16, loss="logistic", lr=0.05)
    fit(
        module,
        lp.TwoClass(),
        500,
        callbacks=[stopper],
        val_check_interval=5,
        check_val_every_n_epoch=None,
    )
    assert module.progress.updates < 500 and module.results()["val_error_rate"][0] < 0.3


def test_no_point_is_inside_the_gap():
    x, y = lp.TwoClass(gap=0.3, n=500, dim=3).train
    assert np.abs(x[:, :2]).min() >= 0.3 and (y == np.sign(x[:, 0] * x[:, 1])).all()
    with pytest.raises(lp.PerceptraError, match="lower gap"):
        lp.TwoClass(gap=0.999).train  # noqa: B018


def test_a_file_of_texts_through_every_command(capsys):
    warn_once.cache_clear()
    table = pd.DataFrame(X, columns=["u", "v"]).assign(kind=np.where(SIDE, "spam", "ham"))
    table.to_csv("all.csv", index=False)
    table[SIDE][["kind", "v", "u"]].eval("u = 2 * u").to_csv("spam.csv", index=False)
    main(f"{FIT} all.csv".split())
    assert "'ham' → −1, 'spam' → +1" in capsys.readouterr().err
    assert json.loads(Path("run/run.json").read_text())["data"]["classes"] == ["ham", "spam"]
    assert Path("run/boundary.png").exists()
    outputs = lp.PerceptronModule.load_from_checkpoint("run/last.ckpt")(X[SIDE] * [2, 1]).numpy()
    for command in ("test", "predict"):
        main(f"{command} --out run --data.path spam.csv".split())
    np.testing.assert_array_equal(
        pd.read_csv("run/test.csv")["test_error_rate"], (outputs <= 0).mean(1)
    )
    assert set(pd.read_csv("run/predictions.csv")["kind"]) == {"spam"}
    capsys.readouterr()
    main(["audit", "run/last.ckpt", "--data", "spam.csv", "--member", "0", "--json"])
    assert json.loads(capsys.readouterr().out)["error_rate"] == (outputs[0] <= 0).mean()
    table.assign(kind="eggs").to_csv("eggs.csv", index=False)
    with pytest.raises(SystemExit):
        main(["test", "--out", "run", "--data.path", "eggs.csv"])
    assert "'eggs'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("labels", "loss", "message"),
    [
        ("a b c a", "logistic", r"row 4, column 'y' is a third text of 3"),
        ("0 1 2 1", "hinge", r"two values, and this has 3 \(0, 1, 2\)"),
        ("3 3 3 3", "hinge", "this has 1"),
        ("a NA a a", "logistic", "row 3, column 'y' holds 'NA'"),
        ("oops 1 0 1", "logistic", "row 2, column 'y' holds 'oops'"),
        ("a b a b", "squared", "set loss to logistic"),
    ],
)
def test_what_is_not_two_classes_is_refused(labels, loss, message):
    rows = (f"{k}.5,{label}" for k, label in enumerate(labels.split()))
    Path("t.csv").write_text("\n".join(["x,y", *rows]))
    with pytest.raises(lp.PerceptraError, match=message):
        lp.train(lp.Table("t.csv"), loss=loss, steps=1)


def test_an_accent_is_one_label_however_it_is_encoded():
    Path("t.csv").write_text("x,y\n0.5,ros\u00e9\n1.5,red\n2.5,rose\u0301\n", encoding="utf-8")
    run = lp.train(lp.Table("t.csv"), loss="logistic", steps=1)
    assert list(run.module.networks().inputs.classes) == ["red", "ros\u00e9"]
