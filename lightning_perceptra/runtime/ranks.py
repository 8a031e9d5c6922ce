"""What the ranks of a run say to each other.

Every rank holds the whole population and advances members rank, rank + size, ... After each chunk
they exchange those, so that whatever Lightning then saves or broadcasts from rank 0 is right.
"""

import atexit
import io
import os
import pickle
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from textwrap import shorten
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from lightning_perceptra.errors import PerceptraError

T = TypeVar("T")


@contextmanager
def _peers() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "gloo" not in str(error).lower() and not isinstance(error, dist.DistError):
            raise
        raise PerceptraError(
            "Another rank has stopped: run again to resume from the last checkpoint."
        ) from error


class _CpuPickler(pickle.Pickler):
    """Pickles tensors as CPU tensors. Unpickling would otherwise allocate on the sender's GPU."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, torch.Tensor) and not value.is_cpu:
            return value.detach().cpu().__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        return NotImplemented


def _get_nccl_interface() -> str | None:
    """The first network interface of this node that NCCL_SOCKET_IFNAME selects by name."""
    selection = os.environ.get("NCCL_SOCKET_IFNAME", "")
    if not selection or selection.startswith("^"):  # an exclusion names no interface to use
        return None
    is_exact = selection.startswith("=")
    for prefix in selection.removeprefix("=").split(","):
        for _, name in socket.if_nameindex():
            if name == prefix or (not is_exact and name.startswith(prefix)):
                return name
    return None


@lru_cache(maxsize=1)
def _control_group(world: Any) -> Any:
    """The one group, for all fits of a process, in which ranks agree and wait for each other.

    gloo reports a dead peer at once, where NCCL would wait for it. So the time-out can be long
    enough for whatever rank 0 does alone, such as a study's tables.
    """
    # gloo's threads need the GIL to free the last collective's tensors. If Python has begun to
    # shut down by then, the process aborts, and torchrun's other nodes wait for it.
    atexit.register(time.sleep, 0.5)
    # By default gloo listens on the host name's address, which other nodes often cannot reach.
    if dist.get_backend() != "gloo" and (interface := _get_nccl_interface()):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    try:
        return dist.new_group(backend="gloo", timeout=timedelta(days=30))
    except RuntimeError as error:
        raise PerceptraError(
            f"The ranks cannot connect over gloo ({shorten(str(error), 200)}): set "
            "GLOO_SOCKET_IFNAME to a network interface that connects the nodes."
        ) from error


class Ranks:
    """This process among `size`. With a size of one, nothing is sent."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size = rank, size
        self._control = _control_group(dist.group.WORLD) if size > 1 else None

    def own(self, members: int) -> range:
        return range(self.rank, members, self.size)

    def largest(self, *values: float) -> list[float]:
        """Each value's maximum over the ranks."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        with _peers():
            dist.all_reduce(tensor, dist.ReduceOp.MAX, self._control)
        return tensor.tolist()

    def add_up(self, tensor: torch.Tensor) -> None:
        with _peers():
            dist.all_reduce(tensor)

    def gather(self, item: T) -> list[T]:
        """Every rank's `item`. Between ranks, its tensors travel and arrive on the CPU."""
        if self.size == 1:
            return [item]
        buffer, payloads = io.BytesIO(), [b""] * self.size
        _CpuPickler(buffer).dump(item)
        with _peers():
            dist.all_gather_object(payloads, buffer.getvalue(), self._control)
        return [pickle.loads(payload) for payload in payloads]

    def exchange(self, tensors: Iterable[torch.Tensor]) -> None:
        """Give every rank the rows of each tensor [members, ...] that the others own."""
        if self.size > 1:
            for tensor in tensors:
                if not tensor.numel():
                    continue
                mine = tensor[self.rank :: self.size]
                padded = tensor.new_zeros((-(-len(tensor) // self.size), *tensor.shape[1:]))
                padded[: len(mine)] = mine
                shares = [torch.empty_like(padded) for _ in range(self.size)]
                with _peers():
                    dist.all_gather(shares, padded)
                for rank, share in enumerate(shares):
                    rows = tensor[rank :: self.size]
                    rows.copy_(share[: len(rows)])

    def together(self, action: Callable[[], T]) -> list[T]:
        """Every rank's result of `action`. If it refuses on any rank, all raise that error."""
        try:
            outcome: T | PerceptraError = action()
        except PerceptraError as error:
            if self.size == 1:
                raise
            outcome = PerceptraError(str(error))
        outcomes = self.gather(outcome)
        for refusal in (o for o in outcomes if isinstance(o, PerceptraError)):
            raise refusal
        return cast(list[T], outcomes)

    def on_first(self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0 while the others wait, and give its result to all."""
        return cast(T, self.together(lambda: None if self.rank else action())[0])
