"""The description of a run, and the objects that it stands for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import yaml

import lightning_perceptra
from lightning_perceptra.configured import Configured, arguments_of
from lightning_perceptra.engine.members import MAX_MEMBERS
from lightning_perceptra.errors import PerceptraError, check_choice, check_mapping
from lightning_perceptra.io.presets import Config, assign, interpolate, merge
from lightning_perceptra.lightning_api import Callback, LightningDataModule, check_namespace
from lightning_perceptra.lightning_api import callbacks as stock_callbacks
from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.modules.sweeps import SECTIONS, TRAINING, Point, expand
from lightning_perceptra.plugins import Plugins
from lightning_perceptra.signatures import get_signature
from lightning_perceptra.tracking.provenance import Provenance

_BASES: dict[str, type] = {
    "model": PopulationModule,
    "data": LightningDataModule,
    "callback": Callback,
}


@dataclass(frozen=True)
class RunConfig:
    """What `perceptra fit`, `train` and a study's populations are all described by.

    Attributes:
        model: A `class_path` and its `init_args`.
        data: The same, or the DataModule or loader itself.
        trainer: The Trainer's arguments. Callbacks, loggers and plugins are given in either way.
        params: Free values for interpolations.
        plugins: Knows the functions and classes that were given as objects, by their names.
        provenance: That of the sweep that `plan` derived this run from. It affects no result.
    """

    model: Config
    data: Any
    trainer: Config
    params: Config = field(default_factory=dict)
    plugins: Plugins = field(default_factory=Plugins)
    provenance: Provenance | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, config: Mapping[str, Any], plugins: Plugins) -> "RunConfig":
        """From the sections of a config file."""
        model, data = (normalize(kind, config[kind]) for kind in ("model", "data"))
        return cls(model, data, dict(config["trainer"]), config.get("params", {}), plugins)

    def points(self) -> list[Point]:
        """Those of the model's own `grid` and `variants`."""
        own = self.model["init_args"]
        return expand(own.get("grid"), own.get("variants"), MAX_MEMBERS)

    def locate(self, key: Any) -> tuple[str, ...]:
        """The path of a setting. `init_args` may be left out, and so may the section."""
        head, *rest = (part for part in str(key).split(".") if part != "init_args")
        if head in ("model", "data") and rest in ([], ["class_path"]):
            if not rest:
                raise PerceptraError(
                    f"Set {head}.class_path and {head}.NAME, and not all of {head}."
                )
            return head, *rest
        if head == "seed":
            raise PerceptraError(
                "seed is ambiguous. Did you mean 'seeds', for the members, or data.seed?"
            )
        known = {kind: self.settings_of(kind) for kind in ("model", "data")}
        known |= {"trainer": TRAINING, "params": tuple(self.params)}
        if head not in SECTIONS or not rest:
            check_choice(
                "setting", head, dict.fromkeys(n for names in known.values() for n in names)
            )
            head, rest = next(k for k, names in known.items() if head in names), [head, *rest]
        check_choice(f"setting of the {head}", rest[0], known[head])
        return (head, "init_args", *rest) if head in ("model", "data") else (head, *rest)

    def changed(self, path: tuple[str, ...], value: Any) -> "RunConfig":
        """A copy with `value` at `path`."""
        section = getattr(self, path[0])
        if isinstance(section, Configured):
            section = {"class_path": type(section), "init_args": arguments_of(section)}
        assign(section := merge(None, section), list(path[1:]), value)
        return replace(self, **{path[0]: section})

    def interpolated(self) -> "RunConfig":
        return replace(self, **interpolate({name: getattr(self, name) for name in SECTIONS}))

    def with_model(self, settings: Config) -> "RunConfig":
        """A copy whose model has just these settings."""
        return replace(self, model=self.model | {"init_args": settings})

    def build(self, kind: str, spec: Any = None) -> Any:
        """The model, the data, or what a Trainer's argument `spec` describes."""
        spec = getattr(self, kind) if kind in ("model", "data") else spec
        if isinstance(spec, list):
            return [self.build(kind, item) for item in spec]
        if kind == "callback" and isinstance(spec, str | dict):
            spec = normalize(kind, spec)
        if not (isinstance(spec, dict) and "class_path" in spec):
            check_namespace(spec)
            return spec
        cls, given = self._class(kind, spec["class_path"]), spec.get("init_args", {})
        if kind in _BASES:
            for name in given:
                check_choice(f"setting of {cls.__name__}", name, parameters(cls))
        arguments = {name: self.build("", value) for name, value in given.items()}
        try:
            return cls(**self.plugins.objects(arguments), **spec.get("dict_kwargs", {}))
        except TypeError as error:
            raise PerceptraError(
                f"Cannot build {cls.__name__} ({error}): check its settings."
            ) from error

    def callbacks(self) -> list[Any]:
        listed = self.trainer.get("callbacks") or []
        return list(self.build("callback", listed if isinstance(listed, list) else [listed]))

    def text(self) -> str | None:
        """A config for `perceptra fit`, unless it would have to hold arrays or other objects."""
        try:
            sections = {name: getattr(self, name) for name in SECTIONS[:3]}
            return yaml.safe_dump(sections, sort_keys=False, allow_unicode=True)
        except yaml.YAMLError:
            return None

    def settings_of(self, kind: str) -> tuple[str, ...]:
        """The names that the model or the data take."""
        spec = getattr(self, kind)
        if not isinstance(spec, dict):
            cls: type = type(spec)
            return parameters(cls) if isinstance(spec, Configured) else ()
        names = parameters(self._class(kind, spec["class_path"]))
        return tuple(name for name in names if name not in ("grid", "variants"))

    def _class(self, kind: str, name: str | type) -> type:
        """The class with this short name or import path."""
        base, found = _BASES.get(kind, object), name
        if name in dir(lightning_perceptra):
            found = getattr(lightning_perceptra, str(name))
        elif kind == "callback" and name in stock_callbacks.__all__:
            found = getattr(stock_callbacks, str(name))
        elif isinstance(name, str):
            exported = () if "." in name else dir(lightning_perceptra)
            known = {
                n: c for n in exported if isinstance(c := getattr(lightning_perceptra, n), type)
            }
            known = {n: c for n, c in known.items() if issubclass(c, base)}
            found = self.plugins.resolve(f"{kind} class", name, known)
        check_namespace(found)
        if not (isinstance(found, type) and issubclass(found, base)):
            raise PerceptraError(f"{name} is no {kind} class: derive it from {base.__name__}.")
        return found


def normalize(kind: str, spec: Any) -> Config:
    """`spec` with both `class_path` and `init_args`. A class's name alone stands for one."""
    spec = {"class_path": spec} if isinstance(spec, str) else spec
    if not check_mapping(kind, spec, ("class_path", "init_args", "dict_kwargs")).get("class_path"):
        raise PerceptraError(f"The {kind} has no class_path: name its class.")
    return {
        **spec,
        "init_args": dict(check_mapping(f"{kind}.init_args", spec.get("init_args") or {})),
    }


@cache
def parameters(cls: type) -> tuple[str, ...]:
    """The names that a class takes, with those that it passes on to its bases."""
    names: list[str] = []
    for owner in (c for c in cls.__mro__[:-1] if "__init__" in vars(c)):
        found = list(get_signature(vars(owner)["__init__"]).parameters.values())[1:]
        names += [p.name for p in found if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        if all(p.kind != p.VAR_KEYWORD for p in found):
            break
    return tuple(dict.fromkeys(names))
