"""AISHELL-1: `wav/SPLIT/SPEAKER/`, and one file in `transcript/` for all the splits."""

from collections.abc import Iterator
from pathlib import Path

from fastio.corpus.discover.files import audio_by_stem, list_folder
from fastio.corpus.discover.splits import mixed_splits
from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.notices import warn_left_out
from fastio.corpus.parse.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.parse.text import place, read_keyed_lines
from fastio.errors import CorpusError

_TRANSCRIPT = "transcript/aishell_transcript_v0.8.txt"


def _recognises(file: Preview) -> bool:
    return file.path.match(_TRANSCRIPT)


def _folders_read(folder: Path, files: list[str], folders: list[str]) -> list[str] | None:
    return ["", *folders] if _root(folder) else None


def _root(folder: Path) -> Path | None:
    """The corpus that this folder is, or holds audio of."""
    above = [each.parent for each in (folder, *folder.parents)[:3] if each.name == "wav"]
    return next((each for each in (folder, *above) if (each / _TRANSCRIPT).is_file()), None)


def read(path: Path, options: Options) -> Iterator[Chunk]:
    """`path` is the corpus, a folder of its audio, or its transcript."""
    folder = path if path.is_dir() else path.parents[1]
    if (root := _root(folder)) is None:
        raise CorpusError(f"{path} is not in a folder that holds wav/ and {_TRANSCRIPT}")
    folder = options.audio_root or (root / "wav" if folder == root else folder)
    if mixed := mixed_splits(f"{name}/" for name in list_folder(folder)[1]):
        raise CorpusError(
            f"{folder} holds the splits {', '.join(mixed)}; pass the folder of the one that you "
            "want, or a list of them to join them"
        )
    return chunk_records(_records(folder, root / _TRANSCRIPT, options), folder, exact_paths=True)


def _records(folder: Path, transcript: Path, options: Options) -> Iterator[Record]:
    if not (clips := audio_by_stem(folder)):
        raise CorpusError(f"{folder} holds no audio files; unpack each speaker's archive there")
    lines = read_keyed_lines(transcript, options)
    for name in filter(lines.__contains__, clips):
        line, text = lines[name]
        speaker = (folder / clips[name]).parent.name
        yield place(transcript, line), {"path": clips[name], "text": text, "speaker": speaker}
    unlisted = [path for name, path in clips.items() if name not in lines]
    warn_left_out(folder, unlisted, "audio files that have no transcript")


FORMAT = Format(
    ("aishell",), one_by_one(read), _recognises, reads_folders=True, folders_read=_folders_read
)
