"""Over generated layouts, the reader returns the exact values of all rows or raises."""

import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.tables import read_inputs, read_table

CASE_COUNT = 400
DELIMITERS = [",", ";", "\t", "|", " ", "   ", ", ", "mixed"]
PREAMBLES = ["Results\n", "Results of the second trial run today\n\n", "# seed 42\n", "# a,1\n#\n"]
INVALID_CELLS = ["", "NA", "nan", "?", "-", "n.d.", "<0.1", "#N/A", "#DIV/0!", "inf", "error"]


@dataclass
class GeneratedTable:
    text: str
    names: list[str]
    values: list[list[float]]
    has_header: bool
    has_text_column: bool
    is_unambiguous: bool


def generate_column(rng, row_count, decimal_mark):
    """Return the cells of a column and their values."""
    kind = rng.choice(["float", "float", "rounded", "integer", "boolean"])
    if kind == "boolean":
        values = [rng.random() < 0.5 for _ in range(row_count)]
        spell = rng.choice([str, str.upper])
        return [spell(str(value)) for value in values], list(map(float, values))
    if kind == "integer":
        values = [rng.randint(-5, 60) for _ in range(row_count)]
    else:
        digit_count = 2 if kind == "rounded" else 12
        values = [round(rng.gauss(0, 20), digit_count) for _ in range(row_count)]
    return [repr(value).replace(".", decimal_mark) for value in values], list(map(float, values))


def generate_row_names(rng, row_count):
    numbers = rng.sample(range(1, 3 * row_count), row_count)
    return rng.choice(
        [
            [str(i + 1) for i in range(row_count)],
            list(map(str, numbers)),
            list(map(str, sorted(numbers))),
            [f"s{number}" for number in numbers],
            [f"#{number}" for number in numbers],
        ]
    )


def generate_table(rng, is_damaged):
    """Return a random table. A damaged one has invalid cells in one of its first rows."""
    delimiter = rng.choice(DELIMITERS)
    decimal_mark = "." if "," in delimiter else rng.choice("..,")
    row_count, column_count = rng.choice([4, 7, 30]), rng.randint(2, 4)
    columns = [generate_column(rng, row_count, decimal_mark) for _ in range(column_count)]
    rows = [list(row) for row in zip(*(cells for cells, _ in columns), strict=True)]
    values = [list(row) for row in zip(*(values for _, values in columns), strict=True)]
    layout = rng.choice(["plain", "no header", "write.table", "write.csv", "label", "bare label"])
    if is_damaged:
        # Empty cells need a visible delimiter, and a label that keeps their row from being blank.
        allows_empty = layout.endswith("label") and delimiter not in (" ", "   ", "mixed")
        invalid_cells = INVALID_CELLS if allows_empty else INVALID_CELLS[1:]
        row, cell = rows[rng.choice([0, 0, 1])], rng.choice(invalid_cells)
        for j in rng.sample(range(column_count), rng.randint(1, column_count)):
            row[j] = cell

    quote = rng.choice(["", '"'])
    has_header = layout not in ("no header", "bare label")
    names = ["dose", "age", "mass", "y"][:column_count]
    header = [quote + name + quote for name in names]
    if layout in ("write.table", "write.csv", "label", "bare label"):
        labels = generate_row_names(rng, row_count)
        if layout.endswith("label"):
            prefix = rng.choice(["s", "#"])
            labels = [f"{prefix}{i}" for i in range(row_count)]
        rows = [[quote + label + quote, *row] for label, row in zip(labels, rows, strict=True)]
        header = {"write.table": [], "write.csv": ['""']}.get(layout, ["id"]) + header
    if has_header:
        rows.insert(0, header)
    else:
        first_number = 2 if layout == "bare label" else 1
        names = [f"column {first_number + j}" for j in range(column_count)]

    lines = []
    for row in rows:
        line = row[0]
        for cell in row[1:]:
            line += (rng.choice([" ", "\t", "  \t"]) if delimiter == "mixed" else delimiter) + cell
        lines.append(line)
    if delimiter == "mixed":  # so that the data are never delimited by tabs alone
        lines[-1] = " ".join(rows[-1])
    preamble = rng.choice(["", "", *PREAMBLES])
    text = preamble + rng.choice(["\n", "\r\n"]).join(lines) + rng.choice(["", "\n", "\n\n"])
    is_unambiguous = has_header and not (layout == "write.table" and not quote and "," in delimiter)
    return GeneratedTable(text, names, values, has_header, layout.endswith("label"), is_unambiguous)


def read_values(table, reader):
    """Return the rows that `reader` gives, after checking the column names."""
    Path("table.txt").write_bytes(table.text.encode())
    if reader == "inputs":
        return read_inputs("table.txt", table.names).tolist()
    if reader == "named" or table.has_text_column:
        samples = read_table("table.txt", table.names[:-1], table.names[-1])
    else:
        samples = read_table("table.txt")
    assert [*samples.x_names, samples.y_name] == table.names, table.text
    return np.column_stack([samples.x, samples.y]).tolist()


@pytest.mark.parametrize("reader", ["default", "named", "inputs"])
def test_valid_tables_give_all_rows_exactly(reader):
    rng = random.Random(0)
    read_count = 0
    for _ in range(CASE_COUNT):
        table = generate_table(rng, is_damaged=False)
        try:
            values = read_values(table, reader)
        except PerceptraError as error:
            assert not table.is_unambiguous, f"{error}\n{table.text}"
        else:
            assert values == table.values, table.text
            read_count += 1
    assert read_count > 0.9 * CASE_COUNT


@pytest.mark.parametrize("selects_by_number", [False, True])
def test_a_damaged_row_is_never_skipped(selects_by_number):
    rng = random.Random(1)
    for _ in range(2 * CASE_COUNT):
        table = generate_table(rng, is_damaged=True)
        Path("table.txt").write_bytes(table.text.encode())
        columns = {}
        if table.has_text_column:
            columns = {"x": list(range(2, len(table.names) + 1)), "y": len(table.names) + 1}
        if not selects_by_number and (table.has_header or table.has_text_column):
            columns = {"x": table.names[:-1], "y": table.names[-1]}
        with pytest.raises(PerceptraError):
            read_table("table.txt", **columns)
            pytest.fail(f"No error for:\n{table.text}")
