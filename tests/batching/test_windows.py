"""The plan that follows the storage keeps the promises of the plain one."""

import json
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastio.batching import BucketSampler, blocks
from fastio.batching.blocks import BLOCK_SHARE, Placement
from fastio.batching.budget import Budget
from fastio.batching.settings import Settings
from fastio.batching.window_planner import WindowPlanner

LIMITS = ("batch_size", "max_batch_length", "max_batch_tokens", "max_batch_cost")


class Facts:
    """Rows of one byte each, in blocks of `block_rows`, and in units of `tied_rows`."""

    def __init__(self, lengths, block_rows=16, tied_rows=1, weights=None):
        self.columns, self.given = np.atleast_2d(lengths), weights
        self.block_rows, self.tied_rows = block_rows, tied_rows

    def __len__(self):
        return self.columns.shape[1]

    def lengths(self, rows):
        return self.columns[:, rows]

    def placement(self, rows):
        ones = np.ones(len(rows), np.int64)
        return Placement(ones, ones * (BLOCK_SHARE // self.block_rows), rows % self.tied_rows > 0)

    def weights(self, rows):
        return None if self.given is None else self.given[rows]


def planner_of(facts, window_rows, shuffle=True, drop_last=False, uneven="fill", **limits):
    budget = Budget(**dict.fromkeys(LIMITS) | limits)
    options = Settings(
        budget=budget, shuffle=shuffle, bucket=True, drop_last=drop_last, uneven=uneven
    )
    return WindowPlanner(facts, options, window_rows)


def ranks_of(planner, world_size, state=None):
    samplers = [
        BucketSampler.from_planner(planner, seed=3, rank=rank, world_size=world_size)
        for rank in range(world_size)
    ]
    for sampler in samplers if state else ():
        sampler.load_state_dict(state)
    return samplers


def speech(count, seed=0):
    return np.clip(np.random.default_rng(seed).lognormal(2, 0.6, count), 1, 30)


BUDGETS = [
    {"batch_size": 1},
    {"batch_size": 7},
    {"max_batch_length": 20},
    {"max_batch_length": 45},
    {"max_batch_length": 200},
    {"max_batch_length": 200, "batch_size": 12},
    {"max_batch_length": 300, "max_batch_tokens": 900},
    {"max_batch_cost": 9000},
]


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    st.integers(1, 1500),
    st.sampled_from(BUDGETS),
    st.sampled_from([1, 5, 64]),
    st.sampled_from([20, 150, 10_000]),
    st.lists(st.tuples(st.integers(1, 7), st.floats(0, 0.99)), min_size=1, max_size=4),
    st.booleans(),
    st.sampled_from(["fill", "allow"]),
)
def test_each_row_comes_once_through_any_changes_of_world_size(
    count, limits, block_rows, window_rows, stages, shuffle, uneven
):
    seconds = speech(count, count)
    lengths = np.stack([seconds, np.round(seconds * np.random.default_rng(1).uniform(2, 5, count))])
    planner = planner_of(Facts(lengths, block_rows), window_rows, shuffle, uneven=uneven, **limits)
    seen, state, repeated = Counter(), None, 0
    for stage, (world_size, fraction) in enumerate(stages):
        samplers = ranks_of(planner, world_size, state)
        plans = [sampler.begin_epoch() for sampler in samplers]
        steps = [len(plan) for plan in plans]
        assert stage or steps == [len(sampler) for sampler in samplers]
        assert max(steps) - min(steps) <= (uneven == "allow")
        done = None if stage == len(stages) - 1 else int(fraction * min(steps))
        for plan in plans:
            assert plan.row_count == sum(map(len, plan))
            for batch in plan[:done]:
                seen.update(batch)
                longest = lengths[:, batch].max(axis=1)
                assert 0 < len(batch) <= limits.get("batch_size", count)
                assert len(batch) == 1 or not planner.settings.budget.exceeded_by(
                    len(batch), *longest
                )
        state, repeated = samplers[0].state_dict(done or 0), plans[0].repeated_rows
    assert sorted(seen) == list(range(count))
    assert seen.total() == count + repeated
    if window_rows > 20:  # A few rows may all be so long that they cannot be split further.
        assert repeated < stages[-1][0] and not (repeated and uneven == "allow")


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("count", [960, 961, 990, 1007])
def test_batches_of_one_size_are_full_until_the_last_step(count, drop_last):
    planner = planner_of(Facts(speech(count)), 100, batch_size=8, drop_last=drop_last)
    samplers = ranks_of(planner, 3)
    sizes = np.array([[len(batch) for batch in sampler] for sampler in samplers])
    assert sizes.shape == (3, count // 24 if drop_last else -(-count // 24))
    assert sizes.sum() == (count - count % 24 if drop_last else count)
    assert (sizes[:, : None if drop_last else -1 if samplers[0].batch_size else -2] == 8).all()


def test_512_ranks_resumed_on_384():
    count = 150_000
    planner = planner_of(Facts(speech(count), 32), 150, max_batch_length=200)
    seen, samplers = np.zeros(count, int), ranks_of(planner, 512)
    for sampler in samplers:
        for batch in sampler.begin_epoch()[:13]:
            seen[batch] += 1
    plans = [
        sampler.begin_epoch() for sampler in ranks_of(planner, 384, samplers[0].state_dict(13))
    ]
    assert len({len(plan) for plan in plans}) == 1
    for plan in plans:
        for batch in plan:
            seen[batch] += 1
    assert (seen == 1).all()


def test_epochs_differ_but_not_in_length_and_pad_little():
    lengths = speech(40_000)
    [sampler] = ranks_of(planner_of(Facts(lengths, 64), 8000, max_batch_length=400), 1)
    first, second = list(sampler), list(sampler)
    assert len(first) == len(second) == len(sampler) < 1.05 * lengths.sum() / 400
    assert not set(map(frozenset, first)) & set(map(frozenset, second))
    assert lengths.sum() > 0.98 * sum(len(batch) * lengths[batch].max() for batch in first)
    assert np.mean([len({row // 64 for row in batch}) / len(batch) for batch in first]) > 0.75


def test_a_rank_touches_the_blocks_of_its_window_alone(monkeypatch):
    monkeypatch.setattr(blocks, "_STEP_ROWS", 777)
    planner = planner_of(Facts(speech(20_000), 16, tied_rows=50), 1000, max_batch_length=100)
    assert (planner.blocks.bounds == np.arange(0, 20_001, 50)).all()
    units = 0
    for sampler in ranks_of(planner, 4):
        windows = {}
        for batch in sampler:
            own = batch.windows[0]
            assert set(batch) <= windows.setdefault(own.key, set(own.rows().tolist()))
        units += sum(len({row // 50 for row in rows}) for rows in windows.values())
        assert max(map(len, windows.values())) < 1200
    assert units < 400 + 20
    assert type(copy := pickle.loads(pickle.dumps(batch))).__name__ == "Request"
    assert (copy, copy.seed) == (batch, 3)


@pytest.mark.parametrize("limits", [{"batch_size": 20}, {"max_batch_length": 200}])
def test_weights_give_each_source_its_share(limits):
    sources = np.repeat([0, 1, 2, 3], [30_000, 3000, 500, 700])
    weights = np.array([0.5 / 30_000, 0.3 / 3000, 0.2 / 500, 0])[sources]
    planner = planner_of(Facts(speech(len(sources)), weights=weights), 2000, **limits)
    samplers, ever = ranks_of(planner, 3), set()
    for _ in range(2):
        epochs = [list(sampler) for sampler in samplers]
        assert {len(epoch) for epoch in epochs} == {len(samplers[0])}
        batches = [batch for epoch in epochs for batch in epoch]
        drawn = [pair for b in batches for pair in zip(b, b.repeats or [0] * len(b), strict=True)]
        assert len(set(drawn)) == len(drawn) == pytest.approx(len(sources), rel=0.01)
        shares = np.bincount(sources[[row for row, _ in drawn]], minlength=4) / len(drawn)
        assert shares == pytest.approx([0.5, 0.3, 0.2, 0], abs=0.01) and shares[3] == 0
        ever |= {row for row, _ in drawn if row < 30_000}
    assert len(ever) > 0.75 * 30_000


VERSION_1 = json.loads(Path(__file__).with_name("window_states_v1.json").read_text())


@pytest.mark.parametrize("case", VERSION_1, ids=lambda case: case["name"])
def test_version_1_states_resume_as_they_always_have(case):
    """Users hold such states. If this fails, fix the planner; never regenerate the file."""
    rows = np.arange(240)
    lengths = np.stack([1 + rows * 37 % 101 / 4, 5 + rows * 53 % 89.0])[: case["columns"]]
    facts = Facts(lengths, 8, weights=1.0 + rows // 80 if case["weighted"] else None)
    samplers = ranks_of(planner_of(facts, 48, **case["limits"]), 3, case["state"])
    assert [each.state_dict() for each in samplers] == [case["state"]] * 3
    assert list(map(list, samplers)) == case["batches"]
