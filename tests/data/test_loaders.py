"""A population trains on exactly the rows that a user's loader yields, or refuses it."""

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback, Trainer
from reference import QUIET
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, TensorDataset

import lightning_perceptra as lp
from lightning_perceptra.data.loaders import LoaderData, read_loader

X = torch.arange(40.0)[:, None]
DATASET = TensorDataset(X, -X)


class Noisy(torch_data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return torch.rand(1), torch.zeros(1)


class Stream(torch_data.IterableDataset):
    def __init__(self, yielded_count):
        self.yielded_count = yielded_count

    def __len__(self):
        return 12

    def __iter__(self):
        return (DATASET[index] for index in range(self.yielded_count))


class DoublingLoader(DataLoader):
    def __iter__(self):
        return ((2 * x, y) for x, y in super().__iter__())


def collate_centred(items):
    x, y = torch_data.default_collate(items)
    return x - x.mean(0), y


@pytest.mark.parametrize(
    "dataset",
    [
        DATASET,
        torch_data.Subset(DATASET, range(5, 40)),
        lp.Convex1D(n=40).train_dataloader().dataset,
    ],
)
@pytest.mark.parametrize(
    "options",
    [
        {"sampler": torch_data.SequentialSampler(range(30))},
        {"sampler": torch_data.RandomSampler(range(30))},
        {"sampler": torch_data.SubsetRandomSampler(torch.tensor([9, 3, 3, 20]))},
        {"sampler": [7, 1, 4]},
        {"sampler": torch_data.DistributedSampler(range(12), num_replicas=1, rank=0)},
        {"sampler": range(30), "drop_last": True},
        {"collate_fn": collate_centred},
    ],
)
def test_the_sample_is_what_the_loader_yields(dataset, options):
    loader = DataLoader(dataset, 3, **options)
    expected = torch.cat([torch.cat(batch, dim=1) for batch in loader]).numpy()
    actual = np.column_stack(LoaderData(loader).train)
    np.testing.assert_allclose(sorted(map(tuple, actual)), sorted(map(tuple, expected)), atol=1e-6)


def test_a_stream_is_read_as_it_is_yielded():
    assert LoaderData(DataLoader(Stream(12), 5)).train.x[:, 0].tolist() == list(range(12))


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        (DataLoader(torch_data.ConcatDataset([DATASET, Noisy()]), 2), "random transforms"),
        (DataLoader(DATASET, 8, shuffle=True, collate_fn=collate_centred), "mixes rows"),
        (DataLoader(DATASET, 8, collate_fn=lambda b: torch_data.default_collate(b[1:])), "35 rows"),
        (DataLoader(Stream(10), 5), "10 rows for 12"),
        (DoublingLoader(DATASET, 8), "__iter__"),
        (DataLoader(DATASET, 8, sampler=range(30), drop_last=True), "drop_last"),
        (DataLoader(DATASET, 8, sampler=torch_data.DistributedSampler(DATASET, 2, 0)), "sampler"),
        (DataLoader(DATASET, 8, sampler=torch_data.RandomSampler(DATASET, False, 9)), "sampler"),
    ],
)
def test_a_loader_without_a_fixed_sample_is_refused(loader, message):
    for read in (LoaderData, read_loader):
        with pytest.raises(lp.PerceptraError, match=message):
            read(loader)


def test_sampling_with_replacement_is_for_training_only():
    loader = DataLoader(DATASET, 8, sampler=torch_data.RandomSampler(DATASET, replacement=True))
    assert LoaderData(loader).sampling == "replacement"
    with pytest.raises(lp.PerceptraError, match="replacement=True"):
        read_loader(loader)


def test_edits_to_a_datamodules_loader_before_the_fit_apply():
    data = lp.Convex1D(n=6)
    loader = data.train_dataloader()
    np.testing.assert_array_equal(LoaderData(loader).train.y, data.train.y)
    loader.dataset.tensors[1].fill_(3)
    assert LoaderData(loader).train.y.tolist() == [3] * 6


def test_edits_to_the_dataset_during_the_fit_are_refused():
    y = torch.zeros(40)

    class LabelNoise(Callback):
        def on_train_batch_end(self, *_):
            y.add_(1)

    trainer = Trainer(max_steps=3, callbacks=[LabelNoise()], **QUIET)
    with pytest.raises(lp.PerceptraError, match="modified during the fit"):
        trainer.fit(lp.PerceptronModule(width=2), DataLoader(TensorDataset(X, y), 8))
