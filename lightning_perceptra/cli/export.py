"""`perceptra export`: a folder's best member, as a file for plain PyTorch."""

from pathlib import Path

from lightning_perceptra.cli.main import Parser, large_imports
from lightning_perceptra.errors import check_count
from lightning_perceptra.io.files import unused_name
from lightning_perceptra.io.folders import read_marker


def run(command: str, arguments: list[str]) -> None:
    parser = Parser(command)
    parser.add_argument("folder", type=Path, help="A finished run's folder, or a study's.")
    parser.add_argument(
        "--out", type=Path, help="A new file. By default member-N.pt in the folder."
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--by", help="val_loss, which is the default, or val_error_rate.")
    choice.add_argument("--member", type=int, help="Export this row of results.csv instead.")
    given = parser.parse_args(arguments)
    folder = given.folder
    by, is_study = given.by or "val_loss", (folder / "study.json").exists()
    read_marker(folder, "study" if is_study else "run")

    with large_imports():
        from lightning_perceptra.training.export import best_member, export_member, read_members

    results, homes = read_members(folder, is_study)
    if given.member is None:
        index = best_member(results, {id(module): module for module, _ in homes}.values(), by)
    else:
        index = check_count("member", given.member, 0, len(results) - 1)
    row, (module, own) = results.iloc[index], homes[index]
    path = given.out or unused_name(folder / f"member-{index}.pt")
    network, inputs = export_member(module, own, path), module.state.inputs
    scores = [f"{k} {v:.4g}" for k, v in row.filter([by, "test_loss"]).dropna().items()]
    best = f" is the best of {len(results):,}" * (given.member is None)
    lines = [
        f"Member {index} ({row['group']}, seed {row['seed']}){best}. {', '.join(scores)}".strip()
    ]
    lines += [f"Wrote {path}, the float64 state_dict of", str(network)]
    columns = f": {', '.join(inputs.names or ())}" if inputs.is_named else ""
    lines += [f"It takes raw inputs{columns}."]
    if inputs.classes:
        lines.append(f"{inputs.describe_classes()} An output's sign gives the class.")
    print("\n".join(lines))
