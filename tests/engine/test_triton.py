"""The Triton kernel without a GPU: run in Triton's interpreter, and compiled for two cards."""

import inspect
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import kernels
import numpy as np
import pytest
import torch
from kernels import (
    FEATURES,
    SHAPES,
    check_against_autograd,
    check_descent,
    every_operation,
    gradient_error,
    job,
    simulate_gpu,
)
from reference import assert_matches_reference, fit, population, random_model

import lightning_perceptra as lp
from lightning_perceptra.engine import backends
from lightning_perceptra.engine.batched.backend import Batched
from lightning_perceptra.engine.problem import FirstUpdate
from lightning_perceptra.engine.rules import neuron_adam, sgd
from lightning_perceptra.modules import updates
from lightning_perceptra.theory.activations import Activation

tl = pytest.importorskip("triton.language")  # the interpreter looks for it here
interpreter = pytest.importorskip("triton.runtime.interpreter")
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="test_gpu.py runs it for real")

from lightning_perceptra.engine.triton import backend as triton_backend  # noqa: E402
from lightning_perceptra.engine.triton.backend import Triton  # noqa: E402


@pytest.fixture
def interpreted(monkeypatch):
    """Fits use the kernel."""
    monkeypatch.setattr(updates, "choose_backend", lambda problem, *_: Triton(problem))


@contextmanager
def teams_of(programs):
    """Interpret a launch's programs side by side. Each runs until it must wait for the others, so
    that one is always as far ahead as the meetings allow.
    """
    program, builder = triton_backend.train.rewrite(), interpreter.interpreter_builder
    atomic, queued, turn = builder.create_atomic_rmw, [], threading.Lock()

    def poll(operation, gate, value, *rest):
        if not value.data.any():
            turn.release()
            time.sleep(0.02)
            turn.acquire()
        return atomic(operation, gate, value, *rest)

    def run(place, arguments):
        with turn:
            builder.grid_idx = place
            program(**arguments)

    def queue(**arguments):
        queued.append(threading.Thread(target=run, args=(builder.grid_idx, arguments), daemon=True))
        if len(queued) == np.prod(builder.grid_dim):
            for thread in queued:
                thread.start()
            while queued:
                queued.pop().join(60)

    queue.__signature__ = inspect.signature(program)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(triton_backend, "choose_teams", lambda plan, members, room: (1, programs))
        patch.setattr(triton_backend.train, "rewrite", lambda: queue)
        patch.setattr(builder, "create_atomic_rmw", poll)
        yield


@pytest.mark.parametrize("name", SHAPES)
def test_every_tiling_agrees_with_autograd(name, interpreted):
    check_against_autograd(SHAPES[name], FEATURES[0], "float64", steps=2)


@pytest.mark.parametrize("features", FEATURES[1:])
@pytest.mark.parametrize("shape", [(2, 9, 1, 20, 5), (8, 9, 1, 20, 5), (2, 9, 2, 20, 5)])
def test_every_feature_agrees_in_float32(shape, features, interpreted):
    check_against_autograd(shape, features, "float32", steps=2)


@pytest.mark.parametrize("name", ["tensor cores", "narrow deep"])
def test_products_of_pieces_keep_every_bit(name):
    assert gradient_error(Triton, SHAPES[name], "cpu", members=1) < 3e-7


@pytest.mark.parametrize("sampling", ["shuffle", "sequential"])
@pytest.mark.parametrize("depth", [1, 2])
def test_epochs_agree_with_autograd(depth, sampling):
    check_descent(Triton, (2, 5, depth, 11, 8), "cpu", 3, sampling=sampling)


@pytest.mark.parametrize(
    ("shape", "rule"),
    [
        (SHAPES["slices"], neuron_adam),
        ((2, 9, 1, 256, None), sgd),
        ((1, 9, 1, 300, 256), sgd),
        ((2, 40, 2, 20, 15), neuron_adam),
        ((2, 40, 3, 15, None), sgd),
    ],
)
def test_a_team_changes_no_bit(shape, rule):
    smooth = (
        (Activation.of("tanh"), True, True, shape[2] == 1) if shape[0] == 2 and rule is sgd else ()
    )

    def trained():
        problem, state, cohort, table = job(shape, torch.float64, "cpu", 2, rule, smooth)
        state.diverged[1] = True
        Triton(problem).advance(state, cohort, 0, table[:, :2])
        return vars(state)

    alone = trained()
    with teams_of(2):
        torch.testing.assert_close(trained(), alone, rtol=0, atol=0)


@pytest.mark.parametrize("room", [1, 132, 528])
@pytest.mark.parametrize("members", [1, 15, 133, 5000])
def test_a_launch_fits_the_card_and_few_members_fill_it(members, room):
    problem, _, cohort, _ = job((31, 12_000, 1, 99, 50), torch.float32)
    plan = Triton(problem).prepare(cohort.program)[0]
    teams, size = triton_backend.choose_teams(plan, members, room)
    assert teams * size >= min(room, members * plan.shares) / 2
    assert teams * size <= room or size == 1


@pytest.mark.parametrize("depth", [1, 2])
def test_a_diverged_member_is_left_as_it_was(depth, monkeypatch):
    monkeypatch.setattr(triton_backend, "SCRATCH", 1)  # a launch for each member
    states = []
    for kind in (Triton, Batched):
        problem, state, cohort, table = job((2, 5, depth, 9, 4), torch.float64, "cpu", 4)
        state.limits[0], state.weights[1, 0], state.diverged[2] = 0, np.nan, True
        kind(problem).advance(state, cohort, 2**31 - 9, table)
        states.append(vars(state))
    torch.testing.assert_close(*states, rtol=1e-12, atol=1e-14, equal_nan=True)
    assert states[0]["steps"].tolist() == [0, 0, 0, 3]


@pytest.mark.parametrize("case", range(8))
def test_random_models_agree_with_autograd(case, interpreted):
    assert_matches_reference(*random_model(case, small=True), steps=2)


@pytest.mark.parametrize("name", ["tensor cores", "spans", "slices", "many inputs", "wide deep"])
def test_a_smooth_model_agrees_in_the_larger_tilings(name, interpreted):
    model = {"activation": "tanh", "bias": "none", "skip": SHAPES[name][2] == 1}
    check_against_autograd(SHAPES[name], {"optimizer": "neuron_adam"} | model, "float64", steps=2)


def test_a_users_rule_and_an_edit_to_it():
    def edited(p, g, m, t, lr):
        return every_operation(p, -g, m, t, lr)

    edited.__name__ = edited.__qualname__ = every_operation.__name__
    weights = []
    for rule in (every_operation, edited):
        for kind in (Triton, Batched):
            problem, state, cohort, table = job((1, 9, 1, 9, None), torch.float64, "cpu", 1, rule)
            kind(problem).advance(state, cohort, 0, table)
            weights.append(state.weights)
        torch.testing.assert_close(*weights[-2:], rtol=0, atol=1e-14)
    assert not torch.allclose(weights[0], weights[2])


@pytest.mark.parametrize("backend", ["triton", "graphs"])
def test_a_gpu_back_end_is_refused_on_the_cpu(backend):
    with pytest.raises(lp.PerceptraError, match="needs a CUDA GPU"):
        fit(population(backend=backend), lp.Convex1D(), 1)


@pytest.fixture
def on_a_card(monkeypatch):
    """Gives what `choose_backend` picks for a problem that claims to be on an H100."""
    simulate_gpu(monkeypatch)

    def chosen(name, shape=SHAPES["line"], is_verified=False, **options):
        problem, state, cohort, table = job(shape, torch.float32, **options)
        problem = replace(problem, device=torch.device("cuda"))
        first_updates = [FirstUpdate(state, cohort, 0, table[:, :1])] if is_verified else []
        return backends.choose_backend(problem, name, first_updates=first_updates).name

    return chosen


def test_auto_goes_by_the_problem(on_a_card, capsys):
    assert on_a_card("auto") == on_a_card("auto", (31, 12_000, 1, 500, None)) == "triton"
    assert on_a_card("auto", (100, 1000, 1, 5000, None)) == "graphs"
    assert on_a_card("auto", clip=("norm", 1.0)) == "graphs"
    assert not capsys.readouterr().err
    with pytest.raises(lp.PerceptraError, match=r"does not clip.*use backend: auto"):
        on_a_card("triton", clip=("norm", 1.0))


@pytest.mark.parametrize("fault", ["missing", "old card", "compiler"])
def test_a_triton_that_cannot_run_gives_way_in_one_line(fault, on_a_card, monkeypatch, capsys):
    def fail(*_, **__):
        raise RuntimeError("ptxas failed:\n  in many lines")

    if fault == "missing":
        monkeypatch.setitem(sys.modules, triton_backend.__name__, None)
    elif fault == "old card":
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    else:
        monkeypatch.setattr(triton_backend.train, "run", fail)
    for _ in range(2):
        assert on_a_card("auto", is_verified=True) == "graphs"
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Warning: The triton back end cannot run") and "graphs" in line
    with pytest.raises(lp.PerceptraError, match="use backend: auto"):
        on_a_card("triton", is_verified=True)


def test_a_card_that_pytorch_cannot_drive_is_told_from_none(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    present, obstacle = backends.probe_cuda_device.__wrapped__()
    assert present and "PyTorch cannot drive the card" in obstacle
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert backends.probe_cuda_device.__wrapped__() == (False, "no CUDA card is visible")


def test_a_member_too_large_for_32_bit_offsets_is_refused():
    problem, _, cohort, _ = job((1, 2, 1, 9, None), torch.float32)
    huge = kernels.Problem(kernels.Architecture(1, 30_000, 2), problem.x, problem.y)
    with pytest.raises(ValueError, match="under 2³¹"):
        triton_backend.Plan(huge, cohort.program, triton_backend.choose_tiles(huge))


def test_it_compiles_for_an_a100_and_an_h100():
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(
        [sys.executable, kernels.__file__], env=environment, capture_output=True, text=True
    )
    assert done.stdout.count("compiled for sm_90") == 3, done.stderr
    assert done.stdout.count("compiled for sm_80") == 2, done.stderr
