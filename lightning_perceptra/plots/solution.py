"""Networks beside the data that they were fitted to."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from lightning_perceptra.arrays import Array
from lightning_perceptra.io.tables import check_samples
from lightning_perceptra.plots.style import REFERENCE, colours, literal, panels, scale
from lightning_perceptra.theory.kinks import Kinks
from lightning_perceptra.theory.perceptron import Perceptron

Networks = dict[str, Perceptron]

MAX_POINTS = 5_000  # more are thinned at random, and the figure says so
MAX_LINES = 60


def network_figure(
    x: Array, y: Array, networks: Networks, input_names: Sequence[str], target_name: str
) -> Figure:
    """Single ReLU networks, leaky or not, by their labels, with the data x [n, d] and y [n].

    One input gives f and f′ with the kinks; two give contours and kink lines; more give the
    outputs against the targets.
    """
    x, y = check_samples(x, y)
    networks = {name: net.as_relu() for name, net in networks.items()}
    shown = np.random.default_rng(0).permutation(len(y))[:MAX_POINTS]
    names = [literal(fill(name, 36)) for name in (*input_names, target_name)]
    if x.shape[1] > 2:
        figure = _against_targets(x[shown], y[shown], networks, names[-1])
    else:
        low, high = x.min(axis=0), x.max(axis=0)
        margin = np.where(high > low, 0.08 * (high - low), np.maximum(1, 1e-3 * np.abs(low)))
        draw = _on_line if x.shape[1] == 1 else _in_plane
        figure = draw(x[shown], y[shown], networks, names, np.stack([low - margin, high + margin]))
    if len(shown) < len(y):
        figure.supxlabel(f"{len(shown):,} of {len(y):,} points are shown", fontsize=8)
    return figure


def path_figure(table: Any) -> Figure:
    """The losses and the norm of the solutions in `table`, against their weight_decay."""
    figure, axes = panels(1, 2, sharex=True)
    table, losses = table.sort_values("weight_decay"), [n for n in table if n.endswith("_loss")]
    for axis, names, label in zip(axes[0], (losses, ["seminorm"]), ("loss", "norm"), strict=True):
        for name, colour in colours(names).items():
            axis.plot(table["weight_decay"], table[name], color=colour, label=name)
            faces = np.where(table["certified"], colour, "white")
            axis.scatter(table["weight_decay"], table[name], 18, faces, edgecolors=colour, zorder=3)
        axis.set_xscale(**scale(table["weight_decay"]))
        axis.set(xlabel="weight decay λ", ylabel=label)
    axes[0, 0].legend(frameon=False, fontsize=9)
    if not table["certified"].all():
        figure.supxlabel("A hollow dot is not certified", fontsize=8)
    return figure


def dot_size(n: int) -> float:
    return float(np.clip(2000 / n, 2, 16))


def _on_line(x: Array, y: Array, networks: Networks, names: list[str], box: Array) -> Figure:
    (low, high), target = box, names[-1]
    figure, axes = panels(1, 2, sharex=True)
    fit, derivative = axes[0]
    fit.scatter(x[:, 0], y, s=dot_size(len(y)), color="0.6", linewidths=0, label="data")
    for name, colour in colours(list(networks)).items():
        net = networks[name]
        kinks = Kinks.of(net[None])
        at, jump = kinks.at[0], kinks.jump[0]
        inside = (jump != 0) & (low < at) & (at < high)
        first = kinks.slope[0] @ np.where(kinks.rightward[0], at <= low, at > low)
        slopes = np.cumsum(np.append(first, jump[inside]))
        nodes = np.concatenate([low, at[inside], high])
        values = np.cumsum(np.append(net(low), slopes * np.diff(nodes)))
        fit.plot(nodes, values, color=colour, linewidth=1.4, label=literal(name))
        if inside.sum() <= MAX_LINES:
            fit.plot(nodes[1:-1], values[1:-1], "o", color=colour, ms=4, markerfacecolor="white")
        steps = np.append(slopes, slopes[-1])
        derivative.step(nodes, steps, where="post", color=colour, linewidth=1.4)
    fit.set(xlabel=names[0], ylabel=target)
    derivative.set(xlabel=names[0], ylabel="slope f′")
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return figure


def _in_plane(x: Array, y: Array, networks: Networks, names: list[str], box: Array) -> Figure:
    (low, high), target = box, names[-1]
    figure, axes = panels(len(networks), 2, sharex=True, sharey=True)
    grid = np.stack(np.meshgrid(*np.linspace(low, high, 150).T), axis=-1)
    spread = np.ptp(y) or max(1.0, abs(y[0]))
    levels = np.linspace(y.min() - 0.05 * spread, y.max() + 0.05 * spread, 17)
    size = dot_size(len(y))
    for (name, net), (fit, lines) in zip(networks.items(), axes, strict=True):
        values = net(grid.reshape(-1, 2)).reshape(grid.shape[:2])
        fit.contourf(grid[..., 0], grid[..., 1], values, levels, extend="both")
        shades = {"vmin": levels[0], "vmax": levels[-1], "edgecolors": "white", "linewidths": 0.4}
        dots = fit.scatter(*x.T, c=y, s=size, **shades)
        figure.colorbar(dots, ax=fit, label=target)
        fit.set(xlabel=names[0], ylabel=names[1], xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        fit.set_title(literal(name), fontsize=10)

        strength = np.abs(net.a) * np.linalg.norm(net.w, axis=1)
        count = np.count_nonzero(strength)
        top = np.argsort(-strength)[: min(count, MAX_LINES)]
        widths = 0.3 + 2 * strength[top] / strength.max(initial=1e-300)
        tints = np.where(net.a[top] > 0, "#D55E00", "#0072B2").tolist()
        segments = list(_crossings(net.w[top], net.b[top], low, high))
        kinks = LineCollection(segments, linewidths=widths, colors=tints, alpha=0.7)
        lines.add_collection(kinks, autolim=False)
        lines.scatter(*x.T, s=size / 2, color=REFERENCE, linewidths=0, zorder=3)
        which = "kinks" if count == len(top) else f"the {len(top)} strongest of {count:,} kinks"
        lines.set_title(f"{which}\nconvex in orange, concave in blue", fontsize=9)
        lines.set(xlabel=names[0], ylabel=names[1])
        lines.tick_params(labelleft=True)
    return figure


def _crossings(w: Array, b: Array, low: Array, high: Array) -> Array:
    """Segments [m, 2, 2] of the lines w·x + b = 0 that reach across the box from low to high."""
    middle, half = (low + high) / 2, (high - low) / 2
    normal = w * half  # in coordinates where the box is [−1, 1]²
    length = np.linalg.norm(normal, axis=1, keepdims=True)
    foot = -(w @ middle + b)[:, None] * normal / length**2
    along = 2 * normal[:, ::-1] * [-1, 1] / length
    return np.asarray(middle + half * np.stack([foot - along, foot + along], axis=1))


def _against_targets(x: Array, y: Array, networks: Networks, target: str) -> Figure:
    figure, axes = panels()
    axis = axes[0, 0]
    axis.axline((y[0], y[0]), slope=1, color=REFERENCE, linewidth=0.8, zorder=0)
    dots = {"s": max(6, dot_size(len(y))), "alpha": 0.6, "linewidths": 0}
    for name, colour in colours(list(networks)).items():
        axis.scatter(y, networks[name](x), color=colour, label=literal(name), **dots)
    axis.set(xlabel=target, ylabel="output of the network")
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9, markerscale=2)
    return figure
