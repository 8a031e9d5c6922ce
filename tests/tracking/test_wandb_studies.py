"""The W&B run of a study."""

import json
from pathlib import Path

import pytest
from wandb_files import read_logs, uploaded
from wandb_helpers import STUDY, assert_sortable, medians

import lightning_perceptra as lp
from lightning_perceptra.callbacks.sync import sync
from lightning_perceptra.io.files import read_csv
from lightning_perceptra.studies.config import list_studies, load_study
from lightning_perceptra.tracking.client import Keys
from lightning_perceptra.tracking.privacy import is_synthetic_study

pytest_plugins = ["wandb_fixtures"]
pytestmark = [
    pytest.mark.filterwarnings("ignore"),
]


def test_a_study_is_one_run_with_its_curves_verdicts_and_report():
    parts = {"few": {"seeds": 2, "width": 4}, "more": {"seeds": 3, "trainer.max_steps": 20}}
    study = STUDY | {"data": {"class_path": "Convex1D"}, "parts": parts}
    results = lp.run_study(study, "study")
    assert sync("study").ok
    (head,) = read_logs("study")
    assert head.run.job_type == "study" and len(list(Path("study/runs").iterdir())) == 2
    for group in parts:
        assert head.curve(f"seminorm__median__{group}") == medians(results, "seminorm", group)
    verdicts = json.loads(Path("study/verdicts.json").read_text())
    assert list(head.table("verdicts").verdict) == [row["verdict"] for row in verdicts] != []
    assert len(head.table("members")) == len(read_csv("study/results.csv"))
    figures = {Keys()[f"figures/{path.stem}"] for path in Path("study/figures").glob("*.png")}
    assert figures and figures | {"report"} <= head.keys
    assert set(head.artifacts["report"]) == {"results.csv", "verdicts.json", "report.html"}
    assert_sortable(head)
    assert str(Path.cwd()).encode() not in uploaded("study")

    assert sync("study", runs="group", log_model=True).ok
    again, *groups = sorted(read_logs("study"), key=lambda log: log.run.run_id)
    assert again.run.run_id == head.run.run_id and len(again.artifacts["model"]) == 2
    assert {log.run.run_group for log in groups} == {head.run.run_group} != {""}
    for log, group, width in zip(groups, parts, (4, 8), strict=True):
        assert log.curve("seminorm") == medians(results, "seminorm", group)
        assert (log.run.display_name, log.config["width"]) == (group, width)


def test_a_study_of_tables_alone_sends_its_verdicts():
    function = "lightning_perceptra.experiments.barron_methods.constants"
    claim = {"claim": "It is small.", "table": "own", "metric": "dim", "every": True, "below": 9}
    tables = {"own": {"function": function, "sweep": {"dim": [1]}}}
    lp.run_study({"tables": tables, "claims": [claim]}, "study", report=False)
    assert sync("study", runs="member", log_model=True).ok
    (log,) = read_logs("study")
    assert list(log.table("verdicts").verdict) == ["holds"] and log.summary["verdicts_holds"] == 1


@pytest.mark.parametrize("name", list_studies())
def test_the_shipped_studies_send_their_figures(name):
    assert is_synthetic_study(load_study(name, False, {}), [])
