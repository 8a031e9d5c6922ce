"""Reading of the rows of an .xlsx workbook as text cells."""

from collections.abc import Iterator, Set
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.table_head import HEAD_ROW_COUNT, Row
from lightning_perceptra.io.table_layout import contains_names
from lightning_perceptra.io.table_numbers import is_value

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet


def read_workbook_rows(path: Path, file: BinaryIO, expected_names: Set[str]) -> Iterator[Row]:
    """Yield the rows of the first sheet that has `expected_names`, or else two values in one row.

    Args:
        path: The workbook, for error messages.
        file: The workbook, opened for reading.
        expected_names: The folded column names that the caller asked for.

    Raises:
        PerceptraError: If a row consists of formulas that have no saved values.
    """
    from openpyxl import load_workbook
    from openpyxl.cell.read_only import EMPTY_CELL

    def score_sheet(sheet: "ReadOnlyWorksheet") -> tuple[bool, int]:
        sheet.reset_dimensions()  # some programs store a range that omits rows
        head = [
            list(map(_format_cell, values))
            for values in islice(sheet.iter_rows(values_only=True), HEAD_ROW_COUNT)
        ]
        value_count = max((sum(map(is_value, row)) for row in head), default=0)
        has_names = value_count > 0 and any(contains_names(row, expected_names) for row in head)
        return has_names, min(2, value_count)

    blank_row_numbers = set()
    with closing(load_workbook(file, read_only=True, data_only=True)) as workbook:
        sheet = max(workbook.worksheets, key=score_sheet)
        for row_number, cells in enumerate(sheet.iter_rows(), start=1):
            row = [_format_cell(cell.value) for cell in cells]
            # A formula whose saved value is the empty string has the type "str".
            if not any(row) and any(c is not EMPTY_CELL and c.data_type == "n" for c in cells):
                blank_row_numbers.add(row_number)
            yield row
    if blank_row_numbers:
        _check_no_formulas(path, file, sheet.title, blank_row_numbers)


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        # The exponent form keeps every digit, and cannot be mistaken for a thousands separator.
        return f"{value:.16e}"
    return str(value)


def _check_no_formulas(
    path: Path, file: BinaryIO, sheet_name: str, blank_row_numbers: Set[int]
) -> None:
    """Reject a row that appears blank only because its formulas were never calculated."""
    from openpyxl import load_workbook

    with closing(load_workbook(file, read_only=True)) as workbook:
        sheet = workbook[sheet_name]
        sheet.reset_dimensions()
        for row_number, cells in enumerate(sheet.iter_rows(), start=1):
            if row_number in blank_row_numbers and any(cell.data_type == "f" for cell in cells):
                raise PerceptraError(
                    f"{path}, row {row_number} has formulas without saved values: open the "
                    "workbook in a spreadsheet program and save it."
                )
