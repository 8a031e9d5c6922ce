"""Selection of a table's input and target columns, by name or by number."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import PerceptraError, check_choice, check_count
from lightning_perceptra.io.table_labels import LabelCollector
from lightning_perceptra.io.table_layout import fold

Column = str | int
Columns = Column | Sequence[Column]


@dataclass(frozen=True)
class OpenTable:
    """A table file whose column names are known, and whose values can be read once.

    Attributes:
        path: The file, for error messages.
        names: The names of all columns.
        read_columns: Returns the columns at k indices as [n, k]. If it is given a `LabelCollector`
            and the last column holds text, that column goes to the collector.
        index_columns: The indices of row names and empty margins, which are never a default.
        array_columns: For an archive, the column names of each array, by its folded name.
    """

    path: Path
    names: list[str]
    read_columns: Callable[[list[int], LabelCollector | None], Array]
    index_columns: Container[int] = ()
    array_columns: dict[str, list[str]] = field(default_factory=dict)


def split_columns(x: Columns | None, names: Sequence[str] = ()) -> list[Column]:
    """Return `x` as a list. A string is split at commas, unless it is one of `names`."""
    if x is None:
        return []
    if isinstance(x, str) and fold(x) not in map(fold, names):
        return [name.strip() for name in x.split(",")]
    return [x] if isinstance(x, str | int) else list(x)


def find_column(table: OpenTable, column: Column, allow_number: bool = True) -> int:
    """Return the index of the column named `column`, or else of the one with that number.

    Raises:
        PerceptraError: If no column matches, or several do.
    """
    name = str(column).strip()
    matches = [j for j, other in enumerate(table.names) if other == name]
    if not matches:
        matches = [j for j, other in enumerate(table.names) if fold(other) == fold(name)]
    if len(matches) > 1:
        numbers = " or ".join(str(j + 1) for j in matches)
        remedy = f"give its number, {numbers}" if allow_number else "rename all but one"
        raise PerceptraError(f"{table.path} has {len(matches)} columns named {name!r}: {remedy}.")
    if matches:
        return matches[0]
    if allow_number and name.isdecimal():
        return check_count(f"A column number of {table.path}", int(name), high=len(table.names)) - 1
    return table.names.index(check_choice("column", name, table.names))


def select_columns(table: OpenTable, x: Columns | None, y: Column | None) -> list[int]:
    """Return the indices of the inputs `x` and then of the target `y`, applying the defaults.

    Raises:
        PerceptraError: If a column is unknown or used twice, or there is no input or no target.
    """
    arrays = table.array_columns
    if y is None and "y" in arrays:
        if len(arrays["y"]) > 1:
            raise PerceptraError(
                f"{table.path} has several targets: give y as one of {arrays['y']}."
            )
        y = arrays["y"][0]
    if x is None and "x" in arrays and "y" in arrays and y not in arrays["x"]:
        x = arrays["x"]

    inputs = []
    for column in split_columns(x, table.names):
        if column not in table.names and fold(str(column)) in arrays:
            inputs += [find_column(table, name) for name in arrays[fold(str(column))]]
        else:
            inputs.append(find_column(table, column))
    unused = [
        j for j in range(len(table.names)) if j not in inputs and j not in table.index_columns
    ]
    targets = unused[-1:] if y is None else [find_column(table, y)]
    if x is None:
        inputs = [j for j in unused if j not in targets]
    indices = inputs + targets
    if not inputs or not targets or len(set(indices)) < len(indices):
        raise PerceptraError(
            f"{table.path} has the columns {', '.join(table.names) or '(none)'}: it needs at least "
            "one as x and another as y, each used once."
        )
    return indices
