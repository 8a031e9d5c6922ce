"""The `perceptra` command: picks a subcommand, and turns bad input into one line."""

import argparse
import atexit
import gc
import io
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from lightning_perceptra import __version__
from lightning_perceptra.errors import PerceptraError, check_choice

# Each command's module in this folder, and its summary. The module has `run(command, arguments)`
# and loads only when it is used.
COMMANDS = {
    "fit": ("train", "Train a population, or resume one"),
    "validate": ("train", "Measure a trained population on the validation sample"),
    "test": ("train", "Measure a trained population on the test sample"),
    "predict": ("train", "Write a trained population's outputs to predictions.csv"),
    "export": ("export", "Save the member that is best on validation, for plain PyTorch"),
    "study": ("study", "Run a study to its verdicts and report, or list the studies"),
    "report": ("study", "Rebuild a report from saved results"),
    "solve": ("solve", "Find the minimum norm interpolant or risk minimiser of a table"),
    "audit": ("audit", "Measure a network that was trained anywhere"),
    "reference": ("reference", "Compute the exact radial bump or Gaussian"),
    "dashboard": ("dashboard", "Build the W&B workspace"),
    "sync": ("dashboard", "Send a saved run or study folder to W&B"),
}


class Parser(argparse.ArgumentParser):
    """A command's parser, whose errors are one line."""

    def __init__(self, command: str) -> None:
        summary = COMMANDS[command][1] + "."
        super().__init__(prog=f"perceptra {command}", description=summary, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise PerceptraError(f"{message}. See `{self.prog} --help`.")


@contextmanager
def large_imports() -> Iterator[None]:
    """Hide PyTorch's and Lightning's objects from the garbage collector, as they never die.

    Going over them in every collection would be a large part of a short command.
    """
    if "torch" in sys.modules or not gc.isenabled():  # the process is someone else's
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # Triton's bindings report frozen objects as leaked at exit
        gc.enable()


def _usage() -> str:
    rows = "\n".join(f"  {name:<10} {summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "usage: perceptra COMMAND [options]\n\n"
        "Train populations of networks, and measure them against the minimum norm solution."
        f"\n\n{rows}\n\n`perceptra COMMAND --help` lists a command's options."
    )


def main(argv: list[str] | None = None) -> None:
    """Run one command."""
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(__version__ if command == "--version" else _usage())
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Configs name the user's modules in this folder, which the parser leaves as it reads a file.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        module, _ = COMMANDS[check_choice("command", command, COMMANDS)]
        import_module(f"{__package__}.{module}").run(command, arguments)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (PerceptraError, OSError) as error:
        print(f"perceptra: {' '.join(str(error).split())}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("perceptra: Out of memory: lower the sizes, or free some.", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if os.environ.get("PERCEPTRA_TRACEBACK"):
            raise
        print(f"perceptra: {_locate(error)} PERCEPTRA_TRACEBACK=1 shows more.", file=sys.stderr)
        sys.exit(2)


def _locate(error: Exception) -> str:
    """The error, and the last line of the user's own code on the way to it, or else the last."""
    frames = traceback.extract_tb(error.__traceback__)
    libraries = (
        str(Path(__file__).parent.parent),
        *map(sysconfig.get_path, ("stdlib", "purelib")),
        "<",
    )
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    frame, text = (own or frames)[-1], " ".join(str(error).split()).rstrip(".")[:300]
    place = f"{frame.name} ({frame.filename}, line {frame.lineno})"
    return f"{place} raised {type(error).__name__}: {text}."
