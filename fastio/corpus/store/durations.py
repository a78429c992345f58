"""Measures the clips whose length the manifest does not give."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._util.progress import progress_bar
from fastio.corpus.store.columns import MappedArray
from fastio.corpus.table.clip_lists import total_seconds
from fastio.corpus.table.labels import place_names
from fastio.corpus.table.table import Table
from fastio.errors import CorpusError
from fastio.limits import Limits
from fastio.storage.durations import HEADER, headers
from fastio.storage.fetched import Source


def measure_durations(table: Table, limits: Limits) -> NDArray[np.float64]:
    """Seconds for every row; NaN where the audio cannot be read."""
    if (stored := stored_seconds(table)) is not None:
        return np.asarray(stored)
    if table.clip_lists:
        return total_seconds(table, measure_durations(table.clip_lists.clips, limits))
    stated = table.column("duration")
    durations = np.where(np.isnan(stated), table.column("seconds"), stated)
    rows = np.flatnonzero(np.isnan(durations))
    offsets = np.nan_to_num(table.column("offset")[rows])
    durations[rows] = np.maximum(_headers(table, rows, limits)["seconds"] - offsets, 0)
    return durations


def stored_seconds(table: Table) -> MappedArray | None:
    """The column of an index that has every row's seconds, if there is one."""
    stated, measured = table.numbers.get("duration"), table.numbers.get("seconds")
    if isinstance(measured, MappedArray) and isinstance(stated, MappedArray | None):
        return measured
    return stated if isinstance(stated, MappedArray) and stated.place["is_complete"] else None


def spans_in_seconds(table: Table, limits: Limits) -> Table:
    """Converts the spans that the manifest counts in samples."""
    numbers = dict(table.numbers)
    rows = np.flatnonzero(numbers.pop("in_samples"))
    rates = _headers(table, rows, limits)["sample_rate"]
    if (unreadable := rows[rates == 0]).size:
        path = table.path(int(unreadable[0]))
        raise CorpusError(
            f"the manifest counts in samples, but the sample rate of {path} cannot be "
            "read; if the audio is elsewhere, pass Corpus(..., audio_root=FOLDER)"
        )
    for name in {"offset", "duration"} & set(numbers):
        numbers[name][rows] /= rates
    return replace(table, numbers=numbers)


def _headers(table: Table, rows: NDArray[np.intp], limits: Limits) -> NDArray[Any]:
    """A `HEADER` for each row. Each manifest's folder has a memo of its own."""
    found = np.zeros(len(rows), HEADER)
    folders: dict[str, int] = {}
    folder_of_row = place_names((root.folder for root in table.roots), folders)[
        table.column("root")[rows]
    ]
    with progress_bar("Reading audio headers", len(rows)) as advance:
        for folder, number in folders.items():
            if len(own := rows[(is_own := folder_of_row == number)]):
                measured = headers(len(own), partial(_sources, table, own), folder, limits, advance)
                found[is_own] = measured[[name for name, _ in HEADER]]
    return found


def _sources(table: Table, rows: NDArray[np.intp], positions: Sequence[int]) -> list[Source]:
    return [parts[0].source for parts in table.pick_parts(rows[positions].tolist())]
