"""`perceptra audit`: the norms, loss and distance from the optimum of a saved network."""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from lightning_perceptra.cli.main import Parser, large_imports
from lightning_perceptra.cli.model import add_model_options, model_options
from lightning_perceptra.errors import PerceptraError, check_number
from lightning_perceptra.io.files import check_unused, create_run_directory, to_json, write_text

if TYPE_CHECKING:
    from lightning_perceptra.io.data_summary import Sample
    from lightning_perceptra.io.tables import Samples
    from lightning_perceptra.metrics.audit_sources import AuditSource

MAX_DRAWN = 4


def _parser(command: str) -> Parser:
    parser = Parser(command)
    add = parser.add_argument
    add("weights", metavar="WEIGHTS", help="what torch.save wrote, or an .npz of W, b and a")
    add("--data", metavar="FILE", help="delimited text, .xlsx or .npz")
    add("--x", metavar="COLS", help="input columns, with commas between (default: all others)")
    add("--y", metavar="COL", help="target column (default: the last)")
    add("--standardize", action="store_true", help="scale each input to mean 0 and variance 1")
    add("--weight_decay", metavar="λ", type=float, help="default: a member's own, or else 0")
    add_model_options(parser)
    add("--factor", metavar="F", help="on the sum over the neurons: 1/m, 1/sqrt(m) or a number")
    add("--member", metavar="N", type=int, help="one member of a population (default: all)")
    add("--time_limit", metavar="S", type=float, help="seconds for all the optima (default: 60)")
    add("--intervals", action="store_true", help="bound the gaps where no optimum is certified")
    add("--out", metavar="DIR", type=Path, help="a new folder (default: one under runs/)")
    add("--json", action="store_true", help="print JSON: an object, or a list for several members")
    return parser


def run(command: str, arguments: list[str]) -> None:
    """Measure the networks in a file, save the results in a new folder, and print them."""
    options = _parser(command).parse_args(arguments)
    if options.data is None and (options.x or options.y or options.standardize):
        raise PerceptraError("--x, --y and --standardize describe a table: give --data too.")
    out = options.out
    check_unused(out)

    with large_imports():
        from lightning_perceptra.io.table_numbers import is_number, to_number
        from lightning_perceptra.metrics.audit import TIME_LIMIT, measure
        from lightning_perceptra.metrics.audit_sources import read_networks
        from lightning_perceptra.metrics.optima import Budget

    factor = options.factor and (
        to_number(options.factor) if is_number(options.factor) else options.factor
    )
    source = read_networks(options.weights, options.member, **model_options(options), factor=factor)
    notes, networks = sys.stderr if options.json else sys.stdout, source.networks
    sizes = " → ".join(map(str, [networks.dim, *networks.widths, 1]))
    line = f"Network: {sizes}, with {networks.activation.name}"
    if "activation" in source.assumed:
        line += " (assumed: the file does not record it, so see --activation)"
    print(line, file=notes, flush=True)
    table, samples = None, list["Sample"]()
    if options.data is not None:
        source, table, samples = _read_data(source, options, notes)

    seconds = TIME_LIMIT if options.time_limit is None else options.time_limit
    budget = Budget(check_number("--time_limit", seconds, 0), options.intervals)
    rows = measure(source, samples, options.weight_decay, budget)
    result = to_json(rows[0] if len(rows) == 1 else rows)
    directory = out or create_run_directory("audit")
    write_text(directory / "audit.json", result + "\n")
    print(result if options.json else _describe(rows))
    has_figure = _save_figure(directory / "audit", source, rows, table, samples)
    figure = " and the figure audit.png" if has_figure else ""
    print(f"\nSaved audit.json{figure} in {directory}", file=notes)


def _read_data(
    source: "AuditSource", options: Namespace, notes: TextIO
) -> tuple["AuditSource", "Samples", list["Sample"]]:
    """Read --data, select the rows to measure on, and print which columns and rows those are."""
    from lightning_perceptra.io.scaling import standardize
    from lightning_perceptra.metrics.audit import select_samples

    inputs = source.training_data.inputs
    table = inputs.read_samples(options.data, options.x, options.y, source.model["loss"].classifies)
    if options.standardize and inputs.mean is None:
        if source.is_described:
            raise PerceptraError("The run trained on its inputs as they were: drop --standardize.")
        _, mean, scale = standardize(table.x)
        source = source.with_inputs(replace(inputs, mean=mean.tolist(), scale=scale.tolist()))
    source, samples = select_samples(source, table.x, table.y)

    inputs = source.training_data.inputs
    lines = [f"Inputs: {', '.join(table.x_names)}", f"Target: {table.y_name}"]
    if inputs.mean:
        lines.append("Standardized: the norms are those of a network of (x − mean)/scale.")
    if inputs.classes:
        lines.append(inputs.describe_classes())
    lines.append(f"Rows: {len(samples[0].y):,}")
    if len(samples[0].y) < len(table.y):
        lines[-1] += f", which are the training rows among the table's {len(table.y):,}"
    print(*lines, sep="\n", file=notes, flush=True)
    return source, table, samples


def _save_figure(
    path: Path,
    source: "AuditSource",
    rows: list[dict[str, Any]],
    table: "Samples | None",
    samples: list["Sample"],
) -> bool:
    """Draw the first networks that have the first one's sample. Return whether there are any."""
    from lightning_perceptra.plots.audit import audit_figure
    from lightning_perceptra.plots.style import save
    from lightning_perceptra.theory.deep import DeepNetwork

    sample_indices = [index % max(1, len(samples)) for index in source.draw_indices]
    networks: dict[str, DeepNetwork] = {}
    for index, row in enumerate(rows):
        is_shown = row["status"] == "ok" and sample_indices[index] == sample_indices[0]
        if is_shown and len(networks) < MAX_DRAWN:
            label = f"member {row['member']}" if "member" in row else "network"
            network = replace(source.networks[index], inputs=source.get_inputs(index))
            networks[label] = network.fold_scaling()
    if table is not None:
        x, y = samples[sample_indices[0]]
        table = replace(table, x=x, y=source.get_inputs(0).targets(y))
    if networks:
        save(audit_figure(networks, table), path)
    return bool(networks)


def _describe(rows: list[dict[str, Any]]) -> str:
    """One network in full, or a line for each of several; then what was withheld, and why."""
    from lightning_perceptra.metrics.audit import MEASUREMENTS
    from lightning_perceptra.metrics.catalogue import HEADLINES, INTERVALS, find
    from lightning_perceptra.metrics.columns import in_order

    if len(rows) == 1:
        names = [
            "weight_decay",
            *in_order(k for k, v in rows[0].items() if find(k) and v is not None),
        ]
        lines = [f"{name:<22} {rows[0][name]:.10g}" for name in names]
    else:
        names = ["member", "seed", "optimizer", "weight_decay", "status"]
        names += [name for name in HEADLINES if any(row.get(name) is not None for row in rows)]
        names += dict.fromkeys(k for row in rows for k in row if find(k) in INTERVALS)
        cells = [names, *([_cell(row.get(name)) for name in names] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.rjust, line, widths)) for line in cells]
    withheld: dict[str, dict[str, None]] = {}
    for row in rows:
        for name, reason in row["withheld"].items():
            withheld.setdefault(reason, {})[name] = None
    reasons = [
        f"Withheld ({why}): {'everything' if len(names) >= len(MEASUREMENTS) else ', '.join(names)}"
        for why, names in withheld.items()
    ]
    if assumed := rows[0]["assumed"]:
        reasons.append(f"Assumed: {', '.join(f'{k} {v}' for k, v in assumed.items())}")
    return "\n".join(["", *lines, *([""] if reasons else []), *reasons])


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)
