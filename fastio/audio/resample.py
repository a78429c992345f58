"""Sample rate conversion that agrees with librosa's default."""

import math
from functools import lru_cache
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio.errors import SettingError
from fastio.limits import Limits

# soxr's HQ filter spreads a sample over about 104 either side, counted at the lower rate.
_FILTER_REACH_SAMPLES = 112
_MAX_BLOCK_POINTS = 16384
_ROUNDING_NOISE = 5e-7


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
    samples = np.ascontiguousarray(samples, np.float32)
    count = samples.shape[-1]
    result = np.empty(
        (*samples.shape[:-1], resampled_length(count, from_rate, to_rate)), np.float32
    )
    native = _NativeFilter.for_rates(from_rate, to_rate)
    for row, out in zip(np.atleast_2d(samples), np.atleast_2d(result), strict=True):
        if native:
            native.run(row, out)
            # soxr rounds the length to the nearest, and librosa fills up with silence.
            filled = int(count / (from_rate / to_rate) + 0.5)
        else:
            converted = _soxr(row, from_rate, to_rate)[: len(out)]
            filled = len(converted)
            out[:filled] = converted
        out[filled:] = 0
    return result


class _NativeFilter:
    """soxr's filter, measured once for a pair of rates and applied by the faster native kernel."""

    @classmethod
    @lru_cache(maxsize=32)
    def for_rates(cls, from_rate: int, to_rate: int) -> "_NativeFilter | None":
        """None where the ratio suits no transform of a reasonable size."""
        common = math.gcd(from_rate, to_rate)
        periods = from_rate // common, to_rate // common
        margin = math.ceil(_FILTER_REACH_SAMPLES / min(periods))
        # A block is at least eight margins long, so that at most a quarter of it is wasted.
        block = 8 << (margin - 1).bit_length()
        has_large_prime = any(pow(2 * 3 * 5 * 7, period, period) for period in periods)
        if has_large_prime or block * max(periods) > _MAX_BLOCK_POINTS:
            return None
        shapes = [(block * period, margin * period) for period in periods]
        return cls(from_rate, to_rate, *shapes)

    def __init__(
        self, from_rate: int, to_rate: int, in_shape: tuple[int, int], out_shape: tuple[int, int]
    ) -> None:
        (in_points, in_margin), (out_points, out_margin) = in_shape, out_shape
        impulses = np.zeros(3 * in_points, np.float32)
        impulses[::in_points] = in_points / out_points
        response = _soxr(impulses, from_rate, to_rate)[out_points : 2 * out_points]
        gains = np.fft.rfft(response.astype(np.float64)).real
        self._kernel = _core.BlockResampler(in_shape, out_shape, gains.tolist())

        # Where soxr works in stages, each drops what rings before the first sample. That changes
        # the first few samples by a linear map, which is measured too.
        reach = math.ceil(_FILTER_REACH_SAMPLES * from_rate / min(from_rate, to_rate))
        early_impulses = np.eye(reach, 2 * in_margin, dtype=np.float32)
        ideal = np.empty((reach, out_margin), np.float32)
        for row in range(reach):
            self._kernel.run(early_impulses[row], ideal[row])
        change = _soxr(early_impulses.T, from_rate, to_rate).T[:, :out_margin] - ideal
        inputs, outputs = np.nonzero(abs(change) > _ROUNDING_NOISE * ideal.max())
        self._start = change[: inputs.max(initial=-1) + 1, : outputs.max(initial=-1) + 1].copy()

    def run(self, samples: NDArray[np.float32], out: NDArray[np.float32]) -> None:
        self._kernel.run(samples, out)
        if self._start.size:
            start = self._start[: len(samples), : len(out)]
            # Not `@`: BLAS may start threads, which a fork would lose.
            out[: start.shape[1]] += np.einsum("i,io->o", samples[: len(start)], start)


def _soxr(samples: NDArray[np.float32], from_rate: int, to_rate: int) -> NDArray[np.float32]:
    import soxr

    converted: NDArray[np.float32] = soxr.resample(samples, from_rate, to_rate, "HQ")
    return converted
