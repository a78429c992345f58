"""Keeps training and held-out rows apart, by the names of their folders, files and subsets."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.discover.files import is_audio_name
from fastio.corpus.interpret import roles
from fastio.corpus.interpret.cells import read_labels
from fastio.corpus.parse.chunks import Chunk, Options, as_list
from fastio.errors import CorpusError, SettingError

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPLIT = re.compile(
    r"(train|test|tst|dev|val|valid|validate|validation|eval|evaluation|h[eo]ldout)(ing|set|data)?"
)
_HELD_OUT = re.compile(r"(h[eo]ld)[-_ ]?out", re.I)
_TRAINING = "train"
_SPLIT_COLUMNS = ("split", "set", "partition")
_COLUMNS = ("split", "subset", "subsets", "set", "partition")


@lru_cache(4096)
def _split_of_name(name: str, is_file: bool) -> str | None:
    words = [word.lower() for word in _WORD.findall(_HELD_OUT.sub(r"\1out", name))]
    # A folder may be named after a book, in whose title any word can come.
    for word in reversed(words if is_file else words[:1] + words[-1:]):
        if found := _SPLIT.fullmatch(word):
            # `dev-clean` and `dev-other` are two splits; all rows for training are one.
            return found[1] if is_file or found[1] == _TRAINING else " ".join(words)
    return None


def _split_of(path: str) -> str:
    """The last split that a relative path names. That of a folder ends in a slash."""
    *folders, file = path.split("/")
    named = [*(_split_of_name(folder, False) for folder in folders), _split_of_name(file, True)]
    return next(filter(None, reversed(named)), "")


def mixed_splits(paths: Iterable[str]) -> list[str]:
    """A path of each split, if some are held out from others; else nothing."""
    examples: dict[str, str] = {}
    twins: dict[str, dict[str, str]] = defaultdict(dict)
    for path in paths:
        examples.setdefault(_split_of(path), path)
        # No two titles differ only in such a word, as `my_train_clips` and `my_test_clips` do.
        top = path.partition("/")[0]
        if split := _split_of_name(top, True):
            twins[top.lower().replace(split, "")].setdefault(split, path)
    for found in (examples, *twins.values()):
        if _are_mixed(found):
            return list(found.values())
    return []


def refuse_mixed_matches(pattern: str, matches: Sequence[str]) -> None:
    """`matches` are named from the folder that they share. That of a folder ends in a slash."""
    examples: dict[str, str] = {}
    for match in matches:
        # A clip may be called `test_1.wav`.
        split = _split_of(match.rpartition("/")[0] + "/" if is_audio_name(match) else match)
        # A pattern such as `dev-*` names its split.
        word = next(filter(None, map(_SPLIT.fullmatch, split.split())), None)
        examples.setdefault(word[1] if word else "", match)
    if _are_mixed(examples):
        raise CorpusError(
            f"{pattern} matches several splits, such as {', '.join(map(repr, examples.values()))}; "
            "pass a pattern for the one that you want, or a list of them to join them"
        )


def _are_mixed(splits: Collection[str]) -> bool:
    return len(splits) > 1 and bool(set(splits) - {"", _TRAINING})


def chosen_rows(
    chunks: Iterable[Chunk], options: Options, item_of: Mapping[Path | None, int] = {}
) -> Iterator[Chunk]:
    """The rows of `split=` and `subset=`. No item of the source may mix splits unasked."""
    wanted = {"split": options.split, "subset": options.subset}
    seen: dict[str, dict[str, None]] = defaultdict(dict)
    examples: dict[tuple[int | None, str], dict[str, str]] = defaultdict(dict)
    for chunk in chunks:
        columns = [found for name in _COLUMNS if (found := roles.find_column(name, chunk.columns))]
        for argument, names in wanted.items():
            if names and len(chunk):
                columns.remove(column := _column_for(argument, columns, chunk, options))
                chunk = _rows_named(chunk, column, names, seen[argument])
        for column in columns:
            _refuse_mixed_rows(chunk, column, examples[item_of.get(chunk.file), column])
        yield chunk
    for argument, names in wanted.items():
        known = {name.casefold() for name in seen[argument]}
        if missing := [name for name in names if name.casefold() not in known]:
            raise SettingError(
                f"no row is in the {argument} {missing[0]!r}, only in {list(seen[argument])[:12]}"
            )


def _argument_for(column: str) -> str:
    return "split" if roles.plain(column) in _SPLIT_COLUMNS else "subset"


def _column_for(argument: str, columns: list[str], chunk: Chunk, options: Options) -> str:
    if not columns:
        raise SettingError(
            f"{chunk.place(0)}: {argument}= needs a column {' or '.join(map(repr, _COLUMNS))}; "
            "without one, pass the split's own folder or manifest"
        )
    if argument == "subset" and not options.split and len(columns) > 1:
        # Alone, `subset=` may name the values of either column.
        named = {name.casefold() for name in options.subset}
        for column in columns:
            if any(named & _names(cell) for cell in _labels(chunk, column)[0]):
                return column
    return next((each for each in columns if _argument_for(each) == argument), columns[0])


def _labels(chunk: Chunk, column: str) -> tuple[list[str], NDArray[np.int32]]:
    try:
        return read_labels(chunk, column)
    except CorpusError:  # Lists of names, or objects.
        cells = [
            " ".join(map(str, cell))
            if isinstance(cell, list)
            else cell
            if type(cell) is str
            else ""
            for cell in as_list(chunk.columns[column])
        ]
        return read_labels(replace(chunk, columns={column: cells}), column)


def _names(cell: str) -> set[str]:
    """A row of GigaSpeech is in several subsets."""
    return {cell.strip().casefold(), *cell.casefold().split()}


def _rows_named(chunk: Chunk, column: str, names: Iterable[str], seen: dict[str, None]) -> Chunk:
    cells, positions = _labels(chunk, column)
    wanted = {name.casefold() for name in names}
    seen |= dict.fromkeys(name for cell in cells for name in cell.split() or [""])
    seen |= dict.fromkeys(cell.strip() for cell in cells if cell.strip().casefold() in wanted)
    fits = np.array([not wanted.isdisjoint(_names(cell)) for cell in cells])
    return chunk.take(np.flatnonzero(fits[positions]))


def _refuse_mixed_rows(chunk: Chunk, column: str, examples: dict[str, str]) -> None:
    if not len(chunk):
        return
    for cell in _labels(chunk, column)[0]:
        # In a column of this name, any word is a split. Numbers are folds or shards.
        is_split = roles.plain(column) == "split" and any(map(str.isalpha, cell))
        for name in [cell.strip()] if is_split else cell.split() or [""]:
            examples.setdefault(_split_of_name(name, False) or name.lower() * is_split, name)
    if _are_mixed(examples):
        names = [
            examples[split]
            for split in sorted(
                examples, key=lambda s: (s != _TRAINING, s != "" or not examples[s])
            )
        ]
        argument = _argument_for(column)
        raise CorpusError(
            f"{chunk.place(0)}: the corpus has the splits {', '.join(map(repr, names[:12]))}; "
            f"choose one with {argument}={names[0]!r}, or several with a list"
        )


def are_split_names(names: Iterable[str]) -> bool:
    return all(_split_of_name(name, False) and " " not in name for name in names)
