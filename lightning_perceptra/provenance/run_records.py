"""The record that a study keeps in each run directory: its dependencies and its files' hashes."""

import json
from collections.abc import Container
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.checkpoints import read_checkpoint
from lightning_perceptra.io.files import to_json, write_text
from lightning_perceptra.provenance.hashing import hash_file

if TYPE_CHECKING:
    import pandas as pd

_RECORD_FILE = "provenance.json"
_REMEDY = "run the study or the sweep again"
CHECKPOINT_FILES = ("config.yaml", "history.csv", "last.ckpt")
RESULT_FILES = (*CHECKPOINT_FILES, "results.csv")


@dataclass(frozen=True)
class RunRecord:
    """The contents of provenance.json.

    Attributes:
        dependencies: The manifest of all that has been computed in the directory.
        files: The hash of each file as the study wrote it, by name. It is empty while a checkpoint
            is being written, and has results.csv once the run is finished.
    """

    dependencies: dict[str, str]
    files: dict[str, str | None]

    @classmethod
    def read(cls, run_directory: Path) -> Self | None:
        """Return the directory's record, or None if it has no readable one."""
        try:
            contents = json.loads((run_directory / _RECORD_FILE).read_bytes())
            return cls(dict(contents["dependencies"]), dict(contents["files"]))
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def write(self, run_directory: Path) -> None:
        """Replace the directory's record with this one."""
        write_text(run_directory / _RECORD_FILE, to_json(asdict(self)) + "\n")

    @property
    def is_finished(self) -> bool:
        return "results.csv" in self.files

    def find_changed_file(
        self, run_directory: Path, names: Container[str] = RESULT_FILES
    ) -> Path | None:
        """Return a file among `names` that differs from what the study wrote, if there is one.

        A finished run's checkpoint may have been deleted, which leaves its tables valid.
        """
        for name, content_hash in self.files.items():
            path = run_directory / name
            if name == "last.ckpt" and self.is_finished and not path.exists():
                continue
            if name in names and hash_file(path) != content_hash:
                return path
        return None


def check_files_unchanged(run_directory: Path, names: Container[str]) -> None:
    """Check the files `names` against the run directory's record, if it has one.

    Raises:
        PerceptraError: If one differs from what the study wrote.
    """
    record = RunRecord.read(run_directory)
    if record is not None and (path := record.find_changed_file(run_directory, names)):
        raise PerceptraError(f"{path} has changed since the study wrote it: {_REMEDY}.")


def check_runs_unchanged(study_directory: Path, table: "pd.DataFrame") -> None:
    """Check that the run directories still hold the networks that a study's table describes.

    Args:
        study_directory: The directory of a study, or of a sweep with several populations.
        table: Rows of its results.csv, with the columns `run`, `run_member` and `step`.

    Raises:
        PerceptraError: If a run has been trained further or otherwise changed.
    """
    for run_name, rows in table.groupby("run"):
        run_directory = study_directory / "runs" / str(run_name)
        check_files_unchanged(run_directory, ["last.ckpt"])
        # A sweep, and a study of release 0.2.0 or earlier, has no record.
        steps = read_checkpoint(run_directory / "last.ckpt")["state_dict"]["steps"].tolist()
        for member, step in zip(rows["run_member"], rows["step"], strict=True):
            if steps[int(member)] != step:
                raise PerceptraError(
                    f"{run_directory} has changed. Its member {int(member)} is at update "
                    f"{steps[int(member)]:,}, and {study_directory / 'results.csv'} describes "
                    f"update {int(step):,}: {_REMEDY}."
                )
