"""Several ranks, as real processes on gloo."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import torch
from processes import CONFIG, finish, free_port, launch, load

from lightning_perceptra.cli.main import main

MORE = """\
      lbfgs: {optimizer: lbfgs}
      muon: {optimizer: torch.optim.Muon}
      sgd: {optimizer: sgd}
data:"""
MIXED = CONFIG.replace("seeds: 2", "seeds: 1").replace("data:", MORE)
MIXED += "  val_check_interval: 10\n"
MIXED += "  callbacks: [{class_path: SymmetryMonitor, init_args: {every: 10}}]\n"


def logging_to(name):
    return f"--trainer.logger CSVLogger --trainer.logger.save_dir {name}-logs"


def test_one_two_and_three_ranks_agree():
    """Five members make uneven shards. The run moves from three ranks to two."""
    Path("run.yaml").write_text(MIXED)
    for steps in (20, 40):
        options = f"--trainer.max_steps {steps} {logging_to('one')}"
        main(f"fit --config run.yaml --out one {options}".split())
    for devices, steps in ((3, 20), (2, 40)):
        options = f"--trainer.strategy ddp --trainer.devices {devices} --trainer.max_steps {steps}"
        output, errors = finish(
            launch(f"fit --config run.yaml --out many {options} {logging_to('many')}")
        )
        assert output.count("The run is in") == 1
        assert errors == ""
    assert torch.equal(load("one").weights, load("many").weights)
    for name in ("/results.csv", "/history.csv", "-logs/lightning_logs/version_1/metrics.csv"):
        assert Path("one" + name).read_text() == Path("many" + name).read_text()
    logged = pd.read_csv("many-logs/lightning_logs/version_1/metrics.csv")
    assert logged.dropna(subset="radial_std/median/muon")["step"].tolist() == [30, 40]
    for command, name in (("test", "test.csv"), ("predict", "predictions.csv")):
        main(f"{command} --out one".split())
        finish(launch(f"{command} --out many"))
        assert Path("one", name).read_text() == Path("many", name).read_text()


def test_two_nodes_split_the_batches_of_one_network():
    Path("run.yaml").write_text(CONFIG.replace("      wild: {optimizer: sgd, lr: 50}\n", ""))
    line = "fit --config run.yaml --model.seeds 1 --trainer.max_steps 50"
    main(f"{line} --out one".split())
    torchrun = (
        f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    )
    nodes = [
        launch(
            f"{line} --out two --trainer.num_nodes 2 --trainer.devices 1",
            f"{torchrun} --node-rank {rank}".split(),
        )
        for rank in range(2)
    ]
    assert ["The run is in" in finish(node)[0] for node in nodes] == [True, False]
    one, two = load("one"), load("two")
    assert two.results()["backend"][0] == "batched"
    torch.testing.assert_close(one.weights, two.weights, rtol=0, atol=1e-12)
    names = ["train_loss", "val_loss", "test_loss", "seminorm"]
    pd.testing.assert_frame_equal(one.results()[names], two.results()[names], rtol=1e-10)


def test_deep_members_under_slurm_variables():
    """As under salloc, whose job name makes Lightning ignore the tasks. No devices are set."""
    line = "fit --config sawtooth --model.seeds 2 --data.k 2 --trainer.max_steps 30"
    line += " --trainer.logger false"
    main(f"{line} --out one --trainer.accelerator cpu".split())
    job = {
        "SLURM_NTASKS": "2",
        "SLURM_NTASKS_PER_NODE": "1",
        "SLURM_JOB_ID": "7",
        "SLURM_STEP_ID": "0",
        "SLURM_LOCALID": "0",
    }
    job |= {"CUDA_VISIBLE_DEVICES": ""}  # the ranks vote on `accelerator: auto`
    job |= {
        "SLURM_JOB_NAME": "interactive",
        "SLURM_NODELIST": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
    }
    nodes = [
        launch(
            f"{line} --out two",
            environment=job | {"SLURM_PROCID": rank, "SLURM_NODEID": rank},
        )
        for rank in "01"
    ]
    for node in nodes:
        finish(node)
    assert Path("one/results.csv").read_text() == Path("two/results.csv").read_text()
    assert json.loads(Path("two/run.json").read_text())["ranks"] == 2


TORCHRUN_SCRIPT = """
import os
from pathlib import Path
import pytest, torch
from noisy_optimizer import NoisyAdamW
import lightning_perceptra as lp
from lightning_perceptra.runtime.ranks import Ranks
from lightning_perceptra.training import devices
from lightning_perceptra.training.runner import build_trainer

rank = int(os.environ["RANK"])
devices.probe_cuda_device = lambda index: (True, "it is busy" if rank == 1 else None)

def fit(data=lp.Convex1D(), lr=0.01, **settings):
    quiet = {"logger": False, "enable_progress_bar": False}
    trainer = build_trainer({"max_steps": 5} | quiet | settings)
    module = lp.PerceptronModule(width=4, seeds=3, optimizer=NoisyAdamW, lr=lr)
    trainer.fit(module, data)
    return trainer.world_size, module.weights

rank_count, weights = fit()
assert rank_count == 2 and not weights.is_cuda
rank_count, expected = fit(devices=1, accelerator="cpu")
assert rank_count == 1 and torch.equal(weights, expected)
with pytest.raises(lp.PerceptraError, match="Ranks 0 and 1 differ in lr"):
    fit(lr=1 + rank)
with pytest.raises(lp.PerceptraError, match="differ in the training sample"):
    fit(lp.Table(x=[0.0, 1.0], y=[0.0, 1.0 + rank]))

class SimulatedGpuTensor(torch.Tensor):
    is_cpu = False

    def cpu(self):
        return self.as_subclass(torch.Tensor).clone()

state = {"momentum": [torch.full((2,), rank).as_subclass(SimulatedGpuTensor)]}
for sender, received in enumerate(Ranks(rank, 2).gather(state)):
    (tensor,) = received["momentum"]
    assert type(tensor) is torch.Tensor and tensor.tolist() == [sender] * 2

model = {"class_path": "PerceptronModule", "init_args": {"width": 4, "seeds": 2}}
data = {"class_path": "Convex1D"}
study = {"name": "ranks", "model": model, "data": data, "trainer": {"max_steps": 3}}
assert len(lp.run_study(study, out="study", report=False).table) == 2
"""


def test_torchrun_needs_no_devices_and_its_ranks_agree():
    """Only rank 0 claims a working GPU, so both must train on the CPU."""
    Path("script.py").write_text(TORCHRUN_SCRIPT)
    rendezvous = f"--master-addr 127.0.0.1 --master-port {free_port()}"
    command = f"-m torch.distributed.run --nproc-per-node 2 {rendezvous} script.py".split()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    _, errors = finish(subprocess.Popen([sys.executable, *command], env=environment, **options))
    assert errors.count("another rank has no working GPU") == 1
    (marker,) = Path("study/runs").glob("*/run.json")
    assert json.loads(marker.read_text())["ranks"] == 2
