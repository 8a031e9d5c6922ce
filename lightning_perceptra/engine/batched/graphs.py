"""The batched back end with its update replayed as a CUDA graph, which saves the launches."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_perceptra.engine.batched.backend import Batched, Columns
from lightning_perceptra.engine.problem import Problem, State
from lightning_perceptra.engine.rules import Program

WINDOW = 64  # the updates whose coefficients a graph's table holds


@dataclass(frozen=True)
class _Captured:
    """One update of a tile of members, and the tensors at whose addresses it works.

    Attributes:
        graph: The update. It ends by advancing `clock`.
        tensors: The tile's state, then the members' columns.
        table: Coefficients, [WINDOW, members, C].
        clock: The updates made, and the row of `table` that comes next.
    """

    graph: torch.cuda.CUDAGraph
    tensors: list[Tensor]
    table: Tensor
    clock: Tensor


class Graphs(Batched):
    """A graph is one update, so it serves chunks of any length, and every tile of its size."""

    name = "graphs"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._captured: dict[tuple[Program, torch.Size], _Captured] = {}
        self._pool = torch.cuda.graph_pool_handle()  # no graph leaves a result in it

    def _advance_tile(
        self, tile: State, program: Program, members: Columns, start: int, table: Tensor
    ) -> None:
        tensors = [*vars(tile).values(), *members]
        key = program, tile.moments.shape
        with torch.cuda.device(self.problem.device):
            if key not in self._captured:
                self._captured[key] = self._capture(program, tensors)
            captured = self._captured[key]
            for fixed, tensor in zip(captured.tensors, tensors, strict=True):
                fixed.copy_(tensor)
            captured.clock[0].fill_(start)
            for window in table.split(WINDOW, dim=1):
                captured.table[: window.shape[1]] = window[members.groups].transpose(0, 1)
                captured.clock[1].zero_()
                for _ in range(window.shape[1]):
                    captured.graph.replay()
            for tensor, fixed in zip(vars(tile).values(), captured.tensors, strict=False):
                tensor.copy_(fixed)

    def _capture(self, program: Program, examples: list[Tensor]) -> _Captured:
        tensors, columns = [tensor.clone() for tensor in examples], len(Columns._fields)
        state, members = State(*tensors[:-columns]), Columns(*tensors[-columns:])
        shape = WINDOW, len(members.rows), len(program.coefficients.results)
        table, clock = members.penalties.new_zeros(shape), members.seeds.new_zeros(2)

        def update() -> None:
            row = table.index_select(0, clock[1:])[0]
            self.update(state, program, members, clock[:1], row)
            clock.add_(1)

        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            update()  # cuBLAS and the rule's constants must be set up before a capture
        # NCCL's watchdog thread may call CUDA meanwhile.
        with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
            update()
        return _Captured(graph, tensors, table, clock)
