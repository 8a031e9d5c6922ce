"""Training a study's populations, under one progress bar."""

import math
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from tqdm.auto import tqdm

from lightning_perceptra.callbacks.monitors import Monitor
from lightning_perceptra.io.presets import Config
from lightning_perceptra.lightning_api import Callback, Trainer
from lightning_perceptra.metrics.catalogue import STATIONARITY
from lightning_perceptra.metrics.classes import function_measurement
from lightning_perceptra.metrics.measurement import Measurement
from lightning_perceptra.networks.architecture import Architecture
from lightning_perceptra.provenance.recorder import DependencyRecorder
from lightning_perceptra.runtime import signals
from lightning_perceptra.runtime.ranks import Ranks
from lightning_perceptra.signatures import get_signature
from lightning_perceptra.studies.groups import NAMES_CODE, StudyGroup
from lightning_perceptra.studies.run_directory import RecordedRunDirectory
from lightning_perceptra.studies.store import StoredRun
from lightning_perceptra.training.config import RunConfig
from lightning_perceptra.training.devices import Work, goes_one_by_one
from lightning_perceptra.training.plan import pack
from lightning_perceptra.training.runner import Runner

QUIET: Config = {"logger": False, "enable_progress_bar": False}
_SHORT = 2e6  # microseconds, beside which a fit's set-up and files leave the cores idle too long


def progress_bar(name: str, total: float, show: bool) -> Any:
    return tqdm(
        desc=name,
        total=total,
        disable=not (show and total),
        bar_format="{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, about {remaining} left",
        smoothing=0.05,
        miniters=0,
        mininterval=0.2 if sys.stderr.isatty() else 10,
    )


class _Progress(Callback):
    """Moves the study's bar by `cost` over the run."""

    def __init__(self, bar: Any, cost: int) -> None:
        self._bar, self._cost, self._shown = bar, cost, 0

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        done = self._cost * trainer.global_step // pl_module.driver.clock.last
        with self._bar.get_lock():
            self._bar.update(done - self._shown)
        self._shown = done


class _Measures(Callback):
    """Records `stationarity`, and the study's own `functions` at the end."""

    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        self._functions = functions

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        results, each = pl_module.results(), pl_module.recorder.draws.each
        histories = cache(lambda: pl_module.history_table().groupby("member"))

        def measurement(function: Callable[..., Any]) -> Measurement:
            parameter = get_signature(function).parameters.get("history")

            def offered(member: int) -> dict[str, Any]:
                known = {"data": each[member % len(each)], "row": results.loc[member]}
                if parameter is not None and parameter.default is parameter.empty:
                    known["history"] = histories().get_group(member).set_index("step")
                return known

            name = getattr(function, "__name__", "measure")
            return function_measurement("measure", function, name, offered)

        own = list(map(measurement, self._functions))
        pl_module.recorder.record([STATIONARITY, *own])


class Populations:
    """Builds and fits the populations of one study, on the `hardware` that its trainer names."""

    def __init__(
        self,
        groups: Sequence[StudyGroup],
        measures: Sequence[Any],
        hardware: Config,
        recorder: DependencyRecorder,
    ) -> None:
        self._groups, self._measures = {group.key: group for group in groups}, measures
        self._hardware, self._recorder = hardware | QUIET, recorder

    def dry_run(self, run: StoredRun) -> pd.DataFrame:
        """The results of one update with one seed, which meets most errors that `run` would."""
        config = self._config(replace(run, seeds=run.seeds[:1]))
        monitors = [callback for callback in config.callbacks() if isinstance(callback, Monitor)]
        alone = {"accelerator": self._hardware.get("accelerator", "auto"), "devices": 1}
        trainer = config.trainer | QUIET | alone | {"callbacks": monitors}
        trainer |= {"max_steps": 1} if {"max_steps", "max_epochs"} & {*config.trainer} else {}
        runner = Runner(replace(config, trainer=trainer), callbacks=[_Measures(self._measures)])
        runner.run()
        return runner.module.results()

    def cost(self, run: StoredRun) -> int:
        """Roughly the microseconds that the run takes on one core."""
        total = 0.0
        for group in map(self._groups.__getitem__, run.keys):
            model, facts, n = group.shared.model["init_args"], group.columns, group.columns["n"]
            shape = Architecture(facts["dim"], model.get("width", 200), model.get("depth", 1))
            batch = min(group.shared.data["init_args"].get("batch_size") or n, n)
            updates = facts.get("max_steps", facts.get("max_epochs", 0) * n / batch)
            slow = goes_one_by_one(group.settings.get("optimizer", "adam"))
            work = Work(shape, 1, slow, batch, n, updates, model.get("precision") != "float32")
            total += 1e6 * updates * work.on_cpu(1)
        return math.ceil(total * len(run.seeds))  # whole, so that the bar's sum is exact

    def train(
        self, runs: Sequence[StoredRun], folder: Path, bar: Any, ranks: Ranks, on_gpu: bool
    ) -> None:
        """Fit or resume each run. Those too small or too short to fill the CPU share it."""

        def fit(run: StoredRun) -> None:
            if signum := signals.deliver(ranks):
                raise signals.Interrupted(signum)
            config = self._config(run)
            saver = RecordedRunDirectory(
                folder / "runs" / run.folder, config.text(), self._recorder
            )
            callbacks = [_Measures(self._measures), _Progress(bar, self.cost(run))]
            config = replace(config, trainer=config.trainer | self._hardware)
            Runner(config, saver, False, callbacks).run(ranks.on_first(lambda: saver.checkpoint))

        def shares_cpu(run: StoredRun) -> bool:
            if len(run.members) >= threads and self.cost(run) > _SHORT * threads:
                return False
            return self._is_built_in(run) and not (on_gpu and self._takes_card(run))

        threads = torch.get_num_threads() if ranks.size == 1 else 1
        small = list(filter(shares_cpu, runs)) if threads > 1 and len(runs) > 1 else []
        for run in (run for run in runs if run not in small):
            with self._recorder.record():
                fit(run)
        with signals.held(), ThreadPoolExecutor(threads) as pool:
            try:
                list(pool.map(fit, small))
            except BaseException:
                signals.request_stop()  # after an error, the others stop too
                raise

    def _takes_card(self, run: StoredRun) -> bool:
        config = self._config(run)
        runner = Runner(replace(config, trainer=config.trainer | self._hardware))
        return runner.trainer.strategy.root_device.type != "cpu"

    def _is_built_in(self, run: StoredRun) -> bool:
        """Whether the run calls none of the user's code, which may not be safe in threads."""
        config = self._config(run)
        sections = [config.model, config.data, config.trainer]
        ours = all(m.__module__.startswith("lightning_perceptra.") for m in self._measures)
        return ours and bool(config.plugins.objects(sections, NAMES_CODE) == sections)

    def _config(self, run: StoredRun) -> RunConfig:
        return pack([self._groups[key] for key in run.keys], run.names, run.seeds)
