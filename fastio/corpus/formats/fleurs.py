"""FLEURS: a TSV without a header for each split, whose clips are in a folder of its name."""

import re
from collections.abc import Iterator
from pathlib import Path

from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.parse.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.parse.text import place, read_lines
from fastio.errors import CorpusError

_LINE = re.compile(r"(\d+)\t([^\t]+\.wav)\t([^\t]*)\t([^\t]*)\t[^\t]*\t(\d+)\t([A-Za-z]+)\s*")
_SAMPLE_RATE = 16000


def _recognises(file: Preview) -> bool:
    return bool(_LINE.fullmatch(file.head.lstrip().partition("\n")[0]))


def read(path: Path, options: Options) -> Iterator[Chunk]:
    split = path.name.partition(".")[0]
    # Lhotse's download keeps the tables apart, in metadata/LANGUAGE/.
    folders = (f"audio/{split}", split, f"../../{path.parent.name}/{split}")
    found = tuple(name for name in folders if (path.parent / name).is_dir())
    return chunk_records(_records(path, options), path.parent, subfolders=found or folders[:2])


def _records(path: Path, options: Options) -> Iterator[Record]:
    is_language = re.fullmatch(r"[a-z]{2,3}(_[a-z]{4})?_([a-z]{2}|419)", path.parent.name)
    language = {"language": path.parent.name} if is_language else {}
    for number, line in read_lines(path, options):
        if not line.strip():
            continue
        if (found := _LINE.fullmatch(line)) is None:
            raise CorpusError(
                f"{place(path, number)}: expected FLEURS' seven cells separated by tabs, "
                f"got {line[:60]!r}"
            )
        sentence, name, raw, text, samples, gender = found.groups()
        row = {"path": name, "transcription": text, "duration": int(samples) / _SAMPLE_RATE}
        extras = {"raw_transcription": raw, "sentence_id": int(sentence), "gender": gender}
        yield place(path, number), row | extras | language


FORMAT = Format(("fleurs",), one_by_one(read), _recognises)
