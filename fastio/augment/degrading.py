"""A band limit and clipping, as poor recording chains have them."""

import math
from dataclasses import dataclass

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
from fastio.augment.levels import MAX_DB, amplitude_ratio
from fastio.limits import Limits

# A lower edge needs a longer filter, and leaves nothing of speech.
_LOWEST_HZ, _HIGHEST_HZ = 50, 1e6


@dataclass(frozen=True)
class LowPass(WaveformTransform):
    """With probability `p`, removes all above `hz`, as resampling to twice that and back would.

    A range is drawn from evenly in octaves, as in Lhotse. From half the sample rate on, the clip
    stays as it is.
    """

    hz: Range
    p: float = 1.0

    def __post_init__(self) -> None:
        check_number("p", self.p, 0, 1)
        bounds_of("hz", self.hz, _LOWEST_HZ, _HIGHEST_HZ)

    @property
    def is_fixed(self) -> bool:
        return self.p == 1 and is_one_value(self.hz)

    def step(self, draws: Draws, sample_rate: int, limits: Limits) -> WaveformStep | None:
        lowest, highest = as_pair(self.hz)
        edge = lowest * math.pow(highest / lowest, draws.uniform(0)) / sample_rate
        return WaveformStep.of_low_pass(edge) if edge < 0.5 and draws.is_chosen(self.p) else None


@dataclass(frozen=True)
class Clip(WaveformTransform):
    """With probability `p`, clips at `db` below the peak, or by a value drawn from that range."""

    db: Range
    p: float = 1.0

    def __post_init__(self) -> None:
        check_number("p", self.p, 0, 1)
        bounds_of("db, which counts down from the peak,", self.db, 0, MAX_DB)

    @property
    def is_fixed(self) -> bool:
        return self.p == 1 and is_one_value(self.db)

    def step(self, draws: Draws, sample_rate: int, limits: Limits) -> WaveformStep | None:
        if not draws.is_chosen(self.p):
            return None
        return WaveformStep.of_clipping(amplitude_ratio(-draws.uniform(0, as_pair(self.db))))
