"""The arrays of an .npz archive as the columns of a table."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lightning_perceptra.arrays import Array, as_floats
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.table_columns import OpenTable
from lightning_perceptra.io.table_labels import LabelCollector
from lightning_perceptra.io.table_layout import fold
from lightning_perceptra.io.table_numbers import ColumnParser


def build_archive_table(path: Path, arrays: Mapping[str, NDArray[np.generic]]) -> OpenTable:
    """Return a table in which each vector is a column, and a matrix `X` is the columns X1, X2, …

    Raises:
        PerceptraError: If two columns would have the same name.
    """
    columns: dict[str, NDArray[np.generic]] = {}
    array_columns = {}
    for key, array in arrays.items():
        if array.ndim not in (1, 2) or not array.size:
            continue
        vectors = array.reshape(len(array), -1).T
        names = [f"{key}{j + 1}" for j in range(len(vectors))] if len(vectors) > 1 else [key]
        if duplicates := columns.keys() & names:
            raise PerceptraError(f"{path} has two columns {min(duplicates)!r}: rename an array.")
        array_columns[fold(key)] = names
        columns.update(zip(names, vectors, strict=True))
    all_names = list(columns)

    def read_columns(indices: list[int], label_collector: LabelCollector | None) -> Array:
        selected = {all_names[j]: columns[all_names[j]] for j in indices}
        if len(set(map(len, selected.values()))) > 1:
            shapes = ", ".join(f"{key} {array.shape}" for key, array in arrays.items())
            raise PerceptraError(
                f"{path} has arrays of different lengths ({shapes}): choose x and y."
            )
        target_name = all_names[indices[-1]]
        target = selected[target_name]
        if label_collector and target.dtype.kind in "US":
            format_location = ColumnParser(path, f"column {target_name!r}").format_location
            cells = target.astype(str).tolist()
            if label_collector.collect_cells(cells, range(1, len(cells) + 1), format_location):
                selected[target_name] = np.zeros(len(cells))
        return np.column_stack(
            [
                as_floats(f"{path}, column {name!r}", vector, finite=True)
                for name, vector in selected.items()
            ]
        )

    return OpenTable(path, all_names, read_columns, array_columns=array_columns)
