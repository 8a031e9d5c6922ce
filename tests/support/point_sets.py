"""Point sets in the plane, degenerate ones included, for the solvers' tests."""

import numpy as np


def make_circle(point_count):
    angles = 2 * np.pi * np.arange(point_count) / point_count
    return np.column_stack([np.cos(angles), np.sin(angles)])


PLANES = {
    "generic": lambda rng: rng.normal(size=(14, 2)),
    "lattice": lambda rng: np.unique(rng.integers(0, 4, (20, 2)), axis=0) * 0.1,
    "mostly collinear": lambda rng: np.vstack([np.outer(np.arange(9), [1, 2]), [[0, 3], [5, 1]]]),
    "circle": lambda rng: make_circle(12),
    "badly scaled": lambda rng: rng.normal(size=(14, 2)) * [1e3, 1e-3],
    "far from the origin": lambda rng: rng.normal(size=(14, 2)) + 1e6,
}
