"""Silence trimming. It is done once, to the corpus, so filters, plans and caches all see it."""

import hashlib
import math
import os
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fastio._util.progress import progress_bar
from fastio._util.system import usable_cores
from fastio._util.threads import ordered_map
from fastio.audio.decode import decode
from fastio.audio.part import Part
from fastio.augment.base import check_count, check_number
from fastio.augment.levels import MAX_DB
from fastio.corpus import Corpus
from fastio.corpus.table.strings import Strings
from fastio.errors import AudioError, SettingError
from fastio.limits import Limits
from fastio.storage import user_cache
from fastio.storage.sources import Sources, failure

_TASK_ROWS = 8
_SPAN = np.dtype([("key", "<u8"), ("start", "<f8"), ("seconds", "<f8"), ("is_cut", "?")])
"""Version 1 of the cache file is an array of these, sorted by key. Key 0 is never stored."""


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
    path = user_cache.cache_path("trims-v1", repr((trim, sample_rate, folders)))
    known = np.frombuffer(user_cache.read_checked(path) or b"", _SPAN)
    known_keys = known["key"].copy()
    measure = partial(_measure, trim=trim, sample_rate=sample_rate, limits=limits)
    found, sources = np.zeros(len(corpus), _SPAN), Sources(0, limits=limits)
    unreadable: dict[Part, str] = {}

    def fill(first: int) -> int:
        rows = corpus.rows(range(len(corpus))[first : first + _TASK_ROWS])
        listed = [part for [part] in rows.parts]
        for row, part in enumerate(sources.fetch(listed), first):
            key = _key(part)
            place = known_keys.searchsorted(np.uint64(key))
            is_known = place < len(known) and known_keys.item(place) == key
            try:
                found[row] = known[place] if is_known else measure(key, part)
            except AudioError as error:
                found[row], unreadable[listed[row - first]] = (0, 0, math.nan, False), str(error)
        return len(rows.ids)

    firsts = range(0, len(corpus), _TASK_ROWS)
    try:
        with progress_bar("Finding silence", len(corpus)) as advance:
            for count in ordered_map(fill, firsts, 2 * usable_cores(), "trim"):
                advance(count)
    finally:
        spans = np.concatenate([known, found[found["key"] != 0]])
        _, kept = np.unique(spans["key"], return_index=True)
        if len(kept) > len(known):
            user_cache.write_checked(path, spans[kept].tobytes())
    return found, unreadable


def _measure(
    key: int, part: Part, trim: TrimSilence, sample_rate: int | None, limits: Limits
) -> tuple[int, float, float, bool]:
    from fastio.augment.waveform_kernels import loud_span

    if cause := failure(part.source):
        raise AudioError(cause)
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
    return key, first / rate, (end - first) / rate, end - first < len(samples)


def _key(part: Part) -> int:
    """Changes when the row's audio does. 0 for a file that is missing."""
    source = part.source
    span = (*source[1:3], part.offset_seconds, part.crop_seconds)
    digest = hashlib.blake2b(repr((span, part.channel)).encode(), digest_size=8)
    try:
        digest.update(
            os.fsencode(user_cache.stamp(source.path)) if source.data is None else source.data
        )
    except OSError:
        return 0
    return int.from_bytes(digest.digest(), "little")
