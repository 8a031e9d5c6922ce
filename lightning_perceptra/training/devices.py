"""What `accelerator: auto` picks, from a rough estimate of a fit's time on each device."""

import math
import os
from dataclasses import dataclass
from typing import Any

import torch

from lightning_perceptra.data.base import SampleData
from lightning_perceptra.engine.backends import is_cuda_visible, probe_cuda_device
from lightning_perceptra.errors import PerceptraError, warn_once
from lightning_perceptra.io.presets import Config
from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.networks.architecture import Architecture
from lightning_perceptra.runtime.launchers import Launcher, detect_launcher, get_local_rank

_START = 8.0  # seconds to start CUDA and to compile a kernel
_CORE, _MULTIPROCESSOR = 1e11, 1e11  # operations a second that the kernels reach in float32
_FAST_DOUBLES = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}  # others have 1/32 of the units or fewer
_ACCELERATOR_VARIABLE = "PERCEPTRA_RANK_ZERO_ACCELERATOR"  # inherited by the ranks that it starts
_VOTE_RESULTS: dict[Launcher, str] = {}  # the ranks vote once, for all their fits


@dataclass(frozen=True)
class Work:
    """The size of a fit.

    Attributes:
        shape: That of its networks.
        members: Their number, of which `one_by_one` have L-BFGS or a `torch.optim` class.
        batch: The points in an update, of the sample's `n`.
        updates: Their number, which is infinite if only the time is limited.
        double: Whether it is in float64.
    """

    shape: Architecture
    members: int
    one_by_one: int
    batch: int
    n: int
    updates: float
    double: bool

    @classmethod
    def of(cls, module: PopulationModule, data: SampleData, trainer: Config) -> "Work":
        (n, dim), population = data.train.x.shape, module.population
        batch, shape = min(data.batch_size or n, n), module.state.shape_for(dim)
        limits = (trainer.get("max_steps"), 1), (trainer.get("max_epochs"), -(-n // batch))
        ends = [limit * unit for limit, unit in limits if isinstance(limit, int) and limit >= 0]
        slow = sum(goes_one_by_one(group.settings.optimizer) for group in population.groups)
        counts = len(population), slow * len(population.seeds)
        double = module.state.dtype == torch.float64
        return cls(shape, *counts, batch, n, min(ends, default=math.inf), double)

    @property
    def operations(self) -> float:
        """Of one member's update. The rule costs about as much as ten more points."""
        return (4 if self.shape.depth == 1 else 6) * self.shape.size * (self.batch + 10)

    def on_cpu(self, threads: int) -> float:
        """Seconds for an update of all members."""
        shape, each = self.shape, self.operations * (1 + self.double) / _CORE
        if (
            shape.dim == shape.depth == 1
            and self.batch == self.n
            and shape.activation.slope is not None
        ):
            each = 4e-9 * (self.n + shape.width)
        team = max(1, min(16, each // 1e-5)) if shape.depth == 1 else 1
        return self.members * each / min(threads, self.members * team) + 2e-4 * self.one_by_one

    def on_card(self, card: Any) -> float:
        """The same on a card with these properties, where no update is quicker than a few waits."""
        slower = (2 if (card.major, card.minor) in _FAST_DOUBLES else 32) if self.double else 1
        rate = _MULTIPROCESSOR * card.multi_processor_count / slower
        wait = 1e-5 * self.shape.depth if self.shape.size > 1000 else 4e-6
        return float(max(wait, self.members * self.operations / rate) + 5e-4 * self.one_by_one)


def goes_one_by_one(optimizer: str) -> bool:
    """Whether Python takes part in every update, and so waits for a card."""
    return optimizer == "lbfgs" or optimizer.startswith("torch.")


def is_one_process(trainer: Config) -> bool:
    """Whether neither the Trainer's settings nor a launcher ask for several ranks."""
    asked = trainer.get("devices", 1) not in (1, "1", "auto") or trainer.get("num_nodes", 1) != 1
    return not asked and detect_launcher() is None and trainer.get("strategy", "auto") == "auto"


def requests_one_device(trainer: Config) -> bool:
    """Whether the Trainer's settings explicitly ask for one device on one node."""
    return trainer.get("devices") in (1, "1") and trainer.get("num_nodes", 1) == 1


def working_accelerator(devices: object = "auto") -> str:
    """cuda if PyTorch can drive this rank's GPU among the Trainer's `devices`, and else cpu."""
    is_present, obstacle = probe_cuda_device(_get_device_index(devices))
    if is_present and obstacle:
        warn_once(f"Training on the CPU: there is a GPU, but {obstacle}.")
    return "cpu" if obstacle else "cuda"


def choose_common_accelerator(trainer: Config) -> str:
    """cuda or cpu for `accelerator: auto`, and the same on every rank of a Trainer.

    Each rank probes its own GPU. A launcher's ranks use their GPUs only if all of them work. Ranks
    that Lightning starts follow rank 0, whose Trainer exists before they do.

    Args:
        trainer: The Trainer's settings.

    Raises:
        PerceptraError: If rank 0 has chosen cuda, and this rank's GPU does not work.
    """
    devices, launcher = trainer.get("devices", "auto"), detect_launcher()
    if launcher in _VOTE_RESULTS:
        return _VOTE_RESULTS[launcher]
    if is_one_process(trainer) or requests_one_device(trainer):
        return working_accelerator(devices)
    if launcher is not None:
        _VOTE_RESULTS[launcher] = _vote_on_accelerator(launcher, working_accelerator(devices))
        return _VOTE_RESULTS[launcher]
    if get_local_rank() == 0 or _ACCELERATOR_VARIABLE not in os.environ:
        os.environ[_ACCELERATOR_VARIABLE] = working_accelerator(devices)
    elif os.environ[_ACCELERATOR_VARIABLE] == "cuda":
        index = _get_device_index(devices)
        if obstacle := probe_cuda_device(index)[1]:
            raise PerceptraError(
                f"On cuda:{index}, {obstacle}: list the working GPUs in trainer.devices, or set "
                "trainer.accelerator to cpu."
            )
    return os.environ[_ACCELERATOR_VARIABLE]


def _vote_on_accelerator(launcher: Launcher, accelerator: str) -> str:
    """cuda if that is every rank's `accelerator`, and else cpu."""
    is_unanimous = set(launcher.gather_text("accelerator", accelerator)) == {"cuda"}
    if accelerator == "cuda" and not is_unanimous and get_local_rank() == 0:
        warn_once("Training on the CPU: another rank has no working GPU.")
    return "cuda" if is_unanimous else "cpu"


def _get_device_index(devices: object) -> int:
    """The index of this rank's GPU. `devices` is a count, or lists indices, as for the Trainer."""
    if isinstance(devices, str) and "," in devices:
        devices = [int(text) for text in devices.split(",") if text.strip().isdecimal()]
    if isinstance(devices, list | tuple) and devices:
        return int(devices[get_local_rank() % len(devices)])
    if get_local_rank() == 0:
        return 0
    return get_local_rank() % max(1, torch.cuda.device_count())


def faster_accelerator(module: PopulationModule, data: Any, trainer: Config, fits: bool) -> str:
    """cpu or cuda, for the Trainer with these settings. CUDA is started only if it may pay."""
    backend, precision = (module.state.settings[name] for name in ("backend", "precision"))
    if backend == "fused":
        return "cpu"
    if not is_one_process(trainer):
        return choose_common_accelerator(trainer)
    if not is_cuda_visible():
        return "cpu"
    asked = backend in ("triton", "graphs") or precision == "tf32"
    if asked or (fits and not isinstance(data, SampleData)):  # a loader's size is not known yet
        return working_accelerator()
    if not fits:
        return "cpu"
    work = Work.of(module, data, trainer)
    on_cpu = work.on_cpu(module.state.threads)
    if not on_cpu * work.updates > _START or working_accelerator() == "cpu":
        return "cpu"
    saved = (on_cpu - work.on_card(torch.cuda.get_device_properties(0))) * work.updates
    return "cuda" if saved > _START else "cpu"
