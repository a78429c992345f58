"""Tables whose rows list their clips: none, one or several, each loaded on its own."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.table.strings import Indices
from fastio.corpus.table.table import Parts, Table
from fastio.errors import SettingError


def clip_counts(lists: Parts, rows: Indices | None = None) -> Indices:
    """For each row, or each of `rows`. It reads only those rows of an index."""
    if rows is None:
        return np.diff(lists.bounds)
    return lists.bounds.take(rows + 1) - lists.bounds.take(rows)


def clip_numbers(lists: Parts, rows: Indices) -> Indices:
    """The places in `lists.clips` of these rows' clips, in row order."""
    counts = clip_counts(lists, rows)
    shifts = lists.bounds.take(rows) - (np.cumsum(counts) - counts)
    return np.asarray(np.repeat(shifts, counts) + np.arange(counts.sum()))


def reduce_by_row(function: np.ufunc, values: NDArray[Any], counts: Indices) -> NDArray[Any]:
    """From a value for each clip to one for each row, such as their sum; 0 without clips."""
    reduced, has_clips = np.zeros(len(counts), values.dtype), counts > 0
    reduced[has_clips] = function.reduceat(values, (np.cumsum(counts) - counts)[has_clips])
    return reduced


def total_seconds(table: Table, clip_seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each row's. One without clips may state how long its tokens last."""
    assert table.clip_lists is not None
    counts = clip_counts(table.clip_lists)
    stated = np.nan_to_num(table.column("duration"))
    return np.where(counts > 0, reduce_by_row(np.add, clip_seconds, counts), stated)


def with_clips(table: Table, clips: Table) -> Table:
    """The same rows, whose clips have changed one for one, as by trimming."""
    assert table.clip_lists is not None
    durations = np.where(clip_counts(table.clip_lists) > 0, np.nan, table.column("duration"))
    numbers = {**table.without_numbers("seconds").numbers, "duration": durations}
    return replace(table, numbers=numbers, clip_lists=replace(table.clip_lists, clips=clips))


def refuse_clip_lists(table: Table, what: str, remedy: str | None = None) -> None:
    if table.clip_lists is not None:
        remedy = remedy or "use it on corpus.clips, which has a row for each clip"
        raise SettingError(
            f"{what} needs one clip in each row, but these rows list theirs; {remedy}"
        )
