"""Decoding and resampling on one core, beside soundfile and soxr.

    python benchmarks/decode.py [FOLDER ...]

Each folder's WAV, FLAC and MP3 files give a row per format. Without one, the audio is generated.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import soxr

from fastio.audio.decode import decode
from fastio.audio.probe import probe
from fastio.audio.resample import resample
from fastio.audio.source import AudioSource

TARGET_RATE = 16000
MAX_FILES = 100
ROUNDS = 5

Job = Callable[[], np.ndarray]


def hum(rate: int, seconds: float, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    times = np.arange(int(rate * seconds)) / rate
    tone = np.sin(2 * np.pi * rng.uniform(100, 200) * times) ** 3
    return (np.sin(3 * times) * (0.4 * tone + rng.normal(0, 0.02, len(times)))).astype(np.float32)


def generate(folder: Path) -> Path:
    folder.mkdir()
    for suffix, rate in [("wav", 22050), ("flac", 16000), ("mp3", 48000)]:
        for number in range(15):
            soundfile.write(folder / f"{number}.{suffix}", hum(rate, 3 + number / 2, number), rate)
    return folder


def with_fastio(path: Path, sample_rate: int | None) -> np.ndarray:
    return decode(AudioSource(str(path)), sample_rate=sample_rate)[0]


def with_libraries(path: Path, sample_rate: int | None) -> np.ndarray:
    samples, rate = soundfile.read(path, dtype="float32")
    samples = samples.mean(axis=1) if samples.ndim == 2 else samples
    return soxr.resample(samples, rate, sample_rate) if sample_rate else samples


def compare(work: str, audio_seconds: float, pairs: list[tuple[Job, Job]]) -> str:
    """A table row. The two sides take turns on each clip, and each clip counts its median time."""
    for ours, theirs in pairs:
        expected = theirs()  # soxr's length can be a sample short of librosa's, which fastio keeps
        np.testing.assert_allclose(ours()[: len(expected)], expected, rtol=0, atol=1e-5)
    seconds = np.empty((ROUNDS, len(pairs), 2))
    for turn, clip, side in np.ndindex(seconds.shape):
        start = time.perf_counter()
        pairs[clip][side]()
        seconds[turn, clip, side] = time.perf_counter() - start
    fast, slow = audio_seconds / np.median(seconds, axis=0).sum(axis=0)
    return f"| {work} | {fast:,.0f} | {slow:,.0f} | {fast / slow:.1f}x |"


def decoding_rows(folder: Path) -> Iterator[str]:
    for suffix in ["wav", "flac", "mp3"]:
        if not (paths := sorted(folder.rglob(f"*.{suffix}"))[:MAX_FILES]):
            continue
        infos = [probe(AudioSource(str(path))) for path in paths]
        is_at_target = all(info.sample_rate == TARGET_RATE for info in infos)
        for rate in [None] if is_at_target else [None, TARGET_RATE]:
            work = f"{folder.name}, {suffix.upper()}" + (f" to {rate} Hz" if rate else "")
            pairs = [
                (partial(with_fastio, path, rate), partial(with_libraries, path, rate))
                for path in paths
            ]
            yield compare(work, sum(info.seconds for info in infos), pairs)


def resampling_rows() -> Iterator[str]:
    lengths = np.arange(3, 10, 0.5)
    for rates in [(48000, 16000), (44100, 16000), (48000, 22050), (44100, 22050), (8000, 16000)]:
        clips = [hum(rates[0], seconds) for seconds in lengths]
        pairs = [(partial(resample, x, *rates), partial(soxr.resample, x, *rates)) for x in clips]
        yield compare("resampling alone, {} to {} Hz".format(*rates), lengths.sum(), pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="*", type=Path)
    folders = parser.parse_args().folders
    print("| audio seconds per second | fastio | soundfile and soxr | ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for folder in folders or [generate(Path(scratch, "generated"))]:
            print(*decoding_rows(folder), sep="\n")
    print(*resampling_rows(), sep="\n")


if __name__ == "__main__":
    main()
