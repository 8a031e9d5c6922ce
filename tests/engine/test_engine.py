"""The back ends and the update rules, held to torch.autograd and torch.optim."""

import multiprocessing
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from kernels import every_operation, job
from numba.core.codegen import get_host_cpu_features
from reference import assert_matches_reference, clipping, fit, population, random_case, used
from scipy import stats

import lightning_perceptra as lp
from lightning_perceptra.engine.backends import choose_backend
from lightning_perceptra.engine.rules import RULES
from lightning_perceptra.runtime import clock
from lightning_perceptra.theory.activations import Activation
from lightning_perceptra.theory.losses import Loss

OPTIMIZERS = [*RULES, "torch.optim.RMSprop"]
BACKENDS = ["fused", "batched"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("case", range(8))
def test_agrees_with_autograd(case, optimizer, backend):
    assert_matches_reference(*random_case(case, optimizer), backend=backend)


@pytest.mark.parametrize(
    ("case", "width"), [(0, 1), (1, 1), (5, 8), (5, 9), (1, 32), (2, 2), (6, 32)]
)
def test_widths_at_the_edges_of_a_vector(case, width):
    data, settings = random_case(case, "neuron_adam")
    assert_matches_reference(data, settings | {"width": width, "bias": "random", "freeze": None})


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", range(4))
def test_float32_agrees_to_rounding(case, backend):
    data, settings = random_case(case, "momentum")
    settings |= {"precision": "float32", "width": 70}
    assert_matches_reference(data, settings, tolerance=2e-6, backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("clip", [("norm", 0.1), ("value", 0.02)])
@pytest.mark.parametrize(
    ("case", "optimizer", "changes"),
    [
        (0, "sgd", {"parametrization": "mean_field", "lr": 0.5, "gain": 10.0}),
        (1, "neuron_adam", {"penalize_biases": True}),
        (1, "sgd", {"freeze": "outer"}),
        (2, "sgd", {"freeze": "hidden"}),
        (2, "sgd", {}),
        (3, "adamw", {}),
        (3, "torch.optim.RMSprop", {"parametrization": "mean_field", "freeze": "hidden"}),
    ],
)
def test_clipping_agrees_with_torch(case, optimizer, changes, clip, backend):
    data, settings = random_case(case, optimizer)
    settings |= {"width": 30, "weight_decay": 0.1, "freeze": None, "parametrization": "plain"}
    settings |= changes
    assert_matches_reference(data, settings, clip=clip, backend=backend)
    clipped, free = (
        fit(population(**used(settings)), data, 12, **clipping(c)) for c in (clip, None)
    )
    assert not torch.allclose(clipped.weights, free.weights)  # the limit was reached


def test_every_operation_and_an_infinite_constant_are_the_same_on_both_back_ends():
    weights = [
        fit(population(width=9, optimizer=every_operation, backend=name), lp.Convex1D(), 5).weights
        for name in BACKENDS
    ]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-14)


@pytest.mark.parametrize(("width", "activation"), [(52, "relu"), (100, "tanh")])
def test_a_deep_layer_with_a_shorter_last_block(width, activation):
    """The batch has two slabs, which share the transposed weights."""
    data = lp.TeacherStudent(4, n=70)
    settings = {"depth": 3, "width": width, "activation": activation, "optimizer": "neuron_adam"}
    assert_matches_reference(data, random_case(2, "neuron_adam")[1] | settings, backend="fused")


def test_clipping_is_refused_where_it_makes_no_sense():
    with pytest.raises(lp.PerceptraError, match="gradient_clip_val is -1"):
        fit(population(), lp.Convex1D(), 1, gradient_clip_val=-1)
    with pytest.raises(lp.PerceptraError, match="L-BFGS"):
        fit(population(optimizer="lbfgs"), lp.Convex1D(), 1, gradient_clip_val=1)


AVX2 = """
import numba, numpy as np
from reference import assert_matches_reference, random_case
from lightning_perceptra.engine.fused import compiled, patterns, simd

@numba.njit
def square(x):
    v = simd.load(simd.pointer(x), simd.zeros(simd.pointer(x), 1))
    simd.store(simd.pointer(x), simd.fma(v, v, v))

square(np.ones(8))
assembly = square.inspect_asm(square.signatures[0])
assert "vfmadd" in assembly and "ymm" in assembly and "zmm" not in assembly
assert (simd.REGISTER_BYTES, simd.MAX_PARTS) == (32, 3)
assert patterns._covered(simd.Vector(numba.float32, 1)) == (3, 8)
used, compile_kernel = set(), compiled.compile_kernel
compiled.compile_kernel = lambda *variant: used.add(variant[:2]) or compile_kernel(*variant)
for precision, tolerance in (("float64", 1e-10), ("float32", 2e-6)):
    for case, kind in enumerate((compiled.LINE, compiled.SHALLOW, compiled.DEEP)):
        data, settings = random_case(case, "momentum")
        settings |= {"precision": precision, "width": 70, "freeze": None}
        assert_matches_reference(data, settings, tolerance=tolerance, backend="fused")
        assert (kind, precision) in used
data, settings = random_case(1, "momentum")
settings |= {"precision": "float32", "width": 70, "freeze": None, "activation": "leaky_relu(0.2)"}
assert_matches_reference(data, settings, tolerance=2e-6, backend="fused")
"""


@pytest.mark.skipif("+avx2" not in get_host_cpu_features().split(","), reason="needs AVX2")
def test_kernels_on_a_processor_with_avx2():
    target = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    environment = os.environ | target | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", AVX2], env=environment).returncode == 0


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names an x86 processor")
def test_kernels_on_a_processor_with_short_registers(tmp_path):
    code = (
        "from reference import *\n"
        "for case in (1, 2): assert_matches_reference(*random_case(case, 'neuron_adam'))"
    )
    target = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}
    environment = os.environ | target | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == 0


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_float32_keeps_a_tiny_weight_decay(optimizer, backend):
    """With x = 0 the loss does not see w, which must shrink by (1 − lr λ)^t."""
    data, steps = (
        lp.Table(x=np.zeros((3, 1)), y=np.zeros(3)),
        100_000 if backend == "fused" else 1000,
    )
    settings = {"width": 8, "optimizer": optimizer, "lr": 1e-4, "weight_decay": 1e-4}
    settings |= {"precision": "float32", "backend": backend}
    before, after = (fit(population(**settings), data, t).perceptra().w for t in (0, steps))
    np.testing.assert_allclose(after / before, (1 - 1e-8) ** steps, rtol=1.3e-7)


def test_float32_refuses_a_decay_that_torch_optim_would_lose():
    module = population(optimizer="torch.optim.SGD", weight_decay=1e-5, precision="float32")
    with pytest.raises(lp.PerceptraError, match="float64"):
        fit(module, lp.Convex1D(), 1)


@pytest.mark.parametrize(
    ("optimizer", "commutes"),
    [("sgd", True), ("momentum", True), ("neuron_adam", True), ("adam", False)],
)
def test_rotating_the_data(optimizer, commutes):
    rng = np.random.default_rng(0)
    x, rotation = rng.normal(size=(40, 5)), stats.ortho_group.rvs(5, random_state=1)
    w, b, a = rng.normal(size=(30, 5)) / 3, rng.normal(size=30), rng.normal(size=(1, 30)) / 5

    def outputs(turn):
        layers = [(w @ turn, b), (a, np.zeros(1))]
        module = population(width=30, optimizer=optimizer, lr=0.01, init=lambda: layers)
        return fit(module, lp.Table(x=x @ turn, y=np.abs(x[:, 0]), batch_size=8), 100)(x @ turn)

    difference = (outputs(np.eye(5)) - outputs(rotation)).abs().max()
    assert difference < 1e-10 if commutes else difference > 1e-2


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(
    ("depth", "data"),
    [
        (1, lp.Convex1D()),
        (1, lp.RadialBump(n=90, batch_size=70)),
        (3, lp.Sawtooth(n=50, batch_size=9)),
    ],
)
def test_a_member_ignores_neighbours_threads_and_chunks(depth, data, precision, monkeypatch):
    shared = {"depth": depth, "width": 70, "precision": precision, "schedule": "cosine"}
    variants = {
        "wild": {"optimizer": "sgd", "lr": 1e3},
        "adam": {"weight_decay": 0.01},
        "other": {"lr": 0.1, "betas": [0.5, 0.7], "weight_decay": 0.02},
        "lbfgs": {"optimizer": "lbfgs"},
    }
    larger_population = fit(
        population(**shared, variants=variants, seeds=[3, 5, 8], threads=3), data, 40
    )
    assert larger_population.diverged.tolist() == [True] * 3 + [False] * 9
    monkeypatch.setattr(clock, "CHUNK_SECONDS", 0)  # one update per chunk
    for row, name in zip(range(1, 12, 3), variants, strict=True):
        alone = fit(population(**shared, **variants[name], seeds=[5], threads=1), data, 40)
        assert torch.equal(alone.weights[0], larger_population.weights[row]), name
        assert alone.steps[0] == larger_population.steps[row]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("optimizer", ["sgd", "torch.optim.SGD"])
def test_a_diverged_member_stops_and_is_counted(optimizer, backend):
    module = population(optimizer=optimizer, grid={"lr": [0.01, 30]}, seeds=2, backend=backend)
    results = fit(module, lp.Convex1D(), 50).results()
    assert results["status"].tolist() == ["ok", "ok", "diverged", "diverged"]
    assert results["step"][:2].tolist() == [50, 50]
    assert results["step"][2:].between(1, 10).all()
    assert results["seminorm"].isna().tolist() == [False, False, True, True]
    assert module(torch.ones(1, 1)).isnan()[:, 0].tolist() == [False, False, True, True]
    assert "2/2" in lp.summarize(results)


def test_a_blow_up_in_the_last_update_is_reported():
    results = fit(population(optimizer="sgd", lr=1e9), lp.Convex1D(), 1).results()
    assert results["status"][0] == "diverged"
    assert np.isnan(results["train_loss"][0])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("data", [lp.Convex1D(), lp.RadialBump(n=20)])
def test_a_nan_in_a_dead_neuron_is_not_hidden(data, backend):
    def half_dead(sizes):
        hidden = np.ones((2, sizes[0])), np.array([0.0, -99.0])
        return [hidden, (np.ones((1, 2)), np.zeros(1))]

    module = population(
        width=2, init=half_dead, optimizer=lambda g, lr: lr * g / abs(g), backend=backend
    )
    assert fit(module, data, 5).results()[["status", "step"]].values.tolist() == [["diverged", 1]]


def test_memory_does_not_grow_with_members_times_points_times_width():
    data, settings = lp.RadialBump(dim=2, n=20_000), {"width": 1000, "seeds": 4}
    fit(population(**settings), lp.RadialBump(dim=2, n=10), 1)
    tracemalloc.start()
    fit(population(**settings), data, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 1000  # one member's activations would take eight times this


def test_compiled_variants_share_no_name():
    from lightning_perceptra.engine.fused import compiled
    from lightning_perceptra.engine.rules import trace

    variants = [
        compiled.compile_rule(trace(rule).update, precision, 1)
        for rule in (RULES["sgd"], RULES["adam"])
        for precision in ("float32", "float64")
    ]
    variants += [
        compiled.compile_kernel(0, precision, 1, 1, Activation.of(activation), Loss.of(loss))
        for activation, loss in (("relu", "squared"), ("relu", "huber"), ("leaky_relu", "squared"))
        for precision in ("float32", "float64")
    ]
    assert len({variant.__qualname__ for variant in variants}) == 10


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_forked_child_trains_to_the_same_bits(backend):
    def work():
        module = fit(population(seeds=4, backend=backend), lp.RadialBump(n=200), 3)
        total = torch.arange(10**6, dtype=torch.float32).sqrt().sum()  # on PyTorch's threads
        return total.item(), module.weights.sum().item(), torch.get_num_threads()

    context, threads = multiprocessing.get_context("fork"), torch.get_num_threads()
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=lambda: writer.send(work()))
    torch.set_num_threads(2)
    try:
        expected = work()
        child.start()
        assert reader.poll(60), "the child hangs"
        assert reader.recv() == expected == work()
    finally:
        torch.set_num_threads(threads)
        if child.is_alive():
            child.kill()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", ["fused", "batched"])
@pytest.mark.parametrize("shape", [(1, 5, 1, 9, None), (2, 5, 1, 9, 4), (2, 5, 2, 9, None)])
def test_a_back_end_takes_read_only_samples(shape, backend):
    weights = []
    for is_writeable in (True, False):
        problem, state, cohort, table = job(shape, torch.float64)
        problem.x.flags.writeable = problem.y.flags.writeable = is_writeable
        choose_backend(problem, backend).advance(state, cohort, 0, table)
        weights.append(state.weights)
    assert torch.equal(*weights)
