"""What two of Lightning's own classes need in order to work with a population."""

import csv
from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from torch.optim import Optimizer

from lightning_perceptra.io.files import unused_name
from lightning_perceptra.lightning_api import CSVLogger, ExperimentWriter, rank_zero_only


class Rates(Optimizer):
    """A read-only stand-in for the optimizers. LearningRateMonitor logs it as `lr-Rates/GROUP`."""

    def __init__(self, groups: Callable[[], list[dict[str, Any]]]) -> None:
        self._groups, self.defaults, self.state = groups, {"momentum": 0.0}, {}  # type: ignore[assignment]

    @property
    def param_groups(self) -> list[Mapping[str, Any]]:  # type: ignore[override]
        return [MappingProxyType(group) for group in self._groups()]

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The rates follow from the update number."""


class _AppendingWriter(ExperimentWriter):
    def _check_log_dir_exists(self) -> None:
        with Path(self.metrics_file_path).open(newline="") as file:
            self.metrics_keys = next(csv.reader(file), [])


@rank_zero_only
def keep_csv_rows(trainer: Any) -> None:
    """A CSVLogger erases its version's metrics.csv when it starts. Make it append instead."""
    for logger in trainer.loggers:
        idle = isinstance(logger, CSVLogger) and logger._experiment is None
        if idle and Path(logger.log_dir, ExperimentWriter.NAME_METRICS_FILE).is_file():
            logger._experiment = _AppendingWriter(logger.log_dir)


@rank_zero_only
def set_csv_rows_aside(trainer: Any) -> None:
    """For a new population, whose curves must not join an earlier one's."""
    for writer in (
        logger.experiment for logger in trainer.loggers if isinstance(logger, CSVLogger)
    ):
        if (path := Path(writer.metrics_file_path)).is_file():
            path.rename(unused_name(path))
