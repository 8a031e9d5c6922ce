"""Cases and checks for the GPU back ends, shared by the tests with and without a GPU.

`python tests/support/kernels.py` compiles the Triton kernel for an A100 and an H100, which needs
no GPU.
"""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
from reference import assert_matches_reference, fit, population, train_reference

import lightning_perceptra as lp
from lightning_perceptra.engine import backends
from lightning_perceptra.engine.batched.backend import Batched
from lightning_perceptra.engine.problem import OptimizerGroup, Problem, State
from lightning_perceptra.engine.rules import neuron_adam, sgd, trace
from lightning_perceptra.io.inputs import Inputs
from lightning_perceptra.modules import updates
from lightning_perceptra.networks.architecture import Architecture
from lightning_perceptra.networks.layers import as_module
from lightning_perceptra.theory.activations import Activation
from lightning_perceptra.theory.losses import Loss
from lightning_perceptra.tracing.code import Code

# (dim, width, depth, n, batch) for each way of tiling. No size is a whole number of tiles.
SHAPES = {
    "line": (1, 70, 1, 30, None),
    "long line": (1, 9, 1, 300, None),
    "columns": (3, 270, 1, 40, 11),
    "tensor cores": (9, 70, 1, 90, 50),
    "long batch": (17, 20, 1, 70, None),
    "many inputs": (70, 20, 1, 40, 9),
    "narrow deep": (1, 7, 3, 90, 70),
    "wide deep": (5, 70, 2, 70, None),
    "slices": (8, 530, 1, 30, 7),
    "spans": (2, 40, 1, 300, 270),
    "tensor spans": (8, 17, 1, 1030, None),
}
FEATURES = [
    {"optimizer": "neuron_adam", "weight_decay": 0.1, "penalize_biases": True},
    {"optimizer": "adamw", "weight_decay": 0.1, "freeze": "outer", "schedule": "cosine"},
    {"optimizer": "momentum", "weight_decay": 0.01, "parametrization": "mean_field"},
    {"optimizer": "sgd", "freeze": "hidden"},
]


def table(dim, n, batch):
    x = np.random.default_rng(dim).normal(size=(n, dim))
    return lp.Table(x=x, y=np.sin(2 * x[:, 0]), batch_size=batch)


def check_against_autograd(shape, features, precision, seeds=(2**31 - 2,), **run):
    dim, width, depth, n, batch = shape
    settings = {"width": width, "depth": depth, "lr": 0.01, "seeds": list(seeds)}
    settings |= features | {"precision": precision}
    if "adam" in settings["optimizer"]:
        settings["eps"] = 1e-3  # a smaller one magnifies the rounding of tiny gradients
    if depth > 1:
        settings |= {"init": "xavier", "parametrization": "plain"}
    tolerance = 1e-10 if precision == "float64" else 2e-6
    assert_matches_reference(table(dim, n, batch), settings, tolerance=tolerance, **run)


def every_operation(p, g, m, t, lr, floor=0.1):
    m = 0.9 * m + 0.1 * g
    step = lp.where(abs(m) > 1e-3, lp.sign(m), m / lp.sqrt(floor + p * p))
    step = step + 0.1 * lp.tanh(p) * lp.erf(m) * lp.log(floor + lp.exp(p)) / lp.log(1 + t)
    return lr / t * lp.minimum(step, float("inf")), m


def job(shape, dtype, device="cpu", members=2, rule=neuron_adam, model=(), **options):
    """A problem, a random state, a cohort and coefficients for 3 updates, to give a back end."""
    dim, width, depth, n, batch = shape
    rng, program = np.random.default_rng(0), trace(rule)
    x, architecture = rng.normal(size=(n, dim)), Architecture(dim, width, depth, *model)
    problem = Problem(architecture, x, x[:, 0], batch, dtype, torch.device(device), **options)
    weights = rng.standard_normal((members, architecture.size), np.float32) / (width + dim) ** 0.5
    tensors = (
        torch.tensor(weights, dtype=dtype),
        torch.zeros(members, program.states, architecture.size, dtype=dtype),
        torch.zeros(members, dtype=torch.int64),
        torch.zeros(members, dtype=torch.bool),
        torch.full((members,), 1e30, dtype=torch.float64),
        torch.zeros(members, dtype=torch.float64),
    )
    rows = np.arange(members)
    cohort = OptimizerGroup(program, rows, rows, np.zeros(members), rows * 0)
    coefficients = np.full((1, 3, len(program.coefficients.results)), 0.01)
    return problem, State(*(tensor.to(device) for tensor in tensors)), cohort, coefficients


def check_descent(backend, shape, device, steps, **options):
    """Hold a back end to autograd under the `sampling` and `clip` of `options`."""
    problem, state, cohort, _ = job(shape, torch.float64, device, 1, sgd, **options)
    network = as_module(problem.architecture, state.weights[0], Inputs(shape[0]))
    data = SimpleNamespace(train=(problem.x[0], problem.y[0]), **vars(problem))
    train_reference(network, data, steps, 0, problem.clip, optimizer="sgd", lr=0.01)
    engine = backend(problem)
    for start, stop in [(0, 1), (1, steps)]:
        engine.advance(state, cohort, start, np.full((1, stop - start, 1), 0.01))
    found = as_module(problem.architecture, state.weights[0].cpu(), Inputs(shape[0]))
    torch.testing.assert_close(found.state_dict(), network.state_dict(), rtol=0, atol=1e-13)


def gradient_error(backend, shape, device, members=2, **options):
    """The relative error of float32 gradients, against the batched back end's in float64."""

    def gradients(kind, dtype):
        problem, state, cohort, table = job(shape, dtype, device, members, _keep, **options)
        kind(problem).advance(state, cohort, 0, table[:, :1])
        return state.moments[:, 0].double()

    found, exact = gradients(backend, torch.float32), gradients(Batched, torch.float64)
    return float(((found - exact).norm(dim=1) / exact.norm(dim=1)).median())


def _keep(g, kept):
    return 0.0, g


def simulate_gpu(monkeypatch):
    """Make `choose_backend` treat every problem as one on an H100, and compute it on the CPU."""
    initialize = Batched.__init__

    def initialize_on_cpu(backend, problem, split=None):
        initialize(backend, replace(problem, device=torch.device("cpu")), split)

    def choose_on_gpu(problem, *arguments):
        return backends.choose_backend(replace(problem, device=torch.device("cuda")), *arguments)

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(Batched, "__init__", initialize_on_cpu)
    monkeypatch.setattr(backends, "Graphs", type("Graphs", (Batched,), {"name": "graphs"}))
    monkeypatch.setattr(updates, "choose_backend", choose_on_gpu)
    backends.warn_once.cache_clear()


def inject_kernel_fault(monkeypatch, fault):
    """Compile the kernel with a wrong part. PyTorch's back ends are not affected."""
    from lightning_perceptra.engine.triton import backend, plan

    compile_formula, lay_out = plan.compile_formula, backend.Triton._lay_out

    def compile_with_wrong_derivative(formula, bits):
        code = formula.code
        if isinstance(formula, Loss):  # the loss is right, and its derivative 1.5 times too large
            count = len(code.instructions)
            scaling = ("constant", 1.5), ("multiply", code.results[1], count)
            code = Code((*code.instructions, *scaling), (code.results[0], count + 1))
        return compile_formula(SimpleNamespace(code=code, inputs=formula.inputs), bits)

    def lay_out_without_last_input(triton, kernel_plan):
        data = lay_out(triton, kernel_plan)
        data.select(1 if triton.problem.full_batch else 2, kernel_plan.dim - 1).zero_()
        return data

    if fault == "derivative":
        monkeypatch.setattr(plan, "compile_formula", compile_with_wrong_derivative)
    else:
        monkeypatch.setattr(backend.Triton, "_lay_out", lay_out_without_last_input)


def signum(g, m, lr):
    m = 0.9 * m + g
    return lr * lp.sign(m), m


# Inputs on which rounding changes an update the most: (x scale, x offset, the module's settings).
ILL_CONDITIONED = {
    "exact kinks": (1, 0, {"init": "data_dependent"}),
    "cancelling gradient": (1, 0, {"gain": 1e-9, "activation": "tanh", "eps": 1e-30}),
    "saturated": (300, 0, {"activation": "tanh", "bias": "zero"}),
    "large offset": (1, 1000, {"init": "data_dependent", "optimizer": "sgd"}),
    "sign rule": (1, 0, {"optimizer": signum}),
    "compensated": (1, 0, {"optimizer": "sgd", "weight_decay": 1e-3}),
    "zero weights": (1, 0, {"gain": 0}),
    "overflow": (1, 0, {"variants": {"finite": {}, "infinite": {"gain": 1e30}}}),
    "nan rule": (1, 0, {"optimizer": lambda g, lr: lr * (g - g) / (g - g)}),
}


def verify_on_ill_conditioned(case, shape, precision, **trainer):
    """Set up a fit that requires Triton, on symmetric inputs and centred targets."""
    scale, offset, settings = ILL_CONDITIONED[case]
    dim, width, depth, n, batch = shape
    half = np.random.default_rng(0).normal(size=(n // 2, dim))
    x = np.concatenate([half, -half])
    y = np.linalg.norm(x, axis=1)
    data = lp.Table(x=scale * x + offset, y=y - y.mean(), batch_size=batch, standardize=False)
    module = population(depth, width=width, precision=precision, backend="triton", **settings)
    assert set(fit(module, data, 0, **trainer).members()["backend"]) == {"triton"}


def compile_for(capability, shape, dtype, **options):
    """The Triton kernel, compiled as a launch on such a GPU would compile it."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import mangle_type

    from lightning_perceptra.engine.triton.backend import Plan, Triton, train

    problem, _, cohort, _ = job(shape, dtype, **options)
    backend = Triton(problem)
    plan = Plan(problem, cohort.program, backend.tiles)
    given = backend.arguments(plan, cohort.program)
    constants = {name: given[name] for name in ("rule", "plan")}
    tensors = {name: mangle_type(v) for name, v in given.items() if torch.is_tensor(v)}
    types = dict.fromkeys(train.arg_names, "i64") | tensors | dict.fromkeys(constants, "constexpr")
    aligned = {(train.arg_names.index(name),): [["tt.divisibility", 16]] for name in tensors}
    source = triton.compiler.ASTSource(train, types, constants, aligned)
    options = {name: given[name] for name in given.keys() - types.keys()}
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


if __name__ == "__main__":
    for capability, name, dtype, sampling, activation, loss, *parts in [
        (90, "spans", torch.float64, "shuffle", "erf", "logistic", False, False, True),
        (90, "slices", torch.float32, "replacement", "relu", "squared"),
        (90, "narrow deep", torch.float32, "sequential", "softplus", "huber"),
        (80, "tensor cores", torch.float32, "shuffle", "tanh", "exponential", True, True, True),
        (80, "line", torch.float64, "shuffle", "leaky_relu", "hinge"),
    ]:
        model = {"model": (Activation.of(activation), *parts), "loss": Loss.of(loss)}
        kernel = compile_for(capability, SHAPES[name], dtype, sampling=sampling, **model)
        assert kernel.asm["cubin"] and kernel.metadata.shared < 99 * 1024
        assert "tf32" not in kernel.asm["ptx"]
        print(f"{name}: compiled for sm_{capability}")
