"""A program may use `lightning` or `pytorch_lightning`, and is told if it mixes them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import lightning_perceptra as lp

SCRIPT = """
import sys
import lightning as L
import torch
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset
import lightning_perceptra as lp

class Data(L.LightningDataModule):
    def train_dataloader(self):
        x = torch.linspace(-1, 1, 8)
        return DataLoader(TensorDataset(x, x.abs()), 4)

    val_dataloader = train_dataloader

class Counter(L.Callback):
    count = 0

    def on_train_batch_end(self, *_):
        self.count += 1

if __name__ == "__main__":
    module = lp.PerceptronModule(width=4, backend="batched")
    callbacks = [counter := Counter(), EarlyStopping("val_loss"), lp.RunFolder("run")]
    trainer = L.Trainer(max_epochs=3, callbacks=callbacks, logger=CSVLogger("logs"))
    trainer.fit(module, Data())
    trainer.test(module, lp.Convex1D())
    run = lp.train(Data(), max_epochs=3, width=4, backend="batched", callbacks=[L.Callback()])
    assert counter.count == 6 and torch.equal(run.module.weights, module.weights)
    assert "pytorch_lightning" not in sys.modules
"""


def run_python(*arguments, **variables):
    command, environment = [sys.executable, *arguments], os.environ | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)


def test_a_script_that_imports_lightning_trains_and_its_run_opens_under_the_other_namespace():
    Path("script.py").write_text(SCRIPT)
    process = run_python("script.py")
    assert process.returncode == 0, process.stderr
    assert lp.PerceptronModule.load_from_checkpoint("run/last.ckpt").results()["step"][0] == 6


def test_the_environment_variable_selects_the_namespace_of_a_command():
    Path("script.py").write_text(SCRIPT)
    line = "-m lightning_perceptra fit --model PerceptronModule --model.backend batched"
    line += " --data script.Data --trainer.max_steps 2 --trainer.logger false --out run"
    process = run_python(*line.split())
    assert process.returncode == 2 and "PERCEPTRA_LIGHTNING=lightning.pytorch" in process.stderr
    process = run_python(*line.split(), PERCEPTRA_LIGHTNING="lightning.pytorch")
    assert process.returncode == 0 and Path("run/results.csv").exists(), process.stderr


def test_classes_of_the_other_namespace_are_refused_by_name():
    train = lp.train  # selects pytorch_lightning, which the tests have imported
    import lightning

    logger = lightning.pytorch.loggers.CSVLogger("logs")
    for data, settings in (
        (lp.Convex1D(), {"callbacks": [lightning.Callback()]}),
        (lp.Convex1D(), {"logger": logger}),
        (lightning.LightningDataModule(), {}),
    ):
        with pytest.raises(lp.PerceptraError, match=r"lightning\.pytorch.*with pytorch_lightning"):
            train(data, steps=1, **settings)
