"""A sweep over any settings: its groups, the populations that they pack into, and its one table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lightning_perceptra.engine.members import (
    MAX_MEMBERS,
    PER_MEMBER,
    check_read,
    expand_seeds,
    find_unused_settings,
)
from lightning_perceptra.errors import PerceptraError, check_mapping
from lightning_perceptra.io.files import write_csv
from lightning_perceptra.io.folders import write_marker
from lightning_perceptra.io.presets import Config, interpolate
from lightning_perceptra.lightning_api import EarlyStopping
from lightning_perceptra.metrics import catalogue
from lightning_perceptra.modules.sweeps import (
    SECTIONS,
    LabelSource,
    Point,
    as_cell,
    column_name,
    expand,
    group_name,
)
from lightning_perceptra.tracking.taint import SettingPath, TaintAnalysis
from lightning_perceptra.training.config import RunConfig

_RESERVED_COLUMNS = ("member", "seed", "group", "status", "step", "run", "run_member", "diverged")


@dataclass(frozen=True)
class GroupConfig:
    """The members at one point of a sweep, which differ only in their seed.

    Attributes:
        labels: Its part, its variant and its place on each axis.
        columns: Those, and the values of the settings that the sweep changes.
        shared: The run without `settings` and `seeds`. Groups that agree in it share a population.
        settings: Those that can differ within a population.
        by_seed: The columns that have a value for each seed.
    """

    labels: Config
    columns: Config
    shared: RunConfig
    settings: Config
    seeds: tuple[int, ...]
    by_seed: Mapping[str, Sequence[Any]] = field(default_factory=dict, kw_only=True)

    @property
    def name(self) -> str:
        return group_name(self.labels)


def plan(run: RunConfig, study: Mapping[str, Any] | None = None) -> list[GroupConfig]:
    """The groups of the model's `grid` and `variants`, and of a study's sweep and parts."""
    groups, asked, members = list[GroupConfig](), [], 0
    analysis = TaintAnalysis()
    for labels, columns, own in _runs(run, study or {}, analysis):
        for name in labels:
            if name in _RESERVED_COLUMNS or catalogue.find(name):
                raise PerceptraError(f"The axis {name!r} would replace that column: rename it.")
        given = dict(own.model["init_args"])
        seeds = tuple(expand_seeds(given.pop("seeds", 1)))
        if (members := members + len(seeds)) > MAX_MEMBERS:
            raise PerceptraError(f"The sweep has over {MAX_MEMBERS:,} members: use fewer seeds.")
        asked.append(settings := {name: given.pop(name) for name in PER_MEMBER if name in given})
        if settings.get("bias") == "none":  # it is another model, and so another population
            given["bias"] = "none"
        # Elsewhere sgd takes a momentum, so that one stays, for the module to refuse.
        idle = [
            n
            for n in find_unused_settings(settings)
            if (n, settings.get("optimizer")) != ("momentum", "sgd")
        ]
        settings = {name: value for name, value in settings.items() if name not in idle}
        groups.append(
            GroupConfig(labels, labels | columns | labels, own.with_model(given), settings, seeds)
        )
        if any(isinstance(callback, EarlyStopping) for callback in own.callbacks()):
            raise PerceptraError(
                "EarlyStopping would make a member depend on its neighbours: sweep max_steps."
            )
    check_read(asked)
    if len({group.name for group in groups}) < len(groups):
        raise PerceptraError("Two groups would have one name: rename a part or a variant.")
    provenance = analysis.build_provenance()
    return [replace(group, shared=replace(group.shared, provenance=provenance)) for group in groups]


def _runs(
    run: RunConfig, study: Mapping[str, Any], analysis: TaintAnalysis
) -> Iterator[tuple[Config, Config, RunConfig]]:
    """The labels, the changed values and the config of each part, variant and point.

    Each is also added to `analysis`.
    """
    own = dict(run.model["init_args"])
    sweep = check_mapping("grid", own.pop("grid", None) or {}) | study.get("sweep", {})
    variants = check_mapping("variants", own.pop("variants", None) or {}) | study.get(
        "variants", {}
    )
    for part, given in (study.get("parts") or {None: {}}).items():
        fixed = dict(check_mapping(f"Part {part}", given))
        named, axes = (
            fixed.pop("variants", variants),
            check_mapping("sweep", fixed.pop("sweep", sweep)),
        )
        lists = {axis: text for axis, text in axes.items() if isinstance(text, str)}
        axes = axes | interpolate({"params": run.params, "axes": lists})["axes"]
        for point in expand(axes, named):
            changed, key_paths = _apply(
                run.with_model(own), fixed, point, study.get("overrides", {})
            )
            if study:
                _add_references(analysis, changed, point, lists, key_paths)
                changed = changed.interpolated()
            if part is not None:
                labels = {"part": str(part)} | point.labels
                sources = {"part": LabelSource(tuple(fixed), False), **point.sources}
                point = replace(point, labels=labels, sources=sources)
            values = {path: _lookup(changed, path) for path in key_paths.values()}
            if isinstance(changed.data, dict):  # otherwise the sweep changes no data setting
                analysis.add_data(changed.data)
            analysis.add_group(point, values, key_paths.__getitem__)
            columns = {column_name(".".join(path)): value for path, value in values.items()}
            columns = {k: as_cell(v) for k, v in columns.items() if k not in ("seeds", "callbacks")}
            yield point.labels, columns, changed


def _add_references(
    analysis: TaintAnalysis,
    run: RunConfig,
    point: Point,
    axis_templates: Mapping[str, str],
    key_paths: Mapping[str, SettingPath],
) -> None:
    """Record the interpolations in `run`, and in the axes whose whole list is interpolated."""
    for section in SECTIONS:
        analysis.add_references((section,), getattr(run, section))
    for axis, template in axis_templates.items():
        for key in point.sources[column_name(axis)].keys:
            analysis.add_references(key_paths[key], template)


def _apply(
    run: RunConfig, part: Config, point: Point, overrides: Config
) -> tuple[RunConfig, dict[str, SettingPath]]:
    """Return the changed run, and the path of each key that was set.

    Later layers win, but nothing may hide what the sweep sets, or be hidden by it.
    """
    key_paths = {}
    layers = {"The part": part, "A variant": point.variant, "The sweep": point.swept}
    setters: dict[tuple[str, ...], str] = {}
    for who, layer in (layers | {"An override": overrides}).items():
        for key, value in layer.items():
            earlier = setters.get(path := run.locate(key), "The part")
            if "The sweep" in (who, earlier) and earlier != "The part":
                raise PerceptraError(f"{earlier} and {who.lower()} both set {key}.")
            setters[path], run = who, run.changed(path, value)
            key_paths[key] = path
    return run, key_paths


def _lookup(run: RunConfig, path: Sequence[str]) -> Any:
    value = getattr(run, path[0])
    for key in path[1:]:
        value = value[key]
    return value


def pack(groups: Sequence[GroupConfig], names: Sequence[str], seeds: Sequence[int]) -> RunConfig:
    """One population, with each group as the variant of that name."""
    run, variants = groups[0].shared, {n: g.settings for n, g in zip(names, groups, strict=True)}
    return run.with_model(run.model["init_args"] | {"seeds": list(seeds), "variants": variants})


def member_table(groups: Sequence[GroupConfig]) -> pd.DataFrame:
    """A row per member, with what is known before training."""
    rows = pd.DataFrame([{"group": group.name, **group.columns} for group in groups])
    table = rows.loc[np.repeat(rows.index, [len(group.seeds) for group in groups])]
    for name in dict.fromkeys(name for group in groups for name in group.by_seed):
        own = (g.by_seed.get(name, [g.columns.get(name)] * len(g.seeds)) for g in groups)
        table[name] = [value for values in own for value in values]
    table.insert(0, "seed", [seed for group in groups for seed in group.seeds])
    table.insert(0, "member", range(len(table)))
    return table.reset_index(drop=True)


def combine(known: pd.DataFrame, measured: pd.DataFrame) -> pd.DataFrame:
    """The sweep's columns, then the runs'. A run's defaults fill what the sweep leaves open."""
    known, measured = known.copy(), measured.drop(columns=["variant"], errors="ignore")
    for name in known.columns.intersection(measured.columns):
        own = measured.pop(name)
        if known[name].isna().any():
            known[name] = known[name].where(known[name].notna(), own)
    return pd.concat([known, measured], axis=1)


def join(
    groups: Sequence[GroupConfig],
    places: Sequence[tuple[str, int]],
    tables: Mapping[str, tuple[pd.DataFrame, pd.DataFrame]],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The sweep's results and history, from each member's place and each population's tables."""
    table, where = member_table(groups), ["run", "run_member"]
    homes = pd.DataFrame(places, columns=where)

    def stacked(index: int) -> pd.DataFrame:
        joined = pd.concat({run: own[index] for run, own in tables.items()}, names=["run"])
        joined = joined.reset_index(level=0).drop(
            columns=["seed", "group", "variant"], errors="ignore"
        )
        # A setting that only a later population has would otherwise follow the measurements.
        settings = {name for own in tables.values() for name in own[index].loc[:, :"status"]}
        order = sorted(joined, key=lambda name: (name not in settings) * 2 + (name == "status"))
        return joined[order].rename(columns={"member": "run_member"})

    results = combine(table, homes.merge(stacked(0), "left", where).drop(columns=where)).join(homes)
    history = results[["member", "seed", "group", *where]].merge(stacked(1), on=where)
    history = history.drop(columns=where).sort_values(["step", "member"], ignore_index=True)
    return results, history[["step", *history.columns.drop("step")]]


def factors(groups: Sequence[GroupConfig]) -> list[str]:
    """The columns that tell groups apart."""
    return list(dict.fromkeys(axis for group in groups for axis in group.labels))


def save_tables(
    folder: Path,
    groups: Sequence[GroupConfig],
    tables: tuple[pd.DataFrame, pd.DataFrame],
    config: Config,
    computed: Mapping[str, list[str]],
) -> None:
    """Write a sweep's results and history as a study folder's. `computed` has further factors."""
    write_csv(folder / "history.csv", tables[1])
    text = [f for f in factors(groups) if any(isinstance(g.labels.get(f), str) for g in groups)]
    # Should this be cut short, the folder says that it has no results, and not the wrong ones.
    (folder / "results.csv").unlink(missing_ok=True)
    facts = {"config": config, "factors": {**computed, "": factors(groups)}, "text": text}
    provenance = groups[0].shared.provenance if groups else None
    if provenance is not None:
        facts["provenance"] = asdict(provenance)
        results = tables[0]
        group_names = pd.Series([group.name for group in groups for _ in group.seeds])
        for run_name, names in group_names.groupby(results["run"].to_numpy()):
            provenance.select_groups(names.unique()).save(folder / "runs" / run_name)
    write_marker(folder, "study", name=config["name"], **facts)
    write_csv(folder / "results.csv", tables[0])
