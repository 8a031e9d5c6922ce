"""Measuring on several threads, and beside the training, changes no result."""

import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import CSVLogger

import lightning_perceptra as lp
from lightning_perceptra.metrics.population import RankShard
from lightning_perceptra.modules import background_queue
from lightning_perceptra.modules.fit import FitCallback

WIDE = {"width": 1500, "seeds": 3, "grid": {"lr": [1e-4, 1e4]}, "optimizer": "sgd"}
CASES = {
    "wide": (lambda: lp.RadialBump(dim=7, n=40), WIDE),
    "resampled": (lambda: lp.TeacherStudent(7, n=40, resample=True), WIDE),
    "deep": (lambda: lp.Sawtooth(k=2, n=40), {"depth": 3, "width": 32, "seeds": 33}),
}


def train(case, threads, steps=6, more=(), **options):
    data, settings = CASES[case]
    monitors = [kind(every=2) for kind in (lp.LossMonitor, lp.SeminormMonitor, lp.SnapshotMonitor)]
    monitors += [lp.WeightNormMonitor(every=3), *more]
    options |= {"threads": threads, "backend": "batched", "steps": steps}
    return lp.train(data(), callbacks=monitors, **settings, **options)


@pytest.fixture
def late(monkeypatch):
    """Holds the measuring back until the last update, and lists the updates that it waited for."""
    measure, advance, trained, waited = (
        RankShard.measure,
        FitCallback.advance,
        threading.Event(),
        [],
    )

    def held(share, *arguments):
        if threading.current_thread() is not threading.main_thread():
            waited.append(trained.wait(60))
        return measure(share, *arguments)

    def advanced(fit):
        trained.clear()
        loss = advance(fit)
        if fit.clock.updates == fit.clock.last:
            trained.set()
        return loss

    monkeypatch.setattr(RankShard, "measure", held)
    monkeypatch.setattr(FitCallback, "advance", advanced)
    return waited


@pytest.mark.parametrize("case", CASES)
def test_late_measurements_are_those_of_their_own_update(case, late):
    one = train(case, 1, logger=CSVLogger("one"))
    assert not late
    many = train(case, 3, logger=CSVLogger("many"))
    assert late == [True] * 4  # of the updates 0, 2, 3 and 4
    assert torch.equal(one.module.weights, many.module.weights)
    pd.testing.assert_frame_equal(one.history, many.history, check_exact=True)
    assert one.module.withheld() == many.module.withheld()
    logs = [next(Path(name).rglob("metrics.csv")).read_text() for name in ("one", "many")]
    assert logs[0] == logs[1]


def test_a_checkpoint_waits_for_the_backlog():
    whole = train("wide", 1, more=[lp.SharpnessMonitor(every=2)])
    saver = lp.RunFolder("run", save_every=0)
    steps, save = [], saver.save_run

    def saved(trainer, module):
        save(trainer, module)
        steps.append(
            list(lp.PerceptronModule.load_from_checkpoint(saver.checkpoint).history.records)
        )

    saver.save_run = saved
    run = train("wide", 3, more=[lp.SharpnessMonitor(every=2), saver])
    assert steps == [[0], [0], [0, 2], [0, 2, 3], [0, 2, 3, 4], [0, 2, 3, 4, 6]]
    pd.testing.assert_frame_equal(whole.history, run.history, check_exact=True)


def test_another_callback_reads_the_values_of_the_latest_measurement(late):
    class Reader(Callback):
        def on_train_batch_start(self, trainer, *_):
            seen[trainer.global_step] = float(trainer.callback_metrics["seminorm"])

    seen = {}
    medians = train("deep", 3, more=[Reader()]).history.groupby("step")["seminorm"].median()
    assert not late
    np.testing.assert_allclose([seen[0], seen[2], seen[4]], medians[[0, 2, 4]], rtol=1e-14)


def test_background_queue_keeps_its_order_and_its_limit(monkeypatch):
    monkeypatch.setattr(background_queue, "MAX_BYTES", 25)
    jobs, gates, taken = (
        background_queue.BackgroundQueue(),
        [threading.Event() for _ in range(3)],
        [],
    )
    for k, gate in enumerate(gates):
        jobs.submit_job(lambda k=k, gate=gate: gate.wait(60) and k, taken.append, 10)
    threading.Timer(0.05, gates[0].set).start()
    jobs.collect_results(wait_for_all=False)
    assert taken == [0]
    gates[2].set(), gates[1].set()
    jobs.submit_job(lambda: 1 / 0, taken.append, 0)
    with pytest.raises(ZeroDivisionError):
        jobs.collect_results(wait_for_all=True)
    assert taken == [0, 1, 2]


@pytest.mark.parametrize("points", [3, 700])
def test_predictions_do_not_depend_on_the_other_members(points):
    module, x = train("wide", 3, steps=0).module, np.random.default_rng(0).normal(size=(points, 7))
    np.testing.assert_array_equal(module(x)[1::2], module.outputs(x, np.arange(1, 6, 2)))
    plain = module.member(4)(torch.tensor(x)).detach()[:, 0]
    torch.testing.assert_close(module(x)[4], plain, rtol=0, atol=1e-13)
