"""Which of espeak-ng's voices reads a language, from its data folder alone."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fastio.errors import SettingError

_DEFAULT_PRIORITY = 5
# espeak-ng lists "zh" for both languages, and no regions.
_ALIASES = {"zh-cn": "cmn", "zh-tw": "cmn", "zh-hk": "yue"}


class Voice(NamedTuple):
    identifier: str
    """Its file under the data's `lang` folder, such as "gmw/en-US"."""
    name: str
    priorities: dict[str, int]
    """The codes that it serves, its own first. The lowest number wins a code."""
    dictionary: str
    rules: tuple[str, ...]
    """The numbers of the dictionary's optional rules that it turns on."""

    @property
    def code(self) -> str:
        return next(iter(self.priorities))


class Voices:
    def __init__(self, data: Path) -> None:
        paths = sorted(path for path in (data / "lang").rglob("*") if path.is_file())
        voices = (_read_voice(path, path.relative_to(data / "lang").as_posix()) for path in paths)
        # Without its dictionary a voice loads, and then gives no phonemes for any text.
        self.all = [each for each in voices if (data / f"{each.dictionary}_dict").is_file()]

    def named(self, language: str) -> Voice:
        """The voice with exactly this code."""
        code = _normalise(language) if isinstance(language, str) else ""
        if voice := self._serving(code):
            return voice
        codes = sorted({voice.code for voice in self.all})
        meant = self.nearest(code)
        close = [meant.code] if meant else difflib.get_close_matches(code, codes)
        hint = f"did you mean {' or '.join(close)}?" if close else f"it has {', '.join(codes)}"
        raise SettingError(f"espeak-ng has no language {language!r}; {hint}")

    def nearest(self, tag: str) -> Voice | None:
        """The voice for a corpus's tag, such as "de", "sv-SE", "pt_BR" or "German"."""
        code = _normalise(tag)
        subtags = code.split("-")
        for count in range(len(subtags), 0, -1):
            if voice := self._serving("-".join(subtags[:count])):
                return voice
        called = [voice for voice in self.all if voice.name.lower().split(" (")[0] == code]
        return min(called, key=lambda voice: len(voice.identifier), default=None)

    def _serving(self, code: str) -> Voice | None:
        code = _ALIASES.get(code, code)
        for voice in self.all:
            if voice.identifier.rpartition("/")[2].lower() == code:
                return voice
        serving = [voice for voice in self.all if code in voice.priorities]
        return min(
            serving, key=lambda each: (each.code != code, each.priorities[code]), default=None
        )


class VoiceChooser:
    """A row is read by the tokenizer's own voice, unless its tag names another language."""

    def __init__(self, data: Path, language: str, row_languages: bool | Mapping[str, str]) -> None:
        self._voices = Voices(data)
        self.own = self._voices.named(language)
        self._follows_tags = row_languages is not False
        mapping = row_languages if isinstance(row_languages, Mapping) else {}
        self._mapped = {_normalise(tag): self._voices.named(code) for tag, code in mapping.items()}

    def is_mapped(self, tag: str) -> bool:
        return _normalise(tag) in self._mapped

    def choose(self, tag: str) -> Voice | None:
        if not (self._follows_tags and tag):
            return self.own
        if self.is_mapped(tag):
            return self._mapped[_normalise(tag)]
        if _base(_normalise(tag)) == _base(self.own.code):
            return self.own
        voice = self._voices.nearest(tag)
        return self.own if voice and _base(voice.code) == _base(self.own.code) else voice


def _read_voice(path: Path, identifier: str) -> Voice:
    name, dictionary, priorities = "", "", {}
    rules: list[str] = []
    for line in path.read_text("utf-8", errors="replace").splitlines():
        match line.partition("//")[0].split():
            case ["name", *words]:
                name = " ".join(words)
            case ["dictionary", chosen, *_]:
                dictionary = chosen
            case ["dictrules", *numbers]:
                rules += numbers
            case ["language", code, number, *_] if number.isdecimal():
                priorities[code.lower()] = int(number)
            case ["language", code, *_]:
                priorities[code.lower()] = _DEFAULT_PRIORITY
    dictionary = dictionary or _base(next(iter(priorities), ""))
    return Voice(identifier, name, priorities, dictionary, tuple(rules))


def _normalise(tag: str) -> str:
    return tag.strip().lower().replace("_", "-")


def _base(code: str) -> str:
    return code.partition("-")[0]
