"""The standardisation of input columns."""

import numpy as np

from lightning_perceptra.arrays import Array, as_floats

# The largest range of a column, relative to its magnitude, that rounding errors explain.
_FLOAT64_TOLERANCE = 64 * np.finfo(np.float64).eps
_FLOAT32_TOLERANCE = 8 * float(np.finfo(np.float32).eps)


def standardize(x: Array) -> tuple[Array, Array, Array]:
    """Give each column mean 0 and variance 1.

    A column that is constant up to rounding error is only centred, and has scale 1.

    Args:
        x: The inputs, [n, d] or [n].

    Returns:
        z = (x − mean)/scale, the mean, and the scale.

    Raises:
        PerceptraError: If `x` is empty or holds anything but finite numbers.
    """
    x = np.ascontiguousarray(as_floats("x", x, finite=True))
    columns = x.reshape(len(x), -1).T
    constant = np.reshape([_is_constant(column) for column in columns], x.shape[1:])
    mean = np.where(constant, x[0], x.mean(0))
    peak = np.where(constant, 1, np.abs(x - mean).max(0))  # divided out, so no square overflows
    scale = np.where(constant, 1, peak * ((x - mean) / peak).std(0))
    return (x - mean) / scale, mean, scale


def _is_constant(column: Array) -> bool:
    """Whether the values [n] differ only by rounding errors of the precision that produced them."""
    spread, magnitude = np.ptp(column), np.abs(column).max()
    if spread <= _FLOAT64_TOLERANCE * magnitude:
        return True
    if spread > _FLOAT32_TOLERANCE * magnitude:
        return False
    values = np.unique(column)
    if (values % 1 == 0).all():  # counters and timestamps are exact
        return False
    # A float32 value is either widened exactly, or saved as its shortest decimal text.
    return all(
        value in (float(np.float32(value)), float(str(np.float32(value)))) for value in values
    )
