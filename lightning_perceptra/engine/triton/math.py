"""The activation, and matrix products on tensor cores that are as accurate as their operands."""

# Triton has no lists, so tuples grow.
# mypy: disable-error-code=assignment

import triton.language as tl

from lightning_perceptra.engine.triton.rules import jit


@jit
def activated(z: tl.tensor, plan: tl.constexpr) -> tl.tuple:
    """σ(z), and what `gated` needs for σ′(z). A NaN stays one, so that it reaches the loss."""
    if not plan.relu:
        h, slope = plan.activation(z)
        mark = tl.broadcast_to(slope, z.shape)
    elif z.dtype == tl.float32:  # one instruction, which float64 lacks
        h = tl.maximum(z, 0.0, propagate_nan=tl.PropagateNan.ALL)
        mark = h
    else:
        h = tl.where(z <= 0, 0.0, z)
        mark = h
    return h, mark


@jit
def gated(value: tl.tensor, mark: tl.tensor, plan: tl.constexpr) -> tl.tensor:
    """`value` × σ′(z). For a ReLU `mark` has z's sign, and otherwise it is σ′(z)."""
    return tl.where(mark > 0, value, 0.0) if plan.relu else value * mark


@jit
def pieces_of(x: tl.tensor, plan: tl.constexpr) -> tl.tuple:
    """Tiles that tensor cores multiply exactly, and whose sum is exactly x, largest first.

    The 24 bits of a float32 fit in three bfloat16.
    """
    if plan.pieces == 1:
        pieces = (x,)
    else:
        pieces = ()
        for index in tl.static_range(plan.pieces):
            bits = x.to(tl.int32, bitcast=True)
            if index < plan.pieces - 1:
                bits = (bits + 0x8000) & -0x10000
                x -= bits.to(tl.float32, bitcast=True)
            if plan.interpreted:  # which has no arithmetic in bfloat16
                pieces += ((bits & -0x10000).to(tl.float32, bitcast=True),)
            else:
                pieces += ((bits >> 16).to(tl.int16).to(tl.bfloat16, bitcast=True),)
    return pieces


@jit
def product(left: tl.tuple, right: tl.tuple, plan: tl.constexpr) -> tl.tensor:
    """The matrix product of two sums of pieces, less the terms below float32's last bit."""
    real: tl.constexpr = tl.float64 if right[0].dtype == tl.float64 else tl.float32
    total = tl.zeros((left[0].shape[0], right[0].shape[1]), real)
    for order in tl.static_range(plan.pieces - 1, -1, -1):
        for k in tl.static_range(len(left)):
            if k <= order:
                total = tl.dot(left[k], right[order - k], total, plan.products, out_dtype=real)
    return total


@jit
def transposed(pieces: tl.tuple) -> tl.tuple:
    turned = ()
    for k in tl.static_range(len(pieces)):
        turned += (tl.trans(pieces[k]),)
    return turned
