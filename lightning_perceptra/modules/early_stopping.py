"""Lightning's `EarlyStopping`, applied to each group of a population by itself."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypedDict

import numpy as np
import torch

from lightning_perceptra.arrays import Array
from lightning_perceptra.lightning_api import EarlyStopping, EarlyStoppingReason
from lightning_perceptra.runtime.refusals import overridden

_CRITERION = "_evaluate_stopping_criteria"
_SETTINGS = ("patience", "min_delta", "check_finite", "stopping_threshold", "divergence_threshold")


class GroupState(TypedDict):
    """The state that the callback would have if it watched one group alone."""

    best_score: float
    wait_count: int
    stopped: bool


class GroupwiseEarlyStopping:
    """Makes an `EarlyStopping` callback end the fit only once every group has met its criterion.

    On the population's median, a group that diverges or plateaus would stop groups that still
    improve. A group's score is the median of its members that have not diverged.

    Args:
        callback: The callback, before a checkpoint overwrites its `patience`.
    """

    def __init__(self, callback: EarlyStopping) -> None:
        self._callback = callback
        self._settings = {name: getattr(callback, name) for name in _SETTINGS}
        self._initial_score = np.inf if callback.mode == "min" else -np.inf
        self._groups: list[GroupState] = []

    @property
    def key(self) -> str:
        return self._callback.state_key

    @property
    def has_stopped(self) -> bool:
        return all(group["stopped"] for group in self._groups)

    def restore(
        self, saved: Mapping[str, Any] | None, group_count: int, has_begun: bool, resumes: bool
    ) -> dict[str, Any]:
        """Set each group's state for the fit that begins.

        Args:
            saved: What this method returned in the population's previous fit, if anything.
            group_count: The number of groups.
            has_begun: Whether the population has made any updates.
            resumes: Whether the fit starts from a checkpoint. With unchanged settings, a run that
                had stopped then stays stopped.

        Returns:
            Plain values for the checkpoint, which follow the state as it changes.
        """
        callback = self._callback
        if saved is None or not (resumes or callback.best_score.isfinite()):
            # Up to format 2, a checkpoint has only the callback's own state.
            state = GroupState(
                best_score=float(callback.best_score) if has_begun else self._initial_score,
                wait_count=callback.wait_count if has_begun else 0,
                stopped=callback.stopping_reason != EarlyStoppingReason.NOT_STOPPED,
            )
            settings = self._settings | {"patience": callback.patience}
            saved = {"settings": settings, "groups": [state] * group_count}
        stays_stopped = resumes and saved["settings"] == self._settings
        self._groups = [
            group | {"stopped": stays_stopped and group["stopped"]} for group in saved["groups"]
        ]
        callback.patience = self._settings["patience"]
        return {"settings": self._settings, "groups": self._groups}

    @contextmanager
    def intercept(self, get_member_values: Callable[[str], Array | None]) -> Iterator[None]:
        """Evaluate the callback's criterion for each group, for the duration of a fit.

        Args:
            get_member_values: Returns the latest values [members] of a logged key, with NaN for a
                diverged member; or None if the key has one value for the whole population.
        """
        callback = self._callback
        is_stock = not overridden(callback, [_CRITERION])

        def evaluate_groups(population_score: torch.Tensor) -> tuple[bool, str | None]:
            values = get_member_values(callback.monitor) if is_stock else None
            if values is None:
                result = self._evaluate_group(self._groups[0], population_score)
                self._groups[1:] = [self._groups[0].copy() for _ in self._groups[1:]]
                return result
            return self._evaluate_groups(values.reshape(len(self._groups), -1))

        setattr(callback, _CRITERION, evaluate_groups)
        try:
            yield
        finally:
            delattr(callback, _CRITERION)

    def _evaluate_groups(self, values: Array) -> tuple[bool, str | None]:
        """Update the groups that have not stopped with their members' `values` [groups, seeds]."""
        callback, reason = self._callback, None
        for group, group_values in zip(self._groups, values, strict=True):
            if not group["stopped"]:
                known = group_values[~np.isnan(group_values)]
                score = np.median(known) if len(known) else np.nan
                reason = self._evaluate_group(group, torch.tensor(score, dtype=torch.float64))[1]
        select_best = min if callback.mode == "min" else max
        best_score = select_best(group["best_score"] for group in self._groups)
        callback.best_score = torch.tensor(best_score, dtype=torch.float64)
        if self.has_stopped:
            return True, reason
        callback.wait_count = min(g["wait_count"] for g in self._groups if not g["stopped"])
        callback.stopping_reason = EarlyStoppingReason.NOT_STOPPED
        return False, reason if len(self._groups) == 1 else None

    def _evaluate_group(self, group: GroupState, score: torch.Tensor) -> tuple[bool, str | None]:
        """Run the callback's own criterion with one group's state in place of its own."""
        callback = self._callback
        callback.best_score = torch.tensor(group["best_score"], dtype=torch.float64)
        callback.wait_count = group["wait_count"]
        stopped, reason = type(callback)._evaluate_stopping_criteria(callback, score)
        group["best_score"], group["wait_count"] = float(callback.best_score), callback.wait_count
        group["stopped"] = bool(stopped)
        return stopped, reason
