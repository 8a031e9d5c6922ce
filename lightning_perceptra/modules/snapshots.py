"""Copies of a population's weights from earlier in its training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_perceptra.arrays import Array
from lightning_perceptra.metrics.measurement import Measurement
from lightning_perceptra.theory.deep import DeepNetwork

# It has no columns. Recording it makes the recorder take a snapshot.
SNAPSHOT = Measurement("snapshot", "", lambda _: {})


class Trajectory(NamedTuple):
    """One member over its training.

    Attributes:
        steps: The update numbers, [T].
        networks: The member after each of them, as a population of T that can be called.
    """

    steps: Any
    networks: DeepNetwork


@dataclass
class Snapshots:
    """What is kept is in the working precision.

    Attributes:
        start: Every member's weights before the first update, if they were asked for.
        members: The numbers of those in `weights`.
        weights: By update number, [len(members), size].
    """

    start: Array | None = None
    members: list[int] = field(default_factory=list)
    weights: dict[int, Array] = field(default_factory=dict)

    def state_dict(self, without: int | None = None) -> dict[str, Any]:
        """For the checkpoint, but for one update's."""
        steps = sorted(self.weights.keys() - {without})
        return {
            "start": None if self.start is None else torch.from_numpy(self.start),
            "members": self.members,
            "steps": steps,
            "weights": torch.from_numpy(np.array([self.weights[step] for step in steps])),
        }

    @classmethod
    def load(cls, saved: Mapping[str, Any] | None) -> "Snapshots":
        if saved is None:
            return cls()
        start = None if saved["start"] is None else saved["start"].cpu().numpy()
        weights = dict(zip(saved["steps"], saved["weights"].cpu().numpy(), strict=True))
        return cls(start, saved["members"], weights)
