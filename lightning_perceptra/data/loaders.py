"""A user's own DataLoader or Dataset, read once into a sample.

The kernels draw their own batches. So a loader is accepted only if it yields a fixed set of rows,
in batches that one of the kernels' sampling modes reproduces.
"""

from collections.abc import Iterable, Sequence, Sized
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import (
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    default_collate,
)

from lightning_perceptra.arrays import as_floats
from lightning_perceptra.data.base import SampleData, SampleDataset
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.data_summary import Sample
from lightning_perceptra.io.inputs import Inputs
from lightning_perceptra.io.tables import check_samples


class LoaderData(SampleData):
    """The rows of a training loader and a validation loader, with the first one's batches.

    Each member draws its own order from its seed, so a loader's generator has no effect.

    Args:
        train: The training loader or Dataset.
        val: The validation loader or Dataset, if there is one.
        inputs: The scaling of the DataModule that made the loaders, if it is this package's.
    """

    def __init__(self, train: Any, val: Any = None, inputs: Inputs | None = None) -> None:
        loader = _to_loader(train)
        super().__init__(loader.batch_size, 0, _inspect_sampler(loader).sampling)
        self.train = _read_rows(loader).to_read_only()
        self.test = Sample(self.train.x[:0], self.train.y[:0])
        self.val = self.test if val is None or val == [] else read_loader(val).to_read_only()
        dataset = _unwrap_subsets(loader.dataset)
        if isinstance(dataset, SampleDataset):
            inputs = dataset.inputs
        if inputs is not None and inputs.mean is not None:
            self.run_inputs = replace(inputs, classes=None)  # a loader's targets are numbers
        tensors = dataset.tensors if isinstance(dataset, TensorDataset) else ()
        self._tensor_versions = [(t, t._version) for t in tensors if not t.is_inference()]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_tensor_versions": []}

    def check_unmodified(self) -> None:
        if any(tensor._version != version for tensor, version in self._tensor_versions):
            raise PerceptraError(
                "The training dataset's tensors were modified during the fit, and a population "
                "trains on a fixed sample: modify them before the fit."
            )


def read_loader(source: Any) -> Sample:
    """Read the pairs (x, y) that a loader or a Dataset is evaluated on.

    Raises:
        PerceptraError: If it does not yield the same rows in every epoch.
    """
    loader = _to_loader(source)
    if _inspect_sampler(loader).sampling == "replacement":
        raise PerceptraError(
            "A sampler with replacement=True would score other rows each time: remove it from the "
            "loader for validation, test or predict."
        )
    return _read_rows(loader)


class _Rows(NamedTuple):
    """The dataset indices that a sampler visits, and the sampling mode that visits them alike."""

    indices: Sequence[int]
    sampling: str


def _to_loader(source: Any) -> DataLoader[Any]:
    """Return `source` as a loader with stock iteration. A Dataset is one batch."""
    if isinstance(source, list) and len(source) == 1:
        source = source[0]
    dataset = source.dataset if isinstance(source, DataLoader) else source
    if not (isinstance(dataset, Sized) and isinstance(source, DataLoader | Dataset)):
        raise PerceptraError(
            f"A population needs one DataLoader or Dataset with a length, and got a "
            f"{type(dataset).__name__}: give one, or use Table(x=x, y=y)."
        )
    if not isinstance(source, DataLoader):
        return DataLoader(source, max(1, len(dataset)))
    if type(source).__iter__ is not DataLoader.__iter__:
        raise PerceptraError(
            f"{type(source).__name__}.__iter__ would never be called, as the kernels draw their "
            "own batches: transform the rows in the Dataset, and use a plain DataLoader."
        )
    return source


def _inspect_sampler(loader: DataLoader[Any]) -> _Rows:
    """A sampler has its own data source, which may be shorter than the loader's dataset."""
    sampler: Any = loader.sampler
    rows = None
    if isinstance(loader.dataset, IterableDataset):
        rows = _Rows(range(len(loader.dataset)), "sequential")  # type: ignore[arg-type]
    elif isinstance(sampler, list | tuple | range):
        rows = _Rows(sampler, "sequential")
    elif type(sampler) is SequentialSampler:
        rows = _Rows(range(len(sampler)), "sequential")
    elif type(sampler) is SubsetRandomSampler:
        rows = _Rows([int(index) for index in sampler.indices], "shuffle")
    elif type(sampler) is RandomSampler and len(sampler) == len(sampler.data_source):
        rows = _Rows(range(len(sampler)), "replacement" if sampler.replacement else "shuffle")
    elif type(sampler) is DistributedSampler and _covers_all_ranks(sampler):
        indices = range(len(sampler.dataset))  # type: ignore[arg-type]
        rows = _Rows(indices, "shuffle" if sampler.shuffle else "sequential")
    if rows is None or loader.batch_size is None:
        raise PerceptraError(
            f"A population cannot follow this loader's sampler ({type(sampler).__name__}, "
            f"batch_size={loader.batch_size}): give it a batch_size, and shuffle=True or False."
        )
    if loader.drop_last and len(rows.indices) % loader.batch_size:
        raise PerceptraError("A population uses every row: set drop_last=False.")
    return rows


def _covers_all_ranks(sampler: DistributedSampler[Any]) -> bool:
    """Whether the run's ranks together visit every row of the sampler's dataset."""
    rank_count = dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1
    drops_rows = sampler.drop_last and len(sampler.dataset) % rank_count  # type: ignore[arg-type]
    return sampler.num_replicas == rank_count and not drops_rows


def _read_rows(loader: DataLoader[Any]) -> Sample:
    """Read the rows that `loader` yields, in the order of its sampler's indices."""
    indices, sampling = _inspect_sampler(loader)
    dataset: Any = loader.dataset
    if loader.collate_fn is default_collate and type(dataset) in (TensorDataset, SampleDataset):
        columns = dataset.get_columns() if type(dataset) is SampleDataset else dataset.tensors
        return _concatenate_batches([[column[np.asarray(indices)] for column in columns]])

    # A second pass exposes random transforms. If the loader shuffles, that pass has other batches,
    # which also exposes a collate_fn that mixes the rows of a batch.
    order = np.arange(len(indices))
    if sampling != "sequential":
        order = np.random.default_rng(0).permutation(order)
    with torch.random.fork_rng([]):
        sample = _read_pass(loader, list(indices))
        repeated = _read_pass(loader, [indices[position] for position in order.tolist()])
    if len(sample.y) != len(indices):
        raise PerceptraError(
            f"The loader yields {len(sample.y):,} rows for {len(indices):,} items: make it yield "
            "one row (x, y) for each item of its dataset."
        )
    if not _matches(repeated, (sample.x[order], sample.y[order])):
        raise PerceptraError(
            "The loader gives other values each time it is read, and a population trains on a "
            "fixed sample: remove its random transforms, and any collate_fn that mixes rows."
        )
    return sample


def _read_pass(loader: DataLoader[Any], indices: list[int]) -> Sample:
    if isinstance(loader.dataset, IterableDataset):
        return _concatenate_batches(loader)
    ordered_loader = DataLoader(
        loader.dataset,
        loader.batch_size,
        sampler=indices,
        collate_fn=loader.collate_fn,
        # Workers matter only if they are initialised to change what the dataset returns.
        num_workers=loader.num_workers if loader.worker_init_fn else 0,
        worker_init_fn=loader.worker_init_fn,
    )
    return _concatenate_batches(ordered_loader)


def _matches(actual: Iterable[np.ndarray], expected: Iterable[np.ndarray]) -> bool:
    """Whether two samples are equal up to float32 rounding."""
    return all(
        a.shape == b.shape and np.allclose(a, b, rtol=3e-7, atol=1e-37)
        for a, b in zip(actual, expected, strict=True)
    )


def _unwrap_subsets(dataset: Dataset[Any]) -> Dataset[Any]:
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    return dataset


def _concatenate_batches(batches: Iterable[Any]) -> Sample:
    inputs, targets = [], []
    for batch in batches:
        if not isinstance(batch, list | tuple) or len(batch) != 2:
            raise PerceptraError("The dataset's items are not pairs: make each one (x, y).")
        inputs.append(as_floats("x", batch[0]))
        targets.append(as_floats("y", batch[1]))
    if not inputs:
        raise PerceptraError("The dataset is empty: give it at least one pair (x, y).")
    return Sample(*check_samples(np.concatenate(inputs), np.concatenate(targets)))
