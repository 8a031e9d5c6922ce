"""When to bound P(u) by branch and bound, and how tightly.

A loose bound is cheap and a tight one dear, so the levels fall in steps, each as far as the time
that is left allows. Without a deadline the budget is a number of cones, and no clock has a say.
"""

import math
import time
from collections.abc import Callable

from lightning_perceptra.arrays import Array
from lightning_perceptra.solvers.neurons import Neurons

EXACT = 2e-7  # the slack of a search that is meant to certify
_GROWTH = 30  # the most by which one search outgrows the last


class BoundScheduler:
    """Schedules the proofs for one λ.

    Args:
        prove: `NeuronSearch.prove`, which runs one branch and bound.
        size: The number of coordinates in a neuron's (w, b).
        points: The number of distinct inputs.
        work: The number of cones for all proofs together, if there is no deadline.
        deadline: The monotonic time at which to stop.
    """

    def __init__(
        self,
        prove: Callable[[Array, float, float, float, float], tuple[Neurons, int]],
        size: int,
        points: int,
        work: float,
        deadline: float,
    ) -> None:
        self._prove, self._size, self._deadline, self._points = prove, size, deadline, points
        self._left, self._credit = work * min(1, 6 / size) ** 3 / (1 + points / 300), 0.0
        self._rate = 1e7 / size**2 / (1 + points / 300)  # cones a second, until measured
        self._last: tuple[float, float] | None = None  # a level over the best value, and its work
        self._halfway = (time.monotonic() + deadline) / 2
        self._failed = 0.0  # the highest such level that could not be shown

    @property
    def is_close(self) -> bool:
        """Whether a certificate may be in reach, so that the last digits of the neurons matter."""
        return self._size <= 5 or (self._last is not None and self._last[0] < 2.5)

    def is_due(self) -> bool:
        """Call it once a round. It gives the proofs about half as long as the rounds. In many
        dimensions they give only loose bounds, and the network has the first half of the time.
        """
        self._credit += 2000 + 10 * self._points
        if self._size > 7 and time.monotonic() < self._halfway:
            return False
        return self._credit >= 2 * (self._last[1] if self._last else 1e4 * (1 + self._failed) ** 4)

    def attempt(self, u: Array, local: Neurons) -> Neurons | None:
        """The best neurons for u and a bound on P(u), or None if no better bound is in reach."""
        began, self._credit, base = time.monotonic(), 0.0, max(local.value, 1e-300)
        budget = self._left if self._deadline == math.inf else self._rate * (self._deadline - began)
        level = self._next_level(budget, local.bound / base)
        if level is None:
            return None
        limit = budget if self._last else budget / 4
        slack = max(EXACT, (level - 1) / 4)
        found, work = self._prove(u, base * level, slack, limit, self._deadline)
        self._left -= work
        if found.bound < math.inf:
            if work > 5e3:
                self._rate = work / max(time.monotonic() - began, 1e-3)
            self._last = level, work
        else:
            self._failed = max(self._failed, level)
        return found

    def _next_level(self, budget: float, known: float) -> float | None:
        """The work grows about as the level to the power of 1 − size, for θ of that size."""
        size = self._size
        if self._last is None:
            level = max(1.6 * self._failed, min(known ** ((size - 3) / 9), 0.9 * known), 1 + EXACT)
            return level if budget > 2**size and level < known else None
        last, work = self._last
        affordable = min(max(_GROWTH * work, 1e5), 0.7 * budget)
        if last < 1.001 and budget > work and self._failed < 1:
            return 1 + EXACT
        level = max(last * (work / max(affordable, 1)) ** (1 / max(1, size - 1)), 1 + EXACT)
        better = level < 0.98 * last or level < 1.001 < last
        return level if better and level > 1.02 * self._failed else None
