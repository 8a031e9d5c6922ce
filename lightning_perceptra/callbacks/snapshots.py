"""The callback that keeps copies of the weights."""

from collections.abc import Sequence
from typing import Any

from lightning_perceptra.callbacks.monitors import Monitor
from lightning_perceptra.errors import PerceptraError, check_count
from lightning_perceptra.lightning_api import Trainer
from lightning_perceptra.metrics.measurement import Measurement
from lightning_perceptra.modules.recorder import Recorder
from lightning_perceptra.modules.snapshots import SNAPSHOT

MAX_SNAPSHOTS = 10_000
MAX_SNAPSHOT_BYTES = 2**30  # every checkpoint writes them all


class SnapshotMonitor(Monitor):
    """Keeps copies of the weights in the checkpoint, for the neurons' paths and for animations.

    Args:
        seeds: Keep only each group's first so many seeds. Null keeps all.
    """

    def __init__(
        self,
        seeds: int | None = None,
        every: int | None = None,
        per_decade: int = 10,
        first: int | None = 1,
    ) -> None:
        super().__init__(every, per_decade, first)
        self.seeds = None if seeds is None else check_count("seeds", seeds)

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        kept, seeds = pl_module.history.snapshots, len(pl_module.population.seeds)
        members = [k for k in range(len(pl_module.population)) if k % seeds < (self.seeds or seeds)]
        if kept.members and kept.members != members:
            raise PerceptraError("The run has snapshots of other members: keep their `seeds`.")
        size = len(members) * pl_module.weights[0].nbytes
        most, step = min(MAX_SNAPSHOTS, MAX_SNAPSHOT_BYTES // size), pl_module.progress.updates
        count = max(1, len(kept.weights))
        while step < pl_module.driver.clock.last and count <= most:
            step, count = self.next_stop(step), count + 1
        if count > most:
            raise PerceptraError(
                f"The snapshots would pass {MAX_SNAPSHOTS:,} in number, or with {size / 2**20:.2g} "
                f"MiB each, {MAX_SNAPSHOT_BYTES >> 30} GiB: keep fewer seeds, or take fewer."
            )
        kept.members = members

    def _measurements(self, recorder: Recorder, asked: Sequence[Any]) -> Sequence[Measurement]:
        return [SNAPSHOT]
