"""Reads one manifest of a NeMo config, with the rows and spans that NeMo would load."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from fastio.audio.probe import probe
from fastio.corpus import Corpus
from fastio.errors import AudioError, CorpusError, MissingDependencyError, SettingError
from fastio.integrations._options import Options
from fastio.integrations.nemo.sections import Section

_logger = logging.getLogger("fastio")

_RANGE = re.compile(r"(?:[{(\[<]|_OP_)(\d{1,7})\.\.(\d{1,7})(?:[})\]>]|_CL_)")
_MOST_FILES = 1_000_000
# Under Lhotse, a tarred clip that is this close to its listed duration is taken whole.
_WHOLE_WITHIN_SECONDS = 0.2


def read_manifest(section: Section, manifest: Any, tars: Sequence[Any], reading: Options) -> Corpus:
    """`manifest` and each of `tars` may be a pattern. `reading` has arguments of `Corpus`."""
    manifests = _expanded(section.path(manifest))
    if tars:
        shards = [path for pattern in tars for path in _expanded(section.path(pattern))]
        corpus = _read_tarred(section, manifests, shards, reading)
    else:
        corpus = _read(section, manifests, reading)
    if not section.uses_lhotse:
        return _with_channel(_cropped(corpus, section), section)
    if "alt_text" in corpus.extra_columns:
        raise SettingError(f"{manifest} has alt_text; list each transcript in a row of its own")
    corpus = _with_lhotse_spans(corpus, is_tarred=bool(tars))
    return _with_channel(corpus, section)


def read_other(section: Section, path: Any, reading: Options) -> Corpus:
    """Lhotse cuts or Parquet files, whose rows say exactly which samples they have."""
    paths = _expanded(section.path(path))
    is_parquet = section.get("type") == "parquet"
    corpus = _read(section, paths, reading) if is_parquet else Corpus(paths, **reading)
    return _with_channel(corpus, section)


def joined_corpora(corpora: Sequence[Corpus]) -> Corpus:
    """In halves, so that a thousand corpora do not copy the first a thousand times."""
    middle = len(corpora) // 2
    if not middle:
        return corpora[0]
    durations = np.concatenate([corpus.durations for corpus in corpora])
    joined = joined_corpora(corpora[:middle]) + joined_corpora(corpora[middle:])
    return joined.with_table(joined.table, durations)


def _expanded(pattern: str) -> list[str]:
    if os.path.exists(pattern) or not (numbers := _RANGE.search(pattern)):
        return [pattern]
    ends = _expanded(pattern[numbers.end() :])
    values = range(int(numbers[1]), int(numbers[2]) + 1)
    if not 0 < len(values) * len(ends) <= _MOST_FILES:
        raise SettingError(f"{pattern} must name from 1 to {_MOST_FILES:,} files")
    start, width = pattern[: numbers.start()], len(numbers[1])
    return [f"{start}{value:0{width}}{end}" for value in values for end in ends]


def _read(section: Section, paths: list[str], reading: Options) -> Corpus:
    columns = dict(reading.get("columns") or {})
    if isinstance(channel := section.get("channel_selector"), str) and channel != "average":
        columns.setdefault("channel", channel)
    if section.get("type") == "parquet" and section.get("audio_field"):
        columns.setdefault("path", section.get("audio_field"))

    def read(**chosen: str) -> Corpus:
        return Corpus(paths, **{**reading, "columns": chosen | columns or None})

    if (field := section.get("text_field", "text")) == "text" or "text" in columns:
        return read()
    # Only Lhotse reads text_field. Where NeMo would train on empty transcripts, the other is used.
    first, second = (field, "text") if section.uses_lhotse else ("text", field)
    try:
        corpus = read(text=first)
    except (CorpusError, SettingError):
        with suppress(CorpusError, SettingError):
            corpus = read(text=second)
            _logger.warning("%s has no %r, so the transcripts are its %r", paths[0], first, second)
            return corpus
        raise
    if not section.uses_lhotse and field in corpus.extra_columns:
        _logger.warning(
            "%s: NeMo ignores text_field without use_lhotse, and so does fastio", section.name
        )
    return corpus


def _read_tarred(
    section: Section, manifests: list[str], shards: list[str], reading: Options
) -> Corpus:
    folders = [(folder, list(paths)) for folder, paths in groupby(shards, os.path.dirname)]
    count, rest = divmod(len(manifests), len(folders))
    if rest:
        raise SettingError(
            f"{section.name}: cannot pair {len(manifests)} manifest(s) with the {len(folders)} "
            "folders of tarred_audio_filepaths; give each folder an entry of its own"
        )
    corpora = []
    for number, (folder, paths) in enumerate(folders):
        own = manifests[number * count : (number + 1) * count]
        corpus = _read(section, own, {"audio_root": folder or ".", **reading})
        names = set(map(os.path.basename, paths))
        found = map(os.path.basename, corpus.table.paths)
        corpora.append(corpus.filter([n in names or not n.endswith(".tar") for n in found]))
    return joined_corpora(corpora)


def _cropped(corpus: Corpus, section: Section) -> Corpus:
    """Without Lhotse, every row is cropped to its duration, and times round down to a sample."""
    rate = section.get("sample_rate", 16000)
    if len(corpus):
        with suppress(AudioError, MissingDependencyError):  # Loading that row will report why.
            rate = probe(corpus.table.source(0)).sample_rate
    offsets, durations = corpus.table.column("offset"), corpus.table.column("duration")
    has_span = durations * rate >= 1
    offsets = _rounded_down(np.where(np.isnan(offsets) & has_span, 0.0, offsets), rate)
    crops = np.where(has_span, _rounded_down(durations, rate), durations)
    # Filters and the plan go by the listed durations, as NeMo's do.
    return _with_numbers(corpus, corpus.durations, offset=offsets, duration=crops)


def _rounded_down(seconds: Any, rate: int) -> Any:
    """fastio rounds to the nearest sample. Times for which that is the same keep their value."""
    samples = np.floor(seconds * rate)
    return np.where(seconds * rate - samples < 0.4, seconds, samples / rate)


def _with_lhotse_spans(corpus: Corpus, *, is_tarred: bool) -> Corpus:
    offsets, listed = corpus.table.column("offset"), corpus.table.column("duration")
    if is_tarred:
        if not len(corpus) or "://" in corpus.table.path(0):  # Its headers are too slow to read.
            return corpus
        unknown = np.full(len(corpus), np.nan)
        real = _with_numbers(corpus, None, offset=unknown, duration=unknown).durations
        is_whole = np.abs(real - listed) < _WHOLE_WITHIN_SECONDS
        offsets = np.where(is_whole, np.nan, np.nan_to_num(offsets))
        return _with_numbers(
            corpus, None, offset=offsets, duration=np.where(is_whole, real, listed)
        )
    # NeMo opens each file for its length, and believes the manifest only if that gives the rate.
    for name in {"sampling_rate", "sample_rate"}.intersection(corpus.extra_columns):
        has_rate = [rate is not None for rate in corpus.extra_values(name, range(len(corpus)))]
        offsets = np.where(has_rate, np.nan_to_num(offsets), offsets)
    durations = np.where(np.isnan(offsets), np.nan, listed)
    return _with_numbers(corpus, None, offset=offsets, duration=durations)


def _with_channel(corpus: Corpus, section: Section) -> Corpus:
    channel = section.get("channel_selector", "average")
    if isinstance(channel, list) and len(channel) == 1:
        [channel] = channel
    if isinstance(channel, str):
        return corpus
    if not isinstance(channel, int) or channel < 0:
        raise section.refusal("channel_selector", "give 'average' or one channel's number")
    return corpus.with_table(corpus.table.with_channel(channel), corpus.durations)


def _with_numbers(corpus: Corpus, durations: Any, **columns: Any) -> Corpus:
    table = replace(corpus.table, numbers={**corpus.table.numbers, **columns})
    return corpus.with_table(table, durations)
