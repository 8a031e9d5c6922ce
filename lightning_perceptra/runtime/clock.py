"""Makes a Trainer count updates and epochs, although each of its steps is a chunk of updates.

A Trainer step costs as much as a hundred fused updates. So a chunk ends only where the Trainer or
a callback has something to do, and the Trainer's epoch ends only where something acts on that.
This is the only file that touches the Trainer's private counters.
"""

import time
from collections.abc import Iterator
from typing import Any

from lightning_perceptra.errors import PerceptraError, check_count
from lightning_perceptra.lightning_api import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning_perceptra.runtime.protocols import Scheduled
from lightning_perceptra.runtime.refusals import overridden

CHUNK_SECONDS = 0.5
NEVER = 2**31 - 1
_BATCH_HOOKS = ("on_train_batch_start", "on_train_batch_end", "training_step")
_EPOCH_HOOKS = ("on_train_epoch_start", "on_train_epoch_end")
_VALIDATION_HOOKS = (
    *(f"on_validation_{p}{end}" for p in ("", "epoch_", "batch_") for end in ("start", "end")),
    "validation_step",
)


class ChunkScheduler:
    """When things are due in one fit. It is also the training loader, whose batches carry no data.

    Args:
        trainer: The Trainer, once its callbacks are set up.
        epoch: The updates in an epoch.
        own_loaders: Whether the data are the user's own loaders, which count in epochs.

    Attributes:
        last: The update at which the fit ends.
        updates: Those made so far.
    """

    def __init__(self, trainer: Any, epoch: int, own_loaders: bool) -> None:
        self._trainer, self.epoch, self.updates, self._longest = trainer, epoch, 0, 1
        steps = check_count("max_steps", trainer.max_steps, low=-1)
        epochs = -1 if trainer.fast_dev_run else trainer.max_epochs
        self.last = min(NEVER if steps < 0 else steps, NEVER if epochs < 0 else epochs * epoch)
        logs = check_count("log_every_n_steps", trainer.log_every_n_steps, low=0)
        self.log_period = logs if trainer.loggers else 0
        callbacks: list[Any] = trainer.callbacks
        self._scheduled = [callback for callback in callbacks if isinstance(callback, Scheduled)]
        unknown = [
            c for c in [*callbacks, trainer.lightning_module] if not isinstance(c, Scheduled)
        ]
        savers = [callback for callback in callbacks if isinstance(callback, ModelCheckpoint)]
        rates = [callback for callback in callbacks if isinstance(callback, LearningRateMonitor)]
        self._periods = {self.log_period, *(saver._every_n_train_steps for saver in savers)}
        self._periods |= {1 for owner in unknown if overridden(owner, _BATCH_HOOKS)}
        self._before_logs = bool(rates and self.log_period)  # they log ahead of the update

        # A run in updates validates once, at its end, unless something would act on more.
        self._by_epochs = own_loaders or epochs >= 0
        self.at_epoch_end = {c: self._epoch_period(c) for c in callbacks}
        self._epochs = {*self.at_epoch_end.values()}
        self._epochs |= {1 for owner in unknown if overridden(owner, _EPOCH_HOOKS)}
        self._epochs |= {1 for rate in rates if rate.logging_interval == "epoch"}
        interval = trainer.val_check_interval
        if interval == 0:
            raise PerceptraError("val_check_interval is 0: give updates, or a share of an epoch.")
        self.validates_on_request = interval != 1 or isinstance(interval, int)
        self.validates_on_request |= trainer.check_val_every_n_epoch not in (None, 1)
        self._by_epochs |= any(self.at_epoch_end.values()) or self.validates_on_request
        self._by_epochs |= any(overridden(o, _EPOCH_HOOKS + _VALIDATION_HOOKS) for o in unknown)
        self.validates = False

    def __len__(self) -> int:
        return NEVER  # with a length, Lightning does not fetch ahead

    def __iter__(self) -> Iterator[int]:
        while True:
            self._count(self.updates, self.updates + 1)
            # The hooks' `batch_idx`, which progress bars show, is that of the chunk's last update.
            self._trainer.fit_loop.epoch_loop.batch_progress.current.ready += self.next_count() - 1
            yield (before := self.updates)
            if self.updates == before:
                raise PerceptraError("A hook skipped the update, which a population cannot do.")

    def start(self, updates: int) -> None:
        """Set the counters for a population that has made `updates`."""
        self.updates = updates
        self._count(updates, updates + 1)
        if updates == self.last:  # so that the Trainer skips the training, however it was limited
            self._trainer.fit_loop.epoch_progress.current.processed = NEVER

    def show_epochs(self) -> None:
        """Tell progress bars the length of an epoch, if the Trainer is to see each one."""
        self._trainer.fit_loop.max_batches = self.epoch if 1 in self._epochs else float("inf")

    def next_count(self) -> int:
        """The length of the next chunk."""
        trainer, updates = self._trainer, self.updates
        periods = [*self._periods, *(epochs * self.epoch for epochs in self._epochs)]
        stops = [(updates // period + 1) * period for period in periods if period]
        stops += [callback.next_stop(updates) or NEVER for callback in self._scheduled]
        stops += [self._next_validation(updates), self.last, updates + self._longest]
        stops += [trainer.min_steps or 0, (trainer.min_epochs or 0) * self.epoch]
        if self._before_logs:
            stops.append(((updates + 1) // self.log_period + 1) * self.log_period - 1)
        return int(min(stop for stop in stops if stop > updates)) - updates

    def advance(self, count: int, seconds: float) -> None:
        """Put the Trainer inside the step that made the last of `count` more updates."""
        trainer, updates = self._trainer, self.updates + count
        pace = int(count * CHUNK_SECONDS / max(seconds, 1e-6))
        self.updates, self._longest = updates, max(1, min(pace, 32 * self._longest, 2**24))
        self._count(updates, updates)
        if trainer.val_check_batch is not None:  # else it goes by the time
            due = self._next_validation(updates - 1) == updates
            trainer.val_check_batch = 1 if due else 2 * NEVER
        ends = any(epochs and not updates % (epochs * self.epoch) for epochs in self._epochs)
        ends |= updates in (self.last, (trainer.min_epochs or 0) * self.epoch)
        trainer.fit_loop.epoch_loop.batch_progress.is_last_batch = ends

    def looks_now(self, callback: Any) -> bool:
        """Whether a callback that watches a key may read it at the end of this chunk."""
        if not isinstance(callback, ModelCheckpoint):
            return bool(overridden(callback, _BATCH_HOOKS))
        period = callback._every_n_train_steps
        return bool(period) and not self.updates % period

    def timed_savers(self) -> list[ModelCheckpoint]:
        """Those whose `train_time_interval` is up. They skip it under manual optimization."""
        due = []
        for saver in self._trainer.checkpoint_callbacks:
            if isinstance(saver, ModelCheckpoint) and saver._train_time_interval is not None:
                waited = time.monotonic() - (saver._last_time_checked or 0)
                late = waited >= saver._train_time_interval.total_seconds()
                due += [saver] if self._trainer.strategy.broadcast(late) else []
        return due

    def save(self, saver: ModelCheckpoint) -> None:
        saver._last_time_checked = time.monotonic()
        candidates = saver._monitor_candidates(self._trainer)
        saver._save_topk_checkpoint(self._trainer, candidates)
        saver._save_last_checkpoint(self._trainer, candidates)

    def _epoch_period(self, callback: Any) -> int:
        """Every how many epochs a stock callback acts at their end, or 0."""
        if isinstance(callback, EarlyStopping):
            return int(bool(callback._check_on_train_epoch_end))
        if not isinstance(callback, ModelCheckpoint):
            return 0
        trainer, period, at_end = (
            self._trainer,
            callback._every_n_epochs,
            callback._save_on_train_epoch_end,
        )
        if at_end is None:
            at_end = trainer.val_check_interval == 1 and trainer.check_val_every_n_epoch == 1
        keeps_only_latest = (
            callback.monitor is None and callback.save_top_k in (0, 1) and period == 1
        )
        return period if at_end and (self._by_epochs or not keeps_only_latest) else 0

    def _next_validation(self, updates: int) -> int:
        interval, every = (
            self._trainer.val_check_interval,
            self._trainer.check_val_every_n_epoch or 1,
        )
        if not self.validates or self._trainer.val_check_batch is None:
            return NEVER
        if isinstance(interval, int):
            return (updates // interval + 1) * interval
        if not self._by_epochs:
            return self.last
        stride = max(1, int(self.epoch * interval))
        start = (updates // self.epoch // every * every + every - 1) * self.epoch
        position = (max(updates - start, 0) // stride + 1) * stride
        later = start + position if position <= self.epoch else start + every * self.epoch + stride
        return int(min(later, self.last) if interval == 1 else later)

    def _count(self, made: int, current: int) -> None:
        """Set the counters to `made` updates, within the step that makes update `current`."""
        loop, epoch = self._trainer.fit_loop.epoch_loop, (current - 1) // self.epoch
        optimizer, batches = loop.manual_optimization.optim_step_progress, loop.batch_progress
        for steps in (optimizer.total, optimizer.current):
            steps.ready = steps.completed = made
        earlier = epoch * self.epoch if 1 in self._epochs else 0
        for counts, skipped in ((batches.total, 0), (batches.current, earlier)):
            counts.ready = counts.started = made - skipped
            counts.processed = counts.completed = current - 1 - skipped
        epochs = self._trainer.fit_loop.epoch_progress
        for counts in (epochs.total, epochs.current):
            counts.ready = counts.started = epoch + 1
            counts.processed = counts.completed = epoch
        set_log_step(self._trainer, current - 1)


def set_log_step(trainer: Any, step: int) -> None:
    """Set the step against which the Trainer logs what `LightningModule.log` is given."""
    trainer.fit_loop.epoch_loop._batches_that_stepped = step


def data_sources(trainer: Any) -> dict[str, Any]:
    """Where each of the Trainer's loops gets its loader, as `instance`."""
    loops = {"fit": trainer.fit_loop, "fit-validate": trainer.fit_loop.epoch_loop.val_loop}
    loops |= {stage: getattr(trainer, f"{stage}_loop") for stage in ("validate", "test", "predict")}
    return {stage: loop._data_source for stage, loop in loops.items()}
