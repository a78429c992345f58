"""What a transform gives the pipeline, and checks of transforms' settings.

A transform makes its random choices for one row, and returns a step that the native job runs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

from fastio._core import FeatureStep, WaveformStep
from fastio.augment.draws import Draws
from fastio.errors import SettingError
from fastio.limits import Limits

Range = float | tuple[float, float]


class WaveformTransform(ABC):
    @property
    def is_fixed(self) -> bool:
        """Whether it has no randomness and keeps the length, so that its result can be stored."""
        return False

    @property
    def needs_whole_clip(self) -> bool:
        """Whether it must run before a segment is cut."""
        return False

    @property
    def longest_stretch(self) -> float:
        """The most by which it multiplies a clip's length."""
        return 1.0

    def alternatives(self) -> Iterator["WaveformTransform"]:
        """The transforms of which at most one is run: itself, unless it is a choice."""
        yield self

    @abstractmethod
    def step(self, draws: Draws, sample_rate: int, limits: Limits) -> WaveformStep | None:
        """None leaves the row as it is. The same draws make the same choices at every rate."""


class FeatureTransform(ABC):
    key: str | None
    """Which of the dataset's features it changes; None where there is only one."""

    @property
    def is_fixed(self) -> bool:
        return False

    @abstractmethod
    def step(self, draws: Draws) -> FeatureStep:
        """The step changes the row's frames and leaves their padding alone."""


def check_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> None:
    if not (isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high):
        raise SettingError(f"{name} must be a number from {low:g} to {high:g}, got {value!r}")


def check_count(name: str, value: Any, low: int = 0) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < low:
        raise SettingError(f"{name} must be an integer of {low} or more, got {value!r}")


def bounds_of(name: str, value: Any, low: float, high: float) -> tuple[float, float]:
    """A number or a pair, as a checked pair."""
    pair = as_pair(value)
    for bound in pair:
        check_number(name, bound, low, high)
    if len(pair) != 2 or pair[0] > pair[1]:
        raise SettingError(f"{name} is a number or a pair (lowest, highest), got {value!r}")
    return float(pair[0]), float(pair[1])


def as_pair(value: Range) -> tuple[float, float]:
    return tuple(value) if isinstance(value, tuple | list) else (value, value)  # type: ignore[return-value]


def is_one_value(value: Range) -> bool:
    return len(set(as_pair(value))) == 1
