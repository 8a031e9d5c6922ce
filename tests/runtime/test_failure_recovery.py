"""Signals, kills, full disks, bad checkpoints and rival processes."""

import json
import os
import resource
import signal
from pathlib import Path

import pytest
import torch
from processes import CONFIG, finish, kill_test, launch, load, ranks_of, wait_for_a_new_checkpoint
from pytorch_lightning import Callback
from reference import fit, population

import lightning_perceptra as lp
from lightning_perceptra.cli.main import main


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_kills_lose_nothing():
    assert kill_test(rounds=2) > 0


def test_a_signal_to_another_rank_stops_all_and_a_rival_is_refused(capsys):
    Path("run.yaml").write_text(CONFIG)
    line = "fit --config run.yaml --out run --trainer.max_steps 2e9"
    process = launch(f"{line} --save_every 0.2 --trainer.devices 2")
    try:
        wait_for_a_new_checkpoint(process, "run")
        with pytest.raises(SystemExit):
            main(line.split())
    finally:
        ranks_of(process)[1].terminate()
    errors = finish(process, code=128 + signal.SIGTERM)[1]
    assert "Another process is writing to run" in capsys.readouterr().err
    assert (
        errors
        == f"Stopped and saved at update {load('run').progress.updates:,}. Resume with --out run\n"
    )


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_under_a_plain_trainer_saves_at_the_end_of_a_chunk(signum):
    class Sender(Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step == 3:
                os.kill(os.getpid(), signum)

    handler = signal.getsignal(signum)
    with pytest.raises(SystemExit) as caught:
        fit(population(), lp.Convex1D(), 10**9, callbacks=[Sender()], enable_checkpointing=True)
    assert caught.value.code == 128 + signum
    assert signal.getsignal(signum) is handler
    saved = lp.PerceptronModule.load_from_checkpoint("checkpoints/interrupted.ckpt")
    assert saved.progress.updates == 3
    assert torch.equal(
        saved.weights, fit(population(), lp.Convex1D(), saved.progress.updates).weights
    )


def test_a_full_disk_keeps_the_last_checkpoint():
    folder = lp.RunFolder("run")
    fit(population(seeds=20), lp.Convex1D(), 5, callbacks=[folder])
    before, limits = contents("run"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))  # writes past this fail
    try:
        with pytest.raises(lp.PerceptraError, match=r"Cannot write run/last\.ckpt"):
            fit(population(seeds=20), lp.Convex1D(), 9, folder.checkpoint, callbacks=[folder])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    after = contents("run")
    assert after.keys() == before.keys()
    assert all(after[name] == before[name] for name in ("last.ckpt", "history.csv", "results.csv"))


class Intruder:
    def __reduce__(self):
        return Path.touch, (Path("intruded"),)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (
            lambda path: torch.save(torch.nn.Linear(1, 1).state_dict(), path),
            "not hold a population",
        ),
        (lambda path: torch.save({"perceptra": {"format_version": 99}}, path), "format 99"),
        (lambda path: torch.save({"perceptra": Intruder()}, path), "plain tensors"),
    ],
)
def test_a_bad_checkpoint_is_named_and_left_alone(damage, cause):
    folder = lp.RunFolder("run")
    fit(population(), lp.Convex1D(), 5, callbacks=[folder])
    damage(folder.checkpoint)
    before = contents("run")
    with pytest.raises(lp.PerceptraError, match=cause):
        fit(population(), lp.Convex1D(), 9, folder.checkpoint, callbacks=[folder])
    with pytest.raises(lp.PerceptraError, match=cause):
        load("run")
    assert contents("run") == before
    assert not Path("intruded").exists()


def test_a_folder_from_a_later_release_is_refused():
    Path("run").mkdir()
    Path("run/run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(lp.PerceptraError, match="format 99"):
        fit(population(), lp.Convex1D(), 5, callbacks=[lp.RunFolder("run")])
