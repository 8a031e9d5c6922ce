"""What a population cannot honour of a Trainer, its callbacks and a subclass's methods."""

from collections.abc import Iterable
from typing import Any

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.lightning_api import (
    NAMESPACE,
    DDPStrategy,
    SingleDeviceStrategy,
    check_namespace,
)
from lightning_perceptra.lightning_api import callbacks as stock
from lightning_perceptra.runtime.launchers import check_launcher

_RULE = "write an update rule or a torch.optim class instead, and give it as `optimizer`"
_GRADIENT_HOOKS = (
    *("on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad"),
)
_OPTIMIZER_METHODS = (
    *("configure_optimizers", "optimizer_step", "optimizer_zero_grad", "lr_scheduler_step"),
    *("backward", "manual_backward", "configure_gradient_clipping", *_GRADIENT_HOOKS),
)
_TRANSFER_HOOKS = (
    "on_before_batch_transfer",
    "transfer_batch_to_device",
    "on_after_batch_transfer",
)
# An override of one of these is honoured if it calls the method that it replaces.
_EXTENDED = (
    *("configure_callbacks", "setup", "training_step", "validation_step", "test_step"),
    *("on_save_checkpoint", "on_load_checkpoint"),
)
_UNSUPPORTED = (
    *(stock.BaseFinetuning, stock.BatchSizeFinder, stock.GradientAccumulationScheduler),
    *(stock.LearningRateFinder, stock.ModelPruning, stock.SpikeDetection),
    *(stock.StochasticWeightAveraging, stock.ThroughputMonitor, stock.WeightAveraging),
)
_NEUTRAL = {
    "accumulate_grad_batches": 1,
    "overfit_batches": 0,
    "reload_dataloaders_every_n_epochs": 0,
    "_detect_anomaly": False,
}
_OURS = (f"{NAMESPACE}.", "lightning_perceptra.")


def overridden(owner: Any, names: Iterable[str]) -> list[str]:
    """Those of the methods `names` that are neither Lightning's nor this package's."""
    methods = {name: getattr(owner, name) for name in names if hasattr(owner, name)}
    return [
        n for n, m in methods.items() if not str(getattr(m, "__module__", "")).startswith(_OURS)
    ]


def check_strategy(trainer: Any) -> None:
    strategy = trainer.strategy
    spawns = getattr(strategy, "_start_method", "popen") != "popen"
    if spawns or type(strategy) not in (SingleDeviceStrategy, DDPStrategy):
        raise PerceptraError(
            "A population runs on one device, or from a script with strategy: ddp."
        )
    if strategy.root_device.type not in ("cpu", "cuda"):
        raise PerceptraError("A population runs on CPUs and CUDA GPUs: set accelerator: cpu.")


def check_trainer(trainer: Any, precisions: Iterable[str]) -> None:
    """For every stage."""
    for component in (*trainer.callbacks, *trainer.loggers, trainer.datamodule):
        check_namespace(component)
    check_strategy(trainer)
    check_launcher(trainer)
    if trainer.precision not in precisions:
        raise PerceptraError(
            f"The Trainer's precision is {trainer.precision}: leave it alone, and set the "
            "module's precision to float64 or float32."
        )
    for name, neutral in _NEUTRAL.items():
        if getattr(trainer, name) != neutral:
            raise PerceptraError(f"A population cannot honour {name.strip('_')}: leave it out.")
    for stage in () if trainer.fast_dev_run else ("train", "val", "test", "predict"):
        limit = getattr(trainer, name := f"limit_{stage}_batches")
        if (limit or stage == "train") and not (limit == 1 and isinstance(limit, float)):
            raise PerceptraError(f"A population uses whole samples: leave out {name}.")
    for owner in (trainer.lightning_module, trainer.datamodule):
        for name in overridden(owner, _TRANSFER_HOOKS):
            raise _never_called(owner, name, "transform the data beforehand")


def check_module(module: Any) -> None:
    """For every stage."""
    for name in overridden(module, _EXTENDED):
        code = getattr(getattr(module, name), "__code__", None)
        if code is not None and name not in code.co_names:
            raise PerceptraError(
                f"{type(module).__name__}.{name} replaces the population's own: call "
                f"super().{name} in it."
            )


def check_training(module: Any, callbacks: Iterable[Any]) -> None:
    """The engine makes the updates, with no autograd and no call of the module."""
    for name in overridden(module, _OPTIMIZER_METHODS):
        raise _never_called(module, name, _RULE)
    for name in overridden(module, ("forward", "losses")):
        raise _never_called(module, name, "the model and its loss are set by the module's settings")
    for callback in callbacks:
        for name in overridden(callback, _GRADIENT_HOOKS):
            raise _never_called(callback, name, _RULE)
        if isinstance(callback, _UNSUPPORTED):
            raise PerceptraError(f"{type(callback).__name__} cannot act on a population: drop it.")
    weights = module.weights
    hooks = [weights._backward_hooks, weights._post_accumulate_grad_hooks, module._backward_hooks]
    if any([*hooks, module._backward_pre_hooks]):
        raise PerceptraError(f"A gradient hook would never be called: {_RULE}.")
    if not weights.requires_grad:
        raise PerceptraError("The weights are frozen: name layers in the setting `freeze` instead.")
    if others := [name for name, _ in module.named_parameters() if name != "weights"]:
        raise PerceptraError(f"The parameter {others[0]} would never be trained: remove it.")


def _never_called(owner: Any, name: str, remedy: str) -> PerceptraError:
    return PerceptraError(
        f"{type(owner).__name__}.{name} would never be called, as the updates run in compiled "
        f"kernels: {remedy}."
    )
