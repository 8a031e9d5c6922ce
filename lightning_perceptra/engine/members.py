"""The settings that can differ between the members of a population."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from lightning_perceptra.engine.rules import RULES
from lightning_perceptra.errors import PerceptraError, check_choice, check_count, check_number
from lightning_perceptra.io.files import short
from lightning_perceptra.theory.perceptron import BIAS_CHOICES

MAX_MEMBERS = 1_000_000
SCHEDULES = ("constant", "step", "cosine")
_SHARED = (
    "width",
    "depth",
    "seeds",
    "n",
    "batch_size",
    "activation",
    "loss",
    "output_bias",
    "skip",
)
_ADAMS = ("adam", "adamw", "neuron_adam")
# The choices that read each setting, and its value that asks for nothing.
_READERS: dict[str, tuple[str, tuple[str, ...], Any]] = {
    "milestones": ("schedule", ("step",), []),
    "gamma": ("schedule", ("step",), 0.1),
    "horizon": ("schedule", ("cosine",), None),
    "momentum": ("optimizer", ("momentum",), 0),
    "betas": ("optimizer", _ADAMS, None),
    "eps": ("optimizer", _ADAMS, None),
}


@dataclass(frozen=True)
class Settings:
    """One group's settings. `PerceptronModule` describes them."""

    optimizer: str
    lr: float | None
    schedule: str
    horizon: int | None
    milestones: Sequence[int]
    gamma: float
    momentum: float | None
    betas: Sequence[float] | None
    eps: float | None
    weight_decay: float
    init: str
    gain: float | Sequence[float]
    bias: str
    perturbation: float
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        def clean(name: str, check: Any, *limits: Any, optional: bool = False) -> None:
            value = getattr(self, name)
            if not (optional and value is None):
                object.__setattr__(self, name, check(name, value, *limits))

        for name in ("optimizer", "init", "schedule"):
            if not isinstance(getattr(self, name), str):
                raise PerceptraError(f"{name} is {getattr(self, name)!r}: give a name or a path.")
        clean("lr", check_number, 0, math.inf, "()", optional=True)
        if "." not in self.schedule:
            clean("schedule", check_choice, (*SCHEDULES, "an import path"))
        clean("horizon", check_count, optional=True)
        clean("milestones", lambda name, steps: [check_count(name, s) for s in _list(name, steps)])
        clean("gamma", check_number, 0)
        clean("momentum", check_number, 0, 1, "[)", optional=True)
        clean("betas", _check_betas, optional=True)
        clean("eps", check_number, 0, math.inf, "()", optional=True)
        clean("bias", check_choice, BIAS_CHOICES)
        clean("gain", _check_gain)
        for name in ("weight_decay", "perturbation"):
            clean(name, check_number, 0)
        if not isinstance(self.options, Mapping):
            raise PerceptraError(f"options is {self.options!r}: give a mapping of names to values.")
        for option in self.options:
            name = "betas" if option in ("beta1", "beta2") else option
            if name in ("lr", "momentum", "betas", "eps") and getattr(self, name) is not None:
                raise PerceptraError(f"{name} and options.{option} are both set: keep one.")


PER_MEMBER = tuple(setting.name for setting in fields(Settings))


@dataclass(frozen=True)
class Group:
    """The members that differ only in their seed.

    Attributes:
        name: The variant's name and the grid's values.
        variant: The variant's name, or "".
        settings: What the members share.
    """

    name: str
    variant: str
    settings: Settings


def expand_seeds(seeds: Any) -> Sequence[int]:
    """The seeds that a count or a list stands for."""
    if not isinstance(seeds, list | tuple):
        return range(check_count("seeds", seeds, high=MAX_MEMBERS))
    if not seeds or len(set(map(short, seeds))) < len(seeds):
        raise PerceptraError(f"seeds is {seeds}: list at least one seed, and each only once.")
    return [check_count("a seed", seed, low=0) for seed in seeds]


def changed(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Settings:
    """The settings `base` with `changes`. A key `options.NAME` sets one option."""
    values = dict(base)
    for key, value in changes.items():
        if str(key).startswith("options."):
            values["options"] = {**(values["options"] or {}), key.removeprefix("options."): value}
        elif key in _SHARED:
            raise PerceptraError(f"{key} cannot differ within a module: sweep it with `train`.")
        else:
            values[check_choice("per-member setting", key, PER_MEMBER)] = value
    empty: dict[str, Any] = {"milestones": [], "options": {}}
    return Settings(**values | {name: none for name, none in empty.items() if values[name] is None})


def find_unused_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """The given settings that a member's schedule or built-in optimizer ignores, with remedies."""
    chosen = {"optimizer": "adam", "schedule": "constant", **settings}
    own = chosen["optimizer"] not in (*RULES, "lbfgs")  # it may read any of the optimizers'
    return {
        name: f"{name} is set but would be ignored: remove it, or use {kind}: {readers[0]}."
        for name, (kind, readers, neutral) in _READERS.items()
        if chosen.get(name) not in (None, neutral)
        and chosen[kind] not in readers
        and not (own and kind == "optimizer")
        and not (name == "horizon" and chosen["schedule"] not in SCHEDULES)
    }


def check_read(groups: Sequence[Mapping[str, Any]], names: Container[str] = PER_MEMBER) -> None:
    """Refuse a value of one of `names` if every group that has it ignores it."""
    idle, read = {}, set()
    for settings in groups:
        ignored = find_unused_settings(settings)
        for name in settings.keys() & _READERS.keys():
            if name not in ignored:
                read.add((name, str(settings[name])))
            elif name in names:
                idle[name, str(settings[name])] = ignored[name]
    if never := idle.keys() - read:
        raise PerceptraError(idle[min(never)])


def _check_gain(name: str, gain: Any) -> float | list[float]:
    if isinstance(gain, list | tuple):
        return [check_number("A layer's gain", own, 0) for own in gain]
    return check_number(name, gain, 0)


def _check_betas(name: str, betas: Any) -> list[float]:
    if len(_list(name, betas)) != 2:
        raise PerceptraError(f"betas is {betas!r}: give two numbers.")
    return [check_number(name, beta, 0, 1, "[)") for beta in betas]


def _list(name: str, values: Any) -> list[Any]:
    if not isinstance(values, list | tuple):
        raise PerceptraError(f"{name} is {values!r}: give a list.")
    return list(values)
