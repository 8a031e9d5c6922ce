"""LightningCLI from the namespace in use. It is apart, as it imports jsonargparse."""

from importlib import import_module
from typing import TYPE_CHECKING

from lightning_perceptra.lightning_api import NAMESPACE

if TYPE_CHECKING:
    from pytorch_lightning import cli
else:
    cli = import_module(f"{NAMESPACE}.cli")

LightningArgumentParser = cli.LightningArgumentParser
LightningCLI = cli.LightningCLI
