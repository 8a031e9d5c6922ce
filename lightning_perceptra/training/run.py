"""Fitting a run's config, as one population or several, and what comes of it."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lightning_perceptra.arrays import Array
from lightning_perceptra.callbacks.figures import (
    animation,
    only_warning,
    run_figures,
    sweep_figures,
)
from lightning_perceptra.callbacks.run_folder import RunFolder
from lightning_perceptra.callbacks.summary import summarize
from lightning_perceptra.data.base import SampleData
from lightning_perceptra.engine.members import PER_MEMBER
from lightning_perceptra.errors import PerceptraError, check_choice, check_count
from lightning_perceptra.io.files import write_text
from lightning_perceptra.io.folders import lock_study
from lightning_perceptra.lightning_api import Checkpoint
from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.modules.snapshots import Trajectory
from lightning_perceptra.modules.sweeps import group_name
from lightning_perceptra.provenance.hashing import hash_data
from lightning_perceptra.runtime.ranks import Ranks
from lightning_perceptra.theory.deep import DeepNetwork
from lightning_perceptra.tracking.privacy import trace_new_module
from lightning_perceptra.tracking.provenance import ProvenanceCallback
from lightning_perceptra.training import plan
from lightning_perceptra.training.config import RunConfig
from lightning_perceptra.training.export import best_member, export_member
from lightning_perceptra.training.figures import Figures
from lightning_perceptra.training.runner import Runner, start_ranks

if TYPE_CHECKING:
    from lightning_perceptra.plots.neurons import Animation

_NAME = "sweep"
_NO_CHECKPOINT = "The grid makes several populations, which cannot share a checkpoint: use `out`."


class Run:
    """Trained networks, and one table of them all.

    A grid over a size, the data or the Trainer makes several populations. Member i is row i of
    `results` either way.

    Attributes:
        modules: The populations that have begun, by name.
    """

    def __init__(
        self,
        config: RunConfig,
        out: Path | None = None,
        text: str | None = None,
        save_every: float = 30.0,
    ) -> None:
        """Build every population now, so that a bad setting is refused before any trains."""
        self._out, self._text, self.modules = out, text, dict[str, PopulationModule]()
        self._groups: list[
            tuple[plan.GroupConfig, str, int]
        ] = []  # with their first members' places
        swept = {key for point in config.points() for key in point.changes}
        if not ((mixed := _mixes_biases(config)) or any(map(_is_shared, swept))):
            folder = RunFolder(out, save_every, text) if out else None
            self.runners = {"": (runner := Runner(config, folder))}
            if folder and not folder.checkpoint and (record := trace_new_module(runner.module)):
                runner.trainer.callbacks.append(ProvenanceCallback(record, out))  # type: ignore[attr-defined]
            return
        if any(isinstance(callback, Checkpoint) for callback in config.callbacks()):
            raise PerceptraError(_NO_CHECKPOINT)
        packs: dict[str, list[plan.GroupConfig]] = {}
        for group in plan.plan(config):
            own = {k: v for k, v in group.columns.items() if _is_shared(k) and k != "variant"}
            if mixed and group.settings.get("bias") == "none":
                own["bias"] = "none"
            name = re.sub(r"[^\w.=+-]+", "_", group_name(own))[:80]
            others = packs.setdefault(name := f"{name}-{hash_data([own, group.seeds])[:6]}", [])
            self._groups.append((group, name, len(others) * len(group.seeds)))
            others.append(group)
        self.runners = {}
        for name, groups in packs.items():
            group_names = [group.name for group in groups]
            run = plan.pack(groups, group_names, groups[0].seeds)
            directory = out / "runs" / name if out else None
            folder = RunFolder(directory, save_every, run.text()) if directory else None
            assert run.provenance is not None
            carrier = ProvenanceCallback(run.provenance.select_groups(group_names), directory)
            self.runners[name] = Runner(run, folder, callbacks=[carrier])

    def fit(self, checkpoint: str | None = None) -> None:
        """Train each population, or what its folder lacks of it."""
        if checkpoint and self._groups:
            raise PerceptraError(_NO_CHECKPOINT)
        out, ranks = self._out if self._groups else None, Ranks()
        with ExitStack() as stack:
            if out is not None:  # it becomes a study folder with no claims
                ranks = start_ranks(next(iter(self.runners.values())).trainer)
                ranks.on_first(lambda: self._take(out, stack))
            for name, runner in self.runners.items():
                self.modules[name] = runner.module
                runner.run(checkpoint)
            if out is not None:
                ranks.on_first(lambda: self._save(out))

    @property
    def results(self) -> pd.DataFrame:
        """A row per member: its settings, its status and its final measurements."""
        return self._tables[0]

    @property
    def history(self) -> pd.DataFrame:
        """A row per member at each update where it was measured."""
        return self._tables[1]

    @property
    def module(self) -> PopulationModule:
        """The population, if there is only one."""
        if len(self.modules) > 1:
            raise PerceptraError("The grid made several populations: pick one of run.modules.")
        return next(iter(self.modules.values()))

    @property
    def data(self) -> SampleData:
        """Its data."""
        return self.module.data

    @property
    def networks(self) -> DeepNetwork | list[DeepNetwork]:
        """All members as float64 arrays. `networks[i]` is row i of `results`, and is callable."""
        if len(self.modules) == 1:
            return self.module.networks()
        return [self.modules[name].networks(index) for name, index in self._places]

    def member(self, index: int) -> Any:
        """One member as a plain PyTorch module."""
        module, own = self._home(index)
        return module.member(own)

    def best(self, by: str = "val_loss") -> int:
        """The number of the member with the least val_loss, or val_error_rate."""
        return best_member(self.results, self.modules.values(), by)

    def export(
        self, path: str | Path | None = None, by: str | None = None, member: int | None = None
    ) -> Any:
        """The best member as plain float64 PyTorch layers that take raw inputs.

        Args:
            path: A new file for its state_dict.
            by: As for `best`.
            member: Export this one instead.
        """
        if member is None:
            member = self.best(by or "val_loss")
        elif by is not None:
            raise PerceptraError("by and member each pick the member: keep one.")
        return export_member(*self._home(member), path)

    def snapshots(self, index: int) -> Trajectory:
        """One member's `steps` and `networks` at the updates that a `SnapshotMonitor` kept."""
        module, own = self._home(index)
        return module.snapshots(own)

    def animate(self, index: int = 0) -> "Animation":
        """A film of one member's snapshots, for one or two inputs. It has `save(path)`."""
        return animation(*self._home(index))

    def predict(self, x: Any) -> Array:
        """Every member's outputs [members, n], which are NaN if it diverged.

        Args:
            x: Inputs [n, d] or [n] as in the training data; or a DataFrame or a file that has the
                training data's columns, in any order and among others.
        """
        outputs = {name: module(x).cpu().numpy() for name, module in self.modules.items()}
        return np.array([outputs[name][index] for name, index in self._places])

    def lazy_predictions(self, x: Any) -> Array:
        """The same for each member's first tangent kernel. It needs a `TangentKernelMonitor`."""
        outputs = {name: module.lazy_predictions(x) for name, module in self.modules.items()}
        return np.array([outputs[name][index] for name, index in self._places])

    def plot(self, *names: str, metrics: Sequence[str] | None = None) -> Figures:
        """All figures that apply, or those named.

        With several samples, each has its own figures of the networks, such as "fit n=20".

        Args:
            *names: Of fit, slopes, boundary, contours, radial, sawtooth, paths and history; and
                for a numeric grid, sweep, and with two such axes, map.
            metrics: The columns for history, sweep and map. By default the main ones and your own.
        """
        measured = self.results.loc[:, "step":].select_dtypes("number").dropna(axis=1, how="all")
        metrics = [metrics] if isinstance(metrics, str) else metrics
        for name in metrics or ():
            check_choice("metric", name, measured.columns)
        figures = Figures(sweep_figures(self.results, self._labels(), metrics))
        if not names or {*names} - figures.keys():
            figures = Figures(self._sample_figures(metrics) | figures)
        for name in names:
            check_choice(
                "figure", name, dict.fromkeys([*(n.split()[0] for n in figures), *figures])
            )
        return Figures(
            {n: f for n, f in figures.items() if not names or {n, n.split()[0]} & {*names}}
        )

    def _sample_figures(self, metrics: Sequence[str] | None) -> dict[str, Any]:
        samples = {name: str(module.state.summary) for name, module in self.modules.items()}
        by_sample = self.results.groupby([samples[name] for name, _ in self._places], sort=False)
        figures, axes = dict[str, Any](), plan.factors([group for group, *_ in self._groups])
        for _, rows in by_sample:
            common = {axis: rows[axis].iloc[0] for axis in axes if rows[axis].nunique() == 1}
            suffix = f" {group_name(common)}" if by_sample.ngroups > 1 else ""
            history = self.history[self.history["member"].isin(rows["member"])]
            drawn = run_figures(list(map(self._home, rows["member"])), rows, history, metrics)
            figures |= {name + suffix: figure for name, figure in drawn.items()}
        return figures

    def _labels(self) -> list[dict[str, Any]]:
        begun = [group for group, name, _ in self._groups if name in self.modules]
        return [group.labels for group in begun for _ in group.seeds] or self.module.labels()

    def _home(self, index: int) -> tuple[PopulationModule, int]:
        count = len(self._places)
        name, own = self._places[check_count("member", index, -count, count - 1)]
        return self.modules[name], own

    def _save(self, out: Path) -> None:
        plan.save_tables(out, [g for g, *_ in self._groups], self._tables, {"name": _NAME}, {})
        with only_warning():
            Figures(sweep_figures(self.results, self._labels())).save(out, ("png",))

    def __getstate__(self) -> dict[str, object]:
        """A copy goes without the Trainer's settings, which hold the callbacks."""
        groups = [
            (replace(group, shared=replace(group.shared, trainer={})), name, first_index)
            for group, name, first_index in self._groups
        ]
        return vars(self) | {"_groups": groups}

    def __repr__(self) -> str:
        members, updates = len(self.results), max(m.progress.updates for m in self.modules.values())
        head = f"{members:,} member{'s' * (members > 1)} after {updates:,} updates"
        return f"{head}\n{summarize(self.results)}"

    def _take(self, out: Path, stack: ExitStack) -> None:
        stack.callback(lock_study(out, _NAME).release)
        if self._text:
            write_text(out / "config.yaml", self._text)

    @cached_property
    def _places(self) -> list[tuple[str, int]]:
        """Each member's population, and its number there."""
        if not self._groups:
            return [("", index) for index in range(len(self.module.population))]
        begun = [place for place in self._groups if place[1] in self.modules]
        return [(name, first + k) for group, name, first in begun for k in range(len(group.seeds))]

    @cached_property
    def _tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        tables = {name: (m.results(), m.history_table()) for name, m in self.modules.items()}
        begun = [group for group, name, _ in self._groups if name in tables]
        return plan.join(begun, self._places, tables) if begun else tables[""]


def _mixes_biases(config: RunConfig) -> bool:
    """Whether some members have hidden biases and others have none."""
    usual = config.model["init_args"].get("bias")
    return len({point.changes.get("bias", usual) == "none" for point in config.points()}) > 1


def _is_shared(setting: Any) -> bool:
    return str(setting).partition(".")[0] not in PER_MEMBER
