"""The one place that builds a Trainer."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning_perceptra.callbacks.figures import RunFigures
from lightning_perceptra.callbacks.monitors import with_default_monitors
from lightning_perceptra.callbacks.progress import UpdateBar
from lightning_perceptra.callbacks.run_folder import RunFolder
from lightning_perceptra.errors import PerceptraError, check_count
from lightning_perceptra.io.presets import Config
from lightning_perceptra.lightning_api import (
    Callback,
    Checkpoint,
    ClusterEnvironment,
    LearningRateMonitor,
    LightningDataModule,
    LightningEnvironment,
    MisconfigurationException,
    ProgressBar,
    Trainer,
)
from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.runtime.launchers import check_launcher, detect_launcher
from lightning_perceptra.runtime.quiet import quiet
from lightning_perceptra.runtime.ranks import Ranks
from lightning_perceptra.runtime.refusals import check_strategy
from lightning_perceptra.tracking.logger import PopulationLogger
from lightning_perceptra.training.config import RunConfig
from lightning_perceptra.training.devices import (
    choose_common_accelerator,
    faster_accelerator,
    is_one_process,
    requests_one_device,
)

DEFAULTS: Config = {
    "log_every_n_steps": 0,  # the monitors have their own cadence
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    "accelerator": "auto",
}


def build_trainer(settings: Config, callbacks: Sequence[Callback] = ()) -> Trainer:
    """A Trainer with `settings` over this package's defaults. It saves only if asked to."""
    settings, chosen = DEFAULTS | settings, list(callbacks)

    def has(kind: type) -> bool:
        return any(isinstance(callback, kind) for callback in chosen)

    if settings.get("enable_progress_bar") is not False and not has(ProgressBar):
        chosen.append(UpdateBar())
    settings |= {"callbacks": chosen, "enable_progress_bar": has(ProgressBar)}
    settings["enable_checkpointing"] = has(Checkpoint) or bool(settings.get("enable_checkpointing"))
    if settings.get("logger") in (None, True):
        settings["logger"] = PopulationLogger()
    if has(LearningRateMonitor):
        settings["log_every_n_steps"] = settings["log_every_n_steps"] or 50
    if settings["accelerator"] == "auto":
        settings["accelerator"] = choose_common_accelerator(settings)
    settings |= _get_rank_settings(settings)
    try:
        trainer = Trainer(**settings)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise PerceptraError(f"The trainer's settings are refused: {error}") from error
    check_strategy(trainer)  # here, and not in the processes that ddp_spawn would start
    check_launcher(trainer)
    return trainer


def _get_rank_settings(settings: Config) -> Config:
    """The `devices`, `num_nodes` and `plugins` that `settings` leave to the environment."""
    launcher, changes = detect_launcher(), dict[str, object]()
    if is_one_process(settings):  # Lightning would take every GPU
        changes["devices"] = 1
    elif launcher is not None:
        if settings.get("devices", "auto") in ("auto", -1, "-1"):
            changes["devices"] = launcher.processes_per_node
        if settings.get("num_nodes", 1) == 1 and not requests_one_device(settings):
            changes["num_nodes"] = launcher.node_count

    plugins = settings.get("plugins") or []
    plugins = list(plugins) if isinstance(plugins, list | tuple) else [plugins]
    strategy_environment = getattr(settings.get("strategy"), "cluster_environment", None)
    if any(isinstance(item, ClusterEnvironment) for item in (*plugins, strategy_environment)):
        return changes
    # Lightning infers srun from the task count and the job's name, which prove nothing. For one
    # process its guess is harmless if it accepts the variables, and it provides the requeue.
    can_requeue = "SLURM_NTASKS_PER_NODE" in os.environ or os.environ.get("SLURM_NTASKS") == "1"
    if launcher is not None:
        changes["plugins"] = [*plugins, launcher.build_environment()]
    elif "SLURM_NTASKS" in os.environ and not (is_one_process(settings) and can_requeue):
        changes["plugins"] = [*plugins, LightningEnvironment()]
    return changes


def start_ranks(trainer: Trainer) -> Ranks:
    """Start the Trainer's other processes, if it has any, ahead of its first fit."""
    if trainer.world_size > 1 and trainer.strategy.launcher is not None:
        trainer.strategy.launcher.launch(trainer.strategy.setup_environment, trainer=trainer)
    return Ranks(trainer.global_rank, trainer.world_size)


class Runner:
    """The module, the data and the Trainer of one population.

    Args:
        config: The run.
        folder: Keeps it on disk. A used one is resumed.
        figures: Whether a fit also saves its figures there.
        callbacks: Beyond the config's.
        stage: fit, validate, test or predict.
    """

    def __init__(
        self,
        config: RunConfig,
        folder: RunFolder | None = None,
        figures: bool = True,
        callbacks: Sequence[Callback] = (),
        stage: str = "fit",
    ) -> None:
        self.module: PopulationModule = config.build("model")
        self.data, self._folder, self._stage = config.build("data"), folder, stage
        settings = {k: config.build("", v) for k, v in config.trainer.items() if k != "callbacks"}
        chosen = [*config.callbacks(), *callbacks]
        if stage == "fit":
            if all(settings.get(k) in (None, -1) for k in ("max_steps", "max_epochs", "max_time")):
                raise PerceptraError("The run has no end: set trainer.max_steps or max_epochs.")
            for name in ("max_steps", "max_epochs", "val_check_interval"):
                if isinstance(value := settings.get(name), int | float) and not -1 <= value <= 1:
                    settings[name] = check_count(name, value, low=0)
            chosen = with_default_monitors(chosen)
            chosen += [] if folder is None else [folder, *[RunFigures(folder.path)] * figures]
        if folder is not None:
            settings["default_root_dir"] = settings.get("default_root_dir") or folder.path
        if settings.get("accelerator", "auto") == "auto":
            fits = stage == "fit"
            settings["accelerator"] = faster_accelerator(self.module, self.data, settings, fits)
        with quiet():
            self.trainer = build_trainer(settings, chosen)

    def __getstate__(self) -> dict[str, object]:
        """A copy has the module and the data. The Trainer holds locks, loggers and ranks."""
        return {"module": self.module, "data": self.data, "_stage": self._stage}

    def run(self, checkpoint: str | Path | None = None) -> Any:
        """Run the stage from `checkpoint`, or else the folder's, and return its result."""
        if not hasattr(self, "trainer"):
            raise PerceptraError(
                f"A copied or unpickled run has no Trainer to {self._stage} with: pass its module "
                "to a new Trainer."
            )
        checkpoint = checkpoint or (self._folder.checkpoint if self._folder else None)
        data = {"datamodule": self.data} if isinstance(self.data, LightningDataModule) else {}
        options = {"verbose": False} if self._stage in ("validate", "test") else {}
        try:
            with quiet():
                stage = getattr(self.trainer, self._stage)
                return stage(
                    self.module, None if data else self.data, ckpt_path=checkpoint, **data | options
                )
        except SystemExit as stop:
            if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning turns it into an exit
                raise stop.__context__ from None
            raise
        except (MisconfigurationException, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not str(error).startswith("Early stopping"):
                raise
            raise PerceptraError(str(error)) from error
