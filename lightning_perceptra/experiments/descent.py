"""Gradient descent on the outer layer: a quadratic whose α, β and minimiser are known exactly."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from lightning_perceptra import Monitor, StudyResults, TeacherStudent, train
from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import check_count, check_number
from lightning_perceptra.lightning_api import Callback
from lightning_perceptra.networks.initializers import he
from lightning_perceptra.plots.style import PALETTE, REFERENCE, panels
from lightning_perceptra.theory.bounds import descent_contraction

MAX_HORIZON = 12  # later, the fastest runs are down to rounding error and no longer contract
MAX_UPDATES = 10**8


def quadratic(hidden: Array, y: Array, weight_decay: float) -> tuple[Array, Array]:
    """The Hessian H [m + 1, m + 1] and the minimiser θ* = (a, c), for activations [n, m].

    H = ΦᵀΦ/n + λ diag(1, ..., 1, 0) with Φ = (hidden, 1). As c is not penalised, α can be below λ.
    """
    features = np.column_stack([hidden, np.ones(len(y))])
    penalty = np.append(np.full(hidden.shape[1], weight_decay), 0)
    hessian = features.T @ features / len(y) + np.diag(penalty)
    return hessian, np.linalg.solve(hessian, features.T @ y / len(y))


class _Iterates(Callback):
    """Keeps θ [members, m + 1] and the counts of updates made [members], ten times a decade."""

    def __init__(self) -> None:
        self.seen: list[tuple[Array, Array]] = []
        self.next_stop = Monitor(per_decade=10, first=1).next_stop

    def on_train_batch_end(self, trainer: Any, pl_module: Any, *_: Any) -> None:
        if (made := trainer.global_step) in (0, self.next_stop(made - 1), trainer.max_steps):
            net = pl_module.perceptra()
            self.seen.append((np.column_stack([net.a, net.c]), pl_module.steps.numpy().copy()))

    on_train_start = on_train_batch_end


@lru_cache(maxsize=256)  # both tables read the same runs
def _descend(
    weight_decay: float,
    seed: int,
    steps: tuple[float, ...],
    width: int,
    dim: int,
    n: int,
    horizon: float,
) -> pd.DataFrame:
    """A row for each step size ηβ and measured update t. A run that diverges ends there."""
    check_number("weight_decay", weight_decay, 0, ends="()")
    check_number("horizon", horizon, 0, MAX_HORIZON, "(]")
    data = TeacherStudent(dim, n=n, n_val=0, n_test=0)
    rng = np.random.default_rng(check_count("seed", seed, 0))
    layers = he(rng, [data.dim, check_count("width", width, high=4096), 1])
    (w, b), (x, y) = layers[0], data.train
    hessian, best = quadratic(np.maximum(x @ w.T + b, 0), y, weight_decay)
    values, vectors = np.linalg.eigh(hessian)
    alpha, beta = values[0], values[-1]
    rates = [check_number("A step", step, 0, ends="()") / beta for step in steps]
    # Close to 2/β the steepest direction can be the slowest, whether it shrinks or grows.
    scales = [max(beta / max(alpha, 1e-16 * beta), 2 / (abs(s - 2) or 2)) for s in steps]
    lengths = [max(2, math.ceil(horizon * scale)) for scale in scales]
    updates = check_count("horizon × β/α, the number of updates,", max(lengths), high=MAX_UPDATES)

    model: dict[str, Any] = {"optimizer": "sgd", "freeze": "hidden", "init": lambda: layers}
    model |= {"width": width, "weight_decay": weight_decay, "grid": {"lr": rates}}
    module = train(data, steps=updates, callbacks=[iterates := _Iterates()], **model).module

    thetas, counts = (np.stack(parts, 1) for parts in zip(*iterates.seen, strict=True))
    runs = []
    for member, (step, lr) in enumerate(zip(steps, rates, strict=True)):
        end = np.searchsorted(counts[member], lengths[member]) + 1
        t, first = np.unique(counts[member, :end], return_index=True)
        errors = (thetas[member, first] - best) @ vectors
        exact = errors[0] * (1 - lr * values) ** t[:, None]
        sizes = np.linalg.norm(exact, axis=1)
        run = {"step": step, "alpha": alpha, "beta": beta, "lr": lr, "t": t}
        run["diverged"] = int(module.diverged[member])
        run["distance"] = (errors**2).sum(axis=1) / sizes[0] ** 2
        run["bound"] = descent_contraction(lr, alpha, beta, t)
        run["closed_form_error"] = np.linalg.norm(errors - exact, axis=1) / sizes.clip(sizes[0])
        runs.append(pd.DataFrame(run))
    return pd.concat(runs, ignore_index=True)


def curves(
    weight_decay: float, seed: int, steps: list[float], width: int, dim: int, n: int, horizon: float
) -> pd.DataFrame:
    """The distance and its bound at ten updates per decade, for each step size ηβ in `steps`."""
    rows = _descend(weight_decay, seed, tuple(steps), width, dim, n, horizon)
    return rows[["step", "t", "distance", "bound"]]


def outcomes(
    weight_decay: float, seed: int, steps: list[float], width: int, dim: int, n: int, horizon: float
) -> list[Any]:
    """A row for each step size ηβ in `steps`.

    `over_bound` is the largest distance / bound after the start. `factor` is what one update
    multiplies the distance by, over the second half of the run, and `speedup` is
    log(factor) / log(1 − ηα).
    """
    rows, runs = [], _descend(weight_decay, seed, tuple(steps), width, dim, n, horizon)
    for _, run in runs.groupby("step", sort=False):
        last, half = run.iloc[-1], run[run["t"] <= run["t"].iloc[-1] / 2].iloc[-1]
        with np.errstate(all="ignore"):
            rate = np.log(last["distance"] / half["distance"]) / (last["t"] - half["t"])
            speedup = rate / np.log(descent_contraction(last["lr"], last["alpha"], last["beta"], 1))
        row = dict(last[["step", "alpha", "beta", "lr", "distance"]])
        row |= {"updates": int(last["t"]), "diverged": int(last["diverged"])}
        row |= {"over_bound": (run["distance"] / run["bound"]).iloc[1:].max()}
        row |= {"factor": np.exp(rate), "speedup": speedup}
        rows.append(row | {"closed_form_error": run["closed_form_error"].max(skipna=False)})
    return rows


def figures(results: StudyResults) -> dict[str, tuple[Figure, str]]:
    return {
        "contraction": (
            _contraction(results.tables["curves"], results.tables["outcomes"]),
            "The distance to the minimiser for the first seed, below 2/β (top) and from there on "
            "(bottom). Dashed lines are the bound (1 − ηα)ᵗ, which exists for η ≤ 1/β. A cross "
            "marks where the engine stopped a run as diverged.",
        ),
        "step-size": (
            _step_size(results.tables["outcomes"]),
            "Left: how fast the distance falls over the second half of each stable run, against "
            "the bound's rate. Right: how fast it grows from 2/β on. Dots are seeds. The exact "
            "limit follows from the factor max(|1 − ηα|, |1 − ηβ|)² an update.",
        ),
    }


def _contraction(table: pd.DataFrame, ends: pd.DataFrame) -> Figure:
    table, ends = (rows[rows["seed"] == rows["seed"].iloc[0]] for rows in (table, ends))
    steps = sorted(table["step"].unique())
    shades = {step: _shade(step, steps) for step in steps}
    figure, axes = panels(2, table["weight_decay"].nunique(), sharey="row")
    decays = table.groupby("weight_decay", sort=False)
    for (stable, unstable), (decay, rows) in zip(axes.T, decays, strict=True):
        own = ends[ends["weight_decay"] == decay].set_index("step")
        for step, run in rows.groupby("step"):
            axis, shown = (stable, run) if step < 2 else (unstable, run[run["t"] > 0])
            marker = {"marker": "x", "markevery": [-1]} if own.loc[step, "diverged"] else {}
            style = {"color": shades[step], "linewidth": 1.4, "label": f"η = {step:g}/β"}
            axis.plot(shown["t"], shown["distance"], **style, **marker)
            axis.plot(shown["t"], shown["bound"], "--", color=shades[step], linewidth=0.9)
        stable.plot([], [], "--", color=REFERENCE, linewidth=0.9, label="bound")
        alpha, beta = own[["alpha", "beta"]].iloc[0]
        stable.set_title(f"λ = {decay:g}:  α = {alpha:.3g}, β = {beta:.3g}", fontsize=10)
        stable.set(yscale="log", xlabel="updates t")
        unstable.set(xscale="log", yscale="log", xlabel="updates t")
    for row in axes:
        row[0].set_ylabel(r"$|\theta_t - \theta^*|^2 \,/\, |\theta_0 - \theta^*|^2$")
        row[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
    figure.set_size_inches(1.6 + 3.3 * len(axes.T), 5.8)
    return figure


def _shade(step: float, steps: list[float]) -> Any:
    """Blue where the theorem applies, green up to 2/β, grey there, and orange past it."""

    def regime(value: float) -> str:
        return "Blues" if value <= 1 else "Greens" if value < 2 else "Oranges"

    peers = [other for other in steps if regime(other) == regime(step) and other != 2]
    if step == 2:
        return PALETTE[-1]
    return colormaps[regime(step)](0.3 + 0.6 * (1 + peers.index(step)) / len(peers))


def _step_size(table: pd.DataFrame) -> Figure:
    figure, axes = panels(1, 2)
    (stable, unstable), rates = axes[0], np.log(table["factor"])
    for index, (decay, rows) in enumerate(table.groupby("weight_decay", sort=False)):
        dots = {"color": PALETTE[index % len(PALETTE)], "marker": "os^v"[index % 4], "mfc": "none"}
        dots |= {"linestyle": "", "label": f"λ = {decay:g}"}
        below, past = rows[rows["step"] < 2], rows[rows["step"] >= 2]
        stable.plot(below["step"], -rates[below.index] * below["beta"] / below["alpha"], **dots)
        unstable.plot(past["step"], past["factor"], **dots)
    line: dict[str, Any] = {"color": REFERENCE, "linewidth": 0.9}
    kappa, step = (table["beta"] / table["alpha"]).median(), np.linspace(0, 2, 2001)
    slowest = np.maximum(1 - step / kappa, step - 1)
    stable.plot(step, -2 * kappa * np.log(slowest), label="exact limit", **line)
    stable.plot(step[:1001], -kappa * np.log(1 - step[:1001] / kappa), "--", label="bound", **line)
    step = np.linspace(2, max(2.1, table["step"].max()))
    unstable.plot(step, (step - 1) ** 2, **line)
    stable.set(xlabel="step size ηβ", ylabel="rate of decay ÷ (α/β)")
    unstable.set(xlabel="step size ηβ", ylabel="factor of growth per update")
    stable.legend(frameon=False, fontsize=9)
    return figure
