"""The transform from inputs and targets as the user has them to those that the weights act on.

Everything that a user is handed is in the user's units. `Inputs.__call__` is the only place where
the standardisation is applied, and `Inputs.fold_scaling` gives the same map as a change of weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lightning_perceptra.arrays import Array, as_floats, as_points
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io import tables
from lightning_perceptra.io.table_columns import Column, Columns
from lightning_perceptra.io.table_labels import some_of
from lightning_perceptra.io.table_layout import fold


@dataclass(frozen=True)
class Inputs:
    """The columns that a population trained on, and their scaling.

    Attributes:
        dim: The number of input columns.
        names: Their names, if they have any. A DataFrame's labels are kept as text.
        target: The target column's name.
        mean: With `scale`, the standardisation z = (x − mean)/scale, if there is one. It `varies`
            if each member, or each seed, has a row of its own.
        classes: The target's two values that stand for −1 and +1, if it has classes.
    """

    dim: int
    names: list[str] | None = field(default=None, compare=False)
    target: str | None = field(default=None, compare=False)
    mean: list[Any] | None = None
    scale: list[Any] | None = None
    classes: list[Any] | None = field(default=None, compare=False)

    @property
    def varies(self) -> bool:
        return self.mean is not None and isinstance(self.mean[0], list)

    @property
    def is_named(self) -> bool:
        """Whether the columns have names other than pandas' default labels 0, 1, 2, …"""
        return self.names is not None and not _are_default_labels(self.names)

    def __getitem__(self, members: Any) -> "Inputs":
        """Those of one member, or of some."""
        if not self.varies:
            return self
        mean, scale = (np.array(rows)[members].tolist() for rows in (self.mean, self.scale))
        return replace(self, mean=mean, scale=scale)

    def of_members(self, members: Any) -> "Inputs":
        """Those of the members with these numbers, from a row for each seed."""
        return self[members % len(self.mean or [0])]

    def targets(self, y: Any) -> Array:
        """The targets as the loss takes them: each class becomes −1 or +1."""
        if not np.size(y):
            return np.empty(0)
        if self.classes is None:
            return as_floats("y", y, finite=True)
        given = tables.as_targets(y)
        is_encoded = isinstance(self.classes[0], str) and given.dtype.kind == "f"
        negative, positive = (given == c for c in ([-1.0, 1.0] if is_encoded else self.classes))
        if unknown := given[~(negative | positive)].tolist():
            raise PerceptraError(
                f"The target holds {unknown[0]!r}, and the classes are {self.classes[0]!r} and "
                f"{self.classes[1]!r}: give only those."
            )
        return np.where(positive, 1.0, -1.0)

    def describe_classes(self) -> str:
        """Such as "Classes: 'no' → −1, 'yes' → +1."."""
        low, high = (repr(c) if isinstance(c, str) else f"{c:g}" for c in self.classes or ())
        return f"Classes: {low} → −1, {high} → +1."

    def __call__(self, x: Any) -> Array:
        """Return the points [n, dim] that the weights act on, for what `select_columns` takes."""
        points = self.select_columns(x)
        if self.mean is None or self.scale is None:
            return points
        return np.asarray((points - self.mean) / self.scale)

    def fold_scaling(self, weight: Array, bias: Array) -> tuple[Array, Array]:
        """Convert an affine map of standardised inputs into the same map of the user's inputs.

        Args:
            weight: [..., fan_out, dim].
            bias: [..., fan_out].
        """
        if self.mean is None or self.scale is None:
            return weight, bias
        folded = weight / np.array(self.scale)[..., None, :]
        return folded, bias - (folded * np.array(self.mean)[..., None, :]).sum(-1)

    def unfold_scaling(self, weight: Array, bias: Array) -> tuple[Array, Array]:
        """The inverse of `fold_scaling`. A bias that cancels up to rounding error becomes 0."""
        if self.mean is None or self.scale is None:
            return weight, bias
        shifts = weight * np.array(self.mean)[..., None, :]
        unfolded_bias = bias + shifts.sum(-1)
        rounding_error = 4 * np.finfo(np.float64).eps * np.abs(shifts).sum(-1)
        unfolded_bias[np.abs(unfolded_bias) <= rounding_error] = 0
        return weight * np.array(self.scale)[..., None, :], unfolded_bias

    def select_columns(self, x: Any) -> Array:
        """Return the points [n, dim] in the user's units.

        Args:
            x: An array, whose columns are taken in order; or a DataFrame or the path of a file,
                whose columns are found by name.

        Raises:
            PerceptraError: If a column is missing, or it is unclear which one is meant.
        """
        if isinstance(x, str | Path):
            return self.read_points(x)
        if (labels := get_column_labels(x)) is not None and self._matches_by_name(labels):
            x = x.iloc[:, self.find_columns(labels)]
        return as_points(x, self.dim)

    def read_points(self, path: str | Path, x: Columns | None = None) -> Array:
        """Read every row of a file's input columns, or of the columns named `x` in their place."""
        if x is not None:
            names = [str(name).strip() for name in _split_names(x)]
        else:
            names = self._get_file_inputs(path) or list(tables.column_names(path))
        return self._order_columns(path, tables.read_inputs(path, names), names)[0]

    def read_samples(
        self,
        path: str | Path,
        x: Columns | None = None,
        y: Column | None = None,
        labels: bool = False,
    ) -> tables.Samples:
        """Read every row of a file's input columns and target column.

        Args:
            path: The file.
            x: Columns that replace those with the training run's names.
            y: A column that replaces the one with the training run's target name.
            labels: Whether the target may be text, even if no classes are known.

        Raises:
            PerceptraError: If a column is missing, or it is unclear which one is meant.
        """
        names = self._get_file_inputs(path) if x is None else None
        target = self.target if y is None else y
        if names and target is None:
            self._check_one_target_candidate(path, names)
        samples = tables.read_table(path, names or x, target, labels or bool(self.classes))
        if names:  # the reader takes a missing name such as "2" for a column number
            self.find_columns(samples.x_names)
        points, x_names = self._order_columns(path, samples.x, samples.x_names)
        return replace(samples, x=points, x_names=x_names)

    def find_columns(self, columns: Sequence[str]) -> list[int]:
        """Return the index in `columns` of each input's name."""
        indices = []
        for name in self.names or ():
            matches = [j for j, column in enumerate(columns) if column == name]
            matches = matches or [j for j, c in enumerate(columns) if fold(c) == fold(name)]
            if len(matches) != 1:
                raise PerceptraError(
                    f"The run's inputs are {', '.join(self.names or ())}, and the columns "
                    f"{', '.join(columns)} have {name!r} {len(matches)} times: rename them to "
                    "match."
                )
            indices += matches
        return indices

    def _matches_by_name(self, labels: Sequence[str]) -> bool:
        """Whether columns with these labels are matched by name, as opposed to by position."""
        has_integer_labels = all(map(str.isdecimal, labels))
        if self.names is None:
            if has_integer_labels and sorted(labels, key=int) != list(labels):
                raise PerceptraError(
                    f"The columns are labelled {', '.join(labels)}, and the run's inputs have no "
                    "labels to match them with: give an array, with the columns in training order."
                )
            return False
        if not self.is_named:
            return any(map(str.isdecimal, labels))
        return not _are_default_labels(labels) or any(map(str.isdecimal, self.names))

    def _get_file_inputs(self, path: str | Path) -> list[str] | None:
        """Return the names by which to find the inputs in a file, or None to go by position."""
        if self.names is None or self.is_named:
            return self.names
        return self.names if self._matches_by_name(tables.column_names(path, self.names)) else None

    def _check_one_target_candidate(self, path: str | Path, names: Sequence[str]) -> None:
        input_names = set(map(fold, names))
        others = [c for c in tables.column_names(path, names) if fold(c) not in input_names]
        if len(others) > 1:
            raise PerceptraError(
                f"The run's target has no name, and {path} has the columns {', '.join(others)} "
                "beside its inputs: name the target as y."
            )

    def _order_columns(
        self, path: str | Path, points: Array, names: Sequence[str]
    ) -> tuple[Array, tuple[str, ...]]:
        """Put the columns in training order if they have the training run's names."""
        if len(names) != self.dim:
            raise PerceptraError(
                f"The network takes {self.dim} inputs and the data has {len(names)} "
                f"({', '.join(names)} in {path}): choose the input columns with --x or --data.x."
            )
        if sorted(map(fold, names)) != sorted(map(fold, self.names or ())):
            return points, tuple(names)
        return points[:, self.find_columns(names)], tuple(self.names or ())


def two_classes(y: Any) -> list[Any]:
    """The values of a target that stand for −1 and +1: the lower or earlier one first."""
    values = np.unique(tables.as_targets(y)).tolist()
    if {*values} <= {-1.0, 1.0}:
        return [-1.0, 1.0]
    if len(values) != 2:
        raise PerceptraError(
            f"A classification loss needs a target with two values, and this has {len(values):,} "
            f"({some_of(values)}): keep two classes, or use loss: squared."
        )
    return sorted(values, key=lambda name: fold(name) if isinstance(name, str) else name)


def get_column_labels(x: object) -> list[str] | None:
    """Return a DataFrame's column labels as text, and None for anything else."""
    if hasattr(x, "iloc") and hasattr(x, "columns"):
        return [str(label) for label in x.columns]
    return None


def _are_default_labels(labels: Sequence[str]) -> bool:
    return list(labels) == [str(index) for index in range(len(labels))]


def _split_names(columns: Columns) -> Sequence[Column]:
    return str(columns).split(",") if isinstance(columns, str | int) else columns
