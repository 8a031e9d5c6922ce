"""Quantiles of a population in which some members have diverged."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from lightning_perceptra.arrays import Array


def quantiles(
    values: Array, diverged: ArrayLike, levels: Sequence[float], worst: ArrayLike = np.inf
) -> Array:
    """Compute quantiles along the last axis, which is that of the members.

    A diverged member counts as the worst value, so that it cannot improve a summary by leaving it.
    Any other NaN is a value that does not apply, and is left out.

    Args:
        values: [..., members].
        diverged: Broadcasts to `values`.
        levels: Between 0 and 1.
        worst: +∞ or −∞; or one of them for each index of the first axis.

    Returns:
        The quantiles, [levels, ...].
    """
    worst = np.reshape(worst, (-1, *[1] * (np.ndim(values) - 1)))
    ordered = np.sort(np.where(diverged, worst, values), axis=-1)  # NaN sorts last
    last = np.maximum((~np.isnan(ordered)).sum(-1, keepdims=True) - 1, 0)
    position = last * np.asarray(levels)
    low, high = (
        np.take_along_axis(ordered, bound(position).astype(int), -1)
        for bound in (np.floor, np.ceil)
    )
    with np.errstate(invalid="ignore"):
        between = low + (high - low) * (position % 1)
    between = np.where(np.isinf(low), low, np.where(np.isinf(high), high, between))
    return np.moveaxis(between, -1, 0)
