"""Decoupled weight decay and random numbers in `torch.optim` classes."""

import random

import numpy as np
import pytest
import torch
from noisy_optimizer import NoisyAdamW, draw_from_every_generator
from reference import fit, population
from torch import optim

import lightning_perceptra as lp
from lightning_perceptra.engine import engine
from lightning_perceptra.errors import warn_once
from lightning_perceptra.runtime import clock

DATA = lp.RadialBump(dim=2, n=8)
STEPS = 9
WIDTH = 9
LR = 0.02


class Lion(optim.Optimizer):
    def __init__(self, params, lr=1e-4, weight_decay=0.0):
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    def get_decay(self, group):
        return group["weight_decay"]

    def get_groups(self):
        return self.param_groups

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.get_groups():
            for p in group["params"]:
                momentum = self.state[p].setdefault("momentum", torch.zeros_like(p))
                p.mul_(1 - group["lr"] * self.get_decay(group))
                p.sub_(group["lr"] * torch.sign(0.9 * momentum + 0.1 * p.grad))
                momentum.lerp_(p.grad, 0.01)


class LionWithGlobalDecay(Lion):
    def get_decay(self, group):
        return self.defaults["weight_decay"]


class LionWithOneGroup(Lion):
    def get_groups(self):
        return self.param_groups[:1]


class LionWithUnusedDecay(Lion):
    def get_decay(self, group):
        return 0


class MatrixLion(Lion):
    def step(self, closure=None):
        assert all(p.ndim == 2 for group in self.param_groups for p in group["params"])
        super().step()


class Muon(Lion):
    """It has the name of a class that takes only matrices, and takes vectors too."""


class AdamWWithoutDecayArgument(optim.AdamW):
    def __init__(self, params, lr):
        super().__init__(params, lr, weight_decay=0)


class AdamWithKeywords(optim.Adam):
    def __init__(self, params, **options):
        super().__init__(params, **options)


def train_member(optimizer, steps=STEPS, checkpoint=None, callbacks=(), **settings):
    # With tanh, the results need no solver.
    defaults = {"width": WIDTH, "optimizer": optimizer, "lr": LR, "activation": "tanh"}
    module = population(**defaults | settings)
    return fit(module, DATA, steps, checkpoint, callbacks=list(callbacks))


def assert_matches_pytorch(module, build_optimizers, penalty=0.0):
    """`build_optimizers` gets the weights, the hidden biases and the output bias."""
    network = train_member("sgd", 0).member(0)
    hidden, outer = network[::2]
    optimizers = build_optimizers([hidden.weight, outer.weight], [hidden.bias], [outer.bias])
    x, y = map(torch.tensor, DATA.train)
    for _ in range(STEPS):
        network.zero_grad()
        loss = (network(x)[:, 0] - y).square().mean() / 2
        loss = loss + penalty / 2 * (hidden.weight.square().sum() + outer.weight.square().sum())
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
    actual = module.member(0).state_dict()
    torch.testing.assert_close(actual, network.state_dict(), rtol=0, atol=1e-11)


DECOUPLED_OPTION = {"decoupled_weight_decay": True}


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (optim.AdamW, {}),
        (optim.Adam, DECOUPLED_OPTION),
        (optim.NAdam, DECOUPLED_OPTION),
        (optim.RAdam, DECOUPLED_OPTION),
        (optim.Adafactor, {}),
        (Lion, {}),
        (Muon, {}),
        (AdamWWithoutDecayArgument, {}),
        (AdamWithKeywords, DECOUPLED_OPTION),
    ],
)
def test_a_decoupled_class_decays_the_weights_itself(optimizer, options):
    def build_optimizers(weights, hidden_biases, output_biases):
        groups = [
            {"params": weights, "weight_decay": 0.5},
            {"params": hidden_biases + output_biases, "weight_decay": 0},
        ]
        return [optimizer(groups, lr=LR, **options)]

    module = train_member(optimizer, weight_decay=0.5, options=options)
    assert_matches_pytorch(module, build_optimizers)
    assert module.members()["decoupled"].all()


@pytest.mark.parametrize(
    "optimizer",
    [
        *(optim.Adam, optim.NAdam, optim.RAdam, optim.Adamax, optim.Adagrad, optim.Adadelta),
        *(optim.RMSprop, optim.Rprop, optim.SGD, optim.ASGD, LionWithUnusedDecay),
    ],
)
def test_any_other_class_gets_the_penalty_in_its_gradient(optimizer):
    module = train_member(optimizer, weight_decay=0.5)
    assert_matches_pytorch(module, lambda w, b, c: [optimizer(w + b + c, lr=LR)], penalty=0.5)
    assert not module.members()["decoupled"].any()


@pytest.mark.parametrize("penalize_biases", [False, True])
@pytest.mark.parametrize("weight_decay", [0, 0.5])
@pytest.mark.parametrize("optimizer", [optim.Muon, MatrixLion])
def test_adam_trains_the_biases_of_a_matrix_class(optimizer, weight_decay, penalize_biases):
    def build_optimizers(weights, hidden_biases, output_biases):
        return [
            optimizer(weights, LR, weight_decay=weight_decay),
            optim.AdamW(hidden_biases, LR, weight_decay=weight_decay if penalize_biases else 0),
            optim.Adam(output_biases, LR),
        ]

    module = train_member(optimizer, weight_decay=weight_decay, penalize_biases=penalize_biases)
    assert_matches_pytorch(module, build_optimizers)


@pytest.mark.parametrize(
    "settings",
    [
        {"parametrization": "mean_field", "penalize_biases": True, "activation": "relu"},
        {"skip": True, "schedule": "cosine"},
        {"skip": True, "freeze": [1, 2]},
        {"depth": 3, "freeze": "outer"},
        {"bias": "none", "output_bias": False},
    ],
)
def test_the_adamw_class_equals_the_built_in_rule(settings):
    actual, expected = (
        train_member(optimizer, weight_decay=0.5, **settings).weights
        for optimizer in (optim.AdamW, "adamw")
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-11)


def test_only_a_coupled_class_has_an_optimality_gap():
    grid = {"optimizer": [optim.Adam, optim.AdamW]}
    results = lp.train(lp.Convex1D(), steps=2, width=4, weight_decay=0.01, grid=grid).results
    assert results["optimality_gap"].isna().tolist() == [False, True]


@pytest.mark.parametrize("optimizer", [LionWithGlobalDecay, LionWithOneGroup])
def test_a_class_that_cannot_exempt_the_biases_is_refused(optimizer):
    with pytest.raises(lp.PerceptraError, match=r"weight_decay=0.5.*parameter group"):
        train_member(optimizer, weight_decay=0.5)
    without_biases = {"weight_decay": 0.5, "bias": "none", "output_bias": False}
    for settings in ({}, without_biases):
        actual, expected = (train_member(kind, **settings) for kind in (optimizer, Lion))
        assert torch.equal(actual.weights, expected.weights)


@pytest.mark.parametrize(
    ("optimizer", "weight_decay"), [(optim.AdamW, 0.5), (optim.AdamW, 0), (Muon, 0)]
)
def test_a_run_keeps_the_behavior_that_it_began_with(optimizer, weight_decay, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        release_behavior = engine.ClassBehavior(matrices_only=optimizer is Muon)
        patch.setattr(engine, "probe_class", lambda *_: release_behavior)
        expected = train_member(optimizer, weight_decay=weight_decay)
        train_member(optimizer, 3, callbacks=[lp.RunFolder("run")], weight_decay=weight_decay)
    warn_once.cache_clear()
    for steps in (6, STEPS):
        resumed = train_member(
            optimizer, steps, "run/last.ckpt", [lp.RunFolder("run")], weight_decay=weight_decay
        )
    assert torch.equal(resumed.weights, expected.weights)
    if weight_decay:
        assert not resumed.members()["decoupled"].any()
    assert capsys.readouterr().err.count("in the gradient") == (1 if weight_decay else 0)


def test_a_random_class_depends_only_on_its_members_seed(monkeypatch):
    alone = train_member(NoisyAdamW, weight_decay=0.5, seeds=[2], threads=1)
    torch.manual_seed(1)
    monkeypatch.setattr(clock, "CHUNK_SECONDS", 0)
    settings = {"weight_decay": 0.5, "seeds": 4, "threads": 2}
    train_member(NoisyAdamW, 4, callbacks=[lp.RunFolder("run")], **settings)
    resumed = train_member(NoisyAdamW, STEPS, "run/last.ckpt", **settings)
    assert torch.equal(resumed.weights[2], alone.weights[0])
    assert resumed.members()["decoupled"].all()


def test_draws_are_independent_across_seeds_updates_and_generators():
    class RecordingSGD(optim.SGD):
        def step(self, closure):
            self.state["draws"] = [*self.state.get("draws", []), draw_from_every_generator()]

    states = train_member(RecordingSGD, 100, seeds=20).state.optimizers
    draws = np.array([states[row][0]["state"]["draws"] for row in range(20)])
    assert draws.shape == (20, 100, 3) and len(np.unique(draws)) == draws.size
    for axis in range(3):
        rows = np.moveaxis(draws, axis, 0)
        correlation = np.corrcoef(rows[1:].ravel(), rows[:-1].ravel())[0, 1]
        assert abs(correlation) < 4 / np.sqrt(rows[1:].size)


def test_the_callers_random_state_is_restored():
    def seed_generators():
        torch.manual_seed(5)
        np.random.seed(5)  # noqa: NPY002
        random.seed(5)

    seed_generators()
    expected = draw_from_every_generator()
    seed_generators()
    train_member(NoisyAdamW, seeds=2)
    assert draw_from_every_generator() == expected


def test_a_random_schedule_is_refused():
    with pytest.raises(lp.PerceptraError, match="different factors for the same step"):
        train_member("sgd", schedule=lambda step: random.random())
