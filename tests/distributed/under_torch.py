"""Scenarios in a plain training loop."""

import warnings

import torch
import torch.distributed

from fastio.loading import seeding
from tests.distributed.job import digest
from tests.loading.helpers import rows_of


def in_step(loader):
    """An epoch's rows, with a collective at each step, as DDP has."""
    rows = []
    for batch in loader:
        torch.distributed.all_reduce(torch.ones(1))
        rows.append(batch["index"].tolist())
    return rows


def run_table(job):
    return {
        name: {"epochs": [in_step(loader), in_step(loader)], "length": len(loader)}
        for name, loader in job.table_loaders().items()
    }


def run_built_early(job):
    return {"epochs": [in_step(job.early_loader)], "length": job.early_length}


def run_seeds(job):
    loader = job.loader()
    if job.rank == 0:
        loader.state_dict()  # As when only rank 0 saves: it must not wait for the others.
    torch.distributed.barrier()
    late = job.loader(max_batch_seconds=5)
    seeding._WAIT_SECONDS, usual = 0.2, seeding._WAIT_SECONDS
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if job.rank == 1:
            late.state_dict()
    seeding._WAIT_SECONDS = usual
    torch.distributed.barrier()
    return [loader.state_dict()["seed"], late.state_dict()["seed"], len(caught)]


def run_resume(job):
    dataset = job.dataset(features="vits-mel", sample_rate=22050)
    loader, states, expected = job.loader(dataset, num_workers=3), [], []
    for batch in loader:
        states.append(loader.state_dict())
        expected.append(digest(batch))
    expected += map(digest, loader)
    resumed = []
    for state in states:
        loader = job.loader(dataset, seed=5, num_workers=0)
        loader.load_state_dict(state)
        resumed.append([*map(digest, loader), digest(next(iter(loader)))])
    return {"states": states, "expected": expected, "resumed": resumed}


def run_other_world_size(job):
    alone = job.loader(seed=1, world_size=1)
    done = rows_of(batch for _, batch in zip(range(3), alone, strict=False))
    loader = job.loader()
    loader.load_state_dict(alone.state_dict())
    return {"done": done, "rest": in_step(loader)}
