"""Users' rules, optimizers, initialisers, targets and metrics."""

import numpy as np
import pytest
import torch
from reference import fit, population

import lightning_perceptra as lp

DATA = lp.RadialBump(dim=3, n=40)


def by_hand(network, steps, update):
    x, y = map(torch.tensor, DATA.train)

    def closure():
        network.zero_grad()
        loss = ((network(x)[:, 0] - y) ** 2).mean() / 2
        loss = loss + 0.01 * sum((layer.weight**2).sum() for layer in network[::2]) / 2
        loss.backward()
        return loss

    for _ in range(steps):
        update(closure)
    return network(x)[:, 0].detach()


def start(**settings):
    return fit(population(width=20, **settings), DATA, 0).member(0)


def trained(steps, **settings):
    return fit(population(width=20, weight_decay=0.01, **settings), DATA, steps)(DATA.train.x)


def lion(g, m, lr, beta1=0.8, slow=0.99):
    return lr * lp.sign(beta1 * m + (1 - beta1) * g), slow * m + (1 - slow) * g


@pytest.mark.parametrize("backend", ["fused", "batched"])
def test_lion_with_a_swept_option(backend):
    outputs = trained(
        15, optimizer=lion, lr=0.01, grid={"options.slow": [0.5, 0.9]}, backend=backend
    )
    for member, slow in enumerate([0.5, 0.9]):
        network, moments = start(), {}

        def update(closure, network=network, moments=moments, slow=slow):
            closure()
            for p in network.parameters():
                m = moments.get(p, 0)
                p.data -= 0.01 * torch.sign(0.8 * m + 0.2 * p.grad)
                moments[p] = slow * m + (1 - slow) * p.grad

        torch.testing.assert_close(outputs[member], by_hand(network, 15, update))


@pytest.mark.parametrize("backend", ["fused", "batched"])
def test_every_operation_of_a_rule(backend):
    def formula(ops, p, g, old, older, t):
        size = ops.minimum(abs(g), 0.01 + 0 * g) ** 0.75 + ops.maximum(p, 0 * p) ** 2 / 100
        flips = ops.where(g * older < 0, 0.5 + 0 * g, (1 + p * p) ** -1.5)
        gates = 1.0 * (p >= 0.1) + 1.0 * (g != 0) - 0.5 * (p <= -0.1) + 1.0 * (old == 0)
        return -0.1 * ops.sign(-g) * size * flips * gates / t**0.3 * 2 ** (-1 / t), g, old

    def rule(p, g, old, older, t):
        return formula(lp, p, g, old, older, t)

    network, states, count = start(), {}, iter(range(1, 99))

    def update(closure):
        closure()
        t = next(count)
        for p in network.parameters():
            before = states.get(p, (0 * p.data, 0 * p.data))
            step, *states[p] = formula(torch, p.data, p.grad.clone(), *before, t)
            p.data -= step

    torch.testing.assert_close(
        trained(6, optimizer=rule, backend=backend)[0], by_hand(network, 6, update)
    )


def test_an_edited_rule_never_runs_old_code():
    for factor in (0.01, 0.02):

        def rule(g):
            return factor * g  # noqa: B023

        torch.testing.assert_close(
            trained(5, optimizer=rule), trained(5, optimizer="sgd", lr=factor)
        )


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (lambda g, lr: lr * g if g > 0 else 0, "`if`"),
        (lambda g, lr: lr * np.tanh(g), "cannot be compiled"),
        (lambda g, lr: lr * torch.sign(g), "cannot be compiled"),
        (lambda g, learning_rate: learning_rate * g, "the step, learning_rate"),
        (lambda g: g**0.3, "power"),
        (lambda g: None, "not a number"),
    ],
)
def test_a_rule_that_cannot_be_compiled(rule, cause):
    with pytest.raises(lp.PerceptraError, match=cause):
        trained(1, optimizer=rule)


def test_lbfgs_makes_one_iteration_per_update():
    network = start()
    optimizer = torch.optim.LBFGS(
        network.parameters(),
        max_iter=8,
        max_eval=999,
        history_size=10,
        line_search_fn="strong_wolfe",
    )
    torch.testing.assert_close(
        trained(8, optimizer="lbfgs")[0], by_hand(network, 1, optimizer.step)
    )


def test_options_reach_a_torch_optimizer():
    network = start()
    optimizer = torch.optim.SGD(network.parameters(), 0.02, momentum=0.7, nesterov=True)
    outputs = trained(
        9, optimizer=torch.optim.SGD, lr=0.02, momentum=0.7, options={"nesterov": True}
    )
    torch.testing.assert_close(outputs[0], by_hand(network, 9, optimizer.step))


def test_a_target_a_distribution_an_initialiser_and_a_metric():
    def constant(sizes):
        return [(np.ones((sizes[1], sizes[0])), np.zeros(sizes[1])), (np.ones((1, 4)), np.zeros(1))]

    def largest_output(net, x):
        return net(x).max()

    data = lp.FunctionData(lambda x: x.sum(1), dim=2, n=5, inputs=lambda n: np.full((n, 2), 3.0))
    module = fit(
        population(width=4, init=constant, gain=0.5),
        data,
        1,
        callbacks=[lp.FunctionMonitor(largest_output)],
    )
    assert data.train.y.tolist() == [6] * 5
    assert module.history_table()["largest_output"][0] == 4 * 0.5 * 3
    assert "largest_output" in module.results()


def test_own_functions_of_the_wrong_shape_are_refused():
    with pytest.raises(lp.PerceptraError, match="shapes"):
        fit(population(init=lambda rng: [rng.normal(size=3)]), DATA, 1)
    with pytest.raises(lp.PerceptraError, match="returned shape"):
        fit(population(), lp.FunctionData(np.sin, dim=2), 1)
    with pytest.raises(lp.PerceptraError, match="one number"):
        fit(population(), DATA, 1, callbacks=[lp.FunctionMonitor(lambda net: net.a)])
    with pytest.raises(lp.PerceptraError, match="column already"):
        fit(population(), DATA, 1, callbacks=[lp.FunctionMonitor(lambda net: 0, name="seed")])
    with pytest.raises(lp.PerceptraError, match="column already"):
        fit(population(), DATA, 1, callbacks=[lp.FunctionMonitor(lambda net: 0, name="seminorm")])


@pytest.mark.parametrize(
    "settings", [{"optimizer": "adamw"}, {"loss": "huber"}, {"freeze": "hidden"}]
)
def test_the_optimality_gap_is_withheld_from_another_problem(settings):
    assert "optimality_gap" in fit(population(weight_decay=0.01), lp.Convex1D(), 1).results()
    results = fit(population(weight_decay=0.01, **settings), lp.Convex1D(), 1).results()
    assert "optimality_gap" not in results


def test_an_initializer_that_uses_global_generators_is_seeded_by_its_member():
    def draw_globally(sizes):
        hidden = torch.randn(sizes[1], sizes[0]), np.random.standard_normal(sizes[1])  # noqa: NPY002
        return [hidden, (torch.randn(1, sizes[1]), np.zeros(1))]

    state = torch.get_rng_state()
    both, alone = (
        lp.train(lp.Convex1D(), steps=0, width=3, init=draw_globally, seeds=seeds).module.weights
        for seeds in ([0, 1], [1])
    )
    assert torch.equal(both[1], alone[0]) and not torch.equal(both[0], both[1])
    assert torch.equal(state, torch.get_rng_state())
