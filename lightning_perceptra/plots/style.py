"""What every figure shares: sizes, a colour-blind-safe palette, and saving."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lightning_perceptra.io.files import open_atomic

# Okabe and Ito's palette. An optimizer keeps its colour in every figure.
PALETTE = ["#0072B2", "#009E73", "#D55E00", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F7F"]
OPTIMIZERS = ["sgd", "momentum", "adam", "lbfgs", "neuron_adam", "adamw"]
REFERENCE = "#000000"


def colours(names: list[str]) -> dict[str, str]:
    """A colour for each name: an optimizer's own, or else the next one that is free."""
    fixed = {name: PALETTE[OPTIMIZERS.index(name)] for name in names if name in OPTIMIZERS}
    free = [colour for colour in PALETTE if colour not in fixed.values()]
    others = [name for name in dict.fromkeys(names) if name not in fixed]
    chosen = fixed | {name: free[i % len(free)] for i, name in enumerate(others)}
    return {name: chosen[name] for name in names}


def literal(text: object) -> str:
    """A user's text, safe from being typeset as a formula."""
    return str(text).replace("$", r"\$")


def scale(values: Any) -> dict[str, Any]:
    """Arguments of set_xscale. A wide range is logarithmic, but for a linear part to show zeros."""
    finite = np.asarray(values, float)[np.isfinite(values)]
    positive = finite[finite > 0]
    if not len(positive) or finite.min() < -1e-9 or positive.max() <= 20 * positive.min():
        return {"value": "linear"}
    if finite.min() > 0:
        return {"value": "log"}
    edge = 10 ** np.floor(np.log10(max(positive.min(), 1e-12 * positive.max())))
    return {"value": "symlog", "linthresh": edge, "linscale": 2.5}


def panels(rows: int = 1, columns: int = 1, **shared: Any) -> tuple[Figure, Any]:
    """A figure and its axes, [rows, columns], that touch none of pyplot's global state."""
    figure = Figure(figsize=(max(4.8, 3.7 * columns), 0.4 + 2.8 * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **shared)
    for axis in axes.flat:
        axis.spines[["top", "right"]].set_visible(False)
        axis.tick_params(labelsize=9)
    return figure, axes


def save(figure: Figure, stem: str | Path, formats: tuple[str, ...] = ("png", "pdf")) -> None:
    """Write `stem`.png and `stem`.pdf, the second with embedded TrueType fonts."""
    import matplotlib

    layout = figure.get_layout_engine()
    settings: Any = {"pdf.fonttype": 42, "figure.autolayout": False}
    with matplotlib.rc_context(settings):
        try:
            for suffix in formats:
                with open_atomic(f"{stem}.{suffix}") as file:
                    figure.savefig(file, format=suffix, dpi=150)
                figure.set_layout_engine(None)  # laying it out is half of the time, and is done
        finally:
            figure.set_layout_engine(layout)
