"""Plans under `pack=True`, from both planners."""

import json
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

from fastio import BucketSampler
from fastio.batching.blocks import BLOCK_SHARE, Placement
from fastio.batching.pack_windows import PackWindowPlanner
from fastio.errors import FastioWarning, SettingError

STATES = Path(__file__).with_name("pack_states_v1.json")


@dataclass
class Stored:
    """Rows of a kilobyte each, in blocks of 16."""

    columns: np.ndarray
    row_weights: np.ndarray | None = None

    def __len__(self):
        return self.columns.shape[1]

    def lengths(self, rows):
        return self.columns[:, rows]

    def placement(self, rows):
        ones = np.ones(len(rows), np.int64)
        return Placement(1000 * ones, BLOCK_SHARE // 16 * ones, ones == 0)

    def weights(self, rows):
        return None if self.row_weights is None else self.row_weights[rows]


def whole(lengths, **options):
    return BucketSampler(lengths, pack=True, **options)


def windowed(lengths, *, window_rows=500, seed=0, rank=0, world_size=1, weights=None, **options):
    columns = np.atleast_2d(np.asarray(lengths, float).T)
    settings = whole(np.asarray(lengths)[:0], **options).settings
    planner = PackWindowPlanner(Stored(columns, weights), settings, 1000 * window_rows)
    return BucketSampler.from_planner(planner, seed=seed, rank=rank, world_size=world_size)


def spread(count, low=20, high=400):
    return low + np.arange(count) * 7919 % 10007 % (high - low)


LENGTHS = {
    "spread": spread(3000),
    "sorted": np.sort(spread(3000)),
    "equal": np.full(1000, 300),
    "over half": spread(600, 1025, 2048),
    "a few giants": np.where(np.arange(3000) % 50, spread(3000, 1, 30), 2048),
    "long, then short": np.append(spread(500, 1100, 1200), spread(3000, 1, 60)),
    "with empty rows": spread(1000) * (np.arange(1000) % 3 > 0),
    "fractions": spread(2000) / 3,
    "few": spread(7),
}
planners = pytest.mark.parametrize("make", [whole, windowed])


def rows_of(batches):
    return sorted(row for batch in batches for row in batch)


def fill(sampler, lengths, budget, epoch=0):
    return sum(lengths[batch].sum() for batch in sampler.plan(epoch)) / (len(sampler) * budget)


@planners
@pytest.mark.parametrize("name", LENGTHS)
@pytest.mark.parametrize(("world_size", "shuffle"), [(1, True), (3, True), (2, False)])
def test_each_epoch_has_each_row_once_within_the_budget(make, name, world_size, shuffle):
    lengths = LENGTHS[name]
    options = {"max_batch_length": 2048, "world_size": world_size, "shuffle": shuffle}
    ranks = [make(lengths, rank=rank, **options) for rank in range(world_size)]
    for epoch in range(3):
        plans = [each.plan(epoch) for each in ranks]
        assert {len(plan) for plan in plans} == {len(ranks[0])}
        batches = [batch for plan in plans for batch in plan]
        assert rows_of(batches) == list(range(len(lengths)))
        assert all(batch and lengths[batch].sum() <= 2048 for batch in batches)


@planners
def test_the_other_limits_hold_too(make):
    lengths = np.stack([spread(2000, 1, 30), spread(2000)[::-1]], axis=1)
    batches = list(make(lengths, max_batch_tokens=1500, max_batch_length=200, batch_size=9))
    assert rows_of(batches) == list(range(2000))
    assert max(map(len, batches)) == 9
    assert max(len(batch) * lengths[batch, 0].max() for batch in batches) <= 200
    assert max(lengths[batch, 1].sum() for batch in batches) == 1500


@planners
def test_packs_are_full_and_new_in_each_epoch(make):
    lengths = spread(20_000)
    sampler = make(
        lengths, max_batch_tokens=2048, **({"window_rows": 5000} if make is windowed else {})
    )
    assert fill(sampler, lengths, 2048) > 0.985
    first, second = ({frozenset(batch) for batch in sampler.plan(epoch)} for epoch in (0, 1))
    assert not first & second


@planners
@pytest.mark.parametrize("split", ["train-clean-100", "dev-clean"])
@pytest.mark.parametrize("budget", [4096, 8192])
def test_librispeech_fills_97_percent(make, split, budget, data):
    path = data / "durations" / f"librispeech_{split}.tsv"
    lengths = np.ceil(50 * np.genfromtxt(path, skip_header=1, usecols=0))
    options = {"window_rows": 1 << 15} if make is windowed else {}
    assert fill(make(lengths, max_batch_tokens=budget, **options), lengths, budget) > 0.97


def test_ranks_share_only_the_blocks_at_their_ends():
    ranks = [windowed(spread(9000), max_batch_tokens=2048, rank=n, world_size=3) for n in range(3)]
    for epoch in range(4):
        blocks = [{row // 16 for row in rows_of(each.plan(epoch))} for each in ranks]
        assert sum(map(len, blocks)) <= len(set().union(*blocks)) + 2
    assert all(set(batch) <= set(batch.windows[0].rows()) for batch in ranks[1].plan(0))


def test_without_buckets_the_order_is_kept():
    sampler = whole([3, 4, 5, 1, 2, 8], max_batch_length=8, shuffle=False, bucket=False)
    assert list(sampler) == [[0, 1], [2, 3, 4], [5]]


def test_a_row_over_the_budget_goes_alone():
    with pytest.warns(FastioWarning, match="exceed the batch budget"):
        sampler = whole([3, 1e30, 0, 4, 9], max_batch_length=8)
    assert sorted(map(sorted, sampler)) == [[0, 2, 3], [1], [4]]


@planners
def test_weights_set_how_often_rows_come(make):
    lengths, weights = spread(4000), np.repeat([3.0, 1.0, 0.0, 1.0], 1000)
    sampler = make(lengths, max_batch_tokens=2048, weights=weights)
    for epoch in range(2):
        batches = list(sampler.plan(epoch))
        assert len(batches) == len(sampler)
        assert max(lengths[batch].sum() for batch in batches) <= 2048
        counts = np.bincount(np.array(rows_of(batches)) // 1000)
        np.testing.assert_allclose(counts, [2400, 800, 0, 800], rtol=0.06)


@planners
@pytest.mark.parametrize("later_size", [2, 3])
def test_resuming_gives_the_rest(make, later_size):
    lengths, options = spread(2000), {"max_batch_tokens": 2048}
    before = [make(lengths, rank=rank, world_size=2, seed=5, **options) for rank in range(2)]
    plans = [each.begin_epoch() for each in before]
    state = json.loads(json.dumps(before[0].state_dict(batches_delivered=17)))
    after = [make(lengths, rank=n, world_size=later_size, **options) for n in range(later_size)]
    for each in after:
        each.load_state_dict(state)
    rests = list(map(list, after))
    assert rows_of(chain(*rests)) == rows_of([b for plan in plans for b in plan[17:]])
    assert later_size != 2 or rests == [plan[17:] for plan in plans]


@planners
def test_a_saved_state_goes_on_with_the_same_packs(make):
    saved = json.loads(STATES.read_text())[make.__name__]
    sampler = make(spread(2000), max_batch_tokens=2048)
    sampler.load_state_dict(saved["state"])
    assert list(sampler)[::40] == saved["batches"]


@planners
def test_a_state_knows_lengths_to_the_token(make):
    lengths = spread(2000)
    state = make(lengths, max_batch_tokens=2048).state_dict()
    lengths[lengths.argmax()] -= 1
    with pytest.raises(SettingError, match="the lengths differ"):
        make(lengths, max_batch_tokens=2048).load_state_dict(state)


@pytest.mark.parametrize("pack", [True, False])
def test_a_state_knows_whether_it_packed(pack):
    state = BucketSampler(spread(50), max_batch_tokens=900, pack=pack).state_dict()
    with pytest.raises(SettingError, match=f"pack was {pack} and is {not pack}"):
        BucketSampler(spread(50), max_batch_tokens=900, pack=not pack).load_state_dict(state)


def test_a_cost_is_refused():
    with pytest.raises(SettingError, match="use max_batch_tokens"):
        whole(np.ones((4, 2)), max_batch_cost=10)
