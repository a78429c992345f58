"""Gain, peak normalisation and dither."""

import functools
import math
import statistics
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fastio.augment.base import (
    Range,
    ReadRows,
    Waveforms,
    WaveformTransform,
    bounds_of,
    check_number,
)
from fastio.augment.draws import Draws
from fastio.errors import SettingError

MAX_DB = 200


@dataclass(frozen=True, kw_only=True)
class Gain(WaveformTransform):
    """With probability `p`, amplifies by `db` or by a value drawn from that range. No clipping."""

    db: Range = (-6.0, 6.0)
    p: float = 1.0

    def __post_init__(self) -> None:
        self._bounds()
        check_number("p", self.p, 0, 1)

    def _bounds(self) -> tuple[float, float]:
        return bounds_of("db", self.db, -MAX_DB, MAX_DB)

    def apply(self, clips: Waveforms, draws: Draws, read: ReadRows) -> Waveforms:
        from fastio.augment.waveform_kernels import amplify

        db = draws.uniform(0, self._bounds()) * draws.chosen(self.p)
        amplify(clips.samples, clips.lengths, amplitude_ratios(db), False)
        return clips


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
        self._bounds()
        if self.over not in ("clip", "segment"):
            raise SettingError(f"over must be 'clip' or 'segment', got {self.over!r}")

    def _bounds(self) -> tuple[float, float]:
        return bounds_of("peak", self.peak, 1e-6, 32768)

    @property
    def needs_whole_clip(self) -> bool:
        return self.over == "clip"

    def apply(self, clips: Waveforms, draws: Draws, read: ReadRows) -> Waveforms:
        from fastio.augment.waveform_kernels import amplify

        lowest, highest = self._bounds()
        db = draws.uniform(0, (0, 20 * math.log10(highest / lowest)))
        amplify(clips.samples, clips.lengths, lowest * amplitude_ratios(db), True)
        return clips


@dataclass(frozen=True, kw_only=True)
class Dither(WaveformTransform):
    """Adds white Gaussian noise with the standard deviation `std`. The default is NeMo's."""

    std: float = 1e-5

    def __post_init__(self) -> None:
        check_number("std", self.std, 0, 32768)

    def apply(self, clips: Waveforms, draws: Draws, read: ReadRows) -> Waveforms:
        from fastio.augment.waveform_kernels import dither

        dither(clips.samples, clips.lengths, draws.keys, np.float32(self.std), _normal_quantiles())
        return clips


def amplitude_ratios(db: NDArray[np.float64]) -> NDArray[np.float64]:
    # One at a time: NumPy's vector code may round a value by its place in the array.
    return np.array([10 ** (each / 20) for each in db.tolist()])


@functools.cache
def _normal_quantiles() -> NDArray[np.float32]:
    """Sixteen random bits pick one, which is far cheaper than a logarithm and a cosine."""
    quantile, count = statistics.NormalDist().inv_cdf, 1 << 16
    return np.array([quantile((rank + 0.5) / count) for rank in range(count)], np.float32)
