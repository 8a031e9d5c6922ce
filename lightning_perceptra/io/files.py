"""Writing files so that a crash leaves the old one or the new one, never a part of either."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from lightning_perceptra.errors import PerceptraError

if TYPE_CHECKING:
    import pandas as pd

_FORMULA = r"^(?='*[=+\-@\t\r])"


@contextmanager
def open_atomic(path: str | Path) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once it is whole and on disk."""
    target = Path(path)
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise PerceptraError(
            f"Cannot write {target}: {error.strerror}. Free some space or choose another folder; "
            "the files already there are unharmed."
        ) from error
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def write_text(path: str | Path, text: str) -> None:
    """Replace `path` with `text` in UTF-8."""
    with open_atomic(path) as file:
        file.write(text.encode())


def short(value: Any) -> str:
    """`value` as it appears in a group's name, where 5.0 is 5."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def to_json(value: Any) -> str:
    """Strict JSON: NumPy values become plain ones, and NaN and infinities become null."""

    def plain(item: Any) -> Any:
        if hasattr(item, "tolist"):
            item = item.tolist()
        if isinstance(item, dict):
            return {key: plain(entry) for key, entry in item.items()}
        if isinstance(item, list | tuple):
            return [plain(entry) for entry in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(plain(value), indent=2, ensure_ascii=False)


def write_csv(path: str | Path, table: "pd.DataFrame") -> None:
    """Replace `path` with `table`. Text that a spreadsheet would run gets a leading apostrophe."""
    with open_atomic(path) as file:
        _edit_text(table, _FORMULA, "'").to_csv(file, index=False, lineterminator="\n")


def write_new_csv(path: Path, table: Any) -> Path:
    """Write `table`, under a numbered name if a different table is there, and return the path."""
    write_csv(draft := path.with_name(f".{path.name}"), table)
    return draft.replace(unused_name(path, lambda other: other.read_bytes() == draft.read_bytes()))


def read_csv(path: str | Path, text: tuple[str, ...] = ("group", "variant")) -> "pd.DataFrame":
    """Read back what `write_csv` wrote, to the last digit. The `text` columns stay strings."""
    import pandas as pd

    table = pd.read_csv(path, keep_default_na=False, na_values=[""], dtype=dict.fromkeys(text, str))
    return _edit_text(table, "^'" + _FORMULA[1:], "")


def _edit_text(table: "pd.DataFrame", pattern: str, replacement: str) -> "pd.DataFrame":
    import re

    def edit(cell: Any) -> Any:
        return re.sub(pattern, replacement, cell) if isinstance(cell, str) else cell

    edited = table.copy(deep=False)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        changes = {cell: edit(cell) for cell in table[name].unique() if isinstance(cell, str)}
        if changes := {old: new for old, new in changes.items() if old != new}:
            edited[name] = table[name].astype(object).replace(changes)
    return edited.rename(columns=edit)


def create_run_directory(name: str) -> Path:
    """Make a folder under `runs/` that nothing has used."""
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    attempt = 1
    while True:
        folder = Path("runs") / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir(parents=True)
            return folder
        except FileExistsError:
            attempt += 1


def unused_name(path: Path, usable: Callable[[Path], bool] = lambda _: False) -> Path:
    """`path`, or else NAME-2, NAME-3, ...: the first that is not there, or is `usable`."""
    target, attempt = path, 1
    while target.exists() and not usable(target):
        attempt += 1
        target = path.with_stem(f"{path.stem}-{attempt}")
    return target


def check_unused(folder: Path | None) -> None:
    """Refuse an `--out` that holds anything."""
    if folder and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise PerceptraError(f"{folder} is already in use: give --out a new folder.")
