"""One fit of a population: chunks of updates, and what is due between them."""

import copy
import re
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch

from lightning_perceptra.arrays import Array
from lightning_perceptra.data.base import SampleData
from lightning_perceptra.data.draws import SeedDatasets
from lightning_perceptra.data.loaders import LoaderData
from lightning_perceptra.errors import PerceptraError, check_number, warn_once
from lightning_perceptra.lightning_api import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning_perceptra.metrics import catalogue
from lightning_perceptra.metrics.measurement import Measurement
from lightning_perceptra.modules.components import DrivenModule
from lightning_perceptra.modules.driver import SingleBatchLoader, StageCallback
from lightning_perceptra.modules.early_stopping import GroupwiseEarlyStopping
from lightning_perceptra.modules.history import History
from lightning_perceptra.modules.recorder import Recorder
from lightning_perceptra.modules.updates import TrainingLoop
from lightning_perceptra.runtime import refusals, signals, stock
from lightning_perceptra.runtime.clock import ChunkScheduler, data_sources
from lightning_perceptra.runtime.protocols import Saver, Watcher


@runtime_checkable
class Measuring(Protocol):
    """A monitor: a callback that says what to measure, and when."""

    def attach(
        self, recorder: Recorder, others: Sequence[Any], last_update: int
    ) -> Sequence[Measurement]: ...

    def is_due(self, updates: int) -> bool: ...


class FitCallback(StageCallback):
    """Measures after the other callbacks' `on_train_batch_end`, and before checkpoints do."""

    def __init__(self, module: DrivenModule) -> None:
        super().__init__(module)
        trainer: Any = self.trainer
        refusals.check_training(module, trainer.callbacks)
        self._clip = None
        if limit := trainer.gradient_clip_val:
            kind = getattr(trainer.gradient_clip_algorithm, "value", "norm")
            self._clip = kind, check_number("gradient_clip_val", limit, 0)
            trainer.gradient_clip_val = None  # Lightning refuses it under manual optimization
            self._cleanup.callback(setattr, trainer, "gradient_clip_val", limit)
        self._lock, self._thread = threading.RLock(), threading.current_thread()
        self._updates: TrainingLoop | None = None
        self._unsettled = self._stopping = False
        self._member_values: dict[str, Array] = {}  # the latest, with NaN for a diverged member
        self._early_stopping = [
            GroupwiseEarlyStopping(callback)
            for callback in trainer.callbacks
            if isinstance(callback, EarlyStopping)
        ]

    def stop(self) -> None:
        """Save and stop at the chunk's end, as for Ctrl-C. Any thread of any rank may ask."""
        self._stopping = True

    def prepare(self) -> None:
        super().prepare()
        state, sources = self.state, data_sources(self.trainer)
        train, val = sources["fit"], sources["fit-validate"]
        data = own = self._own_data(train, [train.name, val.name])
        if data is None:
            inputs = train.instance.run_inputs if isinstance(train.instance, SampleData) else None
            val_loader = val.dataloader() if val.is_defined() else None
            data = LoaderData(train.dataloader(), val_loader, inputs)
        state.model.trace(self.plugins, bool(state.progress.updates))
        self._data = draws = SeedDatasets(data, self.population.seeds, state.model.loss)
        if draws.inputs.classes not in (None, [-1, 1]) and not self.ranks.rank:
            warn_once(draws.inputs.describe_classes())
        if draws.inputs.classes and not self.ranks.rank:
            _warn_of_missing_class(draws)
        rows = len(data.train.y)
        self.clock = ChunkScheduler(self.trainer, -(-rows // (data.batch_size or rows)), not own)
        # With no sample there is still a validation for the callbacks that act after one.
        self.clock.validates = bool(len(data.val.y) or self.clock.validates_on_request)
        self.clock.validates &= self.trainer.limit_val_batches > 0
        train.instance = self.clock
        val.instance = (
            SingleBatchLoader(lambda: self._data.data.val) if self.clock.validates else []
        )
        self._start_sums: dict[str, list[float]] = {}
        if not state.progress.updates:
            state.allocate(draws.inputs, self.trainer.strategy.root_device)
            problem, plugins = state.training_problem(draws, self._clip), self.plugins
            self.population.initialize(
                state.weights.numpy(), problem, draws, plugins, state.threads
            )
            self._start_sums = self.population.start_sums(problem, draws, plugins)
            self.recorder.restore(History(), None)  # a fit of no updates may have left a record

    def optimizers(self) -> list[stock.Rates]:
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        asked = any(isinstance(callback, LearningRateMonitor) for callback in callbacks)
        return [stock.Rates(lambda: self._updates.rates() if self._updates else [])] * asked

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        recorder, made, last = self.recorder, self.state.progress.updates, self.clock.last
        refusals.check_training(self.module, trainer.callbacks)
        if made > last or (0 < made == last and not trainer.ckpt_path):
            raise PerceptraError(
                f"The population has made {made:,} updates already, and the Trainer's limit counts "
                "them all: raise max_steps or max_epochs."
            )
        has_begun = bool(made or recorder.history.records)
        if has_begun:  # the checkpoint was loaded after `prepare`
            data = self._data.data.restore_split(self.state.summary)
            if data is not self._data.data:
                self._data = SeedDatasets(data, self.population.seeds, self.state.model.loss)
        self._updates = TrainingLoop(
            self.module.components,
            self._data,
            self._clip,
            last,
            self.ranks,
            self._start_sums,
            has_begun,
        )
        monitors = [callback for callback in trainer.callbacks if isinstance(callback, Measuring)]
        self._monitors = {m: m.attach(recorder, monitors, last) for m in monitors}
        recorder.monitored = [entry for entries in self._monitors.values() for entry in entries]
        own = [entry for entry in recorder.monitored if catalogue.find(entry.name) is not entry]
        self._own_metrics = own
        self._watchers = {c: keys for c in trainer.callbacks if (keys := _watched_keys(c))}
        for key in (c.monitor for c in self._watchers if c.monitor and getattr(c, "strict", True)):
            entry = recorder.owner(key.partition("/")[0])
            if entry and (reason := entry.find_unmet_precondition(recorder.member_metadata)):
                raise PerceptraError(f"{key} cannot be watched, as it {reason}: watch another key.")
        for watcher in self._watchers:  # a diverged member must never look best to a callback
            if watcher.monitor and (mode := getattr(watcher, "mode", None)) in ("min", "max"):
                name = watcher.monitor.partition("/")[0]
                self._worst_values[name] = np.inf if mode == "min" else -np.inf
        # Other people's code may read the logged values in any hook, so it gets them at once.
        owners = (type(owner).__module__ for owner in (self.module, *trainer.callbacks))
        self._may_lag = all(name.startswith("lightning_perceptra.") for name in owners)
        is_watched = trainer.loggers or any(isinstance(c, Saver) for c in trainer.callbacks)
        is_local = self.ranks.size == 1 and trainer.strategy.root_device.type == "cpu"
        is_timed = recorder.context.budget.seconds is not None  # then the order of solves matters
        recorder.defers_solves = self._may_lag and is_local and not (is_watched or is_timed)
        if not made:
            stock.set_csv_rows_aside(trainer)
        self.clock.start(made)
        self._cleanup.enter_context(signals.held())
        self._start_early_stopping()
        if made == last or (trainer.should_stop and trainer.fit_loop._can_stop_early):
            recorder.finish()  # the Trainer will skip every hook of the training

    def _start_early_stopping(self) -> None:
        """Restore each group's state. A resumed run that had stopped early is finished."""
        progress, group_count = self.state.progress, len(self.population.groups)
        has_begun, resumes = bool(progress.updates), bool(self.trainer.ckpt_path)
        saved, progress.early_stopping = progress.early_stopping, {}
        for stopping in self._early_stopping:
            state = stopping.restore(saved.get(stopping.key), group_count, has_begun, resumes)
            progress.early_stopping[stopping.key] = state
            self._cleanup.enter_context(stopping.intercept(self._member_values.get))
            if stopping.has_stopped:
                self.trainer.should_stop = True

    def on_sanity_check_start(self, *_: Any) -> None:
        signals.renew()

    def on_train_start(self, *_: Any) -> None:
        signals.renew()
        self.clock.show_epochs()
        if not self.state.progress.updates:
            self._record_due()

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        self._record_pending_metrics()
        signals.renew()
        if not (signum := signals.deliver(self.ranks, self._stopping)):
            return
        savers = [callback for callback in trainer.callbacks if isinstance(callback, Saver)]
        for saver in savers:
            saver.save_run(trainer, self.module)
        if not savers and (folder := getattr(trainer.checkpoint_callback, "dirpath", None)):
            trainer.save_checkpoint(f"{Path(folder)}/interrupted.ckpt", weights_only=False)
        self._collect_optimizer_states()
        raise signals.Interrupted(signum)

    def advance(self) -> torch.Tensor:
        """Make one chunk of updates, and return the members' median loss on its last batch."""
        assert self._updates is not None
        self._data.data.check_unmodified()
        count = self.clock.next_count()
        with self._lock:
            began = time.perf_counter()
            self._updates.advance(count)
            self.clock.advance(count, self.ranks.largest(time.perf_counter() - began)[0])
        self._unsettled = True
        return self._updates.losses.nanmedian()

    def on_train_batch_end(self, *_: Any) -> None:
        self._show_watched(watcher for watcher in self._watchers if self.clock.looks_now(watcher))
        if not refusals.overridden(self.module, ["on_train_batch_end"]):  # that comes after this
            self._record_pending_metrics()
        for saver in self.clock.timed_savers():
            self._show_watched([saver] if saver in self._watchers else [])
            self.clock.save(saver)

    def evaluate(self, name: str) -> None:
        if self.trainer.sanity_checking:
            self._update_callback_metrics(self.recorder.values(catalogue.VALIDATION))
            return
        self._record_pending_metrics()
        self._log_metrics(
            self.recorder.record(catalogue.VALIDATION) if len(self._data.data.val.y) else {}
        )
        self._show_watched(self._watchers)

    def on_train_epoch_end(self, *_: Any) -> None:
        self._record_pending_metrics()
        self._show_watched(self._watchers)

    def on_train_end(self, *_: Any) -> None:
        self._log_metrics(self.recorder.finish())

    def checkpoint(self) -> dict[str, Any]:
        """Another thread waits for the chunk's end, and gets a copy that later ones leave alone."""
        with self._lock:
            self._collect_optimizer_states()
            if threading.current_thread() is self._thread:
                self._record_pending_metrics()
                return super().checkpoint()
            return copy.deepcopy(super().checkpoint()) | {"global_step": self.clock.updates}

    def teardown(self, *_: Any, **__: Any) -> None:
        self._collect_optimizer_states()
        if signum := signals.deliver(self.ranks):  # it came during the last chunk, or since
            raise signals.Interrupted(signum)
        super().teardown()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        if self.ranks.size == 1:  # so that the module can be fitted further
            self._collect_optimizer_states()
        super().on_exception(trainer, pl_module, exception)

    def _collect_optimizer_states(self) -> None:
        if self._updates is not None:
            shares = self.ranks.gather(self._updates.engine.optimizer_states())
            self.state.optimizers = {row: own for share in shares for row, own in share.items()}

    def _due(self) -> list[Measurement]:
        updates = self.state.progress.updates
        return [
            e for monitor, own in self._monitors.items() if monitor.is_due(updates) for e in own
        ]

    def _record_pending_metrics(self) -> None:
        """Record and log what is due after the latest chunk, once."""
        if not self._unsettled or self.state.in_chunk:
            return
        assert self._updates is not None
        self._unsettled, clock, updates = False, self.clock, self.state.progress.updates
        logs = clock.log_period and not updates % clock.log_period
        self.recorder.background_queue.collect_results(wait_for_all=bool(logs))
        if updates == clock.last:
            values = self.recorder.finish()
        elif logs:
            values = self.recorder.record(due) if (due := self._due()) else {}
        else:
            return self._record_due()
        if logs:
            values["batch_loss"] = self._updates.losses.cpu().numpy()
            if clock.log_period >= 20 * clock.epoch:  # a pass over the data is then a small part
                values = self.recorder.values([catalogue.CATALOGUE["train_loss"]]) | values
        return self._log_metrics(values)

    def _record_due(self) -> None:
        if (due := self._due()) and self._may_lag:
            self.recorder.record_async(due, self._log_metrics)
        elif due or not self.state.progress.updates:
            self._log_metrics(self.recorder.record(due))

    def _show_watched(self, watchers: Iterable[Any]) -> None:
        """Give the keys that these callbacks watch the values of the weights as they are now."""
        entries: list[Measurement] = []
        for name in (key.partition("/")[0] for w in watchers for key in self._watchers[w]):
            if (entry := self.recorder.owner(name)) and not entry.find_unmet_precondition(
                self.recorder.member_metadata
            ):
                entries.append(entry)
            elif name in ("batch_loss", "diverged") and self._updates is not None:
                self._update_callback_metrics({"batch_loss": self._updates.losses.cpu().numpy()})
            else:  # it may be the user's own metric
                entries += self._own_metrics
        if entries:
            self._update_callback_metrics(self.recorder.values(entries))

    def _update_callback_metrics(
        self, values: Mapping[str, Array], step: int | None = None
    ) -> dict[str, float]:
        """Summarise `values`, and put the summary where callbacks look for it."""
        step = self.recorder.updates if step is None else step
        summary = self._summarize(values, step)
        if self._early_stopping:
            diverged = self.recorder.stopped_at(step)
            for name, member_values in values.items():
                self._member_values[name] = np.where(diverged, np.nan, member_values)
        shown = self.trainer.callback_metrics
        watched = (key for keys in self._watchers.values() for key in keys)
        for key in {
            "diverged",
            *values,
            *(k for k in watched if k.partition("/")[0] in values or k in summary),
        }:
            shown[key] = torch.tensor(summary.get(key, np.nan), dtype=torch.float64)
        return summary

    def _log_metrics(self, values: Mapping[str, Array], step: int | None = None) -> None:
        """Log the values of the update `step`, by default this one, unless the fit has ended."""
        step = self.recorder.updates if step is None else step
        if values and self.module.driver is self:
            self._send(values, self._update_callback_metrics(values, step), step)


def _warn_of_missing_class(draws: SeedDatasets) -> None:
    """Even a stratified sample lacks a class if the sample, or the class, has too few rows."""
    for name, label in {"train": "training", "val": "validation", "test": "test"}.items():
        targets = [samples[name].y for samples in draws.samples]
        if any(len(y) and not np.ptp(y) for y in targets):
            warn_once(
                f"Warning: the {label} sample holds only one of the two classes, so a constant "
                "classifier has no errors on it."
            )


def _watched_keys(callback: Any) -> list[str]:
    keys = (
        [callback.monitor]
        if isinstance(callback, Watcher) and isinstance(callback.monitor, str)
        else []
    )
    if isinstance(callback, ModelCheckpoint):
        keys += re.findall(r"\{(?!epoch\b|step\b)(.+?)[:}]", callback.filename or "")
    return keys
