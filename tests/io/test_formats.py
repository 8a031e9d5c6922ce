"""Folders written in each format version still open, whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from paths import FORMATS_DIRECTORY
from pytorch_lightning import Trainer
from reference import QUIET

import lightning_perceptra as lp
from lightning_perceptra.cli.main import main
from lightning_perceptra.io import folders
from lightning_perceptra.io.files import read_csv

VERSIONS = range(1, folders.FORMAT_VERSION + 1)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_run_opens_and_resumes(version):
    shutil.copytree(FORMATS_DIRECTORY / str(version) / "run", "old")
    module = lp.PerceptronModule.load_from_checkpoint("old/last.ckpt")
    written = read_csv("old/results.csv")
    assert module.results()["status"].tolist() == ["ok", "ok", "diverged"]
    np.testing.assert_array_equal(module.results()["seminorm"], written["seminorm"])
    np.testing.assert_allclose(module.losses(*lp.Convex1D(n=6).train), written["train_loss"])
    main(["fit", "--config", "old/config.yaml", "--out", "new", "--trainer.max_steps", "6"])
    main(["fit", "--out", "old", "--trainer.max_steps", "6"])
    old, new = (read_csv(f"{name}/results.csv") for name in ("old", "new"))
    np.testing.assert_allclose(old["objective"], new["objective"], rtol=1e-9)
    assert read_csv("old/history.csv")["step"].unique().tolist() == [0, 3, 6]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_study_opens(version):
    shutil.copytree(FORMATS_DIRECTORY / str(version) / "study", "old")
    written = json.loads(Path("old/verdicts.json").read_text())
    results = lp.StudyResults.load("old")
    assert [v["verdict"] for v in results.verdicts] == [v["verdict"] for v in written] == ["holds"]
    row = results.table.iloc[4]
    x, y = results.data(row).train
    assert np.mean((results.network(row)(x) - y) ** 2) / 2 == pytest.approx(row["train_loss"])
    main(["report", "old"])
    study = {key: results.config[key] for key in ("name", "model", "data", "trainer", "claims")}
    again = lp.run_study(study, "old", report=False)
    np.testing.assert_allclose(again.table["train_loss"], results.table["train_loss"], rtol=1e-9)
    assert Path("old/runs", row["run"], "last.ckpt").exists()


def test_format_1_names_the_shipped_studies_code_by_its_old_home():
    shutil.copytree(FORMATS_DIRECTORY / "1" / "shipped", "old")
    written = json.loads(Path("old/verdicts.json").read_text())
    assert "lightning_perceptra.studies.adam_geometry" in Path("old/study.json").read_text()
    main(["report", "old"])
    found = json.loads(Path("old/verdicts.json").read_text())
    assert [v["verdict"] for v in found] == [v["verdict"] for v in written]
    assert Path("old/figures/learning-rate.png").exists()


def test_format_1_keeps_a_tables_columns_scaling_and_split(capsys):
    shutil.copytree(FORMATS_DIRECTORY / "1" / "table", "old")
    module, rows = (
        lp.PerceptronModule.load_from_checkpoint("old/last.ckpt"),
        read_csv("old/rows.csv"),
    )
    written, held = read_csv("old/results.csv"), lp.Table("old/rows.csv", holdout=0.25).test
    np.testing.assert_allclose(module.losses(*held), written["test_loss"])
    np.testing.assert_array_equal(
        module(rows[["y", "load", "time"]]), module(rows.to_numpy()[:, :2])
    )
    main(["test", "--out", "old"])
    np.testing.assert_allclose(read_csv("old/test.csv")["test_loss"], written["test_loss"])
    rows[::-1].to_csv("reversed.csv", index=False)
    with pytest.raises(SystemExit):
        main(["test", "--out", "old", "--data.path", "reversed.csv"])
    assert "training rows" in capsys.readouterr().err
    main(["fit", "--out", "old", "--trainer.max_steps", "6"])
    main(["fit", "--config", "old/config.yaml", "--out", "new"])
    old, new = (read_csv(f"{name}/results.csv") for name in ("old", "new"))
    np.testing.assert_allclose(old["train_loss"], new["train_loss"], rtol=1e-9)


def test_format_1_does_not_resume_on_other_targets_beside_a_large_column():
    shutil.copytree(FORMATS_DIRECTORY / "1" / "timestamps", "old")
    times, targets = 1.7e12 + 6e4 * np.arange(8), np.arange(8.0)
    options = {"steps": 5, "width": 2, "gain": 1e-7, "lr": 1e-20, "out": "old"}
    with pytest.raises(lp.PerceptraError, match="train sample differs"):
        lp.train(times, targets**2, **options)
    assert lp.train(times, targets, **options).results["step"][0] == 5


def test_format_2_keeps_the_model_the_classes_and_the_dynamics():
    """A run of 0.2.0 with a sample for each seed, L-BFGS, snapshots and the first weights."""
    shutil.copytree(FORMATS_DIRECTORY / "2" / "models", "old")
    module = lp.PerceptronModule.load_from_checkpoint("old/last.ckpt")
    rows, written = read_csv("old/rows.csv"), read_csv("old/predictions.csv")
    np.testing.assert_allclose(module(rows).T, written.filter(like="member_"), rtol=1e-12)
    steps, networks = module.snapshots(3)
    assert steps.tolist() == [0, 2, 4]
    np.testing.assert_allclose(networks(rows)[-1], written["member_3"], rtol=1e-12)
    assert module.state.inputs.classes == ["no", "yes"]
    main(["fit", "--config", "old/config.yaml", "--out", "new", "--trainer.max_steps", "6"])
    main(["fit", "--out", "old", "--trainer.max_steps", "6"])
    old, new = (read_csv(f"{name}/results.csv") for name in ("old", "new"))
    names = ["objective", "val_loss", "weight_distance"]
    np.testing.assert_allclose(old[names], new[names], rtol=1e-7)


def test_format_2_keeps_its_unstratified_split_for_audit_and_test():
    shutil.copytree(FORMATS_DIRECTORY / "2" / "models", "old")
    rows, written = read_csv("old/rows.csv"), read_csv("old/results.csv")
    audited = lp.audit("old/last.ckpt", rows, rows["fails"], time_limit=0)
    np.testing.assert_allclose([row["train_loss"] for row in audited], written["train_loss"])
    module = lp.PerceptronModule.load_from_checkpoint("old/last.ckpt")
    table = lp.Table("old/rows.csv", validation=0.25, resample=True)
    Trainer(**QUIET).validate(module, table, verbose=False)
    np.testing.assert_allclose(module.evaluation["val_loss"], written["val_loss"])


def test_format_2_solution_applies_the_scaling_in_its_json(capsys):
    shutil.copytree(FORMATS_DIRECTORY / "2" / "solution", "old")
    expected = json.loads(Path("old/solution.json").read_text())
    rows = read_csv("old/rows.csv")
    audited = lp.audit("old/network.pt", rows, rows["y"])
    assert audited["objective"] == pytest.approx(expected["objective"])
    main(["test", "--out", "old", "--data.path", "old/rows.csv"])
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(expected["train_loss"])


def test_format_2_classes_that_were_boolean_text_still_match_their_file():
    shutil.copytree(FORMATS_DIRECTORY / "2" / "models", "old")
    checkpoint = torch.load("old/last.ckpt")
    checkpoint["perceptra"]["inputs"]["classes"] = ["False", "True"]
    torch.save(checkpoint, "old/last.ckpt")
    rows = read_csv("old/rows.csv")
    rows.assign(fails=rows["fails"] == "yes").to_csv("old/rows.csv", index=False)
    expected = read_csv("old/results.csv")["val_loss"]
    main(["validate", "--out", "old"])
    np.testing.assert_allclose(read_csv("old/validate.csv")["val_loss"], expected)
    main(["fit", "--out", "old", "--trainer.max_steps", "6"])
    assert set(read_csv("old/results.csv")["step"]) == {6}
