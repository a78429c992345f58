"""A random choice among transforms."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from fastio._core import WaveformStep
from fastio.augment.base import WaveformTransform, check_number
from fastio.augment.draws import Draws
from fastio.errors import SettingError
from fastio.limits import Limits


@dataclass(frozen=True)
class OneOf(WaveformTransform):
    """With probability `p`, applies one of these transforms of the waveform, with its own `p`.

    Args:
        weights: How often each is chosen, relative to the others. By default equally often.
    """

    transforms: Sequence[WaveformTransform]
    weights: Sequence[float] | None = None
    p: float = 1.0

    def __post_init__(self) -> None:
        transforms = tuple(self.transforms) if isinstance(self.transforms, Iterable) else ()
        if not transforms or not all(isinstance(each, WaveformTransform) for each in transforms):
            raise SettingError(
                "OneOf takes a list of transforms of the waveform, which TrimSilence, SpecAugment "
                f"and OnFeatures are not; got {self.transforms!r}"
            )
        check_number("p", self.p, 0, 1)
        object.__setattr__(self, "transforms", transforms)
        if self.weights is None:
            return
        weights = tuple(self.weights) if isinstance(self.weights, Iterable) else ()
        for weight in weights:
            check_number("each of weights", weight, 0, 1e300)
        if len(weights) != len(transforms) or not any(weights):
            raise SettingError(
                f"weights needs a number for each of the {len(transforms)} transforms, not all "
                f"zero; got {self.weights!r}"
            )
        object.__setattr__(self, "weights", tuple(map(float, weights)))

    @property
    def needs_whole_clip(self) -> bool:
        return any(each.needs_whole_clip for each in self.transforms)

    @property
    def longest_stretch(self) -> float:
        stretches = [each.longest_stretch for each in self.transforms]
        return max(stretches) if self.p == 1 else max(*stretches, 1)

    def alternatives(self) -> Iterator[WaveformTransform]:
        return (inner for each in self.transforms for inner in each.alternatives())

    def step(self, draws: Draws, sample_rate: int, limits: Limits) -> WaveformStep | None:
        if not draws.is_chosen(self.p):
            return None
        *bounds, total = accumulate(self.weights or [1.0] * len(self.transforms))
        chosen = self.transforms[bisect(bounds, draws.uniform(0) * total)]
        return chosen.step(draws.branch(1), sample_rate, limits)
