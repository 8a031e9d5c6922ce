"""`perceptra dashboard`, and W&B's sweep agent."""

import json
import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from wandb_files import read_logs
from wandb_helpers import fit

import lightning_perceptra as lp
from lightning_perceptra.cli.main import main
from lightning_perceptra.io.files import read_csv

pytest_plugins = ["wandb_fixtures"]
pytestmark = [
    pytest.mark.filterwarnings("ignore"),
]


def test_every_panel_shows_a_key_that_is_logged(capsys):
    problems = {
        "line": (lp.Convex1D(), {"weight_decay": 0.01}),
        "bump": (lp.RadialBump(n=20), {}),
        "teeth": (lp.Sawtooth(k=1, n=16), {"depth": 2}),
        "classes": (lp.TwoClass("circle", n=12), {"loss": "logistic"}),
        "plane": (lp.TeacherStudent(n=8), {"grid": {"lr": [0.1, 0.2], "gain": [1, 2]}}),
    }
    dynamics = lp.SharpnessMonitor, lp.TangentKernelMonitor, lp.NeuronMonitor, lp.SnapshotMonitor
    keys, config = set(), set()
    for out, (data, settings) in problems.items():
        options = {"logger": lp.PopulationLogger(), "callbacks": [lp.SymmetryMonitor()]}
        options["callbacks"] += [monitor() for monitor in dynamics if out == "plane"]
        lp.train(data, steps=2, width=4, out=out, **options, **settings)
        (log,) = read_logs(out)
        keys, config = keys | log.keys, config | set(log.config)
    main(["dashboard", "--json"])
    sections = json.loads(capsys.readouterr().out)["section"]["panelBankConfig"]["sections"]
    assert [s["name"] for s in sections][:5] == [
        "Seminorm",
        "Symmetry",
        "Weight norm",
        "Loss",
        "Depth",
    ]
    for panel in (panel for section in sections for panel in section["panels"]):
        shown = panel["config"]
        if "metricRegex" in shown:
            matches = [key for key in keys if re.search(shown["metricRegex"], key)]
            assert shown["xAxis"] in keys and len(matches) > 1, shown
        elif "mediaKeys" in shown:
            assert set(shown["mediaKeys"]) <= keys
        elif "columns" in shown:
            for column in shown["columns"]:
                kind, name = column["accessor"].removesuffix(".value").split(":")
                assert name in (config if kind in ("c", "config") else keys)
        else:
            assert '"members"' in json.dumps(shown) and "members" in keys


def test_the_dashboard_is_saved_only_when_logged_in(monkeypatch, capsys):
    from wandb_workspaces.workspaces import Workspace

    from lightning_perceptra.tracking import workspace as wandb_workspace

    saved = []
    monkeypatch.setattr(Workspace, "save", lambda self: saved.append(self) or self)
    monkeypatch.setattr(Workspace, "url", "the-address")
    monkeypatch.setattr(wandb_workspace, "find_mode", lambda: "offline")
    main(["dashboard"])
    assert not saved and "wandb login" in capsys.readouterr().out
    monkeypatch.setattr(wandb_workspace, "find_mode", lambda: "online")
    main(["dashboard", "--entity=team", "--project=mine"])
    assert [(w.entity, w.project) for w in saved] == [("team", "mine")]
    assert "the-address" in capsys.readouterr().out


def test_the_sweep_agents_command_trains_and_logs_the_metric(monkeypatch, capsys, no_figures):
    from wandb import wandb_agent

    main(["dashboard", "--sweep"])
    sweep = yaml.safe_load(capsys.readouterr().out)
    values = {
        name: choice.get("value") or choice.get("min") or choice["values"][0]
        for name, choice in sweep["parameters"].items()
    }
    started = []

    def process(command, env, **_):
        started.append((command, env))
        return SimpleNamespace()

    # The agent's own code builds the command and the environment. It needs no server for that.
    monkeypatch.setattr(wandb_agent, "AgentProcess", process)
    monkeypatch.setattr(os, "environ", os.environ.copy() | {"WANDB_SWEEP_ID": "sweep1"})
    agent = SimpleNamespace(_sweep_command=sweep["command"], _run_processes={})
    agent._in_jupyter = agent._function = agent._forward_signals = None
    arguments = {name: {"value": value} for name, value in values.items()}
    trial = {"run_id": "trial1", "program": sweep["program"], "args": arguments}
    wandb_agent.Agent._command_run(agent, trial)
    ((command, environment),) = started
    assert command[0] == "perceptra" and environment == os.environ
    main([*command[1:], "--trainer.logger.runs=group"])
    (folder,) = Path("runs").iterdir()
    log, part = sorted(read_logs(folder), key=lambda log: log.run.run_id)
    assert (part.run.run_id, part.run.sweep_id) == ("trial1-group-0", "")
    fit(lp.PopulationLogger(), out="second")
    assert read_logs("second")[0].run.run_id != "trial1"
    results = read_csv(folder / "results.csv")
    assert (log.run.run_id, log.run.sweep_id) == ("trial1", "sweep1")
    assert (results.lr[0], results.weight_decay[0]) == (1e-4, 1e-6) and log.config[
        "model.lr"
    ] == 1e-4
    metric = sweep["metric"]["name"]
    assert log.curve(metric)[-1] == (20_000, pytest.approx(results[metric].median()))
