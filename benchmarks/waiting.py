"""How long a training loop waits for data, with the step replaced by a sleep or by pure Python.

Run: python benchmarks/waiting.py
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import soundfile

import fastio
from fastio.bench.generated import write_corpus

SLEEPING_RUNS, BUSY_EPOCHS = 5, 21
VITS = {"features": {"spec": "vits-linear", "mel": "vits-mel"}, "audio": True}


def run(loader: fastio.Loader, step: Callable[[], object]) -> tuple[float, float]:
    """An epoch's seconds in all, and within the step."""
    start, step_seconds = time.perf_counter(), 0.0
    for _ in loader:
        step_start = time.perf_counter()
        step()
        step_seconds += time.perf_counter() - step_start
    return time.perf_counter() - start, step_seconds


def waiting(epochs: list[tuple[float, float]]) -> float:
    return 1 - sum(step for _, step in epochs) / sum(total for total, _ in epochs)


def short_epochs(name: str, dataset: fastio.SpeechDataset, **options: Any) -> None:
    early, late = [], []
    for seed in range(SLEEPING_RUNS):
        loader = fastio.Loader(dataset, batch_size=128, shuffle=True, seed=seed, **options)
        epochs = [run(loader, lambda: time.sleep(0.05)) for _ in range(30)]
        loader.close()
        early.append(waiting(epochs[1:]))
        late.append(waiting(epochs[10:]))
    print(
        f"{name}, batches of 128, a 50 ms sleep: {statistics.median(early):.2%} waiting after the "
        f"first epoch ({min(early):.2%} to {max(early):.2%}), {statistics.median(late):.2%} after "
        "the tenth"
    )


def spin(rounds: int) -> float:
    start = time.perf_counter()
    for _ in range(rounds):
        sum(range(100))
    return time.perf_counter() - start


def busy_consumer(name: str, dataset: fastio.SpeechDataset) -> None:
    rounds = round(20_000 * 0.02 / min(spin(20_000) for _ in range(5)))
    loader = fastio.Loader(dataset, batch_size=16, shuffle=True, seed=0)
    epochs, slowdowns = [], []
    for _ in range(BUSY_EPOCHS):
        epochs.append(run(loader, lambda: spin(rounds)))
        alone_seconds = sum(spin(rounds) for _ in range(len(loader)))
        slowdowns.append(epochs[-1][1] / alone_seconds - 1)
    loader.close()
    print(
        f"{name}, batches of 16, 20 ms of pure Python: {waiting(epochs[1:]):.2%} waiting, "
        f"and the step is {statistics.median(slowdowns[1:]):.1%} slower"
    )


def main(folder: Path) -> None:
    write_corpus(folder / "wav", clips=450, sample_rate=22050)
    short_epochs("Waveform, linear and mel", fastio.SpeechDataset(folder / "wav", **VITS))
    short_epochs("Mel", fastio.SpeechDataset(folder / "wav", features="vits-mel"))
    renamed = {"transform": lambda batch: {"x": batch["mel"], "x_lens": batch["mel_lens"]}}
    short_epochs(
        "The first, with a transform", fastio.SpeechDataset(folder / "wav", **VITS), **renamed
    )
    busy_consumer("WAV", fastio.SpeechDataset(folder / "wav", **VITS))
    (folder / "flac").mkdir()
    for path in (folder / "wav" / "wavs").iterdir():
        soundfile.write(folder / "flac" / f"{path.stem}.flac", soundfile.read(path)[0], 16000)
    busy_consumer("FLAC", fastio.SpeechDataset(folder / "flac", features="nemo"))
    busy_consumer("Resampled WAV", fastio.SpeechDataset(folder / "wav", features="nemo"))
    cached = fastio.SpeechDataset(folder / "flac", features="nemo", cache=folder / "cache")
    busy_consumer("Cache", cached)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
