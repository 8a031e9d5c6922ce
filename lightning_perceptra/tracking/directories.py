"""Reading a run directory or a study directory into what W&B is sent."""

import json
from pathlib import Path

import pandas as pd

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.files import read_csv
from lightning_perceptra.io.folders import read_marker
from lightning_perceptra.io.presets import Config, read_config
from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.provenance.run_records import check_runs_unchanged
from lightning_perceptra.tracking import privacy
from lightning_perceptra.tracking.contents import Contents, build_population_contents
from lightning_perceptra.tracking.data_settings import DataSettings, parse_data_settings
from lightning_perceptra.tracking.provenance import Provenance
from lightning_perceptra.tracking.runs import Destination

_VERDICTS = ("holds", "fails", "inconclusive")


def read_run_directory(directory: Path, marker: Config, destination: Destination) -> Contents:
    """Return the contents of the population in `directory`, whose run.json is `marker`.

    Raises:
        PerceptraError: The directory has no readable checkpoint.
    """
    checkpoint = directory / "last.ckpt"
    if not checkpoint.exists():
        raise PerceptraError(
            f"{directory} has no last.ckpt yet, so nothing to send: train it first."
        )
    module = PopulationModule.load_from_checkpoint(checkpoint)
    # After a kill, the figures may be those of an earlier, shorter fit.
    figures = sorted(directory.glob("*.png")) if module.recorder.is_finished() else None
    data, provenance = _read_data_settings(directory), Provenance.load(directory)
    contents = build_population_contents(module, data, provenance, figures, destination.log_data)
    contents.config["max_steps"] = marker.get("max_steps")
    if destination.log_model:
        contents.artifacts["model"] = {checkpoint.name: checkpoint}
    return contents


def read_study_directory(directory: Path, marker: Config, destination: Destination) -> Contents:
    """Return the contents of the study or the sweep in `directory`, whose study.json is `marker`.

    Raises:
        PerceptraError: The directory has no results, or its verdicts.json is damaged.
    """
    if not (directory / "results.csv").exists():
        raise PerceptraError(f"{directory} has no results yet: run its command again to finish.")
    results = read_csv(directory / "results.csv", ("group", "variant", *marker.get("text", ())))
    verdicts, config = _read_verdicts(directory), marker["config"]
    if destination.log_model and "run" in results:
        check_runs_unchanged(directory, results)
    run_names = {name: name for name in results.get("run", ())}  # as sent, by directory name
    is_complete = destination.log_data or _is_synthetic(directory, config, results)
    if not is_complete:
        run_names = {name: f"run-{index}" for index, name in enumerate(run_names)}
        results = privacy.redact_table(results, _get_study_provenance(marker, results))
        if "run" in results:
            results["run"] = results["run"].map(run_names)
        if verdicts is not None:
            verdicts = privacy.redact_verdicts(verdicts, config)

    members = results[privacy.get_setting_columns(results)]
    history = read_csv(directory / "history.csv")
    contents = Contents("study", config if is_complete else {}, members, history)
    if len(results):
        contents.tables["members"] = results
    if verdicts is not None:
        contents.tables["verdicts"] = verdicts
        for verdict in _VERDICTS:
            contents.summary[f"verdicts_{verdict}"] = [*verdicts.get("verdict", ())].count(verdict)
    if is_complete:
        files = [directory / name for name in ("results.csv", "verdicts.json", "report.html")]
        contents.artifacts["report"] = {path.name: path for path in files if path.exists()}
        contents.media = {f"figures/{f.stem}": f for f in sorted(directory.glob("figures/*.png"))}
        contents.media |= {page.stem: page for page in directory.glob("report.html")}
    if destination.log_model and run_names:
        contents.artifacts["model"] = {
            f"{sent_name}/last.ckpt": directory / "runs" / name / "last.ckpt"
            for name, sent_name in run_names.items()
        }
    return contents


def _read_data_settings(run_directory: Path) -> DataSettings:
    config_path = run_directory / "config.yaml"
    settings = parse_data_settings(config_path.read_text("utf-8") if config_path.exists() else None)
    if (run_directory / "run.json").exists():
        settings |= read_marker(run_directory, "run").get("data", {})
    return settings


def _read_verdicts(directory: Path) -> pd.DataFrame | None:
    path = directory / "verdicts.json"
    if not path.exists():
        return None
    try:
        verdicts = pd.DataFrame(json.loads(path.read_bytes()))
    except ValueError as error:
        raise PerceptraError(f"{path} is damaged: run `perceptra report`.") from error
    return verdicts.drop(columns="evidence", errors="ignore")


def _is_synthetic(directory: Path, config: Config, results: pd.DataFrame) -> bool:
    """Return whether nothing in the study's directory derives from private data."""
    run_directories = {directory / "runs" / name for name in results.get("run", ())}
    # Runs that the study no longer uses count too, since their figures may remain.
    run_directories |= {path.parent for path in directory.glob("runs/*/last.ckpt")}
    if (directory / "config.yaml").exists():  # a sweep's settings, which its report quotes
        config = config | read_config(directory / "config.yaml")
    data = [_read_data_settings(run_directory) for run_directory in run_directories]
    return privacy.is_synthetic_study(config, data) and not privacy.get_text_options(results)


def _get_study_provenance(marker: Config, results: pd.DataFrame) -> Provenance:
    """Return the recorded provenance, or else one that treats every setting as private."""
    group_names = results["group"].unique()
    recorded = Provenance.parse(marker.get("provenance"))
    if recorded is not None and recorded.has_groups(group_names):
        return recorded
    return Provenance.assume_private(group_names, marker.get("factors", {}).get("", []))
