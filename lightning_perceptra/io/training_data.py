"""The one route from a trained network and a table to the samples that it is evaluated on."""

from collections.abc import Sequence
from dataclasses import dataclass

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.data_summary import DataFingerprint, Sample
from lightning_perceptra.io.inputs import Inputs
from lightning_perceptra.io.splits import Split


@dataclass(frozen=True)
class TrainingData:
    """What is known about the data that a population, or one saved network, was trained on.

    Every table and sample here is in the user's units, with the columns in the order of `inputs`.

    Attributes:
        inputs: The columns, the classes and the scaling.
        summary: Recognises the training data. It is None for a network from elsewhere.
        seeds: The population's member seeds.
    """

    inputs: Inputs
    summary: DataFingerprint | None = None
    seeds: Sequence[int] = (0,)

    @property
    def split(self) -> Split | None:
        """The split of the training table, if the data were a table and it is known."""
        return self.summary.split if self.summary else None

    def is_training_table(self, table: Sample, split: Split | None) -> bool:
        """Whether `split` divides `table` into exactly the samples of the training run."""
        if self.summary is None or split is None:
            return False
        try:
            draws = [
                {name: self._transform(sample, index) for name, sample in samples.items()}
                for index, samples in enumerate(split_table(table, split, self.seeds))
            ]
        except PerceptraError:  # the table has other columns or classes
            return False
        return not self.summary.differing(draws)

    def select_samples(self, stage: str, table: Sample, split: Split | None) -> list[Sample]:
        """Select the rows of `table` for a stage.

        The training table is divided as it was in training. Any other table is used whole.

        Args:
            stage: validate, test, predict, or audit, which measures on the training rows.
            table: All rows.
            split: The split under which `table` may be the training table.

        Returns:
            One sample for all members, or under `resample` one for each seed.

        Raises:
            PerceptraError: If the table holds the training rows in another arrangement, so that
                they cannot be told from the held-out rows.
        """
        if stage == "predict" and split is not None and split.resample:
            return [table]  # the seeds have no test sample in common
        if split is not None and self.is_training_table(table, split):
            return [get_stage_sample(stage, draw) for draw in split_table(table, split, self.seeds)]
        if stage != "predict" and self._mixes_rows(stage, table):
            raise PerceptraError(
                f"The table holds the run's training rows, and not in its split, so {stage} cannot "
                "separate them from the held-out rows: restore its rows, holdout, validation and "
                f"seed, or give {'the training' if stage == 'audit' else 'new'} rows only."
            )
        return [table]

    def _mixes_rows(self, stage: str, table: Sample) -> bool:
        """Whether `table` may give `stage` training rows as held-out rows, or the reverse."""
        if self.summary is None:
            return False
        if stage == "audit":
            has_held_out_rows = self.split is not None and self.split.has_held_out_rows
            if not has_held_out_rows or len(table.y) <= self.summary.samples["train"][0]:
                return False
        return self.summary.is_mostly_within(self._transform(table, 0))

    def _transform(self, sample: Sample, draw_index: int) -> Sample:
        inputs = self.inputs.of_members(draw_index)
        return Sample(inputs(sample.x), inputs.targets(sample.y))


def split_table(table: Sample, split: Split, seeds: Sequence[int]) -> list[dict[str, Sample]]:
    """Return the samples `train`, `val` and `test`, once, or under `resample` for each seed."""
    draws = []
    for seed in seeds if split.resample else seeds[:1]:
        rows = split.select_rows(table.y, seed)
        draws.append({name: Sample(table.x[i], table.y[i]) for name, i in rows.items()})
    return draws


def get_stage_sample(stage: str, samples: dict[str, Sample]) -> Sample:
    """Return a stage's sample. `predict` has the test sample, or else the training sample."""
    if stage == "predict":
        return samples["test"] if len(samples["test"].y) else samples["train"]
    return samples[{"audit": "train", "validate": "val", "test": "test"}[stage]]
