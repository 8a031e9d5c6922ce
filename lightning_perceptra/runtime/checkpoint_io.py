"""Checkpoints that a kill cannot corrupt, and that run no code when loaded."""

from typing import Any

import torch

from lightning_perceptra.io.checkpoints import own_section, read_checkpoint
from lightning_perceptra.io.files import open_atomic
from lightning_perceptra.lightning_api import TorchCheckpointIO


def plain(value: Any) -> Any:
    """`value` with text in place of whatever a checkpoint could not be loaded with."""
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    simple = type(value) in (str, int, float, bool, type(None), torch.dtype)
    return value if simple else repr(value)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes beside the target and renames; Lightning stages in a folder that may be on another
    file system. URLs are left to Lightning.
    """

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        with open_atomic(path) as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # how torch reports a write that failed
                cause = error.__context__
                raise cause if isinstance(cause, OSError) else error from None

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: Any = None) -> Any:
        if "://" in str(path):
            return super().load_checkpoint(path, weights_only=True)
        own_section(checkpoint := read_checkpoint(path))
        return checkpoint
