"""Tables without a header: LJSpeech's `metadata.csv`, and the file lists of VITS and Piper."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from fastio.corpus import delimited
from fastio.corpus.chunks import Chunk, Options
from fastio.corpus.files import USUAL_SUFFIXES, is_audio_name
from fastio.corpus.locating import search_folders
from fastio.errors import CorpusError

AUDIO_FOLDERS = ("wavs", "wav", "audio", "clips", "flac", "mp3")
_LABEL = re.compile(r"[\w-]{1,64}")
_LANGUAGE = re.compile(r"[A-Za-z]{2,3}([-_]\w{2,8})?")


def read(path: Path, options: Options, *, style: str) -> Iterator[Chunk]:
    """`style` is the name of the format, which may settle what a third column means."""
    layout = delimited.find_layout(path, options)
    if layout is None:
        raise CorpusError(f"{path}: expected lines such as 'LJ001-0001|Its transcript.'")
    roles, suffix = None, None
    for chunk in delimited.read_chunks(path, layout, options, needed_cells=2):
        chunk.columns = {str(number): cells for number, cells in enumerate(chunk.columns.values())}
        roles = roles or _roles(chunk, style, options)
        if roles.get("text") == "2" and "speaker" not in roles:
            # LJSpeech's third column is the normalised text, which its variants often leave out.
            raw, normalised = chunk.columns["1"], chunk.columns["2"]
            chunk.columns["2"] = [new or old for old, new in zip(raw, normalised, strict=True)]
        chunk.roles, chunk.subfolders = roles, AUDIO_FOLDERS
        column = options.columns.get("path") or "0"
        if column in chunk.columns:
            suffix = add_suffixes(chunk, column, suffix, options)
        yield chunk


def _roles(chunk: Chunk, style: str, options: Options) -> dict[str, str]:
    rest = list(chunk.columns.values())[1:]
    if len(rest) <= 1:
        return {"path": "0", "text": "1"}
    if len(rest) == 2:
        second_is_label, third_is_label = _are_speakers(*rest), _are_speakers(*rest[::-1])
        if style in ("vits", "piper") or (
            style == "filelist" and second_is_label and not third_is_label
        ):
            return {"path": "0", "speaker": "1", "text": "2"}
        if style == "filelist" and third_is_label and not second_is_label:
            return {"path": "0", "text": "1", "speaker": "2"}
        if style == "ljspeech" or not second_is_label:
            return {"path": "0", "text": "2"}
    elif (
        len(rest) == 3
        and _are_speakers(rest[0], rest[2])
        and all(map(_LANGUAGE.fullmatch, rest[1]))
    ):
        return {"path": "0", "speaker": "1", "language": "2", "text": "3"}
    elif len(rest) == 3 and _are_speakers(rest[2], rest[1]) and not _are_speakers(*rest[:2]):
        return {"path": "0", "text": "2", "speaker": "3"}
    if "text" in options.columns:
        return {"path": "0"}
    raise CorpusError(
        f"{chunk.place(0)}: cannot tell which of the {len(rest) + 1} columns is the transcript; "
        "give their positions, as in columns={'path': 0, 'speaker': 1, 'text': 2}"
    )


def _are_speakers(cells: list[str], others: list[str]) -> bool:
    """Whether `cells` are names or numbers, rather than another spelling of `others`."""
    names = {cell.strip() for cell in cells}
    if not any(others) or any(
        a == b for a, b in zip(cells, others, strict=True) if not a.isdigit()
    ):
        return False
    if all(name.isdigit() for name in names):
        return True
    if "" in names or max(map(len, names)) > 64:
        return False
    if len(names) <= len(set(others)) / 2:
        return True
    # Too few rows to show repeats: a single word beside sentences.
    beside_sentences = sum(" " in other.strip() for other in others) > len(others) / 2
    return beside_sentences and all(_LABEL.fullmatch(name) for name in names)


def add_suffixes(chunk: Chunk, column: str, suffix: str | None, options: Options) -> str | None:
    """Completes names that lack an extension. Returns the one used, to pass for the next chunk."""
    names = [name.strip() for name in chunk.columns[column]]
    if bare := [name for name in names if name and not is_audio_name(name)]:
        found = _find_suffix(bare[:4], chunk, options) if suffix is None else suffix
        chunk.columns[column] = [n if not n or is_audio_name(n) else n + found for n in names]
        return found
    return suffix


def _find_suffix(names: list[str], chunk: Chunk, options: Options) -> str:
    folders = search_folders(options.audio_root or chunk.folder, chunk.subfolders)
    for suffix in (*USUAL_SUFFIXES, ""):
        for folder in folders:
            for name in names:
                if os.path.isfile(os.path.join(folder, name.replace("\\", "/") + suffix)):
                    return suffix
    return ".wav"
