"""Conversion of the data rows of a text file or a worksheet to an array."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from lightning_perceptra.arrays import Array, make_cell_error
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.table_head import WHITESPACE, Row, RowSource
from lightning_perceptra.io.table_labels import LabelCollector
from lightning_perceptra.io.table_layout import Layout
from lightning_perceptra.io.table_numbers import ColumnParser, check_decimal_marks

_BLOCK_ROW_COUNT = 512

_TOTAL_WORDS = ("total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal")
_MEAN_WORDS = ("mean", "average", "avg", "mittelwert", "moyenne")
_SUMMARY_LABELS = {
    spelling + colon: word
    for word in (*_TOTAL_WORDS, *_MEAN_WORDS)
    for spelling in (word, word.capitalize(), word.title(), word.upper())
    for colon in ("", ":")
}


def parse_rows(
    path: Path,
    source: RowSource,
    layout: Layout,
    column_indices: list[int],
    label_collector: LabelCollector | None,
) -> Array:
    """Convert some columns of all data rows.

    Args:
        path: The file, for error messages.
        source: All of its rows.
        layout: The position of the data among them.
        column_indices: The columns to convert.
        label_collector: Receives the last of those columns if it holds text. Its values are then 0.

    Returns:
        The values [n, len(column_indices)].

    Raises:
        PerceptraError: If a row or a cell is invalid, or there is no data row.
    """
    # Counters are parsed too: a row without its number is a total or a note, and not a sample.
    parsers = {}
    for j in [*column_indices, *layout.counter_columns]:
        name = layout.names[j]
        parsers[j] = ColumnParser(path, f"column {name!r}" if name else f"column {j + 1}")
    unused_indices = [j for j in range(len(layout.names)) if j not in parsers]
    target_index = column_indices[-1]

    blocks: list[Array] = []
    all_row_numbers: list[int] = []
    summary_labels: dict[int, str] = {}
    for row_numbers, rows in _iterate_blocks(path, source, layout):
        columns = list(zip(*rows, strict=False))
        if label_collector and label_collector.collect_cells(
            columns[target_index], row_numbers, parsers[target_index].format_location
        ):
            columns[target_index] = ("0",) * len(rows)
        parsed = [parser.parse_cells(columns[j], row_numbers) for j, parser in parsers.items()]
        blocks.append(np.column_stack(parsed[: len(column_indices)]))
        for j in unused_indices:
            summary_labels |= _find_summary_labels(columns[j], row_numbers)
        all_row_numbers += row_numbers
    if not blocks:
        raise PerceptraError(f"{path} has no numbers below its header: add a row for each sample.")

    if len(layout.names) == 1:  # a blank row in a single column is a missing value
        for expected_number, row_number in enumerate(all_row_numbers, start=layout.data_start + 1):
            if row_number != expected_number:
                raise make_cell_error(parsers[0].format_location(expected_number), "")
    # Semicolons come from locales in which 1.234 is an integer.
    check_decimal_marks(list(parsers.values()), assume_point=source.delimiter != ";")
    values = np.concatenate(blocks)
    if summary_labels:
        _check_summary_rows(path, values, all_row_numbers, summary_labels)
    return values


def _iterate_blocks(
    path: Path, source: RowSource, layout: Layout
) -> Iterator[tuple[Sequence[int], list[Row]]]:
    """Yield blocks of row numbers and nonblank data rows, padded to the table's width."""
    width = len(layout.names)
    data_rows = islice(source.rows, layout.data_start, None)
    next_number = layout.data_start + 1
    while rows := list(islice(data_rows, _BLOCK_ROW_COUNT)):
        row_numbers: Sequence[int] = range(next_number, next_number + len(rows))
        next_number += len(rows)
        contents = list(map(str.strip, map("".join, rows)))
        if not all(contents):
            row_numbers = [n for n, content in zip(row_numbers, contents, strict=True) if content]
            rows = [row for row, content in zip(rows, contents, strict=True) if content]
        if set(map(len, rows)) != {width}:
            for row_number, row in zip(row_numbers, rows, strict=True):
                # Whitespace cannot delimit an empty cell, so a short row may be misaligned.
                is_short = source.delimiter == WHITESPACE and len(row) < width
                if is_short or "".join(row[width:]).strip():
                    raise PerceptraError(
                        f"{path}, row {row_number} has {len(row)} cells and the table has "
                        f"{width} columns: give each row one cell per column, and put "
                        "quotation marks around a cell that holds the delimiter."
                    )
                row += [""] * (width - len(row))
        if rows:
            yield row_numbers, rows


def _find_summary_labels(cells: Sequence[str], row_numbers: Sequence[int]) -> dict[int, str]:
    """Return the cells such as "Total" and "Mean", by row number."""
    if _SUMMARY_LABELS.keys().isdisjoint(map(str.strip, cells)):
        return {}
    labels = zip(row_numbers, map(str.strip, cells), strict=True)
    return {row_number: label for row_number, label in labels if label in _SUMMARY_LABELS}


def _check_summary_rows(
    path: Path, values: Array, row_numbers: list[int], labels: dict[int, str]
) -> None:
    """Reject a row that summarizes the others.

    A sample may also be labelled "total" or "average". The label must therefore be unique, and
    either be a total in the last row, or have the sum or mean of the other rows as its values.
    """
    is_labelled = np.isin(row_numbers, list(labels))
    samples = values[~is_labelled]
    if not len(samples):
        return
    all_labels = list(labels.values())
    for label in dict.fromkeys(all_labels):
        if all_labels.count(label) > 1:
            continue
        row_number = list(labels)[all_labels.index(label)]
        row_values = values[row_numbers.index(row_number)]
        if _SUMMARY_LABELS[label] in _TOTAL_WORDS:
            is_last = row_number == row_numbers[-1]
            is_summary = is_last or np.allclose(row_values, samples.sum(0), rtol=0.01, atol=0)
        else:
            is_summary = np.allclose(row_values, samples.mean(0), 0.01, 0.01 * samples.std(0))
        if is_summary:
            raise PerceptraError(
                f"{path}, row {row_number} is labelled {label!r} and appears to summarize the "
                "other rows: delete it, or change its label if it is a sample."
            )
