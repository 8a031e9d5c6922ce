"""The optima that members are measured against, and the time that finding them may take."""

import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.theory.perceptron import Perceptron

if TYPE_CHECKING:
    from lightning_perceptra.solvers.family import HypothesisClass

FEW = 16  # problems, up to which a run solves all that are cheap
_ALWAYS_CHEAP = {1: 100, 2: 100, 3: 100}  # distinct inputs, by the size of a neuron's (w, b)
_LIKELY = {1: 5_000, 2: 2_000, 3: 500, 4: 500, 5: 100, 6: 30}  # to be certified in a few seconds
_NOT_CHEAP = "has no cheap certificate: add an OptimumMonitor, or in an audit ask for intervals"


class MetricUnavailableError(Exception):
    """A measurement cannot be computed. The message gives the reason."""


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise MetricUnavailableError(reason)


class OptimumBounds(NamedTuple):
    """lower ≤ the optimum ≤ upper. `uncertified_reason` is None if the bounds certify it."""

    lower: float
    upper: float
    uncertified_reason: str | None = None

    @property
    def certified_value(self) -> float:
        require(self.uncertified_reason is None, str(self.uncertified_reason))
        return self.upper


@dataclass
class Budget:
    """What all members share for their optima.

    Attributes:
        seconds: The time left. With None only the cheap ones are computed, and no clock is read.
        everywhere: Whether to spend it also where a certificate is unlikely, for an interval.
        problems: How many are still to come.
    """

    seconds: float | None = None
    everywhere: bool = False
    problems: int = 1

    def check_reach(self, x: Array) -> None:
        """Withhold at a glance an interpolation with too many inputs for `bracket` to take on."""
        from lightning_perceptra.solvers.optimum import CHEAP_POINTS

        most = max((CHEAP_POINTS if self.seconds is None else _LIKELY).values())
        some = np.unique(x[:: max(1, len(x) // (4 * most))], axis=0)
        if not self.everywhere and len(some) > most:
            spread = np.linalg.svd(some[:: most // 8] - some[0], compute_uv=False)
            require((spread[1:] < 1e-6 * spread[0]).all(), _NOT_CHEAP)  # a line has no limit

    def bracket(
        self,
        x: Array,
        y: Array,
        decay: float,
        family: "HypothesisClass",
        start: Perceptron | None = None,
    ) -> OptimumBounds:
        """The least objective at infinite width. The neurons of `start` may help to find it."""
        from lightning_perceptra.solvers import optimum

        timed = self.seconds is not None
        points = {} if timed else optimum.CHEAP_POINTS if self.problems <= FEW else _ALWAYS_CHEAP
        solution, why = optimum.cheap_solution(x, y, decay, family, points), "is not certified"
        if solution is None and self.seconds is not None:
            require(self.everywhere or _is_likely(x, family), _NOT_CHEAP)
            why = "time ran out: raise the time limit, or pick one member"
            require(self.seconds > 0 or self.everywhere, why)
            began = time.monotonic()
            share = max(0, self.seconds) / (max(1, self.problems) if self.everywhere else 1)
            try:
                solution = next(optimum.solutions(x, y, [decay], family, share, start=start))[1]
            except PerceptraError as error:
                raise MetricUnavailableError(str(error)) from error
            self.seconds -= min(time.monotonic() - began, 1.2 * share)
            why = why if solution.timed_out else "is not certified"
        self.problems -= timed
        if solution is None:
            raise MetricUnavailableError(_NOT_CHEAP)
        return OptimumBounds(
            solution.lower_bound, solution.objective, None if solution.certified else why
        )


def _is_likely(x: Array, family: "HypothesisClass") -> bool:
    points = np.unique(x, axis=0)
    if len(points) > max(_LIKELY.values()) or points.size > 10**6:
        return False
    free = family.biases != "none"
    return len(points) <= _LIKELY.get(np.linalg.matrix_rank(points - free * points[0]) + free, 0)


def without_idle_neurons(net: Perceptron, x: Array, family: "HypothesisClass") -> Perceptron:
    """A network of no greater norm with the same values on x, up to the terms that cost nothing.

    The neurons that are linear on the data become one.
    """
    on, off = np.ones((2, net.width), bool)
    for block in np.array_split(x, 1 + len(x) * net.width // 2**20):
        z = block @ net.w.T + net.b
        on, off = on & (z >= 0).all(axis=0), off & (z <= 0).all(axis=0)
    if family.biases != "free":  # a linear term is not cheap, but a dead ReLU can still go
        return replace(net, a=net.a * ~(off & (family.leak == 0)))
    slope = (net.a * np.where(on, 1, off * family.leak)) @ net.w * (not family.skip)
    w, b = np.vstack([net.w, slope]), np.append(net.b, -(x @ slope).min())
    return replace(net, w=w, b=b, a=np.append(net.a * ~(on | off), 1))
