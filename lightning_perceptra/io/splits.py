"""The division of a table's rows into training, validation and test rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lightning_perceptra.arrays import Indices
from lightning_perceptra.errors import PerceptraError, check_count, check_number

SPLITS = ("train", "val", "test")


def derive_data_seed(data_seed: int, member_seed: int) -> int:
    """Return the seed of the samples that one member has under `resample`."""
    return (member_seed + 1_000_003 * data_seed) % 2**31


@dataclass(frozen=True)
class Split:
    """The plain values that determine which rows of a table belong to which sample.

    Attributes:
        train_count: The number of training rows. A smaller count takes a subset of a larger one's.
        val_count: The number of validation rows.
        test_count: The number of test rows.
        seed: Seeds the choice of rows.
        stratify: Whether a target with exactly two values has them in the same proportion in
            every sample.
        resample: Whether each member seed has a split of its own.
    """

    train_count: int
    val_count: int
    test_count: int
    seed: int = 0
    stratify: bool = True
    resample: bool = False

    @classmethod
    def from_fractions(
        cls, row_count: int, holdout: float, validation: float, seed: int, n: int | None = None
    ) -> "Split":
        """Create the stratified split that the settings of a `Table` describe.

        Args:
            row_count: The number of rows in the table.
            holdout: The fraction of test rows.
            validation: The fraction of validation rows.
            seed: Seeds the choice of rows.
            n: The number of training rows. By default, all that remain.

        Raises:
            PerceptraError: If a fraction is outside [0, 1), or too few training rows remain.
        """

        def count_rows(name: str, fraction: float) -> int:
            if not check_number(name, fraction, 0, 1, "[)"):
                return 0
            return max(1, round(row_count * fraction))

        test_count, val_count = count_rows("holdout", holdout), count_rows("validation", validation)
        remaining_count = row_count - test_count - val_count
        if remaining_count <= 0:
            raise PerceptraError(
                f"No training row is left of {row_count}: lower holdout or validation."
            )
        train_count = remaining_count if n is None else check_count("n", n, high=remaining_count)
        return cls(train_count, val_count, test_count, seed)

    @property
    def row_count(self) -> int:
        """The number of rows in the three samples."""
        return self.train_count + self.val_count + self.test_count

    @property
    def has_held_out_rows(self) -> bool:
        return bool(self.val_count or self.test_count)

    def select_rows(self, targets: ArrayLike, member_seed: int = 0) -> dict[str, Indices]:
        """Return the sorted row indices of the samples `train`, `val` and `test`.

        Args:
            targets: The table's target column, [n], as numbers or text.
            member_seed: Selects one of the splits if `resample` is set.
        """
        values, labels = np.unique(targets, return_inverse=True)
        seed = derive_data_seed(self.seed, member_seed) if self.resample else self.seed
        remaining = np.random.default_rng([seed, 2]).permutation(len(labels))
        counts = {"test": self.test_count, "val": self.val_count, "train": self.train_count}
        rows = {}
        for name, count in counts.items():
            if self.stratify and len(values) == 2 and count:
                order = _interleave_classes(labels[remaining], reserve_last=name != "train")
                remaining = remaining[order]
            rows[name], remaining = np.sort(remaining[:count]), remaining[count:]
        return {name: rows[name] for name in SPLITS}


def _interleave_classes(labels: Indices, reserve_last: bool) -> Indices:
    """Return a permutation under which every prefix of `labels` has the classes in proportion.

    Row k of a class with m rows is sorted by (k + ½)/m. The first row of every class goes to the
    front, so that a rare class is in every sample. With `reserve_last` its last row goes to the
    end, so that it remains for the training sample.
    """
    keys = np.empty(len(labels))
    for label in np.unique(labels):
        indices = np.flatnonzero(labels == label)
        keys[indices] = (np.arange(len(indices)) + 0.5) / len(indices)
        keys[indices[0]] = 0
        if reserve_last:
            keys[indices[-1]] = 1
    return np.argsort(keys, kind="stable")
