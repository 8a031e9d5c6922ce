"""A failure of the W&B client or its service is one warning, and loses no result."""

import contextlib
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
import wandb
from wandb_files import read_logs
from wandb_helpers import (
    At,
    assert_one_warning,
    fit,
)

import lightning_perceptra as lp
from lightning_perceptra.callbacks.sync import sync
from lightning_perceptra.cli.main import main
from lightning_perceptra.tracking import client as wandb_client

pytest_plugins = ["wandb_fixtures"]
pytestmark = [
    pytest.mark.filterwarnings("ignore"),
]


@pytest.mark.parametrize("failure", ["import", "init", "log", "finish"])
def test_a_failure_is_one_warning(failure, monkeypatch, capfd, no_figures):
    if failure == "import":
        monkeypatch.setitem(sys.modules, "wandb", None)
    else:
        method = {"init": "_set_run_obj"}.get(failure, failure)
        monkeypatch.setattr(wandb.Run, method, Mock(side_effect=wandb.Error("broke")))
    own = [At(10, lambda module: module.trainer.logger.experiment.define_metric("a"))]
    own += [At(10, lambda _: wandb.log({"a": 1}))] if failure == "init" else []
    fit(lp.PopulationLogger(), callbacks=own)
    assert_one_warning(capfd)


@pytest.mark.parametrize("fate", ["kill", "suspend"])
def test_a_dead_or_silent_service_holds_nothing_up(fate, monkeypatch, capfd, no_figures):
    others, services, saved = set(psutil.Process().children()), [], []

    def strike(module):
        services.extend(set(psutil.Process().children()) - others)
        getattr(*services, fate)()
        monkeypatch.setattr(wandb_client, "TIMEOUT_SECONDS", 0)
        monkeypatch.setattr(wandb_client.Client, "call", call)
        for index in range(4):  # more than the socket holds
            module.trainer.logger.log_metrics({f"text{index}": "x" * 2**20})
        for _ in range(3 if fate == "kill" else 0):
            time.sleep(0.05)
            wandb.log({"own": 1})

    def call(client, job, real=wandb_client.Client.call):
        saved.append(Path("run/results.csv").exists())
        client.size = 500_000  # half a second
        return real(client, job)

    try:
        fit(lp.PopulationLogger(), callbacks=[At(10, strike)])
        assert_one_warning(capfd)
        assert saved and all(saved)
    finally:
        for service in services:
            with contextlib.suppress(psutil.NoSuchProcess):
                service.kill()
    monkeypatch.setattr(wandb_client, "TIMEOUT_SECONDS", 60)
    assert sync("run").ok and read_logs("run")[0].curve("seminorm")[-1][0] == 20


def test_sync_reports_failures_and_bad_folders(monkeypatch, no_figures):
    fit(False)
    monkeypatch.setattr(wandb, "init", Mock(side_effect=wandb.Error("broke")))
    with pytest.raises(SystemExit, match="1"):
        main(["sync", "run"])
    with pytest.raises(lp.PerceptraError, match="not a run folder"):
        sync("nowhere")
    Path("run/last.ckpt").unlink()
    with pytest.raises(lp.PerceptraError, match=r"no last\.ckpt"):
        sync("run")
