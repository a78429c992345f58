"""Encoded audio to float32 samples."""

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio.audio._open import open_clip
from fastio.audio.resample import Resampler, check_rate, resample
from fastio.audio.source import AudioSource
from fastio.errors import AudioError
from fastio.limits import DEFAULT_LIMITS, Limits

CHANNEL_MEAN = -1
ALL_CHANNELS = -2


def decode(
    source: AudioSource,
    *,
    sample_rate: int | None = None,
    resampler: Resampler = "soxr",
    wanted_rate: int = 0,
    offset: float = 0.0,
    duration: float | None = None,
    channel: int = CHANNEL_MEAN,
    limits: Limits = DEFAULT_LIMITS,
    max_overshoot_seconds: float = _core.MAX_OVERSHOOT_SECONDS,
) -> tuple[NDArray[np.float32], int]:
    """C-contiguous samples, `[L]` or with ALL_CHANNELS `[C, L]`, and their rate.

    A caller that resamples by itself passes `wanted_rate` in place of `sample_rate`. The result is
    then at that rate only if the codec decodes at it.

    A span that ends up to `max_overshoot_seconds` past the recording is cut at its end. Bad audio
    raises an AudioError that names the file and the cause. Thread-safe and fork-safe.
    """
    if sample_rate is not None:
        sample_rate = check_rate(sample_rate, limits)
        wanted_rate = sample_rate if resampler == "soxr" else _core.EVERY_BAND_RATE
    with open_clip(source, limits, wanted_rate) as clip:
        if duration is not None and duration < 0:
            raise AudioError(f"the duration {duration} s is negative")
        seconds = -1.0 if duration is None else duration
        first, count = _core.select_span(
            clip.sample_rate, clip.samples, offset, seconds, limits, max_overshoot_seconds
        )
        samples = clip.read(first, count, channel)
        if duration is not None and samples.shape[-1] > count:
            samples = np.ascontiguousarray(samples[..., :count])
        rate = sample_rate or clip.sample_rate
        return resample(samples, clip.sample_rate, rate, resampler), rate
