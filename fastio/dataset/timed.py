"""`SpeechDataset(timed=)`: checks it, numbers the labels, and finds each row's intervals."""

import math
import os
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np

from fastio.corpus import Corpus
from fastio.corpus.table.clip_lists import refuse_clip_lists
from fastio.corpus.table.table import Table
from fastio.errors import CorpusError, SettingError
from fastio.pipeline import Outputs
from fastio.pipeline.batch import IGNORED_LABEL
from fastio.pipeline.timed import GAP, Form, Piece, TimedOutput

TimedArgument = Mapping[str, Form] | str | os.PathLike[str] | Literal[False] | None
LabelMaps = Mapping[str, Mapping[str, int]]

_FORMS = get_args(Form)
_STEP_ROWS = 4096
_CLIP_COLUMNS = ("seconds", "duration", "speed", "silence_before", "silence_after")


def timed_outputs(
    corpus: Corpus, timed: Mapping[str, Form] | None, label_maps: LabelMaps | None, outputs: Outputs
) -> dict[str, TimedOutput]:
    timed, label_maps = _checked(corpus, timed or {}), label_maps or {}
    numbered = [track for track, form in timed.items() if form != "spans"]
    if not isinstance(label_maps, Mapping) or label_maps.keys() - numbered:
        raise SettingError(
            "label_maps is {track: {label: number}}, for the tracks that timed= gives as 'frames' "
            f"or 'durations', which are {numbered}; got {label_maps!r:.80}"
        )
    if timed and not outputs.audio_keys:
        raise SettingError("timed labels follow the audio; pass features= or audio=True")
    spectrograms = [key for key, each in outputs.features.items() if each.n_fft]
    found = {}
    for track, form in timed.items():
        if form == "spans":
            found[track] = TimedOutput(form)
            continue
        label_map = _label_map(corpus, track, form, label_maps.get(track))
        numbers = [
            np.array([label_map.get(label, IGNORED_LABEL) for label in own.labels], np.int64)
            if (own := each.tracks.get(track))
            else None
            for each in corpus.table.tracks.sets
        ]
        frames_key = (spectrograms or outputs.audio_keys)[0]
        found[track] = TimedOutput(form, frames_key, label_map, numbers)
    return found


def _checked(corpus: Corpus, timed: Mapping[str, Form]) -> Mapping[str, Form]:
    if any(form not in _FORMS for form in timed.values()):
        raise SettingError(
            f"timed gives each track one of the forms {_FORMS}, as in timed={{'words': 'spans'}}; "
            f"got {timed!r}"
        )
    for track in timed:
        refuse_clip_lists(corpus.table, "timed=", "give each clip a row of its own")
        if track not in (names := corpus.table.tracks.names):
            remedy = "say where its timed files are with Corpus(source, timed=FOLDER)"
            known = f"it has {list(names)}" if names else remedy
            raise SettingError(f"the corpus has no track {track!r}; {known}")
    return timed


def _label_map(corpus: Corpus, track: str, form: Form, chosen: Any) -> dict[str, int]:
    labels = corpus.table.tracks.labels(track)
    if chosen is None:
        labels = sorted({GAP, *labels}) if form == "durations" else labels
        return {label: number for number, label in enumerate(labels)}
    name = f"label_maps[{track!r}]"
    if not isinstance(chosen, Mapping) or not all(
        isinstance(label, str) and isinstance(number, Integral) for label, number in chosen.items()
    ):
        raise SettingError(f"{name} must be a dict of labels and integers, got {chosen!r:.80}")
    if form == "durations" and GAP not in chosen:
        raise SettingError(f"{name} needs a number for '', which is the label of gaps")
    # A label of rows that were filtered out or held out needs no number.
    unknown, rows = set(labels) - chosen.keys(), range(len(corpus))
    for first in rows[::_STEP_ROWS] if unknown else ():
        some = rows[first : first + _STEP_ROWS]
        for row, intervals in zip(some, corpus.table.pick_intervals(track, some), strict=True):
            if lacking := unknown.intersection(each.label for each in intervals or ()):
                raise SettingError(
                    f"{name} has no number for {sorted(lacking)[:5]} of {corpus[row].path}; add "
                    f"one, or {IGNORED_LABEL} to have a loss ignore it"
                )
    return {label: int(number) for label, number in chosen.items()}


def refuse_other_label_maps(datasets: Iterable[Outputs]) -> None:
    by_track: dict[str, dict[int, Mapping[str, int]]] = {}
    for outputs in datasets:
        for track, timed in outputs.timed.items():
            by_track.setdefault(track, {})[id(timed)] = timed.label_map
    for track, maps in by_track.items():
        fullest = max(maps.values(), key=len)
        if not all(each.items() <= fullest.items() for each in maps.values()):
            raise SettingError(
                f"these datasets number the labels of {track!r} differently; give them all the "
                "same label_maps=, such as those of a dataset of their corpora joined with +"
            )


def row_pieces(table: Table, timed: Mapping[str, TimedOutput], row: int) -> dict[str, list[Piece]]:
    """By track. Raises a CorpusError if one of the row's recordings lacks a track."""
    if not (table.parts and (clips := table.parts.of_row(row))):
        return {track: [_piece(table, row, track, each)] for track, each in timed.items()}
    pieces: dict[str, list[Piece]] = {track: [] for track in timed}
    table, place = table.parts.clips, 0.0
    columns = (table.pick(name, clips) for name in _CLIP_COLUMNS)
    for clip, measured, stated, speed, before, after in zip(clips, *columns, strict=True):
        seconds = stated if math.isnan(measured) else measured
        # The row's real length ends the last clip, whatever rounding has added up to.
        bound = math.inf if clip == clips[-1] and not after else seconds
        for track, each in timed.items():
            piece = _piece(table, clip, track, each)
            pieces[track].append(
                piece._replace(seconds=bound, place_seconds=place + before, speed=speed)
            )
        place += before + seconds / speed + after
    return pieces


def _piece(table: Table, row: int, name: str, timed: TimedOutput) -> Piece:
    [recording], [offset], [duration] = (
        table.pick(column, [row]) for column in ("recording", "offset", "duration")
    )
    # Every comparison with NaN, an absent value, is false.
    start = offset if offset >= 0 else 0.0
    seconds = duration if offset >= 0 and duration >= 0 else math.inf
    tracks = table.tracks
    place = bisect_right(tracks.firsts, recording) - 1
    track = tracks.sets[place].tracks.get(name) if recording >= 0 else None
    near = track and track.near(recording - tracks.firsts[place], start, start + seconds)
    if not (track and near):
        raise CorpusError(
            f"{table.path(row)}: it has no track {name!r}; add its timed file, or leave out such "
            "rows with on_error='skip'"
        )
    numbers = timed.numbers[place] if timed.numbers else None
    columns = track.starts[near], track.ends[near], track.codes[near]
    return Piece(*columns, track.labels, numbers, start)
