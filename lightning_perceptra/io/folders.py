"""Locking a folder for one process, and knowing what it holds."""

import json
import platform
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.files import to_json, write_text

FORMAT_VERSION = 3
_PACKAGES = ("lightning-perceptra", "torch", "pytorch-lightning", "numba", "numpy", "scipy")


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


def read_marker(folder: Path, kind: str) -> dict[str, Any]:
    """The contents of `KIND.json`, which says that `folder` holds a run or a study."""
    path = folder / f"{kind}.json"
    try:
        marker: dict[str, Any] = json.loads(path.read_bytes())
        found = marker["format_version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise PerceptraError(
            f"{folder} is not a {kind} folder, as it has no readable {path.name}: choose another."
        ) from error
    if check_version(str(folder), found) == 1:  # the shipped studies' code was in `studies`
        text = re.sub(r'(?<="lightning_perceptra\.)studies\.', "experiments.", json.dumps(marker))
        marker = json.loads(text)
    return marker


def find_run_directory(checkpoint: Path) -> Path:
    """Return the run directory that holds `checkpoint`, or else the checkpoint's own directory.

    `ModelCheckpoint` writes up to three levels below it, in NAME/VERSION/checkpoints.
    """
    ancestors = checkpoint.absolute().parents[:4]
    return next((path for path in ancestors if (path / "run.json").exists()), checkpoint.parent)


def has_unstratified_split(run_directory: Path) -> bool:
    """Whether the run trained on a table that was split without stratification.

    Up to format 2 every table was, and so its config.yaml does not say.
    """
    data = read_marker(run_directory, "run").get("data", {})
    return data.get("class_path", "").endswith("table.Table") and not data.get("stratify")


def check_version(what: str, found: Any) -> int:
    """The format version `found`, if this release reads it."""
    if found not in range(1, FORMAT_VERSION + 1):
        raise PerceptraError(
            f"{what} has format {found} and this release reads up to format {FORMAT_VERSION}: "
            "upgrade lightning-perceptra."
        )
    return int(found)


def write_marker(folder: Path, kind: str, **facts: Any) -> None:
    marker = {"format_version": FORMAT_VERSION, "versions": versions(), **facts}
    write_text(folder / f"{kind}.json", to_json(marker) + "\n")


def lock_study(folder: Path, name: str) -> FileLock:
    """Lock and mark a folder for the study `name`."""
    if (folder / "study.json").exists() and (
        held := read_marker(folder, "study").get("name")
    ) != name:
        raise PerceptraError(f"{folder} holds the study {held!r}: choose another folder.")
    lock = lock_folder(folder, "study")
    if not (folder / "study.json").exists():
        write_marker(folder, "study", name=name)
    return lock


def is_unused(folder: Path) -> bool:
    return not folder.is_dir() or all(entry.name.startswith(".") for entry in folder.iterdir())


def lock_folder(folder: Path, kind: str, was_unused: bool = False) -> FileLock:
    """Lock a folder that is new, empty, or of this `kind`. The lock dies with the process."""
    if not (was_unused or is_unused(folder)):
        read_marker(folder, kind)
    lock = FileLock(folder / ".lock", timeout=0, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
        for draft in folder.glob(".*.part"):  # left by a process that was killed as it wrote
            draft.unlink()
    except Timeout as error:
        raise PerceptraError(
            f"Another process is writing to {folder}: wait for it, or choose another folder."
        ) from error
    except OSError as error:
        raise PerceptraError(
            f"Cannot write to {folder}: {error.strerror}. Choose another folder."
        ) from error
    return lock
