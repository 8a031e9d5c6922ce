"""The first rows of a table file, and the column types that they show."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import Path

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.table_numbers import is_boolean, is_missing_value, is_number, is_value

Row = list[str]

HEAD_ROW_COUNT = 200  # the layout is inferred from this many rows
WHITESPACE = " "  # the delimiter that stands for any run of whitespace

_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?)?")
_SENTENCE = re.compile(r"[A-Z][a-z]+:?( [a-z]+)+[.:]?")


@dataclass(frozen=True)
class RowSource:
    """The rows of a text file or a worksheet.

    Attributes:
        rows: All rows, including blank ones.
        delimiter: The delimiter of a text file, or None for a worksheet.
        quoted_cell_counts: The number of quoted cells in each of the first rows that starts with
            one, by row index.
    """

    rows: Iterator[Row]
    delimiter: str | None = None
    quoted_cell_counts: Mapping[int, int] = field(default_factory=dict)


class TableHead:
    """The first rows of a file, with the extent and the column types of the table among them.

    Attributes:
        path: The file, for error messages.
        delimiter: As in `RowSource`.
        quoted_cell_counts: As in `RowSource`.
        rows: The nonblank rows by row index, with stripped cells.
        value_columns: The indices of the columns that mostly hold values: numbers or Booleans.
        first_complete_index: The index of the first row with a value in each of `value_columns`.
            The header is never below it.
        width: The number of cells in a data row.
        columns: The range of column indices, without empty margins.
    """

    def __init__(self, path: Path, rows: Sequence[Row], source: RowSource) -> None:
        self.path = path
        self.delimiter = source.delimiter
        self.quoted_cell_counts = source.quoted_cell_counts
        self.rows = {
            index: [cell.strip() for cell in row]
            for index, row in enumerate(rows)
            if "".join(row).strip()
        }
        self._infer_column_types()

        data_rows = self.get_rows_from(self.first_complete_index)
        self._first_cells = [row[0] for row in data_rows]
        if self.delimiter is None:
            self.width = max(map(len, data_rows))
        else:
            self.width = Counter(map(len, data_rows)).most_common(1)[0][0]
        nonempty = {j for row in data_rows for j, cell in enumerate(row[: self.width]) if cell}
        self.columns = range(min(nonempty, default=0), max(nonempty, default=0) + 1)

    def _infer_column_types(self) -> None:
        value_indices = {
            index: {j for j, cell in enumerate(row) if is_value(cell)}
            for index, row in self.rows.items()
        }
        uncommented = {
            index: indices
            for index, indices in value_indices.items()
            if not has_comment_prefix(self.rows[index][0])
        }
        if any(uncommented.values()):
            value_indices = uncommented
        max_value_count = max(map(len, value_indices.values()), default=0)
        if not max_value_count:
            raise PerceptraError(
                f"{self.path} has no numbers: give a table with a row for each sample."
            )

        body = list(
            dropwhile(lambda i: 2 * len(value_indices[i]) <= max_value_count, value_indices)
        )
        counts = Counter(j for index in body for j in value_indices[index])
        min_count = max(counts.values()) / 2
        self.value_columns = {j for j, count in counts.items() if count >= min_count}
        last_values = {j: self.rows[index][j] for index in body for j in value_indices[index]}
        self._boolean_columns = {j for j in self.value_columns if is_boolean(last_values[j])}

        self.first_complete_index = body[0]
        for index, indices in value_indices.items():
            if self.value_columns <= indices and self.count_values(self.rows[index]):
                self.first_complete_index = index
                break

    def get_rows_from(self, start: int) -> list[Row]:
        """Return the nonblank rows whose index is at least `start`."""
        return [row for index, row in self.rows.items() if index >= start]

    def get_column(self, column_index: int, start: int) -> Row:
        """Return a column's cells in the nonblank rows from index `start`, with "" for none."""
        rows = self.get_rows_from(start)
        return [row[column_index] if column_index < len(row) else "" for row in rows]

    def get_value_cells(self, row: Row) -> Row:
        """Return the cells of `row` that are in `value_columns`."""
        return [cell for j, cell in enumerate(row) if j in self.value_columns]

    def count_values(self, row: Row) -> int:
        """Count the cells of `row` in `value_columns` that have their column's type."""
        return sum(
            is_boolean(cell) if j in self._boolean_columns else is_number(cell)
            for j, cell in enumerate(row)
            if j in self.value_columns
        )

    def has_words(self, row: Row) -> bool:
        """Return whether a cell of `row` in `value_columns` is neither a value nor missing."""
        cells = self.get_value_cells(row)
        return not all(is_value(cell) or is_missing_value(cell) for cell in cells)

    def could_be_names(self, row: Row) -> bool:
        """Return whether `row` has no value in `value_columns`, and not only missing values."""
        return not self.count_values(row) and not all(
            map(is_missing_value, self.get_value_cells(row))
        )

    def is_comment(self, row: Row) -> bool:
        """Return whether `row` is a comment, and not data that starts with #12 or #N/A."""
        if not row[0].startswith("#"):
            return False
        if has_comment_prefix(row[0]) and not has_comment_prefix(self._first_cells[0]):
            return True
        if is_missing_value(row[0]):
            return False
        if any(cell.startswith("#") for cell in self._first_cells):
            return self.could_be_names(row)
        other_cells = ["", *row[1:]]
        if len(row) != self.width or not any(self.get_value_cells(other_cells)):
            return True
        return self.could_be_names(other_cells)

    def get_names(self, index: int) -> Row:
        """Return the row at `index` as a header, which is without a leading comment mark."""
        row = self.rows[index]
        if not self.is_comment(row):
            return row
        if self.delimiter == WHITESPACE and row[0] == "#":
            return row[1:]
        return [row[0][1:].strip(), *row[1:]]

    def format_row(self, index: int) -> str:
        """Return the location and first cells of the row at `index`, for an error message."""
        cells = [cell[:20] for cell in self.rows[index][:3]]
        if len(self.rows[index]) > 3:
            cells.append("…")
        return f"{self.path}, row {index + 1} reads {', '.join(cells)}"


def has_comment_prefix(text: str) -> bool:
    """Return whether `text` starts with a # that is not part of a word such as #12 or #N/A."""
    return text.startswith("#") and not text[1:2].strip()


def is_unnamed(name: str) -> bool:
    """Return whether a header cell is empty, or is pandas' placeholder for an empty one."""
    return _UNNAMED.fullmatch(name) is not None


def is_sentence(words: Row) -> bool:
    """Return whether `words` are capitalized like a sentence, which suggests a title."""
    return _SENTENCE.fullmatch(" ".join(words)) is not None


def is_row_counter(column: Row) -> bool:
    """Return whether `column` counts from 0 or 1, ignoring a last cell that may label a total."""
    cells = column[: max(3, len(column) - 1)]
    return any(cells == [str(origin + i) for i in range(len(cells))] for origin in (0, 1))


def could_be_row_names(column: Row) -> bool:
    """Return whether the cells of `column` are distinct, and each is an integer or text."""
    return len(set(column)) == len(column) and all(
        cell.isdecimal() or (cell and not is_value(cell)) for cell in column
    )


def make_ambiguous_row_error(head: TableHead, index: int) -> PerceptraError:
    """Return the error for a row that could be either the header or the first sample."""
    return PerceptraError(
        f"{head.format_row(index)} and could be a header or a sample: give a header distinct names "
        "that are neither numbers nor cells of the table, or put a row of names above a sample."
    )
