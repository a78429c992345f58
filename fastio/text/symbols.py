"""Tokenizers that give one id to each symbol of a vocabulary."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastio.errors import SettingError
from fastio.text.base import Tokenizer
from fastio.text.cleaners import Cleaner, CleanerChoice
from fastio.text.identity import digest
from fastio.text.losses import OnUnknown
from fastio.text.tokens import TokenTable, compact, offsets_of
from fastio.text.vocabulary import Vocabulary

Symbols = Vocabulary | Sequence[str] | Mapping[str, int]

# Stands in a saved file for the caller's own cleaner, since the file holds no code.
FUNCTION = "<function>"


class SymbolTokenizer(Tokenizer):
    """Looks symbols up, then puts blanks around each, then BOS and EOS around all."""

    def __init__(
        self,
        vocabulary: Symbols,
        *,
        cleaner: CleanerChoice,
        add_blank: bool,
        add_bos_eos: bool,
        on_unknown: OnUnknown,
    ) -> None:
        super().__init__(on_unknown)
        if not isinstance(vocabulary, Vocabulary):
            vocabulary = Vocabulary(vocabulary)
        self.vocabulary = vocabulary
        self._cleaner = Cleaner(cleaner)
        self.vocab_size = len(vocabulary)
        self.pad_id = 0 if vocabulary.pad is None else vocabulary.ids[vocabulary.pad]
        self._blank_id = self._special_id("blank") if add_blank else None
        self._end_ids = (self._special_id("bos"), self._special_id("eos")) if add_bos_eos else None

    def decode(self, ids: Iterable[int]) -> str:
        return self.vocabulary._spell(ids)

    @property
    def identity(self) -> str:
        return digest(self.vocabulary.ids)

    def _settings(self) -> dict[str, Any]:
        cleaner = self._cleaner.choice
        return {
            "cleaner": FUNCTION if callable(cleaner) else cleaner,
            "add_blank": self._blank_id is not None,
            "add_bos_eos": self._end_ids is not None,
            "on_unknown": self._on_unknown,
            "vocabulary": self.vocabulary._settings(),
        }

    @staticmethod
    def _arguments(settings: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
        arguments = {**settings, "vocabulary": Vocabulary(**settings["vocabulary"]), **overrides}
        if arguments["cleaner"] == FUNCTION:
            raise SettingError("its cleaner was a function; pass that to load as cleaner=")
        return arguments

    def _special_id(self, role: str) -> int:
        if (symbol := getattr(self.vocabulary, role)) is None:
            raise SettingError(
                f"the vocabulary has no {role} symbol to add; "
                f"pass fastio.text.Vocabulary(symbols, {role}=...)"
            )
        return self.vocabulary.ids[symbol]

    def _encode_symbols(self, rows: Sequence[Sequence[str]]) -> TokenTable:
        ids, offsets, unknown = self.vocabulary._look_up(rows)
        if self._blank_id is not None or self._end_ids:
            lengths = np.diff(offsets)
            stride = 1 if self._blank_id is None else 2
            margin = 1 if self._end_ids else 0
            spaced = offsets_of(stride * lengths + (stride - 1) + 2 * margin)
            shifts = spaced[:-1] - stride * offsets[:-1] + (stride - 1) + margin
            filled = np.full(spaced[-1], self._blank_id or 0, np.int32)
            filled[stride * np.arange(len(ids)) + np.repeat(shifts, lengths)] = ids
            if self._end_ids:
                filled[spaced[:-1]], filled[spaced[1:] - 1] = self._end_ids
            ids, offsets = compact(filled), spaced
        table = TokenTable(ids=ids, offsets=offsets, pad_id=self.pad_id)
        return self._note_unknown(table, unknown, rows)
