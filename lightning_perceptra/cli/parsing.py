"""LightningCLI's parser, with 1e4 as a count and with errors of one line."""

import re
import sys
from typing import NoReturn

import jsonargparse
import yaml

from lightning_perceptra.cli.lightning_classes import LightningArgumentParser
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.presets import whole_floats
from lightning_perceptra.lightning_api import check_namespace

jsonargparse.set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
jsonargparse.ArgumentParser(parser_mode="omegaconf+").parse_string("{}")  # registers its loader
_load = jsonargparse.get_loader("omegaconf+")
jsonargparse.set_loader("omegaconf+", lambda text: whole_floats(_load(text)), (yaml.YAMLError,))

_TYPE_DESCRIPTIONS = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "str": "text",
    "list": "a list",
    "dict": "a mapping such as '{key: value}'",
    "null": "null",
}
_HELP_HINT = ". See `perceptra fit --help`, or --model.help CLASS."


class OneLineParser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise PerceptraError(shorten(message))


def shorten(message: str) -> str:
    """Reduce a jsonargparse error, which lists every type that it tried, to its cause."""
    return _find_cause(" ".join(message.split())).rstrip(".") + _HELP_HINT


def _find_cause(message: str) -> str:
    if _HELP_HINT in message:  # a class's own parser has raised it, and an outer one wrapped it
        return re.split(r"- [\w\[\]]+: ", message.partition(_HELP_HINT)[0])[-1]
    if unknown := re.search(r"Option '([\w.]+)' is not accepted", message):
        if unknown[1] == "class_path":
            return "Beside class_path, settings go under init_args"
        return f"There is no setting {unknown[1]}"
    if failed := re.search(r"class_path '(.+?)': (.*?)(?= Known subclasses| - |$)", message):
        cause = _find_namespace_conflict(failed[1])
        return cause or f"Cannot use the class {failed[1]}: {failed[2][:200]}"
    mismatch = re.search(r"Expected type: (.+?)\. Got value: (.*?)(?= Subtype errors|$)", message)
    if mismatch and "Expected a dot import path" in message:
        return f"There is no class {mismatch[2]}: check the name, or give its import path"
    base = re.search(r"does not correspond to a subclass of (\w+)", message)
    if mismatch and base and (class_path := re.search(r"\w+(?:\.\w+)+", mismatch[2])):
        cause = _find_namespace_conflict(class_path[0])
        return cause or f"{class_path[0]} is not a subclass of {base[1]}"
    keys = re.findall(r'Parser key "([\w.]+)"', message)
    if mismatch and keys:
        type_names = re.sub(r"\[.*?\]+", "", mismatch[1]).split(" | ")
        options = [_TYPE_DESCRIPTIONS[name] for name in type_names if name in _TYPE_DESCRIPTIONS]
        if set(options) - {"null"}:
            return f"{keys[-1]} is {mismatch[2]}: give {', or '.join(options)}"
    return re.sub(r'^Parser key "(model|data)": ', "", message.partition(" Known subclasses")[0])[
        :400
    ]


def _find_namespace_conflict(class_path: str) -> str | None:
    """Describe the conflict, if the class that the parser imported is of the other Lightning."""
    module_name, _, class_name = class_path.rpartition(".")
    try:
        check_namespace(getattr(sys.modules.get(module_name), class_name, None))
    except PerceptraError as error:
        return str(error)
    return None
