"""A population's state between updates, and how checkpoints keep it."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from lightning_perceptra.data.draws import SeedDatasets
from lightning_perceptra.engine.backends import BACKENDS
from lightning_perceptra.engine.problem import Problem, State
from lightning_perceptra.errors import (
    PerceptraError,
    check_choice,
    check_count,
    check_flag,
    check_memory,
)
from lightning_perceptra.io.data_summary import DataFingerprint, Sample
from lightning_perceptra.io.folders import FORMAT_VERSION
from lightning_perceptra.io.inputs import Inputs
from lightning_perceptra.modules.model import Model
from lightning_perceptra.networks.architecture import Architecture, frozen_layers
from lightning_perceptra.plugins import Plugins

_PRECISIONS = {"float64": torch.float64, "float32": torch.float32, "tf32": torch.float32}
_MAY_CHANGE = ("backend", "threads")  # these decide where the work is done, not what it is
_ELSEWHERE = "or start a new run in another folder"


class Tensors(Protocol):
    """The module, which holds what Lightning moves between devices and puts in its state_dict."""

    weights: nn.Parameter
    steps: torch.Tensor
    diverged: torch.Tensor


@dataclass
class Progress:
    """What training has settled so far, apart from the tensors. It holds plain values only.

    Attributes:
        updates: Updates made.
        horizon: Where the first fit was to end, for cosine schedules that name no horizon.
        groups: Each group's settings, with defaults filled in.
        functions: Numbers by which a resumed run knows the user's own functions.
        measured: The update at which all the results were recorded.
        withheld: Why some of those have no value, by name.
        early_stopping: For each `EarlyStopping` callback, its settings and each group's state.
    """

    updates: int = 0
    horizon: int | None = None
    groups: list[dict[str, Any]] | None = None
    functions: dict[str, list[float]] = field(default_factory=dict)
    measured: int | None = None
    withheld: dict[str, str] = field(default_factory=dict)
    early_stopping: dict[str, dict[str, Any]] = field(default_factory=dict)


class TrainingState:
    """The settings that all members share, and all that training changes.

    Attributes:
        model: The activation and the loss.
        inputs: The columns and the scaling of the training data.
        summary: By which those data are known again.
        in_chunk: Whether a chunk has begun and not ended, so that the members are not in step.
    """

    def __init__(
        self, tensors: Tensors, settings: Mapping[str, Any], biases: bool, plugins: Plugins
    ) -> None:
        self.tensors, self.settings, self.model = tensors, settings, Model(settings, plugins)
        flags = [check_flag(name, settings[name]) for name in ("output_bias", "skip")]
        self._parts = biases, *flags
        self.width = check_count("width", settings["width"])
        self.depth = check_count("depth", settings["depth"], high=1000)
        self.dtype = _PRECISIONS[check_choice("precision", settings["precision"], _PRECISIONS)]
        check_choice("parametrization", settings["parametrization"], ("plain", "mean_field"))
        if settings["parametrization"] == "mean_field" and self.depth > 1:
            raise PerceptraError("The mean-field parametrisation needs one hidden layer.")
        if settings["skip"] and self.depth > 1:
            raise PerceptraError("A skip needs one hidden layer: remove it, or set depth to 1.")
        if check_flag("penalize_biases", settings["penalize_biases"]) and not biases:
            raise PerceptraError("There are no biases to penalise: remove penalize_biases.")
        check_choice("backend", settings["backend"], BACKENDS)
        if settings["threads"] is not None:
            check_count("threads", settings["threads"], high=4096)
        self.frozen = frozen_layers(settings["freeze"], self.depth)
        self.progress, self.in_chunk = Progress(), False
        self._inputs: Inputs | None = None
        self.summary: DataFingerprint | None = None
        # Not buffers, or DistributedDataParallel would broadcast them before every chunk.
        self.moments = self.limits = torch.empty(0)
        self.optimizers: dict[int, Any] = {}

    @property
    def inputs(self) -> Inputs:
        if self._inputs is None:
            raise PerceptraError("The population has no weights yet: fit it, or load a checkpoint.")
        return self._inputs

    @property
    def architecture(self) -> Architecture:
        return self.shape_for(self.inputs.dim)

    def shape_for(self, dim: int) -> Architecture:
        return Architecture(dim, self.width, self.depth, self.model.activation, *self._parts)

    @property
    def threads(self) -> int:
        return int(self.settings["threads"] or torch.get_num_threads())

    @property
    def weights(self) -> torch.Tensor:
        """[members, size], with every member at the same update."""
        if self.in_chunk:
            raise PerceptraError(
                "The population was stopped in the middle of a chunk, so its members are not in "
                "step: go on from its last checkpoint."
            )
        return self.tensors.weights.detach()

    def checksum(self) -> int:
        """Changes with the weights, also when a callback edits them unseen by autograd."""
        return zlib.crc32(self.weights.cpu().contiguous().numpy().data)

    def allocate(self, inputs: Inputs, device: torch.device) -> None:
        """Make room for networks that take `inputs`, and that are to train on `device`."""
        members, shape = len(self.tensors.steps), self.shape_for(inputs.dim)
        size = (4 * members + 40) * shape.size * self.dtype.itemsize
        remedy = "lower the width, the seeds or the grid"
        check_memory("The population", size, remedy)
        if device.type == "cuda":
            free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
            check_memory("On the GPU, the population", size, remedy, free)
        self.tensors.weights = nn.Parameter(torch.empty(members, shape.size, dtype=self.dtype))
        self._inputs, self.in_chunk = inputs, False

    def problem(self, sample: Sample) -> Problem:
        """The full batch of `sample`, or of a stack of them, in float64."""
        return Problem(
            self.architecture,
            np.asarray(sample.x),
            sample.y,
            device=self.tensors.weights.device,
            mean_field=self.settings["parametrization"] == "mean_field",
            penalize_biases=bool(self.settings["penalize_biases"]),
            frozen=self.frozen,
            loss=self.model.loss,
        )

    def training_problem(self, draws: SeedDatasets, clip: tuple[str, float] | None) -> Problem:
        return replace(
            self.problem(draws.stacked("train")),
            batch_size=draws.data.batch_size,
            sampling=draws.data.sampling,
            clip=clip,
            dtype=self.dtype,
            tf32=self.settings["precision"] == "tf32",
        )

    def for_engine(self, losses: torch.Tensor) -> State:
        """The tensors that the engine updates in place. A callback may have replaced the data."""
        own = self.tensors
        if own.weights.dtype != self.dtype or not own.weights.is_contiguous():
            own.weights.data = own.weights.data.to(self.dtype).contiguous()
        return State(self.weights, self.moments, own.steps, own.diverged, self.limits, losses)

    def bind_dataset(
        self, draws: SeedDatasets, clip: Sequence[Any] | None, has_begun: bool
    ) -> None:
        """Remember the data, which must be what the population has trained on so far."""
        data, rows = draws.data, len(draws.samples[0]["train"].y)
        batch = min(data.batch_size or np.inf, rows)
        settings = {"batch_size": batch, "gradient_clip_val": clip and list(clip)}
        settings["sampling"] = data.sampling if batch < rows else None
        if has_begun and self.summary is not None:
            what, pair = self.summary.differing(draws.samples), (self.inputs, draws.inputs)
            old, new = (np.ravel([own.mean or [], own.scale or []]) for own in pair)
            same = len(old) == len(new) and np.allclose(old, new, 1e-12, 0)
            what = what if same and pair[0].classes == pair[1].classes else "train"
            changed = [f"{what} sample"] if what else []
            changed += [k for k, v in settings.items() if v != self.summary.settings.get(k)]
            if changed:
                raise PerceptraError(
                    f"The {changed[0]} differs from the one that this population has trained "
                    f"with: restore it, {_ELSEWHERE}."
                )
        self.summary = DataFingerprint.of(draws.samples, settings, data.row_split)
        self._inputs = draws.inputs

    def check_functions(self, now: dict[str, list[float]], has_begun: bool) -> None:
        """Refuse to go on if one of the user's functions has been edited since the start."""
        if has_begun:
            for name, before in self.progress.functions.items():
                if name in now and not np.allclose(now[name], before, rtol=1e-9, atol=0):
                    raise PerceptraError(
                        f"{name} has changed since this population began: restore it, {_ELSEWHERE}."
                    )
        self.progress.functions |= now

    def save(self) -> dict[str, Any]:
        """This part of a checkpoint's section `perceptra`."""
        return {
            "format_version": FORMAT_VERSION,
            "settings": dict(self.settings),
            "architecture": self.architecture.save(),
            "loss": self.model.loss.save(),
            "inputs": asdict(self.inputs),
            "data": self.summary and self.summary.save(),
            "progress": dict(vars(self.progress)),
            "moments": self.moments,
            "limits": self.limits,
            "optimizers": self.optimizers,
        }

    def load(self, saved: dict[str, Any], device: torch.device) -> None:
        for name, value in self.settings.items():
            if name not in _MAY_CHANGE and not _same(before := saved["settings"].get(name), value):
                raise PerceptraError(
                    f"The checkpoint has {name} = {before!r}, and this run asks for {value!r}: "
                    f"keep the saved value, {_ELSEWHERE}."
                )
        self.model.load(saved["architecture"]["activation"], saved["loss"])
        self.allocate(Inputs(**saved["inputs"]), device)
        self.progress = Progress(**saved["progress"])
        self.summary = DataFingerprint.load(saved["data"])
        self.moments, self.limits = saved["moments"], saved["limits"]
        self.optimizers = saved["optimizers"]


def _same(a: Any, b: Any) -> bool:
    """Equal, and with mappings in the same order, since that order numbers the members."""
    if isinstance(a, dict) and isinstance(b, dict):
        return list(a) == list(b) and all(_same(a[key], b[key]) for key in a)
    return bool(a == b)
