"""Keeping Lightning to what a user can act on."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from lightning_perceptra.lightning_api import FABRIC_NAMESPACE, NAMESPACE

# Advice that does not apply when the engine holds the data and makes the updates.
_ADVICE = (
    "You defined a `validation_step` but have no",
    "Using ModelCheckpoint with manual optimization",
    "The '.*_dataloader' does not have many workers",
    "Total length of `list` across ranks is zero",
    r"It is recommended to use `self.log\('(val|test)_loss'",
    ".*LeafSpec.*is deprecated",
)
# What a Trainer that this package builds would say before a clearer message, or by mistake.
_REMARKS = ("`max_epochs` was not set", "GPU available but not used", "LightningCLI's args")


def ignore_advice() -> None:
    """For any Trainer that runs a population."""
    for text in _ADVICE:
        warnings.filterwarnings("ignore", text)


@contextmanager
def quiet() -> Iterator[None]:
    """For this package's own Trainers, which also go without their banner."""
    logs = [logging.getLogger(name) for name in (NAMESPACE, FABRIC_NAMESPACE)]
    levels = [log.level for log in logs]
    with warnings.catch_warnings():
        ignore_advice()  # here too, as a fit in another thread may put these filters back
        for text in _REMARKS:
            warnings.filterwarnings("ignore", text)
        for log in logs:
            log.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for log, level in zip(logs, levels, strict=True):
                log.setLevel(level)
