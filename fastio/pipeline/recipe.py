"""`Recipe`."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from fastio import _core
from fastio.augment.draws import Draws
from fastio.cache.contents import Contents
from fastio.cache.layout import Settings
from fastio.cache.stores import Stores
from fastio.features import Features
from fastio.features.native import build_front_end, front_end_of, group_by_spectrum
from fastio.limits import Limits
from fastio.pipeline.outputs import Outputs
from fastio.storage.sources import Sources

_SEGMENT_STREAM = -1


class ClipCache(NamedTuple):
    """The stores that a recipe reads and fills."""

    stores: Stores
    contents: Mapping[int, Contents]
    """By sample rate."""
    is_only_source: bool
    """Whether the corpus is a precomputed folder, so that a missing row cannot be computed."""
    holds_outputs: bool
    """Whether it keeps what the waveform transforms give, and not what they are given."""
    warns_if_unwritten: bool = True

    @property
    def settings(self) -> list[Settings]:
        """A clip is cached once it has an entry in each. The first is at the first rate."""
        return [settings for contents in self.contents.values() for settings in contents.stores]


class Recipe:
    """How one dataset's clips become its outputs: where they are read, and what is done to them.

    Thread-safe and fork-safe.
    """

    def __init__(
        self, outputs: Outputs, sources: Sources, cache: ClipCache | None, limits: Limits
    ) -> None:
        self.outputs = outputs
        self.sources = sources
        self.cache = cache
        self.limits = limits
        self.native = self._compile()
        chain = outputs.chain
        self.has_steps = bool(outputs.segment or chain.on_waveforms or chain.on_features)
        self._feature_steps = [
            (number, transform, branch, keys.index(key))
            for number, transform, key in chain.on_features
            for branch, keys in enumerate(map(outputs.keys_at, outputs.rates))
            if key in keys
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "native": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.native = self._compile()

    def add_steps(self, job: _core.BatchJob, clip: int, draws: Draws) -> None:
        """Makes the clip's random choices, and gives the job the steps that follow from them."""
        chain, segment = self.outputs.chain, self.outputs.segment
        if segment and not segment.is_centred:
            job.place_cut(clip, draws.uniform(_SEGMENT_STREAM))
        for transforms, is_after_cut in (
            (chain.on_clips, False),
            (chain.on_segments, bool(segment)),
        ):
            for number, transform in transforms:
                for branch, rate in enumerate(self.outputs.rates):
                    if step := transform.step(draws.branch(number), rate, self.limits):
                        job.add_waveform_step(clip, branch, step, is_after_cut)
        for number, masking, branch, output in self._feature_steps:
            job.add_feature_step(clip, branch, output, masking.step(draws.branch(number)))

    def _compile(self) -> _core.Recipe:
        outputs, segment = self.outputs, self.outputs.segment
        native = _core.Recipe(
            self.limits,
            segment_fill=segment.fill if segment else None,
            stores_after_steps=bool(self.cache and self.cache.holds_outputs),
        )
        for rate in outputs.rates:
            contents = self.cache.contents[rate] if self.cache else Contents(None, {})
            cut = [each * rate // outputs.rates[0] for each in segment[:2]] if segment else (0, 1)
            native.add_branch(rate, self._store(contents.audio), *cut)
            native.set_resampler(outputs.resampler_at(rate) if outputs.has_chosen_rate else None)
            self._add_outputs(native, rate, contents)
        return native

    def _add_outputs(self, native: _core.Recipe, rate: int, contents: Contents) -> None:
        paddings = self.outputs.audio_paddings()

        def settings(key: str) -> tuple[int, float, _core.Store | None, bool]:
            stored = contents.outputs.get(key)
            is_float16 = bool(stored and stored["float16"])
            return paddings[key].multiple, paddings[key].value, self._store(stored), is_float16

        front_ends = self.outputs.front_ends_at(rate)
        for group in group_by_spectrum(front_ends):
            front_end = _shared_front_end(*(front_ends[key] for key in group))
            native.add_outputs(front_end, [settings(key) for key in group])
        for key, track in self.outputs.tracks_at(rate).items():
            table, numbers = (each.tolist() for each in track.measure.kernel_inputs(track.like))
            address = track.measure.kernel_address()
            native.add_track(front_end_of(track.like), settings(key), address, table, numbers)
        for features in self.outputs.device_features:
            if features.sample_rate == rate:
                native.require_lengths_of(front_end_of(features))

    def _store(self, settings: Settings | None) -> _core.Store | None:
        return self.cache.stores[settings] if self.cache and settings else None


@functools.lru_cache(maxsize=64)
def _shared_front_end(*group: Features) -> _core.FrontEnd:
    """The members of a `ConcatDataset` would otherwise each build the same tables."""
    return build_front_end(group)
