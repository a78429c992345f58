"""Silence trimming. It is done once, to the corpus, so filters, plans and caches all see it."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fastio._core import loud_span
from fastio._util.progress import progress_bar
from fastio._util.system import usable_cores
from fastio._util.threads import ordered_map
from fastio.audio.decode import decode
from fastio.audio.part import Part
from fastio.augment.base import check_count, check_number
from fastio.augment.levels import MAX_DB
from fastio.corpus import Corpus
from fastio.corpus.table.clip_lists import with_clips
from fastio.corpus.table.strings import Strings
from fastio.errors import AudioError, SettingError
from fastio.limits import Limits
from fastio.storage import mounts
from fastio.storage.fetched import Source, location, name_of, versions_of_sources
from fastio.storage.memo import Memo, row_keys
from fastio.storage.sources import Sources, failure, fetch_one
from fastio.storage.versions import version_of

_TASK_ROWS = 8
_STEP_ROWS = 1 << 18
_SPAN = [("start", "<f8"), ("seconds", "<f8"), ("is_cut", "?")]


@dataclass(frozen=True, kw_only=True)
class TrimSilence:
    """Cuts off the ends that are over `top_db` below the loudest frame, as `librosa.effects.trim`.

    The dataset measures every clip when it is made, and remembers the result for later runs.
    """

    top_db: float = 60.0
    frame_length: int = 2048
    hop_length: int = 512

    def __post_init__(self) -> None:
        check_number("top_db", self.top_db, 1, MAX_DB)
        check_count("hop_length", self.hop_length, 1)
        check_count("frame_length", self.frame_length, self.hop_length)

    @property
    def is_fixed(self) -> bool:
        return True


def trimmed(
    corpus: Corpus, trim: TrimSilence, sample_rate: int | None, limits: Limits
) -> tuple[Corpus, dict[Part, str]]:
    """The corpus with narrower rows, and the cause for each part that could not be read.

    Those rows must stay bad even if they can be read later, since they would come untrimmed.
    """
    if corpus.table.clip_lists is not None:
        clips, unreadable = trimmed(corpus.clips, trim, sample_rate, limits)
        return corpus.with_table(with_clips(corpus.table, clips.table)), unreadable
    if corpus.table.parts is not None:
        raise SettingError(
            "TrimSilence needs rows that are plain spans of one file, not joined or transformed "
            "ones; trim first: SpeechDataset(corpus, augment=TrimSilence()).corpus.joined(...)"
        )
    spans, unreadable = _spans(corpus, trim, sample_rate, limits)
    table = corpus.table
    offsets, durations = table.column("offset"), table.column("duration")
    offsets = np.where(spans["is_cut"], np.nan_to_num(offsets) + spans["start"], offsets)
    # A duration that goes with an offset says what to read, and stays unless the row is cut.
    is_measured = spans["is_cut"] | (np.isnan(offsets) & ~np.isnan(spans["seconds"]))
    numbers = {"offset": offsets, "duration": np.where(is_measured, spans["seconds"], durations)}
    table = replace(table, ids=Strings.of(corpus.ids), numbers={**table.numbers, **numbers})
    return corpus.with_table(table, None), unreadable


def _spans(
    corpus: Corpus, trim: TrimSilence, sample_rate: int | None, limits: Limits
) -> tuple[NDArray[np.void], dict[Part, str]]:
    folders = sorted({root.folder for root in corpus.table.roots})
    memo = Memo.of("trims-v2", repr((trim, sample_rate, folders)))
    measure = partial(_measure, trim=trim, sample_rate=sample_rate, limits=limits)
    sources = Sources(0, limits=limits)
    unreadable: dict[Part, str] = {}

    def parts_of(rows: Sequence[int]) -> list[Part]:
        return [part for [part] in corpus.table.pick_parts(rows)]

    def fill(rows: list[int]) -> int:
        listed = parts_of(rows)
        for row, part, fetched in zip(rows, listed, sources.fetch(listed), strict=True):
            try:
                spans[row] = mounts.patiently(fetched.source.path, partial(measure, fetched))
                is_known[row] = True
            except AudioError as error:
                spans[row], unreadable[part] = (0, math.nan, False), str(error)
        return len(rows)

    every = range(len(corpus))
    keys = np.empty((len(corpus), 2), np.uint64)
    for first in every[::_STEP_ROWS]:
        keys[first : first + _STEP_ROWS] = _keys(parts_of(every[first : first + _STEP_ROWS]))
    with memo.rows(keys, _SPAN) as (found, is_known):
        spans, new = found[[name for name, _ in _SPAN]], np.flatnonzero(~is_known)
        tasks = (
            new[first : first + _TASK_ROWS].tolist() for first in range(0, len(new), _TASK_ROWS)
        )
        with progress_bar("Finding silence", len(new)) as advance:
            for count in ordered_map(fill, tasks, 2 * usable_cores(), "trim"):
                advance(count)
    return spans, unreadable


def _measure(
    part: Part, trim: TrimSilence, sample_rate: int | None, limits: Limits
) -> tuple[float, float, bool]:
    if error := failure(part.source):
        raise error
    samples, rate = decode(
        part.source,
        sample_rate=sample_rate,
        offset=part.offset_seconds,
        duration=None if part.crop_seconds < 0 else part.crop_seconds,
        channel=part.channel,
        limits=limits,
    )
    first, end = loud_span(samples, trim.frame_length, trim.hop_length, float(trim.top_db))
    if first == end:  # Only the frame that is centred on the very end is loud.
        first = max(end - trim.hop_length, 0)
    return first / rate, (end - first) / rate, end - first < len(samples)


def _keys(parts: list[Part]) -> NDArray[np.uint64]:
    sources = [part.source for part in parts]
    names = (f"{name_of(part.source)}\0{part[1:4]!r}" for part in parts)
    versions = (
        version or _version_of_produced(source)
        for source, version in zip(sources, versions_of_sources(sources), strict=True)
    )
    return row_keys(zip(names, versions, strict=True))


def _version_of_produced(source: Source) -> str | None:
    """Audio that no file holds, such as a command's output, is known only by its bytes."""
    if location(source) is None:
        with suppress(AudioError):
            path, _, _, data = fetch_one(source)
            return version_of(path) if data is None else hashlib.sha256(data).hexdigest()
    return None
