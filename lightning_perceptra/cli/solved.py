"""`perceptra predict`, `test` and `validate` on a directory that `perceptra solve` wrote."""

from pathlib import Path

import pandas as pd

from lightning_perceptra.cli.main import Parser
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.checkpoints import read_checkpoint
from lightning_perceptra.io.data_summary import Sample
from lightning_perceptra.io.files import write_new_csv
from lightning_perceptra.networks.network_file import load_network


def evaluate(command: str, arguments: list[str]) -> None:
    """Write the saved network's outputs on a file, or print its loss there."""
    parser = Parser(command)
    add = parser.add_argument
    add("--out", metavar="DIR", type=Path, help="a directory that `solve` wrote")
    add("--data.path", dest="path", metavar="FILE", required=True, help="the table")
    add("--data.x", dest="x", metavar="COLS", help="input columns (default: those of `solve`)")
    add("--data.y", dest="y", metavar="COL", help="target column (default: that of `solve`)")
    options = parser.parse_args(arguments)
    path = options.out / "network.pt"
    loaded = load_network(read_checkpoint(path), path) if path.exists() else None
    if loaded is None:
        raise PerceptraError(f"{options.out} has no whole solution: give the folder of one λ.")
    network, description = loaded
    inputs, training_data = description.inputs, description.training_data
    if inputs.classes:
        print(f"{inputs.describe_classes()} An output's sign gives the class.")

    if command == "predict":
        if options.y is not None:
            raise PerceptraError("predict reads no target: drop --data.y.")
        x = inputs.read_points(options.path, options.x)
        table = pd.DataFrame(x, columns=inputs.names)
        table.insert(inputs.dim, "output", network(x), allow_duplicates=True)
        print(f"Wrote {write_new_csv(options.out / 'predictions.csv', table)}")
        return

    columns = inputs.read_samples(options.path, options.x, options.y)
    all_rows = Sample(columns.x, columns.y)
    (sample,) = training_data.select_samples(command, all_rows, training_data.split)
    if sample is all_rows:
        rows = f"all {len(sample.y):,} rows"
    elif len(sample.y):
        rows = f"the {len(sample.y):,} rows that were held out to {command} on"
    else:
        (sample,) = training_data.select_samples("audit", all_rows, training_data.split)
        rows = f"the {len(sample.y):,} training rows, as none were held out to {command} on"
    outputs, y = network(sample.x), inputs.targets(sample.y)
    print(f"Loss on {rows}: {description.loss(outputs, y).mean():.10g}")
    if inputs.classes:
        print(f"Error rate: {(outputs * y <= 0).mean():.10g}")
