"""Synthetic data with the labels ±1."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from lightning_perceptra.arrays import Array
from lightning_perceptra.data.synthetic import FunctionData
from lightning_perceptra.errors import PerceptraError, check_number
from lightning_perceptra.plugins import NameOrFunction, Plugins


def xor(x: Array) -> Array:
    return np.asarray(np.sign(x[:, 0] * x[:, 1]) * np.abs(x[:, :2]).min(1))


def linear(x: Array) -> Array:
    return x[:, 0]


def circle(x: Array) -> Array:
    """Its radius splits the square [−1, 1]² about evenly."""
    return np.asarray(np.linalg.norm(x[:, :2], axis=1) - 0.8)


# Each is the distance from the boundary, with the sign of the class.
BOUNDARIES: dict[str, Callable[[Array], Array]] = {f.__name__: f for f in (xor, linear, circle)}
_TRIES = 100


class TwoClass(FunctionData):
    """Labels ±1 on the two sides of a boundary, some of them flipped.

    Args:
        boundary: xor (the sign of x₁x₂), linear (of x₁) or circle (of |(x₁, x₂)| − 0.8). Or a
            function from inputs [n, dim] to numbers [n] whose sign is the label, or its import
            path.
        gap: No point lies closer to the boundary. For a function, none has a smaller size.
        flip: The chance that a label is flipped, in all three samples.
    """

    def __init__(
        self,
        boundary: NameOrFunction = "xor",
        dim: int = 2,
        n: int = 200,
        gap: float = 0.0,
        flip: float = 0.0,
        inputs: NameOrFunction = "cube",
        scale: float = 1.0,
        batch_size: int | None = None,
        n_val: int = 256,
        n_test: int = 1024,
        seed: int = 0,
        sampling: str = "replacement",
        resample: bool = False,
    ) -> None:
        plugins = Plugins()
        self._boundary = plugins.name(boundary)
        side = plugins.resolve("boundary", self._boundary, BOUNDARIES)
        super().__init__(
            side, dim, n, inputs, scale, batch_size, 0.0, n_val, n_test, seed, sampling, resample
        )
        if self._boundary == "xor" and self.dim < 2:
            raise PerceptraError("The boundary xor needs two inputs: raise dim, or use linear.")
        self.gap, self.flip = check_number("gap", gap, 0), check_number("flip", flip, 0, 0.5)

    def draw(self, n: int, rng: Generator) -> Array:
        kept = np.empty((0, self.dim))
        for _ in range(_TRIES):
            x = super().draw(max(n, 256), rng)
            kept = np.concatenate([kept, x[np.abs(super().target(x)) >= self.gap]])
            if len(kept) >= n:
                return kept[:n]
        raise PerceptraError(
            f"Under 1 input in {_TRIES} is {self.gap:g} from the boundary: lower gap."
        )

    def target(self, x: Array) -> Array:
        return np.where(super().target(x) > 0, 1.0, -1.0)

    def observe(self, clean: Array, rng: Generator) -> Array:
        return np.where(rng.random(len(clean)) < self.flip, -clean, clean)

    def clean_targets(self) -> Array | None:
        return self.target(self.test.x) if self.flip and len(self.test.y) else None

    def describe(self) -> dict[str, object]:
        return super().describe() | {"boundary": self._boundary, "flip": self.flip}
