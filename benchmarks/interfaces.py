"""Times what a user waits for: commands, the cost of logging, and growth with size.

python benchmarks/interfaces.py [commands] [growth] [logging] [studies]
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
from workloads import WORKLOADS

import lightning_perceptra as lp
from lightning_perceptra.io import presets

os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def command(line, **environment):
    """Wall seconds and peak MiB of `perceptra LINE`."""
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "lightning_perceptra", *line.split()],
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, line
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def write_table(n, dim):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, dim))
    table = np.column_stack([x, np.sin(2 * x[:, 0]) + 0.1 * rng.normal(size=n)])
    np.savetxt(name := f"{n}x{dim}.csv", table, delimiter=",")
    return name


def commands():
    short = "fit --config convex-1d --trainer.max_steps 10"
    cold = [command(short, NUMBA_CACHE_DIR=str(Path("cache").absolute()))[0] for _ in range(2)]
    print(f"first run's compile: {cold[0] - cold[1]:.1f} s")
    for line in (
        "--help",
        "reference bump --dim 101",
        f"solve {write_table(100_000, 1)} --weight_decay 1e-3",
        f"solve {write_table(100, 2)}",
        short,
        "fit --config convex-1d --out run",
        "test --out run",
        f"audit run/last.ckpt --data {write_table(30, 1)}",
        "report run",
    ):
        print(
            f"{min(command(line)[0] for _ in range(2 - ('--out' in line))):6.2f} s  {line}",
            flush=True,
        )


def logging():
    """All that the command line adds by default, as a share of the run."""
    for name, workload in WORKLOADS.items():
        job = workload.but(steps=(2 if name == "E" else 10) * workload.steps)
        job.but(steps=1).fit()
        extras = [*lp.default_monitors(), lp.RunFolder(name), lp.RunFigures(name), lp.UpdateBar()]
        bare, full = job.fit()[0], job.fit(extras, logger=lp.PopulationLogger())[0]
        print(
            f"{name}: {full:.1f} s, of which {1 - bare / full:.1%} is callbacks and W&B", flush=True
        )


def growth():
    """Each job at two sizes a factor of ten apart, with the time and memory that it takes."""
    bump = "fit --config radial-bump --model.seeds 2 --data.dim 9"
    line = "fit --config table --data.batch_size null --data.path"
    study = "study convex-1d --trainer.max_steps 1000"
    jobs = {
        "members": lambda k: (
            f"{line} {write_table(37, 1)} --trainer.max_steps 2000 --model.seeds {1000 * k}"
        ),
        "width": lambda k: f"{bump} --trainer.max_steps 3000 --model.width {1111 * k}",
        "dimension": lambda k: f"{bump} --trainer.max_steps 3000 --data.dim {10 * k}",
        "updates": lambda k: f"{bump} --model.width 300 --trainer.max_steps {30_000 * k}",
        "rows": lambda k: f"{line} {write_table(100_000 * k, 1)} --trainer.max_steps 500",
        "depth": lambda k: f"fit --config sawtooth --trainer.max_steps 3000 --model.depth {4 * k}",
        "solve": lambda k: f"solve {write_table(100_000 * k, 1)} --weight_decay 1e-4",
        "study seeds": lambda k: f"{study} --seeds {5 * k}",
    }
    for name, job in jobs.items():
        (t1, m1), (t10, m10) = command(job(1)), command(job(10))
        print(f"{name:<12} {t1:5.1f} s → {t10:5.1f} s   {m1:5.0f} → {m10:5.0f} MiB", flush=True)
    x = np.random.default_rng(0).normal(size=(500, 2))
    for seeds in (1, 1, 10, 100):
        seconds = timed(lambda seeds=seeds: lp.train(x, x[:, 0] ** 2, steps=2000, seeds=seeds))
        print(f"train() with {seeds} seeds: {seconds:.2f} s")


def studies():
    for name in presets.list_presets(presets.STUDIES):
        print(f"{command(f'study {name}')[0]:6.1f} s  study {name}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        # A child's peak memory is at least this process's, so growth comes before logging.
        for part in sys.argv[1:] or ("commands", "growth", "logging", "studies"):
            globals()[part]()
