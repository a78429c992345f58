"""Hugging Face tokenizers and plain callables, behind the interface of fastio's own."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastio.errors import SettingError
from fastio.text.losses import count_letters
from fastio.text.row_tokenizer import Row, RowTokenizer
from fastio.text.tokens import TokenTable, offsets_of, table_of_rows

_SPELLERS = ("convert_ids_to_tokens", "id_to_token")
_IMPLIED_KEYS = {"input_ids", "attention_mask", "token_type_ids"}
"""What transformers' tokenizers return for any one text."""


class SeveralArraysError(SettingError):
    """A function returns more than ids, and so needs `TextArrays`."""


class TextArrays(RowTokenizer):
    """For a function of the text. Its `input_ids` are `tokens`, and the rest keep their names."""

    def __init__(self, function: Callable[[str], Any]) -> None:
        pad_values = {"tokens": ForeignTokenizer(function).pad_id}
        super().__init__(partial(_arrays_of_text, function), pad_values=pad_values)


def _arrays_of_text(function: Callable[[str], Any], row: Row) -> Any:
    if not isinstance(result := function(row["text"]), Mapping):
        return result
    return {"tokens": result["input_ids"], **{k: v for k, v in result.items() if k != "input_ids"}}


class ForeignTokenizer:
    """Gives the ids that `tokenizer` gives for one text, in batches where it takes them."""

    def __init__(self, tokenizer: Any, *, may_drop_arrays: bool = True) -> None:
        if hasattr(tokenizer, "feature_extractor") and hasattr(tokenizer, "tokenizer"):
            tokenizer = tokenizer.tokenizer  # Calling a processor would take the text for audio.
        self._tokenizer, self._may_drop_arrays = tokenizer, may_drop_arrays
        self._is_transformers = hasattr(tokenizer, "special_tokens_map")
        self._is_tokenizers = hasattr(tokenizer, "encode_batch") and hasattr(tokenizer, "padding")
        if isinstance(tokenizer, RowTokenizer):
            raise SettingError("a RowTokenizer needs whole rows; give it to a SpeechDataset")
        if isinstance(tokenizer, type) or not (callable(tokenizer) or self._is_tokenizers):
            raise SettingError(
                "tokenizer must be an object that turns a text into ids when called, "
                f"such as fastio.Characters(); got {tokenizer!r}"
            )
        self.pad_id = self._find_pad_id()
        spellers = (getattr(tokenizer, name, None) for name in _SPELLERS)
        self._spells: Callable[[int], str | None] | None = next(filter(None, spellers), None)

    def _find_pad_id(self) -> int:
        if self._is_tokenizers:
            return int((self._tokenizer.padding or {}).get("pad_id", 0))
        for name in ("pad_token_id", "pad_id"):
            value = getattr(self._tokenizer, name, None)
            # NeMo's and SentencePiece's tokenizers say -1 for "none".
            if isinstance(value, int | np.integer) and value != -1:
                return int(value)
        return 0

    def _encode(self, texts: Sequence[str], languages: Sequence[str]) -> TokenTable:
        rows, errors = self._encode_together(texts), {}
        if rows is None:
            rows = []
            for text in texts:
                try:
                    rows.append(self._encode_one(text))
                except (ImportError, SeveralArraysError):  # No fault of this row.
                    raise
                except Exception as error:
                    errors[len(rows)] = f"{type(error).__name__}: {error}"
                    rows.append([])
        table = table_of_rows(rows, self.pad_id)
        table = table.failing(self._erased_rows(table, texts) | errors)
        self._count_unknown(table)
        return table

    def _erased_rows(self, table: TokenTable, texts: Sequence[str]) -> dict[int, str]:
        """Rows of whose letters most are unknown or dropped. Of a function, only "all" shows."""
        if not self._spells:
            kept = np.where(table.lengths > 0, np.inf, 0)
        else:
            ids, places = np.unique(table.ids, return_inverse=True)
            sums = offsets_of(np.array(list(map(self._letters_of, ids.tolist())), int)[places])
            kept = np.diff(sums[table.offsets]) - self._letters_around
        unknown = self._unknown()[0]
        errors = {}
        for row in np.flatnonzero(2 * kept < [len(text) for text in texts]).tolist():
            text = texts[row].replace(unknown, "") if unknown else texts[row]
            if 2 * kept[row] < count_letters(text):
                errors[row] = (
                    "most of it is not in the tokenizer's vocabulary; check its language and case, "
                    "or make a tokenizer with Characters.from_corpus(corpus)"
                )
        return errors

    def _letters_of(self, id_: int) -> int:
        if id_ in (self._unknown()[1], self._blank_id):
            return 0
        return count_letters(self._spells(id_) or "") if self._spells else 0

    @cached_property
    def _blank_id(self) -> int | None:
        """VITS's tokenizers put id 0, which may be a letter's, between all symbols."""
        return 0 if getattr(self._tokenizer, "add_blank", False) else None

    @cached_property
    def _letters_around(self) -> int:
        """Those in the names of the tokens that every row gets, such as an end token."""
        with suppress(Exception):
            return sum(map(self._letters_of, self._encode_one("")))
        return 0

    def _encode_together(self, texts: Sequence[str]) -> list[list[int]] | None:
        # After a failure the rows are tried one by one, which finds and reports the cause.
        with suppress(Exception):
            if self._is_transformers:
                return list(self._tokenizer(list(texts))["input_ids"])
            if self._is_tokenizers:
                return [_unpadded(each) for each in self._tokenizer.encode_batch(list(texts))]
        return None

    def _encode_one(self, text: str) -> list[int]:
        if self._is_tokenizers:
            return _unpadded(self._tokenizer.encode(text))
        ids = self._tokenizer(text)
        if isinstance(ids, Mapping):
            ids, others = ids["input_ids"], sorted(ids.keys() - _IMPLIED_KEYS)
            if others and not (self._may_drop_arrays or self._is_transformers):
                raise SeveralArraysError(f"the tokenizer returns {others} beside its ids")
        if hasattr(ids, "tolist"):
            ids = ids.tolist()
        try:
            return [operator.index(id_) for id_ in ids]
        except TypeError:
            raise TypeError(f"expected a flat list of integer ids, got {ids!r:.80}") from None

    def _unknown(self) -> tuple[str | None, int | None]:
        """The token that stands for unknown text, and its id."""
        tokenizer = self._tokenizer
        if self._is_tokenizers:
            token = getattr(tokenizer.model, "unk_token", None)
            return token, token and tokenizer.token_to_id(token)
        id_ = getattr(tokenizer, "unk_token_id", None)
        # Byte-level tokenizers know every symbol, and name their end token as the unknown one.
        if id_ is None or id_ == getattr(tokenizer, "eos_token_id", None):
            return None, None
        return str(getattr(tokenizer, "unk_token", "<unk>")), id_

    def _count_unknown(self, table: TokenTable) -> None:
        token, id_ = self._unknown()
        if token and id_ is not None:
            places = np.flatnonzero(table.ids == id_)
            for row in (np.searchsorted(table.offsets, places, side="right") - 1).tolist():
                table.lost.setdefault(row, []).append(token)
                table.unknown_symbols[token] += 1


def _unpadded(encoding: Any) -> list[int]:
    return [id_ for id_, real in zip(encoding.ids, encoding.attention_mask, strict=True) if real]
