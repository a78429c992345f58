"""The Python side of one native job: it finds the clips' audio, and answers the job's calls."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fastio import _core
from fastio.audio._open import open_clip
from fastio.audio.decode import decode
from fastio.audio.part import Part
from fastio.audio.resample import Resampler, native_resampler, resample, speed_resampler
from fastio.audio.source import AudioSource, describe
from fastio.cache.keys import ANY_STAMP, CHANGED, STAMP, UNREACHABLE, stamp_clips, stamp_versions
from fastio.errors import AudioError, CacheError, FastioError
from fastio.limits import Limits
from fastio.pipeline.clips import Clips
from fastio.pipeline.recipe import ClipCache, Recipe
from fastio.storage.sources import Fetched, Source, failure, location

Samples = NDArray[np.float32]
Allocator = Callable[[int], Tensor]
"""Gives so many bytes on the host, as uint8 and aligned to a cache line."""

_MOST_KNOWN_RESAMPLERS = 32
known_resamplers: list[_core.ClipResampler] = []
"""Every job gets these, so that only the first batch at each rate needs the GIL for one."""


def name_of(source: Source) -> str:
    """The clip's name in messages."""
    return source.name if isinstance(source, Fetched) else describe(AudioSource(*source[:4]))


class Host:
    """Clips are numbered as in the job: first each row's own, then each row's reference."""

    def __init__(self, clips: Clips, allocator: Allocator | None) -> None:
        self._allocator = allocator
        self.blocks: dict[int, Tensor] = {}
        """By slot, the allocator's memory that the job writes."""
        self._row_count = len(clips.rows)
        self.recipes, self.parts = list(clips.recipes), list(clips.parts)
        self.random_keys, self._cache_keys = list(clips.random_keys), list(clips.cache_keys)
        if references := clips.references:
            self.recipes += references.recipes
            self.parts += references.parts
            self.random_keys += references.random_keys
            self._cache_keys += references.cache_keys
        self.failures: dict[int, FastioError] = {}
        """By row, those that the job did not find itself."""
        self.bad_references: list[int] = []
        self.read_seconds = 0.0
        self._damage: dict[int, str] = {}

    def fail(self, job: _core.BatchJob, clip: int, error: FastioError) -> None:
        row = clip % self._row_count
        if self.failures.setdefault(row, error) is error and clip != row:
            self.bad_references.append(row)
        job.drop(row)

    def find_audio(self, job: _core.BatchJob, clips: Iterable[int]) -> None:
        """Gives each of the clips its cache entries, or else parts that a decoder can open."""
        missing = defaultdict(list)
        for clip in self._look_up(job, clips):
            missing[self.recipes[clip]].append(clip)
        for recipe, uncached in missing.items():
            if recipe.cache:
                uncached = self._look_up_again(job, recipe.cache, uncached)
            self._fetch(job, recipe, uncached)

    def _look_up(self, job: _core.BatchJob, clips: Iterable[int]) -> list[int]:
        keys = self._cache_keys
        return [clip for clip in clips if not ((key := keys[clip]) and job.look_up(clip, key))]

    def _look_up_again(self, job: _core.BatchJob, cache: ClipCache, clips: list[int]) -> list[int]:
        # Another process may have stored them, or pruning may have moved them.
        cache.stores.refresh(force=cache.is_only_source)
        clips = self._look_up(job, clips)
        if cache.is_only_source:
            for clip in clips:
                self.fail(job, clip, self._lost(clip, cache))
            return []
        keys = [key for clip in clips if (key := self._cache_keys[clip])]
        if cache.stores.folder and any(key[STAMP] == ANY_STAMP for key in keys):
            # What is computed needs its file's stamp, and may be joined only to entries with that.
            states = stamp_clips([[self.parts[clip] for clip in clips]], len(clips), may_list=False)
            for key, state in zip(keys, states.tolist(), strict=True):
                key[STAMP:] = state
            clips = self._look_up(job, clips)
        return clips

    def _fetch(self, job: _core.BatchJob, recipe: Recipe, clips: list[int]) -> None:
        start = time.perf_counter()
        listed = [part for clip in clips for part in self.parts[clip]]
        fetched = recipe.sources.fetch(listed)
        if not recipe.cache and fetched == listed:
            for clip in clips:
                job.set_parts(clip, self.parts[clip])
            return
        self.read_seconds += time.perf_counter() - start
        rest = iter(fetched)
        for clip in clips:
            parts = tuple(islice(rest, len(self.parts[clip])))
            job.set_parts(clip, parts, self._files_to_check(job, clip, parts))
            for error in filter(None, (failure(part.source) for part in parts)):
                self.fail(job, clip, error)

    def _files_to_check(self, job: _core.BatchJob, clip: int, fetched: Sequence[Part]) -> list[str]:
        """A result is stored only under the stamp of the bytes that were read."""
        key = self._cache_keys[clip]
        if not key or key[STAMP] == ANY_STAMP:
            return []
        versions = [getattr(part.source, "version", None) for part in fetched]
        has_changed = any(versions) and stamp_versions(self.parts[clip], versions) != key[STAMP]
        if key[STAMP] == UNREACHABLE or has_changed:
            job.forget_key(clip)
        pairs = zip(self.parts[clip], fetched, strict=True) if key[CHANGED] else ()
        return [location(listed.source) or found.source.path for listed, found in pairs]

    def _lost(self, clip: int, cache: ClipCache) -> CacheError:
        folder, damage = cache.stores.folder, self._damage.get(clip)
        return CacheError(
            f"{self.parts[clip][0].source.path}: its entry in {folder} is "
            f"{f'damaged ({damage})' if damage else 'lost'}. Run `fastio cache prune {folder}`, "
            "then `fastio precompute` again"
        )

    # The job calls the rest; csrc/pipeline/host.h says when.

    def allocate(self, slot: int, size_bytes: int) -> int:
        assert self._allocator is not None
        self.blocks[slot] = self._allocator(size_bytes)
        return self.blocks[slot].data_ptr()

    def recover(self, job: _core.BatchJob, clip: int, damage: str) -> None:
        self._damage[clip] = damage
        if cache := self.recipes[clip].cache:
            cache.stores.warn_of_damage([damage])
        self.find_audio(job, [clip])

    @staticmethod
    def decode(
        source: AudioSource,
        offset: float,
        crop: float,
        channel: int,
        wanted_rate: int,
        limits: Limits,
    ) -> tuple[Samples, int] | str:
        """The samples and their rate, or why the clip is bad."""
        duration = None if crop < 0 else crop
        try:
            return decode(
                source,
                wanted_rate=wanted_rate,
                offset=offset,
                duration=duration,
                channel=channel,
                limits=limits,
            )
        except AudioError as error:
            return error.cause

    @staticmethod
    def measure(source: AudioSource, wanted_rate: int, limits: Limits) -> tuple[int, int]:
        """The rate and the samples; zeros leave it to `decode` to count them, or to say why not."""
        with suppress(AudioError), open_clip(source, limits, wanted_rate) as clip:
            if clip.has_exact_length:
                return clip.sample_rate, clip.samples
        return 0, 0

    @staticmethod
    def find_resampler(
        from_rate: int, to_rate: int, resampler: Resampler, is_speed: bool
    ) -> _core.ClipResampler | None:
        if is_speed and resampler == "soxr":
            found = speed_resampler(from_rate, to_rate)
        else:
            found = native_resampler(from_rate, to_rate, resampler)
        if found and found not in known_resamplers:
            known_resamplers[:] = [found, *known_resamplers[: _MOST_KNOWN_RESAMPLERS - 1]]
        return found

    resample = staticmethod(resample)
