"""`perceptra study` and `perceptra report`."""

import re
import sys
from typing import Any

import yaml

from lightning_perceptra.cli.main import Parser, large_imports
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.presets import parse_yaml
from lightning_perceptra.studies.config import list_studies, load_study

_OWN = ("--out", "--full", "--help", "--wandb", "--log_data")


def _split(arguments: list[str]) -> tuple[list[str], dict[str, Any]]:
    """The command's own arguments, and the overrides."""
    own, overrides, words = [], {}, iter(arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in _OWN or not re.match(r"--\w", flag):
            own.append(word)
            continue
        text = value if equals else next(words, None)
        if text is None or text.startswith("--"):
            raise PerceptraError(f"{flag} has no value: give one, or see `perceptra study --help`.")
        try:
            overrides[flag[2:]] = parse_yaml(text)
        except yaml.YAMLError as error:
            raise PerceptraError(f"{flag} is {text!r}: give a value in YAML.") from error
    return own, overrides


def run(command: str, arguments: list[str]) -> None:
    parser = Parser(command)
    if command == "report":
        parser.add_argument("folder", help="A study's folder, or a run's.")
        folder = parser.parse_args(arguments).folder
        with large_imports():
            from lightning_perceptra.studies.report import rebuild_report

        results = rebuild_report(folder)
    else:
        parser.add_argument("study", nargs="?", help="A study's name or file. None lists them.")
        parser.add_argument("--out", help="The study's folder. A used one is resumed.")
        parser.add_argument("--full", action="store_true", help="Run at the full scale.")
        parser.add_argument("--wandb", choices=["true", "false"], help="false sends it nothing.")
        parser.add_argument(
            "--log_data",
            action="store_const",
            const=True,
            help="Send W&B figures of your own rows too.",
        )
        parser.epilog = (
            "Any other --KEY VALUE changes the study, as in --seeds 16, --data.n 60, "
            "--sweep.gain [1,2] or --trainer.devices 2."
        )
        own, overrides = _split(arguments)
        given = parser.parse_args(own)
        if given.study is None:
            if arguments:
                parser.error("No study is named")
            print("\n".join(f"{name:<18}{title}" for name, title in list_studies().items()))
            return
        load_study(given.study, given.full, overrides)  # refuses before the slow imports
        with large_imports():
            from lightning_perceptra.callbacks.sync import sync
            from lightning_perceptra.lightning_api import rank_zero_only
            from lightning_perceptra.studies.runner import run_study

        results = run_study(given.study, given.out, given.full, overrides)
        if rank_zero_only.rank:  # type: ignore[attr-defined]
            return
        if given.wandb != "false":
            print(sync(results.folder, log_data=given.log_data).message, file=sys.stderr)
    print(f"{results}\n\nThe report is {results.folder / 'report.html'}")
