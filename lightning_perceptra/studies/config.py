"""Reading a study file, and refusing a bad one. Nothing here imports torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_perceptra.errors import PerceptraError, check_mapping, check_number
from lightning_perceptra.io.presets import (
    STUDIES,
    Config,
    assign,
    find_config,
    list_presets,
    merge,
    read_config,
)
from lightning_perceptra.modules.sweeps import SECTIONS, TRAINING
from lightning_perceptra.plugins import Plugins

HARDWARE = ("accelerator", "devices", "num_nodes", "strategy", "enable_progress_bar")
FINISHED = {"loss": 1e-3, "optimality_gap": 1e-2, "stationarity": 1e-2}

_DEFAULTS: Config = {
    **{"name": "study", "title": "", "description": "", "code": ""},
    **{
        key: {}
        for key in (*SECTIONS, "variants", "sweep", "parts", "tables", "finished", "overrides")
    },
    **{
        "resample": False,
        "measures": [],
        "claims": [],
        "summary": [],
        "references": [],
        "confidence": 0.9,
    },
}
_KINDS = {str: "text", dict: "a mapping", list: "a list", bool: "true or false", float: "a number"}


def list_studies() -> dict[str, str]:
    """Each shipped study's title, by name."""
    return {
        name: read_config(path).get("title", "") for name, path in list_presets(STUDIES).items()
    }


def load_study(
    study: str | Path | Mapping[str, Any],
    full: bool,
    overrides: Mapping[str, Any],
    plugins: Plugins | None = None,
) -> Config:
    """The study with its defaults, its `full` section and the overrides, as plain values."""
    plugins = plugins or Plugins()
    if isinstance(study, Mapping):
        given = plugins.name(study)
    else:
        path = find_config(study, STUDIES)
        given = {"name": path.stem} | read_config(path)
    larger = check_mapping("full", given.pop("full", {}), _DEFAULTS)
    if full and not larger:
        raise PerceptraError("This study has no full scale: add a `full:` section, or drop --full.")
    config: Config = merge(_DEFAULTS, check_mapping("the study", given, [*_DEFAULTS, "full"]))
    config = merge(config, larger if full else {})
    for key, value in plugins.name(overrides).items():
        head, *rest = key.split(".")
        is_hardware = head == "trainer" and rest and rest[0] in HARDWARE
        if head == "sweep" and rest:
            axis = ".".join(rest)  # it may have dots in its name
            owners = [part for part in _parts(config) if axis in (part.get("sweep") or ())]
            for owner in [*owners, config] if not owners or axis in config["sweep"] else owners:
                assign(owner, [head, axis], value)
        elif is_hardware or (head in _DEFAULTS and head not in SECTIONS[:3]):
            assign(config, [head, *rest], value)
        else:
            config["overrides"][key] = value
    _check(config)
    return dict(config)


def _parts(config: Config) -> list[Config]:
    return [
        check_mapping(f"part {k}", part)
        for k, part in check_mapping("parts", config["parts"]).items()
    ]


def _check(config: Config) -> None:
    for key, default in _DEFAULTS.items():
        if not isinstance(config[key], type(default)):
            raise PerceptraError(f"{key} is {config[key]!r}: give {_KINDS[type(default)]}.")
    for key in ("sweep", "variants"):
        if config[key] and config["parts"] and all(key in part for part in _parts(config)):
            raise PerceptraError(f"Every part has its own {key}: set parts.NAME.{key} instead.")
    check_number("confidence", config["confidence"], 0.5, 1, "[)")
    config["finished"] = FINISHED | check_mapping("finished", config["finished"], FINISHED)
    for name, limit in config["finished"].items():
        check_number(f"finished.{name}", limit, 0)
    if "callbacks+" in config["trainer"]:  # as a run config spells it
        config["trainer"]["callbacks"] = config["trainer"].pop("callbacks+")
    check_mapping("trainer", config["trainer"], (*TRAINING, *HARDWARE))
    if not (config["model"] or config["tables"]):
        raise PerceptraError("The study has nothing to do: give it a model and data, or tables.")
    for key in () if config["model"] else config["overrides"]:
        raise PerceptraError(f"The study has only tables, which ignore {key}: set params.NAME.")
    for name, table in config["tables"].items():
        if not str(name).isidentifier():
            raise PerceptraError(f"A table is called {name!r}: use letters, digits and _.")
        check_mapping(f"table {name}", table, ("function", "args", "sweep", "seconds"))
        if not isinstance(table.get("function"), str):
            raise PerceptraError(f"Table {name} has no function: give its import path.")
