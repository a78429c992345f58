"""Rows that list their clips, in a precomputed folder. Its catalogue's own rows are the clips."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.store.table_arrays import Arrays, pack_corpus, unpack_table
from fastio.corpus.table.clip_lists import clip_counts, reduce_by_row
from fastio.corpus.table.strings import Indices
from fastio.corpus.table.table import Parts, Root, Table

if TYPE_CHECKING:
    from fastio.corpus.corpus import Corpus

KEY = "listing"
"""Of the header. It describes the rows as the header does the clips."""
_PREFIX = "listing_"


def pack_rows(corpus: "Corpus") -> tuple[dict[str, Any], Arrays]:
    """What the header and the arrays gain, if the catalogue's rows are `corpus.clips`."""
    assert corpus.table.clip_lists is not None
    described, arrays = pack_corpus(corpus.with_table(replace(corpus.table, parts=None)))
    arrays["bounds"] = np.asarray(corpus.table.clip_lists.bounds, "<i8")
    return {KEY: described}, {_PREFIX + name: values for name, values in arrays.items()}


def unpack_rows(header: Mapping[str, Any], arrays: Arrays, root: Root, clips: Table) -> Table:
    own = {name.removeprefix(_PREFIX): v for name, v in arrays.items() if name.startswith(_PREFIX)}
    return replace(unpack_table(header[KEY], own, root), clip_lists=Parts(clips, own["bounds"]))


def whole_rows(table: Table, is_good: NDArray[np.bool_]) -> Indices:
    """Those of which every clip is good."""
    assert table.clip_lists is not None
    return np.flatnonzero(~reduce_by_row(np.logical_or, ~is_good, clip_counts(table.clip_lists)))
