"""YODAS and YODAS2: numbered shards in `audio/`, `text/` and `duration/`.

The first has a file for each utterance. The second has whole videos, and times in the ids.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastio.corpus.discover.files import list_folder
from fastio.corpus.discover.packed_audio import PackedAudio, archives_of, chunk_packed
from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.interpret.cells import parse_number
from fastio.corpus.parse import json_files
from fastio.corpus.parse.chunks import Chunk, Options, Record
from fastio.corpus.parse.text import place, read_keyed_lines
from fastio.errors import CorpusError

_TEXTS = re.compile(r"\d{8}\.(json|txt)")
_TIMES = re.compile(r".+-\d+-(\d+)-(\d+)")


def _recognises(file: Preview) -> bool:
    is_named_so = file.path.parent.name == "text" and _TEXTS.fullmatch(file.path.name)
    return bool(is_named_so and re.search(r"-\d+-\d{8}-\d{8}\b", file.head))


def _folders_read(folder: Path, files: list[str], folders: list[str]) -> list[str] | None:
    theirs = ["audio", "duration", "text"]
    return theirs if set(theirs) <= set(folders) and _shards(folder) else None


def _shards(folder: Path) -> list[Path]:
    return [folder / "text" / n for n in list_folder(folder / "text")[0] if _TEXTS.fullmatch(n)]


def read(path: Path, options: Options) -> Iterator[Chunk]:
    """`path` is a folder such as `en000`, or the text of one shard."""
    folder, shards = (path, _shards(path)) if path.is_dir() else (path.parents[1], [path])
    return chunk_packed(_records(folder, shards, options), folder)


def _records(folder: Path, shards: list[Path], options: Options) -> Iterator[Record]:
    root = options.audio_root or folder / "audio"
    named = re.fullmatch(r"([a-z]{2,3})\d{3}", folder.name)
    language = {"language": named[1]} if named else {}
    together = None
    for shard in shards:
        if (root / shard.stem).is_dir() or archives_of(root / shard.stem):
            audio = PackedAudio(root / shard.stem, options)
        else:  # All were unpacked into one folder.
            audio = together = together or PackedAudio(root, options)
        lengths = folder / "duration" / f"{shard.stem}.txt"
        lines = read_keyed_lines(lengths, options) if lengths.is_file() else {}
        seconds = {name: parse_number(length) for name, (_, length) in lines.items()}
        rows = (_segments if shard.suffix == ".json" else _clips)(shard, seconds, options)
        yield from (
            (where, row | language | audio.columns(f"{name}.wav")) for where, name, row in rows
        )


def _clips(
    shard: Path, seconds: dict[str, float], options: Options
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for name, (line, text) in read_keyed_lines(shard, options).items():
        yield place(shard, line), name, {"id": name, "text": text, "duration": seconds.get(name)}


def _segments(
    shard: Path, seconds: dict[str, float], options: Options
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for where, entry in json_files.read_records(shard, options):
        video, texts = entry.get("audio_id"), entry.get("text")
        if not isinstance(video, str) or not isinstance(texts, dict):
            raise CorpusError(f"{where}: expected an 'audio_id', and the utterances in 'text'")
        for name, text in texts.items():
            if (times := _TIMES.fullmatch(name)) is None:
                raise CorpusError(f"{where}: {name!r} does not end in -INDEX-START-END")
            # Subtitles may have no length, or outlast the video.
            start, end = int(times[1]) / 100, min(int(times[2]) / 100, seconds.get(video, math.inf))
            span = {"start": start, "end": end} if start < end else {"_skipme": True}
            yield where, video, {"id": name, "text": text, **span}


FORMAT = Format(
    ("yodas",), one_by_one(read), _recognises, reads_folders=True, folders_read=_folders_read
)
