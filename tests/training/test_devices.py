"""What `accelerator: auto` picks, on machines that are only described to it."""

import os
from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import DataLoader

import lightning_perceptra as lp
from lightning_perceptra.training import devices, runner

H100 = SimpleNamespace(major=9, minor=0, multi_processor_count=132)
DESKTOP = SimpleNamespace(major=8, minor=6, multi_processor_count=28)
PAPER = {"width": 12_000, "seeds": 15}


@pytest.fixture
def pick(monkeypatch):
    started = []
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(devices, "is_cuda_visible", lambda: True)
    monkeypatch.setattr(
        devices, "probe_cuda_device", lambda index: started.append(1) or (True, None)
    )

    def pick(model, data=None, card=H100, fits=True, **trainer):
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
        module = lp.PerceptronModule(**{"threads": 16, **model})
        data = lp.RadialBump(dim=31, n=200, batch_size=50) if data is None else data
        return devices.faster_accelerator(module, data, {"max_steps": 100_000} | trainer, fits)

    pick.started = started
    return pick


def test_a_short_fit_never_starts_cuda(pick):
    assert pick({"seeds": 192}, lp.Convex1D(), max_steps=120_000) == "cpu"
    assert pick(PAPER, max_steps=100) == pick(PAPER, max_steps=-1, max_epochs=25) == "cpu"
    assert pick(PAPER, fits=False) == pick(PAPER | {"backend": "fused"}) == "cpu"
    assert not pick.started


def test_a_long_fit_goes_where_it_is_faster(pick):
    assert pick(PAPER) == pick(PAPER, max_steps=-1, max_time="01:00:00:00") == "cuda"
    assert pick(PAPER | {"precision": "float32"}, card=DESKTOP) == "cuda"
    assert pick(PAPER, card=DESKTOP) == "cpu"  # it has few units for float64
    assert pick({"width": 20}, lp.Convex1D(), max_steps=10**9) == "cpu"
    assert pick({"seeds": 32, "optimizer": "torch.optim.Adam"}) == "cpu"


@pytest.mark.parametrize(
    ("model", "trainer"),
    [({"backend": "triton"}, {}), ({"precision": "tf32"}, {}), ({}, {"devices": 2})],
)
def test_what_asks_for_a_card_gets_one(pick, model, trainer):
    assert pick(model, max_steps=1, **trainer) == "cuda"


def test_a_card_that_does_not_work_is_passed_over(pick, monkeypatch, capsys):
    assert pick({}, DataLoader([])) == "cuda"
    monkeypatch.setattr(
        devices, "probe_cuda_device", lambda index: (True, "it is too old for this test")
    )
    assert pick(PAPER) == "cpu"
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize(
    ("settings", "environment", "count"),
    [
        ({}, {}, 1),
        ({"devices": "auto"}, {"SLURM_NTASKS": "8"}, 1),
        ({"devices": -1}, {}, -1),
        ({"devices": [1]}, {}, [1]),
        ({"devices": "auto", "strategy": "ddp"}, {}, "auto"),
    ],
)
def test_one_card_is_used_unless_more_are_asked_for(settings, environment, count, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(runner, "Trainer", dict)
    monkeypatch.setattr(runner, "check_strategy", lambda _: None)
    monkeypatch.setattr(runner, "check_launcher", lambda _: None)
    assert runner.build_trainer(settings | {"accelerator": "gpu"})["devices"] == count
