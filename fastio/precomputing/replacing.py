"""Keeps `precompute` from putting one corpus in the place of another unasked."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastio.cache import layout
from fastio.cache.catalogue import read_catalogue
from fastio.corpus import Corpus
from fastio.corpus.store.table_arrays import unpack_table
from fastio.corpus.table.table import Root, Table
from fastio.dataset import SpeechDataset
from fastio.errors import CacheError
from fastio.storage.remote import shown


def refuse_other_corpus(folder: Path, dataset: SpeechDataset, keys: NDArray[np.uint64]) -> None:
    """The corpus is the folder's own if it has at least half of the folder's rows."""
    try:
        header, arrays = read_catalogue(folder)
    except CacheError:
        return  # There is none, or a damaged one that this run repairs.
    # Half of a name tells rows apart well enough for a count.
    is_kept = np.isin(arrays["keys"][:, 0], keys[:, 0])
    held = len(is_kept)
    if 2 * is_kept.sum() >= held:
        return
    table = unpack_table(header, arrays, Root("", str(folder)))
    seconds = arrays["durations"]
    for name in header["stores"][:1]:
        seconds = layout.open_store(folder, name).lengths(arrays["keys"]) / header["sample_rate"]
    is_kept |= _renamed_rows(table, seconds, dataset.corpus)
    kept = int(is_kept.sum())
    filtered = sum(dataset.filtered_rows.values()) if 2 * kept > len(dataset) else 0
    if 2 * (kept + filtered) < held:
        raise CacheError(
            f"{folder} holds another corpus: {held - kept:,} of its {held:,} rows, such as "
            f"{table.path(int(np.argmin(is_kept)))}, are not in this one. Choose another folder, "
            "or pass replace=True"
        )


def _renamed_rows(table: Table, seconds: NDArray[np.float64], corpus: Corpus) -> NDArray[np.bool_]:
    """Rows whose clips have been trimmed or moved. Two speakers of one script differ in length."""
    trimmed = set(zip(map(shown, corpus.table.whole_paths()), corpus.texts, strict=True))
    moved = dict(zip(zip(corpus.ids, corpus.texts, strict=True), corpus.durations, strict=True))
    rows = zip(map(shown, table.whole_paths()), table.ids or (), table.texts, seconds, strict=True)
    return np.array(
        [
            bool(text)
            and ((path, text) in trimmed or abs(moved.get((id_, text), np.inf) - own) < 0.005)
            for path, id_, text, own in rows
        ]
    )
