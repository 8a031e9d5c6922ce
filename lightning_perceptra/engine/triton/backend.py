"""The Triton back end: lays out the data, and launches the kernel."""

import ctypes
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from lightning_perceptra.arrays import Array
from lightning_perceptra.engine.batched.backend import Batched
from lightning_perceptra.engine.problem import OptimizerGroup, Problem, State
from lightning_perceptra.engine.rules import Program
from lightning_perceptra.engine.triton.kernel import train
from lightning_perceptra.engine.triton.plan import Plan, choose_tiles
from lightning_perceptra.engine.triton.rules import compile_rule

SCRATCH = 2**27  # the most numbers that one launch's programs keep beside the state


class _Constants(str):
    """A plan as the kernel reads it. Triton tells compiled kernels apart by its text."""


def _room(kernel: Any) -> int:
    """How many programs of `kernel` the current card holds at once."""
    each, threads = ctypes.c_int(), 32 * kernel.metadata.num_warps
    function, shared = ctypes.c_void_p(kernel.function), ctypes.c_size_t(kernel.metadata.shared)
    ask = ctypes.CDLL("libcuda.so.1").cuOccupancyMaxActiveBlocksPerMultiprocessor
    ask(ctypes.byref(each), function, threads, shared)
    return max(1, each.value) * int(torch.cuda.get_device_properties().multi_processor_count)


def choose_teams(plan: Plan, members: int, room: int) -> tuple[int, int]:
    """The teams in a launch and the programs in a team that should finish soonest."""

    def duration(size: int) -> float:  # in shares: the residuals take about one, and so do meetings
        shares = -(-plan.shares // size) + 1
        return -(-members // (room // size)) * (shares if size == 1 else 1.1 * shares + 1)

    size = min(range(1, min(plan.shares, room) + 1), key=duration)
    most = max(1, SCRATCH // (plan.scratch + size * plan.pitch))
    return min(members, most, room // size if size > 1 else most), size


class Triton(Batched):
    """Rules run in one kernel. Losses, and gradients for `torch.optim`, are `Batched`'s."""

    name = "triton"

    def __init__(self, problem: Problem) -> None:
        if problem.clip:
            raise ValueError("it does not clip gradients")
        super().__init__(problem)
        self.tiles = choose_tiles(problem)
        self._data: Tensor | None = None
        self._prepared: dict[Program, tuple[Plan, Any]] = {}

    def prepare(self, program: Program) -> tuple[Plan, Any]:
        """The plan and its kernel, which an empty launch compiles. The interpreter has none."""
        if program not in self._prepared:
            plan = Plan(self.problem, program, self.tiles)
            with torch.cuda.device_of(self._x):
                self._prepared[program] = plan, train[(0,)](**self.arguments(plan, program))
        return self._prepared[program]

    def advance(
        self, state: State, cohort: OptimizerGroup, start: int, coefficients: Array
    ) -> None:
        self.launch(state, cohort, start, coefficients, len(cohort.rows))

    def launch(
        self,
        state: State,
        cohort: OptimizerGroup,
        start: int,
        coefficients: Array,
        member_count: int,
    ) -> None:
        """`advance`, with teams of the size that a cohort of `member_count` members gets."""
        (plan, kernel), members = self.prepare(cohort.program), len(cohort.rows)
        with torch.cuda.device_of(self._x):
            teams, size = choose_teams(plan, member_count, _room(kernel) if kernel else 1)
            teams = min(teams, members)
            arguments = self.arguments(plan, cohort.program) | {
                "scratch": self._x.new_empty(teams, plan.scratch + size * plan.pitch),
                "gates": self._x.new_zeros(teams, 32, dtype=torch.int32),  # a cache line each
                **vars(state),
                **self._columns(cohort)._asdict(),
                "table": self._upload(coefficients),
                "stride": state.moments.stride(0),
                "start": start,
                "count": coefficients.shape[1],
            }
            if kernel:  # teams that do not fit the card are then an error, and not a hang
                kernel.run.launch_cooperative_grid = size > 1
            for offset in range(0, members, teams):
                train[(min(teams, members - offset), size)](**arguments | {"offset": offset})

    def arguments(self, plan: Plan, program: Program) -> dict[str, Any]:
        """The kernel's options and arguments. What differs between launches has only its type."""
        if self._data is None:
            self._data = self._lay_out(plan)
        words = (f"{name}{getattr(value, '__name__', value)}" for name, value in vars(plan).items())
        constants = _Constants("_".join(words))
        vars(constants).update({name: tl.constexpr(value) for name, value in vars(plan).items()})
        types = dict.fromkeys(("steps", "rows", "seeds", "groups"), torch.int64)
        types |= dict.fromkeys(("limits", "losses"), torch.float64)
        types |= {"gates": torch.int32, "diverged": torch.bool}
        return {
            **{name: self._x.new_empty(0, dtype=types.get(name)) for name in train.arg_names},
            **dict.fromkeys(("stride", "offset", "start", "count"), 0),
            "data": self._data,
            "traits": self._traits,
            "rule": compile_rule(program.update, 8 * self.problem.dtype.itemsize),
            "plan": constants,
            "num_warps": self.tiles.warps,
            "num_stages": 1,
            "maxnreg": plan.registers,
            "launch_cooperative_grid": True,
        }

    def _lay_out(self, plan: Plan) -> Tensor:
        """The samples (x, 1, 0, ..., y): as rows to draw from, or as the full batch's columns."""
        full, dim = self.problem.full_batch, self.problem.architecture.dim
        rows = self._x.new_zeros(plan.draws, plan.pitch if full else plan.n, plan.fields)
        rows[:, : plan.n, :dim], rows[:, : plan.n, -1] = self._x, self._y
        rows[:, :, dim].fill_(1)
        return rows.mT.contiguous() if full else rows
