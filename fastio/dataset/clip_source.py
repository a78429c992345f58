"""`ClipSource`."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from fastio._core import random_bits
from fastio.audio.part import Part
from fastio.corpus import Corpus
from fastio.corpus.store import opening
from fastio.corpus.table import placement
from fastio.corpus.table.clip_lists import clip_counts, clip_numbers, reduce_by_row
from fastio.corpus.table.table import Parts, Table
from fastio.dataset.arguments import first_clips_rate
from fastio.dataset.groups import Groups, Numbers
from fastio.dataset.references import crop_keys
from fastio.dataset.row_cache import RowCache
from fastio.dataset.skipping import SkipLog
from fastio.dataset.timed import row_pieces
from fastio.dataset.tokens import Rows, Tokens
from fastio.errors import AudioError, CorpusError, FastioError, TextError
from fastio.limits import Limits
from fastio.pipeline import Clips, Outputs, Pipeline, Recipe
from fastio.pipeline.outputs import UNKNOWN_RATE
from fastio.storage.sources import Sources

_SAMPLED_ROWS = 8
_MEASURED_CLIPS = 1024
_SECONDS_WITHOUT_CLIPS = 10.0
_CLIP_STREAM = -6
_UNUSED_RATE = 16_000
"""That of a dataset that loads no audio."""


def _clip_keys(random_keys: list[int], counts: list[int]) -> list[int]:
    """A row's first clip draws as an ordinary row would."""
    return [
        random_bits(random_bits(key, _CLIP_STREAM), place) if place else key
        for key, count in zip(random_keys, counts, strict=True)
        for place in range(count)
    ]


def open_sources(corpus: Corpus, read_ahead: int | None, limits: Limits) -> Sources:
    clips = corpus.clips
    rows = clips.table.pick_parts(range(0, len(clips), -(-len(clips) // _SAMPLED_ROWS) or 1))
    return Sources(read_ahead, [parts[0].source for parts in rows], limits)


@dataclass(eq=False)
class ClipSource:
    """The inside of a `SpeechDataset`: it turns row numbers into `Clips`.

    Thread-safe and fork-safe.
    """

    corpus: Corpus
    declared: Outputs
    """As the arguments give them, so that knowing them opens no file. See `outputs`."""
    sources: Sources
    limits: Limits
    cache: RowCache | None = None
    tokens: Tokens | None = None
    skip_log: SkipLog | None = None
    """Without one, a bad row is an error."""
    references: "ClipSource | None" = None
    reference_rows: Groups | Numbers | None = None
    """The groups that references are drawn from, or each row's own among `references`."""
    unreadable: Mapping[Part, str] = field(default_factory=dict)
    """The cause for each part that `TrimSilence` could not measure."""
    _recipe: Recipe | None = field(default=None, init=False)
    _pipeline: Pipeline | None = field(default=None, init=False)

    @property
    def recipe(self) -> Recipe:
        # Without a lock, which a fork could inherit held; a race only builds a spare one.
        if self._recipe is None:
            outputs = self.declared
            if outputs.rates == (UNKNOWN_RATE,):
                clips = self.corpus.clips
                is_needed = len(clips) and outputs.loads_audio
                rate = first_clips_rate(clips, self.limits) if is_needed else _UNUSED_RATE
                outputs = outputs.at_rate(rate)
            cache = self.cache.serving(outputs) if self.cache else None
            self._recipe = Recipe(outputs, self.sources, cache, self.limits)
        return self._recipe

    @property
    def outputs(self) -> Outputs:
        """With the first clip's rate, if no other was chosen."""
        return self.recipe.outputs

    @property
    def pipeline(self) -> Pipeline:
        self._pipeline = self._pipeline or Pipeline(self.outputs)
        return self._pipeline

    @property
    def draws_references(self) -> bool:
        return isinstance(self.reference_rows, Groups)

    def prepare(self) -> None:
        """Does now what workers that are forked later should share, or a wrong setting fails."""
        for source in filter(None, (self, self.references)):
            if source.cache or source.declared.tracks:
                _ = source.recipe

    def padded_seconds(self, rows: Rows | None = None) -> NDArray[np.float64]:
        """The most that each row, or each of `rows`, takes up in a batch, without its reference.

        A row that lists no clip counts as one, so that a budget on seconds bounds those too.
        """
        if self._lists is None or not self.declared.loads_audio:
            return self._padded_seconds(self.corpus, rows)
        return self.longest_clip_seconds(rows) * np.maximum(self.clip_counts(rows), 1)

    def longest_clip_seconds(self, rows: Rows | None = None) -> NDArray[np.float64]:
        """The most that the longest clip of each row, or of each of `rows`, takes up in a batch."""
        if (lists := self._lists) is None:
            return self._padded_seconds(self.corpus, rows)
        numbers, counts = (
            None if rows is None else clip_numbers(lists, rows),
            self.clip_counts(rows),
        )
        longest = reduce_by_row(
            np.maximum, self._padded_seconds(self.corpus.clips, numbers), counts
        )
        return np.where(counts > 0, longest, self.declared.fixed_seconds or self.typical_seconds)

    @cached_property
    def typical_seconds(self) -> float:
        """Of a clip. A row without any counts as that, where a plan goes by seconds."""
        clips = self.corpus.clips
        seconds = clips.durations_of(np.arange(0, len(clips), 1 + len(clips) // _MEASURED_CLIPS))
        known = seconds[seconds > 0]
        # Coarse, so that repairing one file seldom changes a saved plan.
        return (
            2 ** float(np.log2(np.median(known)).round()) if len(known) else _SECONDS_WITHOUT_CLIPS
        )

    def clip_counts(self, rows: Rows | None = None) -> Rows:
        """How many clips each row, or each of `rows`, has."""
        if (lists := self._lists) is None:
            return np.ones(len(self.corpus if rows is None else rows), np.int64)
        return clip_counts(lists, rows)

    def _padded_seconds(self, corpus: Corpus, rows: Rows | None) -> NDArray[np.float64]:
        outputs, count = self.declared, len(corpus if rows is None else rows)
        if outputs.fixed_seconds:
            return np.full(count, outputs.fixed_seconds)
        longest = outputs.segment.samples / self.outputs.rates[0] if outputs.segment else np.inf
        if outputs.segment and outputs.segment.is_filled:
            return np.full(count, longest)
        durations = corpus.durations if rows is None else corpus.durations_of(rows)
        if outputs.segment or outputs.chain.longest_stretch != 1:
            durations = np.minimum(durations * outputs.chain.longest_stretch, longest)
        if chunk := outputs.chunk_seconds:
            durations = np.ceil(durations / chunk) * chunk
        # Unreadable rows go among typical ones, where each takes one row from a batch.
        is_known = np.isfinite(durations)
        if is_known.all():
            return durations
        return np.where(
            is_known, durations, np.median(durations[is_known]) if is_known.any() else 1
        )

    def of_clips(self) -> "ClipSource":
        """Where rows list their clips, a twin that has just the audio of each clip as a row."""
        if self._lists is None:
            return self
        declared = replace(self.declared, tokens=None, labels=(), extras={}, lists_clips=False)
        return replace(self, corpus=self.corpus.clips, declared=declared, tokens=None)

    def without_features(self) -> "ClipSource":
        """A twin for a back end that computes the features itself."""
        return replace(self, declared=self.outputs.without_features())

    def clips(
        self,
        rows: list[int],
        random_keys: list[int],
        groups: Groups | None = None,
        redraws: Sequence[int] = (),
    ) -> Clips:
        """`groups` stand in for those that references are drawn from. See `Groups.pick`."""
        listed, count = self._table.rows(rows), len(rows)
        errors: list[FastioError | None] = [None] * count
        extras: list[dict[str, Any] | None] = [None] * count
        has_cells = self.declared.extras or self.declared.timed
        if has_cells or self.unreadable or (self.tokens and self.tokens.errors):
            for position, row in enumerate(rows):
                try:
                    if self.unreadable and (
                        cause := self.unreadable.get(listed.parts[position][0])
                    ):
                        raise AudioError(cause)
                    if self.tokens and row in self.tokens.errors:
                        raise TextError(self.tokens.errors[row])
                    extras[position] = self.read_extras(row)
                except (AudioError, CorpusError, TextError) as error:
                    errors[position] = copy.copy(error)  # Without its traceback, and so this frame.
        lists = self._lists
        clips = Clips(
            [self.recipe] * count,
            listed.parts,
            self.cache.keys_of(rows) if self.cache and lists is None else [None] * count,
            random_keys,
            errors,
            rows,
            listed.ids,
            listed.texts,
            listed.speaker_numbers or [-1] * count,
            listed.language_numbers or [-1] * count,
            [*self.tokens.of_rows(rows)] if self.tokens else [None] * count,
            extras,
            self._reference_clips(rows, random_keys, groups, redraws) if self.references else None,
        )
        return clips if lists is None else self._with_listed(clips, lists)

    def _with_listed(self, clips: Clips, lists: Parts) -> Clips:
        spans = list(map(lists.of_row, clips.rows))
        numbers = [number for span in spans for number in span]
        counts, count = list(map(len, spans)), len(numbers)
        parts = lists.clips.pick_parts(numbers)
        causes = [self.unreadable.get(each[0]) for each in parts] if self.unreadable else None
        listed = Clips(
            [self.recipe] * count,
            parts,
            self.cache.keys_of(numbers) if self.cache else [None] * count,
            _clip_keys(clips.random_keys, counts),
            [AudioError(cause) if cause else None for cause in causes or [None] * count],
            numbers,
            [""] * count,
            [""] * count,
            [-1] * count,
            [-1] * count,
            [None] * count,
            [None] * count,
        )
        return clips._replace(listed=listed, clip_counts=counts)

    def read_extras(self, row: int) -> dict[str, Any]:
        """The row's extra values and timed labels. Raises a CorpusError if it lacks one."""
        values = {name: self.corpus.extra_values(name, [row])[0] for name in self.declared.extras}
        for name, value in values.items():
            if value is None:
                where = self.corpus[row].path or self.corpus[row].id
                raise CorpusError(f"{where}: its row has no value for {name!r}")
        if timed := self.declared.timed:
            values |= row_pieces(self._table, timed, row)
        return values

    def has_label_files(self, rows: list[int]) -> bool:
        """Whether an extra value of these rows is in a file, which the program may rewrite."""
        return any(self.corpus.names_array_files(name, rows) for name in self.declared.extras)

    def report_failures(
        self, loads: int, failures: Mapping[int, FastioError], is_substitute: bool
    ) -> None:
        """Logs the bad ones among so many rows, or raises the first. `failures` are by row."""
        if self.skip_log:
            return self.skip_log.record(loads, failures, is_substitute)
        for error in failures.values():
            raise copy.copy(error)  # The original would be in a cycle that keeps the workers alive.

    def prefetch_files(self, rows: list[int]) -> None:
        """Starts fetching those of the rows that are far away and not cached."""
        self.sources.prefetch_files(self._uncached_parts(rows))

    def expect_windows(self, windows: Sequence[tuple[Hashable, Callable[[], Rows]]]) -> None:
        """Has shards fetched in blocks: for a batch's windows, or else for a small corpus."""
        for number, (key, rows) in enumerate(windows):
            parts = partial(self._parts_to_fetch, rows)
            if number:
                self.sources.expect_next(key, parts)
            else:
                self.sources.expect(key, parts, start=True)
        # Each worker process would fetch all of it.
        if not windows and self._fits_a_window and get_worker_info() is None:
            everything = partial(self._parts_to_fetch, partial(np.arange, len(self.corpus)))
            self.sources.expect("all", everything, start=False)

    @cached_property
    def _lists(self) -> Parts | None:
        return self.corpus.table.clip_lists

    @cached_property
    def _table(self) -> Table:
        """With each row's own part, even if it lists its clips."""
        table = self.corpus.table
        return table if table.clip_lists is None else replace(table, clip_lists=None)

    @cached_property
    def fetches_blocks(self) -> bool:
        return placement.fetches_blocks(self.corpus.clips.table)

    @cached_property
    def _fits_a_window(self) -> bool:
        if len(self.corpus) > opening.MIN_ROWS:
            return False
        places = placement.places_of(self.corpus.table, np.arange(len(self.corpus)))
        return int(places.size_bytes[places.is_fetched].sum()) <= self.limits.max_window_bytes

    def _parts_to_fetch(self, rows: Callable[[], Rows]) -> list[Part]:
        return self._uncached_parts(rows().tolist())

    def _uncached_parts(self, rows: list[int]) -> list[Part]:
        if not self.declared.loads_audio:
            return []
        if (lists := self._lists) is not None:
            rows = [number for row in rows for number in lists.of_row(row)]
        if rows and self.cache and (served := self.recipe.cache):
            if served.is_only_source:
                return []
            if not self.cache.has_rows(served.settings, rows).all():
                self.cache.stores.refresh()  # Another rank may have stored them.
            is_cached = self.cache.has_rows(served.settings, rows).tolist()
            rows = [row for row, cached in zip(rows, is_cached, strict=True) if not cached]
        return [part for parts in self.corpus.clips.table.pick_parts(rows) for part in parts]

    def release_buffers(self) -> None:
        """Frees spare memory, stops reading ahead, and flushes the cache to its disk."""
        if self._pipeline:
            self._pipeline.release_buffers()
        for source in filter(None, (self, self.references)):
            source.sources.close()
            if source.cache:
                source.cache.stores.finish_writing()

    def _reference_clips(
        self,
        rows: Sequence[int],
        random_keys: list[int],
        groups: Groups | None,
        redraws: Sequence[int],
    ) -> Clips:
        chosen = groups or self.reference_rows
        assert self.references is not None and chosen is not None
        if isinstance(chosen, np.ndarray):
            files = self.references.clips(list(map(chosen.item, rows)), crop_keys(random_keys))
            return files._replace(rows=[-1] * len(rows))
        picks = list(map(chosen.pick, rows, random_keys, redraws or repeat(0)))
        return self.references.clips(picks, crop_keys(random_keys))
