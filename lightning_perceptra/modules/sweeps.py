"""The expansion of variants and axes, for a module's grid, for `train` and for studies alike."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lightning_perceptra.errors import PerceptraError, check_mapping
from lightning_perceptra.io.files import short
from lightning_perceptra.io.presets import Config

SECTIONS = ("model", "data", "trainer", "params")
# The Trainer's settings that are part of the question, and so can be swept.
TRAINING = (
    *("max_steps", "max_epochs", "callbacks", "val_check_interval", "check_val_every_n_epoch"),
    *("gradient_clip_val", "gradient_clip_algorithm"),
)


@dataclass(frozen=True)
class LabelSource:
    """The settings that a label stands for.

    Attributes:
        keys: Their keys.
        is_value: Whether the label is the value of the first. Otherwise it is a name for all.
    """

    keys: tuple[str, ...]
    is_value: bool


@dataclass(frozen=True)
class Point:
    """One variant at one point of the axes.

    Attributes:
        labels: The variant's name and the place on each axis, by column.
        variant: The settings that the variant changes.
        swept: Those that the axes set.
        sources: The origin of each label, by column.
    """

    labels: Config
    variant: Config
    swept: Config
    sources: Mapping[str, LabelSource]

    @property
    def changes(self) -> Config:
        return self.variant | self.swept


def expand(axes: Any, variants: Any = None, limit: int = 100_000) -> list[Point]:
    """Every variant at every point. The last axis varies fastest.

    An axis is a setting with a list of values, or a name with settings that move together: a list
    of mappings, each labelled by its first value, or a mapping of labels to mappings.
    """
    steps = [
        _steps(axis, values) for axis, values in check_mapping("The sweep", axes or {}).items()
    ]
    named = check_mapping("variants", variants or {None: {}})
    if (size := math.prod(map(len, steps)) * len(named)) > limit:
        raise PerceptraError(
            f"The sweep has {size:,} groups, and the limit for these seeds is {limit:,}: use fewer."
        )
    if len(set(map(str, named))) < len(named):
        raise PerceptraError("Two variants have one name: rename one.")
    points = []
    for name, changes in named.items():
        own = {} if name is None else {"variant": str(name)}
        check_mapping(f"Variant {name}", changes)
        variant_source = {column: LabelSource(tuple(changes), False) for column in own}
        for place in itertools.product(*steps):
            keys = [*changes, *(key for _, _, swept, _ in place for key in swept)]
            for key in (key for key in keys if keys.count(key) > 1):
                who = f"Variant {name} and the sweep" if key in changes else "Two axes"
                raise PerceptraError(f"{who} both set {key}: keep one.")
            labels = own | {column: label for column, label, _, _ in place}
            swept = {key: value for _, _, settings, _ in place for key, value in settings.items()}
            sources = variant_source | {column: source for column, _, _, source in place}
            points.append(Point(labels, changes, swept, sources))
    return points


def _steps(axis: Any, values: Any) -> list[tuple[str, Any, Config, LabelSource]]:
    """The column, the label, the settings and the label's source of each entry of an axis."""
    if not isinstance(values, list | dict) or not values:
        raise PerceptraError(f"The axis {axis} is {values!r}: list at least one value.")
    column = column_name(axis)
    if isinstance(values, dict):
        steps = [(str(k), check_mapping(f"{axis}.{k}", v)) for k, v in values.items()]
    elif not column.startswith("options") and all(isinstance(v, dict) and v for v in values):
        steps = [(next(iter(value.values())), value) for value in values]
    else:
        steps = [(value, {axis: value}) for value in values]
    if len({short(label) for label, _ in steps}) < len(steps):
        raise PerceptraError(f"The axis {axis} repeats a value, which would count a run twice.")
    return [
        (column, as_cell(label), changes, LabelSource(tuple(changes), isinstance(values, list)))
        for label, changes in steps
    ]


def column_name(key: Any) -> str:
    """The column for a setting: n for data.init_args.n, and data_seed for the data's seed."""
    head, *rest = (part for part in str(key).split(".") if part != "init_args")
    if (head, rest) == ("data", ["seed"]) or rest == ["class_path"]:
        return f"{head}_{rest[0].removesuffix('_path')}"
    return ".".join(rest if head in SECTIONS and rest else [head, *rest])


def as_cell(value: Any) -> Any:
    """`value` as something that one cell of a table holds."""
    return str(value) if isinstance(value, list | dict) else value


def group_name(labels: Mapping[str, Any]) -> str:
    """Such as "adam gain=5"."""
    words = (v if k in ("part", "variant") else f"{k}={short(v)}" for k, v in labels.items())
    return " ".join(filter(None, words)) or "all"
