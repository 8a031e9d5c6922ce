"""A study's groups, each with digests of all that determines its members' results."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.data.base import SampleData
from lightning_perceptra.data.draws import SeedDatasets
from lightning_perceptra.engine.members import PER_MEMBER
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.presets import Config
from lightning_perceptra.io.training_data import TrainingData
from lightning_perceptra.plugins import Plugins
from lightning_perceptra.provenance.packages import hash_own_package
from lightning_perceptra.provenance.recorder import DependencyRecorder
from lightning_perceptra.studies.config import HARDWARE
from lightning_perceptra.theory.losses import Loss
from lightning_perceptra.training.config import RunConfig, normalize
from lightning_perceptra.training.plan import GroupConfig, plan

NAMES_CODE = (
    *("class_path", "optimizer", "init", "schedule", "activation", "loss"),
    *("target", "inputs", "boundary", "function"),
)


@dataclass(frozen=True)
class StudyGroup(GroupConfig):
    """`shared_key` is a digest of `shared`, and `key` one of everything but the seeds."""

    shared_key: str
    key: str


def study_groups(
    config: Config,
    plugins: Plugins,
    on_gpu: bool = False,
    recorder: DependencyRecorder | None = None,
) -> list[StudyGroup]:
    """Return every group, checked by building its module, data and callbacks.

    Args:
        config: The study.
        plugins: Knows the objects that the study names.
        on_gpu: Whether a GPU may be used, which can change the results.
        recorder: Computes the keys. It must be the one that records the training.

    Raises:
        PerceptraError: If a group cannot be built.
    """
    if not config["model"]:
        return []
    trainer = {name: value for name, value in config["trainer"].items() if name not in HARDWARE}
    groups = plan(RunConfig.of(config | {"trainer": trainer}, plugins), config)
    if config["resample"]:
        if any("data_seed" in group.columns for group in groups):
            raise PerceptraError("resample sets the data's seed: remove it from the sweep.")
        groups = [own for group in groups for own in _resampled(group)]
    measures = [plugins.resolve("measure", str(name), {}) for name in config["measures"]]
    recorder = recorder or DependencyRecorder()
    common = recorder.hash_config([hash_own_package(), measures, on_gpu])
    for group in groups:  # before any of these objects is called, and so can change its state
        run = group.shared
        sections = [run.model, run.data, run.trainer, group.settings]
        recorder.hash_config(plugins.objects(sections, NAMES_CODE))
    samples: dict[str, Any] = {}
    with recorder.record():
        return [_with_keys(group, common, samples, recorder) for group in groups]


def _resampled(group: GroupConfig) -> list[GroupConfig]:
    """A DataModule that does not take `resample` needs a population for each seed."""
    run, arguments = group.shared, ("data", "init_args")
    if "resample" in run.settings_of("data"):
        return [replace(group, shared=run.changed((*arguments, "resample"), True))]
    seeded = ((seed, run.changed((*arguments, "seed"), seed)) for seed in group.seeds)
    return [replace(group, shared=own, seeds=(seed,)) for seed, own in seeded]


def _with_keys(
    group: GroupConfig, common: str, samples: dict[str, Any], recorder: DependencyRecorder
) -> StudyGroup:
    run = replace(group.shared, data=normalize("data", group.shared.data))
    if isinstance(path := run.data["init_args"].get("path"), str):
        run = run.changed(("data", "init_args", "path"), str(Path(path).absolute()))
    module = run.with_model(run.model["init_args"] | group.settings).build("model")
    (model := module.state.model).trace(module.plugins)
    if (known := str([run.data, model.loss.value, group.seeds])) not in samples:
        samples[known] = _sample(run, model.loss, group.seeds, recorder)
    sample, facts, by_seed = samples[known]
    shared = {k: v for k, v in module.hparams.items() if k not in (*PER_MEMBER, "threads")}
    shared["model"] = (
        model.activation.save(),
        model.loss.save(),
        group.settings.get("bias") == "none",
    )
    # `hparams` has only the names of functions, and lacks what a subclass keeps to itself.
    arguments = run.plugins.objects(run.model["init_args"], NAMES_CODE)
    shared |= {name: value for name, value in arguments.items() if name != "threads"}
    shared["dict_kwargs"] = run.model.get("dict_kwargs")
    listed = run.trainer.get("callbacks") or []
    callbacks = [
        normalize("callback", c) for c in (listed if isinstance(listed, list) else [listed])
    ]
    trainer = run.plugins.objects(run.trainer | {"callbacks": callbacks}, NAMES_CODE)
    shared_key = recorder.hash_config([common, type(module), shared, sample, trainer])
    filled = asdict(module.population.groups[0].settings)
    filled |= {
        name: group.settings[name]
        for name in ("optimizer", "init", "schedule")
        if name in group.settings
    }
    key = recorder.hash_config([shared_key, run.plugins.objects(filled, NAMES_CODE)])
    limits = {
        name: int(run.trainer[name]) for name in ("max_steps", "max_epochs") if name in run.trainer
    }
    columns = group.columns | facts | limits | group.labels
    fields = group.labels, columns, run, group.settings, group.seeds
    return StudyGroup(*fields, shared_key, key, by_seed=by_seed)


def _sample(
    run: RunConfig, loss: Loss, seeds: Sequence[int], recorder: DependencyRecorder
) -> tuple[str, Config, Config]:
    """A digest of the data, the columns that describe them, and those that differ by seed."""
    if not isinstance(data := run.build("data"), SampleData):
        raise PerceptraError("A study needs one of this package's DataModules, such as Table.")
    draws = SeedDatasets(data, seeds, loss)
    constants = [_constant_loss(loss, own["train"].y) for own in draws.samples]
    by_seed: Config = {"data_seed": [own.seed for own in draws.each], "constant_loss": constants}
    facts = dict(zip(("n", "dim"), data.train.x.shape, strict=True))
    facts |= {name: values[0] for name, values in by_seed.items()}
    named = {name: value for name, value in run.data["init_args"].items() if name != "path"}
    samples = [np.column_stack(sample) for sample in (data.train, data.val, data.test)]
    if data.resample:  # of a table, that is every row
        samples += data.select_samples("predict", TrainingData(data.run_inputs, None, seeds))[0]
    parts = [type(data), run.plugins.objects(named, NAMES_CODE), samples, data.run_inputs]
    return recorder.hash_config(parts), facts, by_seed if data.resample else {}


def _constant_loss(loss: Loss, y: Array) -> float:
    """That of the best constant; for constant targets, that of 0, or else of an error of 1."""
    best = loss.of_best_constant(y) if np.ptp(y) else 0
    return float(best or loss(0 * y, y).mean() or loss(y + 1, y).mean())
