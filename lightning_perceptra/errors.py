"""The error that users see, the checks that raise it, and notices that are said once."""

import difflib
import math
import numbers
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any


class PerceptraError(ValueError):
    """Bad input. The message is one line with the cause and the remedy."""


@cache
def warn_once(text: str) -> None:
    """Print a line on stderr, however many fits of this process have cause to."""
    print(text, file=sys.stderr)


def check_choice(name: str, value: object, choices: Iterable[str]) -> str:
    """Return `value` if it is one of `choices`."""
    options = list(choices)
    if isinstance(value, str) and value in options:
        return value
    close = difflib.get_close_matches(str(value), options, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise PerceptraError(f"Unknown {name} {value!r}: use one of {', '.join(options)}.{hint}")


def check_number(
    name: str, value: object, low: float = -math.inf, high: float = math.inf, ends: str = "[]"
) -> float:
    """Return `value` as a finite float from `low` to `high`; `ends` says which are included."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        above = number >= low if ends[0] == "[" else number > low
        below = number <= high if ends[1] == "]" else number < high
        if math.isfinite(number) and above and below:
            return number
    expected = "a finite number"
    if math.isfinite(high):
        expected = f"a number in {ends[0]}{low:g}, {high:g}{ends[1]}"
    elif math.isfinite(low):
        expected += f" {'≥' if ends[0] == '[' else '>'} {low:g}"
    raise PerceptraError(f"{name} is {value!r}: give {expected}.")


def check_count(name: str, value: object, low: int = 1, high: int = 2**31 - 1) -> int:
    """Return `value` as an int from `low` to `high`. A whole float such as 1e4 counts."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if low <= number <= high and number.is_integer():
            return int(number)
    raise PerceptraError(f"{name} is {value!r}: give a whole number from {low} to {high:,}.")


def check_flag(name: str, value: object) -> bool:
    """Return `value` if it is true or false. The text "false" would otherwise count as true."""
    if value not in (True, False):
        raise PerceptraError(f"{name} is {value!r}: give true or false.")
    return bool(value)


def check_mapping(name: str, value: Any, keys: Iterable[str] | None = None) -> dict[Any, Any]:
    """Return `value` if it is a mapping with none but these `keys`."""
    if not isinstance(value, dict):
        raise PerceptraError(f"{name} is {value!r}: give a mapping of names to values.")
    if keys is not None:
        for key in value:
            check_choice(f"key in {name}", key, keys)
    return value


def check_memory(what: str, size: float, remedy: str, free: float | None = None) -> None:
    """Refuse a job of `size` bytes that `free` bytes, by default this process's, cannot hold."""
    from lightning_perceptra.memory import get_available_memory  # psutil would slow every import

    free = get_available_memory() if free is None else free
    if size > free:
        raise PerceptraError(
            f"{what} would need {size / 2**30:,.1f} GiB and {free / 2**30:,.1f} GiB are free: "
            f"{remedy}."
        )
