"""Activations, losses, biases, skips, initialisers and schedules, held to PyTorch."""

import tracemalloc
from pathlib import Path

import mpmath
import numpy as np
import pytest
import torch
from reference import (
    ACTIVATIONS,
    assert_matches_reference,
    fit,
    population,
    random_model,
    swish,
    used,
    warm_up,
)
from torch import nn

import lightning_perceptra as lp
from lightning_perceptra.cli.main import main
from lightning_perceptra.engine.backends import choose_backend
from lightning_perceptra.engine.problem import OptimizerGroup, Problem, State, gradient_of
from lightning_perceptra.engine.rules import trace
from lightning_perceptra.networks.architecture import Architecture
from lightning_perceptra.theory.activations import Activation
from lightning_perceptra.theory.losses import Loss

BACKENDS = ["fused", "batched"]


@pytest.mark.parametrize(
    ("case", "backend"), [*((k, "fused") for k in range(9)), *((k, "batched") for k in range(14))]
)
def test_random_models_agree_with_autograd(case, backend):
    assert_matches_reference(*random_model(case), backend=backend)


@pytest.mark.parametrize("case", [2, 3])
def test_torch_optimizers_and_clipping_see_only_what_trains(case):
    data, settings = random_model(case)
    settings |= {"bias": "none", "output_bias": False, "penalize_biases": False, "freeze": None}
    assert_matches_reference(data, settings | {"optimizer": "torch.optim.RMSprop"})
    assert_matches_reference(data, settings | {"optimizer": "sgd"}, clip=("norm", 0.01))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_kernels_own_functions_are_good_to_a_few_roundings(dtype):
    def rule(p, e, lg, lg1p, th, er):
        return 0.0, lp.exp(p), lp.log(p), lp.log(1 + p), lp.tanh(p), lp.erf(p)

    rng, shape = np.random.default_rng(0), Architecture(1, 400)
    p = rng.choice([-1, 1], shape.size) * 10 ** rng.uniform(-3, 1.8, shape.size)
    p[:6] = 1e-20, -1e-20, 1e-7, 1, 0, -1
    weights, moments = torch.tensor(p[None], dtype=dtype), torch.zeros(1, 5, len(p), dtype=dtype)
    rest = torch.zeros(1).long(), torch.zeros(1).bool(), torch.full([1], 1e300, dtype=torch.float64)
    state, rows = State(weights, moments, *rest, torch.zeros(1).double()), np.arange(1)
    backend = choose_backend(Problem(shape, np.zeros((2, 1)), np.zeros(2), dtype=dtype))
    backend.advance(
        state, OptimizerGroup(trace(rule), rows, rows, np.zeros(1), rows), 0, np.ones((1, 1, 0))
    )
    functions = mpmath.exp, mpmath.log, mpmath.log1p, mpmath.tanh, mpmath.erf
    for function, found in zip(functions, moments[0].tolist(), strict=True):
        exact = [complex(function(x)) for x in weights[0].tolist()]
        exact = [np.nan if value.imag else value.real for value in exact]
        np.testing.assert_allclose(found, exact, rtol=4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dim", [1, 2])
def test_logistic_is_exact_at_huge_margins(dim, backend):
    shape = Architecture(dim, 1)
    x, y = np.ones((2, dim)), np.ones(2)
    evaluator = choose_backend(Problem(shape, x, y, loss=Loss.of("logistic")), backend)
    for c, loss, slope in [(-1000, 1000, -1), (1000, 0, 0), (50, np.exp(-50), -np.exp(-50))]:
        weights = torch.zeros(shape.size, dtype=torch.float64)
        weights[-1] = c
        value, gradient = gradient_of(evaluator, weights, 0, 0)
        assert (value, gradient[-1].item()) == pytest.approx((loss, slope), rel=1e-14, abs=0)


def test_the_other_built_ins_are_stable_too():
    far = np.array([-1000.0, 1000])
    for name, values, slopes in [
        ("hinge", [1001, 0], [-1, 0]),
        ("huber", [1000.5, 998.5], [-1, 1]),
        ("exponential", [np.inf, 0], [-np.inf, 0]),
    ]:
        np.testing.assert_array_equal(Loss.of(name).with_slopes(far, 1.0), [values, slopes])
    for name in ("softplus", "gelu"):
        np.testing.assert_array_equal(Activation.of(name).with_slopes(far), [[0, 1000], [0, 1]])


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (lambda z: lp.maximum(z, 0), 0),
        (lambda z: (z + abs(z)) / 2, 0),
        (lambda z: lp.where(z > 0, z, 0.25 * z), 0.25),
        (lambda z: lp.minimum(lp.maximum(z, 0), 6), None),
        (lambda z: lp.maximum(z, 0) ** 2, None),
        (lambda z: lp.where(z > 0.5, z, 0), None),
        (lambda z: 2 * lp.maximum(z, 0), None),
        (lambda z: abs(z), None),
    ],
)
def test_a_relu_is_known_however_it_is_written(function, slope):
    assert Activation.of(function).slope == slope


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_member_is_a_plain_module_with_just_its_parameters(activation):
    data = lp.Table(
        x=(x := np.random.default_rng(0).normal(3, 2, (9, 2))), y=x[:, 0], standardize=True
    )
    settings = {"bias": "none", "output_bias": False, "skip": True, "backend": "batched"}
    module = fit(population(width=5, activation=activation, **settings), data, 3)
    member = module.member(0)
    assert [tuple(p.shape) for p in member.parameters()] == [(5, 2), (1, 5), (1, 2)]
    np.testing.assert_allclose(member(torch.tensor(x)).detach().T, module(x), atol=1e-14)
    np.testing.assert_allclose(module.perceptra()(x), module(x), atol=1e-14)
    loss = module.results()["train_loss"][0]
    for form in (member, module):
        row = lp.audit(form, x, x[:, 0], **({"activation": swish} if activation is swish else {}))
        assert row["train_loss"] == pytest.approx(loss, rel=1e-12)


def test_the_default_member_is_unchanged():
    member = fit(population(width=5), lp.Convex1D(), 0).member(0)
    assert type(member) is nn.Sequential and [*map(type, member)] == [nn.Linear, nn.ReLU, nn.Linear]


@pytest.mark.parametrize("bias", ["random", "zero", "none"])
@pytest.mark.parametrize("depth", [1, 3])
def test_balanced_and_paired_starts(depth, bias):
    data, inits = lp.RadialBump(n=20), ["balanced", "paired", "balanced(paired(normal))"]
    start = population(depth, width=8, bias=bias, grid={"init": inits}, backend="batched")
    nets = fit(start, data, 0).networks()
    for net in (nets[0], nets[2]):
        for w, b, above in zip(net.weights, net.biases, net.weights[1:], strict=False):
            np.testing.assert_allclose((w**2).sum(1) + b**2, (above**2).sum(0), rtol=1e-12)
    assert np.abs(nets[1:](data.train.x)).max() < 1e-11 < np.abs(nets[0](data.train.x)).max()
    assert nets[1].weight_norm() > 0


def test_each_layer_has_its_gain():
    module = fit(population(width=4, grid={"gain": [1, [3, 0.5]]}), lp.Convex1D(), 0)
    one, other = module.perceptra(0), module.perceptra(1)
    np.testing.assert_allclose(
        [other.w[:, 0], other.b, other.a], [3 * one.w[:, 0], 3 * one.b, one.a / 2]
    )


@pytest.mark.parametrize("case", [0, 1, 2, 3])
def test_neighbours_threads_and_resuming_change_no_bit(case):
    data, settings = random_model(case)
    settings = used(settings) | {"schedule": warm_up, "horizon": 30, "milestones": None}
    data = lp.Table(
        x=data._x,
        y=data._y,
        batch_size=data.batch_size,
        holdout=0.2,
        resample=True,
        sampling="shuffle",
    )
    whole = fit(population(**settings | {"seeds": [5, 9, 2], "threads": 2}), data, 30)
    settings |= {"seeds": [9], "threads": 1}
    fit(population(**settings), data, 11, callbacks=[lp.RunFolder("run")])
    alone = fit(population(**settings), data, 30, ckpt_path="run/last.ckpt")
    assert torch.equal(whole.weights[1], alone.weights[0])
    for name in ("train_loss", "test_loss", "weight_norm"):
        assert whole.results()[name][1] == alone.results()[name][0]


def test_a_checkpoint_predicts_without_importing_and_an_edit_is_refused(capsys, monkeypatch):
    source = "import lightning_perceptra as lp\ndef own(z, k=2):\n    return lp.tanh(k * z)\n"
    Path("my_sigma.py").write_text(source)
    line = "fit --config teacher-student --model.seeds 1 --model.backend batched --out run"
    line += " --trainer.logger false --trainer.max_steps 5 --model.activation my_sigma.own(k=3)"
    main(line.split())
    monkeypatch.delitem(__import__("sys").modules, "my_sigma")
    Path("my_sigma.py").write_text("raise RuntimeError('imported')")
    module = lp.PerceptronModule.load_from_checkpoint("run/last.ckpt")
    net, x = module.perceptra(0), np.ones((1, 2))
    np.testing.assert_allclose(module(x)[0], np.tanh(3 * (x @ net.w.T + net.b)) @ net.a + net.c)
    assert module.results()["activation"][0] == "my_sigma.own(k=3)"
    Path("my_sigma.py").write_text(source.replace("tanh", "erf") + "# longer")
    with pytest.raises(SystemExit):
        main(["fit", "--out", "run", "--trainer.max_steps", "9"])
    assert "has changed" in capsys.readouterr().err


def test_a_checkpoint_holds_only_arithmetic():
    for instructions in ([["constant", "0'); print('"]], [["input", "os"]], [["open", 0]]):
        with pytest.raises(lp.PerceptraError, match="damaged"):
            Activation.load({"name": "x", "instructions": instructions})


def test_an_edited_schedule_is_refused():
    def schedule(step):
        return rate**step

    rate, module = 0.9, population(width=3, schedule=schedule)
    fit(module, lp.Convex1D(), 5)
    rate = 0.8
    with pytest.raises(lp.PerceptraError, match=r"schedule.*has changed"):
        fit(module, lp.Convex1D(), 9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"activation": "sigmoid"}, "Unknown activation"),
        ({"activation": "leaky_relu(alpha=2)"}, "unexpected keyword"),
        ({"activation": "leaky_relu(x)"}, "Cannot read"),
        ({"activation": "softplus(beta=0)"}, "beta is 0"),
        ({"activation": torch.tanh}, "cannot be compiled"),
        ({"activation": nn.Tanh()}, "cannot be compiled"),
        ({"activation": lambda z: np.tanh(z)}, "cannot be compiled"),
        ({"activation": lambda z: z if z > 0 else 0}, "`if`"),
        ({"activation": lambda z: lp.sqrt(z)}, "not finite"),
        ({"activation": lambda z: 1.0}, "ignores its z"),
        ({"loss": lambda error: error**2}, r"function of \(output, target\)"),
        ({"loss": "logistic"}, "two values, and this has 1,295"),
        ({"skip": "false"}, "true or false"),
        ({"skip": True, "depth": 2}, "one hidden layer"),
        ({"bias": "none", "penalize_biases": True}, "no biases"),
        ({"gain": [1, 2, 3]}, "2 for the layers"),
        ({"init": "paired", "width": 3}, "even"),
        ({"init": "sawtooth", "activation": "tanh"}, "ReLU"),
        ({"init": "data_dependent", "bias": "none"}, "needs hidden biases"),
        ({"schedule": lambda step: 1 - step}, "at step 2"),
        ({"schedule": lambda step, epoch: 1}, "takes the step"),
        ({"schedule": lambda step: 1, "horizon": 9}, "horizon is set"),
        (
            {"activation": "tanh", "parametrization": "mean_field", "weight_decay": 0.1},
            "mean-field",
        ),
    ],
)
def test_a_bad_model_is_refused_before_training(settings, message):
    with pytest.raises(lp.PerceptraError, match=message):
        lp.train(lp.Convex1D(), steps=5, **settings)


def test_a_sweep_over_models_is_one_table():
    grid = {
        "bias": ["random", "none"],
        "activation": ["relu", "tanh"],
        "output_bias": [True, False],
    }
    run = lp.train(lp.RadialBump(n=9), steps=2, width=3, grid=grid, backend="batched")
    for row in run.results.itertuples():
        count = sum(p.numel() for p in run.member(row.member).parameters())
        assert count == 12 + 3 * (row.bias == "random") + row.output_bias
        assert np.isnan(row.seminorm) == (row.activation == "tanh")
    with pytest.raises(lp.PerceptraError, match="cannot differ"):
        lp.PerceptronModule(grid={"bias": ["zero", "none"]})


@pytest.mark.parametrize("backend", BACKENDS)
def test_divergence_knows_the_loss(backend):
    def wrong(rng, sizes):
        return [(np.ones((2, 1)), np.zeros(2)), (np.full((1, 2), -20.0), np.zeros(1))]

    data, settings = (
        lp.Table(x=[0.01, 1], y=[-1, 1], batch_size=1),
        {"width": 2, "backend": backend},
    )
    steep = population(loss="exponential", optimizer="sgd", lr=1e3, init=wrong, **settings)
    assert fit(steep, data, 50).results()["status"][0] == "diverged"
    assert steep.weights.isfinite().all()


def test_memory_does_not_grow_with_members_times_points_times_width():
    data = lp.TwoClass(n=20_000, batch_size=8, n_val=0, n_test=0)
    fit(population(width=8, activation="tanh", loss="logistic"), data, 1)
    tracemalloc.start()
    fit(population(width=256, seeds=16, activation="tanh", loss="logistic"), data, 1).results()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * 20_000 * 256 * 8 / 20


def test_early_alignment_stalls_only_without_an_output_bias():
    x, y = np.array([-0.75, -0.5, 0.125]), np.array([1.1, 0.1, 0.8])
    settings = {"optimizer": "sgd", "lr": 0.02, "init": "balanced", "gain": 5e-4, "seeds": 3}
    run = lp.train(x, y, steps=100_000, grid={"output_bias": [False, True]}, **settings)
    line = ((np.polyval(np.polyfit(x, y, 1), x) - y) ** 2).mean() / 2
    np.testing.assert_allclose(run.results["train_loss"][:3], line, rtol=1e-5)
    assert (run.results["train_loss"][3:] < 1e-20).all()
