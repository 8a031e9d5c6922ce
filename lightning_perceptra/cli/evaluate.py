"""`perceptra validate`, `test` and `predict`: a saved run on its own data, or on a new file."""

from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from lightning_perceptra.callbacks.run_folder import RunFolder
from lightning_perceptra.callbacks.summary import summarize
from lightning_perceptra.data.base import SampleData
from lightning_perceptra.data.table import Table
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.files import write_new_csv
from lightning_perceptra.io.folders import find_run_directory
from lightning_perceptra.io.inputs import Inputs
from lightning_perceptra.io.presets import Config, read_config
from lightning_perceptra.io.tables import Samples
from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.training.config import RunConfig
from lightning_perceptra.training.runner import Runner

_SPLIT_SETTINGS = ("holdout", "validation", "seed", "n", "resample", "stratify")


def evaluate(
    command: str, config: RunConfig, out: Path, checkpoint: Path, flagged_settings: Set[str]
) -> str:
    """Write the command's table in `out`, and return what to print.

    Args:
        command: validate, test or predict.
        config: The run's config, with the command line's changes.
        out: The output directory.
        checkpoint: The population to evaluate.
        flagged_settings: The names of the data's settings that are on the command line.
    """
    training_data = PopulationModule.load_from_checkpoint(checkpoint).training_data
    inputs, settings = training_data.inputs, config.data["init_args"]
    saved_settings = _read_saved_data_settings([find_run_directory(checkpoint), out])
    # The run's own `x` and `y` may be column numbers, which say nothing about another file.
    requested = {
        name: value
        for name, value in settings.items()
        if name in flagged_settings or value != saved_settings.get(name)
    }
    has_targets, lines = True, []
    if settings.get("path") and settings["path"] != saved_settings.get("path"):
        for name in _SPLIT_SETTINGS:
            if requested.get(name) and saved_settings:
                raise PerceptraError(f"A new file is used whole: drop --data.{name}.")
        columns = requested if inputs.names else settings
        table, has_targets = _read_new_file(command, settings["path"], columns, inputs)
        data = _create_table(command, table, settings)
        target = f" Target: {table.y_name}." if has_targets else ""
        lines.append(f"Read {settings['path']}. Inputs: {', '.join(table.x_names)}.{target}")
    else:
        data = config.build("data")
        scores_table = isinstance(data, Table) and command != "predict" and training_data.summary
        if scores_table and not data.is_training_table(training_data):
            raise PerceptraError(
                f"The table or its split is not the run's any more, so {command} could score "
                "training rows: restore them, or give new rows in a file of their own."
            )
    runner = Runner(replace(config, data=data), RunFolder(out), stage=command)
    outputs, module = runner.run(checkpoint), runner.module
    if not runner.trainer.is_global_zero:
        return ""
    if command == "predict":
        name, results = "predictions.csv", _tabulate_predictions(module, data, outputs, has_targets)
        if inputs.classes:
            lines.append(f"{inputs.describe_classes()} An output's sign gives the class.")
    else:
        status = np.where(module.recorder.stopped, "diverged", "ok")
        name = f"{command}.csv"
        results = module.members().assign(status=status, **module.evaluation)
        lines.append(summarize(results))
    return "\n".join([*lines, f"Wrote {write_new_csv(out / name, results)}"])


def _read_saved_data_settings(directories: Sequence[Path]) -> Config:
    """Return the data's settings in the first config.yaml among `directories`, if there is one."""
    for directory in directories:
        if (directory / "config.yaml").exists():
            return dict(read_config(directory / "config.yaml")["data"].get("init_args", {}))
    return {}


def _read_new_file(
    command: str, path: str, columns: Config, inputs: Inputs
) -> tuple[Samples, bool]:
    """Return the file's rows, and whether they have targets, which `predict` can do without."""
    x, y = columns.get("x"), columns.get("y")
    try:
        return inputs.read_samples(path, x, y), True
    except PerceptraError:
        if command != "predict" or y is not None:
            raise
    points = inputs.read_points(path, x)
    names = _get_input_names(inputs) if x is None else [str(x)]
    return Samples(points, np.zeros(len(points)), tuple(names), ""), False


def _create_table(command: str, samples: Samples, settings: Config) -> Table:
    """Give the rows the run's split if it fits them, so that a copy of its table is recognised."""
    if command != "predict":
        with suppress(PerceptraError):
            split = {name: settings[name] for name in _SPLIT_SETTINGS if name in settings}
            return Table(x=samples.x, y=samples.y, **split)
    return Table(x=samples.x, y=samples.y)


def _get_input_names(inputs: Inputs) -> list[str]:
    return inputs.names or [f"x{index + 1}" for index in range(inputs.dim)]


def _tabulate_predictions(
    module: PopulationModule, data: object, outputs: list[torch.Tensor], has_targets: bool
) -> pd.DataFrame:
    """Return a row per point: its inputs as given, its target, and a column for each member."""
    predictions = pd.DataFrame(torch.cat(outputs, dim=1).cpu().T.numpy()).add_prefix("member_")
    if not isinstance(data, SampleData):
        return predictions
    inputs = module.state.inputs
    ((x, y),) = data.select_samples("predict", module.training_data)
    columns = [pd.DataFrame(x, columns=_get_input_names(inputs))]
    if has_targets:
        columns.append(pd.Series(y, name=inputs.target or "y"))
    return pd.concat([*columns, predictions], axis=1)
