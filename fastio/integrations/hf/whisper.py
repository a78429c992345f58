"""Whisper's labels, with each row's language and task tokens."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from fastio.errors import SettingError
from fastio.integrations.hf.long_form import LongForm
from fastio.text.base import Tokenizer
from fastio.text.tokens import TokenTable, table_of_rows

_MULTILINGUAL_VOCAB_SIZE = 51865
_TIMESTAMP = re.compile(r"<\|\d+\.\d+\|>")


def is_whisper(tokenizer: Any) -> bool:
    return hasattr(tokenizer, "set_prefix_tokens")


class WhisperLabels(Tokenizer):
    """What a `WhisperTokenizer` gives once `set_prefix_tokens` has named the row's language."""

    def __init__(
        self, tokenizer: Any, language: str | None, task: str | None, long_form: LongForm | None
    ) -> None:
        super().__init__("raise")
        self.long_form = long_form
        pad_id = tokenizer.pad_token_id
        self.pad_id = tokenizer.eos_token_id if pad_id is None else pad_id
        self.vocab_size = len(tokenizer)
        self._tokenizer = tokenizer
        self._is_multilingual = self.vocab_size >= _MULTILINGUAL_VOCAB_SIZE
        if not self._is_multilingual and (language or task):
            raise SettingError("an English-only Whisper takes no language or task")
        self._language, self._default_language = language, tokenizer.language or ""
        self._task = task or tokenizer.task or "transcribe"
        if self._task not in ("transcribe", "translate"):
            raise SettingError(f"task must be 'transcribe' or 'translate', got {self._task!r}")
        if (named := language or tokenizer.language) and self._prefix(named) is None:
            raise SettingError(f"Whisper has no token for the language {named!r}")

    def decode(self, ids: Iterable[int]) -> str:
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=True))

    def save(self, path: str | os.PathLike[str]) -> NoReturn:
        self._settings()

    def _settings(self) -> NoReturn:
        raise SettingError("save Whisper's processor instead, with save_pretrained")

    @classmethod
    def _from_settings(cls, settings: dict[str, Any], overrides: dict[str, Any]) -> NoReturn:
        raise SettingError("load Whisper's processor instead, with from_pretrained")

    def _encode(self, texts: Sequence[str], languages: Sequence[str]) -> TokenTable:
        prefixes = {
            tag: self._prefix(self._language or tag or self._default_language)
            for tag in set(languages)
        }
        bodies = self._tokenizer(list(texts), add_special_tokens=False)["input_ids"]
        rows, errors, end = [], {}, self._tokenizer.eos_token_id
        untimed = self._tokenizer.convert_tokens_to_ids("<|notimestamps|>")
        is_plain = self.long_form or not self._tokenizer.predict_timestamps
        for row, (tag, body) in enumerate(zip(languages, bodies, strict=True)):
            if (prefix := prefixes[tag]) is None:
                cause = f"Whisper has no token for {tag!r}" if tag else "the row names no language"
                errors[row] = f"{cause}; pass language="
            marks = [untimed] if is_plain and not _TIMESTAMP.search(texts[row]) else []
            rows.append([*(prefix or ()), *marks, *body, end])
        return table_of_rows(rows, self.pad_id).failing(errors)

    def _prefix(self, language: str) -> list[int] | None:
        from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

        names = ["startoftranscript"]
        if self._is_multilingual:
            # A corpus's tag may have a region, as in zh-CN.
            code = language.lower().replace("_", "-").partition("-")[0]
            code = TO_LANGUAGE_CODE.get(code, code)
            if code not in LANGUAGES or f"<|{code}|>" not in self._tokenizer.get_added_vocab():
                return None
            names += [code, self._task]
        return list(self._tokenizer.convert_tokens_to_ids([f"<|{name}|>" for name in names]))
