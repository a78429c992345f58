"""What `fastio.Loader` costs or saves, beside DataLoader, on datasets that are not speech.

Run: python benchmarks/foreign.py
"""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils.data import DataLoader, TensorDataset

import fastio

ROUNDS = 41


def seconds_of(loader: Iterable[Any]) -> float:
    start = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - start


def ratio(ours: Callable[[], float], theirs: Callable[[], float], rounds: int) -> float:
    """The median over pairs of epochs, whose order alternates so that drift cancels."""
    ratios = []
    for number in range(rounds):
        seconds = {run: run() for run in ((ours, theirs) if number % 2 else (theirs, ours))}
        ratios.append(seconds[ours] / seconds[theirs])
    return statistics.median(ratios)


def overhead(label: str, dataset: Any, **options: Any) -> None:
    ours, theirs = (kind(dataset, shuffle=True, **options) for kind in (fastio.Loader, DataLoader))
    change = ratio(lambda: seconds_of(ours), lambda: seconds_of(theirs), ROUNDS) - 1
    batch_microseconds = seconds_of(theirs) / len(theirs) * 1e6
    print(f"{label:<44} {batch_microseconds:7.0f} us a batch  {change:+6.1%}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    images = TensorDataset(torch.rand(2048, 3, 32, 32), torch.arange(2048))
    overhead("integers, batch_size=1", range(500), batch_size=1)
    overhead("3x32x32 images, batch_size=64", images, batch_size=64)
    workers = {"num_workers": 2, "persistent_workers": True}
    overhead("the same, two persistent workers", images, batch_size=64, **workers)
