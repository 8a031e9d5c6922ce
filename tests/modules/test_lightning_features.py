"""A Lightning user's loaders, epochs and callbacks, held to a stock LightningModule."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning import callbacks as stock
from pytorch_lightning.loggers import CSVLogger
from reference import QUIET, fit, population
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, Dataset, TensorDataset

import lightning_perceptra as lp

pytestmark = pytest.mark.filterwarnings("ignore:.*(many workers|batches .* smaller|not set)")
X = torch.tensor(np.random.default_rng(0).normal(size=(30, 2)))
Y = X[:, 0].abs() + 0.5 * torch.tensor(np.random.default_rng(1).normal(size=30))
TRAIN, VAL = TensorDataset(X[:22], Y[:22]), TensorDataset(X[22:], Y[22:])
SGD = {"width": 12, "optimizer": "sgd", "lr": 0.2}


class Plain(LightningModule):
    """What a user would write, from the same start."""

    def __init__(self):
        super().__init__()
        self.net = lp.train(X, Y, steps=0, **SGD).member(0)

    def loss(self, batch):
        return ((self.net(batch[0])[:, 0] - batch[1]) ** 2).mean() / 2

    def training_step(self, batch):
        return self.loss(batch)

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), SGD["lr"])


class Diary(Callback):
    def __init__(self):
        self.entries = []

    def note(self, what, trainer, *more):
        self.entries.append((what, trainer.current_epoch, trainer.global_step, *more))

    def on_train_batch_start(self, trainer, module, batch, index):
        self.note("start", trainer, index)

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.note("end", trainer, index, round(float(outputs["loss"]), 9))

    def on_train_epoch_start(self, trainer, module):
        self.note("epoch", trainer)

    def on_train_epoch_end(self, trainer, module):
        self.note("epoch end", trainer)

    def on_validation_end(self, trainer, module):
        self.note("validation", trainer, round(float(trainer.callback_metrics["val_loss"]), 5))


def both(callbacks=list, **options):
    """Fit a population of one and the plain module, check their weights, and give the Trainers."""
    trainers, modules = [], [population(**SGD), Plain()]
    for index, module in enumerate(modules):
        own = {"callbacks": callbacks(), "default_root_dir": str(index)}
        trainers.append(Trainer(**QUIET | options | own))
        trainers[-1].fit(module, DataLoader(TRAIN, 5), DataLoader(VAL, 8))
    torch.testing.assert_close(modules[0](X)[0], modules[1].net(X)[:, 0].detach())
    assert len({(trainer.global_step, trainer.current_epoch) for trainer in trainers}) == 1
    return trainers


@pytest.mark.parametrize(
    "options",
    [
        {"max_epochs": 3},
        {"max_epochs": 7, "check_val_every_n_epoch": 3},
        {"max_epochs": 4, "val_check_interval": 0.5},
        {"max_epochs": 9, "max_steps": 15},
        {"max_steps": 15, "val_check_interval": 4, "check_val_every_n_epoch": None},
        {"max_epochs": 3, "gradient_clip_val": 0.3},
        {"max_epochs": 3, "gradient_clip_val": 0.05, "gradient_clip_algorithm": "value"},
    ],
)
def test_a_callback_sees_what_it_would_in_stock_lightning(options):
    ours, theirs = both(lambda: [Diary()], **options)
    assert ours.callbacks[0].entries == theirs.callbacks[0].entries
    assert ours.gradient_clip_val == theirs.gradient_clip_val
    both(**options)  # and with nobody looking, when the chunks are long


@pytest.mark.parametrize("options", [{}, {"min_epochs": 25}, {"check_val_every_n_epoch": 2}])
def test_early_stopping_and_checkpoints_with_their_defaults(options):
    def callbacks():
        return [stock.EarlyStopping("val_loss"), stock.ModelCheckpoint(monitor="val_loss")]

    trainers = both(callbacks, max_epochs=200, enable_checkpointing=True, **options)
    ours, theirs = (trainer.checkpoint_callback for trainer in trainers)
    assert trainers[0].current_epoch < 200
    assert Path(ours.best_model_path).name == Path(theirs.best_model_path).name
    best = lp.PerceptronModule.load_from_checkpoint(ours.best_model_path)
    assert best.losses(*VAL.tensors)[0] == pytest.approx(float(ours.best_model_score), rel=1e-12)


@pytest.mark.parametrize("key", ["objective", "seminorm/q90/all", "val_loss", "offset"])
def test_a_watched_key_is_measured_when_it_is_read(key):
    class Saver(stock.ModelCheckpoint):
        def _save_topk_checkpoint(self, trainer, candidates):
            module = trainer.lightning_module
            column = module.results().assign(val_loss=module.losses(*data.val))[key.split("/")[0]]
            seen.append((float(candidates[key]), column.quantile(0.9 if "/" in key else 0.5)))

    data, seen = lp.Convex1D(batch_size=4), []
    callbacks = [lp.FunctionMonitor(lambda net: net.c, "offset"), *lp.default_monitors()]
    module = population(width=9, seeds=3, weight_decay=0.01)
    saver = Saver("saved", monitor=key, every_n_train_steps=70)
    fit(module, data, 300, callbacks=[*callbacks, saver], enable_checkpointing=True)
    assert len(set(seen)) == 4
    np.testing.assert_allclose(*zip(*seen, strict=True), rtol=1e-12)
    assert module.history_table()["step"].unique().tolist() == [0, 100, 200, 300]


def test_early_stopping_needs_no_validation_sample_and_refuses_a_missing_key():
    data = lp.Table(x=X, y=Y)
    stopper = stock.EarlyStopping("train_loss", stopping_threshold=0.15, patience=999)
    module = fit(population(), data, 10**6, callbacks=[stopper], val_check_interval=50)
    assert module.results()["train_loss"][0] < 0.15 and module.progress.updates % 50 == 0
    with pytest.raises(lp.PerceptraError, match="needs a validation sample"):
        fit(population(), data, 9, callbacks=[stock.EarlyStopping("val_loss")])


def test_learning_rates_are_logged_by_group():
    module = population(schedule="cosine", grid={"lr": [0.01, 0.02]})
    monitor, logger = stock.LearningRateMonitor(log_momentum=True), CSVLogger(".")
    fit(module, lp.Convex1D(), 100, callbacks=[monitor], logger=logger, log_every_n_steps=20)
    logged = pd.read_csv(Path(logger.log_dir, "metrics.csv")).dropna(subset="lr-Rates/lr=0.02")
    assert logged["step"].tolist() == [0, 19, 39, 59, 79, 99]
    expected = 0.01 * (1 + np.cos(np.pi * logged["step"] / 100))
    np.testing.assert_allclose(logged["lr-Rates/lr=0.02"], expected)
    assert set(logged["lr-Rates/lr=0.01-momentum"]) == {0.9}


def test_a_csv_log_survives_a_resume_a_refusal_and_a_new_fit():
    def train(steps, out, **settings):
        lp.train(X, Y, steps=steps, out=out, logger=CSVLogger("logs", "", 0), width=4, **settings)
        return pd.read_csv("logs/version_0/metrics.csv").dropna(subset="seminorm")["step"].tolist()

    assert train(150, "run") == [0, 100, 150]
    with pytest.raises(lp.PerceptraError, match="lr"):
        train(300, "run", lr=0.5)
    assert train(300, "run") == [0, 100, 150, 200, 300]
    assert train(7, "other") == [0, 7]
    assert pd.read_csv("logs/version_0/metrics-2.csv")["step"].max() == 300


class Items(Dataset):
    def __init__(self, item=lambda i: (X[i].float().numpy(), float(Y[i]))):
        self.item = item

    def __len__(self):
        return 22

    def __getitem__(self, index):
        return self.item(index)


class Own(LightningDataModule):
    def __init__(self, folder=Path("data")):
        super().__init__()
        self.save_hyperparameters()

    def setup(self, stage):
        self.rows = Items(lambda i: (X[i], Y[i, None]))

    def train_dataloader(self):
        return DataLoader(self.rows, 5, shuffle=True)

    def val_dataloader(self):
        return DataLoader(VAL, 3)

    def test_dataloader(self):
        return DataLoader(VAL, 5)


def test_own_data_equal_a_table_with_their_batches_and_resume_in_mid_epoch():
    def weights(data, **options):
        return lp.train(data, seeds=2, **SGD | options).module.weights

    table = lp.Table(x=X[:22], y=Y[:22], batch_size=5, sampling="shuffle")
    expected, subset = weights(table, steps=15), torch_data.SubsetRandomSampler(range(22))
    for data in (
        Own(),
        DataLoader(TRAIN, 5, True),
        DataLoader(TensorDataset(X, Y), 5, None, subset),
    ):
        assert torch.equal(weights(data, max_epochs=3), expected)
    assert torch.equal(weights(TRAIN, batch_size=5, steps=15), expected)
    assert not torch.equal(weights(DataLoader(TRAIN, 5), steps=15), expected)
    torch.testing.assert_close(
        weights(Items(), steps=9), weights(TRAIN, steps=9), rtol=0, atol=1e-6
    )
    weights(Own(), steps=7, out="run")
    run = lp.train(Own(), seeds=2, max_epochs=3, out="run", **SGD)
    assert torch.equal(run.module.weights, expected)
    assert run.history.dropna(subset="val_loss")["step"].unique().tolist() == [5, 7, 10, 15]
    (tested,) = Trainer(**QUIET).test(run.module, Own(), verbose=False)
    assert tested["test_loss"] == pytest.approx(run.results["val_loss"].median())


class Stream(torch_data.IterableDataset):
    def __iter__(self):
        return iter(TRAIN)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (DataLoader(TRAIN, 5, drop_last=True), "drop_last"),
        (DataLoader(TRAIN, 5, sampler=torch_data.WeightedRandomSampler([1] * 22, 9)), "sampler"),
        (DataLoader(TRAIN, batch_sampler=[[0, 1], [2]]), "sampler"),
        (DataLoader(Items(lambda i: (X[i] + torch.rand(2), Y[i])), 5), "random transforms"),
        (DataLoader(Items(lambda i: {"x": X[i], "y": Y[i]}), 5), "not pairs"),
        (DataLoader(TensorDataset(X, X), 5), "give x as"),
        (DataLoader(TensorDataset(X[:, None], Y), 5), "shape"),
        (DataLoader(Stream(), 5), "with a length"),
        ([DataLoader(TRAIN), DataLoader(VAL)], "one DataLoader"),
    ],
)
def test_a_loader_that_cannot_be_followed_is_refused(data, cause):
    with pytest.raises(lp.PerceptraError, match=cause):
        fit(population(), data, 5)


@pytest.mark.parametrize(
    "name",
    [
        *("configure_optimizers", "optimizer_step", "backward", "on_after_backward", "forward"),
        *("training_step", "validation_step", "setup", "configure_callbacks", "losses"),
        *("on_save_checkpoint", "on_after_batch_transfer", "configure_gradient_clipping"),
    ],
)
def test_an_override_that_would_be_ignored_is_refused(name):
    module = type("Mine", (lp.PerceptronModule,), {name: lambda *_, **__: None})()
    with pytest.raises(lp.PerceptraError, match=f"Mine.{name}"):
        fit(module, lp.Convex1D(), 5)
    assert not module.progress.updates


def test_hooks_and_callbacks_that_would_be_ignored_are_refused():
    hooked, frozen, extended = population(), population(), population()
    hooked.weights.register_hook(lambda gradient: 2 * gradient)
    frozen.freeze()
    extended.scale = torch.nn.Parameter(torch.ones(()))
    for module, callback, cause in [
        (hooked, Callback(), "gradient hook"),
        (frozen, Callback(), "frozen"),
        (extended, Callback(), "scale"),
        (population(), stock.LambdaCallback(on_before_optimizer_step=print), "optimizer_step"),
        (population(), stock.StochasticWeightAveraging(0.1), "StochasticWeightAveraging"),
    ]:
        with pytest.raises(lp.PerceptraError, match=cause):
            fit(module, lp.Convex1D(), 5, callbacks=[callback])


def clamp(module):
    module.weights.data = module.weights.data.clamp(-0.2, 0.2)


class Clamped(lp.PerceptronModule):
    def training_step(self, batch, batch_idx):
        self.calls = getattr(self, "calls", 0) + 1
        return super().training_step(batch, batch_idx)

    def on_train_batch_end(self, *_):
        clamp(self)


def test_an_edit_after_every_update_is_trained_on_and_recorded():
    network, data = Plain().net, lp.Table(x=X, y=Y)
    optimizer, norms = torch.optim.SGD(network.parameters(), SGD["lr"]), []
    for _ in range(6):
        optimizer.zero_grad()
        (((network(X)[:, 0] - Y) ** 2).mean() / 2).backward()
        optimizer.step()
        for p in network.parameters():
            p.data.clamp_(-0.2, 0.2)
        norms.append(sum(float((layer.weight.data**2).sum()) for layer in network[::2]) / 2)
    editor = stock.LambdaCallback(on_train_batch_end=lambda _, module, *__: clamp(module))
    for module, callbacks in ((population(**SGD), [editor]), (own := Clamped(**SGD), [])):
        fit(module, data, 6, callbacks=[lp.WeightNormMonitor(every=1), *callbacks])
        np.testing.assert_allclose(module.history_table()["weight_norm"][1:], norms)
    assert own.calls == 6


@pytest.mark.parametrize("hook", ["on_validation_end", "on_train_end", "on_fit_end", "teardown"])
def test_results_describe_the_weights_whenever_they_were_edited(hook):
    editor = stock.LambdaCallback(**{hook: lambda _, module, *__, **___: clamp(module)})
    data, callbacks = lp.Convex1D(), [editor, lp.RunFolder("run"), lp.PiecesMonitor()]
    module = fit(population(width=9), data, 20, callbacks=callbacks)
    saved = lp.PerceptronModule.load_from_checkpoint("run/last.ckpt")
    for own in (module, saved):
        (row,) = own.results().itertuples()
        losses = [own.losses(*sample)[0] for sample in (data.train, data.val, data.test)]
        assert [row.train_loss, row.val_loss, row.test_loss] == pytest.approx(losses)
        assert row.weight_norm == pytest.approx(own.networks(0).weight_norm()) and row.pieces
    saved.weights.data *= 2
    with pytest.raises(lp.PerceptraError, match=r"results\(data\)"):
        saved.results()
    assert saved.results(data)["weight_norm"][0] == pytest.approx(4 * row.weight_norm)


def test_a_callback_that_says_when_is_not_called_at_every_update():
    class Sparse(Diary):
        def next_stop(self, updates):
            return (updates // 700 + 1) * 700

    fit(population(width=4), lp.Convex1D(), 2000, callbacks=[sparse := Sparse()])
    ends = [entry[2] for entry in sparse.entries if entry[0] == "end"]
    assert {700, 1400, 2000} <= set(ends) and len(ends) < 20


def test_a_module_can_be_copied_and_its_trainer_used_again():
    copies = []
    keep = stock.LambdaCallback(on_train_end=lambda _, module: copies.append(copy.deepcopy(module)))
    trainer, module = Trainer(max_steps=9, callbacks=[keep], **QUIET), population(width=4)
    trainer.fit(module, lp.Convex1D())
    assert trainer.callbacks == [keep]
    trainer.callbacks = []
    for other in (*copies, pickle.loads(pickle.dumps(module))):
        assert other.results()["seminorm"].equals(module.results()["seminorm"])


def test_a_progress_bar_reaches_the_end_of_each_epoch():
    class Shown(lp.Monitor):
        section, seen = "Loss", []

        def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
            self.seen.append((batch_idx + 1, trainer.global_step))

        def on_train_epoch_end(self, trainer, module):
            assert self.seen[-1][0] == trainer.num_training_batches == 5

    data = lp.Convex1D(n=30, batch_size=7)
    callbacks = [Shown(), stock.LambdaCallback(on_train_epoch_start=lambda *_: None)]
    fit(lp.PerceptronModule(width=4), data, -1, max_epochs=3, callbacks=callbacks)
    assert [shown for shown, _ in Shown.seen] == [(step - 1) % 5 + 1 for _, step in Shown.seen]
    assert len(Shown.seen) < 15
