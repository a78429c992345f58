"""Memory, threads and file descriptors over 100,000 batches, with early exits and bad files.

Run: python benchmarks/soak.py [BATCHES]
"""

import ctypes
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import soundfile

import fastio

REPORTS = 10


class HeapInfo(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in ("_0", "_1", "_2", "_3", "mapped", "_5", "_6", "used", "_8", "_9")
    )


def heap_bytes() -> int:
    """What malloc has handed out. RSS also counts the gaps between, which come and go."""
    report = ctypes.CDLL(None).mallinfo2
    report.restype = HeapInfo
    info = report()
    return info.used + info.mapped


def write_clips(folder: Path) -> None:
    generator = np.random.default_rng(0)
    for clip in range(300):
        samples = generator.uniform(-0.3, 0.3, generator.integers(4000, 24000))
        suffix = "aiff" if clip % 50 == 0 else ("wav", "flac")[clip % 2]
        soundfile.write(folder / f"{clip}.{suffix}", samples, 16000 if clip % 20 else 48000)
    (folder / "damaged.wav").write_bytes(b"RIFF")


def main(folder: Path, batches: int) -> None:
    write_clips(folder)
    dataset = fastio.SpeechDataset(folder, features="nemo", audio=True, on_error="skip")
    loader = fastio.Loader(dataset, max_batch_seconds=8, shuffle=True, seed=0)
    process, done, epochs = psutil.Process(), 0, 0
    print(
        "| batches | epochs | RSS, MiB | heap, MiB | threads | file descriptors |\n"
        + "|---" * 6
        + "|"
    )
    while done < batches:
        epochs += 1
        last_step = random.Random(epochs).randrange(3 * len(loader))  # A third end early.
        for step, _ in enumerate(loader):
            done += 1
            if done % (batches // REPORTS) == 0:
                time.sleep(0.1)  # Lets the workers finish, and close the files of their batches.
                usage = [process.memory_info().rss >> 20, heap_bytes() >> 20]
                usage += [process.num_threads(), process.num_fds()]
                print(f"| {done:,} | {epochs:,} | {' | '.join(map(str, usage))} |", flush=True)
            if step == last_step:
                break


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
