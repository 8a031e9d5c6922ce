"""The columns of a table of results or a history: their order, their words, and which to show."""

import math
from collections.abc import Iterable
from typing import Any

from lightning_perceptra.metrics.catalogue import CATALOGUE, HEADLINES, find

_BOOKKEEPING = ("step", "run_member")


def in_words(column: str) -> str:
    """What a sentence or an axis calls a column. One that is not the catalogue's keeps its name."""
    entry = CATALOGUE.get(column)
    return column if entry is None else entry.words or column.replace("_", " ")


def get_worst_value(column: str) -> float:
    """Return what a diverged member counts as in summaries of `column`: +∞ or −∞."""
    entry = find(column)
    return -math.inf if entry is not None and entry.higher_is_better else math.inf


def own_columns(table: Any) -> list[str]:
    """The user's own metrics in a table of results or a history."""
    after = list(table.columns)[list(table.columns).index("status") + 1 :]
    numbers = table[after].select_dtypes("number")
    return [name for name in numbers if name not in _BOOKKEEPING and find(name) is None]


def main_columns(table: Any) -> list[str]:
    """Those of its headline measurements, and of the user's own, that have any value."""
    names = [name for name in HEADLINES if name in table] + own_columns(table)
    return [name for name in names if table[name].notna().any()]


def in_order(columns: Iterable[str]) -> list[str]:
    """The catalogue's columns in its order, and then the others in theirs."""
    places = {entry: place for place, entry in enumerate(CATALOGUE.values())}
    return sorted(columns, key=lambda name: places.get(find(name), len(places)))  # type: ignore[arg-type]
