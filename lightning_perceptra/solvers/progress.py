"""A line on stderr that shows the two bounds closing."""

import sys
import time
from collections.abc import Callable
from typing import Any


class ProgressLine:
    """Gives the function that a solver tells its bounds: the user's own, this line's, or none.

    A terminal's line is rewritten. Elsewhere a new one comes every five seconds.
    """

    def __init__(self, progress: bool | Callable[[float, float], None]) -> None:
        self._progress, self._live = progress, sys.stderr.isatty()
        self._began = time.monotonic()
        self._next, self._shown = self._began + 1, False

    def __enter__(self) -> Callable[[float, float], None] | None:
        return (
            self._progress if callable(self._progress) else self._show if self._progress else None
        )

    def __exit__(self, *_: Any) -> None:
        if self._shown and self._live:
            print(file=sys.stderr)

    def _show(self, lower: float, upper: float) -> None:
        if (now := time.monotonic()) < self._next:
            return
        self._next, self._shown = now + (0.2 if self._live else 5), True
        text = f"{now - self._began:4.0f} s  {lower:.8g} ≤ optimum ≤ {upper:.8g}"
        text += f"  gap {1 - lower / upper:.1e}"
        line, end = (f"\r{text:<70}", "") if self._live else (text, "\n")
        print(line, end=end, file=sys.stderr, flush=True)
