"""Decoding of a delimited text file, detection of its delimiter, and splitting into rows."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.table_head import (
    HEAD_ROW_COUNT,
    WHITESPACE,
    Row,
    RowSource,
    has_comment_prefix,
    is_sentence,
)
from lightning_perceptra.io.table_layout import contains_names, fold
from lightning_perceptra.io.table_numbers import is_missing_value, is_number, is_value

if TYPE_CHECKING:
    from _csv import Reader

_END_MARKER = "\0"  # follows the last line, so that an unclosed quote is detected there too


def read_text_rows(path: Path, content: bytes, expected_names: Set[str]) -> RowSource:
    """Split a text file into rows of cells.

    Args:
        path: The file, for error messages.
        content: Its bytes.
        expected_names: The folded column names that the caller asked for.

    Returns:
        The rows, which are split lazily, and the delimiter.

    Raises:
        PerceptraError: If the file is empty or binary, or its quotation marks are unbalanced.
    """
    from bs4 import UnicodeDammit

    if not content:
        raise PerceptraError(f"{path} has no numbers: give a table with a row for each sample.")
    # Latin-1 accepts any bytes, so the result never depends on which optional encoding detector
    # is installed, and distinct labels are never merged into one replacement character.
    encodings = ["utf-8", "windows-1252", "latin-1"]
    text = UnicodeDammit(content, user_encodings=encodings).unicode_markup
    if text is None or "\0" in text:
        raise PerceptraError(f"{path} is not text: save it as CSV in UTF-8, as .xlsx or as .npz.")
    lines = io.StringIO(text, newline=None).readlines()
    delimiter = _detect_delimiter(lines[:HEAD_ROW_COUNT], expected_names)
    if '"' not in text:
        return RowSource(_split_lines(lines, delimiter), delimiter)

    quoted_cell_counts = {}
    head = islice(_split_records(path, lines, delimiter), HEAD_ROW_COUNT)
    for row_index, (line_index, _) in enumerate(head):
        if lines[line_index].lstrip(" ").startswith('"'):
            quoted_cell_counts[row_index] = lines[line_index].count('"') // 2
    rows = (row for _, row in _split_records(path, lines, delimiter))
    return RowSource(rows, delimiter, quoted_cell_counts)


def _split_lines(lines: Iterable[str], delimiter: str) -> "Reader":
    if delimiter == WHITESPACE:
        lines = (" ".join(line.split()) for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _split_records(path: Path, lines: list[str], delimiter: str) -> Iterator[tuple[int, Row]]:
    """Yield the index of each row's first line, and its cells. A quoted cell may span lines."""
    reader = _split_lines(chain(lines, [_END_MARKER]), delimiter)
    start = 0
    for row_number, row in enumerate(reader, start=1):
        if start == len(lines):  # only the end marker remains
            return
        stop = reader.line_num
        if stop > start + 1 and (
            stop > len(lines) or _contains_several_rows(lines[start:stop], delimiter, len(row))
        ):
            raise PerceptraError(
                f"{path}, row {row_number} opens a quotation mark that encloses the rows below "
                "it: close or remove it."
            )
        yield start, row
        start = stop


def _contains_several_rows(lines: Sequence[str], delimiter: str, cell_count: int) -> bool:
    """Return whether the `lines` of one record are separate rows that stray quotes have joined."""
    rows = _split_lines((line.replace('"', "") for line in lines), delimiter)
    return sum(len(row) >= cell_count and any(map(is_value, row)) for row in rows) > 1


def _detect_delimiter(lines: list[str], expected_names: Set[str]) -> str:
    """Return the delimiter that reveals `expected_names`, or else the one that yields most values.

    A comma is always a candidate. It competes with a tab, semicolon or bar that occurs in most
    lines, and otherwise with whitespace.
    """
    nonblank_lines = [line for line in lines if line.strip()]
    if _is_single_column(nonblank_lines, expected_names):
        return "\t"  # so that a comma is decimal

    table_lines = [line for line in nonblank_lines if not has_comment_prefix(line)]
    table_lines = table_lines or nonblank_lines

    def score_delimiter(delimiter: str) -> tuple[bool, float]:
        cells = [c for row in _split_lines(table_lines, delimiter) for c in row if c.strip()]
        has_names = not any(map(is_number, expected_names)) and any(
            contains_names(row, expected_names) for row in _split_lines(lines, delimiter)
        )
        return has_names, sum(map(is_value, cells)) ** 2 / max(1, len(cells))

    candidates = [
        delimiter
        for delimiter in "\t;|"
        if 2 * sum(delimiter in line for line in table_lines) > len(table_lines)
    ]
    if not candidates:
        return max([",", WHITESPACE], key=score_delimiter)
    if "\t" in candidates and _mixes_tabs_and_spaces(nonblank_lines, expected_names):
        candidates[0] = WHITESPACE
    return max([*candidates, ","], key=score_delimiter)


def _is_single_column(lines: list[str], expected_names: Set[str]) -> bool:
    """Return whether the only expected name is alone on its line, above lines of one number."""
    header_indices = [
        index
        for index, line in enumerate(lines)
        if contains_names(re.split(r"[,;|\t]", line.replace('"', "")), expected_names)
    ]
    if len(header_indices) != 1:
        return False
    header, *data_lines = lines[header_indices[0] :]
    is_alone = {fold(header.replace('"', ""))} == expected_names
    return is_alone and 2 * sum(map(is_number, data_lines)) >= len(data_lines)


def _mixes_tabs_and_spaces(lines: list[str], expected_names: Set[str]) -> bool:
    """Return whether nonblank `lines`, most of which contain tabs, are delimited by any whitespace.

    Splitting at whitespace would shift the cells after an empty one, and split a text such as
    "lot 3". It is therefore chosen only if it gives the header and all rows one width, and
    splitting at tabs does not give a regular table.
    """
    by_tab = [next(_split_lines([line], "\t")) for line in lines]
    by_space = [next(_split_lines([line], WHITESPACE)) for line in lines]
    width = len(by_space[-1])
    start = len(lines)
    while start and len(by_space[start - 1]) == width and _count_data_cells(by_space[start - 1]):
        start -= 1
    while start < len(lines) and "\t" not in lines[start]:
        if 2 * _count_data_cells(by_space[start]) >= width:
            break
        start += 1  # a title with a number in it
    if start == len(lines) or any("\t" in line for line in lines[: max(0, start - 1)]):
        return False

    header = by_space[start - 1] if start else []
    if header[:1] == ["#"]:
        header = header[1:]
    tab_widths = {len(row) for row in by_tab[start:]}
    has_only_tabs = all(map(_has_same_cells, by_tab[start:], by_space[start:]))
    if start:
        has_names = contains_names(header, expected_names)
        if contains_names(by_tab[start - 1], expected_names) and not has_names:
            return False
        if "\t" in lines[start - 1]:
            # A header that is one name short may be R's, unless it fits the tabs exactly.
            fits_tabs = tab_widths == {len(by_tab[start - 1])}
            if len(header) != width and (len(header) != width - 1 or fits_tabs):
                return False
        elif len(header) in (width, max(2, width - 1)) and has_only_tabs:
            # Only the line above the data has spaces, so it is a header, a title or a comment.
            is_title = is_sentence(header) or any(map(is_number, header))
            return has_names or not (is_title or lines[start - 1].startswith("#"))

    if has_only_tabs:
        return False
    has_joined_values = any(_joins_values(cell) for row in by_tab[start:] for cell in row)
    return has_joined_values or len(tab_widths) > 1


def _count_data_cells(row: Row) -> int:
    return sum(is_value(cell) or is_missing_value(cell) for cell in row)


def _has_same_cells(tab_row: Row, space_row: Row) -> bool:
    """Return whether both splits of a line agree, ignoring padding and trailing tabs."""
    return [cell.strip() for cell in tab_row[: len(space_row)]] == space_row


def _joins_values(cell: str) -> bool:
    """Return whether `cell` holds adjacent values, as "21.5 6" does and the number "1 234" not."""
    words = cell.split()
    return any(is_value(a) and is_value(b) for a, b in pairwise(words)) and not is_number(cell)
