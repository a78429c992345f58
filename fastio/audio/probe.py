"""A clip's format and length, without decoding it."""

from typing import NamedTuple

from fastio.audio._open import open_clip
from fastio.audio.source import AudioSource
from fastio.limits import DEFAULT_LIMITS, Limits


class AudioInfo(NamedTuple):
    sample_rate: int
    channels: int
    samples: int
    """Per channel. In a lossy format the decode may differ by some hundredths of a second."""
    seconds: float


def probe(source: AudioSource, *, limits: Limits = DEFAULT_LIMITS) -> AudioInfo:
    """Reads the headers of `source`, or raises an AudioError that names it and the cause."""
    with open_clip(source, limits) as clip:
        seconds = clip.samples / clip.sample_rate
        return AudioInfo(clip.sample_rate, clip.channels, clip.samples, seconds)
