"""The callback that keeps a run on disk."""

import time
from pathlib import Path
from typing import Any

from filelock import FileLock

from lightning_perceptra.configured import Configured
from lightning_perceptra.errors import PerceptraError, check_number
from lightning_perceptra.io.files import write_csv, write_text
from lightning_perceptra.io.folders import is_unused, lock_folder, write_marker
from lightning_perceptra.lightning_api import Callback, Trainer
from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.runtime.ranks import Ranks


class RunFolder(Configured, Callback):
    """Writes run.json, last.ckpt, history.csv and results.csv.

    To resume, pass `ckpt_path=folder.checkpoint` to `Trainer.fit`.

    Args:
        path: The folder.
        save_every: Seconds between checkpoints, and so about the most work that a kill can lose.
        config: Text for config.yaml.
    """

    def __init__(
        self, path: str | Path, save_every: float = 30.0, config: str | None = None
    ) -> None:
        self.path, self.config = Path(path), config
        self.save_every = check_number("save_every", save_every, 0)
        self._lock: FileLock | None = None
        self._unused = is_unused(self.path)  # stock loggers write their files before `setup`

    @property
    def checkpoint(self) -> Path | None:
        """last.ckpt, if it exists."""
        path = self.path / "last.ckpt"
        return path if path.exists() else None

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            self._ranks = Ranks(trainer.global_rank, trainer.world_size)
            self._ranks.on_first(self._take_lock)

    def _take_lock(self) -> None:
        self._lock = lock_folder(self.path, "run", self._unused)

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        def check() -> None:
            last, given = self.checkpoint, trainer.ckpt_path
            resumes = last is not None and given is not None and last.samefile(given)
            if (last or (self.path / "results.csv").exists()) and not resumes:
                raise PerceptraError(
                    f"{self.path} holds a run already: resume from its last.ckpt, or choose "
                    "another folder."
                )
            if not last:  # before a logger writes here and makes the folder look foreign
                write_marker(self.path, "run")

        self._ranks.on_first(check)
        self._saved = time.monotonic()

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._ranks.on_first(lambda: self._describe(trainer, pl_module))

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        # Here, and not at a chunk's end, every callback has finished with the last chunk.
        if self._ranks.largest(time.monotonic() - self._saved)[0] >= self.save_every:
            self.save_run(trainer, pl_module)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.recorder.finish()  # a callback may have changed the weights at the very end
        results = pl_module.results()
        self.save_run(trainer, pl_module)
        self._ranks.on_first(lambda: write_csv(self.path / "results.csv", results))

    def save_run(self, trainer: Trainer, module: PopulationModule) -> None:
        """Save the checkpoint, and then the files that can be rebuilt from it."""
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)

        def write() -> None:
            trainer.strategy.save_checkpoint(checkpoint, self.path / "last.ckpt")
            write_csv(self.path / "history.csv", module.history_table())
            self._describe(trainer, module)

        self._ranks.on_first(write)
        self._saved = time.monotonic()

    def teardown(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if self._lock is not None:
            self._lock.release()
            self._lock = None

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "fit")

    def _describe(self, trainer: Trainer, module: PopulationModule) -> None:
        if self.config is not None:
            write_text(self.path / "config.yaml", self.config)
        classes = module.state.inputs.classes
        write_marker(
            self.path,
            "run",
            updates=module.progress.updates,
            max_steps=module.driver.clock.last,  # type: ignore[union-attr]
            backend=(module.progress.groups or [{}])[0].get("backend"),
            device=trainer.strategy.root_device.type,
            ranks=trainer.world_size,
            data=module.data.describe() | ({"classes": classes} if classes else {}),
            withheld=module.withheld(),
        )
