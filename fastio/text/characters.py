"""One id for each character."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastio.errors import SettingError
from fastio.text.base import OnUnknown
from fastio.text.cleaners import CleanerChoice
from fastio.text.configs import coqui_arguments
from fastio.text.symbols import Symbols, SymbolTokenizer
from fastio.text.tokens import TokenTable
from fastio.text.vocabulary import with_special_symbols

# Checkpoints depend on these ids: never add, remove or reorder a symbol.
DEFAULT_CHARACTERS = " abcdefghijklmnopqrstuvwxyz'0123456789!\"(),-.:;?"


class Characters(SymbolTokenizer):
    """One id for each character of the cleaned transcript.

    The default vocabulary has padding (0), blank (1), BOS (2), EOS (3), space (4), a to z (5 to
    30), the apostrophe (31), the digits (32 to 41) and `!"(),-.:;?` (42 to 51).

    Args:
        vocabulary: A string or list, in which a symbol's id is its position, a mapping from symbol
            to id, or a `fastio.text.Vocabulary`, which can also name special symbols.
        cleaner: "basic" (NFC, lowercase, single spaces), "english" (that, and numbers, amounts,
            times and abbreviations in words), a function or None. "auto" is "basic" with the
            default vocabulary, and None with the caller's, which may have capitals.
        add_blank: Put the blank before, between and after the symbols.
        add_bos_eos: Put BOS and EOS around all.
        on_unknown: "warn" drops and counts a symbol outside the vocabulary; "raise" refuses it.
    """

    _kind = "Characters"

    def __init__(
        self,
        vocabulary: Symbols | None = None,
        *,
        cleaner: CleanerChoice = "auto",
        add_blank: bool = False,
        add_bos_eos: bool = False,
        on_unknown: OnUnknown = "warn",
    ) -> None:
        if cleaner == "auto":
            cleaner = "basic" if vocabulary is None else None
        super().__init__(
            with_special_symbols(DEFAULT_CHARACTERS) if vocabulary is None else vocabulary,
            cleaner=cleaner,
            add_blank=add_blank,
            add_bos_eos=add_bos_eos,
            on_unknown=on_unknown,
        )

    @classmethod
    def from_alphabet(cls, path: str | os.PathLike[str], **overrides: Any) -> "Characters":
        """The labels of a DeepSpeech or Coqui STT alphabet file. Unknown characters raise."""
        try:
            lines = Path(path).read_text("utf-8-sig").split("\n")
        except (OSError, UnicodeDecodeError) as error:
            raise SettingError(f"cannot read the alphabet {path}: {error}") from error
        ids: dict[str, int] = {}
        for number, line in enumerate(lines, start=1):
            if line and not line.startswith("#"):
                label = "#" if line == r"\#" else line
                if label in ids:
                    raise SettingError(f"{path}, line {number}: the label {label!r} repeats")
                ids[label] = len(ids)
        if not ids:
            raise SettingError(f"the alphabet {path} has no labels")
        return cls(**{"vocabulary": ids, "on_unknown": "raise", **overrides})

    @classmethod
    def from_coqui(cls, config: Any, **overrides: Any) -> "Characters":
        """The tokenizer of a Coqui TTS model without phonemes, from its config or its path."""
        return cls(**coqui_arguments(config, phonemes=False) | overrides)

    def __repr__(self) -> str:
        return f"<Characters with {self.vocab_size} ids>"

    @classmethod
    def _from_settings(cls, settings: dict[str, Any], overrides: dict[str, Any]) -> "Characters":
        return cls(**cls._arguments(settings, overrides))

    def _encode(self, texts: Sequence[str], languages: Sequence[str]) -> TokenTable:
        errors: dict[int, str] = {}
        cleaned = self._cleaner.clean_rows(texts, languages, range(len(texts)), errors)
        return self._encode_symbols(cleaned).failing(errors)
