"""What the training loop and the Trainer's callbacks use of a population module."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch

from lightning_perceptra.arrays import Array, Indices
from lightning_perceptra.io.training_data import TrainingData
from lightning_perceptra.lightning_api import Trainer
from lightning_perceptra.modules.population import Population
from lightning_perceptra.modules.recorder import Recorder
from lightning_perceptra.modules.state import TrainingState
from lightning_perceptra.plugins import Plugins


@dataclass(frozen=True)
class Components:
    """The objects that a population module is composed of.

    Attributes:
        population: The members' settings and seeds.
        state: Everything that training changes.
        recorder: Takes and stores the measurements.
        plugins: Resolves the names of the user's functions and classes.
    """

    population: Population
    state: TrainingState
    recorder: Recorder
    plugins: Plugins


class DrivenModule(Protocol):
    """A population module as its stage callbacks see it. `PopulationModule` documents each part."""

    driver: Any
    evaluation: dict[str, Array]

    @property
    def components(self) -> Components: ...

    @property
    def trainer(self) -> Trainer: ...

    @property
    def training_data(self) -> TrainingData: ...

    def population_checkpoint(self) -> dict[str, Any]: ...

    def forward(self, x: Any) -> torch.Tensor: ...

    def outputs(self, x: Any, members: Indices) -> Array: ...

    def log(self, name: str, value: torch.Tensor, *, batch_size: int) -> None: ...
