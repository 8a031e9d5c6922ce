"""Small fits and assertions that the W&B tests share."""

import re

import pytest
import wandb
from pytorch_lightning import Callback

import lightning_perceptra as lp
from lightning_perceptra.io.files import read_csv

SMALL = ["--model=PerceptronModule", "--model.width=8", "--data=Convex1D"]
QUIET = {"enable_checkpointing": False, "enable_model_summary": False, "accelerator": "cpu"}
SORTABLE = re.compile("[_a-zA-Z][_a-zA-Z0-9]*")
STUDY = {
    "name": "small",
    "model": {"class_path": "PerceptronModule", "init_args": {"seeds": 2, "width": 8}},
    "trainer": {"max_steps": 10},
    "claims": [{"claim": "The loss is small.", "metric": "train_loss", "below": 10}],
}


class At(Callback):
    """Calls `action(module)` after that many updates."""

    def __init__(self, updates, action):
        self.updates, self.action = updates, action

    def on_train_batch_end(self, trainer, module, *_):
        if module.progress.updates == self.updates:
            self.action(module)


def fit(logger, steps=20, out="run", callbacks=(), **settings):
    """Two groups of three, measured every 10 updates."""
    settings = {"width": 8, "seeds": 3, "grid": {"lr": [0.01, 0.1]}} | settings
    monitors = [lp.LossMonitor(every=10), lp.SeminormMonitor(every=10), *callbacks]
    return lp.train(
        lp.Convex1D(), steps=steps, out=out, logger=logger, callbacks=monitors, **settings
    )


def medians(run, name, group):
    rows = run.history[run.history.group == group].dropna(subset=name)
    return [
        (step, pytest.approx(v, rel=1e-12))
        for step, v in rows.groupby("step")[name].median().items()
    ]


def assert_once(rows):
    pairs = [(row["update"], k) for row in rows if "update" in row for k in row]
    pairs = [pair for pair in pairs if pair[1] != "update" and pair[1][0] != "_"]
    assert pairs and len(pairs) == len(set(pairs))


def assert_sortable(log):
    def keys(value):
        return (
            [k for key, own in value.items() for k in (key, *keys(own))]
            if type(value) is dict
            else []
        )

    assert all(map(SORTABLE.fullmatch, [*log.keys, *log.summary, *keys(log.config)]))


def assert_one_warning(capfd):
    (warning,) = capfd.readouterr().err.splitlines()
    assert warning.startswith("Warning: W&B failed") and warning.endswith("perceptra sync run")
    assert list(read_csv("run/results.csv").step) == [20] * 6 and wandb.run is None
