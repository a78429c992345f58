"""A clip's format and length, without decoding it."""

from typing import NamedTuple

from fastio import _core
from fastio.audio import decoders
from fastio.audio._open import naming, open_clip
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
    decoders.configure()
    with naming(source):
        found = _core.probe_audio(source, limits)
    if found is None:
        with open_clip(source, limits) as clip:
            found = clip.sample_rate, clip.channels, clip.samples
    sample_rate, channels, samples = found
    return AudioInfo(sample_rate, channels, samples, samples / sample_rate)
