"""What one W&B run is sent. The logger and `sync` build it in the same way."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from lightning_perceptra.io.presets import Config
from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.tracking.data_settings import DataSettings, get_private_names, is_synthetic
from lightning_perceptra.tracking.privacy import (
    get_text_options,
    redact_table,
    resolve_provenance,
)
from lightning_perceptra.tracking.provenance import Provenance


@dataclass
class Contents:
    """The config, tables and files of one W&B run, with private values already removed."""

    job_type: str
    config: Config
    members: pd.DataFrame  # their settings
    history: pd.DataFrame  # as in history.csv; its `group` column is never sent
    finished: bool = True
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    media: dict[str, Path] = field(default_factory=dict)  # PNG and HTML files
    artifacts: dict[str, dict[str, Path]] = field(default_factory=dict)  # by type and name
    summary: dict[str, int] = field(default_factory=dict)
    renamed_groups: dict[str, str] = field(default_factory=dict)  # public names by private name
    public_name: str | None = None  # replaces a directory name that a sweep has generated


def build_population_contents(
    module: PopulationModule,
    data: DataSettings,
    recorded_provenance: Provenance | None,
    figures: Sequence[Path] | None,
    log_data: bool,
) -> Contents:
    """Return what a population's run is sent.

    Args:
        module: The population.
        data: Its data's settings and description.
        recorded_provenance: That of its groups, if it has a record.
        figures: Its PNG files, or None until it has finished.
        log_data: Whether to include private values.
    """
    members = module.members()
    data_config = {**data, "class": str(data["class_path"]).rpartition(".")[2] or None}
    config = {name: module.hparams[name] for name in ("seeds", "grid", "variants")}
    config |= {name: module.hparams[name] for name in ("parametrization", "freeze")}
    config |= {"members": len(members), "data": data_config}
    contents = Contents("population", config, members, module.history_table(), figures is not None)
    if figures is not None:
        contents.tables["members"] = module.results()
        contents.media = {f"figures/{figure.stem}": figure for figure in figures}
    if not log_data:
        _redact_population(contents, data, resolve_provenance(module, data, recorded_provenance))
    return contents


def _redact_population(contents: Contents, data: DataSettings, provenance: Provenance) -> None:
    public_names = provenance.get_public_names()
    contents.renamed_groups = {old: new for old, new in public_names.items() if old != new}
    if provenance.private_columns:
        contents.public_name = provenance.get_shared_name()

    for name in get_private_names(data):
        contents.config["data"].pop(name)
    if contents.renamed_groups or provenance.is_model_private or get_text_options(contents.members):
        del contents.config["grid"], contents.config["variants"]
    if provenance.is_model_private:
        del contents.config["parametrization"], contents.config["freeze"]

    # A sweep's columns are not in its populations' tables, where `variant` is the group's name.
    private_columns = ["variant"] if contents.renamed_groups else []
    own = Provenance(provenance.public_labels, [], private_columns, provenance.is_model_private)
    contents.members = redact_table(contents.members, own)
    contents.tables = {key: redact_table(table, own) for key, table in contents.tables.items()}

    if contents.renamed_groups:  # the legends show the private names
        contents.media = {}
    elif not is_synthetic(data):  # the other figures show rows
        contents.media = {key: f for key, f in contents.media.items() if f.stem == "history"}
