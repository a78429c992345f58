"""A folder of audio, with each transcript, if there is one, in a `.txt` or `.lab` beside it."""

from collections.abc import Iterator
from pathlib import Path

from fastio.corpus.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.files import is_audio_name, walk
from fastio.corpus.text import read_text
from fastio.errors import CorpusError


def read(path: Path, options: Options) -> Iterator[Chunk]:
    return chunk_records(_records(path, options), path, exact_paths=options.audio_root is None)


def _records(root: Path, options: Options) -> Iterator[Record]:
    found = False
    for prefix, files in walk(root):
        present = set(files)
        for name in filter(is_audio_name, files):
            row = {"path": prefix + name}
            stem = name.rpartition(".")[0]
            if beside := [stem + end for end in (".txt", ".lab") if stem + end in present]:
                row["text"] = read_text(root / prefix / beside[0], options)
            found = True
            yield f"{root}/{prefix}{name}", row
    if not found:
        raise CorpusError(f"{root} holds neither audio files nor a manifest that fastio knows")
