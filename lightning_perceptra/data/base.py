"""What every DataModule shares: three samples, and what is known about their target."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.random import Generator
from torch.utils.data import DataLoader, TensorDataset

from lightning_perceptra.arrays import Array
from lightning_perceptra.configured import Configured, arguments_of
from lightning_perceptra.engine.batches import SAMPLINGS
from lightning_perceptra.errors import (
    PerceptraError,
    check_choice,
    check_count,
    check_flag,
    check_memory,
    check_number,
)
from lightning_perceptra.io.data_summary import DataFingerprint, Sample
from lightning_perceptra.io.inputs import Inputs
from lightning_perceptra.io.splits import SPLITS, Split, derive_data_seed
from lightning_perceptra.io.training_data import TrainingData, get_stage_sample
from lightning_perceptra.lightning_api import LightningDataModule
from lightning_perceptra.theory.perceptron import Perceptron


class SampleDataset(TensorDataset):
    """A sample as pairs (x [d], y [1]), in the user's units.

    Attributes:
        sample: The same values in float64.
        inputs: The columns and the scaling that a population takes over with them.
    """

    def __init__(self, sample: Sample, inputs: Inputs, dtype: torch.dtype) -> None:
        x, y = (torch.tensor(array, dtype=dtype) for array in sample)
        super().__init__(x, y[:, None])
        self.sample, self.inputs = sample, inputs

    def get_columns(self) -> Sample | tuple[torch.Tensor, ...]:
        """Return the float64 `sample`, or the tensors if they have been modified."""
        is_unmodified = all(
            torch.equal(tensor.flatten(), torch.tensor(array, dtype=tensor.dtype).flatten())
            for tensor, array in zip(self.tensors, self.sample, strict=True)
        )
        return self.sample if is_unmodified else self.tensors


class SampleData(Configured, LightningDataModule):
    """Owns a training sample, and validation and test samples that may be empty.

    The samples are in the user's units, and their arrays are read-only.

    Args:
        batch_size: Points per update. Null is the full batch.
        seed: Seeds the samples, which all members share.
        sampling: How batches are drawn: replacement; shuffle, which visits every point once an
            epoch; or sequential, which does so in order.
        resample: Give each of the population's seeds its own samples. Seed s gets those that this
            class gives for the `seed` s + 1,000,003 × `seed`.
    """

    radial = False  # whether the target depends on |x| alone
    sawtooth_order: int | None = None  # the k of a target Tᵏ
    row_split: Split | None = None  # how a table's rows are divided into the samples

    def __init__(
        self,
        batch_size: int | None,
        seed: int,
        sampling: str = "replacement",
        resample: bool = False,
    ) -> None:
        super().__init__()
        self.batch_size = None if batch_size is None else check_count("batch_size", batch_size)
        self.seed = check_count("seed", seed, low=0)
        self.sampling = check_choice("sampling", sampling, SAMPLINGS)
        self.resample = check_flag("resample", resample)

    def for_seed(self, seed: int) -> Self:
        """The data that the members with this seed train on."""
        return self._reseeded(derive_data_seed(self.seed, seed)) if self.resample else self

    def _reseeded(self, seed: int) -> Self:
        arguments = {k: v for k, v in arguments_of(self).items() if k != "resample"}
        arguments["seed"] = seed
        own = type(self)(**arguments)
        own.resample = False  # a subclass may set it by itself
        return own

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"trainer": None}  # a copy of a module takes its data along

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for name in state.keys() & SPLITS:  # a copied array is writeable again
            setattr(self, name, Sample(*state[name]).to_read_only())

    def restore_split(self, summary: DataFingerprint | None) -> Self:
        """Return these data as the stored run with this `summary` divided them."""
        return self

    def check_unmodified(self) -> None:
        """Raise a `PerceptraError` if the source of the samples has changed since it was read."""

    def split(self, index: int) -> Sample:
        """The training (0), validation (1) or test (2) sample."""
        raise NotImplementedError

    @cached_property
    def train(self) -> Sample:
        return self.split(0).to_read_only()

    @cached_property
    def val(self) -> Sample:
        return self.split(1).to_read_only()

    @cached_property
    def test(self) -> Sample:
        return self.split(2).to_read_only()

    def get_samples(self) -> dict[str, Sample]:
        """Return the samples `train`, `val` and `test` by name."""
        return {name: getattr(self, name) for name in SPLITS}

    @cached_property
    def run_inputs(self) -> Inputs:
        """The columns and the scaling that a population takes over."""
        return Inputs(self.train.x.shape[1])

    @cached_property
    def mirror(self) -> float | None:
        """With one input, the point about which the target is even, if there is one."""
        if self.train.x.shape[1] > 1 or self.radial:
            return 0.0 if self.radial else None
        order = np.argsort(self.train.x[:, 0])
        x, y = self.train.x[order, 0], self.train.y[order]
        even = np.ptp(x + x[::-1]) < 1e-9 * np.ptp(x) and np.ptp(y - y[::-1]) < 1e-9 * np.ptp(y)
        return float(x[0] + x[-1]) / 2 if even else None

    def describe(self) -> dict[str, Any]:
        """What a run folder records about the data, beyond its config."""
        n, dim = self.train.x.shape
        sizes = {"n": n, "dim": dim, "n_val": len(self.val.y), "n_test": len(self.test.y)}
        return (
            {
                "class_path": f"{type(self).__module__}.{type(self).__name__}",
                "batch_size": self.batch_size,
            }
            | sizes
            | ({"resample": True} if self.resample else {})
        )

    def all_targets(self) -> Any:
        """Every target as the user gave it, for the classes to be found among."""
        return np.concatenate([getattr(self, name).y for name in SPLITS])

    def clean_targets(self) -> Array | None:
        """The test sample's labels without their noise, if they have any and those are known."""
        return None

    def radial_profile(self) -> Callable[[Array], Array] | None:
        """The exact minimum norm solution as a function of the radius, where it is known."""
        return None

    def sample_network(self, width: int, rng: Generator) -> Perceptron:
        """A network sampled from the target's exact representation."""
        raise PerceptraError(f"{type(self).__name__} has no representation: choose another init.")

    def select_samples(self, stage: str, training_data: TrainingData) -> list[Sample]:
        """Select what to validate, test or predict on, for a population with `training_data`.

        Returns:
            One sample for all members, or one for each seed. Predictions always share one.
        """
        draws = [self]
        if self.resample and stage != "predict":
            draws = [self.for_seed(seed) for seed in training_data.seeds]
        return [get_stage_sample(stage, draw.get_samples()) for draw in draws]

    def train_dataloader(self) -> Any:
        return self._loader(self.train, shuffle=self.sampling != "sequential")

    def val_dataloader(self) -> Any:
        return self._loader(self.val)

    def test_dataloader(self) -> Any:
        return self._loader(self.test)

    def predict_dataloader(self) -> Any:
        return self._loader(get_stage_sample("predict", self.get_samples()))

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        """Standardise the batches of any LightningModule but a population, which does so itself."""
        module = self.trainer.lightning_module if self.trainer else None
        if hasattr(module, "population_checkpoint") or self.run_inputs.mean is None:
            return batch
        (x, y), dtype = batch, self._get_batch_dtype()
        return [torch.tensor(self.run_inputs(x), dtype=dtype, device=x.device), y.to(dtype)]

    def _get_batch_dtype(self) -> torch.dtype:
        is_double = self.trainer is not None and self.trainer.precision == "64-true"
        return torch.float64 if is_double else torch.get_default_dtype()

    def _loader(self, sample: Sample, shuffle: bool = False) -> Any:
        if not len(sample.y):
            return []
        # In float32, a column whose mean dwarfs its spread would be lost before it is standardised.
        dtype = torch.float64 if self.run_inputs.mean else self._get_batch_dtype()
        return DataLoader(
            SampleDataset(sample, self.run_inputs, dtype),
            self.batch_size or len(sample.y),
            shuffle=shuffle,
            generator=torch.Generator().manual_seed(self.seed),
        )


class SyntheticData(SampleData):
    """Inputs from a distribution, labelled by a target function.

    A subclass defines `draw` and `target`. It sets `radial = True` if the target depends on |x|
    alone, and a run then measures the symmetry.

    Args:
        dim: The input dimension.
        n: Training points.
        noise: The standard deviation of Gaussian noise on the labels of all three samples.
        n_val: Validation points.
        n_test: Test points.
    """

    def __init__(
        self,
        dim: int,
        n: int,
        batch_size: int | None = None,
        noise: float = 0.0,
        n_val: int = 256,
        n_test: int = 1024,
        seed: int = 0,
        sampling: str = "replacement",
        resample: bool = False,
    ) -> None:
        super().__init__(batch_size, seed, sampling, resample)
        self.dim, self.n = check_count("dim", dim), check_count("n", n)
        self.noise = check_number("noise", noise, 0)
        self._sizes = self.n, check_count("n_val", n_val, 0), check_count("n_test", n_test, 0)
        check_memory("The data", 40 * sum(self._sizes) * (self.dim + 1), "lower n or dim")

    def draw(self, n: int, rng: Generator) -> Array:
        """Inputs [n, dim] from the distribution."""
        raise NotImplementedError

    def draw_training(self, n: int, rng: Generator) -> Array:
        return self.draw(n, rng)

    def target(self, x: Array) -> Array:
        """The noiseless labels [n] of inputs [n, dim]."""
        raise NotImplementedError

    def observe(self, clean: Array, rng: Generator) -> Array:
        """The labels with their noise."""
        return clean + self.noise * rng.standard_normal(len(clean))

    def clean_targets(self) -> Array | None:
        return self.target(self.test.x) if self.noise and len(self.test.y) else None

    def split(self, index: int) -> Sample:
        n, rng = self._sizes[index], np.random.default_rng([self.seed, 2, index])
        if not n:
            return Sample(np.empty((0, self.dim)), np.empty(0))
        x = self.draw(n, rng) if index else self.draw_training(n, rng)
        with np.errstate(all="ignore"):
            y = self.observe(self.target(x), rng)
        if not (np.isfinite(x).all() and np.isfinite(y).all()):
            raise PerceptraError(
                "The data overflow or are not numbers: check the target and range."
            )
        return Sample(x, y)
