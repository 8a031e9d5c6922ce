"""Array type aliases, and the conversion of users' values to validated float64 arrays."""

import math
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_perceptra.errors import PerceptraError

Array = NDArray[np.float64]
Indices = NDArray[np.int64]

_REAL_TYPES = (Real, Decimal, np.bool_)


def as_points(x: Any, dim: int | None = None) -> Array:
    """Convert an array, list, tensor or DataFrame to float64 points, copying only if necessary.

    Args:
        x: Points [n, dim]. A vector [n] or a scalar holds the values of a single input.
        dim: The required number of columns, or None for any number.

    Returns:
        The points [n, dim].

    Raises:
        PerceptraError: If `x` has another shape, or holds anything but real numbers.
    """
    points = as_floats("x", x)
    if points.ndim < 2 and dim in (None, 1):
        return points.reshape(-1, 1)
    if points.ndim != 2 or dim not in (None, points.shape[1]):
        expected_shape = {None: "[n] or [n, d]", 1: "[n] or [n, 1]"}.get(dim, f"[n, {dim}]")
        raise PerceptraError(
            f"x has shape {points.shape}: give {expected_shape}, with a row for each point."
        )
    return points


def finite_points(x: Any, dim: int | None = None) -> Array:
    """Convert like `as_points`, and also require at least one point and finite values."""
    return as_points(as_floats("x", x, finite=True), dim)


def as_floats(name: str, values: Any, finite: bool = False) -> Array:
    """Convert real numbers to float64, and Booleans to 1 and 0.

    Args:
        name: The name of `values` in error messages.
        values: An array, list, tensor, Series or DataFrame. Masked entries become NaN.
        finite: Whether to require at least one value, and no NaN or infinity.

    Returns:
        An array of the same shape, which may share memory with `values`.

    Raises:
        PerceptraError: If `values` is ragged, has a value that is not real, or violates `finite`.
    """
    if type(values) is np.ndarray and values.dtype == np.float64 and not finite:
        return values
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    if np.ma.isMaskedArray(values):
        values = np.where(np.ma.getmaskarray(values), np.nan, values)
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise PerceptraError(
            f"{name} is not a table of numbers: give rows of one length."
        ) from error
    if array.dtype.kind not in "biufO":
        raise PerceptraError(f"{name} has the type {array.dtype.name}: give real numbers.")
    if finite and not array.size:
        raise PerceptraError(f"{name} has shape {array.shape}: give a row for each sample.")
    if array.dtype.kind == "O":
        is_valid = np.vectorize(_is_finite_real, otypes=[bool])(array)
    else:
        is_valid = np.isfinite(array) if finite else np.True_
    if not is_valid.all():
        index = tuple(np.argwhere(~is_valid)[0])
        location = name
        if array.ndim >= 1:
            location += f", row {index[0] + 1}"
        if array.ndim >= 2:
            column_labels = getattr(values, "columns", range(1, array.shape[1] + 1))
            location += f", column {column_labels[index[1]]!r}"
        raise make_cell_error(location, str(array[index]))
    return array.astype(np.float64, copy=False)


def _is_finite_real(value: Any) -> bool:
    return isinstance(value, _REAL_TYPES) and math.isfinite(value)


def make_cell_error(location: str, cell: str) -> PerceptraError:
    """Return the error for a `cell` that is not a finite number, prefixed with its `location`."""
    cause = f"holds {cell.strip()[:40]!r}, not a finite number" if cell.strip() else "is empty"
    return PerceptraError(
        f"{location} {cause}: correct it, delete the row, or choose other columns as x and y."
    )
