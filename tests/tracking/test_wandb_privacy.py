"""Private data stay on the machine without `log_data`. Sweeps are in test_wandb_sweeps.py."""

import re
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from wandb_files import read_logs, uploaded
from wandb_helpers import SMALL, STUDY, fit, medians

import lightning_perceptra as lp
from lightning_perceptra.callbacks.figures import RunFigures
from lightning_perceptra.callbacks.sync import sync
from lightning_perceptra.cli.main import main
from lightning_perceptra.tracking.privacy import is_synthetic_study

pytest_plugins = ["wandb_fixtures"]
pytestmark = [
    pytest.mark.filterwarnings("ignore"),
]


@pytest.fixture
def table(monkeypatch):
    """The path of a user's table, in their working folder, and a search for what it reveals."""
    (folder := Path("SECRET_folder").absolute()).mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(socket, "gethostname", lambda: "SECRET_host")
    monkeypatch.setattr(sys, "argv", ["SECRET_script.py", "--SECRET_argument"])
    x = 987654.25 + 31337.5 * np.array([-1, 1] * 4)
    for name in ("SECRET_file.csv", "SECRET_other.csv"):
        pd.DataFrame({"SECRET_input": x, "SECRET_target": x / 1e6}).to_csv(name, index=False)
        x = x[::-1]

    def found(out):
        data = uploaded(out)
        assert b"train_loss" in data
        marks = rb"SECRET_[a-z]+|987654\.|31337\.|1018991\.|956316\.|constant_loss"
        figures = {key for log in read_logs(out) for key in log.keys if "figures" in key}
        return {mark.decode() for mark in re.findall(marks, data)} | figures - {"figures__history"}

    return SimpleNamespace(path=str(folder / "SECRET_file.csv"), found=found)


def test_a_users_table_is_sent_only_when_asked_for(table):
    data = ["--data=Table", f"--data.path={table.path}", "--data.standardize=true"]
    command = ["fit", *SMALL[:2], *data, "--data.y=SECRET_target", "--out=run"]
    main([*command, "--trainer.max_steps=5", "--trainer.logger.runs=member"])
    assert not table.found("run")
    log = min(read_logs("run"), key=lambda log: log.run.run_id)
    assert log.config["data"]["n"] == 8 and {"figures__history", "members"} <= log.keys
    main([*command, "--trainer.max_steps=9"])
    assert not table.found("run") and sync("run").ok and not table.found("run")

    main(["sync", "run", "--log_data"])
    words = {f"SECRET_{word}" for word in ("folder", "file", "input", "target")}
    assert table.found("run") == words | {"987654.", "31337.", "figures__fit", "figures__slopes"}
    main(["sync", "run", "--no-log_data"])
    assert not table.found("run")


def test_arrays_options_and_subclasses_are_private(table, monkeypatch):
    def draw(self, *_):
        self.files = [Path("fit.png")]
        Image.new("L", (1, 1)).save("fit.png")

    class Convex1D(lp.Convex1D):
        def describe(self):
            return super().describe() | {"group": "SECRET_input", "mean": 987654.25}

    class Rule(torch.optim.SGD):
        def __init__(self, params, lr=0.1, prior=None):
            super().__init__(params, lr)

    monkeypatch.setattr(RunFigures, "draw", draw)
    inline = ["--data=Table", "--data.x=[[1018991.75],[956316.75]]", "--data.y=[0,1]"]
    main(["fit", *SMALL[:2], *inline, "--trainer.max_steps=2", "--out=inline"])
    assert not table.found("inline")
    lp.train(Convex1D(), steps=2, width=4, logger=lp.PopulationLogger())
    assert not table.found(".")
    grid = {"options.prior": [table.path, [987654.25]]}
    fit(lp.PopulationLogger(runs="group"), 2, optimizer=Rule, grid=grid)
    assert not table.found("run")


def test_a_study_of_a_users_tables_is_sent_only_when_asked_for(table):
    def rows(path, seed=0):
        return {"size": 1}

    study = STUDY | {
        "data": {"class_path": "Table", "init_args": {"path": table.path, "standardize": True}},
        "sweep": {"data.path": [table.path, "SECRET_other.csv"], "data.y": ["SECRET_target"]},
        "tables": {"own": {"function": rows, "args": {"path": table.path}}},
        "claims": [STUDY["claims"][0] | {"where": {"path": table.path}, "below": 0}],
    }
    results = lp.run_study(study, "study")
    assert sync("study", runs="group").ok and not table.found("study")
    head = min(read_logs("study"), key=lambda log: log.run.run_id)
    assert head.curve("seminorm__median__group_0") == medians(
        results, "seminorm", results.table.group[0]
    )
    assert list(head.table("members").seminorm) == list(results.table.seminorm)
    assert list(head.table("verdicts").verdict) == [results.verdicts[0]["verdict"]]
    assert sync("study", log_data=True).ok
    assert {"SECRET_folder", "SECRET_other", "constant_loss"} <= table.found("study")
    for change in ({"tables": results.config["tables"]}, {"params": {"file": table.path}}):
        assert not is_synthetic_study(STUDY | change, [{"class_path": "Convex1D"}])
