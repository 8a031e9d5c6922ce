"""The interface through which a network takes inputs in the user's units."""

from typing import Any, Protocol, Self

from lightning_perceptra.arrays import Array


class InputTransform(Protocol):
    """Maps the user's inputs x to the points z = (x − mean)/scale that a network's weights take."""

    @property
    def varies(self) -> bool:
        """Whether each member of the population has a scaling of its own."""

    @property
    def mean(self) -> list[Any] | None:
        """The columns' means, with a row for each member if they vary. None without scaling."""

    def __call__(self, x: Any) -> Array:
        """Return z, [n, d]."""

    def __getitem__(self, members: Any) -> Self:
        """Return the transform of one member, or of some."""

    def fold_scaling(self, weight: Array, bias: Array) -> tuple[Array, Array]:
        """Convert an affine map of z into the same map of x."""

    def unfold_scaling(self, weight: Array, bias: Array) -> tuple[Array, Array]:
        """Convert an affine map of x into the same map of z."""
