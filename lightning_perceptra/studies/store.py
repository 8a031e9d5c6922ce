"""Which members a study directory holds, and which populations would train the rest."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

import pandas as pd

from lightning_perceptra.errors import PerceptraError, warn_once
from lightning_perceptra.io.files import read_csv, to_json, write_text
from lightning_perceptra.io.presets import Config
from lightning_perceptra.provenance.hashing import hash_data
from lightning_perceptra.provenance.recorder import DependencyRecorder
from lightning_perceptra.provenance.run_records import RunRecord
from lightning_perceptra.studies.groups import StudyGroup
from lightning_perceptra.training.plan import join


@dataclass(frozen=True)
class StoredRun:
    """A population: the group with each key, under its name, with every seed."""

    folder: str
    keys: list[str]
    names: list[str]
    seeds: list[int]

    @property
    def members(self) -> list[tuple[str, int]]:
        return [(key, seed) for key in self.keys for seed in self.seeds]


class Store:
    """The run directories that runs.json lists, and what they hold of a study's groups.

    A run is used only if its files are as the study wrote them and its dependencies are current.
    Any other is left as it is, and its members are trained in a new directory.

    Args:
        study_directory: None for one that is yet to be made.
        groups: The groups of the study.
        recorder: Checks each run's dependencies.

    Attributes:
        pending_runs: The interrupted runs that can be resumed, and then new runs for the rest.
    """

    def __init__(
        self,
        study_directory: Path | None,
        groups: Sequence[StudyGroup],
        recorder: DependencyRecorder,
    ) -> None:
        self._study_directory, self._groups, self._recorder = study_directory, groups, recorder
        self._groups_by_key = {group.key: group for group in groups}
        self._listed_runs = self._read_index()
        self._finished_runs: list[StoredRun] = []
        self.pending_runs: list[StoredRun] = []
        self._plan_runs()

    def register(self, study_directory: Path) -> None:
        """Add the pending runs to the runs.json of `study_directory`, which must be locked."""
        self._study_directory = study_directory
        runs = self._read_index()
        runs += [run for run in self.pending_runs if run not in runs]
        write_text(study_directory / "runs.json", to_json([asdict(run) for run in runs]) + "\n")

    def read_first_rows(self) -> dict[str, Config]:
        """Return one finished member's results for each group that has any, by key."""
        rows: dict[str, Config] = {}
        for run in self._finished_runs:
            table = read_csv(self._get_path(run.folder) / "results.csv")[:: len(run.seeds)]
            rows |= dict(zip(run.keys, table.to_dict("records"), strict=True))
        return rows

    def collect_tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the results and the history of every member, once the pending runs are finished.

        Raises:
            PerceptraError: If another process has changed a run in the meantime.
        """
        locations: dict[tuple[str, int], tuple[str, int]] = {}
        for run in (*self.pending_runs, *self._finished_runs):
            locations |= {member: (run.folder, index) for index, member in enumerate(run.members)}
        ordered = [locations[group.key, seed] for group in self._groups for seed in group.seeds]
        tables = {}
        for name in dict.fromkeys(name for name, _ in ordered):
            path = self._get_path(name)
            record = RunRecord.read(path)
            if record is None or record.find_changed_file(path):
                raise PerceptraError(f"{path} has changed while the study ran: run it again.")
            tables[name] = read_csv(path / "results.csv"), read_csv(path / "history.csv")
        return join(self._groups, ordered, tables)

    def _read_index(self) -> list[StoredRun]:
        if self._study_directory is None:
            return []
        path = self._study_directory / "runs.json"
        if not path.exists():
            return []
        try:
            return [StoredRun(**run) for run in json.loads(path.read_bytes())]
        except (ValueError, TypeError) as error:
            raise PerceptraError(f"{path} is damaged: restore or remove it.") from error

    def _get_path(self, run_name: str) -> Path:
        return (self._study_directory or Path()) / "runs" / run_name

    def _plan_runs(self) -> None:
        missing = dict.fromkeys((g.key, seed) for g in self._groups for seed in g.seeds)
        rejections: dict[tuple[str, int], str] = {}
        candidates = []
        for run in reversed(self._listed_runs):  # the latest is the likeliest to be current
            if (record := RunRecord.read(self._get_path(run.folder))) is not None:
                candidates.append((run, record))
        for run, record in sorted(candidates, key=lambda pair: not pair[1].is_finished):
            if record.is_finished:
                is_needed = not missing.keys().isdisjoint(run.members)
            else:
                is_needed = missing.keys() >= set(run.members) and self._can_resume(run, record)
            if not is_needed:
                continue
            if change := self._find_change(run, record):
                rejections = dict.fromkeys(run.members, change) | rejections
                continue
            (self._finished_runs if record.is_finished else self.pending_runs).append(run)
            for member in run.members:
                missing.pop(member, None)
        for change in dict.fromkeys(rejections[m] for m in missing if m in rejections):
            warn_once(f"{change} The members that depend on it are trained again.")
        self._add_new_runs(list(missing))

    def _can_resume(self, run: StoredRun, record: RunRecord) -> bool:
        path = self._get_path(run.folder)
        if not record.files and (path / "results.csv").exists():  # another command finished it
            return False
        has_same_settings = run.folder.startswith(self._name_run(run.keys, run.names, run.seeds))
        return has_same_settings and (path / "last.ckpt").exists()

    def _find_change(self, run: StoredRun, record: RunRecord) -> str | None:
        if path := record.find_changed_file(self._get_path(run.folder)):
            return f"{path} has changed since the study wrote it."
        return self._recorder.find_change(record.dependencies)

    def _add_new_runs(self, members: Sequence[tuple[str, int]]) -> None:
        """Pack the groups that share their settings and their missing seeds into one run."""
        seeds_by_key, keys_by_population = defaultdict(list), defaultdict(list)
        for key, seed in members:
            seeds_by_key[key].append(seed)
        for key, seeds in seeds_by_key.items():
            keys_by_population[self._groups_by_key[key].shared_key, tuple(seeds)].append(key)
        for (_, shared_seeds), keys in keys_by_population.items():
            names = [self._groups_by_key[key].name for key in keys]
            run_name = self._find_unused_name(self._name_run(keys, names, shared_seeds))
            self.pending_runs.append(StoredRun(run_name, keys, names, list(shared_seeds)))

    def _name_run(self, keys: list[str], names: list[str], seeds: Sequence[int]) -> str:
        # A checkpoint resumes only under the same spelling of the settings, which keys ignore.
        settings = [str(self._groups_by_key[key].settings) for key in keys]
        return f"run-{hash_data([keys, names, settings, seeds])[:12]}"

    def _find_unused_name(self, stem: str) -> str:
        """Return `stem`, or else `stem`-2, -3, ...: the first that holds no trained networks."""
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        return next(name for name in names if not self._holds_networks(name))

    def _holds_networks(self, run_name: str) -> bool:
        paths = (self._get_path(run_name) / name for name in ("last.ckpt", "results.csv"))
        return self._study_directory is not None and any(path.exists() for path in paths)
