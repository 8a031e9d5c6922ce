"""The built-in problems."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from lightning_perceptra.arrays import Array
from lightning_perceptra.data.base import SyntheticData
from lightning_perceptra.data.distributions import DISTRIBUTIONS, sphere
from lightning_perceptra.errors import PerceptraError, check_choice, check_count, check_number
from lightning_perceptra.plugins import NameOrFunction, Plugins, call_by_name
from lightning_perceptra.theory import bump, norms
from lightning_perceptra.theory.barron import GaussianMixture
from lightning_perceptra.theory.perceptron import Perceptron
from lightning_perceptra.theory.sampling import sample_bump_network, sample_gaussian_network
from lightning_perceptra.theory.sawtooth import sawtooth

CONVEX_TARGETS: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "square": np.square,
    "exp": np.exp,
    "relu": lambda x: np.maximum(x, 0),
    "softplus": lambda x: np.logaddexp(x, 0),
    "huber": lambda x: np.where(np.abs(x) < 1, x * x / 2, np.abs(x) - 0.5),
}


class Convex1D(SyntheticData):
    """A convex function on gap ≤ |x| ≤ radius. Every convex interpolant with the data's end slopes
    has the least seminorm.

    Args:
        target: abs, square, exp, relu, softplus or huber.
        n: Training points, half on each side.
        gap: No point lies in (−gap, gap).
        radius: No point lies beyond it.
        spacing: How the training points lie: even or random. The other samples are random.
    """

    def __init__(
        self,
        target: str = "abs",
        n: int = 30,
        gap: float = 1.0,
        radius: float = 2.0,
        spacing: str = "even",
        batch_size: int | None = None,
        noise: float = 0.0,
        n_val: int = 256,
        n_test: int = 1024,
        seed: int = 0,
        sampling: str = "replacement",
        resample: bool = False,
    ) -> None:
        super().__init__(1, n, batch_size, noise, n_val, n_test, seed, sampling, resample)
        self._target = check_choice("target", target, CONVEX_TARGETS)
        self.gap = check_number("gap", gap, 0)
        self.radius = check_number("radius", radius, self.gap, ends="()")
        self._even = check_choice("spacing", spacing, ("even", "random")) == "even"
        self.radial = target in ("abs", "square", "huber")

    def draw(self, n: int, rng: Generator) -> Array:
        return sphere(rng, n, 1) * rng.uniform(self.gap, self.radius, (n, 1))

    def draw_training(self, n: int, rng: Generator) -> Array:
        if not self._even:
            return self.draw(n, rng)
        if not self.gap:
            return np.linspace(-self.radius, self.radius, n)[:, None]
        left, right = (np.linspace(self.gap, self.radius, k) for k in (n // 2, n - n // 2))
        return np.concatenate([-left[::-1], right])[:, None]

    def target(self, x: Array) -> Array:
        return CONVEX_TARGETS[self._target](x[:, 0])


class RadialBump(SyntheticData):
    """Label 1 at the origin and 0 on |x| ≥ 1. A fifth of the points are at the origin, a fifth on
    the unit sphere, and the rest at radii uniform from 1 to `radius`.

    Args:
        dim: The input dimension. The exact solution is known when it is odd.
        radius: The largest radius.
    """

    radial = True

    def __init__(
        self,
        dim: int = 3,
        n: int = 1000,
        radius: float = 7.0,
        batch_size: int | None = None,
        noise: float = 0.0,
        n_val: int = 256,
        n_test: int = 1024,
        seed: int = 0,
        sampling: str = "replacement",
        resample: bool = False,
    ) -> None:
        super().__init__(dim, n, batch_size, noise, n_val, n_test, seed, sampling, resample)
        self.radius = check_number("radius", radius, 1)

    def draw(self, n: int, rng: Generator) -> Array:
        radii, fifth = rng.uniform(1, self.radius, (n, 1)), max(1, n // 5)
        radii[:fifth], radii[fifth : 2 * fifth] = 0, 1
        return sphere(rng, n, self.dim) * radii + 0.0

    def target(self, x: Array) -> Array:
        return np.asarray(~x.any(axis=1), dtype=np.float64)

    def radial_profile(self) -> Callable[[Array], Array] | None:
        known = self.dim % 2 and self.dim <= bump.MAX_DIM
        return bump.optimal_bump(self.dim).profile if known else None

    def sample_network(self, width: int, rng: Generator) -> Perceptron:
        return sample_bump_network(self.dim, width, rng)


class Sawtooth(SyntheticData):
    """Tᵏ on [0, 1]. Each of n equal cells holds one random point, so no sample aliases the teeth.

    Args:
        k: How often the tent map is composed. Tᵏ has 2ᵏ⁻¹ teeth.
        n: Training points. By default 8 for each piece of Tᵏ, and at least 512.
    """

    mirror = 0.5

    def __init__(
        self,
        k: int = 3,
        n: int | None = None,
        batch_size: int | None = None,
        noise: float = 0.0,
        n_val: int = 256,
        n_test: int = 1024,
        seed: int = 0,
        sampling: str = "replacement",
        resample: bool = False,
    ) -> None:
        self.k = self.sawtooth_order = check_count("k", k, high=20)
        n = max(512, 8 * 2**self.k) if n is None else n
        super().__init__(1, n, batch_size, noise, n_val, n_test, seed, sampling, resample)

    def draw(self, n: int, rng: Generator) -> Array:
        return ((np.arange(n) + rng.random(n)) / n)[:, None]

    def target(self, x: Array) -> Array:
        return sawtooth(self.k, x[:, 0])


class FunctionData(SyntheticData):
    """Any target on any input distribution.

    Args:
        target: A function from inputs [n, dim] to labels [n], or its import path.
        inputs: gaussian, ball, sphere, uniform_radius or cube; or a function of (rng, n, dim), or
            its import path.
        scale: Multiplies the inputs.
    """

    def __init__(
        self,
        target: NameOrFunction,
        dim: int = 1,
        n: int = 1000,
        inputs: NameOrFunction = "gaussian",
        scale: float = 1.0,
        batch_size: int | None = None,
        noise: float = 0.0,
        n_val: int = 256,
        n_test: int = 1024,
        seed: int = 0,
        sampling: str = "replacement",
        resample: bool = False,
    ) -> None:
        super().__init__(dim, n, batch_size, noise, n_val, n_test, seed, sampling, resample)
        plugins = Plugins()
        self._target = plugins.resolve("target", plugins.name(target), {})
        self._inputs_name = plugins.name(inputs)
        self._inputs = plugins.resolve("input distribution", self._inputs_name, DISTRIBUTIONS)
        self.scale = check_number("scale", scale, 0, ends="()")

    def draw(self, n: int, rng: Generator) -> Array:
        x = call_by_name("input distribution", self._inputs, rng=rng, n=n, dim=self.dim)
        return self.scale * _shaped("input distribution", x, (n, self.dim))

    def target(self, x: Array) -> Array:
        return _shaped("target", self._target(x.copy()), (len(x),))

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"distribution": self._inputs_name}


class GaussianBarron(FunctionData):
    """The Gaussian exp(−π|x|²), or the mixture Σ_k weight_k exp(−π dilation_k² |x − shift_k|²).

    Args:
        inputs: uniform_radius, ball or gaussian. In high dimension only the first sees f vary.
        weights: The mixture's weights.
        shifts: Its centres, one list of `dim` numbers each.
        dilations: Its dilations.
    """

    def __init__(
        self,
        dim: int = 2,
        inputs: NameOrFunction = "uniform_radius",
        weights: list[float] | None = None,
        shifts: list[list[float]] | None = None,
        dilations: list[float] | None = None,
        n: int = 1000,
        scale: float = 1.0,
        batch_size: int | None = None,
        noise: float = 0.0,
        n_val: int = 256,
        n_test: int = 1024,
        seed: int = 0,
        sampling: str = "replacement",
        resample: bool = False,
    ) -> None:
        self.mixture = GaussianMixture(dim, weights or (1,), shifts, dilations)
        self.radial = not self.mixture.shifts.any()
        super().__init__(
            self.mixture,
            dim,
            n,
            inputs,
            scale,
            batch_size,
            noise,
            n_val,
            n_test,
            seed,
            sampling,
            resample,
        )

    def sample_network(self, width: int, rng: Generator) -> Perceptron:
        return sample_gaussian_network(self.mixture, width, rng)


class TeacherStudent(FunctionData):
    """Labels from a random perceptron, whose seminorm bounds that of the least interpolant.

    Args:
        teacher_width: The teacher's neurons. Each has a unit w, b uniform on ±1, and
            a = ±1/√teacher_width.
        teacher_seed: Seeds the teacher.
    """

    def __init__(
        self,
        dim: int = 2,
        teacher_width: int = 4,
        teacher_seed: int = 0,
        n: int = 1000,
        inputs: NameOrFunction = "gaussian",
        scale: float = 1.0,
        batch_size: int | None = None,
        noise: float = 0.0,
        n_val: int = 256,
        n_test: int = 1024,
        seed: int = 0,
        sampling: str = "replacement",
        resample: bool = False,
    ) -> None:
        m = check_count("teacher_width", teacher_width, high=10**5)
        rng = np.random.default_rng([check_count("teacher_seed", teacher_seed, 0), 3])
        w = sphere(rng, m, check_count("dim", dim, high=10**4))
        a = rng.choice([-1, 1], m) / math.sqrt(m)
        self.teacher = Perceptron(w, rng.uniform(-1, 1, m), a, np.zeros(()))
        super().__init__(
            self.teacher,
            dim,
            n,
            inputs,
            scale,
            batch_size,
            noise,
            n_val,
            n_test,
            seed,
            sampling,
            resample,
        )

    @cached_property
    def teacher_seminorm(self) -> float:
        return float(norms.seminorm(self.teacher))

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"teacher_seminorm": self.teacher_seminorm}


def _shaped(what: str, values: Any, shape: tuple[int, ...]) -> Array:
    array = np.asarray(values, dtype=np.float64)
    if array.shape not in (shape, (*shape, 1), shape[:1] if shape[1:] == (1,) else shape):
        raise PerceptraError(f"The {what} returned shape {array.shape}: it must return {shape}.")
    return array.reshape(shape)
