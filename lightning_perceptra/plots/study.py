"""The figures that any study gets: values by group, and curves over training."""

from collections.abc import Mapping, Sequence
from textwrap import fill, shorten
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from lightning_perceptra.metrics.columns import get_worst_value
from lightning_perceptra.plots.history import fitting, history_figure, usual_names
from lightning_perceptra.plots.style import OPTIMIZERS, PALETTE, REFERENCE, literal, panels, scale
from lightning_perceptra.plots.sweep import sweep_figures

MAX_GROUPS = 40  # further groups are left to the tables, and the figure says so


def band(axis: Any, rows: pd.DataFrame, x: str, y: str, **line: Any) -> None:
    """The median of column `y` against column `x`, shaded from the least value to the greatest.

    A diverged member counts as the worst value, so a curve ends where half have diverged.
    """
    values = rows[y]
    if "status" in rows:
        values = values.mask(rows["status"] == "diverged", get_worst_value(y))
    with np.errstate(invalid="ignore"):
        spread = values.dropna().groupby(rows[x]).agg(["median", "min", "max"])
    spread = spread.replace([-np.inf, np.inf], np.nan)
    (drawn,) = axis.plot(spread.index, spread["median"], **{"linewidth": 1.4} | line)
    shade = {"color": drawn.get_color(), "alpha": 0.15, "linewidth": 0}
    axis.fill_between(spread.index, spread["min"], spread["max"], **shade)


def _colour(group: str) -> str:
    return next((PALETTE[OPTIMIZERS.index(w)] for w in group.split() if w in OPTIMIZERS), "0.35")


def _strips(figure: Figure, axes: Any, names: Sequence[str], total: int) -> None:
    """Size a figure that has a line for each group, and label the lines."""
    figure.set_size_inches(4.5 + 2.4 * len(axes), 0.9 + 0.25 * len(names))
    labels = [literal(shorten(name, 60, placeholder="…")) for name in names]
    axes[0].set_yticks(range(len(names)), labels, fontsize=8)
    axes[0].set_ylim(len(names) - 0.4, -0.6)
    if total > len(names):
        figure.suptitle(f"{len(names)} of {total} groups", fontsize=8)


def evidence(verdict: Mapping[str, Any]) -> Figure:
    """Each seed's value and each group's interval, against the claim's bounds."""
    groups = verdict["evidence"][:MAX_GROUPS]
    figure, axes = panels()
    axis, bounds = axes[0, 0], [verdict["above"], verdict["below"]]
    ends = [bound for bound in bounds if bound is not None]
    if scale([*ends, *(value for group in groups for value in group["values"])])["value"] == "log":
        axis.set_xscale("log")
        axis.xaxis.set_minor_formatter(NullFormatter())
    for line, group in enumerate(groups):
        colour, count = _colour(group["group"]), len(group["values"])
        faces = [colour if trusted else "none" for trusted in group["trusted"]]
        heights = line + (np.linspace(-0.2, 0.2, count) if count > 1 else np.zeros(1))
        axis.scatter(group["values"], heights, 14, facecolors=faces, edgecolors=colour, lw=0.7)
        if np.isfinite([group["low"], group["high"]]).all():
            axis.plot([group["low"], group["high"]], [line] * 2, color=colour, lw=7, alpha=0.3)
    for bound in ends:
        axis.axvline(bound, color=REFERENCE, linewidth=0.8)
    axis.margins(x=0.08)
    limits = axis.get_xlim()
    span = [limit if bound is None else bound for bound, limit in zip(bounds, limits, strict=True)]
    axis.axvspan(*span, color="0.94", zorder=0)
    axis.set(xlim=limits, xlabel=literal(fill(verdict["quantity"].rstrip(","), 60)))
    _strips(figure, axes[0], [group["group"] for group in groups], len(verdict["evidence"]))
    return figure


def sweeps(
    results: pd.DataFrame, axes: Sequence[str], columns: Sequence[str]
) -> dict[str, tuple[Figure, str]]:
    """Figures and captions, by name, of `columns` against the numeric `axes` of each part."""
    parts: Any = results.groupby("part", sort=False) if "part" in axes else [("", results)]
    captions = {"sweep": "Each measurement against the swept value.", "map": "Both axes at once."}
    figures = {}
    for number, (part, rows) in enumerate(parts, start=1):
        for name, figure in sweep_figures(rows, rows[list(axes)], fitting(columns, rows)).items():
            caption = f"Part {part}. " * bool(part) + captions[name]
            figures[name + f"-{number}" * bool(part)] = figure, caption
    return figures


def overview(
    results: pd.DataFrame, history: pd.DataFrame, columns: Sequence[str]
) -> dict[str, tuple[Figure, str]]:
    """Figures and captions, by name, for up to four of `columns`."""
    if not (names := fitting(columns, results, 4)):
        return {}
    groups = list(results["group"].unique())
    figure, axes = panels(1, len(names), sharey=True)
    for axis, name in zip(axes[0], names, strict=True):
        for line, group in enumerate(groups[:MAX_GROUPS]):
            values = results.loc[results["group"] == group, name]
            axis.plot(values, [line] * len(values), "o", color=_colour(group), ms=4, alpha=0.6)
        axis.set_xscale(**scale(results[name]))
        axis.set_xlabel(literal(name))
        if axis.get_xscale() == "symlog":
            axis.xaxis.get_major_locator().set_params(numticks=5)
    _strips(figure, axes[0], groups[:MAX_GROUPS], len(groups))
    lost = int((results["status"] == "diverged").sum())
    figures = {"results": (figure, f"Each member after its last update; {lost} diverged.")}

    if names := usual_names(history, columns):
        figures["training"] = history_figure(history, names), "Each group's seeds over training."
    return figures
