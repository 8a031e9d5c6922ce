"""The study runner, on tiny runs."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from pytorch_lightning import Trainer

from lightning_perceptra import Convex1D, PerceptraError, PerceptronModule, RunFolder, run_study
from lightning_perceptra.cli.main import main
from lightning_perceptra.io.presets import merge
from lightning_perceptra.metrics.catalogue import STATIONARITY
from lightning_perceptra.studies import training
from lightning_perceptra.studies.config import list_studies, load_study

BASE = {
    "model": {"class_path": "PerceptronModule", "init_args": {"width": 8, "seeds": 2}},
    "data": {"class_path": "Convex1D", "init_args": {"n": 10, "n_val": 0, "n_test": 8}},
    "trainer": {"max_steps": 300},
}


def study(out="s", **changes):
    return run_study(merge(BASE, changes), out, report=False)


def trained(out="s"):
    return sum(len(pd.read_csv(path)) for path in Path(out).glob("runs/*/results.csv"))


def fit(data, max_steps, callbacks=(), **settings):
    module = PerceptronModule(**settings)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    Trainer(max_steps=max_steps, callbacks=list(callbacks), **quiet).fit(module, data)
    return module


def test_only_new_members_train_and_equal_a_plain_fit():
    study(sweep={"gain": [1]})
    grown = study(sweep={"gain": [2, 1.0]}, model={"init_args": {"seeds": 3}})
    assert trained() == 6
    data = Convex1D(n=10)
    plain = fit(data, 300, width=8, seeds=3, grid={"gain": [2, 1]}).results()
    for name in ("gain", "seed", "train_loss", "seminorm"):
        assert grown.table[name].tolist() == plain[name].tolist()
    for _, row in grown.table.iterrows():
        x, y = grown.data(row).train
        assert np.mean((grown.network(row)(x) - y) ** 2) / 2 == pytest.approx(row["train_loss"])
    last = grown.history.query("step == 300")
    assert last["seminorm"].tolist() == grown.table["seminorm"].tolist()
    assert study(sweep={"gain": [1]}, trainer={"max_steps": 10}).table["step"].tolist() == [10, 10]


def test_changed_files_and_rules_are_never_reused():
    def run(scale, y):
        def rule(g, lr):
            return scale * lr * g

        Path("d.csv").write_text(f"x,y\n0,0\n1,1\n2,{y}\n")
        config = BASE | {"data": {"class_path": "Table", "init_args": {"path": "d.csv"}}}
        config = merge(config, {"variants": {"mine": {"optimizer": rule}}})
        return run_study(config, "s", report=False).table["train_loss"][0]

    assert len({run(1, 0), run(2, 0), run(1, 3), run(1, 0)}) == 3
    assert trained() == 6


def test_shapes_move_together_and_interpolate(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)  # so that small runs share the CPU
    sweep = {"size": [{"n": 6, "max_steps": 20}, {"n": 12, "max_steps": 40}]}
    model = {"init_args": {"width": "${data.init_args.n}"}}
    found = study(sweep=sweep, model=model, resample=True)
    columns = found.table[["size", "n", "width", "step", "seed", "data_seed"]].to_numpy().tolist()
    assert columns == [[n, n, n, t, s, s] for n, t in ((6, 20), (12, 40)) for s in (0, 1)]
    plain = fit(Convex1D(n=12, n_test=8, seed=1), 40, width=12, seeds=[1]).results()
    assert found.table["test_loss"][3] == plain["test_loss"][0]


def test_a_signal_saves_and_the_study_resumes(monkeypatch):
    def stop(self, trainer, *_):
        if trainer.global_step == 100:
            os.kill(os.getpid(), signal.SIGTERM)

    handler, steps = signal.getsignal(signal.SIGTERM), []
    monkeypatch.setattr(training._Progress, "on_train_batch_end", stop)
    with pytest.raises(SystemExit):
        study()
    signal.signal(signal.SIGTERM, handler)
    record = lambda self, trainer, *_: steps.append(trainer.global_step)  # noqa: E731
    monkeypatch.setattr(training._Progress, "on_train_batch_end", record)
    resumed = study()
    assert min(steps) > 100
    pd.testing.assert_frame_equal(resumed.history, study("whole").history, check_exact=True)


def test_two_ranks_give_the_same_table():
    changes = {"sweep": {"width": [4, 8]}}
    script = "import lightning_perceptra as p; p.run_study('s.yaml', 'two', False, {}, False)"
    Path("two.py").write_text(script.format({"trainer.devices": 2, "trainer.accelerator": "cpu"}))
    Path("s.yaml").write_text(yaml.safe_dump(BASE | changes))
    subprocess.run([sys.executable, "two.py"], check=True, timeout=120)
    study(**changes, trainer={"accelerator": "cpu"})
    assert Path("two/results.csv").read_text() == Path("s/results.csv").read_text()
    assert {json.loads(p.read_text())["ranks"] for p in Path("two").glob("runs/*/run.json")} == {2}


def test_unfinished_and_diverged_members_give_their_reason():
    def peak(net, data):
        return net(data.train.x).max()

    variants = {
        "plain": {},
        "decay": {"weight_decay": 0.01},
        "wild": {"optimizer": "sgd", "lr": 99},
    }
    claims = [
        {"claim": name, "metric": "peak", "below": 99, "where": {"variant": name}}
        for name in variants
    ]
    found = study(variants=variants, claims=claims, confidence=0.5, measures=[peak])
    for verdict, cause in zip(found.verdicts, ("train_loss", "gap", "2 of 2 div"), strict=True):
        assert verdict["verdict"] == "inconclusive" and cause in verdict["reason"]
    assert found.summary()["diverged"].tolist() == [0, 0, 2]


@pytest.mark.parametrize("parametrization", ["plain", "mean_field"])
def test_stationarity_against_autograd(parametrization):
    data = Convex1D(n=10)
    module = fit(data, 50, width=8, weight_decay=0.01, parametrization=parametrization)
    net, (x, y) = module.member(0), map(torch.tensor, data.train)
    (w, b, a, _), squares = net.parameters(), sum((net[k].weight ** 2).sum() for k in (0, 2))
    (((net(x)[:, 0] - y) ** 2).mean() / 2 + 0.01 * squares / 2).backward()
    total = ((w * w.grad).sum(1) + b * b.grad).abs().sum() + (a * a.grad).abs().sum()
    assert module.recorder.values([STATIONARITY])["stationarity"][0] == pytest.approx(
        (total / 0.01 / squares).item()
    )


def power_law(n, seed, log):
    with Path(log[0]).open("a") as file:
        file.write("call\n")
    return {"error": (1 + seed) / np.sqrt(n)}


def test_computed_tables_are_cached():
    def run(sizes):
        sweep = {"n": sizes, "seed": range(5)}
        table = {"function": power_law, "args": {"log": ["calls"]}, "sweep": sweep}
        claim = {"claim": "c", "table": "t", "metric": "error", "rate": "n", "below": -0.4}
        return run_study({"tables": {"t": table}, "claims": [claim]}, "s", report=False)

    run([4, 16])
    assert run([4, 16, 64]).verdicts[0]["evidence"][0]["median"] == pytest.approx(-0.5)
    assert Path("calls").read_text().count("call") == 15


def claim(**changes):
    return {"claims": [{"claim": "c", "metric": "excess", "below": 1} | changes]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"swep": {}}, "Did you mean 'sweep'"),
        ({"sweep": {"gain": []}}, "at least one"),
        ({"sweep": {"gian": [1]}}, "Did you mean 'gain'"),
        ({"sweep": {"gain": [1, 1.0]}}, "repeats"),
        ({"sweep": {"lr": [1, -1]}}, "lr is -1"),
        ({"sweep": {"lr": [1]}, "variants": {"a": {"lr": 2}}}, "both set"),
        ({"sweep": {"optimizer": ["adam", "adma"]}}, "Did you mean 'adam'"),
        ({"sweep": {"width": ["${nothing}"]}}, "nothing"),
        ({"sweep": {"milestones": [[5]]}}, "would be ignored"),
        ({"data": {"init_args": {"gpa": 1}}}, "Did you mean 'gap'"),
        ({"trainer": {"precision": 16}}, "Unknown key"),
        (claim(metric="exces"), "Did you mean 'excess'"),
        (claim(metric="excess / nothing"), "not a number"),
        (claim(where={"gain": 3}), "Unknown gain"),
        (claim(versus={"gain": 1}), "overlap"),
        (claim(rate="n"), "two positive values"),
        (claim(below=None), "below or above"),
    ],
)
def test_bad_studies_are_refused_before_anything_is_written(changes, message):
    with pytest.raises(PerceptraError, match=message) as error:
        study(**changes)
    assert "\n" not in str(error.value) and not Path("s").exists()


def test_command_writes_a_report_and_rebuilds_it(capsys):
    name = "=<script>$x^$"
    config = BASE | {"title": name, "variants": {name: {}}} | claim(needs_finished=False, below=99)
    Path("mine.yaml").write_text(yaml.safe_dump(config))
    main(["study", "mine.yaml", "--out", "s", "--seeds", "5", "--trainer.max_steps=1e1"])
    assert "holds" in capsys.readouterr().out
    page = Path("s/report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page and "data:image/png" in page
    assert "'=<script>" in Path("s/results.csv").read_text()
    (verdict,) = json.loads(Path("s/verdicts.json").read_text())
    assert (verdict["verdict"], len(verdict["evidence"][0]["values"])) == ("holds", 5)
    Path("s/report.html").unlink()
    main(["report", "s"])
    assert Path("s/report.html").read_text() == page
    with pytest.raises(PerceptraError, match="holds the study 'mine'"):
        study()


def test_report_of_a_plain_run():
    fit(Convex1D(), 10, [RunFolder("r")], width=8)
    main(["report", "r"])
    assert Path("r/figures/results.pdf").exists()
    assert "Verdicts" not in Path("r/report.html").read_text()


def test_shipped_studies_are_listed_and_load(capsys):
    main(["study"])
    assert "convex-1d" in capsys.readouterr().out
    for name in list_studies():
        assert load_study(name, True, {}) != load_study(name, False, {})


def test_convex_1d_is_inconclusive_when_cut_short():
    from lightning_perceptra.experiments.convex_1d import figures

    found = run_study("convex-1d", "s", overrides={"max_steps": 1, "seeds": 1}, report=False)
    assert all("unfinished" in verdict["reason"] for verdict in found.verdicts)
    fits, slopes, excess = (figure for figure, _ in figures(found).values())
    assert [len(figure.axes) for figure in (fits, slopes, excess)] == [4, 4, 2]
    grid, values = fits.axes[0].lines[1].get_data()
    assert values == pytest.approx(found.network(found.table.iloc[0])(grid))
    expected = found.select(part="map").pivot(index="weight_decay", columns="gain", values="excess")
    drawn = excess.axes[0].images[0].get_array().filled()
    assert drawn == pytest.approx(expected.to_numpy().clip(1e-3, 30))


def test_a_sweep_override_reaches_the_parts_or_is_refused():
    from lightning_perceptra.studies.config import load_study

    parts = load_study("convex-1d", False, {"sweep.gain": [1, 2]})["parts"]
    assert [part["sweep"]["gain"] for part in parts.values()] == [[1, 2], [1, 2]]
    with pytest.raises(ValueError, match="its own sweep"):
        load_study("convex-1d", False, {"sweep.width": [1, 2]})
