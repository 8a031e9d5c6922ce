"""What recent versions of Python add to a user's code. The new syntax is in strings."""

import importlib
import sys

import numpy as np
import pandas as pd
import pytest
import yaml
from user_project import POPULATION, UserProject, check_table_follows_edits, count_runs

import lightning_perceptra as lp
from lightning_perceptra.cli.main import main

requires_314 = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")
requires_315 = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")


@pytest.fixture
def project(monkeypatch):
    with UserProject(monkeypatch) as project:
        yield project


HELPER = "CONSTANT = VALUE\ndef get_value(): return VALUE\n"
# The statements of the user's module, and an expression for the helper's VALUE.
HELPER_USES = {
    "lazy from": ("lazy from helper import get_value", "get_value()"),
    "lazy constant": ("lazy from helper import CONSTANT", "CONSTANT"),
    "lazy import": ("lazy import helper", "helper.CONSTANT"),
    "lazy modules": ("__lazy_modules__ = ['helper']\nimport helper", "helper.get_value()"),
    "lazy in a helper": ("import relay", "relay.CONSTANT"),
    "lazy submodule": ("lazy import package.inner", "package.inner.CONSTANT"),
    "unused lazy import": ("lazy import missing\nimport helper", "helper.CONSTANT or missing.x"),
    "frozendict": ("import helper\nTABLE = frozendict(f=helper.get_value)", "TABLE['f']()"),
    "sentinel": ("import helper\nUNSET = sentinel('UNSET')", "UNSET and helper.CONSTANT"),
    "annotated class": ("class Options:\n    factor: float = VALUE", "Options.factor"),
}


@requires_315
@pytest.mark.parametrize("case", HELPER_USES)
def test_a_table_follows_an_edit_and_ignores_a_comment(project, case):
    statements, expression = HELPER_USES[case]
    templates = {
        "user": f"{statements}\ndef compute(): return dict(value={expression})",
        "helper": HELPER,
        "relay": "lazy from helper import CONSTANT",
        "package/__init__.py": "",
        "package/inner.py": HELPER,
    }
    check_table_follows_edits(project, templates)


@requires_315
def test_members_are_trained_again_after_an_edit_behind_a_lazy_import(project):
    source = "lazy from helper import get_value\ndef score(net): return get_value()"
    for value, run_count in (("2", 1), ("2", 1), ("3", 2)):
        project.write(user=source, helper=HELPER.replace("VALUE", value))
        for _ in range(2):  # the second time, the import has been resolved
            results = lp.run_study(POPULATION | {"measures": ["user.score"]}, "study", report=False)
            assert (results.table["score"].item(), count_runs()) == (int(value), run_count)


@requires_315
def test_a_resume_is_refused_after_an_edit_behind_a_lazy_import(project):
    source = """
import torch
lazy import helper
class Scaled(torch.optim.SGD):
    def step(self, closure):
        for p in self.param_groups[0]["params"]:
            p.sub_(helper.CONSTANT * p.grad / 100)
"""
    options = {"optimizer": "user.Scaled", "width": 2, "backend": "batched", "out": "run"}
    for steps in (2, 3):
        project.write(user=source, helper="CONSTANT = 1")
        assert lp.train(lp.Convex1D(), steps=steps, **options).results["step"].item() == steps
    project.write(helper="CONSTANT = 2")
    with pytest.raises(lp.PerceptraError, match="has changed"):
        lp.train(lp.Convex1D(), steps=4, **options)


# No name in an annotation is defined at run time, but for `int` and `float`.
ANNOTATED = """
from typing import TYPE_CHECKING
import numpy as np
import torch
import lightning_perceptra as lp
if TYPE_CHECKING:
    from missing import Array, Generator, Network

def rule(g: Array, lr: float) -> Array: return lr * g
def activation(z: Array) -> Array: return z * z
def loss(output: Array, target: Array) -> Array: return (output - target) ** 2
def schedule(step: int) -> Array | float: return 0.5
def target(x: Array) -> Array: return 0 * x[:, 0] + 3
def metric(net: Network) -> Array: return net.c
def measure(net: Network) -> Array: return 2 * net.c
def tabulate(n: Array) -> dict[str, Array]: return {"value": 2 * n}

def initialize(rng: Generator, sizes: Array) -> list[Array]:
    return [(np.zeros((2, 1)), np.zeros(2)), (np.zeros((1, 2)), np.zeros(1))]

class Descent(torch.optim.Optimizer):
    def __init__(self, params: Array, lr: float = 0.1) -> None:
        super().__init__(params, {"lr": lr})

    def step(self, closure: Generator) -> Array | None:
        for p in self.param_groups[0]["params"]:
            p.sub_(self.param_groups[0]["lr"] * p.grad)

class Constant(lp.SyntheticData):
    def __init__(self, level: float = 3.0, base: Constant | Array | None = None) -> None:
        super().__init__(dim=1, n=4)
        self.level = level

    def draw(self, n: int, rng: Generator) -> Array: return rng.normal(size=(n, 1))
    def target(self, x: Array) -> Array: return np.full(len(x), self.level)
"""
# From zero weights only the output bias c moves: by 0.5 × 0.1 × 2(3 − c) in each of two updates.
EXPECTED_BIAS = 3 * (1 - 0.9**2)
ANNOTATED_CASES = [("rule", "FunctionData"), ("Descent", "Constant")]


def create_config(optimizer, data, refer):
    """Return a run config in which `refer` gives the object or the import path of each name."""
    settings = {name: refer(name) for name in ("activation", "loss", "schedule")}
    settings |= {"init": refer("initialize"), "optimizer": refer(optimizer)}
    settings |= {"lr": 0.1, "width": 2, "backend": "batched"}
    if data == "FunctionData":
        data = {"class_path": data, "init_args": {"target": refer("target"), "dim": 1, "n": 4}}
    else:
        data = {"class_path": refer(data), "init_args": {"level": 3.0}}
    monitor = {"class_path": "FunctionMonitor", "init_args": {"function": refer("metric")}}
    return {
        "model": {"class_path": "PerceptronModule", "init_args": settings},
        "data": data,
        "trainer": {"max_steps": 2, "callbacks": [monitor]},
    }


@requires_314
@pytest.mark.parametrize(("optimizer", "data"), ANNOTATED_CASES)
def test_deferred_annotations_in_a_study(project, optimizer, data):
    project.write(user=ANNOTATED)
    user = importlib.import_module("user")
    study = create_config(optimizer, data, vars(user).get)
    study["measures"] = [user.measure]
    study["tables"] = {"t": {"function": user.tabulate, "args": {"n": 4}}}
    for _ in range(2):
        results = lp.run_study(study, "study", report=False)
    actual = results.table.loc[0, ["metric", "measure"]].to_numpy(float)
    np.testing.assert_allclose(actual, [EXPECTED_BIAS, 2 * EXPECTED_BIAS])
    assert results.tables["t"]["value"].item() == 8 and count_runs() == 1


@requires_314
@pytest.mark.parametrize(("optimizer", "data"), ANNOTATED_CASES)
def test_deferred_annotations_by_import_path_in_the_fit_command(project, optimizer, data):
    config = create_config(optimizer, data, "user.{}".format)
    project.write(user=ANNOTATED, **{"fit.yaml": yaml.safe_dump(config)})
    main(["fit", "--config=fit.yaml", "--out=run", "--trainer.logger=false"])
    assert pd.read_csv("run/results.csv")["metric"].item() == pytest.approx(EXPECTED_BIAS)
