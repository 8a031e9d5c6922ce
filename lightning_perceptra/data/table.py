"""A user's own data."""

import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from lightning_perceptra.arrays import Indices
from lightning_perceptra.data.base import SampleData
from lightning_perceptra.errors import PerceptraError, check_flag
from lightning_perceptra.io import tables
from lightning_perceptra.io.data_summary import DataFingerprint, Sample
from lightning_perceptra.io.inputs import Inputs, get_column_labels, two_classes
from lightning_perceptra.io.scaling import standardize
from lightning_perceptra.io.splits import SPLITS, Split
from lightning_perceptra.io.training_data import TrainingData, get_stage_sample, split_table


class Table(SampleData):
    """Rows from a file, `Table("data.csv")`, or from arrays, `Table(x=x, y=y)`.

    Args:
        path: A text table, .xlsx or .npz file.
        x: With a file, the input columns (by default all but the target). Else the inputs.
        y: With a file, the target column (by default the last). Else the targets. Under a
            classification loss they are any two numbers or texts.
        holdout: The share of rows kept for the test loss.
        validation: The share of rows kept for validation.
        standardize: Give each input column mean 0 and variance 1 on the training rows. This
            changes every norm. The samples, the loaders and the trained networks' inputs stay in
            the units that you gave.
        seed: Seeds the choice of held-out rows.
        n: Train on only so many of the other rows. A smaller n takes a part of a larger one's.
        resample: Give each of the population's seeds its own split, and its own scaling.
        stratify: Whether a target with two values has them in the same proportion in every sample.
            By default it does, unless a stored run that is resumed or evaluated was split without.
    """

    def __init__(
        self,
        path: str | Path | None = None,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        holdout: float = 0.0,
        validation: float = 0.0,
        standardize: bool = False,
        seed: int = 0,
        sampling: str = "replacement",
        n: int | None = None,
        resample: bool = False,
        stratify: bool | None = None,
    ) -> None:
        super().__init__(batch_size, seed, sampling, resample)
        self._file, names, target = None, get_column_labels(x), getattr(y, "name", None)
        if isinstance(path, str | Path):
            self._file = Path(path).absolute(), x, y
            samples = tables.read_table(path, x, y, labels=True)
            x, y, names, target = samples.x, samples.y, list(samples.x_names), samples.y_name
        elif path is not None or x is None or y is None:
            raise PerceptraError("Table needs a file, Table(path), or arrays, Table(x=x, y=y).")
        self._x, self._y = tables.check_samples(x, y, labels=True)
        self._columns = Inputs(self._x.shape[1], names, None if target is None else str(target))
        self._standardize = check_flag("standardize", standardize)
        self._stratify = None if stratify is None else check_flag("stratify", stratify)
        split = Split.from_fractions(len(self._y), holdout, validation, self.seed, n)
        self.row_split: Split = replace(
            split, stratify=self._stratify is not False, resample=self.resample
        )
        if self.resample and split.train_count == len(self._y):
            raise PerceptraError(
                "Every seed would train on all rows, so resample changes nothing: set holdout, "
                "validation or n."
            )

    def _reseeded(self, seed: int) -> Self:
        return self._copy_with(seed=seed, resample=False)

    def restore_split(self, summary: DataFingerprint | None) -> Self:
        stored_split = summary.split if summary else None
        if self._stratify is not None or stored_split is None or stored_split.stratify:
            return self
        return self._copy_with(stratify=False)

    def _copy_with(self, **split_settings: Any) -> Self:
        """Return a copy with another split. It shares the rows, so that the file is read once."""
        table = copy.copy(self)
        for cached_name in (*SPLITS, "run_inputs", "mirror", "_rows"):
            vars(table).pop(cached_name, None)
        table.row_split = replace(self.row_split, **split_settings)
        table.seed, table.resample = table.row_split.seed, table.row_split.resample
        table._arguments = self._arguments | split_settings
        return table

    @cached_property
    def _rows(self) -> dict[str, Indices]:
        """The row indices of each sample, for the data's own seed."""
        return replace(self.row_split, resample=False).select_rows(self._y)

    @cached_property
    def run_inputs(self) -> Inputs:
        inputs = self._columns
        if self._y.dtype.kind == "U":
            inputs = replace(inputs, classes=two_classes(self._y))
        if not self._standardize:
            return inputs
        _, mean, scale = standardize(self._x[self._rows["train"]])
        return replace(inputs, mean=mean.tolist(), scale=scale.tolist())

    def split(self, index: int) -> Sample:
        """Targets that are text are ±1 here."""
        rows = self._rows[SPLITS[index]]
        return Sample(self._x[rows], self.run_inputs.targets(self._y[rows]))

    def all_targets(self) -> Any:
        return self._y

    def describe(self) -> dict[str, Any]:
        inputs, facts = self.run_inputs, super().describe()
        facts["stratify"] = self.row_split.stratify
        if inputs.is_named:
            facts |= {"inputs": inputs.names, "target": inputs.target or "y"}
        if inputs.mean:  # with `resample`, only the checkpoint has each seed's
            scaling = {"mean": inputs.mean, "scale": inputs.scale}
            facts["standardized"] = {} if self.resample else scaling
        return facts

    def select_samples(self, stage: str, training_data: TrainingData) -> list[Sample]:
        """The run's own table has its own split. Any other table is used whole."""
        table = self._select_columns(training_data.inputs)
        split = self.restore_split(training_data.summary).row_split
        if training_data.summary is None and not (stage == "predict" and self.resample):
            draws = split_table(table, split, training_data.seeds)
            return [get_stage_sample(stage, samples) for samples in draws]
        return training_data.select_samples(stage, table, split)

    def is_training_table(self, training_data: TrainingData) -> bool:
        """Whether the population with `training_data` was trained on these rows in this split."""
        try:
            table = self._select_columns(training_data.inputs)
        except PerceptraError:
            return False
        split = self.restore_split(training_data.summary).row_split
        return training_data.is_training_table(table, split)

    def _select_columns(self, inputs: Inputs) -> Sample:
        """Return all rows, with the columns of `inputs` in their order."""
        columns = self._columns
        if columns.names is None or (columns.names, columns.target) == (
            inputs.names,
            inputs.target,
        ):
            return Sample(self._x, self._y)
        if self._file is None:
            frame = pd.DataFrame(self._x, columns=columns.names)
            return Sample(inputs.select_columns(frame), self._y)
        samples = inputs.read_samples(*self._file)
        return Sample(samples.x, samples.y)
