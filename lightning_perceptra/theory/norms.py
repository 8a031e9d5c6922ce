"""Norms and other measurements of a network, ordered as Lip(f) ≤ [f] ≤ path_norm ≤ weight_norm.

Each takes one network or a population and returns an array with the shape of `net.c`. A member
with a weight that is not finite gives NaN. The order holds for ReLU, leaky or not, with no skip.
What a network's activation lacks, such as the seminorm of tanh, is refused.
"""

from collections.abc import Callable, Sequence

import numpy as np

from lightning_perceptra.arrays import Array, as_floats, as_points, finite_points
from lightning_perceptra.errors import PerceptraError, check_choice, check_number
from lightning_perceptra.theory.activations import RELU
from lightning_perceptra.theory.deep import DeepNetwork
from lightning_perceptra.theory.hyperplanes import generic_direction, hyperplane_seminorm, lengths
from lightning_perceptra.theory.kinks import Kinks, line_seminorm
from lightning_perceptra.theory.perceptron import Perceptron, leak_of, transforms_points

BLOCK = 2**16  # numbers in one temporary array, so that it stays in cache
BIASES = ("free", "penalised", "none")


def each_member(
    net: Perceptron,
    measure: Callable[..., Array],
    extra: int = 0,
    shape: tuple[int, ...] = (),
    own: Sequence[Array] = (),
) -> Array:
    """Apply `measure` to blocks [P, ...] of the finite members; the others give NaN.

    `measure` returns [P, *shape], and needs room for `extra` numbers a member beside the weights.
    It is given the weights alone, as if of ReLU networks with no skip, and then their rows of
    each array in `own`, which has a row for each member or one for all.
    """
    count, m = net.c.size, net.width
    w, b, a = net.w.reshape(count, m, net.dim), net.b.reshape(count, m), net.a.reshape(count, m)
    flat = Perceptron(w, b, a, net.c.reshape(count))
    out = np.full((count, *shape), np.nan)
    step = max(1, BLOCK // (m * net.dim + extra + 1))
    with np.errstate(all="ignore"):
        for start in range(0, count, step):
            block = flat[start : start + step]
            finite = np.isfinite(block.w).all((1, 2)) & np.isfinite(block.c)
            finite &= np.isfinite(block.a).all(1) & np.isfinite(block.b).all(1)
            if finite.any():
                members = block if finite.all() else block[finite]
                rows = (a[start : start + step][finite] if len(a) > 1 else a for a in own)
                out[start : start + step][finite] = measure(members, *rows)
    return out.reshape(net.c.shape + shape)


def weight_norm(net: Perceptron) -> Array:
    """½ (|a|² + |W|²)."""
    return each_member(net, lambda p: DeepNetwork.from_perceptron(p).weight_norm())


def path_norm(net: Perceptron) -> Array:
    """Σ_j |a_j| |w_j|."""
    return each_member(net, lambda p: DeepNetwork.from_perceptron(p).path_norm())


def barron_norm(net: Perceptron) -> Array:
    """Σ_j |a_j| (|w_j| + |b_j|), an upper bound on the Barron norm of a ReLU network."""
    if net.activation != RELU or net.v is not None:
        raise PerceptraError("barron_norm needs a ReLU network with no skip: call net.as_relu().")
    return each_member(net, lambda p: (np.abs(p.a) * (lengths(p.w) + np.abs(p.b))).sum(-1))


def seminorm(net: Perceptron, biases: str = "free") -> Array:
    """[f], the least weight norm of networks that converge to f locally uniformly. Exact.

    They have the activation of `net`, and its skip, which costs nothing. With `biases` "none" they
    have no hidden biases. With "penalised" the value is Σ_j |a_j| |(w_j, b_j)|.
    """
    price = _price(net, check_choice("biases", biases, BIASES))
    if biases == "penalised":
        return each_member(net, lambda p: (np.abs(p.a) * np.hypot(lengths(p.w), p.b)).sum(-1))
    return each_member(net, lambda p: _seminorm(p, np.zeros((len(p.c), p.dim)), price))


def ball_seminorm(net: Perceptron, radius: float | Array, biases: str = "free") -> Array:
    """[f] without the kinks that miss the open ball |x| < radius, where f stays the same.

    Each member of a population can have its own radius.
    """
    given = np.ravel(radius).tolist() if np.shape(radius) == net.c.shape else [radius]
    radii = np.array([[check_number("radius", own, low=0)] for own in given])
    price, leak = (
        _price(net, check_choice("biases", biases, ("free", "none"))),
        leak_of(net.activation),
    )

    def measure(p: Perceptron, radii: Array) -> Array:
        outside = np.abs(p.b) >= radii * lengths(p.w)
        linear = ((p.a * outside * np.where(p.b > 0, 1, leak))[:, None] @ p.w)[:, 0]
        return _seminorm(Perceptron(p.w, p.b, p.a * ~outside, p.c), linear / (1 + leak), price)

    return each_member(net, measure, own=[radii])


def _price(net: Perceptron, biases: str) -> float:
    """The cost of 1 + s units of linear part, where s is the leak.

    A neuron far away gives one unit for 1. Without biases σ(z) − σ(−z) gives 1 + s units for 2.
    """
    leak = leak_of(net.activation)
    return 0.0 if net.v is not None else 2.0 if biases == "none" else 1 + leak


def _seminorm(p: Perceptron, linear: Array, price: float) -> Array:
    if p.dim == 1:
        return Kinks.of(p).seminorm(linear[:, 0], price)
    return hyperplane_seminorm(p, linear, price)


@transforms_points
def lipschitz_lower_bound(net: Perceptron, x: Array) -> Array:
    """The largest |∇f| at the points x [n, d]. In one dimension, the exact constant on all of ℝ.

    Each member of a population can have its own points, [P, n, d].
    """
    x, net = as_floats("x", x, finite=True), net.as_relu()
    points = x if x.ndim == 3 and x.shape[::2] == (*net.c.shape, net.dim) else None
    points = as_points(x, net.dim)[None] if points is None else points
    if net.dim == 1:
        return each_member(net, lambda p: Kinks.of(p).lipschitz())
    # On a kink, the neurons with w·x + b > 0 need not add up to any gradient of f: step off it.
    reach = np.abs(points).max((1, 2), keepdims=True)
    points = points + 1e-9 * np.where(reach, reach, 1) * generic_direction(net.dim)
    rows = min(points.shape[1], max(64, BLOCK // net.width))

    def measure(p: Perceptron, points: Array) -> Array:
        slopes, largest = p.a[..., None] * p.w, np.zeros(len(p.c))
        for start in range(0, points.shape[1], rows):
            z = points[:, start : start + rows] @ p.w.swapaxes(1, 2)
            active = np.greater(z, -p.b[:, None], out=z)
            largest = np.maximum(largest, lengths(active @ slopes).max(-1))
        return largest

    return each_member(net, measure, extra=rows * net.width, own=[points])


def dead_fraction(net: Perceptron, x: Array) -> Array:
    """The share of neurons with w·x + b ≤ 0 at every point of x [n, d]."""
    return DeepNetwork.from_perceptron(net).dead_fraction(x)


def nonconvexity(net: Perceptron) -> Array:
    """∫ max(−f″, 0) over all of ℝ, in one dimension. It is 0 exactly when f is convex."""
    _check_line("nonconvexity", net)
    return each_member(net.as_relu(), lambda p: np.abs(np.minimum(Kinks.of(p).jump, 0).sum(-1)))


@transforms_points
def excess(net: Perceptron, x: Array) -> Array:
    """[f] / (the least seminorm with f's own values at x) − 1, in one dimension.

    It is never negative, and NaN when f is constant on x, or with a skip, affine.
    """
    _check_line("excess", net)
    nodes, leak, price = (
        np.unique(finite_points(x, 1)),
        leak_of(net.activation),
        _price(net, "free"),
    )

    def measure(p: Perceptron) -> Array:
        kinks = Kinks.of(p)
        return np.maximum(
            kinks.seminorm(0, price) / kinks.least_seminorm(nodes, leak, price) - 1, 0
        )

    return each_member(net, measure, extra=len(nodes))


def least_seminorm_1d(x: Array, values: Array) -> Array:
    """The least [f] with f(x_i) = values[..., i], which connecting the dots attains.

    x [n] may be unsorted and may repeat. A repeated input whose values differ by more than
    rounding has no interpolant, and gives infinity.
    """
    points, values = finite_points(x, 1)[:, 0], np.asarray(values, dtype=np.float64)
    if values.shape[-1:] != points.shape:
        raise PerceptraError(
            f"values has shape {values.shape}: its last axis must match the {len(points)} points."
        )
    nodes, first, index = np.unique(points, return_index=True, return_inverse=True)
    with np.errstate(all="ignore"):
        heights = values.take(first, axis=-1)
        slopes = np.diff(heights) / np.diff(nodes)
        ends = slopes[..., :1].sum(-1) + slopes[..., -1:].sum(-1)
        least = line_seminorm(np.abs(np.diff(slopes)).sum(-1), ends)
        conflict = np.abs(values - heights[..., index]).max(-1) > 1e-12 * np.abs(values).max(-1)
    return np.where(np.isfinite(values).all(-1), np.where(conflict, np.inf, least), np.nan)


def _check_line(name: str, net: Perceptron) -> None:
    if net.dim != 1:
        raise PerceptraError(f"{name} needs a network with one input, and this has {net.dim}.")
