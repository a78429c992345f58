"""VoxPopuli: `asr_en.tsv.gz` over whole sessions, and `asr_train.tsv` over clips cut from them."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.interpret import roles
from fastio.corpus.parse.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.parse.text import place, read_lines
from fastio.errors import CorpusError

_SESSIONS = {"id_", "session_id", "vad", "split", "original_text", "normed_text"}
_CLIPS = {"id", "raw_text", "normalized_text", "speaker_id", "split"}
_SAMPLE_RATE = 16000
_KEPT = ("split", "gender", "is_gold_transcript", "accent")


def _recognises(file: Preview) -> bool:
    header = file.head.partition("\n")[0].strip()
    if set(header.split("|")) >= _SESSIONS:
        return True
    return file.path.name.startswith("asr_") and set(header.split("\t")) >= _CLIPS


def read(path: Path, options: Options) -> Iterator[Chunk]:
    for chunk in chunk_records(_records(path, options), path.parent):
        chunk.roles = roles.recognise(chunk.columns) | {"parts": "<parts>"}
        yield chunk


def _records(path: Path, options: Options) -> Iterator[Record]:
    lines = (f"{line}\n" for _, line in read_lines(path, options))
    header = next(lines, "").strip()
    if has_sessions := "|" in header:
        table = csv.DictReader(lines, header.split("|"), delimiter="|")
    else:
        table = csv.DictReader(lines, header.split("\t"), delimiter="\t", quoting=csv.QUOTE_NONE)
    code = re.match(r"asr_([a-z]{2})(_accented)?\.", path.name) or re.fullmatch(
        r"([a-z]{2})(_accented)?", path.parent.name
    )
    language = code[1] if code else None
    sessions = _sessions(path, language or "", options)
    try:
        for cells in table:
            where = place(path, table.line_num + 1)
            if not "".join(filter(None, map(cells.get, table.fieldnames or ()))).strip():
                continue
            if None in cells or None in cells.values():
                raise CorpusError(f"{where}: expected {len(table.fieldnames or ())} cells")
            row = _segment(cells, sessions) if has_sessions else _clip(cells)
            speaker = None if cells["speaker_id"] == "None" else cells["speaker_id"]
            row |= {name: cells[name] for name in _KEPT if name in cells}
            yield where, row | {"speaker": speaker, "language": language}
    except (csv.Error, KeyError, TypeError, ValueError) as error:
        raise CorpusError(
            f"{place(path, table.line_num + 1)}: not a row of VoxPopuli ({error!r})"
        ) from None


def _sessions(path: Path, language: str, options: Options) -> str:
    """The pattern of a session's path. Lhotse downloads each language's own recordings."""
    for folder in [options.audio_root] if options.audio_root else path.parents[:3]:
        for version in ("original", language):
            if version and (folder / "raw_audios" / version).is_dir():
                return f"{folder}/raw_audios/{version}/\0_{version}.ogg"
    return "raw_audios/original/\0_original.ogg"


def _clip(cells: dict[str, str]) -> dict[str, Any]:
    name = cells["id"]
    texts = {key: cells[key] for key in ("normalized_text", "raw_text")}
    return {"id": name, "path": f"{name[:4]}/{name}.ogg", **texts}


def _segment(cells: dict[str, str], sessions: str) -> dict[str, Any]:
    """The publisher's clip is the row's stretches of speech, without the pauses between them."""
    session = cells["session_id"]
    path = sessions.replace("\0", f"{session[:4]}/{session}")
    spans = json.loads(cells["vad"].replace("(", "[").replace(")", "]"))
    bounds = [(int(start * _SAMPLE_RATE), int(end * _SAMPLE_RATE)) for start, end in spans]
    parts: list[dict[str, Any]] = [
        {"path": path, "offset": start / _SAMPLE_RATE, "duration": (end - start) / _SAMPLE_RATE}
        for start, end in bounds
        if start < end
    ]
    row = {
        "id": f"{session}-{cells['id_']}",
        "path": path,
        "normalized_text": cells["normed_text"],
        "raw_text": cells["original_text"],
    }
    if len(parts) > 1:
        return row | {"<parts>": parts, "duration": sum(part["duration"] for part in parts)}
    return row | (parts[0] if parts else {"_skipme": True})


FORMAT = Format(("voxpopuli",), one_by_one(read), _recognises)
