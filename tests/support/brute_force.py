"""Enumeration of the neurons on a line or in the plane, as an oracle for the solvers."""

import numpy as np


def evaluate_neurons(x, directions):
    """The outputs [k, n] of each direction with its kink on each point."""
    z = directions @ x.T
    return np.maximum(z[:, None, :] - z[:, :, None], 0).reshape(-1, len(x))


def compute_polar(x, u):
    """P(u) on a line or in the plane, by trying every direction that can be best."""
    if x.shape[1] == 1:
        return np.abs(evaluate_neurons(x, np.array([[1.0], [-1.0]])) @ u).max()
    best = 0.0
    for pivot in x:
        d = x - pivot
        normals = np.vstack([d[:, ::-1] * [-1, 1], d[:, ::-1] * [1, -1]])
        normals = normals[normals.any(axis=1)]
        normals = normals[np.argsort(np.arctan2(*normals.T))]
        units = normals / np.linalg.norm(normals, axis=1, keepdims=True)
        between = units + np.roll(units, 1, axis=0)
        sums = (between @ d.T > 0) @ (u[:, None] * d)
        w = np.vstack([normals, sums, -sums, d, -d])
        w = w[w.any(axis=1)]
        values = np.maximum(w @ d.T, 0) @ u / np.linalg.norm(w, axis=1)
        best = max(best, np.abs(values).max())
    return best
