"""The files that `export` and `solve` write carry their model, and `audit` uses a run's split."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import lightning_perceptra as lp
from lightning_perceptra.cli.main import main

rng = np.random.default_rng(0)
X = rng.normal(50, 10, (24, 2))
Y = np.abs(X[:, 0] - 50) / 10 + 0.1 * rng.normal(size=24)
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y})
SETTINGS = {"steps": 20, "width": 5, "lr": 0.01, "weight_decay": 0.01, "standardize": True}
COMPARED = ("train_loss", "objective", "weight_norm", "seminorm")


def assert_same_measurements(row, expected):
    for name in COMPARED:
        actual = np.nan if row[name] is None else row[name]
        assert actual == pytest.approx(expected[name], rel=1e-9, nan_ok=True), name


@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "tanh"},
        {"activation": "leaky_relu(0.3)", "loss": "huber(0.1)", "skip": True, "output_bias": False},
        {"bias": "none", "holdout": 0.25},
        {"penalize_biases": True, "depth": 2},
        {"holdout": 0.25, "validation": 0.1, "resample": True},
    ],
)
def test_an_exported_member_is_audited_as_it_was_trained(settings):
    run = lp.train(FRAME[["a", "b"]], FRAME.y, seeds=2, **SETTINGS, **settings)
    network = run.export("member.pt", member=1)
    network.load_state_dict(torch.load("member.pt"))
    np.testing.assert_allclose(network(torch.tensor(X)).detach()[:, 0], run.predict(X)[1])
    for source in ("member.pt", torch.load("member.pt")):
        with warnings.catch_warnings(action="error"):
            row = lp.audit(source, FRAME[["y", "b", "a"]], Y, time_limit=0)
        assert_same_measurements(row, run.results.iloc[1])
        assert row["assumed"] == {}
    with pytest.raises(lp.PerceptraError, match="activation is 'erf'"):
        lp.audit("member.pt", activation="erf")


def test_an_exported_member_holds_no_hashes_of_rows():
    lp.train(X, Y, holdout=0.25, **SETTINGS).export("member.pt", member=0)
    description = torch.load("member.pt")._metadata["perceptra"]
    assert description["training_data"]["summary"]["witnesses"] == []


def test_audit_says_what_it_assumes_of_other_weights():
    module = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.ReLU(), torch.nn.Linear(3, 1))
    with pytest.warns(UserWarning, match="relu is assumed"):
        assumed = lp.audit(module.state_dict())["assumed"]
    problem = {"loss": "squared", "penalize_biases": False, "weight_decay": 0}
    assert assumed == {"activation": "relu", "factor": 1} | problem
    with warnings.catch_warnings(action="error"):
        assert lp.audit(module)["assumed"] == problem
        row = lp.audit(module.state_dict(), None, None, 0.1, activation="tanh", loss="hinge")
    assert row["assumed"] == {"factor": 1, "penalize_biases": False}


@pytest.mark.parametrize("settings", [{}, {"resample": True}, {"n": 10, "data.seed": 3}])
def test_audit_of_a_runs_table_measures_on_its_training_rows(settings):
    run = lp.train(X, Y, seeds=2, holdout=0.25, validation=0.1, **SETTINGS, **settings)
    for index, row in enumerate(lp.audit(run.module, X, Y, time_limit=0)):
        assert_same_measurements(row, run.results.iloc[index])
        assert row["n"] == len(run.data.train.y)
    training_rows = run.data.for_seed(1).train
    row = lp.audit(run.module, *training_rows, member=1, time_limit=0)
    assert_same_measurements(row, run.results.iloc[1])
    with pytest.raises(lp.PerceptraError, match="cannot separate"):
        lp.audit(run.module, X[::-1], Y[::-1])


def test_audit_needs_targets_to_recognise_a_table_with_held_out_rows():
    with pytest.raises(lp.PerceptraError, match="give y too"):
        lp.audit(lp.train(X, Y, holdout=0.25, **SETTINGS).module, X)


def test_the_solvers_network_takes_raw_inputs_and_keeps_its_split(capsys):
    FRAME.to_csv("rows.csv", index=False)
    line = "solve rows.csv --x a --y y --standardize --holdout 0.25 --weight_decay 0.01 --out best"
    main(line.split())
    solution = json.loads(Path("best/solution.json").read_text())
    shutil.move("best/network.pt", "moved.pt")
    capsys.readouterr()
    main(["audit", "moved.pt", "--data", "rows.csv", "--json", "--out", "audit"])
    row = json.loads(capsys.readouterr().out)
    for name in ("n", "train_loss", "objective", "seminorm"):
        assert row[name] == pytest.approx(solution[name], rel=1e-9)
    assert abs(row["optimality_gap"]) < 1e-6

    shutil.move("moved.pt", "best/network.pt")
    FRAME.rename(columns={"a": "first", "y": "target"}).to_csv("renamed.csv", index=False)
    line = "test --out best --data.path renamed.csv --data.x first --data.y target"
    main(line.split())
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(solution["test_loss"])
