"""Properties of batches, computed the slow and obvious way."""

from itertools import combinations

import numpy as np

from fastio import BucketSampler


def speech_like(count, seed=0):
    """`[count, 2]` seconds and tokens."""
    rng = np.random.default_rng(seed)
    seconds = rng.gamma(4, 1.8, count).clip(0.5, 30).round(2)
    return np.stack([seconds, np.ceil(seconds * rng.uniform(9, 18, count))], axis=1)


def on_ranks(lengths, world_size, **options):
    return [
        BucketSampler(lengths, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]


def rows_of(*plans):
    return [row for plan in plans for batch in plan for row in batch]


def padded_sizes(batches, *columns):
    sizes = np.array([len(batch) for batch in batches], dtype=float)
    for column in columns:
        sizes *= [column[batch].max() for batch in batches]
    return sizes


def padding(batches, *columns):
    return (
        1 - np.prod(columns, axis=0)[rows_of(batches)].sum() / padded_sizes(batches, *columns).sum()
    )


def repairing(batches, next_batches):
    """The share of pairs in a batch that share one again."""
    pairs, next_pairs = (
        {pair for batch in epoch for pair in combinations(sorted(batch), 2)}
        for epoch in (batches, next_batches)
    )
    return len(pairs & next_pairs) / len(pairs)
