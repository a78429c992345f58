"""Hugging Face tokenizers and plain callables, behind the interface of fastio's own."""

import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fastio.errors import SettingError
from fastio.text.tokens import TokenTable, table_of_rows


class ForeignTokenizer:
    """Gives the ids that `tokenizer` gives for one text, in batches where it takes them."""

    def __init__(self, tokenizer: Any) -> None:
        if hasattr(tokenizer, "feature_extractor") and hasattr(tokenizer, "tokenizer"):
            tokenizer = tokenizer.tokenizer  # Calling a processor would take the text for audio.
        self._tokenizer = tokenizer
        self._is_transformers = hasattr(tokenizer, "special_tokens_map")
        self._is_tokenizers = hasattr(tokenizer, "encode_batch") and hasattr(tokenizer, "padding")
        if isinstance(tokenizer, type) or not (callable(tokenizer) or self._is_tokenizers):
            raise SettingError(
                "tokenizer must be an object that turns a text into ids when called, "
                f"such as fastio.Characters(); got {tokenizer!r}"
            )
        self.pad_id = self._find_pad_id()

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
                except ImportError:  # No fault of this row, so it must not be skipped.
                    raise
                except Exception as error:
                    errors[len(rows)] = f"{type(error).__name__}: {error}"
                    rows.append([])
        table = table_of_rows(rows, self.pad_id).failing(errors)
        self._count_unknown(table)
        return table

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
            ids = ids["input_ids"]
        if hasattr(ids, "tolist"):
            ids = ids.tolist()
        try:
            return [operator.index(id_) for id_ in ids]
        except TypeError:
            raise TypeError(f"expected a flat list of integer ids, got {ids!r:.80}") from None

    def _count_unknown(self, table: TokenTable) -> None:
        tokenizer, token, id_ = self._tokenizer, None, None
        if self._is_tokenizers and (token := getattr(tokenizer.model, "unk_token", None)):
            id_ = tokenizer.token_to_id(token)
        # Byte-level tokenizers know every symbol, and name their end token as the unknown one.
        elif self._is_transformers and tokenizer.unk_token_id != tokenizer.eos_token_id:
            token, id_ = tokenizer.unk_token, tokenizer.unk_token_id
        if id_ is not None and (count := int(np.count_nonzero(table.ids == id_))):
            table.unknown_symbols[str(token)] = count


def _unpadded(encoding: Any) -> list[int]:
    return [id_ for id_, real in zip(encoding.ids, encoding.attention_mask, strict=True) if real]
