"""The online path: the real client against a mock server on loopback."""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import wandb
from paths import FORMATS_DIRECTORY
from pytorch_lightning import Callback
from wandb_files import read_logs, uploaded
from wandb_helpers import STUDY, At, assert_once, assert_one_warning, fit, medians

import lightning_perceptra as lp
from lightning_perceptra.callbacks.sync import sync
from lightning_perceptra.cli.main import main
from lightning_perceptra.io.files import read_csv, write_csv
from lightning_perceptra.tracking import client as wandb_client

pytest_plugins = ["wandb_fixtures"]
pytestmark = [
    pytest.mark.filterwarnings("ignore"),
]
CURVE = "seminorm__median__lr_0p1"
REJECTIONS = [
    ("file_stream", 403),
    ("run_file", 403),
    ("artifact_file", 403),
    ("manifest", 400),
    ("CreateRunFiles", 200),
    ("CreateArtifact", 403),
    ("CommitArtifact", 200),
]


def assert_complete(server, run):
    """The server has each point of `run` once, its table and its checkpoint."""
    (remote,) = server.runs.values()
    assert remote.get_curve(CURVE) == medians(run, "seminorm", "lr=0.1")
    assert_once([row for row in remote.rows if "members" not in row])
    assert remote.summary["update"] == run.module.progress.updates and remote.exit_code == 0
    assert list(remote.get_table("members").seminorm) == list(run.results.seminorm)
    artifacts = server.get_committed_artifacts()
    assert artifacts["model"] == {"last.ckpt": Path("run/last.ckpt").read_bytes()}
    assert "members.table.json" in artifacts["run_table"]


def get_staged_paths(directory):
    """The paths of the copies that the offline logs in `directory` refer to."""
    artifacts = [files for log in read_logs(directory) for files in log.artifacts.values()]
    return [Path(entry.local_path) for files in artifacts for entry in files.values()]


def test_a_fit_reaches_the_server_and_repeated_syncs_add_nothing(server, capfd):
    run = fit(lp.PopulationLogger(log_model=True))
    assert_complete(server, run)
    ((run_id, remote),) = server.runs.items()
    message = f"W&B: {server.url}/entity/project/runs/{run_id}"
    assert capfd.readouterr().err == message + "\n"
    assert remote.files[remote.summary["figures__fit"]["path"]] == Path("run/fit.png").read_bytes()
    assert (remote.fields["displayName"], remote.config["width"]) == ("run", 8)
    rows, summary_keys = remote.rows, {key for key in remote.summary if key[0] != "_"}
    for _ in range(3):
        assert sync("run") == (True, message)
        assert remote.rows == rows and summary_keys <= remote.summary.keys()
        assert_complete(server, run)


def test_infinite_values_and_group_runs_are_sent_once(server, no_figures):
    fit(False, optimizer="sgd", grid={"lr": [0.01, 1e4]})
    for _ in range(2):
        assert sync("run", runs="group").ok
        for remote in server.runs.values():  # a server that keeps to strict JSON
            lines = remote.history_lines
            lines[:] = [line.replace(":Infinity", ':"Infinity"') for line in lines]
    assert len(server.runs) == 3
    for remote in server.runs.values():
        assert_once(remote.rows)
    assert float(remote.get_curve("seminorm")[-1][1]) == math.inf


def test_a_resumed_fit_continues_where_the_server_is(server, no_figures):
    class LogWithoutUpdate(Callback):
        def on_train_start(self, trainer, module):
            wandb.log({f"start_{module.trainer.max_steps}": 1})

    fit(lp.PopulationLogger(log_model=True), 10)
    shutil.copy("run/last.ckpt", "early.ckpt")
    fit(lp.PopulationLogger(), 30)
    shutil.copy("early.ckpt", "run/last.ckpt")  # as after a kill: the server is ahead
    fit(lp.PopulationLogger(), 20, callbacks=[LogWithoutUpdate()])
    (remote,) = server.runs.values()
    assert remote.summary["update"] == 30 and remote.get_curve("start_20") == [(30, 1)]
    run = fit(lp.PopulationLogger(log_model=True), 50)
    assert sync("run").ok
    assert_complete(server, run)


@pytest.mark.parametrize(("endpoint", "status"), REJECTIONS)
def test_a_rejected_upload_fails_and_sync_repairs_it(endpoint, status, server, capfd, no_figures):
    server.reject(endpoint, status)
    run = fit(lp.PopulationLogger(log_model=True))
    assert_one_warning(capfd)
    with pytest.raises(SystemExit, match="1"):
        main(["sync", "run"])
    assert_one_warning(capfd)
    server.accept_all()
    assert sync("run").ok
    assert_complete(server, run)


@pytest.mark.parametrize("operation", ["UpsertBucket", "HistoryTail", "HistoryPage"])
def test_a_run_that_cannot_be_opened_continues_offline(operation, server, capfd, no_figures):
    fit(lp.PopulationLogger(log_model=True), 10)
    capfd.readouterr()
    server.reject(operation)
    run = fit(lp.PopulationLogger(log_model=True))
    assert_one_warning(capfd)
    (log,) = read_logs("run")
    assert log.exit_code == 0 and log.curve(CURVE) == medians(run, "seminorm", "lr=0.1")
    assert not sync("run").ok
    server.accept_all()
    assert sync("run").ok and not read_logs("run")
    assert_complete(server, run)


def test_a_rejected_config_update_is_a_failure(server, no_figures):
    fit(False)
    server.get_status = lambda endpoint, _: (
        403 if endpoint == "UpsertBucket" and server.runs else 200
    )
    result = sync("run")
    assert not result.ok and "403" in result.message


def test_a_server_error_that_the_client_retries_is_a_timeout(server, monkeypatch, no_figures):
    run = fit(False)

    def finish_quickly(client, *arguments, finish=wandb_client.Client.finish):
        with monkeypatch.context() as patch:
            patch.setattr(wandb_client, "TIMEOUT_SECONDS", 2)
            return finish(client, *arguments)

    server.reject("file_stream", 500)
    with monkeypatch.context() as patch:
        patch.setattr(wandb_client.Client, "finish", finish_quickly)
        result = sync("run", log_model=True)
    assert not result.ok and "no answer" in result.message
    server.accept_all()
    assert sync("run").ok
    assert_complete(server, run)


@pytest.mark.parametrize("lost_row_count", range(1, 5))
def test_sync_repairs_a_history_that_is_behind_its_summary(lost_row_count, server, no_figures):
    run = fit(lp.PopulationLogger(log_model=True))
    (remote,) = server.runs.values()
    del remote.history_lines[-lost_row_count:]
    Path("run/wandb/receipt.txt").unlink()  # a failed upload leaves none
    assert sync("run").ok
    assert_complete(server, run)


def test_with_no_login_it_is_offline_and_contacts_nothing(server, monkeypatch, capfd, no_figures):
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("The client prompted."))
    fit(lp.PopulationLogger())
    output, errors = capfd.readouterr()
    assert not output and len(errors.splitlines()) == 1 and "perceptra sync run" in errors
    assert len(read_logs("run")) == 1 and not server.requests


def test_error_reporting_is_off_whatever_the_environment(monkeypatch, no_figures):
    values, setup = [], wandb.setup

    def record_setup():
        values.append(os.environ["WANDB_ERROR_REPORTING"])
        assert values[-1] == "false"  # before the service can start
        return setup()

    with monkeypatch.context() as patch:
        patch.setattr(wandb, "setup", record_setup)
        patch.setenv("WANDB_ERROR_REPORTING", "0")
        fit(lp.PopulationLogger())
        assert set(values) == {"false"} and os.environ["WANDB_ERROR_REPORTING"] == "0"


def test_a_study_of_format_1_syncs_and_is_another_run_once_it_changes(server):
    shutil.copytree(FORMATS_DIRECTORY / "1/study", "study")
    Path("study/wandb").mkdir()
    old = {"id": "abc", "project": "p", "entity": None, "group": "g", "name": "tiny"}
    old |= {"runs": "population", "log_model": False}
    Path("study/wandb/destination.json").write_text(json.dumps(old))
    history = read_csv("study/history.csv")
    assert sync("study").ok and sync("study").ok and list(server.runs) == ["abc"]
    expected = list(history.groupby("step").seminorm.median().items())
    assert server.runs["abc"].get_curve("seminorm") == expected

    write_csv("study/history.csv", history[history.seed < 3])
    assert sync("study").ok
    _, second = server.runs.values()
    assert (second.fields["groupName"], len(second.get_curve("seminorm"))) == ("g", 2)


def test_no_staged_copy_outlasts_its_upload(server, monkeypatch, tmp_path, no_figures):
    (temporary_directory := tmp_path / "SECRET_tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    log_table = At(10, lambda _: wandb.log({"own": wandb.Table(["a"], [[1]])}))
    monkeypatch.setenv("WANDB_MODE", "offline")
    fit(lp.PopulationLogger(log_model=True), callbacks=[log_table])
    first_paths = get_staged_paths("run")
    assert all(path.resolve().is_relative_to(tmp_path / "run") for path in first_paths)
    assert b"SECRET" not in uploaded("run") and str(tmp_path).encode() not in uploaded("run")
    assert sync("run").ok
    second_paths = get_staged_paths("run")
    assert len(second_paths) == 2 and all(path.is_file() for path in second_paths)
    assert not any(os.path.lexists(path.parents[2]) for path in first_paths)

    monkeypatch.setenv("WANDB_MODE", "online")
    assert sync("run").ok
    fit(lp.PopulationLogger(), 10, out="other", callbacks=[log_table])
    assert not any(os.path.lexists(path.parents[2]) for path in second_paths)
    assert not list(Path().glob("*/wandb/staging"))
    for directory in (temporary_directory, Path.home()):
        assert not [path for path in directory.rglob("*") if path.is_file()]
    requests = b"".join(server.requests)
    assert b"local_path" in requests
    assert b"SECRET" not in requests and str(tmp_path).encode() not in requests


@pytest.mark.parametrize("has_data_directory", [False, True])
def test_wandb_sync_uploads_an_offline_log(has_data_directory, server, monkeypatch, no_figures):
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        if has_data_directory:
            patch.setenv("WANDB_DATA_DIR", str(Path("lasting").absolute()))
        fit(lp.PopulationLogger(), 10)  # its log is superseded
        run = fit(lp.PopulationLogger(log_model=True))
    assert not server.requests and Path("lasting").exists() == has_data_directory
    command = [sys.executable, "-m", "wandb", "sync", "run/wandb"]
    subprocess.run(command, check=True, timeout=120, stdin=subprocess.DEVNULL)
    assert_complete(server, run)
    if not has_data_directory:
        assert str(Path.cwd()).encode() not in b"".join(server.requests)


def test_a_study_reaches_the_server(server):
    results = lp.run_study(STUDY | {"data": {"class_path": "Convex1D"}}, "study")
    assert sync("study").ok and sync("study").ok
    (remote,) = server.runs.values()
    assert_once(remote.rows)
    assert remote.get_curve("seminorm") == medians(results, "seminorm", "all")
    report = server.get_committed_artifacts()["report"]
    assert report["results.csv"] == Path("study/results.csv").read_bytes()
