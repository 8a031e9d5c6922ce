"""The oracle: one plain network at a time, trained by torch.autograd and torch.optim in float64."""

import itertools
import math

import numpy as np
import torch
import torch.nn.functional as F
from pytorch_lightning import Trainer
from torch.utils.data import BatchSampler

import lightning_perceptra as lp
from lightning_perceptra import PerceptronModule, SawtoothModule, Table
from lightning_perceptra.engine.members import find_unused_settings

QUIET = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "accelerator": "cpu",
    "num_sanity_val_steps": 0,
}


def fit(module, data, steps, ckpt_path=None, **trainer):
    Trainer(max_steps=steps, **(QUIET | trainer)).fit(module, data, ckpt_path=ckpt_path)
    return module


def population(depth=1, **settings):
    return PerceptronModule(**settings) if depth == 1 else SawtoothModule(depth=depth, **settings)


def hash32(a, b):
    """The batches' hash, in wrapping 32-bit arithmetic."""
    a, b = np.atleast_1d(a).astype(np.uint32), np.atleast_1d(b).astype(np.uint32)
    x = (a ^ a >> 16) * np.uint32(569420461) + np.uint32(1013904242) ^ b
    for shift, factor in ((16, 569420461), (15, 1935289751)):
        x = (x ^ x >> shift) * np.uint32(factor)
    return x ^ x >> 15


def epoch_order(seed, epoch, n):
    """An epoch's order, found by moving a deck of cards: where each card ends up."""
    key, bits = hash32(seed, epoch), max(1, n.bit_length() // 2)
    deck = np.roll(np.arange(n), int(key[0]) * n // 2**32)
    for turn in range(4 + 16 // bits):
        piles = [deck[pile :: 2**bits] for pile in range(2**bits)]
        cuts = hash32(key, turn * 2**bits + np.arange(2**bits)) / 2**32
        deck = np.concatenate(
            [np.roll(pile, int(cut * len(pile))) for pile, cut in zip(piles, cuts, strict=True)]
        )
    return np.argsort(deck)


def batches(seed, batch, n, sampling="replacement"):
    """The rows of each update. Stored runs resume only while these stay as they are."""
    for count in itertools.count():
        if not batch or batch >= n:
            yield np.arange(n)
        elif sampling == "replacement":
            draws = hash32(hash32(seed, count), hash32(np.arange(batch), seed))
            yield (draws / 2**32 * n).astype(int)
        else:
            order = epoch_order(seed, count, n) if sampling == "shuffle" else np.arange(n)
            yield from map(np.array, BatchSampler(order, batch, drop_last=False))


class NeuronAdam(torch.optim.Optimizer):
    """Adam whose second moment is the mean over each row of a hidden weight matrix."""

    def __init__(self, groups, lr, betas, eps):
        super().__init__(groups, {"lr": lr, "betas": betas, "eps": eps})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            (p,), (b1, b2) = group["params"], group["betas"]
            if p.grad is None:
                continue
            state = self.state[p]
            t = state["t"] = state.get("t", 0) + 1
            square = (p.grad**2).mean(1, keepdim=True) if group["pooled"] else p.grad**2
            m = state["m"] = b1 * state.get("m", 0) + (1 - b1) * p.grad
            v = state["v"] = b2 * state.get("v", 0) + (1 - b2) * square
            p -= group["lr"] * m / (1 - b1**t) / ((v / (1 - b2**t)).sqrt() + group["eps"])


def swish(z, beta=1.5):
    return z / (1 + lp.exp(-beta * z))


def squared_hinge(output, target):
    return lp.maximum(1 - output * target, 0) ** 2 / 2


def pseudo_huber(output, target):
    return lp.sqrt(1 + (output - target) ** 2) - 1


def warm_up(step, horizon):
    return min((step + 1) / 4, 1 - step / horizon)


# Each setting, and the same from PyTorch's own functions.
ACTIVATIONS = {
    "relu": F.relu,
    "leaky_relu(0.2)": lambda z: F.leaky_relu(z, 0.2),
    "tanh": torch.tanh,
    "erf": torch.erf,
    "softplus(beta=2)": lambda z: F.softplus(z, 2, 99),
    "gelu": F.gelu,
    swish: lambda z: F.silu(1.5 * z) / 1.5,
}
LOSSES = {
    "squared": lambda f, y: F.mse_loss(f, y) / 2,
    "huber(delta=0.3)": lambda f, y: F.huber_loss(f, y, delta=0.3),
    pseudo_huber: lambda f, y: torch.hypot(f - y, torch.ones_like(f)).mean() - 1,
    "logistic": lambda f, y: F.binary_cross_entropy_with_logits(f, (y + 1) / 2),
    "hinge": lambda f, y: F.relu(1 - f * y).mean(),
    "exponential": lambda f, y: torch.exp(-f * y).mean(),
    squared_hinge: lambda f, y: (F.relu(1 - f * y) ** 2).mean() / 2,
}
CLASSIFYING = list(LOSSES)[3:]


def train_reference(network, data, steps, seed, clip=None, **s):
    """Train `network` in place with a module's per-member and shared settings `s`."""
    x, y = map(torch.tensor, data.train)
    activation, loss_of = ACTIVATIONS[s.get("activation", "relu")], LOSSES[s.get("loss", "squared")]
    y = 2 * y - 1 if s.get("loss") in CLASSIFYING else y  # the tests' labels are 0 and 1
    network, name, decay = network.double().cpu(), s["optimizer"], s.get("weight_decay", 0)
    layers = list(getattr(network, "layers", network)[::2])
    frozen = {"hidden": layers[:-1], "outer": layers[-1:], None: []}[s.get("freeze")]
    m = layers[0].out_features if s.get("parametrization") == "mean_field" else 1
    homogeneous = "relu" in str(s.get("activation", "relu"))
    groups, penalised, scales = [], [], {}
    for layer in [*layers, network.skip] if s.get("skip") else layers:
        hidden = layer in layers[:-1]
        for p in layer.parameters():
            decays = layer in layers and p is layer.weight
            decays |= hidden and s.get("penalize_biases", False)
            penalised += [p] * decays
            p.requires_grad_(layer not in frozen)
            if hidden or p is layers[-1].weight:
                scales[p] = math.sqrt(m) if homogeneous else 1 if hidden else m
                p.data *= scales[p]
            groups.append({"params": [p], "pooled": hidden and p is layer.weight})
            if name == "adamw":
                groups[-1]["weight_decay"] = decay * decays
    adam = {"lr": s["lr"], "betas": tuple(s.get("betas", (0.9, 0.999))), "eps": s.get("eps", 1e-8)}
    optimizer = {
        "sgd": lambda: torch.optim.SGD(groups, s["lr"]),
        "momentum": lambda: torch.optim.SGD(groups, s["lr"], momentum=s.get("momentum", 0.9)),
        "adam": lambda: torch.optim.Adam(groups, **adam),
        "adamw": lambda: torch.optim.AdamW(groups, **adam),
        "neuron_adam": lambda: NeuronAdam(groups, **adam),
        "torch.optim.RMSprop": lambda: torch.optim.RMSprop(groups, s["lr"], eps=adam["eps"]),
    }[name]()
    schedules = torch.optim.lr_scheduler
    schedule = {
        "constant": lambda: schedules.MultiStepLR(optimizer, []),
        "step": lambda: schedules.MultiStepLR(optimizer, s["milestones"], s.get("gamma", 0.1)),
        "cosine": lambda: schedules.CosineAnnealingLR(optimizer, s.get("horizon", steps)),
        warm_up: lambda: schedules.LambdaLR(optimizer, lambda step: warm_up(step, steps)),
    }[s.get("schedule", "constant")]()
    stream = batches(seed, data.batch_size, len(y), getattr(data, "sampling", "replacement"))
    for rows in itertools.islice(stream, steps):
        h = x[rows]
        for layer in layers[:-1]:
            h = activation(layer(h))
        outputs = F.linear(h / m, layers[-1].weight, layers[-1].bias)
        outputs = outputs + network.skip(x[rows]) if s.get("skip") else outputs
        loss = loss_of(outputs[:, 0], y[rows])
        if name != "adamw":
            loss = loss + decay / (2 * m) * sum((p**2).sum() for p in penalised)
        optimizer.zero_grad()
        loss.backward()
        if clip:
            getattr(torch.nn.utils, f"clip_grad_{clip[0]}_")(network.parameters(), clip[1])
        optimizer.step()
        schedule.step()
    for p, scale in scales.items():
        p.data /= scale
    return network


def random_case(case, optimizer):
    """Seeded random data and settings. The cases cycle through the line, shallow and deep kinds."""
    rng = np.random.default_rng([case, len(optimizer)])
    kind = ("line", "shallow", "deep", "shallow")[case % 4]
    dim, n = 1 if kind == "line" else int(rng.integers(1, 12)), int(rng.integers(2, 150))
    batch = None if kind == "line" or rng.random() < 0.3 else int(rng.integers(1, n + 1))
    x = rng.normal(size=(n, dim)).round(int(rng.choice([1, 12])))  # with and without ties
    data = Table(x=x, y=np.sin(2 * x[:, 0]) + 0.1 * rng.normal(size=n), batch_size=batch)
    settings = {
        "depth": int(rng.integers(2, 5)) if kind == "deep" else 1,
        "width": int(rng.integers(17, 90)),
        "optimizer": optimizer,
        "lr": float(rng.uniform(0.001, 0.01)),
        "momentum": float(rng.uniform(0.5, 0.95)) if optimizer == "momentum" else None,
        "betas": [float(rng.uniform(0.5, 0.95)), float(rng.uniform(0.9, 0.999))],
        "eps": 1e-6,
        "weight_decay": float(rng.choice([0, 0.01, 0.1])),
        "init": str(rng.choice(["xavier", "pytorch"])),
        "bias": str(rng.choice(["random", "random", "zero"])),
        "penalize_biases": bool(rng.random() < 0.3),
        "freeze": [None, None, None, None, "hidden", "outer"][rng.integers(6)],
        "parametrization": "mean_field" if kind != "deep" and rng.random() < 0.3 else "plain",
        "seeds": [int(seed) for seed in rng.choice(2**31 - 1, 2)],
    }
    settings |= [{}, {"schedule": "cosine"}, {"schedule": "step", "milestones": [3, 7]}][
        rng.integers(3)
    ]
    return data, settings


def random_model(case, small=False):
    """`random_case` with the model's settings too. Any seven cases in a row have every activation
    and every loss.
    """
    rng = np.random.default_rng([case, 13])
    optimizer = str(rng.choice(["sgd", "momentum", "adam", "adamw", "neuron_adam"]))
    data, settings = random_case(case, optimizer)
    x, y = (array[:20] if small else array for array in data.train)
    activation = list(ACTIVATIONS)[case % 7 if case % 4 else case // 4 % 3]
    loss = list(LOSSES)[(case + case // 7) % 7]
    x, y = np.r_[x, -x], np.r_[y, 1 - y]
    options = {"sampling": str(rng.choice(["replacement", "shuffle"]))}
    options |= {"resample": bool(rng.random() < 0.5), "holdout": 0.2}
    y = y > 0.5 if loss in CLASSIFYING else y
    settings |= {
        "activation": activation,
        "loss": loss,
        "width": 2 * (settings["width"] // (8 if small else 2)),
        "bias": str(rng.choice(["random", "zero", "none"])),
        "output_bias": bool(rng.random() < 0.5),
        "skip": settings["depth"] == 1 and bool(rng.random() < 0.5),
        "init": str(rng.choice(["xavier", "pytorch", "balanced", "paired(he)"])),
        "gain": rng.uniform(0.5, 1.5, settings["depth"] + 1).tolist(),
        "perturbation": 0.01,  # so that no point starts on a kink
    }
    settings["penalize_biases"] &= settings["bias"] != "none"
    if settings["parametrization"] == "mean_field" and "relu" not in str(activation):
        settings["weight_decay"] = 0
    settings |= {"schedule": warm_up} if rng.random() < 0.3 else {}
    return Table(x=x, y=y, batch_size=data.batch_size, **options), settings


def used(settings):
    idle = [
        *find_unused_settings(settings),
        *["betas"] * (settings["optimizer"] == "torch.optim.RMSprop"),
    ]
    return {name: value for name, value in settings.items() if name not in idle}


def clipping(clip):
    return {"gradient_clip_algorithm": clip[0], "gradient_clip_val": clip[1]} if clip else {}


def assert_matches_reference(
    data, settings, steps=12, tolerance=1e-10, accelerator="cpu", clip=None, **engine
):
    settings = used(settings)
    start = fit(population(**settings, **engine), data, 0, accelerator=accelerator)
    module = fit(
        population(**settings, **engine), data, steps, accelerator=accelerator, **clipping(clip)
    )
    for member, seed in enumerate(settings["seeds"]):
        own = data.for_seed(seed)
        expected = train_reference(start.member(member), own, steps, seed, clip, **settings)
        for p, q in zip(module.member(member).parameters(), expected.parameters(), strict=True):
            torch.testing.assert_close(p.double().cpu(), q, rtol=0, atol=tolerance)
    assert not torch.equal(start.weights, module.weights)
