"""The radial bump in few dimensions, where the optimum on a sample can be certified."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lightning_perceptra import RadialBump, StudyResults, optimal_bump, solve
from lightning_perceptra.experiments.drawing import legend, swept, variants
from lightning_perceptra.plots.style import PALETTE, REFERENCE, panels


@lru_cache(maxsize=16)
def _optimum(x: bytes, y: bytes, weight_decay: float) -> Any:
    labels = np.frombuffer(y)
    return solve(np.frombuffer(x).reshape(len(labels), -1), labels, weight_decay, time_limit=None)


def distance(data: Any, row: Any) -> dict[str, float]:
    """The member's objective, or for λ = 0 its seminorm, against the least on its sample.

    The optimum and the distance are empty unless the optimum is certified.
    """
    best = _optimum(data.train.x.tobytes(), data.train.y.tobytes(), float(row["weight_decay"]))
    optimum = best.objective if best.certified else np.nan
    own = row["objective" if row["weight_decay"] else "seminorm"]
    return {"optimum": optimum, "lower_bound": best.lower_bound, "distance": own / optimum - 1}


def least_seminorm(dim: int, sizes: Sequence[int], seed: int) -> list[dict[str, Any]]:
    """The least interpolant on a sample of each size."""
    rows = []
    for n in sizes:
        best = solve(*RadialBump(dim, n, seed=seed).train, time_limit=None)
        found = {"seminorm": best.seminorm, "lower_bound": best.lower_bound}
        found |= {"certified": best.certified, "bump_seminorm": optimal_bump(dim).seminorm}
        rows.append({"n": n, "largest": n == max(sizes), **found})
    return rows


def figures(results: StudyResults) -> dict[str, tuple[Figure, str]]:
    table, rows = results.tables["optimum"], results.table
    open_gaps = int((~table["certified"]).sum())
    caption = (
        "Left and middle: each dot is a seed, and a hollow one is unfinished. Right: the median "
        "and the range over samples, with each dimension's exact bump dashed."
    )
    caption += f" {open_gaps} of those optima are not certified." * bool(open_gaps)
    return {"distances": (_distances(rows[rows["distance"].notna()], table), caption)}


def _distances(rows: pd.DataFrame, table: pd.DataFrame) -> Figure:
    figure, ((plain, decayed, growth),) = panels(1, 3)
    dims, groups = sorted(rows["dim"].unique()), variants(rows)
    for axis, decays, title, label in (
        (plain, False, "without weight decay", "seminorm / least − 1"),
        (decayed, True, "with weight decay", "objective / least − 1"),
    ):
        for index, (line, members) in enumerate(groups):
            own = members[(members["weight_decay"] > 0) == decays]
            places = np.searchsorted(dims, own["dim"]) + 0.7 * ((index + 0.5) / len(groups) - 0.5)
            faces = np.where(own["finished"], line["color"], "white")
            dots = {"edgecolors": line["color"], "linewidths": 0.9}
            axis.scatter(places, own["distance"], 18, faces, **dots)
            axis.plot([], "o", ms=4, **line)
        axis.axhline(0, color=REFERENCE, linewidth=0.8)
        axis.set_xticks(range(len(dims)), [f"d = {dim}" for dim in dims])
        axis.set(ylabel=label, xlim=(-0.5, len(dims) - 0.5))
        axis.set_title(title, fontsize=10)
    for colour, (dim, own) in zip(PALETTE[3:], table.groupby("dim"), strict=False):
        swept(growth, own, "n", "seminorm", color=colour, label=f"optimum, d = {dim}")
        growth.axhline(own["bump_seminorm"].iloc[0], linestyle="--", color=colour, linewidth=1)
    ticks = sorted(table.loc[table["dim"] == table["dim"].min(), "n"].unique())
    growth.set_xticks(ticks[:: 1 + len(ticks) // 6], ticks[:: 1 + len(ticks) // 6])
    growth.set(xlabel="points n", ylabel="least seminorm", ylim=(0, None))
    legend(figure)
    figure.set_size_inches(9.6, 3.4)
    return figure
