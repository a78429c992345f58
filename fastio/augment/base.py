"""What the transforms of each stage receive, and checks of their settings."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio.augment.draws import Draws
from fastio.corpus.table import Rows
from fastio.errors import SettingError

Range = float | tuple[float, float]


class Waveforms(NamedTuple):
    """Row `i` is `samples[i, :lengths[i]]`; what follows it is undefined."""

    samples: NDArray[np.float32]
    lengths: NDArray[np.int64]
    sample_rate: int

    def row(self, position: int) -> NDArray[np.float32]:
        return self.samples[position, : self.lengths[position]]


class Frames(NamedTuple):
    """Padded features `[B, bins, T]`, or `[B, T, bins]` if `time_major`."""

    values: NDArray[np.float32]
    lengths: NDArray[np.int64]
    time_major: bool


ReadRows = Callable[[Rows], Waveforms]
"""Reads rows of any corpus at the dataset's sample rate."""


class WaveformTransform(ABC):
    @property
    def needs_whole_clip(self) -> bool:
        """Whether it must run before a segment is cut."""
        return False

    @property
    def longest_stretch(self) -> float:
        """The most by which it multiplies a clip's length."""
        return 1.0

    @abstractmethod
    def apply(self, clips: Waveforms, draws: Draws, read: ReadRows) -> Waveforms:
        """May overwrite `clips`."""


class FeatureTransform(ABC):
    key: str | None
    """Which of the dataset's features it changes; None where there is only one."""

    @abstractmethod
    def apply(self, frames: Frames, draws: Draws) -> None:
        """Changes the frames in place, and leaves their padding alone."""


def check_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> None:
    if not (isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high):
        raise SettingError(f"{name} must be a number from {low:g} to {high:g}, got {value!r}")


def check_count(name: str, value: Any, low: int = 0) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < low:
        raise SettingError(f"{name} must be an integer of {low} or more, got {value!r}")


def bounds_of(name: str, value: Any, low: float, high: float) -> tuple[float, float]:
    """A number or a pair, as a checked pair."""
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    for bound in pair:
        check_number(name, bound, low, high)
    if len(pair) != 2 or pair[0] > pair[1]:
        raise SettingError(f"{name} is a number or a pair (lowest, highest), got {value!r}")
    return float(pair[0]), float(pair[1])
