"""Where the W&B client copies an artifact's files until they are uploaded.

The client sends the absolute path of each copy to the server. So the copies are in the run's own
directory, and the client reaches them through a symbolic link whose path reveals nothing.
"""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_VARIABLE = "WANDB_DATA_DIR"


class StagingArea:
    """A new directory `wandb/staging/RUN_ID/NAME` for copies, and the link `/tmp/NAME` to it.

    Args:
        directory: The directory that contains `wandb`.
        run_id: The W&B id that the directory is logged with.
    """

    def __init__(self, directory: Path, run_id: str) -> None:
        name = f"perceptra-{secrets.token_hex(8)}"
        self._path = directory.resolve() / "wandb" / "staging" / run_id / name
        self._path.mkdir(parents=True)
        _get_link(self._path).symlink_to(self._path)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make the client stage its copies here, within the context."""
        previous = os.environ.get(_VARIABLE)
        os.environ[_VARIABLE] = str(_get_link(self._path))
        try:
            yield
        finally:
            os.environ.pop(_VARIABLE, None)
            if previous is not None:
                os.environ[_VARIABLE] = previous

    def is_empty(self) -> bool:
        """Return whether the area has no copies."""
        return not any(path.is_file() for path in self._path.rglob("*"))

    def remove(self) -> None:
        """Delete the copies and the link."""
        _remove_area(self._path)

    def remove_earlier_areas(self) -> None:
        """Delete the other areas of this run id, whose logs have been superseded."""
        for path in list(self._path.parent.iterdir()):
            if path != self._path:
                _remove_area(path)


def remove_table_drafts(logged_values: Iterable[object]) -> None:
    """Delete the temporary file that each table among `logged_values` was staged from.

    The client keeps those files until the process exits, and has no public call to delete them.
    """
    for value in logged_values:
        artifact = getattr(getattr(value, "_artifact_target", None), "artifact", None)
        drafts = getattr(artifact, "_tmp_dir", None)
        if drafts is not None and getattr(artifact, "type", None) == "run_table":
            drafts.cleanup()


def _get_link(area: Path) -> Path:
    # TMPDIR is only the fallback, since clusters often point it into the user's own directories.
    parent = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    return Path(parent, area.name)


def _remove_area(area: Path) -> None:
    shutil.rmtree(area, ignore_errors=True)
    link = _get_link(area)
    # In a copy of a run directory, the link still leads to the original's area, and stays.
    if link.is_symlink() and not link.exists():
        link.unlink()
    with suppress(OSError):  # they are not empty
        area.parent.rmdir()
        area.parent.parent.rmdir()
