"""Finding a network's layers among named arrays that were saved elsewhere."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_perceptra.arrays import Array, as_floats
from lightning_perceptra.errors import PerceptraError

REMEDY = "give a chain of Linear layers with one output, or arrays named W, b and a."
_RAW = {"w": "hidden.weight", "b": "hidden.bias", "a": "outer.weight", "c": "outer.bias"}
_RAW |= {"v": "skip.weight"}


class Layer(NamedTuple):
    name: str
    weight: Array
    bias: Array
    biased: bool


def take_scaling(state: dict[str, Any]) -> dict[str, list[float]]:
    """Remove and return the buffers of a `StandardizedLinear`."""
    found = (re.search(r"\binput_(mean|scale)$", str(key)) for key in list(state))
    return {match[1]: state.pop(match.string).tolist() for match in found if match}


def named_as_layers(state: dict[str, Any], turned: bool | None = None) -> dict[str, Any]:
    """`state`, with the arrays of f = c + v·x + Σ a σ(W x + b) renamed to those of Linear layers.

    W may be [m, d] or [d, m]. If it is square, `turned` says whether it is the second.
    """
    keys = {str(key).rpartition(".")[2].lower(): key for key in state}
    shape = np.shape(state[keys["a"]]) if "a" in keys else None
    if shape is None or not (len(shape) == 1 or ("w" in keys and 1 in shape)):
        return state
    raw = {name: as_floats(name, state[keys[name]]) for name in _RAW if name in keys}
    width = raw["a"].size
    if "w" in raw:
        w = raw["w"] if raw["w"].ndim > 1 else raw["w"].reshape(-1, 1)
        if turned is None and w.shape == (width, width) and width > 1 and len(shape) == 1:
            raise PerceptraError(
                "W is square, so it could be [m, d] or [d, m]: give a as [1, m] for the first, or "
                "as [m, 1] for the second."
            )
        turned = shape[0] > 1 if turned is None else turned
        raw["w"] = w.T if len(w) != width or (w.shape[1] == width and turned) else w
    others = {key: value for key, value in state.items() if key not in map(keys.get, raw)}
    shapes = {"a": (1, -1), "v": (1, -1), "b": (-1,), "c": (-1,)}
    return others | {_RAW[n]: a.reshape(shapes.get(n, a.shape)) for n, a in raw.items()}


def state_dict(checkpoint: Mapping[str, Any]) -> Mapping[str, Any]:
    """The checkpoint itself, or its one entry that holds matrices."""

    def holds_matrices(entry: Any) -> bool:
        return isinstance(entry, Mapping) and any(
            getattr(value, "ndim", 0) >= 2 for value in entry.values()
        )

    nested = [key for key, entry in checkpoint.items() if holds_matrices(entry)]
    if "state_dict" in nested:
        nested = ["state_dict"]
    if len(nested) > 1:
        raise PerceptraError(
            f"The checkpoint holds several networks, {nested}: save the one to measure by itself."
        )
    return checkpoint[nested[0]] if nested else checkpoint


def find_layers(state: Mapping[str, Any]) -> list[Layer]:
    """Each matrix with its bias.

    That of `….weight` is `….bias`. Under other names it is the vector of the same rank in the
    order, if there are as many vectors as matrices, and otherwise the vector that follows.
    """
    rest = {str(k): v for k, v in state.items() if isinstance(v, torch.Tensor | np.ndarray)}
    names = list(rest)
    if names == sorted(names):  # some formats sort their keys, which puts layer 10 before layer 2
        names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(12), name))
    matrices = [name for name in names if rest[name].ndim == 2 and not name.endswith("mask")]
    vectors = [name for name in names if rest[name].ndim == 1]
    partners = dict(pairwise([*names, ""]))
    if len(vectors) == len(matrices):
        partners = dict(zip(matrices, vectors, strict=True))
    layers = []
    for name in matrices:
        partner = (
            name.removesuffix("weight") + "bias" if name.endswith("weight") else partners[name]
        )
        weight = rest.pop(name)
        fits = partner in rest and tuple(rest[partner].shape) == (len(weight),)
        layers.append(read_layer(name, weight, rest.pop(partner) if fits else None))
    if rest:
        name, value = next(iter(rest.items()))
        raise PerceptraError(
            f"{name!r} {list(value.shape)} is no Linear layer's weight or bias: {REMEDY}"
        )
    return layers


def read_layer(name: str, weight: Any, bias: Any) -> Layer:
    arrays = []
    for value in (weight, np.zeros(len(weight)) if bias is None else bias):
        tensor = value.detach() if isinstance(value, torch.Tensor) else torch.tensor(value.copy())
        if not tensor.is_floating_point() or tensor.is_meta or not tensor.numel():
            raise PerceptraError(f"Layer {name!r} holds no real floating-point numbers: {REMEDY}")
        arrays.append(tensor.to_dense().to("cpu", torch.float64, copy=True).numpy())
        if not np.isfinite(arrays[-1]).all():
            raise PerceptraError(
                f"Layer {name!r} holds NaN or an infinity: give weights from before it diverged."
            )
    return Layer(name, arrays[0], arrays[1], bias is not None)


def take_skip(layers: list[Layer], expected: bool) -> Layer | None:
    """Remove the skip: the layer of that name, or if one is `expected`, the one of its shape."""
    found = [layer for layer in layers if "skip" in layer.name.lower()]
    wide = [layer for layer in layers if len(layer.weight) > 1]
    if not found and expected and len(layers) == 3 and len(wide) == 1:
        found = [layer for layer in layers if layer.weight.shape == (1, wide[0].weight.shape[1])]
    layers[:] = [layer for layer in layers if not found or layer is not found[-1]]
    return found[-1] if found else None


def chain(layers: list[Layer]) -> list[Layer]:
    """The layers in their own order, or else in the only order that their shapes allow."""
    if len(layers) < 2:
        raise PerceptraError(f"Found {len(layers)} Linear layers, so no hidden one: {REMEDY}")
    shapes = [layer.weight.shape for layer in layers]
    if [rows for rows, _ in shapes] != [*(columns for _, columns in shapes[1:]), 1]:
        rest, layers, size = dict(enumerate(layers)), [], 1
        while rest:
            fitting = [index for index, layer in rest.items() if len(layer.weight) == size]
            # Bare matrices may be meant as x @ W, and could then chain backwards by accident.
            if len(fitting) != 1 or not rest[fitting[0]].name.endswith("weight"):
                raise PerceptraError(
                    f"Layers of shapes {shapes}, as (outputs, inputs), do not chain: {REMEDY}"
                )
            layers.insert(0, rest.pop(fitting[0]))
            size = layers[0].weight.shape[1]
    return layers
