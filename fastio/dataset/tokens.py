"""The tokens of a dataset's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastio.errors import SettingError
from fastio.pipeline.outputs import TokenFormat

Rows = NDArray[np.int64]
Kind = TypeVar("Kind", bound="Tokens")


@dataclass(frozen=True)
class Tokens:
    """Row `i` has `ids[starts[i] : stops[i]]`. The arrays may be columns of an index."""

    ids: NDArray[Any]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    pad_id: int
    errors: dict[int, str]
    identity: str | None
    """Equal for two tokenizers whose ids mean the same; None if that cannot be known."""

    @property
    def format(self) -> TokenFormat:
        return TokenFormat(self.pad_id, self.identity)

    @property
    def calls_user_code(self) -> bool:
        return False

    @property
    def spans(self) -> NDArray[np.int64]:
        return np.stack([np.asarray(self.starts), np.asarray(self.stops)], axis=1)

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.asarray(self.stops) - np.asarray(self.starts)

    def counts_of(self, rows: Rows) -> NDArray[np.int64]:
        return self.stops.take(rows) - self.starts.take(rows)

    def select(self: Kind, rows: Rows) -> Kind:
        """`rows` rise."""
        places = np.searchsorted(rows, list(self.errors)).tolist()
        errors = {
            place: cause
            for place, (row, cause) in zip(places, self.errors.items(), strict=True)
            if place < len(rows) and rows[place] == row
        }
        return replace(self, starts=self.starts[rows], stops=self.stops[rows], errors=errors)

    def of_rows(self, rows: Sequence[int]) -> list[memoryview]:
        # NumPy's own indexing may release the GIL.
        ids, starts, stops = self.ids.data, self.starts.data, self.stops.data
        return [memoryview(ids[starts[row] : stops[row]]) for row in rows]


def refuse_without_transcripts(has_transcripts: bool) -> None:
    if not has_transcripts:
        raise SettingError("a tokenizer was given, but no row of the corpus has a transcript")
