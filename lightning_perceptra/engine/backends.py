"""Which back end trains a problem, and whether a GPU can."""

import os
import warnings
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from textwrap import shorten
from typing import Protocol

import torch

from lightning_perceptra.engine.batched.backend import Batched, Split
from lightning_perceptra.engine.batched.graphs import Graphs
from lightning_perceptra.engine.problem import Backend, FirstUpdate, Problem
from lightning_perceptra.errors import PerceptraError, warn_once

BACKENDS = ("auto", "fused", "batched", "graphs", "triton")
_TRITON_WORK = 2**25  # parameters × batch, above which the general kernel gives way to cuBLAS


class RankGroup(Protocol):
    """The processes of a distributed fit, of which this one is `rank`."""

    rank: int

    def gather(self, item: str | None) -> list[str | None]:
        """Every rank's `item`."""


def is_cuda_visible() -> bool:
    """Whether a CUDA card is present. This does not start CUDA."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    with warnings.catch_warnings(action="ignore"):
        return bool(torch.cuda.device_count() or any(Path("/dev").glob("nvidia[0-9]*")))


@cache
def probe_cuda_device(index: int = 0) -> tuple[bool, str | None]:
    """Whether a CUDA card is present, and why PyTorch cannot drive it: None if it can.

    This computes on the card, so it starts CUDA in the process.
    """
    if not is_cuda_visible():
        return False, "no CUDA card is visible"
    with warnings.catch_warnings(action="ignore"):  # the error says the same in fewer lines
        try:
            torch.ones(1, device=f"cuda:{index}").item()
        except Exception as error:
            return True, f"PyTorch cannot drive the card ({shorten(str(error), 200)})"
    return True, None


def choose_backend(
    problem: Problem,
    name: str = "auto",
    threads: int = 1,
    split: Split | None = None,
    first_updates: Iterable[FirstUpdate] = (),
    ranks: RankGroup | None = None,
) -> Backend:
    """Build the back end called `name`. For "auto", the problem's size and device decide.

    Args:
        problem: What the members share.
        name: One of `BACKENDS`.
        threads: The fused back end's thread count.
        split: This rank's share of every batch, if the ranks split the batches.
        first_updates: One for each rule. Triton compiles the rule's kernel, and compares its result
            with PyTorch's. If either fails, "auto" falls back to graphs with a line on stderr.
        ranks: The ranks that make this call together. If Triton fails on one, none uses it.

    Returns:
        The back end.

    Raises:
        PerceptraError: If a back end other than "auto" cannot train the problem.
    """
    if name == "batched" or (name == "auto" and split):
        return Batched(problem, split)
    on_cpu = name == "fused" or (name == "auto" and problem.device.type == "cpu")
    if split or problem.device.type != ("cpu" if on_cpu else "cuda"):
        device = "the CPU" if on_cpu else "a CUDA GPU"
        raise PerceptraError(
            f"The {name} back end needs {device} and at least one member per rank: use "
            "backend: auto."
        )
    if on_cpu:
        from lightning_perceptra.engine.fused.backend import Fused

        return Fused(problem, threads)
    if name == "graphs" or (name == "auto" and problem.clip):
        return Graphs(problem)

    backend, local_error, failure = None, None, None
    try:
        backend = _build_triton(problem, name == "triton", first_updates)
    except Exception as error:  # the compiler and the driver raise many types
        local_error, failure = error, shorten(str(error), 200) or type(error).__name__
    if ranks is not None:
        failure = next(filter(None, ranks.gather(failure)), None)
    if failure is None:
        return backend or Graphs(problem)
    cause = f"The triton back end cannot run ({failure})"
    if name == "triton":
        raise PerceptraError(f"{cause}: use backend: auto.") from local_error
    if ranks is None or ranks.rank == 0:
        warn_once(f"Warning: {cause}, so the graphs back end is used.")
    return Graphs(problem)


def _build_triton(
    problem: Problem, is_requested: bool, first_updates: Iterable[FirstUpdate]
) -> Backend | None:
    """The verified Triton back end, or None if it is not requested and graphs is faster."""
    from lightning_perceptra.engine.triton.backend import Triton
    from lightning_perceptra.engine.triton.verification import verify_kernel

    if torch.version.hip or torch.cuda.get_device_capability(problem.device) < (8, 0):
        raise RuntimeError("it needs an NVIDIA GPU of compute capability 8.0 or later")
    backend = Triton(problem)
    work = problem.architecture.size * max(problem.batch, 64)
    if not is_requested and work > _TRITON_WORK and backend.tiles.layered:
        return None
    for first_update in first_updates:
        verify_kernel(backend, *first_update)
    return backend
