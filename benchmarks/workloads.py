"""The training jobs that the benchmarks time, and this package's way of running them."""

import logging
import time
from dataclasses import dataclass, replace

from pytorch_lightning import Trainer

import lightning_perceptra as lp

logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
logging.getLogger("lightning_fabric").setLevel(logging.ERROR)


@dataclass(frozen=True)
class Workload:
    dim: int
    n: int
    width: int
    batch: int | None
    optimizer: str
    members: int
    steps: int
    depth: int = 1
    precision: str = "float32"
    activation: str = "relu"
    loss: str = "squared"
    skip: bool = False
    sgd_lr: float = 0.01

    @property
    def lr(self):
        return {"adam": 1e-3, "sgd": self.sgd_lr}[self.optimizer]

    @property
    def flops(self):
        """Per member and update, for the products of a plain forward and backward pass."""
        first, others = (self.dim + 1) * self.width, (self.depth - 1) * self.width**2
        return (self.batch or self.n) * (4 * first + 6 * others)

    def but(self, **changes):
        return replace(self, **changes)

    def data(self):
        if self.loss in ("logistic", "hinge", "exponential"):
            return lp.TwoClass("circle", self.dim, self.n, flip=0.05, batch_size=self.batch)
        if self.depth > 1 and self.dim == 1:
            return lp.Sawtooth(k=self.depth, n=self.n, batch_size=self.batch)
        if self.dim == 1:
            return lp.Convex1D(n=self.n, batch_size=self.batch)
        return lp.RadialBump(dim=self.dim, n=self.n, batch_size=self.batch)

    def module(self, **settings):
        settings |= {"width": self.width, "lr": self.lr, "precision": self.precision}
        settings |= {"activation": self.activation, "loss": self.loss, "skip": self.skip}
        settings = {"optimizer": self.optimizer, "seeds": self.members, **settings}
        if self.depth == 1:
            return lp.PerceptronModule(**settings)
        return lp.SawtoothModule(depth=self.depth, **settings)

    def fit(self, callbacks=(), accelerator="cpu", logger=False, **settings):
        """The seconds that building and fitting take, and the trained module."""
        began = time.perf_counter()
        module = self.module(**settings)
        Trainer(
            max_steps=self.steps,
            accelerator=accelerator,
            devices=1,
            callbacks=list(callbacks),
            logger=logger,
            log_every_n_steps=0,
            num_sanity_val_steps=0,
            enable_checkpointing=False,
            enable_progress_bar=any(isinstance(c, lp.UpdateBar) for c in callbacks),
            enable_model_summary=False,
        ).fit(module, self.data())
        return time.perf_counter() - began, module

    def initial_networks(self):
        """The members before training, as a DeepNetwork."""
        return self.but(steps=0).fit()[1].networks()


WORKLOADS = {
    "A": Workload(1, 30, 200, None, "adam", members=128, steps=50_000),
    "B": Workload(1, 2048, 512, None, "adam", members=32, steps=20_000),
    "C": Workload(3, 1000, 1024, 50, "adam", members=32, steps=30_000),
    "D": Workload(15, 5000, 2048, 50, "sgd", members=8, steps=20_000),
    "E": Workload(31, 10_000, 12_000, 50, "adam", members=2, steps=50_000),
    "deep": Workload(1, 512, 32, 64, "adam", members=64, steps=10_000, depth=5),
}
