"""Planted values go through every kind of sweep, and must not reach W&B without `log_data`."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from pytorch_lightning.callbacks import LearningRateMonitor
from wandb_files import read_logs, uploaded
from wandb_helpers import STUDY, medians

import lightning_perceptra as lp
from lightning_perceptra.callbacks.sync import sync
from lightning_perceptra.cli.main import main
from lightning_perceptra.plugins import Plugins
from lightning_perceptra.training.config import RunConfig
from lightning_perceptra.training.plan import plan

pytest_plugins = ["wandb_fixtures"]
pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.usefixtures("tables"),
]
A, B = "SECRET_a.csv", "SECRET_b.csv"
NUMBER = 918273645
PLANTED = re.compile(rb"SECRET_\w+|91827364\d")
TABLE = {"class_path": "Table", "init_args": {"path": A}}
MODEL = {"class_path": "PerceptronModule", "init_args": {"width": 4}}


class Cohort(lp.Table):
    """A user's DataModule, whose arguments have the names of public settings."""

    def __init__(self, validation=A, noise=0, gamma=0, group=0, status=0):
        super().__init__(validation)


@pytest.fixture
def tables(monkeypatch, tmp_path):
    (directory := tmp_path / "SECRET_directory").mkdir()
    monkeypatch.chdir(directory)
    for seed, name in enumerate((A, B)):
        columns = [f"SECRET_{letter}" for letter in "uvwy"]
        rows = np.random.default_rng(seed).normal(size=(12, 4))
        pd.DataFrame(rows, columns=columns).to_csv(name, index=False)


def find_planted(server, directory="."):
    """The planted values in all that the server has received and in all offline logs."""
    log_directories = [path.parent for path in Path(directory).glob("**/wandb")]
    sent = b"".join([*server.requests, *map(uploaded, log_directories)])
    assert b"train_loss" in sent
    return {match.decode() for match in PLANTED.findall(sent)}


def sync_all(directory, **options):
    """Sync a sweep or a study, and each of its runs."""
    for path in [directory, *Path(directory).glob("runs/*")]:
        assert sync(path, **options).ok


def get_study_run(server):
    (remote,) = (run for run in server.runs.values() if run.fields["jobType"] == "study")
    return remote


def get_group_names(remote):
    return list(remote.get_table("members").group.unique())


def remove_provenance(directory):
    """Make a directory look as release 0.2.0 wrote it."""
    for path in Path(directory).glob("runs/*/privacy.json"):
        path.unlink()
    marker = json.loads((marker_path := Path(directory, "study.json")).read_text())
    del marker["provenance"]
    marker_path.write_text(json.dumps(marker))


NUMBERED = ["group 0", "group 1"]
TABLE_SWEEPS = {
    "path": ({"grid": {"path": [A, B]}}, NUMBERED),
    "data.path": ({"grid": {"data.path": [A, B]}}, NUMBERED),
    "data.init_args.path": ({"grid": {"data.init_args.path": [A, B]}}, NUMBERED),
    "x": ({"grid": {"x": [["SECRET_u"], ["SECRET_v"]]}}, NUMBERED),
    "y": ({"grid": {"y": ["SECRET_u", "SECRET_v"]}}, NUMBERED),
    "axis lr": ({"grid": {"lr": [{"path": A}, {"path": B}]}}, NUMBERED),
    "axis variant": ({"grid": {"variant": [{"path": A}, {"path": B}]}}, NUMBERED),
    "axis name": ({"grid": {"SECRET_axis": [{"path": A}, {"path": B}]}}, NUMBERED),
    "labels": ({"grid": {"n": {"SECRET_c": {"path": A}, "SECRET_d": {"path": B}}}}, NUMBERED),
    "public first value": (
        {"grid": {"n": [{"n": 5, "path": A}, {"n": 6, "path": B}]}},
        ["n=5", "n=6"],
    ),
    "variants": (
        {"variants": {"SECRET_c": {"path": B}, "fast": {"lr": 0.1}}},
        ["group 0", "fast"],
    ),
    "path and lr": (
        {"grid": {"lr": [0.1, 0.2], "path": [A, B]}},
        ["group 0 lr=0.1", "group 1 lr=0.1", "group 0 lr=0.2", "group 1 lr=0.2"],
    ),
}


@pytest.mark.parametrize("case", TABLE_SWEEPS)
def test_a_sweep_over_a_table(case, server, no_figures):
    sweep, expected_names = TABLE_SWEEPS[case]
    options = {"logger": lp.PopulationLogger(), "callbacks": [LearningRateMonitor()]}
    run = lp.train(lp.Table(A), steps=50, width=4, out="out", **options, **sweep)
    assert any(key.startswith("lr_Rates") for r in server.runs.values() for key in r.keys)
    live_names = [name for remote in server.runs.values() for name in get_group_names(remote)]
    assert sorted(live_names) == sorted(expected_names)
    sync_all("out")
    assert not find_planted(server)
    study = get_study_run(server)
    assert get_group_names(study) == expected_names
    assert list(study.get_table("members").train_loss) == list(run.results.train_loss)


@pytest.mark.parametrize("name", ["validation", "noise", "data.gamma"])
def test_any_argument_of_a_users_datamodule_is_private(name, server, no_figures):
    grid = {name: [A, B] if name == "validation" else [NUMBER, NUMBER + 1]}
    lp.train(Cohort(noise=NUMBER), steps=2, width=4, grid=grid, out="out")
    sync_all("out")
    assert get_group_names(get_study_run(server)) == NUMBERED
    remove_provenance("out")
    sync_all("out")
    assert not find_planted(server)


def test_inline_arrays_and_class_labels_are_private(server, no_figures):
    data = lp.Table(x=[1, 2], y=["SECRET_yes", "SECRET_no"])
    grid = {"x": [[NUMBER, 0], [0, NUMBER]]}
    logger = lp.PopulationLogger(runs="member")
    lp.train(data, steps=2, width=4, loss="logistic", grid=grid, out="out", logger=logger)
    sync_all("out")
    assert not find_planted(server)


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_a_sweep_from_the_command_line(mode, server, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", mode)
    model = MODEL | {"init_args": {"width": 4, "grid": {"path": [A, B]}}}
    config = {"model": model, "data": {"class_path": "Table"}, "trainer": {"max_steps": 2}}
    Path("sweep.yaml").write_text(yaml.safe_dump(config))
    main(["fit", "--config=sweep.yaml", "--out=out", "--trainer.logger.runs=group"])
    assert not find_planted(server)
    first, _ = sorted(Path("out/runs").iterdir())
    assert "SECRET" in first.name and (first / "history.png").exists()
    main(["fit", f"--out={first}", "--trainer.max_steps=4"])
    main(["fit", f"--config={first}/config.yaml", "--out=copy"])
    assert not find_planted(server)
    main(["report", "out"])
    sync_all("out", runs="member")
    assert not find_planted(server)
    logs = [*server.runs.values(), *read_logs(first), *read_logs("out"), *read_logs("copy")]
    assert not [key for log in logs for key in log.keys if "figures" in key or key == "report"]

    sync_all("out", log_data=True)
    assert {"SECRET_a", "SECRET_b", "SECRET_y"} <= find_planted(server)


def test_public_axes_on_a_private_table_keep_their_names_and_history_figure(server):
    grid = {"n": [5, 6], "lr": [0.1, 0.2]}
    run = lp.train(
        lp.Table(A), steps=2, width=4, grid=grid, out="out", logger=lp.PopulationLogger()
    )
    assert [remote.fields["displayName"] for remote in server.runs.values()] == list(run.modules)
    for remote in server.runs.values():
        assert {key for key in remote.keys if "figures" in key} == {"figures__history"}
    sync_all("out")
    study = get_study_run(server)
    columns = ["group", "n", "lr", "width", "optimizer", "status", "seminorm"]
    assert (
        study.get_table("members")[columns].values.tolist() == run.results[columns].values.tolist()
    )
    expected = medians(run, "seminorm", "n=6 lr=0.2")
    assert study.get_curve("seminorm__median__n_6_lr_0p2") == expected
    assert not find_planted(server)


@pytest.mark.parametrize("logger", [False, lp.PopulationLogger()])
def test_a_users_own_variants_keep_their_names(logger, server, no_figures):
    variants = {"slow": {"lr": 0.01}, "fast": {"lr": 0.1}}
    settings = {"width": 4, "seeds": [3, 4], "variants": variants}
    for step_count in (2, 4):
        lp.train(lp.Table(A), steps=step_count, out="out", logger=logger, **settings)
    assert sync("out").ok
    (remote,) = server.runs.values()
    assert get_group_names(remote) == ["slow", "fast"] and remote.config["variants"] == variants


def test_a_sweep_without_an_output_directory(server, no_figures):
    logger = lp.PopulationLogger(runs="group")
    lp.train(lp.Table(A), steps=2, width=4, grid={"lr": [0.1], "path": [A, B]}, logger=logger)
    names = {remote.fields["displayName"] for remote in server.runs.values()}
    assert names == {"fit", "group 0 lr=0.1", "group 1 lr=0.1"} and not find_planted(server)


@pytest.mark.parametrize("case", ["path", "axis lr", "public first value", "variants"])
def test_a_directory_without_provenance_is_private(case, server, no_figures):
    lp.train(lp.Table(A), steps=2, width=4, out="out", **TABLE_SWEEPS[case][0])
    remove_provenance("out")
    for index, directory in enumerate(sorted(Path("out/runs").iterdir())):
        (directory / "wandb").mkdir()
        name, run_id = directory.name, f"abcdef{index}"
        remembered = {"id": run_id, "name": name, "group": f"{name}-abcdef", "runs": "group"}
        (directory / "wandb/destination.json").write_text(json.dumps(remembered))
    sync_all("out")
    shutil.copytree(directory, "moved")
    assert sync("moved").ok and not find_planted(server)
    assert get_group_names(get_study_run(server)) == NUMBERED


def test_checkpoints_are_sent_under_anonymous_names(server, no_figures):
    run = lp.train(lp.Table(A), steps=2, width=4, out="out", grid={"path": [A, B]})
    assert sync("out", log_model=True).ok
    checkpoints = server.get_committed_artifacts()["model"]
    names = get_study_run(server).get_table("members").run
    for name, directory in zip(names, run.results.run, strict=True):
        expected = Path("out/runs", directory, "last.ckpt").read_bytes()
        assert checkpoints[f"{name}/last.ckpt"] == expected
    server.requests = [r for r in server.requests if not r.endswith(tuple(checkpoints.values()))]
    assert not find_planted(server)


def compute_size(path, seed=0):
    return {"size": 1}


CLAIM = STUDY["claims"][0]
STUDIES = {
    "params": {
        "params": {"file": A, "k": 1},
        "data": {"class_path": "Table", "init_args": {"path": "${params.file}"}},
        "sweep": {"file": [A, B], "lr": [0.1]},
        "claims": [
            CLAIM,
            CLAIM | {"claim": "${params.file} fits.", "source": "${params.file}"},
            CLAIM | {"where": {"file": A}, "versus": {"file": B}},
        ],
    },
    "parts": {
        "data": {"class_path": "Convex1D"},
        "parts": {
            "SECRET_part": {"data.class_path": "Table", "data.path": A},
            "line": {"sweep": {"n": [6]}},
        },
    },
    "shared number": {
        "params": {"k": 1},
        "model": MODEL
        | {"init_args": {"width": 4, "horizon": "${params.k}", "schedule": "cosine"}},
        "data": {"class_path": "Table", "init_args": {"x": ["${params.k}", 0], "y": [0, 1]}},
        "sweep": {"k": [NUMBER, NUMBER + 1]},
    },
    "computed table": {
        "data": {"class_path": "Convex1D"},
        "tables": {"own": {"function": compute_size, "sweep": {"path": [A, B]}}},
        "claims": [CLAIM | {"table": "own", "metric": "size", "where": {"path": A}}],
    },
}


@pytest.mark.parametrize(
    ("case", "expected_names"),
    [
        ("params", ["group 0 lr=0.1", "group 1 lr=0.1"]),
        ("parts", ["group 0", "line n=6"]),
        ("shared number", NUMBERED),
        ("computed table", ["all"]),
    ],
)
def test_a_study(case, expected_names, server):
    results = lp.run_study(STUDY | STUDIES[case], "study", report=case == "params")
    sync_all("study", runs="group")
    remote = get_study_run(server)
    assert get_group_names(remote) == expected_names
    verdicts = remote.get_table("verdicts")
    assert list(verdicts.verdict) == [verdict["verdict"] for verdict in results.verdicts]
    assert verdicts.claim[0] == CLAIM["claim"]
    remove_provenance("study")
    sync_all("study")
    assert not find_planted(server)
    assert sync("study", log_data=True).ok and find_planted(server)


@pytest.mark.parametrize(
    ("path", "params", "is_private"),
    [
        ("a_${params.k}.csv", {}, True),
        ("${params.other}", {"other": "${params.k}"}, True),
        ("${params.other}", {"other": "${.k}"}, True),
        ("${params[k]}", {}, True),
        ("${params.files.0}", {"files": ["${params.k}"]}, True),
        ("${params.${params.other}}", {"other": "k"}, True),
        ("${oc.select:params.k}", {}, True),
        ("${oc.env:HOME}/a.csv", {}, False),
        ("${params.other}", {"other": "a.csv"}, False),
    ],
)
def test_taint_follows_interpolations(path, params, is_private):
    model = MODEL | {"init_args": {"width": "${params.k}"}}
    config = {"model": model, "data": {"class_path": "Table", "init_args": {"path": path}}}
    run = RunConfig.of(config | {"trainer": {}, "params": {"k": 1, **params}}, Plugins())
    provenance = plan(run, {"sweep": {"k": [3, 4]}})[0].shared.provenance
    expected_names = NUMBERED if is_private else ["k=3", "k=4"]
    assert list(provenance.get_public_names().values()) == expected_names
    assert provenance.is_model_private == is_private


def test_column_numbers_are_private_and_so_is_an_axis_that_shares_their_list():
    config = {"model": MODEL, "data": TABLE, "trainer": {}, "params": {"columns": [3, 4]}}
    sweep = {"x": "${params.columns}", "gain": "${params.columns}", "lr": [0.1]}
    provenance = plan(RunConfig.of(config, Plugins()), {"sweep": sweep})[0].shared.provenance
    assert (provenance.private_columns, provenance.public_columns) == (["x", "gain"], ["lr"])
