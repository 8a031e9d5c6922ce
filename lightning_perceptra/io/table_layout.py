"""Separation of titles, comments and the header from the data, in the first rows of a file.

A row that could be damaged data counts as data, so that it is reported and never skipped.
"""

import unicodedata
from collections.abc import Set
from dataclasses import dataclass
from itertools import takewhile

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io import table_row_names
from lightning_perceptra.io.table_head import (
    WHITESPACE,
    Row,
    TableHead,
    has_comment_prefix,
    is_row_counter,
    is_unnamed,
    make_ambiguous_row_error,
)
from lightning_perceptra.io.table_numbers import is_missing_value, is_number, is_value
from lightning_perceptra.io.table_numeric_header import is_numeric_header


@dataclass(frozen=True)
class Layout:
    """The position of the data in a file, and its columns.

    Attributes:
        data_start: The number of rows above the data.
        names: The header's cell for each column, or "" where there is none.
        index_columns: The indices of row names and empty margins, which are never a default.
        counter_columns: Those of `index_columns` that count the rows.
    """

    data_start: int
    names: list[str]
    index_columns: set[int]
    counter_columns: set[int]


def fold(name: str) -> str:
    """Normalize a column name for comparison, ignoring letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def contains_names(row: Row, expected_names: Set[str]) -> bool:
    """Return whether `row` has all the folded `expected_names`, and could be a header.

    Numbers in a header must be distinct integers.
    """
    if not expected_names:
        return False
    names = [fold(cell).lstrip("# ") for cell in row]
    if not expected_names <= set(names):
        return False
    numbers = list(filter(is_number, names))
    return all(map(str.isdecimal, numbers)) and len(set(numbers)) == len(numbers)


def detect_layout(head: TableHead, expected_names: Set[str]) -> Layout:
    """Find the header and the first data row.

    Args:
        head: The first rows of the file.
        expected_names: The folded column names that the caller asked for. A row that contains
            them is the header.

    Returns:
        The layout.

    Raises:
        PerceptraError: If the layout is ambiguous, or a sample is above the header.
    """
    candidates = {i: head.get_names(i) for i in head.rows if i <= head.first_complete_index}
    short_index = table_row_names.find_short_header(head)
    if short_index is not None:
        names = candidates[short_index]
        if table_row_names.is_quoted_header(head, short_index):
            return _build_layout(head, short_index, ["", *names])
        has_expected_names = contains_names(names, expected_names)
        if table_row_names.is_above_row_names(head, short_index, has_expected_names):
            candidates[short_index] = ["", *names]
    if head.delimiter == WHITESPACE:
        candidates = {i: names for i, names in candidates.items() if len(names) == head.width}

    start = next(i for i in head.rows if i == head.first_complete_index or not _is_title(head, i))
    header_index = _select_header(head, candidates, start, expected_names)
    if header_index is not None:
        table_row_names.check_last_column(head, header_index)
        return _build_layout(head, header_index, candidates[header_index])
    index_columns = set(range(head.columns.start))
    if table_row_names.has_quoted_row_numbers(head, start):
        index_columns.add(0)
    return Layout(start, [""] * head.columns.stop, index_columns, set())


def _select_header(
    head: TableHead, candidates: dict[int, Row], start: int, expected_names: Set[str]
) -> int | None:
    """Return the header's index among `candidates`, or None if the file has no header.

    `start` is the index of the first row that is neither a title nor a comment.
    """
    name_counts = {index: _count_names(head, index, names) for index, names in candidates.items()}
    has_text_header = any(name_counts.values())

    def rank_candidate(index: int) -> tuple[int, bool, bool, int, int]:
        # A title has fewer names than the header, is too wide, is a comment, or is followed by a
        # blank row. Of equal rows the first wins, so that the others are validated as data.
        is_comment = head.is_comment(head.rows[index])
        fits_width = not any(candidates[index][head.width :])
        blank_row_count = sum(i not in head.rows for i in range(index))
        order = index if is_comment else -index
        return name_counts[index], fits_width, not is_comment, blank_row_count, order

    matches = [i for i, names in candidates.items() if contains_names(names, expected_names)]
    if matches and not (has_text_header and any(map(is_number, expected_names))):
        return max((i for i in matches if i <= max(start, matches[0])), key=rank_candidate)
    if has_text_header:
        index = max(candidates, key=rank_candidate)
        if _could_be_placeholders(head, index, candidates[index]):
            raise make_ambiguous_row_error(head, index)
        return index
    if start in candidates and is_numeric_header(head, start, candidates[start]):
        return start
    return None


def _build_layout(head: TableHead, header_index: int, names: Row) -> Layout:
    """Return the layout for a header, after checking that no sample is above it."""
    for index, row in head.rows.items():
        if index < header_index and _is_incomplete_sample(head, row):
            raise PerceptraError(
                f"{head.format_row(index)} like a sample, but row {header_index + 1} below it "
                "reads like the header: move the header to the top, or delete one of the two rows."
            )
    named_count = max((j + 1 for j, name in enumerate(names) if name), default=1)
    names = names[: max(head.columns.stop, named_count)]
    unnamed_columns = {j for j, name in enumerate(names) if is_unnamed(name)}
    leading_columns = set(takewhile(unnamed_columns.__contains__, range(len(names))))
    counter_columns = {
        j for j in unnamed_columns if is_row_counter(head.get_column(j, header_index + 1))
    }
    return Layout(header_index + 1, names, leading_columns | counter_columns, counter_columns)


def _count_names(head: TableHead, index: int, row: Row) -> int:
    """Count the columns that `row` names, except the first, where a title would also be."""
    if not head.could_be_names(row):
        return 0
    if head.is_comment(head.rows[index]) and any(map(is_number, head.get_value_cells(row))):
        return 0
    start = head.columns.start + 1 if len(head.columns) > 1 else head.columns.start
    return sum(map(bool, row[start : head.columns.stop]))


def _could_be_placeholders(head: TableHead, index: int, row: Row) -> bool:
    """Return whether an apparent header could be a sample with one word in place of its values.

    That word must be repeated, as in `error,error`, or be next to a label that recurs in its
    column, as in `error,yes`.
    """
    words = [cell for cell in head.get_value_cells(row) if not is_missing_value(cell)]
    if has_comment_prefix(head.rows[index][0]) or len(set(words)) != 1:
        return False
    if len(words) > 1:
        return True
    return any(
        cell and j not in head.value_columns and cell in head.get_column(j, index + 1)
        for j, cell in enumerate(row)
    )


def _is_incomplete_sample(head: TableHead, row: Row) -> bool:
    """Return whether `row` has only values and missing values in the value columns.

    Metadata of the form `key,value` does not count.
    """
    nonempty_cells = [cell for cell in row if cell]
    if head.is_comment(row) or not head.count_values(row):
        return False
    if len(nonempty_cells) == 2 and not (is_value(row[0]) or is_missing_value(row[0])):
        return False
    return not head.has_words(row)


def _is_title(head: TableHead, index: int) -> bool:
    """Return whether the row at `index` is a comment or a title, and cannot be a sample."""
    row = head.rows[index]
    if head.is_comment(row):
        return True
    nonempty_cells = [cell for cell in row if cell]
    if any(map(is_value, nonempty_cells)) or all(map(is_missing_value, nonempty_cells)):
        return False
    if head.delimiter == WHITESPACE:
        return head.could_be_names(row) or not head.get_value_cells(row)
    if len(nonempty_cells) > 1:
        return False

    # One text in a text column may be the label of a sample whose values are all empty.
    column_index = row.index(nonempty_cells[0])
    if column_index in head.value_columns or column_index not in head.columns:
        return True
    is_padded = head.delimiter is None or len(row) > 1
    return column_index == head.columns.start and not (is_padded and index + 1 in head.rows)
