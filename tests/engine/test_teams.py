"""A wide member on several threads."""

import pytest
import torch

import lightning_perceptra as lp
from lightning_perceptra.engine.fused import teams
from lightning_perceptra.engine.fused.backend import Fused

MODELS = [
    {"optimizer": "neuron_adam", "weight_decay": 0.01, "parametrization": "mean_field"},
    {
        "activation": "tanh",
        "skip": True,
        "bias": "none",
        "variants": {"a": {}, "b": {"lr": 1e9, "optimizer": "sgd"}},
    },
]


@pytest.mark.parametrize("model", MODELS)
def test_any_number_of_threads_gives_the_same_bits_and_the_batched_gradient(model, monkeypatch):
    monkeypatch.setattr(teams, "_BAND_WORK", 20_000)
    sizes, seats = set(), Fused._seats
    monkeypatch.setattr(Fused, "_seats", lambda self, n, rows: sizes.add(n) or seats(self, n, rows))
    data = lp.TeacherStudent(3, n=150, batch_size=70, sampling="shuffle")

    def run(**settings):
        found = lp.train(data, steps=7, width=333, **model, **settings)
        return found.module.weights.detach(), found.results[["status", "step", "train_loss"]]

    weights, results = run(threads=1)
    for threads in (4, 6, 7):
        others, table = run(threads=threads)
        assert torch.equal(others, weights)
        assert table.equals(results)
    assert len(sizes - {1}) >= 2
    torch.testing.assert_close(run(backend="batched")[0][0], weights[0], rtol=1e-9, atol=1e-12)
    assert results["step"][0] == 7
    assert results["status"].tolist() == ["ok", "diverged"][: len(results)]
