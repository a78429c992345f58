"""Keeps training and held-out rows apart, by the names of their folders, files and subsets."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from fastio.corpus.interpret import roles
from fastio.corpus.interpret.cells import read_strings
from fastio.corpus.parse.chunks import Chunk, Options
from fastio.errors import CorpusError, SettingError

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPLIT = re.compile(
    r"(train|test|tst|dev|val|valid|validate|validation|eval|evaluation|h[eo]ldout)(ing|set|data)?"
)
_HELD_OUT = re.compile(r"(h[eo]ld)[-_ ]?out", re.I)
_TRAINING = "train"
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
        if len(found) > 1 and set(found) - {"", _TRAINING}:
            return list(found.values())
    return []


def chosen_subsets(
    chunks: Iterable[Chunk], options: Options, *, is_strict: bool = False
) -> Iterator[Chunk]:
    """The rows of `options.subset`. Without one, a strict source must not mix splits."""
    wanted = {name.casefold() for name in options.subset}
    seen: dict[str, None] = {}
    for chunk in chunks:
        column = next(filter(None, (roles.find_column(n, chunk.columns) for n in _COLUMNS)), None)
        if wanted and column is None and len(chunk):
            raise SettingError(
                f"{chunk.place(0)}: subset= needs a column {' or '.join(map(repr, _COLUMNS))}; "
                "without one, pass the split's own folder or manifest"
            )
        if column is None or not (wanted or is_strict):
            yield chunk
            continue
        cells, positions = read_strings(chunk, column).encode_as_dictionary()
        seen |= dict.fromkeys(name for cell in cells for name in cell.split())
        if wanted:
            fits = [not wanted.isdisjoint(cell.casefold().split()) for cell in cells]
            yield _taken(chunk, [row for row, cell in enumerate(positions.tolist()) if fits[cell]])
        elif mixed_splits(f"{name}/" for name in seen):
            raise CorpusError(
                f"{chunk.place(0)}: the corpus has the splits {', '.join(list(seen)[:12])}; choose "
                f"one with subset={next(iter(seen))!r}, or several with a list"
            )
        else:
            yield chunk
    if missing := wanted - {name.casefold() for name in seen}:
        raise SettingError(f"no row is in the subset {min(missing)!r}, only in {list(seen)[:12]}")


def _taken(chunk: Chunk, rows: list[int]) -> Chunk:
    if len(rows) == len(chunk):
        return chunk
    positions = np.array(rows, np.int64)
    columns = {
        name: [cells[row] for row in rows] if isinstance(cells, list) else cells.take(positions)
        for name, cells in chunk.columns.items()
    }
    return replace(chunk, columns=columns, place=partial(_place, chunk, rows))


def _place(chunk: Chunk, rows: list[int], row: int) -> str:
    return chunk.place(rows[row])
