"""The radial bump: how close does unregularised training come to the exact solution?"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lightning_perceptra import StudyResults
from lightning_perceptra.arrays import Array
from lightning_perceptra.experiments.drawing import legend, variants
from lightning_perceptra.plots.study import band
from lightning_perceptra.plots.style import REFERENCE, panels
from lightning_perceptra.theory.bump import PROFILE_POINTS, fit_stretch, optimal_bump
from lightning_perceptra.theory.perceptron import Perceptron
from lightning_perceptra.theory.spheres import radial_mean, radial_std

_SHAPES = {
    "bump_error_stretched": "bump",
    "other_bump_error": "bump of\n2d + 1",
    "parabola_error": "(1 − r)²",
    "gaussian_error": "Gaussian",
    "cone_error": "cone",
}
_DOTS: dict[str, Any] = {"ms": 3.5, "mfc": "none", "mew": 0.7}


def wrong_shapes(dim: int) -> dict[str, Callable[[Array], Array]]:
    """Profiles that fall from 1 to 0 and are not the bump of this dimension."""
    return {
        "gaussian": lambda r: np.exp(-np.pi * r**2),
        "cone": lambda r: np.maximum(1 - r, 0),
        "parabola": lambda r: np.maximum(1 - r, 0) ** 2,
        "other_bump": optimal_bump(2 * dim + 1).profile,
    }


def controls(net: Perceptron, data: Any) -> dict[str, float]:
    """What to compare `bump_error_stretched` with.

    NAME_error is the same error for each wrong shape, in the unit ball. Further out every shape is
    0, so an error there would be the same for all. whole_error is the bump's over all radii.
    """
    bump, radii = optimal_bump(net.dim), np.linspace(0, 1, PROFILE_POINTS)
    curve, whole = radial_mean(net, radii), data.radius * radii
    fits = {name: fit_stretch(shape, radii, curve) for name, shape in wrong_shapes(net.dim).items()}
    fits["whole"] = fit_stretch(bump.profile, whole, radial_mean(net, whole))
    found = {f"{name}_error": float(fit.stretched_error) for name, fit in fits.items()}
    return found | {
        "unlike_error": min(found["gaussian_error"], found["cone_error"]),
        "alike_error": min(found["parabola_error"], found["other_bump_error"]),
        "bump_seminorm": bump.seminorm,
    }


def figures(results: StudyResults) -> dict[str, tuple[Figure, str]]:
    if not len(rows := results.table[~results.table["diverged"]]):
        return {}
    lost = len(results.table) - len(rows)
    note = f" {lost} diverged members are left out." * bool(lost)
    note += " Some training is unfinished." * (not rows["finished"].all())
    return {
        "profiles": (
            _profiles(results, rows),
            "Medians and ranges over seeds. The mean on a sphere is exact, and the standard "
            "deviation is estimated on 256 directions. The upper right is the unit ball, with the "
            f"median fitted stretch ρ. At the lower right each dot is a seed.{note}",
        ),
        "norms": (
            _norms(results, rows),
            "The weight norm is the sum of the two layers' parts. It exceeds the path norm, which "
            f"bounds the seminorm, by ½ Σ (|a| − |w|)²: the imbalance within neurons.{note}",
        ),
    }


def _on_spheres(results: StudyResults, rows: pd.DataFrame, radii: Array) -> pd.DataFrame:
    """A row for each member and radius r, with the mean and the spread on that sphere."""
    return pd.concat(
        pd.DataFrame({"r": radii, "mean": radial_mean(net, radii), "std": radial_std(net, radii)})
        for net in map(results.network, rows.to_dict("records"))
    ).reset_index()


def _profiles(results: StudyResults, rows: pd.DataFrame) -> Figure:
    figure, axes = panels(2, 2)
    whole, ball, spread, errors = axes.flat
    data, groups = results.data(rows.iloc[0]), variants(rows)
    radii = np.union1d(np.linspace(0, 1, 31), np.linspace(1, data.radius, 31))
    profile, inside = data.radial_profile(), np.linspace(0, 1, 101)
    for index, (line, members) in enumerate(groups):
        curves, stretch = _on_spheres(results, members, radii), members["stretch"].median()
        band(whole, curves, "r", "mean", **line)
        band(ball, curves[curves["r"] <= 1], "r", "mean", **line)
        band(spread, curves, "r", "std", **line)
        ball.plot(inside[::5], profile(inside[::5] / stretch), "o", color=line["color"], **_DOTS)
        text = {"color": line["color"], "ha": "right", "transform": ball.transAxes}
        ball.text(0.97, 0.9 - 0.09 * index, f"ρ = {stretch:.2f}", **text)
        heights = np.arange(len(_SHAPES)) + 0.7 * ((index + 0.5) / len(groups) - 0.5)
        values = members[list(_SHAPES)].to_numpy().T
        errors.plot(values, heights, "o", color=line["color"], ms=4, alpha=0.7, mew=0)
    for axis, grid in ((whole, np.append(inside, data.radius)), (ball, inside)):
        exact = {"color": REFERENCE, "linewidth": 1, "label": f"exact bump f(r), d = {data.dim}"}
        axis.plot(grid, profile(grid), "--", **exact)
        axis.set(xlabel="radius r", ylabel="mean on the sphere")
    ball.plot([], "o", color="0.3", label="stretched: f(r/ρ)", **_DOTS)
    spread.set(xlabel="radius r", ylabel="standard deviation", ylim=(0, None))
    errors.set(xlabel="largest error in the unit ball, at the best stretch", xlim=(0, None))
    errors.set_yticks(range(len(_SHAPES)), _SHAPES.values())
    errors.set_yticks(np.arange(len(_SHAPES) - 1) + 0.5, minor=True)
    errors.tick_params(axis="y", which="both", length=0)
    errors.grid(axis="y", which="minor", color="0.9")
    errors.invert_yaxis()
    legend(figure)
    figure.set_size_inches(8.4, 5.8)
    return figure


def _norms(results: StudyResults, rows: pd.DataFrame) -> Figure:
    figure, axes = panels(1, 3)
    weight, path, layers = axes[0]
    path.sharey(weight)
    for line, members in variants(rows):
        history = results.history_of(members).query("step > 0")
        band(weight, history, "step", "weight_norm", **line)
        band(path, history, "step", "path_norm", **line)
        band(layers, history, "step", "weight_norm_1", color=line["color"], linestyle="-.")
        band(layers, history, "step", "weight_norm_2", color=line["color"], linestyle=":")
    exact = {"color": REFERENCE, "linewidth": 1, "label": "seminorm of the exact bump"}
    for axis in (weight, path):
        axis.axhline(rows["bump_seminorm"].iloc[0], linestyle="--", **exact)
    layers.plot([], "-.", color="0.3", label="input layer")
    layers.plot([], ":", color="0.3", label="outer layer")
    labels = "weight norm ½ (|W|² + |a|²)", "path norm Σ |a| |w|", "½ |W|² and ½ |a|²"
    for axis, label in zip(axes[0], labels, strict=True):
        axis.set(xscale="log", xlabel="updates", ylabel=label)
        axis.set_ylim(bottom=0)
    legend(figure, 6)
    figure.set_size_inches(9.6, 3.3)
    return figure
