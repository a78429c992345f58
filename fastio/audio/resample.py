"""Sample rate conversion that agrees with librosa's default, or with torchaudio's."""

import math
from functools import lru_cache, partial
from numbers import Real
from typing import Literal

import numpy as np
from numpy.fft import rfft  # NumPy would import it on first use, which a fork could interrupt.
from numpy.typing import NDArray

from fastio import _core
from fastio._util.threads import late_import
from fastio.errors import SettingError
from fastio.limits import Limits

Resampler = Literal["soxr", "torchaudio"]

# soxr's HQ filter spreads a sample over about 104 either side, counted at the lower rate.
_FILTER_REACH_SAMPLES = 112
_MAX_BLOCK_POINTS = 16384
_ROUNDING_NOISE = 5e-7
# The prime factors that a ratio may have. The kernel's passes for the larger ones are slower, but
# the usual speeds need them: 1.1 is 11 / 10.
_RATE_PRIMES = 2 * 3 * 5 * 7
_SPEED_PRIMES = _RATE_PRIMES * 11 * 13 * 17 * 19 * 23 * 29 * 31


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


def check_resampler(resampler: object) -> None:
    if resampler not in _core.RESAMPLERS:
        raise SettingError(f"resampler must be one of {_core.RESAMPLERS}, got {resampler!r}")


def resampled_length(samples: int, from_rate: int, to_rate: int) -> int:
    # librosa rounds the ratio to a float first, which now and then adds a sample.
    return math.ceil(samples * (to_rate / from_rate))


def resample(
    samples: NDArray[np.float32], from_rate: int, to_rate: int, resampler: Resampler = "soxr"
) -> NDArray[np.float32]:
    """Converts `[L]` or `[C, L]`. Equal rates return `samples` itself."""
    if from_rate == to_rate:
        return samples
    rows = np.atleast_2d(np.ascontiguousarray(samples, np.float32))
    if native := native_resampler(from_rate, to_rate, resampler):
        result = native.run(rows)
    else:
        length = resampled_length(rows.shape[1], from_rate, to_rate)
        result = np.zeros((len(rows), length), np.float32)
        for row, out in zip(rows, result, strict=True):
            converted = _soxr(row, from_rate, to_rate)[:length]
            out[: len(converted)] = converted
    return result if samples.ndim == 2 else result[0]


@lru_cache(maxsize=64)
def native_resampler(
    from_rate: int, to_rate: int, resampler: Resampler
) -> _core.ClipResampler | None:
    """None if it is soxr's and no size of the faster native kernel suits the ratio."""
    if resampler == "torchaudio":
        return _core.ClipResampler.like_torchaudio(from_rate, to_rate)
    return _measured_resampler(from_rate, to_rate, _RATE_PRIMES)


@lru_cache(maxsize=128)
def speed_resampler(numerator: int, denominator: int) -> _core.ClipResampler | None:
    """soxr's filter, to play a clip faster by this fraction."""
    return _measured_resampler(numerator, denominator, _SPEED_PRIMES)


def _measured_resampler(from_rate: int, to_rate: int, primes: int) -> _core.ClipResampler | None:
    common = math.gcd(from_rate, to_rate)
    periods = from_rate // common, to_rate // common
    margin = math.ceil(_FILTER_REACH_SAMPLES / min(periods))
    # A block is at least eight margins long, so that at most a quarter of it is wasted.
    block = 8 << (margin - 1).bit_length()
    has_large_prime = any(pow(primes, period, period) for period in periods)
    if has_large_prime or block * max(periods) > _MAX_BLOCK_POINTS:
        return None
    in_shape, out_shape = ((block * period, margin * period) for period in periods)
    (in_points, in_margin), (out_points, out_margin) = in_shape, out_shape

    impulses = np.zeros(3 * in_points, np.float32)
    impulses[::in_points] = in_points / out_points
    response = _soxr(impulses, from_rate, to_rate)[out_points : 2 * out_points]
    gains = rfft(response.astype(np.float64)).real.tolist()
    with_start = partial(
        _core.ClipResampler.like_soxr, from_rate, to_rate, in_shape, out_shape, gains
    )

    # Where soxr works in stages, each drops what rings before the first sample. That changes
    # the first few samples by a linear map, which is measured too.
    reach = math.ceil(_FILTER_REACH_SAMPLES * from_rate / min(from_rate, to_rate))
    early_impulses = np.eye(reach, 2 * in_margin, dtype=np.float32)
    ideal = with_start([]).run(early_impulses)
    change = _soxr(early_impulses.T, from_rate, to_rate).T[:, :out_margin] - ideal[:, :out_margin]
    inputs, outputs = np.nonzero(abs(change) > _ROUNDING_NOISE * ideal.max())
    return with_start(change[: inputs.max(initial=-1) + 1, : outputs.max(initial=-1) + 1].tolist())


def _soxr(samples: NDArray[np.float32], from_rate: int, to_rate: int) -> NDArray[np.float32]:
    with late_import:
        import soxr

    converted: NDArray[np.float32] = soxr.resample(samples, from_rate, to_rate, "HQ")
    return converted
