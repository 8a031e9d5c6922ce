"""The options that describe a model to `solve` and `audit`, under a module's names."""

from argparse import Namespace
from typing import Any

from lightning_perceptra.cli.main import Parser
from lightning_perceptra.errors import check_choice

_NAMES = {
    "activation": "such as relu or 'leaky_relu(0.1)', or the import path of a function",
    "loss": "such as squared or logistic, or the import path of a function",
    "bias": "none, for a model without hidden biases",
}
_FLAGS = {
    "output_bias": "whether the model has an output bias",
    "skip": "whether it has a linear term that is not penalised",
    "penalize_biases": "whether the hidden biases count in the norm",
}


def add_model_options(parser: Parser) -> None:
    for name, text in _NAMES.items():
        parser.add_argument(f"--{name}", metavar="NAME", help=text)
    for name, text in _FLAGS.items():
        parser.add_argument(f"--{name}", metavar="true|false", nargs="?", const="true", help=text)


def model_options(options: Namespace) -> dict[str, Any]:
    """Those that were given."""
    given = {name: text for name in (*_NAMES, *_FLAGS) if (text := getattr(options, name))}
    for name in given.keys() & _FLAGS.keys():
        given[name] = check_choice(f"--{name}", given[name].lower(), ("true", "false")) == "true"
    return given
