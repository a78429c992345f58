"""What all of fastio's tokenizers share."""

import os
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar, get_args

from fastio.errors import FastioWarning, SettingError, TextError
from fastio.text.losses import OnUnknown, refused_loss
from fastio.text.messages import cannot_tokenize, check_choice, unknown_symbols_warning
from fastio.text.saved import read_tokenizer, write_tokenizer
from fastio.text.tokens import TokenTable

# Bounds the memory of intermediate results, and the work that an interruption loses.
ROWS_PER_CHUNK = 16_384

Encode = Callable[[Sequence[str], Sequence[str]], TokenTable]
Kind = TypeVar("Kind", bound="Tokenizer")


class Tokenizer(ABC):
    """Turns a transcript into ids."""

    pad_id: int
    vocab_size: int
    _kind: ClassVar[str]
    """Its name in a saved file."""
    _remedy: ClassVar[str] = ""
    """What to do about unknown symbols, other than to drop them."""
    _class_of_kind: ClassVar[dict[str, type["Tokenizer"]]] = {}

    def __init_subclass__(cls) -> None:
        if "_kind" in vars(cls):
            cls._class_of_kind[cls._kind] = cls

    def __init__(self, on_unknown: OnUnknown) -> None:
        check_choice("on_unknown", on_unknown, get_args(OnUnknown))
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
        self._count_unknown(table.unknown_symbols)
        ids: list[int] = table.ids.tolist()
        return ids

    @property
    def identity(self) -> str | None:
        """Equal for two tokenizers if each id means the same in both. None if that is unknown."""
        return None

    @abstractmethod
    def decode(self, ids: Iterable[int]) -> str:
        """The text that `ids` spell, without padding, blanks, BOS and EOS."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the vocabulary and the settings to one JSON file."""
        write_tokenizer(Path(path), self._kind, self._settings())

    @classmethod
    def load(cls: type[Kind], path: str | os.PathLike[str], **overrides: Any) -> Kind:
        """The tokenizer that `save` wrote. `overrides` replace arguments of its constructor."""
        kind, settings = read_tokenizer(Path(path))
        saved_class = cls._class_of_kind.get(kind)
        if saved_class is None or not issubclass(saved_class, cls):
            raise SettingError(f"{path} holds a {kind!r} tokenizer, not a {cls.__name__}")
        try:
            return saved_class._from_settings(settings, overrides)
        except (KeyError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise SettingError(f"cannot load the tokenizer in {path}: {cause}") from error

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """What `save` writes."""

    @classmethod
    @abstractmethod
    def _from_settings(
        cls: type[Kind], settings: dict[str, Any], overrides: dict[str, Any]
    ) -> Kind:
        """The inverse of `_settings`."""

    def _corpus_encoder(self, tags: Sequence[str], advance: Callable[[int], None]) -> Encode:
        """`_encode` for the chunks of a corpus. A slow one tells `advance` of finished rows."""
        return self._encode

    @abstractmethod
    def _encode(self, texts: Sequence[str], languages: Sequence[str]) -> TokenTable:
        """The table of some rows. Its errors are bare causes; an untagged row's language is ""."""

    def _note_unknown(
        self,
        table: TokenTable,
        unknown: dict[int, list[str]],
        rows: Sequence[Sequence[str]],
        explain: Callable[[int, str], str] | None = None,
    ) -> TokenTable:
        """Applies `on_unknown` to the symbols that `rows` lose. `explain` words a row's loss."""
        errors = {}
        for row, symbols in unknown.items():
            table.lost.setdefault(row, []).extend(symbols)
            if loss := refused_loss(self._on_unknown, symbols, rows[row]):
                cause = f"{loss} is not in the vocabulary; {self._remedy}"
                cause = explain(row, loss) if explain else cause
                errors[row] = f"{cause}, or accept the loss with on_unknown='warn'"
            elif row not in table.errors:
                table.unknown_symbols.update(symbols)
        return table.failing(errors)

    def _count_unknown(self, counts: Counter[str]) -> None:
        if new := counts.keys() - self.unknown_symbols.keys():
            first_met = Counter({symbol: counts[symbol] for symbol in sorted(new)})
            warnings.warn(unknown_symbols_warning(first_met), FastioWarning, stacklevel=3)
        self.unknown_symbols.update(counts)


def why_not_text(text: object) -> str | None:
    if not isinstance(text, str):
        return f"a transcript must be a string, not {type(text).__name__}"
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return "it is not valid Unicode; was its file read with the wrong encoding?"
    return None


def tags_of(languages: Sequence[str | None] | None, row_count: int) -> list[str]:
    """Each row's language tag, or "" where it has none."""
    tags = [""] * row_count if languages is None else [str(tag or "") for tag in languages]
    if len(tags) != row_count:
        raise SettingError(f"got {len(tags)} languages for {row_count} texts")
    return tags
