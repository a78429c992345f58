"""A folder of audio, with each transcript, if there is one, in a `.txt` or `.lab` beside it."""

import re
from collections.abc import Iterator
from pathlib import Path

from fastio.corpus.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.files import is_audio_name, walk
from fastio.corpus.notices import warn
from fastio.corpus.text import read_text
from fastio.errors import CorpusError

_MAY_HOLD_TEXT = re.compile(r"^(transcript|metadata|manifest)|\.(csv|tsv|jsonl|xlsx)$", re.I)


def read(path: Path, options: Options) -> Iterator[Chunk]:
    return chunk_records(_records(path, options), path, exact_paths=options.audio_root is None)


def _records(root: Path, options: Options) -> Iterator[Record]:
    clips = transcripts = 0
    unread: list[str] = []
    for prefix, files in walk(root):
        present = set(files)
        for name in filter(is_audio_name, files):
            row = {"path": prefix + name}
            stem = name.rpartition(".")[0]
            if beside := [stem + end for end in (".txt", ".lab") if stem + end in present]:
                row["text"] = read_text(root / prefix / beside[0], options)
                transcripts += 1
            clips += 1
            yield f"{root}/{prefix}{name}", row
        unread = unread or [prefix + name for name in files if _MAY_HOLD_TEXT.search(name)]
    if not clips:
        raise CorpusError(f"{root} holds neither audio files nor a manifest that fastio knows")
    if unread and not transcripts and "text" not in options.columns:
        warn(
            f"{root}: read as a plain folder of audio, without transcripts. If {unread[0]!r} holds "
            "them, pass that file; if not, columns={'text': None}"
        )
