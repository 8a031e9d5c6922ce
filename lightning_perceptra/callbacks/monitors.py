"""Callbacks that measure every member on a cadence, for the history and the loggers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_perceptra.configured import Configured
from lightning_perceptra.errors import PerceptraError, check_count, check_flag, check_number
from lightning_perceptra.lightning_api import Callback, Trainer
from lightning_perceptra.metrics.catalogue import SECTIONS, count_problems
from lightning_perceptra.metrics.classes import (
    NetworkMetric,
    check_applies,
    function_measurement,
    sphere_options,
)
from lightning_perceptra.metrics.measurement import Measurement
from lightning_perceptra.metrics.members import MetricInputs
from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.modules.recorder import Recorder
from lightning_perceptra.plugins import NameOrFunction, Plugins, with_defaults
from lightning_perceptra.provenance.checkpoint_code import compute_code_checksums
from lightning_perceptra.runtime.clock import NEVER


class Monitor(Configured, Callback):
    """Measures before the first update, after the last, and on a cadence in between.

    A subclass defines `metric`, or names a `section` of the catalogue of measurements.

    Args:
        every: Measure after every so many updates. Null spaces them logarithmically.
        per_decade: How many measurements the logarithmic cadence makes per factor of ten.
        first: Where it starts. By default at 100 updates, or after ten passes over the data if
            that is later, so that measuring stays a small part of the run. It waits for those
            passes no longer than a twentieth of the run.
    """

    section: str | None = None
    optional = False  # if so, it measures only where a run usually has its section

    def __init__(
        self, every: int | None = None, per_decade: int = 3, first: int | None = None
    ) -> None:
        self.every = None if every is None else check_count("every", every)
        self.per_decade = check_count("per_decade", per_decade, high=10_000)
        self.first = None if first is None else check_count("first", first)
        self._start, self._idle = 1, False

    def metric(self, data: Any) -> NetworkMetric | None:
        """What to measure, for the run's DataModule, or with `resample` for each seed's."""
        return None

    def attach(
        self, recorder: Recorder, others: Sequence[Any], last_update: int
    ) -> Sequence[Measurement]:
        """What to measure in the fit that begins, beside the `others`."""
        data: Any = recorder.data
        n = len(data.train.y)
        ten_passes = 10 * n // (data.batch_size or n)
        self._start = self.first or max(100, min(ten_passes, last_update // 20))
        asked = [other for other in others if other.section == self.section and not other.optional]
        self._idle = self.optional and bool(asked or self.section not in recorder.usual_sections())
        return () if self._idle else self._measurements(recorder, asked)

    def _measurements(self, recorder: Recorder, asked: Sequence[Any]) -> Sequence[Measurement]:
        first, *others = recorder.contexts
        if (metric := self.metric(first.data)) is not None:
            metrics: Any = {id(own): self.metric(own.data) for own in others} | {id(first): metric}

            def function(members: MetricInputs) -> Any:
                return metrics[id(members.context)].of(members)

            return [Measurement(type(metric).__name__, "", function)]
        if self.section is None:
            raise PerceptraError(f"{type(self).__name__} measures nothing: define `metric`.")
        if not self.optional:
            check_applies(type(self).__name__, SECTIONS[self.section], recorder.member_metadata)
        return SECTIONS[self.section]

    def is_due(self, updates: int) -> bool:
        return not updates or self.next_stop(updates - 1) == updates

    def next_stop(self, updates: int) -> int:
        """The first update number after `updates` at which to measure."""
        if self._idle:
            return NEVER
        if self.every:
            return (updates // self.every + 1) * self.every
        earliest = max(updates + 1, self._start)
        index = math.floor(self.per_decade * math.log10(earliest)) - 1
        while (stop := self._grid(index)) < earliest:
            index += 1
        return stop

    def _grid(self, index: int) -> int:
        """10^(index / per_decade) to few digits: with 3 per decade, 1, 2, 5, 10, ..."""
        digits = len(str(3 * self.per_decade))
        return round(float(f"{10 ** (index / self.per_decade):.{digits}g}"))

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if not isinstance(pl_module, PopulationModule):
            raise PerceptraError(f"{type(self).__name__} measures population modules only.")


class LossMonitor(Monitor):
    """train_loss, objective, and optimality_gap where the optimum is certified and cheap."""

    section = "Loss"


class MarginMonitor(Monitor):
    """On two classes, error_rate and the normalised margin."""

    section = "Classes"


class SeminormMonitor(Monitor):
    """The seminorm, the bounds on it, and in one dimension excess and nonconvexity."""

    section = "Seminorm"


class WeightNormMonitor(Monitor):
    """The weight norm, its part in each layer, and the share of dead neurons."""

    section = "Weight norm"


class PiecesMonitor(Monitor):
    """The number of affine pieces, and on Sawtooth data the exact L¹ error."""

    section = "Depth"


class SymmetryMonitor(Monitor):
    """The mean and spread on spheres, or the mirror asymmetry; and the error against the bump.

    Args:
        radii: The spheres. By default four, out to the edge of the data.
        directions: How many fixed directions estimate the spread.
    """

    section = "Symmetry"

    def __init__(
        self,
        radii: list[float] | None = None,
        directions: int = 256,
        every: int | None = None,
        per_decade: int = 3,
        first: int | None = None,
    ) -> None:
        super().__init__(every, per_decade, first)
        self.options = sphere_options(radii, directions)

    def _measurements(self, recorder: Recorder, asked: Sequence[Any]) -> Sequence[Measurement]:
        if any(other.options != self.options for other in asked):
            raise PerceptraError("Two monitors measure 'radial_std' differently: remove one.")
        for context in recorder.contexts:
            vars(context).update(self.options)
        return super()._measurements(recorder, asked)


class SharpnessMonitor(Monitor):
    """The largest eigenvalue of the training loss's Hessian, from products with it.

    Gradient descent with the step η is stable while that is below 2/η.
    """

    section = "Sharpness"


class TangentKernelMonitor(Monitor):
    """How far the weights and the tangent kernel have moved, and how far the function is from what
    the first kernel predicts. A run must have it from its first update.
    """

    section = "Tangent kernel"

    def _measurements(self, recorder: Recorder, asked: Sequence[Any]) -> Sequence[Measurement]:
        recorder.keep_start()
        return super()._measurements(recorder, asked)


class NeuronMonitor(Monitor):
    """The number of effective neurons, in which aligned ones count as one."""

    section = "Neurons"


class OptimumMonitor(Monitor):
    """Spends time on the optima that are not cheap, and gives intervals where none is certified.

    It measures once, after the last update. Its values depend on the clock.

    Args:
        time_limit: Seconds for all the optima together, which share them evenly.
        excess: Whether to bound `excess` too, which takes an optimum for each member.
    """

    section = "Intervals"

    def __init__(self, time_limit: float = 60.0, excess: bool = True) -> None:
        super().__init__()
        self.time_limit, self.excess = (
            check_number("time_limit", time_limit, 0),
            check_flag("excess", excess),
        )

    def _measurements(self, recorder: Recorder, asked: Sequence[Any]) -> Sequence[Measurement]:
        entries = [e for e in SECTIONS["Intervals"] if self.excess or e.name != "excess_END"]
        check_applies(type(self).__name__, entries, recorder.member_metadata)
        shared, own = count_problems(recorder.member_metadata, len(recorder.contexts))
        budget = recorder.context.budget
        budget.seconds, budget.everywhere = self.time_limit, True
        budget.problems = shared + self.excess * -(-own // recorder.ranks.size)
        return entries

    def is_due(self, updates: int) -> bool:
        return False

    def next_stop(self, updates: int) -> int:
        return NEVER


class FunctionMonitor(Monitor):
    """A metric of your own.

    Args:
        function: A function, or its import path. It returns a number, or a mapping of names to
            numbers. It asks by name for `net`, `x` and `y`; and, in arguments with no default, for
            `step`, for any of the member's settings such as `lr` or `seed`, or for all `settings`.
        name: The column for a single number. By default the function's name.
    """

    def __init__(
        self,
        function: NameOrFunction,
        name: str | None = None,
        every: int | None = None,
        per_decade: int = 3,
        first: int | None = None,
    ) -> None:
        super().__init__(every, per_decade, first)
        plugins = Plugins()
        path = plugins.name(function)
        self._function = plugins.resolve("metric", path, {})
        self._name = name or path.rpartition(".")[2]

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        """Refuse a resume after an edit, which would leave the old code's values in the history."""
        label = f"The metric {self._name}"
        checksums = compute_code_checksums(label, self._function, include_data=False)
        pl_module.state.check_functions(checksums, bool(pl_module.progress.updates))

    def _measurements(self, recorder: Recorder, asked: Sequence[Any]) -> Sequence[Measurement]:
        contexts, own = recorder.contexts, with_defaults(self._function)

        def offered(member: int) -> dict[str, Any]:
            context = contexts[member % len(contexts)]
            x, y = context.data.train.x, context.samples["train"][1]
            known = recorder.settings(member)
            known |= {"settings": dict(known), "step": recorder.updates}
            # A default stays: an argument such as eps=1e-6 is the function's own.
            known = {k: v for k, v in known.items() if k not in own}
            return known | {"x": np.copy(x), "y": np.copy(y)}  # it may change them in place

        return [function_measurement("metric", self._function, self._name, offered)]


def default_monitors() -> list[Monitor]:
    """The loss, the weight norm and the seminorm; symmetry if the data are radial or mirrored; the
    pieces of deep networks with one input, or on the sawtooth; and the margin on two classes.
    """
    optional = [SymmetryMonitor(per_decade=1), PiecesMonitor(), MarginMonitor()]  # spheres are dear
    for monitor in optional:
        monitor.optional = True
    return [LossMonitor(), WeightNormMonitor(), SeminormMonitor(), *optional]


def with_default_monitors(callbacks: Sequence[Callback]) -> list[Callback]:
    """The defaults and `callbacks`. A built-in monitor replaces an earlier one of its class."""
    defaults = default_monitors()
    single, everything = list(map(type, defaults)), [*defaults, *callbacks]
    return list({type(c) if type(c) in single else id(c): c for c in everything}.values())
