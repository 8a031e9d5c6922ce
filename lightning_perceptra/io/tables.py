"""Reading of samples (x_i, y_i) from a user's file or arrays, as validated float64.

The `table_*` modules are the stages. `formats` rejects unsupported files. `text` and `workbook`
split a file into rows. `layout` finds the header, with `head`, `row_names` and `numeric_header`.
`columns` selects x and y. `rows` converts them, with `numbers` and `labels`. `archive` reads .npz.
"""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from lightning_perceptra.arrays import Array, as_floats, finite_points
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io import table_formats
from lightning_perceptra.io.table_archive import build_archive_table
from lightning_perceptra.io.table_columns import (
    Column,
    Columns,
    OpenTable,
    find_column,
    select_columns,
    split_columns,
)
from lightning_perceptra.io.table_head import HEAD_ROW_COUNT, RowSource, TableHead
from lightning_perceptra.io.table_labels import LabelCollector, parse_labels
from lightning_perceptra.io.table_layout import detect_layout, fold
from lightning_perceptra.io.table_numbers import is_number
from lightning_perceptra.io.table_rows import parse_rows
from lightning_perceptra.io.table_text import read_text_rows
from lightning_perceptra.io.table_workbook import read_workbook_rows


@dataclass(frozen=True)
class Samples:
    """Inputs and targets, with the names of the columns that they came from.

    Attributes:
        x: The inputs [n, d].
        y: The targets [n]. They can be strings only if they were read with `labels=True`.
        x_names: The names of the input columns.
        y_name: The name of the target column.
    """

    x: Array
    y: Array
    x_names: tuple[str, ...]
    y_name: str


def read_table(
    path: str | Path, x: Columns | None = None, y: Column | None = None, labels: bool = False
) -> Samples:
    """Read delimited text, an .xlsx workbook or an .npz archive.

    A column is given by its name, in any letter case, or by its number, counting from 1.

    Args:
        path: The file.
        x: The input columns, as a list or a comma-separated string. By default, all but the
            target and the row names.
        y: The target column. By default, the last that is not an input.
        labels: Whether the target may hold two text labels.

    Returns:
        A sample for every data row. True and False are 1 and 0, in the target too.

    Raises:
        PerceptraError: If the file is unreadable or ambiguous, a column is unknown, or a cell in
            a selected column is invalid.
    """
    requested = [str(column) for column in split_columns(x)]
    if y:
        requested.append(str(y))
    label_collector = LabelCollector() if labels else None
    with _open_table(path, [name for name in requested if not is_number(name)]) as table:
        indices = select_columns(table, x, y)
        values = table.read_columns(indices, label_collector)
    targets: Any = values[:, -1].copy()
    if label_collector and label_collector.labels:
        targets = label_collector.build_targets()
    *x_names, y_name = (table.names[j] for j in indices)
    return Samples(values[:, :-1].copy(), targets, tuple(x_names), y_name)


def read_inputs(path: str | Path, names: Sequence[str]) -> Array:
    """Read named columns, which the file may hold in any order and among any others.

    Args:
        path: The file.
        names: The column names, which are never interpreted as column numbers. The columns of a
            file without a header are named "column 1", "column 2", …

    Returns:
        Every data row, as [n, len(names)].

    Raises:
        PerceptraError: As `read_table` does.
    """
    with _open_table(path, names) as table:
        indices = [find_column(table, name, allow_number=False) for name in names]
        has_index_column = any(j in table.index_columns for j in indices)
        if not indices or len(set(indices)) < len(indices) or has_index_column:
            raise PerceptraError(
                f"{path} does not have the inputs {list(names)}: give each a column of that name."
            )
        return table.read_columns(indices, None)


def column_names(path: str | Path, expected: Sequence[str] = ()) -> tuple[str, ...]:
    """List a file's columns.

    Args:
        path: The file.
        expected: Names that help to identify the header, as they do in `read_inputs`.

    Returns:
        The names of all columns except row names and empty margins.

    Raises:
        PerceptraError: If the file is unreadable, or its layout is ambiguous.
    """
    with _open_table(path, expected) as table:
        return tuple(name for j, name in enumerate(table.names) if j not in table.index_columns)


def read_arrays(path: Path) -> dict[str, Any]:
    """Return the arrays of the .npz archive at `path`, by name.

    Raises:
        PerceptraError: If the archive is unreadable or contains pickled objects.
    """
    with (
        _translate_errors(path),
        path.open("rb") as file,
        NpzFile(file, allow_pickle=False) as archive,
    ):
        return {key: np.asarray(archive[key]) for key in archive.files}


@contextmanager
def _open_table(path: str | Path, expected: Iterable[str]) -> Iterator[OpenTable]:
    """Open a file and detect its layout. Errors in reading it become PerceptraErrors."""
    path = Path(path).expanduser()
    expected_names = set(map(fold, expected))
    if path.is_dir():
        raise PerceptraError(f"Cannot read {path}, which is a directory: give a table file in it.")
    with _translate_errors(path), path.open("rb") as file:
        prefix = file.read(table_formats.PREFIX_BYTE_COUNT)
        table_formats.check_format(path, prefix)
        if path.suffix.lower() == table_formats.ARCHIVE_SUFFIX:
            yield build_archive_table(path, read_arrays(path))
            return
        if path.suffix.lower() in table_formats.WORKBOOK_SUFFIXES:
            source = RowSource(read_workbook_rows(path, file, expected_names))
        else:
            source = read_text_rows(path, prefix + file.read(), expected_names)
        head_rows = list(islice(source.rows, HEAD_ROW_COUNT))
        layout = detect_layout(TableHead(path, head_rows, source), expected_names)
        source = replace(source, rows=chain(head_rows, source.rows))
        names = [name or f"column {j + 1}" for j, name in enumerate(layout.names)]
        yield OpenTable(
            path, names, partial(parse_rows, path, source, layout), layout.index_columns
        )


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Turn the errors of the operating system and of parsing libraries into PerceptraErrors."""
    try:
        yield
    except PerceptraError:
        raise
    except OSError as error:
        raise PerceptraError(
            f"Cannot read {path}: {error.strerror or error}. Give the path of a table."
        ) from error
    except (BadZipFile, csv.Error, EOFError, KeyError, SyntaxError, ValueError) as error:
        raise PerceptraError(
            f"Cannot read {path} ({error}): save it again as CSV, .xlsx, or .npz of plain numbers."
        ) from error


def as_targets(y: Any) -> Any:
    """Convert `y` to finite float64, or to an array of strings if it holds text labels.

    Booleans, and the strings "True" and "False", become 1 and 0.

    Raises:
        PerceptraError: If a target is missing or invalid, or there are more than two labels.
    """
    labels = parse_labels(y)
    return as_floats("y", y, finite=True) if labels is None else labels


def check_samples(x: Any, y: Any, labels: bool = False) -> tuple[Array, Array]:
    """Validate samples that are given as arrays, lists, tensors or DataFrames.

    Args:
        x: The inputs, [n, d] or [n].
        y: The targets, [n] or [n, 1].
        labels: Whether `y` may hold two text labels.

    Returns:
        New, finite float64 arrays x [n, d] and y [n]. Text labels remain strings.

    Raises:
        PerceptraError: If the shapes do not match, or a value is not a finite number.
    """
    inputs = finite_points(x)
    targets = as_targets(y) if labels else as_floats("y", y, finite=True)
    if targets.shape not in ((len(inputs),), (len(inputs), 1)):
        raise PerceptraError(
            f"x has shape {inputs.shape} and y {targets.shape}: give x as [n] or [n, d], "
            "and y as [n]."
        )
    return inputs.copy(), targets.flatten()
