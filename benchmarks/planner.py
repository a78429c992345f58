"""Padding, mixing and speed of the batch planner.

    python benchmarks/planner.py quality DURATIONS_FOLDER
    python benchmarks/planner.py speed

The folder holds tab-separated files with a header and a `seconds` column, and perhaps `chars`.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np

from fastio import BucketSampler

BUDGET_SECONDS = 200
TRANSDUCER_BUDGET = 30_000  # rows x seconds x characters


def padded_sizes(batches, lengths):
    return np.array([len(batch) * lengths[batch].max(axis=0).prod() for batch in batches])


def padding(batches, lengths):
    return 1 - lengths.prod(axis=1).sum() / padded_sizes(batches, lengths).sum()


def repairing(batches, next_batches):
    batch_of = {row: number for number, batch in enumerate(batches) for row in batch}
    shared = [n for batch in next_batches for n in Counter(map(batch_of.get, batch)).values()]
    return sum(n * (n - 1) for n in shared) / sum(len(b) * (len(b) - 1) for b in batches)


def print_row(labels, sampler, lengths, budget):
    batches = list(sampler)
    shares = (
        padding(batches, lengths),
        repairing(batches, list(sampler)),
        lengths.prod(axis=1).sum() / (len(batches) * budget),
    )
    over = int((padded_sizes(batches, lengths) > budget).sum())
    cells = (*labels, len(batches), *(f"{share:.1%}" for share in shares), over)
    print("|", " | ".join(map(str, cells)), "|")


def print_header(*labels):
    names = (*labels, "batches", "padding", "pairs again", "fill", "over budget")
    print("\n|", " | ".join(names), "|\n" + "|---" * len(names) + "|")


def quality(folder):
    tables = {
        path.stem: np.loadtxt(path, skiprows=1, ndmin=2) for path in sorted(folder.glob("*.tsv"))
    }
    print_header("list", "rows")
    for name, table in tables.items():
        sampler = BucketSampler(table[:, 0], max_batch_length=BUDGET_SECONDS)
        print_row((name, len(table)), sampler, table[:, :1], BUDGET_SECONDS)

    print_header("list", "buckets on")
    for name, table in tables.items():
        if table.shape[1] == 2:
            for label, lengths in (("both lengths", table), ("seconds", by_seconds_alone(table))):
                sampler = BucketSampler(lengths, max_batch_cost=TRANSDUCER_BUDGET)
                print_row((name, label), sampler, table, TRANSDUCER_BUDGET)


def by_seconds_alone(table):
    """One-dimensional buckets that keep the budget: a row counts as having the longest text of
    any row that is no longer than it."""
    order = np.lexsort((-table[:, 1], table[:, 0]))
    lengths = table.copy()
    lengths[order, 1] = np.maximum.accumulate(table[order, 1])
    return lengths


def speed(rows):
    rng = np.random.default_rng(0)
    seconds = rng.gamma(4, 2, rows).clip(0.5, 30)
    both = np.stack([seconds, np.ceil(seconds * rng.uniform(9, 18, rows))], axis=1)
    weights = rng.choice([1.0, 5.0], rows)
    print(f"| {rows:,} rows | set-up | each epoch |\n|---|---|---|")
    for name, lengths, options in (
        ("budget", seconds, {"max_batch_length": BUDGET_SECONDS}),
        ("transducer budget", both, {"max_batch_cost": TRANSDUCER_BUDGET}),
        ("budget and weights", seconds, {"max_batch_length": BUDGET_SECONDS, "weights": weights}),
        ("budget without buckets", seconds, {"max_batch_length": BUDGET_SECONDS, "bucket": False}),
    ):
        start = time.perf_counter()
        sampler = BucketSampler(lengths, **options)
        built = time.perf_counter()
        sampler.plan(0)
        print(f"| {name} | {built - start:.1f} s | {time.perf_counter() - built:.1f} s |")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("quality").add_argument("folder", type=Path)
    commands.add_parser("speed").add_argument("--rows", type=int, default=10_000_000)
    arguments = parser.parse_args()
    if arguments.command == "quality":
        quality(arguments.folder)
    else:
        speed(arguments.rows)


if __name__ == "__main__":
    main()
