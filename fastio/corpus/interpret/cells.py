"""Turns a chunk's cells into text and numbers, or says which one is wrong."""

from __future__ import annotations

import math
import os
import re
import reprlib
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.discover.files import is_audio_name
from fastio.corpus.parse.chunks import Cells, Chunk, as_list, is_text, numbers_of, present
from fastio.corpus.table import arrow as pa
from fastio.corpus.table.strings import Strings
from fastio.errors import CorpusError

_DECIMAL = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):(\d\d(?:[.,]\d+)?)", re.ASCII)

NESTED_REMEDY = (
    "make a dict with 'path' and 'text' for each row, and pass those to Corpus.from_records"
)


def bad_cell(chunk: Chunk, name: str, row: int, problem: str) -> CorpusError:
    value = as_list(chunk.columns[name][row : row + 1])[0]
    return CorpusError(f"{chunk.place(row)}: {name!r} is {reprlib.repr(value)}, {problem}")


def read_strings(chunk: Chunk, name: str) -> Strings:
    """Absent values become empty, and numbers, such as a speaker's, their digits."""
    cells = chunk.columns[name]
    if not isinstance(cells, list):
        if is_text(cells.type):
            return Strings.of_arrow(cells)
        if pa.types.is_integer(cells.type):
            return Strings.of_arrow(cells.cast(pa.string()))
    texts = [cell if type(cell) is str else _text_of(cell) for cell in as_list(cells)]
    if None in texts:
        row = texts.index(None)
        is_nested = isinstance(as_list(cells)[row], list | dict)
        raise bad_cell(chunk, name, row, "but must be text" + f"; {NESTED_REMEDY}" * is_nested)
    try:
        return Strings.of(texts)  # type: ignore[arg-type]
    except UnicodeEncodeError as error:
        raise bad_cell(chunk, name, texts.index(error.object), "not valid Unicode") from None


def read_labels(chunk: Chunk, name: str) -> tuple[list[str], NDArray[np.int32]]:
    """The distinct values as text, and each row's position among them."""
    cells = chunk.columns[name]
    if not isinstance(cells, list) or set(map(type, cells)) != {str}:
        return read_strings(chunk, name).encode_as_dictionary()
    places = {label: place for place, label in enumerate(dict.fromkeys(cells))}
    if not all(map(str.isascii, places)):
        read_strings(chunk, name)  # Names a row that is not valid Unicode.
    return list(places), np.fromiter(map(places.__getitem__, cells), np.int32, len(cells))


def _text_of(cell: Any) -> str | None:
    if cell is None:
        return ""
    if isinstance(cell, float | np.floating):
        # pandas writes NaN for an empty cell, and then the column's integers as floats.
        return "" if math.isnan(cell) else str(cell).removesuffix(".0")
    if isinstance(cell, os.PathLike):
        return os.fsdecode(cell)
    return str(cell) if isinstance(cell, str | Real) and not isinstance(cell, bool) else None


def are_audio_names(names: Strings) -> bool:
    """Whether all have the same audio extension, and no white space around them."""
    if not len(names) or not is_audio_name(first := names[0]) or first != first.strip():
        return False
    if not names.all_end_with(first[first.rfind(".") :]):
        return False
    return bool((np.frombuffer(names.data, np.uint8)[names.bounds[:-1]] > ord(" ")).all())


def holds_lists(cells: Cells) -> bool:
    first = next((cell for cell in as_list(cells[:32]) if cell is not None), None)
    return isinstance(first, list | tuple) or bool(getattr(first, "ndim", 0))


def absent(chunk: Chunk, name: str) -> NDArray[np.bool_]:
    cells = chunk.columns[name]
    if not isinstance(cells, list):
        return ~present(cells)
    is_absent = (cell is None or (isinstance(cell, float) and math.isnan(cell)) for cell in cells)
    return np.fromiter(is_absent, bool, len(cells))


def read_numbers(chunk: Chunk, name: str, role: str | None = None) -> NDArray[np.float64]:
    """Finite numbers, none negative; NaN where a cell is empty."""
    cells = chunk.columns[name]
    if (numbers := numbers_of(_as_numbers(cells))) is None:
        numbers = np.fromiter(map(parse_number, as_list(cells)), np.float64, len(cells))
    if (wrong := np.flatnonzero(np.isinf(numbers) | (numbers < 0))).size:
        hint = f"; if the column is not the {role}, pass columns={{{role!r}: None}}" if role else ""
        raise bad_cell(chunk, name, int(wrong[0]), f"but must be a number, zero or more{hint}")
    return numbers


def _as_numbers(cells: Cells) -> Cells:
    """Text that is only digits and points needs no Python for each cell."""
    is_arrow_text = not isinstance(cells, list) and is_text(cells.type)
    if is_arrow_text and not Strings.of_arrow(cells).data.translate(None, b"0123456789."):
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64())  # type: ignore[union-attr]
    return cells


def parse_number(cell: Any) -> float:
    """NaN for an empty cell and infinity for a wrong one. Reads 1.5, 1,5 and 0:01.5 alike."""
    if cell is None:
        return math.nan
    if isinstance(cell, Real) and not isinstance(cell, bool):
        return float(cell) if not abs(cell) > 1e300 else math.inf  # type: ignore[operator]
    text = str(cell).strip()
    if _DECIMAL.fullmatch(text):
        return float(text.replace(",", "."))
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, seconds = clock.groups("0")
        return int(hours) * 3600 + int(minutes) * 60 + float(seconds.replace(",", "."))
    return math.nan if text.lower() in ("", "nan", "na", "n/a", "null", "none") else math.inf
