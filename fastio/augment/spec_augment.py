"""SpecAugment (Park et al., 2019)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio._core import FeatureStep, Masking
from fastio.augment.base import FeatureTransform, check_count, check_number
from fastio.augment.draws import Draws
from fastio.errors import SettingError

_PRESETS: dict[str, dict[str, Any]] = {
    "nemo": {},
    "lhotse": {
        "time_width": 100,
        "max_time_fraction": 0.15,
        "time_warp": 80,
        "fill": "mean",
        "p": 0.9,
    },
}


class MaskPlan(NamedTuple):
    """What was drawn for a batch. Spans are (start, end), and empty where nothing is masked."""

    warps: NDArray[np.int64]
    """`[B, 2]`: a frame, and where it moves to."""
    bin_spans: NDArray[np.int64]
    frame_spans: NDArray[np.int64]


@dataclass(frozen=True, kw_only=True)
class SpecAugment(FeatureTransform):
    """Masks bands of bins and of frames within each row's length. The defaults are NeMo's.

    Args:
        freq_masks, time_masks: How many of each.
        freq_width: Masks are narrower than this many bins.
        time_width: The same in frames, or as a float, in parts of the row's length.
        max_time_fraction: Uses fewer and narrower time masks, to cover at most this part of a row.
        time_warp: First moves a random frame by up to this many, stretching both sides.
        fill: A number, or `"mean"` for the row's.
        p: The probability that a row is changed.
        key: Which of the dataset's features to change, if it has several.
    """

    freq_masks: int = 2
    freq_width: int = 27
    time_masks: int = 10
    time_width: int | float = 0.05
    max_time_fraction: float | None = None
    time_warp: int = 0
    fill: float | Literal["mean"] = 0.0
    p: float = 1.0
    key: str | None = None

    def __post_init__(self) -> None:
        for name in ("freq_masks", "freq_width", "time_masks", "time_warp"):
            check_count(name, getattr(self, name))
        if isinstance(self.time_width, float):
            check_number("time_width, as a part of the length,", self.time_width, 0, 1)
        else:
            check_count("time_width", self.time_width)
        if self.max_time_fraction is not None:
            check_number("max_time_fraction", self.max_time_fraction, 0, 1)
        if self.fill != "mean":
            check_number("fill, unless it is 'mean',", self.fill)
        check_number("p", self.p, 0, 1)

    @classmethod
    def preset(cls, name: Literal["nemo", "lhotse"], **overrides: Any) -> "SpecAugment":
        """A toolkit's settings, with any fields changed."""
        if name not in _PRESETS:
            raise SettingError(f"there is no preset {name!r}; choose from {', '.join(_PRESETS)}")
        return cls(**_PRESETS[name] | overrides)

    def plan(self, lengths: NDArray[np.int64], bins: int, draws: Sequence[Draws]) -> MaskPlan:
        """What `step` would do to each row, for a device to apply."""
        lengths = np.ascontiguousarray(lengths, np.int64)
        return MaskPlan(*self._native.draw(lengths, bins, [each.key for each in draws]))

    def step(self, draws: Draws) -> FeatureStep:
        return FeatureStep.of_masks(self._native, draws.key)

    @cached_property
    def _native(self) -> Masking:
        fraction = self.max_time_fraction
        return Masking(
            {
                **vars(self),
                "is_time_width_relative": isinstance(self.time_width, float),
                "max_time_fraction": -1 if fraction is None else fraction,
                "fill": math.nan if self.fill == "mean" else self.fill,
            }
        )
