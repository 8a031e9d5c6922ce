"""Initialisers. Each returns a (weight [fan_out, fan_in], bias [fan_out]) pair per layer.

One asks by name for what it needs: `rng` (a NumPy generator seeded by the member), `sizes` (the
layers' sizes, inputs first), `data` (the DataModule) and `activation`. The data are in the user's
units, so the layers of an initialiser that asks for them are taken to act on those units too.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.networks.architecture import Architecture, Layers
from lightning_perceptra.plugins import Plugins, call_by_name
from lightning_perceptra.random_state import fork_global_generators
from lightning_perceptra.signatures import get_signature
from lightning_perceptra.theory.activations import RELU, Activation
from lightning_perceptra.theory.deep import DeepNetwork
from lightning_perceptra.theory.sawtooth import sawtooth_network

Initializer = Callable[..., Layers]


def _gaussian(
    rng: Generator, sizes: Sequence[int], variance: Callable[[int, int], float]
) -> Layers:
    """Hidden biases are drawn like their layer's weights, and the output bias is 0."""
    layers = []
    for fan_in, fan_out in pairwise(sizes):
        draw = rng.normal(0, math.sqrt(variance(fan_in, fan_out)), (fan_out, fan_in + 1))
        layers.append((draw[:, :-1], draw[:, -1]))
    return [*layers[:-1], (layers[-1][0], np.zeros(1))]


def xavier(rng: Generator, sizes: Sequence[int]) -> Layers:
    """Normal, with variance 2 / (fan_in + fan_out)."""
    return _gaussian(rng, sizes, lambda fan_in, fan_out: 2 / (fan_in + fan_out))


def he(rng: Generator, sizes: Sequence[int]) -> Layers:
    """Normal, with variance 2 / fan_in."""
    return _gaussian(rng, sizes, lambda fan_in, _: 2 / fan_in)


def normal(rng: Generator, sizes: Sequence[int]) -> Layers:
    """Standard normal, which suits the mean-field parametrisation."""
    return _gaussian(rng, sizes, lambda *_: 1.0)


def pytorch(rng: Generator, sizes: Sequence[int]) -> Layers:
    """Every weight and bias uniform on ±1/√fan_in, as in `torch.nn.Linear`."""
    draws = (rng.uniform(-1, 1, (out, into + 1)) / math.sqrt(into) for into, out in pairwise(sizes))
    return [(draw[:, :-1], draw[:, -1]) for draw in draws]


def data_dependent(
    rng: Generator, sizes: Sequence[int], data: Any, activation: Activation
) -> Layers:
    """He's directions, with each unit's kink on a training input and its pre-activations scaled to
    unit variance.
    """
    *hidden, outer = he(rng, sizes)
    x = data.run_inputs(data.train.x)
    h, layers = x[rng.permutation(len(x))[:2048]], []
    for weight, _ in hidden:
        z = h @ weight.T
        spread = z.std(axis=0)
        spread[spread <= 1e-12 * np.abs(z).max(axis=0)] = 1
        bias = -z[rng.integers(len(z), size=len(weight)), np.arange(len(weight))]
        layers.append((weight / spread[:, None], bias / spread))
        h = activation.over((z + bias) / spread)
    return [data.run_inputs.fold_scaling(*layers[0]), *layers[1:], outer]


def sawtooth(sizes: Sequence[int], data: Any) -> Layers:
    """The exact construction of Tᵏ, for the data's k, or else with k the depth."""
    depth = len(sizes) - 2
    return _layers(sawtooth_network(data.sawtooth_order or depth, sizes[1], depth))


def representation(rng: Generator, sizes: Sequence[int], data: Any) -> Layers:
    """Neurons sampled from the exact representation of the data's target."""
    return _layers(DeepNetwork.from_perceptron(data.sample_network(sizes[1], rng)))


def _layers(network: DeepNetwork) -> Layers:
    return list(zip(network.weights, network.biases, strict=True))


def balanced(matrices: list[Array]) -> None:
    """Give each hidden unit's outgoing weights the length of its incoming ones with its bias.

    The outer weights keep only their signs. Deeper units are rescaled until all are balanced.
    """
    *hidden, outer = matrices
    outer[:-1, 0] = np.copysign(np.linalg.norm(hidden[-1], axis=0), outer[:-1, 0])
    for _ in range(100 * len(hidden) ** 2):
        worst = 0.0
        for into, out in pairwise(matrices):
            lengths = np.linalg.norm(into, axis=0), np.linalg.norm(out[:-1], axis=1)
            ratio = np.divide(*lengths, out=np.ones(len(out) - 1), where=np.all(lengths, axis=0))
            into /= np.sqrt(ratio)
            out[:-1] *= np.sqrt(ratio)[:, None]
            worst = max(worst, np.abs(ratio - 1).max())
        if worst < 1e-14:
            break


def paired(matrices: list[Array]) -> None:
    """Make the last hidden layer's units twins with opposite outer weights, so that f = 0."""
    last, outer = matrices[-2:]
    if last.shape[1] % 2:
        raise PerceptraError(f"The width {last.shape[1]} cannot be paired: make it even.")
    last[:, 1::2], outer[1:-1:2], outer[-1] = last[:, ::2], -outer[:-1:2], 0


# These rearrange another initialiser's draw, as in paired(he). Alone they take xavier's.
ARRANGEMENTS = {function.__name__: function for function in (balanced, paired)}
# These stand for a function, whatever the parametrisation.
FUNCTIONS = (sawtooth, representation, data_dependent)
PLAIN_DRAWS = (xavier, he, normal, pytorch)  # they look at no data
INITIALIZERS: dict[str, Initializer] = {
    function.__name__: function for function in (*PLAIN_DRAWS, *FUNCTIONS)
}


@dataclass(frozen=True)
class Start:
    """The setting `init`, resolved: an initialiser, and the arrangements that follow it."""

    name: str
    initializer: Initializer
    arrangements: tuple[Callable[[list[Array]], None], ...]

    @classmethod
    def of(cls, text: str, shape: Architecture, plugins: Plugins) -> "Start":
        arrangements: list[Any] = []
        while found := re.fullmatch(rf"({'|'.join(ARRANGEMENTS)})(?:\((.*)\))?", text.strip()):
            arrangements.insert(0, ARRANGEMENTS[found[1]])
            text = found[2] or "xavier"
        initializer = plugins.resolve("init", text, INITIALIZERS | ARRANGEMENTS)
        exact = initializer in (sawtooth, representation)
        if exact and (shape.activation != RELU or (not shape.output_bias and text != "sawtooth")):
            raise PerceptraError(f"{text} builds a ReLU network with all biases: use another init.")
        if initializer in FUNCTIONS and not shape.hidden_biases:
            raise PerceptraError(f"{text} needs hidden biases: use another init, or bias: random.")
        return cls(text, initializer, tuple(arrangements))

    def finish(self, drawn: Array, shape: Architecture, biases: bool, gain: Any) -> Array:
        """A copy of a draw with the model's biases, arranged, and with each layer's gain."""
        gains = gain if isinstance(gain, list) else [gain] * (shape.depth + 1)
        if len(gains) != shape.depth + 1:
            raise PerceptraError(
                f"gain is {gain}: give one number, or {shape.depth + 1} for the layers."
            )
        matrices = shape.matrices(flat := drawn.copy())
        for layer, matrix in enumerate(matrices):
            if not (biases and shape.has_bias(layer)):
                matrix[-1] = 0
        for arrange in self.arrangements:
            arrange(matrices)
        for matrix, own in zip(matrices, gains, strict=True):
            matrix *= own
        return flat


def draw(initializer: Initializer, architecture: Architecture, seed: int, data: Any) -> Array:
    """The flat parameters that `initializer` gives for `seed`."""
    rng, sizes = np.random.default_rng([seed, 0]), architecture.sizes
    arguments = {"rng": rng, "sizes": sizes, "data": data, "activation": architecture.activation}
    if initializer in INITIALIZERS.values():
        layers = call_by_name("initialiser", initializer, **arguments)
    else:  # it may draw from the global generators of PyTorch, NumPy or Python
        with fork_global_generators(torch.device("cpu")) as seed_generators:
            seed_generators(seed)
            layers = call_by_name("initialiser", initializer, **arguments)
    expected_shapes = [((fan_out, fan_in), (fan_out,)) for fan_in, fan_out in pairwise(sizes)]
    try:
        arrays = [(np.asarray(weight, float), np.asarray(bias, float)) for weight, bias in layers]
        fits = [(weight.shape, bias.shape) for weight, bias in arrays] == expected_shapes
    except (TypeError, ValueError):
        fits = False
    is_standardized = data is not None and data.run_inputs.mean is not None
    if fits and is_standardized and "data" in get_signature(initializer).parameters:
        arrays[0] = data.run_inputs.unfold_scaling(*arrays[0])
    if not fits or not np.isfinite(flat := architecture.flatten(arrays)).all():
        raise PerceptraError(
            f"The initialiser {getattr(initializer, '__name__', initializer)} does not fit this "
            f"network: it must return finite (weight, bias) pairs with shapes {expected_shapes}."
        )
    return flat
