"""Who is in a population, and how each member starts."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from lightning_perceptra.data.draws import SeedDatasets
from lightning_perceptra.engine.engine import Method
from lightning_perceptra.engine.members import (
    MAX_MEMBERS,
    PER_MEMBER,
    Group,
    changed,
    check_read,
    expand_seeds,
)
from lightning_perceptra.engine.problem import Problem
from lightning_perceptra.engine.rules import RULES, Program
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.files import to_json
from lightning_perceptra.modules.sweeps import expand, group_name
from lightning_perceptra.networks.initializers import (
    FUNCTIONS,
    INITIALIZERS,
    PLAIN_DRAWS,
    Start,
    draw,
)
from lightning_perceptra.plugins import Plugins
from lightning_perceptra.provenance.checkpoint_code import compute_checksum, compute_code_checksums


@dataclass(frozen=True)
class Population:
    """Every group with every seed. Member i is group i // len(seeds) with seed i % len(seeds)."""

    groups: Sequence[Group]
    seeds: Sequence[int]

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Population":
        """Every variant at every point of the grid, from a module's settings."""
        seeds, base = expand_seeds(settings["seeds"]), {name: settings[name] for name in PER_MEMBER}
        points = expand(settings["grid"], settings["variants"], MAX_MEMBERS // len(seeds))
        groups = [
            Group(group_name(p.labels), p.labels.get("variant", ""), changed(base, p.changes))
            for p in points
        ]
        for variant, own in groupby(zip(points, groups, strict=True), lambda pair: pair[0].variant):
            check_read([vars(group.settings) for _, group in own], variant)
        if any(g.settings.schedule == "step" and not g.settings.milestones for g in groups):
            raise PerceptraError(
                "The step schedule has no milestones: list the updates where lr drops."
            )
        check_read([vars(group.settings) for group in groups])
        if len({group.settings.bias == "none" for group in groups}) > 1:
            raise PerceptraError("bias: none cannot differ within a module: sweep it with `train`.")
        return cls(groups, seeds)

    def __len__(self) -> int:
        return len(self.groups) * len(self.seeds)

    def initialize(
        self, weights: Any, problem: Problem, data: SeedDatasets, plugins: Plugins, threads: int
    ) -> None:
        """Fill the array `weights` [members, size]. Members with one seed share their draw."""
        shape, starts = problem.architecture, self._starts(problem, plugins)
        scale = problem.trait_vectors()[1].cpu().double().numpy()
        exists = np.ones(shape.size, bool)
        for layer, matrix in enumerate(shape.matrices(exists)):
            matrix[-1] = shape.has_bias(layer)

        def fill(column: int, seed: int) -> None:
            own = data.each[column % len(data)]
            draws = {name: draw(s.initializer, shape, seed, own) for name, s in starts.items()}
            for index, settings in enumerate(group.settings for group in self.groups):
                start, biases = starts[settings.init], settings.bias != "zero"
                flat = start.finish(draws[settings.init], shape, biases, settings.gain)
                if problem.mean_field and start.initializer not in FUNCTIONS:
                    flat /= scale
                if settings.perturbation:
                    rng = np.random.default_rng([seed, 1])
                    flat += exists * rng.normal(0, settings.perturbation, len(flat))
                weights[index * len(self.seeds) + column] = flat

        # The others call the user's code, which may not be safe in threads.
        safe = all(start.initializer in PLAIN_DRAWS for start in starts.values())
        with ThreadPoolExecutor(threads) as pool:
            each = pool.map if safe and shape.size > 2**13 else map  # a small draw is all Python
            list(each(fill, range(len(self.seeds)), self.seeds))

    def _starts(self, problem: Problem, plugins: Plugins) -> dict[str, Start]:
        names = sorted({group.settings.init for group in self.groups})
        return {name: Start.of(name, problem.architecture, plugins) for name in names}

    def start_sums(
        self, problem: Problem, data: SeedDatasets, plugins: Plugins
    ) -> dict[str, list[float]]:
        """Return checksums by which a resumed run recognises the user's initialisers, by name.

        They cover the code, and every seed's draw if the initialiser repeats its draws.
        """
        checksums: dict[str, list[float]] = {}
        starts = {s.name: s.initializer for s in self._starts(problem, plugins).values()}
        for name in sorted(starts.keys() - INITIALIZERS.keys()):
            label, initializer = f"The initialiser {name}", starts[name]
            checksums |= compute_code_checksums(label, initializer, include_data=False)
            first_draw = draw(initializer, problem.architecture, self.seeds[0], data.each[0])
            sums = []  # not hashes: another machine may round differently
            for index, seed in enumerate(self.seeds):
                flat = draw(initializer, problem.architecture, seed, data.each[index % len(data)])
                if not index and not np.array_equal(flat, first_draw):
                    break
                sums += [float(flat @ flat), float(flat @ np.cos(np.arange(len(flat)) ** 2))]
            if data.inputs.mean:  # up to format 2, an initialiser got standardised data
                label += " in the user's units"
            if sums:
                checksums[label] = sums[:2]  # checkpoints of release 0.2.0 have this entry alone
                checksums[f"{label}, for one of the seeds,"] = sums
        return checksums

    def describe(
        self, methods: Sequence[Method], shared: Mapping[str, Any]
    ) -> list[dict[str, Any]]:
        """Each group's settings as plain values, with the optimizer's defaults filled in."""
        rows = []
        for group, method in zip(self.groups, methods, strict=True):
            s = method.settings
            row: dict[str, Any] = {"group": group.name, "variant": group.variant or None}
            row |= {
                "optimizer": s.optimizer,
                "weight_decay": s.weight_decay,
                "gain": _words(s.gain),
            }
            row |= {name: method.values.get(name) for name in _NUMBERS}
            row |= {"schedule": s.schedule, "horizon": method.schedule.horizon}
            if s.schedule == "step":
                row |= {"milestones": _words(s.milestones), "gamma": s.gamma}
            row |= {"init": s.init, "bias": s.bias, "perturbation": s.perturbation}
            options = {
                k: v for k, v in method.values.items() if k not in (*_NUMBERS, "weight_decay")
            } | dict(s.options)
            row |= {f"options.{name}": _cell(value) for name, value in options.items()}
            rows.append(row | {"decoupled": method.decoupled, **shared})
        return rows

    def table(self, described: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
        """A row per member, with the settings that apply to any."""
        groups = pd.DataFrame(described).dropna(axis="columns", how="all")
        table = groups.loc[groups.index.repeat(len(self.seeds))].reset_index(drop=True)
        table.insert(0, "seed", np.tile(self.seeds, len(self.groups)))
        table.insert(0, "member", np.arange(len(self)))
        return table


def signatures(methods: Sequence[Method], horizon: int) -> dict[str, list[float]]:
    """Return checksums by which a resumed run recognises the user's optimizers and schedules.

    They cover a rule's traced arithmetic and defaults, a class's code, and a schedule's code and
    its factors up to `horizon`. A resume compares those whose names its checkpoint has too.
    """
    checksums: dict[str, list[float]] = {}
    for schedule in {method.schedule for method in methods if method.schedule.function}:
        label = f"The schedule {schedule.name}"
        checksums |= compute_code_checksums(label, schedule.function, include_data=False)
        if schedule.horizon:
            label += f" to {schedule.horizon}"
        factors = schedule.probe(horizon)
        weighted_sum = factors @ (2 + np.cos(np.arange(len(factors)) ** 2))
        checksums[label] = [float(factors.sum()), float(weighted_sum)]
    for name, update in {method.settings.optimizer: method.update for method in methods}.items():
        if isinstance(update, Program) and name not in RULES:
            checksums[f"The update rule {name}"] = compute_checksum(repr(update))
        elif isinstance(update, type) and not update.__module__.startswith("torch."):
            checksums |= compute_code_checksums(f"The optimizer {name}", update, include_data=True)
    return checksums


_NUMBERS = ("lr", "momentum", "beta1", "beta2", "eps")


def _words(value: Any) -> Any:
    return " ".join(map(str, value)) if isinstance(value, list) else value


def _cell(value: Any) -> Any:
    return value if isinstance(value, int | float | str) else " ".join(to_json(value).split())
