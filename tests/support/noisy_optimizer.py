"""A `torch.optim` class that draws from every global random generator."""

import random

import numpy as np
import torch
from torch import optim


def draw_from_every_generator():
    return [torch.rand((), dtype=torch.float64).item(), np.random.rand(), random.random()]  # noqa: NPY002


class NoisyAdamW(optim.AdamW):
    def __init__(self, params, lr, weight_decay=0):
        super().__init__(params, lr, weight_decay=weight_decay)
        self.noise_scale = 0.01 * sum(draw_from_every_generator())

    @torch.no_grad()
    def step(self, closure):
        super().step(closure)
        for group in self.param_groups:
            for p in group["params"]:
                p += self.noise_scale * sum(draw_from_every_generator()) * torch.randn_like(p)
