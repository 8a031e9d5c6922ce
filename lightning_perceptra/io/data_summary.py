"""How a population knows its data again without keeping them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lightning_perceptra.arrays import Array
from lightning_perceptra.io.splits import Split

WITNESSES = 256
_OTHER_DRAWS = "other seeds'"  # the key in `samples` for all draws but the first


class Sample(NamedTuple):
    """Inputs [n, d] and targets [n], in float64."""

    x: Array
    y: Array

    def to_read_only(self) -> "Sample":
        """Return views of the arrays that refuse writes."""
        x, y = self.x.view(), self.y.view()
        x.flags.writeable = y.flags.writeable = False
        return Sample(x, y)


@dataclass(frozen=True)
class DataFingerprint:
    """Plain values, for the checkpoint.

    Attributes:
        settings: How the batches are drawn.
        samples: A few numbers for each sample of the first draw, and with `resample` for the
            others together. They are no hash, since another machine may round the last
            digit of a synthetic sample differently.
        witnesses: Hashes of evenly spread training rows.
        version: The format that `samples` was computed by.
        split: The split of a table into those samples. It is None for other data.
    """

    settings: dict[str, Any]
    samples: dict[str, list[float]]
    witnesses: list[int]
    version: int = 2
    split: Split | None = None

    @classmethod
    def of(
        cls, draws: Sequence[Mapping[str, Sample]], settings: dict[str, Any], split: Split | None
    ) -> "DataFingerprint":
        x, y = draws[0]["train"]
        every = -(-len(y) // WITNESSES)
        numbers = {name: _numbers(table) for name, table in _tables(draws).items()}
        hashes = _hashes(Sample(x[::every], y[::every])).tolist()
        return cls(settings, numbers, hashes, split=split)

    def save(self) -> dict[str, Any]:
        """Return the plain values for a file."""
        return asdict(self)

    @classmethod
    def load(cls, saved: Mapping[str, Any] | None) -> "DataFingerprint | None":
        """The inverse of `save`. It passes None through."""
        if saved is None:
            return None
        return cls(**{**saved, "split": saved["split"] and Split(**saved["split"])})

    @property
    def is_resampled(self) -> bool:
        """Whether there is more than one draw of the samples."""
        return _OTHER_DRAWS in self.samples

    def differing(self, draws: Sequence[Mapping[str, Sample]]) -> str | None:
        """The name of the first sample that is not the summarised one."""
        numbers, tables = _numbers if self.version > 1 else _numbers_of_format_1, _tables(draws)
        for name, before in self.samples.items():
            now = numbers(tables[name]) if name in tables else []
            if len(now) != len(before) or not np.allclose(now, before, 1e-12, 1e-10):
                return name
        return next(iter(tables.keys() - self.samples.keys()), None)

    def of_targets(self, name: str) -> tuple[float, ...]:
        """A sample's size and the numbers for its targets, which no scaling of the inputs moves."""
        size, *numbers = self.samples.get(name, [0])
        own = numbers if self.version == 1 else np.reshape(numbers, (4, -1))[:, -1:].ravel()
        return size, *np.round(own, 8).tolist()

    def is_mostly_within(self, sample: Sample) -> bool:
        """Whether `sample` holds over half of the training rows."""
        if self.version == 1:  # it kept no hashes: go by the size and the largest number
            sizes, peaks = zip(*(numbers[:2] for numbers in self.samples.values()), strict=True)
            peak = np.abs(np.column_stack(sample)).max()
            return bool(len(sample.y) == sum(sizes) and np.isclose(peak, max(peaks), 1e-12, 0))
        return bool(2 * np.isin(self.witnesses, _hashes(sample)).sum() > len(self.witnesses))


def _tables(draws: Sequence[Mapping[str, Sample]]) -> dict[str, Array]:
    first, *others = ({name: np.column_stack(s) for name, s in draw.items()} for draw in draws)
    rest = [table for draw in others for table in draw.values()]
    return first | ({_OTHER_DRAWS: np.concatenate(rest)} if rest else {})


def _numbers(table: Array) -> list[float]:
    """Each column is measured in its own typical deviation, and on a logarithmic scale beyond it.
    So neither a large column nor an outlier hides a change elsewhere.
    """
    if not len(table):
        return [0]
    some = table[:: -(-len(table) // 1001)]
    centre = np.median(some, axis=0)
    deviations = np.abs(some - centre)
    floor = 1e-4 * np.median(np.abs(some), axis=0)  # on this scale rounding stays below tolerance
    spread = np.maximum(np.median(deviations, axis=0), floor)
    spread = np.where(spread > 0, spread, deviations.max(axis=0))
    spread[spread == 0] = 1
    phases = np.arange(len(table), dtype=np.float64) ** 2
    mixed = np.array([np.cos(phases), np.sin(phases)]) @ np.arcsinh((table - centre) / spread)
    parts = centre / spread, np.log(spread), mixed.ravel() / np.sqrt(len(table))
    return [len(table), *np.concatenate(parts).tolist()]


def _numbers_of_format_1(table: Array) -> list[float]:
    peak = float(np.abs(table).max(initial=0))
    return [len(table), peak, *np.cos(np.arange(len(table)) ** 2) @ (table / (peak or 1))]


def _hashes(sample: Sample) -> Any:
    rows = pd.DataFrame(np.column_stack(sample) + 0.0)  # −0 becomes 0
    return pd.util.hash_pandas_object(rows, index=False).to_numpy().view(np.int64)
