"""Holding signals back until a chunk's end, where the population is whole and the ranks agree.

Handlers belong to the process, and so does this file's state: fits in other threads see it too.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning_perceptra.runtime.ranks import Ranks

_STOPS = (signal.SIGINT, signal.SIGTERM)
# Those whose handlers are apt to save a checkpoint, as Lightning's does for a SLURM requeue.
_NAMES = ("SIGUSR1", "SIGUSR2", "SIGHUP", "SIGQUIT", "SIGALRM", "SIGXCPU")
_HELD = (*_STOPS, *(getattr(signal, name) for name in _NAMES if hasattr(signal, name)))

_handlers: dict[int, Any] = {}  # those that `_note` stands in for
_received: set[int] = set()


class Interrupted(SystemExit):
    """Raised on every rank at the same update, after SIGTERM or SIGINT reached any of them."""

    def __init__(self, signum: int) -> None:
        super().__init__(128 + signum)
        self.signum = signum


def _note(signum: int, _: Any) -> None:
    if signum == signal.SIGINT and signum in _received:  # a second Ctrl-C does not wait
        raise KeyboardInterrupt
    _received.add(signum)


def _is_main() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def held() -> Iterator[None]:
    """Hold signals until `deliver`. A stop that is left at the end raises `Interrupted`."""
    if _handlers or not _is_main():
        yield
        return
    _received.clear()
    _handlers.update({signum: signal.getsignal(signum) for signum in _STOPS})
    renew()
    try:
        yield
        if signum := deliver(Ranks()):
            raise Interrupted(signum)
    except Interrupted as stop:  # all is saved, so a handler of the user's own can have its turn
        handler = _handlers.get(stop.signum)
        if callable(handler) and handler is not signal.default_int_handler:
            handler(stop.signum, None)
        raise
    finally:
        for signum, handler in _handlers.items():
            if handler is not None and (signum in _STOPS or signal.getsignal(signum) is _note):
                signal.signal(signum, handler)
        _handlers.clear()
        _received.clear()


def renew() -> None:
    """Stand in for the handlers that have been set since, as Lightning sets its own."""
    if _handlers and _is_main():
        for signum in _HELD:
            handler = signal.getsignal(signum)
            if handler is not _note and (callable(handler) or signum in _STOPS):
                if signum not in _STOPS:
                    _handlers[signum] = handler
                signal.signal(signum, _note)


def request_stop() -> None:
    """Stop the fits in other threads, as SIGTERM would."""
    _received.add(signal.SIGTERM)


def deliver(ranks: Ranks, interrupt: bool = False) -> int:
    """Call the handlers of what any rank has received, and return the signal to stop for, or 0."""
    own = _received | ({signal.SIGINT} if interrupt else set())
    flags = ranks.largest(*(signum in own for signum in _HELD))
    arrived = [signum for signum, flag in zip(_HELD, flags, strict=True) if flag]
    if _is_main():
        for signum in arrived:
            if signum not in _STOPS:  # a stop stays, for the study around this fit
                _received.discard(signum)
                if callable(handler := _handlers.get(signum)):
                    handler(signum, None)
    return next((int(signum) for signum in arrived if signum in _STOPS), 0)
