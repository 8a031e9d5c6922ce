"""An argument of a user's rule or class does what it says, or is refused."""

import functools
from hashlib import sha256

import pytest
import torch
from reference import fit, population

import lightning_perceptra as lp
from lightning_perceptra.engine.rules import trace

DATA = lp.RadialBump(dim=3, n=40)
STEPS = 6


def trained(optimizer, **settings):
    module = population(width=20, optimizer=optimizer, backend="batched", **settings)
    return fit(module, DATA, STEPS)(DATA.train.x)[-1]


def by_hand(kind, weights=None, schedule=lambda step: 1, **arguments):
    """Plain PyTorch. `weights` holds the arguments that are not for the biases."""
    network = fit(population(width=20), DATA, 0).member(0)
    x, y = map(torch.tensor, DATA.train)
    groups = [
        {"params": [layer.weight for layer in network[::2]], **(weights or {})},
        {"params": [layer.bias for layer in network[::2]]},
    ]
    optimizer = kind(groups, **arguments)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule)
    for _ in range(STEPS):
        optimizer.zero_grad()
        (((network(x)[:, 0] - y) ** 2).mean() / 2).backward()
        optimizer.step()
        scheduler.step()
    return network(x)[:, 0].detach()


def rmsprop(g, v, lr, decay=0.9):
    v = decay * v + (1 - decay) * g * g
    return lr * g / (lp.sqrt(v) + 1e-8), v


def sgdw(p, g, lr, weight_decay=0.0):
    return lr * (g + weight_decay * p)


def zero_decay(p, g, lr, decay=0.0):
    return lr * (g + decay * p)


class Forwards(torch.optim.AdamW):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)


class Inherits(torch.optim.AdamW):
    def __init__(self, params, lr=0.01):
        super().__init__(params, lr)


class Swallows(torch.optim.SGD):
    def __init__(self, params, **ignored):
        super().__init__(params, 0.01)


class Renames(torch.optim.Optimizer):
    """SGD with other names."""

    def __init__(self, params, rate=0.1, wd=0.02, decay=0.9):
        super().__init__(params, {"rate": rate, "wd": wd, "decay": decay})

    def step(self, closure):
        for group in self.param_groups:
            for p in group["params"]:
                p -= group["rate"] * (p.grad + group["wd"] * p)


class Halves(torch.optim.SGD):
    def step(self, closure):
        super().step(closure)
        self.param_groups[0]["lr"] /= 2


@pytest.mark.parametrize(
    ("settings", "alpha"),
    [({}, 0.9), ({"weight_decay": 0.1}, 0.9), ({"grid": {"options.decay": [0.9, 0.5]}}, 0.5)],
)
def test_a_rules_own_decay_is_its_own(settings, alpha):
    weights = {"weight_decay": settings.get("weight_decay", 0)}
    expected = by_hand(torch.optim.RMSprop, weights, lr=0.01, alpha=alpha)
    torch.testing.assert_close(trained(rmsprop, lr=0.01, **settings), expected)


@pytest.mark.parametrize(
    "rule",
    [
        lambda p, g, lr, weight_decay: lr * (g + weight_decay * p),
        lambda p, g, /, lr, *, decay: lr * (g + decay * p),
        lambda p, g, lr, weight_decay, decay=0.25: 4 * decay * lr * (g + weight_decay * p),
        lambda g, t, lr, decay=0.0: lr / (1 + decay * t) * g,
        lambda g, lr, gain=2, scale=0.25, step=2: gain * scale * step * lr * g,
        zero_decay,
    ],
)
def test_the_weight_decay_is_applied_once(rule):
    expected = by_hand(torch.optim.SGD, {"weight_decay": 0.3}, lr=0.1)
    torch.testing.assert_close(trained(rule, lr=0.1, weight_decay=0.3), expected)


def test_an_optimizers_own_weight_decay_is_used_when_asked_for():
    expected = by_hand(torch.optim.SGD, lr=0.1, weight_decay=0.02)
    torch.testing.assert_close(trained(sgdw, lr=0.1, options={"weight_decay": 0.02}), expected)
    torch.testing.assert_close(trained(Renames), expected)
    expected = by_hand(torch.optim.SGD, {"weight_decay": 0.3}, lr=0.1)
    torch.testing.assert_close(trained(Renames, weight_decay=0.3, options={"wd": 0}), expected)


def test_settings_reach_a_class_through_its_kwargs():
    settings = {"lr": 0.05, "betas": (0.5, 0.6), "eps": 1e-3}
    expected = by_hand(
        torch.optim.AdamW, {"weight_decay": 0.3}, weight_decay=0, amsgrad=True, **settings
    )
    outputs = trained(Forwards, weight_decay=0.3, options={"amsgrad": True}, **settings)
    torch.testing.assert_close(outputs, expected)


def test_a_class_may_change_its_own_learning_rate():
    expected = by_hand(torch.optim.SGD, schedule=lambda step: 0.5**step, lr=0.1)
    torch.testing.assert_close(trained(Halves, lr=0.1), expected)


@pytest.mark.parametrize(
    ("optimizer", "settings", "cause"),
    [
        (lambda g, lr, p=2: lr * g * p, {}, "rename p"),
        (lambda lr, g=1: lr * g, {}, "rename g"),
        (lambda g, lr, g2=1: lr * g / g2, {}, "rename g2"),
        (lambda g, lr, t=0.5: lr * g / t, {}, "rename t"),
        (lambda g, *rest: g, {}, r"\*rest would stay empty"),
        (lambda g, **rest: g * rest.get("lr", 1), {}, r"\*\*rest would stay empty"),
        (lambda g, betas=(0.9, 0.99): g, {}, "default of betas"),
        (lambda g, momentum: (g, momentum + g), {}, "not named .*momentum"),
        (lambda p, g, decay, weight_decay: g, {}, "give decay a default"),
        (lambda g, lr, decay: lr * g, {"weight_decay": 0.1}, "ignores its decay"),
        (lambda p, g, decay=0.01: g + decay * p, {"weight_decay": 0.1}, "a decay of its own"),
        (zero_decay, {"options": {"decay": 0.1}}, "remove 'decay'"),
        (sgdw, {"weight_decay": 0.1}, "a weight_decay of its own"),
        (sgdw, {"weight_decay": 0.1, "options": {"weight_decay": 0.1}}, "of its own"),
        (functools.partial(sgdw, weight_decay=0.1), {}, "of its own"),
        (lambda g: g, {"lr": 0.1}, "lr is set but would be ignored"),
        (lambda g: g, {"schedule": "cosine"}, "schedule is set"),
        (lambda g, lr, momentum: lr * g, {"momentum": 0.5}, "momentum is set"),
        (lambda g, lr: lr * g, {"betas": [0.5, 0.5]}, "betas is set"),
        (rmsprop, {"eps": 1e-3}, "eps is set"),
        (lambda g, unused=1: g, {"grid": {"options.unused": [1, 2]}}, "unused is set"),
        (torch.optim.SGD, {"betas": [0.5, 0.5]}, "betas is set"),
        (Inherits, {}, "a weight_decay of its own"),
        (Forwards, {"options": {"weight_decay": 0.1}}, "Unknown option"),
        (Forwards, {"momentum": 0.5}, "momentum"),
        (Swallows, {"lr": 0.1}, "lr is set"),
        (Swallows, {"options": {"rho": 0.1}}, "rho is set"),
        (Renames, {"lr": 0.1}, "lr is set"),
        (Renames, {"schedule": "cosine"}, "schedule is set"),
        (Renames, {"weight_decay": 0.1}, "a wd of its own"),
    ],
)
def test_what_would_be_ignored_or_mistaken_is_refused(optimizer, settings, cause):
    with pytest.raises(lp.PerceptraError, match=cause):
        trained(optimizer, **settings)


def test_a_setting_that_another_member_reads_is_kept():
    variants = {"adam": {"optimizer": "adam"}, "own": {}}
    outputs = trained(lambda g: 0.1 * g, lr=0.01, betas=[0.5, 0.5], variants=variants)
    torch.testing.assert_close(outputs, by_hand(torch.optim.SGD, lr=0.1))


def test_rules_keep_the_checksums_that_the_first_release_stored():
    def lion(p, g, m, lr, decay, beta1=0.9, slow=0.99):
        return lr * (lp.sign(beta1 * m + (1 - beta1) * g) + decay * p), slow * m + (1 - slow) * g

    programs = [trace(lion), trace(lion, True, True), trace(sgdw), trace(zero_decay)]
    assert sha256(repr(programs).encode()).hexdigest()[:16] == "544c0ae3045da29b"
