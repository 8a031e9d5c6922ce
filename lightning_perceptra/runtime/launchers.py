"""Recognises the processes that torchrun or srun has started, which must train as one fit."""

import os
from dataclasses import dataclass
from functools import cache

import torch.distributed as dist
from torch._C._distributed_c10d import Store
from torch.distributed.rendezvous import rendezvous

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.lightning_api import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
    Trainer,
)

# SLURM numbers the steps of a batch script and of salloc's shell from here up.
_FIRST_RESERVED_STEP_ID = 0xFFFFFFF0


@dataclass(frozen=True)
class Launcher:
    """A program that has started this process as one of several.

    Attributes:
        name: torchrun or srun.
        process_count: The number of processes on all nodes.
        node_count: The number of nodes.
    """

    name: str
    process_count: int
    node_count: int

    @property
    def processes_per_node(self) -> int:
        return max(1, self.process_count // self.node_count)

    def build_environment(self) -> ClusterEnvironment:
        """Lightning's description of these processes.

        Raises:
            PerceptraError: If srun was given no `--ntasks-per-node`, which Lightning needs.
        """
        if self.name == "torchrun":
            return TorchElasticEnvironment()
        if "SLURM_NTASKS_PER_NODE" not in os.environ:
            raise PerceptraError(
                f"srun started {self.process_count} tasks without SLURM_NTASKS_PER_NODE: set "
                "--ntasks-per-node in place of --ntasks."
            )
        return SLURMEnvironment()

    def gather_text(self, key: str, text: str) -> list[str]:
        """Every process's `text`. This needs no process group, and each `key` is used only once."""
        environment = self.build_environment()
        store = _connect_store(self)
        # torchrun's store outlives the processes that it restarts.
        prefix = f"perceptra/{_read_integer('TORCHELASTIC_RESTART_COUNT', 0)}/{key}"
        store.set(f"{prefix}/{environment.global_rank()}", text)
        return [store.get(f"{prefix}/{rank}").decode() for rank in range(self.process_count)]


@cache  # rank 0 may be the server, which must outlive the others' reads
def _connect_store(launcher: Launcher) -> Store:
    """The key-value store at the ranks' rendezvous address. The process group later shares it."""
    environment = launcher.build_environment()
    os.environ["MASTER_ADDR"] = environment.main_address
    os.environ["MASTER_PORT"] = str(environment.main_port)
    store: Store = next(rendezvous("env://", environment.global_rank(), launcher.process_count))[0]
    return store


def detect_launcher() -> Launcher | None:
    """The launcher that started several processes, or None if this one is alone.

    A batch script and an interactive shell have their allocation's task counts too, but are one
    process each.
    """
    if "TORCHELASTIC_RUN_ID" in os.environ:
        process_count = _read_integer("WORLD_SIZE", 1)
        node_count = process_count // _read_integer("LOCAL_WORLD_SIZE", process_count)
        launcher = Launcher("torchrun", process_count, node_count)
    elif _is_srun_task():
        process_count = _read_integer("SLURM_NTASKS", 1)
        tasks_per_node = _read_integer("SLURM_NTASKS_PER_NODE", process_count)
        node_count = _read_integer("SLURM_NNODES", max(1, process_count // tasks_per_node))
        launcher = Launcher("srun", process_count, node_count)
    else:
        return None
    return launcher if launcher.process_count > 1 else None


def get_local_rank() -> int:
    """This process's index among the ranks on its node."""
    launcher = detect_launcher()
    is_srun = launcher is not None and launcher.name == "srun"
    return _read_integer("SLURM_LOCALID" if is_srun else "LOCAL_RANK", 0)


def check_launcher(trainer: Trainer) -> None:
    """Refuse a Trainer whose ranks are not the processes that run it.

    Once the ranks have formed a process group, one of them may run a Trainer on its own.

    Raises:
        PerceptraError: If processes would train the same population independently, or if a rank
            would wait for another that nothing starts.
    """
    launcher, rank_count = detect_launcher(), trainer.num_devices * trainer.num_nodes
    environment = trainer._accelerator_connector.cluster_environment
    has_node_rank = "NODE_RANK" in os.environ or "GROUP_RANK" in os.environ
    if launcher is not None:
        is_joined = trainer.world_size == rank_count == launcher.process_count
        if is_joined and environment.creates_processes_externally:
            return
        if rank_count == 1 and dist.is_initialized():
            return
        is_task_per_node = has_node_rank and trainer.num_nodes == launcher.process_count
        if is_task_per_node and isinstance(environment, LightningEnvironment):
            return  # each task starts its node's ranks
        if is_joined:
            raise PerceptraError(
                f"srun started {launcher.process_count} tasks, and the Trainer's "
                f"{type(environment).__name__} ignores them: set plugins=[SLURMEnvironment()]."
            )
        marker = "TORCHELASTIC_RUN_ID" if launcher.name == "torchrun" else "SLURM_STEP_ID"
        raise PerceptraError(
            f"{launcher.name} started {launcher.process_count} processes, but trainer.devices="
            f"{trainer.num_devices} and trainer.num_nodes={trainer.num_nodes}: set them to "
            f"{launcher.processes_per_node} and {launcher.node_count}, or start one process. To "
            f"run a different fit in each process, unset {marker}."
        )
    if rank_count == 1:
        return
    if isinstance(environment, SLURMEnvironment | TorchElasticEnvironment):
        raise PerceptraError(
            f"The Trainer has {rank_count} ranks, and its {type(environment).__name__} would wait "
            "for processes that nothing has started: start one task per rank with srun or "
            "torchrun, or set plugins=[LightningEnvironment()]."
        )
    if trainer.num_nodes > 1 and "SLURM_NTASKS" in os.environ and not has_node_rank:
        raise PerceptraError(
            f"trainer.num_nodes={trainer.num_nodes}, but this process runs on one node only: start "
            "the command with srun."
        )


def _is_srun_task() -> bool:
    if _read_integer("SLURM_STEP_ID", _FIRST_RESERVED_STEP_ID) >= _FIRST_RESERVED_STEP_ID:
        return False
    is_terminal_session = "SLURM_PTY_PORT" in os.environ and not _read_integer("SLURM_PROCID", 0)
    return not is_terminal_session  # of `srun --pty bash`, only task 0 gets the commands


def _read_integer(name: str, default: int) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else default
