"""The catalogue's functions that take more than a line. Each maps `MetricInputs` to values [P]."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.metrics.members import Context, MetricInputs
from lightning_perceptra.metrics.optima import OptimumBounds
from lightning_perceptra.theory import norms, spheres
from lightning_perceptra.theory.kinks import Kinks
from lightning_perceptra.theory.perceptron import Perceptron


def objective(m: MetricInputs) -> Array:
    if not m.decay.any():
        return m.losses("train")
    penalty = m.layer_norms.sum(-1)
    if m.context.biases == "penalised":
        penalty = penalty + sum((b**2).sum(-1) for b in m.networks.biases[:-1]) / 2
    return np.asarray(m.losses("train") + np.where(m.decay > 0, m.decay * penalty, 0))


def optimality_gap(m: MetricInputs) -> dict[str, Array]:
    least = m.each(
        lambda i: m.context.minimum(m.decay[i]).certified_value, (m.decay > 0) & ~m.decoupled
    )
    return {} if np.isnan(least).all() else {"optimality_gap": objective(m) / least - 1}


def margin_gap(m: MetricInputs) -> dict[str, Array]:
    least = m.each(lambda _: m.context.minimum(0.0).certified_value)
    return {} if np.isnan(least).all() else {"margin_gap": 1 - margin(m) * least}


def _ends(
    m: MetricInputs, bracket: Callable[[int], OptimumBounds], among: Any = True
) -> tuple[Array, Array]:
    upper = m.each(lambda i: bracket(i).upper, among)
    return m.each(lambda i: bracket(i).lower, ~np.isnan(upper)), upper


def optimality_interval(m: MetricInputs) -> dict[str, Array]:
    """A member that beats the solver's network is itself the best one known."""
    lower, upper = _ends(m, lambda i: m.context.minimum(m.decay[i]), (m.decay > 0) & ~m.decoupled)
    return _interval("optimality_gap", objective(m) / upper - 1, objective(m) / lower - 1)


def excess_interval(m: MetricInputs) -> dict[str, Array]:
    lower, upper = _ends(m, m.least_norm)
    return _interval("excess", m.model_norms / upper - 1, m.model_norms / lower - 1)


def margin_interval(m: MetricInputs) -> dict[str, Array]:
    ends = 1 - margin(m) * np.array(_ends(m, lambda _: m.context.minimum(0.0)))
    return _interval("margin_gap", ends.min(axis=0), ends.max(axis=0))


def _interval(name: str, low: Array, high: Array) -> dict[str, Array]:
    return {f"{name}_low": np.maximum(low, 0), f"{name}_high": np.maximum(high, 0)}


def seminorm(m: MetricInputs, radius: float | Array | None = None) -> Array:
    """Of the function alone, so whether the biases are penalised does not count."""
    biases = "none" if m.context.biases == "none" else "free"
    if radius is None:
        return m.apply_to_shallow_form(lambda net: norms.seminorm(net, biases))
    return m.apply_to_shallow_form(lambda net: norms.ball_seminorm(net, radius, biases))


def margin(m: MetricInputs) -> Array:
    return np.where(m.model_norms > 0, m.errors("train")[1] / m.model_norms, np.nan)


def stationarity(m: MetricInputs) -> Array:
    """θ_u runs over each hidden unit's incoming weights with its bias, and its outgoing weights.

    The objective is smooth along these rescalings even with a kink on a data point, where its
    gradient need not vanish. So this is 0 at every stationary point, and about 1 before the decay
    has acted.
    """
    depth, frozen = m.context.depth, m.context.frozen

    def of_member(i: int) -> float:
        net, gradient, total, pull = m.networks[i], m.gradient(i), 0.0, 0.0
        for layer, (w, b) in enumerate(zip(net.weights, net.biases, strict=True)):
            decays = m.context.biases == "penalised" and layer < depth
            w_pull, b_pull = m.decay[i] * w**2, m.decay[i] * decays * b**2
            pull += w_pull.sum() + b_pull.sum()
            w, b = w * gradient.weights[layer] + w_pull, b * gradient.biases[layer] + b_pull
            if layer not in frozen:
                total += np.abs(w.sum(1) + b).sum() * (layer < depth)
                total += np.abs(w.sum(0)).sum() * (layer > 0)
        # The floor lets a network that decays to a constant come to rest.
        return float(total / max(pull, 1e-6 * m.losses("train")[i], 1e-300))

    return m.each(of_member, (m.decay > 0) & ~m.decoupled)


def lipschitz_lower_bound(m: MetricInputs) -> Array:
    def of_sample(context: Context) -> Array:
        x: Array = context.x if context.dim > 1 else np.zeros((1, 1))
        return x[:: -(-len(x) // context.probes)] if context.probes else x

    probes = m.of_contexts(of_sample)
    return m.apply_to_shallow_form(lambda net: norms.lipschitz_lower_bound(net, probes))


def excess_on_line(m: MetricInputs) -> Array:
    return m.apply_to_shallow_form(lambda net: norms.excess(net, m.context.x))


def excess(m: MetricInputs) -> dict[str, Array]:
    least = m.each(lambda i: m.least_norm(i).certified_value)
    return {} if np.isnan(least).all() else {"excess": np.maximum(m.model_norms / least - 1, 0)}


def mirror_asymmetry(m: MetricInputs) -> Array:
    """From the kinks if there are any, which is far quicker than running the networks."""
    x, centre = m.context.x[:, 0], m.context.centre
    if m.context.activation.slope is None:
        return spheres.mirror_asymmetry(m.outputs, x, centre)
    if m.context.depth > 1:
        return m.each(lambda i: spheres.mirror_asymmetry(m.function(i), x, centre))
    nodes = np.unique(np.r_[x, 2 * centre - x])

    def of_block(net: Perceptron) -> Array:
        rises = Kinks.of(net).rises(nodes)
        return spheres.mirror_asymmetry(
            lambda at: rises.take(np.searchsorted(nodes, at.ravel()), axis=1), x, centre
        )

    return norms.each_member(m.networks.to_perceptron().as_relu(), of_block, extra=len(nodes))


def radial_means(m: MetricInputs, radii: Any = None) -> Array:
    """[P, radii]."""
    radii = m.context.spheres if radii is None else radii
    return spheres.radial_mean(m.networks.to_perceptron(), radii)


def bump_error_outside(m: MetricInputs) -> Array:
    return np.asarray(np.abs(radial_means(m, np.linspace(1, max(1, m.context.reach), 25))).max(-1))


def by_radius(name: str, m: MetricInputs, table: Array) -> dict[str, Array]:
    return {f"{name}_{r:g}": values for r, values in zip(m.context.spheres, table.T, strict=True)}
