"""Coordinates in the affine hull of the inputs, where distances and so all norms are unchanged."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lightning_perceptra.arrays import Array, Indices

_SKETCH = 16  # random combinations of the points, which span any hull of lower rank


@dataclass(frozen=True)
class Hull:
    """x = origin + points @ basis in the `columns` that vary, up to an error of norm `slack`.

    Attributes:
        points: The inputs in the new coordinates, [n, rank], with rank ≥ 1.
        origin: [d].
        columns: [k].
        basis: Orthonormal rows, [rank, k], or None for the identity.
        slack: At least the spectral norm of what rounding leaves outside the hull.
        linear: Whether the neurons have no bias, so that the origin must stay where it is.
        quick: Whether there is no time to factorise the points. They may then span fewer
            dimensions than they have coordinates.
    """

    points: Array
    origin: Array
    columns: Indices
    basis: Array | None = None
    slack: float = 0.0
    quick: bool = False
    linear: bool = False

    def lift(self, w: Array, b: Array) -> tuple[Array, Array]:
        """Neurons of the hull, [m, rank] and [m], as neurons of the original space."""
        lifted = np.zeros((len(w), len(self.origin)))
        lifted[:, self.columns] = w if self.basis is None else w @ self.basis
        return lifted, b - lifted @ self.origin

    def project(self, w: Array) -> Array:
        """Directions of the original space, [m, d], in the hull's coordinates."""
        return w[:, self.columns] if self.basis is None else w[:, self.columns] @ self.basis.T

    @cached_property
    def principal(self) -> tuple["Hull", Array, float]:
        """The points (centred, unless `linear`) in their principal axes, their length along each,
        and the greatest.

        If `quick`, the axes stay as they are, and the last is a bound on the spectral norm.
        """
        mean, columns = (
            self.points.mean(axis=0) * (not self.linear),
            np.arange(self.points.shape[1]),
        )
        centred = self.points - mean
        if self.quick:
            return Hull(centred, mean, columns), np.linalg.norm(centred, axis=0), _norm(centred)
        _, spreads, axes = np.linalg.svd(centred, full_matrices=False)
        return Hull(centred @ axes.T, mean, columns, axes), spreads, float(spreads[0])


def affine_hull(x: Array, quick: bool = False, linear: bool = False) -> Hull:
    """The hull of x [n, d]. A column counts however small it is beside the others.

    If `quick`, the cost is O(nd), and only a hull of low rank is found. If `linear`, the hull
    passes through the origin.
    """
    n, dim = x.shape
    if dim == 1:  # the algorithms of the line use differences only, which centring would round
        return Hull(x, np.zeros(1), np.arange(1))
    origin = np.zeros(dim) if linear else x[np.abs(x - x.mean(axis=0)).sum(axis=1).argmin()]
    columns = np.flatnonzero((x != origin).any(axis=0))
    if not len(columns):
        return Hull(np.zeros((n, 1)), origin, np.arange(1))
    centred = (x - origin).take(columns, axis=1)
    scale = np.abs(centred).max(axis=0)
    rows = np.random.default_rng(0).standard_normal((_SKETCH, n)) @ centred if quick else centred
    _, singular, axes = np.linalg.svd(rows / scale, full_matrices=False)
    rank = int(np.sum(singular > 1e-13 * singular[0]))
    if rank == len(columns) or (quick and rank == _SKETCH):
        return Hull(centred, origin, columns, quick=quick)
    basis = np.linalg.qr((axes[:rank] * scale).T)[0].T
    points = centred @ basis.T
    return Hull(points, origin, columns, basis, _norm(centred - points @ basis))


def _norm(x: Array) -> float:
    """The spectral norm, or for a huge matrix a bound: |X|² ≤ Σ |X_k|² over blocks of columns."""
    tall = x.T if len(x) < x.shape[1] else x
    size = int(np.clip(10**10 // x.size, 1, 1024))
    blocks = (tall[:, start : start + size] for start in range(0, tall.shape[1], size))
    return float(np.sqrt((1 + 1e-9) * sum(np.linalg.eigvalsh(b.T @ b)[-1] for b in blocks)))
