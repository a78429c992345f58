"""Padding, mixing, fill and order."""

import numpy as np
import pytest

from fastio import BucketSampler
from fastio.errors import FastioWarning
from tests.batching.measures import (
    on_ranks,
    padded_sizes,
    padding,
    repairing,
    rows_of,
    speech_like,
)

SECONDS, TOKENS = speech_like(20_000).T


@pytest.mark.parametrize(
    ("name", "most_padding"), [("librispeech_train-clean-100", 0.015), ("commonvoice_en", 0.03)]
)
def test_real_durations_pad_little_and_mix_well(data, name, most_padding):
    seconds = np.loadtxt(data / "durations" / f"{name}.tsv", skiprows=1)
    sampler = BucketSampler(seconds, max_batch_length=200)
    batches = list(sampler)
    assert padding(batches, seconds) <= most_padding
    assert repairing(batches, list(sampler)) <= 0.04
    assert padded_sizes(batches, seconds).max() <= 200
    assert seconds.sum() / len(batches) >= 0.9 * 200


@pytest.mark.parametrize("name", ["dev-clean", "test-clean", "test-other"])
def test_real_transducer_batches_keep_the_budget(data, name):
    lengths = np.loadtxt(data / "durations" / f"librispeech_{name}.tsv", skiprows=1)
    sampler = BucketSampler(lengths, max_batch_cost=30_000)
    for _ in range(5):
        batches = list(sampler)
        assert padded_sizes(batches, *lengths.T).max() <= 30_000
        assert padding(batches, *lengths.T) < 0.16


@pytest.mark.parametrize("limit", [{"max_batch_length": 100}, {"batch_size": 16}])
def test_generated_durations_pad_little_and_mix_well(limit):
    sampler = BucketSampler(SECONDS, **limit)
    batches = list(sampler)
    assert padding(batches, SECONDS) < 0.03
    assert repairing(batches, list(sampler)) < 0.06
    assert len(batches) <= (SECONDS.sum() / 90 if "max_batch_length" in limit else 1250)


def test_buckets_follow_both_columns():
    lengths = np.random.default_rng(0).integers(1, 200, (20_000, 2))
    batches = list(BucketSampler(lengths, batch_size=16))
    assert max(padding(batches, column) for column in lengths.T) < 0.1
    assert sum(len(batch) != 16 for batch in batches) == 0


def test_a_small_corpus_is_bucketed_and_still_gets_new_batches():
    seconds = SECONDS[:450]
    sampler = BucketSampler(seconds, batch_size=128)
    first, second = list(sampler), list(sampler)
    assert [len(batch) for batch in first] == [128, 128, 128, 66]
    assert not set(map(frozenset, first)) & set(map(frozenset, second))
    unbucketed = list(BucketSampler(seconds, batch_size=128, bucket=False))
    assert padding(first, seconds) < 0.8 * padding(unbucketed, seconds)


@pytest.mark.parametrize("columns", [1, 2])
def test_a_row_over_the_budget_goes_alone_with_one_warning(columns):
    lengths = np.stack([SECONDS, TOKENS], axis=1)[:, :columns].squeeze()
    without = len(BucketSampler(lengths, max_batch_length=200))
    lengths[77] = 5000
    with pytest.warns(FastioWarning, match="1 row.*row 77 with length 5000") as caught:
        sampler = BucketSampler(lengths, max_batch_length=200)
        assert [77] in list(sampler) and [77] in list(sampler)
    assert len(caught) == 1
    assert len(sampler) <= without * 1.02


def test_equal_lengths_fill_the_budget_and_are_shuffled_freely():
    sampler = BucketSampler([2.5] * 4000, max_batch_length=20)
    batches = list(sampler)
    assert {len(batch) for batch in batches} == {8}
    assert repairing(batches, list(sampler)) < 0.005


def test_batch_length_has_no_trend_or_sawtooth():
    longest = np.array([SECONDS[b].max() for b in BucketSampler(SECONDS, max_batch_length=100)])
    noise = 4.5 / np.sqrt(len(longest))
    assert abs(np.corrcoef(longest, np.arange(len(longest)))[0, 1]) < noise
    for lag in range(1, 200):
        assert abs(np.corrcoef(longest[lag:], longest[:-lag])[0, 1]) < noise


@pytest.mark.parametrize("limit", [{"max_batch_length": 100}, {"batch_size": 1}])
def test_ranks_get_similar_lengths_at_each_step(limit):
    ranks = on_ranks(SECONDS, 4, **limit)
    longest = np.array([[SECONDS[batch].max() for batch in rank] for rank in ranks])
    assert longest.mean() / longest.max(axis=0).mean() > 0.98


def test_without_buckets_or_shuffle_the_order_is_kept():
    lengths = [4, 4, 9, 1, 1, 1, 5, 2]
    in_order = BucketSampler(lengths, max_batch_length=10, shuffle=False, bucket=False)
    assert list(in_order) == list(in_order) == [[0, 1], [2], [3, 4, 5], [6, 7]]
    ranks = on_ranks(lengths, 2, batch_size=3, shuffle=False)
    assert [list(rank) for rank in ranks] == [[[0, 1, 2], [6]], [[3, 4, 5], [7]]]


def test_buckets_without_shuffle_come_longest_first():
    rows = rows_of(BucketSampler(SECONDS, max_batch_length=100, shuffle=False))
    assert (np.diff(SECONDS[rows]) <= 0).all()


@pytest.mark.parametrize("limit", [{"max_batch_length": 100}, {"batch_size": 16}])
def test_shuffle_without_buckets_ignores_length(limit):
    sampler = BucketSampler(SECONDS, bucket=False, **limit)
    batches = list(sampler)
    assert padding(batches, SECONDS) > 0.35
    assert repairing(batches, list(sampler)) < 0.002


def test_seed_and_epoch_are_not_interchangeable():
    epochs = {
        tuple(rows_of(BucketSampler(SECONDS[:200], batch_size=8, seed=seed).plan(epoch)))
        for seed in (-1, 0, 1, 2, 2**64)
        for epoch in range(3)
    }
    assert len(epochs) == 15


def test_drop_last_leaves_out_other_rows_in_each_epoch():
    seconds = SECONDS[:1000]
    sampler = BucketSampler(seconds, batch_size=64, drop_last=True)
    dropped = [row for _ in range(20) for row in set(range(1000)) - set(rows_of(sampler))]
    assert len(dropped) == 20 * 40
    assert len(set(dropped)) > 450
    assert seconds[dropped].mean() == pytest.approx(seconds.mean(), rel=0.08)


def test_weights_balance_groups_even_if_their_lengths_differ():
    rare = (SECONDS > 10) & (np.arange(len(SECONDS)) % 2 == 0)
    weights = np.where(rare, 1 / rare.sum(), 1 / (~rare).sum())
    sampler = BucketSampler(SECONDS, max_batch_length=100, weights=weights)
    epochs = [list(sampler) for _ in range(12)]
    for batches in epochs[:2]:
        assert rare[rows_of(batches)].mean() == pytest.approx(0.5, abs=0.005)
        assert padding(batches, SECONDS) < 0.03
    assert len(set(rows_of(*epochs))) > 0.99 * len(SECONDS)


def test_equal_weights_give_each_row_once():
    sampler = BucketSampler(SECONDS, max_batch_length=100, weights=np.full(len(SECONDS), 0.1))
    assert sorted(rows_of(sampler)) == list(range(len(SECONDS)))
