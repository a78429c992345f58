"""What `monitor` adds to a step, and whether its memory grows.

    python benchmarks/monitor.py

Exits with an error if a step costs 50 microseconds or more.
"""

import itertools
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

import fastio
from fastio.bench.generated import write_corpus

TARGET_MICROSECONDS = 50
STEPS = 20_000
ROUNDS = 3
ROWS = 32


class Replay(fastio.Loader):
    """A real Loader's `stats`, without the time of building batches that would drown the rest."""

    def __iter__(self):
        if not hasattr(self, "batch"):
            self.batch = next(super().__iter__())
            self.close()
        totals = self._stats
        for _ in range(STEPS):
            totals.rows += ROWS
            totals.audio_seconds += 187.3
            totals.padded_seconds += 191.7
            for stage in totals.stage_seconds:
                totals.stage_seconds[stage] += 0.0123
            yield self.batch


def seconds_to_iterate(batches):
    start = time.perf_counter()
    for _ in batches:
        pass
    return time.perf_counter() - start


def added_microseconds(loader, log):
    plain, watched = [], []
    for _ in range(ROUNDS):
        plain.append(seconds_to_iterate(loader))
        watched.append(seconds_to_iterate(fastio.monitor(loader, log=log)))
    return (min(watched) - min(plain)) / STEPS * 1e6


def growth_bytes(batch, log):
    process, sizes = psutil.Process(), []
    for step, _ in enumerate(fastio.monitor(itertools.repeat(batch, 10 * STEPS + 1), log=log)):
        if step in (STEPS, 10 * STEPS):
            sizes.append(process.memory_info().rss)
    return sizes[1] - sizes[0]


def main():
    torch.set_num_threads(1)
    lengths = torch.randint(50, 129, (ROWS,))
    speech = {"mel": torch.zeros(ROWS, 80, 128), "mel_lens": lengths, "ids": ["a"] * ROWS}
    mask = (torch.arange(128) < lengths[:, None]).long()
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(Path(folder), ROWS, 16000)
        loaders = {
            "images and labels": [(torch.zeros(ROWS, 3, 32, 32), lengths)] * STEPS,
            "features with lengths": [speech] * STEPS,
            "texts with a mask": [{"input_ids": mask, "attention_mask": mask}] * STEPS,
            "fastio.Loader": Replay(fastio.SpeechDataset(folder, features="nemo"), ROWS),
        }
        log = Path(folder, "logs", "run.jsonl")
        costs = {name: added_microseconds(loader, log) for name, loader in loaders.items()}
        growth = growth_bytes(speech, log)
    for name, cost in costs.items():
        print(f"{name:22} {cost:5.1f} microseconds a step")
    print(f"memory grew by {growth / 1024:.0f} KiB from step {STEPS:,} to step {10 * STEPS:,}")
    if max(costs.values()) >= TARGET_MICROSECONDS:
        sys.exit(f"a step costs {TARGET_MICROSECONDS} microseconds or more")


if __name__ == "__main__":
    main()
