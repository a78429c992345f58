"""LibriSpeech and LibriTTS: `SPEAKER/CHAPTER/` folders, each with a file of transcripts."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from fastio.corpus.discover.files import is_audio_name, list_folder, walk
from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.parse.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.parse.text import place, read_keyed_lines, read_text
from fastio.errors import CorpusError

_CHAPTER_SUFFIXES = (".trans.txt", ".trans.tsv")
_UTTERANCE_SUFFIX = ".normalized.txt"


def is_transcript(name: str) -> bool:
    return name.lower().endswith((*_CHAPTER_SUFFIXES, _UTTERANCE_SUFFIX))


def _recognises(file: Preview) -> bool:
    return is_transcript(file.path.name) or bool(
        re.match(r"\s*\d+-\d+-\d{4} +[^|\t,; ]", file.head)
    )


def read(path: Path, options: Options) -> Iterator[Chunk]:
    """`path` is a folder at any level, or one chapter's transcripts."""
    folders: Iterable[tuple[str, list[str]]]
    if path.is_dir():
        root, folders = path, ((prefix, files) for prefix, files, _ in walk(path))
    else:
        audio = filter(is_audio_name, list_folder(path.parent)[0])
        root, folders = path.parent, [("", [path.name, *audio])]
    records = _records(root, folders, path, options)
    return chunk_records(records, root, exact_paths=options.audio_root is None)


def _records(
    root: Path, folders: Iterable[tuple[str, list[str]]], source: Path, options: Options
) -> Iterator[Record]:
    for prefix, files in folders:
        audio = {name.rpartition(".")[0]: name for name in reversed(files) if is_audio_name(name)}
        chapters = [n for n in files if n.lower().endswith(_CHAPTER_SUFFIXES) or n == source.name]
        for where, name, row in _transcripts(root / prefix, files, chapters, options):
            usual_suffix = ".wav" if "_" in name else ".flac"
            row |= {"path": prefix + audio.pop(name, name + usual_suffix)}
            yield where, row | {"speaker": re.split("[-_]", name)[0]}


def _transcripts(
    folder: Path, files: list[str], chapters: list[str], options: Options
) -> Iterator[tuple[str, str, dict[str, str]]]:
    for chapter in chapters:
        for name, (line, text) in read_keyed_lines(folder / chapter, options).items():
            where = place(folder / chapter, line)
            if not re.fullmatch(r"[^-_]+[-_].+", name):
                raise CorpusError(f"{where}: expected an id such as 19-198-0001, got {name!r}")
            if chapter.lower().endswith(".tsv"):
                original, _, normalised = text.partition("\t")
                yield where, name, {"text": normalised or original, "original_text": original}
            else:
                yield where, name, {"text": text}
    for file in () if chapters else files:
        if file.endswith(_UTTERANCE_SUFFIX):
            text = read_text(folder / file, options)
            yield str(folder / file), file.removesuffix(_UTTERANCE_SUFFIX), {"text": text}


FORMAT = Format(
    ("librispeech", "libritts"),
    one_by_one(read),
    _recognises,
    reads_folders=True,
    marks_tree=is_transcript,
)
