"""The LightningCLI behind `perceptra fit`, `validate`, `test` and `predict`."""

import re
import shlex
import sys
from pathlib import Path
from typing import Any

import lightning_perceptra
from lightning_perceptra.callbacks.run_folder import RunFolder
from lightning_perceptra.callbacks.summary import summarize
from lightning_perceptra.cli.evaluate import evaluate
from lightning_perceptra.cli.lightning_classes import LightningArgumentParser, LightningCLI
from lightning_perceptra.cli.parsing import OneLineParser, shorten
from lightning_perceptra.data.table import Table
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.files import create_run_directory
from lightning_perceptra.io.folders import find_run_directory
from lightning_perceptra.io.presets import RUNS, list_presets
from lightning_perceptra.lightning_api import LightningDataModule, rank_zero_only
from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.modules.sweeps import column_name
from lightning_perceptra.plugins import Plugins
from lightning_perceptra.runtime.quiet import quiet
from lightning_perceptra.runtime.signals import Interrupted
from lightning_perceptra.training.config import RunConfig
from lightning_perceptra.training.run import Run
from lightning_perceptra.training.runner import DEFAULTS

# Imported so that configs can give their short names.
for _name in ("PerceptronModule", "SawtoothModule", "Convex1D", "TwoClass", "SnapshotMonitor"):
    getattr(lightning_perceptra, _name)


class PerceptraCLI(LightningCLI):
    """Parses a command into a `RunConfig`, and leaves the building to that."""

    def __init__(self, command: str, arguments: list[str]) -> None:
        epilog = f"Presets for --config: {', '.join(list_presets(RUNS))}."
        super().__init__(
            PopulationModule,
            LightningDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            trainer_defaults=DEFAULTS
            | {"logger": {"class_path": "lightning_perceptra.PopulationLogger"}},
            seed_everything_default=False,
            parser_class=OneLineParser,
            parser_kwargs={
                "parser_mode": "omegaconf+",
                "prog": f"perceptra {command}",
                "epilog": epilog,
            },
            args=arguments,
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for flag, kind, default, text in (
            ("--out", str | None, None, "The run folder. A used one is resumed."),
            ("--ckpt_path", str | None, None, "A checkpoint, if not the run folder's last.ckpt."),
            ("--save_every", float, 30.0, "Seconds between checkpoints."),
        ):
            parser.add_argument(flag, type=kind, default=default, help=text)

    def instantiate_classes(self) -> None:
        if path := self.config.get("data.init_args.path"):  # so that config.yaml works anywhere
            self.config["data.init_args.path"] = str(Path(path).expanduser().absolute())
        self.run_config = RunConfig.of(self.config.as_dict(), Plugins())
        saved = self.config.clone()
        saved["out"] = saved["ckpt_path"] = None
        self.text = str(self.parser.dump(saved, skip_unset=False))


def execute(command: str, arguments: list[str], created: list[Path]) -> None:
    """Run a command. A folder that it makes is added to `created`."""
    try:
        with quiet():
            cli = PerceptraCLI(command, arguments)
    except PerceptraError:
        raise
    except (ValueError, TypeError, AssertionError, ImportError) as error:
        raise PerceptraError(shorten(str(error))) from error
    _check_not_swept(cli.run_config, arguments)
    out, checkpoint = cli.config["out"], cli.config["ckpt_path"]
    if command != "fit":
        if not (checkpoint := checkpoint or (out and RunFolder(out).checkpoint)):
            raise PerceptraError(
                f"{command} needs a trained run: give --out or --ckpt_path. The runs of a study or "
                "a sweep are in its folder `runs`."
            )
        flagged_settings = set(re.findall(r"--data\.(?:init_args\.)?(\w+)", " ".join(arguments)))
        directory = Path(out) if out else find_run_directory(Path(checkpoint))
        _say(evaluate(command, cli.run_config, directory, Path(checkpoint), flagged_settings))
        return
    if not out and rank_zero_only.rank:  # type: ignore[attr-defined]
        out = "runs/written-by-rank-0"
    elif not out:
        created.append(out := create_run_directory("fit"))
    run = Run(cli.run_config, Path(out), cli.text, cli.config["save_every"])
    _describe(next(iter(run.runners.values())).data)
    try:
        run.fit(checkpoint)
    except Interrupted:
        saved = f"Stopped and saved at update {[*run.modules.values()][-1].progress.updates:,}"
        _say(f"{saved}. Resume with --out {shlex.quote(str(out))}", file=sys.stderr)
        raise
    _say(f"{summarize(run.results)}\nThe run is in {out}")


def _check_not_swept(config: RunConfig, arguments: list[str]) -> None:
    """Refuse an option that the grid or the variants would override for every member."""
    points = config.points()
    for flag in (word.partition("=")[0] for word in arguments if word.startswith("--")):
        name = column_name(flag[2:])
        if all(name in map(column_name, point.changes) for point in points):
            place = "grid" if name in map(column_name, points[0].swept) else "variants"
            raise PerceptraError(
                f"{flag} would be ignored, as every member takes it from the {place}: change it "
                f"there, or add --model.{place} null."
            )


def _say(text: str, file: Any = None) -> None:
    if not rank_zero_only.rank:  # type: ignore[attr-defined]
        print(text, file=file)


def _describe(data: Any) -> None:
    if isinstance(data, Table) and (own := data.run_inputs).names:
        scaled = " (standardised)" if own.mean else ""
        _say(f"Inputs: {', '.join(own.names)}{scaled}. Target: {own.target}.")
