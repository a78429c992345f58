"""The native stages that a dataset's audio goes through, and the transforms between them."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastio.augment.base import Waveforms, WaveformTransform
from fastio.augment.draws import Draws
from fastio.cache.catalogue import Catalogue
from fastio.cache.contents import Contents
from fastio.cache.row_cache import RowCache
from fastio.cache.sources import Sources
from fastio.corpus.table import Rows
from fastio.errors import FastioError
from fastio.features import Features
from fastio.loading.audio_stage import AudioResult, AudioStage
from fastio.loading.tracks import WAVEFORM_ONLY, Track, contents_with_tracks
from fastio.loading.variation import Variation


class Origin(NamedTuple):
    """Where the audio comes from."""

    sources: Sources
    cache: RowCache | None
    catalogue: Catalogue | None
    sample_rate: int


class AudioRoute:
    """Without waveform transforms, one stage does it all, segments included.

    With them, one stage reads and another computes the outputs. Only the first has the cache, and
    it keeps whole clips, so nothing random is ever stored.
    """

    def __init__(
        self,
        new_stage: Callable[..., AudioStage],
        origin: Origin,
        outputs: Mapping[str, Features],
        tracks: Mapping[str, Track],
        variation: Variation,
    ) -> None:
        self.sample_rate = origin.sample_rate
        self.keys = [*outputs, *tracks]
        self._new_stage, self._origin, self._variation = new_stage, origin, variation
        self._outputs, self._tracks = outputs, tracks

        chain, segment = variation.chain, variation.segment
        reading = {"sources": origin.sources, "cache": origin.cache, "contents": self._contents()}
        self._cutter = self._other_reader = None
        if not chain.changes_waveforms:
            self.reader = self._last = new_stage(outputs, tracks=tracks, segment=segment, **reading)
            return
        self.reader = new_stage(
            WAVEFORM_ONLY, segment=None if chain.on_clips else segment, **reading
        )
        if segment and chain.on_clips and chain.on_segments:
            self._cutter = new_stage(WAVEFORM_ONLY, segment=segment)
        self._last = new_stage(outputs, tracks=tracks, segment=segment)
        self._other_reader = new_stage(WAVEFORM_ONLY, rate_chosen=True)

    def require_lengths_of(self, outputs: Mapping[str, Features]) -> None:
        """Fails the clips that are too short or too long for outputs that are made elsewhere."""
        self._last.recipe.require_lengths_of(self._new_stage(outputs).recipe)

    def storing_stage(self) -> AudioStage:
        """One that makes only the outputs that are cached."""
        contents = self.reader.contents
        assert contents is not None
        stage = self._new_stage(
            {key: each for key, each in self._outputs.items() if key in contents.outputs},
            tracks=self._tracks,
            sources=self._origin.sources,
            cache=self._origin.cache,
            contents=contents,
        )
        stage.recipe.require_lengths_of(self.reader.recipe)
        return stage

    def release_buffers(self) -> None:
        for stage in filter(None, (self.reader, self._cutter, self._last, self._other_reader)):
            stage.recipe.trim()

    def build(
        self,
        indices: list[int],
        rows: Rows,
        failures: dict[int, FastioError],
        skip: bool,
        draws: Draws | None,
    ) -> AudioResult:
        """As `AudioStage.build`."""
        places = self._variation.segment_places(draws, len(indices))
        read = self.reader.build(indices, rows, failures, skip, places)
        if self.reader is self._last or not read.sample_counts:
            return read
        assert draws is not None
        chain, kept_draws = self._variation.chain, draws.without(failures)
        seconds = defaultdict(float, read.stage_seconds)

        def run(stage: AudioStage, clips: Waveforms) -> AudioResult:
            result = stage.build(indices, rows, failures, skip, places, clips)
            seconds["features"] += result.stage_seconds["features"]
            return result

        def transform(
            clips: Waveforms, steps: Sequence[tuple[int, WaveformTransform]]
        ) -> Waveforms:
            start = time.perf_counter()
            for number, step in steps:
                clips = step.apply(clips, kept_draws.branch(number), self._read_other)
            seconds["augment"] += time.perf_counter() - start
            return clips

        clips = transform(self._waveforms(read), chain.on_clips)
        cut = run(self._cutter, clips) if self._cutter else None
        result = run(
            self._last, transform(self._waveforms(cut) if cut else clips, chain.on_segments)
        )
        return read._replace(
            outputs=result.outputs,
            sample_counts=result.sample_counts,
            stage_seconds=dict(seconds),
            cuts=read.cuts or (cut or result).cuts,  # Later stages find the segments cut.
        )

    def _contents(self) -> Contents | None:
        _, cache, catalogue, rate = self._origin
        if cache is None:
            return None
        if not self._variation.keeps_clips:
            return cache.contents(WAVEFORM_ONLY, rate)
        return contents_with_tracks(cache, catalogue, self._outputs, self._tracks, rate)

    def _read_other(self, rows: Rows) -> Waveforms:
        assert self._other_reader is not None
        return self._waveforms(self._other_reader.build([], rows, {}, skip=False))

    def _waveforms(self, result: AudioResult) -> Waveforms:
        """Without the zeros that fill up a short segment."""
        lengths = [cut.samples for cut in result.cuts] or result.sample_counts
        samples = result.outputs["audio"].values
        return Waveforms(samples, np.array(lengths, np.int64), self.sample_rate)
