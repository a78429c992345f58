"""CPU time of a large corpus's operations, and of a `datasets` Dataset beside its own readers.

python benchmarks/tables.py
"""

import io
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import datasets
import numpy as np
import soundfile

import fastio

ROWS, CLIPS, ARRAYS, RATE = 1_000_000, 20_000, 400, 16_000


def timed(name: str, work: Callable[[], object], rounds: int = 2) -> None:
    times = []
    for _ in range(rounds):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    print(f"{name:56} {min(times):6.2f} s", flush=True)


def large_corpus(folder: Path) -> None:
    (folder / "0").mkdir()
    (folder / "0/0.wav").touch()
    lines = (f'{{"path": "/old/{n // 9999}/{n}.wav", "text": "Words."}}\n' for n in range(ROWS))
    (path := folder / "m.json").write_text("".join(lines))
    timed(f"open {ROWS:,} rows with audio_root", lambda: fastio.Corpus(path, audio_root=folder), 1)
    corpus = fastio.Corpus(path, audio_root=folder)
    timed("split(0.05)", lambda: corpus.split(0.05))


def saved(folder: Path, audio: list[object]) -> datasets.Dataset:
    datasets.Dataset.from_dict({"audio": audio, "text": ["a"] * len(audio)}).save_to_disk(folder)
    return datasets.load_from_disk(folder)


def durations(folder: Path) -> None:
    soundfile.write(file := io.BytesIO(), np.zeros(RATE // 10), RATE, format="FLAC")
    dataset = saved(folder, [{"bytes": file.getvalue(), "path": f"{n}.flac"} for n in range(CLIPS)])
    for start in ("first", "second"):
        timed(
            f"durations of {CLIPS:,} rows, {start} start",
            lambda: fastio.Corpus(dataset).durations,
            1,
        )
    cells = (cell for batch in dataset.iter(256) for cell in batch["audio"])
    timed("  soundfile.info", lambda: [soundfile.info(io.BytesIO(c["bytes"])) for c in cells], 1)


def float_arrays(folder: Path) -> None:
    clip = {"array": np.zeros(5 * RATE, np.float32), "sampling_rate": RATE}
    dataset = saved(folder, [clip] * ARRAYS)
    speech = fastio.SpeechDataset(dataset, sample_rate=RATE)
    batches = np.arange(ARRAYS).reshape(-1, 16).tolist()
    timed(f"{ARRAYS} float arrays of 5 s", lambda: [speech.__getitems__(b) and 0 for b in batches])
    plain = dataset.with_format("numpy")
    timed("  datasets, numpy format", lambda: [plain[n]["audio"] and 0 for n in range(ARRAYS)])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    datasets.disable_progress_bars()
    for workload in (large_corpus, durations, float_arrays):
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
            os.environ["FASTIO_CACHE_DIR"] = cache
            workload(Path(folder))
