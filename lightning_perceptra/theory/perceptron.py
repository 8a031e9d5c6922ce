"""The two-layer network f(x) = c + v·x + Σ_j a_j σ(w_j·x + b_j), as plain arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, Protocol, Self, cast

import numpy as np

from lightning_perceptra.arrays import Array, as_floats, as_points
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.theory.activations import RELU, Activation
from lightning_perceptra.theory.transforms import InputTransform

BIAS_CHOICES = ("random", "zero", "none")  # of the setting `bias`


def details(leading: tuple[int, ...], activation: Activation, skip: Any) -> str:
    """What a `repr` says beyond the sizes of one ReLU network."""
    text = f", members={'×'.join(map(str, leading))}" if leading else ""
    text += f", activation={activation.name}" * (activation != RELU)
    return text + ", skip" * (skip is not None)


def leak_of(activation: Activation) -> float:
    """The slope of a ReLU on the left. Other activations have no kinks and no seminorm."""
    if activation.slope is None:
        raise PerceptraError(
            f"This needs relu or leaky_relu, and the network has {activation.name}."
        )
    return activation.slope


class _Network(Protocol):
    @property
    def inputs(self) -> InputTransform | None: ...

    def __getitem__(self, members: Any) -> Self: ...

    def as_trained(self) -> Self: ...


def transforms_points[Function: Callable[..., Array]](function: Function) -> Function:
    """Make a `function(net, x)` of the weights' own inputs take x in the user's units."""

    @wraps(function)
    def call(net: _Network, x: Array) -> Array:
        if net.inputs is None:
            return function(net, x)
        if net.inputs.varies:
            return np.stack([call(net[index], x) for index in range(len(net.inputs.mean or ()))])
        return function(net.as_trained(), net.inputs(x))

    return cast(Function, call)


@dataclass(frozen=True)
class Perceptron:
    """One network, or a population when the arrays share a leading axis.

    Attributes:
        w: Input weights, [..., m, d].
        b: Hidden biases, [..., m].
        a: Outer weights, [..., m].
        c: Output bias, [...].
        inputs: For a trained member, what takes your inputs to those of the weights above. It
            matches columns by name and standardises, if the run did. Norms are those of the
            weights above, and points are always given in your units.
        activation: σ. It can be given as in a module.
        v: The skip's weights, [..., d], or None.
    """

    w: Array
    b: Array
    a: Array
    c: Array
    inputs: InputTransform | None = None
    activation: Activation = RELU
    v: Array | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "activation", Activation.of(self.activation))
        for name in "wbac" if self.v is None else "wbacv":
            object.__setattr__(self, name, as_floats(name, getattr(self, name)))
        w, b, a, c = self.w.shape, self.b.shape, self.a.shape, self.c.shape
        if len(w) < 2 or not w[:-1] == b == a or w[:-2] != c:
            raise PerceptraError(
                f"w {w}, b {b}, a {a} and c {c} are not the shapes of a network: give w [m, d], "
                "b [m], a [m] and a number c, or a population with one leading axis on all four."
            )
        if self.v is not None and self.v.shape != (*c, w[-1]):
            raise PerceptraError(f"v has shape {self.v.shape}: give {(*c, w[-1])}.")

    @property
    def width(self) -> int:
        return int(self.w.shape[-2])

    @property
    def dim(self) -> int:
        return int(self.w.shape[-1])

    def __getitem__(self, members: Any) -> "Perceptron":
        """One member of a population, or some of them."""
        arrays = self.w[members], self.b[members], self.a[members], self.c[members]
        v = None if self.v is None else self.v[members]
        return Perceptron(*arrays, self.inputs and self.inputs[members], self.activation, v)

    def __repr__(self) -> str:
        more = details(self.c.shape, self.activation, self.v)
        return f"Perceptron(dim={self.dim}, width={self.width}{more})"

    def as_trained(self) -> "Perceptron":
        """The same weights, called on inputs as they take them."""
        return replace(self, inputs=None)

    def fold_scaling(self) -> "Perceptron":
        """Return the same function with weights that act on the user's inputs directly."""
        if self.inputs is None:
            return self
        return self._convert_input_maps(self.inputs.fold_scaling, None)

    def unfold_scaling(self, inputs: InputTransform) -> "Perceptron":
        """The inverse of `fold_scaling`, for a network that was trained behind `inputs`."""
        return self._convert_input_maps(inputs.unfold_scaling, inputs)

    def _convert_input_maps(
        self, convert: Callable[[Array, Array], tuple[Array, Array]], inputs: InputTransform | None
    ) -> "Perceptron":
        """Apply `convert` to the affine maps of the inputs: (w, b), and with a skip (v, c)."""
        (w, b), c, v = convert(self.w, self.b), self.c, self.v
        if v is not None:
            skip_weight, output_bias = convert(v[..., None, :], c[..., None])
            v, c = skip_weight[..., 0, :], output_bias[..., 0]
        return Perceptron(w, b, self.a, c, inputs, self.activation, v)

    @transforms_points
    def __call__(self, x: Array) -> Array:
        """The outputs [..., n] at the inputs [n, d], without ever holding all activations."""
        points = as_points(x, self.dim)
        out = np.empty((*self.c.shape, len(points)))
        rows = max(1, 2**17 // max(1, self.b.size))
        for start in range(0, len(points), rows):
            z = points[start : start + rows] @ self.w.swapaxes(-1, -2)
            z += self.b[..., None, :]
            out[..., start : start + rows] = (self.activation.over(z) @ self.a[..., None])[..., 0]
        return out + self.c[..., None] + (0 if self.v is None else self.v @ points.T)

    def as_relu(self) -> "Perceptron":
        """The same function as a ReLU network with no skip.

        A leaky ReLU is relu(z) − s relu(−z), and v·x is relu(v·x) − relu(−v·x).
        """
        slope, neurons = leak_of(self.activation), [(self.w, self.b, self.a)]
        if slope:
            neurons.append((-self.w, -self.b, -slope * self.a))
        if self.v is not None:
            one = np.ones((*self.c.shape, 1))
            neurons += [(sign * self.v[..., None, :], 0 * one, sign * one) for sign in (1, -1)]
        if len(neurons) == 1:
            return self
        w, b, a = (np.concatenate(own, self.c.ndim) for own in zip(*neurons, strict=True))
        return Perceptron(w, b, a, self.c, self.inputs)
