"""Hashes of plain data and of files, which are the same in every process."""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np


def hash_data(value: object, convert: Callable[[object], object] = pickle.dumps) -> str:
    """Hash nested dicts, lists, scalars and numeric arrays, as a config holds them.

    The order of a dict's keys is ignored, and a tuple equals a list. The names of stored run
    directories contain this hash, so it must never change for a given value.

    Args:
        value: The data.
        convert: Returns plain data in place of an object of any other type.

    Returns:
        20 hexadecimal digits.
    """
    state = hashlib.sha256()
    for token in _serialize(value, convert):
        state.update(token if isinstance(token, bytes) else token.encode(errors="replace"))
        state.update(b"\0")
    return state.hexdigest()[:20]


def hash_file(path: Path) -> str | None:
    """Return the SHA-256 of a file's contents, or None if `path` is no readable, regular file."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def _serialize(value: object, convert: Callable[[object], object]) -> Iterator[str | bytes]:
    if value is None or isinstance(value, str | bytes | int | float | complex):
        yield repr(value)
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield f"{value.dtype}{value.shape}"
        yield value.tobytes()
    elif isinstance(value, set | frozenset):
        yield from sorted(hash_data(item, convert) for item in value)
    elif isinstance(value, dict):
        yield f"True{len(value)}"
        for pair in sorted(value.items(), key=lambda pair: str(pair[0])):
            yield from _serialize(pair, convert)
    elif isinstance(value, list | tuple):
        yield f"False{len(value)}"
        for item in value:
            yield from _serialize(item, convert)
    else:
        yield from _serialize(convert(value), convert)
