"""Setting the engine up for one fit, and advancing the population's state with it."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lightning_perceptra.data.draws import SeedDatasets
from lightning_perceptra.engine.backends import choose_backend
from lightning_perceptra.engine.batched.backend import Split
from lightning_perceptra.engine.engine import Engine, resolve_methods
from lightning_perceptra.engine.problem import Problem, State
from lightning_perceptra.engine.rules import Program
from lightning_perceptra.errors import PerceptraError, warn_once
from lightning_perceptra.metrics.catalogue import CATALOGUE
from lightning_perceptra.modules.components import Components
from lightning_perceptra.modules.population import signatures
from lightning_perceptra.runtime.clock import NEVER
from lightning_perceptra.runtime.ranks import Ranks

# A member has diverged once its batch loss is this many times its first loss plus that of f = 0.
DIVERGENCE = 1e8


class TrainingLoop:
    """Checks that the population can go on to update `last` on `data`, and then takes it there.

    Attributes:
        losses: Each member's loss on its latest batch, before the update.
    """

    def __init__(
        self,
        components: Components,
        data: SeedDatasets,
        clip: tuple[str, float] | None,
        last: int,
        ranks: Ranks,
        start_sums: dict[str, list[float]],
        has_begun: bool,
    ) -> None:
        self._components, self._state, self._ranks = components, components.state, ranks
        state, population, progress = (
            components.state,
            components.population,
            components.state.progress,
        )
        weakly_known = has_begun and state.summary is not None and state.summary.version == 1
        state.bind_dataset(data, clip, has_begun)
        if weakly_known:
            self._check_last_loss(data)
        problem = state.training_problem(data, clip)
        self._check_ranks_agree(problem, last)
        if not progress.updates:
            progress.horizon = last
        settings, horizon = [g.settings for g in population.groups], progress.horizon or 1
        self._methods = resolve_methods(settings, problem, components.plugins, horizon)
        if progress.updates:
            self._restore_class_behaviors()
        self._check_schedules(last)
        state.check_functions(start_sums | signatures(self._methods, horizon), has_begun)
        smooth = problem.mean_field and problem.architecture.activation.slope is None
        if smooth and any(own.weight_decay for own in settings):
            raise PerceptraError(
                "Without a ReLU, the mean-field penalty is not the weight norm of any plain "
                "network: use parametrization: plain, or no weight_decay."
            )
        programs = [m.update for m in self._methods if isinstance(m.update, Program)]

        self._splits_batches = len(population) < ranks.size
        split = Split(ranks.rank, ranks.size, ranks.add_up) if self._splits_batches else None
        rows = range(len(population)) if split else ranks.own(len(population))

        def build() -> None:
            self.engine = Engine(problem, self._methods, population.seeds, rows)
            self.engine.load_optimizer_states(state.optimizers)

        ranks.together(build)
        self._prepare_moments(max((program.states for program in programs), default=0))
        first_updates = self.engine.iterate_first_updates(self._view_state(), progress.updates)
        self._backend = backend = choose_backend(
            problem, state.settings["backend"], state.threads, split, first_updates, ranks
        )
        shared = {"width": state.width, "depth": state.depth, "backend": backend.name}
        shared |= {"activation": state.model.activation.name, "loss": state.model.loss.name}
        flags = "output_bias", "skip", "precision", "penalize_biases"
        shared |= {name: state.settings[name] for name in flags}
        shared |= {"gradient_clip_val": clip[1]} if clip else {}
        progress.groups = population.describe(self._methods, shared)
        components.recorder.attach(data, ranks)
        if not progress.updates:
            state.limits = self._limits(problem)
        state.limits = state.limits.to(state.weights.device)
        self.losses = torch.zeros_like(state.limits)

    def advance(self, count: int) -> None:
        state, live = self._state, self._state.for_engine(self.losses)
        state.in_chunk = True  # and so it stays if anything is raised
        self.engine.advance(self._backend, live, state.progress.updates, count)
        if live.weights.is_cuda:
            torch.cuda.synchronize(live.weights.device)
        if not self._splits_batches:
            self._ranks.exchange(vars(live).values())
        state.progress.updates, state.in_chunk = state.progress.updates + count, False

    def rates(self) -> list[dict[str, Any]]:
        """Each group's settings for the next update, as an optimizer's `param_groups` has them."""
        done, groups = (
            np.array([self._state.progress.updates], float),
            self._components.population.groups,
        )
        return [
            {"name": group.name, "lr": float(m.values["lr"] * m.schedule(done)[0])}
            | {"momentum": m.values.get("momentum", m.values.get("beta1", 0.0))}
            | {"weight_decay": m.settings.weight_decay, "params": []}
            for group, m in zip(groups, self._methods, strict=True)
            if "lr" in m.values
        ]

    def _check_ranks_agree(self, problem: Problem, last: int) -> None:
        """Refuse ranks that run different fits, as their members would be mixed."""
        if self._ranks.size == 1:
            return
        settings = {k: v for k, v in self._state.settings.items() if k != "threads"}
        settings |= {"max_steps": last, "batch_size": problem.batch, "data shape": problem.x.shape}
        norms = [float(np.linalg.norm(array)) for array in (problem.x, problem.y)]
        (first_settings, first_norms), *others = self._ranks.gather((settings, norms))
        for rank, (rank_settings, rank_norms) in enumerate(others, 1):
            names = [name for name in settings if rank_settings[name] != first_settings[name]]
            if not np.allclose(rank_norms, first_norms, rtol=1e-9, atol=0):
                names.append("the training sample")
            if names:
                raise PerceptraError(
                    f"Ranks 0 and {rank} differ in {names[0]}: give every rank the same settings "
                    "and data, or run the fits as separate jobs."
                )

    def _restore_class_behaviors(self) -> None:
        """Make each `torch.optim` class continue as the checkpoint shows that it has trained.

        Release 0.2.0 put λ in the gradient for every class, and recognised Muon by its name.
        """
        state, seed_count = self._state, len(self._components.population.seeds)
        for index, saved_group in enumerate(state.progress.groups or []):
            method = self._methods[index]
            if isinstance(method.update, Program):
                continue
            behavior, weight_decay = method.behavior, method.settings.weight_decay
            if len(state.optimizers.get(index * seed_count, [])) == 2:
                behavior = replace(behavior, matrices_only=True)
            if weight_decay and behavior.decoupled and not saved_group["decoupled"]:
                behavior = replace(behavior, decoupled=False)
                if self._ranks.rank == 0:
                    warn_once(
                        f"Warning: this run began with weight_decay in the gradient of "
                        f"{method.settings.optimizer}, and continues so. A new run gets that "
                        "class's decoupled decay."
                    )
            self._methods[index] = replace(method, behavior=behavior)

    def _check_last_loss(self, data: SeedDatasets) -> None:
        """Format 1's summary misses other targets beside a large input. Its loss does not."""
        recorder = self._components.recorder
        before = recorder.history.records.get(self._state.progress.updates, {}).get("train_loss")
        now = recorder.scores([data.data.train], "train", self._ranks)["train_loss"]
        if before is not None and not np.allclose(
            now, before, 1e-6, 1e-12 * np.var(data.data.train.y), True
        ):
            raise PerceptraError("The train sample differs from the run's: use another folder.")

    def _check_schedules(self, last: int) -> None:
        planned = self._state.progress.horizon or 0
        for schedule in {method.schedule for method in self._methods}:
            if schedule.horizon == NEVER:
                raise PerceptraError(
                    f"The {schedule.name} schedule has no end: set horizon or max_steps."
                )
            factors = schedule.probe(last)  # the user's own is checked on these
            if not np.array_equal(factors, schedule.probe(last)):
                raise PerceptraError(
                    f"The schedule {schedule.name} returns different factors for the same step: "
                    "make it a function of step and horizon, and seed any generator from step."
                )
            end = schedule.horizon or max(schedule.milestones, default=last)
            if 0 < planned < last and end < last and not factors[-1]:
                raise PerceptraError(
                    f"This run's {schedule.name} schedule has brought lr to 0 by update "
                    f"{end:,}, so more would train nothing: start a new run with the higher limit. "
                    "A run can be continued up to its `horizon`."
                )

    def _limits(self, problem: Problem) -> torch.Tensor:
        """Each member's batch loss beyond which it has diverged."""
        first = self._components.recorder.values([CATALOGUE["train_loss"]])["train_loss"]
        loss, y, largest = problem.loss, problem.y, torch.finfo(problem.dtype).max
        draws = np.arange(len(first)) % len(y)
        first = np.abs(first) + np.abs(loss(0 * y, y).mean(1))[draws]
        if not (first < largest / DIVERGENCE).any():
            raise PerceptraError("Every initial loss overflows: lower gain, or rescale the data.")
        # A loss that grows faster than the square gets to outputs as large as that would.
        far = np.sqrt(DIVERGENCE * (y**2).mean(1, keepdims=True)) / 2
        with np.errstate(over="ignore"):
            beyond = np.fmax(loss(y + far, y), loss(y - far, y)).mean(1)[draws]
            return torch.from_numpy(np.minimum(np.fmax(DIVERGENCE * first + 1, beyond), largest))

    def _view_state(self) -> State:
        """The state for verifying a kernel, which needs no divergence limits and no losses."""
        state = self._state
        zeros = torch.zeros_like(state.tensors.steps, dtype=torch.float64)
        return replace(state.for_engine(zeros), limits=zeros)

    def _prepare_moments(self, states: int) -> None:
        state, weights, made = self._state, self._state.weights, self._state.progress.updates
        if not made:
            state.moments = weights.new_zeros(len(weights), states, weights.shape[1])
        elif state.moments.shape[1] != states:
            raise PerceptraError(
                "A rule's states have changed since it was saved: start a new run."
            )
        if ((state.tensors.steps != made) & ~state.tensors.diverged).any():
            raise PerceptraError(
                "The checkpoint was saved in the middle of a chunk, so its members are not in "
                "step: resume from another."
            )
        state.moments = state.moments.to(weights.device)
