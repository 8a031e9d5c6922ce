"""`perceptra solve`, from a file to its folder, and its figure."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_perceptra import Table, solve, standardize
from lightning_perceptra.cli.main import main
from lightning_perceptra.plots.solution import network_figure
from lightning_perceptra.theory.perceptron import Perceptron


def write(x, y, header):
    np.savetxt("data.csv", np.column_stack([x, y]), delimiter=",", header=header, comments="")


def saved_outputs(folder, x):
    state = torch.load(Path(folder, "network.pt"), weights_only=True)
    assert {tensor.dtype for tensor in state.values()} == {torch.float64}
    width, dim = state["0.weight"].shape
    layers = torch.nn.Linear(dim, width), torch.nn.ReLU(), torch.nn.Linear(width, 1)
    network = torch.nn.Sequential(*layers).double()
    network.load_state_dict(state)
    return network(torch.tensor(x).reshape(-1, dim)).detach().numpy()[:, 0]


def test_json_is_one_object_and_the_folder_holds_the_solution(capsys):
    x = np.concatenate([-np.linspace(1, 2, 15), np.linspace(1, 2, 15)])
    write(x, np.abs(x), r"$\time$,size")
    main(["solve", "data.csv", "--weight_decay", "0.02", "--json"])
    output = capsys.readouterr()
    result = json.loads(output.out)
    assert r"Inputs: $\time$" in output.err and "Target: size" in output.err
    assert [result[key] for key in ("n", "dim", "certified", "standardize")] == [30, 1, True, None]
    numbers = [result[key] for key in ("seminorm", "objective", "lower_bound")]
    assert numbers == pytest.approx([1.16, 0.0316, 0.0316])

    folder = Path(result["folder"])
    record = json.loads((folder / "solution.json").read_text())
    assert len(record.pop("dual")) == 30 and record == result
    loss = np.mean((saved_outputs(folder, x) - np.abs(x)) ** 2) / 2
    assert loss == pytest.approx(result["train_loss"])
    assert (folder / "solution.png").stat().st_size > 5000


def test_standardizing_is_announced_and_recorded(capsys):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(12, 2)) * [100, 1] + 7, rng.normal(size=12)
    write(np.column_stack([y, x]), np.arange(12), "y,a,b,unused")
    main(["solve", "data.csv", "--x", "A,b", "--y", "y", "--standardize", "--out", "here"])
    text = capsys.readouterr().out
    assert "Inputs: a, b\nTarget: y" in text and "Standardized" in text and "Certified" in text
    scaling = json.loads(Path("here/solution.json").read_text())["standardize"]
    assert scaling["scale"] == pytest.approx(x.std(axis=0))
    assert saved_outputs("here", x) == pytest.approx(y)


def test_an_unfinished_search_says_so_and_still_interpolates(capsys):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(20, 3)), rng.normal(size=20)
    write(x, y, "a,b,c,y")
    main(["solve", "data.csv", "--time_limit", "0", "--out", "here"])
    text = capsys.readouterr().out
    assert "Not certified" in text and "--time_limit" in text
    assert saved_outputs("here", x) == pytest.approx(y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--weight_decay"),
        (["--weight_decay=-1"], "--weight_decay is -1"),
        (["--time_limit", "nan"], "--time_limit"),
        (["--y", "z"], "Unknown column"),
        (["--weight_decay", "1", "--out", "."], "already in use"),
        (["--weight_decay", "1", "--out", "data.csv"], "already in use"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(arguments, message, capsys):
    write([0, 0, 1], [1, 2, 3], "x,y")
    with pytest.raises(SystemExit, match="2"):
        main(["solve", "data.csv", *arguments])
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def two_networks(dim):
    rng = np.random.default_rng(2)
    w, b, a = rng.normal(size=(9, dim)), rng.normal(size=9), rng.normal(size=9)
    w[0] = 0
    networks = {"trained": Perceptron(w, b, a, 0.5), "constant": Perceptron(0 * w, b, 0 * a, 1.0)}
    return rng.normal(size=(10, dim)), networks


def test_figure_draws_each_function_and_its_slope():
    x, networks = two_networks(1)
    fit, derivative = network_figure(x, np.ones(10), networks, ["x"], "y").axes
    curves = {line.get_label(): line.get_data() for line in fit.lines}
    for (name, network), steps in zip(networks.items(), derivative.lines, strict=True):
        nodes, values = curves[name]
        grid = np.linspace(nodes[0], nodes[-1], 99)
        assert np.interp(grid, nodes, values) == pytest.approx(network(grid))
        assert steps.get_ydata()[:-1] == pytest.approx(np.diff(values) / np.diff(nodes))


def test_figure_draws_kink_lines_where_neurons_switch():
    x, networks = two_networks(2)
    figure = network_figure(x, np.ones(10), networks, ["a", "b"], "y")
    net, segments = networks["trained"], np.array(figure.axes[1].collections[0].get_segments())
    assert len(segments) == 8
    assert np.abs(segments @ net.w.T + net.b).max(axis=1).min(axis=1).max() < 1e-12


def test_a_path_on_the_split_of_fit_and_its_network_on_a_new_file(capsys):
    rng = np.random.default_rng(2)
    table = pd.DataFrame(rng.normal(5, 3, (40, 2)), columns=["a", "b"])
    table["kind"] = np.where((table.a - 5) * (table.b - 5) > 0, "up", "down")
    table.to_csv("data.csv", index=False)
    table[["b", "a"]].to_csv("new.csv", index=False)
    line = "solve data.csv --loss logistic --skip --output_bias false --standardize --holdout 0.25"
    main(f"{line} --validation 0.2 --seed 3 --weight_decay 0.01,0.1 --out path --json".split())
    first, _ = json.loads(capsys.readouterr().out)
    assert pd.read_csv("path/path.csv")["certified"].all() and Path("path/path.png").exists()
    data = Table("data.csv", holdout=0.25, validation=0.2, seed=3, standardize=True)
    best = solve(standardize(data.train.x)[0], data.train.y, 0.01, loss="logistic", skip=True)
    assert first["objective"] == pytest.approx(best.objective, rel=2e-6) and first["n"] == 22

    main(["predict", "--out", first["folder"], "--data.path", "new.csv"])
    written = pd.read_csv(Path(first["folder"], "predictions.csv"))
    losses = np.logaddexp(0, -written["output"] * np.where(table.kind == "up", 1, -1))
    for name, rows in data._rows.items():
        assert losses[rows].mean() == pytest.approx(first[f"{name}_loss"], rel=1e-6)
    capsys.readouterr()
    main(["test", f"--out={first['folder']}", "--data.path", "data.csv"])
    assert f"held out to test on: {first['test_loss']:.6g}"[:-1] in capsys.readouterr().out
    with pytest.raises(SystemExit):
        main(["predict", "--out", "path", "--data.path", "new.csv"])
    assert "folder of one λ" in capsys.readouterr().err


def test_an_automatic_path_starts_with_no_neurons(capsys):
    write(x := np.linspace(-1, 1, 9), np.abs(x), "x,y")
    main(["solve", "data.csv", "--path", "4", "--out", "path"])
    path = pd.read_csv("path/path.csv")
    assert path["seminorm"][0] < 0.01 and 1.99 < path["seminorm"][3] < 2
