"""Mini-batches as a pure function of the seed and the update number.

The arithmetic has no branches and stays below 2⁶³, so the same source gives the same rows on Python
and Numba integers, and on int64 arrays of NumPy, PyTorch and Triton.
"""

from typing import Any

SAMPLINGS = ("replacement", "shuffle", "sequential")


def scramble(a: Any, b: Any) -> Any:
    """A 32-bit hash of two 32-bit integers, one-to-one in each."""
    x = (((a ^ (a >> 16)) * 0x21F0AAAD + 0x3C6EF372) & 0xFFFFFFFF) ^ b
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
    x = ((x ^ (x >> 15)) * 0x735A2D97) & 0xFFFFFFFF
    return x ^ (x >> 15)


def batch_row(seed: Any, step: Any, position: Any, n: Any) -> Any:
    """With replacement: the row, of `n`, at `position` in the batch after `step` updates."""
    return (scramble(scramble(seed, step), scramble(position, seed)) * n) >> 32


def epoch_batch(step: Any, batch: Any, n: Any) -> Any:
    """The epoch of the batch that follows `step` updates, where in it that starts, and its size."""
    updates = (n + batch - 1) // batch
    start = step % updates * batch
    return step // updates, start, batch - (start + batch - n) * (start + batch > n)


def shuffled_row(seed: Any, epoch: Any, index: Any, n: Any) -> Any:
    """The row, of `n`, at `index` in an epoch's order.

    The rows are cut like a deck of cards. Each round then deals them into about √n piles, cuts
    every pile, and stacks the piles: a Feistel network for any n. Few piles need more rounds.
    """
    key, bits = scramble(seed, epoch), 1
    for power in range(3, 31, 2):
        bits += n >> power > 0
    piles = 1 << bits
    tall = n % piles  # so many piles hold one row more
    index = (index + (key * n >> 32)) % n
    for turn in range(4 + 16 // bits):
        pile = index & (piles - 1)
        height = (n >> bits) + (pile < tall)
        place = (index >> bits) + (scramble(key, turn * piles + pile) * height >> 32)
        index = pile * height + tall * (pile >= tall) + place - height * (place >= height)
    return index
