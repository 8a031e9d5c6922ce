"""How symmetric a network is: its mean and spread on spheres, and its odd part on the line."""

import math
from collections.abc import Callable

import numpy as np

from lightning_perceptra.arrays import Array, as_floats, as_points
from lightning_perceptra.errors import PerceptraError, check_count
from lightning_perceptra.theory.activations import RELU
from lightning_perceptra.theory.hyperplanes import lengths
from lightning_perceptra.theory.norms import BLOCK, each_member
from lightning_perceptra.theory.perceptron import Perceptron, leak_of


def mean_positive_part(dim: int) -> float:
    """κ_d = E σ(t) = Γ(d/2) / (2√π Γ((d+1)/2)), where t is a coordinate of a unit vector."""
    return math.exp(math.lgamma(dim / 2) - math.lgamma((dim + 1) / 2)) / (2 * math.sqrt(math.pi))


def neuron_mean(dim: int, reach: Array, bias: Array) -> Array:
    """E σ(reach·t + bias): the mean of a neuron on the sphere where r |w| = reach.

    It is σ(bias) + reach·q(s) with s = min(|bias|/reach, 1), u = 1 − s² and

        q(s) = E σ(t − s) = κ_d u^((d−1)/2) − s T_d,        T_d = P(t > s),
        T_1 = ½,   T_2 = arccos(s)/π,   T_{d+2} = T_d − κ_d s u^((d−1)/2).

    The recurrence unrolls to a polynomial in u, which replaces the incomplete beta function.
    """
    with np.errstate(all="ignore"):
        s = np.fmin(np.abs(bias) / reach, 1)
    u = (1 - s) * (1 + s)
    # The coefficients κ_j − κ_{j−2} = −κ_{j−2}/(j − 1), for j of the parity of d.
    kappa = [0.5 if dim % 2 else 1 / math.pi]
    for j in range(2 - dim % 2, dim, 2):
        kappa.append(kappa[-1] * j / (j + 1))
    q = np.zeros_like(u)
    for coefficient in np.diff(kappa, prepend=0)[::-1]:
        q *= u
        q += coefficient
    q = q - s / 2 if dim % 2 else q * np.sqrt(u) - s * np.arccos(s) / math.pi
    return np.asarray(np.maximum(bias, 0) + reach * q)


def radial_mean(net: Perceptron, radii: Array) -> Array:
    """The exact mean of f on the sphere of each radius, [..., R]."""
    net, radii, leak = net.fold_scaling(), _check_radii(radii), leak_of(net.activation)
    rows = max(1, BLOCK // (4 * net.width))

    def measure(p: Perceptron) -> Array:
        length, means = lengths(p.w)[:, None], np.empty((len(p.c), len(radii)))
        for start in range(0, len(radii), rows):
            neurons = neuron_mean(p.dim, radii[start : start + rows, None] * length, p.b[:, None])
            means[:, start : start + rows] = (neurons @ p.a[..., None])[..., 0]
        # A linear term, of a leak or a skip, has the mean 0.
        return np.asarray((1 - leak) * means + (p.c + leak * (p.a * p.b).sum(-1))[:, None])

    return each_member(net, measure, 4 * net.width * len(radii), radii.shape)


def radial_std(net: Perceptron, radii: Array, directions: int = 256) -> Array:
    """The standard deviation of f on each sphere, [..., R], estimated on fixed directions.

    The relative error is about 1/√(2·directions). In one dimension the sphere is ±r, and the
    value is exact.
    """
    net, radii = net.fold_scaling(), _check_radii(radii)
    if net.activation != RELU or net.v is not None:
        return spread(net, net.dim, radii, directions)
    units, ddof = _directions(net.dim, directions)
    rows = max(4, BLOCK // (2 * net.width))

    def measure(p: Perceptron) -> Array:
        # σ(r z + b) = r max(z, −b/r) + b, and the constant b does not spread.
        values = np.zeros((len(p.c), len(radii), len(units)))
        floors = {i: -p.b[:, None] / r for i, r in enumerate(radii) if r > 0}
        w, a = p.w.swapaxes(1, 2).copy(), p.a[..., None].copy()
        for start in range(0, len(units), rows):
            z = units[start : start + rows] @ w
            clipped = np.empty_like(z)
            for i, floor in floors.items():
                values[:, i, start : start + rows] = (np.maximum(z, floor, out=clipped) @ a)[..., 0]
        return np.asarray(radii * values.std(-1, ddof=ddof))

    return each_member(net, measure, len(units) * (2 * net.width + len(radii)), radii.shape)


def spread(f: Callable[[Array], Array], dim: int, radii: Array, directions: int = 256) -> Array:
    """`radial_std` of any f that maps points [n, dim] to values [..., n]."""
    (units, ddof), radii = _directions(dim, directions), _check_radii(radii)
    with np.errstate(all="ignore"):
        values = f((radii[:, None, None] * units).reshape(-1, dim))
        return np.asarray(values.reshape(*values.shape[:-1], len(radii), -1).std(-1, ddof=ddof))


def _directions(dim: int, count: int) -> tuple[Array, int]:
    """Unit vectors, and the degrees of freedom that a spread over them loses."""
    count = check_count("directions", count, low=2, high=10**6)
    if dim == 1:
        return np.array([[-1.0], [1.0]]), 0
    units = np.random.default_rng(0).standard_normal((count, dim))
    return units / lengths(units)[:, None], 1


def mirror_asymmetry(f: Callable[[Array], Array], x: Array, centre: float = 0.0) -> Array:
    """The root mean square of (f(x) − f(2·centre − x))/2, for an f that gives [..., n]."""
    points = as_floats("x", x)
    with np.errstate(all="ignore"):
        odd = (f(points) - f(2 * centre - points)) / 2
        if odd.shape[-1:] != (len(as_points(points)),):
            raise PerceptraError(
                f"f gives shape {odd.shape} at x of shape {points.shape}: it must give [..., n] "
                "for n points."
            )
        return np.asarray(np.sqrt(np.mean(odd**2, axis=-1)))


def _check_radii(radii: Array) -> Array:
    values = np.asarray(radii, dtype=np.float64)
    if values.ndim != 1 or not (np.isfinite(values) & (values >= 0)).all():
        raise PerceptraError("radii must be a list of finite numbers ≥ 0.")
    return values
