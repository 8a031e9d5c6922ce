"""What PopulationLogger writes during a fit, read back from the real client's offline logs."""

import contextlib
import itertools
import json
import os
import pickle
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import wandb
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger, WandbLogger
from wandb_files import press_stop, read_logs
from wandb_helpers import (
    QUIET,
    SMALL,
    SORTABLE,
    At,
    assert_once,
    assert_sortable,
    fit,
    medians,
)

import lightning_perceptra as lp
from lightning_perceptra.callbacks.sync import sync
from lightning_perceptra.cli.main import main
from lightning_perceptra.io.files import read_csv
from lightning_perceptra.tracking import client as wandb_client
from lightning_perceptra.tracking import runs as wandb_runs
from lightning_perceptra.tracking.client import Keys
from lightning_perceptra.tracking.contents import Contents

pytest_plugins = ["wandb_fixtures"]
pytestmark = [
    pytest.mark.filterwarnings("ignore"),
]


def test_the_default_run_holds_curves_table_and_figures(capfd):
    arguments = ["--model.seeds=5", "--model.grid={gain: [0.5, 5]}", "--trainer.max_steps=200"]
    main(["fit", *SMALL, *arguments, "--out=my run", "--trainer.enable_progress_bar=false"])
    (notice,) = capfd.readouterr().err.splitlines()
    assert notice.endswith("perceptra sync 'my run'")
    (log,) = read_logs("my run")
    history, results = read_csv("my run/history.csv"), read_csv("my run/results.csv")
    by_step = history[history.group == "gain=5"].groupby("step").seminorm
    for key, level in {"q10": 0.1, "median": 0.5, "q90": 0.9}.items():
        steps, values = zip(*log.curve(f"seminorm__{key}__gain_5"), strict=True)
        assert steps == (0, 100, 200)
        np.testing.assert_allclose(values, by_step.quantile(level), rtol=1e-12)
    assert_once(log.rows)
    assert_sortable(log)
    assert ("*", "update") in [(metric.glob_name, metric.step_metric) for metric in log.metrics]
    table = log.table("members")
    assert list(table) == list(results) and list(table.seminorm) == list(results.seminorm)
    figures = {path.stem for path in Path("my run").glob("*.png")}
    assert figures == {"fit", "slopes", "history", "sweep"}
    assert {f"figures__{name}" for name in figures} <= log.keys
    assert (log.exit_code, log.run.display_name, log.config["width"]) == (0, "my run", 8)
    assert log.config["data"]["class"] == "Convex1D" and "gain" not in log.config
    assert "model" not in log.artifacts and list(Path().iterdir()) == [Path("my run")]

    main(["test", "--out=my run"])  # the logger is there, and leaves the run alone
    assert [other.rows for other in read_logs("my run")] == [log.rows]


def test_a_run_per_member_and_then_per_group(no_figures):
    logger = lp.PopulationLogger(runs="member", log_model=True)
    run = fit(logger, optimizer="sgd", grid={"lr": [0.01, 1e4]})
    whole, *parts = sorted(read_logs("run"), key=lambda log: log.run.run_id)
    staged = whole.artifacts["model"]["last.ckpt"].local_path
    assert Path(staged).read_bytes() == Path("run/last.ckpt").read_bytes()
    assert len(parts) == 6 and {log.run.run_group for log in parts} == {whole.run.run_group} != {""}
    for log, member in zip(parts, run.results.itertuples(), strict=True):
        assert (log.config["lr"], log.config["seed"]) == (member.lr, member.seed)
        # A diverged member must not end on its last good value.
        assert log.curve("seminorm")[-1] == (20, member.seminorm if member.lr < 1 else np.inf)

    main(["sync", "run", "--runs=group"])
    groups = [log for log in read_logs("run") if log.run.job_type == "group"]
    first = next(log for log in groups if log.config["lr"] == 0.01)
    assert len(groups) == 2 and first.curve("seminorm") == medians(run, "seminorm", "lr=0.01")


def test_too_many_runs_are_refused_before_training():
    with pytest.raises(lp.PerceptraError, match="2,000 runs"):
        fit(lp.PopulationLogger(runs="member"), seeds=1000)
    with pytest.raises(lp.PerceptraError, match="Did you mean 'member'"):
        lp.PopulationLogger(runs="members")


def test_a_plain_trainer_keeps_two_runs_apart(capfd):
    class Own(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            module.log("own", 1.0)

    logger = lp.PopulationLogger()
    for width in (4, 6):
        trainer = Trainer(max_steps=100, logger=logger, callbacks=[Own()], **QUIET)
        trainer.fit(lp.PerceptronModule(width), lp.Convex1D())
    logs = read_logs(".")
    assert sorted(log.config["width"] for log in logs) == [4, 6]
    for log in logs:
        assert [step for step, _ in log.curve("batch_loss")] == [50, 100]
        assert log.curve("own") == [(50, 1), (100, 1)] and "figures__fit" in log.keys
    assert "wandb sync" in capfd.readouterr().err


def test_a_resumed_run_has_no_gap_or_repeat_and_sync_repairs_it(no_figures):
    fit(lp.PopulationLogger(), 20)
    (before,) = read_logs("run")
    run = fit(lp.PopulationLogger(), 40)
    (log,) = read_logs("run")
    assert log.run.run_id == before.run.run_id
    assert log.curve("seminorm__median__lr_0p1") == medians(run, "seminorm", "lr=0.1")
    assert_once(log.rows)

    shutil.rmtree(log.folder)
    assert sync("run").ok
    (again,) = read_logs("run")
    assert again.run.run_id == log.run.run_id and again.keys == log.keys
    assert all(again.curve(key) == log.curve(key) for key in log.keys if "__median__" in key)
    assert list(again.table("members").seminorm) == list(run.results.seminorm)


def test_callbacks_reach_the_run_and_a_requeue_does_not_end_it(no_figures):
    class Own(Callback):
        def on_fit_start(self, trainer, module):
            trainer.logger.experiment.config["early"] = 1
            trainer.logger.experiment.log({"early": 2})

        def on_train_batch_end(self, trainer, module, *_):
            if module.progress.updates == 10:
                trainer.logger.finalize("finished")
                trainer.logger.log_metrics({"lr-Adam": torch.tensor(0.5), "update": 3}, step=1)
                trainer.logger.log_table("own", ["a"], [[1]])
                trainer.logger.experiment.log({"direct": 1, "update": 10})
                wandb.log({"global": 2, "update": 10})

    before = dict(os.environ), sys.exit, sys.excepthook
    run = fit(lp.PopulationLogger(), callbacks=[Own()])
    (log,) = read_logs("run")
    assert [log.curve(key) for key in ("lr_Adam", "direct", "global")] == [
        [(10, 0.5)],
        [(10, 1)],
        [(10, 2)],
    ]
    assert log.config["early"] == 1 and "early" in log.keys and list(log.table("own").a) == [1]
    assert log.curve("seminorm__median__lr_0p1") == medians(run, "seminorm", "lr=0.1")
    assert log.exit_code == 0 and wandb.run is None
    assert (dict(os.environ), sys.exit, sys.excepthook) == before


def test_the_users_own_run_is_left_alone(no_figures, capfd):
    own = wandb.init(id="own", settings={"silent": True, "console": "off"})
    try:
        before = dict(os.environ), wandb.setup().settings.model_dump()
        fit(lp.PopulationLogger(), callbacks=[At(10, lambda _: wandb.log({"during": 1}))])
        assert sync("run").ok and wandb.run is own
        assert (dict(os.environ), wandb.setup().settings.model_dump()) == before
        wandb.log({"after": 2})
    finally:
        wandb.finish()
        wandb.teardown()
    (theirs,), (ours,) = read_logs("."), read_logs("run")
    assert {key for key in theirs.keys if key[0] != "_"} == {"during", "after"}
    assert theirs.exit_code == 0 and "width" not in theirs.config and ours.curve("seminorm")
    assert len(capfd.readouterr().err.splitlines()) == 1


def test_a_refused_or_disabled_fit_leaves_nothing(monkeypatch, capfd):
    class Refuse(Callback):
        def on_fit_start(self, *_):
            raise lp.PerceptraError("refused")

    with pytest.raises(lp.PerceptraError, match="refused"):
        fit(lp.PopulationLogger(), out=None, callbacks=[Refuse()])
    monkeypatch.setenv("WANDB_MODE", "disabled")
    fit(lp.PopulationLogger(), out=None, callbacks=[At(10, lambda _: wandb.log({"a": 1}))])
    assert not list(Path().iterdir()) and wandb.run is None and not capfd.readouterr().err


def test_the_logger_needs_no_client_until_a_run_opens(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)  # importing it now raises
    for path in Path(wandb_client.__file__).parent.glob("*.py"):
        if path.stem != "workspace":
            runpy.run_path(str(path))
    logger = lp.PopulationLogger("mine", log_data=True)
    assert isinstance(logger, WandbLogger) and logger.experiment is not None
    assert repr(pickle.loads(pickle.dumps(logger))) == (
        "PopulationLogger(project='mine', log_data=True)"
    )


@pytest.mark.parametrize("when", ["set-up", "training", "Ctrl-C", "thread", "saving"])
def test_the_stop_button_stops_and_saves(when, no_figures):
    polls, logger = [], lp.PopulationLogger()

    def press(_):
        if when == "Ctrl-C":  # a second SIGINT would not wait for the save
            signal.raise_signal(signal.SIGINT)
        polls.append(press_stop(logger.experiment))
        until = time.monotonic() + 0.2
        while time.monotonic() < until:  # the main thread is busy, and not asleep
            np.sort(np.arange(1000))

    class Press(Callback):
        def on_train_start(self, trainer, module):  # before the module sets its handlers
            when == "set-up" and press(module)

        def on_train_batch_end(self, *_):
            time.sleep(0.01)

        def on_fit_end(self, trainer, module):  # before RunFolder saves
            when == "saving" and press(module)

    callbacks = [Press(), *([] if when in ("set-up", "saving") else [At(10, press)])]
    train = partial(fit, logger, 20 if when == "saving" else 2000, callbacks=callbacks)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(train).result() if when == "thread" else train()
    made = run.module.progress.updates
    assert made == {"set-up": 0, "saving": 20}.get(when, 10)  # the end of this chunk
    assert lp.PerceptronModule.load_from_checkpoint("run/last.ckpt").progress.updates == made
    (log,), (poll,) = read_logs("run"), polls
    assert poll.await_count == 1 and log.exit_code == (when != "saving")


def test_keys_can_be_sorted_and_never_collide():
    names = ["a/median/adam gain=0.5", "radial_mean_0.25", "a/q10/lr=1e-05", "val_loss"]
    assert list(Keys().of(dict.fromkeys(names))) == [
        "a__median__adam_gain_0p5",
        "radial_mean_0p25",
        "a__q10__lr_1em05",
        "val_loss",
    ]
    names = ["", *map("".join, itertools.product("aA1p._ -/λ", repeat=3)), "update"]
    keys = list(Keys("update").of(dict.fromkeys(names)))
    assert all(map(SORTABLE.fullmatch, keys)) and "update" not in keys
    assert len({key.lower() for key in keys}) == len(names)


def test_every_key_of_a_run_can_be_sorted(no_figures):
    variants = {"my adam": {"gain": 0.5}, "My-Adam": {"gain": 2}}
    run = fit(lp.PopulationLogger(log_data=True), variants=variants, grid=None)
    (log,) = read_logs("run")
    assert_sortable(log)
    first, second = sorted(key for key in log.keys if key.startswith("seminorm__median"))[::-1]
    assert log.curve(first) == medians(run, "seminorm", "my adam")
    assert log.curve(second) == medians(run, "seminorm", "My-Adam")


def test_a_long_table_keeps_every_group_and_goes_whole_as_an_artifact():
    size = wandb_runs.MAX_ROWS + 2000
    table = pd.DataFrame(
        {"group": np.repeat(list("abc"), size // 3), "seed": [*range(size // 3)] * 3}
    )
    members, to = table.assign(member=range(size)), wandb_runs.Destination().filled("long", {})
    contents = Contents("population", {}, members, table[:0], tables={"members": table})
    with contextlib.closing(wandb_client.Client(Path())) as client:
        wandb_runs.open_run(client, to, contents)
        wandb_runs.finish_run(client, to, contents)
    (log,) = read_logs(".")
    assert list(log.table("members").group.value_counts()) == [3334, 3333, 3333]
    assert len(pd.read_csv(log.artifacts["members"]["members.csv"].local_path)) == size


def test_stock_loggers_work_inside_the_run_folder(no_figures):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    loggers = [CSVLogger("run"), TensorBoardLogger("run", "board"), WandbLogger(save_dir="run")]
    try:
        run = fit(loggers)
    finally:
        wandb.finish()
        wandb.teardown()
    key = "seminorm/median/lr=0.1"
    expected = medians(run, "seminorm", "lr=0.1")
    rows = pd.read_csv(Path(loggers[0].log_dir, "metrics.csv")).dropna(subset=key)
    assert list(zip(rows.step, rows[key], strict=True)) == expected
    (log,) = read_logs("run")
    assert [(row["trainer/global_step"], row[key]) for row in log.rows if key in row] == expected
    events = EventAccumulator(loggers[1].log_dir).Reload().Scalars(key)
    assert [event.step for event in events] == [0, 10, 20]
    np.testing.assert_allclose([event.value for event in events], rows[key], rtol=1e-6)


def test_no_logger(no_figures):
    main(["fit", *SMALL, "--trainer.max_steps=5", "--trainer.logger=false", "--out=run"])
    assert Path("run/results.csv").exists() and not Path("run/wandb").exists()


def test_with_two_ranks_every_metric_arrives_once():
    ranks = ["--trainer.devices=2", "--trainer.strategy=ddp", "--trainer.accelerator=cpu"]
    command = ["fit", *SMALL, *ranks, "--model.seeds=3", "--trainer.max_steps=200", "--out=run"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    processes = [  # started side by side, as torchrun would, which halves the wait for imports
        subprocess.Popen(
            [sys.executable, "-m", "lightning_perceptra", *command],
            env=os.environ | meeting | {"LOCAL_RANK": rank, "WORLD_SIZE": "2"},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert json.loads(Path("run/run.json").read_text())["ranks"] == 2
    (log,) = read_logs("run")
    assert_once(log.rows)
    history = read_csv("run/history.csv")
    for name in history.columns[5:]:
        expected = history.groupby("step")[name].median().dropna()
        assert dict(log.curve(name)) == pytest.approx(expected.to_dict(), rel=1e-12)
