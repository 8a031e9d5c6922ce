"""Taint analysis of a sweep: which labels and columns derive from private data settings.

A setting is tainted if it is a private setting of the data, if its value flows into one through
`${...}`, or if it takes its value from a tainted setting. A label is private if a setting that it
stands for is tainted. The name of an axis, a label or a column has no part in the decision.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from numbers import Real

from lightning_perceptra.io.presets import Config
from lightning_perceptra.modules.perceptron import PerceptronModule
from lightning_perceptra.modules.sweeps import Point, column_name, group_name
from lightning_perceptra.signatures import get_signature
from lightning_perceptra.tracking.data_settings import get_private_names
from lightning_perceptra.tracking.provenance import Provenance

SettingPath = tuple[str, ...]  # such as ("data", "init_args", "path"); () is the whole config
# The settings whose values are numbers, or names of choices and functions.
MODEL_SETTINGS = frozenset({*get_signature(PerceptronModule).parameters, "depth"} - {"options"})


def is_numeric(value: object) -> bool:
    """Return whether `value` is a number, a Boolean or None, and so neither text nor a list."""
    return value is None or isinstance(value, Real)


class TaintAnalysis:
    """Collects the groups of a sweep, and then computes their `Provenance`.

    Taint is shared by all groups, since a label that one group's data use also names the others.
    """

    def __init__(self) -> None:
        self._private_paths: set[SettingPath] = set()
        self._references: defaultdict[SettingPath, set[SettingPath]] = defaultdict(set)
        self._column_paths: defaultdict[str, set[SettingPath]] = defaultdict(set)
        self._text_columns: set[str] = set()
        # For each group, its labels and, by column, the settings that a label stands for.
        self._groups: list[tuple[Config, dict[str, list[SettingPath]]]] = []

    def add_data(self, data: Config) -> None:
        """Taint the private settings of `data`, a `class_path` with its resolved `init_args`."""
        for name in get_private_names(data["init_args"] | {"class_path": data["class_path"]}):
            is_class = name == "class_path"
            self._private_paths.add(("data", name) if is_class else ("data", "init_args", name))
        if "dict_kwargs" in data:
            self._private_paths.add(("data", "dict_kwargs"))

    def add_references(self, path: SettingPath, value: object) -> None:
        """Record the settings that `value`, the unresolved setting at `path`, interpolates."""
        if isinstance(value, Mapping):
            for key, item in value.items():
                self.add_references((*path, str(key)), item)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                self.add_references((*path, str(index)), item)
        elif isinstance(value, str) and "${" in value:
            self._references[path] |= _parse_references(path, value)

    def add_group(
        self,
        point: Point,
        changes: Mapping[SettingPath, object],
        locate: Callable[[str], SettingPath],
    ) -> None:
        """Record one group.

        Args:
            point: Its labels, with the keys of the settings that each stands for.
            changes: The resolved value of each setting that the sweep changes.
            locate: Returns the path of a key in `point`.
        """
        for path, value in changes.items():
            self._add_value(column_name(".".join(path)), path, value)
        label_paths = {}
        for column, source in point.sources.items():
            paths = [locate(key) for key in source.keys]
            if source.is_value:
                paths = paths[:1]
                self._add_value(column, paths[0], point.labels[column])
            self._column_paths[column].update(paths)
            label_paths[column] = paths
        self._groups.append((point.labels, label_paths))

    def build_provenance(self) -> Provenance:
        """Return the provenance of all the groups that were added."""
        tainted_paths = self._propagate_taint()

        @cache
        def is_tainted(path: SettingPath) -> bool:
            return _overlaps_any(path, tainted_paths)

        public_labels = {}
        private_indices: dict[str, int] = {}
        for labels, label_paths in self._groups:
            public, private = {}, {}
            for column, label in labels.items():
                if column in self._text_columns or any(map(is_tainted, label_paths[column])):
                    private[column] = label
                else:
                    public[column] = label
            parts = [group_name({column: label}) for column, label in public.items()]
            if private:
                index = private_indices.setdefault(str(private), len(private_indices))
                parts.insert(0, f"group {index}")
            public_labels[group_name(labels)] = parts
        private_columns = [
            column
            for column, paths in self._column_paths.items()
            if column in self._text_columns or any(map(is_tainted, paths))
        ]
        public_columns = [name for name in self._column_paths if name not in private_columns]
        is_model_private = is_tainted(("model",)) or is_tainted(("trainer", "gradient_clip_val"))
        return Provenance(public_labels, public_columns, private_columns, is_model_private)

    def _add_value(self, column: str, path: SettingPath, value: object) -> None:
        self._column_paths[column].add(path)
        if _is_free_form(path) and not is_numeric(value):
            self._text_columns.add(column)

    def _propagate_taint(self) -> set[SettingPath]:
        """Follow the references backward from the private settings, and then forward."""
        edges = [(path, source) for path, sources in self._references.items() for source in sources]
        upstream = _find_reachable(self._private_paths, edges)
        return _find_reachable(upstream, [(source, path) for path, source in edges])


def _is_free_form(path: SettingPath) -> bool:
    """Return whether only user code interprets the setting, so that text in it can be a path."""
    if path[:2] == ("model", "init_args"):
        return path[2] not in MODEL_SETTINGS
    return path[0] == "params" or path[:2] == ("trainer", "callbacks")


def _parse_references(path: SettingPath, text: str) -> set[SettingPath]:
    """Return the paths in OmegaConf's `${...}`. One that cannot be parsed is the whole config."""
    expressions = re.findall(r"\$\{([^{}]*)\}", text)
    if len(expressions) < text.count("${"):  # nested interpolation
        return {()}
    references: set[SettingPath] = set()
    for expression in map(str.strip, expressions):
        if variable := re.match(r"oc\.env:\s*(\w+)", expression):
            references.add(("environment", variable[1]))
        elif ":" in expression:  # another resolver
            references.add(())
        else:
            dot_count = len(expression) - len(expression.lstrip("."))
            parent = path[:-dot_count] if dot_count else ()
            references.add((*parent, *re.findall(r"[^.\[\]]+", expression)))
    return references


def _overlaps_any(path: SettingPath, others: Iterable[SettingPath]) -> bool:
    """Return whether `path` equals, contains or is contained in one of `others`."""
    return any(path[: len(other)] == other[: len(path)] for other in others)


def _find_reachable(
    start_paths: set[SettingPath], edges: list[tuple[SettingPath, SettingPath]]
) -> set[SettingPath]:
    reached = set(start_paths)
    while new_paths := {end for start, end in edges if _overlaps_any(start, reached)} - reached:
        reached |= new_paths
    return reached
