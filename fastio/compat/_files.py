"""`load` and `info`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from fastio import _core
from fastio._util.threads import late_import
from fastio.audio._bytes import ClipBytes
from fastio.audio._open import OpenClip, open_clip
from fastio.audio.decode import ALL_CHANNELS
from fastio.audio.source import AudioSource, source_of
from fastio.compat._samples import from_floats
from fastio.errors import AudioError, SettingError
from fastio.limits import DEFAULT_LIMITS

Uri = BinaryIO | str | os.PathLike[str]

ENCODINGS = {
    "PCM_U8": ("PCM_U", 8),
    "PCM_32": ("PCM_S", 32),
    "PCM_24": ("PCM_S", 24),
    "PCM_16": ("PCM_S", 16),
    "FLOAT": ("PCM_F", 32),
    "DOUBLE": ("PCM_F", 64),
    "ULAW": ("ULAW", 8),
    "ALAW": ("ALAW", 8),
    "VORBIS": ("VORBIS", 0),
    "OPUS": ("OPUS", 0),
    "GSM610": ("GSM", 0),
}
"""torchaudio's encoding and bits for libsndfile's subtypes. Each encoding's default comes first."""

_UNKNOWN = ("UNKNOWN", 0)
_INTEGER_TYPES = {
    ("PCM_U", 8): torch.uint8,
    ("PCM_S", 16): torch.int16,
    ("PCM_S", 24): torch.int32,
    ("PCM_S", 32): torch.int32,
}


class UnreadableError(AudioError, RuntimeError):
    """A RuntimeError too, which is what programs catch to pass over a bad file."""


@dataclass
class AudioMetaData:
    sample_rate: int
    num_frames: int
    num_channels: int
    bits_per_sample: int
    """0 for a lossy codec."""
    encoding: str


def load(
    uri: Uri,
    frame_offset: int = 0,
    num_frames: int = -1,
    normalize: bool = True,
    channels_first: bool = True,
    format: str | None = None,
    buffer_size: int = 4096,
    backend: str | None = None,
) -> tuple[Tensor, int]:
    """Float32 `[channels, frames]` and the file's rate.

    With `normalize=False`, uncompressed integers stay integers. `format`, `buffer_size` and
    `backend` have no effect, since the content picks the decoder.
    """
    if frame_offset < 0 or num_frames < -1 or num_frames == 0:
        raise SettingError(
            "frame_offset must be zero or more and num_frames positive or -1, "
            f"got {frame_offset} and {num_frames}"
        )
    source = source_of(uri)
    try:
        with open_clip(source, DEFAULT_LIMITS) as clip:
            encoding = _UNKNOWN if normalize else _encoding(source, clip)
            samples = _read(source, clip, int(frame_offset), int(num_frames), encoding)
            return samples if channels_first else samples.T.contiguous(), clip.sample_rate
    except AudioError as error:
        raise _unreadable(error) from error.__cause__


def info(
    uri: Uri, format: str | None = None, buffer_size: int = 4096, backend: str | None = None
) -> AudioMetaData:
    """A file's rate, length, channels and encoding, without decoding it."""
    source = source_of(uri)
    try:
        with open_clip(source, DEFAULT_LIMITS) as clip:
            encoding, bits = _encoding(source, clip)
            return AudioMetaData(clip.sample_rate, clip.samples, clip.channels, bits, encoding)
    except AudioError as error:
        raise _unreadable(error) from error.__cause__


def _unreadable(error: AudioError) -> UnreadableError:
    return UnreadableError(error.cause, path=error.path, kind=error.kind)


def _read(
    source: AudioSource, clip: OpenClip, offset: int, frames: int, encoding: tuple[str, int]
) -> Tensor:
    dtype, rate = _INTEGER_TYPES.get(encoding, torch.float32), clip.sample_rate
    if offset >= clip.samples:
        return torch.empty(clip.channels, 0, dtype=dtype)
    first, count = _core.select_span(
        rate, clip.samples, offset / rate, frames / rate, DEFAULT_LIMITS, torch.inf
    )
    if encoding == ("PCM_S", 32):  # Float32 would round them.
        with _soundfile(source) as file:
            file.seek(first)
            return torch.from_numpy(np.ascontiguousarray(file.read(count, "int32", True).T))
    samples = clip.read(first, count, ALL_CHANNELS)
    if frames > 0:  # A lossy decoder may give more than its header promised.
        samples = samples[:, :frames]
    return torch.from_numpy(samples) if dtype is torch.float32 else from_floats(samples, dtype)


def _encoding(source: AudioSource, clip: OpenClip) -> tuple[str, int]:
    if isinstance(clip, _core.NativeAudio) and (known := clip.encoding()) != _UNKNOWN:
        return known
    if subtype := getattr(clip, "subtype", None):  # libsndfile has it open already.
        return ENCODINGS.get(subtype, _UNKNOWN)
    try:
        with _soundfile(source) as file:
            return ENCODINGS.get(file.subtype, _UNKNOWN)
    except RuntimeError:  # libsndfile does not know the container.
        return _UNKNOWN


@contextmanager
def _soundfile(source: AudioSource) -> Iterator[Any]:
    with late_import:
        from fastio.audio._sndfile import open_soundfile

    with ClipBytes(source) as content, open_soundfile(content) as file:
        yield file
