"""The W&B logger for populations."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

from lightning_perceptra.arrays import Array
from lightning_perceptra.callbacks.figures import RunFigures
from lightning_perceptra.callbacks.run_folder import RunFolder
from lightning_perceptra.configured import short_repr
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.lightning_api import ModelCheckpoint, WandbLogger, rank_zero_experiment
from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.modules.fit import FitCallback
from lightning_perceptra.runtime.summaries import curves
from lightning_perceptra.tracking import runs as wandb_runs
from lightning_perceptra.tracking.client import Client
from lightning_perceptra.tracking.contents import Contents, build_population_contents
from lightning_perceptra.tracking.data_settings import parse_data_settings
from lightning_perceptra.tracking.privacy import trace_new_module
from lightning_perceptra.tracking.provenance import Provenance, ProvenanceCallback
from lightning_perceptra.tracking.runs import Destination

_T = TypeVar("_T")
_used_trials: set[str | None] = set()


class PopulationLogger(WandbLogger):
    """Logs each `fit` to W&B as one run: curves by group, the table of members, and figures.

    It is online if you have logged in and offline if not. A failure of W&B is one warning.

    Args:
        project: By default WANDB_PROJECT, or lightning-perceptra.
        entity: The team or user.
        name: The run's name. By default that of the run folder.
        group: W&B's group.
        runs: population is one run. group or member also writes a run for each at the end.
        log_model: Upload the checkpoints as an artifact at the end. They are sent whole,
            with column names, class labels, means and scales, even without `log_data`.
        save_dir: Where the folder `wandb` goes if there is no `RunFolder`. By default the
            Trainer's `default_root_dir`.
        log_data: Also upload what tells of your own data: figures of its rows, its path, and its
            columns' names, means and scales.
    """

    name = version = ""  # the subfolders of a stock ModelCheckpoint

    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        name: str | None = None,
        group: str | None = None,
        runs: str = "population",
        log_model: bool = False,
        save_dir: str | None = None,
        log_data: bool = False,
    ) -> None:
        with suppress(ModuleNotFoundError):  # that is a warning when the fit begins
            super().__init__()
        self._save_dir, self._log_model = save_dir, False  # the stock upload names paths
        self._to = Destination("", project, entity, group, name, runs, log_model, log_data)
        self._options = {k: v for k, v in vars(self._to).items() if k not in ("id", "history")}
        self._client: Client | None = None
        self._early = _EarlyCalls([])

    def __repr__(self) -> str:
        return short_repr(self, self._options | {"save_dir": self._save_dir})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_client": None}  # the stock one opens a run

    @property
    @rank_zero_experiment
    def experiment(self) -> Any:
        """The W&B run. It opens once the fit is accepted, and earlier calls are made then."""
        return (self._client and self._client.run) or self._early

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The config comes from the module, which knows each member's settings."""

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """Open the run. The Trainer calls this after `on_fit_start`, where a fit is refused."""
        if not isinstance(model, PopulationModule):
            raise PerceptraError("PopulationLogger logs population modules only: use WandbLogger.")
        if not self._client and model.trainer.state.fn == "fit":
            self._to.check(len(model.population.groups), len(model.population))  # on every rank
            if model.trainer.is_global_zero:
                self._open(model)

    def log_members(
        self, module: PopulationModule, values: Mapping[str, Array], diverged: Any, step: int
    ) -> None:
        """Log the named arrays [members] that were measured after `step` updates."""
        self.log_graph(module)
        if self._client:
            self._client.log(step, curves(values, diverged, self._groups))
            self._report(self._client)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """What callbacks log. Lightning's `step` counts otherwise, so the update number is used."""
        if self._client:
            row = {self._redact_key(k): value for k, value in metrics.items() if k != "epoch"}
            with self._client.guard():
                self._client.log(self._module.progress.updates, row)

    def finalize(self, status: str) -> None:
        """End the run. A SLURM requeue says "finished" and trains on, so that ends nothing."""
        self._early = _EarlyCalls([])
        if status != "finished" and (client := self._client):
            self._client = None
            with closing(client), client.guard():
                if client.mode != "disabled":
                    wandb_runs.finish_run(client, self._to, self._contents(client, status))
            self._report(client)
            del self._module

    def _open(self, module: PopulationModule) -> None:
        self._module, self._reported = module, False
        fit = module.driver
        assert isinstance(fit, FitCallback)
        self._last = fit.clock.last
        self._saved = saved = next(iter(self._callbacks(RunFolder)), None)
        folder = saved.path if saved else Path(self._save_dir or module.trainer.default_root_dir)
        # A sweep's trial is the first run that its process opens.
        trial = os.environ.get("WANDB_RUN_ID") if "WANDB_SWEEP_ID" in os.environ else None
        if trial in _used_trials or getattr(sys.modules.get("wandb"), "run", None):
            trial = None
        _used_trials.add(trial)
        start, name = module.progress.updates, folder.resolve().name if saved else "fit"
        before = Destination.of(folder) if saved and start else Destination()
        self._to = before.filled(name, self._options | {"id": trial})
        self._client = client = Client(folder)
        self._groups, self._renamed_groups = ["all"], dict[str, str]()
        with client.guard():
            self._provenance = self._find_provenance()
            contents = self._contents(client, "running")
            self._to = self._to.redact_name(contents.public_name)
            self._renamed_groups = contents.renamed_groups
            self._groups = list(contents.members["group"].unique())
            wandb_runs.open_run(client, self._to, contents, trial=bool(trial), stop=fit.stop)
            if saved and client.mode != "disabled":
                self._to.remember(folder)
            client.call(lambda: [call(client.run) for call in self._early.calls if client.run])

    def _find_provenance(self) -> Provenance | None:
        """Return the record from the sweep that runs this fit, or from the run directory."""
        if carriers := self._callbacks(ProvenanceCallback):
            return carriers[0].provenance
        if self._module.progress.updates:
            return Provenance.load(self._saved.path) if self._saved else None
        provenance = trace_new_module(self._module)
        if provenance and self._saved:
            provenance.save(self._saved.path)
        return provenance

    def _redact_key(self, key: str) -> str:
        """Replace private group names in a callback's key, such as `lr-Rates/GROUP`."""
        names = sorted((name for name in self._renamed_groups if name in key), key=len)
        if not names:
            return key
        pattern = rf"(?<![^\W_])({'|'.join(map(re.escape, reversed(names)))})(?![^\W_])"
        return re.sub(pattern, lambda match: self._renamed_groups[match[0]], key)

    def _contents(self, client: Client, status: str) -> Contents:
        module, saved, figures = self._module, self._saved, None
        facts = parse_data_settings(saved.config if saved else None) | module.data.describe()
        if status == "success":
            if not (drawn := next(iter(self._callbacks(RunFigures)), None)):
                drawn = RunFigures(client.folder / "wandb" / "figures" / self._to.id)
                drawn.draw(module)
            figures = drawn.files
        contents = build_population_contents(
            module, facts, self._provenance, figures, self._to.log_data
        )
        contents.config["max_steps"] = self._last
        if contents.finished and self._to.log_model:
            savers = self._callbacks(ModelCheckpoint)
            paths: list[Any] = [p for s in savers for p in (s.last_model_path, s.best_model_path)]
            if files := {Path(p).name: Path(p) for p in [*paths, saved and saved.checkpoint] if p}:
                contents.artifacts["model"] = files
            else:
                client.error = "log_model found no checkpoint: add RunFolder or ModelCheckpoint"
        return contents

    def _callbacks(self, kind: type[_T]) -> list[_T]:
        callbacks = self._module.trainer.callbacks  # type: ignore[attr-defined]
        return [callback for callback in callbacks if isinstance(callback, kind)]

    def _report(self, client: Client) -> None:
        """Print one line a fit: the first failure, or at the end where the run is."""
        if (client.error or not self._client) and not self._reported and client.mode != "disabled":
            print(wandb_runs.outcome(client, bool(self._saved)), file=sys.stderr)
            self._reported = True


@dataclass
class _EarlyCalls:
    """Stands for a run that is not open yet, or for its attribute at `_path`."""

    calls: list[Callable[[Any], object]]
    _path: tuple[str, ...] = ()

    def __getattr__(self, name: str) -> "_EarlyCalls":
        if name.startswith("_"):
            raise AttributeError(name)
        return _EarlyCalls(self.calls, (*self._path, name))

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        self.calls.append(lambda run: reduce(getattr, self._path, run)(*args, **kwargs))

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})
