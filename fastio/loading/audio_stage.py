"""Rows of a corpus to padded waveforms and features, in as few native calls as can be."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio.audio.decode import decode
from fastio.audio.resample import native_resampler, resample
from fastio.audio.source import describe
from fastio.augment.base import Waveforms
from fastio.cache.contents import Contents
from fastio.cache.row_cache import RowCache
from fastio.cache.sources import Sources
from fastio.corpus.table import Rows
from fastio.errors import AudioError, FastioError, FastioWarning
from fastio.features import Features
from fastio.features.native import build_front_end, front_end_of, group_by_spectrum
from fastio.limits import Limits
from fastio.loading.tracks import Track
from fastio.loading.variation import Segment

# Files with these endings skip the native attempt. `decode` still goes by their content.
_LIBRARY_SUFFIXES = (".mp3", ".ogg", ".opus", ".m4a", ".webm")


class PaddedOutput(NamedTuple):
    values: NDArray[np.float32]
    lengths: list[int]
    extents: list[int]


class Cut(NamedTuple):
    """Where a segment lies in its clip."""

    first: int
    samples: int
    clip_samples: int


class AudioResult(NamedTuple):
    outputs: dict[str, PaddedOutput]
    sample_counts: list[int]
    """For the rows that were kept."""
    stage_seconds: dict[str, float]
    cache_hits: int
    cache_misses: int
    cuts: list[Cut]
    """For the rows that were kept, if they are segments."""


class AudioStage:
    """Thread-safe and fork-safe. It owns the buffer pools."""

    def __init__(
        self,
        outputs: Mapping[str, Features],
        sample_rate: int,
        limits: Limits,
        *,
        rate_chosen: bool,
        sources: Sources | None = None,
        cache: RowCache | None = None,
        contents: Contents | None = None,
        tracks: Mapping[str, Track] | None = None,
        segment: Segment | None = None,
    ) -> None:
        """`contents` are the stores of `cache` that it reads and fills.

        Without `sources`, the rows that it is given must have been fetched.
        """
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
        self._resamplers: dict[int, _core.ClipResampler] = {}
        self._sources = sources
        self._cache = cache
        self._segment = segment
        if segment:
            self.recipe.cut_segments(*segment)
        for key, track in (tracks or {}).items():
            self._add_track(key, track)
        if cache and contents:
            if contents.audio:
                self.recipe.keep_audio_in(cache.stores[contents.audio])
            for key, settings in contents.outputs.items():
                store = cache.stores[settings]
                pad_value = outputs[key].pad_value if key in outputs else 0
                self.recipe.keep_output_in(
                    self._keys.index(key), store, settings["float16"], pad_value
                )

    def build(
        self,
        indices: list[int],
        rows: Rows,
        failures: dict[int, FastioError],
        skip: bool,
        places: Sequence[float] = (),
        clips: Waveforms | None = None,
    ) -> AudioResult:
        """Leaves out the positions in `failures`, and adds to them. Unless `skip`, raises one.

        `rows` are those of the sources' listing; their `sources` become what was fetched.
        `places` say where segments lie. `clips` stand in for the audio of the rows that are left.
        """
        job = _core.BatchJob(self.recipe, rows.offsets, rows.crop_seconds, rows.channels)
        job.resample_with([*self._resamplers.values()])
        seconds = dict.fromkeys(("open", "read", "decode", "resample"), 0.0)
        for position in failures:
            job.drop(position)
        if self._segment:
            job.place_segments(list(places))
        if clips:
            for number, position in enumerate(job.rows_without_source()):
                job.supply(position, clips.row(number))

        def fail(position: int, error: FastioError) -> None:
            if not skip:
                try:
                    raise error
                finally:
                    del error  # A cycle through its traceback would keep the workers alive.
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
        segments = range(len(rows.ids) if self._segment else 0)
        cuts = [Cut(*job.cut(position)) for position in segments if position not in failures]
        return AudioResult(
            dict(zip(self._keys, outputs, strict=True)), counts, seconds, hits, misses, cuts
        )

    def _add_track(self, key: str, track: Track) -> None:
        from fastio.features.prosody_kernels import native_track

        like = track.like
        table, settings = (each.tolist() for each in track.measure.kernel_inputs(like))
        self.recipe.add_track(
            front_end_of(like), like.pad_to_multiple, native_track, table, settings
        )
        self._keys.append(key)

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
        if missing and self._sources and not self._sources.are_plain_files:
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
        if is_decoded and (native := native_resampler(rate, self.sample_rate)):
            self._resamplers[rate] = native  # Later batches then need no Python for this rate.
        job.supply(position, resample(samples, rate, self.sample_rate))
        seconds["decode"] += decoded - start
        seconds["resample"] += time.perf_counter() - decoded
