"""Trainers in the environments of sbatch, salloc, srun and torchrun. No rank is started."""

import os
import socket

import pytest
import torch
from lightning_fabric.plugins.environments import LightningEnvironment, SLURMEnvironment
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.utilities import rank_zero_only
from reference import QUIET

import lightning_perceptra as lp
from lightning_perceptra.runtime import ranks
from lightning_perceptra.runtime.launchers import check_launcher
from lightning_perceptra.training import devices
from lightning_perceptra.training.runner import build_trainer

SBATCH = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_NAME": "fit",
    "SLURM_NTASKS": "4",
    "SLURM_NTASKS_PER_NODE": "2",
    "SLURM_NNODES": "2",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
    "SLURM_NODEID": "0",
}
SRUN = SBATCH | {"SLURM_STEP_ID": "0"}
TORCHRUN = {
    "TORCHELASTIC_RUN_ID": "job",
    "WORLD_SIZE": "4",
    "LOCAL_WORLD_SIZE": "2",
    "RANK": "0",
    "LOCAL_RANK": "0",
}
SINGLE_PROCESS = {
    "sbatch": SBATCH,
    "salloc": SBATCH | {"SLURM_STEP_ID": "4294967290"},
    "srun --pty": SRUN | {"SLURM_PTY_PORT": "40000"},
    "srun -n1": SRUN | {"SLURM_NTASKS": "1", "SLURM_NNODES": "1"},
}
LAUNCHED = {
    "srun": SRUN,
    "srun in salloc": SRUN | {"SLURM_JOB_NAME": "interactive"},
    "torchrun": TORCHRUN,
    "torchrun in sbatch": SBATCH | TORCHRUN | {"SLURM_NTASKS": "2"},
}


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(rank_zero_only, "rank", 0)


@pytest.mark.parametrize("name", SINGLE_PROCESS)
def test_a_single_process_starts_its_own_ranks(name):
    os.environ.update(SINGLE_PROCESS[name])
    assert build_trainer(QUIET).world_size == 1
    trainer = build_trainer(QUIET | {"devices": 2, "plugins": TorchCheckpointIO()})
    assert trainer.world_size == 2
    assert not trainer.strategy.cluster_environment.creates_processes_externally
    with pytest.raises(lp.PerceptraError, match=r"num_nodes=2.*srun"):
        build_trainer(QUIET | {"devices": 2, "num_nodes": 2})


def test_a_single_task_keeps_lightnings_requeue():
    os.environ.update(SINGLE_PROCESS["srun -n1"])
    environment = build_trainer(QUIET)._accelerator_connector.cluster_environment
    assert isinstance(environment, SLURMEnvironment)


@pytest.mark.parametrize("settings", [{}, {"devices": "auto", "num_nodes": 1}, {"devices": 2}])
@pytest.mark.parametrize("name", LAUNCHED)
def test_devices_and_nodes_come_from_the_launcher(name, settings):
    os.environ.update(LAUNCHED[name])
    trainer = build_trainer(QUIET | settings)
    assert (trainer.num_devices, trainer.num_nodes, trainer.world_size) == (2, 2, 4)
    assert trainer.strategy.cluster_environment.creates_processes_externally


@pytest.mark.parametrize("device_count", [1, 3])
@pytest.mark.parametrize("name", LAUNCHED)
def test_devices_that_contradict_the_launcher_are_refused(name, device_count):
    os.environ.update(LAUNCHED[name])
    with pytest.raises(lp.PerceptraError, match=f"4 processes, but trainer.devices={device_count}"):
        build_trainer(QUIET | {"devices": device_count})


@pytest.mark.parametrize(
    ("environment", "settings", "remedy"),
    [
        (SBATCH, {"devices": 2}, "LightningEnvironment"),
        (TORCHRUN, {}, "set them to 2 and 2"),
        (LAUNCHED["srun in salloc"], {"devices": 2, "num_nodes": 2}, "SLURMEnvironment"),
    ],
)
def test_a_plain_trainer_that_would_hang_or_train_twice_is_refused(environment, settings, remedy):
    os.environ.update(environment)
    with pytest.raises(lp.PerceptraError, match=remedy):
        check_launcher(Trainer(**QUIET | settings))


def test_a_task_per_node_may_start_its_ranks_with_the_users_cluster_environment():
    os.environ.update(SRUN, SLURM_NTASKS="2", SLURM_NTASKS_PER_NODE="1", NODE_RANK="0")
    environment = LightningEnvironment()
    trainer = build_trainer(QUIET | {"devices": 4, "num_nodes": 2, "plugins": [environment]})
    assert trainer.strategy.cluster_environment is environment


@pytest.fixture
def probed_indices(monkeypatch):
    """The GPUs that were probed. There are four, and number 3 does not work."""
    indices = []

    def probe_cuda_device(index):
        indices.append(index)
        return True, "it is busy" if index == 3 else None

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(devices, "probe_cuda_device", probe_cuda_device)
    return indices


@pytest.mark.parametrize(
    ("environment", "device_setting", "expected"),
    [
        ({}, "auto", 0),
        ({}, [2], 2),
        ({"LOCAL_RANK": "1"}, "0,2", 2),
        (TORCHRUN | {"LOCAL_RANK": "1"}, "auto", 1),
        (SRUN | {"SLURM_LOCALID": "1"}, 2, 1),
    ],
)
def test_a_rank_probes_only_its_own_gpu(environment, device_setting, expected, probed_indices):
    os.environ.update(environment)
    assert devices.working_accelerator(device_setting) == "cuda"
    assert probed_indices == [expected]


def test_ranks_that_lightning_starts_follow_rank_zero(probed_indices):
    def choose_on_rank(rank, device_list):
        os.environ["LOCAL_RANK"] = str(rank)
        return devices.choose_common_accelerator({"devices": device_list})

    assert [choose_on_rank(rank, [3, 1]) for rank in (0, 1)] == ["cpu", "cpu"]
    assert [choose_on_rank(rank, [1, 2]) for rank in (0, 1)] == ["cuda", "cuda"]
    with pytest.raises(lp.PerceptraError, match="On cuda:3, it is busy"):
        choose_on_rank(1, [1, 3])


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ("ib", "ib0"),
        ("bond,eth", "eth0"),
        ("=ib1", "ib1"),
        ("=ib", None),
        ("^lo", None),
        ("", None),
    ],
)
def test_gloo_gets_the_interface_that_nccl_was_given(selection, expected, monkeypatch):
    monkeypatch.setattr(socket, "if_nameindex", lambda: enumerate(["lo", "eth0", "ib0", "ib1"]))
    os.environ["NCCL_SOCKET_IFNAME"] = selection
    assert ranks._get_nccl_interface() == expected
