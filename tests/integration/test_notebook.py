import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback

import lightning_perceptra as lp

X = np.linspace(-1, 1, 12)


def test_three_lines_give_tables_networks_and_figures_in_silence(capfd, recwarn, caplog):
    run = lp.train(X, abs(X), steps=200, width=8, seeds=3, grid={"optimizer": ["sgd", "adam"]})
    assert len(run.results) == 6 and set(run.history.step) == {0, 100, 200}
    losses = ((run.predict(X) - abs(X)) ** 2).mean(1) / 2
    np.testing.assert_allclose(run.results.train_loss, losses, rtol=1e-10)
    outputs = run.member(4)(torch.tensor(X)[:, None]).detach()[:, 0]
    np.testing.assert_allclose(run.networks[4](X), outputs, atol=1e-12)
    assert repr(run).startswith("6 members after 200 updates") and "optimizer=adam" in repr(run)
    assert list(run.plot()) == ["fit", "slopes", "history"]
    assert run.plot("fit")._repr_html_().count("data:image/png;base64,iVBOR") == 1
    assert capfd.readouterr() == ("", "") and not any(Path().iterdir()) and not caplog.records
    assert not [w for w in recwarn if not issubclass(w.category, DeprecationWarning)]


def test_frames_depth_and_a_rule_as_a_function():
    def halved(g, lr):
        return lr * g / 2

    frame = pd.DataFrame({"a": X, "b": X**2})
    options = {"steps": 20, "width": 4, "depth": 2, "holdout": 0.25}
    own = lp.train(frame, frame.a, optimizer=halved, lr=0.02, **options)
    stock = lp.train(frame, frame.a, optimizer="sgd", lr=0.01, **options)
    assert own.networks.widths == (4, 4) and own.results.test_loss.notna().all()
    np.testing.assert_allclose(own.predict(frame), stock.predict(frame), rtol=1e-10)


def test_a_folder_is_written_on_request_and_resumed():
    lp.train(X, abs(X), steps=10, width=4, out="run")
    assert all(Path("run", name).exists() for name in ("last.ckpt", "results.csv", "fit.png"))
    resumed = lp.train(X, abs(X), steps=30, width=4, out="run")
    pd.testing.assert_frame_equal(resumed.results, lp.train(X, abs(X), steps=30, width=4).results)


def test_an_interruption_returns_what_was_trained(capsys):
    class Interrupt(Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step == 100:
                signal.raise_signal(signal.SIGINT)

    run = lp.train(X, abs(X), steps=10**9, width=4, callbacks=[Interrupt()])
    assert 100 <= run.results.step[0] <= 200 and run.results.seminorm[0] > 0
    assert "interrupted after" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X,), {}, "Give train"),
        ((X, X[1:]), {}, "11"),
        ((X, X), {"seed": 1}, "Did you mean 'seeds'"),
        ((X, X), {"steps": -1}, "steps is -1"),
        ((lp.Convex1D(),), {"batch_size": 4}, "its own"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(lp.PerceptraError, match=message):
        lp.train(*arguments, **options)
