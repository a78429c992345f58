"""Lhotse cuts, and recordings with or without supervisions. Only plain spans of files are read."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fastio.corpus import json_files
from fastio.corpus.cells import parse_number
from fastio.corpus.chunks import Chunk, Options, Record
from fastio.corpus.commands import checked_command, chunk_files_and_commands
from fastio.corpus.files import list_folder
from fastio.corpus.text import read_head
from fastio.errors import CorpusError

Entry = Mapping[str, Any]

_OVERHANG_SECONDS = 0.05
ROLES = ("id", "path", "offset", "duration", "channel", "text", "speaker", "language")
_SAVE_FIRST = "write its audio out first with CutSet.save_audios()"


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
    convert: Callable[[Entry, str, Options], dict[str, Any]]
    if kind == "recordings" and twin != path and twin.is_file():
        path, convert = twin, partial(_supervision, _by_id(path, options))
    elif kind == "supervisions":
        convert = partial(_supervision, _by_id(_recordings_beside(path, options), options))
    else:
        convert = _recording if kind == "recordings" else cut_row
    for chunk in chunk_files_and_commands(_converted(path, convert, options), path.parent):
        chunk.roles = {role: role for role in ROLES}
        yield chunk


def _converted(
    path: Path, convert: Callable[[Entry, str, Options], dict[str, Any]], options: Options
) -> Iterator[Record]:
    for where, entry in json_files.read_records(path, options):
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
    name, kind = cut["id"], cut.get("type", "MixedCut" if "tracks" in cut else "MonoCut")
    if kind not in ("MonoCut", "MultiCut", "Cut"):
        raise CorpusError(f"{where}: {name!r} is a {kind}, not a span of one file; {_SAVE_FIRST}")
    if not cut.get("recording"):
        raise CorpusError(f"{where}: the cut {name!r} has no recording, so there is no audio")
    supervisions = sorted(cut.get("supervisions") or [], key=lambda entry: _seconds(entry, "start"))
    for entry in supervisions:
        start = _seconds(entry, "start")
        overhang = max(-start, start + _seconds(entry, "duration") - _seconds(cut, "duration"))
        if _text(entry) and overhang > _OVERHANG_SECONDS:
            raise CorpusError(
                f"{where}: the supervision {entry['id']!r} reaches {overhang:.2f} s outside the "
                f"cut {name!r}, so its text does not match; use CutSet.trim_to_supervisions()"
            )
    span = {"id": name, "offset": _seconds(cut, "start"), "duration": cut["duration"]}
    audio = _audio(cut["recording"], cut["channel"], where, options)
    return {**(cut.get("custom") or {}), **_labels(supervisions), **span, **audio}


def _supervision(
    recordings: dict[str, Record], entry: Entry, where: str, options: Options
) -> dict[str, Any]:
    if (found := recordings.get(str(entry["recording_id"]))) is None:
        raise CorpusError(f"{where}: there is no recording {entry['recording_id']!r}")
    span = {"id": entry["id"], "offset": _seconds(entry, "start"), "duration": entry["duration"]}
    return _labels([entry]) | span | _audio(found[1], entry.get("channel", 0), found[0], options)


def _recording(recording: Entry, where: str, options: Options) -> dict[str, Any]:
    channels = [channel for source in recording["sources"] for channel in source["channels"]]
    audio = _audio(recording, channels, where, options)
    return {"id": recording["id"], "duration": recording["duration"], **audio}


def _seconds(entry: Entry, key: str) -> float:
    if not math.isfinite(seconds := parse_number(entry[key])):
        raise TypeError(f"{key!r} is {entry[key]!r}, not a number")
    return seconds


def _labels(supervisions: list[Entry]) -> dict[str, Any]:
    """The texts in turn, and whatever else all the supervisions agree on."""
    labels = [
        {**(entry.get("custom") or {})}
        | {key: entry[key] for key in ("speaker", "language", "gender") if key in entry}
        for entry in supervisions
    ]
    shared = {
        key: value
        for key, value in (labels[0] if labels else {}).items()
        if all(other.get(key) == value for other in labels)
    }
    texts = [text for entry in supervisions if (text := _text(entry)) is not None]
    return shared | ({"text": " ".join(texts)} if texts else {})


def _text(supervision: Entry) -> Any:
    """Libriheavy has the book's text, and then a recogniser's, in a field of its own."""
    if (text := supervision.get("text")) is not None:
        return text
    texts = (supervision.get("custom") or {}).get("texts")
    return texts[0] if isinstance(texts, list) and texts else None


def _audio(recording: Entry, channel: Any, where: str, options: Options) -> dict[str, Any]:
    name = recording["id"]
    if transforms := recording.get("transforms"):
        applied = ", ".join(repr(transform["name"]) for transform in transforms)
        raise CorpusError(
            f"{where}: the recording {name!r} is transformed ({applied}); {_SAVE_FIRST}"
        )
    wanted = channel if isinstance(channel, list) else [channel]
    for source in recording["sources"]:
        if sorted(wanted) == sorted(source["channels"]) and len(wanted) > 1:
            position = None
        elif len(wanted) == 1 and wanted[0] in source["channels"]:
            position = source["channels"].index(wanted[0])
        else:
            continue
        if source["type"] == "command":
            return {"path": checked_command(source["source"], where, options), "channel": position}
        if source["type"] != "file":
            raise CorpusError(
                f"{where}: the audio of {name!r} is of type {source['type']!r}; {_SAVE_FIRST}"
            )
        return {"path": source["source"], "channel": position}
    raise CorpusError(
        f"{where}: the channels {wanted} of {name!r} are neither one channel nor all those of "
        "one file; split them with MultiCut.to_mono()"
    )
