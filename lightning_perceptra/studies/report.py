"""A study's verdicts.json, summary.csv, figures and report.html."""

import base64
import math
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import yaml

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.files import to_json, write_csv, write_text
from lightning_perceptra.io.folders import lock_folder
from lightning_perceptra.studies.results import StudyResults, study_code

MAX_ROWS = 500  # of a table in the report; the CSV files have them all


def rebuild_report(folder: str | Path) -> StudyResults:
    """Judge and report again from a study's or a run's saved results, with no training."""
    results = StudyResults.load(folder)
    lock = lock_folder(results.folder, "study" if "config" in results.marker else "run")
    try:
        write_report(results)
    finally:
        lock.release()
    return results


def write_verdicts(results: StudyResults) -> None:
    """Write the tables, and remove an earlier report, which would contradict them."""
    folder = results.folder
    if "config" in results.marker:
        write_text(folder / "verdicts.json", to_json(results.verdicts) + "\n")
    if len(results.table):
        write_csv(folder / "summary.csv", results.summary())
    for stale in (folder / "report.html", *folder.glob("figures/claim-*.p[nd][gf]")):
        stale.unlink(missing_ok=True)


def write_report(results: StudyResults) -> None:
    from lightning_perceptra.plots import study as plots
    from lightning_perceptra.plots.style import save

    def embed(name: str, figure: Any) -> str:
        if Path(name).name != name:
            raise PerceptraError(f"A figure is called {name!r}: give a plain file name.")
        save(figure, results.folder / "figures" / name)
        return base64.b64encode((results.folder / "figures" / f"{name}.png").read_bytes()).decode()

    code, config = study_code(results.config), results.config
    drawn = dict(code.figures(results)) if hasattr(code, "figures") else {}
    write_verdicts(results)  # only now, so that a refusal above leaves the earlier report
    if not drawn and len(results.table):
        names = [name for name in list(results.summary())[3:] if name != "finished"]
        axes = results.marker.get("factors", {}).get("", [])
        drawn = plots.sweeps(results.table, axes, names)
        drawn |= plots.overview(results.table, results.history, names)
    figures = [(name, embed(name, figure), text) for name, (figure, text) in drawn.items()]
    claims = [
        verdict
        | {
            "number": number,
            "image": verdict.get("evidence") and embed(f"claim-{number}", plots.evidence(verdict)),
        }
        for number, verdict in enumerate(results.verdicts, start=1)
    ]
    saved = results.folder / "config.yaml"
    shown = {key: value for key, value in config.items() if value}
    text = yaml.safe_dump(shown, sort_keys=False, allow_unicode=True, default_flow_style=None)
    tables = {"Summary": results.summary()} if len(results.table) else {}
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["number"] = _number
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        title=results.title,
        answer=results.answer.splitlines(),
        references=config.get("references"),
        description=config.get("description"),
        sections=replace(results, verdicts=claims).sections(),
        figures=figures,
        tables=tables | results.tables,
        max_rows=MAX_ROWS,
        config=saved.read_text(encoding="utf-8") if saved.exists() else text,
        versions=results.marker["versions"],
    )
    write_text(results.folder / "report.html", page)


def _number(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return "–" if math.isnan(value) else f"{value:.4g}".replace("inf", "∞")
