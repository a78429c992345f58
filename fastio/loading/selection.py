"""Which rows of a corpus a dataset keeps, and their tokens."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fastio.corpus import Corpus
from fastio.errors import SettingError
from fastio.loading.precomputed import precomputed_rows
from fastio.text.identity import identity_of
from fastio.text.table import tokenize_corpus

_logger = logging.getLogger("fastio")

Mask = NDArray[np.bool_]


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


@dataclass(frozen=True)
class Tokens:
    """Row `i` has `ids[spans[i, 0] : spans[i, 1]]`."""

    ids: NDArray[Any]
    spans: NDArray[np.int64]
    pad_id: int
    errors: dict[int, str]
    identity: str | None
    """Equal for two tokenizers whose ids mean the same; None if that cannot be known."""

    @property
    def counts(self) -> NDArray[np.int64]:
        return self.spans[:, 1] - self.spans[:, 0]

    def filter(self, keep: Mask) -> "Tokens":
        new_rows = np.cumsum(keep) - 1
        errors = {int(new_rows[row]): cause for row, cause in self.errors.items() if keep[row]}
        return Tokens(self.ids, self.spans[keep], self.pad_id, errors, self.identity)

    def of_rows(self, rows: Sequence[int]) -> list[memoryview]:
        ids, spans = self.ids.data, self.spans.data  # NumPy's own indexing may release the GIL.
        return [ids[spans[row, 0] : spans[row, 1]] for row in rows]


def select_rows(
    corpus: Corpus, filters: Filters, tokenizer: Any, on_error: Literal["raise", "skip"]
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
    total, removed = len(corpus), {}
    tokens = None

    def apply(names: list[str]) -> None:
        nonlocal corpus, tokens
        for name in filter(bounds.__contains__, names):
            values = _measure(name, corpus, tokens)
            outside = values < bounds[name] if name.startswith("min") else values > bounds[name]
            removed[name] = int(outside.sum())
            if removed[name]:
                corpus, tokens = corpus.filter(~outside), tokens and tokens.filter(~outside)

    apply(["min_duration", "max_duration"])
    if len(corpus):
        is_given = tokenizer is not None
        tokens = _tokenize(corpus, tokenizer, on_error) if is_given else _precomputed_tokens(corpus)
        apply(["max_tokens", "min_tokens_per_second", "max_tokens_per_second"])

    summary = ", ".join(f"{count} by {name}={bounds[name]:g}" for name, count in removed.items())
    if not len(corpus):
        raise SettingError(f"no row is left of {total}" + (summary and f": removed {summary}"))
    if len(corpus) < total:
        _logger.warning("keeping %d of %d rows: removed %s", len(corpus), total, summary)
    return corpus, tokens, removed


def _measure(name: str, corpus: Corpus, tokens: Tokens | None) -> NDArray[np.float64]:
    if tokens is None:
        return corpus.durations
    counts = tokens.counts.astype(np.float64)
    counts[list(tokens.errors)] = np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        return counts / corpus.durations if name.endswith("per_second") else counts


def _precomputed_tokens(corpus: Corpus) -> Tokens | None:
    if precomputed := precomputed_rows(corpus):
        catalogue, rows = precomputed
        if catalogue.token_ids is not None and catalogue.token_spans is not None:
            pad_id = catalogue.header["pad_id"]
            spans, identity = catalogue.token_spans[rows], catalogue.tokenizer_identity
            return Tokens(catalogue.token_ids, spans, pad_id, {}, identity)
    return None


def _tokenize(corpus: Corpus, tokenizer: Any, on_error: Literal["raise", "skip"]) -> Tokens:
    texts = corpus.texts
    if not any(texts):
        raise SettingError("a tokenizer was given, but no row of the corpus has a transcript")
    table = tokenize_corpus(
        tokenizer,
        texts,
        languages=corpus.languages,
        name_row=lambda row: f"{corpus[row].path} (id {corpus[row].id})",
        on_error=on_error,
    )
    spans = np.stack([table.offsets[:-1], table.offsets[1:]], axis=1)
    return Tokens(table.ids, spans, table.pad_id, table.errors, identity_of(tokenizer))
