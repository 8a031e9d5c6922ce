"""Shipped configs, and how configs are read, merged and interpolated."""

import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from lightning_perceptra.errors import PerceptraError, check_choice, check_mapping

Config = dict[str, Any]
RUNS = ("lightning_perceptra.configs", "lightning_perceptra.callback_presets")
STUDIES = ("lightning_perceptra.configs.studies",)


def list_presets(packages: tuple[str, ...]) -> dict[str, Path]:
    """The presets in `packages`, by name."""
    paths = (Path(str(entry)) for package in packages for entry in files(package).iterdir())
    return {path.stem: path for path in sorted(paths) if path.suffix == ".yaml"}


def find_config(name: str | Path, packages: tuple[str, ...] = RUNS) -> Path:
    """The file called `name`, or else the preset."""
    if Path(name).is_file():
        return Path(name)
    if Path(name).suffix in (".yaml", ".yml", ".json") or len(Path(name).parts) > 1:
        raise PerceptraError(f"There is no file {name}: check the path, or give a preset's name.")
    presets = list_presets(packages)
    return presets[check_choice("preset", str(name), presets)]


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys, and reads 1e-3 as a number."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise PerceptraError(
                    f"The key {key.value!r} appears twice, again on line {key.start_mark.line + 1}:"
                    " keep one."
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
    list("-+0123456789."),
)


def parse_yaml(text: str | bytes) -> Any:
    """The value of a YAML document."""
    return yaml.load(text, _Loader)


def read_config(path: Path) -> dict[str, Any]:
    """The mapping in a YAML file."""
    try:
        config = parse_yaml(path.read_bytes())
    except yaml.reader.ReaderError as error:
        raise PerceptraError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    except (yaml.YAMLError, PerceptraError) as error:
        raise PerceptraError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(config, dict):
        raise PerceptraError(f"{path} has no settings: write them as `key: value` lines.")
    return config


def whole_floats(value: Any) -> Any:
    """`value` with floats such as 1e4 made ints, which settings of either type accept."""
    if isinstance(value, dict):
        return {key: whole_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [whole_floats(item) for item in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def merge(base: Any, changes: Any) -> Any:
    """A copy of `base` with `changes`. Mappings merge, and anything else replaces."""
    if not isinstance(changes, dict):
        return changes
    old = base if isinstance(base, dict) else {}
    return {key: merge(old.get(key), changes.get(key, old.get(key))) for key in old | changes}


def assign(config: Config, path: list[str], value: Any) -> None:
    for key in path[:-1]:
        config = check_mapping(key, config.setdefault(key, {}))
    config[path[-1]] = merge(None, value)


def interpolate(config: Config) -> Config:
    """`config` with each ${a.b} replaced by its value."""
    if "${" not in str(config):
        return config
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        resolved: Any = OmegaConf.to_container(OmegaConf.create(config), resolve=True)
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise PerceptraError(f"{cause}: give a full path, as in ${{data.init_args.n}}.") from error
    return dict(resolved)
