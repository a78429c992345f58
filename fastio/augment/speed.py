"""Speed perturbation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fastio.augment.base import ReadRows, Waveforms, WaveformTransform, check_number
from fastio.augment.draws import Draws
from fastio.errors import SettingError

# A Kaiser-windowed sinc: flat to 83% of the band, and 80 dB down from its edge on.
_TAPS, _CUTOFF, _KAISER_BETA = 64, 0.915, 8.0
_MOST_PHASES = 1000


@dataclass(frozen=True, kw_only=True)
class Speed(WaveformTransform):
    """Plays each clip faster by one of `factors`, which changes its pitch too, as in Kaldi.

    Batches are planned for the slowest factor, so budgets hold whatever is drawn.
    """

    factors: Sequence[float] = (0.9, 1.0, 1.1)

    def __post_init__(self) -> None:
        if not isinstance(self.factors, Sequence | np.ndarray) or not len(self.factors):
            raise SettingError(f"factors lists the speeds to choose from, got {self.factors!r}")
        for factor in self.factors:
            check_number("each of factors", factor, 0.5, 2)
        object.__setattr__(self, "factors", tuple(map(float, self.factors)))

    @property
    def needs_whole_clip(self) -> bool:
        return True

    @property
    def longest_stretch(self) -> float:
        return float(1 / min(self._ratios))

    @cached_property
    def _ratios(self) -> list[Fraction]:
        return [Fraction(factor).limit_denominator(_MOST_PHASES) for factor in self.factors]

    @cached_property
    def _filters(self) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """All the phases, and (input step, output step, first phase) for each factor."""
        taps = 32 * math.ceil(_TAPS * max(*self.factors, 1) / 32)
        banks = [_phases(ratio, taps) for ratio in self._ratios]
        firsts = np.cumsum([0, *map(len, banks)])
        steps = [(r.numerator, r.denominator, firsts[i]) for i, r in enumerate(self._ratios)]
        return np.concatenate(banks).astype(np.float32), np.array(steps, np.int64)

    def apply(self, clips: Waveforms, draws: Draws, read: ReadRows) -> Waveforms:
        from fastio.augment.waveform_kernels import resample

        phases, steps = self._filters
        steps = np.array([steps[choice] for choice in draws.below(0, len(steps))])
        # Rounded down, so that no clip outgrows its plan.
        lengths = np.maximum(clips.lengths * steps[:, 1] // steps[:, 0], 1)
        result = np.empty((len(lengths), max(lengths)), np.float32)
        resample(clips.samples, clips.lengths, phases, steps, result, lengths)
        return Waveforms(result, lengths, clips.sample_rate)


def _phases(ratio: Fraction, taps: int) -> NDArray[np.float64]:
    """Phase k gives the value k / denominator past the sample under tap `taps / 2 - 1`."""
    delays = np.arange(ratio.denominator)[:, None] / ratio.denominator
    distances = np.arange(taps) - (taps // 2 - 1) - delays
    window = np.i0(_KAISER_BETA * np.sqrt(np.maximum(1 - (2 * distances / taps) ** 2, 0)))
    phases = np.sinc(distances * _CUTOFF / max(float(ratio), 1)) * window
    return np.asarray(phases / phases.sum(1, keepdims=True))
