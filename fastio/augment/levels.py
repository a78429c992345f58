"""Transforms that set a clip's level, or add white noise to it."""

import functools
import math
import statistics
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fastio._core import WaveformStep
from fastio.augment.base import (
    Range,
    WaveformTransform,
    as_pair,
    bounds_of,
    check_number,
    is_one_value,
)
from fastio.augment.draws import Draws
from fastio.errors import SettingError
from fastio.limits import Limits

MAX_DB = 200


@dataclass(frozen=True, kw_only=True)
class Gain(WaveformTransform):
    """With probability `p`, amplifies by `db` or by a value drawn from that range. No clipping."""

    db: Range = (-6.0, 6.0)
    p: float = 1.0

    def __post_init__(self) -> None:
        check_number("p", self.p, 0, 1)
        bounds_of("db", self.db, -MAX_DB, MAX_DB)

    @property
    def is_fixed(self) -> bool:
        return self.p == 1 and is_one_value(self.db)

    def step(self, draws: Draws, sample_rate: int, limits: Limits) -> WaveformStep | None:
        if not draws.is_chosen(self.p):
            return None
        gain = amplitude_ratio(draws.uniform(0, as_pair(self.db)))
        return WaveformStep.of_gain(gain)


@dataclass(frozen=True, kw_only=True)
class PeakNormalize(WaveformTransform):
    """Scales so that the largest magnitude is `peak`. Silence stays silent.

    Args:
        peak: A range is drawn from evenly in decibels; Vocos trains with `(0.501, 0.891)`.
        over: With `segment_samples`, whose peak counts: the `"clip"`'s as in HiFi-GAN, or the
            `"segment"`'s as in BigVGAN.
    """

    peak: Range = 0.95
    over: Literal["clip", "segment"] = "clip"

    def __post_init__(self) -> None:
        bounds_of("peak", self.peak, 1e-6, 32768)
        if self.over not in ("clip", "segment"):
            raise SettingError(f"over must be 'clip' or 'segment', got {self.over!r}")

    @property
    def is_fixed(self) -> bool:
        return is_one_value(self.peak)

    @property
    def needs_whole_clip(self) -> bool:
        return self.over == "clip"

    def step(self, draws: Draws, sample_rate: int, limits: Limits) -> WaveformStep:
        lowest, highest = as_pair(self.peak)
        peak = lowest * amplitude_ratio(draws.uniform(0, (0, 20 * math.log10(highest / lowest))))
        return WaveformStep.of_gain(peak, sets_peak=True)


@dataclass(frozen=True)
class Loudness(WaveformTransform):
    """Scales each clip to an integrated loudness, as ITU-R BS.1770 measures it. No clipping.

    A clip under 0.4 s is measured as one block. One that is below -70 LUFS stays as it is.

    Args:
        lufs: A number, or a range to draw from.
    """

    lufs: Range = -23.0

    def __post_init__(self) -> None:
        bounds_of("lufs", self.lufs, -70, 20)

    @property
    def is_fixed(self) -> bool:
        return is_one_value(self.lufs)

    @property
    def needs_whole_clip(self) -> bool:
        return True

    def step(self, draws: Draws, sample_rate: int, limits: Limits) -> WaveformStep:
        lufs = draws.uniform(0, as_pair(self.lufs))
        return WaveformStep.of_loudness(lufs, *_k_weighting(sample_rate))


@dataclass(frozen=True, kw_only=True)
class Dither(WaveformTransform):
    """Adds white Gaussian noise with the standard deviation `std`. The default is NeMo's."""

    std: float = 1e-5

    def __post_init__(self) -> None:
        check_number("std", self.std, 0, 32768)

    def step(self, draws: Draws, sample_rate: int, limits: Limits) -> WaveformStep:
        return _white_noise(self.std, draws)


@dataclass(frozen=True, kw_only=True)
class WhiteNoise(WaveformTransform):
    """With probability `p`, adds white Gaussian noise whose standard deviation is `db` re 1."""

    db: Range = (-90.0, -46.0)
    p: float = 1.0

    def __post_init__(self) -> None:
        check_number("p", self.p, 0, 1)
        bounds_of("db", self.db, -MAX_DB, MAX_DB)

    def step(self, draws: Draws, sample_rate: int, limits: Limits) -> WaveformStep | None:
        if not draws.is_chosen(self.p):
            return None
        return _white_noise(amplitude_ratio(draws.uniform(0, as_pair(self.db))), draws.branch(1))


def amplitude_ratio(db: float) -> float:
    return math.pow(10, db / 20)


def _white_noise(std: float, draws: Draws) -> WaveformStep:
    return WaveformStep.of_white_noise(_normal_quantiles(), std, draws.key)


@functools.cache
def _normal_quantiles() -> NDArray[np.float32]:
    """Sixteen random bits pick one, which is far cheaper than a logarithm and a cosine."""
    quantile, count = statistics.NormalDist().inv_cdf, 1 << 16
    return np.array([quantile((rank + 0.5) / count) for rank in range(count)], np.float32)


@functools.cache
def _k_weighting(sample_rate: int) -> tuple[list[float], list[float]]:
    """b0, b1, b2, a1 and a2 of a shelf of 4 dB at 1,500 Hz, then of a high-pass at 38 Hz.

    The standard gives coefficients for 48 kHz alone; these filters have that response at any rate.
    """
    if sample_rate <= 3000:
        raise SettingError(f"Loudness needs a sample rate over 3000 Hz, got {sample_rate}")
    angle, root = 2 * math.pi * 1500 / sample_rate, 10 ** (4 / 40)
    cosine, width = math.cos(angle), math.sqrt(2 * root) * math.sin(angle)
    upper, lower = root + 1 + (root - 1) * cosine, root + 1 - (root - 1) * cosine
    shelf = [
        root * (upper + width),
        -2 * root * (root - 1 + (root + 1) * cosine),
        root * (upper - width),
        2 * (root - 1 - (root + 1) * cosine),
        lower - width,
    ]
    angle = 2 * math.pi * 38 / sample_rate
    cosine, sine = math.cos(angle), math.sin(angle)
    high_pass = [(1 + cosine) / 2, -1 - cosine, (1 + cosine) / 2, -2 * cosine, 1 - sine]
    return [c / (lower + width) for c in shelf], [c / (1 + sine) for c in high_pass]
