"""`perceptra fit`, `validate`, `test` and `predict`: what is settled before Lightning loads."""

import re
import shutil
from itertools import pairwise
from pathlib import Path

from lightning_perceptra.cli.main import large_imports
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.folders import find_run_directory, has_unstratified_split
from lightning_perceptra.io.presets import (
    RUNS,
    find_config,
    list_presets,
    read_config,
    whole_floats,
)

_WHOLE = re.compile(r"\d+\.?\d*e\+?\d{1,2}")
_SOLVED = ("solution.json", "path.csv")
_ASKS_ONLY = re.compile(r"-h$|--(\w+\.)*help|--print_config")


def _expand(arguments: list[str]) -> list[str]:
    """Replace presets by their files. With no model named, start from the run folder's config."""
    words: list[str] = []
    for argument in arguments:
        words += argument.split("=", 1) if re.match(r"--[\w.]+=", argument) else [argument]
    names_model = "--model" in words or "--model.class_path" in words
    expanded = words[:1]
    for flag, word in pairwise(words):
        if flag in ("--config", "-c"):
            word = str(path := find_config(word))
            model = read_config(path).get("model")
            names_model |= "class_path" in model if isinstance(model, dict) else model is not None
        elif flag not in ("--out", "--ckpt_path") and _WHOLE.fullmatch(word):
            word = str(whole_floats(float(word)))
        # A value that starts with a dash is a value only when it is joined to its flag.
        if f"{flag}={word}" in arguments and word.startswith("-"):
            word = f"{expanded.pop()}={word}"
        expanded.append(word)
        if flag in ("--config", "-c"):
            expanded += _get_stored_split_arguments(Path(word))
    if names_model or any(map(_ASKS_ONLY.match, expanded)):
        return expanded
    values = dict(pairwise(words))
    folders = [find_run_directory(Path(values["--ckpt_path"]))] if "--ckpt_path" in values else []
    folders += [Path(values["--out"])] if "--out" in values else []
    for folder in folders:
        if (saved := folder / "config.yaml").is_file():
            return ["--config", str(saved), *_get_stored_split_arguments(saved), *expanded]
    if folders and not any(word in ("--config", "-c") for word in words):
        raise PerceptraError(f"{folders[0]} has no config.yaml: check the path, or add --config.")
    preset_names = ", ".join(list_presets(RUNS[:1]))
    raise PerceptraError(
        f"No model is set: give --config with a file or a preset ({preset_names}), "
        "or --out with a run folder."
    )


def _get_stored_split_arguments(config_path: Path) -> list[str]:
    """Return the arguments with which a run's config.yaml repeats an unstratified split."""
    is_stored = config_path.name == "config.yaml" and config_path.with_name("run.json").exists()
    if is_stored and has_unstratified_split(config_path.parent):
        return ["--data.stratify", "false"]
    return []


def run(command: str, arguments: list[str]) -> None:
    words = [part for argument in arguments for part in argument.split("=", argument[:2] == "--")]
    out = Path(dict(pairwise(words)).get("--out", ""))
    if command != "fit" and "--out" in words and any((out / name).is_file() for name in _SOLVED):
        with large_imports():
            from lightning_perceptra.cli.solved import evaluate

        evaluate(command, arguments)
        return
    expanded, created = _expand(arguments), list[Path]()
    with large_imports():
        from lightning_perceptra.cli.lightning_cli import execute

    try:
        execute(command, expanded, created)
    finally:
        for folder in created:
            if not (folder / "config.yaml").exists():  # it was refused before it began
                shutil.rmtree(folder)
