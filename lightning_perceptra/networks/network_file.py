"""The files that `export` and `solve` write: a plain state_dict that also describes its model.

The tensors take inputs in the user's units. The description is in the state_dict's `_metadata`,
which `torch.load` restores and `load_state_dict` ignores.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.checkpoints import migrate_classes
from lightning_perceptra.io.data_summary import DataFingerprint
from lightning_perceptra.io.files import open_atomic
from lightning_perceptra.io.folders import FORMAT_VERSION, check_version
from lightning_perceptra.io.inputs import Inputs
from lightning_perceptra.io.training_data import TrainingData
from lightning_perceptra.networks.architecture import Architecture
from lightning_perceptra.networks.weights import import_network
from lightning_perceptra.theory.activations import Activation
from lightning_perceptra.theory.deep import DeepNetwork
from lightning_perceptra.theory.losses import Loss

_METADATA_KEY = "perceptra"


@dataclass(frozen=True)
class NetworkDescription:
    """What a network's weights do not show about the problem that they solve.

    Attributes:
        architecture: The model before any standardisation was folded into its first layer.
        loss: The loss of the objective.
        training_data: The columns, the classes, the scaling and the split.
        weight_decay: λ.
        decoupled: Whether the optimizer applied λ beside the gradient.
        penalize_biases: Whether λ applies to the hidden biases.
        frozen_layers: The layers that did not train, from 0.
        seed_index: The index of the network's seed in `training_data.seeds`.
    """

    architecture: Architecture
    loss: Loss
    training_data: TrainingData
    weight_decay: float = 0.0
    decoupled: bool = False
    penalize_biases: bool = False
    frozen_layers: tuple[int, ...] = ()
    seed_index: int = 0

    @property
    def inputs(self) -> Inputs:
        """The transform of this network's own inputs."""
        return self.training_data.inputs.of_members(self.seed_index)


def save_network(path: str | Path, network: nn.Module, description: NetworkDescription) -> None:
    """Write the state_dict of `network`, which takes inputs in the user's units, to `path`."""
    data = description.training_data
    state_dict: Any = network.state_dict()
    state_dict._metadata[_METADATA_KEY] = vars(description) | {
        "format_version": FORMAT_VERSION,
        "architecture": description.architecture.save(),
        "loss": description.loss.save(),
        "training_data": {
            "inputs": asdict(data.inputs),
            "summary": data.summary and data.summary.save(),
            "seeds": list(data.seeds),
        },
    }
    with open_atomic(path) as file:
        torch.save(state_dict, file)


def load_network(
    state_dict: Mapping[str, Any], path: Path | None = None
) -> tuple[DeepNetwork, NetworkDescription] | None:
    """Restore a network that this package saved, with its weights as they were trained.

    Args:
        state_dict: The contents of the file.
        path: The file. `solve` used to leave the description to solution.json beside it.

    Returns:
        The network, which applies its own scaling when it is called, and its description. None if
        the state_dict is not from this package.

    Raises:
        PerceptraError: If the description is damaged, or of a later format.
    """
    saved = getattr(state_dict, "_metadata", {}).get(_METADATA_KEY)
    if saved is None:
        if path is not None and path.name == "network.pt":
            return _load_format_2_solution(state_dict, path.with_name("solution.json"))
        return None
    description = _load_description(dict(saved))
    architecture = description.architecture
    network = import_network(state_dict, architecture.activation, architecture.skip).network
    return network.unfold_scaling(description.inputs), description


def _load_description(saved: dict[str, Any]) -> NetworkDescription:
    check_version("The network file", saved.pop("format_version", None))
    try:
        data = saved["training_data"]
        summary = DataFingerprint.load(data["summary"])
        saved["training_data"] = TrainingData(Inputs(**data["inputs"]), summary, data["seeds"])
        saved["architecture"] = Architecture.load(saved["architecture"])
        saved["loss"] = Loss.load(saved["loss"])
        return NetworkDescription(**saved)
    except (KeyError, TypeError) as error:
        raise PerceptraError("The network file's description is damaged: restore it.") from error


def _load_format_2_solution(
    state_dict: Mapping[str, Any], solution_path: Path
) -> tuple[DeepNetwork, NetworkDescription] | None:
    """Up to format 2, the weights of `solve` took standardised inputs, and had no description."""
    if not solution_path.exists():
        return None
    try:
        record = json.loads(solution_path.read_bytes())
        scaling = record["standardize"] or {}
        columns = record["dim"], record["x"], record["y"]
        inputs = Inputs(*columns, **scaling, classes=migrate_classes(record.get("classes")))
        weight_decay = record["weight_decay"]
    except (ValueError, KeyError, TypeError) as error:
        raise PerceptraError(f"{solution_path} is damaged: restore it.") from error
    activation = Activation.load(record.get("activation", "relu"))
    network, has_biases, has_output_bias = import_network(state_dict, activation)
    has_skip = network.skip is not None
    description = NetworkDescription(
        Architecture(
            inputs.dim, network.widths[0], 1, activation, has_biases, has_output_bias, has_skip
        ),
        Loss.load(record.get("loss", "squared")),
        TrainingData(inputs),
        weight_decay,
        penalize_biases=record.get("biases") == "penalised",
    )
    return replace(network, inputs=inputs), description
