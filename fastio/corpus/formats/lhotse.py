"""Lhotse cuts, and recordings with or without supervisions."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fastio.corpus.discover.files import list_folder
from fastio.corpus.formats.format import Format, one_by_one
from fastio.corpus.formats.lhotse_alignments import with_alignments
from fastio.corpus.formats.lhotse_audio import (
    Entry,
    Track,
    audio_of_tracks,
    file_of,
    seconds,
    tracks_of,
)
from fastio.corpus.formats.lhotse_columns import OVERHANG_SECONDS, plain_cuts
from fastio.corpus.interpret.commands import chunk_files_and_commands
from fastio.corpus.parse import json_files
from fastio.corpus.parse.chunks import Chunk, Options, Record
from fastio.corpus.parse.text import read_head
from fastio.errors import CorpusError

Converter = Callable[[Entry, str, Options], dict[str, Any]]

ROLES = ("id", "path", "offset", "duration", "channel", "text", "speaker", "language")


def kind_of(head: str) -> str | None:
    """Whether JSON that starts so holds "cuts", "supervisions" or "recordings"."""

    def has(key: str) -> bool:
        return bool(re.search(rf'(?<!\\)"{key}"\s*:', head))

    if has("audio_filepath") or not has("id"):
        return None
    if has("supervisions") or has("tracks") or re.search(r'"type"\s*:\s*"\w*Cut"', head):
        return "cuts"
    if has("sources") and has("sampling_rate"):
        return "recordings"
    names_audio = any(map(has, ("path", "audio", "wav", "file", "file_name", "audio_path")))
    return "supervisions" if has("recording_id") and has("start") and not names_audio else None


def read(path: Path, options: Options) -> Iterator[Chunk]:
    kind = kind_of(read_head(path, options))
    twin = path.with_name(path.name.replace("recordings", "supervisions"))
    convert: Converter
    if kind == "recordings" and twin != path and twin.is_file():
        path, convert = twin, partial(_supervision, _by_id(path, options))
    elif kind == "supervisions":
        convert = partial(_supervision, _by_id(_recordings_beside(path, options), options))
    elif kind == "cuts" and json_files.is_json_lines(read_head(path, options)):
        return _chunks_of_cuts(path, options)
    else:
        convert = _recording if kind == "recordings" else cut_row
    return _chunks(json_files.read_records(path, options), convert, path.parent, options)


def _chunks_of_cuts(path: Path, options: Options) -> Iterator[Chunk]:
    for block in json_files.read_line_blocks(path, options, plain_cuts):
        if isinstance(block, Chunk):
            yield replace(block, roles={role: role for role in ROLES})
        else:
            yield from _chunks(block, cut_row, path.parent, options)


def is_cut_set(source: object) -> bool:
    """Or a `RecordingSet`."""
    kinds = [kind for kind in type(source).__mro__ if kind.__module__.startswith("lhotse.")]
    return any(kind.__name__ in ("CutSet", "RecordingSet") for kind in kinds)


def read_cut_set(cuts: Any, options: Options) -> Iterator[Chunk]:
    def convert(entry: Entry, where: str, options: Options) -> dict[str, Any]:
        return (_recording if "sources" in entry else cut_row)(entry, where, options)

    records = ((f"the {type(cuts).__name__}, entry {n}", c.to_dict()) for n, c in enumerate(cuts))
    return _chunks(records, convert, Path.cwd(), options)


def _without_recordings(paths: list[Path], options: Options) -> list[Path]:
    """The reader of supervisions finds their recordings."""
    kinds = {path: kind_of(read_head(path, options)) for path in paths}
    has_supervisions = "supervisions" in kinds.values()
    return [path for path in paths if not (has_supervisions and kinds[path] == "recordings")]


def _chunks(
    records: Iterable[Record], convert: Converter, folder: Path, options: Options
) -> Iterator[Chunk]:
    for chunk in chunk_files_and_commands(_converted(records, convert, options), folder):
        chunk.roles = {role: role for role in ROLES} | {
            "parts": "<parts>",
            "recording": "<recording>",
        }
        rates = set(chunk.columns.pop("<rate>", ())) - {None}
        chunk.sample_rate = rates.pop() if len(rates) == 1 else None
        yield chunk


def _converted(records: Iterable[Record], convert: Converter, options: Options) -> Iterator[Record]:
    for where, entry in records:
        try:
            yield where, convert(entry, where, options)
        except KeyError as error:
            raise CorpusError(f"{where}: the key {error} is missing") from None
        except (TypeError, AttributeError) as error:
            raise CorpusError(f"{where}: a value has the wrong type for Lhotse ({error})") from None


def _recordings_beside(path: Path, options: Options) -> Path:
    twin = path.with_name(path.name.replace("supervisions", "recordings"))
    if twin != path and twin.is_file():
        return twin
    beside = [path.with_name(name) for name in list_folder(path.parent)[0] if ".json" in name]
    found = [file for file in beside if kind_of(read_head(file, options)) == "recordings"]
    if len(found) != 1:
        raise CorpusError(
            f"{path} holds supervisions, but cannot tell where their recordings are; put them "
            "beside it, under the same name with 'recordings' in place of 'supervisions'"
        )
    return found[0]


def _by_id(path: Path, options: Options) -> dict[str, Record]:
    recordings: dict[str, Record] = {}
    for where, entry in json_files.read_records(path, options):
        if (other := recordings.setdefault(str(entry.get("id")), (where, entry))[0]) != where:
            raise CorpusError(f"{where}: the id {entry.get('id')!r} is also at {other}")
    return recordings


def cut_row(cut: Entry, where: str, options: Options) -> dict[str, Any]:
    tracks = list(tracks_of(cut, where))
    placed = []
    for track in tracks:
        for entry in track.cut.get("supervisions") or ():
            start = seconds(entry, "start")
            placed.append((track.offset_seconds + start, entry))
            overhang = max(
                -start, start + seconds(entry, "duration") - seconds(track.cut, "duration")
            )
            if _text(entry) and overhang > OVERHANG_SECONDS:
                raise CorpusError(
                    f"{where}: the supervision {entry['id']!r} reaches {overhang:.2f} s outside "
                    f"the cut {cut['id']!r}, so its text does not match; use "
                    "CutSet.trim_to_supervisions() in place of the step that shortened the cuts"
                )
    supervisions = [entry for _, entry in sorted(placed, key=lambda pair: pair[0])]
    custom = _shared([track.cut.get("custom") or {} for track in tracks if not track.is_silence])
    audio = with_alignments(audio_of_tracks(cut, tracks, where, options), tracks, where, options)
    return {**custom, **_labels(supervisions), "id": cut["id"], **audio}


def _supervision(
    recordings: dict[str, Record], entry: Entry, where: str, options: Options
) -> dict[str, Any]:
    if (found := recordings.get(str(entry["recording_id"]))) is None:
        raise CorpusError(f"{where}: there is no recording {entry['recording_id']!r}")
    cut = {"channel": 0, **entry, "recording": found[1]}
    tracks = [Track(0, cut | {"supervisions": [{**entry, "start": 0}]}, False)]
    audio = with_alignments(audio_of_tracks(cut, tracks, found[0], options), tracks, where, options)
    return _labels([entry]) | {"id": entry["id"]} | audio


def _recording(recording: Entry, where: str, options: Options) -> dict[str, Any]:
    channels = [channel for source in recording["sources"] for channel in source["channels"]]
    whole = {"id": recording["id"], "duration": recording["duration"]}
    if not recording.get("transforms"):
        return whole | file_of(recording, channels, where, options)
    cut = {**whole, "start": 0, "channel": channels, "recording": recording}
    return whole | audio_of_tracks(cut, [Track(0, cut, False)], where, options)


def _shared(entries: list[dict[str, Any]]) -> dict[str, Any]:
    first, *others = entries or [{}]
    return {key: v for key, v in first.items() if all(other.get(key) == v for other in others)}


def _labels(supervisions: list[Entry]) -> dict[str, Any]:
    """The texts in turn, and whatever else all the supervisions agree on."""
    labels = [
        {**(entry.get("custom") or {})}
        | {key: entry[key] for key in ("speaker", "language", "gender") if key in entry}
        for entry in supervisions
    ]
    texts = [text for entry in supervisions if (text := _text(entry)) is not None]
    return _shared(labels) | ({"text": " ".join(texts)} if texts else {})


def _text(supervision: Entry) -> Any:
    """Libriheavy has the book's text, and then a recogniser's, in a field of its own."""
    if (text := supervision.get("text")) is not None:
        return text
    texts = (supervision.get("custom") or {}).get("texts")
    return texts[0] if isinstance(texts, list) and texts else None


FORMAT = Format(
    ("lhotse",),
    one_by_one(read),
    lambda file: file.is_json and kind_of(file.head) is not None,
    listed_among=_without_recordings,
    rank=lambda file: 2 if kind_of(file.head) == "cuts" else 1,
)
