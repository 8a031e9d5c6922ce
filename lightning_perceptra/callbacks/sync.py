"""Sending a saved run or study to W&B."""

import os
from contextlib import ExitStack
from pathlib import Path

from lightning_perceptra.io.folders import lock_folder, read_marker
from lightning_perceptra.tracking.directories import read_run_directory, read_study_directory
from lightning_perceptra.tracking.runs import Destination, Synced, send_directory


def sync(
    folder: str | Path,
    project: str | None = None,
    entity: str | None = None,
    runs: str | None = None,
    log_model: bool | None = None,
    log_data: bool | None = None,
) -> Synced:
    """Write the W&B run of a run directory or a study directory from its files.

    The directory keeps its W&B id, so a repeated call adds only what the server lacks. An option
    that is None has the value that the directory was last logged with.

    Args:
        folder: The directory.
        project: The W&B project.
        entity: The team or user.
        runs: population, or group or member to also write one run for each.
        log_model: Whether to upload the checkpoints.
        log_data: Whether to upload the settings and figures of private data.

    Returns:
        `ok`, which is False if W&B failed or rejected any upload, and a one-line `message`.

    Raises:
        PerceptraError: The directory cannot be read, or an option is invalid.
    """
    directory = Path(folder)
    is_study = (directory / "study.json").exists()
    marker = read_marker(directory, "study" if is_study else "run")
    options = {"project": project, "entity": entity, "runs": runs}
    name = marker.get("name", directory.resolve().name)
    destination = Destination.of(directory).filled(
        name, options | {"log_model": log_model, "log_data": log_data}, grouped=is_study
    )
    if os.environ.get("WANDB_MODE") == "disabled":
        return Synced(True, "Nothing was sent to W&B, as WANDB_MODE is disabled.")
    with ExitStack() as stack:
        if is_study:
            contents = read_study_directory(directory, marker, destination)
        else:
            stack.callback(lock_folder(directory, "run").release)
            contents = read_run_directory(directory, marker, destination)
        return send_directory(directory, destination, contents)
