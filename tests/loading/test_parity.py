"""With no fastio option, a Loader of a foreign dataset is a DataLoader."""

import inspect
import random

import pytest
import torch
from torch.utils import data

import fastio


class Noisy(data.Dataset):
    """Its items show which random stream made them."""

    def __init__(self, count, noise):
        self.count, self.noise, self.offset = count, noise, 0

    def __len__(self):
        return self.count

    def __getitem__(self, row):
        noise = torch.rand(2) if self.noise else torch.zeros(2)
        return {"row": row, "offset": self.offset, "noise": noise, "pair": (f"r{row}", [1.5, 2])}


class Batched(Noisy):
    def __getitems__(self, rows):
        return [self[row] for row in reversed(rows)]


class Stream(data.IterableDataset):
    def __init__(self, count, noise):
        self.items = Noisy(count, noise)

    def __iter__(self):
        return map(self.items.__getitem__, range(len(self.items)))


def mark_worker(worker):
    data.get_worker_info().dataset.offset = worker + 1


def drawn_arguments(case, *, threads):
    """Made anew for each loader, as samplers and generators hold state. Some are invalid."""
    draw = random.Random(case)
    count = draw.choice([0, 1, 7, 12, 23])
    kind = draw.choice([Noisy, Batched] if threads else [Noisy, Batched, Stream])
    dataset = kind(count, noise=not threads)
    workers = draw.choice([0, 1, 3] if threads else [0] * 10 + [1, 2])
    generator = torch.Generator().manual_seed(case)
    sampler = draw.choice(
        [
            data.SubsetRandomSampler(range(0, count, 2)),
            data.WeightedRandomSampler([1, 2, 3], 5) if count > 3 else [],
            data.DistributedSampler(range(count), 2, 1),
            list(range(count))[::-1],
        ]
    )
    chances = {
        "batch_size": (0.7, draw.choice([None, 1, 2, 5, 30])),
        "shuffle": (0.4, draw.choice([True, True, False, None])),
        "sampler": (0.2, sampler),
        "batch_sampler": (0.1, data.BatchSampler(sampler, 3, draw.random() < 0.5)),
        "collate_fn": (0.2, repr),
        "pin_memory": (0.1, True),
        "drop_last": (0.25, True),
        "generator": (0.3, generator),
        "in_order": (0.2 * (torch.__version__ >= "2.6"), workers > 1),
        # The DataLoader of torch 2.4 itself fails on this value.
        "pin_memory_device": (0.05 * (torch.__version__ >= "2.9"), "cpu"),
        "timeout": (0.3 * bool(workers), 60),
        "prefetch_factor": (0.4 if workers else 0.03, draw.choice([1, 3])),
        "persistent_workers": (0.4 if workers else 0.03, True),
        "worker_init_fn": (0.4 * (not threads), mark_worker),
        "multiprocessing_context": (0.3 * (workers and not threads), "fork"),
    }
    given = {name: value for name, (chance, value) in chances.items() if draw.random() < chance}
    return {"dataset": dataset, "num_workers": workers, **given}


def observed(kind, case, *, threads=False, **options):
    torch.manual_seed(case)
    arguments = drawn_arguments(case, threads=threads)
    try:
        loader = kind(**arguments, **options)
    except ValueError as error:
        return "refused", type(error), str(error).partition(" at 0x")[0]
    epochs = [[repr(batch) for batch in loader] for _ in range(2)]
    length = None if isinstance(loader.dataset, Stream) else (len(loader), len(iter(loader)))
    generator = arguments.get("generator", torch.default_generator)
    attributes = (loader.batch_size, loader.drop_last, type(loader.sampler), loader.num_workers)
    # A bare `iter` of DataLoader's workers draws from the sampler, and one of threads does not.
    return epochs, length, attributes, threads or torch.rand(1, generator=generator).item()


@pytest.mark.filterwarnings("ignore")
def test_random_arguments_give_dataloaders_batches_errors_and_random_state():
    outcomes = [observed(data.DataLoader, case) for case in range(160)]
    for case, expected in enumerate(outcomes):
        assert observed(fastio.Loader, case) == expected, drawn_arguments(case, threads=False)
    assert 20 < sum(outcome[0] == "refused" for outcome in outcomes) < 80


@pytest.mark.filterwarnings("ignore")
def test_threads_give_dataloaders_batches():
    def threaded(**arguments):
        return fastio.Loader(**arguments, threads=True)

    for case in range(24):
        expected = observed(data.DataLoader, case, threads=True)
        assert observed(threaded, case, threads=True) == expected, case


def test_every_dataloader_argument_is_taken_in_its_place_with_its_default():
    ours = inspect.signature(fastio.Loader).parameters
    for place, (name, theirs) in enumerate(inspect.signature(data.DataLoader).parameters.items()):
        assert (ours[name].kind, ours[name].default) == (theirs.kind, theirs.default)
        assert theirs.kind is theirs.KEYWORD_ONLY or list(ours)[place] == name


@pytest.mark.parametrize("device", [None, "cpu"])
def test_an_iterator_goes_on_after_an_error_as_dataloaders_does(device):
    batches = iter(fastio.Loader({0: 10, 2: 12}, sampler=range(3), device=device))
    assert next(batches) == 10
    with pytest.raises(KeyError):
        next(batches)
    assert list(batches) == [12]
