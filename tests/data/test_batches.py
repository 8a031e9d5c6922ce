"""Which rows each update sees."""

import itertools

import numpy as np
import pytest
import torch
from reference import assert_matches_reference, batches, epoch_order, fit, population, random_case
from scipy import stats

import lightning_perceptra as lp
from lightning_perceptra.engine.batched.backend import Batched, Split
from lightning_perceptra.engine.batches import batch_row, shuffled_row
from lightning_perceptra.engine.fused.backend import Fused
from lightning_perceptra.engine.problem import Problem, gradient_of
from lightning_perceptra.networks.architecture import Architecture

EXTREME = 2**31 - 1, 2**31 - 2, 2**31 - 3, 2**31 - 1


@pytest.fixture(params=["shuffle", "sequential"])
def sampling(request):
    return request.param


def test_rows_with_replacement_are_those_of_the_first_release():
    known = [328, 426, 604, 680, 425, 984]
    assert batch_row(7, 3, np.arange(6), 1000).tolist() == known
    assert next(itertools.islice(batches(7, 6, 1000), 3, None)).tolist() == known


def test_rows_with_replacement_are_uniform_and_independent():
    rows = batch_row(np.arange(40)[:, None, None], np.arange(500)[:, None], np.arange(50), 37)
    assert stats.chisquare(np.bincount(rows.ravel())).pvalue > 1e-3
    for axis in range(3):
        first, second = np.delete(rows, 0, axis).ravel(), np.delete(rows, -1, axis).ravel()
        assert stats.chisquare(np.bincount(37 * first + second)).pvalue > 1e-3


@pytest.mark.parametrize("row", [batch_row, shuffled_row])
def test_64_bits_are_enough(row):
    assert row(*map(torch.tensor, EXTREME)) == row(*EXTREME) < EXTREME[-1]


def test_an_epoch_visits_every_row_once():
    for n in [*range(1, 140), 511, 512, 513, 2047, 2048, 100_003]:
        rows = shuffled_row(n, 5, np.arange(n), n)
        assert np.array_equal(np.sort(rows), np.arange(n))
        assert np.array_equal(rows, epoch_order(n, 5, n))


@pytest.mark.parametrize("n", [2, 3, 4, 5, 6])
def test_every_order_of_a_few_rows_is_as_likely(n):
    orders = shuffled_row(0, np.arange(20_000)[:, None], np.arange(n), n)
    counts = np.unique(orders @ n ** np.arange(n), return_counts=True)[1]
    assert len(counts) == np.prod(range(1, n + 1))
    assert stats.chisquare(counts).pvalue > 1e-4


@pytest.mark.parametrize("n", [7, 16, 31, 32, 100, 1023, 65_536])
def test_shuffled_pairs_are_uniform_and_epochs_and_seeds_independent(n):
    places = np.unique(np.array([0, 1, 4, 32, 256, n // 2, n - 1]) % n)
    rows = shuffled_row(np.arange(100)[:, None, None], np.arange(200)[:, None], places, n)
    first, cells = rows[..., 0], min(n, 32)
    sizes = np.bincount(np.arange(n) % cells)

    def assert_uniform(a, b, distinct):
        pairs = (np.outer(sizes, sizes) - distinct * np.diag(sizes)).ravel()
        counts = np.bincount((a % cells * cells + b % cells).ravel(), minlength=cells**2)
        expected = pairs / pairs.sum() * a.size
        assert stats.chisquare(counts[pairs > 0], expected[pairs > 0]).pvalue > 1e-4

    for k in range(1, len(places)):
        assert_uniform(first, rows[..., k], distinct=True)
        # Rows that share a batch are no closer in the data than any others.
        distances = np.bincount((first - rows[..., k]).ravel() % n, minlength=n)[1:]
        assert stats.chisquare(distances).pvalue > 1e-4
    assert_uniform(first[::2], first[1::2], distinct=False)
    assert_uniform(first[:, ::2], first[:, 1::2], distinct=False)


@pytest.mark.parametrize("backend", ["fused", "batched"])
@pytest.mark.parametrize(
    ("case", "optimizer", "n", "batch"),
    [
        (1, "adam", 23, 5),
        (1, "sgd", 150, 70),
        (2, "momentum", 21, 10),
        (3, "torch.optim.RMSprop", 9, 4),
        (3, "sgd", 12, 4),
        (3, "sgd", 12, None),
    ],
)
def test_epochs_agree_with_autograd(case, optimizer, n, batch, backend, sampling):
    x = np.random.default_rng(n).normal(size=(n, 3))
    data = lp.Table(x=x, y=np.sin(x[:, 0]), batch_size=batch, sampling=sampling)
    assert_matches_reference(data, random_case(case, optimizer)[1], backend=backend)


@pytest.mark.parametrize("depth", [1, 2])
def test_a_pause_in_mid_epoch_changes_no_bit(depth, sampling):
    data, settings = (
        lp.RadialBump(n=90, batch_size=40, sampling=sampling),
        {"depth": depth, "width": 70},
    )
    paused = fit(fit(population(**settings, seeds=[5]), data, 5), data, 11)
    larger_population = fit(population(**settings, seeds=[3, 5], threads=1), data, 11)
    assert torch.equal(paused.weights[0], larger_population.weights[1])


@pytest.mark.parametrize("way", ["shuffle", "sequential"])
def test_a_short_batch_in_a_graph_and_across_ranks(way):
    """A CUDA graph holds the step in a tensor. A rank's share of a short batch can be empty."""
    rng, shape = np.random.default_rng(0), Architecture(2, 5, 1)
    problem = Problem(shape, rng.normal(size=(7, 2)), rng.normal(size=7), 3, sampling=way)
    weights = torch.tensor(rng.normal(size=shape.size))
    for step in range(6):
        expected = gradient_of(Fused(problem, 1), weights, 4, step)
        ranks = [Batched(problem, Split(rank, 2)) for rank in range(2)]
        shares = [gradient_of(rank, weights, 4, torch.tensor([step])) for rank in ranks]
        torch.testing.assert_close(tuple(map(sum, zip(*shares, strict=True))), expected)


def test_an_unknown_sampling_is_refused():
    with pytest.raises(lp.PerceptraError, match="Did you mean 'shuffle'"):
        lp.Convex1D(sampling="shuffled")
