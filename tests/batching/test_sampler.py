"""The sampler's arguments, its plans, and what trainers ask of it."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

from fastio import BucketSampler
from fastio.batching.ordering import random_bits
from fastio.errors import SettingError
from tests.batching.measures import rows_of, speech_like

SECONDS = speech_like(101)[:, 0]


class EchoDataset:
    def __getitems__(self, batch):
        return [list(batch), batch.epoch, batch.seed]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stock_dataloader_passes_on_epoch_and_seed(workers):
    sampler = BucketSampler(SECONDS, max_batch_length=60, seed=3)
    loader = DataLoader(EchoDataset(), batch_sampler=sampler, collate_fn=list, num_workers=workers)
    for epoch in range(2):
        assert list(loader) == [[batch, epoch, 3] for batch in sampler.plan(epoch)]
        assert len(loader) == len(sampler.plan(epoch))


def test_trainers_find_a_distributed_sampler_on_the_same_counter():
    sampler = BucketSampler(SECONDS, max_batch_length=60, rank=1, world_size=2)
    rows = sampler.sampler
    assert isinstance(rows, DistributedSampler)
    rows.set_epoch(4)
    assert (rows.epoch, rows.rank, rows.num_replicas) == (4, 1, 2)
    assert len(rows) == rows.num_samples == len(list(rows))
    assert list(rows) == rows_of(sampler) == rows_of(sampler.plan(4))


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"batch_size": 8}, 8),
        ({"batch_size": 8, "max_batch_length": 60}, None),
        ({"batch_size": 10, "rank": 0, "world_size": 2}, None),
    ],
)
def test_batch_size_is_a_number_only_if_batches_have_it(options, size):
    assert BucketSampler(SECONDS, **options).batch_size == size


def test_a_late_seed_is_fetched_once_and_then_pickles():
    calls = []
    sampler = BucketSampler(SECONDS, batch_size=8, seed=lambda: calls.append(1) or 5)
    sampler.sampler.set_epoch(1)
    assert (len(sampler), calls) == (13, [])
    with ThreadPoolExecutor(4) as pool:
        plans = list(pool.map(sampler.plan, range(16)))
    assert calls == [1]
    expected = BucketSampler(SECONDS, batch_size=8, seed=5)
    assert [list(plan) for plan in plans] == [list(expected) for _ in range(16)]
    copy = pickle.loads(pickle.dumps(sampler))
    copy.sampler.set_epoch(2)
    assert (list(copy), list(sampler)) == (list(plans[2]), list(plans[1]))


def test_a_plan_is_a_sequence_of_lists_of_ints():
    plan = BucketSampler(SECONDS, batch_size=8).plan(0)
    batches = list(plan)
    assert (plan[-1], plan[3], plan[2:9:3]) == (batches[-1], batches[3], batches[2:9:3])
    assert {type(row) for row in rows_of(plan)} == {int}
    plan[0].clear()
    assert plan[0] == batches[0]
    with pytest.raises(IndexError):
        plan[13]


def test_keys_are_equal_exactly_when_the_batches_are():
    plans = [
        BucketSampler(SECONDS, batch_size=size, shuffle=shuffle, seed=seed).plan(
            epoch, start_step=step
        )
        for size in (8, 9, 8)
        for shuffle in (False, True)
        for seed, epoch, step in [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
    ]
    contents = [tuple((*batch, batch.epoch, batch.seed) for batch in plan) for plan in plans]
    keys = [plan.key for plan in plans]
    assert len(set(keys)) == len(set(contents)) == len(set(zip(keys, contents, strict=True))) == 16


def test_the_type_of_the_lengths_does_not_matter_and_they_are_copied():
    lengths = np.ceil(SECONDS)
    forms = [lengths, lengths.astype(np.uint8), lengths.tolist(), torch.tensor(lengths).float()]
    samplers = [BucketSampler(form, max_batch_length=60, bucket=False) for form in forms]
    lengths[:] = 1
    assert len({(str(sampler.state_dict()), sampler.plan(0).key) for sampler in samplers}) == 1


def test_random_bits_are_splitmix64():
    def unmix(bits):
        for shift, factor in ((31, 0x94D049BB133111EB), (27, 0xBF58476D1CE4E5B9), (30, 1)):
            bits ^= (bits >> shift) ^ (bits >> 2 * shift)
            bits = bits * pow(factor, -1, 2**64) % 2**64
        return bits

    assert unmix(0xE220A8397B1DCDAF) == 0x9E3779B97F4A7C15  # the reference's first output
    states = np.array([unmix(bits) for bits in random_bits(9, "any").tolist()], dtype=np.uint64)
    assert set(np.diff(states).tolist()) == {0x9E3779B97F4A7C15}


def test_planning_does_not_import_torch():
    program = "import fastio, sys; list(fastio.BucketSampler([1], batch_size=1))\n"
    subprocess.run(
        [sys.executable, "-c", program + "assert 'torch' not in sys.modules"], check=True
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lengths": [1, float("nan")]}, "row 1 has nan"),
        ({"lengths": [[1, 1], [1, 1], [2, -1]]}, "row 2"),
        ({"lengths": [1, float("inf")]}, "finite"),
        ({"lengths": [[1, 2, 3]]}, r"\[N\] or \[N, 2\]"),
        ({"lengths": [[1, 2], [3]]}, "array of numbers"),
        ({"lengths": ["1", "2"]}, "array of numbers"),
        ({"lengths": [1, None]}, "array of numbers"),
        ({"lengths": 5}, "array of numbers"),
        ({"batch_size": None}, "nothing limits a batch"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"batch_size": 2.5}, "batch_size must be an integer"),
        ({"max_batch_length": 0}, "max_batch_length must be a positive"),
        ({"max_batch_tokens": float("nan")}, "max_batch_tokens must be a positive"),
        ({"max_batch_cost": "9"}, "max_batch_cost must be a positive"),
        ({"max_batch_cost": 9}, "needs two lengths"),
        ({"max_batch_length": 9, "drop_last": True}, "drop_last"),
        ({"uneven": "drop"}, "'fill' or 'allow'"),
        ({"seed": None}, "seed must be an integer"),
        ({"rank": 2, "world_size": 2}, "less than world_size"),
        ({"world_size": 0}, "world_size must be at least 1"),
        ({"weights": [1]}, "each of the 2 rows"),
        ({"weights": [0, 0]}, "at least one must be positive"),
        ({"weights": [1, -1]}, "row 1"),
        ({"weights": [1, 2], "shuffle": False}, "need shuffle=True"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(SettingError, match=message):
        BucketSampler(**{"lengths": [1, 2], "batch_size": 2} | options)
