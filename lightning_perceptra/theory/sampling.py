"""Finite networks drawn from exact representations of infinite width (Maurey's argument)."""

from dataclasses import dataclass

import numpy as np

from lightning_perceptra.arrays import Array, as_points
from lightning_perceptra.errors import check_count, check_memory
from lightning_perceptra.theory.barron import GaussianMixture, Part
from lightning_perceptra.theory.bump import optimal_bump
from lightning_perceptra.theory.perceptron import Perceptron


@dataclass(frozen=True)
class ThresholdNetwork:
    """f(x) = c + Σ_j a_j 1[w_j·x ≥ b_j], with w [m, d], b [m] and a [m]."""

    w: Array
    b: Array
    a: Array
    c: float

    def __call__(self, x: Array) -> Array:
        """The outputs [n] at the inputs [n, d]."""
        points = as_points(x, self.w.shape[1])
        blocks = np.array_split(points, 1 + min(len(points), len(points) * len(self.a) // 2**17))
        sums = [(block @ self.w.T >= self.b) @ self.a for block in blocks]
        return np.asarray(self.c + np.concatenate(sums))


def sample_threshold_network(
    target: GaussianMixture, width: int, rng: np.random.Generator
) -> ThresholdNetwork:
    """Draw `width` units from Barron's representation, in which f̂ = |f̂| exp(2πiθ) and |x| ≤ 1:

        f(x) − f(0) = −4π ∫∫_{0 ≤ b ≤ |ω|} 1[ω·x ≥ b] sin(2πb + 2πθ) |f̂(ω)| db dω

    The half with b < 0 is folded in by ω → −ω. On the unit ball the network's mean is f, and its
    expected squared error is at most `bounds.maurey(target.barron_constant.value, width)`.
    """
    directions = _directions(target.dim, width, rng)
    centres, radii, signs = _draw(target.spectrum, len(directions), rng)
    w, b = radii[:, None] * directions, radii * rng.random(len(radii))
    phases = 2 * np.pi * (b - (w * centres).sum(axis=1))
    a = -2 * target.barron_constant.value / width * signs * np.sin(phases)
    return ThresholdNetwork(w, b, a, float(target(np.zeros((1, target.dim)))[0]))


def sample_gaussian_network(
    target: GaussianMixture, width: int, rng: np.random.Generator
) -> Perceptron:
    """Draw `width` neurons σ(ν·(x − centre) − s), with ν uniform and s following |g″|.

    The network's mean is f, and its weight norm is `target.seminorm.value`, which also bounds its
    error through `bounds.direct_approximation`.
    """
    directions = _directions(target.dim, width, rng)
    centres, kinks, signs = _draw(target.curvature, len(directions), rng)
    if target.dim == 1:  # s is a place on the line, whichever way the neuron faces
        kinks = kinks * directions[:, 0]
    kinks = kinks + (directions * centres).sum(axis=1)
    return _centred(
        directions, kinks, signs, target.seminorm.value, target(np.zeros((1, target.dim)))[0]
    )


def sample_bump_network(dim: int, width: int, rng: np.random.Generator) -> Perceptron:
    """Draw `width` neurons σ(ν·x − s_i) of the optimal bump, with ν uniform and i following |μ_i|.

    The network's mean is the bump, and its weight norm is the bump's seminorm.
    """
    bump = optimal_bump(dim)
    directions = _directions(bump.dim, width, rng)
    shares = np.abs(bump.masses)
    picks = rng.choice(len(shares), len(directions), p=shares / shares.sum())
    return _centred(directions, bump.knots[picks], np.sign(bump.masses[picks]), bump.seminorm, 1)


def _directions(dim: int, width: int, rng: np.random.Generator) -> Array:
    width = check_count("width", width)
    if width * dim > 10**6:
        check_memory(f"A network of width {width:,}", 32 * width * (dim + 2), "lower the width")
    normal = rng.standard_normal((width, dim))
    return np.asarray(normal / np.linalg.norm(normal, axis=1, keepdims=True))


def _draw(parts: list[Part], count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Centres [count, d], points and signs [count], independent and in proportion to |mass|."""
    masses = np.cumsum([part.measure.mass for part in parts])
    picks = np.searchsorted(masses[:-1], masses[-1] * rng.random(count), side="right")
    points, signs = np.empty((2, count))
    for index, part in enumerate(parts):
        own = picks == index
        points[own], signs[own] = part.measure.quantiles(rng.random(own.sum()))
    return np.array([part.centre for part in parts])[picks], points, signs


def _centred(directions: Array, kinks: Array, signs: Array, mass: float, at_0: float) -> Perceptron:
    """f(0) + Σ_j a_j (σ(w_j·x + b_j) − σ(b_j)), with |a_j| = |w_j| = √(mass / m)."""
    scale = np.sqrt(mass / len(signs))
    a, b = scale * signs, -scale * kinks
    return Perceptron(scale * directions, b, a, np.asarray(at_0 - a @ np.maximum(b, 0)))
