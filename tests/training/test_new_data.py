"""A trained run takes inputs as the user has them, finds columns by name, and uses a file whole."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer
from reference import QUIET
from torch.utils.data import DataLoader, TensorDataset

import lightning_perceptra as lp
from lightning_perceptra.cli.main import main
from lightning_perceptra.io.files import read_csv
from lightning_perceptra.theory import norms

FIT = "fit --config table --data.path rows.csv --data.holdout 0.2 --data.validation 0.2 --out run"
FIT += " --data.standardize true --model.width 6 --model.seeds 2 --trainer.max_steps 30"
FIT += " --trainer.logger false --trainer.accelerator cpu"


def rows(n, seed):
    frame = pd.DataFrame(np.random.default_rng(seed).normal([100, -3], [20, 0.1], (n, 2)))
    return frame.set_axis(["a", "b"], axis=1).assign(y=lambda f: abs(f.a - 100) / 20 + 9 * f.b)


def by_hand(module, frame, fitted):
    """Each member's outputs, from its arrays and the training rows' own means and scales."""
    z = ((frame[["a", "b"]] - fitted.mean(0)) / fitted.std(0)).to_numpy()
    net = module.perceptra()
    hidden = np.maximum(z @ net.w.swapaxes(1, 2) + net.b[:, None], 0)
    return np.einsum("pnm,pm->pn", hidden, net.a) + net.c[:, None]


def losses(outputs, frame):
    return ((outputs - frame.y.to_numpy()) ** 2).mean(1) / 2


@pytest.fixture
def trained(monkeypatch):
    """A run by command, and a function for the right outputs on any frame."""
    monkeypatch.setattr(lp.RunFigures, "draw", lambda *_: None)
    (table := rows(40, 0)).to_csv("rows.csv", index=False)
    main(FIT.split())
    module = lp.PerceptronModule.load_from_checkpoint("run/last.ckpt")
    kept = table.y.isin(lp.Table("rows.csv", holdout=0.2, validation=0.2).train.y)
    assert kept.sum() == 24
    return module, lambda frame: by_hand(module, frame, table[kept][["a", "b"]].to_numpy())


def refused(line, capsys):
    capsys.readouterr()
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    return capsys.readouterr().err


def test_every_way_of_evaluating_takes_the_inputs_as_given():
    table, new = rows(30, 0), rows(7, 1)
    run = lp.train(table[["a", "b"]], table.y, standardize=True, steps=20, width=5, seeds=2)
    module, x = run.module, new[["a", "b"]].to_numpy()
    expected = by_hand(module, new, table[["a", "b"]].to_numpy())
    shuffled = new.assign(note="text")[["note", "y", "b", "a"]]
    shuffled.to_csv("new.csv", index=False)
    loader = DataLoader(TensorDataset(torch.tensor(x), torch.tensor(new.y.to_numpy())), 3)
    found = [
        *(run.predict(given) for given in (x, x.tolist(), torch.tensor(x), shuffled, "new.csv")),
        *(module(x), run.networks(x), module.perceptra()(x), run.networks(shuffled)),
        [run.networks[i](x) for i in range(2)],
        [run.member(i)(torch.tensor(x)).detach()[:, 0] for i in range(2)],
        torch.cat(Trainer(**QUIET).predict(module, loader), dim=1),
        Trainer(**QUIET).predict(module, lp.Table(x=new[["b", "a"]], y=new.y))[0],
    ]
    for outputs in found:
        np.testing.assert_allclose(np.asarray(outputs), expected, rtol=1e-11)
    expected_losses = losses(expected, new)
    np.testing.assert_allclose(module.losses(x, new.y), expected_losses)
    own_scaling = lp.Table(x=x, y=new.y, standardize=True)
    np.testing.assert_allclose(module.losses(*own_scaling.train), expected_losses)
    for data in (loader, own_scaling, own_scaling.train_dataloader()):
        assert Trainer(**QUIET).test(module, data, verbose=False) == [
            {"test_loss": pytest.approx(np.median(expected_losses))}
        ]
    for weights in (module, run.networks, [run.member(i) for i in range(2)]):
        each = weights if isinstance(weights, list) else [weights]
        audited = np.ravel([lp.audit(one, x, new.y, time_limit=0) for one in each])
        np.testing.assert_allclose([row["train_loss"] for row in audited], expected_losses)
        np.testing.assert_allclose([row["seminorm"] for row in audited], run.results.seminorm)
    assert lp.audit(run.member(1).state_dict(), x, new.y)["train_loss"] == pytest.approx(
        expected_losses[1]
    )
    np.testing.assert_allclose(module.losses(*run.data.train), run.results.train_loss)
    np.testing.assert_allclose(norms.seminorm(module.perceptra()), run.results.seminorm)
    for wrong in (x.T, x[:, 0], shuffled.drop(columns="b"), shuffled.rename(columns={"y": "a"})):
        with pytest.raises(lp.PerceptraError):
            run.predict(wrong)


def test_a_studys_networks_take_the_inputs_as_given():
    (table := rows(20, 0)).to_csv("rows.csv", index=False)
    data = {"class_path": "Table", "init_args": {"path": "rows.csv", "standardize": True}}
    study = {"model": "PerceptronModule", "data": data, "trainer": {"max_steps": 9}}
    found = lp.run_study(study | {"model": {"class_path": "PerceptronModule"}}, "s", report=False)
    row = found.table.iloc[0]
    for x in (table[["a", "b"]].to_numpy(), found.data(row).train.x):
        assert losses(found.network(row)(x)[None], table)[0] == pytest.approx(row["train_loss"])


def test_a_new_file_is_used_whole_and_by_name(trained):
    (_, right), new = trained, rows(9, 1)
    new.assign(id="text")[["y", "id", "b", "a"]].rename(columns={"b": "B"}).to_csv("new.csv")
    for command, name in (("test", "test_loss"), ("validate", "val_loss")):
        main(f"{command} --out run --data.path new.csv".split())
        np.testing.assert_allclose(read_csv(f"run/{command}.csv")[name], losses(right(new), new))
    main(["audit", "run/last.ckpt", "--data", "new.csv", "--time_limit", "0", "--out", "audit"])
    audited = [row["train_loss"] for row in json.loads(Path("audit/audit.json").read_text())]
    np.testing.assert_allclose(audited, losses(right(new), new))
    new.rename(columns={"a": "first", "b": "second"}).to_csv("renamed.csv", index=False)
    main(["test", "--out", "run", "--data.path", "renamed.csv", "--data.x", "first,second"])
    assert not Path("run/test-2.csv").exists()  # it is the same table


@pytest.mark.parametrize("columns", [["b", "a"], ["y", "b", "id", "a"], ["a", "b", "empty"]])
def test_predict_needs_no_target_and_ignores_other_columns(trained, columns):
    (_, right), new = trained, rows(9, 1)
    frame = new.assign(id="text", empty=None)[columns].rename(columns={"empty": "y"})
    frame.to_csv("new.csv", index=False)
    main(["predict", "--out", "run", "--data.path", "new.csv"])
    table = read_csv("run/predictions.csv")
    assert list(table) == ["a", "b", *["y"] * ("y" in columns), "member_0", "member_1"]
    assert table[["a", "b"]].equals(new[["a", "b"]])
    np.testing.assert_allclose(table[["member_0", "member_1"]].T, right(new))


def test_training_rows_are_never_scored_as_test_rows(trained, capsys):
    module, table = trained[0], rows(40, 0)
    table[["b", "y", "a"]].to_csv("copy.csv", index=False)
    main(["test", "--out", "run", "--data.path", "copy.csv"])
    np.testing.assert_allclose(read_csv("run/test.csv").test_loss, module.results().test_loss)
    pd.concat([table, rows(5, 1)]).to_csv("longer.csv", index=False)
    table[::-1].to_csv("reversed.csv", index=False)
    for change in ("holdout 0.5", "seed 1", "validation 0", "path longer.csv", "path reversed.csv"):
        assert "training rows" in refused(f"test --out run --data.{change}", capsys)
    for data in (lp.Table("rows.csv"), lp.Table("rows.csv", holdout=0.4)):
        with pytest.raises(lp.PerceptraError, match="training rows"):
            Trainer(**QUIET).test(module, data)
    table.drop(columns="b").to_csv("fewer.csv", index=False)
    assert "'b'" in refused("predict --out run --data.path fewer.csv", capsys)
    assert "whole" in refused("test --out run --data.path copy.csv --data.holdout 0.5", capsys)
    table.assign(y=table.y + 1).to_csv("rows.csv", index=False)
    assert "training rows" in refused("test --out run", capsys)


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.assign(y=t.y + 1e-6 * (t.index == 7)),
        lambda t: t.assign(a=t.a + 1.0 * (t.index == 3)),
        lambda t: t.assign(b=t.b * np.where(t.index == 5, 1.0001, 1)),
        lambda t: t.assign(a=t.a + 60_000),
        lambda t: t[::-1],
    ],
)
@pytest.mark.parametrize("standardize", [False, True])
def test_a_large_column_or_an_outlier_hides_no_change(change, standardize):
    table = rows(20, 0).assign(a=1.7e12 + 6e4 * np.arange(20))
    table.loc[0, "b"] = 1e15 if not standardize else 1
    options = {"steps": 0, "width": 2, "standardize": standardize}
    module = lp.train(table[["a", "b"]], table.y, **options).module

    def data(frame):
        return lp.Table(x=frame[["a", "b"]], y=frame.y, standardize=standardize)

    assert len(module.results(data(table.assign(y=np.nextafter(table.y, 0))))) == 1
    with pytest.raises(lp.PerceptraError, match="sample differs"):
        module.results(data(change(table)))


def test_a_run_of_the_users_own_class_is_found_again_from_its_folder():
    Path("own_model.py").write_text(
        "from lightning_perceptra import PerceptronModule\n"
        "class Own(PerceptronModule):\n"
        "    def __init__(self, note: str = '', **kwargs):\n"
        "        super().__init__(**kwargs)\n"
    )
    line = "fit --model own_model.Own --model.width 3 --data Convex1D --trainer.max_steps 5"
    main(f"{line} --trainer.logger false --out run".split())
    del sys.modules["own_model"]
    main(["test", "--out", "run"])
    del sys.modules["own_model"]
    saved, again = (pd.read_csv(f"run/{name}.csv")["test_loss"] for name in ("results", "test"))
    assert saved.tolist() == again.tolist()


@pytest.mark.parametrize("checkpoint", ["run/last.ckpt", "run/checkpoints/best.ckpt", "moved.ckpt"])
def test_named_columns_apply_wherever_the_checkpoint_is(trained, checkpoint):
    (_, compute_outputs), new = trained, rows(9, 1)
    if not Path(checkpoint).exists():
        Path(checkpoint).parent.mkdir(exist_ok=True)
        shutil.copy("run/last.ckpt", checkpoint)
    new.assign(y=0.0, corrected=new.y, other=new.a, a=0.0).to_csv("new.csv", index=False)
    line = f"test --out run --ckpt_path {checkpoint} --data.path new.csv"
    main(f"{line} --data.y corrected --data.x other,b".split())
    np.testing.assert_allclose(
        read_csv("run/test.csv").test_loss, losses(compute_outputs(new), new)
    )


@pytest.mark.parametrize("labels", [[0, 1, 2], [2, 0, 1], [5, 6, 7]])
def test_integer_column_labels_are_names(labels):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3)), columns=labels)
    run = lp.train(frame, np.arange(12), steps=2, width=4)
    expected = run.predict(frame.to_numpy())
    reordered = frame[np.roll(labels, 1)]
    for other in (reordered, frame[sorted(labels)], reordered.assign(note=1.0)):
        np.testing.assert_array_equal(run.predict(other), expected)
    reordered.to_csv("reordered.csv", index=False)
    np.testing.assert_array_equal(run.predict("reordered.csv"), expected)
    table = lp.Table(x=reordered, y=np.zeros(12))
    np.testing.assert_array_equal(Trainer(**QUIET).predict(run.module, table)[0], expected)
    with pytest.raises(lp.PerceptraError, match="0 times"):
        run.predict(frame.set_axis([1, 2, 3], axis=1))


def test_reordered_integer_labels_are_refused_for_a_run_without_labels():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3)))
    run = lp.train(frame.to_numpy(), np.arange(12), steps=2, width=4)
    np.testing.assert_array_equal(run.predict(frame), run.predict(frame.to_numpy()))
    with pytest.raises(lp.PerceptraError, match="labelled 2, 0, 1"):
        run.predict(frame[[2, 0, 1]])


def test_an_unnamed_target_is_not_guessed_among_several_columns():
    table = rows(12, 0)
    inputs = lp.train(table[["a", "b"]], table.y.to_numpy(), steps=0).module.state.inputs
    table[["y", "b", "a"]].to_csv("one.csv", index=False)
    np.testing.assert_array_equal(inputs.read_samples("one.csv").y, table.y)
    table.assign(weight=2.5).to_csv("two.csv", index=False)
    with pytest.raises(lp.PerceptraError, match="name the target"):
        inputs.read_samples("two.csv")
