"""Signatures of functions and classes, read without evaluating their annotations."""

import inspect
import sys
from collections.abc import Callable


def get_signature(function: Callable[..., object]) -> inspect.Signature:
    """Return the signature of a function or a class.

    Since Python 3.14 an annotation may name something that is undefined at run time, such as an
    import under `TYPE_CHECKING`. Such a name becomes a forward reference instead of a `NameError`.
    """
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    else:
        return inspect.signature(function)
