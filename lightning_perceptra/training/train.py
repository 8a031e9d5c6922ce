"""Train from Python in one call."""

import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader, Dataset

from lightning_perceptra.data.table import Table
from lightning_perceptra.errors import PerceptraError, check_count
from lightning_perceptra.lightning_api import Callback, LightningDataModule, check_namespace
from lightning_perceptra.modules.sweeps import column_name
from lightning_perceptra.plugins import Plugins
from lightning_perceptra.runtime.signals import Interrupted
from lightning_perceptra.training.config import RunConfig
from lightning_perceptra.training.run import Run


def train(
    x: Any,
    y: Any = None,
    *,
    steps: int | None = None,
    batch_size: int | None = None,
    holdout: float = 0.0,
    callbacks: Sequence[Callback] = (),
    out: str | Path | None = None,
    logger: Any = False,
    progress: bool = False,
    accelerator: str = "cpu",
    **settings: Any,
) -> Run:
    """Train networks, quietly and with no files.

        run = train(x, y, steps=20_000, seeds=16, grid={"width": [20, 200], "n": [10, 100]})
        run.results.groupby(["width", "n"]).seminorm.median()
        run.plot()

    Ctrl-C keeps the updates made so far, and returns them with a warning.

    Args:
        x: The inputs, [n, d] or [n]; or a DataModule, a DataLoader or a Dataset of (x, y).
        y: The targets, [n].
        steps: Optimizer updates. By default 10,000, unless `max_epochs` is given.
        batch_size: Rows per update. None is the full batch.
        holdout: The share of rows kept for `test_loss`.
        callbacks: Monitors beyond `default_monitors()`, and other callbacks.
        out: A folder for the checkpoint, the tables and the figures. A used one is resumed.
        logger: A Lightning logger, such as `PopulationLogger()`.
        progress: Show a progress bar.
        accelerator: cpu, gpu, or auto for the one that should be faster.
        **settings: Those of `PerceptronModule`, such as width, seeds, optimizer, lr, weight_decay,
            grid and variants, or with a `depth`, those of `SawtoothModule`. Also the data's, such
            as n, validation and standardize, and the Trainer's max_epochs, val_check_interval and
            gradient_clip_val. `grid` and `variants` can change any of them.

    Returns:
        The `Run`, with its `results`, `history`, `networks`, `predict` and `plot`.
    """
    plugins = Plugins()
    settings, data = plugins.name(settings), _data(x, y, batch_size, holdout)
    sweep = {name: settings.pop(name) for name in ("grid", "variants") if name in settings}
    config = RunConfig(
        {"class_path": "PerceptronModule", "init_args": sweep}, data, {}, {}, plugins
    )
    swept = {column_name(key) for point in config.points() for key in point.changes}
    if "depth" in swept or check_count("depth", settings.get("depth", 1)) > 1:
        config.model["class_path"] = "SawtoothModule"
    else:
        settings.pop("depth", None)
    config.trainer.update(callbacks=list(callbacks), logger=logger, enable_progress_bar=progress)
    config.trainer.update(accelerator=accelerator)
    if steps is not None and "max_steps" in {*settings, *swept}:
        raise PerceptraError("steps and max_steps are one setting: keep one.")
    if steps is not None or "max_epochs" not in {*settings, *swept}:
        config.trainer["max_steps"] = check_count(
            "steps", 10_000 if steps is None else steps, low=0
        )
    for name, value in settings.items():
        config = config.changed(config.locate(name), value)
    run = Run(config, None if out is None else Path(out))
    try:
        run.fit()
    except Interrupted as stop:
        if stop.signum != signal.SIGINT:
            raise
        made = [*run.modules.values()][-1].progress.updates
        print(f"Warning: interrupted after {made:,} updates.", file=sys.stderr)
    return run


def _data(x: Any, y: Any, batch_size: int | None, holdout: float) -> Any:
    check_namespace(x)
    if isinstance(x, Dataset) and y is None and not holdout:
        return (
            DataLoader(x, check_count("batch_size", batch_size), shuffle=True) if batch_size else x
        )
    if isinstance(x, LightningDataModule | DataLoader | Dataset):
        if y is not None or batch_size is not None or holdout:
            raise PerceptraError(
                f"A {type(x).__name__} has its own y, batch_size and holdout: drop them."
            )
        return x
    if y is None:
        raise PerceptraError('Give train(x, y), or a DataModule such as train(Table("data.csv")).')
    return Table(x=x, y=y, batch_size=batch_size, holdout=holdout)
