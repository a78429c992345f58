"""`torchaudio.functional`."""

from torch import Tensor

from fastio.compat._fallback import forwarding
from fastio.compat._sinc import Filter, resample_with_filter

__all__ = ["resample"]


def resample(
    waveform: Tensor,
    orig_freq: int,
    new_freq: int,
    lowpass_filter_width: int = 6,
    rolloff: float = 0.99,
    resampling_method: str = "sinc_interp_hann",
    beta: float | None = None,
) -> Tensor:
    """Converts `[..., samples]` with a windowed sinc. Equal rates return `waveform` itself."""
    if orig_freq == new_freq > 0:
        return waveform
    sinc = Filter.of(orig_freq, new_freq, resampling_method, lowpass_filter_width, rolloff, beta)
    return resample_with_filter(waveform, sinc)


__getattr__ = forwarding("torchaudio.functional")
