"""The sawtooth: what depth can express, what width cannot, and what training finds."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.stats import binomtest

from lightning_perceptra import StudyResults
from lightning_perceptra.plots.study import band
from lightning_perceptra.plots.style import PALETTE, REFERENCE, literal, panels
from lightning_perceptra.theory.piecewise import PiecewiseLinear
from lightning_perceptra.theory.sawtooth import l1_lower_bound, piece_bound, sawtooth

_VARIANTS = {
    "narrow": ("width 2, random start", PALETTE[3], "s"),
    "perturbed": ("width 2, construction + noise", PALETTE[1], "D"),
    "wide": ("width 32, random start", PALETTE[2], "o"),
    "placed": ("width 32, kinks on data", PALETTE[0], "^"),
}
_BELOW: dict[str, Any] = {"loc": "outside lower center", "frameon": False, "fontsize": 9}


def figures(results: StudyResults) -> dict[str, tuple[Figure, str]]:
    params, level = results.config["params"], 100 * results.config["confidence"]
    return {
        "separation": (
            _separation(results),
            "Left: networks of at most L hidden layers and 2ᴸ units against Tᵏ, k = L² + 2. Right: "
            "one hidden layer against T⁶. The best shallow fit found is an upper bound on the "
            "least error, and no such network reaches the grey area. The construction is deeper "
            "than they are. Each orange dot is a trained seed.",
        ),
        "size": (
            _size(results),
            "Affine pieces on ℝ against width and against depth, as medians and ranges over seeds. "
            "The networks that compute or learn Tᵏ have depth k. "
            "Right: the weight norm that Tᵏ costs with k hidden layers, and the least that it "
            "costs with one, which is its seminorm.",
        ),
        "training": (
            _training(results),
            f"Networks with k hidden layers, which can all express Tᵏ. Left: the share of seeds "
            f"that end with an L¹ error below {params['found']:g}, with its {level:g}% "
            "Clopper–Pearson interval. Right: the median error, and its range.",
        ),
        "teeth": (
            _teeth(results),
            "For each setting, the seed with the median error, over the target in grey.",
        ),
    }


def _separation(results: StudyResults) -> Figure:
    figure, axes = panels(1, 2, sharey=True)
    (levels, widths), tables = axes[0], results.tables
    limited, shallow = results.select(part="limited"), results.select(part="shallow")
    bounds, fits = tables["separation"].set_index("level"), tables["shallow"].set_index("width")
    built = tables["construction"].set_index("k").reindex(fits["k"].unique()).dropna()
    deep = {"color": PALETTE[1], "marker": "*", "ms": 10, "linestyle": "", "zorder": 4}
    floor = {"facecolor": "0.92", "edgecolor": "0.4", "linewidth": 0.8}
    levels.bar(bounds.index, bounds["lower_bound"], 0.5, label="below the lower bound", **floor)
    units = range(fits.index.min(), fits.index.max() + 1)
    least = [l1_lower_bound(fits["k"].iloc[0], piece_bound([width])) for width in units]
    widths.fill_between(units, least, **floor)
    for axis, table, rows, x in (
        (levels, bounds, limited, "depth"),
        (widths, fits, shallow, "width"),
    ):
        axis.axhline(1 / 32, color=REFERENCE, linestyle="--", linewidth=0.8, label="1/32")
        axis.plot(table["upper_bound"], "s", color=PALETTE[0], ms=5, label="best shallow fit found")
        spread = (rows["seed"].rank(pct=True) - 0.5) * 0.05 * np.ptp(table.index)
        dots = {"color": PALETTE[2], "ms": 3.5, "mew": 0, "alpha": 0.7, "label": "trained by Adam"}
        axis.plot(rows[x] + spread, rows["l1_error"], "o", **dots)
        axis.set_xticks(table.index)
    levels.plot(bounds["deep_error"], label="construction: k layers of 2 units", **deep)
    widths.plot(built["units"], built["l1_error"], **deep)
    names = [f"L = {level}\nk = {k}" for level, k in bounds["k"].items()]
    levels.set(xticklabels=names, ylabel="L¹ error on [0, 1]", ylim=(-0.012, 0.265))
    levels.set_title("at most L layers and $2^L$ units", fontsize=10)
    widths.set_title(f"one hidden layer, k = {fits['k'].iloc[0]}", fontsize=10)
    widths.set_xlabel("hidden units")
    figure.legend(*levels.get_legend_handles_labels(), ncols=3, **_BELOW)
    figure.set_size_inches(8, 3.8)
    return figure


def _size(results: StudyResults) -> Figure:
    figure, axes = panels(1, 3)
    (by_width, by_depth, cost), random = axes[0], results.tables["random"]
    teeth, built = results.select(part="teeth"), results.tables["construction"].set_index("k")
    wide = teeth[teeth["variant"] == "wide"]
    width, depth = _nearest(random["width"], wide["width"].max()), _nearest(random["depth"], 4)
    for axis, x, rows, title in (
        (by_width, "width", random[random["depth"] == depth], f"depth {depth}"),
        (by_depth, "depth", random[random["width"] == width], f"width {width}"),
    ):
        bound = rows.groupby(x)["piece_bound"].first()
        axis.plot(bound, "--", color=REFERENCE, linewidth=1, label="bound Π (width + 1)")
        band(axis, rows, x, "pieces", color=PALETTE[6], marker="o", ms=3, label="random weights")
        axis.set(yscale="log", xlabel=x, ylabel="pieces")
        axis.set_title(title, fontsize=10)
    by_width.set_xscale("log", base=2)
    by_width.xaxis.set_major_formatter("{x:g}")
    star = {"color": PALETTE[1], "marker": "*", "linewidth": 1}
    by_depth.plot(built["pieces"], label="$T^k$, with width 2", **star)
    band(by_depth, wide, "depth", "pieces", color=PALETTE[2], label="trained on $T^k$")
    cost.plot(built["seminorm"], "-s", color=PALETTE[0], ms=3, lw=1, label="one layer: the least")
    cost.plot(built["weight_norm"], label="k layers: the construction", **star)
    cost.set(yscale="log", xlabel="k", ylabel="weight norm")
    cost.set_title("the cost of $T^k$", fontsize=10)
    by_depth.set_ylim(0.2, max(1e6, 3 * built["pieces"].max()))  # the bound soon leaves
    for axis, place in ((by_width, "upper left"), (by_depth, "lower right"), (cost, "upper left")):
        axis.legend(loc=place, frameon=False, fontsize=8)
    for axis in (by_depth, cost):
        axis.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    figure.set_size_inches(9.6, 3.4)
    return figure


def _nearest(values: pd.Series, target: float) -> int:
    return int(values.iloc[(values - target).abs().argmin()])


def _variants(results: StudyResults) -> list[tuple[dict[str, Any], pd.DataFrame]]:
    """Each variant's line style and members, in the part on finding the teeth."""
    found = []
    for name, rows in results.select(part="teeth").groupby("variant", sort=False):
        style = _VARIANTS.get(name, (literal(name), PALETTE[6], "."))
        found.append((dict(zip(("label", "color", "marker"), style, strict=True)), rows))
    return found


def _training(results: StudyResults) -> Figure:
    figure, axes = panels(1, 2)
    (shares, errors), limit = axes[0], results.config["params"]["found"]
    for index, (style, rows) in enumerate(variants := _variants(results)):
        hits = (rows["l1_error"] < limit).groupby(rows["k"]).agg(["sum", "size"])
        tests = [binomtest(*counts) for counts in hits.to_numpy()]
        low, high = np.transpose([t.proportion_ci(results.config["confidence"]) for t in tests])
        at = hits.index + 0.07 * (index - (len(variants) - 1) / 2)
        shares.plot(at, hits["sum"] / hits["size"], ms=4, linewidth=1.2, **style)
        shares.vlines(at, low, high, style["color"], linewidth=0.8, alpha=0.6)
        band(errors, rows, "k", "l1_error", ms=4, **style)
    errors.axhline(limit, color=REFERENCE, linestyle=":", linewidth=0.8)
    shares.set(xlabel="k", xticks=hits.index, ylabel="seeds that find the teeth")
    shares.yaxis.set_major_formatter(PercentFormatter(1))
    errors.set(xlabel="k", xticks=hits.index, yscale="log", ylabel="L¹ error on [0, 1]")
    figure.legend(*shares.get_legend_handles_labels(), ncols=2, **_BELOW)
    figure.set_size_inches(8, 3.7)
    return figure


def _teeth(results: StudyResults) -> Figure:
    variants, ks = _variants(results), sorted(results.select(part="teeth")["k"].unique())
    ks = ks[:: -max(1, len(ks) // 2)][::-1]
    figure, axes = panels(len(variants), len(ks), sharex=True, sharey=True)
    for (i, j), axis in np.ndenumerate(axes):
        (style, rows), k = variants[i], int(ks[j])
        corners = np.linspace(0, 1, 2**k + 1)
        axis.fill_between(corners, sawtooth(k, corners), color="0.87", linewidth=0)
        rows = rows[rows["k"] == k].sort_values("l1_error")  # unknown errors come last
        if np.isfinite((row := rows.iloc[len(rows) // 2])["l1_error"]):
            f = PiecewiseLinear.from_network(results.network(row))
            x = np.r_[0, f.knots[(f.knots > 0) & (f.knots < 1)], 1]
            axis.plot(x, f(x), color=style["color"], linewidth=0.9)
        axis.set_title(f"k = {k}, error {row['l1_error']:.2g}", fontsize=8.5, pad=2)
        axis.set(xlim=(0, 1), ylim=(-0.1, 1.1), yticks=[0, 1])
        if not j:
            axis.set_ylabel(style["label"].replace(", ", ",\n"), fontsize=8.5)
    for axis in axes[-1]:
        axis.set_xlabel("x")
    figure.set_size_inches(0.8 + 2.8 * len(ks), 0.5 + 1.35 * len(variants))
    return figure
