"""Sharpness, the tangent kernel and effective neurons, against autograd and closed forms."""

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback
from small_models import LOSSES, draw_small_model

import lightning_perceptra as lp
from lightning_perceptra.networks import derivatives
from lightning_perceptra.theory.lanczos import largest_eigenvalues
from lightning_perceptra.theory.neurons import effective_neurons

QUICK = {"backend": "batched", "optimizer": "sgd"}  # it compiles nothing


def as_function(member, settings):
    """f(θ, x) in the parameters that train, and those."""
    named, depth, width = dict(member.named_parameters()), settings["depth"], settings["width"]
    scales = {}
    for name in named:
        outer = f"{2 * depth}." in name
        if "skip" in name or settings["freeze"] != ("outer" if outer else "hidden"):
            scales[name] = 1.0
            if (
                "parametrization" in settings
                and "skip" not in name
                and not (outer and "bias" in name)
            ):
                scales[name] = width**0.5 if "relu" in settings["activation"] else width**outer

    def f(theta, x):
        parts = theta.split([named[name].numel() for name in scales])
        own = {n: p.view_as(named[n]) / scales[n] for n, p in zip(scales, parts, strict=True)}
        return torch.func.functional_call(member, own, torch.tensor(x))[:, 0]

    return f, torch.cat([named[name].detach().ravel() * s for name, s in scales.items()])


def jacobian(f, theta, x):
    return torch.autograd.functional.jacobian(lambda t: f(t, x), theta).numpy()


@pytest.mark.parametrize("seed", range(18))
def test_sharpness_and_distances_agree_with_autograd(seed):
    x, y, settings = draw_small_model(seed)
    monitors = [lp.SharpnessMonitor(), lp.TangentKernelMonitor()]
    run = lp.train(x, y, steps=20, lr=0.05, seeds=2, callbacks=monitors, **QUICK, **settings)
    _, start = as_function(
        lp.train(x, y, steps=0, seeds=2, **QUICK, **settings).member(1), settings
    )
    f, theta = as_function(run.member(1), settings)
    loss, row = LOSSES[settings["loss"]], run.results.iloc[1]
    hessian = torch.autograd.functional.hessian(
        lambda t: loss(f(t, x), torch.tensor(y)).mean(), theta
    )
    top = float(torch.linalg.eigvalsh(hessian)[-1])
    assert row["sharpness"] == pytest.approx(top, rel=1e-8, abs=1e-14)
    assert row["weight_distance"] == pytest.approx(float((theta - start).norm() / start.norm()))
    now, then = (j @ j.T for j in (jacobian(f, theta, x), jacobian(f, start, x)))
    moved = np.linalg.norm(now - then) / np.linalg.norm(then)
    assert row["kernel_distance"] == pytest.approx(moved, abs=1e-12)


def test_sharpness_is_the_same_in_blocks_and_without_neighbours(monkeypatch):
    data, settings = lp.TeacherStudent(3, n=150), {"width": 8, "activation": "tanh", **QUICK}

    def sharpness(seeds):
        run = lp.train(data, steps=0, seeds=seeds, callbacks=[lp.SharpnessMonitor()], **settings)
        return run.results["sharpness"].iloc[-1]

    alone = sharpness([3])
    assert sharpness([0, 1, 2, 3]) == alone
    monkeypatch.setattr(derivatives, "_BLOCK", 1)
    monkeypatch.setattr(derivatives, "_KEPT", 1)
    assert sharpness([3]) == pytest.approx(alone, rel=1e-12)


def test_the_logistic_loss_has_its_curvature_where_the_output_is_exactly_zero():
    x, y = np.array([[1.0], [-2.0]]), np.array([1.0, -1.0])
    options = {"loss": "logistic", "gain": 0, "width": 2, "callbacks": [lp.SharpnessMonitor()]}
    assert lp.train(x, y, steps=0, **options, **QUICK).results["sharpness"][0] == pytest.approx(
        0.25
    )


def test_gradient_descent_on_a_quadratic_diverges_just_past_two_over_the_sharpness():
    data, settings = lp.Convex1D(), {"freeze": "hidden", "width": 10, **QUICK}
    top = lp.train(data, steps=0, callbacks=[lp.SharpnessMonitor()], **settings).results[
        "sharpness"
    ]
    run = lp.train(data, steps=1000, grid={"lr": [1.98 / top[0], 2.02 / top[0]]}, **settings)
    assert run.results["status"].tolist() == ["ok", "diverged"]


def test_lanczos_finds_the_largest_and_not_the_largest_in_size():
    rng = np.random.default_rng(0)
    spectra = np.array([-rng.random(300) - 1, np.r_[-50, 1 - 1e-4 * np.arange(299)], np.zeros(300)])
    spectra = np.vstack([spectra, np.full(300, np.nan)])
    found = largest_eigenvalues(lambda v: spectra * v, rng.normal(size=spectra.shape))
    np.testing.assert_allclose(found, spectra.max(1), 1e-8)


@pytest.mark.parametrize(("activation", "dim", "width"), [("relu", 1, 4), ("tanh", 3, 20)])
def test_the_lazy_prediction_is_the_least_change_that_fits(activation, dim, width):
    data = lp.TeacherStudent(dim, n=12, n_test=30)
    settings = {"activation": activation, "depth": 1, "width": width, "freeze": None}
    settings |= {"parametrization": "mean_field", "init": "normal", "skip": True, **QUICK}
    run = lp.train(data, steps=30, lr=0.1, callbacks=[lp.TangentKernelMonitor()], **settings)
    f, start = as_function(lp.train(data, steps=0, **settings).member(0), settings)
    (x, y), (new, labels) = data.train, data.test
    step = np.linalg.lstsq(jacobian(f, start, x), y - f(start, x).detach().numpy(), 1e-10)[0]
    lazy = f(start, new).detach().numpy() + jacobian(f, start, new) @ step
    np.testing.assert_allclose(run.lazy_predictions(new)[0], lazy, atol=1e-6)
    gap = np.sqrt(np.mean((run.predict(new)[0] - lazy) ** 2)) / lazy.std()
    assert run.results["lazy_gap"][0] == pytest.approx(gap, rel=1e-5)
    assert run.results["lazy_test_loss"][0] == pytest.approx(
        np.mean((lazy - labels) ** 2) / 2, 1e-5
    )


def test_training_a_linear_model_ends_at_the_lazy_prediction():
    data, monitor = lp.TeacherStudent(8, n=6), lp.TangentKernelMonitor()
    run = lp.train(data, steps=1500, lr=0.3, freeze="hidden", callbacks=[monitor], **QUICK)
    assert run.results["lazy_gap"][0] < 1e-6
    assert run.results["kernel_distance"][0] == 0


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"weight_decay": 0.1}, "no weight decay"),
        ({"loss": "huber"}, "the squared loss"),
        ({"activation": "tanh"}, "too close to singular"),
    ],
)
def test_no_lazy_prediction_is_given_for_another_problem_or_beyond_float64(settings, reason):
    run = lp.train(
        lp.Convex1D(), steps=1, callbacks=[lp.TangentKernelMonitor()], **QUICK, **settings
    )
    assert reason in run.module.withheld()["lazy_gap"]
    assert run.results.reindex(columns=["lazy_gap"]).isna().all(axis=None)
    with pytest.raises(lp.PerceptraError, match=reason):
        run.lazy_predictions([0.0])


def test_effective_neurons_counts_bundles_whatever_the_units():
    x = np.linspace(-2, 2, 9)
    w, b = np.array([1, 2, 4, -1, 1, 1, 1.0]), np.array([0, 0, 1e-3, 0, -5, 1, 1])
    a = np.array([0.5, 0.125, 0.0625, 1, 9, 3, -3])  # |x|, a dead neuron, and a pair that cancels
    assert effective_neurons(lp.Perceptron(w[:, None], b, a, 0), x) == pytest.approx(2)
    moved = lp.Perceptron(w[:, None] / 1000, b - 7 * w, a, 0)
    assert effective_neurons(moved, 1000 * x + 7000) == pytest.approx(2)
    assert effective_neurons(lp.Perceptron([[1], [-1]], [0, 0], [3, 1], 0), x) == pytest.approx(1.6)
    paired = lp.train(x, x, steps=0, init="paired", callbacks=[lp.NeuronMonitor()], **QUICK)
    assert paired.results["effective_neurons"][0] == 0


def monitors():
    return [lp.SnapshotMonitor(seeds=1, every=4), lp.TangentKernelMonitor(every=10)]


def test_snapshots_are_the_weights_at_their_updates_and_survive_resuming():
    x = np.linspace(100, 200, 9)
    options = {"seeds": 2, "grid": {"lr": [0.01, 30]}, "width": 5, "standardize": True, **QUICK}
    lp.train(x, np.sin(x), steps=8, callbacks=monitors(), out="run", **options)
    resumed = lp.train(x, np.sin(x), steps=18, callbacks=monitors(), out="run", **options)
    whole = lp.train(x, np.sin(x), steps=18, callbacks=monitors(), **options)
    assert resumed.results["kernel_distance"][0] == whole.results["kernel_distance"][0]
    assert whole.history["step"].unique().tolist() == [0, 10, 18]
    steps, networks = lp.PerceptronModule.load_from_checkpoint("run/last.ckpt").snapshots(0)
    assert steps.tolist() == [0, 4, 8, 12, 16, 18]
    np.testing.assert_allclose(
        networks(x)[3], lp.train(x, np.sin(x), steps=12, **options).predict(x)[0]
    )
    assert whole.snapshots(2).steps.max() < whole.results["step"][2] < 18
    with pytest.raises(lp.PerceptraError, match="Member 1 has no snapshots"):
        whole.snapshots(1)


def test_the_start_is_what_a_callback_made_of_it():
    class Halve(Callback):
        def on_train_start(self, trainer, module):
            module.weights.data /= 2

    run = lp.train(lp.Convex1D(), steps=1, callbacks=[*monitors(), Halve()], **QUICK)
    assert run.history["weight_distance"][0] == 0
    halved = lp.train(lp.Convex1D(), steps=0, gain=0.5, **QUICK).networks.weights[0][0]
    np.testing.assert_array_equal(run.snapshots(0).networks.weights[0][0], halved)


def test_what_cannot_be_kept_is_refused_before_training():
    lp.train(lp.Convex1D(), steps=2, out="run", **QUICK)
    with pytest.raises(lp.PerceptraError, match="if the run begins with it"):
        lp.train(lp.Convex1D(), steps=4, out="run", callbacks=monitors(), **QUICK)
    with pytest.raises(lp.PerceptraError, match="snapshots would pass"):
        lp.train(lp.Convex1D(), steps=10**9, callbacks=monitors(), **QUICK)


def test_a_metric_gets_the_settings_that_it_asks_for_and_keeps_its_defaults():
    def mine(lr, seed, step, settings, eps=3.0):
        return {"code": lr + 10 * seed + 100 * step, "own": eps, "wide": settings["width"]}

    monitor = lp.FunctionMonitor(mine)
    run = lp.train(
        lp.Convex1D(), steps=2, seeds=[5], grid={"lr": [1e-3, 2e-3]}, width=4, callbacks=[monitor]
    )
    assert run.results[["code", "own", "wide"]].values.tolist() == [
        [250.001, 3, 4],
        [250.002, 3, 4],
    ]


def test_a_metric_of_ones_own_can_still_be_called_sharpness_and_be_watched():
    from pytorch_lightning.callbacks import EarlyStopping

    callbacks = [lp.FunctionMonitor(lambda net: {"sharpness": 7.0}), EarlyStopping("sharpness")]
    run = lp.train(lp.Convex1D(), max_epochs=50, callbacks=callbacks, **QUICK)
    assert run.results[["sharpness", "step"]].values.tolist() == [[7, 4]]
