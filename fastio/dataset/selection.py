"""Which rows of a corpus a dataset keeps, and their tokens."""

import logging
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fastio.cache.layout import TOKENIZER
from fastio.corpus import Corpus
from fastio.corpus.store.catalogue import precomputed_rows
from fastio.dataset.clip_lists import bounded_seconds
from fastio.dataset.references import Groups, Reference
from fastio.dataset.stored_tokens import stored_tokens
from fastio.dataset.tokens import Rows, Tokens, refuse_without_transcripts
from fastio.errors import SettingError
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


def select_rows(
    corpus: Corpus,
    filters: Filters,
    tokenizer: Any,
    on_error: Literal["raise", "skip"],
    reference: Reference | None,
) -> tuple[Corpus, Tokens | None, dict[str, int]]:
    """The rows that pass, their tokens, and how many rows each filter removed.

    A row that could not be measured stays, so that its error is reported when it is loaded.
    """
    bounds = filters.given()
    for name, bound in bounds.items():
        if not (isinstance(bound, Real) and bound >= 0):
            raise SettingError(f"{name} must be zero or more, got {bound!r}")
        if "tokens" in name and tokenizer is None and not _precomputed_tokens(corpus):
            raise SettingError(f"{name} needs a tokenizer")
    total, removed = len(corpus), dict[str, int]()
    tokens = None

    def apply(names: list[str]) -> None:
        nonlocal corpus, tokens
        if not (names := list(filter(bounds.__contains__, names))):
            return
        keep = np.ones(len(corpus), bool)
        for start in range(0, len(corpus), _STEP_ROWS):  # An index has too many to take at once.
            kept = keep[start : start + _STEP_ROWS]
            for name in names:
                values = _measure(name, corpus, tokens, start + np.arange(len(kept)))
                outside = values < bounds[name] if name.startswith("min") else values > bounds[name]
                removed[name] = removed.get(name, 0) + int((outside & kept).sum())
                kept &= ~outside
        if not keep.all():
            corpus, tokens = corpus.filter(keep), tokens and tokens.select(np.flatnonzero(keep))

    if tokenizer is not None and "lacks_text" in corpus.table.numbers:
        # Without tokens, such a row would teach a model that its speech is silence.
        has_text = corpus.table.column("lacks_text") == 0
        refuse_without_transcripts(bool(has_text.any()))
        if count := int((~has_text).sum()):
            corpus, removed["no_transcript"] = corpus.filter(has_text), count
    apply(["min_duration", "max_duration"])
    if len(corpus):
        is_given = tokenizer is not None
        tokens = _tokenize(corpus, tokenizer, on_error) if is_given else _precomputed_tokens(corpus)
        apply(["max_tokens", "min_tokens_per_second", "max_tokens_per_second"])
    if len(corpus) and reference and reference.column is None:
        keep = np.ones(len(corpus), bool)
        keep[Groups.of(corpus, reference).lone_rows()] = False
        if count := int((~keep).sum()):
            corpus, tokens = corpus.filter(keep), tokens and tokens.select(np.flatnonzero(keep))
            removed["no_reference"] = count

    summary = ", ".join(
        f"{count} by {name}={bounds[name]:g}" if name in bounds else f"{count} {_LACKS[name]}"
        for name, count in removed.items()
    )
    if not len(corpus):
        raise SettingError(f"no row is left of {total}" + (summary and f": removed {summary}"))
    if len(corpus) < total:
        _logger.warning("keeping %d of %d rows: removed %s", len(corpus), total, summary)
    return corpus, tokens, removed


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


def _tokenize(corpus: Corpus, tokenizer: Any, on_error: Literal["raise", "skip"]) -> Tokens:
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
