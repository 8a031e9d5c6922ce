"""Per-member values as the few numbers that a logger or a table can show."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.metrics.columns import get_worst_value
from lightning_perceptra.theory.quantiles import quantiles

QUANTILES = {"q10": 0.1, "median": 0.5, "q90": 0.9}
MAX_LOGGED_GROUPS = 64


def curves(
    values: Mapping[str, Array],
    diverged: Any,
    groups: Sequence[str],
    worst_values: Mapping[str, float] | None = None,
) -> dict[str, float]:
    """What loggers receive: `NAME` is the population's median, and `NAME/median/GROUP`,
    `NAME/q10/GROUP` and `NAME/q90/GROUP` describe a group. Likewise `diverged` and
    `diverged/count/GROUP`. With over 64 groups, the population is one group called "all".

    A diverged member counts as the name's entry in `worst_values`, or else as the catalogue says.
    """
    worst = [(worst_values or {}).get(name, get_worst_value(name)) for name in values]
    groups = groups if len(groups) <= MAX_LOGGED_GROUPS else ["all"]
    stopped = np.reshape(diverged, (len(groups), -1))
    logged = {"diverged": float(stopped.sum())}
    logged |= {f"diverged/count/{g}": float(n) for g, n in zip(groups, stopped.sum(1), strict=True)}
    table = np.array(list(values.values())).reshape(len(values), *stopped.shape)
    medians = quantiles(table.reshape(len(values), stopped.size), diverged, [0.5], worst)[0]
    logged |= dict(zip(values, medians.tolist(), strict=True))
    levels = quantiles(table, stopped, list(QUANTILES.values()), worst).tolist()
    for level, rows in zip(QUANTILES, levels, strict=True):
        for name, row in zip(values, rows, strict=True):
            logged |= {f"{name}/{level}/{g}": v for g, v in zip(groups, row, strict=True)}
    return {key: value for key, value in logged.items() if value == value}
