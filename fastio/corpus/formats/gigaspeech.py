"""GigaSpeech and WenetSpeech: one JSON document of long recordings, each with its segments."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.parse.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.parse.json_stream import read_list
from fastio.errors import CorpusError
from fastio.storage.paths import is_file

_NAMES = ("GigaSpeech.json", "WenetSpeech.json")
_MARKS = {"COMMA": ",", "PERIOD": ".", "QUESTIONMARK": "?", "EXCLAMATIONPOINT": "!"}
_MARK = re.compile(rf" ?<({'|'.join(_MARKS)})>")
_NO_SPEECH = re.compile(r"(\s*<(SIL|MUSIC|NOISE|OTHER)>)+\s*")


def _recognises(file: Preview) -> bool:
    return bool(re.search(r'"audios"\s*:\s*\[\s*\{', file.head)) and (
        '"aid"' in file.head or '"begin_time"' in file.head
    )


def _folders_read(folder: Path, files: list[str], folders: list[str]) -> list[str] | None:
    """A download holds more audio than any one subset has."""
    return ["audio"] if set(_NAMES) & set(files) else None


def read(path: Path, options: Options) -> Iterator[Chunk]:
    if path.is_dir():
        path = next(filter(is_file, map(path.joinpath, _NAMES)), path / _NAMES[0])
    return chunk_records(_records(path, options), path.parent)


def _records(path: Path, options: Options) -> Iterator[Record]:
    as_written = options.columns.get("text") == "text_tn"
    for number, audio in enumerate(read_list(path, "audios", options), 1):
        where = f"{path}, recording {number}"
        try:
            for segment in audio.get("segments") or ():
                yield f"{where}, {segment['sid']}", _row(audio["path"], segment, as_written)
        except KeyError as error:
            raise CorpusError(f"{where}: the key {error} is missing") from None
        except (TypeError, AttributeError) as error:
            raise CorpusError(f"{where}: a value has the wrong type ({error})") from None


def _row(path: str, segment: dict[str, Any], as_written: bool) -> dict[str, Any]:
    text = segment["text_tn"] if "text_tn" in segment else segment["text"]
    row = {
        "id": segment["sid"],
        "path": path,
        "start": segment["begin_time"],
        "end": segment["end_time"],
        "subsets": " ".join(name.strip("{}") for name in segment.get("subsets") or ()),
        "_skipme": bool(_NO_SPEECH.fullmatch(text)),
    }
    if as_written:
        row["text_tn"] = text
    else:
        row["text"] = _MARK.sub(lambda tag: _MARKS[tag[1]], text) if "<" in text else text
    if segment.get("speaker", "N/A") != "N/A":
        row["speaker"] = segment["speaker"]
    if "confidence" in segment:
        row["confidence"] = segment["confidence"]
    return row


FORMAT = Format(
    ("gigaspeech", "wenetspeech"),
    one_by_one(read),
    _recognises,
    reads_folders=True,
    folders_read=_folders_read,
)
