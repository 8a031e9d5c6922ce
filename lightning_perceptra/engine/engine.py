"""Advances a population: sorts its members by optimizer, and hands them to a back end."""

import ctypes
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.optim import LBFGS, Optimizer

from lightning_perceptra.arrays import Array
from lightning_perceptra.engine.lbfgs import Lbfgs, history_size
from lightning_perceptra.engine.members import Settings
from lightning_perceptra.engine.optimizer_probe import get_probe_settings, probe_class
from lightning_perceptra.engine.problem import (
    Backend,
    FirstUpdate,
    OptimizerGroup,
    Problem,
    State,
    get_concurrent_member_count,
)
from lightning_perceptra.engine.rules import RULES, Program, trace
from lightning_perceptra.engine.schedules import Schedule
from lightning_perceptra.engine.torch_optim import ClassBehavior, TorchMember, given
from lightning_perceptra.errors import PerceptraError, check_choice, check_number
from lightning_perceptra.plugins import Plugins
from lightning_perceptra.tracing.code import evaluate

_DEFAULTS = {"lr": 1e-3, "momentum": 0.9, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
_DEFAULT_LR = {"sgd": 1e-2, "momentum": 1e-2}
_IMPLIES = {"lr": "schedule", "beta1": "betas", "beta2": "betas"}
_DECAY = re.compile(r"decay|wd|l2\w*|\w*weight_?decay\w*")
_Values = tuple[dict[str, Any], set[Any]]  # the numbers in use, and the settings that are read
_TABLE_ENTRIES = 2**22

# A forked child would wait forever for PyTorch's OpenMP threads, unless they are ended first.
if sys.platform == "linux":
    _torch_library = ctypes.CDLL(torch._C.__file__)
    os.register_at_fork(before=lambda: _torch_library.omp_pause_resource_all(1))


@dataclass(frozen=True)
class Method:
    """A group's optimizer, resolved.

    Attributes:
        settings: The group's settings.
        update: The traced rule, or the `torch.optim` class.
        values: The numbers that the optimizer reads, with defaults filled in.
        schedule: That of its learning rate.
        behavior: That of the class. It has no meaning for a rule.
    """

    settings: Settings
    update: Program | type[Optimizer]
    values: dict[str, Any]
    schedule: Schedule
    behavior: ClassBehavior

    @property
    def decoupled(self) -> bool:
        if isinstance(self.update, Program):
            return self.update.decoupled
        return self.behavior.decoupled


def resolve_methods(
    groups: Sequence[Settings], problem: Problem, plugins: Plugins, horizon: int
) -> list[Method]:
    """Import and trace each group's optimizer. `horizon` is for the schedules that name none."""

    @cache
    def resolve(name: str, compensated: bool) -> Any:
        found = plugins.resolve("optimizer", name, {**RULES, "lbfgs": LBFGS})
        is_class = isinstance(found, type) and issubclass(found, Optimizer)
        return found if is_class else trace(found, problem.mean_field, compensated)

    behaviors: dict[tuple[type[Optimizer], str], ClassBehavior] = {}

    def get_behavior(kind: type[Optimizer], settings: Settings) -> ClassBehavior:
        probe_settings = get_probe_settings(kind, settings)
        key = kind, repr(given(probe_settings))
        if key not in behaviors:
            behaviors[key] = probe_class(kind, probe_settings, problem)
        return behaviors[key]

    methods, read, idle = [], set(), {}
    for settings in groups:
        update = resolve(settings.optimizer, _compensated(settings, problem))
        if isinstance(update, Program):
            behavior = ClassBehavior()
            values, reads = _rule_values(update, settings)
        else:
            behavior = get_behavior(update, settings)
            values, reads = _class_values(update, settings, problem, behavior)
        schedule = Schedule.of(settings, plugins, horizon)
        methods.append(Method(settings, update, values, schedule, behavior))
        for name, value in {**given(settings), "schedule": settings.schedule}.items():
            if name in reads:
                read.add((name, str(value)))
            elif (name, value) not in (("momentum", 0), ("schedule", "constant")):
                idle[name, str(value)] = f"remove it, or make {settings.optimizer} read it"
    if never := sorted(idle.keys() - read):
        raise PerceptraError(f"{never[0][0]} is set but would be ignored: {idle[never[0]]}.")
    return methods


def _compensated(settings: Settings, problem: Problem) -> bool:
    return problem.dtype == torch.float32 and settings.weight_decay > 0


def _rule_values(program: Program, settings: Settings) -> _Values:
    own = {k: v for k, v in program.defaults if (k, v, program.decoupled) != ("decay", 0, True)}
    for name, value in settings.options.items():
        if not own:
            raise PerceptraError(f"{settings.optimizer} has no options: remove {name!r}.")
        own[check_choice(f"option of {settings.optimizer}", name, own)] = check_number(name, value)
    _check_decay({} if program.decoupled else own, settings)
    values = _DEFAULTS | {"lr": _DEFAULT_LR.get(settings.optimizer, _DEFAULTS["lr"])}
    values |= {"weight_decay": settings.weight_decay} | _split_betas(own | given(settings))
    reads = [name for name in program.coefficients.reads("setting") if name != "t"]
    if settings.weight_decay and program.decoupled and "weight_decay" not in reads:
        raise PerceptraError(f"{settings.optimizer} ignores its decay: use it, or remove it.")
    return {name: values[name] for name in reads}, {*reads, *map(_IMPLIES.get, reads)}


def _class_values(
    kind: type[Optimizer], settings: Settings, problem: Problem, behavior: ClassBehavior
) -> _Values:
    if problem.clip and issubclass(kind, LBFGS):
        raise PerceptraError("L-BFGS needs true gradients: remove gradient_clip_val.")
    undecayed = replace(settings, weight_decay=0)  # a decay that remains is the class's own
    member = TorchMember(kind, undecayed, problem, problem.trait_vectors(), behavior, seed=0)
    defaults, values = member.optimizers[0].defaults, _split_betas(member.values)
    own = {k: v for k, v in (defaults | values).items() if isinstance(v, float) and v}
    _check_decay(own, settings)
    values = {name: values[name] for name in _DEFAULTS if isinstance(values.get(name), int | float)}
    if _compensated(settings, problem) and values.get("lr", 1) * settings.weight_decay < 1e-5:
        raise PerceptraError(
            f"With lr × weight_decay below 1e-5, float32 rounds away much of {kind.__name__}'s "
            "decay: use precision: float64, or a built-in rule."
        )
    pairs = ((name, value, member.values.get(name, ())) for name, value in given(settings).items())
    reads = {name for name, value, held in pairs if value is held or np.array_equal(value, held)}
    return values, reads | ({"schedule"} if "lr" in defaults else set())


def _split_betas(values: dict[str, Any]) -> dict[str, Any]:
    betas = values["betas"] if isinstance(values.get("betas"), tuple | list) else ()
    return values | dict(zip(("beta1", "beta2"), betas, strict=False))


def _check_decay(own: dict[str, float], settings: Settings) -> None:
    """Refuse an optimizer's `own` numbers if they would shrink the weights beside λ, unasked."""
    for name, value in own.items():
        unasked = value > 0 and value not in settings.options.values()
        twice = settings.weight_decay and unasked and value < 0.5  # more is an average's rate
        hidden = name == "weight_decay" and (settings.weight_decay or unasked)
        if hidden or (twice and _DECAY.fullmatch(name)):
            raise PerceptraError(
                f"{settings.optimizer} has a {name} of its own beside the setting weight_decay: "
                "call its argument weight_decay (in a rule, with no default), and use the setting."
            )


class Engine:
    """Trains the members in `rows` of a population whose member i is group i // S, seed i % S."""

    def __init__(
        self, problem: Problem, methods: Sequence[Method], seeds: Sequence[int], rows: Sequence[int]
    ) -> None:
        self._cohorts: list[tuple[OptimizerGroup, _Coefficients]] = []
        self._torch_members: dict[int, TorchMember] = {}
        self._methods, self._seeds = methods, seeds
        by_program: dict[int, list[int]] = defaultdict(list)
        by_history: dict[int, list[int]] = defaultdict(list)
        traits = cache(problem.trait_vectors)
        for row in rows:
            method = methods[row // len(seeds)]
            if isinstance(method.update, Program):
                by_program[id(method.update)].append(row)
            elif history := history_size(method.settings):
                by_history[history].append(row)
            else:
                seed = seeds[row % len(seeds)]
                self._torch_members[row] = TorchMember(
                    method.update, method.settings, problem, traits(), method.behavior, seed
                )
        self._lbfgs = []
        for history, places in by_history.items():
            weight_decays = [methods[row // len(seeds)].settings.weight_decay for row in places]
            drawn = [seeds[row % len(seeds)] for row in places]
            self._lbfgs.append(Lbfgs(problem, history, places, drawn, weight_decays))
        for members in map(np.array, by_program.values()):
            used, groups = np.unique(members // len(seeds), return_inverse=True)
            own = [methods[group] for group in used]
            decays = np.array([0.0 if m.decoupled else m.settings.weight_decay for m in own])
            assert isinstance(own[0].update, Program)
            own_seeds = np.array(seeds, dtype=np.int64)[members % len(seeds)]
            table = _Coefficients(own[0].update, own)
            columns = members, own_seeds, decays[groups], table.rows[groups]
            cohort = OptimizerGroup(
                own[0].update,
                *columns,
                get_concurrent_member_count(sum(map(len, by_program.values()))),
            )
            self._cohorts.append((cohort, table))

    def iterate_first_updates(self, state: State, start: int) -> Iterator[FirstUpdate]:
        """Yield each cohort's update after `start` with lr = 1, for verifying a kernel.

        With a small or warming-up lr, the weights' rounding would hide a wrong gradient.
        """
        for cohort, table in self._cohorts:
            yield FirstUpdate(state, cohort, start, table.between(start, start + 1, lr=1.0))

    @torch.no_grad()
    def advance(self, backend: Backend, state: State, start: int, count: int) -> None:
        """Make the `count` updates that follow `start`."""

        def advance_cohort(cohort: OptimizerGroup, table: _Coefficients) -> None:
            for first in range(start, start + count, table.longest):
                stop = min(first + table.longest, start + count)
                backend.advance(state, cohort, first, table.between(first, stop))

        if backend.name == "fused" and len(self._cohorts) > 1:
            # Side by side, so that a cohort with fewer members than cores leaves none idle.
            with ThreadPoolExecutor(len(self._cohorts)) as pool:
                list(pool.map(advance_cohort, *zip(*self._cohorts, strict=True)))
        else:
            for cohort, table in self._cohorts:
                advance_cohort(cohort, table)
        for lbfgs in self._lbfgs:
            groups, index = np.unique(lbfgs.rows // len(self._seeds), return_inverse=True)
            longest = max(1, _TABLE_ENTRIES // len(index))
            for first in range(start, start + count, longest):
                done = np.arange(first, min(first + longest, start + count), dtype=float)
                own = (self._methods[group] for group in groups)
                rates = np.array([method.values["lr"] * method.schedule(done) for method in own])
                lbfgs.advance(backend, state, first, rates[index])
        for row, member in self._torch_members.items():
            group, column = divmod(row, len(self._seeds))
            factors = self._methods[group].schedule(np.arange(start, start + count, dtype=float))
            member.advance(backend, state, row, self._seeds[column], start, factors)

    def optimizer_states(self) -> dict[int, list[dict[str, Any]]]:
        """The states of L-BFGS and of the `torch.optim` instances, by member."""
        return {
            row: [optimizer.state_dict() for optimizer in member.optimizers]
            for row, member in self._torch_members.items()
        } | {row: own for lbfgs in self._lbfgs for row, own in lbfgs.states().items()}

    def load_optimizer_states(self, states: dict[int, list[dict[str, Any]]]) -> None:
        for lbfgs in self._lbfgs:
            lbfgs.load(states)
        for row, member in self._torch_members.items():
            for optimizer, saved in zip(member.optimizers, states.get(row, ()), strict=False):
                optimizer.load_state_dict(saved)


class _Coefficients:
    """A program's coefficients for each distinct set of values; `rows` maps methods to those."""

    def __init__(self, program: Program, methods: Sequence[Method]) -> None:
        self._code = program.coefficients
        schedules: dict[Schedule, int] = {}
        distinct: dict[tuple[float, ...], int] = {}
        rows = []
        for method in methods:
            schedule = schedules.setdefault(method.schedule, len(schedules))
            rows.append(distinct.setdefault((schedule, *method.values.values()), len(distinct)))
        self.rows = np.array(rows)
        self._schedules = list(schedules)
        self._distinct = len(distinct)
        # A column that all rows share shrinks to one entry, and is then computed once.
        columns = [c[:1] if (c == c[0]).all() else c for c in np.array(list(distinct), float).T]
        self._schedule = columns[0].astype(int)
        self._values = {n: c[:, None] for n, c in zip(methods[0].values, columns[1:], strict=True)}
        self.longest = max(1, _TABLE_ENTRIES // (len(distinct) * max(1, len(self._code.results))))

    def between(self, start: int, stop: int, lr: float | None = None) -> Array:
        """The table [rows, stop − start, C] for the updates that follow `start`.

        If `lr` is given, it replaces the scheduled learning rates.
        """
        done = np.arange(start, stop, dtype=np.float64)
        settings = {**self._values, "t": done + 1}
        if lr is not None:
            settings["lr"] = np.full(len(done), lr)
        elif "lr" in settings:
            factors = np.stack([schedule(done) for schedule in self._schedules])
            settings["lr"] = settings["lr"] * factors[self._schedule]
        table = np.empty((self._distinct, len(done), len(self._code.results)))
        for column, values in enumerate(evaluate(self._code, settings)):
            table[:, :, column] = values
        return table
