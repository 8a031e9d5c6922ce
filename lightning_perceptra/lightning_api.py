"""The Lightning classes that this package builds on, from the namespace that the program uses.

`pytorch_lightning` and `lightning.pytorch` are separate copies of one library, and refuse each
other's classes. Every other module imports Lightning through this one.
"""

import os
import sys
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

from lightning_perceptra.errors import PerceptraError, check_choice

_FABRIC_BY_NAMESPACE = {
    "pytorch_lightning": "lightning_fabric",
    "lightning.pytorch": "lightning.fabric",
}
_ENVIRONMENT_VARIABLE = "PERCEPTRA_LIGHTNING"
_SUPPORTED_VERSION = "2.6"  # runtime/clock.py advances the Trainer's private counters


def _select_namespace() -> str:
    """Return the namespace in the environment variable, or else the first that was imported."""
    if requested := os.environ.get(_ENVIRONMENT_VARIABLE):
        return check_choice(_ENVIRONMENT_VARIABLE, requested, _FABRIC_BY_NAMESPACE)
    imported = [name for name in list(sys.modules) if name in _FABRIC_BY_NAMESPACE]
    return imported[0] if imported else "pytorch_lightning"


NAMESPACE = _select_namespace()
FABRIC_NAMESPACE = _FABRIC_BY_NAMESPACE[NAMESPACE]

if TYPE_CHECKING:
    import lightning_fabric as fabric
    import pytorch_lightning as pl
else:
    fabric, pl = import_module(FABRIC_NAMESPACE), import_module(NAMESPACE)

if not (_version := version(NAMESPACE.partition(".")[0])).startswith(f"{_SUPPORTED_VERSION}."):
    raise PerceptraError(f"{NAMESPACE} has version {_version}: install {_SUPPORTED_VERSION}.")

Callback = pl.Callback
LightningDataModule = pl.LightningDataModule
LightningModule = pl.LightningModule
Trainer = pl.Trainer

callbacks = pl.callbacks
Checkpoint = pl.callbacks.Checkpoint
EarlyStopping = pl.callbacks.EarlyStopping
EarlyStoppingReason = pl.callbacks.early_stopping.EarlyStoppingReason
LearningRateMonitor = pl.callbacks.LearningRateMonitor
ModelCheckpoint = pl.callbacks.ModelCheckpoint
ProgressBar = pl.callbacks.ProgressBar

CSVLogger = pl.loggers.CSVLogger
ExperimentWriter = pl.loggers.csv_logs.ExperimentWriter
WandbLogger = pl.loggers.WandbLogger
rank_zero_experiment = fabric.loggers.logger.rank_zero_experiment

DDPStrategy = pl.strategies.DDPStrategy
SingleDeviceStrategy = pl.strategies.SingleDeviceStrategy
TorchCheckpointIO = pl.plugins.TorchCheckpointIO
rank_zero_only = pl.utilities.rank_zero_only
MisconfigurationException = fabric.utilities.exceptions.MisconfigurationException

ClusterEnvironment = fabric.plugins.environments.cluster_environment.ClusterEnvironment
LightningEnvironment = fabric.plugins.environments.lightning.LightningEnvironment
SLURMEnvironment = fabric.plugins.environments.slurm.SLURMEnvironment
TorchElasticEnvironment = fabric.plugins.environments.torchelastic.TorchElasticEnvironment


def check_namespace(value: object) -> None:
    """Refuse a class, or an instance of one, that derives from the other copy of Lightning.

    Raises:
        PerceptraError: If it does. The message says how to select that copy.
    """
    value_class = value if isinstance(value, type) else type(value)
    for namespace, fabric_namespace in _FABRIC_BY_NAMESPACE.items():
        prefixes = f"{namespace}.", f"{fabric_namespace}."
        is_derived = any(base.__module__.startswith(prefixes) for base in value_class.__mro__)
        if is_derived and namespace != NAMESPACE:
            raise PerceptraError(
                f"{value_class.__name__} is from {namespace}, and lightning_perceptra was loaded "
                f"with {NAMESPACE}, which is a separate copy of Lightning. Use only one of them, "
                f"and import it before lightning_perceptra or set {_ENVIRONMENT_VARIABLE}="
                f"{namespace}."
            )
