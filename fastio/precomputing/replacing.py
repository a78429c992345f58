"""Keeps `precompute` from putting one corpus in the place of another unasked."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastio.cache.catalogue import read_catalogue
from fastio.corpus.table import Root, Table
from fastio.corpus.table_arrays import unpack_table
from fastio.errors import CacheError
from fastio.loading import SpeechDataset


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
    is_kept |= _moved_rows(table, dataset)
    kept = int(is_kept.sum())
    filtered = sum(dataset.filtered_rows.values()) if 2 * kept > len(dataset) else 0
    if 2 * (kept + filtered) < held:
        raise CacheError(
            f"{folder} holds another corpus: {held - kept:,} of its {held:,} rows, such as "
            f"{table.path(int(np.argmin(is_kept)))}, are not in this one. Choose another folder, "
            "or pass replace=True"
        )


def _moved_rows(table: Table, dataset: SpeechDataset) -> NDArray[np.bool_]:
    """Rows whose clips have other names now, as when the corpus has been moved or trimmed."""
    known = {pair for pair in zip(dataset.corpus.ids, dataset.corpus.texts, strict=True) if pair[1]}
    return np.array([pair in known for pair in zip(table.ids or (), table.texts, strict=True)])
