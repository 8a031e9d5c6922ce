"""The networks that `audit` measures, and what their source records about them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from torch import nn

from lightning_perceptra.errors import PerceptraError, check_choice, check_count, check_flag
from lightning_perceptra.io.checkpoints import own_section, read_checkpoint
from lightning_perceptra.io.data_summary import DataFingerprint
from lightning_perceptra.io.inputs import Inputs
from lightning_perceptra.io.tables import read_arrays
from lightning_perceptra.io.training_data import TrainingData
from lightning_perceptra.metrics.members import model_of
from lightning_perceptra.networks.architecture import Architecture, frozen_layers
from lightning_perceptra.networks.network_file import NetworkDescription, load_network
from lightning_perceptra.networks.weights import import_network
from lightning_perceptra.theory.activations import Activation
from lightning_perceptra.theory.deep import DeepNetwork
from lightning_perceptra.theory.losses import Loss
from lightning_perceptra.theory.perceptron import BIAS_CHOICES, Perceptron

Weights = str | Path | nn.Module | Mapping[str, Any] | Sequence[Any] | Perceptron | DeepNetwork


@runtime_checkable
class HoldsPopulation(Protocol):
    """A population module, which this package layer cannot import."""

    def population_checkpoint(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class AuditSource:
    """Networks of one architecture, and what their source records about them.

    Attributes:
        networks: The weights as they were trained, [P, ...].
        member_settings: What is known of each network, such as its `weight_decay`.
        draw_indices: For each network, the index of its scaling and split in `training_data`.
        training_data: The columns, the classes, the scaling and the split.
        model: What was trained, as arguments of `Context`.
        is_described: Whether this package wrote the source, so that it records its model.
        assumed: The settings that neither the source nor the caller gives, with the values used.
    """

    networks: DeepNetwork
    member_settings: list[dict[str, Any]]
    draw_indices: list[int]
    training_data: TrainingData
    model: dict[str, Any]
    is_described: bool = True
    assumed: dict[str, Any] = field(default_factory=dict)

    def get_inputs(self, index: int) -> Inputs:
        """Return the input transform of the network with this index."""
        return self.training_data.inputs.of_members(self.draw_indices[index])

    def with_inputs(self, inputs: Inputs) -> "AuditSource":
        """Return a copy with other columns, classes or scaling."""
        return replace(self, training_data=replace(self.training_data, inputs=inputs))


def read_networks(weights: Weights, member: int | None = None, **settings: Any) -> AuditSource:
    """Read the networks in `weights`, or the one that `member` picks.

    Args:
        weights: As for `audit`.
        member: The index of one network.
        **settings: The model's settings, as for `audit`. None stands for one that is not given.

    Raises:
        PerceptraError: If the weights cannot be read, or contradict a setting.
    """
    settings = {name: value for name, value in settings.items() if value is not None}
    for formula_class in (Activation, Loss):
        if formula_class.kind in settings:
            settings[formula_class.kind] = formula_class.of(settings[formula_class.kind])
    for name in settings.keys() & {"output_bias", "skip", "penalize_biases"}:
        check_flag(name, settings[name])
    check_choice("bias", settings.get("bias", "none"), BIAS_CHOICES)

    path = None
    if isinstance(weights, str | Path):
        path = Path(weights).expanduser()
        weights = read_arrays(path) if path.suffix.lower() == ".npz" else read_checkpoint(path)
    if isinstance(weights, HoldsPopulation):
        weights = weights.population_checkpoint()
    if isinstance(weights, dict) and "perceptra" in weights:
        source = _read_population(weights)
    elif isinstance(weights, Mapping) and (loaded := load_network(weights, path)):
        source = _read_described_network(*loaded)
    else:
        source = _read_undescribed_networks(weights, settings)
    _check_settings(source, settings)

    if member is None:
        return source
    index = check_count("member", member, 0, len(source.member_settings) - 1)
    return replace(
        source,
        networks=source.networks[[index]],
        member_settings=[source.member_settings[index]],
        draw_indices=[source.draw_indices[index]],
    )


def _read_population(checkpoint: dict[str, Any]) -> AuditSource:
    section, tensors = own_section(checkpoint), checkpoint["state_dict"]
    progress, settings, seeds = section["progress"], section["settings"], section["seeds"]
    if progress["groups"] is None:
        raise PerceptraError("The checkpoint is from before training began: give a later one.")
    members = [group | {"seed": seed} for group in progress["groups"] for seed in seeds]
    steps, flags = section["history"].get("diverged", ([None], None))
    diverged = flags[-1] if steps[-1] == progress["updates"] else tensors["diverged"]
    architecture = Architecture.load(section["architecture"])
    frozen = frozen_layers(settings["freeze"], architecture.depth)
    return AuditSource(
        architecture.networks(tensors["weights"].cpu().numpy()),
        [member | {"member": i, "diverged": diverged[i]} for i, member in enumerate(members)],
        [index % len(seeds) for index in range(len(members))],
        TrainingData(Inputs(**section["inputs"]), DataFingerprint.load(section["data"]), seeds),
        model_of(architecture, Loss.load(section["loss"]), settings["penalize_biases"], frozen),
    )


def _read_described_network(network: DeepNetwork, description: NetworkDescription) -> AuditSource:
    recorded = description.architecture
    architecture = _infer_architecture(network, recorded.hidden_biases, recorded.output_bias)
    penalize_biases, frozen = description.penalize_biases, description.frozen_layers
    return AuditSource(
        network.as_trained()[None],
        [{"weight_decay": description.weight_decay, "decoupled": description.decoupled}],
        [description.seed_index],
        description.training_data,
        model_of(architecture, description.loss, penalize_biases, frozen),
    )


def _read_undescribed_networks(weights: Any, settings: Mapping[str, Any]) -> AuditSource:
    network, has_biases, has_output_bias = import_network(
        weights, settings.get("activation"), bool(settings.get("skip")), settings.get("factor")
    )
    if "bias" in settings:
        has_biases = settings["bias"] != "none"
    architecture = _infer_architecture(
        network, has_biases, settings.get("output_bias", has_output_bias)
    )
    defaults: dict[str, Any] = {"loss": "squared", "penalize_biases": False}
    if not isinstance(weights, nn.Module | Perceptron | DeepNetwork):  # those show how they compute
        defaults = {"activation": "relu", "factor": 1} | defaults
    problem = defaults | dict(settings)
    inputs = network.inputs if isinstance(network.inputs, Inputs) else Inputs(network.dim)
    is_population = network.weights[0].ndim > 2
    count = len(network.weights[0]) if is_population else 1
    return AuditSource(
        network.as_trained()[slice(None) if is_population else None],
        [{"member": index} for index in range(count)] if is_population else [{}],
        list(range(count)),
        TrainingData(inputs),
        model_of(architecture, Loss.of(problem["loss"]), problem["penalize_biases"], ()),
        is_described=False,
        assumed={name: value for name, value in defaults.items() if name not in settings},
    )


def _infer_architecture(
    network: DeepNetwork, has_biases: bool, has_output_bias: bool
) -> Architecture:
    """A bias that is 0 can be declared absent, but one that is not 0 is part of the model."""
    return Architecture(
        network.dim,
        network.widths[0],
        len(network.widths),
        network.activation,
        hidden_biases=has_biases or any(bias.any() for bias in network.biases[:-1]),
        output_bias=bool(has_output_bias or network.biases[-1].any()),
        skip=network.skip is not None,
    )


def _check_settings(source: AuditSource, settings: Mapping[str, Any]) -> None:
    """Refuse a setting that the networks contradict."""
    biases = source.model["biases"]
    actual = source.model | {"penalize_biases": biases == "penalised", "bias": biases == "none"}
    for name, value in settings.items():
        if name == "factor":
            agrees = not source.is_described  # this package's weights are in the plain form
        else:
            agrees = actual[name] == (value == "none" if name == "bias" else value)
        if not agrees:
            raise PerceptraError(
                f"{name} is {getattr(value, 'name', value)!r}, and the network's weights or record "
                "say otherwise: drop it."
            )
