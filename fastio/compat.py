"""torchaudio's signatures, defaults and shapes on fastio's kernels, for your own Dataset.

Everything here runs on the CPU, without gradients, and is safe in forked workers.
"""

import os
from collections.abc import Callable
from typing import Any, BinaryIO

import torch
from torch import Tensor, nn

from fastio import _core
from fastio.audio._open import open_clip
from fastio.audio.decode import ALL_CHANNELS
from fastio.audio.source import AudioSource
from fastio.errors import SettingError
from fastio.features import Features
from fastio.features.importing import mel_scale_settings, spectrogram_settings
from fastio.limits import DEFAULT_LIMITS

__all__ = ["MelSpectrogram", "Spectrogram", "load"]


def load(
    uri: BinaryIO | str | os.PathLike[str],
    frame_offset: int = 0,
    num_frames: int = -1,
    normalize: bool = True,
    channels_first: bool = True,
    format: str | None = None,
    buffer_size: int = 4096,
    backend: str | None = None,
) -> tuple[Tensor, int]:
    """Float32 `[channels, frames]` and the file's rate.

    `format`, `buffer_size` and `backend` tell torchaudio how to decode. They cannot change the
    result here, where the content picks the decoder.
    """
    if not normalize:
        raise SettingError("normalize=False is not supported; samples are always float32")
    if frame_offset < 0 or num_frames < -1 or num_frames == 0:
        raise SettingError(
            "frame_offset must be zero or more and num_frames positive or -1, "
            f"got {frame_offset} and {num_frames}"
        )
    if isinstance(uri, str | os.PathLike):
        source = AudioSource(os.fsdecode(uri))
    else:
        source = AudioSource(str(getattr(uri, "name", "a stream")), data=uri.read())
    with open_clip(source, DEFAULT_LIMITS) as clip:
        rate = clip.sample_rate
        first, count = _core.select_span(
            rate, clip.samples, frame_offset / rate, num_frames / rate, DEFAULT_LIMITS, torch.inf
        )
        samples = torch.from_numpy(clip.read(first, count, ALL_CHANNELS))
    if num_frames > 0:  # A lossy decoder may give more than its header promised.
        samples = samples[:, :num_frames]
    return samples if channels_first else samples.T, rate


class Spectrogram(nn.Module):
    """Maps `[..., samples]` to `[..., n_fft // 2 + 1, frames]`. `power` is 1 or 2."""

    def __init__(
        self,
        n_fft: int = 400,
        win_length: int | None = None,
        hop_length: int | None = None,
        pad: int = 0,
        window_fn: Callable[..., Tensor] = torch.hann_window,
        power: float | None = 2.0,
        normalized: bool | str = False,
        wkwargs: dict[str, Any] | None = None,
        center: bool = True,
        pad_mode: str = "reflect",
        onesided: bool = True,
        return_complex: bool | None = None,
    ) -> None:
        super().__init__()
        if return_complex:
            raise SettingError("fastio gives magnitudes or powers, not complex spectra")
        self.n_fft = n_fft
        self.win_length = win_length or n_fft
        self.hop_length = hop_length or self.win_length // 2
        self.pad = pad
        self.window = window_fn(self.win_length, **(wkwargs or {}))
        self.power = power
        self.normalized = normalized
        self.center = center
        self.pad_mode = pad_mode
        self.onesided = onesided
        self.features = Features(**spectrogram_settings(self))

    def forward(self, waveform: Tensor) -> Tensor:
        if self.pad:
            waveform = nn.functional.pad(waveform, (self.pad, self.pad))
        return self.features(waveform)


class MelSpectrogram(Spectrogram):
    """Maps `[..., samples]` to `[..., n_mels, frames]`."""

    def __init__(
        self,
        sample_rate: int = 16000,
        n_fft: int = 400,
        win_length: int | None = None,
        hop_length: int | None = None,
        f_min: float = 0.0,
        f_max: float | None = None,
        pad: int = 0,
        n_mels: int = 128,
        window_fn: Callable[..., Tensor] = torch.hann_window,
        power: float = 2.0,
        normalized: bool | str = False,
        wkwargs: dict[str, Any] | None = None,
        center: bool = True,
        pad_mode: str = "reflect",
        onesided: bool | None = None,
        norm: str | None = None,
        mel_scale: str = "htk",
    ) -> None:
        window = (window_fn, power, normalized, wkwargs, center, pad_mode)
        super().__init__(n_fft, win_length, hop_length, pad, *window, onesided is not False)
        self.sample_rate = sample_rate
        self.f_min = f_min
        self.f_max = f_max
        self.n_mels = n_mels
        self.norm = norm
        self.mel_scale = mel_scale
        self.features = self.features.replace(**mel_scale_settings(self))
