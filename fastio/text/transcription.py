"""Transcripts to IPA: through the cache, the cleaner and the helper processes."""

import hashlib
import json
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

from fastio.text.cache import TokenCache
from fastio.text.cleaners import Cleaner
from fastio.text.espeak import pool
from fastio.text.espeak.installation import Installation
from fastio.text.espeak.modes import Style
from fastio.text.espeak.voices import VoiceChooser

# Large enough to hide the round trip, small enough to keep all helpers busy to the end.
_ROWS_PER_BATCH = 64
_SOURCES_OF_RESULTS = (
    "cleaners.py",
    "coqui_cleaners.py",
    "english.py",
    "espeak/library.py",
    "espeak/modes.py",
)


class Transcription:
    """One pass over some rows, which may come in several chunks."""

    def __init__(
        self,
        installation: Installation,
        fingerprint: str,
        style: Style,
        voices: VoiceChooser,
        cleaner: Cleaner,
        cache_root: Path | None,
        advance: Callable[[int], None],
    ) -> None:
        self._installation, self._fingerprint, self._style = installation, fingerprint, style
        self._voices, self._cleaner, self._advance = voices, cleaner, advance
        self._cache = TokenCache(cache_root, self._describe_settings()) if cache_root else None

    def __call__(
        self, texts: Sequence[str], tags: Sequence[str]
    ) -> tuple[list[str], dict[int, str]]:
        """Each row's phonemes, and why some have none."""
        errors: dict[int, str] = {}
        rows = range(len(texts))
        cleaner = self._cleaner
        voices = {tag: self._voices.choose(tag) for tag in set(tags)}
        voice_of = {tag: voice.identifier if voice else "" for tag, voice in voices.items()}
        prefixes = {tag: json.dumps([voice_of[tag], cleaner.language_of(tag)]) for tag in voices}
        keys = [prefixes[tag] + text for tag, text in zip(tags, texts, strict=True)]
        found = self._cache.get(keys) if self._cache else {}
        if len(found) == len(texts):
            return [found[row] for row in rows], errors

        first_row_of_key: dict[str, int] = {}
        rows_of_voice: dict[str, list[int]] = {}
        for row in rows:
            if not voice_of[tags[row]]:
                errors[row] = (
                    f"espeak-ng has no voice for its language {tags[row]!r}; map that to one with "
                    "Phonemes(row_languages={...}), or ignore the tags with row_languages=False"
                )
            elif row not in found and first_row_of_key.setdefault(keys[row], row) == row:
                rows_of_voice.setdefault(voice_of[tags[row]], []).append(row)
        self._advance(len(texts) - len(first_row_of_key))

        failures: dict[int, str] = {}
        batches = []
        for voice, voice_rows in rows_of_voice.items():
            for start in range(0, len(voice_rows), _ROWS_PER_BATCH):
                part = voice_rows[start : start + _ROWS_PER_BATCH]
                cleaned = cleaner.clean_rows(texts, tags, part, failures)
                batches.append(pool.Batch(voice, part, cleaned))
        computed = self._compute(batches, keys, failures)

        for row in rows:
            if row not in found:
                first = first_row_of_key.get(keys[row], row)
                found[row] = computed.get(first, "")
                if first in failures:
                    errors[row] = failures[first]
        return [found[row] for row in rows], dict(sorted(errors.items()))

    def _compute(
        self, batches: list[pool.Batch], keys: list[str], failures: dict[int, str]
    ) -> dict[int, str]:
        computed: dict[int, str] = {}
        outcomes = pool.transcribe(self._installation, self._fingerprint, self._style, batches)
        try:
            with closing(outcomes):
                for phonemes, errors in outcomes:
                    computed.update(phonemes)
                    failures.update(errors)
                    self._advance(len(phonemes) + len(errors))
        finally:
            # Also after Ctrl-C, so that the next run goes on from here.
            if self._cache:
                self._cache.add({keys[row]: computed[row] for row in computed.keys() - failures})
        return computed

    def _describe_settings(self) -> str:
        return json.dumps(
            {
                "espeak": self._fingerprint,
                "style": self._style,
                "cleaner": self._cleaner.choice,
                "packages": [_version_of(package) for package in self._cleaner.packages],
                "unicode": unicodedata.unidata_version,
                "code": _hash_of_own_code(),
            }
        )


@cache
def _version_of(package: str) -> str | None:
    from importlib import metadata  # Slow to import, and most tokenizers have no cleaner.

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


@cache
def _hash_of_own_code() -> str:
    """Unlike a version number, this cannot be forgotten when a rule changes."""
    sources = [(Path(__file__).parent / name).read_bytes() for name in _SOURCES_OF_RESULTS]
    return hashlib.sha256(b"\0".join(sources)).hexdigest()
