"""Picking a run's best member by validation, and saving it for use elsewhere."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd
from torch import nn

from lightning_perceptra.errors import PerceptraError, check_choice
from lightning_perceptra.io.files import read_csv
from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.networks.layers import without_standardization
from lightning_perceptra.networks.network_file import NetworkDescription, save_network
from lightning_perceptra.provenance.run_records import check_runs_unchanged

CRITERIA = ("val_loss", "val_error_rate")


def read_members(
    folder: Path, is_study: bool
) -> tuple[pd.DataFrame, list[tuple[PopulationModule, int]]]:
    """A folder's results, and each member's module and number in it.

    The values are the checkpoints', so an edited table cannot change which member is best.
    """

    @cache
    def load(home: Path) -> tuple[PopulationModule, pd.DataFrame]:
        module = PopulationModule.load_from_checkpoint(home / "last.ckpt")
        if not module.recorder.is_finished():
            raise PerceptraError(f"{home} has no results yet: run its command again to finish.")
        return module, module.results()

    if not is_study:
        module, results = load(folder)
        return results, [(module, index) for index in range(len(results))]
    try:
        table = read_csv(folder / "results.csv").set_index("member")
        table = table.loc[range(max(1, len(table))), ["group", "run", "run_member", "step"]]
        places = [(folder / "runs" / run, int(index)) for _, run, index, _ in table.to_numpy()]
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise PerceptraError(
            f"{folder / 'results.csv'} is missing, has been edited, or lists no trained members: "
            "run the folder's command again."
        ) from error
    check_runs_unchanged(folder, table)
    results = pd.DataFrame([load(home)[1].iloc[index] for home, index in places], table.index)
    homes = [(load(home)[0], index) for home, index in places]
    return results.assign(member=table.index, group=table["group"]).reset_index(drop=True), homes


def best_member(results: pd.DataFrame, modules: Iterable[PopulationModule], by: str) -> int:
    """The number of the member with the least `by`. Ties go to the lower validation loss."""
    check_choice("criterion", by, CRITERIA)
    if not len(alive := results[results["status"] == "ok"]):
        raise PerceptraError("Every member has diverged, so none is best: lower lr.")
    if by not in results or alive[by].isna().any():
        needs = "two classes and " * (by != "val_loss")
        raise PerceptraError(
            f"{by} needs {needs}a validation sample: train with one, such as validation=0.2, or "
            "name the member."
        )
    modules = list(modules)
    if by == "val_loss" and len({module.state.model.loss for module in modules}) > 1:
        raise PerceptraError("The members' losses differ: pick by val_error_rate, or name one.")
    _check_same_validation_sample(modules)
    return int(alive.sort_values([by, "val_loss"], kind="stable")["member"].iloc[0])


def _check_same_validation_sample(modules: Iterable[PopulationModule]) -> None:
    """Refuse to rank members on different samples, where the easiest sample would win."""
    samples = set()
    for module in modules:
        summary, seeds = module.state.summary, module.population.seeds
        if summary is None:
            continue
        if summary.is_resampled:
            raise PerceptraError(
                f"With resample, each of the {len(seeds)} seeds has its own validation sample, so "
                "their scores cannot be ranked: name the member, or train without resample."
            )
        # Two splits of a table can have the same targets, such as two classes in sorted order.
        split = summary.split
        rows = split and (split.seed, split.test_count, split.resample and seeds[0])
        samples.add((summary.of_targets("val"), rows))
    if len(samples) > 1:
        raise PerceptraError("The members' validation samples differ: name the member.")


def export_member(module: PopulationModule, index: int, path: str | Path | None) -> nn.Module:
    """Return a member as plain float64 layers that take inputs in the user's units.

    Args:
        module: The population.
        index: The member's index in it.
        path: A new file for the layers' state_dict, which also describes the model.

    Raises:
        PerceptraError: If the member has diverged, or `path` exists.
    """
    if module.recorder.stopped[index]:
        raise PerceptraError("That member has diverged: export another.")
    network = without_standardization(module.member(index))
    if path is not None:
        if Path(path).exists():
            raise PerceptraError(f"{path} exists: remove it, or choose another name.")
        save_network(path, network, _describe_member(module, index))
    return network


def _describe_member(module: PopulationModule, index: int) -> NetworkDescription:
    state, settings = module.state, module.recorder.settings(index)
    # An exported file is made to be shared. So it has no hashes of rows, and statistics of the
    # columns only for a table, where `audit` needs them to find the training rows.
    summary = state.summary and replace(state.summary, witnesses=[])
    if summary is not None and summary.split is None:
        summary = None
    return NetworkDescription(
        state.architecture,
        state.model.loss,
        replace(module.training_data, summary=summary),
        float(settings["weight_decay"]),
        bool(settings["decoupled"]),
        bool(state.settings["penalize_biases"]),
        tuple(state.frozen),
        seed_index=index % len(module.population.seeds),
    )
