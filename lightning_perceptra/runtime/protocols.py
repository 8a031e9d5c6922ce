"""What a callback or a logger can define in order to work with a population's chunks."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from lightning_perceptra.arrays import Array


@runtime_checkable
class Scheduled(Protocol):
    """A callback that says when it needs its batch hooks. It may be called in between too."""

    def next_stop(self, updates: int) -> int:
        """The first update number after `updates` that it wants to see."""


@runtime_checkable
class Watcher(Protocol):
    """A callback that acts on a logged key, as EarlyStopping does."""

    monitor: str | None


@runtime_checkable
class Saver(Protocol):
    """A callback that saves the run when a signal stops it."""

    def save_run(self, trainer: Any, module: Any) -> None: ...


@runtime_checkable
class MemberLogger(Protocol):
    """A logger that takes each member's values [members], and not only their summary."""

    def log_members(
        self, module: Any, values: Mapping[str, Array], diverged: Any, step: int
    ) -> None: ...
