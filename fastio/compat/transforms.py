"""`torchaudio.transforms`.

The modules have torchaudio's children, attributes and buffers, so its state dicts load. The native
kernels and the torch path both compute with those buffers.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]

from fastio import _core
from fastio.compat._fallback import forwarding
from fastio.compat._kernels import array_of, is_native, kept_kernel
from fastio.compat._sinc import Filter, convolve, new_kernel, require_floats, resample_natively
from fastio.errors import SettingError
from fastio.features import Features, tables
from fastio.features.edited_transforms import has_own_steps
from fastio.features.importing import mel_scale_settings, spectrogram_settings
from fastio.features.native import build_front_end, compute_with

__all__ = ["MFCC", "AmplitudeToDB", "MelScale", "MelSpectrogram", "Resample", "Spectrogram"]

_spectrum_options = attrgetter(
    "n_fft", "win_length", "hop_length", "power", "normalized", "center", "pad_mode", "onesided"
)


class Resample(nn.Module):
    """Converts `[..., samples]` from `orig_freq` to `new_freq` with a windowed sinc."""

    kernel: Tensor

    def __init__(
        self,
        orig_freq: int = 16000,
        new_freq: int = 16000,
        resampling_method: str = "sinc_interp_hann",
        lowpass_filter_width: int = 6,
        rolloff: float = 0.99,
        beta: float | None = None,
        *,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.orig_freq = orig_freq
        self.new_freq = new_freq
        self.resampling_method = resampling_method
        self.lowpass_filter_width = lowpass_filter_width
        self.rolloff = rolloff
        self.beta = beta
        sinc = Filter.of(
            orig_freq, new_freq, resampling_method, lowpass_filter_width, rolloff, beta
        )
        self.gcd = int(orig_freq) // sinc.in_period
        if orig_freq != new_freq:
            self.width = sinc.width
            self.register_buffer("kernel", _on_default_device(new_kernel(sinc, dtype)))

    def forward(self, waveform: Tensor) -> Tensor:
        if not hasattr(self, "kernel"):
            return waveform
        else:  # TorchScript leaves out only a branch.
            in_period = int(self.orig_freq) // self.gcd
            if not is_scripting():
                result = resample_natively(waveform, self.kernel, in_period)
                if result is not None:
                    return result
                require_floats(waveform)
            return convolve(waveform, self.kernel, in_period)


class Spectrogram(nn.Module):
    """Maps `[..., samples]` to `[..., n_fft // 2 + 1, frames]`."""

    window: Tensor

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
        if normalized not in (False, True, "window", "frame_length"):
            raise SettingError(
                f"normalized is a bool, 'window' or 'frame_length', got {normalized!r}"
            )
        self.n_fft = n_fft
        self.win_length = win_length or n_fft
        self.hop_length = hop_length or self.win_length // 2
        self.register_buffer("window", window_fn(self.win_length, **(wkwargs or {})))
        self.pad = pad
        self.power = power
        self.normalized = normalized
        self.center = center
        self.pad_mode = pad_mode
        self.onesided = onesided

    def forward(self, waveform: Tensor) -> Tensor:
        if not is_scripting():
            values = _natively(waveform, self)
            if values is not None:
                return values
        if isinstance(self.normalized, str):
            by_length, by_window = self.normalized == "frame_length", self.normalized == "window"
        else:
            by_length, by_window = False, bool(self.normalized)
        signal = self._padded(waveform)
        spectrum = torch.stft(
            signal.reshape(-1, signal.shape[-1]),
            self.n_fft,
            self.hop_length,
            self.win_length,
            self.window / torch.linalg.vector_norm(self.window) if by_window else self.window,
            center=self.center,
            pad_mode=self.pad_mode,
            normalized=by_length,
            onesided=self.onesided,
            return_complex=True,
        )
        spectrum = spectrum.reshape(signal.shape[:-1] + spectrum.shape[-2:])
        if self.power is None:
            return spectrum
        else:
            return spectrum.abs() if self.power == 1 else spectrum.abs().pow(self.power)

    def _padded(self, waveform: Tensor) -> Tensor:
        return nn.functional.pad(waveform, (self.pad, self.pad)) if self.pad > 0 else waveform


class MelScale(nn.Module):
    """Maps `[..., n_stft, frames]` to `[..., n_mels, frames]`."""

    fb: Tensor

    def __init__(
        self,
        n_mels: int = 128,
        sample_rate: int = 16000,
        f_min: float = 0.0,
        f_max: float | None = None,
        n_stft: int = 201,
        norm: str | None = None,
        mel_scale: str = "htk",
    ) -> None:
        super().__init__()
        self.n_mels = n_mels
        self.sample_rate = sample_rate
        self.f_min = f_min
        self.f_max = float(sample_rate // 2) if f_max is None else f_max
        self.n_stft = n_stft
        self.norm = norm
        self.mel_scale = mel_scale
        settings = {**mel_scale_settings(self), "sample_rate": int(sample_rate)}
        filters = _mel_filters(n_fft=2 * (n_stft - 1), **settings)
        self.register_buffer("fb", _on_default_device(filters.clone()))

    def forward(self, specgram: Tensor) -> Tensor:
        return (specgram.mT @ self.fb.to(specgram.dtype)).mT


class MelSpectrogram(nn.Module):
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
        super().__init__()
        window = (window_fn, power, normalized, wkwargs, center, pad_mode)
        self.spectrogram = Spectrogram(n_fft, win_length, hop_length, pad, *window)
        self.mel_scale = MelScale(
            n_mels, sample_rate, f_min, f_max, n_fft // 2 + 1, norm, mel_scale
        )
        self.sample_rate = sample_rate
        self.n_fft = n_fft
        self.win_length = self.spectrogram.win_length
        self.hop_length = self.spectrogram.hop_length
        self.f_min = f_min
        self.f_max = f_max
        self.pad = pad
        self.n_mels = n_mels
        self.power = power
        self.normalized = normalized

    def forward(self, waveform: Tensor) -> Tensor:
        if not is_scripting():
            values = _natively(waveform, self.spectrogram, self.mel_scale)
            if values is not None:
                return values
        mel: Tensor = self.mel_scale(self.spectrogram(waveform))
        return mel


class AmplitudeToDB(nn.Module):
    """Powers or magnitudes to decibels. `top_db` counts from the peak of the last three axes."""

    def __init__(self, stype: str = "power", top_db: float | None = None) -> None:
        super().__init__()
        if top_db is not None and top_db < 0:
            raise SettingError(f"top_db must be zero or more, got {top_db}")
        self.stype = stype
        self.top_db = top_db
        self.multiplier = 10.0 if stype == "power" else 20.0
        self.amin = 1e-10
        self.ref_value = 1.0
        self.db_multiplier = 0.0

    def forward(self, x: Tensor) -> Tensor:
        decibels = self.multiplier * (x.clamp(min=self.amin).log10() - self.db_multiplier)
        if self.top_db is not None:
            peak = decibels.amax([-3, -2, -1] if x.dim() > 2 else [-2, -1], keepdim=True)
            decibels = torch.maximum(decibels, peak - self.top_db)
        return decibels


class MFCC(nn.Module):
    """Maps `[..., samples]` to `[..., n_mfcc, frames]`."""

    dct_mat: Tensor

    def __init__(
        self,
        sample_rate: int = 16000,
        n_mfcc: int = 40,
        dct_type: int = 2,
        norm: str | None = "ortho",
        log_mels: bool = False,
        melkwargs: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if dct_type != 2 or norm not in ("ortho", None):
            raise SettingError(
                f"dct_type must be 2 and norm 'ortho' or None, got {dct_type} and {norm!r}"
            )
        self.sample_rate = sample_rate
        self.n_mfcc = n_mfcc
        self.dct_type = dct_type
        self.norm = norm
        self.log_mels = log_mels
        self.log_offset = 1e-6
        self.top_db = 80.0
        self.amplitude_to_DB = AmplitudeToDB("power", self.top_db)
        self.MelSpectrogram = MelSpectrogram(sample_rate, **(melkwargs or {}))
        n_mels = self.MelSpectrogram.n_mels
        features = Features(
            n_mels=n_mels, n_mfcc=n_mfcc, dct_norm="ortho" if norm else "tensorflow"
        )
        basis = _transposed(tables.cepstral_basis(features), 1 if norm else math.sqrt(2 * n_mels))
        self.register_buffer("dct_mat", _on_default_device(basis))

    def forward(self, waveform: Tensor) -> Tensor:
        if not is_scripting():
            values = _mfcc_natively(waveform, self)
            if values is not None:
                return values
        mel = self.MelSpectrogram(waveform)
        logs: Tensor = (mel + self.log_offset).log() if self.log_mels else self.amplitude_to_DB(mel)
        return (logs.mT @ self.dct_mat.to(logs.dtype)).mT


@lru_cache(maxsize=16)
def _mel_filters(**settings: Any) -> Tensor:
    return _transposed(tables.mel_filters(Features(**settings)))


def _transposed(table: tables.Table | None, factor: float = 1) -> Tensor:
    assert table is not None
    return torch.from_numpy(table.T * factor).float().contiguous()


def _on_default_device(table: Tensor) -> Tensor:
    return table.to(torch.empty(0).device)


def _is_plain(child: nn.Module, kind: type) -> bool:
    """Whether one kernel can stand in for it and its neighbours."""
    return type(child) is kind and not has_own_steps(child)


def _mfcc_natively(waveform: Tensor, mfcc: MFCC) -> Tensor | None:
    mel, to_db = mfcc.MelSpectrogram, mfcc.amplitude_to_DB
    if not (_is_plain(mel, MelSpectrogram) and _is_plain(to_db, AmplitudeToDB)):
        return None
    log: dict[str, Any] = {"log": "ln", "log_add": mfcc.log_offset}
    if not mfcc.log_mels:
        # The kernel takes each channel's own peak, and its decibels follow the power.
        has_channels = waveform.shape[-2:-1] not in ((), (1,))
        is_usual = to_db.multiplier * (mel.spectrogram.power or 0) == 20 and not to_db.db_multiplier
        if has_channels or not is_usual:
            return None
        log = {"log": "db", "log_floor": to_db.amin, "top_db": to_db.top_db}
    return _natively(waveform, mel.spectrogram, mel.mel_scale, mfcc.dct_mat, **log)


def _natively(
    waveform: Tensor,
    spectrogram: Spectrogram,
    mel_scale: MelScale | None = None,
    dct_mat: Tensor | None = None,
    **log: Any,
) -> Tensor | None:
    """All these steps in one kernel. None if they are torch's to do."""
    matrices = []
    if mel_scale is not None:
        if not (_is_plain(spectrogram, Spectrogram) and _is_plain(mel_scale, MelScale)):
            return None
        matrices = [mel_scale.fb] if dct_mat is None else [mel_scale.fb, dct_mat]
    buffers = [spectrogram.window, *matrices]
    if not is_native(waveform, *buffers):
        return None

    def build() -> _core.FrontEnd | None:
        columns = (each.shape[1] for each in matrices)
        sizes: dict[str, Any] = dict(zip(("n_mels", "n_mfcc"), columns, strict=False))
        try:
            settings = {**spectrogram_settings(spectrogram), "win_length": spectrogram.win_length}
            features = Features(**settings, **sizes, **log, time_major=True)
        except SettingError:  # Complex values, an odd n_fft or the like.
            return None
        return build_front_end([features], [array_of(each).T for each in matrices])

    front_end = kept_kernel((_spectrum_options(spectrogram), *log.items()), buffers, build)
    # torch refuses short input, which is often `[samples, channels]` by mistake.
    shortest = spectrogram.n_fft // 2 + 1 if spectrogram.center else spectrogram.n_fft
    if front_end is None or not waveform.dim() or waveform.shape[-1] < shortest:
        return None
    # torchaudio's results lie frame by frame too, which a `.view` after a transpose relies on.
    return compute_with(front_end, spectrogram._padded(waveform)).mT


__getattr__ = forwarding("torchaudio.transforms")
