"""Deep networks with one output, as plain arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightning_perceptra.arrays import Array, as_floats, as_points, finite_points
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.theory.activations import RELU, Activation
from lightning_perceptra.theory.hyperplanes import lengths
from lightning_perceptra.theory.perceptron import Perceptron, details, leak_of, transforms_points
from lightning_perceptra.theory.transforms import InputTransform

ACTIVATIONS = 2**18  # held at once, over all the members of a population


@dataclass(frozen=True)
class DeepNetwork:
    """Affine layers with σ between them: one network, or a population along a leading axis.

    Attributes:
        weights: Each layer's matrix, [..., fan_out, fan_in]. The last has fan_out 1.
        biases: Each layer's biases, [..., fan_out].
        inputs: As for a `Perceptron`.
        activation: σ. It can be given as in a module.
        skip: With one hidden layer, the v of a term v·x, [..., d]; or None.
    """

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    inputs: InputTransform | None = None
    activation: Activation = RELU
    skip: Array | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "activation", Activation.of(self.activation))
        for name in ("weights", "biases"):
            arrays = tuple(as_floats(name, array) for array in getattr(self, name))
            object.__setattr__(self, name, arrays)
        shapes = [w.shape for w in self.weights]
        if (
            min(map(len, shapes), default=0) < 2
            or len({shape[:-2] for shape in shapes}) > 1
            or [shape[:-1] for shape in shapes] != [b.shape for b in self.biases]
            or [shape[-2] for shape in shapes] != [*(shape[-1] for shape in shapes[1:]), 1]
        ):
            raise PerceptraError(
                f"Weights {shapes} and biases {[b.shape for b in self.biases]} do not chain to one "
                "output: give weights [..., fan_out, fan_in] and biases [..., fan_out]."
            )
        if self.skip is not None:
            object.__setattr__(self, "skip", self.to_perceptron().v)

    @classmethod
    def from_perceptron(cls, net: Perceptron) -> "DeepNetwork":
        """The same weights, as a network with one hidden layer."""
        weights, biases = (net.w, net.a[..., None, :]), (net.b, net.c[..., None])
        return cls(weights, biases, net.inputs, net.activation, net.v)

    def to_perceptron(self) -> Perceptron:
        """The same weights as a `Perceptron`, if there is exactly one hidden layer."""
        if len(self.widths) != 1:
            raise PerceptraError(
                f"A Perceptron has one hidden layer, not {len(self.widths)}: in one dimension, use "
                "PiecewiseLinear.from_network(net).to_perceptron()."
            )
        (w, a), (b, c) = self.weights, self.biases
        return Perceptron(w, b, a[..., 0, :], c[..., 0], self.inputs, self.activation, self.skip)

    @property
    def dim(self) -> int:
        return int(self.weights[0].shape[-1])

    @property
    def widths(self) -> tuple[int, ...]:
        """The sizes of the hidden layers."""
        return tuple(b.shape[-1] for b in self.biases[:-1])

    def __getitem__(self, members: Any) -> "DeepNetwork":
        """One member of a population, or some of them."""
        weights, biases = (tuple(a[members] for a in own) for own in (self.weights, self.biases))
        skip = None if self.skip is None else self.skip[members]
        inputs = self.inputs and self.inputs[members]
        return DeepNetwork(weights, biases, inputs, self.activation, skip)

    def __repr__(self) -> str:
        more = details(self.weights[0].shape[:-2], self.activation, self.skip)
        return f"DeepNetwork(dim={self.dim}, widths={self.widths}{more})"

    def as_trained(self) -> "DeepNetwork":
        """The same weights, called on inputs as they take them."""
        return replace(self, inputs=None)

    def as_relu(self) -> "DeepNetwork":
        """The same function as a ReLU network with no skip."""
        if len(self.widths) == 1:
            return DeepNetwork.from_perceptron(self.to_perceptron().as_relu())
        if not (slope := leak_of(self.activation)):
            return self
        first, *others = self.weights
        *hidden, outer = first, *(np.concatenate([w, -slope * w], -1) for w in others)
        weights = (*(np.concatenate([w, -w], -2) for w in hidden), outer)
        biases = (*(np.concatenate([b, -b], -1) for b in self.biases[:-1]), self.biases[-1])
        return DeepNetwork(weights, biases, self.inputs)

    def fold_scaling(self) -> "DeepNetwork":
        """Return the same function with weights that act on the user's inputs directly."""
        if self.inputs is None:
            return self
        if self.skip is not None:
            return DeepNetwork.from_perceptron(self.to_perceptron().fold_scaling())
        return self._replace_first_layer(self.inputs.fold_scaling, None)

    def unfold_scaling(self, inputs: InputTransform) -> "DeepNetwork":
        """The inverse of `fold_scaling`, for a network that was trained behind `inputs`."""
        if self.skip is not None:
            return DeepNetwork.from_perceptron(self.to_perceptron().unfold_scaling(inputs))
        return self._replace_first_layer(inputs.unfold_scaling, inputs)

    def _replace_first_layer(
        self, convert: Callable[[Array, Array], tuple[Array, Array]], inputs: InputTransform | None
    ) -> "DeepNetwork":
        weight, bias = convert(self.weights[0], self.biases[0])
        weights, biases = (weight, *self.weights[1:]), (bias, *self.biases[1:])
        return DeepNetwork(weights, biases, inputs, self.activation)

    @transforms_points
    def __call__(self, x: Array) -> Array:
        """The outputs [..., n] at the inputs [n, d], without ever holding all activations."""
        x = as_points(x, self.dim)
        outputs = np.concatenate(
            [layers[-1][..., 0, :] for layers in self._activations(x)], axis=-1
        )
        return outputs if self.skip is None else outputs + self.skip @ x.T

    def layer_norms(self) -> Array:
        """½ |W_l|² for each layer, [..., layers]. Biases and the skip do not count."""
        return np.stack([(w**2).sum(axis=(-2, -1)) / 2 for w in self.weights], axis=-1)

    def weight_norm(self) -> Array:
        """½ Σ_l |W_l|², [...]."""
        return np.asarray(self.layer_norms().sum(axis=-1))

    def path_norm(self) -> Array:
        """The sum over paths of the absolute product of their weights, [...].

        A path starts at a unit of the first layer with the Euclidean length of its input weights,
        so that one hidden layer gives Σ |a_j| |w_j| in every dimension.
        """
        paths = lengths(self.weights[0])[..., None]
        for w in self.weights[1:]:
            paths = np.abs(w) @ paths
        return np.asarray(paths[..., 0, 0])

    @transforms_points
    def dead_fraction(self, x: Array) -> Array:
        """The share of hidden units whose output is zero at every input [n, d], [...].

        A member with a weight that is not finite gives NaN.
        """
        if self.activation != RELU:
            raise PerceptraError(f"Only ReLU units die, and these are {self.activation.name}.")
        points, w, b = finite_points(x, self.dim), self.weights[0], self.biases[0]
        silent = [np.ones(b.shape, dtype=bool) for b in self.biases[:-1]]
        with np.errstate(all="ignore"):
            if len(silent) == 1:
                silent = [
                    silent_neurons(w.reshape(-1, self.dim), b.ravel(), points).reshape(b.shape)
                ]
            else:
                for layers in self._activations(points):
                    silent = [s & (h.max(-1) <= 0) for s, h in zip(silent, layers, strict=False)]
                    if not any(map(np.any, silent)):
                        break
        finite = [np.isfinite(w).all((-2, -1)) for w in self.weights]
        finite += [np.isfinite(b).all(-1) for b in self.biases]
        share = sum(s.sum(-1) for s in silent) / max(1, sum(self.widths))
        return np.where(np.all(finite, axis=0), share, np.nan)

    def _activations(self, x: Array) -> Iterator[list[Array]]:
        """Every layer's outputs [..., fan_out, rows], for one block of rows after another."""
        points = as_points(x, self.dim)
        rows = max(16, ACTIVATIONS // max(1, sum(b.size for b in self.biases)))
        for start in range(0, max(1, len(points)), rows):
            h, layers = points[start : start + rows].T, []
            for layer, (w, b) in enumerate(zip(self.weights, self.biases, strict=True), start=1):
                h = w @ h if w.shape[-1] > 1 else w * h
                h += b[..., None]
                h = h if layer == len(self.weights) else self.activation.over(h)
                layers.append(h)
            yield layers


def silent_neurons(w: Array, b: Array, points: Array) -> np.ndarray:
    """Whether w·x + b ≤ 0 at all points, for w [m, d] and b [m], without a whole forward pass."""
    if points.shape[1] == 1:
        return np.asarray(np.maximum(w * points.min(), w * points.max())[:, 0] <= -b)
    silent, waiting, start = np.zeros(len(b), dtype=bool), np.arange(len(b)), 0
    while waiting.size and start < len(points):  # most neurons fire on the first few points
        stop = start + max(16, 2**18 // waiting.size)
        still = (points[start:stop] @ w.T).max(0) <= -b
        waiting, w, b, start = waiting[still], w[still], b[still], stop
    silent[waiting] = True
    return silent
