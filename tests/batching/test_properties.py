"""What must hold for any lengths and settings, on seeded random cases."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest

from tests.batching.measures import on_ranks, padded_sizes, rows_of

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "ignore::fastio.errors.FastioWarning"
)


def random_case(rng):
    count = int(rng.choice([0, 1, 2, 3, 7, 20, 101, 400]))
    shape = (count, 2) if rng.random() < 0.5 else (count,)
    lengths = [
        rng.uniform(1, 20, shape),
        rng.lognormal(1, 1.5, shape),
        rng.integers(0, 4, shape),
        rng.choice([0.1, 0.7, 30], shape),
        np.full(shape, rng.choice([0, 0.1, 5])),
    ][rng.integers(5)]
    options = {
        "batch_size": int(rng.choice([1, 2, 5, 32])),
        "max_batch_length": float(rng.choice([0.7, 15, 60, 1e4])),
        "max_batch_tokens": int(rng.choice([20, 100])),
        "max_batch_cost": int(rng.choice([50, 2000])),
    }
    names = list(options)[: 2 + len(shape)]
    options = {name: options[name] for name in rng.choice(names, rng.integers(1, 3)).tolist()}
    return lengths, {
        "drop_last": list(options) == ["batch_size"] and rng.random() < 0.3,
        "shuffle": rng.random() < 0.7,
        "bucket": [None, True, False][rng.integers(3)],
        "uneven": "allow" if rng.random() < 0.3 else "fill",
        "seed": int(rng.integers(100)),
        **options,
    }


def assert_within_budget(batches, lengths, options):
    columns = np.atleast_2d(lengths.T)
    shared = [batch for batch in batches if len(batch) != 1]
    assert all(0 < len(batch) <= options.get("batch_size", np.inf) for batch in batches)
    for name, limited in {
        "max_batch_length": columns[:1],
        "max_batch_tokens": columns[-1:],
        "max_batch_cost": columns,
    }.items():
        assert (padded_sizes(shared, *limited) <= options.get(name, np.inf)).all()


@pytest.mark.parametrize("case", range(300))
def test_epochs_are_whole_equal_and_within_budget(case):
    rng = np.random.default_rng(case)
    lengths, options = random_case(rng)
    count, world_size = len(lengths), int(rng.choice([1, 2, 3, 5]))
    samplers = on_ranks(lengths, world_size, **options)
    steps = [len(sampler) for sampler in samplers]
    assert max(steps) - min(steps) <= (options["uneven"] == "allow")
    for _ in range(3):
        repeated = samplers[0].upcoming_plan().repeated_rows
        plans = [list(sampler) for sampler in samplers]
        assert [len(plan) for plan in plans] == steps
        batches = [batch for plan in plans for batch in plan]
        assert_within_budget(batches, lengths, options)
        rows = rows_of(batches)
        assert len(rows) - len(set(rows)) == repeated
        if options["drop_last"]:
            assert len(rows) == count - count % (world_size * options["batch_size"])
            assert all(len(batch) == options["batch_size"] for batch in batches)
        else:
            assert set(rows) == set(range(count))
        if repeated or max(steps) != min(steps):
            assert len(rows) == len(batches), "a batch could have been split instead"
            assert repeated < world_size * (options["uneven"] == "fill") or not repeated
        if size := samplers[0].batch_size:
            assert all(len(batch) == size for plan in plans for batch in plan[:-1])


@pytest.mark.parametrize("case", range(1000, 1150))
def test_no_row_is_lost_as_the_world_size_changes_within_an_epoch(case):
    rng = np.random.default_rng(case)
    lengths, options = random_case(rng)
    seen, state, repeated = [], None, 0
    for is_last in (False, False, False, True):
        samplers = on_ranks(lengths, int(rng.integers(1, 5)), **options)
        for sampler in samplers if state else ():
            sampler.load_state_dict(json.loads(json.dumps(state)))
        available = min(len(sampler.upcoming_plan()) for sampler in samplers)
        steps = None if is_last else int(rng.integers(max(available, 1)))
        repeated = samplers[0].upcoming_plan().repeated_rows
        loops = list(map(iter, samplers))  # Dropped after one step, they would be peeks.
        for loop in loops:
            seen += islice(loop, steps)
        state = samplers[0].state_dict()
        assert all(sampler.state_dict() == state for sampler in samplers)
    assert state["epoch"] == 1
    assert {batch.epoch for batch in seen} <= {0}
    assert_within_budget(seen, lengths, options)
    rows = rows_of(seen)
    assert len(rows) - len(set(rows)) == repeated
    if options["drop_last"]:
        assert all(len(batch) == options["batch_size"] for batch in seen)
    else:
        assert set(rows) == set(range(len(lengths)))


@pytest.mark.parametrize("case", range(2000, 2100))
def test_weighted_epochs_follow_the_weights_within_budget(case):
    rng = np.random.default_rng(case)
    lengths, options = random_case(rng)
    while not len(lengths):
        lengths, options = random_case(rng)
    weights = rng.choice([0, 1e-9, 0.3, 1, 20], len(lengths))
    weights[0] = 1
    options |= {"shuffle": True, "drop_last": False, "uneven": "allow", "weights": weights}
    samplers = on_ranks(lengths, 2, **options)
    for _ in range(3):
        plans = [list(sampler) for sampler in samplers]
        assert [len(plan) for plan in plans] == [len(sampler) for sampler in samplers]
        assert_within_budget(plans[0] + plans[1], lengths, options)
        drawn = Counter(rows_of(*plans))
        assert drawn.total() == len(lengths)
        assert all(weights[row] > 0 for row in drawn)
        expected = weights / weights.sum() * len(lengths)
        assert all(abs(drawn[row] - expected[row]) < 2 for row in range(len(lengths)))
