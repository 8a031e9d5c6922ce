"""`perceptra dashboard` and `perceptra sync`."""

import sys
from argparse import BooleanOptionalAction
from importlib.resources import files

from lightning_perceptra.cli.main import Parser
from lightning_perceptra.errors import PerceptraError


def run(command: str, arguments: list[str]) -> None:
    parser = Parser(command)
    parser.add_argument("--project", help="By default WANDB_PROJECT, or lightning-perceptra.")
    parser.add_argument("--entity", help="The team or user. By default your own.")
    if command == "sync":
        parser.add_argument("folder", help="A run folder or a study folder.")
        parser.add_argument("--runs", help="population, or also one run per group or member.")
        private = "Upload your data's figures, path, column names, means and scales."
        parser.add_argument("--log_data", action=BooleanOptionalAction, help=private)
        parser.add_argument("--log_model", action=BooleanOptionalAction, help="Upload checkpoints.")
        options = parser.parse_args(arguments)
        from lightning_perceptra.callbacks.sync import sync

        result = sync(**vars(options))
        print(result.message, file=sys.stdout if result.ok else sys.stderr)
        if not result.ok:
            sys.exit(1)
        return
    printing = parser.add_mutually_exclusive_group()
    printing.add_argument("--json", action="store_true", help="Print the spec, and save nothing.")
    printing.add_argument("--sweep", action="store_true", help="Print a sweep config to edit.")
    options = parser.parse_args(arguments)
    if options.sweep:
        sweep = files("lightning_perceptra.configs.sweeps") / "lr.yaml"
        print(sweep.read_text("utf-8"), end="")
        return
    from lightning_perceptra.tracking import workspace as wandb_workspace

    if options.json:
        print(wandb_workspace.spec())
        return
    try:
        url = wandb_workspace.save(options.entity, options.project)
    except Exception as error:  # the client raises many types
        raise PerceptraError(
            f"W&B did not save the workspace ({error}): check --entity, --project and the login, "
            "and log a run to the project first."
        ) from error
    for section, names in wandb_workspace.SECTIONS.items():
        print(f"{section}: {', '.join(names)}")
    offline = "Not saved, as W&B is offline: run `wandb login` and leave WANDB_MODE unset."
    print(f"Saved as {url}" if url else f"{offline} --json prints the spec.")
