"""The comparison of the Triton kernel with PyTorch before a fit, in Triton's interpreter."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from kernels import (
    ILL_CONDITIONED,
    SHAPES,
    inject_kernel_fault,
    job,
    simulate_gpu,
    table,
    verify_on_ill_conditioned,
)
from reference import fit, population

import lightning_perceptra as lp
from lightning_perceptra.engine.backends import choose_backend

tl = pytest.importorskip("triton.language")  # the interpreter looks for it here
interpreter = pytest.importorskip("triton.runtime.interpreter")
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="test_gpu.py runs it for real")

from lightning_perceptra.engine.triton import verification  # noqa: E402
from lightning_perceptra.engine.triton.backend import Triton  # noqa: E402

PRECISIONS = ["float64", "float32", "tf32"]
SHALLOW, DEEP = (9, 14, 1, 30, None), (5, 9, 2, 30, 11)


@pytest.fixture(autouse=True)
def simulated_gpu(monkeypatch):
    """The interpreter ignores TF32, so its operands are truncated here as on a tensor core."""
    simulate_gpu(monkeypatch)
    builder = interpreter.interpreter_builder
    create_dot = builder.create_dot

    def truncate_mantissa(handle):
        bits = np.ascontiguousarray(handle.data).view(np.int32) & -(2**13)
        return interpreter.TensorHandle(bits.view(np.float32), handle.dtype)

    def create_truncating_dot(left, right, total, precision, *options):
        if precision.name == "TF32":
            left, right = truncate_mantissa(left), truncate_mantissa(right)
        return create_dot(left, right, total, precision, *options)

    monkeypatch.setattr(builder, "create_dot", create_truncating_dot)


def train_with(backend, shape=SHALLOW, steps=2, **settings):
    dim, width, depth, n, batch = shape
    module = population(depth, width=width, backend=backend, **settings)
    return fit(module, table(dim, n, batch), steps)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("fault", "shape"), [("derivative", SHALLOW), ("layout", DEEP)])
def test_a_wrong_kernel_never_trains(fault, shape, precision, monkeypatch, capsys):
    inject_kernel_fault(monkeypatch, fault)
    module = train_with("auto", shape, precision=precision)
    assert module.members()["backend"].tolist() == ["graphs"]
    assert torch.equal(module.weights, train_with("graphs", shape, precision=precision).weights)
    (line,) = capsys.readouterr().err.splitlines()
    assert "differs from PyTorch's" in line and "graphs" in line


def test_a_wrong_kernel_is_refused_even_if_the_first_lr_is_zero(monkeypatch):
    inject_kernel_fault(monkeypatch, "derivative")
    with pytest.raises(lp.PerceptraError, match=r"differs from PyTorch's.*use backend: auto"):
        train_with("triton", optimizer="sgd", precision="float32", schedule=lambda step: step)


@pytest.mark.parametrize(("precision", "error"), [("float64", 1e-6), ("float32", 0.01)])
def test_a_small_error_in_one_bias_of_one_member_is_detected(precision, error, monkeypatch):
    launch = Triton.launch

    def launch_with_error(backend, state, *arguments, **options):
        initial_bias = state.weights[-1, -1].clone()
        launch(backend, state, *arguments, **options)
        state.weights[-1, -1] += error * (state.weights[-1, -1] - initial_bias)

    monkeypatch.setattr(Triton, "launch", launch_with_error)
    with pytest.raises(lp.PerceptraError, match="the biases of layer 2"):
        train_with("triton", optimizer="sgd", precision=precision, seeds=2)


@pytest.mark.filterwarnings("ignore:invalid value")  # the interpreter computes with NumPy
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("case", ILL_CONDITIONED)
def test_rounding_raises_no_false_alarm(case, precision, monkeypatch):
    monkeypatch.setattr(verification, "TRIAL_COUNT", 1)
    verify_on_ill_conditioned(case, DEEP if precision == "tf32" else SHALLOW, precision)


def test_verification_changes_no_result_and_no_random_state(monkeypatch, capsys):
    random_state = torch.get_rng_state()
    verified = train_with("auto", seeds=2)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert set(verified.members()["backend"]) == {"triton"} and not capsys.readouterr().err
    monkeypatch.setattr(verification, "verify_kernel", lambda *_: None)
    unverified = train_with("auto", seeds=2)
    assert torch.equal(verified.weights, unverified.weights)
    assert torch.equal(verified.state.moments, unverified.state.moments)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_failure_on_another_rank_applies_to_every_rank(rank, capsys):
    problem = replace(job(SHAPES["line"], torch.float64)[0], device=torch.device("cuda"))
    ranks = SimpleNamespace(rank=rank, gather=lambda failure: [failure, None, "rank 2 failed"])
    assert choose_backend(problem, ranks=ranks).name == "graphs"
    assert capsys.readouterr().err.count("rank 2 failed") == (1 if rank == 0 else 0)
    with pytest.raises(lp.PerceptraError, match="rank 2 failed"):
        choose_backend(problem, "triton", ranks=ranks)
