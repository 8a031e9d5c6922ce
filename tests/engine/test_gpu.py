"""The back ends on a CUDA GPU."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from kernels import (
    FEATURES,
    ILL_CONDITIONED,
    SHAPES,
    check_against_autograd,
    check_descent,
    every_operation,
    gradient_error,
    inject_kernel_fault,
    job,
    table,
    verify_on_ill_conditioned,
)
from noisy_optimizer import NoisyAdamW
from pytorch_lightning import Trainer
from reference import QUIET, assert_matches_reference, fit, population, random_case, random_model

import lightning_perceptra as lp
from lightning_perceptra.engine.backends import choose_backend
from lightning_perceptra.engine.batched import backend as batched
from lightning_perceptra.engine.batched import graphs
from lightning_perceptra.engine.problem import OptimizerGroup, State
from lightning_perceptra.engine.rules import RULES, adam, neuron_adam
from lightning_perceptra.errors import warn_once
from lightning_perceptra.modules.history import History
from lightning_perceptra.runtime import clock

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

BACKENDS = ["triton", "graphs", "batched"]
PRECISIONS = ["float64", "float32", "tf32"]
CUDA = {"accelerator": "cuda", "devices": 1}
EDGES = {
    "one of each": (1, 1, 1, 2, 1),
    "7 inputs": (7, 600, 1, 500, 300),
    "31 inputs": (31, 130, 1, 99, 1),
    "63 inputs": (63, 65, 1, 200, 130),
    "784 inputs": (784, 33, 1, 50, 20),
    "slices and spans": (9, 700, 1, 1200, 1100),
    "wide line": (1, 1100, 1, 1500, None),
    "width 2": (1, 2, 6, 20, 3),
    "width 64": (20, 64, 3, 200, 129),
    "width 130": (2, 130, 3, 30, None),
}
LARGE = {
    "A": (1, 200, 1, 30, None),
    "B": (1, 512, 1, 2048, None),
    "C": (3, 1024, 1, 1000, 50),
    "D": (15, 2048, 1, 5000, 50),
    "E": (31, 12_000, 1, 10_000, 50),
    "deep": (1, 32, 5, 512, 64),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("optimizer", [*RULES, "torch.optim.RMSprop"])
@pytest.mark.parametrize("case", range(8))
def test_random_cases_agree_with_autograd(case, optimizer, backend):
    assert_matches_reference(*random_case(case, optimizer), accelerator="cuda", backend=backend)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("features", range(len(FEATURES)))
@pytest.mark.parametrize("name", SHAPES | EDGES)
def test_every_tiling_agrees_with_autograd(name, features, precision):
    shape, run = (SHAPES | EDGES)[name], {"accelerator": "cuda", "backend": "triton", "steps": 5}
    check_against_autograd(shape, FEATURES[features], precision, **run)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["D", "E", "deep"])
@pytest.mark.parametrize("switch", ["allow_tf32", "fp32_precision"])
def test_float32_is_true_unless_asked(name, backend, switch, monkeypatch):
    def kind(problem):
        return choose_backend(problem, backend)

    setting = True if switch == "allow_tf32" else "tf32"
    monkeypatch.setattr(torch.backends.cuda.matmul, switch, setting)
    with torch.autocast("cuda"):
        true = gradient_error(kind, LARGE[name], "cuda", 15)
    rounded = gradient_error(kind, LARGE[name], "cuda", 15, tf32=True)
    print(f"{name} {backend}: float32 {true:.1e}, tf32 {rounded:.1e}")
    assert true < 1e-6
    assert rounded < 0.1 and (rounded > 1e-5 or backend != "triton")  # cuBLAS may decline TF32
    assert getattr(torch.backends.cuda.matmul, switch) == setting


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["line", "tensor cores", "narrow deep"])
def test_a_chunk_never_waits_for_the_gpu(name, backend):
    problem, state, cohort, coefficients = job(SHAPES[name], torch.float32, "cuda")
    engine = choose_backend(problem, backend)
    engine.advance(state, cohort, 0, coefficients)
    torch.cuda.set_sync_debug_mode("error")
    try:
        engine.advance(state, cohort, 3, np.tile(coefficients, (1, 50, 1)))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert state.steps.tolist() == [153, 153]


def test_one_graph_serves_every_chunk_and_tile(monkeypatch):
    monkeypatch.setitem(batched.TILE, "cuda", 2**14)
    problem, state, cohort, _ = job(SHAPES["tensor cores"], torch.float64, "cuda", 7)
    coefficients = np.random.default_rng(0).uniform(0.001, 0.01, (1, 200, 7))
    other = State(*(tensor.clone() for tensor in vars(state).values()))
    batched.Batched(problem).advance(other, cohort, 0, coefficients)
    engine = graphs.Graphs(problem)
    for start, stop in [(0, 1), (1, 65), (65, 200)]:
        engine.advance(state, cohort, start, coefficients[:, start:stop])
    torch.testing.assert_close(vars(state), vars(other), rtol=0, atol=0)
    assert len(engine._captured) == 2  # tiles of two members, and the last of one


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", LARGE | SHAPES)
def test_a_member_ignores_neighbours_teams_and_chunks(name, dtype, monkeypatch):
    """Bit for bit, also on a crowded card, where a missing barrier would show."""
    from lightning_perceptra.engine.triton import backend as triton

    rule = neuron_adam if name in SHAPES else adam
    problem, first, cohort, table = job((LARGE | SHAPES)[name], dtype, "cuda", 1, rule)
    engine = choose_backend(problem, "triton")

    def trained(members, chunk=30):
        state = State(*(tensor.repeat_interleave(members, 0) for tensor in vars(first).values()))
        rows = np.arange(members)
        copies = OptimizerGroup(cohort.program, rows, rows * 0, np.zeros(members), rows * 0)
        for start in range(0, 30, chunk):
            engine.advance(state, copies, start, np.tile(table[:, :1], (1, chunk, 1)))
        return state

    alone = trained(1, chunk=1)
    larger_states = [trained(members) for members in (1, 15, 150, 300 if name == "E" else 3000)]
    plan, kernel = engine.prepare(cohort.program)
    room = triton._room(kernel)
    for size in (1, 2, 3, 7) if plan.shares > 1 else ():
        monkeypatch.setattr(triton, "choose_teams", lambda *_, size=size: (room // size, size))
        larger_states.append(trained(room // size + 1))
    assert alone.steps == 30
    for larger_state in larger_states:
        for many, one in zip(vars(larger_state).values(), vars(alone).values(), strict=True):
            assert (many == one).all()


@pytest.mark.parametrize("backend", BACKENDS[:2])
@pytest.mark.parametrize("sampling", ["shuffle", "sequential"])
@pytest.mark.parametrize("name", ["columns", "slices", "spans", "many inputs", "narrow deep"])
def test_epochs_agree_with_autograd(name, sampling, backend):
    kind = partial(choose_backend, name=backend)
    check_descent(kind, SHAPES[name], "cuda", 70, sampling=sampling)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", range(28))
def test_random_models_agree_with_autograd(case, backend):
    assert_matches_reference(*random_model(case), accelerator="cuda", backend=backend)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("name", SHAPES)
def test_a_smooth_model_agrees_in_every_tiling(name, precision):
    model = {"optimizer": "neuron_adam", "activation": "gelu", "skip": SHAPES[name][2] == 1}
    check_against_autograd(SHAPES[name], model, precision, accelerator="cuda", backend="triton")


@pytest.mark.parametrize("clip", [("norm", 0.1), ("value", 0.01)])
@pytest.mark.parametrize("name", ["tensor cores", "narrow deep"])
def test_auto_clips_and_triton_refuses_to(name, clip):
    check_descent(choose_backend, SHAPES[name], "cuda", 70, sampling="shuffle", clip=clip)
    with pytest.raises(lp.PerceptraError, match="use backend: auto"):
        choose_backend(job(SHAPES[name], torch.float64, "cuda", clip=clip)[0], "triton")


@pytest.fixture
def single_trial(monkeypatch):
    """Verification gets no second trial, so a test shows that its tolerance alone suffices."""
    monkeypatch.setattr("lightning_perceptra.engine.triton.verification.TRIAL_COUNT", 1)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", SHAPES | EDGES | LARGE)
def test_verification_accepts_the_kernel_in_every_tiling(name, precision, single_trial):
    dim, width, depth, n, batch = (SHAPES | EDGES | LARGE)[name]
    module = population(depth, width=width, seeds=3, precision=precision, backend="triton")
    for steps in (200, 201):  # the second fit verifies on trained weights and moments
        fit(module, table(dim, n, batch), steps, **CUDA)
    assert set(module.members()["backend"]) == {"triton"}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["tensor cores", "wide deep"])
@pytest.mark.parametrize("case", ILL_CONDITIONED)
def test_verification_accepts_ill_conditioned_updates(case, name, precision):
    verify_on_ill_conditioned(case, SHAPES[name], precision, **CUDA)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["tensor cores", "narrow deep"])
@pytest.mark.parametrize("fault", ["derivative", "layout"])
def test_a_wrong_kernel_never_trains(fault, name, precision, monkeypatch, capsys):
    dim, width, depth, n, batch = SHAPES[name]

    def train_with(backend):
        module = population(depth, width=width, seeds=4, precision=precision, backend=backend)
        return fit(module, table(dim, n, batch), 5, **CUDA)

    inject_kernel_fault(monkeypatch, fault)
    warn_once.cache_clear()
    assert torch.equal(train_with("auto").weights, train_with("graphs").weights)
    assert capsys.readouterr().err.count("differs from PyTorch's") == 1
    with pytest.raises(lp.PerceptraError, match=r"differs from PyTorch's.*use backend: auto"):
        train_with("triton")


def test_without_a_c_compiler_auto_falls_back_in_one_line(tmp_path):
    code = (
        "from kernels import *; from lightning_perceptra.engine.backends import *\n"
        "problem, state, cohort, table = job(SHAPES['line'], torch.float32, 'cuda')\n"
        "first_updates = [FirstUpdate(state, cohort, 0, table[:, :1])]\n"
        "print(choose_backend(problem, first_updates=first_updates).name, probe_cuda_device())"
    )
    broken = {"CC": "false", "TRITON_CACHE_DIR": str(tmp_path)}
    environment = os.environ | broken | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.stdout == "graphs (True, None)\n", done.stderr
    assert done.stderr.startswith("Warning: The triton") and done.stderr.count("\n") == 1


@pytest.mark.parametrize("backend", ["graphs", "batched"])
def test_memory_is_bounded_by_tiles(backend):
    problem, state, cohort, table = job((2, 2000, 1, 100_000, None), torch.float32, "cuda", 20)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    choose_backend(problem, backend).advance(state, cohort, 0, table[:, :1])
    assert torch.cuda.max_memory_allocated() - before < 2**31  # all activations would be 16 GB


def test_a_population_too_large_for_the_card_is_refused(monkeypatch):
    torch.cuda.empty_cache()
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**20, 2**30))
    with pytest.raises(lp.PerceptraError, match="On the GPU"):
        fit(population(width=10_000, seeds=2000), lp.Convex1D(), 1, **CUDA)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["line", "tensor cores", "slices", "narrow deep"])
def test_a_mixed_population_equals_the_cpus(name, backend):
    dim, width, depth, n, batch = SHAPES[name]
    variants = {
        "wild": {"optimizer": "sgd", "lr": 1e4},
        "nan": {"optimizer": lambda g, lr: lr * (g - g) / (g - g)},
        "adam": {"weight_decay": 0.01},
        "faster": {"lr": 0.01, "schedule": "cosine"},
        "own": {"optimizer": every_operation},
        "lbfgs": {"optimizer": "lbfgs"},
        "class": {"optimizer": "torch.optim.Adagrad"},
    }
    settings = {"depth": depth, "width": width, "seeds": 2, "variants": variants}
    gpu = fit(population(**settings, backend=backend), table(dim, n, batch), 8, **CUDA).results()
    cpu = fit(population(**settings, backend="batched"), table(dim, n, batch), 8).results()
    assert gpu["status"].tolist() == ["diverged"] * 4 + ["ok"] * 10
    columns = ["status", "step", "train_loss", "weight_norm", "path_norm"]
    pd.testing.assert_frame_equal(gpu[columns], cpu[columns], rtol=1e-7)


@pytest.mark.parametrize("backend", ["triton", "graphs"])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_float32_keeps_a_tiny_weight_decay(optimizer, backend):
    data = lp.Table(x=np.zeros((3, 1)), y=np.zeros(3))
    settings = {"width": 8, "optimizer": optimizer, "lr": 1e-4, "weight_decay": 1e-4}
    settings |= {"precision": "float32", "backend": backend}
    before, after = (fit(population(**settings), data, t, **CUDA).weights[0, :8] for t in (0, 5000))
    np.testing.assert_allclose((after / before).detach(), (1 - 1e-8) ** 5000, rtol=2e-7)


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("precision", ["float32", "float64", "tf32"])
def test_a_whole_run(depth, precision, monkeypatch):
    """Monitors, a run folder, a resume, the other stages, and the checkpoint on the CPU."""
    kind = lp.RadialBump if depth == 1 else lp.Sawtooth
    data = kind(n=200, batch_size=20, n_val=30, n_test=40)
    variants = {"adam": {"weight_decay": 1e-3}, "class": {"optimizer": "torch.optim.Adam"}}
    variants["lbfgs"] = {"optimizer": "lbfgs"}

    def run(path, steps):
        module = population(depth, width=20, seeds=2, precision=precision, variants=variants)
        folder = lp.RunFolder(path)
        callbacks = [*lp.default_monitors(), folder]
        return fit(module, data, steps, folder.checkpoint, callbacks=callbacks, **CUDA)

    whole = run("whole", 120)
    monkeypatch.setattr(clock, "CHUNK_SECONDS", 0)
    run("parts", 50)
    assert torch.equal(run("parts", 120).weights, whole.weights)
    results = pd.read_csv("whole/results.csv")
    assert set(results["backend"]) == {"triton"}
    history = pd.read_csv("whole/history.csv").groupby("step")["train_loss"].median()
    assert history.index.tolist() == [0, 100, 120] and history[120] < history[0]
    trainer = Trainer(**QUIET | CUDA)
    for stage, sample in ((trainer.validate, data.val), (trainer.test, data.test)):
        (loss,) = stage(whole, data, verbose=False)[0].values()
        errors = whole(torch.tensor(sample.x)).numpy() - sample.y
        assert loss == pytest.approx(np.nanmedian((errors**2).mean(1) / 2), rel=1e-6)
    outputs = torch.cat(trainer.predict(whole, data), 1)
    torch.testing.assert_close(outputs.cpu(), whole(torch.tensor(data.test.x)), equal_nan=True)
    loaded = type(whole).load_from_checkpoint("whole/last.ckpt")
    assert torch.equal(loaded.weights, whole.weights.cpu())
    losses = loaded.losses(*data.train)
    np.testing.assert_allclose(losses, results["train_loss"], rtol=1e-9)


def test_a_checkpoint_resumes_where_there_is_no_gpu():
    settings = {"width": 9, "variants": {"a": {}, "b": {"optimizer": "torch.optim.Adam"}}}
    fit(population(**settings), lp.Convex1D(), 5, callbacks=[lp.RunFolder("run")], **CUDA)
    code = (
        "from reference import *; import lightning_perceptra as lp\n"
        f"settings = {settings} | dict(backend='batched')\n"
        "resumed = fit(population(**settings), lp.Convex1D(), 9, 'run/last.ckpt')\n"
        "whole = fit(population(**settings), lp.Convex1D(), 9)\n"
        "torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=1e-12)"
    )
    hidden = {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=os.environ | hidden, check=True, timeout=120)


@pytest.mark.parametrize("name", ["line", "columns", "narrow deep", "wide deep"])
def test_measurements_equal_the_hosts(name, monkeypatch):
    """Of 10 members the last thread gets one, and each tile holds a few and 64 samples."""
    monkeypatch.setitem(batched.TILE, "cuda", 2**12)
    dim, width, depth, n, batch = SHAPES[name]
    data = table(dim, n, batch)
    module = fit(population(depth, width=width, seeds=10, threads=4), data, 2, **CUDA)
    with torch.no_grad():
        module.state.architecture.matrices(module.weights)[0][:, -1, :3] = -99
    tables = []
    for device in ("cuda", "cpu"):
        module.to(device).recorder.restore(History(), None)
        tables.append(module.results(data))
    pd.testing.assert_frame_equal(*tables, rtol=1e-10, atol=0)
    assert (tables[0]["dead_fraction"] > 0).all()


def test_a_random_class_is_seeded_on_the_gpu():
    def train_seeds(seeds):
        module = population(width=9, optimizer=NoisyAdamW, lr=0.01, weight_decay=0.1, seeds=seeds)
        return fit(module, lp.Convex1D(), 5, **CUDA)

    random_state = torch.cuda.get_rng_state()
    alone = train_seeds([2])
    assert torch.equal(torch.cuda.get_rng_state(), random_state)
    torch.cuda.manual_seed(1)
    assert torch.equal(train_seeds(3).weights[2], alone.weights[0])
    assert alone.members()["decoupled"].all()
