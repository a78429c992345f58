"""Tables without a header: LJSpeech's `metadata.csv`, and the file lists of VITS and Piper."""

import operator
import os
import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import islice, product
from pathlib import Path

from fastio.corpus import delimited
from fastio.corpus.cells import bad_cell
from fastio.corpus.chunks import Chunk, Options
from fastio.corpus.files import USUAL_SUFFIXES, is_audio_name
from fastio.corpus.layout import find_layout
from fastio.corpus.locating import search_folders
from fastio.corpus.notices import warn
from fastio.errors import CorpusError

AUDIO_FOLDERS = ("wavs", "wav", "audio", "clips", "flac", "mp3")
_LJSPEECH = {"path": "0", "text": "2"}
_MAX_NAME_LENGTH = 64
_NAMES_TRIED = 4
_DIGIT = re.compile(r"\d")
_WORD = re.compile(r"[\w-]+")
_ROWS_COMPARED = 50
_CHARACTERS_COMPARED = 200
# Spreadsheets also write 120 as 120.00 or 1,20E+02.
_NUMBER = re.compile(r"\d+([.,]0+)?|\d([.,]\d+)?[eE]\+?\d+")
_FRACTION = re.compile(r"\d+[.,]\d+")
_LANGUAGE = re.compile(r"[A-Za-z]{2,3}([-_]\w{2,8})?")


def read(path: Path, options: Options, *, style: str) -> Iterator[Chunk]:
    """`style` is the name of the format, which may settle what a third column means."""
    layout = find_layout(path, options)
    if layout is None:
        raise CorpusError(f"{path}: expected lines such as 'LJ001-0001|Its transcript.'")
    roles, suffix = None, None
    for chunk in delimited.read_chunks(path, layout, options, needed_cells=2):
        chunk.columns = {str(number): cells for number, cells in enumerate(chunk.columns.values())}
        roles = roles or _roles(chunk, style, options)
        if roles == _LJSPEECH and not options.columns:
            # The third column is the normalised text, which LJSpeech's variants often leave out.
            raw, normalised = chunk.columns["1"], chunk.columns["2"]
            chunk.columns["2"] = [new or old for old, new in zip(raw, normalised, strict=True)]
        elif None in (last := chunk.columns[str(layout.width - 1)]):
            where = chunk.place(last.index(None))
            raise CorpusError(
                f"{where}: expected {layout.width} cells separated by {layout.separator!r}"
            )
        chunk.roles, chunk.subfolders = dict(roles), AUDIO_FOLDERS
        if (column := options.columns.get("path") or roles["path"]) in chunk.columns:
            suffix = add_suffixes(chunk, column, suffix, options)
        yield chunk


def _roles(chunk: Chunk, style: str, options: Options) -> dict[str, str]:
    columns = {
        name: [(cell or "").strip() for cell in cells] for name, cells in chunk.columns.items()
    }
    path = max(columns, key=lambda name: sum(map(is_audio_name, columns[name])))
    del columns[path]
    if "text" in options.columns:
        return {"path": path}
    if (meanings := _meanings(list(columns.values()), style)) is None:
        raise CorpusError(
            f"{chunk.place(0)}: cannot tell which of the {len(chunk.columns)} columns is the "
            "transcript; give their positions, as in columns={'path': 0, 'speaker': 1, 'text': 2}"
        )
    if style == "filelist" and meanings == (None, "text"):
        _warn_unless_respelled(chunk, *columns.values())
    return {"path": path} | {
        role: name for role, name in zip(meanings, columns, strict=True) if role
    }


def _meanings(columns: list[list[str]], style: str) -> tuple[str | None, ...] | None:
    """The role of each column besides the path; None for LJSpeech's text before normalisation."""
    match columns:
        case [] | [_]:
            return ("text",) * len(columns)
        case [_, _] if style != "filelist":
            return (None, "text") if style == "ljspeech" else ("speaker", "text")
        case [first, second] if _are_measures(second) and not _are_measures(first):
            return None
        case [first, second]:
            return {
                (False, False): (None, "text"),
                (True, False): ("speaker", "text"),
                (False, True): ("text", "speaker"),
            }.get((_are_speakers(first, second), _are_speakers(second, first)))
        case [first, second, third] if _are_speakers(first, third):
            return (
                ("speaker", "language", "text") if all(map(_LANGUAGE.fullmatch, second)) else None
            )
        case [_, second, third] if _are_speakers(third, second):
            return (None, "text", "speaker")
    return None


def _are_measures(cells: list[str]) -> bool:
    """Whether `cells` are durations or scores, which are neither speakers nor transcripts."""
    fractions = [cell for cell in filter(_FRACTION.fullmatch, cells) if not _NUMBER.fullmatch(cell)]
    return len(fractions) > len(cells) / 2


def _warn_unless_respelled(chunk: Chunk, raw: list[str], normalised: list[str]) -> None:
    """Only LJSpeech's text before normalisation may be left out without a word."""
    filled = (row for row in range(len(raw)) if raw[row] and normalised[row])
    rows = list(islice(filled, _ROWS_COMPARED))
    unlike = [row for row in rows if not _are_alike(raw[row], normalised[row])]
    if len(unlike) > len(rows) / 2:
        row = unlike[0]
        warn(
            f"{chunk.place(row)}: took {normalised[row][:60]!r} for the transcript, and not "
            f"{raw[row][:60]!r}. If that is right, pass format='ljspeech'; if not, give the "
            "positions, as in columns={'path': 0, 'text': 1}"
        )


def _are_alike(*texts: str) -> bool:
    first, second = (text[:_CHARACTERS_COMPARED].casefold() for text in texts)
    return SequenceMatcher(None, first, second, autojunk=False).ratio() > 0.5


def _are_speakers(cells: list[str], others: list[str]) -> bool:
    """Whether `cells` are names or numbers, rather than another spelling of `others`."""

    def mostly(found: Iterable[object]) -> bool:
        return sum(map(bool, found)) > len(cells) / 2

    if not mostly(cells) or not mostly(others) or mostly(map(operator.eq, cells, others)):
        return False
    if mostly(map(_NUMBER.fullmatch, cells)):
        return True
    if mostly(map(_NUMBER.fullmatch, others)) or max(map(len, cells)) > _MAX_NAME_LENGTH:
        return False
    distinct, other_distinct = len(set(cells)), len(set(others))
    if 2 * min(distinct, other_distinct) <= max(distinct, other_distinct):
        return distinct < other_distinct
    # Too few rows to show repeats: a single word beside sentences.
    return all(map(_WORD.fullmatch, cells)) and mostly(" " in other for other in others)


def add_suffixes(chunk: Chunk, column: str, suffix: str | None, options: Options) -> str | None:
    """Completes names that lack an extension. Returns the one used, to pass for the next chunk."""
    names = [name.strip() for name in chunk.columns[column]]
    if not (bare := [name for name in names if name and not is_audio_name(name)]):
        return suffix
    # A total under the rows, or a header that was not recognised, must not pass for a clip.
    words = [name for name in bare if not _DIGIT.search(name)]
    if 0 < len(words) <= len(names) / 2 and _find_suffix(words, chunk, options) is None:
        raise bad_cell(chunk, column, names.index(words[0]), "which is not the name of a clip")
    if suffix is None and (suffix := _find_suffix(bare, chunk, options)) is None:
        suffix = ".wav"
    chunk.columns[column] = [n if not n or is_audio_name(n) else n + suffix for n in names]
    return suffix


def _find_suffix(names: list[str], chunk: Chunk, options: Options) -> str | None:
    folders = search_folders(options.audio_root or chunk.folder, chunk.subfolders)
    for folder, suffix, name in product(folders, (*USUAL_SUFFIXES, ""), names[:_NAMES_TRIED]):
        if os.path.isfile(os.path.join(folder, name.replace("\\", "/") + suffix)):
            return suffix
    return None
