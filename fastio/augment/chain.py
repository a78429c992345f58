"""A dataset's `augment` list, sorted into its stages."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from fastio.augment.base import FeatureTransform, WaveformTransform, as_pair
from fastio.augment.custom import OnFeatures, OnWaveform
from fastio.augment.levels import PeakNormalize
from fastio.augment.spec_augment import SpecAugment
from fastio.augment.speed import Speed
from fastio.augment.trimming import TrimSilence
from fastio.errors import SettingError
from fastio.features import Features

Transform = TrimSilence | WaveformTransform | FeatureTransform

_STAGES = (TrimSilence, WaveformTransform, FeatureTransform)


@dataclass(frozen=True)
class Chain:
    """Each transform goes with its place in the list, which picks its random stream."""

    transforms: tuple[Transform, ...] = ()
    on_clips: tuple[tuple[int, WaveformTransform], ...] = ()
    """Those that run before a segment is cut."""
    on_segments: tuple[tuple[int, WaveformTransform], ...] = ()
    on_features: tuple[tuple[int, FeatureTransform, str], ...] = ()
    """Each with the key that it changes."""

    @classmethod
    def of(cls, augment: Any, features: Mapping[str, Features]) -> "Chain":
        transforms = as_transforms(augment)
        _check_order(transforms)
        numbered = list(enumerate(transforms))
        waveform = [(n, each) for n, each in numbered if isinstance(each, WaveformTransform)]
        last_whole = max((n for n, each in waveform if each.needs_whole_clip), default=-1)
        on_clips = tuple((n, each) for n, each in waveform if n <= last_whole)
        early = (inner for _, each in on_clips for inner in each.alternatives())
        if any(isinstance(each, PeakNormalize) and each.over == "segment" for each in early):
            name = type(transforms[last_whole]).__name__
            raise SettingError(
                f"PeakNormalize(over='segment') must come after {name} in augment, since the "
                "segment is cut only then"
            )
        on_features = tuple(
            (n, each, _target(each, features))
            for n, each in numbered
            if isinstance(each, FeatureTransform)
        )
        return cls(transforms, on_clips, tuple(waveform[len(on_clips) :]), on_features)

    @property
    def trim(self) -> TrimSilence | None:
        return next((each for each in self.transforms if isinstance(each, TrimSilence)), None)

    @property
    def on_waveforms(self) -> list[WaveformTransform]:
        return [each for _, each in self.on_clips + self.on_segments]

    @property
    def calls_user_code(self) -> bool:
        return any(map(_calls_user_code, self.transforms))

    @property
    def is_fixed(self) -> bool:
        return all(each.is_fixed for each in self.transforms)

    @property
    def changes_speed(self) -> bool:
        every = (inner for each in self.on_waveforms for inner in each.alternatives())
        return any(isinstance(each, Speed) and set(each.factors) != {1} for each in every)

    @property
    def moves_samples(self) -> bool:
        """Whether a sound may come at another time than in the clip."""
        return self.trim is not None or self.changes_speed

    @property
    def longest_stretch(self) -> float:
        return math.prod(each.longest_stretch for each in self.on_waveforms)

    def fixed_part(self) -> "Chain":
        return Chain.of([each for each in self.transforms if each.is_fixed], {})

    def describe_waveform_transforms(self) -> list[list[Any]]:
        """As JSON, for the settings of a store. All of them must be fixed."""
        fixed: list[Any] = self.on_waveforms
        return [[type(each).__name__, _as_json(asdict(each))] for each in fixed]


def _as_json(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A fixed range is one number, and equal numbers are written alike."""
    return {k: v if isinstance(v, str | None) else float(as_pair(v)[0]) for k, v in fields.items()}


def as_transforms(augment: Any) -> tuple[Transform, ...]:
    """From none, one or several."""
    if augment is None:
        return ()
    is_list = isinstance(augment, Iterable) and not isinstance(augment, str)
    return tuple(augment) if is_list else (augment,)


def _check_order(transforms: tuple[Any, ...]) -> None:
    latest_stage = -1
    for transform in transforms:
        stage = next((n for n, kind in enumerate(_STAGES) if isinstance(transform, kind)), None)
        if stage is None:
            raise SettingError(
                f"augment takes instances of fastio.augment's transforms, got {transform!r}; wrap "
                "a function in fastio.augment.OnWaveform or OnFeatures"
            )
        if stage < latest_stage or stage == latest_stage == 0:
            raise SettingError(
                f"{type(transform).__name__} comes too late in augment: the order is one "
                "TrimSilence, transforms of the waveform, then transforms of features"
            )
        latest_stage = stage


def _target(transform: FeatureTransform, features: Mapping[str, Features]) -> str:
    needs_bins = isinstance(transform, SpecAugment)
    keys = [key for key, value in features.items() if value.n_fft or not needs_bins]
    if transform.key is None and len(keys) == 1:
        return keys[0]
    if transform.key is not None and transform.key in keys:
        return transform.key
    name = type(transform).__name__
    if not keys:
        raise SettingError(f"{name} changes features, but the dataset has none that it could")
    raise SettingError(f"{name} needs key= to be one of {keys}, got {transform.key!r}")


def _calls_user_code(transform: Transform) -> bool:
    is_users = not type(transform).__module__.startswith("fastio.")
    inner = getattr(transform, "transforms", ())
    return (
        is_users
        or isinstance(transform, OnWaveform | OnFeatures)
        or any(map(_calls_user_code, inner))
    )
