"""A DataModule's samples as a population takes them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lightning_perceptra.data.base import SampleData
from lightning_perceptra.errors import PerceptraError, check_memory
from lightning_perceptra.io.data_summary import Sample
from lightning_perceptra.io.inputs import two_classes
from lightning_perceptra.io.splits import SPLITS
from lightning_perceptra.theory.losses import Loss


class SeedDatasets:
    """One draw of the data for all members, or with `resample` one for each seed.

    Member i has draw i mod `len(draws)`.

    Attributes:
        data: The DataModule as it was given.
        each: That of each draw.
        inputs: The columns, the classes, and each draw's scaling.
        samples: Each draw's train, val and test as the weights and the loss take them: with any
            standardisation applied, and with classes as ±1.
    """

    def __init__(self, data: SampleData, seeds: Sequence[int], loss: Loss) -> None:
        self.data, self.inputs = data, data.run_inputs
        if data.resample:
            size = sum(getattr(data, name).x.nbytes * 2 for name in SPLITS)
            check_memory("Every seed's sample", 4 * size * len(seeds), "lower n or the seeds")
        self.each = [data.for_seed(seed) for seed in seeds] if data.resample else [data]
        if data.resample and self.inputs.mean:
            own = [draw.run_inputs for draw in self.each]
            means, scales = [i.mean for i in own], [i.scale for i in own]
            self.inputs = replace(self.inputs, mean=means, scale=scales)
        if loss.classifies:
            self.inputs = replace(self.inputs, classes=two_classes(data.all_targets()))
        elif self.inputs.classes:
            raise PerceptraError(
                "The target holds the texts {!r} and {!r}, not finite numbers: set loss to "
                "logistic, hinge or exponential, or choose another y.".format(*self.inputs.classes)
            )
        self.samples = [
            {name: self.transform(sample, index) for name, sample in draw.get_samples().items()}
            for index, draw in enumerate(self.each)
        ]

    def __len__(self) -> int:
        return len(self.each)

    def transform(self, sample: Sample, draw_index: int) -> Sample:
        """Convert a sample in the user's units into writeable arrays for one draw's members."""
        x, y = self.inputs[draw_index](sample.x), self.inputs.targets(sample.y)
        return Sample(np.require(x, requirements="W"), np.require(y, requirements="W"))

    def stacked(self, name: str) -> Sample:
        """That sample of every draw: x [draws, n, d] and y [draws, n]."""
        return stack([own[name] for own in self.samples])


def stack(samples: Sequence[Sample]) -> Sample:
    """Samples of one size along a new first axis. A single one is not copied."""
    x, y = (np.stack(own) if len(own) > 1 else own[0][None] for own in zip(*samples, strict=True))
    return Sample(x, y)
