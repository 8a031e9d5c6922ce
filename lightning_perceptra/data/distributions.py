"""Input distributions. Each maps (rng, n, dim) to points [n, dim]."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from lightning_perceptra.arrays import Array


def gaussian(rng: Generator, n: int, dim: int) -> Array:
    """N(0, I)."""
    return rng.standard_normal((n, dim))


def sphere(rng: Generator, n: int, dim: int) -> Array:
    """Uniform on the unit sphere."""
    x = gaussian(rng, n, dim)
    return np.asarray(x / np.linalg.norm(x, axis=1, keepdims=True))


def ball(rng: Generator, n: int, dim: int) -> Array:
    """Uniform in the unit ball. In high dimension nearly every point is close to its surface."""
    return sphere(rng, n, dim) * rng.random((n, 1)) ** (1 / dim)


def uniform_radius(rng: Generator, n: int, dim: int) -> Array:
    """A uniform direction, at a radius uniform on [0, 1]."""
    return sphere(rng, n, dim) * rng.random((n, 1))


def cube(rng: Generator, n: int, dim: int) -> Array:
    """Uniform on [−1, 1]^dim."""
    return rng.uniform(-1, 1, (n, dim))


DISTRIBUTIONS: dict[str, Callable[..., Array]] = {
    function.__name__: function for function in (gaussian, sphere, ball, uniform_radius, cube)
}
