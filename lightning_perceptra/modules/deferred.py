"""Measurements that are postponed until somebody reads them, because they run a solver.

A small fit takes milliseconds, and certifying its optima takes seconds. A fit that nothing watches
therefore keeps a copy of the weights at each such measurement, and solves when the history is read.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lightning_perceptra.metrics.measurement import Measurement
from lightning_perceptra.metrics.population import RankShard

MAX_BYTES = 2**26  # of all the copies together


class DeferredRecord(NamedTuple):
    """The measurements that one update's record lacks, and a copy of the members at that update."""

    entries: list[Measurement]
    share: RankShard


class DeferredMeasurements:
    """The deferred records of one population, by update number."""

    def __init__(self) -> None:
        self._records: dict[int, DeferredRecord] = {}

    def __bool__(self) -> bool:
        return bool(self._records)

    def try_add(self, step: int, entries: Sequence[Measurement], share: RankShard) -> bool:
        """Defer `entries` of the members in `share`, unless the copies would take too much memory.

        Returns:
            Whether they were deferred. They replace any that were deferred for `step` before.
        """
        others = [record.share for other, record in self._records.items() if other != step]
        if sum(each.weights.nbytes for each in [share, *others]) > MAX_BYTES:
            return False
        self._records[step] = DeferredRecord(list(entries), share.on_host())
        return True

    def discard(self, step: int) -> None:
        """Forget the record of weights that have been edited since."""
        self._records.pop(step, None)

    def resolve(self, measure: Callable[[int, DeferredRecord], None]) -> None:
        """Call `measure` on each record in order. If it raises, the remaining ones stay."""
        for step, record in sorted(self._records.items()):
            measure(step, record)
            del self._records[step]
