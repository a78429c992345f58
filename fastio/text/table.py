"""Tokenizes a whole corpus once, so that no epoch runs a tokenizer."""

import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any, Literal, NamedTuple

from fastio._util.progress import ProgressBar
from fastio.errors import FastioWarning, TextError
from fastio.text.base import ROWS_PER_CHUNK, Encode, Tokenizer, tags_of, why_not_text
from fastio.text.foreign import ForeignTokenizer
from fastio.text.messages import cannot_tokenize, check_choice, unknown_symbols_warning
from fastio.text.tokens import TokenTable, concatenate

__all__ = ["Loss", "TokenTable", "find_losses", "tokenize_corpus"]


def tokenize_corpus(
    tokenizer: Any,
    texts: Sequence[str],
    *,
    languages: Sequence[str | None] | None = None,
    name_row: Callable[[int], str],
    on_error: Literal["raise", "skip"] = "raise",
) -> TokenTable:
    """The ids of `texts`, from one of fastio's tokenizers, a Hugging Face one or any callable.

    A row that cannot be tokenized raises a `TextError` that starts with `name_row(row)`. With
    `on_error="skip"` it gets no ids, and that message goes into the table's `errors`.
    Unknown symbols cause one `FastioWarning`.
    """
    check_choice("on_error", on_error, ["raise", "skip"])
    is_own = isinstance(tokenizer, Tokenizer)
    encoder = tokenizer if is_own else ForeignTokenizer(tokenizer, may_drop_arrays=False)
    tables = []
    with closing(_chunks(encoder, texts, languages)) as chunks:
        for start, table in chunks:
            for row, cause in table.errors.items():
                cause = cannot_tokenize(texts[start + row], cause)
                table.errors[row] = f"{name_row(start + row)}: {cause}"
                if on_error == "raise":
                    raise TextError(table.errors[row])
            table.lost.clear()
            tables.append(table)

    table = concatenate(tables, encoder.pad_id)
    if table.unknown_symbols:
        warnings.warn(unknown_symbols_warning(table.unknown_symbols), FastioWarning, stacklevel=2)
        if isinstance(tokenizer, Tokenizer):
            tokenizer.unknown_symbols.update(table.unknown_symbols)
    return table


class Loss(NamedTuple):
    symbols: list[str]
    """Each occurrence of a symbol that is dropped, misread or given the unknown id."""
    error: str | None
    """Why the row is refused, if it is."""


def find_losses(
    tokenizer: Any, texts: Sequence[str], languages: Sequence[str | None] | None = None
) -> dict[int, Loss]:
    """What tokenizing would lose, for each row that loses anything. It neither raises nor warns."""
    encoder = tokenizer if isinstance(tokenizer, Tokenizer) else ForeignTokenizer(tokenizer)
    return {
        start + row: Loss(table.lost.get(row, []), table.errors.get(row))
        for start, table in _chunks(encoder, texts, languages)
        for row in sorted({*table.lost, *table.errors})
    }


def _chunks(
    encoder: Tokenizer | ForeignTokenizer,
    texts: Sequence[str],
    languages: Sequence[str | None] | None,
) -> Generator[tuple[int, TokenTable], None, None]:
    """Each chunk's first row and its table."""
    tags = tags_of(languages, len(texts))
    with ProgressBar("Tokenizing", len(texts)) as progress:
        encode: Encode = encoder._encode
        if isinstance(encoder, Tokenizer):
            encode = encoder._corpus_encoder(tags, progress.advance)
        for start in range(0, len(texts), ROWS_PER_CHUNK):
            chunk = texts[start : start + ROWS_PER_CHUNK]
            invalid = {row: why for row, text in enumerate(chunk) if (why := why_not_text(text))}
            valid = ["" if row in invalid else text for row, text in enumerate(chunk)]
            yield start, encode(valid, tags[start : start + len(chunk)]).failing(invalid)
            progress.reach(start + len(chunk))
