"""Detection of R's `write.table` layout, in which the header has no cell above the row names."""

import re
from itertools import pairwise

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.table_head import (
    WHITESPACE,
    Row,
    TableHead,
    could_be_row_names,
    is_row_counter,
    is_sentence,
)
from lightning_perceptra.io.table_numbers import is_missing_value, is_number

_ROW_NUMBER = re.compile(r"\d+(\.\d+)*")  # R names the copies of row 3 "3.1", "3.2", …


def find_short_header(head: TableHead) -> int | None:
    """Return the index of the row above the data, if it has one name fewer than the columns."""
    for index in reversed(head.rows):
        if index > head.first_complete_index:
            continue
        row = head.rows[index]
        names = _remove_trailing_empty_cells(head.get_names(index))
        is_short = bool(names) and all(names) and len(names) == head.columns.stop - 1
        is_data = not head.is_comment(row) and not head.could_be_names(row)
        if is_short and (len(row) < head.width or not is_data):
            return index if head.columns.start == 0 and head.get_rows_from(index + 1) else None
        if not is_data and not head.is_comment(row):
            return None
    return None


def is_quoted_header(head: TableHead, index: int) -> bool:
    """Return whether the short row at `index` and the row names are quoted, as R does."""
    row = head.rows[index]
    return (
        len(row) < head.width
        and head.quoted_cell_counts.get(index, 0) >= len(_remove_trailing_empty_cells(row))
        and _is_first_column_quoted(head, index + 1)
    )


def has_quoted_row_numbers(head: TableHead, start: int) -> bool:
    """Return whether the rows from index `start` begin with distinct quoted row numbers.

    R writes that with `col.names=FALSE`, and never quotes a numeric column.
    """
    column = head.get_column(0, start)
    return (
        _is_first_column_quoted(head, start)
        and len(set(column)) == len(column)
        and all(map(_ROW_NUMBER.fullmatch, column))
    )


def check_last_column(head: TableHead, header_index: int) -> None:
    """Reject R's layout with an empty last column, in which the header seems to be aligned.

    Raises:
        PerceptraError: If the header is one cell short, above quoted row numbers and rows that
            end in an empty cell.
    """
    is_short = len(head.rows[header_index]) == head.columns.stop == head.width - 1
    if is_short and has_quoted_row_numbers(head, header_index + 1):
        raise PerceptraError(
            f"{head.format_row(header_index)}, above rows that have one more cell, which is empty. "
            "Either the first column is row names and the last has no values, or each row ends in "
            "a delimiter: give the header and the rows the same number of cells."
        )


def is_above_row_names(head: TableHead, index: int, has_expected_names: bool) -> bool:
    """Decide whether the unquoted short row at `index` omits a cell above the first column.

    Args:
        head: The first rows of the file.
        index: The result of `find_short_header`.
        has_expected_names: Whether the row has the column names that the caller asked for.

    Returns:
        False if the row is a title, a comment, damaged data, or a header that is already aligned.

    Raises:
        PerceptraError: If the file does not show which column has no name.
    """
    row, names = head.rows[index], _remove_trailing_empty_cells(head.get_names(index))
    first_column = head.get_column(0, index + 1)
    has_row_names = could_be_row_names(first_column)
    has_row_numbers = has_row_names and first_column[0].isdecimal()
    word_count = len(" ".join(names).split())
    is_whitespace = head.delimiter == WHITESPACE

    if any(map(is_number, names)) and not head.is_comment(row):
        # Either pandas' column labels 0 1 2, or a sample that lacks a cell.
        return is_whitespace and has_row_names and not is_row_counter([row[0], *first_column])
    if all(map(is_missing_value, names[1:] or names)):
        return False
    if head.is_comment(row) and not (is_whitespace and is_row_counter(first_column)):
        return False
    if len(names) == 1 and not has_expected_names:
        return is_whitespace and is_row_counter(first_column)

    if not is_whitespace and (head.delimiter is None or len(row) >= head.width):
        # A spreadsheet program pads R's header on the right, so that it seems to be aligned.
        last_column = head.get_column(len(names), index + 1)
        if not has_row_numbers or len(names) == 1 or is_row_counter(last_column):
            return False
        alternative = "the last column could lack its name"
    elif is_whitespace and is_sentence(names) and not has_expected_names:
        if not has_row_names or index + 1 not in head.rows:
            return False
        if not has_row_numbers:
            return True
        alternative = "it could be a title"
    elif head.delimiter == "\t" and word_count == len(names) + 1 and not has_expected_names:
        alternative = "the space in the header could be a delimiter"
    elif not has_row_names:
        alternative = "that column does not hold distinct integers or texts"
    elif head.delimiter == "," and _could_split_numbers(head.get_rows_from(index + 1)):
        alternative = "a comma could be part of a number"
    else:
        return True
    raise PerceptraError(
        f"{head.format_row(index)}, which is {len(names)} names for {len(names) + 1} columns. The "
        f'first column could be row names, but {alternative}. Give every column a name ("" for '
        "row names), quote cells that hold the delimiter, or delete the row if it is a title."
    )


def _remove_trailing_empty_cells(row: Row) -> Row:
    stop = len(row)
    while stop and not row[stop - 1]:
        stop -= 1
    return row[:stop]


def _is_first_column_quoted(head: TableHead, start: int) -> bool:
    """Return whether each row from index `start` begins with a quote, but not all cells do."""
    counts = {i: head.quoted_cell_counts.get(i, 0) for i in head.rows if i >= start}
    return all(counts.values()) and any(count < head.columns.stop for count in counts.values())


def _could_split_numbers(rows: list[Row]) -> bool:
    """Return whether two adjacent columns could be one, with a decimal or thousands comma."""
    columns = list(zip(*rows, strict=False))
    has_decimal_point = any("." in cell and is_number(cell) for row in rows for cell in row)
    fraction = re.compile(r"\d{3}(\.\d+)?" if has_decimal_point else r"\d+")
    return any(
        all(cell.lstrip("+-").isdecimal() for cell in left) and all(map(fraction.fullmatch, right))
        for left, right in pairwise(columns)
    )
