"""Everything that has been measured of a population."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from lightning_perceptra.arrays import Array
from lightning_perceptra.io.checkpoints import stack_records
from lightning_perceptra.metrics.columns import in_order
from lightning_perceptra.modules.snapshots import Snapshots


class History:
    """For each update number, named arrays [members]. `diverged` is one of them.

    Attributes:
        snapshots: The weights that were kept.
    """

    def __init__(
        self, saved: Mapping[str, Sequence[torch.Tensor]] | None = None, snapshots: Any = None
    ) -> None:
        self.snapshots = Snapshots.load(snapshots)
        self.records: dict[int, dict[str, Array]] = {}
        for name, (steps, rows) in (saved or {}).items():
            for step, values in zip(steps.tolist(), rows.numpy(), strict=True):
                self.records.setdefault(step, {})[name] = values

    def state_dict(self, without: int | None = None) -> dict[str, tuple[torch.Tensor, ...]]:
        """By name, the update numbers [T] and the values [T, members], but for one update's."""
        return stack_records({k: record for k, record in self.records.items() if k != without})

    def add(self, step: int, values: Mapping[str, Array], diverged: Any) -> None:
        """Record `values`. A diverged member has none."""
        record = self.records.setdefault(step, {})
        record["diverged"] = diverged | record.get("diverged", False)
        record |= values
        for name in record.keys() - {"diverged"}:
            record[name] = np.where(record["diverged"], np.nan, record[name])

    def frame(self, step: int) -> pd.DataFrame:
        """A row per member: its status, and what was measured after `step` updates."""
        values = dict(self.records[step])
        return pd.DataFrame(
            {"status": np.where(values.pop("diverged"), "diverged", "ok"), **values}
        )

    def table(self, members: pd.DataFrame) -> pd.DataFrame:
        """A row per update number and member, beginning with the columns of `members`."""
        steps, count = np.array(sorted(self.records), dtype=np.int64), len(members)
        columns = {}
        for name, (own, values) in self.state_dict().items():
            columns[name] = np.full((len(steps), count), np.nan)
            columns[name][np.searchsorted(steps, own.numpy())] = values.numpy()
        table = members.iloc[np.tile(np.arange(count), len(steps))].reset_index(drop=True)
        table.insert(0, "step", np.repeat(steps, count))
        table["status"] = np.where(np.ravel(columns.pop("diverged", [])), "diverged", "ok")
        return pd.concat(
            [table, pd.DataFrame({k: columns[k].ravel() for k in in_order(columns)})], axis=1
        )
