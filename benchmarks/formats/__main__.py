"""Every common format to 16 kHz log-mel, as clips and as 5 s segments of a long recording.

    python benchmarks/formats [--data WAV_FOLDER] [--folder FOLDER] [--only NAME ...]

fastio's Loader with one thread is timed beside the fastest of soundfile, sphn, TorchCodec and PyAV
with soxr and `torch.stft`, in CPU time. The sides take turns, and each counts its best round. The
gain from a second thread is in wall time, so it needs two idle cores. Seek tables are made before
the timing, as in a first epoch. TorchCodec needs FFmpeg's shared libraries.
"""

import argparse
import math
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import soxr
import torch
from corpora import FORMATS, Row, prepare
from peers import PEERS, RATE, Reader

import fastio
from fastio.bench.baseline import StftDataset, choose_task, pad_items

TASK = choose_task("asr")
BATCH_SIZE, ROUNDS, ROUND_SECONDS, TRIAL_ROWS = 8, 3, 0.3, 4


class PeerDataset(StftDataset):
    def __init__(self, rows: list[Row], reader: Reader) -> None:
        super().__init__([], TASK)
        self.rows, self.reader = rows, reader

    def read(self, index: int) -> np.ndarray:
        samples, rate = self.reader(self.rows[index])
        return samples if rate == RATE else soxr.resample(samples, rate, RATE)


def timed(work: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    start = clock()
    work()
    return clock() - start


def run_peer(dataset: PeerDataset, batches: list[list[int]]) -> None:
    for batch in batches:
        pad_items([dataset[row] for row in batch])


def run_fastio(dataset: fastio.SpeechDataset, batches: list[list[int]], threads: int = 1) -> None:
    loader = fastio.Loader(dataset, batch_sampler=batches, num_workers=threads)
    for _ in loader:
        pass
    loader.close()


def agrees(peer: PeerDataset, expected: torch.Tensor) -> bool:
    """Whether it reads the first row as fastio does, but for a codec's delay and padding."""
    try:
        mel = peer[0]["mel"]
    except (RuntimeError, ValueError):  # It does not read this format.
        return False
    is_as_long = abs(mel.shape[1] - expected.shape[1]) < 30
    return is_as_long and abs(mel.exp().sum() / expected.exp().sum() - 1) < 0.3


def measure(rows: list[Row]) -> str:
    corpus = fastio.Corpus.from_records(rows)
    ours = fastio.SpeechDataset(corpus, features={"mel": TASK.mel}, audio=False)
    batches = np.arange(len(rows)).reshape(-1, BATCH_SIZE).tolist()
    peers = {name: PeerDataset(rows, reader) for name, reader in PEERS.items()}
    peers = {name: peer for name, peer in peers.items() if agrees(peer, ours[0]["mel"])}
    trials = {
        name: min(timed(partial(run_peer, peer, [batches[0][:TRIAL_ROWS]])) for _ in range(2))
        for name, peer in peers.items()
    }
    # The trial is short, so every peer that comes close takes part.
    close = [name for name, seconds in trials.items() if seconds < 1.15 * min(trials.values())]
    sides = {name: partial(run_peer, peers[name]) for name in close}
    sides["fastio"] = partial(run_fastio, ours)
    passes = {
        name: math.ceil(ROUND_SECONDS / timed(partial(run, batches))) for name, run in sides.items()
    }
    audio_seconds = sum(row["duration"] for row in rows)
    speeds = dict.fromkeys(sides, 0.0)
    wall_seconds = {1: math.inf, 2: math.inf}
    for _ in range(ROUNDS):
        for name, run in sides.items():
            seconds = timed(partial(run, batches * passes[name]))
            speeds[name] = max(speeds[name], audio_seconds * passes[name] / seconds)
        for threads, best in wall_seconds.items():
            work = partial(run_fastio, ours, batches * passes["fastio"], threads)
            wall_seconds[threads] = min(best, timed(work, time.perf_counter))
    fast, peer = speeds.pop("fastio"), max(speeds, key=speeds.__getitem__)
    ratios = f"{fast / speeds[peer]:.1f}x | {wall_seconds[1] / wall_seconds[2]:.1f}x"
    return f"{fast:,.0f} | {speeds[peer]:,.0f} ({peer}) | {ratios}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="mono WAV files of speech; else it is generated")
    parser.add_argument("--folder", type=Path, help="keeps the corpora, 0.6 GB, for later runs")
    parser.add_argument("--only", nargs="+", choices=FORMATS, default=list(FORMATS))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print("| audio seconds per CPU second | | fastio | fastest peer | ratio | two threads |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FASTIO_CACHE_DIR"] = scratch
        folder = Path(arguments.folder or scratch, "real" if arguments.data else "generated")
        for name in arguments.only:
            for kind, rows in prepare(FORMATS[name], arguments.data, folder / name).items():
                print(f"| {FORMATS[name].title} | {kind} | {measure(rows)} |", flush=True)


if __name__ == "__main__":
    main()
