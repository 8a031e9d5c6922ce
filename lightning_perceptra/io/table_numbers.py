"""Parsing of table cells: numbers with a decimal point or a decimal comma, and Booleans."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from lightning_perceptra.arrays import Array, make_cell_error
from lightning_perceptra.errors import PerceptraError

_BOOLEAN_VALUES = {"false": 0.0, "true": 1.0}

_MISSING_VALUE = re.compile(
    r"[-+#<]?(n[/.]?[ad]\.?|nan|nat|null|none|inf|infinity|missing|unknown|lo[dq])>?"
    r"|[-–—?.*]*|\\N"  # including the empty cell
    r"|#.*[!?]"  # spreadsheet errors, such as #DIV/0!
    r"|[<>≤≥~≈] ?[-+]?[\d.,]+"  # censored measurements, such as <0.1
    r"|[-+]?[\d.]+e\+?\d{3,}",  # overflow
    re.IGNORECASE,
)

# These patterns search a column whose cells are joined by newlines. The mark in 1,234 is ambiguous:
# it is decimal or a thousands separator. In 0,234, 1,23 and 1234,567 it can only be decimal.
_AMBIGUOUS_CELL = {mark: rf" *[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}} *\n" for mark in ".,"}
_AMBIGUOUS_MARK = {mark: re.compile("\n" + _AMBIGUOUS_CELL[mark]) for mark in ".,"}
_DECIMAL_MARK = {
    mark: re.compile(f"\n(?!{_AMBIGUOUS_CELL[mark]})[^\n{mark}]*[{mark}]") for mark in ".,"
}
_GROUPED_NUMBER = re.compile(
    r"[+-]?[1-9]\d{0,2}(?:"
    r"([ '’\xa0\u2009\u202f])\d{3}(?:\1\d{3})*(?:[.,]\d+)?"  # 1 234 and 1'234.5
    r"|([.,])\d{3}(?:\2\d{3})*(?!\2)[.,]\d+"  # 1,234.5 and 1.234,5
    r"|([.,])\d{3}(?:\3\d{3})+)"  # 1,234,567
)


def _normalize_number(cell: str) -> str:
    """Remove padding and unambiguous thousands separators, and make the minus sign ASCII."""
    text = cell.strip().replace("−", "-")
    if match := _GROUPED_NUMBER.fullmatch(text):
        return text.replace(match[1] or match[2] or match[3], "")
    return text


def to_number(cell: str) -> float:
    """Return the number in `cell`, with either decimal mark, or NaN if it holds none."""
    text = _normalize_number(cell)
    if "_" not in text and not text.endswith(",") and text.isascii():
        with suppress(ValueError):
            return float(text.replace(",", "."))
    return math.nan


def is_number(cell: str) -> bool:
    """Return whether `cell` is a finite number."""
    return math.isfinite(to_number(cell))


def parse_boolean(cell: str) -> float | None:
    """Return 1.0 for "True" and 0.0 for "False", in any letter case, and otherwise None."""
    return _BOOLEAN_VALUES.get(cell.strip().lower())


def is_boolean(cell: str) -> bool:
    """Return whether `cell` is "True" or "False", in any letter case."""
    return parse_boolean(cell) is not None


def is_value(cell: str) -> bool:
    """Return whether `cell` is a finite number or a Boolean."""
    return is_number(cell) or is_boolean(cell)


def is_missing_value(cell: str) -> bool:
    """Return whether `cell` is empty, or a placeholder for a value such as NA, #DIV/0! or <0.1."""
    return _MISSING_VALUE.fullmatch(cell) is not None


class ColumnParser:
    """Converts the cells of one column to float64, a block of rows at a time.

    The column is Boolean if its first cell is, and numeric otherwise. Both marks are parsed as
    decimal, and `check_decimal_marks` validates that assumption after the last block.

    Attributes:
        decimal_marks: The marks that are unambiguously decimal in some cell.
        ambiguous_cells: For each mark, the row number and text of the first cell in which it could
            be a thousands separator.
    """

    def __init__(self, source: object, description: str) -> None:
        self._source, self._description = source, description
        self._is_boolean: bool | None = None
        self.decimal_marks: set[str] = set()
        self.ambiguous_cells: dict[str, tuple[int, str]] = {}

    def format_location(self, row_number: int) -> str:
        """Return the file, row and column of a cell, for an error message."""
        return f"{self._source}, row {row_number}, {self._description}"

    def parse_cells(self, cells: Sequence[str], row_numbers: Sequence[int]) -> Array:
        """Return the values of `cells`, or raise a PerceptraError at the first invalid one."""
        if self._is_boolean is None:
            self._is_boolean = is_boolean(cells[0])
        if self._is_boolean:
            return self._parse_booleans(cells, row_numbers)
        with suppress(ValueError):
            return self._parse_normalized_numbers(cells, row_numbers)
        for row_number, cell in zip(row_numbers, cells, strict=True):
            if not is_number(cell):
                raise make_cell_error(self.format_location(row_number), cell)
        return self._parse_normalized_numbers(list(map(_normalize_number, cells)), row_numbers)

    def _parse_booleans(self, cells: Sequence[str], row_numbers: Sequence[int]) -> Array:
        values = list(map(parse_boolean, cells))
        if None in values:
            index = values.index(None)
            raise PerceptraError(
                f"{self.format_location(row_numbers[index])} holds {cells[index].strip()[:40]!r}, "
                "but the column starts with True or False: use only Booleans or only numbers in it."
            )
        return np.array(values, dtype=np.float64)

    def _parse_normalized_numbers(self, cells: Sequence[str], row_numbers: Sequence[int]) -> Array:
        """Parse all cells in one NumPy call. Raise ValueError if one is invalid or unnormalized."""
        text = "\n" + "\n".join(cells) + "\n"
        if "_" in text or "\t" in text or not text.isascii() or text.count("\n") > len(cells) + 1:
            raise ValueError
        if "," in text:
            cells = text[1:-1].replace(",", ".").split("\n")
        values = np.array(cells, dtype=np.float64)
        if not np.isfinite(values).all():
            raise ValueError
        for mark in ".,":
            if mark not in text:
                continue
            if mark not in self.decimal_marks and _DECIMAL_MARK[mark].search(text):
                self.decimal_marks.add(mark)
            if mark not in self.ambiguous_cells and (match := _AMBIGUOUS_MARK[mark].search(text)):
                row_number = row_numbers[text.count("\n", 0, match.start())]
                self.ambiguous_cells[mark] = row_number, match[0].strip()
        return values


def check_decimal_marks(parsers: Sequence[ColumnParser], assume_point: bool) -> None:
    """Reject a cell such as 1,234 unless its column, or else its table, has that decimal mark.

    Args:
        parsers: The parser of each column in use, after the last block.
        assume_point: Whether a point is decimal in a table that has no unambiguous cell.

    Raises:
        PerceptraError: If the mark in a cell could be a thousands separator.
    """
    table_marks = {mark for parser in parsers for mark in parser.decimal_marks}
    if not table_marks and assume_point:
        table_marks = {"."}
    for parser in parsers:
        for mark, (row_number, cell) in parser.ambiguous_cells.items():
            if (parser.decimal_marks or table_marks) != {mark}:
                raise PerceptraError(
                    f"{parser.format_location(row_number)} holds {cell!r}, which could be "
                    f"{cell.replace(mark, '')} or {cell.replace(mark, '.')}0: write it as one of "
                    "those, and save without thousands separators."
                )
