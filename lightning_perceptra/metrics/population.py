"""Members that are rows of a population's weights, measured by the engine where that is faster."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import torch

from lightning_perceptra.arrays import Array, Indices
from lightning_perceptra.engine.batched.backend import Batched
from lightning_perceptra.engine.problem import Backend, gradient_of
from lightning_perceptra.memory import get_available_memory
from lightning_perceptra.metrics.measurement import Cost, Measurement
from lightning_perceptra.metrics.members import Context, MetricInputs, from_margins
from lightning_perceptra.networks.architecture import Architecture
from lightning_perceptra.solvers.blas import one_blas_thread
from lightning_perceptra.theory.activations import RELU
from lightning_perceptra.theory.deep import DeepNetwork, silent_neurons

Found = tuple[dict[str, Array], str | None]  # a measurement's columns, and why any is withheld
_THREAD_WORK = 2**15  # parameters, beside whose measuring a thread's own Python costs little


class RankShard:
    """The members that one rank measures.

    Args:
        weights: The whole population's, [members, size].
        rows: The members' numbers.
        contexts: One for each draw of the data. Member i has number i mod their count.
        decay: The whole population's λ; likewise `decoupled`.
        evaluator: Gives the float64 back end for a sample's name, or for other inputs.
        losses: Those known already for these members, by sample. It gains the others.
    """

    def __init__(
        self,
        weights: torch.Tensor,
        rows: Indices,
        architecture: Architecture,
        contexts: Sequence[Context],
        decay: Array,
        decoupled: Any,
        evaluator: Callable[[str | Array], Backend],
        losses: dict[str, Array],
    ) -> None:
        self.weights = weights if len(rows) == len(weights) else weights[torch.from_numpy(rows)]
        self.rows, self.architecture, self.contexts = rows, architecture, contexts
        self.decay, self.decoupled, self.evaluator = decay[rows], decoupled[rows], evaluator
        self._losses, self._errors = losses, dict[str, Array]()

    def losses(self, sample: str) -> Array:
        if sample not in self._losses:  # all at once, so that the back end can use its threads
            losses = self.evaluator(sample).losses(self.weights, self.rows)
            self._losses[sample] = losses.cpu().numpy()
        return self._losses[sample]

    def errors(self, sample: str) -> Array:
        if sample not in self._errors:
            y = np.stack([context.samples[sample][1] for context in self.contexts])
            self._errors[sample] = error_rates(self.evaluator(sample), self.weights, self.rows, y)
        return self._errors[sample]

    @cached_property
    def norms_on_device(self) -> tuple[Array, Array]:
        evaluator = self.evaluator("train")
        assert isinstance(evaluator, Batched)
        layers, dead = evaluator.layer_norms_and_dead_fractions(self.weights, self.rows)
        return layers.T.cpu().numpy(), dead.cpu().numpy()

    def for_threads(self, entries: Sequence[Measurement]) -> list[Measurement]:
        """Those of `entries` that need only the weights, on the host, if they are worth a thread.

        The others use the back end, the solvers or the user's code.
        """
        architecture, costs = self.architecture, {Cost.WEIGHTS, Cost.DERIVATIVES}
        is_plain_relu = architecture.activation == RELU and not architecture.skip
        if is_plain_relu or (architecture.dim == 1 and architecture.activation.slope is not None):
            costs.add(Cost.SYMMETRY)
        if not self.weights.is_cuda:
            costs.add(Cost.WEIGHTS_ON_DEVICE)
        if not self._workers(entries):
            return []
        return [entry for entry in entries if entry.cost in costs]

    def on_host(self) -> "RankShard":
        """With a copy of the weights, on which `for_threads` can be measured at any time."""
        share = copy.copy(self)
        share.weights = self.weights.to("cpu", copy=True)
        return share

    def measure(self, entries: Sequence[Measurement], threads: int) -> list[Found]:
        """Each of `entries`, a slab of members at a time."""
        member_metadata = MetricInputs(self.contexts[0], self.decay, self.decoupled)
        due = [entry for entry in entries if not entry.find_unmet_precondition(member_metadata)]
        threaded = self.for_threads(due) if threads > 1 else []
        threads = max(1, min(threads, self._workers(threaded)))
        here = [entry for entry in due if entry not in threaded]
        # BLAS's own threads go on spinning after a product, on the cores that training needs next.
        with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
            jobs = [
                pool.submit(self._compute_metrics, *task) for task in self._tasks(threaded, threads)
            ]
            done = [self._compute_metrics(*task) for task in self._tasks(here, 1)]
            done += [job.result() for job in jobs]
        columns: Any = {entry: {} for entry in entries}
        reasons: Any = {entry: {} for entry in entries}
        for part, entry, found, why in (result for results in done for result in results):
            for name, values in found.items():
                if name not in columns[entry]:
                    columns[entry][name] = np.full(len(self.rows), np.nan)
                columns[entry][name][part] = values
            reasons[entry] |= {part[index]: reason for index, reason in why.items()}
        return [(columns[e], reasons[e][min(reasons[e])] if reasons[e] else None) for e in entries]

    def _workers(self, entries: Sequence[Measurement]) -> int:
        """How many threads `entries` would keep busy."""
        work, shape = self.weights.numel(), self.architecture
        if any(entry.cost is Cost.DERIVATIVES for entry in entries):
            work *= 1 + len(self.contexts[0].x) // 16
        if shape.depth > 1 and shape.dim == 1:  # at their limit, one member's pieces take 2 GiB
            work = min(work, _THREAD_WORK * max(1, get_available_memory() >> 31))
        return work // _THREAD_WORK

    def _tasks(self, entries: Sequence[Measurement], least: int) -> list[tuple[Indices, Any]]:
        """Slabs, each with the entries to measure on it. Most entries need one sample a slab."""
        shape, draws = self.architecture, self.rows % len(self.contexts)
        order = np.argsort(draws, kind="stable")
        each = np.split(order, np.flatnonzero(np.diff(draws[order])) + 1)
        # A deep network's pieces are found once a slab, so its measurements stay together.
        mixes = len(each) > 1 and shape.depth == 1
        mixed = [entry for entry in entries if mixes and entry.mixes_samples]
        kinds = ([order], mixed), (each, [entry for entry in entries if entry not in mixed])
        return [
            (own[run], chosen)
            for groups, chosen in kinds
            for own in (groups if chosen else ())
            for run in slabs(shape, len(own), -(-least // len(groups)))
        ]

    def _compute_metrics(
        self, part: Indices, entries: Sequence[Measurement]
    ) -> list[tuple[Any, ...]]:
        slab, results = MemberBatch(self, part), []
        for entry in entries:
            results.append((part, entry, entry.of(slab), slab.reasons))
            slab.reasons = {}
        return results


class MemberBatch(MetricInputs):
    """Some of a share's members. Their `context` is the first one's."""

    def __init__(self, share: RankShard, part: Indices) -> None:
        draws = share.rows[part] % len(share.contexts)
        self._mixed = [share.contexts[draw] for draw in draws] if np.ptp(draws) else []
        context = share.contexts[draws[0]]
        super().__init__(context, share.decay[part], share.decoupled[part], share.rows[part])
        self._share, self._part = share, part

    @cached_property
    def flat(self) -> Array:  # type: ignore[override]
        return np.asarray(self._share.weights[self._part].cpu().numpy(), np.float64)

    @cached_property
    def networks(self) -> DeepNetwork:  # type: ignore[override]
        return self._share.architecture.networks(self.flat)

    def of_contexts(self, function: Callable[[Context], Any]) -> Any:
        return np.array(list(map(function, self._mixed))) if self._mixed else function(self.context)

    def outputs(self, x: Array) -> Array:
        weights = self._share.weights[self._part]
        return (
            self._share.evaluator(x.reshape(len(x), -1)).outputs(weights, self.rows).cpu().numpy()
        )

    def losses(self, sample: str) -> Array:
        return self._share.losses(sample)[self._part]

    def errors(self, sample: str) -> Array:
        return self._share.errors(sample)[:, self._part]

    def gradient(self, index: int) -> DeepNetwork:
        weights = self._share.weights[self._part[index]].double()
        gradient = gradient_of(self._share.evaluator("train"), weights, 0, 0, self.rows[index])[1]
        return self._share.architecture.networks(gradient.cpu().numpy())

    @cached_property
    def layer_norms(self) -> Array:
        share = self._share
        return (
            share.norms_on_device[0][self._part] if share.weights.is_cuda else super().layer_norms
        )

    @cached_property
    def dead_fractions(self) -> Array:
        if self._share.weights.is_cuda:
            return self._share.norms_on_device[1][self._part]
        if not self._mixed:
            return super().dead_fractions
        own = zip(self.networks.weights[0], self.networks.biases[0], self._mixed, strict=True)
        shares = np.mean([silent_neurons(w, b, context.x) for w, b, context in own], axis=1)
        return np.where(np.isfinite(self.flat).all(1), shares, np.nan)


def error_rates(evaluator: Backend, weights: torch.Tensor, rows: Indices, y: Array) -> Array:
    """`MetricInputs.errors` on the evaluator's samples, whose labels are y [draws, n]."""
    size, found = max(1, 2**21 // y.shape[1]), []
    for part in (slice(first, first + size) for first in range(0, len(rows), size)):
        outputs = evaluator.outputs(weights[part], rows[part]).cpu().numpy()
        found.append(from_margins(outputs * y[rows[part] % len(y)]))
    return np.concatenate(found, axis=1)


def slabs(architecture: Architecture, members: int, at_least: int = 1) -> list[slice]:
    """Runs of members that are small enough to hold at once, with their pieces if they are deep."""
    most = 64 if architecture.depth > 1 and architecture.dim == 1 else 1024
    size = max(1, min(2**18 // architecture.size, most, -(-members // at_least)))
    return [slice(first, first + size) for first in range(0, members, size)]
