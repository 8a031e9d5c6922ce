"""Numba's compiled code on disk. Whatever cannot be read, verified or written is compiled anew.

Numba's own cache raises on a read-only install, a damaged file or a full disk, and a failed write
can leave its index pointing at old code. Entries are pickles, so none goes to a shared /tmp.
"""

import os
import pickle
import sys
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.files import open_atomic


def cached(function: Any) -> Any:
    """Give the cache to an `njit` function or a `CFunc` that is yet to be compiled."""
    function._cache = _Cache(getattr(function, "__wrapped__", function))
    return function


class _Cache(caching.NullCache):  # type: ignore[misc]
    """A file for each signature and processor, which starts with its checksum."""

    def __init__(self, function: Any) -> None:
        source = Path(function.__code__.co_filename)
        self._key = function.__qualname__, source.read_bytes(), numba.__version__, sys.version
        self._folders = [source.parent / "__pycache__"]
        with suppress(RuntimeError):  # there may be no home
            user = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
            self._folders.append(Path(user, "lightning_perceptra"))
        if numba.config.CACHE_DIR:
            self._folders = [Path(numba.config.CACHE_DIR, "lightning_perceptra")]

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        digest = sha256(repr((self._key, signature, codegen.magic_tuple())).encode()).hexdigest()
        return [folder / f"{digest[:32]}.nbc" for folder in self._folders]

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        for path in self._paths(signature, context.codegen()):
            with suppress(OSError):
                entry = path.read_bytes()
                if entry[:32] == sha256(entry[32:]).digest():
                    return compiler.CompileResult._rebuild(context, *pickle.loads(entry[32:]))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses, which hold in this process only
            return
        code = serialize.dumps(result._reduce())
        for path in self._paths(signature, result.codegen):
            with suppress(PerceptraError, OSError):
                with open_atomic(path) as file:
                    file.write(sha256(code).digest() + code)
                return
