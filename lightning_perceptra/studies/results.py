"""What a study found, as read from its folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lightning_perceptra.callbacks.summary import WIDTH, summarize
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.files import read_csv
from lightning_perceptra.io.folders import has_unstratified_split, read_marker
from lightning_perceptra.io.presets import Config, interpolate, read_config
from lightning_perceptra.metrics.columns import get_worst_value, main_columns
from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.plugins import Plugins
from lightning_perceptra.provenance.run_records import check_files_unchanged, check_runs_unchanged
from lightning_perceptra.studies.answer import Section, as_text, sections, short_answer
from lightning_perceptra.studies.claims import Claim, select
from lightning_perceptra.theory.quantiles import quantiles
from lightning_perceptra.training.config import RunConfig

_SHOWN_GROUPS = 12  # up to which the text ends in their table


def read_claims(config: Config) -> list[Claim]:
    """The claims in a study's config. They can refer to ${params.NAME}."""
    specs = interpolate({key: config.get(key, []) for key in ("params", "claims")})["claims"]
    return [Claim.read(spec) for spec in specs]


def study_code(config: Config) -> Any:
    """The module with the study's own `figures` and `verdicts`, or None."""
    try:
        return import_module(config["code"]) if config.get("code") else None
    except (ImportError, SyntaxError) as error:
        raise PerceptraError(
            f"Cannot import the study's code {config['code']!r} ({error}): give a module that is "
            "in this folder or installed."
        ) from error


@dataclass(repr=False)
class StudyResults:
    """A study's results.

    Attributes:
        folder: Where they are.
        config: The study, with its scale and overrides applied.
        table: results.csv, a row per member.
        history: history.csv, a row per member and measured update.
        tables: The computed tables, by name.
        verdicts: verdicts.json.
        marker: study.json.
    """

    folder: Path
    config: Config
    table: pd.DataFrame
    history: pd.DataFrame
    tables: dict[str, pd.DataFrame]
    marker: Config
    verdicts: list[Config] = field(default_factory=list)
    _plugins: Plugins = field(default_factory=Plugins)
    _modules: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, folder: str | Path, plugins: Plugins | None = None) -> "StudyResults":
        """Read a study's folder, or a run's, and judge its claims."""
        folder = Path(folder)
        marker = read_marker(folder, "run" if (folder / "run.json").exists() else "study")
        if not (folder / "results.csv").exists():
            raise PerceptraError(f"{folder} has no results yet: run its command again to finish.")
        config = marker.get("config", {"name": folder.resolve().name})
        text = ("group", "variant", "part", "unfinished", *marker.get("text", ()))
        table, history = (read_csv(folder / f"{name}.csv", text) for name in ("results", "history"))
        names = config.get("tables", ())
        tables = {name: read_csv(folder / "tables" / f"{name}.csv") for name in names}
        results = cls(folder, config, table, history, tables, marker, [], plugins or Plugins())
        results.verdicts = [results.judge(claim) for claim in read_claims(config)]
        if hasattr(code := study_code(config), "verdicts"):
            results.verdicts += code.verdicts(results)
        return results

    def __repr__(self) -> str:
        text = as_text(self.config.get("title", ""), self.answer.splitlines(), self.sections())
        if not len(self.table):
            return text
        if not self.verdicts:
            return f"{text}\n\n{summarize(self.table, self._summary_columns())}"
        lines = self.summary().to_string(index=False).splitlines()
        if len(lines) > _SHOWN_GROUPS + 1 or max(map(len, lines)) > WIDTH:
            return f"{text}\n\nsummary.csv has the medians of the {len(lines) - 1} groups."
        return "\n".join([text, "", "Medians over seeds", *lines])

    @property
    def title(self) -> str:
        return str(self.config.get("title") or self.config["name"])

    @property
    def answer(self) -> str:
        """What the study found, in a few lines that are computed from its verdicts."""
        lines = short_answer(self.sections()) or ["No claim is stated, so there is no verdict."]
        if lost := int((self.table["status"] == "diverged").sum()):
            lines.append(f"{lost:,} of the {len(self.table):,} members diverged.")
        return "\n".join(" ".join(line.split()) for line in lines)

    def sections(self) -> list[Section]:
        """The verdicts on each source's claims, and then on the study's own questions."""
        return sections(self.verdicts, self.marker["format_version"] > 1)

    def select(self, **where: Any) -> pd.DataFrame:
        """The members with these values. A list allows any of its values."""
        return select(self.table, where)

    def history_of(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The history of some rows of `table`."""
        return self.history[self.history["member"].isin(rows["member"])]

    def network(self, row: Mapping[str, Any]) -> Any:
        """The trained Perceptron of a row of `table`, or the DeepNetwork if it is deep."""
        net = self._module(row).networks(int(row["run_member"]))
        return net.to_perceptron() if len(net.widths) == 1 else net

    def snapshots(self, row: Mapping[str, Any]) -> Any:
        """Its `steps` and `networks` over training, if the study has a `SnapshotMonitor`."""
        return self._module(row).snapshots(int(row["run_member"]))

    def lazy_prediction(self, row: Mapping[str, Any], x: Any) -> Any:
        """What its first tangent kernel predicts at x. It needs a `TangentKernelMonitor`."""
        (module := self._module(row)).results(self._data(row))
        return module.lazy_predictions(x, [int(row["run_member"])])[0]

    def data(self, row: Mapping[str, Any]) -> Any:
        """The DataModule that a row of `table` trained on."""
        return self._data(row).for_seed(int(row["seed"]))

    def judge(self, claim: Claim, table: pd.DataFrame | None = None) -> Config:
        """The verdict on `claim`, from its own table or from a changed copy of that."""
        if table is None:
            table = self.tables[claim.table] if claim.table else self.table
        factors = self.marker["factors"][claim.table or ""]
        return claim.judge(table, factors, self.config.get("confidence", 0.9))

    def summary(self) -> pd.DataFrame:
        """A row per group, with counts and medians as text. A diverged member counts as worst."""
        names = self._summary_columns()
        rows = []
        for group, members in self.table.groupby("group", sort=False):
            diverged = (members["status"] == "diverged").to_numpy()
            row = {"group": group, "seeds": len(members), "diverged": int(diverged.sum())}
            if "finished" in members:
                row["finished"] = int(members["finished"].sum())
            values, worst = members[names].to_numpy(float).T, list(map(get_worst_value, names))
            medians = quantiles(values, diverged, [0.5], worst)[0]
            cells = ("–" if np.isnan(value) else f"{value:.4g}" for value in medians)
            rows.append(row | dict(zip(names, cells, strict=True)))
        return pd.DataFrame(rows)

    def _summary_columns(self) -> list[str]:
        names = self.config.get("summary") or main_columns(self.table)
        return [name for name in names if name in self.table and self.table[name].notna().any()]

    def _data(self, row: Mapping[str, Any]) -> Any:
        run_directory = self.folder / "runs" / row["run"]
        check_files_unchanged(run_directory, ["config.yaml"])
        config = RunConfig.of(read_config(run_directory / "config.yaml"), self._plugins)
        if has_unstratified_split(run_directory):
            config = config.changed(("data", "init_args", "stratify"), False)
        return config.build("data")

    def _module(self, row: Mapping[str, Any]) -> Any:
        if row["run"] not in self._modules:
            check_runs_unchanged(self.folder, self.table[self.table["run"] == row["run"]])
            path = self.folder / "runs" / row["run"] / "last.ckpt"
            self._modules[row["run"]] = PopulationModule.load_from_checkpoint(path)
        return self._modules[row["run"]]
