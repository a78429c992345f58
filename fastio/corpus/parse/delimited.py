"""Reads a table with a separator into chunks, or names the line that does not fit."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from fastio._core import gather_spans
from fastio.audio.formats import AUDIO_SUFFIXES
from fastio.corpus.interpret import roles
from fastio.corpus.notices import warn
from fastio.corpus.parse.chunks import Cells, Chunk, Options
from fastio.corpus.parse.layout import (
    ONE_ROW_A_LINE,
    Layout,
    find_layout,
    is_clip_name,
    is_filler,
    split_line,
)
from fastio.corpus.parse.plain_lines import find_cells
from fastio.corpus.parse.text import place, read_blocks
from fastio.corpus.table.strings import Strings
from fastio.errors import CorpusError

_NAMES_AUDIO = re.compile(rf"\n[^\n]*\w({'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.I)

_BLOCK_BYTES = 2 << 20
_MIN_BYTES_FOR_ARROW = 1 << 20
"""Python splits a smaller file in less time than pyarrow takes to import."""

Row = tuple[int, list[Any]]
_NextRow = Callable[[], list[Any] | None]


class _Lines:
    """The lines of a file, a block at a time. A quoted cell may draw lines from later blocks."""

    def __init__(self, path: Path, options: Options) -> None:
        self._blocks = read_blocks(path, options, _BLOCK_BYTES)
        self._block, self._start = b"", 0
        self.number = 1
        """Of the next line."""

    def take_block(self) -> tuple[int, bytes] | None:
        """The lines that are left of the current block, which `seek` can go back into."""
        if not self._has_lines():
            return None
        self._block, self._start = self._block[self._start :], len(self._block) - self._start
        return self.number, self._block

    def seek(self, number: int, start_byte: int) -> None:
        self.number, self._start = number, start_byte

    def is_in(self, block: bytes) -> bool:
        return self._block is block

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> tuple[int, str]:
        if not self._has_lines():
            raise StopIteration
        start, end = self._start, self._block.index(b"\n", self._start)
        self.seek(self.number + 1, end + 1)
        return self.number - 1, self._block[start:end].decode()

    def _has_lines(self) -> bool:
        if self._start == len(self._block) and (found := next(self._blocks, None)):
            (self.number, self._block), self._start = found, 0
        return self._start < len(self._block)


def _skip_titles(path: Path, lines: _Lines, layout: Layout) -> None:
    for number, line in islice(lines, layout.first_line - 1):
        if layout.header is None and not is_filler(line):
            if is_clip_name(line.split()[0]) and not line.split()[0].isdigit():
                raise _wrong_width(path, (number, [line]), layout)
            warn(f"{place(path, number)}: took {line[:60]!r} for a title, and skipped it")


def _next_row(path: Path, lines: _Lines, layout: Layout, needed_cells: int) -> list[Any] | None:
    """Exactly `layout.width` cells; None for a line that is no row."""
    number, line = next(lines)
    cells: list[Any] = _cells(path, number, line, lines, layout)
    if not cells or (not cells[0].strip() and not "".join(cells).strip()):
        return None
    if len(cells) > layout.width:
        if "".join(cells[layout.width :]).strip():
            raise _wrong_width(path, (number, cells), layout)
        del cells[layout.width :]
    if layout.padded:
        cells = [cell.strip(" ") for cell in cells]
    if cells == layout.header:  # Files joined with `cat` repeat it.
        return None
    if len(cells) < min(needed_cells, layout.width):
        raise _wrong_width(path, (number, cells), layout)
    return cells + [None] * (layout.width - len(cells))


def _cells(path: Path, number: int, line: str, rest: _Lines, layout: Layout) -> list[str]:
    if layout.form:
        if (named := layout.form(line)) is None and not is_filler(line):
            raise CorpusError(
                f"{place(path, number)}: expected a line like those before it, got {line[:60]!r}"
            )
        return named or []
    if layout.separator not in ONE_ROW_A_LINE + " ":
        if '"' in line:
            return _quoted_row(path, number, line, rest, layout)
        return line.split(layout.separator)
    # One row a line, unless a line stops short of its cells inside a quoted one.
    cells = split_line(line, layout.separator, layout.width)
    if len(cells) < layout.width and _opens_a_quote(cells) and layout.separator != " ":
        short, cells = cells, _quoted_row(path, number, line, rest, layout)
        if len(cells) != layout.width or any(layout.separator in cell for cell in cells):
            raise _wrong_width(path, (number, short), layout)
    return cells


def _opens_a_quote(cells: list[str]) -> bool:
    return bool(cells) and cells[-1].startswith('"') and cells[-1].count('"') % 2 == 1


def _quoted_row(
    path: Path, number: int, line: str, rest: Iterator[tuple[int, str]], layout: Layout
) -> list[str]:
    """A quoted cell may hold line ends, so the parser draws further lines as it needs them."""
    continued = (text + "\n" for _, text in chain([(number, line)], rest))
    reader = csv.reader(
        continued, delimiter=layout.separator, strict=True, skipinitialspace=layout.padded
    )
    try:
        cells = next(reader)
    except csv.Error as error:
        raise _open_quote(path, number, str(error)) from None
    if reader.line_num > 1 and any(map(_NAMES_AUDIO.search, cells)):
        raise _open_quote(path, number, "it runs on into the next row")
    return cells


def _open_quote(path: Path, line: int, detail: str) -> CorpusError:
    return CorpusError(
        f"{place(path, line)}: a quoted cell is not closed properly ({detail}). Put the whole "
        'cell in quotes and double those inside it, as in """Yes,"" he said"'
    )


def _wrong_width(path: Path, row: Row, layout: Layout) -> CorpusError:
    number, cells = row
    hint = f"; is there a {layout.separator!r} in a cell?" if len(cells) > layout.width else ""
    return CorpusError(
        f"{place(path, number)}: expected {layout.width} cells separated by {layout.separator!r}, "
        f"found {len(cells)} in {layout.separator.join(cells)[:60]!r}{hint}"
    )


def read_chunks(
    path: Path, layout: Layout, options: Options, *, needed_cells: int | None = None
) -> Iterator[Chunk]:
    """Columns go by the header, else by position. Cells after `needed_cells` may be None."""
    header = layout.header or [""] * layout.width
    names = [name or str(position) for position, name in enumerate(header)]
    for name, count in Counter(names).items():
        if count > 1:
            raise CorpusError(f"{place(path, layout.first_line - 1)}: {count} columns are {name!r}")
    if needed_cells is None:
        # Editors strip the separators of empty cells from the end of a line.
        used = roles.assign(names, None, options.columns)
        needed = [names.index(used[role]) + 1 for role in ("path", "text") if role in used]
        needed_cells = max(needed, default=1) if layout.separator == "\t" else layout.width

    lines = _Lines(path, options)
    _skip_titles(path, lines, layout)
    next_row = partial(_next_row, path, lines, layout, needed_cells)
    can_split = not layout.padded and layout.separator != " "
    is_large = False
    while found := lines.take_block():
        is_large = is_large or len(found[1]) >= _MIN_BYTES_FOR_ARROW
        split = _split_block if can_split and is_large else _split_line_by_line
        numbers, cells = split(*found, lines, layout, next_row)
        if len(numbers):
            columns = dict(zip(names, cells, strict=True))
            yield Chunk(columns, partial(_place_of_row, path, numbers), path.parent, typed=False)


def _split_line_by_line(
    first: int, block: bytes, lines: _Lines, layout: Layout, next_row: _NextRow
) -> tuple[Sequence[int], list[Cells]]:
    lines.seek(first, 0)
    end = first + block.count(b"\n")
    numbers, rows = [], []
    while (number := lines.number) < end:
        if row := next_row():
            numbers.append(number)
            rows.append(row)
    return numbers, list(map(list, zip(*rows, strict=True)))


def _split_block(
    first: int, block: bytes, lines: _Lines, layout: Layout, next_row: _NextRow
) -> tuple[Sequence[int], list[Cells]]:
    """The same rows, with Python only for the lines that are not plain."""
    bounds, is_row, starts, ends = find_cells(block, layout)
    odd, cells, done = [], [], 0
    for line in np.flatnonzero(~is_row).tolist():
        if line >= done:
            lines.seek(first + line, int(bounds[line]))
            row, done = next_row(), lines.number - first
            is_row[line:done] = False
            if row:
                odd.append(line)
                cells += row
    if lines.is_in(block):
        lines.seek(first + len(is_row), len(block))
    is_present = np.ones(starts.shape, bool)
    if odd:
        texts = Strings.of(cell or "" for cell in cells)
        starts[odd] = len(block) + texts.bounds[:-1].reshape(len(odd), -1)
        ends[odd] = len(block) + texts.bounds[1:].reshape(len(odd), -1)
        is_present[odd] = np.reshape([cell is not None for cell in cells], (len(odd), -1))
        is_row[odd], block = True, block + texts.data
    if not is_row.all():
        starts, ends, is_present = starts[is_row], ends[is_row], is_present[is_row]
    columns = [
        Strings(*gather_spans(block, starts[:, n], ends[:, n])).to_text(is_present[:, n])
        for n in range(layout.width)
    ]
    return (first + np.flatnonzero(is_row)).data, columns


def read_with_header(path: Path, options: Options) -> Iterator[Chunk]:
    layout = find_layout(path, options)
    if layout is None or layout.header is None:
        raise CorpusError(
            f"{path}: found no header that names the audio's column; give its name with "
            "columns={'path': NAME}, or pass format='filelist' if there is no header"
        )
    return read_chunks(path, layout, options)


def _place_of_row(path: Path, lines: Sequence[int], row: int) -> str:
    return place(path, lines[row])
