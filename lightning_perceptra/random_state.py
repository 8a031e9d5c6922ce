"""Seeding the global random generators for user code, and restoring them afterwards."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

# The generators belong to the process, so fits in several threads must take turns.
_LOCK = threading.RLock()
# PyTorch and NumPy derive the same Mersenne Twister stream from equal seeds.
_NUMPY_SEED_MASK = 0x9E3779B9


@contextmanager
def fork_global_generators(device: torch.device) -> Iterator[Callable[[int], None]]:
    """Restore PyTorch's, NumPy's and Python's global generators when the block exits.

    Args:
        device: If this is a CUDA device, its generator is included.

    Yields:
        A function that seeds all those generators from one 32-bit integer.
    """
    torch_generators = [torch.default_generator]
    if device.type == "cuda":
        torch.cuda.init()
        index = torch.cuda.current_device() if device.index is None else device.index
        torch_generators.append(torch.cuda.default_generators[index])

    def seed_generators(seed: int) -> None:
        for generator in torch_generators:
            generator.manual_seed(seed)
        np.random.seed(seed ^ _NUMPY_SEED_MASK)  # noqa: NPY002
        random.seed(seed)

    with _LOCK:
        torch_states = [generator.get_state() for generator in torch_generators]
        numpy_state = np.random.get_state(legacy=False)  # noqa: NPY002
        python_state = random.getstate()
        try:
            yield seed_generators
        finally:
            for generator, state in zip(torch_generators, torch_states, strict=True):
                generator.set_state(state)
            np.random.set_state(numpy_state)  # noqa: NPY002
            random.setstate(python_state)
