"""Auditing networks from elsewhere, and the package's own populations."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from lightning_perceptra.cli.main import main
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.metrics.audit import MEASUREMENTS, audit
from lightning_perceptra.networks.weights import import_network
from lightning_perceptra.solvers.optimum import solve
from lightning_perceptra.theory.perceptron import Perceptron
from lightning_perceptra.theory.sawtooth import sawtooth, sawtooth_network

X = np.r_[-np.linspace(1, 2, 15), np.linspace(1, 2, 15)]
ABSOLUTE = Perceptron([[1], [-1]], [0, 0], [1, 1], 0)


def chain(*sizes, activation=nn.ReLU, bias=True):
    torch.manual_seed(0)
    layers = []
    for index in range(1, len(sizes)):
        layers += [nn.Linear(sizes[index - 1], sizes[index], bias), activation()]
    return nn.Sequential(*layers[:-1])


class Custom(nn.Module):
    """Its layers are registered backwards, and its activation is a function."""

    def __init__(self, activation=torch.relu):
        super().__init__()
        self.out, self.hidden, self.activation = nn.Linear(5, 1), nn.Linear(2, 5), activation
        self.dropout = nn.Dropout()

    def forward(self, x):
        return self.out(self.dropout(self.activation(self.hidden(x)))).squeeze(-1)


def command(capsys, *arguments):
    main(["audit", *map(str, arguments)])
    return capsys.readouterr().out


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "make", [Custom, lambda: chain(2, 4, 1, bias=False), lambda: chain(2, *[9] * 6, 1)]
)
def test_every_way_of_saving_gives_the_same_function(make, dtype):
    module = make().to(dtype)
    state = module.state_dict()
    forms = [
        module,
        state,
        dict(sorted(state.items())),
        {"epoch": 3, "state_dict": {f"model.net.{key}": value for key, value in state.items()}},
        {"model": state, "optimizer": {"state": {}}, "loss": torch.tensor(0.1)},
    ]
    if isinstance(module, nn.Sequential):
        forms.append({f"p{index}": value for index, value in enumerate(state.values())})
        forms.append(dict(sorted(forms[-1].items(), key=lambda item: item[1].ndim)))
    networks = [import_network(form).network for form in forms]
    assert module.training
    assert next(module.parameters()).dtype == dtype
    x = torch.randn(20, 2, dtype=torch.float64)
    for net in networks:
        np.testing.assert_allclose(net(x), module.double().eval()(x).detach().ravel(), atol=1e-12)


def test_anything_else_is_refused():
    normed = nn.Sequential(nn.Linear(1, 3, False), nn.LayerNorm(3), nn.ReLU(), nn.Linear(3, 1))
    state = chain(1, 3, 1).state_dict()
    for weights, message in [
        (chain(1, 3, 1, activation=nn.SiLU), "SiLU"),
        (Custom(nn.functional.silu), "computes more"),
        (Custom(nn.functional.relu6), "computes more"),
        (nn.Sequential(nn.Linear(1, 3), nn.Linear(3, 1)), "computes more"),
        (normed, "computes more"),
        (normed.state_dict(), "no Linear layer's"),
        (chain(1, 3, 1, activation=nn.PReLU).state_dict(), "no Linear layer's"),
        (nn.Conv1d(1, 1, 1).state_dict(), "no Linear layer's"),
        (chain(2, 3, 2), "do not chain"),
        ({"W1": torch.ones(1, 4), "W2": torch.ones(4, 1)}, "do not chain"),
        (state | {"0.weight_mask": torch.ones(3, 3)}, "weight_mask"),
        ({"student": state, "teacher": state}, "several networks"),
        (state | {"0.bias": torch.full([3], torch.nan)}, "NaN"),
        (state | {"0.weight": torch.ones(3, 1, dtype=torch.int8)}, "floating-point"),
        ({}, "0 Linear layers"),
        ([1, 2], "list"),
    ]:
        with pytest.raises(PerceptraError, match=message):
            audit(weights)
    for arguments, message in [
        ({"x": np.ones((3, 2))}, "takes 1 inputs"),
        ({"y": X}, "give x"),
        ({"weight_decay": -1}, "weight_decay"),
        ({"member": 1}, "member"),
    ]:
        with pytest.raises(PerceptraError, match=message):
            audit(state, **arguments)


def test_the_absolute_value_against_its_known_optimum():
    row = audit(ABSOLUTE, X, np.abs(X), 0.02)
    expected = dict.fromkeys(MEASUREMENTS, 2) | {"train_loss": 0, "objective": 0.04, "excess": 0}
    expected |= {"lipschitz_lower_bound": 1, "dead_fraction": 0, "nonconvexity": 0}
    expected |= {"optimality_gap": 0.04 / 0.0316 - 1}
    assert {name: row[name] for name in MEASUREMENTS} == pytest.approx(expected, abs=1e-9)
    assert row["withheld"] == {}


def test_what_does_not_apply_is_withheld():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(9, 3)), rng.normal(size=9)
    norms = {"weight_norm", "path_norm"}
    shallow, fit = norms | {"barron_norm", "seminorm"}, {"train_loss", "objective", "dead_fraction"}
    for row, given in [
        (audit(chain(3, 4, 1)), shallow),
        (audit(chain(1, 4, 1)), shallow | {"lipschitz_lower_bound", "nonconvexity", "pieces"}),
        (
            audit(chain(3, 4, 1), x, y, 1e-3),
            shallow | fit | {"lipschitz_lower_bound", "ball_seminorm", "excess", "optimality_gap"},
        ),
        (audit(chain(3, 4, 4, 1), x, y, 1e-3), norms | fit),
        (audit(Perceptron([[np.inf]], [0], [1], 0)), set()),
    ]:
        assert {name for name in MEASUREMENTS if row[name] is not None} == given
        assert set(row["withheld"]) == set(MEASUREMENTS) - given
    constant = audit(Perceptron([[1]], [-9], [1], 1), X, np.ones(30), 0.1)["withheld"]
    assert {name for name in constant if "constant" in constant[name]} == {
        "excess",
        "optimality_gap",
    }


def test_a_deep_network_is_measured_by_its_function():
    x = np.arange(9) / 8
    row = audit(sawtooth_network(3), x, sawtooth(3, x), 0.1)
    assert (row["pieces"], row["seminorm"], row["lipschitz_lower_bound"]) == (10, 128, 8)
    assert (row["train_loss"], row["weight_norm"], row["nonconvexity"]) == (0, 51, 64)
    assert row["excess"] == pytest.approx(128 / 112 - 1)
    assert set(row["withheld"]) == {"barron_norm", "optimality_gap"}


def test_a_deep_network_whose_units_have_all_died(capsys):
    state = chain(1, 3, 3, 1).state_dict() | {
        "2.weight": torch.zeros(3, 3),
        "2.bias": -torch.ones(3),
    }
    torch.save(state, "net.pt")
    np.savez("data.npz", x=X, y=np.abs(X))
    row = json.loads(command(capsys, "net.pt", "--data", "data.npz", "--json"))
    assert (row["pieces"], row["seminorm"], row["ball_seminorm"], row["excess"]) == (1, 0, 0, None)
    assert row["dead_fraction"] >= 0.5


def test_excess_and_gap_in_the_plane():
    x = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    y = x.prod(axis=1)
    # |x₁ + x₂|/2 − |x₁ − x₂|/2 attains the least seminorm, 2√2; a neuron that is off adds 1.
    net = Perceptron([*x, [1, 0]], [0, 0, 0, 0, -5], [*(y / 2), 1], 0)
    assert audit(net, x, y)["excess"] == pytest.approx(1 / 8**0.5, rel=1e-5)
    assert audit(solve(x, y, 0.01).network, x, y, 0.01)["optimality_gap"] == pytest.approx(
        0, abs=1e-6
    )
    assert "time ran out" in audit(net, x, y, time_limit=0)["withheld"]["excess"]


@pytest.mark.parametrize(("sizes", "data"), [((1, 6, 1), False), ((2, 5, 5, 1), True)])
def test_the_command_saves_what_it_prints(capsys, sizes, data):
    torch.save(chain(*sizes).state_dict(), "net.pt")
    table = np.random.default_rng(1).normal(size=(8, 3))
    np.savetxt("data.csv", table, delimiter=",", header="y,a,b", comments="")
    flags = ["--data", "data.csv", "--y", "y"] if data else []
    printed = json.loads(command(capsys, "net.pt", *flags, "--json"))
    assert printed == audit("net.pt", *((table[:, 1:], table[:, 0]) if data else ()))
    (folder,) = Path("runs").iterdir()
    assert json.loads((folder / "audit.json").read_text()) == printed
    assert (folder / "audit.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_refuses_in_one_line(capsys):
    torch.save(chain(1, 3, 1).state_dict(), "net.pt")
    torch.save(chain(1, 3, 1), "pickled.pt")
    Path("cut.pt").write_bytes(Path("net.pt").read_bytes()[:300])
    for arguments, message in [
        (["cut.pt"], "truncated"),
        (["pickled.pt"], "state_dict"),
        (["missing.pt"], "no file"),
        (["net.pt", "--out", "."], "in use"),
        (["net.pt", "--y", "y"], "--data"),
    ]:
        with pytest.raises(SystemExit, match="2"):
            command(capsys, *arguments)
        (line,) = capsys.readouterr().err.splitlines()
        assert message in line
    assert not Path("runs").exists()


def test_a_population_agrees_with_its_own_results(capsys):
    from pytorch_lightning import Trainer

    from lightning_perceptra.data.table import Table
    from lightning_perceptra.modules.perceptron import PerceptronModule

    variants = {
        "plain": {"optimizer": "adam", "weight_decay": 0.002},
        "decoupled": {"optimizer": "adamw", "weight_decay": 0.02},
        "wild": {"optimizer": "sgd", "lr": 1e6},
    }
    module = PerceptronModule(width=8, seeds=2, variants=variants, backend="batched")
    trainer = Trainer(max_steps=20, accelerator="cpu", barebones=True)
    trainer.fit(module, Table(x=X, y=np.abs(X)))
    trainer.save_checkpoint("last.ckpt")
    np.savez("data.npz", x=X, y=np.abs(X))
    rows, results = audit("last.ckpt", X, np.abs(X)), module.results()
    assert [row["status"] for row in rows] == ["ok"] * 4 + ["diverged"] * 2
    for name in ["seed", "weight_decay", *set(MEASUREMENTS) & set(results)]:
        values = np.array([row[name] for row in rows], dtype=float)
        np.testing.assert_allclose(values, results[name], rtol=1e-5, err_msg=name)
    assert audit("last.ckpt", X, np.abs(X), member=1) == rows[1]
    assert audit("last.ckpt", weight_decay=0.5, member=1)["weight_decay"] == 0.5
    assert command(capsys, "last.ckpt", "--data", "data.npz").count("adamw") == 2
    assert audit(module, X, np.abs(X)) == rows
    with pytest.raises(PerceptraError, match="give the module itself"):
        audit(module.state_dict())


def test_a_network_without_biases_is_held_to_the_optimum_without_them():
    x = np.linspace(1, 2, 10)
    root = torch.tensor([[((np.mean(x * (x + 1)) - 0.01) / np.mean(x * x)) ** 0.5]])
    state = {"0.weight": root, "2.weight": root}
    row = audit(state, x, x + 1, 0.01)  # the best slope through the origin
    assert (row["optimality_gap"], row["excess"]) == pytest.approx((0, 0), abs=1e-6)
    assert audit(state | {"2.bias": torch.zeros(1)}, x, x + 1, 0.01)["optimality_gap"] > 1
    row = audit(state | {"0.bias": torch.zeros(1)}, x, x + 1, 0.01)  # c is free in the limit
    assert row["optimality_gap"] == pytest.approx(
        row["objective"] / solve(x, x + 1, 0.01).objective - 1
    )


def test_penalised_biases_are_in_the_objective_and_in_its_optimum():
    from lightning_perceptra import train

    run = train(X, np.abs(X), steps=9, width=5, weight_decay=0.1, penalize_biases=True)
    row, net = audit(run.module, X, np.abs(X)), run.module.perceptra(0)
    penalty = sum((part**2).sum() for part in (net.w, net.b, net.a)) / 2
    assert row["objective"] == pytest.approx(row["train_loss"] + 0.1 * penalty)
    assert row["objective"] == pytest.approx(run.results["objective"][0])
    least = solve(X, np.abs(X), 0.1, penalize_biases=True).objective
    for found in (row, run.results.iloc[0]):
        assert found["optimality_gap"] == pytest.approx(row["objective"] / least - 1, abs=1e-5)


def test_files_as_people_save_them():
    model = chain(1, 3, 1)
    extras = {"loss": np.float32(0.1), "epoch": np.int64(3), "curve": np.ones(4), "at": Path("a")}
    torch.save({"model": model.state_dict(), **extras}, "numpy.pt")
    torch.save(model.state_dict() | {"loss": np.float64(0.1)}, "flat.pt")
    assert audit("numpy.pt") == audit("flat.pt")
    assert audit("flat.pt", activation="relu", factor=1) == audit(model)
    with zipfile.ZipFile("script.pt", "w") as archive:  # the entries that mark TorchScript
        archive.writestr("script/constants.pkl", b"")
        archive.writestr("script/data.pkl", b"")
    torch.save(model, "pickled.pt")
    np.savez("arrays.npz", w=np.ones(3))
    Path("arrays.pt").write_bytes(Path("arrays.npz").read_bytes())
    Path("text.pt").write_text("version https://git-lfs")
    for weights, cause in [
        ("script.pt", "is a TorchScript program"),
        ("pickled.pt", "holds a torch.nn.modules.container.Sequential"),
        ("arrays.npz", "arrays named W, b and a"),
        ("arrays.pt", "archive that torch.save did not write"),
        ("text.pt", "not a file that torch.save wrote"),
    ]:
        with pytest.raises(PerceptraError, match=cause):
            audit(weights)
