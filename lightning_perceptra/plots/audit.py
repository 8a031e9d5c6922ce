"""The figure of an audit."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from matplotlib.figure import Figure

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.tables import Samples
from lightning_perceptra.plots.panels import thin
from lightning_perceptra.plots.solution import network_figure
from lightning_perceptra.plots.style import colours, literal, panels
from lightning_perceptra.theory.deep import DeepNetwork
from lightning_perceptra.theory.piecewise import PiecewiseLinear

MAX_AXES = 3


def audit_figure(networks: dict[str, DeepNetwork], samples: Samples | None = None) -> Figure:
    """Single networks of one shape, by their labels.

    With data, those that have a two-layer ReLU form are drawn beside it. Otherwise the figure shows
    them along the first input axes, through the middle of the data or the origin.
    """
    first = next(iter(networks.values()))
    if samples is None:
        low, high = _span(first)
        return _along_axes(networks, low, high, [f"x{i + 1}" for i in range(first.dim)], "f")
    with suppress(PerceptraError):
        shallow = {
            name: (
                net if len(net.widths) == 1 else PiecewiseLinear.from_network(net)
            ).to_perceptron()
            for name, net in networks.items()
        }
        return network_figure(samples.x, samples.y, shallow, samples.x_names, samples.y_name)
    low, high = samples.x.min(0), samples.x.max(0)
    figure = _along_axes(networks, low, high, samples.x_names, samples.y_name)
    if first.dim == 1:
        shown, _ = thin(len(samples.y))
        figure.axes[0].scatter(samples.x[shown], samples.y[shown], 8, "0.6", linewidths=0)
    return figure


def _span(net: DeepNetwork) -> tuple[Array, Array]:
    """The box [−2, 2]ᵈ, or in one dimension an interval around nearly all of |f″|."""
    if net.dim == 1:
        with suppress(PerceptraError):
            f = PiecewiseLinear.from_network(net)
            if f.pieces > 1:
                low, high = np.quantile(
                    f.knots, [[0.02], [0.98]], weights=np.abs(f.jumps), method="inverted_cdf"
                )
                margin = 0.15 * (high - low) if high > low else 1
                return low - margin, high + margin
    return np.full(net.dim, -2.0), np.full(net.dim, 2.0)


def _along_axes(
    networks: dict[str, DeepNetwork], low: Array, high: Array, names: Sequence[str], target: str
) -> Figure:
    figure, axes = panels(1, min(len(low), MAX_AXES), sharey=True)
    middle = (low + high) / 2
    steps = np.sort(np.r_[0, np.random.default_rng(0).random(20_000), 1])  # a grid aliases teeth
    for index, axis in enumerate(axes[0]):
        x = np.tile(middle, (len(steps), 1))
        x[:, index] = low[index] + steps * (high[index] - low[index])
        for name, colour in colours(list(networks)).items():
            label = None if index else literal(name)
            axis.plot(x[:, index], networks[name](x), color=colour, linewidth=1.4, label=label)
        axis.set_xlabel(literal(names[index]))
    axes[0, 0].set_ylabel(literal(target))
    if len(low) > 1:
        where = "the middle of their ranges" if middle.any() else "0"
        figure.supxlabel(f"The other inputs are held at {where}", fontsize=8)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return figure
