"""Final measurements against the swept settings: curves for one axis, and maps for two."""

from collections.abc import Sequence
from textwrap import fill, shorten
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from lightning_perceptra.arrays import Array
from lightning_perceptra.io.files import short
from lightning_perceptra.metrics.columns import get_worst_value, in_words
from lightning_perceptra.plots.history import draw_bands
from lightning_perceptra.plots.sheet import MAX_GROUPS, group_styles, sheet, spread
from lightning_perceptra.plots.style import literal, scale
from lightning_perceptra.theory.quantiles import quantiles

_DIVERGED = "A diverged member counts as the worst value."


def sweep_figures(
    results: pd.DataFrame, labels: pd.DataFrame, names: Sequence[str]
) -> dict[str, Figure]:
    """`sweep` if an axis is numeric, and `map` too if two are.

    Args:
        results: A row per member, with `status` and the measurements `names`.
        labels: The same rows, with each member's variant and its place on each axis.
        names: A panel's measurement each.
    """
    labels = labels.loc[:, labels.nunique(dropna=False) > 1].infer_objects()
    numeric = [name for name in labels.select_dtypes("number") if np.isfinite(labels[name]).all()]
    axes = sorted(numeric, key=lambda name: -labels[name].nunique())
    if not (names := [name for name in names if results[name].notna().any()]) or not axes:
        return {}
    figures = {"sweep": curve_figure(results, labels, axes[0], names)}
    if len(axes) > 1:
        figures["map"] = map_figure(results, labels, axes[0], axes[1], names)
    return figures


def curve_figure(
    results: pd.DataFrame, labels: pd.DataFrame, x: str, names: Sequence[str]
) -> Figure:
    """Each measurement against the axis `x`, with a curve for each place on the other axes."""
    lines = _names(labels.drop(columns=x))
    shown, note = spread(list(lines.unique()))
    styles = list(group_styles(shown).values())
    if len(shown) > 2 and (others := labels.drop(columns=x)).shape[1] == 1 and _is_number(others):
        places = others.iloc[:, 0].rank(method="dense").groupby(lines).first()[shown]
        shades = colormaps["viridis"](0.85 * (places.to_numpy() - 1) / (places.max() - 1))
        styles = [(shade, "-") for shade in shades]
    note += " Points are medians over seeds, and bands span 10% to 90%."
    note += f" {_DIVERGED} A curve ends where half have." * bool((results["status"] != "ok").any())
    figure, axes = sheet([""] * len(names), x, "", note, shared=False)
    curves = [_levels(results[lines == line], labels[x][lines == line], names) for line in shown]
    for index, (axis, name) in enumerate(zip(axes, names, strict=True)):
        _swept_axis(axis, np.unique(labels[x]))
        draw_bands(axis, [(at, levels[:, index]) for at, levels in curves], styles, marked=True)
        axis.set_ylabel(literal(fill(in_words(name), 24)))
    if len(shown) > 1:
        keys = [literal(shorten(line, 40, placeholder="…")) for line in shown]
        columns = min(
            len(keys), max(1, int(12 * figure.get_figwidth()) // (8 + max(map(len, keys))))
        )
        place: dict[str, Any] = {"loc": "outside upper center", "ncols": columns}
        figure.legend(axes[0].lines, keys, frameon=False, fontsize=8.5, **place)
        figure.set_figheight(figure.get_figheight() + 0.2 * -(-len(keys) // columns))
    return figure


def map_figure(
    results: pd.DataFrame, labels: pd.DataFrame, x: str, y: str, names: Sequence[str]
) -> Figure:
    """Each measurement's median over two axes, with a panel for each place on any others."""
    rest = _names(labels.drop(columns=[x, y]))
    places, note = spread(list(rest.unique()))
    kept = names[: max(1, MAX_GROUPS // len(places))]
    note += f" {len(kept)} of {len(names)} measurements are shown." * (len(kept) < len(names))
    xs, ys = np.unique(labels[x]), np.unique(labels[y])
    medians = np.full((len(kept), len(places), len(ys), len(xs)), np.nan)
    for (place, at), rows in results[rest.isin(places)].groupby([rest, labels[y]]):
        own, levels = _levels(rows, labels[x][rows.index], kept)
        row = medians[:, places.index(place), np.searchsorted(ys, at)]
        row[:, np.searchsorted(xs, own)] = levels[1]
    titles = [", ".join(filter(None, [in_words(n), place])) for n in kept for place in places]
    note += f" Medians over seeds. {_DIVERGED} A blank cell has no value."
    figure, axes = sheet(titles, x, y, note, shared=False)
    figure.set_size_inches(figure.get_size_inches() * [1.15, 1.1])
    for (i, j), axis in zip(np.ndindex(medians.shape[:2]), axes, strict=True):
        figure.colorbar(axis.pcolormesh(medians[i, j], cmap="cividis", norm=_norm(medians[i])))
        for row, column in np.argwhere(np.isinf(medians[i, j])):
            symbol = "∞" if medians[i, j, row, column] > 0 else "−∞"
            axis.text(column + 0.5, row + 0.5, symbol, ha="center", va="center")
        for ticks, values in ((axis.xaxis, xs), (axis.yaxis, ys)):
            at = _some(list(map(_tick, values)))
            ticks.set_ticks(at + 0.5, list(map(_tick, values[at])))
    return figure


def _names(labels: pd.DataFrame) -> pd.Series:
    """What tells each member's curve or panel from the others."""
    words = [
        labels[k].map(short) if k == "variant" else f"{k}=" + labels[k].map(short) for k in labels
    ]
    return pd.Series(list(map(" ".join, zip(*words, strict=True))) or "", labels.index)


def _is_number(labels: pd.DataFrame) -> bool:
    return not labels.select_dtypes("number").dropna(axis="columns").empty


def _levels(rows: pd.DataFrame, at: pd.Series, names: Sequence[str]) -> tuple[Array, Array]:
    """The swept values [T], and the 10%, 50% and 90% quantiles there, [3, names, T]."""
    values, diverged = rows[list(names)].to_numpy(float).T, (rows["status"] != "ok").to_numpy()
    places, index = np.unique(at, return_inverse=True)
    groups = (index == k for k in range(len(places)))
    worst = list(map(get_worst_value, names))
    levels = [quantiles(values[:, own], diverged[own], [0.1, 0.5, 0.9], worst) for own in groups]
    return places, np.stack(levels, axis=-1)


def _swept_axis(axis: Any, values: Array) -> None:
    """Logarithmic if that spaces the values more evenly. Some of them are the ticks."""
    positive = values[values > 0]
    if values[0] >= 0 and len(positive) > 1 and (values[0] or positive[-1] > 20 * positive[0]):
        gaps = np.diff(np.log(positive)), np.diff(values)
        if (
            positive[-1] > 20 * positive[0]
            or gaps[0].std() / gaps[0].mean() < gaps[1].std() / gaps[1].mean()
        ):
            zero = {} if values[0] else {"linthresh": positive[0], "linscale": 0.8}
            axis.set_xscale("symlog" if zero else "log", **zero)
            axis.xaxis.set_minor_locator(NullLocator())
    places = axis.xaxis.get_transform().transform(values)
    # Upper panels are read against the ticks below them, so limits cannot follow a panel's data.
    margin = 0.05 * np.ptp(places)
    inverse = axis.xaxis.get_transform().inverted()
    axis.set_xlim(inverse.transform([places[0] - margin, places[-1] + margin]))
    shares, ticks = (places - places[0]) / np.ptp(places), [0]
    room = (max(len(_tick(value)) for value in values) + 1.5) / 28
    for k in range(1, len(values)):
        ticks += [k] * bool(shares[k] - shares[ticks[-1]] >= room)
    axis.set_xticks(values[ticks], list(map(_tick, values[ticks])))


def _tick(value: float) -> str:
    return f"{value:.0f}" if value >= 1 and not value % 1 else f"{value:.3g}".replace("e-0", "e-")


def _some(ticks: Sequence[str]) -> Any:
    """The places of as many of the ticks as fit."""
    return np.arange(0, len(ticks), -(-len(ticks) * (1 + max(map(len, ticks))) // 28))


def _norm(values: Array) -> Normalize:
    finite = values[np.isfinite(values)]
    if not len(finite):
        return Normalize(0, 1)
    return (LogNorm if scale(finite)["value"] == "log" else Normalize)(finite.min(), finite.max())
