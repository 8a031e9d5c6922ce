"""The Rademacher complexity and the generalisation gap against their bounds, for x ~ N(0, I)."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy.special import ndtr, poch

from lightning_perceptra import StudyResults
from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import PerceptraError, check_count
from lightning_perceptra.experiments.drawing import legend, swept
from lightning_perceptra.plots.style import panels
from lightning_perceptra.solvers.search import NeuronSearch
from lightning_perceptra.theory import bounds
from lightning_perceptra.theory.perceptron import Perceptron

DELTA = 0.05  # the generalisation bound may fail on twice this share of the samples
BIASES = np.array([-2, -1, -0.5, 0, 0.5, 1, 2, 8])  # with the last a neuron is linear on the data


def has_normal_inputs(data: Any) -> bool:
    """Whether a synthetic DataModule draws from N(0, I)."""
    own, normal = np.random.default_rng(0), np.random.default_rng(0)
    return np.array_equal(data.draw(8, own), normal.standard_normal((8, data.dim)))


def mean_norm(dim: int) -> float:
    """E|x| = √2 Γ((d + 1)/2) / Γ(d/2)."""
    return float(math.sqrt(2) * poch(dim / 2, 0.5))


def suprema(x: Array, signs: Array) -> tuple[Array, bool]:
    """sup (1/n) Σ ε_i f(x_i) over [f] ≤ 1 and f(0) = 0, for x [n, d] and each ε in `signs` [k, n].

    One neuron ±(σ(w·x + b) − σ(b)) attains it, so it is a neuron search with a further point of
    weight −Σ ε_i at the origin. Also returns whether that search is exact, or a lower estimate.
    """
    search = NeuronSearch(np.vstack([x, np.zeros(x.shape[1])]))
    return np.array([search(np.append(e, -e.sum())).value for e in signs]) / len(x), search.exact


def rademacher(dim: int, n: int, seed: int, draws: int) -> dict[str, Any]:
    """The complexity on one sample, as the mean over `draws` sign vectors, and its two bounds."""
    rng = np.random.default_rng([seed, check_count("dim", dim), check_count("n", n, 2)])
    x = rng.standard_normal((n, dim))
    values, exact = suprema(
        x, rng.choice(np.array([-1.0, 1.0]), (check_count("draws", draws, 2), n))
    )
    return {
        "exact": exact,
        "complexity": values.mean(),
        "standard_error": values.std(ddof=1) / math.sqrt(draws),
        "sample_bound": bounds.rademacher_sample(1, n, np.linalg.norm(x, axis=1).max()),
        "mean_bound": bounds.rademacher_mean(1, n, mean_norm(dim), 1),
    }


def neuron_risk(b: Array) -> Array:
    """E (σ(z + b) − σ(b))² for a standard normal z."""
    mass, moment = ndtr(b), b * np.exp(-(b**2) / 2) / math.sqrt(2 * math.pi)
    risk: Array = np.where(b < 0, (1 + b**2) * mass + moment, b**2 * (1 - mass) + mass - moment)
    return risk


def neuron_gap(x: Array) -> float:
    """The largest risk minus empirical risk on x [n, d], against the target 0, among some neurons.

    They are σ(w·x + b) − σ(b), with b in `BIASES` and ±w the sample's mean direction or one of the
    four principal axes of least variance. So it is a lower estimate of the supremum over [f] ≤ 1.
    """
    mean, axes = x.mean(0), np.linalg.eigh(x.T @ x).eigenvectors[:, :4]
    z = x @ np.column_stack([axes, mean / np.linalg.norm(mean)])
    outputs = np.maximum(np.hstack([z, -z]) + BIASES[:, None, None], 0)
    outputs -= np.maximum(BIASES, 0)[:, None, None]
    return float((neuron_risk(BIASES)[:, None] - (outputs**2).mean(1)).max())


def worst_gap(dim: int, n: int, seed: int, samples: int) -> dict[str, Any]:
    """The `neuron_gap` that a share δ of the samples exceed, against the bound for Q = 1."""
    rng = np.random.default_rng([seed, check_count("dim", dim), check_count("n", n, 2), 1])
    check_count("samples", samples)
    gaps = [neuron_gap(rng.standard_normal((n, dim))) for _ in range(samples)]
    shape = bounds.generalization_shape(1, n, mean_norm(dim), 1, DELTA, target_slope=0)
    gap = np.quantile(gaps, 1 - DELTA)
    return {"gap": gap, "bound_shape": shape, "least_constant": gap / shape}


def trained_gap(net: Perceptron, data: Any, row: Any) -> dict[str, float]:
    """Test minus training mean squared error, against the bound for the network's own Q and A.

    The teacher's seminorm bounds its slope B₂. least_constant counts a gap of either sign.
    """
    if not (hasattr(data, "teacher") and has_normal_inputs(data)) or data.noise:
        raise PerceptraError("This study needs TeacherStudent with gaussian inputs and no noise.")
    origin, gap = np.zeros((1, net.dim)), 2 * (row["test_loss"] - row["train_loss"])
    offset, slope = abs(net(origin) - data.target(origin))[0], data.teacher_seminorm
    shape = bounds.generalization_shape(
        row["seminorm"], data.n, mean_norm(net.dim), 1, DELTA, target_slope=slope, offset=offset
    )
    return {"gap": gap, "bound_shape": float(shape), "least_constant": abs(gap) / float(shape)}


def figures(results: StudyResults) -> dict[str, tuple[Figure, str]]:
    dims = sorted({d for table in (results.table, *results.tables.values()) for d in table["dim"]})
    shades = colormaps["viridis"](np.linspace(0, 0.8, len(dims)))
    lines = {d: {"label": f"d = {d}", "color": c} for d, c in zip(dims, shades, strict=True)}
    return {
        "rademacher": (
            _rademacher(results.tables["rademacher"], lines),
            "Medians and ranges over samples. Dots are means over sign vectors of the exact "
            "supremum. Triangles come from local search, and the truth can lie above them.",
        ),
        "gap": (
            _gaps(results, lines),
            "Risk minus empirical risk: medians and ranges over seeds. Above: the worst neuron "
            "found, at the 95th percentile over samples. Below: trained networks. The bound holds "
            "up to an unknown constant C, so the dashed lines give only its shape. A neuron's "
            "gap cannot exceed 1, and is 1 when n < d, so the constant needed rises at first.",
        ),
    }


def _rademacher(table: pd.DataFrame, lines: dict[int, dict[str, Any]]) -> Figure:
    figure, axes = panels(1, 3)
    values, on_sample, in_mean = axes[0]
    in_mean.sharey(on_sample)
    for dim, rows in table.groupby("dim"):
        line = lines[dim] | {"marker": "o" if rows["exact"].all() else "^", "ms": 4.5}
        swept(values, rows, "n", "sample_bound", color=line["color"], marker="", linestyle="--")
        swept(values, rows, "n", "complexity", **line)
        for axis, bound in ((on_sample, "sample_bound"), (in_mean, "mean_bound")):
            swept(axis, rows.assign(ratio=rows["complexity"] / rows[bound]), "n", "ratio", **line)
    values.set(yscale="log", ylabel="Rademacher complexity")
    on_sample.set(ylabel="complexity / bound on the sample", ylim=(0, None))
    in_mean.set(ylabel="complexity / bound on the mean")
    in_mean.plot([], "--", color="0.3", label="bound on the sample")
    for axis in axes[0]:
        axis.set_xlabel("sample size n")
    legend(figure, 8)
    figure.set_size_inches(9.6, 3.4)
    return figure


def _gaps(results: StudyResults, lines: dict[int, dict[str, Any]]) -> Figure:
    figure, axes = panels(2, 2)
    tables = {"worst neuron found": results.tables["worst_gap"], "trained networks": results.table}
    for (gap, constant), (title, table) in zip(axes, tables.items(), strict=True):
        for dim, rows in table.assign(gap=table["gap"].abs()).groupby("dim"):
            shape = {"color": lines[dim]["color"], "marker": "", "linestyle": "--"}
            swept(gap, rows[["n", "bound_shape"]], "n", "bound_shape", **shape)
            swept(gap, rows, "n", "gap", **lines[dim])
            swept(constant, rows, "n", "least_constant", **lines[dim])
        for axis, label in ((gap, "|generalisation gap|"), (constant, "least constant C")):
            axis.set(yscale="log", xlabel="sample size n", ylabel=label)
            axis.set_title(title, fontsize=10)
    axes[0, 1].set(yscale="linear", ylim=(0, None))
    axes[-1, -1].plot([], "--", color="0.3", label="the bound's shape")
    legend(figure, 6)
    return figure
