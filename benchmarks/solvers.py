"""The solvers beside CVXPY with Clarabel and SciPy's HiGHS, on the same data in one run.

    python benchmarks/solvers.py

Times are the least of a few runs, after compilation. Results that disagree stop the script.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.optimize import linprog

from lightning_perceptra.arrays import Array
from lightning_perceptra.solvers.optimum import solve


def timed(call: Callable[[], Any], repeats: int) -> tuple[Any, float]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def sample(n: int, dim: int, noise: float) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (n, dim))
    x = x[np.argsort(x[:, 0])]
    y = np.sin(6 * x[:, 0]) * np.cos(2 * x[:, 1:]).prod(axis=1)
    return x, y + noise * rng.normal(size=n)


def clarabel(x: Array, y: Array, weight_decay: float) -> float:
    """The risk in the values and slopes at the points: sparse, with no division by the gaps."""
    values, slopes = cp.Variable(len(y)), cp.Variable(len(y) - 1)
    variation = cp.norm1(cp.diff(slopes))
    seminorm = cp.maximum(variation, (variation + cp.abs(slopes[0] + slopes[-1])) / 2)
    risk = cp.sum_squares(values - y) / (2 * len(y)) + weight_decay * seminorm
    spline = [cp.diff(values) == cp.multiply(np.diff(x[:, 0]), slopes)]
    return float(cp.Problem(cp.Minimize(risk), spline).solve(solver=cp.CLARABEL))


def highs(x: Array, y: Array) -> float:
    """The least seminorm over 360 directions with a kink on each point, as the dual program."""
    angles = np.deg2rad(np.arange(360))
    z = np.column_stack([np.cos(angles), np.sin(angles)]) @ x.T
    outputs = np.maximum(z[:, None, :] - z[:, :, None], 0).reshape(-1, len(y))
    rows, ones = np.vstack([outputs, -outputs]), np.ones((1, len(y)))
    return float(-linprog(-y, rows, np.ones(len(rows)), ones, [0], bounds=(None, None)).fun)


def main() -> None:
    cases = [(2_000, 1, 0.3, decay) for decay in (1e-3, 1e-5, 1e-7)]
    cases += [(100_000, 1, noise, decay) for noise in (0.3, 0) for decay in (1e-2, 1e-9, 0)]
    cases += [(50, 2, 0.1, 0), (200, 2, 0.1, 0), (200, 2, 0.1, 1e-4)]
    print(
        "| d | n | noise | λ | gap | seconds | other | seconds | ratio | its objective/ours − 1 |"
    )
    print("|---" * 10 + "|")
    for n, dim, noise, decay in cases:
        x, y = sample(n, dim, noise)
        solve(x, y, decay)
        solution, seconds = timed(partial(solve, x, y, decay), 5)
        if not solution.certified:
            raise SystemExit(f"Not certified at d = {dim}, n = {n}, λ = {decay}.")
        row = [dim, f"{n:,}", noise, f"{decay:g}", f"{solution.gap:.0e}", f"{seconds:.4f}"]
        if n in (2_000, 50):
            # Fixed directions miss the optimum by a little, and can never beat it.
            name, other, repeats, allowed = (
                ("Clarabel", partial(clarabel, x, y, decay), 5, 1e-5)
                if dim == 1
                else ("HiGHS, 360 directions", partial(highs, x, y), 1, 2e-2)
            )
            objective, theirs = timed(other, repeats)
            excess = objective / solution.objective - 1
            if not -1e-6 <= excess <= allowed:
                raise SystemExit(f"{name} gives {objective}, and the solver {solution.objective}.")
            row += [name, f"{theirs:.4f}", f"{theirs / seconds:.0f}×", f"{excess:.0e}"]
        print("|", " | ".join(map(str, row + [""] * (10 - len(row)))), "|", flush=True)


if __name__ == "__main__":
    main()
