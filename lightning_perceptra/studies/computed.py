"""A study's tables that are computed and not trained: one cached call for each point of a sweep."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from tqdm.auto import tqdm

from lightning_perceptra.errors import PerceptraError, check_mapping, check_number, warn_once
from lightning_perceptra.io.files import unused_name, write_text
from lightning_perceptra.io.presets import Config, interpolate
from lightning_perceptra.modules.sweeps import Point, expand, group_name
from lightning_perceptra.plugins import Plugins
from lightning_perceptra.provenance.hashing import hash_file
from lightning_perceptra.provenance.packages import hash_own_package
from lightning_perceptra.provenance.recorder import DependencyRecorder
from lightning_perceptra.signatures import get_signature


@dataclass(frozen=True)
class _Call:
    """The call at one point of the sweep. Its cache files have names that begin with `stem`."""

    point: Point
    arguments: Config
    stem: str


class ComputedTable:
    """The rows that `function` returns at each point, after that point's own columns.

    A `seed` axis repeats a group; every other axis makes new groups. A call is cached with the
    manifest of its dependencies, and is made again if one of those has changed.
    """

    def __init__(
        self,
        name: str,
        config: Config,
        plugins: Plugins,
        recorder: DependencyRecorder | None = None,
    ) -> None:
        spec = interpolate({"params": config["params"], **config["tables"][name]})
        self.name, self._function = name, plugins.resolve("function", spec["function"], {})
        self._recorder = recorder or DependencyRecorder()
        self._calls: list[_Call] = []
        self._rows_by_stem: dict[str, list[Config]] = {}
        for point in expand(spec.get("sweep")):
            arguments = plugins.objects(check_mapping("args", spec.get("args", {})) | point.swept)
            try:
                get_signature(self._function).bind(**arguments)
            except TypeError as error:
                raise PerceptraError(
                    f"Table {name} cannot call {spec['function']} ({error}): check args and sweep."
                ) from error
            file_hashes = [hash_file(Path(v)) for v in arguments.values() if isinstance(v, str)]
            key = self._recorder.hash_config(
                [hash_own_package(), self._function, arguments, file_hashes]
            )
            self._calls.append(_Call(point, arguments, f"{name}-{key}"))
        self._cost = 1e6 * check_number("seconds", spec.get("seconds", 0.2), 0, ends="()")
        self.factors = [axis for axis in self._calls[0].point.labels if axis != "seed"]

    def read_cache(self, study_directory: Path) -> float:
        """Read the cached calls that are current, and estimate the others' microseconds."""
        for call in self._calls:
            change = None
            for path in sorted(study_directory.glob(f"cache/{call.stem}*.json")):
                try:
                    entry = json.loads(path.read_bytes())
                    rows, dependencies = entry["rows"], entry["dependencies"]
                except (ValueError, KeyError, TypeError):
                    continue
                if (change := self._recorder.find_change(dependencies)) is None:
                    self._rows_by_stem[call.stem] = rows
                    break
            if change:
                warn_once(
                    f"{change} The calls of table {self.name} that depend on it are repeated."
                )
        return self._cost * sum(call.stem not in self._rows_by_stem for call in self._calls)

    def compute(self, study_directory: Path, bar: tqdm) -> pd.DataFrame:
        """Make and cache the calls that `read_cache` did not find, and return the whole table."""
        rows = []
        with self._recorder.record():
            for call in self._calls:
                if call.stem not in self._rows_by_stem:
                    self._rows_by_stem[call.stem] = self._make_call(call, study_directory)
                    bar.update(self._cost)
                labels, swept = call.point.labels, call.point.swept
                group = group_name({axis: labels[axis] for axis in self.factors})
                scalars = {k: v for k, v in swept.items() if not isinstance(v, list | dict)}
                columns = {"group": group, "seed": 0} | scalars | labels
                rows += [columns | row for row in self._rows_by_stem[call.stem]]
        return pd.DataFrame(rows)

    def _make_call(self, call: _Call, study_directory: Path) -> list[Config]:
        rows = self._to_rows(self._function(**call.arguments))
        entry = {"rows": rows, "dependencies": self._recorder.get_manifest()}
        text = json.dumps(entry, default=lambda value: value.tolist())
        write_text(unused_name(study_directory / "cache" / f"{call.stem}.json"), text)
        return list(json.loads(text)["rows"])  # with the types that a later read would give

    def _to_rows(self, value: object) -> list[Config]:
        if isinstance(value, pd.DataFrame):
            value = value.to_dict("records")
        rows = value if isinstance(value, list) else [value]
        mappings = [dict(row) for row in rows if isinstance(row, Mapping)]
        if len(mappings) < len(rows):
            raise PerceptraError(
                f"The function of table {self.name} must return a mapping, a list of them or a "
                "DataFrame."
            )
        return mappings
