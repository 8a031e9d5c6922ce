"""Reading a network out of a PyTorch module, a state_dict or arrays that were made elsewhere."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from lightning_perceptra.errors import PerceptraError, check_choice, check_number
from lightning_perceptra.io.inputs import Inputs
from lightning_perceptra.networks import state_dicts
from lightning_perceptra.networks.layers import activation_of
from lightning_perceptra.networks.state_dicts import REMEDY, Layer
from lightning_perceptra.theory.activations import RELU, Activation
from lightning_perceptra.theory.deep import DeepNetwork
from lightning_perceptra.theory.perceptron import Perceptron

FACTORS = {"1": 0.0, "1/m": -1.0, "1/sqrt(m)": -0.5}  # as powers of the width
# What is tried on a module that calls its activation as a function.
_USUAL = (*Activation.built_in, "leaky_relu(0.1)", "leaky_relu(0.2)")


class Imported(NamedTuple):
    """A float64 copy of a network in the plain form.

    Attributes:
        biased: Whether all its hidden layers have biases.
        output_bias: Whether its last layer has one.
    """

    network: DeepNetwork
    biased: bool
    output_bias: bool


def import_network(
    weights: Any, activation: Activation | None = None, skip: bool = False, factor: Any = None
) -> Imported:
    """Read arrays, a module, a state_dict, or a checkpoint that holds one.

    A module is run, to find its `activation` and `factor` and to check them. A state_dict does not
    record those, so there they are taken on trust: by default ReLU and 1.
    """
    if isinstance(weights, Perceptron):
        weights = DeepNetwork.from_perceptron(weights)
    if isinstance(weights, DeepNetwork):
        if activation and weights.activation not in (RELU, activation):
            raise PerceptraError(f"The network has {weights.activation.name}: drop activation.")
        network = replace(weights, activation=activation or weights.activation)
        return _scaled(Imported(network, True, True), factor)
    if isinstance(weights, nn.Module):
        return _from_module(weights, activation, factor)
    if isinstance(weights, list | tuple) and len(weights) in (3, 4):
        weights = dict(zip("Wbac", weights, strict=False))
    if not isinstance(weights, Mapping):
        raise PerceptraError(
            f"Cannot read weights from a {type(weights).__name__}: give a module, a state_dict, or "
            "(W, b, a)."
        )
    state = {k: v for k, v in state_dicts.state_dict(weights).items() if v is not None}
    if state.keys() == {"weights", "steps", "diverged"}:
        raise PerceptraError("A population's state_dict lacks its shape: give the module itself.")
    scaling = state_dicts.take_scaling(state)
    layers = state_dicts.find_layers(state_dicts.named_as_layers(state))
    return _scaled(_network(layers, scaling, activation or RELU, skip), factor)


def _network(layers: list[Layer], scaling: Any, activation: Activation, skip: bool) -> Imported:
    linear = state_dicts.take_skip(layers := list(layers), skip)
    _, weights, biases, biased = zip(*state_dicts.chain(layers), strict=True)
    inputs = Inputs(weights[0].shape[1], **scaling) if len(scaling) == 2 else None
    if linear is None:
        return Imported(
            DeepNetwork(weights, biases, inputs, activation), all(biased[:-1]), biased[-1]
        )
    biases = (*biases[:-1], biases[-1] + linear.bias)
    network = DeepNetwork(weights, biases, inputs, activation, linear.weight[0])
    return Imported(network, all(biased[:-1]), biased[-1] or linear.biased)


def _scaled(found: Imported, factor: Any, whole: bool = False) -> Imported:
    """Take the factor into the weights; if `whole`, into the output bias too.

    The two layers of a ReLU network share it, which gives the mean-field weight norm.
    """
    net = found.network
    if isinstance(factor, str):
        factor = net.widths[0] ** FACTORS[check_choice("factor", factor.replace(" ", ""), FACTORS)]
    if factor is None or check_number("factor", factor, 0, ends="()") == 1:
        return found
    if len(net.widths) > 1:
        raise PerceptraError("A factor needs one hidden layer: multiply the weights yourself.")
    (w, a), (b, c), inner = (
        net.weights,
        net.biases,
        1 if net.activation.slope is None else factor**0.5,
    )
    scaled: Any = {
        "weights": (inner * w, factor / inner * a),
        "biases": (inner * b, factor**whole * c),
    }
    return found._replace(network=replace(net, **scaled))


def _from_module(module: nn.Module, activation: Activation | None, factor: Any) -> Imported:
    own = {name: activation_of(part) for name, part in module.named_modules()}
    for name, part in module.named_modules():
        if type(part).__module__ == nn.ReLU.__module__ and not (own[name] or activation):
            raise PerceptraError(
                f"Layer {name!r} is a {type(part).__name__}: give it as a function in `activation`."
            )
    try:
        twin = copy.deepcopy(module).to("cpu", torch.float64).eval()
    except Exception as error:  # a user's module may fail in any way
        raise PerceptraError(f"Cannot copy the module ({error}): give its state_dict.") from error
    held = [activation] if activation else [found for found in own.values() if found]
    probes: dict[int, list[Any]] = {}
    for found in _readings(twin, held[:1] or [*map(Activation.of, _USUAL)], factor):
        if (dim := found.network.dim) not in probes:
            probes[dim] = _probe(twin, dim)
        pairs = ((found.network(x), outputs) for x, outputs in probes[dim])
        if all(np.abs(ours - theirs).max() <= 1e-8 * np.abs(ours).max() for ours, theirs in pairs):
            return found
    tried = held[0].name if held else "a usual activation"
    raise PerceptraError(
        f"The module computes more than its layers and {tried}: set activation or factor, "
        f"or {REMEDY}"
    )


def _readings(twin: nn.Module, activations: list[Activation], factor: Any) -> Iterator[Imported]:
    """The networks that a module with these weights may be."""
    scaling = state_dicts.take_scaling(state := twin.state_dict())
    forms = [
        [
            state_dicts.read_layer(f"{name}.weight", part.weight, part.bias)
            for name, part in twin.named_modules()
            if isinstance(part, nn.Linear)
        ]
    ]
    if state_dicts.named_as_layers(state, False) is not state or len(forms[0]) < 2:
        named = (state_dicts.named_as_layers(state, turned) for turned in (False, True))
        forms = [*map(state_dicts.find_layers, named)]
    for layers, activation in product(forms, activations):
        found = _network(layers, scaling, activation, skip=True)
        usual = FACTORS if len(found.network.widths) == 1 else ["1"]
        for own, whole in product(usual if factor is None else [factor], (False, True)):
            yield _scaled(found, own, whole)


def _probe(twin: nn.Module, dim: int) -> list[Any]:
    """Inputs of many sizes, with the module's outputs."""
    inputs = [
        scale * np.random.default_rng(0).normal(size=(64, dim)) for scale in np.logspace(-2, 4, 7)
    ]
    try:
        with torch.no_grad():
            return [(x, twin(torch.from_numpy(x)).reshape(len(x)).numpy()) for x in inputs]
    except Exception as error:
        raise PerceptraError(
            f"The module does not map float64 inputs [n, {dim}] to n outputs: give its state_dict, "
            "and its activation."
        ) from error
