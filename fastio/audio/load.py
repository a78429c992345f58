"""One audio file as a tensor."""

import math
import os
from numbers import Integral
from typing import BinaryIO

import torch

from fastio.audio.decode import ALL_CHANNELS, CHANNEL_MEAN, decode
from fastio.audio.resample import Resampler, check_resampler
from fastio.audio.source import source_of
from fastio.errors import SettingError
from fastio.limits import DEFAULT_LIMITS, Limits


def load(
    path: str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO,
    *,
    sample_rate: int | None = None,
    resampler: Resampler = "soxr",
    offset: float = 0.0,
    duration: float | None = None,
    mono: bool = True,
    channel: int | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> tuple[torch.Tensor, int]:
    """Reads an audio file. Its content, not its extension, picks the decoder.

    Args:
        path: WAV, FLAC, MP3, Ogg, Opus or another format of libsndfile; with the `av` extra also
            M4A, WebM and more. It may also be a file's bytes, or a file that is open for reading
            them, such as a `BytesIO`.
        sample_rate: Resample to this many hertz. By default the file's rate is kept.
        resampler: `"soxr"` gives librosa's samples, and `"torchaudio"` those of its `Resample`.
        offset: Seconds to skip. An offset past the end is an error.
        duration: Read at most this many seconds.
        mono: Return the mean of the channels as `[L]`; otherwise all of them as `[C, L]`.
        channel: Return only this channel, counted from 0, as `[L]`.
        limits: Bounds on the length, channels and rate of the audio.

    Returns:
        The float32 samples and their rate. Integers are scaled by 2^-(bits-1).

    Example:
        >>> waveform, rate = fastio.load("talk.flac", sample_rate=16000, offset=60, duration=5)
    """
    check_resampler(resampler)
    if not 0 <= offset < math.inf:
        raise SettingError(f"offset must be zero or more seconds, got {offset!r}")
    if duration is not None and not duration > 0:
        raise SettingError(f"duration must be a positive number of seconds, got {duration!r}")
    if channel is None:
        channel = CHANNEL_MEAN if mono else ALL_CHANNELS
    elif not (isinstance(channel, Integral) and 0 <= channel < limits.max_channels):
        raise SettingError(f"channel must be from 0 to {limits.max_channels - 1}, got {channel!r}")
    elif not mono:
        raise SettingError(f"channel={channel} picks one channel, but mono=False asks for all")
    samples, rate = decode(
        source_of(path),
        sample_rate=sample_rate,
        resampler=resampler,
        offset=offset,
        duration=duration,
        channel=channel,
        limits=limits,
        max_overshoot_seconds=math.inf,
    )
    return torch.from_numpy(samples), rate
