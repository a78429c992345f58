import io
import json
import tarfile

import numpy as np
import pytest
import soundfile

from fastio.errors import FastioWarning
from fastio.storage.sources import fetch_one

RATE = 8000


def samples(seconds, seed=0, channels=1):
    """Noise that 16 bits hold exactly, and that differs for each seed."""
    shape = (round(seconds * RATE), channels)
    noise = np.random.default_rng(seed).integers(-9000, 9000, shape).squeeze()
    return (noise / 32768).astype(np.float32)


def encoded(seconds, seed=0, channels=1, format="WAV"):
    file = io.BytesIO()
    soundfile.write(file, samples(seconds, seed, channels), RATE, "PCM_16", format=format)
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_clip(path, seconds=0.25, seed=0, channels=1):
    return write(
        path, encoded(seconds, seed, channels, "FLAC" if path.suffix == ".flac" else "WAV")
    )


def write_lines(path, rows):
    return write(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, content in members.items():
            data = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


def heard(corpus, row):
    """The row's audio, as soundfile reads the bytes and the span that the corpus points at."""
    [[(source, offset, crop, channel, *_)]] = corpus.rows([row]).parts
    source = fetch_one(source)
    if (data := source.data) is None:
        with open(source.path, "rb") as file:
            file.seek(source.start_byte)
            data = file.read(source.size_bytes)
    audio, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    audio = audio[round(offset * rate) :][: round(crop * rate) if crop >= 0 else None]
    return audio[:, channel] if channel >= 0 else audio.mean(axis=1)


def without_audio():
    return pytest.warns(FastioWarning, match="audio_root")
