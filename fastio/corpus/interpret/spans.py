"""Which samples of its file a row has: a start, and an end or a duration."""

import math
import re
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fastio.audio.source import AudioSource
from fastio.corpus.discover.locating import spread
from fastio.corpus.interpret import roles
from fastio.corpus.interpret.cells import (
    bad_cell,
    holds_lists,
    parse_number,
    read_numbers,
    read_strings,
)
from fastio.corpus.parse.chunks import Chunk, Options, as_list
from fastio.errors import AudioError, CorpusError, MissingDependencyError
from fastio.storage.paths import audio_source

_SLACK_SECONDS = 0.1
_ROWS_EXAMINED = 64
_MAY_BE_THOUSANDS = re.compile(r"\s*[1-9]\d{0,2}(,\d{3}|\.(?!000)\d{3})\s*")
_TIMES = ("offset", "duration", "end")

Seconds = NDArray[np.float64]


def read_spans(chunk: Chunk, used: Mapping[str, str]) -> tuple[Seconds, Seconds, bool]:
    """Each row's offset and duration, NaN if absent; and whether they count samples."""
    units = {role: roles.unit_of(used[role]) for role in _TIMES if role in used}
    in_samples = "samples" in units.values()
    if in_samples and units.get("duration", "samples") != "samples" and "end" in units:
        del units["duration"]  # The start and the end say it all.
    if "frames" in units.values() or (in_samples and set(units.values()) != {"samples"}):
        raise CorpusError(
            f"{chunk.place(0)}: cannot turn {', '.join(repr(used[role]) for role in units)} into "
            f"a span; write them in seconds, or pass columns={dict.fromkeys(units)} for whole files"
        )
    for name in (used[role] for role, unit in units.items() if unit != "seconds"):
        refuse_thousands(chunk, name)
    offsets, durations, ends = (
        read_numbers(chunk, used[role], role) / (1000 if units[role] == "ms" else 1)
        if role in units
        else np.full(len(chunk), np.nan)
        for role in _TIMES
    )
    if "end" in used:
        startless = np.flatnonzero(np.isnan(offsets) & ~np.isnan(ends))
        if startless.size and "offset" in used:
            raise bad_cell(chunk, used["offset"], int(startless[0]), "but the row has an end")
        offsets[startless] = 0.0
        if (backwards := np.flatnonzero(ends <= offsets)).size:
            raise bad_cell(chunk, used["end"], int(backwards[0]), "not after the start")
        if (disputed := np.flatnonzero(abs(ends - offsets - durations) > _SLACK_SECONDS)).size:
            raise bad_cell(
                chunk,
                used["end"],
                int(disputed[0]),
                "which is not the start plus the duration, in seconds; leave out what is "
                "wrong with columns={'duration': None} or {'offset': None, 'end': None}",
            )
        # Rounding drops the error of the subtraction, far below one sample.
        durations = np.where(np.isnan(ends), durations, np.round(ends - offsets, 9))
    # Toolkits write 0 for a length that they do not know.
    durations[durations == 0] = np.nan
    return offsets, durations, in_samples


def refuse_thousands(chunk: Chunk, name: str) -> None:
    """For a column of milliseconds or samples, in which `1,500` has two readings."""
    if chunk.typed or (cells := read_strings(chunk, name)).data.isdigit():
        return
    for row, cell in enumerate(cells):
        if _MAY_BE_THOUSANDS.fullmatch(cell):
            raise bad_cell(chunk, name, row, "which may be in thousands; write plain digits")


def span_columns(chunk: Chunk, used: Mapping[str, str], options: Options) -> dict[str, str]:
    """The columns that look like a start or an end, unless it is settled which those are."""
    if "offset" in options.columns or "end" in options.columns:
        return {}
    if roles.plain(used.get("offset", "")) == "offset":
        return {}
    spare = _spare_columns(chunk, used)
    named = {role: name for name in reversed(spare) if (role := roles.span_role(name))} | {
        role: used[role] for role in _TIMES if role in used
    }
    found = {role: named[role] for role in _TIMES if role in named and role not in options.columns}
    return found if {"offset", "end"} & set(found) else {}


def _spare_columns(chunk: Chunk, used: Mapping[str, str]) -> list[str]:
    """Those that are named like a time, but have no role yet."""
    named = (name for name in chunk.columns if name not in used.values() and roles.span_role(name))
    return [name for name in named if not holds_lists(chunk.columns[name])]


def end_of_offset(chunk: Chunk, used: Mapping[str, str], options: Options) -> dict[str, str]:
    """A column such as `end_sec` or `duration_ms`, for a start that has no end yet."""
    if "offset" not in used or {"end", "duration"} & {*used, *options.columns}:
        return {}
    found = {
        role: name
        for name in reversed(_spare_columns(chunk, used))
        if (role := roles.span_role(name))
    }
    return {} if "offset" in found else found  # Those may go with the other start.


def refuse_unnamed_spans(chunk: Chunk, used: Mapping[str, str], options: Options) -> None:
    """Rows of one file that have no end, but differ in numbers that could give one."""
    has_start = "offset" in used
    if {"offset", "end"} & set(options.columns) or "end" in used or "text" not in used:
        return
    if has_start and "duration" in {*used, *options.columns}:
        return
    cells = {name: as_list(column[:_ROWS_EXAMINED]) for name, column in chunk.columns.items()}
    paths = cells[used["path"]]

    def varies_in_a_file(name: str) -> bool:
        return len(set(zip(paths, map(str, cells[name]), strict=True))) > len(set(paths))

    if not varies_in_a_file(used["text"]):
        return
    spare = (name for name in cells if name not in used.values() and name[:1] != "<")
    numbers = {name: np.array(list(map(parse_number, cells[name]))) for name in spare}
    names = [name for name in numbers if np.isfinite(numbers[name]).all()]
    if has_start and varies_in_a_file(start := used["offset"]):
        choices = [{"offset": start, role: name} for name in names for role in ("end", "duration")]
        choices += [{"offset": name, "end": start} for name in names if start == "offset"]
    else:
        pairs = pairwise(filter(varies_in_a_file, () if has_start else names))
        choices = [
            {"offset": a, "end": b} for a, b in pairs if _are_spans(paths, numbers[a], numbers[b])
        ]
    if choices:
        raise CorpusError(
            f"{chunk.place(0)}: one file has several transcripts, and their numbers may be times. "
            "Pass the reading that is right:",
            *(f"  columns={choice}" for choice in choices[:8]),
            "  columns={'end': None} reads each row to the end of its file",
        )


def _are_spans(paths: list[str], starts: Seconds, ends: Seconds) -> bool:
    """Whether these would be parts of their files, with little overlap."""
    files = [np.array(paths) == path for path in set(paths)]
    covered = sum(ends[rows].max() - starts[rows].min() for rows in files)
    return bool((starts < ends).all() and (ends - starts).sum() <= 1.25 * covered)


def picks_from_files(
    chunk: Chunk, columns: Mapping[str, str], whole_paths: list[str], options: Options
) -> bool:
    """Whether `columns` pick a part of each file, or only tell where the file was cut from.

    A file that is as long as its span, which starts later than 0, was cut already.
    """
    starts, lengths, in_samples = read_spans(chunk, columns)
    # NeMo itself crops by `offset` alone, so its manifests keep any other times as notes.
    is_nemo = "audio_filepath" in chunk.columns
    cut, whole, sources, readable = [], [], [], False
    firsts, sizes = (chunk.columns.get(name) for name in ("<start_byte>", "<size_bytes>"))
    for row in spread(np.flatnonzero(~np.isnan(starts)).tolist()):
        member = (firsts[row] or 0, sizes[row] or -1) if firsts and sizes else (0, -1)
        sources.append(AudioSource(whole_paths[row], *member))
        seconds, rate = _length(sources[-1], options)
        readable = readable or seconds > 0
        start, length = (values[row] / (rate if in_samples else 1) for values in (starts, lengths))
        is_outside = seconds < start + np.nan_to_num(length) - _SLACK_SECONDS
        if is_outside and (is_nemo or abs(seconds - length) <= _SLACK_SECONDS):
            cut.append(row)
        elif not is_outside and (start > 0 or length < seconds - _SLACK_SECONDS) and seconds > 0:
            whole.append(row)
    has_no_evidence = bool(sources) and not readable and len(set(sources)) == len(sources)
    if (cut and whole) or (is_nemo and has_no_evidence):
        span = {role: name for role, name in columns.items() if role != "duration"}
        raise CorpusError(
            f"{chunk.place(cut[0] if cut else 0)}: {' and '.join(map(repr, span.values()))} may "
            f"pick a part of each file, or tell where it was cut from. Pass columns={span} for "
            f"that part, or columns={dict.fromkeys(span)} for the whole file"
        )
    return not cut


def _length(source: AudioSource, options: Options) -> tuple[float, float]:
    """A file's seconds and sample rate; NaN if it cannot be read here."""
    from fastio.audio.probe import probe

    try:
        info = probe(
            audio_source(source.path) if source.size_bytes < 0 else source, limits=options.limits
        )
    except (AudioError, MissingDependencyError):
        return math.nan, math.nan
    return info.seconds, info.sample_rate
