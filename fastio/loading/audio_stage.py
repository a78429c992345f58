"""Rows of a corpus to padded waveforms and features, in as few native calls as can be."""

import time
import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio.audio._open import _describe as describe
from fastio.audio.decode import decode
from fastio.audio.resample import resample
from fastio.cache.contents import Contents
from fastio.cache.row_cache import RowCache
from fastio.cache.sources import Sources
from fastio.corpus.table import Rows
from fastio.errors import AudioError, FastioError, FastioWarning
from fastio.features import Features
from fastio.features.native import build_front_end, group_by_spectrum
from fastio.limits import Limits

# Files with these endings skip the native attempt. `decode` still goes by their content.
_LIBRARY_SUFFIXES = (".mp3", ".ogg", ".opus", ".m4a", ".webm")


class PaddedOutput(NamedTuple):
    values: NDArray[np.float32]
    lengths: list[int]
    extents: list[int]


class AudioResult(NamedTuple):
    outputs: dict[str, PaddedOutput]
    sample_counts: list[int]
    """For the rows that were kept."""
    stage_seconds: dict[str, float]
    cache_hits: int
    cache_misses: int


class AudioStage:
    """Thread-safe and fork-safe. It owns the buffer pools."""

    def __init__(
        self,
        outputs: Mapping[str, Features],
        sample_rate: int,
        limits: Limits,
        *,
        rate_chosen: bool,
        sources: Sources,
        cache: RowCache | None = None,
        contents: Contents | None = None,
    ) -> None:
        """`contents` are the stores of `cache` that it reads and fills."""
        groups = group_by_spectrum(outputs)
        front_ends = [
            (
                build_front_end(outputs[key] for key in group),
                [outputs[key].pad_to_multiple for key in group],
            )
            for group in groups
        ]
        self.sample_rate = sample_rate
        self.contents = contents
        self.recipe = _core.Recipe(front_ends, sample_rate, limits)
        self._keys = [key for group in groups for key in group]
        self._limits = limits
        self._warn_of_resampling = not rate_chosen
        self._sources = sources
        self._cache = cache
        if cache and contents:
            if contents.audio:
                self.recipe.keep_audio_in(cache.stores[contents.audio])
            for key, settings in contents.outputs.items():
                store, pad_value = cache.stores[settings], outputs[key].pad_value
                self.recipe.keep_output_in(
                    self._keys.index(key), store, settings["float16"], pad_value
                )

    def build(
        self, indices: list[int], rows: Rows, failures: dict[int, FastioError], skip: bool
    ) -> AudioResult:
        """Leaves out the positions in `failures`, and adds to them. Unless `skip`, raises one.

        `rows` are those of the sources' listing; their `sources` become what was fetched.
        """
        job = _core.BatchJob(self.recipe, rows.offsets, rows.crop_seconds, rows.channels)
        seconds = dict.fromkeys(("open", "read", "decode", "resample"), 0.0)
        for position in failures:
            job.drop(position)

        def fail(position: int, error: FastioError) -> None:
            if not skip:
                raise error
            failures[position] = error
            job.drop(position)

        is_built = False
        while not is_built:
            fetched = self._find_audio(job, indices, rows, seconds, fail)
            to_decode = [p for p in fetched if rows.sources[p].path.endswith(_LIBRARY_SUFFIXES)]
            for position in to_decode + job.rows_to_decode():
                try:
                    self._supply(job, rows, position, seconds, is_decoded=False)
                except AudioError as error:
                    fail(position, error)
            for position in job.rows_to_resample():
                self._supply(job, rows, position, seconds, is_decoded=True)
            is_built = job.run(skip)
            for position, cause in job.failures().items():
                fail(position, AudioError(f"{describe(rows.sources[position])}: {cause}"))

        for stage, native_seconds in job.stage_seconds().items():
            seconds[stage] = seconds.get(stage, 0.0) + native_seconds
        counts = [n for position, n in enumerate(job.sample_counts()) if position not in failures]
        outputs = (PaddedOutput(*output) for output in job.outputs())
        hits = misses = 0
        if self._cache:
            hits = len(job.cached_rows())
            misses = len(counts) - hits
            self._cache.report(job.damage(), has_written=misses > 0)
        return AudioResult(
            dict(zip(self._keys, outputs, strict=True)), counts, seconds, hits, misses
        )

    def _find_audio(
        self,
        job: _core.BatchJob,
        indices: list[int],
        rows: Rows,
        seconds: dict[str, float],
        fail: Callable[[int, FastioError], None],
    ) -> list[int]:
        """Gives each row a cache entry or else its source, and returns those that got a source."""
        cache = self._cache
        missing = cache.look_up(job, indices) if cache else job.rows_without_source()
        if cache and cache.is_only_source:
            for position in missing:
                fail(position, cache.lost_row(rows.sources[position].path, job.damage_of(position)))
            return []
        if missing and not self._sources.are_plain_files:
            start = time.perf_counter()
            fetched = self._sources.fetch([indices[position] for position in missing])
            for position, source in zip(missing, fetched, strict=True):
                rows.sources[position] = source
            seconds["read"] += time.perf_counter() - start
        job.set_sources(missing, [rows.sources[position] for position in missing])
        return missing

    def _supply(
        self,
        job: _core.BatchJob,
        rows: Rows,
        position: int,
        seconds: dict[str, float],
        *,
        is_decoded: bool,
    ) -> None:
        start = time.perf_counter()
        if is_decoded:
            samples, rate = job.unresampled(position)
        else:
            crop_seconds = rows.crop_seconds[position]
            samples, rate = decode(
                rows.sources[position],
                offset=rows.offsets[position],
                duration=None if crop_seconds < 0 else crop_seconds,
                channel=rows.channels[position],
                limits=self._limits,
            )
        decoded = time.perf_counter()
        if rate != self.sample_rate and self._warn_of_resampling:
            self._warn_of_resampling = False
            warnings.warn(
                f"{describe(rows.sources[position])} is at {rate} Hz, so it is resampled to the "
                f"first clip's {self.sample_rate} Hz; pass sample_rate= to choose the rate",
                FastioWarning,
                stacklevel=1,
            )
        job.supply(position, resample(samples, rate, self.sample_rate))
        seconds["decode"] += decoded - start
        seconds["resample"] += time.perf_counter() - decoded
