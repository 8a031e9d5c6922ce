"""What a researcher would write by hand, from the same initial weights and the same batches.

Each baseline takes a workload, its initial networks and a device. It returns a function that trains
all members for `workload.steps` updates, waits for the result, and returns the outer weights
[members, width]. The batches' rows are drawn beforehand, and are not timed. The PyTorch baselines
train the default model only.
"""

import warnings

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer

from lightning_perceptra.engine.batches import batch_row


def _arrays(workload, networks):
    """x, y, the layers' (weight [P, in, out], bias [P, out]), and rows [P, steps, batch]."""
    x, y = (array.astype(workload.precision) for array in workload.data().train)
    layers = [
        (w.swapaxes(1, 2).astype(workload.precision, order="C"), b.astype(workload.precision))
        for w, b in zip(networks.weights, networks.biases, strict=True)
    ]
    steps, positions = np.arange(workload.steps)[:, None], np.arange(workload.batch or 0)
    rows = [
        batch_row(seed, steps, positions, len(y)).astype(np.int32)
        for seed in range(workload.members)
    ]
    return x, y, layers, np.stack(rows)


def _loss(layers, x, y):
    for weight, bias in layers[:-1]:
        x = torch.relu(x @ weight + bias)
    weight, bias = layers[-1]
    return ((x @ weight[:, 0] + bias - y) ** 2).mean() / 2


def _jax_loss(workload):
    import jax
    import jax.numpy as jnp
    import optax

    sigma = {
        "tanh": jnp.tanh,
        "erf": jax.lax.erf,
        "gelu": lambda z: jax.nn.gelu(z, approximate=False),
    }.get(workload.activation) or getattr(jax.nn, workload.activation)
    ell = {
        "squared": optax.l2_loss,
        "huber": optax.huber_loss,
        "hinge": optax.hinge_loss,
        "logistic": lambda f, y: jax.nn.softplus(-y * f),
        "exponential": lambda f, y: jnp.exp(-y * f),
    }[workload.loss]

    def loss(parameters, x, y):
        (*hidden, (a, c)), skip, h = *parameters, x
        for weight, bias in hidden:
            h = sigma(h @ weight + bias)
        output = h @ a[:, 0] + c
        return ell(output + x @ skip if workload.skip else output, y).mean()

    return loss


def _jax(workload, networks, over_members):
    import jax
    import optax

    jax.config.update("jax_enable_x64", workload.precision == "float64")
    jax.config.update("jax_default_matmul_precision", "highest")
    x, y, layers, rows = jax.device_put(_arrays(workload, networks))
    skip = jax.numpy.zeros((len(rows), workload.dim), x.dtype) if workload.skip else None
    layers, gradient = (layers, skip), jax.grad(_jax_loss(workload))
    optimizer = getattr(optax, workload.optimizer)(workload.lr)

    def train(member):
        def update(carry, batch):
            layers, state = carry
            sample = (x[batch], y[batch]) if workload.batch else (x, y)
            steps, state = optimizer.update(gradient(layers, *sample), state)
            return (optax.apply_updates(layers, steps), state), None

        layers, rows = member
        return jax.lax.scan(update, (layers, optimizer.init(layers)), rows)[0][0]

    compiled = jax.jit(lambda members: over_members(jax, train, members)).lower((layers, rows))
    compiled = compiled.compile()
    return lambda: np.asarray(compiled((layers, rows))[0][-1][0][..., 0])


def jax_vmap(workload, networks, device=None):
    """jit + scan + Optax, with vmap over members, on JAX's default device."""
    return _jax(workload, networks, lambda jax, train, members: jax.vmap(train)(members))


def jax_map(workload, networks, device=None):
    """The same with lax.map, which keeps one member in cache."""
    return _jax(workload, networks, lambda jax, train, members: jax.lax.map(train, members))


def _tensors(workload, networks, device):
    x, y, layers, rows = _arrays(workload, networks)
    x, y, rows = (torch.tensor(array, device=device) for array in (x, y, rows))

    def leaves(member=slice(None)):
        return [
            [torch.tensor(array[member], device=device, requires_grad=True) for array in layer]
            for layer in layers
        ]

    def sample(batch):
        return (x[batch], y[batch]) if workload.batch else (x, y)

    return leaves, sample, rows


def _optimizer(workload, layers):
    kind = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[workload.optimizer]
    return kind([p for layer in layers for p in layer], workload.lr, fused=True)


def _descend(workload, layers, losses):
    optimizer = _optimizer(workload, layers)
    for step in range(workload.steps):
        optimizer.zero_grad()
        losses(step).sum().backward()
        optimizer.step()
    return layers[-1][0][..., 0].detach().cpu().numpy()


def torch_func(workload, networks, device="cpu"):
    """torch.func.vmap over stacked members, with one fused optimizer."""
    leaves, sample, rows = _tensors(workload, networks, device)
    losses = torch.func.vmap(lambda layers, batch: _loss(layers, *sample(batch)))

    def run():
        layers = leaves()
        return _descend(workload, layers, lambda step: losses(layers, rows[:, step]))

    return run


def eager(workload, networks, device="cpu"):
    """A PyTorch loop for each member in turn."""
    leaves, sample, rows = _tensors(workload, networks, device)

    def train(member):
        layers = leaves(member)
        return _descend(workload, layers, lambda t: _loss(layers, *sample(rows[member, t])))

    return lambda: np.stack([train(member) for member in range(workload.members)])


def lightning(workload, networks, device="cpu"):
    """An ordinary LightningModule for each member in turn, with logging and checkpoints off."""
    leaves, sample, rows = _tensors(workload, networks, device)

    class Plain(LightningModule):
        def __init__(self, member):
            super().__init__()
            self.layers = leaves(member)

        def training_step(self, batch):
            return _loss(self.layers, *sample(batch))

        def configure_optimizers(self):
            return _optimizer(workload, self.layers)

    def train(member):
        module = Plain(member)
        with warnings.catch_warnings(action="ignore"):
            trainer = Trainer(
                max_steps=workload.steps, accelerator=device, devices=1, barebones=True
            )
            trainer.fit(module, iter(rows[member]))
        return module.layers[-1][0][:, 0].detach().cpu().numpy()

    return lambda: np.stack([train(member) for member in range(workload.members)])


def disagreement(baseline, workload, device="cpu", **fit):
    """How far `baseline` is from us after 10 updates, as a share of the distance moved."""
    short = workload.but(members=2, steps=10)
    start = short.initial_networks()
    ours = short.fit(**fit)[1].networks().weights[-1][:, 0]
    theirs = baseline(short, start, device)()
    return np.linalg.norm(ours - theirs) / np.linalg.norm(ours - start.weights[-1][:, 0])
