"""IPA phonemes from espeak-ng, one id for each code point."""

import os
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from fastio._util.progress import ProgressBar
from fastio._util.system import user_cache_folder
from fastio.errors import FastioWarning, SettingError, TextError
from fastio.text import matcha
from fastio.text.base import ROWS_PER_CHUNK, Encode, tags_of, why_not_text
from fastio.text.cleaners import Cleaner, CleanerChoice
from fastio.text.configs import coqui_arguments, piper_arguments
from fastio.text.espeak import pool
from fastio.text.espeak.installation import SOURCES, Installation, find_espeak, library_of
from fastio.text.espeak.modes import SENTENCE_BREAK, Style
from fastio.text.espeak.voices import Voice, VoiceChooser
from fastio.text.losses import OnUnknown
from fastio.text.messages import cannot_tokenize, check_choice
from fastio.text.scripts import Misreading, misreading, vanished_marks
from fastio.text.symbols import FUNCTION, Symbols, SymbolTokenizer
from fastio.text.tokens import TokenTable, offsets_of, table_of_rows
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
# Piper writes these as their ASCII kin.
_PIPER_MARKS = "\u06d4\u061f\u060c\u061b\u037e\u0387՝።፣፤፥፧–—"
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
        phonemized: The transcripts are IPA already, as in VITS's `.cleaned` lists, so espeak-ng
            does not read them.
        cleaner, vocabulary, add_blank, add_bos_eos, on_unknown: As for `Characters`. The default
            vocabulary is fixed, and covers all of espeak-ng's languages. Letters that espeak-ng
            would misread count as unknown.
        espeak: "system", "loader" (the espeakng-loader package), "piper" (the build inside
            piper-tts) or a library's path. By default the system's, or without one the loader's.
        espeak_data: Another `espeak-ng-data` folder than the library's own.
        cache: True for the user's cache folder, another folder, or False.
    """

    _kind = "Phonemes"
    _remedy = "add it to vocabulary="

    def __init__(
        self,
        language: str,
        *,
        mode: Literal["plain", "coqui", "piper"] = "plain",
        punctuation: bool = True,
        stress: bool = True,
        language_flags: bool = False,
        row_languages: bool | Mapping[str, str] = True,
        phonemized: bool = False,
        cleaner: CleanerChoice = None,
        vocabulary: Symbols | None = None,
        add_blank: bool = False,
        add_bos_eos: bool = False,
        on_unknown: OnUnknown = "auto",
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
        check_choice("phonemized", phonemized, [True, False])
        self.language = language
        self._is_phonemized = phonemized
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

    @classmethod
    def from_matcha(cls, **overrides: Any) -> "Phonemes":
        """The tokenizer of Matcha-TTS: its symbols and blanks, and its `english_cleaners2`."""
        own = {"language": "en-us", "row_languages": False, "vocabulary": matcha.vocabulary()}
        return _Matcha(**{**own, "add_blank": True, "on_unknown": "checkpoint", **overrides})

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
                results, checked = self._read(transcribe, texts[chunk], tags[chunk])
                for row, cause in checked.errors.items():
                    text = texts[start + row]
                    raise TextError(f"text {start + row}: {cannot_tokenize(text, cause)}")
                self._count_unknown(checked.unknown_symbols)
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
            # Nothing tells whether a function has changed, so its output is the key.
            Cleaner(None) if callable(self._cleaner.choice) else self._cleaner,
            root,
            advance,
        )

    def _encode(self, texts: Sequence[str], languages: Sequence[str]) -> TokenTable:
        transcribe = self._transcription(False, lambda rows: None)
        return self._encode_with(transcribe, texts, languages)

    def _corpus_encoder(self, tags: Sequence[str], advance: Callable[[int], None]) -> Encode:
        self._warn_if_language_is_unused(set(tags))
        transcribe = self._transcription(True, advance)
        return partial(self._encode_with, transcribe)

    def _warn_if_language_is_unused(self, tags: set[str]) -> None:
        voices = [self._voices.choose(tag) for tag in tags]
        used = sorted({voice.code for voice in voices if voice})
        if used and self._voices.own not in voices and not all(map(self._voices.is_mapped, tags)):
            warnings.warn(
                f"no row is read as {self.language!r}, since the corpus's language tags select "
                f"{', '.join(used)}; to ignore them, pass row_languages=False to Phonemes",
                FastioWarning,
                stacklevel=5,
            )

    def _encode_with(
        self, transcribe: Transcription, texts: Sequence[str], tags: Sequence[str]
    ) -> TokenTable:
        rows, checked = self._read(transcribe, texts, tags)
        for row in checked.errors:
            rows[row] = ""
        is_piper = self._style.mode == "piper"
        table = self._encode_sentences(rows) if is_piper else self._encode_symbols(rows)
        table.unknown_symbols.update(checked.unknown_symbols)
        for row, symbols in checked.lost.items():
            table.lost.setdefault(row, []).extend(symbols)
        return table.failing(checked.errors)

    def _read(
        self, transcribe: Transcription, texts: Sequence[str], tags: Sequence[str]
    ) -> tuple[list[str], TokenTable]:
        """Each row's phonemes, and a table without ids of what espeak-ng loses or fails on."""
        checked = table_of_rows([[]] * len(texts), self.pad_id)
        errors: dict[int, str] = {}
        if self._is_phonemized or callable(self._cleaner.choice):
            texts = self._cleaner.clean_rows(texts, tags, range(len(texts)), errors)
        if self._is_phonemized:
            if self._style.mode == "piper":
                texts = [unicodedata.normalize("NFD", text) for text in texts]
            return list(texts), checked.failing(errors)

        rows, failures = transcribe(texts, tags)
        errors = failures | errors
        voices = {tag: self._voices.choose(tag) for tag in set(tags)}
        lost, causes, spoken = {}, {}, list(texts)
        for row, phonemes in enumerate(rows):
            if row in errors or not (voice := voices[tags[row]]):
                continue
            found = self._losses(spoken[row], voice, phonemes)
            if found and isinstance(self._cleaner.choice, str):
                # Only now, since a warm cache spares the other rows their cleaner.
                [spoken[row]] = self._cleaner.clean_rows(texts, tags, [row], errors)
                found = self._losses(spoken[row], voice, phonemes)
            if found:
                lost[row], causes[row] = found
        checked = self._note_unknown(
            checked, lost, spoken, lambda row, loss: causes[row].format(loss)
        )
        return rows, checked.failing(errors)

    def _losses(self, text: str, voice: Voice, phonemes: str) -> Misreading | None:
        found = misreading(text, voice)
        if not (found or _LETTER.search(phonemes)) and (letters := _LETTER.findall(text)):
            found = Misreading(letters, "espeak-ng passes over {} in silence; respell it")
        kept = _PIPER_MARKS if self._style.mode == "piper" else ""
        if not (self._style.punctuation and (marks := vanished_marks(text, phonemes, kept))):
            return found
        if found:
            return found._replace(letters=found.letters + marks)
        return Misreading(marks, "espeak-ng drops {} from the phonemes; replace it with a cleaner")

    def _encode_sentences(self, rows: list[str]) -> TokenTable:
        """Piper encodes each sentence by itself, with its own BOS and EOS."""
        sentences = [row.split(SENTENCE_BREAK) if row else [] for row in rows]
        table = self._encode_symbols([sentence for row in sentences for sentence in row])
        firsts = offsets_of([len(row) for row in sentences])
        row_of = [row for row, own in enumerate(sentences) for _ in own]
        errors = {row_of[sentence]: cause for sentence, cause in table.errors.items()}
        lost: dict[int, list[str]] = {}
        for sentence, symbols in table.lost.items():
            lost.setdefault(row_of[sentence], []).extend(symbols)
        return replace(table, offsets=table.offsets[firsts], errors={}, lost=lost).failing(errors)

    def _settings(self) -> dict[str, Any]:
        return {
            "language": self.language,
            **self._style._asdict(),
            "row_languages": self._row_languages,
            "phonemized": self._is_phonemized,
            "espeak": self._source,
            "espeak_version": self.espeak_version,
            "espeak_fingerprint": self._fingerprint,
            "espeak_rules": self._installation.rules_fingerprint(),
            **super()._settings(),
        }

    @classmethod
    def _from_settings(cls, settings: dict[str, Any], overrides: dict[str, Any]) -> "Phonemes":
        version, fingerprint = settings.pop("espeak_version"), settings.pop("espeak_fingerprint")
        rules = settings.pop("espeak_rules", None)
        allows_other = overrides.pop("allow_other_espeak", False)
        # A file that came with a checkpoint must not choose code to load, or a folder to write to.
        check_choice("espeak", settings["espeak"], [None, *SOURCES])
        arguments = cls._arguments(settings | {"espeak_data": None, "cache": True}, overrides)
        if arguments.get("phonemized") or allows_other:
            return cls(**arguments)

        def is_same(installation: Installation) -> bool:
            if (found := installation.fingerprint()) == fingerprint:
                return True
            # The same release, built for another system, has another library and the same rules.
            has_same_rules = rules in (None, installation.rules_fingerprint())
            return has_same_rules and pool.espeak_version(installation, found) == version

        tokenizer = cls(**arguments)
        if is_same(tokenizer._installation):
            return tokenizer
        for source in () if "espeak" in overrides else filter(library_of, SOURCES):
            if is_same(find_espeak(source, arguments["espeak_data"])):
                return cls(**{**arguments, "espeak": source})
        now = tokenizer.espeak_version
        raise SettingError(
            f"it was saved with espeak-ng {version!r}, and this one "
            f"{'has other dictionaries' if now == version else f'is {now!r}'}, so some words would "
            "get other phonemes. Choose the same with espeak= and espeak_data=, or accept the "
            "difference with allow_other_espeak=True"
        )


class _Matcha(Phonemes):
    """Any `cleaner` runs before Matcha's own."""

    _kind = "Matcha"

    def __init__(self, *arguments: Any, cleaner: CleanerChoice = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._first_cleaner = Cleaner(cleaner)

    def _read(
        self, transcribe: Transcription, texts: Sequence[str], tags: Sequence[str]
    ) -> tuple[list[str], TokenTable]:
        errors: dict[int, str] = {}
        texts = self._first_cleaner.clean_rows(texts, tags, range(len(texts)), errors)
        if not self._is_phonemized:
            texts = list(map(matcha.clean_text, texts))
        rows, checked = super()._read(transcribe, texts, tags)
        return list(map(matcha.clean_phonemes, rows)), checked.failing(errors)

    def _settings(self) -> dict[str, Any]:
        choice = self._first_cleaner.choice
        return {**super()._settings(), "cleaner": FUNCTION if callable(choice) else choice}
