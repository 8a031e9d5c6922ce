"""A `Run` can be pickled, deep-copied and returned from another process."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from torch.utils.data import DataLoader, TensorDataset

import lightning_perceptra as lp

X = np.linspace(-2, 2, 12)


def train_case(name):
    if name == "loader":
        dataset = TensorDataset(torch.tensor(X)[:, None], torch.tensor(np.abs(X)))
        return lp.train(DataLoader(dataset, 5, shuffle=True), steps=4, width=3)
    if name == "grid":
        callbacks = [lp.SnapshotMonitor()]
        return lp.train(
            X, np.abs(X), steps=4, grid={"width": [3, 4]}, callbacks=callbacks, out=name
        )
    callbacks = [
        LambdaCallback(on_train_end=lambda *_: None),
        lp.FunctionMonitor(lambda net: net.a.sum(), name="outer_sum"),
    ]
    settings = {"callbacks": callbacks, "logger": lp.PopulationLogger(), "out": name}
    return lp.train(X, np.abs(X), steps=4, width=3, optimizer=torch.optim.AdamW, **settings)


def assert_runs_equal(actual, expected):
    np.testing.assert_array_equal(actual.predict(X), expected.predict(X))
    pd.testing.assert_frame_equal(actual.results, expected.results, check_exact=True)
    pd.testing.assert_frame_equal(actual.history, expected.history, check_exact=True)


def get_plotted_points(run):
    return {
        name: [line.get_xydata() for axes in figure.axes for line in axes.lines]
        for name, figure in run.plot().items()
    }


@pytest.mark.parametrize("name", ["logged", "loader", "grid"])
def test_a_copy_has_equal_predictions_tables_and_plots(name):
    run = train_case(name)
    unpickled, copied = pickle.loads(pickle.dumps(run)), copy.deepcopy(run)
    assert_runs_equal(unpickled, run)
    assert_runs_equal(copied, run)
    np.testing.assert_equal(get_plotted_points(unpickled), get_plotted_points(run))
    for module in copied.modules.values():
        module.weights.data.zero_()
    assert_runs_equal(unpickled, run)


def test_a_run_returns_from_a_process_pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        returned = pool.submit(train_case, "loader").result()
    assert_runs_equal(returned, train_case("loader"))


def test_a_copy_refuses_to_fit():
    with pytest.raises(lp.PerceptraError, match="no Trainer"):
        copy.deepcopy(train_case("loader")).fit()
