"""Measuring a population, and keeping the measurements in its history."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lightning_perceptra.arrays import Array
from lightning_perceptra.data.base import SampleData
from lightning_perceptra.data.draws import SeedDatasets, stack
from lightning_perceptra.engine.backends import choose_backend
from lightning_perceptra.engine.problem import Backend
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.data_summary import Sample
from lightning_perceptra.io.tables import check_samples
from lightning_perceptra.metrics import catalogue
from lightning_perceptra.metrics.catalogue import SECTIONS
from lightning_perceptra.metrics.columns import in_order
from lightning_perceptra.metrics.measurement import Cost, Measurement
from lightning_perceptra.metrics.members import Context, MetricInputs, are_classes
from lightning_perceptra.metrics.optima import FEW
from lightning_perceptra.metrics.population import Found, RankShard, error_rates
from lightning_perceptra.modules.background_queue import BackgroundQueue
from lightning_perceptra.modules.contexts import create_contexts
from lightning_perceptra.modules.deferred import DeferredMeasurements, DeferredRecord
from lightning_perceptra.modules.history import History
from lightning_perceptra.modules.population import Population
from lightning_perceptra.modules.snapshots import SNAPSHOT
from lightning_perceptra.modules.state import TrainingState
from lightning_perceptra.runtime.ranks import Ranks

_RESERVED = ("member", "seed", "status", "step", "diverged", "batch_loss")


class Recorder:
    """A value is measured once for given weights, and is never reported for other weights.

    Attributes:
        draws: The training data, once they are attached.
        ranks: Those that share the measuring. All of them must make the same calls.
        monitored: What the monitors measure.
        defers_solves: Whether to leave the measurements that run a solver until `history` is read.
        background_queue: The records that are being measured beside the training.
    """

    def __init__(self, state: TrainingState, population: Population) -> None:
        self._state, self._population, self._history = state, population, History()
        self.background_queue = BackgroundQueue()
        self.draws: SeedDatasets | None = None
        self._weights: tuple[int, int] | None = None  # the update and checksum of the last record
        self._forget()

    def _forget(self) -> None:
        self.ranks, self.monitored = Ranks(), list[Measurement]()
        self.defers_solves, self._deferred = False, DeferredMeasurements()
        self._contexts: list[Context] = []
        self._evaluators: dict[tuple[str, Any], Backend] = {}
        self._known: dict[Measurement, Found] = {}
        self._losses: dict[int, dict[str, Array]] = {}  # of this rank's share, among so many ranks
        self._recorded: dict[Measurement, None] = {}
        self._owners: dict[str, Measurement] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy goes without the back ends and the monitors' functions."""
        copy = Recorder(self._state, self._population)
        return vars(copy) | {
            "_history": self.history,
            "draws": self.draws,
            "_weights": self._weights,
        }

    @property
    def history(self) -> History:
        """All that has been recorded. Reading it completes the pending measurements."""
        self.complete_pending()
        return self._history

    def complete_pending(self) -> None:
        """Wait for the background jobs, and take the deferred measurements."""
        self.background_queue.collect_results(wait_for_all=True)
        self._deferred.resolve(self._measure_deferred)

    @property
    def data(self) -> SampleData | None:
        return None if self.draws is None else self.draws.data

    def attach(self, draws: SeedDatasets, ranks: Ranks) -> None:
        self.complete_pending()
        self._forget()
        self.draws, self.ranks = draws, ranks

    def saved(self) -> dict[str, Any]:
        """Its part of a checkpoint, without a last record of weights that were edited since."""
        stale = None if self._is_recorded() else self.updates
        history, snapshots = self.history, self.history.snapshots
        return {"history": history.state_dict(stale), "snapshots": snapshots.state_dict(stale)}

    def _is_recorded(self) -> bool:
        return self._weights == (self.updates, self._state.checksum())

    def restore(self, history: History, checksum: int | None) -> None:
        """Take a saved history, whose last record is of the weights with this `checksum`."""
        self.background_queue.collect_results(wait_for_all=True)
        self._history, self.draws = history, None
        self._weights = None if checksum is None else (self.updates, checksum)
        self._forget()

    @property
    def contexts(self) -> list[Context]:
        """One for each draw of the data."""
        if self.draws is None:
            raise PerceptraError("Nothing is measured yet: fit, or call results(data).")
        if not self._contexts:
            self._contexts = create_contexts(self._state, self.draws)
            first = self._contexts[0]
            if first.parameters is not None and self._history.snapshots.start is not None:
                first.parameters.start = self._start
            first.budget.problems = catalogue.count_problems(self.member_metadata, len(self.draws))[
                0
            ]
        return self._contexts

    @property
    def context(self) -> Context:
        """The first, which tells what applies to all."""
        return self.contexts[0]

    @property
    def member_metadata(self) -> MetricInputs:
        """All members, without their weights: enough to tell what applies."""
        return MetricInputs(self.context, self._setting("weight_decay"), self._setting("decoupled"))

    @property
    def stopped(self) -> Any:
        """Who has diverged, also by the last update, which no batch has followed to show it."""
        return self.stopped_at(self.updates)

    def stopped_at(self, step: int) -> Any:
        record = self._history.records.get(step, {})
        return record.get("diverged", self._state.tensors.diverged.cpu().numpy())

    @property
    def updates(self) -> int:
        return self._state.progress.updates

    def settings(self, member: int) -> dict[str, Any]:
        """One member's settings, as its row of the results has them."""
        group, seed = divmod(member, len(seeds := self._population.seeds))
        return {"member": member, "seed": seeds[seed], **self._groups()[group]}

    def keep_start(self) -> None:
        """Keep the weights from before the first update, if that is still to come."""
        if not self.updates and self.context.parameters is not None:
            self.history.snapshots.start = self._copy(slice(None))
            self.context.parameters.start = self._start

    def owner(self, column: str) -> Measurement | None:
        """What measures `column`: a metric of the user's may have a name of the catalogue's."""
        own = (entry for entry in self.monitored if entry.name == column)
        return self._owners.get(column) or next(own, None) or catalogue.find(column)

    def usual_sections(self) -> list[str]:
        """The sections of the catalogue that a run has without being asked."""
        context, data = self.context, self.data
        assert data is not None
        applies = {"Loss": True, "Seminorm": True, "Weight norm": True}
        applies["Symmetry"] = data.mirror is not None and 1 in (context.dim, context.depth)
        applies["Depth"] = context.dim == 1 and bool(context.depth > 1 or data.sawtooth_order)
        applies["Classes"] = context.has_classes
        return [section for section, is_applicable in applies.items() if is_applicable]

    def scores(self, samples: Sequence[Sample], name: str, ranks: Ranks) -> dict[str, Array]:
        """Each member's NAME_loss, and with classes its NAME_error_rate, or NaN if it has diverged.

        There is one sample as the user has it, or one for each seed.
        """
        state, inputs, alive = self._state, self._state.inputs, self._alive()
        count = len(self._population.seeds) if inputs.varies else len(samples)
        given = (samples[k % len(samples)] for k in range(count))
        taken = [check_samples(inputs[k](x), inputs.targets(y)) for k, (x, y) in enumerate(given)]
        _, y = sample = stack([Sample(*own) for own in taken])
        evaluator = choose_backend(state.problem(sample), threads=state.threads)
        rows, names = alive[ranks.rank :: ranks.size], [f"{name}_loss"]
        names += [f"{name}_error_rate"] * are_classes(state.model.loss, [y])
        mine = np.empty((len(names), len(rows)))
        if len(rows):
            mine[0] = evaluator.losses(state.weights[rows], rows).cpu().numpy()
            if len(names) > 1:
                mine[1] = error_rates(evaluator, state.weights[rows], rows, y)[0]
        values = np.full((len(names), len(self._population)), np.nan)
        for rank, part in enumerate(ranks.gather(mine)):
            values[:, alive[rank :: ranks.size]] = part
        return dict(zip(names, np.where(self.stopped, np.nan, values), strict=True))

    def values(self, entries: Iterable[Measurement]) -> dict[str, Array]:
        """The columns of `entries` for the weights as they are now. Nothing is recorded."""
        self.background_queue.collect_results(wait_for_all=True)
        self.drop_stale()
        return self._values(entries)

    def record(self, entries: Iterable[Measurement]) -> dict[str, Array]:
        """Put `entries` in the history at this update, and return the columns that are new."""
        self.background_queue.collect_results(wait_for_all=True)
        entries = self._begin_record(entries)
        values = self._values(entries)
        if entries == [SNAPSHOT]:
            return {}
        return self._add(self.updates, values, self._diverged(values))

    def record_async(
        self, entries: Sequence[Measurement], publish: Callable[[dict[str, Array], int], None]
    ) -> None:
        """`record`, with the host's part measured on a copy of the weights while training goes on.

        `publish` gets the new columns and their update, once all earlier ones have been published.
        """
        step, state = self.updates, self._state
        spare = self.ranks.size == 1 and (state.threads > 1 or state.weights.is_cuda)
        if not spare or not (later := (share := self._share(Ranks(), {})).for_threads(entries)):
            return publish(self.record(entries), step)
        entries, known = self._begin_record(entries), self._known
        diverged = self._diverged(self._values(e for e in entries if e not in later)).copy()
        share = share.on_host()

        def take(found: list[Found]) -> None:
            known.update(zip(later, self._join(later, [found], share.rows), strict=True))
            publish(self._add(step, _columns(known, entries), diverged), step)

        threads = state.threads
        return self.background_queue.submit_job(
            lambda: share.measure(later, threads), take, share.weights.nbytes
        )

    def finish(self) -> dict[str, Array]:
        """Record all that `results` reports."""
        new_columns, progress = self.record(entries := self._results()), self._state.progress
        progress.withheld, progress.measured = {}, progress.updates
        self._add_withheld_reasons({e: self._known[e] for e in entries if e in self._known})
        return new_columns

    def _add_withheld_reasons(self, measured: dict[Measurement, Found]) -> None:
        for entry, (_, reason) in measured.items():
            if reason := entry.find_unmet_precondition(self.member_metadata) or reason:
                self._state.progress.withheld[entry.name] = reason

    def is_finished(self) -> bool:
        """Whether the history has the results of the weights as they are now."""
        updates = self.updates
        recorded = self._state.progress.measured == updates and updates in self.history.records
        return recorded and self._is_recorded()

    def drop_stale(self) -> None:
        """Forget what was measured of other weights, such as those before a callback's edit."""
        progress = self._state.progress
        now = progress.updates, self._state.checksum()
        if not self.ranks.largest(now != self._weights)[0]:
            return
        if self._weights is not None and self._weights[0] == progress.updates:
            self._deferred.discard(progress.updates)
            self.history.records.pop(progress.updates, None)
            self.history.snapshots.weights.pop(progress.updates, None)
            progress.measured = None
        else:
            self._recorded = {}
        self._weights, self._known, self._losses = now, {}, {}
        if not progress.updates and self.history.snapshots.start is not None:
            self.history.snapshots.start = self._copy(slice(None))

    def results(self, fitting: bool) -> pd.DataFrame:
        """Each member's status and measurements. During a fit, a rank can ask by itself."""
        history, step = self.history, self.updates
        if not self.is_finished():
            if fitting:  # the history and the other ranks must not depend on who asks
                found = self._measure(self._results(), Ranks(), {})
                values = {name: column for columns, _ in found for name, column in columns.items()}
                (history := History()).add(step, values, self._diverged(values))
            else:
                self.finish()
                self.complete_pending()
        frame = history.frame(step)
        required = [name for name, entry in catalogue.CATALOGUE.items() if entry.always_reported]
        columns = in_order(dict.fromkeys([*frame.columns[1:], *required]))
        frame = frame.reindex(columns=["status", *columns])
        frame.insert(1, "step", self._state.tensors.steps.cpu().numpy())
        return frame

    def _begin_record(self, entries: Iterable[Measurement]) -> list[Measurement]:
        """Take any snapshot, and return all that is recorded at this update and not deferred."""
        self.drop_stale()
        self._recorded |= dict.fromkeys(entries)
        if SNAPSHOT in self._recorded:
            kept = self._history.snapshots
            kept.weights[self.updates] = self._copy(kept.members)
        deferred = self._defer_solves(list(self._recorded))
        return [entry for entry in self._recorded if entry not in deferred]

    def _defer_solves(self, entries: Sequence[Measurement]) -> list[Measurement]:
        """Defer those of `entries` that would run a solver now, and return them."""
        if not self.defers_solves:
            return []
        member_metadata = self.member_metadata
        solves = [e for e in entries if e.cost is Cost.SOLVER and e not in self._known]
        solves = [entry for entry in solves if not entry.find_unmet_precondition(member_metadata)]
        if not solves:
            return []
        share = self._share(Ranks(), self._losses.setdefault(1, {}))
        evaluator = self._evaluator("train")  # now, as the module may be moved to another device
        share.evaluator = lambda _: evaluator
        return solves if self._deferred.try_add(self.updates, solves, share) else []

    def _measure_deferred(self, step: int, record: DeferredRecord) -> None:
        entries, share = record
        columns = self._join(entries, [share.measure(entries, self._state.threads)], share.rows)
        measured = dict(zip(entries, columns, strict=True))
        self._add(step, _columns(measured, entries), self.stopped_at(step))
        if self._weights is not None and self._weights[0] == step:
            self._known |= measured
        if self._state.progress.measured == step:
            self._add_withheld_reasons(measured)

    def _add(self, step: int, values: dict[str, Array], diverged: Any) -> dict[str, Array]:
        known = set(self._history.records.get(step, {}))
        self._history.add(step, values, diverged)
        return {name: self._history.records[step][name] for name in values if name not in known}

    def _values(self, entries: Iterable[Measurement]) -> dict[str, Array]:
        entries = list(dict.fromkeys(entries))
        if missing := [entry for entry in entries if entry not in self._known]:
            found = self._measure(missing, self.ranks, self._losses.setdefault(self.ranks.size, {}))
            self._known |= zip(missing, found, strict=True)
        return _columns(self._known, entries)

    def _results(self) -> list[Measurement]:
        usual = [entry for section in self.usual_sections() for entry in SECTIONS[section]]
        held_out = SECTIONS["Held-out loss"]
        tests = [
            e
            for e in held_out
            if e is catalogue.TEST_LOSS or not e.find_unmet_precondition(self.member_metadata)
        ]
        entries, budget = [*usual, *tests, *self.monitored], self.context.budget
        asked = catalogue.CATALOGUE["excess_END"] in entries
        if asked or (len(self._population) <= FEW and not budget.everywhere):
            entries = [catalogue.in_place_of(entry, self.member_metadata) for entry in entries]
        return list(dict.fromkeys(entries))

    def _share(self, ranks: Ranks, losses: dict[str, Array]) -> RankShard:
        """This rank's part of the members that have not diverged."""
        state, member_metadata, rows = (
            self._state,
            self.member_metadata,
            self._alive()[ranks.rank :: ranks.size],
        )
        settings = (
            self.contexts,
            member_metadata.decay,
            member_metadata.decoupled,
            self._evaluator,
            losses,
        )
        return RankShard(state.weights, rows, state.architecture, *settings)

    def _measure(
        self, entries: Sequence[Measurement], ranks: Ranks, losses: dict[str, Array]
    ) -> list[Found]:
        share, threads = self._share(ranks, losses), self._state.threads
        return self._join(
            entries, ranks.together(lambda: share.measure(entries, threads)), self._alive()
        )

    def _join(
        self, entries: Sequence[Measurement], shares: Sequence[list[Found]], alive: Any
    ) -> list[Found]:
        """The whole population's columns, from each rank's share of the members `alive`."""
        count = len(self._population)
        joined = []
        for entry, parts in zip(entries, zip(*shares, strict=True), strict=True):
            columns: dict[str, Array] = {}
            if not len(alive) and entry in catalogue.LOSS[:2]:
                columns[entry.name] = np.full(count, np.nan)
            for rank, (found, _) in enumerate(parts):
                for name, values in found.items():
                    self._check_name(name, entry)
                    column = columns.setdefault(name, np.full(count, np.nan))
                    column[alive[rank :: len(shares)]] = values
            joined.append((columns, next(filter(None, (reason for _, reason in parts)), None)))
        return joined

    def _check_name(self, name: str, entry: Measurement) -> None:
        if self._owners.get(name) is entry:
            return
        built_in, taken = catalogue.find(name), name in (*_RESERVED, *self._groups()[0])
        if built_in is not None and built_in is not entry:
            ours = *self._results(), catalogue.STATIONARITY
            taken = built_in.always_reported or (
                built_in in ours and not built_in.find_unmet_precondition(self.member_metadata)
            )
        if taken:
            raise PerceptraError(f"{name!r} is a column already: rename the metric.")
        if self._owners.setdefault(name, entry) is not entry:
            raise PerceptraError(f"Two monitors measure {name!r}: rename or remove one.")

    def _evaluator(self, name: str | Array) -> Backend:
        if not isinstance(name, str):
            return choose_backend(
                self._state.problem(Sample(name, 0 * name[:, 0])), threads=self._state.threads
            )
        state, key = self._state, (name, self._state.weights.device)
        if key not in self._evaluators:
            problem = state.problem(stack([Sample(*own.samples[name]) for own in self.contexts]))
            self._evaluators[key] = choose_backend(problem, threads=state.threads)
        return self._evaluators[key]

    def _diverged(self, values: dict[str, Array]) -> Any:
        """The last update may have blown up, with no batch after it to show that."""
        diverged = self._state.tensors.diverged.cpu().numpy()
        if "train_loss" not in values:
            return diverged
        return diverged | ~(values["train_loss"] <= self._state.limits.cpu().numpy())

    def _start(self) -> Any:
        return self._history.snapshots.start

    def _copy(self, members: Any) -> Array:
        return np.array(self._state.weights[members].cpu().numpy())

    def _alive(self) -> Any:
        return np.flatnonzero(~self._state.tensors.diverged.cpu().numpy())

    def _groups(self) -> list[dict[str, Any]]:
        return self._state.progress.groups or [{}]

    def _setting(self, name: str) -> Any:
        return np.repeat([group[name] for group in self._groups()], len(self._population.seeds))


def _columns(known: dict[Measurement, Found], entries: Sequence[Measurement]) -> dict[str, Array]:
    return {name: values for entry in entries for name, values in known[entry][0].items()}
