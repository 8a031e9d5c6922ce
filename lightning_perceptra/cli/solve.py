"""`perceptra solve`: the best network of any width for a table, at one λ or along a path."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lightning_perceptra.cli.main import Parser
from lightning_perceptra.cli.model import add_model_options, model_options
from lightning_perceptra.errors import PerceptraError, check_count, check_number
from lightning_perceptra.io.data_summary import DataFingerprint, Sample
from lightning_perceptra.io.files import (
    check_unused,
    create_run_directory,
    to_json,
    write_csv,
    write_text,
)
from lightning_perceptra.io.inputs import Inputs, two_classes
from lightning_perceptra.io.scaling import standardize
from lightning_perceptra.io.splits import Split
from lightning_perceptra.io.table_numbers import is_number, to_number
from lightning_perceptra.io.tables import Samples, read_table
from lightning_perceptra.io.training_data import TrainingData
from lightning_perceptra.solvers.family import HypothesisClass
from lightning_perceptra.solvers.optimum import TIME_LIMIT, max_weight_decay, regularization_path
from lightning_perceptra.solvers.solution import TOLERANCE, Solution

MAX_ACTIVATIONS = 10**9  # rows times neurons, up to which the saved network is run on the table
_SHOWN = ("seminorm", "train_loss", "max_error", "objective", "lower_bound", "width")
_SCORES = ("error_rate", "val_loss", "val_error_rate", "test_loss", "test_error_rate")


def _parser(command: str) -> Parser:
    parser = Parser(command)
    add = parser.add_argument
    add("file", metavar="FILE", help="delimited text, .xlsx or .npz")
    add("--x", metavar="COLS", help="input columns, with commas between (default: all others)")
    add("--y", metavar="COL", help="target column (default: the last)")
    add(
        "--weight_decay",
        metavar="λ",
        help="default: 0, to fit exactly; with commas between, a path",
    )
    add(
        "--path",
        metavar="N",
        type=int,
        help="a path of N values of λ, from λ_max to a 1,000th of it",
    )
    add_model_options(parser)
    add("--standardize", action="store_true", help="scale each input to mean 0 and variance 1")
    add("--holdout", metavar="SHARE", type=float, default=0.0, help="of the rows, for test_loss")
    add("--validation", metavar="SHARE", type=float, default=0.0, help="of the rows, for val_loss")
    add("--seed", metavar="N", type=int, default=0, help="chooses those rows, as --data.seed does")
    add(
        "--time_limit",
        metavar="S",
        type=float,
        default=TIME_LIMIT,
        help="seconds for each λ, after which the best so far is kept (default: %(default)g)",
    )
    add("--threads", metavar="N", type=int, help="default: one for each core")
    add("--out", metavar="DIR", type=Path, help="a new folder (default: one under runs/)")
    add("--json", action="store_true", help="print one JSON object, or for a path a list")
    return parser


def run(command: str, arguments: list[str]) -> None:
    """Read the table, solve, save the results in a new folder, and print them."""
    options = _parser(command).parse_args(arguments)
    decays, family = _decays(options), HypothesisClass.of(**(model := model_options(options)))
    check_count("--seed", options.seed, 0)
    check_number("--time_limit", options.time_limit, 0)
    table = read_table(options.file, options.x, options.y, labels=family.loss.classifies)
    split = {name: getattr(options, name) for name in ("holdout", "validation", "seed")}
    row_split = Split.from_fractions(len(table.y), **split)
    rows = row_split.select_rows(table.y)
    if options.out:
        _claim(options.out)
    inputs = Inputs(table.x.shape[1], list(table.x_names), table.y_name)
    lines = [f"Inputs: {', '.join(table.x_names)}", f"Target: {table.y_name}"]
    lines.append(f"Rows: {row_split.train_count:,}")
    if row_split.has_held_out_rows:
        lines[-1] += f", and {len(table.y) - row_split.train_count:,} held out"
    if family.loss.classifies:
        inputs = replace(inputs, classes=two_classes(table.y))
        lines.append(inputs.describe_classes())
    if options.standardize:
        _, mean, scale = standardize(table.x[rows["train"]])
        inputs = replace(inputs, mean=mean.tolist(), scale=scale.tolist())
        lines.append("Standardized: the norms are those of a network of (x − mean)/scale.")
    print(*lines, sep="\n", file=sys.stderr if options.json else sys.stdout, flush=True)

    x, y = inputs(table.x), inputs.targets(table.y)
    train = replace(table, x=table.x[rows["train"]], y=y[rows["train"]])
    if options.path:
        if not (top := max_weight_decay(x[rows["train"]], train.y, **model).value) > 1e-200:
            raise PerceptraError(
                "The targets cost no norm to fit, so there is no path: drop --path."
            )
        decays = [float(f"{decay:.3g}") for decay in top * np.logspace(0, -3, options.path)]
    effort = {"time_limit": options.time_limit, "threads": options.threads, "progress": True}
    solutions = regularization_path(x, y, decays, **model, **split, **effort)

    folder = _claim(options.out) if options.out else create_run_directory("solve")
    common = {"file": options.file, "x": table.x_names, "y": table.y_name, "n": len(train.y)}
    common |= {"dim": inputs.dim, "activation": family.activation.name, "loss": family.loss.name}
    common |= {name: getattr(family, name) for name in ("biases", "output_bias", "skip")}
    scaling = inputs.mean and {"mean": inputs.mean, "scale": inputs.scale}
    common |= {"classes": inputs.classes, "standardize": scaling, **split}
    samples = {name: Sample(x[indices], y[indices]) for name, indices in rows.items()}
    data = TrainingData(inputs, DataFingerprint.of([samples], {}, row_split))
    if len(solutions) == 1:
        summary = _save(folder, solutions[0], common, train, data, family)
        print(to_json(summary) if options.json else _describe(summary, family))
        return
    summaries = [
        _save(folder / f"weight_decay={decay!r}", solution, common, train, data, family)
        for decay, solution in zip(decays, solutions, strict=True)
    ]
    text = _save_path(folder, summaries)
    print(to_json(summaries) if options.json else text)


def _decays(options: Any) -> list[float]:
    if options.path is not None:
        check_count("--path", options.path, 2, 200)
        if options.weight_decay:
            raise PerceptraError("--path chooses the values of λ: drop it, or --weight_decay.")
    words = (options.weight_decay or "0").split(",")
    decays = [check_number("--weight_decay", to_number(w) if is_number(w) else w, 0) for w in words]
    if "0" in words[:-1] and len(words) == 2 and words[1].isdecimal():
        raise PerceptraError(f"--weight_decay is {','.join(words)}: write a decimal with a point.")
    return list(dict.fromkeys(decays))


def _claim(folder: Path) -> Path:
    check_unused(folder)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _optimum(family: HypothesisClass, weight_decay: float) -> str:
    exact = "maximum margin network" if family.loss.classifies else "minimum norm interpolant"
    return "risk minimiser" if weight_decay else exact


def _save(
    folder: Path,
    solution: Solution,
    common: dict[str, Any],
    train: Samples,
    data: TrainingData,
    family: HypothesisClass,
) -> dict[str, Any]:
    """Write one solution's files, and return its summary. `train` is in the user's units."""
    from lightning_perceptra.plots.solution import network_figure
    from lightning_perceptra.plots.style import save

    network, error = replace(solution.network, inputs=data.inputs).fold_scaling(), None
    if not family.loss.classifies and len(train.y) * network.width <= MAX_ACTIVATIONS:
        error = float(np.abs(network(train.x) - train.y).max())  # with the saved weights' rounding
    names = "weight_decay", "seminorm", "objective", "lower_bound", "certified", "gap", "timed_out"
    summary = common | {name: getattr(solution, name) for name in (*names, "train_loss")}
    summary |= solution.scores | {"max_error": error, "width": network.width, "folder": str(folder)}
    folder.mkdir(exist_ok=True)
    write_text(folder / "solution.json", to_json(summary | {"dual": solution.dual}) + "\n")
    _save_network(folder / "network.pt", solution, data, family)
    label = _optimum(family, solution.weight_decay) if solution.certified else "best network found"
    figure = network_figure(train.x, train.y, {label: network}, train.x_names, train.y_name)
    save(figure, folder / "solution")
    return summary


def _save_network(
    path: Path, solution: Solution, data: TrainingData, family: HypothesisClass
) -> None:
    """Write the file that `export` would write for a member with the solution's weights."""
    import torch

    from lightning_perceptra.networks.architecture import Architecture
    from lightning_perceptra.networks.layers import as_module, without_standardization
    from lightning_perceptra.networks.network_file import NetworkDescription, save_network

    network = solution.network
    architecture = Architecture(
        network.dim,
        network.width,
        activation=family.activation,
        hidden_biases=family.biases != "none",
        output_bias=family.output_bias,
        skip=family.skip,
    )
    flat = architecture.flatten([(network.w, network.b), (network.a[None], network.c[None])])
    if network.v is not None:
        architecture.skip_weights(flat)[:] = network.v
    module = without_standardization(as_module(architecture, torch.tensor(flat), data.inputs))
    description = NetworkDescription(
        architecture,
        family.loss,
        data,
        solution.weight_decay,
        penalize_biases=family.biases == "penalised",
    )
    save_network(path, module, description)


def _describe(summary: dict[str, Any], family: HypothesisClass) -> str:
    names = [name for name in (*_SHOWN, *_SCORES) if summary.get(name) is not None]
    rows = [f"{name:<{max(map(len, names)) + 1}} {summary[name]:.10g}" for name in names]
    optimum = _optimum(family, summary["weight_decay"])
    verdict = f"Certified: this is the {optimum}, to a relative {TOLERANCE:g} in the objective."
    if not summary["certified"]:
        verdict = "Not certified: the least objective lies between lower_bound and objective."
    if summary["timed_out"]:
        verdict += " A larger --time_limit may bring them closer."
    saved = f"Saved solution.json, network.pt and the figure solution.png in {summary['folder']}"
    return "\n".join(["", *rows, "", verdict, saved])


def _save_path(folder: Path, summaries: list[dict[str, Any]]) -> str:
    """Write the path's table and figure, and return what to print."""
    import pandas as pd

    from lightning_perceptra.plots.solution import path_figure
    from lightning_perceptra.plots.style import save

    names = ["weight_decay", "objective", "lower_bound", "certified", "seminorm", "train_loss"]
    table = pd.DataFrame(summaries)[[*names, *(name for name in _SCORES if name in summaries[0])]]
    write_csv(folder / "path.csv", table.assign(width=[own["width"] for own in summaries]))
    save(path_figure(table), folder / "path")
    lines = ["", table.to_string(index=False, float_format="{:.6g}".format), ""]
    if "val_loss" in table:
        lines.append(
            f"The least val_loss is that of {summaries[table['val_loss'].argmin()]['folder']}"
        )
    return "\n".join([*lines, f"Saved path.csv, path.png and a folder for each λ in {folder}"])
