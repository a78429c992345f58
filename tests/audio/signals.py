"""Generated audio, and shorthands for decoding it."""

import io

import numpy as np
import soundfile

from fastio.audio.decode import ALL_CHANNELS, decode
from fastio.audio.source import AudioSource


def voice(samples, channels=1, *, rate=16000, seed=0):
    """`[L, C]`: gliding harmonics under a swelling envelope, over a little noise."""
    rng = np.random.default_rng(seed)
    seconds = np.arange(samples)[:, None] / rate
    phase = 2 * np.pi * rng.uniform(110, 220, channels) * (seconds + 0.02 * np.sin(5 * seconds))
    tone = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 9))
    swell = 0.02 + np.sin(3 * seconds + 0.5) ** 2
    return (swell * (0.3 * tone + 0.01 * rng.standard_normal(tone.shape))).astype(np.float32)


def encoded(samples, format, subtype=None, *, rate=16000, **options):
    stream = io.BytesIO()
    soundfile.write(stream, samples, rate, subtype, format=format, **options)
    return stream.getvalue()


def in_memory(content):
    return AudioSource("clip", data=bytes(content))


def decoded(content, channel=ALL_CHANNELS, **options):
    return decode(in_memory(content), channel=channel, **options)[0]


def soundfile_samples(content):
    """`[C, L]`."""
    return soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0].T.copy()


def id3v2_tag(size):
    return b"ID3\4\0\0" + bytes(size >> shift & 0x7F for shift in (21, 14, 7, 0)) + bytes(size)
