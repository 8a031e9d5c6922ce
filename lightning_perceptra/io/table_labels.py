"""Parsing of a target column whose cells are the labels of two classes."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_perceptra.arrays import make_cell_error
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.table_numbers import is_boolean, is_number, parse_boolean

Targets = NDArray[np.str_] | NDArray[np.float64]

# Narrower than `is_missing_value`, because "none", "unknown", "-" and "<50" are valid labels.
_MISSING_LABEL = re.compile(r"|n/?a|nan|null|\?|<na>|#.*", re.IGNORECASE)


def some_of(values: Sequence[Any]) -> str:
    """Format the first four strings or numbers of `values` for an error message."""
    items = [repr(value[:20]) if isinstance(value, str) else f"{value:g}" for value in values[:4]]
    if len(values) > 4:
        items.append("…")
    return ", ".join(items)


class LabelCollector:
    """Collects a target column, a block of rows at a time, if its first cell is not a number.

    Attributes:
        labels: The cells collected so far, stripped and in Unicode normal form C.
    """

    def __init__(self) -> None:
        self.labels: list[str] = []
        self._is_text: bool | None = None
        self._first_locations: dict[str, str] = {}

    def collect_cells(
        self,
        cells: Sequence[str],
        row_numbers: Sequence[int],
        format_location: Callable[[int], str],
    ) -> bool:
        """Store `cells` if the column holds labels, and return whether it does."""
        if self._is_text is None:
            self._is_text = not is_number(cells[0])
        if not self._is_text:
            return False
        for row_number, cell in zip(row_numbers, cells, strict=True):
            label = unicodedata.normalize("NFC", cell.strip())
            self.labels.append(label)
            if label not in self._first_locations:
                self._first_locations[label] = format_location(row_number)
        return True

    def build_targets(self) -> Targets:
        """Return the labels [n] as strings, or as 1 and 0 if all of them are True or False.

        Raises:
            PerceptraError: If a label is missing, if labels are mixed with numbers, or if there
                are more than two distinct labels.
        """
        classes = list(self._first_locations)
        if all(map(is_boolean, classes)):
            return np.array(list(map(parse_boolean, self.labels)), dtype=np.float64)
        has_numbers = any(map(is_number, classes))
        for label, location in self._first_locations.items():
            if has_numbers or _MISSING_LABEL.fullmatch(label):
                raise make_cell_error(location, label)
        if len(classes) > 2:
            raise PerceptraError(
                f"{self._first_locations[classes[2]]} is a third text of {len(classes):,} "
                f"({some_of(classes)}): a target is numbers or two classes, so keep two, or "
                "choose another column as y."
            )
        return np.array(self.labels)


def parse_labels(y: object) -> Targets | None:
    """Validate an array, list or Series of strings as labels. Return None for any other `y`."""
    if hasattr(y, "detach") or getattr(getattr(y, "dtype", None), "kind", "O") not in "OUST":
        return None
    array = np.asarray(y, dtype=object)
    if not array.size or not isinstance(array.flat[0], str):
        return None
    cells = ["" if cell is None else str(cell) for cell in array.flat]
    collector = LabelCollector()
    if not collector.collect_cells(cells, range(1, len(cells) + 1), "y, row {}".format):
        return None
    return collector.build_targets().reshape(array.shape)
