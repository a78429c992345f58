"""VCTK: `txt/SPEAKER/*.txt`, with the audio in `wav48/` or `wav48_silence_trimmed/`."""

import re
from collections.abc import Iterator
from pathlib import Path

from fastio.corpus.discover.files import is_audio_name, list_folder, walk
from fastio.corpus.discover.splits import mixed_splits
from fastio.corpus.formats.format import Format, one_by_one
from fastio.corpus.notices import warn_left_out
from fastio.corpus.parse.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.parse.text import read_text
from fastio.errors import CorpusError


def _audio_folder(folders: list[str]) -> str | None:
    """None unless these are the folders of VCTK. Copies at other rates are `wav22` and the like."""
    found = [name for name in folders if name.startswith("wav")]
    return max(found, key=lambda name: "48" in name) if found and "txt" in folders else None


def _folders_read(folder: Path, files: list[str], folders: list[str]) -> list[str] | None:
    """`txt/` must hold a folder for each speaker; without those, this is a plain folder."""
    if (audio := _audio_folder(folders)) is None or not list_folder(folder / "txt")[1]:
        return None
    if any(name.lower().startswith("metadata.") for name in files):
        return None
    return ["txt", *(name for name in folders if name == audio or re.match(r"wav\d\d", name))]


def read(path: Path, options: Options) -> Iterator[Chunk]:
    if (audio := _audio_folder(list_folder(path)[1])) is None:
        raise CorpusError(f"{path} must hold the folders txt and wav48 (or wav48_silence_trimmed)")
    records = _records(path, audio, options)
    return chunk_records(records, path, exact_paths=options.audio_root is None)


def _records(root: Path, audio: str, options: Options) -> Iterator[Record]:
    transcripts = {
        prefix + name[:-4]: root / "txt" / prefix / name
        for prefix, files, _ in walk(root / "txt")
        for name in files
        if name.lower().endswith(".txt")
    }
    if mixed := mixed_splits(f"{name}/" for name in list_folder(root / audio)[1]):
        raise CorpusError(f"{root / audio} holds the splits {', '.join(mixed)}; list their files")
    unlisted = []
    for prefix, files, _ in walk(root / audio):
        for name in filter(is_audio_name, files):
            stem = name.rpartition(".")[0].removesuffix("_mic1")
            if stem.endswith("_mic2"):  # The same speech again; earlier releases have only mic1.
                continue
            if (transcript := transcripts.pop(prefix + stem, None)) is None:
                unlisted.append(name)
                continue
            row = {"id": stem, "path": f"{audio}/{prefix}{name}", "speaker": prefix.rstrip("/")}
            yield str(transcript), row | {"text": read_text(transcript, options)}
    warn_left_out(root, unlisted, "audio files that have no transcript")
    warn_left_out(root, list(transcripts), "transcripts that have no audio")


FORMAT = Format(("vctk",), one_by_one(read), reads_folders=True, folders_read=_folders_read)
