"""Measurements against the update number, as a median and a band for each group."""

from collections.abc import Sequence
from textwrap import shorten
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import PerceptraError, check_choice
from lightning_perceptra.metrics.columns import get_worst_value, main_columns, own_columns
from lightning_perceptra.plots.sheet import group_styles, sheet, spread
from lightning_perceptra.plots.style import literal, scale
from lightning_perceptra.theory.quantiles import quantiles

MAX_PANELS = 12
MAX_STEPS = 300
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def history_figure(history: pd.DataFrame, names: Sequence[str] | None = None) -> Figure:
    """A panel for each column in `names` of a table like history.csv; by default the usual ones."""
    if names is None:
        names = usual_names(history)
    names = [check_choice("measurement", name, history.columns) for name in names]
    if not names:
        raise PerceptraError("The history has none of the usual measurements: name some.")
    groups, note = spread(list(history["group"].unique()))
    styles, tables = group_styles(groups), history.groupby("group", sort=False)
    note += " Lines are medians, bands span 10% to 90%, and a diverged member counts as worst."
    figure, axes = sheet(names, "update (logarithmic)", "", note, shared=False)
    bands = [group_bands(tables.get_group(group), names) for group in groups]
    steps = np.unique(np.concatenate([at for at, _ in bands]))
    first = 10 ** np.floor(np.log10(steps[steps > 0].min(initial=max(1, steps[-1]))))
    for index, axis in enumerate(axes):
        # Update 0 has no logarithm, so the axis is linear up to the first measurement.
        axis.set_xscale("symlog", linthresh=first, linscale=0.6)
        _label_powers(axis.xaxis)
        if steps[-1] < 100 * first:  # too few powers of ten to read the range from
            ends = np.unique([steps[0], first, steps[-1]])
            axis.set_xticks(ends, [f"{end:,.0f}" for end in ends])
        draw_bands(axis, [(at, levels[:, index]) for at, levels in bands], list(styles.values()))
        axis.set_xlim(min(first, steps[0]), 1.1 * max(1, steps[-1]))
    if len(groups) > 1:
        columns = axes[0].get_gridspec().ncols
        labels = [literal(shorten(group, 46, placeholder="…")) for group in groups]
        place: dict[str, Any] = {"loc": "outside upper center", "ncols": columns}
        figure.legend(
            axes[0].lines, labels, frameon=False, fontsize=7.5, columnspacing=0.8, **place
        )
        figure.set_figheight(figure.get_figheight() + 0.19 * -(-len(groups) // columns))
    return figure


def usual_names(history: pd.DataFrame, among: Sequence[str] | None = None) -> list[str]:
    """Those of the main measurements, or of `among`, that were made more than once."""
    names = [n for n in (main_columns(history) if among is None else among) if n in history]
    return fitting([n for n in names if history["step"][history[n].notna()].nunique() > 1], history)


def fitting(names: Sequence[str], table: pd.DataFrame, most: int = MAX_PANELS) -> list[str]:
    """As many of `names` as a figure holds. The user's own metrics are the last to go."""
    own = own_columns(table)
    kept = sorted(names, key=lambda name: name not in own and name != "train_loss")[:most]
    return [name for name in names if name in kept]


def group_bands(table: pd.DataFrame, names: Sequence[str]) -> tuple[Array, Array]:
    """One group's update numbers [T], and its 10%, 50% and 90% quantiles [3, names, T]."""
    steps, row = np.unique(table["step"], return_inverse=True)
    members, column = np.unique(table["member"], return_inverse=True)
    numbers = np.full((len(names), len(steps), len(members)), np.nan)
    diverged = np.zeros(numbers.shape[1:], dtype=bool)
    numbers[:, row, column] = table[list(names)].to_numpy(float).T
    diverged[row, column] = table["status"] == "diverged"
    diverged = np.logical_or.accumulate(diverged)  # also after a member's own history ends
    levels = quantiles(numbers, diverged, [0.1, 0.5, 0.9], list(map(get_worst_value, names)))
    levels[:, np.isnan(numbers).all(-1) & ~diverged.all(-1)] = np.nan  # not measured just then
    return steps, levels


def draw_bands(
    axis: Any,
    curves: list[tuple[Array, Array]],
    styles: list[tuple[Any, str]],
    marked: bool = False,
) -> None:
    """Draw (places [T], quantiles [3, T]) pairs, on the scale that suits the medians."""
    lower, medians, upper = np.concatenate([levels for _, levels in curves], axis=1)
    axis.set_yscale(**scale(medians))
    seen = medians[np.isfinite(medians)]
    low, high = (seen.min(), seen.max()) if len(seen) else (0, 1)
    ends = np.r_[lower, upper]
    ends = ends[np.isfinite(ends)]
    if axis.get_yscale() == "linear":  # make room for the bands, unless they flatten the medians
        ends = ends.clip(2 * low - high, 2 * high - low)
        low, high = ends.min(initial=low), ends.max(initial=high)
        axis.locator_params("y", nbins=4)
    else:
        _label_powers(axis.yaxis)
        if marked and low > 0:
            ends = ends.clip(low / 1e4, 1e4 * high)
            low, high = ends.min(initial=low), ends.max(initial=high)
            if high < 100 * low:  # it may hold only one power of ten
                axis.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
                axis.yaxis.set_major_formatter("{x:g}")
    axis.update_datalim([(0, low), (0, high)], updatex=False)
    axis.margins(y=0.1)
    bottom, top = axis.set_ylim(axis.get_ylim())
    shade = min(0.2, 0.5 / len(styles))  # so that bands which all overlap stay pale
    for (steps, levels), (colour, dash) in zip(curves, styles, strict=True):
        known = np.flatnonzero(~np.isnan(levels[1]))
        known = known[np.linspace(0, len(known) - 1, min(len(known), MAX_STEPS)).astype(int)]
        far = 50 * (abs(top) + abs(bottom) + top - bottom)  # stands for ±∞, beyond the panel
        floor = -far if axis.get_yscale() != "log" else None
        x, (lower, median, upper) = steps[known], levels[:, known].clip(floor, far)
        marker = "o" if marked or len(known) == 1 else ""
        if marked:
            for line in (lower, median, upper):  # a sweep's curve ends at ∞
                line[np.isinf(levels[1, known])] = np.nan
        axis.plot(x, median, color=colour, linestyle=dash, linewidth=1.2, marker=marker, ms=3)
        axis.fill_between(x, lower, upper, color=colour, alpha=shade, linewidth=0)


def _label_powers(axis: Any) -> None:
    """A few ticks in plain text, since typesetting powers would be most of the drawing time."""
    axis.get_major_locator().set_params(numticks=5)
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(
        lambda x, _: "10" + str(round(np.log10(x))).translate(_RAISED) if x > 0 else f"{x:g}"
    )
