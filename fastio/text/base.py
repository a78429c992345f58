"""What all of fastio's tokenizers share."""

import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from fastio.errors import FastioWarning, TextError
from fastio.text.messages import (
    cannot_tokenize,
    check_choice,
    name_symbol,
    unknown_symbols_warning,
)
from fastio.text.tokens import TokenTable

OnUnknown = Literal["warn", "raise"]


class Tokenizer(ABC):
    """Turns a transcript into ids."""

    pad_id: int
    vocab_size: int

    def __init__(self, on_unknown: OnUnknown) -> None:
        check_choice("on_unknown", on_unknown, ["warn", "raise"])
        self._on_unknown = on_unknown
        self.unknown_symbols: Counter[str] = Counter()
        """How often each symbol outside the vocabulary has been met so far."""

    def __call__(self, text: str, *, language: str | None = None) -> list[int]:
        """The ids of `text`. `language` is the row's own tag, in a multilingual corpus."""
        if cause := why_not_text(text):
            raise TextError(cannot_tokenize(text, cause))
        table = self._encode([text], [language or ""])
        if table.errors:
            raise TextError(cannot_tokenize(text, table.errors[0]))
        if new := table.unknown_symbols.keys() - self.unknown_symbols.keys():
            counts = Counter({symbol: table.unknown_symbols[symbol] for symbol in sorted(new)})
            warnings.warn(unknown_symbols_warning(counts), FastioWarning, stacklevel=2)
        self.unknown_symbols.update(table.unknown_symbols)
        ids: list[int] = table.ids.tolist()
        return ids

    @abstractmethod
    def decode(self, ids: Iterable[int]) -> str:
        """The text that `ids` spell, without padding, blanks, BOS and EOS."""

    @abstractmethod
    def _encode(self, texts: Sequence[str], languages: Sequence[str]) -> TokenTable:
        """The table of some rows. Its errors are bare causes; an untagged row's language is ""."""

    def _note_unknown(self, table: TokenTable, unknown: dict[int, list[str]]) -> TokenTable:
        """Applies `on_unknown` to the unknown symbols of each row."""
        if self._on_unknown == "warn":
            for symbols in unknown.values():
                table.unknown_symbols.update(symbols)
            return table
        return table.failing(
            {row: f"{name_symbol(unknown[row][0])} is not in the vocabulary" for row in unknown}
        )


def why_not_text(text: object) -> str | None:
    if not isinstance(text, str):
        return f"a transcript must be a string, not {type(text).__name__}"
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return "it is not valid Unicode; was its file read with the wrong encoding?"
    return None
