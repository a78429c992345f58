"""Finds the cells of a block's lines at once, for the lines that need no closer look."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.parse.layout import ONE_ROW_A_LINE, Layout

_MAY_START_A_SPACE = np.zeros(256, bool)
_MAY_START_A_SPACE[[*range(ord(" ") + 1), 0xC2, 0xE1, 0xE2]] = True
_WIDE_SPACE = "\u3000".encode()


class PlainLines(NamedTuple):
    bounds: NDArray[np.int64]
    """Of all the lines, each with its line end."""
    is_plain: NDArray[np.bool_]
    starts: NDArray[np.int64]
    """For each line and column; of no meaning where the line is not plain."""
    ends: NDArray[np.int64]


def find_cells(block: bytes, layout: Layout) -> PlainLines:
    data = np.frombuffer(block, np.uint8)
    marks = np.flatnonzero((data == ord(layout.separator)) | (data == ord("\n")))
    is_last = data[marks] == ord("\n")
    bounds = np.append(0, marks[is_last] + 1)
    quotes = np.flatnonzero(data == ord('"')) if b'"' in block else marks[:0]
    quotes_before = np.searchsorted(quotes, bounds)
    is_csv = layout.separator not in ONE_ROW_A_LINE and len(quotes) > 0
    if is_csv:
        lines = np.cumsum(is_last) - is_last
        is_outside = is_last | ((np.searchsorted(quotes, marks) - quotes_before[lines]) % 2 == 0)
        marks, is_last = marks[is_outside], is_last[is_outside]

    lasts = np.flatnonzero(is_last)
    is_plain = np.diff(lasts, prepend=-1) == layout.width
    ends = marks.take(lasts[:, None] + np.arange(1 - layout.width, 1), mode="clip")
    starts = np.column_stack([bounds[:-1], ends[:, :-1] + 1])
    explained = 0
    if is_csv:
        first, last = data.take(starts, mode="clip"), data[ends - 1]
        is_quoted = (first == ord('"')) & (last == ord('"')) & (ends - starts > 1)
        starts, ends = starts + is_quoted, ends - is_quoted
        explained = 2 * is_quoted.sum(axis=1)
    is_plain &= np.diff(quotes_before) == explained

    # A row that starts with a space may be blank, and files joined with `cat` repeat the header.
    first, second = (data.take(starts[:, 0] + step, mode="clip") for step in (0, 1))
    is_plain &= (ends[:, 0] > starts[:, 0]) & ~_MAY_START_A_SPACE[first]
    is_plain &= (first != _WIDE_SPACE[0]) | (second != _WIDE_SPACE[1])
    if layout.header and (name := layout.header[0].encode()):
        size = sum(len(each.encode()) for each in layout.header)
        is_plain &= (first != name[0]) | ((ends - starts).sum(axis=1) != size)
    return PlainLines(bounds, is_plain, starts, ends)
