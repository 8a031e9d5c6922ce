"""How the inner loops of the solvers, of L-BFGS and of measurements are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

from lightning_perceptra.compilation.cache import cached

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(*fastmath: str, allocates: bool = True) -> Callable[[Function], Function]:
    """Compile with Numba, cached and without the GIL, allowing only the named LLVM shortcuts.

    A function that `allocates` nothing counts no references, and can be called only by others.
    """
    options = {"nogil": True, "error_model": "numpy", "fastmath": set(fastmath)}
    # A callee is compiled twice, alone and with its caller, and shortcuts make the two round
    # differently. The process that compiles would call the first, and later ones the second.
    options["forceinline"] = bool(fastmath)
    if not allocates:
        inner = njit(**options, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
        return cast(Callable[[Function], Function], inner)
    decorator = njit(**options)
    return lambda function: cached(decorator(function))
