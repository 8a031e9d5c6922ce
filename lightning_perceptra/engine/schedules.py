"""Learning-rate schedules. Each maps the updates made so far to the factor on lr for the next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.engine.members import SCHEDULES, Settings
from lightning_perceptra.errors import PerceptraError, check_number
from lightning_perceptra.plugins import Plugins
from lightning_perceptra.signatures import get_signature


@dataclass(frozen=True)
class Schedule:
    """A built-in schedule, or the user's `function` of the step and, if it asks, the `horizon`."""

    name: str
    horizon: int | None
    milestones: tuple[int, ...]
    gamma: float
    function: Callable[..., Any] | None

    @classmethod
    def of(cls, settings: Settings, plugins: Plugins, planned: int) -> "Schedule":
        """`planned` is the horizon of a schedule that needs one and has none."""
        name = settings.schedule
        function = plugins.resolve("schedule", name, dict.fromkeys(SCHEDULES))
        ends = "horizon" in get_signature(function).parameters if function else name == "cosine"
        if function and settings.horizon and not ends:
            raise PerceptraError(f"horizon is set but would be ignored: make {name} ask for it.")
        horizon = settings.horizon or max(1, planned) if ends else None
        milestones = tuple(sorted(settings.milestones)) if name == "step" else ()
        return cls(name, horizon, milestones, settings.gamma, function)

    def __call__(self, done: Array) -> Array:
        if self.function is not None:
            return self._own_factors(self.function, done.astype(np.int64).tolist())
        if self.horizon is not None:
            return np.asarray((1 + np.cos(np.pi * np.minimum(done / self.horizon, 1))) / 2)
        factors = np.cumprod([1.0] + [self.gamma] * len(self.milestones))
        return np.asarray(factors[np.searchsorted(self.milestones, done, "right")], np.float64)

    def probe(self, last: int) -> Array:
        """The factors of up to a few thousand of the updates before `last`."""
        spread = np.linspace(0, max(0, last - 1), min(last, 4096)).round()
        return self(np.union1d(spread, np.arange(min(last, 256))))

    def _own_factors(self, function: Callable[..., Any], steps: list[int]) -> Array:
        named = {} if self.horizon is None else {"horizon": self.horizon}
        try:
            factors = np.array([float(function(step, **named)) for step in steps])
        except TypeError as error:
            raise PerceptraError(
                f"The schedule {self.name} failed ({error}): it takes the step, may ask for "
                "horizon, and returns a number."
            ) from error
        for bad in np.flatnonzero(~(np.isfinite(factors) & (factors >= 0))):
            check_number(
                f"The factor of {self.name} at step {steps[bad]:,}", float(factors[bad]), 0
            )
        return factors
