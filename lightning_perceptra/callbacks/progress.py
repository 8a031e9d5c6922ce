"""A progress bar that counts updates."""

import sys
from typing import Any

from tqdm.auto import tqdm

from lightning_perceptra.configured import Configured
from lightning_perceptra.lightning_api import ProgressBar, Trainer


class UpdateBar(Configured, ProgressBar):
    """Shows the updates made, the time left and the median loss."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bar: Any = None

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._bar = tqdm(
            desc=f"Population of {len(pl_module.population):,}",
            total=pl_module.driver.clock.last,
            initial=trainer.global_step,
            bar_format="{l_bar}{bar}| {n:,}/{total:,} updates, {remaining} left{postfix}",
            disable=not self._enabled,
            miniters=1,
            mininterval=0.2 if sys.stderr.isatty() else 10,
        )

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        bar = self._bar
        shown = {
            k: v for k, v in trainer.callback_metrics.items() if k in ("train_loss", "diverged")
        }
        bar.set_postfix({key: f"{float(v):.3g}" for key, v in shown.items() if v}, refresh=False)
        bar.update(trainer.global_step - bar.n)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self._bar is not None:  # the last loss came after the last chunk
            self.on_train_batch_end(trainer, pl_module)
        self.on_exception()

    def on_exception(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
