"""The shape of a network, and the flat vector that holds its parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import check_choice, check_count
from lightning_perceptra.theory.activations import RELU, Activation
from lightning_perceptra.theory.deep import DeepNetwork

Layers = Sequence[tuple[Array, Array]]


def frozen_layers(freeze: Any, depth: int) -> tuple[int, ...]:
    """The layers, from 0, that the setting `freeze` names."""
    named = {"hidden": tuple(range(depth)), "outer": (depth,)}
    if isinstance(freeze, list):
        return tuple(check_count("A frozen layer", layer, 1, depth + 1) - 1 for layer in freeze)
    return () if freeze is None else named[check_choice("freeze", freeze, named)]


@dataclass(frozen=True)
class Architecture:
    """`depth` hidden layers of `width` units between `dim` inputs and one output.

    The flat vector holds one row-major matrix [fan_in + 1, fan_out] per layer, whose last row is
    the bias, and then the skip's weights. For a perceptron that is w, b, a, c and v. A bias that
    the model lacks keeps its place, and stays 0.
    """

    dim: int
    width: int
    depth: int = 1
    activation: Activation = RELU
    hidden_biases: bool = True
    output_bias: bool = True
    skip: bool = False

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.dim, *[self.width] * self.depth, 1)

    @property
    def layers_size(self) -> int:
        """The length of the flat vector without the skip."""
        return (self.dim + 2 + (self.depth - 1) * (self.width + 1)) * self.width + 1

    @property
    def size(self) -> int:
        return self.layers_size + self.skip * self.dim

    def has_bias(self, layer: int) -> bool:
        return self.hidden_biases if layer < self.depth else self.output_bias

    def matrices(self, flat: Any) -> list[Any]:
        """Views [..., fan_in + 1, fan_out] of an array or tensor [..., size]."""
        views, start = [], 0
        for fan_in, fan_out in pairwise(self.sizes):
            stop = start + (fan_in + 1) * fan_out
            views.append(flat[..., start:stop].reshape(*flat.shape[:-1], fan_in + 1, fan_out))
            start = stop
        return views

    def skip_weights(self, flat: Any) -> Any:
        """A view [..., dim], which is empty without a skip."""
        return flat[..., self.layers_size :]

    def flatten(self, layers: Layers) -> Array:
        """The flat vector of (weight [fan_out, fan_in], bias [fan_out]) pairs. The skip is 0."""
        parts = [part.ravel() for weight, bias in layers for part in (weight.T, bias)]
        return np.concatenate([*parts, np.zeros(self.skip * self.dim)])

    def networks(self, flat: Any) -> DeepNetwork:
        """The networks of `flat` [..., size], in float64."""
        matrices = self.matrices(flat := np.asarray(flat, dtype=np.float64))
        return DeepNetwork(
            tuple(matrix[..., :-1, :].swapaxes(-1, -2) for matrix in matrices),
            tuple(matrix[..., -1, :] for matrix in matrices),
            activation=self.activation,
            skip=self.skip_weights(flat) if self.skip else None,
        )

    def save(self) -> dict[str, Any]:
        return vars(self) | {"activation": self.activation.save()}

    @classmethod
    def load(cls, saved: Mapping[str, Any]) -> "Architecture":
        return cls(**{**saved, "activation": Activation.load(saved["activation"])})
