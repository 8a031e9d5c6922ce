"""Ranks on a CUDA GPU. Run as a script, this file is one fit under strategy="ddp"."""

import io
import os
import pickle
import subprocess
import sys

import pandas as pd
import pytest
import torch
from processes import free_port
from pytorch_lightning.strategies import DDPStrategy
from reference import fit, population

import lightning_perceptra as lp
from lightning_perceptra.runtime.ranks import _CpuPickler

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

CUDA = {"accelerator": "cuda", "devices": 1}


def test_ranks_send_gpu_tensors_as_cpu_tensors():
    buffer = io.BytesIO()
    _CpuPickler(buffer).dump({"momentum": [torch.arange(3, device="cuda")]})
    (tensor,) = pickle.loads(buffer.getvalue())["momentum"]
    assert tensor.is_cpu and tensor.tolist() == [0, 1, 2]


def distributed_fit(folder, members, backend, **trainer):
    module = population(width=20, seeds=members, backend=backend)
    callbacks = [*lp.default_monitors(), lp.RunFolder(folder)]
    data = lp.RadialBump(n=90, batch_size=21, n_val=7)
    return fit(module, data, 30, callbacks=callbacks, **trainer)


@pytest.mark.parametrize(
    ("group", "ranks", "members", "backend"),
    [
        ("nccl", 1, 3, "auto"),
        ("nccl", 1, 3, "graphs"),
        ("gloo", 2, 3, "auto"),
        ("gloo", 2, 1, "auto"),
    ],
)
def test_ddp_equals_one_process(group, ranks, members, backend):
    """The ranks share one card. With one member they split its batches."""
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    meeting |= {"NCCL_SOCKET_IFNAME": "lo", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, __file__, group, str(ranks), str(members), backend]
    subprocess.run(command, env=os.environ | meeting, check=True, timeout=120)
    alone = distributed_fit("alone", members, backend, **CUDA)
    ranked = lp.PerceptronModule.load_from_checkpoint("ranked/last.ckpt")
    torch.testing.assert_close(ranked.weights, alone.weights, rtol=0, atol=1e-12)
    pd.testing.assert_frame_equal(*map(pd.read_csv, ["ranked/history.csv", "alone/history.csv"]))


if __name__ == "__main__":
    group, ranks, members, backend = sys.argv[1:]
    devices = [torch.device("cuda", 0)] * int(ranks)
    strategy = DDPStrategy(parallel_devices=devices, process_group_backend=group)
    distributed_fit("ranked", int(members), backend, accelerator="cuda", strategy=strategy)
