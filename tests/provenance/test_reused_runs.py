"""A study trains a population again exactly when its code, inputs or run directory changed."""

import builtins
import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from paths import FORMATS_DIRECTORY, SUPPORT_DIRECTORY
from user_project import (
    POPULATION,
    count_runs,
    run_population,
)

import lightning_perceptra as lp
from lightning_perceptra.callbacks import run_folder
from lightning_perceptra.cli.main import main
from lightning_perceptra.io.files import write_csv
from lightning_perceptra.io.presets import merge
from lightning_perceptra.provenance.hashing import hash_data
from lightning_perceptra.provenance.values import ValueHasher

MEASURE = """
def measure(net):
    from helper import CONSTANT
    return {"score": CONSTANT}
def tabulate():
    return {"value": int(open("k.txt").read())}
def figures(results):
    return {}
"""


def test_only_what_the_members_used_retrains_them(project):
    study = {"measures": ["user.measure"], "code": "user"}
    study["tables"] = {"t": {"function": "user.tabulate"}}
    project.write(user=MEASURE, helper="CONSTANT = 2", **{"k.txt": "5"})
    run_population(**study)
    edited = MEASURE.replace("return {}", "return dict()") + "def halve(g, lr): return lr * g / 2"
    project.write(user=edited, **{"k.txt": "6"})
    claim = {"claim": "c", "metric": "score", "below": 9, "needs_finished": False}
    assert run_population(**study, claims=[claim]).tables["t"]["value"].item() == 6
    assert count_runs() == 1
    study["variants"] = {"old": {}, "new": {"optimizer": "user.halve"}}
    run_population(**study)
    assert sum(len(pd.read_csv(path)) for path in Path("study").glob("runs/*/results.csv")) == 2
    project.write(helper="CONSTANT = 3")
    assert run_population(**study).table["score"].tolist() == [3, 3]
    assert len(list(Path("study/cache").iterdir())) == 2


def test_an_activation_given_as_a_lambda_is_reused():
    for _ in range(2):
        run_population(model={"init_args": {"activation": lambda z: z * z}})
    assert count_runs() == 1


def test_a_file_that_a_monitor_reads_during_training_is_noticed(project):
    source = """
def read(step):
    return {"k": float(open("k.txt").read()) if step == 3 else 0.0}
"""
    monitor = {"class_path": "FunctionMonitor", "init_args": {"function": "user.read", "every": 3}}
    study = {"trainer": {"max_steps": 5, "callbacks": [monitor]}}
    for value, run_count in ((2, 1), (2, 1), (3, 2)):
        project.write(user=source, **{"k.txt": str(value)})
        history = run_population(**study, model={"init_args": {"threads": 2}}).history
        assert (history.query("step == 3")["k"].item(), count_runs()) == (value, run_count)


def test_built_in_populations_in_threads_have_no_dependencies_and_no_hooks(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", partial(int, 2))  # a lambda would be user code
    original_import = builtins.__import__
    for _ in range(2):
        lp.run_study(merge(POPULATION, {"sweep": {"width": [2, 3]}}), "study", report=False)
    records = [json.loads(p.read_text()) for p in Path("study").glob("runs/*/provenance.json")]
    assert [record["dependencies"] for record in records] == [{}, {}]
    assert builtins.__import__ is original_import


INTERRUPTED = """
import os, signal
def read(step):
    if step == 2:
        from helper import CONSTANT
        if os.path.exists("interrupt"):
            os.remove("interrupt")
            os.kill(os.getpid(), signal.SIGTERM)
        return CONSTANT
    return 0
"""


@pytest.mark.parametrize(("value", "run_count"), [(2, 1), (3, 2)])
def test_an_interrupted_run_resumes_only_if_its_code_is_unchanged(project, value, run_count):
    monitor = {"class_path": "FunctionMonitor", "init_args": {"function": "user.read", "every": 2}}
    study = {"trainer": {"max_steps": 6, "callbacks": [monitor]}}
    study["model"] = {"init_args": {"threads": 1}}
    project.write(user=INTERRUPTED, helper="CONSTANT = 2")
    Path("interrupt").touch()
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit):
        run_population(**study)
    signal.signal(signal.SIGTERM, handler)
    assert not list(Path("study").glob("runs/*/results.csv"))
    project.write(helper=f"CONSTANT = {value}")
    history = run_population(**study).history
    assert (history.query("step == 2")["read"].item(), count_runs()) == (value, run_count)
    project.write(helper="CONSTANT = 4")  # the resumed part of the run did not import it
    assert run_population(**study).history.query("step == 2")["read"].item() == 4


def test_a_crash_during_a_save_leaves_a_run_that_resumes(monkeypatch):
    def fail_to_write(path, table):
        raise OSError

    monkeypatch.setattr(run_folder, "write_csv", fail_to_write)
    with pytest.raises(OSError):
        run_population()
    monkeypatch.setattr(run_folder, "write_csv", write_csv)
    assert len(list(Path("study").glob("runs/*/last.ckpt"))) == 1
    assert run_population().table["step"].tolist() == [2] and count_runs() == 1


SCRIPT = """
import sys, torch
import lightning_perceptra as lp
from user_project import POPULATION
NAMES = {{"a", "b", "c", "d"}}
def measure(row):
    if row["seed"] == 1:  # only rank 1 measures this member
        from helper import CONSTANT
        return CONSTANT * len(NAMES)
    return 0
claims = [{{"claim": "{claim}", "metric": "measure", "below": 99}}]
overrides = {{"seeds": 2, "trainer.devices": {devices}, "trainer.accelerator": "cpu"}}
study = POPULATION | {{"measures": [measure], "claims": claims}}
lp.run_study(study, "study", overrides=overrides, report=False)
"""


def test_a_script_on_two_ranks_records_what_either_rank_used():
    paths = [str(SUPPORT_DIRECTORY), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    for devices, claim, value, run_count in ((2, "old", 2, 1), (1, "new", 2, 1), (1, "new", 3, 2)):
        Path("script.py").write_text(SCRIPT.format(devices=devices, claim=claim))
        Path("helper.py").write_text(f"CONSTANT = {value}")
        shutil.rmtree("__pycache__", ignore_errors=True)
        subprocess.run([sys.executable, "script.py"], check=True, timeout=300, env=environment)
        assert pd.read_csv("study/results.csv")["measure"].tolist() == [0, 4 * value]
        assert count_runs() == run_count


def continue_run(run_directory):
    main(["fit", f"--out={run_directory}", "--trainer.max_steps=9", "--trainer.logger=false"])


def read_files(directory):
    return {path: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_a_run_that_was_trained_further_is_kept_and_not_reused(capsys):
    expected = run_population()
    (run_directory,) = Path("study/runs").iterdir()
    continue_run(run_directory)
    files = read_files(run_directory)
    with pytest.raises(lp.PerceptraError, match=r"last.ckpt has changed since the study wrote it"):
        lp.StudyResults.load("study").network(expected.table.iloc[0])
    with pytest.raises(SystemExit):
        main(["export", "study", "--member=0"])
    assert "has changed since the study wrote it" in capsys.readouterr().err
    actual = run_population()
    pd.testing.assert_frame_equal(
        actual.table.drop(columns="run"), expected.table.drop(columns="run")
    )
    row = actual.table.iloc[0]
    x, y = actual.data(row).train
    assert np.mean((actual.network(row)(x) - y) ** 2) / 2 == pytest.approx(row["train_loss"])
    run_population()
    assert count_runs() == 2 and read_files(run_directory) == files


@pytest.mark.parametrize("name", ["results.csv", "history.csv", "last.ckpt", "provenance.json"])
def test_a_run_with_a_changed_file_is_trained_again(name):
    expected = run_population().history
    (path,) = Path("study").glob(f"runs/*/{name}")
    path.write_bytes(path.read_bytes()[:-20])
    pd.testing.assert_frame_equal(run_population().history, expected)
    assert count_runs() == 2


def test_a_run_whose_checkpoint_was_deleted_is_reused():
    run_population()
    next(Path("study").glob("runs/*/last.ckpt")).unlink()
    assert run_population().table["step"].tolist() == [2] and count_runs() == 1


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_releases_study_refuses_a_network_that_was_trained_further(version):
    shutil.copytree(FORMATS_DIRECTORY / str(version) / "study", "study")
    continue_run(next(Path("study/runs").iterdir()))
    results = lp.StudyResults.load("study")
    with pytest.raises(lp.PerceptraError, match=r"is at update 9, .* describes update 3"):
        results.network(results.table.iloc[0])


def test_plain_data_keep_the_hash_that_names_the_run_directories_of_release_0_2_0():
    data = [{"width": 8, "n": 1.5, "bias": "none", "skip": True, "x": None}, (0, 1)]
    assert hash_data(data) == "839e31d725281d2a7e10"


def test_a_cyclic_value_has_a_hash():
    first, second, other = [1], [1], [2]
    for value in (first, second, other):
        value.append(value)
    hashes = [ValueHasher().hash_value(value) for value in (first, second, other)]
    assert hashes[0] == hashes[1] != hashes[2]
