"""The minimum norm interpolant, the maximum margin, and the minimiser of the loss + λ [f]."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import PerceptraError, check_count, check_number
from lightning_perceptra.io.inputs import Inputs, get_column_labels, two_classes
from lightning_perceptra.io.splits import Split
from lightning_perceptra.io.tables import check_samples
from lightning_perceptra.plugins import NameOrFunction
from lightning_perceptra.solvers.family import HypothesisClass
from lightning_perceptra.solvers.line import LineSolver
from lightning_perceptra.solvers.neurons import Neurons
from lightning_perceptra.solvers.problem import REMEDY, PreprocessedData
from lightning_perceptra.solvers.progress import ProgressLine
from lightning_perceptra.solvers.search import NeuronSearch
from lightning_perceptra.solvers.solution import Solution
from lightning_perceptra.theory.losses import SQUARED
from lightning_perceptra.theory.perceptron import Perceptron

__all__ = [
    "NeuronSearch",
    "Neurons",
    "Solution",
    "Threshold",
    "certified_minimum",
    "max_weight_decay",
    "regularization_path",
    "solve",
]

TIME_LIMIT = 20.0
# Distinct inputs, when they do not lie on a line.
MAX_INTERPOLATION_POINTS = 5_000
MAX_RISK_POINTS = 20_000
# Those for which a certificate takes under a second or so, by the size of a neuron's (w, b).
CHEAP_POINTS = {1: 1_000, 2: 200, 3: 100, 4: 60, 5: 20}


@dataclass(frozen=True)
class Threshold:
    """`value` ≤ λ_max ≤ `bound`. If `exact`, they are equal; if not, `value` is an estimate."""

    value: float
    bound: float
    exact: bool


def solve(
    x: Any,
    y: Any,
    weight_decay: float = 0.0,
    *,
    activation: NameOrFunction = "relu",
    loss: NameOrFunction = "squared",
    bias: str = "random",
    output_bias: bool = True,
    skip: bool = False,
    penalize_biases: bool = False,
    holdout: float = 0.0,
    validation: float = 0.0,
    time_limit: float | None = TIME_LIMIT,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | Callable[[float, float], None] = False,
) -> Solution:
    """The best two-layer network of any width for inputs x, [n, d] or [n], and labels y [n].

    It comes with a lower bound, which in few dimensions meets its objective: read `certified`.
    The settings from `activation` to `penalize_biases` are those of `PerceptronModule`.

    Args:
        weight_decay: λ. With 0, the interpolant of least norm, or under a classification loss the
            network of least norm with every y f(x) ≥ 1.
        activation: relu or leaky_relu.
        loss: squared, logistic, hinge or exponential.
        bias: none, for networks without hidden biases.
        output_bias: Whether they have a c.
        skip: Whether they have a term v·x, which costs nothing.
        penalize_biases: Whether the hidden biases count in the norm.
        holdout: The share of rows kept for test_loss. They are those that `Table` keeps.
        validation: The same for val_loss.
        time_limit: Seconds after which the best network and bound so far are returned. With None
            the work is limited instead, and the result does not depend on the clock.
        seed: For the held-out rows and the local search.
        threads: For branch and bound. By default, one for each core.
        progress: Show the two bounds closing. Or a function that is given both.
    """
    options = {k: v for k, v in locals().items() if k not in ("x", "y", "weight_decay")}
    return regularization_path(x, y, [weight_decay], **options)[0]


def regularization_path(
    x: Any,
    y: Any,
    weight_decays: Iterable[float],
    *,
    holdout: float = 0.0,
    validation: float = 0.0,
    time_limit: float | None = TIME_LIMIT,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | Callable[[float, float], None] = False,
    **model: Any,
) -> list[Solution]:
    """`solve` for each λ, in the order given, with `time_limit` for each and the same `model`.

    They are solved from the largest down, each starting from the last one's neurons.
    """
    decays = [check_number("weight_decay", decay, 0) for decay in weight_decays]
    seconds = math.inf if time_limit is None else check_number("time_limit", time_limit, 0)
    family, seed = HypothesisClass.of(**model), check_count("seed", seed, 0, 2**63)
    threads = None if threads is None else check_count("threads", threads, high=4096)
    x, y, inputs = _labelled(x, y, family)
    rows = None
    if holdout or validation:
        rows = Split.from_fractions(len(y), holdout, validation, seed).select_rows(y)
    train = slice(None) if rows is None else rows["train"]
    with ProgressLine(progress) as show:
        options: Any = {"seed": seed, "threads": threads, "progress": show}
        found = dict(solutions(x[train], y[train], decays, family, seconds, **options))
    samples = {"": train} | ({} if rows is None else {"val_": rows["val"], "test_": rows["test"]})
    for decay, solution in found.items():
        scores = _scores(solution.network, x, y, samples, family)
        network = replace(solution.network, inputs=inputs)
        found[decay] = replace(solution, network=network, scores=scores)
    return [found[decay] for decay in decays]


def solutions(
    x: Array,
    y: Array,
    decays: Sequence[float],
    family: HypothesisClass,
    seconds: float,
    seed: int = 0,
    threads: int | None = None,
    progress: Callable[[float, float], None] | None = None,
    start: Perceptron | None = None,
) -> Iterator[tuple[float, Solution]]:
    """Each distinct λ with its solution, from the largest down. Classes are ±1 here."""
    began, design, solver = time.monotonic(), PreprocessedData(x, y, seconds, family), None
    for decay in decays:
        family.check(decay)
    if 0 in decays and (rows := design.conflict()):
        raise PerceptraError(
            f"Samples {rows[0] + 1} and {rows[1] + 1} have the same inputs and different targets, "
            f"so no function fits both: {REMEDY} to minimise the regularised risk."
        )
    at_once = _Shortcuts(design)
    for decay in sorted(set(decays), reverse=True):
        if (solution := at_once(decay)) is None:
            from lightning_perceptra.solvers.columns import ColumnSolver

            _check_size(len(design.x), interpolate=0 in decays)
            if solver is None:
                solver = ColumnSolver(design, seed, began + seconds, threads, start)
                began += solver.compile() if seconds else 0
            solution = solver.solve(decay, began + seconds, progress=progress)
        began = time.monotonic()
        yield decay, solution


def max_weight_decay(x: Any, y: Any, **model: Any) -> Threshold:
    """λ_max, the least weight decay at which the minimiser has no neurons.

    For the squared loss that is P(y − ȳ)/n. `model` is as for `solve`.
    """
    family = HypothesisClass.of(**model)
    family.check(1)
    design = PreprocessedData(*_labelled(x, y, family)[:2], family=family)
    if family.loss.classifies:
        from lightning_perceptra.solvers.masters import Classification

        u = Classification(design, 1.0).step(np.empty((0, design.rank + 2)), 1, 1.0, math.inf)
    else:
        u = design.orthogonal(design.weights * design.centred(design.y))
    found = design.search(restarts=128)(u)
    return Threshold(found.value, found.bound + design.slack(u), found.exact)


def certified_minimum(x: Any, y: Any, weight_decay: float, **model: Any) -> float | None:
    """The least objective at infinite width where that is certified and cheap, or else None.

    Cheap means the default model on a line; up to 100 distinct inputs in a plane, 60 in three
    dimensions or 20 in four; or a λ that is provably at least λ_max. No clock is read, so the
    answer is the same each time. For λ = 0 it is the least norm that fits, and None if none does.
    `model` is as for `solve`.
    """
    family, decay = HypothesisClass.of(**model), check_number("weight_decay", weight_decay, 0)
    family.check(decay)
    solution = cheap_solution(*_labelled(x, y, family)[:2], decay, family)
    return solution.objective if solution and solution.certified else None


def cheap_solution(
    x: Array, y: Array, weight_decay: float, family: HypothesisClass, points: Any = CHEAP_POINTS
) -> Solution | None:
    """The solution if it is known at once, or if there are no more than these `points`."""
    design = PreprocessedData(x, y, TIME_LIMIT, family)
    if not weight_decay and design.conflict():
        return None
    solution = _Shortcuts(design)(weight_decay)
    if solution or len(design.x) > points.get(design.rank + (not design.space.linear), 0):
        return solution
    from lightning_perceptra.solvers.columns import ColumnSolver

    try:
        return ColumnSolver(design, 0, threads=1).solve(weight_decay, math.inf, 150, 2e6)
    except PerceptraError:  # no network of the family fits
        return None


class _Shortcuts:
    """The solutions that need no search: with no neurons, and for the default model on a line."""

    def __init__(self, design: PreprocessedData) -> None:
        self._design, family = design, design.family
        no_neurons = np.empty((0, design.rank + 2)), np.empty(0)
        self._u, self._threshold = 0 * design.y, math.inf
        if family.loss.classifies:
            from lightning_perceptra.solvers.patches import separate

            if (free := separate(design.free * design.y)) is not None:
                self._fit, self._threshold = design.fit(*no_neurons, free @ design.free), 0.0
        else:
            self._fit = design.fit(*no_neurons)
            skip = self._fit.skip
            linear = 0 if skip is None else np.abs(skip) @ np.ptp(design.inputs, axis=0)
            size = design.range + linear + family.skip * abs(self._fit.network.c - design.mean)
            all_free = len(design.free) == len(design.y)
            if np.abs(self._fit.residuals).max() <= 1e-14 * size or all_free:
                self._fit, self._threshold = replace(self._fit, residuals=0 * design.y), 0.0
            else:
                self._u = design.orthogonal(design.weights * self._fit.residuals)
                bound = design.search(max_plane_points=1_000).upper_bound(self._u)
                self._threshold = bound + design.slack(self._u) or 1e-300
        plain = replace(family, loss=SQUARED, output_bias=True) == HypothesisClass()
        self._line = (
            LineSolver(design)
            if plain and design.rank == 1 and not family.loss.classifies
            else None
        )

    def __call__(self, weight_decay: float) -> Solution | None:
        design = self._design
        if weight_decay < self._threshold:
            return self._line.solve(weight_decay) if self._line else None
        fit = self._fit
        if design.family.loss.classifies:  # at a margin of 800 these losses round to 0
            fit = design.at_margin_1(fit, 800 if weight_decay else 1)
        return design.solution(fit, self._u / (weight_decay or 1.0), weight_decay)


def _labelled(x: Any, y: Any, family: HypothesisClass) -> tuple[Array, Array, Inputs | None]:
    """The sample with ±1 for any classes, and those with the names of the columns, if any."""
    names, (x, y) = get_column_labels(x), check_samples(x, y, labels=family.loss.classifies)
    inputs = Inputs(x.shape[1], names, classes=two_classes(y) if family.loss.classifies else None)
    return x, inputs.targets(y), inputs if names or inputs.classes else None


def _scores(
    network: Perceptron, x: Array, y: Array, samples: dict[str, Any], family: HypothesisClass
) -> dict[str, float]:
    scores = {}
    for prefix, rows in samples.items():
        if len(y[rows]) and (prefix or family.loss.classifies):
            outputs = network(x[rows])
            if prefix:
                scores[f"{prefix}loss"] = float(family.loss(outputs, y[rows]).mean())
            if family.loss.classifies:
                scores[f"{prefix}error_rate"] = float((outputs * y[rows] <= 0).mean())
    return scores


def _check_size(points: int, interpolate: bool) -> None:
    if points > (MAX_INTERPOLATION_POINTS if interpolate else MAX_RISK_POINTS):
        raise PerceptraError(
            f"There are {points:,} distinct inputs, and but for the default model on a line the "
            f"solver takes {MAX_INTERPOLATION_POINTS:,} without weight decay and "
            f"{MAX_RISK_POINTS:,} with it: use fewer rows."
        )
