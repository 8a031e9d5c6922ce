"""The table that closes a fit."""

from collections.abc import Iterator, Sequence
from textwrap import fill, wrap
from typing import Any

import numpy as np
import pandas as pd

from lightning_perceptra.metrics.catalogue import INTERVALS, SECTIONS, find
from lightning_perceptra.metrics.columns import get_worst_value, main_columns
from lightning_perceptra.theory.quantiles import quantiles

WIDTH = 100
_NAME_WIDTH = 36
_MAX_GROUPS = 60
_DEAD = 0.5  # the share of neurons from which a summary says so


def summarize(results: pd.DataFrame, columns: Sequence[str] | None = None) -> str:
    """A table of medians and ranges by group. A diverged member counts as the worst.

    It has `columns`, or else the main measurements and your own, in blocks of 100 characters.
    """
    names = list(columns or main_columns(results))
    if "train_loss" not in results:  # from validate or test
        names = [entry.name for entry in SECTIONS["Held-out loss"] if entry.name in results]
    bounds = [name for name in results if find(name) in INTERVALS and results[name].notna().any()]
    names += [name for name in bounds if name.rpartition("_")[0] not in names]
    groups = results.groupby("group", sort=False)
    shown = [group for group, _ in zip(groups, range(_MAX_GROUPS), strict=False)]
    rows = [row for name, members in shown for row in _rows(name, members, names)]
    lines = list(_blocks([["group", "", "diverged", *names], *rows]))
    notes = [f"… and {groups.ngroups - _MAX_GROUPS:,} more groups."] * (
        groups.ngroups > _MAX_GROUPS
    )
    if edge := int(results.get("stretch_at_edge", pd.Series()).sum()):
        notes.append(f"The stretch of {edge} members is at the edge of its range: it is not a fit.")
    notes += _deaths(groups) if "dead_fraction" in results else []
    return "\n".join([*lines, *(fill(note, WIDTH) for note in notes)])


def _rows(group: str, members: pd.DataFrame, names: Sequence[str]) -> Iterator[list[str]]:
    diverged, several = (members["status"] == "diverged").to_numpy(), len(members) > 1
    values, worst = members[names].to_numpy(float).T, list(map(get_worst_value, names))
    low, median, high = quantiles(values, diverged, [0, 0.5, 1], worst)
    cells = ["–" if np.isnan(value) else f"{value:.4g}" for value in median]
    body = [["median" * several, f"{diverged.sum()}/{len(members)}", *cells]]
    if several:
        spans = (f"{a:.3g}…{b:.3g}" if a == a else "" for a, b in zip(low, high, strict=True))
        body.append(["min…max", "", *spans])
    parts = wrap(group, _NAME_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    for k in range(max(len(parts), len(body))):
        yield ["".join(parts[k : k + 1]), *(body[k] if k < len(body) else [""] * len(body[0]))]


def _blocks(table: list[list[str]]) -> Iterator[str]:
    """The table's lines. Columns that do not fit go below, after the first two again."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    blocks = [front := [k for k in (0, 1) if widths[k]]]
    for k in range(2, len(widths)):
        if sum(widths[j] + 2 for j in blocks[-1]) + widths[k] > WIDTH and blocks[-1] != front:
            blocks.append(front)
        blocks[-1] = [*blocks[-1], k]
    for number, block in enumerate(blocks):
        yield from [""] * bool(number)
        yield from ("  ".join(row[k].ljust(widths[k]) for k in block).rstrip() for row in table)


def _deaths(groups: Any) -> list[str]:
    notes = []
    for name, members in groups:
        if count := int(((shares := members["dead_fraction"]) >= _DEAD).sum()):
            notes.append(
                f"{name}: half or more of the neurons are dead, up to {shares.max():.0%}, in "
                f"{count} of {len(members)} members."
            )
    return notes[:5] + [f"So it is in {len(notes) - 5:,} more groups."] * (len(notes) > 5)
