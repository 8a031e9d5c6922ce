"""The callback that joins a population to a Trainer, for one stage."""

import signal
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np
import torch

from lightning_perceptra.arrays import Array
from lightning_perceptra.data.base import SampleData, SampleDataset
from lightning_perceptra.data.loaders import read_loader
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.data_summary import Sample
from lightning_perceptra.lightning_api import Callback, TorchCheckpointIO
from lightning_perceptra.modules.components import DrivenModule
from lightning_perceptra.runtime import clock, refusals, stock
from lightning_perceptra.runtime.checkpoint_io import AtomicCheckpointIO
from lightning_perceptra.runtime.protocols import MemberLogger
from lightning_perceptra.runtime.quiet import ignore_advice
from lightning_perceptra.runtime.ranks import Ranks
from lightning_perceptra.runtime.summaries import curves


class SingleBatchLoader:
    """A loader with one batch, which no sampler pads or splits between ranks."""

    def __init__(self, sample: Callable[[], Sample]) -> None:
        self._sample = sample

    @cached_property
    def _batch(self) -> tuple[torch.Tensor, torch.Tensor]:
        x, y = self._sample()
        y = y if y.dtype.kind == "f" else np.full(len(y), np.nan)  # a tensor holds no text
        return torch.tensor(np.ascontiguousarray(x)), torch.tensor(y)[:, None]

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Any:
        return iter([self._batch])


class StageCallback(Callback):
    """A module adds it last, so that it sees the weights as the other callbacks have left them.

    It is made before the Trainer checks its settings, starts its ranks or opens its loggers.
    """

    def __init__(self, module: DrivenModule) -> None:
        self.module, self.trainer = module, module.trainer
        components, self.ranks = module.components, Ranks()
        self.population, self.plugins = components.population, components.plugins
        self.state, self.recorder = components.state, components.recorder
        self._cleanup, self._sigint = ExitStack(), signal.getsignal(signal.SIGINT)
        self._worst_values: dict[str, float] = {}  # of a diverged member, where a callback says
        trainer: Any = self.trainer
        doubles = ("64-true",) if self.state.dtype == torch.float64 else ()
        refusals.check_trainer(trainer, ("32-true", *doubles))
        refusals.check_module(module)
        ignore_advice()
        stock.keep_csv_rows(trainer)
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            trainer.strategy.checkpoint_io = AtomicCheckpointIO()

    def prepare(self) -> None:
        """Called by the module's `setup`, which is before a checkpoint is loaded."""
        self.ranks = Ranks(self.trainer.global_rank, self.trainer.world_size)

    def checkpoint(self) -> dict[str, Any]:
        return self.module.population_checkpoint()

    def teardown(self, *_: Any, **__: Any) -> None:
        self._leave()
        self._cleanup.close()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._leave()
        trainer._signal_connector.teardown()  # now, or it would put back the handlers that we end
        ignored = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
        if ignored and self._sigint not in (None, signal.SIG_IGN):
            signal.signal(signal.SIGINT, self._sigint)  # Lightning leaves it ignored
        self._cleanup.__exit__(type(exception), exception, exception.__traceback__)

    def _leave(self) -> None:
        trainer: Any = self.trainer
        trainer.callbacks = [callback for callback in trainer.callbacks if callback is not self]
        self.module.driver, self.recorder.ranks = None, Ranks()

    def _own_data(self, source: Any, hooks: Iterable[str]) -> SampleData | None:
        """The DataModule behind a loader's `source`, if its samples are what the loader gives."""
        data = source.instance
        return (
            data if isinstance(data, SampleData) and not refusals.overridden(data, hooks) else None
        )

    def _summarize(self, values: Mapping[str, Array], step: int) -> dict[str, float]:
        groups = [group.name for group in self.population.groups]
        return curves(values, self.recorder.stopped_at(step), groups, self._worst_values)

    def _send(self, values: Mapping[str, Array], summary: dict[str, float], step: int) -> None:
        if self.trainer.is_global_zero:
            for logger in self.trainer.loggers:
                if isinstance(logger, MemberLogger):
                    logger.log_members(self.module, values, self.recorder.stopped_at(step), step)
                else:
                    logger.log_metrics(summary, step=step)


class EvaluationCallback(StageCallback):
    """Validates, tests or predicts. The history stays as it is."""

    def prepare(self) -> None:
        super().prepare()
        self._stage = str(self.trainer.state.fn.value)  # type: ignore[union-attr]
        source = clock.data_sources(self.trainer)[self._stage]
        self._data = self._own_data(source, [source.name])
        self._loader = None if self._data else source.dataloader()

        known = isinstance(getattr(self._loader, "dataset", None), SampleDataset)
        self._whole = self._data or known or self._stage != "predict"
        if self._whole:  # else the batches come as they are, and ranks may have different ones
            source.instance = SingleBatchLoader(lambda: self.samples[0])

    @cached_property
    def samples(self) -> list[Sample]:
        """One for all members, or one for each seed.

        They are chosen late, as a checkpoint may have to tell the population's inputs first.
        """
        if self._data is None:
            return [read_loader(self._loader)]
        samples = self._data.select_samples(self._stage, self.module.training_data)
        if not len(samples[0].y):
            raise PerceptraError(
                f"The data have no sample to {self._stage} on: set n_val and n_test, or for a "
                "Table, validation and holdout."
            )
        return samples

    def predict(self, x: Any) -> torch.Tensor:
        """Every member's outputs. Ranks that have the same inputs share out the members."""
        module, ranks, count = self.module, self.ranks, len(self.population)
        if ranks.size == 1 or not self._whole or refusals.overridden(module, ["forward"]):
            return module.forward(x)
        shares = ranks.together(lambda: module.outputs(x, np.array(ranks.own(count), int)))
        outputs = np.empty((count, shares[0].shape[1]))
        for rank, share in enumerate(shares):
            outputs[rank :: ranks.size] = share
        return torch.from_numpy(outputs).to(x.device)

    def evaluate(self, name: str) -> None:
        self.module.evaluation = self.recorder.scores(self.samples, name, self.ranks)
        summary = self._summarize(self.module.evaluation, step := self.state.progress.updates)
        clock.set_log_step(self.trainer, step)
        for key in self.module.evaluation:  # the Trainer returns only what it logs itself
            median = torch.tensor(summary.pop(key, np.nan), dtype=torch.float64)
            self.module.log(key, median, batch_size=1)
        self._send(self.module.evaluation, summary, step)
