"""torchaudio's resampling filters, and their use by the native kernel or by torch."""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from fastio import _core
from fastio.audio.resample import native_resampler
from fastio.compat._kernels import array_of, is_native, kept_kernel
from fastio.errors import SettingError

_IS_KAISER = {
    "sinc_interp_hann": False,
    "sinc_interpolation": False,
    "sinc_interp_kaiser": True,
    "kaiser_window": True,
}
_DEFAULT_BETA = 14.769656459379492
# torchaudio's kernel grows with the product of the periods. The usual rates need half of this.
_MAX_KEPT_WEIGHTS = 1 << 20
_NEGLIGIBLE_WEIGHT = 1e-7


class Filter(NamedTuple):
    in_period: int
    out_period: int
    zero_crossings: float = 6
    rolloff: float = 0.99
    kaiser_beta: float | None = None
    """None means a Hann window."""

    @classmethod
    def of(
        cls,
        orig_freq: int,
        new_freq: int,
        method: str,
        zero_crossings: float,
        rolloff: float,
        beta: float | None,
    ) -> "Filter":
        if not all(rate > 0 and rate % 1 == 0 for rate in (orig_freq, new_freq)):
            raise SettingError(
                f"orig_freq and new_freq must be positive whole numbers, got {orig_freq} and "
                f"{new_freq}; only their ratio counts"
            )
        if method not in _IS_KAISER:
            raise SettingError(
                f"resampling_method is 'sinc_interp_hann' or 'sinc_interp_kaiser', got {method!r}"
            )
        if not (zero_crossings > 0 and rolloff > 0):
            raise SettingError(
                "lowpass_filter_width and rolloff must be positive, "
                f"got {zero_crossings} and {rolloff}"
            )
        common = math.gcd(int(orig_freq), int(new_freq))
        periods = int(orig_freq) // common, int(new_freq) // common
        beta = _DEFAULT_BETA if beta is None else float(beta)
        return cls(*periods, zero_crossings, rolloff, beta if _IS_KAISER[method] else None)

    @property
    def crossings_per_period(self) -> float:
        return min(self.in_period, self.out_period) * self.rolloff

    @property
    def width(self) -> int:
        """The input samples that it reaches on each side."""
        return math.ceil(self.zero_crossings * self.in_period / self.crossings_per_period)

    @property
    def is_small(self) -> bool:
        return self.out_period * (self.in_period + 2 * self.width) <= _MAX_KEPT_WEIGHTS

    def kernel(self, dtype: torch.dtype | None) -> Tensor:
        """`[out_period, 1, in_period + 2 * width]`, on the CPU.

        torchaudio computes it in `dtype`, and its rounding shows in a log-mel's top bins. With
        None, only the results' times are float32.
        """
        width, limit = self.width, self.zero_crossings
        inputs = torch.arange(-width, width + self.in_period, device="cpu")
        phases = torch.arange(self.out_period, device="cpu").view(-1, 1, 1)
        input_times = inputs.to(dtype or torch.float64) / self.in_period
        periods = input_times - phases.to(dtype or torch.float32) / self.out_period
        crossings = (periods * self.crossings_per_period).clamp(-limit, limit)
        if self.kaiser_beta is None:
            window = torch.cos(crossings * (math.pi / limit / 2)).square()
        else:
            beta = torch.tensor(self.kaiser_beta, device="cpu")
            window = torch.i0(beta * (1 - (crossings / limit).square()).sqrt()) / torch.i0(beta)
        gain = self.crossings_per_period / self.in_period
        return (torch.sinc(crossings) * window * gain).to(dtype or torch.float32)


def new_kernel(sinc: Filter, dtype: torch.dtype | None) -> Tensor:
    """Quick the second time, since many datasets make a `Resample` for each clip."""
    if not sinc.is_small or torch.compiler.is_compiling():
        return sinc.kernel(dtype)
    return _shared_kernel(sinc, dtype).clone()


@lru_cache(maxsize=16)
def _shared_kernel(sinc: Filter, dtype: torch.dtype | None) -> Tensor:
    return sinc.kernel(dtype)


def resample_with_filter(waveform: Tensor, sinc: Filter) -> Tensor:
    if is_native(waveform) and (resampler := _resampler_of_filter(sinc)):
        return _run(resampler, waveform)
    require_floats(waveform)
    # Half precision cannot hold the times.
    dtype = torch.promote_types(waveform.dtype, torch.float32)
    return convolve(waveform, new_kernel(sinc, dtype).to(waveform.device), sinc.in_period)


@lru_cache(maxsize=64)
def _resampler_of_filter(sinc: Filter) -> _core.ClipResampler | None:
    if not sinc.is_small and sinc == Filter(sinc.in_period, sinc.out_period):
        return native_resampler(sinc.in_period, sinc.out_period, "torchaudio")  # It has no kernel.
    return _resampler_of_kernel(sinc.kernel(torch.float32), sinc.in_period)


def resample_natively(waveform: Tensor, kernel: Tensor, in_period: int) -> Tensor | None:
    """None if it is torch's to do."""
    if not is_native(waveform, kernel) or kernel.numel() > _MAX_KEPT_WEIGHTS:
        return None
    resampler = kept_kernel(in_period, [kernel], lambda: _resampler_of_kernel(kernel, in_period))
    return None if resampler is None else _run(resampler, waveform)


def _resampler_of_kernel(kernel: Tensor, in_period: int) -> _core.ClipResampler | None:
    """None if it has weights beyond its filter's reach, as a trained one may."""
    weights = kernel.detach()[:, 0].contiguous()
    out_period, inputs = weights.shape
    width = (inputs - in_period) // 2
    centres = width + torch.arange(out_period, device="cpu")[:, None] * (in_period / out_period)
    is_far = (torch.arange(inputs, device="cpu") - centres).abs() >= width
    if (is_far & (weights.abs() > _NEGLIGIBLE_WEIGHT)).any():
        return None
    return _core.ClipResampler.of_kernel(in_period, weights.numpy())


def _run(resampler: _core.ClipResampler, waveform: Tensor) -> Tensor:
    samples = array_of(waveform)
    rows = resampler.run(samples.reshape(-1, samples.shape[-1]))
    return torch.from_numpy(rows.reshape(*samples.shape[:-1], -1))


def require_floats(waveform: Tensor) -> None:
    if not waveform.is_floating_point():
        raise SettingError(
            f"a waveform is floating point, got {waveform.dtype}; divide 16-bit samples by 32768"
        )


def convolve(waveform: Tensor, kernel: Tensor, in_period: int) -> Tensor:
    """The torch path. TorchScript can compile it."""
    samples, width = waveform.shape[-1], (kernel.shape[-1] - in_period) // 2
    rows = torch.nn.functional.pad(waveform, (width, width + in_period))
    rows = rows.reshape(-1, 1, rows.shape[-1])
    phases = torch.nn.functional.conv1d(rows, kernel.to(waveform.dtype), stride=in_period)
    # torchaudio rounds the length to float32 first, which now and then drops a sample.
    length = torch.as_tensor(kernel.shape[0] * samples / in_period, device="cpu").ceil().long()
    result = phases.mT.flatten(1)[:, :length]
    return result.reshape(waveform.shape[:-1] + result.shape[-1:])
