"""Joins short clips into rows of up to some seconds, so that a model's fixed window is full."""

import math
from bisect import bisect_right
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.interpret.roles import find_column
from fastio.corpus.store.durations import measure_durations
from fastio.corpus.table.extras import Extra, Kind
from fastio.corpus.table.labels import Labels
from fastio.corpus.table.strings import Indices, Strings
from fastio.corpus.table.table import Parts, Table
from fastio.errors import SettingError
from fastio.limits import Limits

Seconds = NDArray[np.float64]

_TICKS_PER_SECOND = 7_056_000_000
"""A sample at any usual rate is a whole number of these, so their sums are exact."""


def joined(
    table: Table,
    max_seconds: float,
    by: list[str],
    gap_seconds: float,
    keep_order: bool,
    limits: Limits,
) -> Table:
    """See `Corpus.joined`."""
    if not (isinstance(max_seconds, Real) and 0 < max_seconds <= limits.max_seconds):
        raise SettingError(
            f"max_seconds must be above 0 and at most {limits.max_seconds:g}, got {max_seconds!r}"
        )
    if not (isinstance(gap_seconds, Real) and 0 <= gap_seconds < max_seconds):
        raise SettingError(f"gap_seconds must be from 0 to below max_seconds, got {gap_seconds!r}")
    if not len(table):
        return table
    seconds = _real_seconds(table, limits)
    groups, is_known = _groups(table, by)
    # Joined to others, a clip without a transcript would be speech that the text lacks.
    has_text = np.diff(table.texts.bounds) > 0
    is_single = np.diff(table.parts.bounds) <= 1 if table.parts else True
    can_join = is_known & (seconds > 0) & (has_text | ~has_text.any()) & is_single

    # Whole milliseconds, rounded up, are whole samples at the usual rates: resampling each clip
    # on its own then cannot make a row too long.
    gap = math.ceil(gap_seconds * 1000 - 1e-6)
    room = math.floor(max_seconds * 1000 + 1e-6) + gap
    sizes = np.where(can_join, np.ceil(seconds * 1000 - 1e-6) + gap, room + 1).astype(np.int64)
    firsts = np.empty(len(table), np.int64)
    order = np.argsort(groups, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        bins = np.array((_next_fit if keep_order else _fullest_fit)(sizes[rows].tolist(), room))
        firsts[rows] = rows[np.unique(bins, return_index=True)[1]][bins]
    order = np.argsort(firsts, kind="stable")
    starts = np.flatnonzero(np.diff(firsts[order], prepend=-1))
    return _rows_of(table.take(order), starts, seconds[order], float(gap_seconds))


def _next_fit(sizes: list[int], room: int) -> list[int]:
    """Each clip's row, if a row takes the next clip for as long as that fits."""
    bins, current, left = [], -1, -1
    for size in sizes:
        if size > left:
            current, left = current + 1, room
        left -= size
        bins.append(current)
    return bins


def _fullest_fit(sizes: list[int], room: int) -> list[int]:
    """Each clip's row, if a row always takes the longest clip that still fits."""
    clips_of_size: dict[int, list[int]] = {}
    for clip in reversed(range(len(sizes))):
        clips_of_size.setdefault(sizes[clip], []).append(clip)
    waiting = sorted(clips_of_size)
    bins, current, left = [0] * len(sizes), -1, -1
    while waiting:
        if (place := bisect_right(waiting, left) - 1) < 0:
            current, left, place = current + 1, room, len(waiting) - 1
        clips = clips_of_size[size := waiting[place]]
        bins[clips.pop()] = current
        left -= size
        if not clips:
            del waiting[place]
    return bins


def _real_seconds(table: Table, limits: Limits) -> Seconds:
    """A whole file is played whatever its manifest says, so local ones are measured."""
    stated = table.column("duration")
    is_local = np.array([root.fetcher is None for root in table.roots])[table.column("root")]
    is_whole = is_local & np.isnan(table.column("offset")) & (table.column("size_bytes") < 0)
    if table.parts:
        is_whole &= np.diff(table.parts.bounds) == 0
    numbers = {**table.numbers, "duration": np.where(is_whole, np.nan, stated)}
    return measure_durations(replace(table, numbers=numbers), limits)


def _groups(table: Table, by: list[str]) -> tuple[Indices, NDArray[np.bool_]]:
    """A number that rows share if they agree in those columns, and whether they have them all."""
    groups, is_known = np.zeros(len(table), np.int64), np.ones(len(table), bool)
    labels = {"speaker": table.speakers, "language": table.languages}
    codes: NDArray[Any]
    for name in by:
        if column := labels.get(name):
            codes = np.asarray(column.positions)
            is_known &= np.array(list(map(bool, column.names)))[codes]
        elif name == "path":
            codes = Strings.of(table.whole_paths()).encode_as_dictionary()[1]
            codes = np.unique(
                np.c_[codes, table.column("start_byte")], axis=0, return_inverse=True
            )[1]
        elif isinstance(name, str) and (found := find_column(name, table.extras)):
            codes = _codes(table.extras[found])
            is_known &= np.diff(table.extras[found].cells.bounds) > 0
        else:
            known = [*(kind for kind, column in labels.items() if column), "path", *table.extras]
            raise SettingError(f"cannot join by {name!r}; the corpus has {', '.join(known)}")
        groups = np.unique(groups * (int(codes.max()) + 1) + codes.ravel(), return_inverse=True)[1]
    return groups, is_known


def _codes(extra: Extra) -> Indices:
    codes: Indices = (
        extra.cells.encode_as_dictionary()[1].astype(np.int64) * len(Kind) + extra.kinds
    )
    return codes


def _rows_of(table: Table, starts: Indices, seconds: Seconds, gap_seconds: float) -> Table:
    """`table` has the clips in the order in which they play, and `starts` each row's first."""
    ids = [name for some in table.ids_in_steps() for name in some]
    table = replace(table, ids=Strings.of(ids)).without_numbers("id_suffixes")
    gaps = np.full(len(table), gap_seconds)
    gaps[starts] = 0
    parts = _clips_of(table, seconds, gaps)
    spans = list(map(slice, starts.tolist(), [*starts[1:].tolist(), len(table)]))
    texts = list(table.texts)
    rows = table.take(starts)
    numbers = {name: v for name, v in rows.numbers.items() if name not in ("offset", "seconds")}
    ticks = np.add.reduceat(np.rint((seconds + gaps) * _TICKS_PER_SECOND), starts)
    return replace(
        rows,
        ids=Strings.of("+".join(ids[span]) for span in spans),
        texts=Strings.of(" ".join(filter(None, texts[span])) for span in spans),
        numbers=numbers | {"duration": ticks / _TICKS_PER_SECOND},
        speakers=table.speakers and _shared_labels(table.speakers, starts),
        languages=table.languages and _shared_labels(table.languages, starts),
        extras={name: _shared_extra(extra, starts) for name, extra in table.extras.items()},
        parts=Parts(parts.clips, parts.bounds[np.append(starts, len(table))]),
    )


def _clips_of(table: Table, seconds: Seconds, gaps: Seconds) -> Parts:
    """What each row plays, as clips with their lengths, after the row's gap."""
    numbers = {**table.numbers, "seconds": seconds}
    clips = replace(table, numbers=numbers, speakers=None, languages=None, extras={}, parts=None)
    bounds = np.arange(len(table) + 1)
    if table.parts is not None:
        own = np.diff(table.parts.bounds)
        counts = np.maximum(own, 1)
        bounds = np.append(0, np.cumsum(counts))
        rows = np.repeat(np.arange(len(table)), counts)
        played = rows.copy()
        played[own[rows] > 0] = len(table) + np.arange(len(table.parts.clips))
        both = clips + table.parts.clips
        named = both.take(np.where(counts[rows] == 1, rows, played))
        clips = replace(both.take(played), ids=named.ids, texts=named.texts)
    silences = clips.column("silence_before").copy()
    silences[bounds[:-1]] += gaps
    return Parts(replace(clips, numbers={**clips.numbers, "silence_before": silences}), bounds)


def _agree(codes: NDArray[Any], starts: Indices) -> NDArray[np.bool_]:
    same: NDArray[np.bool_] = np.minimum.reduceat(codes, starts) == np.maximum.reduceat(
        codes, starts
    )
    return same


def _shared_labels(labels: Labels, starts: Indices) -> Labels:
    """A row whose clips disagree has none."""
    names = list(dict.fromkeys([*labels.names, ""]))
    positions = np.where(
        _agree(labels.positions, starts), labels.positions[starts], names.index("")
    )
    return replace(labels, names=names, positions=positions.astype(np.int32))


def _shared_extra(extra: Extra, starts: Indices) -> Extra:
    firsts = extra.take(starts)
    is_shared = _agree(_codes(extra), starts)
    return (firsts + Extra.blank(1)).take(np.where(is_shared, np.arange(len(starts)), len(starts)))
