"""What may be sent to W&B without `log_data`, according to a sweep's provenance."""

import json
import re
from collections.abc import Mapping, Sequence

import pandas as pd

from lightning_perceptra.io.presets import Config
from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.modules.sweeps import expand
from lightning_perceptra.tracking.data_settings import SIZES, DataSettings, is_synthetic
from lightning_perceptra.tracking.provenance import Provenance
from lightning_perceptra.tracking.taint import MODEL_SETTINGS, TaintAnalysis

# The columns that a module and a study add by themselves, unless a sweep's column replaces one.
_MODEL_COLUMNS = {*MODEL_SETTINGS, "variant", "beta1", "beta2", "decoupled", "gradient_clip_val"}
_STUDY_COLUMNS = {*SIZES, "data_seed", "max_steps", "max_epochs"}
_PROSE_KEYS = ("title", "description", "references", "claims")


def trace_module(module: PopulationModule) -> Provenance:
    """Return the provenance of a module's own `grid` and `variants`, which set no data setting."""

    def locate(key: str) -> tuple[str, ...]:
        return "model", "init_args", *key.split(".")

    analysis = TaintAnalysis()
    for point in expand(module.hparams["grid"], module.hparams["variants"], len(module.population)):
        changes = {locate(key): value for key, value in point.changes.items()}
        analysis.add_group(point, changes, locate)
    return analysis.build_provenance()


def trace_new_module(module: PopulationModule) -> Provenance | None:
    """Return a record for a new, user-configured population that would pass for a sweep's.

    Other populations need none, and get None. So do those with a variant such as `path=a.csv`,
    whose config was presumably copied from a sweep's run directory.
    """
    if _resembles_sweep_population(module) and not _has_swept_label(module):
        return trace_module(module)
    return None


def resolve_provenance(
    module: PopulationModule, data: DataSettings, recorded: Provenance | None
) -> Provenance:
    """Return `recorded` if it covers `module`, and otherwise what can safely be inferred."""
    group_names = [group.name for group in module.population.groups]
    if recorded is not None and recorded.has_groups(group_names):
        return recorded
    if _resembles_sweep_population(module) and (_has_swept_label(module) or not is_synthetic(data)):
        return Provenance.assume_private(group_names)
    return trace_module(module)


def is_synthetic_study(config: Config, data: Sequence[DataSettings]) -> bool:
    """Return whether a study has only built-in `data` and tables, and no path in its settings."""
    functions = [table["function"] for table in config.get("tables", {}).values()]
    settings = [value for key, value in config.items() if key not in _PROSE_KEYS]
    return (
        all(map(is_synthetic, data))
        and all(function.startswith("lightning_perceptra.") for function in functions)
        and not re.search(r"[/\\]", json.dumps(settings, ensure_ascii=False, default=str))
    )


def get_text_options(table: pd.DataFrame) -> list[str]:
    """Return the columns of `table` with optimizer options that are text or lists."""
    options = table.filter(regex=r"^options(\.|$)")
    return [
        name
        for name, column in options.items()
        if not pd.api.types.is_numeric_dtype(column.dropna().infer_objects())
    ]


def get_setting_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns of a results table that precede the status and the measurements."""
    columns = list(table)
    if "status" not in columns:
        return columns
    # A sweep's column called `status` moves that name forward, but `step` still marks the end.
    end = max(columns.index("status"), columns.index("step") if "step" in columns else 0)
    return [name for name in columns[:end] if name != "status"]


def redact_table(table: pd.DataFrame, provenance: Provenance) -> pd.DataFrame:
    """Return a table of members with only the columns and the group names that may be sent."""
    public_names = provenance.get_public_names()
    public_settings = {"member", "seed", *provenance.public_columns}
    if not provenance.is_model_private:
        options = set(table.filter(regex=r"^options\.")) - set(get_text_options(table))
        public_settings |= _MODEL_COLUMNS | _STUDY_COLUMNS | options
    private = {*get_setting_columns(table)} - public_settings | {*provenance.private_columns}
    private |= set(get_text_options(table))
    columns = [name for name in table if name not in private or name in ("member", "seed", "group")]
    return table[columns].assign(group=table["group"].map(public_names))


def redact_verdicts(verdicts: pd.DataFrame, config: Config) -> pd.DataFrame:
    """Return each verdict with only the text that is literally in the study's `config`.

    Interpolations and a study's own code can put any value into a claim, so those are numbered.
    """
    claims = [claim for claim in config.get("claims", ()) if isinstance(claim, Mapping)]
    literal_texts = [claim.get(key) for claim in claims for key in ("claim", "source")]
    rows = []
    for number, row in enumerate(verdicts.to_dict("records"), start=1):
        claim = row["claim"] if row["claim"] in literal_texts else f"claim {number}"
        source = row.get("source") if row.get("source") in literal_texts else None
        rows.append({"claim": claim, "source": source, "verdict": row["verdict"]})
    return pd.DataFrame(rows)


def _resembles_sweep_population(module: PopulationModule) -> bool:
    """Return whether the settings have the form in which a sweep packs groups as variants."""
    settings = module.hparams
    has_only_variants = bool(settings["variants"]) and not settings["grid"]
    return has_only_variants and isinstance(settings["seeds"], list)


def _has_swept_label(module: PopulationModule) -> bool:
    return any("=" in group.variant for group in module.population.groups)
