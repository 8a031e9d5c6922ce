"""A member as plain PyTorch modules, and traced code on tensors."""

import torch
from torch import Tensor, nn

from lightning_perceptra.io.inputs import Inputs
from lightning_perceptra.networks.architecture import Architecture
from lightning_perceptra.theory.activations import Activation
from lightning_perceptra.tracing.code import COMMON, Operations

TORCH: Operations = {
    **{name: getattr(torch, name) for name in (*COMMON, "erf")},
    "greater": lambda a, b: (a > b).to(a.dtype),
    "where": lambda condition, a, b: torch.where(condition != 0, a, b),
}


class StandardizedLinear(nn.Linear):
    """The first layer of a member that trained on (x − input_mean)/input_scale."""

    input_mean: Tensor
    input_scale: Tensor

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(((input - self.input_mean) / self.input_scale).to(self.weight.dtype))


class TracedActivation(nn.Module):
    """An activation that `torch.nn` lacks."""

    def __init__(self, activation: Activation) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, z: Tensor) -> Tensor:
        leaves: Operations = {"input": lambda _: z, "constant": z.new_tensor}
        value: Tensor = self.activation.value.run(TORCH | leaves)[0]
        return value

    def extra_repr(self) -> str:
        return self.activation.name


class WithSkip(nn.Module):
    """layers(x) + skip(x)."""

    def __init__(self, layers: nn.Sequential, skip: nn.Linear) -> None:
        super().__init__()
        self.layers, self.skip = layers, skip

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.layers(x) + self.skip(x)
        return output


def as_layer(activation: Activation) -> nn.Module:
    """The stock module for `activation` if there is one."""
    if activation.slope is not None:
        return nn.LeakyReLU(activation.slope) if activation.slope else nn.ReLU()
    stock = {"tanh": nn.Tanh(), "gelu": nn.GELU(), "softplus": nn.Softplus(threshold=40)}
    found = (layer for name, layer in stock.items() if Activation.of(name) == activation)
    return next(found, TracedActivation(activation))


def activation_of(layer: nn.Module) -> Activation | None:
    """The inverse of `as_layer`."""
    if isinstance(layer, TracedActivation):
        return layer.activation
    if isinstance(layer, nn.LeakyReLU):
        return Activation.of(f"leaky_relu({float(layer.negative_slope)})")
    if isinstance(layer, nn.Softplus):
        return Activation.of(f"softplus({float(layer.beta)})")
    stock = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU}
    return next((Activation.of(n) for n, kind in stock.items() if isinstance(layer, kind)), None)


def without_standardization(network: nn.Module) -> nn.Module:
    """`network` itself, in float64 on the CPU, with any standardisation in its weights."""
    network = network.to("cpu", torch.float64)
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, StandardizedLinear):
                plain = nn.Linear(layer.in_features, layer.out_features, device="meta")
                plain.weight = nn.Parameter(layer.weight.detach() / layer.input_scale)
                bias = 0 if layer.bias is None else layer.bias.detach()
                plain.bias = nn.Parameter(bias - plain.weight.detach() @ layer.input_mean)
                setattr(parent, name, plain)
    return network


def as_module(shape: Architecture, flat: Tensor, inputs: Inputs) -> nn.Module:
    """A copy of the network `flat` [size], with just the parameters that its model has."""

    def linear(weight: Tensor, bias: Tensor | None, first: bool) -> nn.Linear:
        kind = StandardizedLinear if first and inputs.mean is not None else nn.Linear
        layer = kind(len(weight), weight.shape[1], bias is not None, device="meta")
        if kind is StandardizedLinear:
            for name in ("mean", "scale"):
                values = flat.new_tensor(getattr(inputs, name), dtype=torch.float64)
                layer.register_buffer(f"input_{name}", values)
        layer.weight = nn.Parameter(weight.T.clone(memory_format=torch.contiguous_format))
        if bias is not None:
            layer.bias = nn.Parameter(bias.clone())
        return layer

    modules: list[nn.Module] = []
    for index, matrix in enumerate(shape.matrices(flat := flat.detach())):
        bias = matrix[-1] if shape.has_bias(index) else None
        modules += [linear(matrix[:-1], bias, index == 0), as_layer(shape.activation)]
    layers = nn.Sequential(*modules[:-1])
    if not shape.skip:
        return layers
    return WithSkip(layers, linear(shape.skip_weights(flat)[:, None], None, True))
