"""A run that is used again never shows an earlier answer, and no setting is silently ignored."""

import platform

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback, Trainer
from reference import QUIET, fit, population
from user_project import UserProject

import lightning_perceptra as lp
from lightning_perceptra.io.files import read_csv


@pytest.fixture
def project(monkeypatch):
    with UserProject(monkeypatch) as project:
        yield project


def train(steps, data=None, out="run", **settings):
    module, folder = population(width=4, backend="batched", **settings), lp.RunFolder(out)
    trainer = Trainer(max_steps=steps, callbacks=[folder], **QUIET)
    trainer.fit(module, data or lp.Convex1D(), ckpt_path=folder.checkpoint)
    return module


def scaled_descent(factor):
    def rule(g, lr):
        return lr * factor * g

    return rule


def normal(scale):
    def init(rng, sizes):
        shapes = zip(sizes[1:], sizes, strict=False)
        return [(scale * rng.normal(size=shape), np.ones(shape[0])) for shape in shapes]

    return init


@pytest.mark.parametrize(("name", "make"), [("optimizer", scaled_descent), ("init", normal)])
def test_an_edited_function_is_refused_and_the_same_one_resumes(name, make):
    train(5, **{name: make(1)})
    for steps in (5, 10):
        with pytest.raises(lp.PerceptraError, match="has changed"):
            train(steps, **{name: make(2)})
    whole = train(10, out="whole", **{name: make(1)})
    assert torch.equal(train(10, **{name: make(1)}).weights, whole.weights)


def test_an_initialiser_that_does_not_repeat_can_resume():
    unseeded = np.random.default_rng(0)

    def init(sizes):
        return normal(1)(unseeded, sizes)

    train(2, init=init)
    assert train(4, init=init).steps.min() == 4


def test_a_finished_run_is_measured_by_a_new_monitor():
    train(5)
    module, folder = population(width=4, backend="batched"), lp.RunFolder("run")
    monitor = lp.FunctionMonitor(lambda net: net.c, "offset")
    trainer = Trainer(max_steps=5, callbacks=[folder, monitor], **QUIET)
    trainer.fit(module, lp.Convex1D(), ckpt_path=folder.checkpoint)
    assert read_csv("run/results.csv")["offset"].tolist() == module.perceptra().c.tolist()


def test_results_belong_to_the_data_at_hand():
    module, other = train(0), lp.Convex1D("exp")
    for reuse in (lambda: train(0, other), lambda: module.results(other)):
        with pytest.raises(lp.PerceptraError, match="sample differs"):
            reuse()
    results = fit(module, other, 0).results()
    np.testing.assert_allclose(results["train_loss"], module.losses(*other.train))


def test_a_test_after_a_failed_fit_stays_out_of_the_results():
    class Fails(Callback):
        def on_train_batch_end(self, *_):
            raise OSError

    module, data = population(), lp.Convex1D()
    with pytest.raises(OSError):
        fit(module, data, 50, callbacks=[Fails()])
    Trainer(**QUIET).test(module, lp.Convex1D("exp"), verbose=False)
    np.testing.assert_allclose(module.results()["test_loss"], module.losses(*data.test))


def test_two_monitors_can_share_a_metric_class():
    class Value(lp.NetworkMetric):
        def measure(self, networks):
            return {f"at_{self.x[0, 0]:g}": networks(self.x)[:, 0]}

    class At(lp.Monitor):
        def __init__(self, point):
            super().__init__()
            self.point = point

        def metric(self, data):
            return Value([self.point])

    module = fit(population(), lp.Convex1D(), 3, callbacks=[At(0), At(1)])
    expected = module(torch.tensor([0.0, 1.0]))
    np.testing.assert_allclose(module.results()[["at_0", "at_1"]], expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"momentum": 0.5},
        {"gamma": 0.5},
        {"optimizer": "lbfgs", "eps": 1e-3},
        {"optimizer": "sgd", "betas": [0.5, 0.5]},
        {"optimizer": "sgd", "grid": {"momentum": [0, 0.9]}},
        {"grid": {"horizon": [5, 10]}},
        {"variants": {"a": {"milestones": [5]}}},
        {"variants": {name: {"optimizer": name, "momentum": 0.9} for name in ("sgd", "momentum")}},
    ],
)
def test_a_value_that_nobody_reads_is_refused(settings):
    with pytest.raises(lp.PerceptraError, match="would be ignored"):
        lp.PerceptronModule(**settings)


def test_a_value_that_some_read_is_kept():
    module = population(momentum=0.5, grid={"optimizer": ["sgd", "momentum"]}, seeds=1)
    np.testing.assert_equal(
        fit(module, lp.Convex1D(), 0).results()["momentum"].values, [np.nan, 0.5]
    )


def test_a_setting_is_not_overridden_by_an_option():
    with pytest.raises(lp.PerceptraError, match="both set"):
        population(optimizer="torch.optim.Adam", grid={"lr": [0.1, 0.2]}, options={"lr": 0.3})


def test_a_member_that_the_last_update_blew_up_has_no_outputs():
    data = lp.Convex1D()
    module = fit(population(optimizer="sgd", lr=1e6), data, 1)
    assert (module.results()["status"] == "diverged").all()
    assert module(data.test.x).isnan().all()
    assert Trainer(**QUIET).test(module, data, verbose=False) == [{"test_loss": np.inf}]


def test_a_metric_cannot_change_the_data():
    def spoils(x, y):
        x *= 2
        y *= 3
        return 0

    watched = fit(population(), lp.Convex1D(), 5, callbacks=[lp.FunctionMonitor(spoils)])
    alone = fit(population(), lp.Convex1D(), 5)
    assert watched.results()["train_loss"].equals(alone.results()["train_loss"])


def test_the_bar_ends_on_the_last_loss(capsys):
    loss = lp.train(lp.Convex1D(), steps=50, progress=True).results["train_loss"][0]
    assert capsys.readouterr().err.strip().endswith(f"train_loss={loss:.3g}")


def test_an_edited_optimizer_class_is_refused_and_the_same_one_resumes():
    def make(factor):
        class Scaled(torch.optim.SGD):
            def step(self, closure):
                for p in self.param_groups[0]["params"]:
                    p.sub_(factor * p.grad)

        return Scaled

    train(5, optimizer=make(0.01))
    with pytest.raises(lp.PerceptraError, match="has changed"):
        train(9, optimizer=make(0.02))
    assert train(9, optimizer=make(0.01)).steps.min() == 9


OPTIMIZER = """
import torch
class Scaled(torch.optim.SGD):
    @torch.no_grad()
    def step(self, closure):
        from helper import FACTOR
        for p in self.param_groups[0]["params"]:
            p.sub_(FACTOR * p.grad)
"""


def test_an_optimizer_class_is_recognised_under_another_python(project, monkeypatch):
    project.write(user=OPTIMIZER, helper="FACTOR = 0.01")
    train(5, optimizer="user.Scaled")
    monkeypatch.setattr(platform, "python_version", lambda: "3.99.0")
    project.write(user=OPTIMIZER.replace("sub_", "add_"))
    with pytest.raises(lp.PerceptraError, match=r"user.Scaled \(source\) has changed"):
        train(9, optimizer="user.Scaled")
    project.write(user=OPTIMIZER, helper="FACTOR = 0.02")
    with pytest.raises(lp.PerceptraError, match="has changed"):
        train(9, optimizer="user.Scaled")
    project.write(user="# A comment\n" + OPTIMIZER, helper="FACTOR = 0.01\nUNRELATED = 1")
    assert train(9, optimizer="user.Scaled").steps.min() == 9


def test_a_schedule_that_is_edited_beyond_the_first_fit_is_refused(project):
    source = (
        "CALLS = []\ndef decay(step):\n    CALLS.append(step)\n    return 1 if step < 7 else {}"
    )
    project.write(user=source.format(0.5))
    train(5, schedule="user.decay")
    train(10, schedule="user.decay")
    project.write(user=source.format(0.1))
    with pytest.raises(lp.PerceptraError, match=r"schedule user.decay .* has changed"):
        train(10, schedule="user.decay")


def test_an_initialiser_that_changes_for_a_later_seed_only_is_refused():
    scales = [1.0, 1.0]

    def initialize(rng, sizes):
        seed = rng.bit_generator.seed_seq.entropy[0]
        return normal(scales[seed])(rng, sizes)

    train(2, init=initialize, seeds=2)
    scales[1] = 2.0
    with pytest.raises(lp.PerceptraError, match="one of the seeds, has changed"):
        train(4, init=initialize, seeds=2)


def test_an_edited_initialiser_that_does_not_repeat_is_refused():
    rng = np.random.default_rng(0)

    def create_initializer(scale):
        return lambda sizes: normal(scale)(rng, sizes)

    train(2, init=create_initializer(1))
    with pytest.raises(lp.PerceptraError, match="has changed"):
        train(4, init=create_initializer(2))


def test_an_edited_metric_is_refused_and_the_same_one_resumes():
    def run(value, steps):
        monitor = lp.FunctionMonitor(lambda net: value, "value", every=2)
        options = {"width": 2, "backend": "batched", "callbacks": [monitor], "out": "run"}
        return lp.train(lp.Convex1D(), steps=steps, **options)

    run(1.0, 2)
    with pytest.raises(lp.PerceptraError, match=r"The metric value .* has changed"):
        run(2.0, 4)
    assert run(1.0, 4).history["value"].tolist() == [1, 1, 1]
