"""Real `perceptra fit` processes, whose ranks meet on loopback, and a seeded kill test.

`python tests/support/processes.py 100` kills a run 100 times, and checks that nothing was lost.
"""

import atexit
import contextlib
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

import lightning_perceptra as lp

CONFIG = """
model:
  class_path: PerceptronModule
  init_args:
    width: 24
    seeds: 2
    schedule: cosine
    horizon: 100000000
    weight_decay: 0.001
    variants:
      adam: {optimizer: adam}
      wild: {optimizer: sgd, lr: 50}
data:
  class_path: RadialBump
  init_args: {n: 60, batch_size: 7, n_val: 5, n_test: 5}
trainer:
  accelerator: cpu
  logger: false
  enable_progress_bar: false
"""


def free_port():
    """Below the ephemeral range, where no outgoing connection can take it in the meantime."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", random.SystemRandom().randrange(20_000, 30_000)))
            return probe.getsockname()[1]


def launch(line, launcher=(), environment=None):
    """Start `perceptra LINE` in a process group of its own, which ends when this process does."""
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WANDB_MODE": "offline"}
    process = subprocess.Popen(
        [sys.executable, *launcher, "-m", "lightning_perceptra", *line.split()],
        env=os.environ | meeting | (environment or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    atexit.register(lambda: process.poll() is None and os.killpg(process.pid, 9))
    return process


def finish(process, code=0):
    """Wait for a process and all that share its output, and return what they printed."""
    try:
        output, errors = process.communicate(timeout=180)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, 15)
        output, errors = process.communicate(timeout=60)
    assert process.returncode == code, errors
    return output, errors


def wait_for_a_new_checkpoint(process, folder):
    def stamp():
        path = Path(folder, "last.ckpt")
        return path.exists() and path.stat().st_mtime_ns

    before, deadline = stamp(), time.monotonic() + 180
    while stamp() == before:
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.01)


def ranks_of(process):
    root = psutil.Process(process.pid)
    return [root, *(child for child in root.children() if "fit" in child.cmdline())]


def load(folder):
    return lp.PerceptronModule.load_from_checkpoint(Path(folder, "last.ckpt"))


def kill_test(rounds, seed=0):
    """SIGKILL a random rank at a random moment, again and again; then finish the run, and compare
    it with one that was never stopped.
    """
    rng, updates = random.Random(seed), 0
    monitor = "  callbacks: [{class_path: SeminormMonitor, init_args: {every: 5000}}]\n"
    Path("run.yaml").write_text(CONFIG + monitor)
    for round_ in range(rounds):
        devices = 1 + round_ % 2
        options = f"--trainer.max_steps 2e9 --save_every 0 --trainer.devices {devices}"
        process = launch(f"fit --config run.yaml --out killed {options}")
        try:
            for _ in range(2):  # the first is written before any update
                wait_for_a_new_checkpoint(process, "killed")
            time.sleep(rng.uniform(0, 0.3))
            rng.choice(ranks_of(process)).kill()
            process.communicate(timeout=30)  # an orphan would hold the pipes open
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, 9)
        assert process.returncode != 0
        saved = load("killed").progress.updates
        assert saved > updates
        updates = saved
    from lightning_perceptra.cli.main import main

    for folder in ("killed", "whole"):
        main(f"fit --config run.yaml --out {folder} --trainer.max_steps {updates + 77}".split())
    assert torch.equal(load("killed").weights, load("whole").weights)
    for name in ("history.csv", "results.csv"):
        assert Path("killed", name).read_bytes() == Path("whole", name).read_bytes()
    assert not list(Path("killed").glob(".*.part"))
    return updates


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        print(f"Nothing lost in {sys.argv[1]} kills over {kill_test(int(sys.argv[1])):,} updates.")
