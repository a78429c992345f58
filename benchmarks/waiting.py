"""How long a training loop waits for data, with the step replaced by a sleep or by pure Python.

Run: python benchmarks/waiting.py
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import soundfile

import fastio
from fastio.bench.generated import write_corpus

VITS = {"features": {"spec": "vits-linear", "mel": "vits-mel"}, "audio": True}


def run(loader: fastio.Loader, step: Callable[[], None], epochs: int) -> tuple[float, float]:
    """Seconds in all, and within the step, after one epoch that is not counted."""
    for _ in loader:
        step()
    start, step_seconds = time.perf_counter(), 0.0
    for _ in range(epochs):
        for _ in loader:
            step_start = time.perf_counter()
            step()
            step_seconds += time.perf_counter() - step_start
    total_seconds = time.perf_counter() - start
    loader.close()
    return total_seconds, step_seconds


def short_epochs(corpus: Path) -> None:
    dataset = fastio.SpeechDataset(corpus, tokenizer=fastio.Characters(), **VITS)
    loader = fastio.Loader(dataset, batch_size=128, shuffle=True, seed=0)
    total_seconds, step_seconds = run(loader, lambda: time.sleep(0.05), epochs=25)
    waiting = 1 - step_seconds / total_seconds
    print(f"450 clips, batches of 128, a 50 ms sleep: {waiting:.2%} of the time is spent waiting")


def spin(rounds: int) -> float:
    start = time.perf_counter()
    for _ in range(rounds):
        sum(range(100))
    return time.perf_counter() - start


def busy_consumer(name: str, dataset: fastio.SpeechDataset) -> None:
    rounds = round(20_000 * 0.02 / min(spin(20_000) for _ in range(5)))
    loader = fastio.Loader(dataset, batch_size=16, shuffle=True, seed=0)
    steps = 3 * len(loader)
    alone_seconds = sum(spin(rounds) for _ in range(steps))
    total_seconds, step_seconds = run(loader, lambda: spin(rounds), epochs=3)
    print(
        f"{name}, batches of 16, 20 ms of pure Python: {1 - step_seconds / total_seconds:.2%} "
        f"waiting, and the step is {step_seconds / alone_seconds - 1:.1%} slower"
    )


def main(folder: Path) -> None:
    write_corpus(folder / "wav", clips=450, sample_rate=22050)
    short_epochs(folder / "wav")
    busy_consumer("WAV", fastio.SpeechDataset(folder / "wav", **VITS))
    (folder / "flac").mkdir()
    for path in (folder / "wav" / "wavs").iterdir():
        soundfile.write(folder / "flac" / f"{path.stem}.flac", soundfile.read(path)[0], 16000)
    busy_consumer("FLAC", fastio.SpeechDataset(folder / "flac", features="nemo"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
