"""No checkpoint is torn and no signal is lost, whoever asks and whenever it comes."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from paths import SUPPORT_DIRECTORY
from processes import finish, free_port
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.callbacks.on_exception_checkpoint import OnExceptionCheckpoint
from reference import QUIET, fit, population

import lightning_perceptra as lp
from lightning_perceptra.cli.main import main

MIXED = {"width": 5, "variants": {"rule": {}, "class": {"optimizer": "torch.optim.Adam"}}}


@pytest.fixture
def in_chunk(monkeypatch):
    """Calls `action` once, when the rule's members have made a chunk and the class's have not."""

    def arrange(action):
        from lightning_perceptra.engine.torch_optim import TorchMember

        advance, pending = TorchMember.advance, [action]

        def late(self, backend, state, row, seed, start, factors):
            if start and pending:
                pending.pop()()
            advance(self, backend, state, row, seed, start, factors)

        monkeypatch.setattr(TorchMember, "advance", late)

    return arrange


def assert_whole(path):
    saved = lp.PerceptronModule.load_from_checkpoint(path)
    made = saved.progress.updates
    assert made > 1 and saved.steps.tolist() == [made] * 2
    resumed = fit(population(**MIXED), lp.Convex1D(), 200, ckpt_path=path)
    assert torch.equal(resumed.weights, fit(population(**MIXED), lp.Convex1D(), 200).weights)


def test_slurms_requeue_saves_at_the_end_of_a_chunk(in_chunk, monkeypatch):
    calls = []
    monkeypatch.setattr("pytorch_lightning.trainer.connectors.signal_connector.call", calls.append)
    for name, value in {"NTASKS": 1, "JOB_NAME": "fit", "JOB_ID": 7, "PROCID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    in_chunk(lambda: signal.raise_signal(signal.SIGUSR1))
    fit(population(**MIXED), lp.Convex1D(), 100)
    assert calls == [["scontrol", "requeue", "7"]]
    monkeypatch.delenv("SLURM_NTASKS")
    assert_whole(next(Path().glob("hpc_ckpt_*.ckpt")))
    assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL


def test_a_users_handler_and_another_thread_get_whole_checkpoints(in_chunk):
    trainer = Trainer(max_steps=100, **QUIET)
    thread = threading.Thread(target=trainer.save_checkpoint, args=["thread.ckpt"])
    before = signal.signal(signal.SIGUSR2, lambda *_: trainer.save_checkpoint("handler.ckpt"))
    in_chunk(lambda: (thread.start(), thread.join(0.2), signal.raise_signal(signal.SIGUSR2)))
    try:
        trainer.fit(population(**MIXED), lp.Convex1D())
    finally:
        signal.signal(signal.SIGUSR2, before)
    thread.join()
    assert_whole("thread.ckpt")
    assert_whole("handler.ckpt")


def test_a_population_that_an_error_tore_gives_no_checkpoint_and_no_result(in_chunk):
    module = population(**MIXED)
    in_chunk(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(module, lp.Convex1D(), 100)
    for use in (
        module.results,
        lambda: module(np.zeros(1)),
        lambda: fit(module, lp.Convex1D(), 200),
    ):
        with pytest.raises(lp.PerceptraError, match="middle of a chunk"):
            use()
    in_chunk(lambda: 1 / 0)
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(lp.PerceptraError, match="middle of a chunk"):
        callbacks = [OnExceptionCheckpoint(".")]
        fit(population(**MIXED), lp.Convex1D(), 100, callbacks=callbacks, enable_checkpointing=True)
    assert not list(Path().glob("*.ckpt")) and signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize("hook", ["on_train_end", "on_fit_end"])
def test_a_late_sigterm_stops_after_the_results_and_reaches_the_users_handler(hook):
    seen = []
    before = signal.signal(
        signal.SIGTERM, own := lambda *_: seen.append(Path("run/results.csv").exists())
    )
    send = LambdaCallback(**{hook: lambda *_: signal.raise_signal(signal.SIGTERM)})
    try:
        with pytest.raises(SystemExit, match="143"):
            fit(population(), lp.Convex1D(), 9, callbacks=[send, lp.RunFolder("run")])
        assert signal.getsignal(signal.SIGTERM) is own and seen == [True]
    finally:
        signal.signal(signal.SIGTERM, before)


def test_ctrl_c_in_the_set_up_or_twice_leaves_python_as_it_was(in_chunk):
    def interrupt():
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        lp.train(lp.Convex1D(), init=interrupt)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    with pytest.raises(SystemExit):  # as Lightning does
        fit(population(init=interrupt), lp.Convex1D(), 9)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    in_chunk(lambda: (interrupt(), interrupt()))
    with pytest.raises(KeyboardInterrupt):
        lp.train(lp.Convex1D(), steps=100, **MIXED)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_an_interrupted_module_goes_on_with_its_optimizers_states(in_chunk):
    module = population(**MIXED)
    in_chunk(lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(SystemExit):
        fit(module, lp.Convex1D(), 100)
    whole = fit(population(**MIXED), lp.Convex1D(), 100)
    assert torch.equal(fit(module, lp.Convex1D(), 100).weights, whole.weights)


def test_one_process_in_an_allocation_of_eight_tasks(monkeypatch, capsys):
    for name, value in {"NTASKS": 8, "JOB_NAME": "fit", "JOB_ID": 7, "PROCID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert lp.train(lp.Convex1D(), steps=3).results.step[0] == 3
    monkeypatch.setenv("SLURM_STEP_ID", "0")  # under srun, Lightning needs --ntasks-per-node
    with pytest.raises(SystemExit, match="2"):
        main(["fit", "--config", "convex-1d"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "ntasks-per-node" in line


@pytest.mark.parametrize(
    "line",
    [
        "fit --model PerceptronModule --data FunctionData --data.target broken.target",
        "fit --model PerceptronModule --data Convex1D --model.optimizer broken.Optimizer",
    ],
)
def test_an_error_in_the_users_code_is_one_line_that_points_at_it(line, capsys):
    Path("broken.py").write_text(
        "import torch\ndef target(x=0, closure=0):\n    return {}['key']\n"
        "class Optimizer(torch.optim.SGD):\n    step = target\n"
    )
    line += " --trainer.max_steps 5 --trainer.logger false --trainer.enable_progress_bar false"
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    del sys.modules["broken"]
    (message,) = capsys.readouterr().err.splitlines()
    assert "broken.py, line 3) raised KeyError: 'key'" in message


TWO_RANKS = """
import psutil, torch.distributed as dist
from pytorch_lightning.callbacks import LambdaCallback
from reference import fit, population
import lightning_perceptra as lp

def ask(trainer, module):
    if trainer.is_global_zero:
        results = module.results()
        assert (results.train_loss == module.losses(*data.train)).all() and len(results) == 4

data, opened, new_group = lp.Convex1D(), [], dist.new_group
dist.new_group = lambda **options: opened.append(options["timeout"].days) or new_group(**options)
descriptors = []
for _ in range(3):
    callbacks = [LambdaCallback(on_validation_end=ask), *lp.default_monitors()]
    module = population(width=4, seeds=4)
    fit(module, data, 20, callbacks=callbacks, devices=2, val_check_interval=10)
    descriptors.append(psutil.Process().num_fds())
assert opened == [30] and len(set(descriptors)) == 1, (opened, descriptors)
assert module.history_table().dropna(subset="seminorm").step.unique().tolist() == [0, 20]
"""


def test_rank_zero_can_ask_alone_and_fits_share_one_group():
    Path("two.py").write_text(TWO_RANKS)
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    environment = os.environ | meeting | {"PYTHONPATH": str(SUPPORT_DIRECTORY)}
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    finish(subprocess.Popen([sys.executable, "two.py"], env=environment, **options))
