"""A corpus for those who have none at hand."""

from pathlib import Path

import numpy as np
import soundfile

_SHORTEST_SECONDS, _LONGEST_SECONDS = 3, 10


def write_corpus(folder: Path, clips: int, sample_rate: int, *, suffix: str = "wav") -> None:
    """16-bit clips of a gliding buzz in noise, in LJSpeech's layout."""
    random = np.random.default_rng(0)
    seconds = np.arange(6 * _LONGEST_SECONDS * sample_rate) / sample_rate
    cycles = np.cumsum(160 + 60 * np.sin(2 * np.pi * 0.7 * seconds)) / sample_rate
    syllables = np.sin(2 * np.pi * 2 * seconds) ** 2
    signal = 0.5 * (cycles % 1 - 0.5) * syllables + random.normal(0, 0.01, len(seconds))
    samples = (signal * 32767).astype("<i2")

    (folder / "wavs").mkdir(parents=True)
    lines = []
    for clip in range(clips):
        length = round(random.uniform(_SHORTEST_SECONDS, _LONGEST_SECONDS) * sample_rate)
        start = random.integers(len(samples) - length)
        path = folder / "wavs" / f"clip{clip:05}.{suffix}"
        soundfile.write(path, samples[start : start + length], sample_rate, "PCM_16")
        lines.append(f"clip{clip:05}|A generated clip.|A generated clip.\n")
    (folder / "metadata.csv").write_text("".join(lines))
