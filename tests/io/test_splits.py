"""The division of a table's rows into samples."""

from dataclasses import replace

import numpy as np
import pytest

import lightning_perceptra as lp
from lightning_perceptra.io.splits import Split


@pytest.mark.parametrize("seed", range(40))
def test_a_stratified_split_has_both_classes_in_proportion(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(30, 200))
    y = rng.permutation(row_count) < rng.integers(3, row_count // 2)
    split = Split.from_fractions(row_count, *rng.uniform(0.08, 0.3, 2), seed)
    rows = split.select_rows(y)
    assert sorted(np.concatenate(list(rows.values()))) == list(range(row_count))
    assert [len(r) for r in rows.values()] == [split.train_count, split.val_count, split.test_count]
    for name, indices in rows.items():
        assert 0 < y[indices].sum() < len(indices)
        assert abs(y[indices].sum() - y.mean() * len(indices)) <= (2 if name == "train" else 1.5)
    for labels in (np.where(y, "a", "b"), np.where(y, 1.0, -1.0)):
        assert all(np.array_equal(rows[k], v) for k, v in split.select_rows(labels).items())
    smaller = replace(split, train_count=5).select_rows(y)
    assert set(smaller["train"]) < set(rows["train"]) and len(set(y[smaller["train"]])) == 2
    assert np.array_equal(smaller["val"], rows["val"])


def test_every_row_of_a_class_is_equally_likely_to_be_held_out():
    y, counts = np.arange(20) < 5, np.zeros(20)
    for seed in range(2000):
        counts[Split.from_fractions(20, 0.2, 0, seed).select_rows(y)["test"]] += 1
    np.testing.assert_allclose(counts / 2000, 0.2, atol=0.04)  # 4.5 standard errors


@pytest.mark.parametrize(("y", "stratify"), [(np.arange(30.0), None), (np.arange(30) % 2, False)])
def test_an_unstratified_split_is_a_seeded_permutation(y, stratify):
    table = lp.Table(x=np.arange(30), y=y, holdout=0.2, validation=0.1, seed=4, stratify=stratify)
    order = np.random.default_rng([4, 2]).permutation(30)
    assert table.test.x[:, 0].tolist() == sorted(order[:6])
    assert table.val.x[:, 0].tolist() == sorted(order[6:9])


def test_a_constant_classifier_has_errors_on_a_rare_class():
    x, y = np.random.default_rng(0).normal(size=(100, 3)), ["no"] * 94 + ["yes"] * 6
    run = lp.train(x, y, validation=0.2, resample=True, seeds=8, loss="hinge", gain=0, steps=5)
    assert run.results.val_error_rate.tolist() == [0.05] * 8


def test_a_sample_that_cannot_hold_both_classes_is_reported(capsys):
    lp.errors.warn_once.cache_clear()
    lp.train(np.arange(10), [0] * 9 + [1], validation=0.3, loss="hinge", steps=0, width=2)
    assert "validation sample holds only one" in capsys.readouterr().err


@pytest.mark.parametrize("stratify", [False, True])
def test_a_stored_run_keeps_its_split(stratify):
    x, y = np.random.default_rng(0).normal(size=(300, 2)), np.arange(300) < 80
    settings = {"holdout": 0.3, "validation": 0.4, "loss": "logistic", "width": 4}
    lp.train(x, y, steps=3, stratify=stratify, out="run", **settings)
    with pytest.raises(lp.PerceptraError, match="sample differs"):
        lp.train(x, y, steps=6, stratify=not stratify, out="run", **settings)
    resumed = lp.train(x, y, steps=6, out="run", **settings)
    expected = lp.train(x, y, steps=6, stratify=stratify, **settings)
    np.testing.assert_array_equal(resumed.data.test.x, expected.data.test.x)
    assert resumed.results.test_loss[0] == expected.results.test_loss[0]
