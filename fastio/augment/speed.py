"""Speed perturbation."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from fastio._core import WaveformStep
from fastio.audio.resample import speed_resampler
from fastio.augment.base import WaveformTransform, check_number
from fastio.augment.draws import Draws
from fastio.errors import SettingError
from fastio.limits import Limits

_LARGEST_DENOMINATOR = 1000


@dataclass(frozen=True, kw_only=True)
class Speed(WaveformTransform):
    """With probability `p`, plays a clip faster by one of `factors`. Its pitch changes too.

    Batches are planned for the slowest factor, so budgets hold whatever is drawn.
    """

    factors: Sequence[float] = (0.9, 1.0, 1.1)
    p: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.factors, Sequence | np.ndarray) or not len(self.factors):
            raise SettingError(f"factors lists the speeds to choose from, got {self.factors!r}")
        for factor in self.factors:
            check_number("each of factors", factor, 0.5, 2)
        check_number("p", self.p, 0, 1)
        object.__setattr__(self, "factors", tuple(map(float, self.factors)))

    @property
    def needs_whole_clip(self) -> bool:
        return True

    @property
    def longest_stretch(self) -> float:
        slowest = min(*self.factors, 1) if self.p < 1 else min(self.factors)
        return float(1 / _ratio(slowest))

    def step(self, draws: Draws, sample_rate: int, limits: Limits) -> WaveformStep | None:
        if not draws.is_chosen(self.p):
            return None
        ratio = _ratio(self.factors[draws.below(0, len(self.factors))]).as_integer_ratio()
        return None if ratio == (1, 1) else WaveformStep.of_speed(*ratio, speed_resampler(*ratio))


@cache
def _ratio(factor: float) -> Fraction:
    return Fraction(factor).limit_denominator(_LARGEST_DENOMINATOR)
