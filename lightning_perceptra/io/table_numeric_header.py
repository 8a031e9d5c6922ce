"""Classification of a first row of integers, such as 0,1,2 or 2019,2020, as header or sample."""

from dataclasses import dataclass

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.io.table_head import (
    Row,
    TableHead,
    could_be_row_names,
    is_row_counter,
    is_unnamed,
    make_ambiguous_row_error,
)
from lightning_perceptra.io.table_numbers import is_missing_value, is_number, to_number

_MIN_ROW_COUNT = 5  # fewer rows are no evidence that the first one differs from the others


@dataclass(frozen=True)
class _LabelPattern:
    """The patterns of column labels that a row of integers matches.

    A row of three or more evenly spaced integers, such as wavelengths, may match none of them.

    Attributes:
        is_count: It counts from 0 or 1.
        is_pandas_default: It is 0,1,2, or 0,1,2,0 for a DataFrame joined to a Series.
        is_years: It is ascending or descending years.
    """

    is_count: bool
    is_pandas_default: bool
    is_years: bool


class _ColumnComparison:
    """Compares the first row's number in one column with the numbers below it.

    Attributes:
        continues_grid: It is the first term of the column's arithmetic progression.
        is_sorted: The column, including it, is strictly monotonic.
        is_outlier: Its distance to the next number exceeds four times the column's range.
        lacks_decimal_mark: It is the only cell without a decimal mark.
        has_padded_integers: In addition, the column writes integers as 2.0.
        has_long_fractions: In addition, most of the column's cells are too long to be typed.
        holds_years: The numbers below it could be years.
    """

    def __init__(self, label: float, cells: Row) -> None:
        values = np.array(list(map(to_number, cells)))
        steps = np.diff(values, prepend=label)
        self.continues_grid = bool(
            len(steps) > 1 and steps[0] != 0 and np.allclose(steps[:4], steps[0], 1e-3, 0)
        )
        self.is_sorted = _is_monotonic(steps)
        self.is_outlier = bool(abs(steps[0]) > 4 * np.ptp(values) > 0)
        self.lacks_decimal_mark = len(cells) >= _MIN_ROW_COUNT and not any(
            cell.lstrip("-").isdecimal() for cell in cells
        )
        self.has_padded_integers = self.lacks_decimal_mark and bool((values % 1 == 0).any())
        self.has_long_fractions = self.lacks_decimal_mark and bool(
            np.mean(values != values.round(3)) > 0.5
        )
        self.holds_years = _are_years(values)


def is_numeric_header(head: TableHead, index: int, row: Row) -> bool:
    """Decide whether a first row that holds numbers is the header.

    Args:
        head: The first rows of the file.
        index: The row's index.
        row: Its cells, aligned with the columns.

    Returns:
        True for a header, and False for a sample.

    Raises:
        PerceptraError: If the row could be either.
    """
    number_indices = [j for j, cell in enumerate(row) if is_number(cell)]
    if not number_indices or not head.get_rows_from(index + 1):
        return False
    first_column = head.get_column(0, index + 1)
    has_index_corner = number_indices[0] == 1 and is_unnamed(row[0])
    labels = np.array([to_number(row[j]) for j in number_indices])
    pattern = _match_pattern(labels) if all(row[j].isdecimal() for j in number_indices) else None
    if pattern is None:
        if has_index_corner and could_be_row_names(first_column):
            raise make_ambiguous_row_error(head, index)
        return False

    has_several_labels = len(labels) > 1
    counts_from_zero = pattern.is_count and pattern.is_pandas_default and has_several_labels
    if has_index_corner and is_row_counter(first_column):
        return True
    if has_index_corner and counts_from_zero and not any(map(_is_fraction, first_column)):
        return True
    words = [cell for cell in head.get_value_cells(row) if not is_number(cell)]
    has_names = bool(words) and all(w[:1].isalpha() and not is_missing_value(w) for w in words)
    if has_names and (counts_from_zero or pattern.is_years):
        return True

    comparisons = []
    for j, label in zip(number_indices, labels, strict=True):
        column = head.get_column(j, index + 1)
        if numbers := list(filter(is_number, column)):
            comparisons.append(_ColumnComparison(label, numbers))
        elif counts_from_zero and not any(map(is_missing_value, column)):
            return True  # a sample would have text or a Boolean in this column
    if not comparisons:
        return False

    differs_from_data = np.mean([c.lacks_decimal_mark or c.is_outlier for c in comparisons]) > 0.5
    if not pattern.is_years and any(c.is_sorted for c in comparisons):
        differs_from_data = np.False_  # a sorted column often starts at a round number
    has_year_labels = pattern.is_years and not all(c.holds_years for c in comparisons)
    if differs_from_data and len(first_column) >= _MIN_ROW_COUNT:
        if has_year_labels:
            return True
        if pattern.is_pandas_default and any(c.has_padded_integers for c in comparisons):
            return True
        is_distinctive = any(c.has_long_fractions or c.is_outlier for c in comparisons)
        if pattern.is_count and len(labels) > 2 and (counts_from_zero or is_distinctive):
            return True

    if counts_from_zero or differs_from_data or has_index_corner:
        raise make_ambiguous_row_error(head, index)
    is_likely_header = pattern.is_count or has_year_labels
    if is_likely_header and not all(c.continues_grid for c in comparisons):
        raise make_ambiguous_row_error(head, index)
    return False


def _match_pattern(labels: Array) -> _LabelPattern | None:
    """Return the pattern of the integers `labels`, or None if they do not resemble a header."""
    steps = np.diff(labels)
    count = len(labels)
    counts_from_zero = labels.tolist() == list(range(count))
    is_count = counts_from_zero or (count > 1 and labels.tolist() == list(range(1, count + 1)))
    is_pandas_default = counts_from_zero or labels.tolist() == [*range(count - 1), 0]
    is_years = count > 1 and _are_years(labels) and _is_monotonic(steps) and abs(steps).max() <= 25
    is_evenly_spaced = count > 2 and steps[0] != 0 and (steps == steps[0]).all()
    if is_count or is_pandas_default or is_years or is_evenly_spaced:
        return _LabelPattern(is_count, is_pandas_default, bool(is_years))
    return None


def _is_fraction(cell: str) -> bool:
    return is_number(cell) and not cell.lstrip("-").isdecimal()


def _are_years(values: Array) -> bool:
    return bool(((values >= 1800) & (values <= 2200)).all())


def _is_monotonic(steps: Array) -> bool:
    return bool((steps > 0).all() or (steps < 0).all())
