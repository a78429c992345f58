"""Segments of a fixed length, and per-frame arrays that are cut in step with them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple

import numpy as np

from fastio.augment.base import check_count
from fastio.errors import AudioError, SettingError
from fastio.features import Features
from fastio.features.native import front_end_of

FrameExtrasArgument = str | Iterable[str] | Mapping[str, int]

_EDGE_FRAMES = 8
"""Framings differ by a few frames at the edges."""


class Segment(NamedTuple):
    """In samples at the first of a dataset's rates."""

    samples: int
    step: int
    """It starts at a multiple of this, which is a frame's start in every output."""
    is_centred: bool = False
    fill: Literal["zeros", "repeat"] | None = "zeros"
    """What a shorter clip is filled up with."""

    @property
    def is_filled(self) -> bool:
        return self.fill is not None


def aligned_segment(
    samples: int,
    features: Mapping[str, Features],
    rates: Sequence[int],
    extra_hops: Mapping[str, int],
) -> Segment:
    unit = common_unit(rates)
    if samples % unit:
        raise SettingError(
            f"segment_samples={samples} at {rates[0]} Hz is no whole number of samples at "
            f"{list(rates[1:])} Hz; make it a multiple of {unit}"
        )
    for name, hop in extra_hops.items():
        if samples % hop:
            raise SettingError(
                f"segment_samples={samples} is not a whole number of the {hop}-sample frames of "
                f"{name!r}"
            )
    for key, each in features.items():
        try:
            front_end_of(each).frame_count(samples * each.sample_rate // rates[0])
        except AudioError as error:
            raise SettingError(f"a segment does not suit {key!r}: {error}") from None
    hops = [hop.numerator for hop in _hops(features, rates[0])]
    return Segment(samples, math.lcm(unit, *hops, *extra_hops.values()))


def common_unit(rates: Sequence[int]) -> int:
    """The fewest samples at the first rate that make whole samples at all of them."""
    return rates[0] // math.gcd(*rates) if len(rates) > 1 else 1


def named_extra_hops(
    frame_extras: FrameExtrasArgument, features: Mapping[str, Features], rates: Sequence[int]
) -> dict[str, int]:
    if isinstance(frame_extras, Mapping):
        for name, hop in frame_extras.items():
            check_count(f"the hop of {name!r}", hop, 1)
        return dict(frame_extras)
    names = [frame_extras] if isinstance(frame_extras, str) else list(frame_extras)
    if not names:
        return {}
    hops = _hops(features, rates[0])
    if len(hops) != 1 or (only := hops.pop()).denominator != 1:
        raise SettingError(
            f"the features give no one hop, so pass frame_extras={{{names[0]!r}: SAMPLES}}"
        )
    return dict.fromkeys(names, only.numerator)


def cut_frames(
    values: Any, axis: int, hop: int, segment: Segment, first_sample: int, clip_samples: int
) -> Any:
    """The frames of a per-frame array that go with a segment. They end early if its clip does."""
    shape, expected = np.shape(values), clip_samples // hop
    if not -len(shape) <= axis < len(shape) or abs(shape[axis] - expected) > _EDGE_FRAMES:
        raise SettingError(
            f"has shape {list(shape)}, but the clip has about {expected} frames of {hop} samples; "
            "name the hop in frame_extras, and the time axis in extra"
        )
    starts = np.arange(first_sample, first_sample + segment.samples, hop)
    if segment.fill == "repeat" and clip_samples < segment.samples and shape[axis]:
        # A repeat may begin within a frame, so each takes the one that is nearest in time.
        nearest = (starts % clip_samples + hop // 2) // hop
        return np.take(values, np.minimum(nearest, shape[axis] - 1), axis)
    frames = starts // hop
    return np.take(values, frames[frames < shape[axis]], axis)


def _hops(features: Mapping[str, Features], rate: int) -> set[Fraction]:
    """Each spectrogram's hop, in samples at this rate."""
    return {
        Fraction(each.frame_hop * rate, each.sample_rate)
        for each in features.values()
        if each.n_fft
    }
