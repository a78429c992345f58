"""A dataset's `augment` list, sorted into its stages."""

import importlib
import math
from collections.abc import Iterable, Mapping
from typing import Any

from fastio.augment.base import FeatureTransform, WaveformTransform
from fastio.augment.levels import PeakNormalize
from fastio.augment.spec_augment import SpecAugment
from fastio.augment.speed import Speed
from fastio.augment.trimming import TrimSilence
from fastio.errors import SettingError
from fastio.features import Features

Transform = TrimSilence | WaveformTransform | FeatureTransform

_STAGES = (TrimSilence, WaveformTransform, FeatureTransform)


class Chain:
    """Each transform goes with its place in the list, which picks its random stream."""

    def __init__(self, augment: Any, features: Mapping[str, Features]) -> None:
        self.transforms = as_transforms(augment)
        _check_order(self.transforms)
        numbered = list(enumerate(self.transforms))
        self.trim = next((each for each in self.transforms if isinstance(each, TrimSilence)), None)
        waveform = [(n, each) for n, each in numbered if isinstance(each, WaveformTransform)]
        last_whole = max((n for n, each in waveform if each.needs_whole_clip), default=-1)
        self.on_clips = [(n, each) for n, each in waveform if n <= last_whole]
        self.on_segments = [(n, each) for n, each in waveform if n > last_whole]
        if any(isinstance(t, PeakNormalize) and t.over == "segment" for _, t in self.on_clips):
            name = type(self.transforms[last_whole]).__name__
            raise SettingError(
                f"PeakNormalize(over='segment') must come after {name} in augment, since the "
                "segment is cut only then"
            )
        self.on_features = [
            (n, each, _target(each, features))
            for n, each in numbered
            if isinstance(each, FeatureTransform)
        ]
        self.moves_samples = any(isinstance(each, Speed) for each in self.transforms)
        self.longest_stretch = math.prod(each.longest_stretch for _, each in waveform)

    @property
    def changes_waveforms(self) -> bool:
        return bool(self.on_clips or self.on_segments)

    def load_kernels(self) -> None:
        """Before any fork, so that worker processes do not each import Numba in every epoch."""
        if self.changes_waveforms:
            importlib.import_module("fastio.augment.waveform_kernels")
        if any(isinstance(each, SpecAugment) for each in self.transforms):
            importlib.import_module("fastio.augment.mask_kernels")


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
