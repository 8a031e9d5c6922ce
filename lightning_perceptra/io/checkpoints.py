"""Reading checkpoints without running anything that they name, in every format version."""

import argparse
import datetime
import json
import pathlib
import pickle
import re
import warnings
import zipfile
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.folders import FORMAT_VERSION, check_version, find_run_directory
from lightning_perceptra.io.presets import read_config
from lightning_perceptra.io.splits import SPLITS, Split

# Harmless values that people keep beside their weights. NumPy 1 named its helpers otherwise.
_ARRAY_HELPERS = np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0]
_PLAIN: list[Any] = [
    *(np.ndarray, np.dtype, *(type(np.dtype(code)) for code in "?bhilqBHILQefdU"), *_ARRAY_HELPERS),
    *((helper, f"numpy.core.multiarray.{helper.__name__}") for helper in _ARRAY_HELPERS),  # type: ignore[union-attr]
    *(argparse.Namespace, datetime.timedelta, datetime.datetime, type(pathlib.Path())),
]
_FIRST_MODEL = {"activation": "relu", "loss": "squared", "output_bias": True, "skip": False}
_SAVE = "save the network with torch.save(network.state_dict(), path)"


def read_checkpoint(path: str | Path | BinaryIO) -> dict[str, Any]:
    """The dictionary in a file that `torch.save` wrote, with its tensors on the CPU."""
    on_disk = isinstance(path, str | Path)
    if on_disk and not Path(str(path)).is_file():
        raise PerceptraError(f"There is no file {path}: check the path.")
    try:
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(_PLAIN):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises half a dozen types
        raise PerceptraError(f"{path} {_fault(path, error)}.") from error
    if not isinstance(checkpoint, dict):
        raise PerceptraError(f"{path} holds a {type(checkpoint).__name__}: give a state_dict.")
    if "perceptra" in checkpoint:
        own_section(checkpoint, find_run_directory(Path(str(path))) if on_disk else None)
    return checkpoint


def _fault(path: Any, error: Exception) -> str:
    named = re.search(r"GLOBAL (\S+)", str(error))
    if isinstance(error, pickle.UnpicklingError) and named:
        return f"holds a {named[1]} and not only plain tensors, so it was not loaded: {_SAVE}"
    if isinstance(error, PermissionError):
        return "may not be read: check its permissions"
    if zipfile.is_zipfile(path):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            names = {Path(name).name for name in archive.namelist()}
            if "constants.pkl" in names:
                return f"is a TorchScript program: in the PyTorch that wrote it, {_SAVE}"
            if "data.pkl" not in names:
                return f"is an archive that torch.save did not write: {_SAVE}"
    elif isinstance(path, str | Path):
        with Path(path).open("rb") as file:
            if file.read(2) not in (b"", b"PK", b"\x80\x02"):
                return f"is not a file that torch.save wrote: {_SAVE}"
    return "is truncated or damaged: restore it from a copy"


def own_section(checkpoint: dict[str, Any], folder: Path | None = None) -> dict[str, Any]:
    """What a population adds to Lightning's checkpoint, brought to the current format in place."""
    section = checkpoint.get("perceptra")
    if not isinstance(section, dict):
        raise PerceptraError(
            "The checkpoint does not hold a population: give one that `fit` wrote, or measure "
            "this one with `perceptra audit`."
        )
    version = check_version("The checkpoint", section.get("format_version"))
    if version < 2:
        _migrate_from_1(section, folder)
    if version < 3:
        _migrate_from_2(section, folder)
    section["format_version"] = FORMAT_VERSION
    return section


def migrate_classes(classes: list[Any] | None) -> list[Any] | None:
    """Up to format 2, a Boolean target's classes were text. They are now read as 0 and 1."""
    is_boolean = [str(name).lower() for name in classes or ()] == ["false", "true"]
    return [0.0, 1.0] if is_boolean else classes


def _migrate_from_2(section: dict[str, Any], folder: Path | None) -> None:
    """Format 2 left a table's split to config.yaml, and did not stratify it.

    Without that file the seed is taken for 0. A split is always verified against the samples'
    summary before it is used, so a wrong seed leads to a refusal and not to wrong rows.
    """
    if "loss" not in section:  # it is from before there was a choice of models
        section["settings"] = _FIRST_MODEL | section["settings"]
        section["loss"], section["architecture"]["activation"] = "squared", "relu"
    section["inputs"]["classes"] = migrate_classes(section["inputs"].get("classes"))
    if (summary := section["data"]) is None:
        return
    seed = 0
    if folder is not None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            seed = int(read_config(folder / "config.yaml")["data"]["init_args"]["seed"])
    train_count, val_count, test_count = (int(summary["samples"][name][0]) for name in SPLITS)
    resample = len(summary["samples"]) > len(SPLITS)
    split = Split(train_count, val_count, test_count, seed, stratify=False, resample=resample)
    summary["split"] = asdict(split)


def _migrate_from_1(section: dict[str, Any], folder: Path | None) -> None:
    """Format 1 left the columns' names to run.json, and marked its results by their test_loss."""
    progress, facts = section["progress"], dict[str, Any]()
    scaling, samples = progress.pop("standardized"), progress.pop("data")
    with suppress(OSError, ValueError, KeyError):
        facts = json.loads((folder / "run.json").read_bytes())["data"] if folder else {}
    inputs = {"dim": section["architecture"]["dim"], **(scaling or {})}
    section["inputs"] = inputs | {"names": facts.get("inputs"), "target": facts.get("target")}
    if samples is not None:
        batch = samples.pop("batch_size")
        sampling = "replacement" if batch < samples["train"][0] else None
        settings = {"batch_size": batch, "sampling": sampling}
        samples = {"settings": settings, "samples": samples, "witnesses": [], "version": 1}
    last = section["history"].get(progress["updates"], {})
    progress["measured"] = progress["updates"] if "test_loss" in last else None
    section["data"] = samples
    section["history"] = stack_records(
        {k: {n: v.numpy() for n, v in record.items()} for k, record in section["history"].items()}
    )


def stack_records(records: dict[int, dict[str, Any]]) -> dict[str, tuple[torch.Tensor, ...]]:
    """A history as checkpoints hold it. A tensor for each record would make every save slow."""
    steps = defaultdict(list)
    for step in sorted(records):
        for name in records[step]:
            steps[name].append(step)
    stacks = {name: (own, [records[step][name] for step in own]) for name, own in steps.items()}
    return {
        name: tuple(torch.from_numpy(np.array(part)) for part in stack)
        for name, stack in stacks.items()
    }
