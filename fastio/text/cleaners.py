"""What happens to a transcript before its symbols are looked up or espeak-ng reads it."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence

from fastio.errors import SettingError
from fastio.text import coqui_cleaners, english
from fastio.text.base import why_not_text

CleanerChoice = str | Callable[[str], str] | None


def _basic(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).lower().split())


_BUILT_IN: dict[str, Callable[[str], str]] = {
    "basic": _basic,
    "english": lambda text: " ".join(english.spell_out(_basic(text)).split()),
}


def name_coqui_cleaner(name: str, default_language: str) -> str:
    return f"coqui:{name}@{default_language}" if default_language else f"coqui:{name}"


class Cleaner:
    """None, "basic", "english", "coqui:NAME[@LANGUAGE]" or the caller's function."""

    def __init__(self, choice: CleanerChoice) -> None:
        self.choice = choice
        self._coqui_name = self._default_language = ""
        if isinstance(choice, str) and choice.startswith("coqui:"):
            self._coqui_name, _, self._default_language = choice[len("coqui:") :].partition("@")
            if self._coqui_name not in coqui_cleaners.NAMES:
                raise SettingError(
                    f"Coqui has no cleaner {self._coqui_name!r}; pass a function as cleaner=, "
                    f"or use one of {', '.join(coqui_cleaners.NAMES)}"
                )
        elif not (choice is None or callable(choice) or choice in list(_BUILT_IN)):
            raise SettingError(
                f"cleaner must be None, 'basic', 'english' or a function; got {choice!r}"
            )

    @property
    def packages(self) -> list[str]:
        """The distributions whose versions can change the result."""
        if self._coqui_name:
            return ["inflect", "coqui-tts"]
        return ["inflect"] if self.choice == "english" else []

    def language_of(self, tag: str) -> str:
        """What the result depends on of a row's tag."""
        return (tag or self._default_language).partition("-")[0] if self._coqui_name else ""

    def clean_rows(
        self, texts: Sequence[str], tags: Sequence[str], rows: Iterable[int], errors: dict[int, str]
    ) -> list[str]:
        """The cleaned texts of `rows`. One that fails is entered in `errors`, and gives ""."""
        if self.choice is None:
            return [texts[row] for row in rows]
        cleaned = []
        for row in rows:
            try:
                cleaned.append(self._clean(texts[row], tags[row]))
            except ImportError:  # No fault of this row, so it must not be skipped.
                raise
            except Exception as error:
                errors[row] = f"the cleaner failed with {type(error).__name__}: {error}"
                cleaned.append("")
        return cleaned

    def _clean(self, text: str, tag: str) -> str:
        if self._coqui_name:
            return coqui_cleaners.clean(self._coqui_name, text, self.language_of(tag))
        if not callable(self.choice):
            return _BUILT_IN[str(self.choice)](text)
        cleaned = self.choice(text)
        if cause := why_not_text(cleaned):
            raise TypeError(cause)
        return cleaned
