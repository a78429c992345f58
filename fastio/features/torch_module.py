"""The torch back end: a front end as a differentiable module."""

from typing import cast

import torch
from torch import Tensor, nn

from fastio.errors import AudioError
from fastio.features import tables
from fastio.features.description import Features
from fastio.features.framing import (
    Framing,
    is_stacked,
    padded_samples,
    spectrum_frames,
    stack_count,
    stack_stride,
    whole_stacks,
)


class FeaturesModule(nn.Module):
    """Maps `[..., samples]` to what calling the `Features` gives, on the input's device.

    Float64 input is computed in float64 and anything else in float32, also under autocast. The
    module adds nothing to a model's `state_dict`.
    """

    def __init__(self, features: Features) -> None:
        super().__init__()
        self.features = features
        # Not buffers, which `model.half()` would round.
        self._tables: dict[tuple[torch.device, torch.dtype], list[Tensor | None]] = {}

    def extra_repr(self) -> str:
        return repr(self.features)

    def forward(self, waveform: Tensor) -> Tensor:
        with torch.autocast(waveform.device.type, enabled=False):
            signal = self._prepare(
                waveform if waveform.dtype == torch.float64 else waveform.float()
            )
            if self.features.n_fft is None:
                return signal
            values = self._transform(self.frames(signal, waveform.shape[-1]))
            if self.features.normalize:
                values = values - values[..., :1, :]  # Keeps a constant bin at exactly zero.
                values = self._normalized(values - values.mean(-2, keepdim=True), values.shape[-2])
            count = values.shape[-2]
            values = self._finished(values, count, stack_count(self.features, count))
        return values if self.features.time_major else values.mT.contiguous()

    def _prepare(self, signal: Tensor) -> Tensor:
        features = self.features
        length = signal.shape[-1]
        if not 0 < length <= (features.fixed_length or length):
            raise AudioError(
                f"the waveform has {length} samples; it needs at least one and at most "
                f"fixed_length={features.fixed_length}"
            )
        left, padded = features.zero_pad, padded_samples(features, length)
        if padded > length:
            signal, length = nn.functional.pad(signal, (left, padded - length - left)), padded
        if features.peak:
            peak = signal.abs().amax(-1, keepdim=True)
            signal = signal * features.peak / torch.where(peak > 1e-30, peak, features.peak)
        elif features.standardize_eps:
            variance, mean = torch.var_mean(signal, -1, correction=0, keepdim=True)
            signal = (signal - mean) / (variance + features.standardize_eps).sqrt()
        signal = signal * features.scale
        if features.preemphasis and features.preemphasis_scope == "signal":
            signal = signal - features.preemphasis * nn.functional.pad(signal, (1, -1))
        return nn.functional.pad(signal, (0, (features.fixed_length or length) - length))

    def frames(self, signal: Tensor, clip_samples: int) -> Tensor:
        """`[..., frames, window_length]`."""
        window_length, hop_length, left_pad, _ = Framing.of(self.features)
        length, count = signal.shape[-1], spectrum_frames(self.features, clip_samples)
        if count < 1 or whole_stacks(self.features, count) < 1:
            raise AudioError(f"the waveform is too short for one frame: it has {length} samples")
        start, end = -left_pad, (count - 1) * hop_length + window_length - left_pad
        pieces = [
            self._beyond_ends(signal, start, min(end, 0)),
            signal[..., max(start, 0) : max(end, 0)],
            self._beyond_ends(signal, max(start, length), end),
        ]
        return torch.cat(pieces, -1).unfold(-1, window_length, hop_length)

    def _beyond_ends(self, signal: Tensor, start: int, end: int) -> Tensor:
        index = torch.arange(start, max(start, end), device=signal.device)
        if self.features.pad_mode == "constant":
            return signal.new_zeros(*signal.shape[:-1], len(index))
        repeats_end = self.features.pad_mode == "symmetric"
        period = max(2 * (signal.shape[-1] - 1 + repeats_end), 1)
        index = index % period
        return signal[..., torch.minimum(index, period - repeats_end - index)]

    def _transform(self, frames: Tensor, is_valid: Tensor | None = None) -> Tensor:
        """`[..., frames, bins]`, up to the normalisation. `is_valid` marks the real frames."""
        features = self.features
        _, mel, dct, _ = self._tables_like(frames)
        if features.remove_dc:
            frames = frames - frames.mean(-1, keepdim=True)
        emphasised = frames
        if features.preemphasis and features.preemphasis_scope == "frame":
            previous = torch.cat([frames[..., :1], frames[..., :-1]], -1)
            emphasised = torch.sub(frames, previous, alpha=features.preemphasis)
            del previous

        values = self._spectrum(emphasised).to(frames.dtype)
        if mel is not None:
            values = values @ mel.T
        if features.log:
            values = values + features.log_add if features.log_add else values
            values = values.clamp(min=features.log_floor).log()
            values = values if (scale := tables.log_scale(features)) == 1 else values * scale
        if features.top_db:
            heard = values if is_valid is None else values.where(is_valid, -torch.inf)
            highest = heard.amax((-2, -1), keepdim=True)
            values = torch.maximum(values, highest - tables.dynamic_range(features))
        if dct is not None:
            values = values @ dct.T
        if features.use_energy:
            energy = frames.square().sum(-1, keepdim=True).clamp(min=features.energy_floor)
            values = torch.cat([energy.log(), values[..., 1:]], -1)
        return values

    def _normalized(self, centred: Tensor, counts: Tensor | int) -> Tensor:
        """`centred` has zero mean over each row's `counts` frames, and zeros after them."""
        inside, outside = tables.normalize_epsilons(self.features)
        degrees = max(counts - 1, 1) if isinstance(counts, int) else (counts - 1).clamp(min=1)
        variance = centred.square().sum(-2, keepdim=True) / degrees + inside
        # The floor keeps the gradient finite for a constant bin.
        return centred / (variance.clamp(min=1e-36).sqrt() + outside)

    def _finished(self, values: Tensor, counts: Tensor | int, stacks: int) -> Tensor:
        """Stacks each row's `counts` frames, then applies `mean` and `std`."""
        features = self.features
        if is_stacked(features):
            size, repeats = features.stack_frames, features.stack_edges == "repeat"
            starts = torch.arange(stacks, device=values.device) * stack_stride(features)
            parts = torch.arange(size, device=values.device) - repeats * ((size - 1) // 2)
            index = (starts[:, None] + parts).reshape(-1, 1)
            inside = index.clamp(min=0).clamp(max=counts - 1)
            values = values.gather(-2, inside.expand(*values.shape[:-2], -1, values.shape[-1]))
            values = values if repeats else values * (index < counts)
            values = values.reshape(*values.shape[:-2], stacks, features.bins)
        statistics = self._tables_like(values)[3]
        if statistics is not None:
            return (values - statistics[0]) / statistics[1]
        mean, std = cast(float, features.mean), cast(float, features.std)
        return values if (mean, std) == (0, 1) else (values - mean) / std

    def _spectrum(self, frames: Tensor) -> Tensor:
        features = self.features
        if features.fft_dtype == "float64":
            frames = frames.double()
        window = self._tables_like(frames)[0]
        assert window is not None
        spectrum: Tensor = torch.fft.rfft(_windowed(frames, window, features.n_fft or 0))
        if features.power == 1 and not features.power_eps:
            return spectrum.abs()  # Unlike a root, this has a finite gradient in silence.
        real, imaginary = torch.view_as_real(spectrum).unbind(-1)
        power = real.square().addcmul_(imaginary, imaginary)
        if features.power_eps:
            power += features.power_eps
        return power.sqrt() if features.power == 1 else power

    def _tables_like(self, like: Tensor) -> list[Tensor | None]:
        key = (like.device, like.dtype)
        if key not in self._tables:
            builders = (tables.window, tables.mel_filters, tables.cepstral_basis, tables.statistics)
            # A table made during validation must still serve a later backward pass.
            with torch.inference_mode(False):
                self._tables[key] = [
                    None if table is None else torch.from_numpy(table).to(*key)
                    for table in (build(self.features) for build in builders)
                ]
        return self._tables[key]


def _windowed(frames: Tensor, window: Tensor, n_fft: int) -> Tensor:
    """With zeros up to `n_fft`. Without gradients, that takes one pass over the frames."""
    length = frames.shape[-1]
    if length == n_fft:
        return frames * window
    if frames.requires_grad or torch.compiler.is_compiling():
        return nn.functional.pad(frames * window, (0, n_fft - length))
    padded = frames.new_empty(*frames.shape[:-1], n_fft)
    torch.mul(frames, window, out=padded[..., :length])
    padded[..., length:] = 0
    return padded
