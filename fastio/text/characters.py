"""One id for each character."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from fastio.errors import SettingError
from fastio.text.base import tags_of
from fastio.text.cleaners import Cleaner, CleanerChoice
from fastio.text.configs import coqui_arguments
from fastio.text.f5 import f5_symbols, is_f5_vocabulary
from fastio.text.losses import OnUnknown
from fastio.text.symbols import Symbols, SymbolTokenizer
from fastio.text.tokens import TokenTable, table_of_rows
from fastio.text.vocabulary import Vocabulary, with_special_symbols
from fastio.text.vocabulary_files import read_alphabet, read_lines, read_symbols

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
        separator: Symbols are what lies between these, as phones do in "n i3 h ao3". A space
            stands for any whitespace.
        add_blank: Put the blank before, between and after the symbols.
        add_bos_eos: Put BOS and EOS around all.
        on_unknown: Which rows with symbols outside the vocabulary are refused: those that would
            lose a letter or digit ("auto"), most of their letters and digits ("checkpoint"), any
            symbol ("raise"), or none ("warn"). In other rows such symbols are dropped and counted.
    """

    _kind = "Characters"
    _remedy = "make one with Characters.from_corpus(corpus)"

    def __init__(
        self,
        vocabulary: Symbols | None = None,
        *,
        cleaner: CleanerChoice = "auto",
        separator: str | None = None,
        add_blank: bool = False,
        add_bos_eos: bool = False,
        on_unknown: OnUnknown = "auto",
    ) -> None:
        self._separator = _checked_separator(separator)
        if cleaner == "auto":
            cleaner = "basic" if vocabulary is None else None
        super().__init__(
            with_special_symbols(DEFAULT_CHARACTERS) if vocabulary is None else vocabulary,
            cleaner=cleaner,
            add_blank=add_blank,
            add_bos_eos=add_bos_eos,
            on_unknown=on_unknown,
        )
        is_explicit = separator or isinstance(vocabulary, Vocabulary)
        if not is_explicit and is_f5_vocabulary(self.vocabulary.ids):
            raise SettingError(
                "this is F5-TTS's vocabulary, whose pinyin syllables would match inside other "
                "words; use Characters.from_f5(path), or pass fastio.text.Vocabulary(symbols) if "
                "that is meant"
            )

    @classmethod
    def from_corpus(cls, corpus: Any, **overrides: Any) -> "Characters":
        """The sorted characters of a corpus's transcripts, after the four special symbols.

        `corpus` is a `Corpus`, or anything that `Corpus` opens. A `cleaner` runs first. With a
        `separator`, they are the symbols between it.
        """
        from fastio.corpus import Corpus  # Slow to import, and inference does without.

        corpus = corpus if isinstance(corpus, Corpus) else Corpus(corpus)
        texts, choice = corpus.texts, overrides.get("cleaner")
        tags = tags_of(corpus.languages, len(texts))
        cleaner = Cleaner(None if choice == "auto" else choice)
        separator = _checked_separator(overrides.get("separator"))
        found: set[str] = set()
        for text in cleaner.clean_rows(texts, tags, range(len(texts)), {}):
            found.update(_split(text, separator))
        if not found:
            raise SettingError("no row of the corpus has a transcript to take characters from")
        return cls(**{"vocabulary": with_special_symbols(sorted(found)), **overrides})

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **overrides: Any) -> "Characters":
        """The symbols in a JSON list or object, or on the lines of a file, with or without ids."""
        symbols = read_symbols(path)
        try:
            return cls(**{"vocabulary": symbols, **overrides})
        except SettingError as error:
            raise SettingError(f"{path}: {error}") from None

    @classmethod
    def from_alphabet(cls, path: str | os.PathLike[str], **overrides: Any) -> "Characters":
        """The labels of a DeepSpeech or Coqui STT alphabet file. Unknown characters raise."""
        return cls(**{"vocabulary": read_alphabet(path), "on_unknown": "raise", **overrides})

    @classmethod
    def from_f5(cls, path: str | os.PathLike[str], **overrides: Any) -> "Characters":
        """The tokenizer of F5-TTS, from its `vocab.txt`. It needs rjieba and pypinyin."""
        ids = {symbol: id_ for id_, symbol in enumerate(read_lines(path)) if symbol}
        if ids.get(" ") != 0:
            raise SettingError(f"{path} is not F5-TTS's vocabulary, whose first line is a space")
        return _F5(**{"vocabulary": Vocabulary(ids), "on_unknown": "checkpoint", **overrides})

    @classmethod
    def from_coqui(cls, config: Any, **overrides: Any) -> "Characters":
        """The tokenizer of a Coqui TTS model without phonemes, from its config or its path."""
        return cls(**coqui_arguments(config, phonemes=False) | overrides)

    def decode(self, ids: Iterable[int]) -> str:
        return self.vocabulary._spell(ids, self._separator or "")

    def _settings(self) -> dict[str, Any]:
        return {"separator": self._separator, **super()._settings()}

    def __repr__(self) -> str:
        return f"<Characters with {self.vocab_size} ids>"

    @classmethod
    def _from_settings(cls, settings: dict[str, Any], overrides: dict[str, Any]) -> "Characters":
        return cls(**cls._arguments(settings, overrides))

    def _encode(self, texts: Sequence[str], languages: Sequence[str]) -> TokenTable:
        errors: dict[int, str] = {}
        cleaned = self._cleaner.clean_rows(texts, languages, range(len(texts)), errors)
        rows = [_split(text, self._separator) for text in cleaned]
        return self._encode_symbols(rows).failing(errors)


def _checked_separator(separator: Any) -> str | None:
    if separator is not None and not (isinstance(separator, str) and separator):
        raise SettingError(f"separator must be None or a non-empty string; got {separator!r}")
    return separator


def _split(text: str, separator: str | None) -> Sequence[str]:
    if separator is None:
        return text
    return text.split() if separator == " " else [each for each in text.split(separator) if each]


class _F5(Characters):
    """As in F5-TTS, an unknown symbol becomes id 0, a space, and batches are padded with -1."""

    _kind = "F5"

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self._separator:
            raise SettingError("F5-TTS cuts a text in its own way, so it takes no separator")
        self.pad_id = -1

    def decode(self, ids: Iterable[int]) -> str:
        return super().decode(id_ for id_ in ids if id_ != self.pad_id)

    def _encode(self, texts: Sequence[str], languages: Sequence[str]) -> TokenTable:
        errors: dict[int, str] = {}
        cleaned = self._cleaner.clean_rows(texts, languages, range(len(texts)), errors)
        rows, ids = list(map(f5_symbols, cleaned)), self.vocabulary.ids
        table = table_of_rows([[ids.get(each, 0) for each in row] for row in rows], self.pad_id)
        unknown = {
            number: lost
            for number, row in enumerate(rows)
            if (lost := [each for each in row if each not in ids])
        }
        return self._note_unknown(table, unknown, rows).failing(errors)
