"""Runs a `RowTokenizer` over a dataset's rows at the start, on all cores and through the cache."""

import json
import time
from collections.abc import Generator
from concurrent.futures import BrokenExecutor
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fastio import _core
from fastio._util.forks import forked_map
from fastio._util.progress import progress_bar
from fastio._util.system import usable_cores, user_cache_folder
from fastio.corpus.table.tracks import Interval
from fastio.dataset.clip_source import ClipSource
from fastio.dataset.frame_counts import longest_lens
from fastio.dataset.groups import Groups
from fastio.dataset.lazy_row import Unloaded, as_given
from fastio.dataset.row_tokens import RowTokens, blame, call
from fastio.dataset.row_values import RowValues, of_reference, visible_tracks
from fastio.dataset.tokens import Rows
from fastio.errors import CorpusError, SettingError, TextError
from fastio.pipeline import Outputs
from fastio.pipeline.batch import IGNORED_LABEL
from fastio.pipeline.outputs import REFERENCE
from fastio.storage import user_cache
from fastio.text.cache import Found, Keys, TokenCache, hash_keys
from fastio.text.foreign import TextArrays
from fastio.text.row_records import VERSION, WORD, Layout, WrongArraysError
from fastio.text.row_tokenizer import Row, RowTokenizer
from fastio.text.tokens import offsets_of

_SECONDS_BEFORE_FORKING = 0.5
"""A small corpus needs no processes, and those of a large one share what the function loads."""
_MAX_TASK_ROWS = 1024
_SECONDS_BETWEEN_WRITES = 30.0
_READS_LENS = hash_keys([b"reads lens"])
"""The cache has this once the function has been seen to read a `KEY_lens`."""

Result = bytes | str
"""A record, or why there is none."""


class _LensNeeded(BaseException):
    """The function has read a `KEY_lens` that is not known yet."""


def tokenize_rows(tokenizer: RowTokenizer, source: ClipSource, *, skips: bool) -> RowTokens:
    """Where lengths change by epoch, only those of each row's longest draw are kept."""
    if isinstance(tokenizer, TextArrays):  # No file need be opened, and no draw changes them.
        corpus = source.corpus.with_table(replace(source.corpus.table, extras={}))
        declared = Outputs(source.declared.rates, lists_clips=source.declared.lists_clips)
        source = ClipSource(corpus, declared, source.sources, source.limits)
    # A G2P reads only the text, and so needs no clip opened.
    job = _Job(tokenizer, source, skips, counts_frames=not source.declared.audio_keys)
    if not (job.cache and job.cache.find(_READS_LENS)):
        with suppress(_LensNeeded):
            return _tokenized(job, tokenizer, source)
        if job.cache:
            job.cache.store(_READS_LENS, [b""])
    return _tokenized(job.counting_frames, tokenizer, source)


def _tokenized(job: "_Job", tokenizer: RowTokenizer, source: ClipSource) -> RowTokens:
    rows, references, others = np.arange(len(source.corpus)), source.reference_rows, None
    if isinstance(references, Groups):
        seconds = next(iter(job.own.clip_lens.values()), np.zeros(len(rows)))
        references, others = references.longest_picks(job.token_counts, seconds)
    words, starts, stops, errors = job.records(rows, rows if references is None else references)
    longest = with_other_half = _first_sizes(words, starts, stops).clip(0)
    if others is not None and len(split := np.flatnonzero(others != references)):
        with_other_half = longest.copy()
        with_other_half[split] = job.token_counts(split, others[split]).clip(0)
    source.release_buffers()
    if job.layout is None:
        if not errors:  # No clip can be read, and loading one tells why.
            failures = source.pipeline.run(source.clips([0], [0])).failures
            source.report_failures(1, failures, is_substitute=False)
        raise TextError(f"no row can be tokenized; {next(iter(errors.values()), 'all are bad')}")
    names = [array.name for array in job.layout.arrays]
    for name in tokenizer.pad_values.keys() - set(names):
        raise SettingError(f"pad_values names {name!r}, but the function returns only {names}")
    pads = [tokenizer.pad_values.get(name, IGNORED_LABEL * (name == "labels")) for name in names]
    return RowTokens(
        ids=words,
        starts=starts,
        stops=stops,
        pad_id=pads[0],
        errors=errors,
        identity=None,
        layout=job.layout,
        pad_values=tuple(pads),
        longest=longest,
        longest_with_other_half=with_other_half,
        outputs=source.outputs
        if job.varies or job.own.clip_lens
        else Outputs(source.declared.rates),
        lens_checksums=job.own.lens_checksums(),
        function=tokenizer.function if job.varies else None,
    )


class _Job:
    """Without `counts_frames`, it raises _LensNeeded once the function reads a `KEY_lens`."""

    def __init__(
        self, tokenizer: RowTokenizer, source: ClipSource, skips: bool, *, counts_frames: bool
    ) -> None:
        self._tokenizer, self._key = tokenizer, tokenizer.key
        self._source, self._skips = source, skips
        outputs, references = source.declared, source.references
        tracks = visible_tracks(source)
        is_cut = outputs.segment and (outputs.extra_hops or tracks)
        # A key says that the same values give the same result.
        sees_speed = outputs.chain.changes_speed and (counts_frames or tracks or not self._key)
        self.varies = bool(sees_speed or references or is_cut)
        self.layout: Layout | None = None
        self._is_calling = self._needs_lens = False
        self._unknown_lens = [
            f"{prefix}{key}_lens"
            for prefix, each in (("", source), (REFERENCE, references))
            if each and not counts_frames
            for key in sorted(each.declared.audio_keys)
        ]
        self.own = RowValues(source.corpus, longest_lens(source) if counts_frames else {}, tracks)
        self._references = references and RowValues(
            references.corpus,
            longest_lens(references) if counts_frames else {},
            references.corpus.tracks,
            references.declared.has_text,
        )
        self.cache = None
        if self._key:
            names = [each and each.names for each in (self.own, self._references)]
            cut = (outputs.extra_hops, outputs.extras, outputs.segment) if is_cut else None
            draws = self.varies and [outputs.chain.longest_stretch, cut]
            settings = json.dumps(["rows", VERSION, self._key, names, draws, *self._unknown_lens])
            self.cache = TokenCache(user_cache_folder() / "tokens", settings)

    @cached_property
    def counting_frames(self) -> "_Job":
        return _Job(self._tokenizer, self._source, self._skips, counts_frames=True)

    def token_counts(self, rows: Rows, references: Rows) -> Rows:
        return _first_sizes(*self.records(rows, references)[:3])

    def records(self, rows: Rows, references: Rows) -> tuple[Any, Rows, Rows, dict[int, str]]:
        """The words, starts, stops and errors of these rows with their references.

        A bad clip has neither a record nor an error, and reports itself when it is loaded.
        """
        is_missing, keys = self.own.is_readable[rows], None
        if self._references:
            is_missing &= self._references.is_readable[references]
        found, errors = list[Found](), dict[int, str]()
        if self.cache:
            keys = self.own.digests[rows]
            if self._references:
                both = np.stack([keys, self._references.digests[references]], axis=1)
                keys = hash_keys(both.view(f"V{2 * keys.itemsize}").ravel().tolist())
            found += self._read(self.cache, keys, is_missing)
        if is_missing.any():
            with self.cache.locked() if self.cache else nullcontext():
                if self.cache and keys is not None:  # Another rank may have had the lock.
                    found += self._read(self.cache, keys, is_missing)
                places = np.flatnonzero(is_missing)
                pairs = np.stack([rows[places], references[places]], axis=1)
                found += self._compute(places, pairs, keys, errors)
        return *_joined(found, len(rows)), errors

    def _read(self, cache: TokenCache, keys: Keys, is_missing: Any) -> list[Found]:
        wanted = np.flatnonzero(is_missing)
        found = [each._replace(places=wanted[each.places]) for each in cache.find(keys[wanted])]
        for places, content, starts, _ in found:
            is_missing[places] = False
            marks = _core.gather_spans(content, starts, starts + WORD.itemsize)[0]
            for mark in np.unique(np.frombuffer(marks, WORD)):
                [(_, listed, [start], [end])] = cache.find(_layout_key(mark.tobytes()))
                layout = Layout.from_json(bytes(listed[start:end]))
                self.layout = self.layout or layout
                if layout != self.layout:
                    raise SettingError(
                        f"rows that are cached under key={self._key!r} hold {self.layout}, and "
                        f"others {layout}; the function has changed, so change key"
                    )
        return found

    def _compute(
        self, places: Rows, pairs: Rows, keys: Keys | None, errors: dict[int, str]
    ) -> list[Found]:
        """Adds to `errors`. Finished work is stored as it goes, also after Ctrl-C."""
        found, records, stored_at = [], dict[int, bytes](), time.monotonic()
        with (
            progress_bar("Tokenizing", len(places)) as advance,
            closing(self._results(pairs)) as results,
        ):
            try:
                for place, result in zip(places.tolist(), results, strict=True):
                    if isinstance(result, bytes):
                        records[place] = result
                    elif self._skips:
                        errors[place] = result
                    else:
                        raise TextError(result)
                    advance(1)
                    if time.monotonic() - stored_at > _SECONDS_BETWEEN_WRITES:
                        found.append(self._stored(records, keys))
                        records, stored_at = {}, time.monotonic()
            except BrokenExecutor:
                raise TextError(
                    "a process died while it ran the tokenizer, perhaps for lack of memory or "
                    "because the function cannot run after a fork. Without key=, nothing is forked"
                ) from None
            finally:
                found.append(self._stored(records, keys))
        return found

    def _stored(self, records: dict[int, bytes], keys: Keys | None) -> Found:
        places, values = np.array([*records], np.int64), [*records.values()]
        if self.cache and keys is not None and self.layout and values:
            all_keys = np.concatenate([keys[places], _layout_key(self.layout.mark)])
            self.cache.store(all_keys, [*values, self.layout.to_json()])
            user_cache.sweep_now_and_then()
        bounds = offsets_of(list(map(len, values)))
        return Found(places, bytearray().join(values), bounds[:-1], bounds[1:])

    def _results(self, pairs: Rows) -> Generator[Result, None, None]:
        done, forks_at = 0, time.monotonic() + _SECONDS_BEFORE_FORKING
        while done < len(pairs) and not (self._key and self.layout and time.monotonic() > forks_at):
            yield self._result(*pairs[done].tolist())
            done += 1
        cores = usable_cores()
        size = min((len(pairs) - done) // (16 * cores) + 1, _MAX_TASK_ROWS)
        tasks = [pairs[start : start + size] for start in range(done, len(pairs), size)]
        with closing(forked_map(self._task, tasks, cores)) as of_tasks:
            for results in of_tasks:
                yield from results

    def _task(self, pairs: Rows) -> list[Result]:
        return [self._result(row, reference) for row, reference in pairs.tolist()]

    def _result(self, row: int, reference: int) -> Result:
        try:
            arrays = self._call(row, reference)
            self.layout = self.layout or Layout.of(arrays)
            return self.layout.record(arrays, only_sizes=self.varies)
        except (WrongArraysError, CorpusError) as error:
            return blame(self._source, row, reference, error)

    def _call(self, row: int, reference: int) -> dict[str, Any]:
        values = self._values(row, reference)
        values |= {key: Unloaded(self._lens, key, row, reference) for key in self._unknown_lens}
        self._is_calling = True
        try:
            return call(self._tokenizer.function, values)
        finally:
            self._is_calling = False
            if self._needs_lens:  # The function may have caught even that.
                raise _LensNeeded

    def _lens(self, key: str, row: int, reference: int) -> Any:
        if self._is_calling:
            self._needs_lens = True
            raise _LensNeeded
        return self.counting_frames._values(row, reference)[key]  # The program has kept the row.

    def _values(self, row: int, reference: int) -> Row:
        values = self._at_their_longest(self.own[row])
        return values | of_reference(self._references[reference]) if self._references else values

    def _at_their_longest(self, values: Row) -> Row:
        """With as many frames as a segment has, and times at the slowest speed."""
        outputs = self._source.declared
        for track in self.own.tracks if (stretch := outputs.chain.longest_stretch) != 1 else ():
            spans = values[track]
            values[track] = [Interval(a * stretch, b * stretch, label) for a, b, label in spans]
        for name, hop in outputs.extra_hops.items():
            cell = as_given(values).get(name)
            if outputs.segment and isinstance(cell, np.ndarray) and cell.size:
                frames = range(outputs.segment.samples // hop)
                values[name] = cell.take(frames, outputs.extras[name], mode="wrap")
        return values


def _layout_key(mark: bytes) -> Keys:
    return hash_keys([b"layout" + mark])


def _joined(found: list[Found], count: int) -> tuple[Any, Rows, Rows]:
    """The words of the records at so many places, and their starts and stops.

    It empties `found` as it goes, so that no record is in memory twice for long.
    """
    (starts, ends), content = np.zeros((2, count), np.int64), bytearray()
    while found:
        each = found.pop()
        starts[each.places], ends[each.places] = (
            len(content) + each.starts,
            len(content) + each.ends,
        )
        if content:
            content += each.content
        else:
            content = each.content
    return np.frombuffer(content, np.int32), starts // WORD.itemsize, ends // WORD.itemsize


def _first_sizes(words: Any, starts: Rows, stops: Rows) -> Rows:
    """-1 where there is no record."""
    sizes, has_record = np.full(len(starts), -1), stops > starts
    sizes[has_record] = words[starts[has_record] + 1]
    return sizes
