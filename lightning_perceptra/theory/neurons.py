"""How many different neurons a two-layer network uses."""

from typing import Any

import numpy as np

from lightning_perceptra.arrays import Array, finite_points
from lightning_perceptra.theory.deep import silent_neurons
from lightning_perceptra.theory.hyperplanes import lengths
from lightning_perceptra.theory.norms import each_member
from lightning_perceptra.theory.perceptron import Perceptron, leak_of, transforms_points

ALIGNED = 0.02  # radians between two neurons that count as one


@transforms_points
def effective_neurons(net: Perceptron, x: Array) -> Array:
    """(Σ |c_k|)² / Σ c_k² over the bundles k of aligned neurons: their number, if all are as large.

    A neuron is the vector z_j of its pre-activations on the inputs x [n, d], so the inputs' units
    and origin do not count. A bundle has c_k = Σ a_j |z_j| over its neurons, without the dead ones.
    Each neuron brings its share of the bundle within `ALIGNED` of it, so bundles may overlap.
    """
    points, dies = finite_points(x, net.dim), not leak_of(net.activation)
    basis: Any = np.linalg.qr(np.column_stack([points, np.ones(len(points))]), mode="r")

    def of_one(w: Array, b: Array, a: Array) -> float:
        z = np.column_stack([w, b]) @ basis.T
        size = lengths(z)
        used = (a * size != 0) & ~(dies & silent_neurons(w, b, points))
        if not used.any():
            return 0.0
        unit, c = z[used] / size[used, None], (a * size)[used]
        c /= np.abs(c).max()
        both, blocks = np.column_stack([c, np.abs(c)]), 1 + len(c) ** 2 // 2**18
        near = (part @ unit.T >= np.cos(ALIGNED) for part in np.array_split(unit, blocks))
        total, mass = np.concatenate([part @ both for part in near]).T
        total, share = np.abs(total) * (np.abs(total) > 1e-9 * mass), np.abs(c) / mass
        return float((share @ total) ** 2 / (share @ total**2)) if total.any() else 0.0

    return each_member(net, lambda p: np.array(list(map(of_one, p.w, p.b, p.a))))
