"""Products with a population's Jacobian and Hessian in its parameters. Neither is ever formed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.networks.architecture import Architecture
from lightning_perceptra.theory.losses import Loss

_BLOCK = 2**16  # activations that are worked on at once
_KEPT = 2**23  # those of one member that stay in memory between products


class Linearization:
    """P networks at the inputs x [n, d], as functions of their flat parameters p [P, size].

    Attributes:
        outputs: f(x), [P, n].
    """

    def __init__(self, shape: Architecture, p: Array, x: Array) -> None:
        self._shape, self._p, self._x = shape, p, x
        self._layers, h = shape.matrices(p), x
        self._inputs: list[Array] = []  # of each layer, with a column of ones for its bias
        self._z: list[Array] = []
        self._slopes: list[Array] = []
        for matrix in self._layers:
            self._inputs.append(np.concatenate([h, np.ones((*h.shape[:-1], 1))], -1))
            z = self._inputs[-1] @ matrix
            if len(self._inputs) <= shape.depth:
                h, slope = shape.activation.with_slopes(z)
                self._slopes.append(slope)
                self._z += [z] * (shape.activation.slope is None)
        self.outputs: Array = z[..., 0] + self._skip(p)

    def jacobian_times(self, v: Array) -> Array:
        """J v [P, n], for v [P, size]."""
        return self._tangents(v)[0]

    def transpose_times(self, u: Array) -> Array:
        """Jᵀ u [P, size], for u [P, n]."""
        return self._gradient(self._deltas(u))

    def kernel(self, factors: Array) -> Array:
        """J D² Jᵀ [P, n, n], where the diagonal `factors` [size] is constant along layers' rows."""
        total = self._x @ self._x.T if self._shape.skip else 0.0
        deltas, scales = self._deltas(np.ones_like(self.outputs)), self._shape.matrices(factors)
        for h, delta, scale in zip(self._inputs, deltas, scales, strict=True):
            scaled = h * scale[:, 0]
            total = total + (scaled @ scaled.mT) * (delta @ delta.mT)
        return np.asarray(total)

    def _skip(self, p: Array) -> Any:
        return (self._x @ self._shape.skip_weights(p)[..., None])[..., 0] if self._shape.skip else 0

    def _tangents(self, v: Array) -> tuple[Array, list[Array], list[Array]]:
        """The derivatives along v of the outputs, and of each hidden layer's z and σ(z)."""
        dz: list[Array] = []
        dh: list[Array] = []
        for index, step in enumerate(self._shape.matrices(v)):
            dz.append(self._inputs[index] @ step)
            if index:
                dz[-1] += dh[-1] @ self._layers[index][:, :-1]
            dh += [slope * dz[-1] for slope in self._slopes[index : index + 1]]
        return dz.pop()[..., 0] + self._skip(v), dz, dh

    def _deltas(self, u: Array) -> list[Array]:
        """The gradient of u·f in each layer's z."""
        deltas = [u[..., None]]
        for matrix, slope in zip(self._layers[:0:-1], self._slopes[::-1], strict=True):
            deltas.insert(0, slope * (deltas[0] @ matrix[:, :-1].mT))
        return deltas

    def _gradient(self, deltas: list[Array]) -> Array:
        gradient = np.empty_like(self._p)
        sums = self._shape.matrices(gradient)
        for total, h, delta in zip(sums, self._inputs, deltas, strict=True):
            total[:] = h.mT @ delta
        if self._shape.skip:
            self._shape.skip_weights(gradient)[:] = (deltas[-1].mT @ self._x)[:, 0]
        return gradient


class Curvature(Linearization):
    """The same, with the Hessian of Σ ℓ(f(x_i), y_i). A kink has no curvature, as in autograd."""

    def __init__(self, shape: Architecture, p: Array, x: Array, y: Array, loss: Loss) -> None:
        super().__init__(shape, p, x)
        self._bend = loss.curvature(self.outputs, y)
        self._errors = self._deltas(loss.with_slopes(self.outputs, y)[1])
        above = zip(self._z, self._errors[1:], self._layers[1:], strict=False)
        self._bends = [shape.activation.curvature(z) * (e @ w[:, :-1].mT) for z, e, w in above]

    def hessian_times(self, v: Array) -> Array:
        """H v [P, size]: the derivative of backpropagation along v (Pearlmutter, 1994)."""
        (df, dz, dh), steps = self._tangents(v), self._shape.matrices(v)
        deltas = [(self._bend * df)[..., None]]
        for index in range(self._shape.depth, 0, -1):
            both = np.concatenate([self._layers[index][:, :-1], steps[index][:, :-1]], -1)
            delta = np.concatenate([deltas[0], self._errors[index]], -1) @ both.mT
            delta *= self._slopes[index - 1]
            if self._bends:
                delta += self._bends[index - 1] * dz[index - 1]
            deltas.insert(0, delta)
        product = self._gradient(deltas)
        for total, h, e in zip(
            self._shape.matrices(product)[1:], dh, self._errors[1:], strict=True
        ):
            total[:, :-1] += h.mT @ e
        return product


@dataclass
class Hessian:
    """That of the mean loss on x [n, d] and y [n], a block of rows at a time."""

    shape: Architecture
    p: Array
    x: Array
    y: Array
    loss: Loss

    def __matmul__(self, v: Array) -> Array:
        blocks = self._kept or self._blocks()
        return np.asarray(sum(block.hessian_times(v) for block in blocks) / len(self.x))

    def _blocks(self) -> Iterator[Curvature]:
        for rows in row_blocks(self.shape, len(self.x)):
            yield Curvature(self.shape, self.p, self.x[rows], self.y[rows], self.loss)

    @cached_property
    def _kept(self) -> list[Curvature]:
        return list(self._blocks()) if len(self.x) * _units(self.shape) <= _KEPT else []


def row_blocks(shape: Architecture, n: int) -> list[slice]:
    """They depend on no other member, so that neighbours cannot change how a sum rounds."""
    size = max(64, _BLOCK // _units(shape))
    return [slice(first, first + size) for first in range(0, n, size)]


def member_blocks(shape: Architecture, members: int, n: int) -> list[slice]:
    """Runs of members whose activations on n inputs fit the processor's cache together."""
    size = max(1, _BLOCK // (n * _units(shape)))
    return [slice(first, first + size) for first in range(0, members, size)]


def _units(shape: Architecture) -> int:
    return shape.width * shape.depth + shape.dim
