"""The torch back end on a padded batch: each row has its own edges, level and statistics."""

from contextlib import nullcontext

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fastio.features.description import Features
from fastio.features.framing import (
    Framing,
    has_zero_pad,
    is_stacked,
    padded_samples,
    spectrum_frames,
    stack_count,
    whole_stacks,
)
from fastio.features.torch_module import FeaturesModule

Counts = NDArray[np.int64]


def frame_counts(features: Features, sample_counts: Counts) -> tuple[Counts, Counts]:
    """Each row's length, and its extent, which includes frames that zeros fill."""
    frames = spectrum_frames(features, sample_counts)
    lengths = whole_stacks(features, frames)
    if features.fixed_length:
        lengths = np.minimum(lengths, -(-sample_counts // features.frame_hop))
    return lengths, stack_count(features, frames)


def padded_width(features: Features, longest_samples: int) -> int:
    """The frames of a batch whose longest clip has so many samples."""
    frames = int(frame_counts(features, np.array([longest_samples]))[1][0])
    return frames + -frames % features.pad_to_multiple


def _spectrum_width(features: Features, longest_samples: int) -> int:
    if is_stacked(features):
        return int(spectrum_frames(features, longest_samples))
    return padded_width(features, longest_samples)


class BatchFeatures(FeaturesModule):
    """`FeaturesModule` for rows of different lengths. It never waits for the device."""

    def forward(self, waveforms: Tensor, lengths: Tensor) -> Tensor:  # type: ignore[override]
        """Float32 `[B, L]` with zeros after each row's length, to the native padded batch.

        `lengths` is on the same device, and no row is too short or too long for the front end.
        """
        features = self.features
        counts = spectrum_frames(features, lengths)
        places = torch.arange(_spectrum_width(features, waveforms.shape[1]), device=lengths.device)
        is_valid = places < counts[:, None]
        kind = waveforms.device.type
        has_autocast = torch.amp.autocast_mode.is_autocast_available(kind)
        with torch.autocast(kind, enabled=False) if has_autocast else nullcontext():
            signal = signal_under_frames(features, waveforms, lengths)
            if features.n_fft is None:
                return signal.where(is_valid, features.pad_value)

            is_valid, counts = is_valid[..., None], counts[:, None, None]
            frames = signal.unfold(1, *Framing.of(features)[:2])
            values = self._transform(frames, is_valid)
            if features.normalize:
                values = values - values[:, :1]  # Keeps a constant bin at exactly zero.
                values = values - (values * is_valid).sum(1, keepdim=True) / counts
                values = self._normalized(values * is_valid, counts)
            width = padded_width(features, waveforms.shape[1])
            values = self._finished(values, counts, width)
            if is_stacked(features):
                places = torch.arange(width, device=lengths.device)
                is_valid = places[:, None] < stack_count(features, counts)
            values = values.where(is_valid, features.pad_value)
        return (values if features.time_major else values.mT).contiguous()


def signal_under_frames(features: Features, waveforms: Tensor, lengths: Tensor) -> Tensor:
    """The steps on the waveform, then each row's own edges: frame t starts at `t * hop_length`."""
    lengths, width = lengths[:, None], _spectrum_width(features, waveforms.shape[1])
    if has_zero_pad(features):
        added = padded_samples(features, waveforms.shape[1]) - waveforms.shape[1]
        waveforms = nn.functional.pad(waveforms, (features.zero_pad, added - features.zero_pad))
        lengths = padded_samples(features, lengths)
    signal = _levelled(features, waveforms, lengths)
    if features.n_fft is None:
        return nn.functional.pad(signal, (0, width - signal.shape[1]))
    if features.fixed_length:
        signal = nn.functional.pad(signal, (0, features.fixed_length - signal.shape[1]))
        lengths = torch.full_like(lengths, features.fixed_length)

    window_length, hop_length, left_pad, _ = Framing.of(features)
    end = (width - 1) * hop_length + window_length - left_pad
    if features.pad_mode == "constant":
        signal = nn.functional.pad(signal, (max(left_pad, 0), max(end - signal.shape[1], 0)))
        return signal[:, max(-left_pad, 0) :][:, : end + left_pad]
    repeats_end = int(features.pad_mode == "symmetric")
    period = (2 * (lengths - 1 + repeats_end)).clamp(min=1)
    index = torch.arange(-left_pad, end, device=signal.device) % period
    return signal.gather(1, torch.minimum(index, period - repeats_end - index))


def _levelled(features: Features, signal: Tensor, lengths: Tensor) -> Tensor:
    def masked(values: Tensor) -> Tensor:
        return values * (torch.arange(values.shape[1], device=values.device) < lengths)

    if features.peak:
        peak = signal.abs().amax(1, keepdim=True)
        signal = signal * (features.peak / peak.where(peak > 1e-30, features.peak))
    elif features.standardize_eps:
        signal = masked(signal - signal.sum(1, keepdim=True) / lengths)
        variance = signal.square().sum(1, keepdim=True) / lengths
        signal = signal / (variance + features.standardize_eps).sqrt()
    if features.scale != 1:
        signal = signal * features.scale
    if features.preemphasis and features.preemphasis_scope == "signal":
        signal = masked(signal - features.preemphasis * nn.functional.pad(signal, (1, -1)))
    return signal
