"""`perceptra fit`, `validate`, `test` and `predict`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import lightning_perceptra as lp
from lightning_perceptra.cli.main import main
from lightning_perceptra.io import presets
from lightning_perceptra.io.files import read_csv

SMALL = "--model.width 8 --model.seeds 2 --trainer.max_steps 2e1 --trainer.accelerator cpu"
FIT = f"fit --config gaussian-barron {SMALL} --trainer.logger false"


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **options: None)


def run(line):
    main(line.split())


def refused(line, capsys):
    capsys.readouterr()
    with pytest.raises(SystemExit) as caught:
        run(line)
    (message,) = capsys.readouterr().err.splitlines()
    assert caught.value.code == 2
    return message


def test_a_run_from_start_to_predictions(capsys):
    run(f"{FIT} --model.horizon 30 --out a")
    assert "weight_decay=1e-05" in capsys.readouterr().out
    results = read_csv("a/results.csv")
    assert results[["member", "seed", "step"]].values.tolist() == [[i, i % 2, 20] for i in range(4)]
    run("fit --config a/config.yaml --out b")
    assert Path("a/results.csv").read_text() == Path("b/results.csv").read_text()
    run("test --out a")
    assert read_csv("a/test.csv")["test_loss"].tolist() == results["test_loss"].tolist()
    run("validate --ckpt_path a/last.ckpt")
    assert read_csv("a/validate.csv")["val_loss"].tolist() == results["val_loss"].tolist()
    run("predict --out a")
    table = read_csv("a/predictions.csv")
    network = lp.PerceptronModule.load_from_checkpoint("a/last.ckpt").member(3)
    outputs = network(torch.tensor(table.filter(regex=r"^x\d").to_numpy()))[:, 0].detach()
    np.testing.assert_allclose(table["member_3"], outputs)
    run("fit --out a --trainer.max_steps 30")
    assert read_csv("a/results.csv")["step"].tolist() == [30] * 4
    assert "would train nothing" in refused("fit --out a --trainer.max_steps 31", capsys)
    assert "lr = 0.003" in refused("fit --ckpt_path a/last.ckpt --model.lr=0.5", capsys)
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize(
    "name", [n for n in presets.list_presets(presets.RUNS[:1]) if "wandb" not in n]
)
def test_every_preset_trains(name):
    Path("rows.csv").write_text("a;b\n1;2\n2;3,5\n4;0\n")
    path = "--data.path rows.csv" if name == "table" else ""
    run(f"fit --config {name} {SMALL} {path} --trainer.logger false")
    (folder,) = Path("runs").iterdir()
    assert set(read_csv(folder / "results.csv")["status"]) == {"ok"}


def test_callback_presets_stack():
    stack = " ".join(f"--config {name}" for name in presets.list_presets(presets.RUNS[1:]))
    run(f"fit --config sawtooth {stack} {SMALL} --data.k 2 --trainer.logger false --out a")
    history = read_csv("a/history.csv").query("step == 3")
    names = ["train_loss", "seminorm", "dead_fraction", "mirror_asymmetry", "pieces", "l1_error"]
    assert history[names].notna().all(axis=None)
    assert len(history) == 4
    config = yaml.safe_load(Path("a/config.yaml").read_text())
    assert config["model"]["init_args"]["depth"] == 2  # interpolated after the override


def test_interpolation_across_files_and_own_code():
    Path("mine.py").write_text("def slow(g, lr):\n    return lr * g / 2\n")
    Path("model.yaml").write_text(
        "\ufeffmodel:\r\n  class_path: PerceptronModule\r\n  init_args:\r\n"
        "    width: ${data.init_args.n}\r\n    optimizer: mine.slow\r\n    lr: 1e-3\r\n"
    )
    Path("data.yaml").write_text(
        "data: {class_path: Convex1D, init_args: {n: 6}}\ntrainer: {max_steps: 1e2, logger: false}"
    )
    run("fit --config model.yaml --config=data.yaml --out a")
    row = read_csv("a/results.csv").iloc[0]
    assert (row["width"], row["optimizer"], row["lr"], row["step"]) == (6, "mine.slow", 1e-3, 100)


def test_a_table_says_which_columns_it_used(capsys):
    Path("rows.csv").write_text("Time,Speed,Load\n1,2,3\n2,3,5\n4,0,1\n5,5,5\n")
    options = "--data.path rows.csv --data.y speed --data.standardize true --trainer.logger false"
    run(f"fit --config table {SMALL} {options} --out a")
    assert "Inputs: Time, Load (standardised). Target: Speed." in capsys.readouterr().out
    assert json.loads(Path("a/run.json").read_text())["data"]["standardized"]["mean"] == [3, 3.5]
    assert "holdout" in refused("test --out a", capsys)
    Path("fewer.csv").write_text("Time,Speed,Load\n1,2,3\n2,3,5\n")
    run("predict --out a")
    run("predict --out a --data.path fewer.csv")  # with the run's scaling, not this file's
    whole, fewer = read_csv("a/predictions.csv"), read_csv("a/predictions-2.csv")
    assert whole["Time"].tolist() == [1, 2, 4, 5]
    np.testing.assert_allclose(fewer, whole[:2], rtol=1e-12)
    run("audit a/last.ckpt --data rows.csv --y speed --member 0 --out audited")
    audited = json.loads(Path("audited/audit.json").read_text())
    assert audited["train_loss"] == pytest.approx(read_csv("a/results.csv")["train_loss"][0])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fitt", "Did you mean 'fit'"),
        ("fit", "No model"),
        ("fit --config convex1d", "Did you mean 'convex-1d'"),
        ("fit --config missing.yaml", "no file"),
        ("fit --config twice.yaml", "appears twice"),
        ("fit --config broken.yaml", "not valid YAML"),
        ("fit --model PerceptronModule --trainer.max_steps 1", "required: data"),
        ("fit --model PerceptronModule --data Convex1D", "max_steps"),
        ("fit --model Perceptrom --data Convex1D", "no class Perceptrom"),
        (f"{FIT} --model.widht 3", "perceptra: There is no setting widht. See"),
        (f"{FIT} --model.width abc", "perceptra: width is abc: give a whole number. See"),
        (f"{FIT} --model.lr x", "perceptra: lr is x: give a number, or null. See"),
        (f"{FIT} --model.grid 3", "perceptra: grid is 3: give a mapping"),
        (f"{FIT} --data no.such.Data", "class no.such.Data: No module named 'no'. See"),
        (f"{FIT} --model.width ${{data.nothing}}", "nothing"),
        (f"{FIT} --model.lr .nan", "lr"),
        (f"{FIT} --model.optimizer adan", "Did you mean 'adam'"),
        (f"{FIT} --model.seeds -1", "perceptra: seeds is -1: give a whole number"),
        (f"{FIT} --model.lr nan", "lr is nan: give a finite number"),
        (f"{FIT} --model.init math.pi", "not a function"),
        (f"{FIT} --trainer.strategy ddp_spawn", "strategy: ddp"),
        (f"{FIT} --trainer.callbacks+ Nope", "no class Nope"),
        (f"{FIT} --trainer.callbacks+ LossMonitor --trainer.callbacks.every 0", "every is 0"),
        ("test --out nowhere", "no config.yaml"),
        (f"{FIT} --model.weight_decay 0.1", "from the grid"),
        ("fit --config convex-1d --model.lr=0.1", "from the variants"),
        (f"{FIT} --data.n -4", "n is -4"),
        (f"{FIT} --data.n 2e9", "GiB"),
        (f"{FIT} --trainer.max_steps -7", "max_steps"),
        (f"{FIT} --trainer.devices 0", "devices"),
        (f"{FIT} --trainer.accumulate_grad_batches 2", "accumulate_grad_batches"),
        (f"{FIT} --out .", "not a run folder"),
        (f"{FIT} --out twice.yaml/run", "Cannot write"),
        (f"{FIT} --ckpt_path broken.yaml", "broken.yaml"),
        (f"{FIT} --ckpt_path missing.ckpt", "no file"),
        ("test --config convex-1d", "trained run"),
    ],
)
def test_wrong_use_gets_one_line(line, cause, capsys):
    Path("twice.yaml").write_text("trainer:\n  max_steps: 1\n  max_steps: 2\n")
    Path("broken.yaml").write_text("model: [\n")
    message = refused(line, capsys)
    assert cause in message
    assert len(message) < 250
    assert "Namespace" not in message
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize("line", ["--help", "study", "reference bump --dim 3"])
def test_light_commands_import_no_torch(line):
    code = (
        "import sys; from lightning_perceptra.cli.main import main; "
        f"main({line.split()}); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_every_public_name_loads():
    assert all(callable(getattr(lp, name)) for name in lp.__all__)
