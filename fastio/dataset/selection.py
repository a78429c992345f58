"""Which rows of a corpus a dataset keeps, and their tokens."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fastio.cache.layout import TOKENIZER
from fastio.corpus import Corpus
from fastio.corpus.interpret.conversations import COLUMNS
from fastio.corpus.store.catalogue import precomputed_rows
from fastio.dataset.clip_lists import bounded_seconds
from fastio.dataset.clip_source import ClipSource
from fastio.dataset.groups import Groups
from fastio.dataset.references import Reference, groups_of
from fastio.dataset.row_tokenizing import tokenize_rows
from fastio.dataset.stored_tokens import stored_tokens
from fastio.dataset.tokens import Rows, Tokens, refuse_without_transcripts
from fastio.errors import SettingError
from fastio.text import RowTokenizer
from fastio.text.foreign import SeveralArraysError, TextArrays
from fastio.text.identity import identity_of, identity_of_file
from fastio.text.table import tokenize_corpus

_logger = logging.getLogger("fastio")

_STEP_ROWS = 1 << 18
_LACKS = {
    "no_transcript": "without a transcript",
    "no_reference": "without another row of their group to be their reference",
}


@dataclass(frozen=True)
class Filters:
    min_duration: float | None
    max_duration: float | None
    max_tokens: int | None
    min_tokens_per_second: float | None
    max_tokens_per_second: float | None

    def given(self) -> dict[str, float]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}


class Selection:
    """The rows that pass. One that could not be measured stays, to report that when it is loaded.

    Making it applies the filters that need no tokens, and `tokenize` applies the rest.
    """

    def __init__(
        self,
        corpus: Corpus,
        filters: Filters,
        tokenizer: Any,
        reference: Reference | None,
        *,
        has_audio: bool,
    ) -> None:
        self.corpus = corpus
        self.tokens: Tokens | None = None
        self.groups: Groups | None = None
        """Those that references are drawn from."""
        self.removed: dict[str, int] = {}
        """How many rows each filter removed."""
        self._tokenizer, self._bounds, self._total = tokenizer, filters.given(), len(corpus)
        for name, bound in self._bounds.items():
            if not (isinstance(bound, Real) and bound >= 0):
                raise SettingError(f"{name} must be zero or more, got {bound!r}")
            if "tokens" in name and tokenizer is None and not _precomputed_tokens(corpus):
                raise SettingError(f"{name} needs a tokenizer")
        if tokenizer is not None and "lacks_text" in corpus.table.numbers:
            self._drop_rows_without_text()
        self._filter("min_duration", "max_duration")
        if reference and reference.column is None:
            self.groups = groups_of(self.corpus, reference, has_audio=has_audio)
            if isinstance(tokenizer, RowTokenizer) and not reference.crop:
                self.groups = self.groups.halved(self.corpus)
            self._drop_lone_rows()

    def tokenize(
        self, open_source: Callable[[], ClipSource], on_error: Literal["raise", "skip"]
    ) -> None:
        """`open_source` gives the source of the rows so far, which only a RowTokenizer needs."""
        tokenizer = self._tokenizer
        if tokenizer is None:
            self.tokens = _precomputed_tokens(self.corpus)
        elif not isinstance(tokenizer, RowTokenizer):
            try:
                self.tokens = _tokenize_texts(self.corpus, tokenizer, on_error)
            except SeveralArraysError:
                tokenizer = TextArrays(tokenizer)
        if isinstance(tokenizer, RowTokenizer):
            self.tokens = tokenize_rows(tokenizer, open_source(), skips=on_error == "skip")
        self._filter("max_tokens", "min_tokens_per_second", "max_tokens_per_second")
        self._drop_lone_rows()
        if (count := len(self.corpus)) < (total := self._total):
            _logger.warning("keeping %d of %d rows: removed %s", count, total, self._summary())

    def _drop_rows_without_text(self) -> None:
        """Without tokens, such a row would teach a model that its speech is silence."""
        has_text = self.corpus.table.column("lacks_text") == 0
        # Rows of codec tokens list no clips, but need their text as much as any.
        is_dialogue = self.corpus.table.clip_lists is not None and (
            len(self.corpus.clips) or not {*self.corpus.extra_columns}.isdisjoint(COLUMNS)
        )
        if not (isinstance(self._tokenizer, RowTokenizer) and (is_dialogue or not has_text.any())):
            refuse_without_transcripts(bool(has_text.any()))
            self._drop(np.flatnonzero(~has_text), "no_transcript")

    def _drop_lone_rows(self) -> None:
        # A row that goes may have been the only one that others could draw.
        while self.groups and len(lone := self.groups.lone_rows()):
            self._drop(lone, "no_reference")

    def _drop(self, rows: Rows, cause: str) -> None:
        if len(rows):
            self.removed[cause] = self.removed.get(cause, 0) + len(rows)
            keep = np.ones(len(self.corpus), bool)
            keep[rows] = False
            self._keep(keep)

    def _filter(self, *names: str) -> None:
        bounds, removed = self._bounds, self.removed
        given = list(filter(bounds.__contains__, names))
        keep = np.ones(len(self.corpus) if given else 0, bool)
        for start in range(0, len(keep), _STEP_ROWS):  # An index has too many to take at once.
            kept = keep[start : start + _STEP_ROWS]
            for name in given:
                values = _measure(name, self.corpus, self.tokens, start + np.arange(len(kept)))
                outside = values < bounds[name] if name.startswith("min") else values > bounds[name]
                removed[name] = removed.get(name, 0) + int((outside & kept).sum())
                kept &= ~outside
        if not (len(self.corpus) and keep.all()):
            self._keep(keep)

    def _keep(self, keep: NDArray[np.bool_]) -> None:
        if not keep.any():
            summary = self._summary()
            raise SettingError(
                f"no row is left of {self._total}" + (summary and f": removed {summary}")
            )
        self.corpus = self.corpus.filter(keep)
        self.tokens = self.tokens and self.tokens.select(np.flatnonzero(keep))
        self.groups = self.groups and self.groups.select(np.flatnonzero(keep))

    def _summary(self) -> str:
        bounds = self._bounds
        return ", ".join(
            f"{count} by {name}={bounds[name]:g}" if name in bounds else f"{count} {_LACKS[name]}"
            for name, count in self.removed.items()
        )


def _measure(name: str, corpus: Corpus, tokens: Tokens | None, rows: Rows) -> NDArray[np.float64]:
    if tokens is None:
        return bounded_seconds(corpus, rows, is_minimum=name.startswith("min"))
    counts = np.where(np.isin(rows, list(tokens.errors)), np.nan, tokens.counts_of(rows))
    with np.errstate(divide="ignore", invalid="ignore"):
        return counts / corpus.durations_of(rows) if name.endswith("per_second") else counts


def _precomputed_tokens(corpus: Corpus) -> Tokens | None:
    if precomputed := precomputed_rows(corpus.table):
        catalogue, rows = precomputed
        if catalogue.token_ids is not None and catalogue.token_spans is not None:
            pad_id = catalogue.header["pad_id"]
            # Early catalogues have only the saved tokenizer beside them.
            identity = catalogue.header.get("tokenizer")
            identity = identity or identity_of_file(catalogue.folder / TOKENIZER)
            spans = catalogue.token_spans[rows]
            starts, stops = np.ascontiguousarray(spans.T)
            return Tokens(catalogue.token_ids, starts, stops, pad_id, {}, identity)
    return None


def _tokenize_texts(corpus: Corpus, tokenizer: Any, on_error: Literal["raise", "skip"]) -> Tokens:
    if stored := stored_tokens(corpus, tokenizer, on_error):
        return stored
    refuse_without_transcripts(any(texts := corpus.texts))
    table = tokenize_corpus(
        tokenizer,
        texts,
        languages=corpus.languages,
        name_row=lambda row: f"{corpus[row].path} (id {corpus[row].id})",
        on_error=on_error,
    )
    starts, stops = table.offsets[:-1], table.offsets[1:]
    return Tokens(table.ids, starts, stops, table.pad_id, table.errors, identity_of(tokenizer))
