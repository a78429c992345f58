"""Scenarios in a plain training loop."""

import time
import warnings
from datetime import timedelta
from itertools import islice
from unittest import mock

import torch
import torch.distributed

from fastio.errors import SettingError
from fastio.loader import agreement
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
    loader = job.loader(max_batch_seconds=6)
    if job.rank == 0:
        loader.state_dict()  # As when only rank 0 saves: it must not wait for the others.
    torch.distributed.barrier()
    late = job.loader(max_batch_seconds=5)
    agreement._SEED_WAIT_SECONDS, usual = 0.2, agreement._SEED_WAIT_SECONDS
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if job.rank == 1:
            late.state_dict()
    agreement._SEED_WAIT_SECONDS = usual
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


def refusal_of(loader):
    try:
        list(loader)
    except SettingError as error:
        return str(error)
    return None


def run_new_loaders(job):
    runs = []
    for _ in range(2):
        torch.manual_seed(job.rank)
        runs.append([in_step(job.loader(max_batch_seconds=7)) for _ in range(3)])
    return runs


def run_looks(job):
    """One rank looks at batches by itself, and then all take an epoch."""
    epochs = {}
    for name, looker, looks in [("once", 0, 1), ("thrice", 0, 3), ("last_rank", 1, 1)]:
        loader = job.loader(seed=None if looker == 0 else 3)
        for _ in range(looks * (job.rank == looker)):
            next(iter(loader))
        epochs[name] = in_step(loader)
    loader = job.loader()
    kept = iter(loader)
    if job.rank == 0:
        next(kept)
        next(iter(job.loader()))
    epochs["kept_and_spare"] = in_step(loader)
    if job.rank == 0:
        list(islice(loader, 4))
    loader.set_epoch(5)
    epochs["then_set_epoch"] = in_step(loader)
    loader = job.loader(batch_size=128)
    if job.rank == 0:
        next(iter(loader))
    epochs["one_batch"] = in_step(loader)
    return epochs


def run_loop_of_looks(job):
    loader = job.loader()
    return rows_of(next(iter(loader)) for _ in range(16))


def run_disagreements(job):
    other_epochs, other_seeds, resumed_alone = (
        job.loader(seed=seed, max_batch_seconds=3 + n / 10)
        for n, seed in enumerate((1, job.rank, 1))
    )
    other_epochs.set_epoch(job.rank)
    if job.rank == 0:
        resumed_alone.load_state_dict(
            {**resumed_alone.state_dict(), "progress": [[job.world_size, 2]]}
        )
    unshuffled = job.loader(shuffle=False)
    unshuffled.set_epoch(job.rank)
    return [*map(refusal_of, (other_epochs, other_seeds, resumed_alone, unshuffled))]


def run_alone(job):
    loader = job.loader(shuffle=False)
    store = torch.distributed.distributed_c10d._get_default_store()
    usual = store.timeout
    store.set_timeout(timedelta(seconds=1))
    with mock.patch.object(agreement, "_PATIENCE_SECONDS", 0.1):
        refusal = refusal_of(loader) if job.rank == 0 else None
    store.set_timeout(usual)
    whole = rows_of(job.loader(shuffle=False, world_size=1)) if job.rank == 0 else None
    torch.distributed.barrier()
    return {"refusal": refusal, "whole": whole, "together": in_step(loader)}


def run_slow_ranks(job):
    """Neither a late rank 0 nor a rank with slow steps is taken for one that is absent."""
    loader = job.loader(shuffle=False)
    with mock.patch.object(agreement, "_PATIENCE_SECONDS", 0.1):
        batches = iter(loader)
        first = next(batches)
        torch.distributed.barrier()
        time.sleep(0.3 * bool(job.rank))
        slow = rows_of([first, *batches])
    time.sleep(0.3 * (job.rank == 0))
    return [slow, rows_of(loader)]


def run_late_ranks(job):
    """Each rank in turn begins a short loader long after the others have reached its end."""
    passes = []
    with mock.patch.object(agreement, "_PATIENCE_SECONDS", 0.05):
        for late_rank in range(job.world_size):
            loader = job.loader(batch_size=32, seed=0)
            time.sleep(0.5 * (job.rank == late_rank))
            passes.append(rows_of(loader))
    return passes


def run_other_settings(job):
    with mock.patch.object(agreement, "_PATIENCE_SECONDS", 0.1):
        return refusal_of(job.loader(batch_size=10 + job.rank, seed=0))


def run_stopped_early(job):
    """Runs of four steps. A mismatch is refused on all ranks at the same step."""

    def refusal(loader):
        try:
            in_step(islice(loader, 4))
        except SettingError as error:
            return str(error)
        finally:
            torch.distributed.barrier()

    other_epochs = job.loader(batch_size=2, seed=0)
    other_epochs.set_epoch(job.rank)
    refusals = [refusal(job.loader(batch_size=3, seed=42 + job.rank)), refusal(other_epochs)]
    # Without collectives, one rank runs ahead through Loaders with new seeds.
    time.sleep(0.2 * job.rank)
    for seed in range(3):
        list(islice(job.loader(batch_size=4, seed=seed), 5))
    return refusals


def run_uneven(job):
    """A rank that is a step short keeps up with the collectives, as under DDP's Join."""
    loader = job.loader(batch_size=1, uneven="allow")
    rows = in_step(loader)
    for _ in range(-(-len(job.records) // job.world_size) - len(rows)):
        torch.distributed.all_reduce(torch.ones(1))
    return rows
