"""IPA phonemes from espeak-ng, one id for each code point."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from fastio._progress import ProgressBar
from fastio._system import user_cache_folder
from fastio.errors import FastioWarning, SettingError, TextError
from fastio.text.base import ROWS_PER_CHUNK, Encode, OnUnknown, tags_of, why_not_text
from fastio.text.cleaners import CleanerChoice
from fastio.text.configs import coqui_arguments, piper_arguments
from fastio.text.espeak import pool
from fastio.text.espeak.installation import SOURCES, find_espeak, library_of
from fastio.text.espeak.modes import SENTENCE_BREAK, Style
from fastio.text.espeak.voices import VoiceChooser
from fastio.text.messages import cannot_tokenize, check_choice
from fastio.text.symbols import Symbols, SymbolTokenizer
from fastio.text.tokens import TokenTable, offsets_of
from fastio.text.transcription import Transcription
from fastio.text.vocabulary import with_special_symbols

# Checkpoints depend on these ids: never add, remove or reorder a symbol.
DEFAULT_PHONEMES = "".join(
    [
        *map(
            chr, range(0x20, 0x7F)
        ),  # espeak-ng falls back on ASCII names, and has digits for tones.
        *map(chr, range(0x250, 0x370)),  # IPA letters, modifiers and combining marks.
        "¡¿—…«»“”ãäæçðõøĩħŋœũǀǁǂǃΦβεθχᵐᵑᵝᵻᵿẽⁿ↑↓ⱱ",
    ]
)
# Fewer texts than this take espeak-ng less time than a cache file takes to write.
_FEWEST_TEXTS_TO_CACHE = 100
_LETTER = re.compile(r"[^\W_]")


class Phonemes(SymbolTokenizer):
    """One id for each IPA code point that espeak-ng gives.

    Args:
        language: An espeak-ng language, such as "en-us", "de" or "hi".
        mode: Whose way of calling espeak-ng to follow: "plain" (the phonemizer package, and so
            VITS and Matcha), "coqui" (the command line, for each piece) or "piper".
        punctuation: Keep punctuation marks among the phonemes.
        stress: Keep stress marks.
        language_flags: Keep flags such as "(en)" around foreign words.
        row_languages: With True, a row whose tag names another language is read in that language;
            "en" or "en-GB" never replaces "en-us". A mapping from tag to espeak-ng language settles
            the tags that it lists. False ignores all tags.
        cleaner, vocabulary, add_blank, add_bos_eos, on_unknown: As for `Characters`. The default
            vocabulary is fixed, and covers all of espeak-ng's languages.
        espeak: "system", "loader" (the espeakng-loader package), "piper" (the build inside
            piper-tts) or a library's path. By default the system's, or without one the loader's.
        espeak_data: Another `espeak-ng-data` folder than the library's own.
        cache: True for the user's cache folder, another folder, or False.
    """

    _kind = "Phonemes"

    def __init__(
        self,
        language: str,
        *,
        mode: Literal["plain", "coqui", "piper"] = "plain",
        punctuation: bool = True,
        stress: bool = True,
        language_flags: bool = False,
        row_languages: bool | Mapping[str, str] = True,
        cleaner: CleanerChoice = None,
        vocabulary: Symbols | None = None,
        add_blank: bool = False,
        add_bos_eos: bool = False,
        on_unknown: OnUnknown = "warn",
        espeak: str | os.PathLike[str] | None = None,
        espeak_data: str | os.PathLike[str] | None = None,
        cache: bool | str | os.PathLike[str] = True,
    ) -> None:
        super().__init__(
            with_special_symbols(DEFAULT_PHONEMES) if vocabulary is None else vocabulary,
            cleaner=cleaner,
            add_blank=add_blank,
            add_bos_eos=add_bos_eos,
            on_unknown=on_unknown,
        )
        check_choice("mode", mode, ["plain", "coqui", "piper"])
        self._style = Style(mode, punctuation, stress, language_flags)
        for name in Style._fields[1:]:
            check_choice(name, getattr(self._style, name), [True, False])
        if not isinstance(row_languages, bool | Mapping):
            raise SettingError(f"row_languages must be a bool or a mapping; got {row_languages!r}")
        if not isinstance(cache, bool | str | os.PathLike):
            raise SettingError(f"cache must be True, False or a folder; got {cache!r}")
        self.language = language
        self._row_languages = (
            row_languages if isinstance(row_languages, bool) else {**row_languages}
        )
        self._cache = cache if isinstance(cache, bool) else Path(cache).expanduser().absolute()
        self._source = espeak if espeak in SOURCES else None
        self._installation = find_espeak(espeak, espeak_data)
        self._voices = VoiceChooser(self._installation.data, language, row_languages)

    @classmethod
    def from_coqui(cls, config: Any, **overrides: Any) -> "Phonemes":
        """The tokenizer of a Coqui TTS model, from its config object, a dict or `config.json`."""
        return cls(**coqui_arguments(config, phonemes=True) | overrides)

    @classmethod
    def from_piper(cls, config: Any, **overrides: Any) -> "Phonemes":
        """The tokenizer of a Piper voice, from its config object, a dict or its `.onnx.json`.

        It uses the espeak-ng inside piper-tts if that is installed.
        """
        overrides.setdefault("espeak", "piper" if library_of("piper") else None)
        return cls(**piper_arguments(config) | overrides)

    def __repr__(self) -> str:
        return f"<Phonemes {self.language!r} in {self._style.mode} mode with {self.vocab_size} ids>"

    @property
    def espeak_version(self) -> str:
        """Such as "1.51". Versions differ on about a quarter of English sentences."""
        return pool.espeak_version(self._installation, self._fingerprint)

    def phonemize(
        self, texts: Iterable[str], *, languages: Sequence[str | None] | None = None
    ) -> list[str]:
        """The IPA string of each text. `languages` has a tag for each, as a corpus does."""
        if isinstance(texts, str) or isinstance(languages, str):
            raise SettingError("phonemize takes a list of texts, and a list of languages for them")
        texts = list(texts)
        tags = tags_of(languages, len(texts))
        for row, text in enumerate(texts):
            if cause := why_not_text(text):
                raise TextError(f"text {row}: {cannot_tokenize(text, cause)}")
        phonemes: list[str] = []
        with ProgressBar("Tokenizing", len(texts)) as progress:
            transcribe = self._transcription(len(texts) >= _FEWEST_TEXTS_TO_CACHE, progress.advance)
            for start in range(0, len(texts), ROWS_PER_CHUNK):
                chunk = slice(start, start + ROWS_PER_CHUNK)
                results, errors = transcribe(texts[chunk], tags[chunk])
                if errors:
                    row = start + min(errors)
                    raise TextError(
                        f"text {row}: {cannot_tokenize(texts[row], errors[row - start])}"
                    )
                phonemes += results
                progress.reach(len(phonemes))
        return phonemes

    @cached_property
    def _fingerprint(self) -> str:
        return self._installation.fingerprint()

    def _transcription(self, cached: bool, advance: Callable[[int], None]) -> Transcription:
        root = None
        if cached and self._cache is not False:
            root = user_cache_folder() / "tokens" if self._cache is True else self._cache
            # espeak-ng may have been upgraded since this tokenizer was last used.
            self._fingerprint = self._installation.fingerprint()
        return Transcription(
            self._installation,
            self._fingerprint,
            self._style,
            self._voices,
            self._cleaner,
            root,
            advance,
        )

    def _encode(self, texts: Sequence[str], languages: Sequence[str]) -> TokenTable:
        transcribe = self._transcription(False, lambda rows: None)
        return self._encode_phonemes(texts, *transcribe(texts, languages))

    def _corpus_encoder(self, tags: Sequence[str], advance: Callable[[int], None]) -> Encode:
        self._warn_if_language_is_unused(set(tags))
        transcribe = self._transcription(True, advance)
        return lambda texts, languages: self._encode_phonemes(texts, *transcribe(texts, languages))

    def _warn_if_language_is_unused(self, tags: set[str]) -> None:
        voices = [self._voices.choose(tag) for tag in tags]
        used = sorted({voice.code for voice in voices if voice})
        if used and self._voices.own not in voices and not all(map(self._voices.is_mapped, tags)):
            warnings.warn(
                f"no row is read as {self.language!r}, since the corpus's language tags select "
                f"{', '.join(used)}; to ignore them, pass row_languages=False to Phonemes",
                FastioWarning,
                stacklevel=4,
            )

    def _encode_phonemes(
        self, texts: Sequence[str], rows: list[str], errors: dict[int, str]
    ) -> TokenTable:
        is_piper = self._style.mode == "piper"
        table = self._encode_sentences(rows) if is_piper else self._encode_symbols(rows)
        # espeak-ng passes over some scripts without a word.
        unread = {
            row: letters
            for row, phonemes in enumerate(rows)
            if not _LETTER.search(phonemes)
            and (letters := _LETTER.findall(texts[row]))
            and row not in errors
        }
        return self._note_unknown(table, unread).failing(errors)

    def _encode_sentences(self, rows: list[str]) -> TokenTable:
        """Piper encodes each sentence by itself, with its own BOS and EOS."""
        sentences = [row.split(SENTENCE_BREAK) if row else [] for row in rows]
        table = self._encode_symbols([sentence for row in sentences for sentence in row])
        firsts = offsets_of([len(row) for row in sentences])
        errors = {
            int(firsts.searchsorted(sentence, "right")) - 1: cause
            for sentence, cause in table.errors.items()
        }
        return replace(table, offsets=table.offsets[firsts], errors={}).failing(errors)

    def _settings(self) -> dict[str, Any]:
        return {
            "language": self.language,
            **self._style._asdict(),
            "row_languages": self._row_languages,
            "espeak": self._source,
            "espeak_version": self.espeak_version,
            "espeak_fingerprint": self._fingerprint,
            **super()._settings(),
        }

    @classmethod
    def _from_settings(cls, settings: dict[str, Any], overrides: dict[str, Any]) -> "Phonemes":
        version, fingerprint = settings.pop("espeak_version"), settings.pop("espeak_fingerprint")
        # A file that came with a checkpoint must not choose code to load, or a folder to write to.
        check_choice("espeak", settings["espeak"], [None, *SOURCES])
        settings |= {"espeak_data": None, "cache": True}
        tokenizer = cls(**cls._arguments(settings, overrides))
        if tokenizer._fingerprint != fingerprint and tokenizer.espeak_version != version:
            warnings.warn(
                f"the tokenizer was saved with espeak-ng {version!r} and now runs on "
                f"{tokenizer.espeak_version!r}, so some phonemes differ; choose one with espeak=",
                FastioWarning,
                stacklevel=3,
            )
        return tokenizer
