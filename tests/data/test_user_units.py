"""With `standardize`, everything that a user or their function is handed is in their own units."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import LightningModule, Trainer
from reference import QUIET

import lightning_perceptra as lp
from lightning_perceptra.networks.initializers import data_dependent
from lightning_perceptra.theory import neurons, norms, spheres

rng = np.random.default_rng(0)
X = rng.normal([50, -3], [10, 0.1], (40, 2))
Y = np.abs(X[:, 0] - 50) / 10 + 0.3 * rng.normal(size=40)
SETTINGS = {"steps": 30, "width": 6, "lr": 0.01, "standardize": True, "holdout": 0.25}


def compute_loss(outputs, y):
    return np.mean((np.asarray(outputs).ravel() - y) ** 2) / 2


def test_samples_and_loaders_hold_the_rows_as_given():
    run = lp.train(X, Y, **SETTINGS)
    train, test = run.data.train, run.data.test
    assert sorted(map(tuple, np.vstack([train.x, test.x]))) == sorted(map(tuple, X))
    batch = next(iter(run.data.test_dataloader()))[0]
    np.testing.assert_array_equal(batch, test.x)
    for outputs in (
        run.module(batch),
        run.member(0)(torch.tensor(test.x)).detach(),
        run.export(member=0)(batch).detach(),
        run.predict(np.concatenate([test.x, train.x]))[0, : len(test.y)],
        run.predict(pd.DataFrame(test.x)),
        run.predict(test.x.tolist()),
    ):
        assert compute_loss(outputs, test.y) == pytest.approx(run.results.test_loss[0], rel=1e-9)


@pytest.mark.parametrize("resample", [False, True])
def test_metrics_get_raw_inputs_and_networks_that_take_them(resample):
    def measure_loss(net, x, y):
        return {"function_loss": compute_loss(net(x), y), "mean_input": x[:, 0].mean()}

    class LossMetric(lp.NetworkMetric):
        def measure(self, networks):
            return {"metric_loss": ((networks(self.x) - self.y) ** 2).mean(-1) / 2}

    class LossMetricMonitor(lp.Monitor):
        def metric(self, data):
            metric = LossMetric(data.train.x)
            metric.y = data.train.y
            return metric

    callbacks = [lp.FunctionMonitor(measure_loss), LossMetricMonitor()]
    run = lp.train(X, Y, seeds=2, resample=resample, callbacks=callbacks, **SETTINGS)
    results = run.results
    np.testing.assert_allclose(results.function_loss, results.train_loss)
    np.testing.assert_allclose(results.metric_loss, results.train_loss)
    expected = [run.data.for_seed(seed).train.x[:, 0].mean() for seed in range(2)]
    np.testing.assert_allclose(results.mean_input, expected)
    assert 40 < min(expected) < 60


def test_theory_functions_take_raw_points_and_agree_with_the_results():
    run = lp.train(X[:, 0], Y, seeds=2, callbacks=[lp.NeuronMonitor()], **SETTINGS)
    net, x, results = run.module.perceptra(), run.data.train.x, run.results
    np.testing.assert_allclose(norms.excess(net, x), results.excess)
    np.testing.assert_allclose(norms.dead_fraction(net, x), results.dead_fraction)
    np.testing.assert_allclose(norms.lipschitz_lower_bound(net, x), results.lipschitz_lower_bound)
    np.testing.assert_allclose(neurons.effective_neurons(net, x), results.effective_neurons)
    metric = lp.SeminormMetric(x)
    metric.update(net)
    np.testing.assert_allclose(metric.compute()["ball_seminorm"], results.ball_seminorm)
    np.testing.assert_allclose(lp.PiecewiseLinear.from_network(net[1])(x[:, 0]), net[1](x))
    np.testing.assert_allclose(spheres.radial_mean(net, [50])[:, 0], net([-50, 50]).mean(1))


@pytest.mark.parametrize("model", [{}, {"skip": True}, {"depth": 2}, {"resample": True}])
def test_folding_the_scaling_keeps_the_function_and_can_be_undone(model):
    networks = lp.train(X, Y, seeds=2, **model, **SETTINGS).networks
    folded = networks.fold_scaling()
    assert folded.inputs is None
    np.testing.assert_allclose(folded(X), networks(X), atol=1e-12)
    restored = folded.unfold_scaling(networks.inputs)
    for actual, expected in zip(restored.biases, networks.biases, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_an_initializer_that_reads_the_data_works_in_its_units():
    def place_kinks(sizes, data):
        kinks = data.train.x[: sizes[1], 0]
        return [(np.ones((sizes[1], 1)), -kinks), (np.ones((1, sizes[1])), np.zeros(1))]

    run = lp.train(X[:, 0], Y, **SETTINGS | {"steps": 0, "init": place_kinks})
    expected = np.maximum(X[:, :1] - run.data.train.x[:6, 0], 0).sum(1)
    np.testing.assert_allclose(run.predict(X[:, 0])[0], expected, atol=1e-11)


def test_data_dependent_init_is_that_of_the_standardized_inputs():
    settings = {"steps": 0, "width": 6, "init": data_dependent}
    scaled = lp.train(X, Y, standardize=True, **settings).module.weights
    expected = lp.train(lp.standardize(X)[0], Y, **settings).module.weights
    torch.testing.assert_close(scaled, expected, rtol=1e-10, atol=1e-10)


def test_a_tables_loaders_keep_its_scaling_for_a_population():
    table = lp.Table(x=X, y=Y, standardize=True)
    modules = [lp.PerceptronModule(width=4) for _ in range(2)]
    for module, data in zip(modules, (table, table.train_dataloader()), strict=True):
        Trainer(max_steps=5, **QUIET).fit(module, data)
    torch.testing.assert_close(modules[0](X), modules[1](X))


def test_another_lightning_module_gets_standardized_batches():
    class Recorder(LightningModule):
        def test_step(self, batch, batch_index):
            self.batch = batch

    table = lp.Table(x=X, y=Y, standardize=True, holdout=0.25)
    Trainer(**QUIET).test(module := Recorder(), table, verbose=False)
    expected = (table.test.x - table.train.x.mean(0)) / table.train.x.std(0)
    assert module.batch[0].dtype == module.batch[1].dtype == torch.float32
    np.testing.assert_allclose(module.batch[0], expected, atol=1e-6)


def test_the_figure_of_the_fit_is_in_raw_units():
    run = lp.train(X[:, 0], Y, **SETTINGS)
    curve, points = run.plot("fit")["fit"].axes[0].collections
    assert set(points.get_offsets()[:, 0]) == set(run.data.train.x[:, 0])
    x, outputs = curve.get_segments()[0].T
    np.testing.assert_allclose(outputs, run.predict(x)[0], atol=1e-10)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, "float32 text"])
def test_a_column_that_is_constant_up_to_rounding_has_scale_one(dtype):
    amounts = np.random.default_rng(0).uniform(size=(60, 7))
    amounts = amounts.astype(np.float64 if dtype is np.float64 else np.float32)
    total = (amounts / amounts.sum(1, keepdims=True)).sum(1)
    column = np.array([float(str(v)) for v in total]) if isinstance(dtype, str) else total
    z, _, scale = lp.standardize(column[:, None])
    assert np.ptp(column) > 0 and scale.tolist() == [1] and np.abs(z).max() < 1e-6


@pytest.mark.parametrize(
    "column",
    [1.7e12 + np.arange(5), 1.6e7 + np.arange(5), 1.7e9 + np.arange(5) / 4, 1e-30 * np.arange(5)],
)
def test_a_small_but_real_variation_is_standardized(column):
    assert lp.standardize(column[:, None])[0].std() == pytest.approx(1)


@pytest.mark.parametrize("data", [lp.Table(x=X, y=Y, holdout=0.25), lp.TeacherStudent(n=8)])
def test_samples_are_read_only_also_in_copies(data):
    samples = data.get_samples()
    for other in (data, copy.deepcopy(data), pickle.loads(pickle.dumps(data, protocol=4))):
        for name in ("train", "test"):
            for array, expected in zip(getattr(other, name), samples[name], strict=True):
                np.testing.assert_array_equal(array, expected)
                with pytest.raises(ValueError, match="read-only"):
                    array += 1
