"""Which members a population's figure shows in each panel, and what those figures share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from lightning_perceptra.arrays import Array
from lightning_perceptra.plots.sheet import group_styles, sheet, spread
from lightning_perceptra.theory.deep import DeepNetwork

MAX_MEMBERS = 16  # in a panel; fewer if all panels together would pass MAX_PARAMETERS
MAX_PARAMETERS = 500_000
MAX_POINTS = 300


@dataclass(frozen=True)
class Panel:
    """The members that stand for a group. `networks` is empty if all of them diverged."""

    title: str
    colour: str
    networks: list[DeepNetwork]


def choose_panels(
    networks: Callable[[Any], DeepNetwork], members: pd.DataFrame
) -> tuple[list[Panel], str]:
    """The first members of evenly spread groups, and a note on what that leaves out."""
    rows = members.groupby("group", sort=False).indices
    names, note = spread(list(members["group"].unique()))
    size = sum(w.size for w in networks(0).weights)
    most = int(np.clip(MAX_PARAMETERS // (size * len(names)), 1, MAX_MEMBERS))
    panels, thinned = [], False
    for name, (colour, _) in group_styles(names).items():
        group = members.iloc[rows[name]]
        alive = group["member"][group["status"] == "ok"].tolist()
        lost = f" ({len(group) - len(alive)} of {len(group)} diverged)" * (len(alive) < len(group))
        panels.append(Panel(name + lost, colour, [networks(member) for member in alive[:most]]))
        thinned |= len(alive) > most
    return panels, note + f" The first {most} of each group's members are shown." * thinned


def panel_sheet(panels: Sequence[Panel], x: str, y: str, note: str) -> tuple[Figure, list[Any]]:
    return sheet([panel.title for panel in panels], x, y, note)


def limited(figure: Figure, x: tuple[float, float], y: tuple[float, float]) -> Figure:
    for axis in figure.axes:
        axis.set(xlim=x, ylim=y)
    return figure


def curves(axis: Any, panel: Panel, paths: list[Array]) -> None:
    lines = LineCollection(paths, colors=panel.colour, linewidths=1, alpha=opacity(panel))
    axis.add_collection(lines, autolim=False)


def opacity(panel: Panel) -> float:
    return float(max(0.3, max(1, len(panel.networks)) ** -0.4))


def thin(n: int) -> tuple[Any, str]:
    shown = np.random.default_rng(0).choice(n, min(n, MAX_POINTS), replace=False)
    return shown, f" {MAX_POINTS} of {n:,} points are shown." * (n > MAX_POINTS)


def limits(curves: list[Array], data: Array) -> tuple[float, float]:
    """Limits that hold the data and nine curves in ten, so that a wild one hides no others."""
    ends = np.array([[data.min(), data.max()]] + [[c.min(), c.max()] for c in curves])
    low = min(data.min(), np.quantile(ends[:, 0], 0.05, method="lower"))
    high = max(data.max(), np.quantile(ends[:, 1], 0.95, method="higher"))
    margin = 0.08 * (high - low) or max(1.0, 1e-3 * abs(low))
    return float(low - margin), float(high + margin)
