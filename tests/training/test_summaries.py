"""What runs and studies tell the user: summaries, sweeps, the best member and the answer."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from verdicts import runs

import lightning_perceptra as lp
from lightning_perceptra.cli.main import main
from lightning_perceptra.plots.sweep import sweep_figures

QUICK = {"backend": "batched", "optimizer": "sgd", "width": 4}  # it compiles nothing


def worst(net, x, y):
    return np.abs(net(x) - y).max()


def test_a_summary_fits_and_has_every_column_with_labelled_ranges():
    monitors = [lp.FunctionMonitor(worst), lp.TangentKernelMonitor(), lp.SharpnessMonitor()]
    variants = {"a long name " * 12: {}, "dead": {"init": lambda: DEAD}}
    run = lp.train(lp.Convex1D(), steps=3, seeds=3, variants=variants, callbacks=monitors, **QUICK)
    text = str(run)
    assert max(map(len, text.splitlines())) <= 100
    heads = " ".join(line for line in text.splitlines() if line.startswith("group")).split()
    assert {"train_loss", "val_loss", "sharpness", "lazy_gap", "worst"} <= {*heads}
    own = run.results["worst"][:3]
    assert re.search(rf"median .* {own.median():.4g}\n.*min…max .*{own.min():.3g}…", text)
    assert "dead: half or more of the neurons are dead, up to 100%, in 3 of 3 members." in text
    assert "worst" in [axis.get_title() for axis in run.plot("history")["history"].axes]


DEAD = [(np.zeros((4, 1)), -np.ones(4)), (np.ones((1, 4)), np.zeros(1))]


def test_a_setting_of_one_population_is_not_taken_for_a_metric():
    variants = {"plain": {"width": 2}, "heavy": {"width": 3, "optimizer": "momentum"}}
    run = lp.train(lp.Convex1D(), steps=1, variants=variants, backend="batched")
    assert "momentum" in run.results
    assert "momentum" not in str(run)


def test_a_sweep_draws_the_medians_at_the_swept_values():
    grid = {"width": [2, 8, 32], "lr": [0.01, 1e4]}
    options = {"steps": 20, "seeds": 3, "backend": "batched", "optimizer": "sgd"}
    run = lp.train(lp.Convex1D(), grid=grid, out="run", **options)
    figures = run.plot("sweep", "map", metrics=["test_loss"])
    medians = run.results.query("lr == 0.01").groupby("width")["test_loss"].median()
    (axis,) = figures["sweep"].axes
    assert (axis.get_xscale(), axis.get_xlabel(), axis.get_ylabel()) == (
        "log",
        "width",
        "test loss",
    )
    np.testing.assert_allclose(axis.lines[0].get_xydata(), medians.reset_index())
    assert np.isnan(axis.lines[1].get_ydata()).all()  # they have all diverged
    cells = figures["map"].axes[0]
    np.testing.assert_allclose(cells.collections[0].get_array()[0], medians)
    assert [text.get_text() for text in cells.texts] == ["∞"] * 3
    figures.save("paper")
    assert {*map(str, Path().glob("*/sweep.*"))} == {
        "paper/sweep.png",
        "paper/sweep.pdf",
        "run/sweep.png",
    }
    main(["report", "run"])
    assert Path("run/figures/map.pdf").exists()
    with pytest.raises(lp.PerceptraError, match="test_loss"):
        run.plot(metrics=["test_los"])
    once = run.plot("history", metrics=["train_loss", "test_loss"])["history"]
    assert [axis.get_title() for axis in once.axes] == ["train_loss", "test_loss"]


def test_two_inputs_get_contours_paths_and_a_film():
    monitor = lp.SnapshotMonitor(every=2)
    run = lp.train(lp.TeacherStudent(2, n=20), steps=4, callbacks=[monitor], out="run", **QUICK)
    assert {"contours.png", "paths.png"} <= {path.name for path in Path("run").iterdir()}
    assert Image.open("run/training.gif").n_frames == 3
    paths = next(
        c for c in run.plot("paths")["paths"].axes[0].collections if hasattr(c, "get_segments")
    )
    np.testing.assert_array_equal(
        paths.get_segments()[1], run.snapshots(0).networks.weights[0][:, 1]
    )
    with pytest.raises(lp.PerceptraError, match="suffix"):
        run.animate().save("film.txt")
    wide = lp.train(lp.TeacherStudent(3, n=20), steps=4, callbacks=[monitor], **QUICK)
    assert "paths" in wide.plot()
    with pytest.raises(lp.PerceptraError, match="one or two inputs"):
        wide.animate()


@pytest.mark.parametrize(
    "model", [{}, {"skip": True, "bias": "none"}, {"resample": True, "seeds": 1}]
)
def test_the_best_member_is_exported_for_raw_inputs(model, capsys):
    x = np.random.default_rng(0).normal(size=(40, 2)) * [1e3, 1e-2] + [1e6, 5]
    grid = {"lr": [1e-4, 0.1, 1e4], "standardize": [True], "gain": [1]}
    options = {"steps": 30, "seeds": 2, "validation": 0.25, "grid": grid, **QUICK, **model}
    run = lp.train(x, np.sin(x[:, 0] / 1e3), out="run", **options)
    best = run.best()
    assert best == run.results["val_loss"].idxmin()
    network = run.export("best.pt")
    assert not list(network.buffers())
    outputs = network(torch.tensor(x)).detach()[:, 0]
    np.testing.assert_allclose(outputs, run.predict(x)[best], atol=1e-10)
    edited = pd.read_csv("run/results.csv")[::-1].assign(val_loss=0)
    edited.to_csv("run/results.csv", index=False)
    main(["export", "run"])
    assert f"Member {best} " in capsys.readouterr().out
    torch.testing.assert_close(torch.load(f"run/member-{best}.pt"), torch.load("best.pt"))
    for arguments, cause in (({"path": "best.pt"}, "exists"), ({"member": -1}, "diverged")):
        with pytest.raises(lp.PerceptraError, match=cause):
            run.export(**arguments)
    with pytest.raises(lp.PerceptraError, match="keep one"):
        run.export(by="val_loss", member=0)


@pytest.mark.parametrize(
    ("settings", "by", "cause"),
    [
        ({"n_val": 0}, "val_loss", "needs a validation sample"),
        ({}, "test_loss", "criterion"),
        ({}, "val_error_rate", "two classes"),
        ({"grid": {"loss": ["squared", "huber"]}}, "val_loss", "losses differ"),
        ({"grid": {"noise": [0, 0.1]}}, "val_loss", "samples differ"),
        ({"lr": 1e6}, "val_loss", "Every member has diverged"),
    ],
)
def test_members_that_cannot_be_compared_have_no_best(settings, by, cause):
    with pytest.raises(lp.PerceptraError, match=cause):
        lp.train(lp.Convex1D(), steps=5, **QUICK, **settings).best(by)


def test_a_run_and_a_sweep_that_cannot_be_exported_say_why(capsys):
    lp.train(lp.Convex1D(), steps=2, out="run", **QUICK)
    main(["export", "run", "--member", "0"])
    assert Path("run/member-0.pt").exists()
    lp.train(lp.Convex1D(), steps=2, out="sweep", grid={"n": [4, 6]}, **QUICK)
    Path("sweep/results.csv").write_text("")
    with pytest.raises(SystemExit):
        main(["export", "sweep"])
    assert "has been edited" in capsys.readouterr().err


def test_a_reason_names_the_quantity_its_interval_and_its_bound():
    table = runs(gain=[1, 5]).assign(excess=lambda t: t["gain"] * (0.09996 - t["seed"] / 100))
    assert lp.Claim("c", "excess", 0.1, where={"gain": 1}).judge(table, ["gain"])["reason"] == (
        "The median excess seminorm lies between 0.06 and 0.09996; the claim needs it below 0.1"
    )
    assert lp.Claim("c", "2 * excess", 0.2, meaning="double").judge(table, ["gain"])["reason"] == (
        "The median double lies between 0.6 and 1 for gain=5 (1 of 2 groups); "
        "the claim needs it below 0.2"
    )


def test_a_report_opens_with_its_answer_and_keeps_the_source_apart(capsys):
    claims = [
        {"claim": "Mine.", "metric": "train_loss", "below": -1, "needs_finished": False},
        {
            "claim": "<Theirs>.",
            "source": "A & B",
            "headline": True,
            "metric": "seminorm",
            "above": 0,
        },
    ]
    claims[1]["needs_finished"] = False
    model = {"class_path": "PerceptronModule", "init_args": QUICK | {"seeds": 5}}
    study = {"title": "Q?", "model": model, "data": {"class_path": "Convex1D"}, "claims": claims}
    study |= {"trainer": {"max_steps": 2}, "sweep": {"gain": [1, 2]}, "measures": [widest]}
    results = lp.run_study(study, "s")
    answer = [
        "Found: <Theirs>. [tests A & B]",
        "Claims of A & B: the one holds.",
        "This study's own further questions: the one fails.",
    ]
    main(["report", "s"])
    assert capsys.readouterr().out.splitlines()[:4] == ["Q?", *answer]
    page = Path("s/report.html").read_text()
    order = [
        "Found: &lt;Theirs&gt;",
        "<h2>Claims of A &amp; B",
        "own further questions</h2>",
        "fails own",
    ]
    assert [page.index(text) for text in order] == sorted(page.index(text) for text in order)
    assert [v["source"] for v in json.loads(Path("s/verdicts.json").read_text())] == [None, "A & B"]
    assert Path("s/figures/sweep.pdf").exists()
    assert results.table["widest"].tolist() == [2] * 10
    assert "widest" in pd.read_csv("s/summary.csv")


def widest(history):
    return history.index.max()


def test_sweep_panels_share_their_limits_where_a_metric_is_missing():
    results = pd.DataFrame(
        {"status": "ok", "a": [1, 2, np.nan], "b": 1.0, "c": 1.0, "d": [1, 2, 3]}
    )
    for values in ([32, 64, 128], [1, 2, 3], [0, 0.01, 1]):
        figure = sweep_figures(results, pd.DataFrame({"n": values}), list("abcd"))["sweep"]
        ((low, high),) = {axis.get_xlim() for axis in figure.axes}
        assert low < values[0] < values[-1] < high
