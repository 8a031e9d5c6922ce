"""A population under a plain Trainer, with stock callbacks and loggers."""

import io
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from reference import QUIET, fit, population

import lightning_perceptra as lp
from lightning_perceptra.io.files import read_csv

MIXED = {
    "width": 12,
    "seeds": 2,
    "schedule": "cosine",
    "horizon": 60,
    "weight_decay": 0.01,
    "variants": {
        "adam": {},
        "wild": {"optimizer": "sgd", "lr": 100},
        "lbfgs": {"optimizer": "lbfgs"},
        "muon": {"optimizer": "torch.optim.Muon"},
        "rmsprop": {"optimizer": "torch.optim.RMSprop"},
    },
}


def bump(**changes):
    return lp.RadialBump(**{"n": 40, "batch_size": 20, **changes})


class Validations(Callback):
    def __init__(self):
        self.steps = []

    def on_validation_end(self, trainer, module):
        self.steps.append(trainer.global_step)


@pytest.mark.filterwarnings("error")
def test_a_trainer_with_all_its_defaults():
    module, trainer = lp.PerceptronModule(seeds=3), Trainer(max_steps=1234, accelerator="cpu")
    trainer.fit(module, lp.Convex1D())
    assert trainer.global_step == 1234
    assert module.steps.tolist() == [1234] * 3
    loaded = lp.PerceptronModule.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    pd.testing.assert_frame_equal(loaded.results(), module.results())
    assert trainer.callback_metrics["train_loss"] == module.results()["train_loss"].median()
    assert [type(layer).__name__ for layer in loaded.member(2)] == ["Linear", "ReLU", "Linear"]


def test_validation_checkpoints_and_logs_count_updates():
    seen, logger = Validations(), CSVLogger(".")
    saver = ModelCheckpoint("saved", "{step}", every_n_train_steps=70, save_top_k=-1)
    options = {"val_check_interval": 90, "log_every_n_steps": 100, "enable_checkpointing": True}
    fit(population(), lp.Convex1D(), 300, callbacks=[seen, saver], logger=logger, **options)
    assert seen.steps == [90, 180, 270]
    assert {p.stem for p in Path("saved").iterdir()} == {f"step={s}" for s in (70, 140, 210, 280)}
    logged = pd.read_csv(Path(logger.log_dir, "metrics.csv"))
    assert logged.dropna(subset="val_loss")["step"].tolist() == [90, 180, 270, 300]
    assert logged.dropna(subset="train_loss")["step"].tolist() == [100, 200, 300]
    middle = lp.PerceptronModule.load_from_checkpoint("saved/step=140.ckpt")
    direct = fit(population(), lp.Convex1D(), 140)
    assert torch.equal(middle.weights, direct.weights)
    assert middle.results(lp.Convex1D())["seminorm"][0] == direct.results()["seminorm"][0]


@pytest.mark.parametrize("monitor", ["val_loss", "train_loss"])
def test_early_stopping(monitor):
    stopper = EarlyStopping(monitor, stopping_threshold=1e-4, patience=99)
    module = fit(population(), lp.Convex1D(), 10**6, callbacks=[stopper], val_check_interval=200)
    (row,) = module.results().itertuples()
    assert row.step % 200 == 0
    assert row.step < 10**4
    assert getattr(row, monitor) < 1e-4


def test_checkpoints_by_the_clock():
    saver = ModelCheckpoint("saved", train_time_interval=timedelta(0), save_top_k=-1)
    fit(population(), lp.Convex1D(), 100, callbacks=[saver], enable_checkpointing=True)
    assert len(list(Path("saved").iterdir())) > 1


def test_validate_test_and_predict():
    data, trainer = bump(noise=0.1), Trainer(**QUIET)
    module = fit(population(seeds=3, precision="float32"), data, 20)

    def losses(sample):
        outputs = [module.member(i).double()(torch.tensor(sample.x))[:, 0] for i in range(3)]
        return ((torch.stack(outputs).detach().numpy() - sample.y) ** 2).mean(1) / 2

    assert trainer.validate(module, data)[0]["val_loss"] == pytest.approx(
        np.median(losses(data.val))
    )
    assert trainer.test(module, data)[0]["test_loss"] == pytest.approx(np.median(losses(data.test)))
    np.testing.assert_allclose(module.results()["test_loss"], losses(data.test), rtol=1e-12)
    np.testing.assert_allclose(module.results()["train_loss"], losses(data.train), rtol=1e-12)
    (outputs,) = trainer.predict(module, data)
    np.testing.assert_allclose(
        ((outputs.numpy() - data.test.y) ** 2).mean(1) / 2, losses(data.test)
    )


@pytest.mark.parametrize("extra", [{}, {"parametrization": "mean_field"}, {"precision": "float32"}])
def test_a_resumed_run_equals_the_uninterrupted_one(extra):
    def run(name, *stops):
        for steps in stops:
            folder = lp.RunFolder(name)
            callbacks = [lp.LossMonitor(every=10), lp.SeminormMonitor(every=10), folder]
            module = fit(
                population(**MIXED, **extra), bump(), steps, folder.checkpoint, callbacks=callbacks
            )
        return module

    whole, pieces = run("whole", 60), run("pieces", 20, 50, 60, 60)
    assert torch.equal(whole.weights, pieces.weights)
    assert Path("whole/results.csv").read_text() == Path("pieces/results.csv").read_text()
    histories = [read_csv(f"{name}/history.csv") for name in ("whole", "pieces")]
    columns = ["step", "member", "status", "train_loss", "seminorm"]
    pd.testing.assert_frame_equal(histories[0][columns], histories[1][columns], check_exact=True)
    assert histories[0]["step"].unique().tolist() == list(range(0, 61, 10))


@pytest.mark.parametrize(
    "schedule",
    [
        {"schedule": "cosine"},
        {"schedule": "cosine", "horizon": 40},
        {"schedule": "step", "milestones": [40], "gamma": 0},
    ],
)
def test_a_run_is_not_continued_where_its_schedule_has_ended(schedule):
    folder = lp.RunFolder("run")
    fit(population(**schedule), bump(), 30, callbacks=[folder])
    with pytest.raises(lp.PerceptraError, match=r"lr to 0 by update [34]0"):
        fit(population(**schedule), bump(), 50, folder.checkpoint)
    steps = 30 if len(schedule) == 1 else 40
    later = fit(population(**schedule), bump(), steps, folder.checkpoint)
    assert torch.equal(later.weights, fit(population(**schedule), bump(), steps).weights)


@pytest.mark.parametrize(
    ("model", "data", "steps", "cause"),
    [
        ({"lr": 0.5}, {}, 20, "lr = None"),
        ({"seeds": 2}, {}, 20, "seeds"),
        ({}, {"seed": 1}, 20, "train sample"),
        ({}, {"noise": 1e-6}, 20, "train sample"),
        ({}, {"n_test": 7}, 20, "test sample"),
        ({}, {"batch_size": 3}, 20, "batch_size"),
        ({}, {"sampling": "shuffle"}, 20, "sampling"),
        ({}, {"dim": 5}, 20, "train sample"),
        ({}, {}, 5, "raise max_steps"),
    ],
)
def test_a_changed_setting_is_refused(model, data, steps, cause):
    folder = lp.RunFolder("run")
    fit(population(), bump(), 10, callbacks=[folder])
    before = {path: path.read_bytes() for path in folder.path.glob("[!.]*")}
    with pytest.raises(lp.PerceptraError, match=cause):
        fit(population(**model), bump(**data), steps, folder.checkpoint, callbacks=[folder])
    with pytest.raises(lp.PerceptraError, match="holds a run already"):
        fit(population(), bump(), 20, callbacks=[folder])
    assert before == {path: path.read_bytes() for path in folder.path.glob("[!.]*")}


def test_loading_a_checkpoint_imports_nothing_that_it_names(monkeypatch):
    Path("my_rules.py").write_text("def half(g, lr):\n    return lr * g / 2\n")
    monkeypatch.syspath_prepend(".")
    module = population(optimizer="my_rules.half", gain=np.float32(0.5), seeds=np.arange(2))
    fit(module, bump(), 3, callbacks=[lp.RunFolder("run")])
    del sys.modules["my_rules"]
    torch.load("run/last.ckpt", weights_only=True)
    loaded = lp.PerceptronModule.load_from_checkpoint(
        io.BytesIO(Path("run/last.ckpt").read_bytes())
    )
    Trainer(**QUIET).test(loaded, bump(), ckpt_path="run/last.ckpt")
    assert loaded.results()["optimizer"][0] == "my_rules.half"
    assert "my_rules" not in sys.modules


@pytest.mark.parametrize(
    "options",
    [
        {"limit_train_batches": 5},
        {"limit_val_batches": 0.5},
        {"overfit_batches": 1},
        {"accumulate_grad_batches": 2},
        {"reload_dataloaders_every_n_epochs": 1},
        {"detect_anomaly": True},
        {"val_check_interval": 0},
        {"precision": "bf16-true"},
    ],
)
def test_trainer_settings_that_would_be_ignored(options):
    with pytest.raises(lp.PerceptraError, match=next(iter(options))):
        Trainer(**{"max_steps": 9, **QUIET, **options}).fit(population(), bump())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"width": 0}, "width is 0: give a whole number"),
        ({"width": 2.5}, "width is 2.5: give a whole number"),
        ({"width": 10**9, "seeds": 1000}, "The population would need .* GiB"),
        ({"lr": float("nan")}, "lr is nan: give a finite number > 0"),
        ({"lr": -1}, "lr is -1: give a finite number > 0"),
        ({"weight_decay": float("inf")}, "weight_decay is inf"),
        ({"gain": 1e200}, "initial loss overflows: lower gain"),
        ({"betas": [0.9]}, "betas .* give two numbers"),
        ({"momentum": 1}, r"momentum is 1: give a number in \[0, 1\)"),
        ({"seeds": []}, "at least one seed"),
        ({"seeds": [1, 1]}, "each only once"),
        ({"seeds": 10**6, "grid": {"lr": [1, 2]}}, "2 groups, and the limit for these seeds is 1"),
        ({"grid": {"lr": []}}, r"axis lr is \[\]: list at least one value"),
        ({"grid": {"lr": 0.1}}, "axis lr is 0.1: list"),
        ({"grid": {"width": [1, 2]}}, "width cannot differ .* `train`"),
        ({"grid": {"lr": [1]}, "variants": {"a": {"lr": 2}}}, "both set lr"),
        ({"optimizer": "adamm"}, "Did you mean 'adam'"),
        ({"optimizer": "torch.optim.Nothing"}, "Cannot import the optimizer"),
        ({"optimizer": "torch.optim.SGD", "options": {"nesterof": 1}}, "Did you mean 'nesterov'"),
        ({"optimizer": "sgd", "momentum": 0.9}, "momentum is set but would be ignored"),
        ({"options": {"beta": 1}}, "adam has no options"),
        ({"schedule": "step"}, "has no milestones"),
        ({"milestones": [5]}, "milestones is set but would be ignored"),
        ({"init": "representation"}, "Convex1D has no representation"),
        ({"freeze": [3]}, "frozen layer is 3"),
    ],
)
def test_bad_settings_get_one_line_with_their_cause(settings, cause):
    with pytest.raises(lp.PerceptraError, match=cause) as caught:
        fit(population(**settings), lp.Convex1D(), 1)
    assert "\n" not in str(caught.value)


def test_fast_dev_run():
    module = population()
    Trainer(fast_dev_run=True, **QUIET).fit(module, bump())
    assert module.steps.tolist() == [1]


@pytest.mark.filterwarnings("ignore:.*does not have many workers")
def test_another_module_gets_ordinary_batches():
    shapes = []

    class Plain(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)

        def training_step(self, batch):
            shapes.append((*batch[0].shape, *batch[1].shape))
            return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    Trainer(max_epochs=1, limit_val_batches=0, **QUIET).fit(Plain(), bump(batch_size=25))
    assert shapes == [(25, 3, 25, 1), (15, 3, 15, 1)]
