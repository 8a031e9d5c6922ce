"""What `help()`, an editor and a notebook show of the public names."""

import inspect

import numpy as np
import pytest

import lightning_perceptra as lp

CLASSES = [getattr(lp, name) for name in lp.__all__ if inspect.isclass(getattr(lp, name))]
X = np.linspace(-1, 1, 500)


@pytest.mark.parametrize("cls", [c for c in CLASSES if c not in (lp.PerceptraError, lp.Run)])
def test_every_setting_is_in_the_signature_and_the_docstring(cls):
    for name, parameter in inspect.signature(cls).parameters.items():
        assert parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        assert name.startswith("_") or f" {name}: " in cls.__doc__


def test_the_two_modules_differ_only_in_their_shape_and_start():
    shallow, deep = (
        dict(inspect.signature(c).parameters) for c in (lp.PerceptronModule, lp.SawtoothModule)
    )
    assert {name for name in deep if deep[name] != shallow.get(name)} == {"depth", "width", "init"}
    assert shallow.keys() < deep.keys()


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: lp.PerceptronModule(seeds=3), "PerceptronModule(seeds=3) after 0 updates"),
        (lambda: lp.SawtoothModule(5, lr=0.1), "SawtoothModule(depth=5, lr=0.1) after 0 updates"),
        (lambda: lp.Convex1D("exp", 30, seed=2), "Convex1D(target='exp', seed=2)"),
        (lambda: lp.Table(x=X, y=X), "Table(x=<500 array>, y=<500 array>)"),
        (lambda: lp.FunctionData(np.sin), "FunctionData(target=sin)"),
        (lambda: lp.SymmetryMonitor([1], every=5), "SymmetryMonitor(radii=[1], every=5)"),
        (lambda: lp.SeminormMetric(X[:, None]), "SeminormMetric(x=<500×1 array>)"),
        (lambda: lp.RunFolder("run"), "RunFolder(path='run')"),
        (lambda: lp.PopulationLogger(runs="group"), "PopulationLogger(runs='group')"),
        (lambda: lp.Claim("c", "m", 1), "Claim(claim='c', metric='m', below=1)"),
        (lambda: lp.Perceptron(X[:, None], X, X, 0), "Perceptron(dim=1, width=500)"),
        (
            lambda: lp.train(X, X, steps=0, seeds=2).networks,
            "DeepNetwork(dim=1, widths=(200,), members=2)",
        ),
        (
            lambda: lp.PiecewiseLinear.from_network(lp.Perceptron([[1]], [0], [1], 0)),
            "PiecewiseLinear(pieces=2)",
        ),
    ],
)
def test_reprs_are_short(make, text):
    assert repr(made := make()) == str(made) == text
