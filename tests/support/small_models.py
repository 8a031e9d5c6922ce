"""Seeded random models on seven points, and their losses in PyTorch."""

import numpy as np
import torch

LOSSES = {
    "squared": lambda f, y: (f - y) ** 2 / 2,
    "logistic": lambda f, y: torch.log1p(torch.exp(-y * f)),
    "exponential": lambda f, y: torch.exp(-y * f),
    "hinge": lambda f, y: torch.relu(1 - y * f),
    "huber": lambda f, y: torch.nn.functional.huber_loss(f, y, reduction="none"),
}
ACTIVATIONS = ["relu", "leaky_relu(0.2)", "tanh", "erf", "softplus(beta=2)", "gelu"]


def draw_small_model(seed):
    rng = np.random.default_rng(seed)
    depth, loss = int(rng.choice([1, 1, 2, 3])), list(LOSSES)[seed % 5]
    settings = {"activation": ACTIVATIONS[seed % 6], "loss": loss, "depth": depth, "width": 4}
    settings |= {"output_bias": bool(rng.integers(2)), "skip": bool(depth == 1 and rng.integers(2))}
    settings |= {"bias": str(rng.choice(["random", "none"])), "init": "he"}
    settings["freeze"] = [None, None, "hidden", "outer"][rng.integers(4)]
    if depth == 1 and rng.integers(2):
        settings |= {"parametrization": "mean_field", "init": "normal"}
    x = rng.normal(size=(7, rng.integers(1, 4)))
    return (
        x,
        np.resize([1.0, -1.0], 7) * (1 if seed % 5 in (1, 2, 3) else rng.normal(size=7)),
        settings,
    )
