"""Sample rate conversion that agrees with librosa's default."""

import math
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from fastio.errors import SettingError
from fastio.limits import Limits


def check_rate(sample_rate: float, limits: Limits) -> int:
    """A rate that a user asked for, as an int."""
    if not (isinstance(sample_rate, Real) and sample_rate >= 1 and sample_rate % 1 == 0):
        raise SettingError(f"sample_rate must be a whole number of hertz, got {sample_rate!r}")
    if sample_rate > limits.max_sample_rate:
        raise SettingError(
            f"sample_rate={sample_rate} is over the limit of {limits.max_sample_rate}; "
            "if that is right, pass limits=fastio.Limits(max_sample_rate=...)"
        )
    return int(sample_rate)


def resampled_length(samples: int, from_rate: int, to_rate: int) -> int:
    # librosa rounds the ratio to a float first, which now and then adds a sample.
    return math.ceil(samples * (to_rate / from_rate))


def resample(samples: NDArray[np.float32], from_rate: int, to_rate: int) -> NDArray[np.float32]:
    """Converts `[L]` or `[C, L]` with soxr's HQ filter. Equal rates return `samples` itself."""
    if from_rate == to_rate:
        return samples
    import soxr

    converted = soxr.resample(samples.T, from_rate, to_rate, "HQ").T
    length = resampled_length(samples.shape[-1], from_rate, to_rate)
    result = np.zeros((*samples.shape[:-1], length), np.float32)
    result[..., : converted.shape[-1]] = converted[..., :length]
    return result
