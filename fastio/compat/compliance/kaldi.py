"""`torchaudio.compliance.kaldi`."""

import math
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastio.compat._fallback import forwarding, from_torchaudio
from fastio.compat._kernels import is_native
from fastio.compat._sinc import require_floats
from fastio.errors import AudioError, SettingError
from fastio.features import Features
from fastio.features.torch_module import FeaturesModule

__all__ = ["fbank", "mfcc"]

_WINDOWS = {
    "povey": "povey",
    "hanning": "hann-symmetric",
    "hamming": "hamming-symmetric",
    "rectangular": "boxcar",
}


def fbank(
    waveform: Tensor,
    blackman_coeff: float = 0.42,
    channel: int = -1,
    dither: float = 0.0,
    energy_floor: float = 1.0,
    frame_length: float = 25.0,
    frame_shift: float = 10.0,
    high_freq: float = 0.0,
    htk_compat: bool = False,
    low_freq: float = 20.0,
    min_duration: float = 0.0,
    num_mel_bins: int = 23,
    preemphasis_coefficient: float = 0.97,
    raw_energy: bool = True,
    remove_dc_offset: bool = True,
    round_to_power_of_two: bool = True,
    sample_frequency: float = 16000.0,
    snip_edges: bool = True,
    subtract_mean: bool = False,
    use_energy: bool = False,
    use_log_fbank: bool = True,
    use_power: bool = True,
    vtln_high: float = -500.0,
    vtln_low: float = 100.0,
    vtln_warp: float = 1.0,
    window_type: str = "povey",
) -> Tensor:
    """Kaldi's `compute-fbank-feats`: `[channels, samples]` to `[frames, num_mel_bins]`."""
    return _compute("fbank", **locals())


def mfcc(
    waveform: Tensor,
    blackman_coeff: float = 0.42,
    cepstral_lifter: float = 22.0,
    channel: int = -1,
    dither: float = 0.0,
    energy_floor: float = 1.0,
    frame_length: float = 25.0,
    frame_shift: float = 10.0,
    high_freq: float = 0.0,
    htk_compat: bool = False,
    low_freq: float = 20.0,
    num_ceps: int = 13,
    min_duration: float = 0.0,
    num_mel_bins: int = 23,
    preemphasis_coefficient: float = 0.97,
    raw_energy: bool = True,
    remove_dc_offset: bool = True,
    round_to_power_of_two: bool = True,
    sample_frequency: float = 16000.0,
    snip_edges: bool = True,
    subtract_mean: bool = False,
    use_energy: bool = False,
    vtln_high: float = -500.0,
    vtln_low: float = 100.0,
    vtln_warp: float = 1.0,
    window_type: str = "povey",
) -> Tensor:
    """Kaldi's `compute-mfcc-feats`: `[channels, samples]` to `[frames, num_ceps]`."""
    return _compute("mfcc", **locals())


def _compute(name: str, waveform: Tensor, **arguments: Any) -> Tensor:
    options = SimpleNamespace(**arguments)
    if lacking := _lacking(options):
        function = f"torchaudio.compliance.kaldi.{name}"
        theirs: Tensor = from_torchaudio(function, f"{name} with {lacking}")(waveform, **arguments)
        return theirs
    require_floats(waveform)
    if waveform.dim() != 2 or options.channel >= waveform.shape[0]:
        raise SettingError(
            f"{name} takes a channel of [channels, samples], got channel={options.channel} of "
            f"{list(waveform.shape)}"
        )
    signal = waveform[max(options.channel, 0)]
    if waveform.shape[1] < options.min_duration * options.sample_frequency:
        return waveform.new_empty(0)

    framing, *outputs = _modules(name, *arguments.items())
    if len(signal) < (framing.features.win_length or 0):
        raise AudioError(
            f"{name} takes [channels, samples] of at least one frame, which is "
            f"{framing.features.win_length} samples; got {list(waveform.shape)}"
        )
    if options.dither:
        # Overlapping frames get noise of their own, so they are laid end to end.
        frames = framing.frames(signal, len(signal))
        noise = torch.randn(frames.shape, dtype=frames.dtype, device=frames.device)
        signal = noise.mul_(options.dither).add_(frames).view(-1)
    parts = [each.features(signal) if is_native(signal) else each(signal) for each in outputs]
    values = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
    if options.htk_compat and (options.use_energy or name == "mfcc"):
        first = values[:, :1] * (1 if options.use_energy else math.sqrt(2))
        values = torch.cat([values[:, 1:], first], 1)
    return (values - values.mean(0) if options.subtract_mean else values).to(waveform.dtype)


def _lacking(options: SimpleNamespace) -> str | None:
    if options.vtln_warp != 1:
        return "vtln_warp"
    if options.use_energy and not options.raw_energy:
        return "raw_energy=False"
    return "a fractional sample_frequency" if options.sample_frequency % 1 else None


@lru_cache(maxsize=32)
def _modules(name: str, *arguments: tuple[str, Any]) -> list[FeaturesModule]:
    """One that cuts the frames for dithering, then one for each group of the result's columns."""
    options = SimpleNamespace(**dict(arguments))
    mel = framing = _log_mel(options)
    if options.dither:
        mel = mel.replace(center="kaldi-snip", hop_length=mel.win_length)
    energy = {"use_energy": True, "energy_floor": max(options.energy_floor, mel.log_floor)}
    if name == "mfcc":
        cepstra = mel.replace(n_mfcc=options.num_ceps, cepstral_lifter=options.cepstral_lifter)
        outputs = [cepstra.replace(**energy) if options.use_energy else cepstra]
    else:
        outputs = [mel.replace(n_mfcc=1, **energy)] if options.use_energy else []
        log = "ln" if options.use_log_fbank else None
        outputs.append(mel.replace(log=log, power=2 if options.use_power else 1))
    return [FeaturesModule(features) for features in (framing, *outputs)]


def _log_mel(options: SimpleNamespace) -> Features:
    rate = options.sample_frequency
    length, hop = (int(rate * ms * 0.001) for ms in (options.frame_length, options.frame_shift))
    if length < 2 or options.high_freq > rate / 2:
        raise SettingError(
            f"at sample_frequency={rate}, a frame needs two samples and high_freq is at most "
            f"{rate / 2:g}; got frame_length={options.frame_length}, high_freq={options.high_freq}"
        )
    return Features.preset(
        "kaldi",
        sample_rate=int(rate),
        n_fft=1 << (length - 1).bit_length() if options.round_to_power_of_two else length,
        win_length=length,
        hop_length=hop,
        center="kaldi-snip" if options.snip_edges else "kaldi",
        pad_mode="symmetric",
        remove_dc=bool(options.remove_dc_offset),
        preemphasis=options.preemphasis_coefficient,
        window=_window(options.window_type, length, options.blackman_coeff),
        n_mels=options.num_mel_bins,
        fmin=options.low_freq,
        fmax=options.high_freq,
    )


def _window(window_type: str, length: int, blackman_coeff: float) -> Any:
    if window_type == "blackman":  # NumPy's has the coefficient 0.42.
        change = 1 - np.cos(np.linspace(0, 4 * np.pi, length))
        return np.blackman(length) + (blackman_coeff - 0.42) * change
    if window_type not in _WINDOWS:
        raise SettingError(f"window_type is one of {[*_WINDOWS, 'blackman']}, got {window_type!r}")
    return _WINDOWS[window_type]


__getattr__ = forwarding("torchaudio.compliance.kaldi")
