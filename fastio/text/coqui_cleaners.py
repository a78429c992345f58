"""The text cleaners of coqui-tts 0.28, with the quirks that its checkpoints were trained on."""

import re
import unicodedata
from collections.abc import Callable

from fastio._util.system import import_optional
from fastio.text import english

_CURRENCIES = {**english.CURRENCIES, "£": ("pound sterling", "pounds sterling", "penny", "pence")}
_ABBREVIATIONS = [
    (re.compile(rf"\b{short}\.", re.IGNORECASE), long)
    for short, long in {**english.ABBREVIATIONS, "mrs": "misess"}.items()
]
_AMPERSAND = {"en": " and ", "fr": " et ", "it": " e ", "pt": " e ", "ca": " i "}
# Without a suffix, the space after a time is swallowed.
_TIME = re.compile(r"\b([01]?[0-9]|2[0-3]):([0-5][0-9])\s*([ap]m)?\b")
_GROUPED_DIGITS = re.compile("[0-9][0-9,]+[0-9]")
_AMOUNT = re.compile("([$£¥])([0-9,.]*[0-9])")
_DECIMAL = re.compile(r"([0-9]+)\.([0-9]+)")
_ORDINAL = re.compile("[0-9]+(?:st|nd|rd|th)")
_INTEGER = re.compile("(-?)([0-9]+)")
_BRACKETS_AND_QUOTES = re.compile(r'[<>()\[\]"]')


def _spell_time(match: re.Match[str]) -> str:
    hour, minute = int(match[1]), int(match[2])
    words = [english.number_words(hour % 12 or 12)]
    if minute:
        words.append(english.spell_pair(minute))
    return " ".join([*words, *(match[3] or ("am" if 0 < hour < 12 else "pm"))])


def _name_amount(match: re.Match[str]) -> str:
    unit, units, hundredth, hundredths = _CURRENCIES[match[1]]
    whole, _, fraction = match[2].replace(",", "").partition(".")
    if "." in fraction:
        return f"{match[2]} {units}"
    words = []
    if count := int(whole or 0):
        words.append(f"{count} {unit if count == 1 else units}")
    if count := int(fraction or 0):
        # Coqui looks the hundredths up among the units too, so $0.100 is a hundred "dollar".
        name = {1: hundredth, 100: unit, 200: units}.get(count, hundredths)
        words.append(f"{count} {'sen' if (match[1], count) == ('¥', 100) else name}")
    return " ".join(words) or f"zero {units}"


def _spell_integer(match: re.Match[str]) -> str:
    if match[1] and match[2].strip("0"):
        return "minus " + english.spell_integer(match[2], may_be_year=False)
    return english.spell_integer(match[2])


def _times(text: str, language: str) -> str:
    return _TIME.sub(_spell_time, text) if ":" in text else text


def _numbers(text: str, language: str) -> str:
    if not english.DIGIT.search(text):
        return text
    text = _GROUPED_DIGITS.sub(lambda match: match[0].replace(",", ""), text)
    text = _DECIMAL.sub(r"\1 point \2", _AMOUNT.sub(_name_amount, text))
    text = _ORDINAL.sub(lambda match: english.number_words(match[0]), text)
    return _INTEGER.sub(_spell_integer, text)


def _abbreviations(text: str, language: str) -> str:
    if language == "en" and english.ABBREVIATION.search(text):
        for pattern, long in _ABBREVIATIONS:
            text = pattern.sub(long, text)
    return text


def _symbols(text: str, language: str) -> str:
    if language != "el":  # The Greek question mark.
        text = text.replace(";", ",")
    text = text.replace("-", "").replace("'", "") if language == "ca" else text.replace("-", " ")
    text = text.replace(":", ",").replace("&", _AMPERSAND.get(language, "&"))
    return _BRACKETS_AND_QUOTES.sub("", text)


def _lower(text: str, language: str) -> str:
    return text.lower()


def _lower_turkish(text: str, language: str) -> str:
    return text.replace("I", "ı").lower()


_STEPS: dict[str, list[Callable[[str, str], str]]] = {
    "basic_cleaners": [_lower],
    "basic_german_cleaners": [_lower],
    "basic_turkish_cleaners": [_lower_turkish],
    "transliteration_cleaners": [_lower],
    "english_cleaners": [_lower, _times, _numbers, _abbreviations, _symbols],
    "phoneme_cleaners": [_numbers, _abbreviations, _symbols],
    "multilingual_cleaners": [_lower, _symbols],
    "multilingual_phoneme_cleaners": [_symbols],
    "portuguese_cleaners": [_lower, _symbols],
}
_LEFT_TO_COQUI = (
    "chinese_mandarin_cleaners",
    "french_cleaners",
    "italian_cleaners",
    "uroman_cleaners",
)
NAMES = (*_STEPS, "no_cleaners", *_LEFT_TO_COQUI)


def clean(name: str, text: str, tag: str) -> str:
    """`tag` is the language of the row's dataset. Without "en", abbreviations and "&" stay."""
    language = tag.partition("-")[0]
    if name == "no_cleaners":
        return text.replace("\n", "")
    if name in _LEFT_TO_COQUI or (language in ("fr", "it") and _abbreviations in _STEPS[name]):
        theirs = import_optional(
            "TTS.tts.utils.text.cleaners", package="coqui-tts", purpose=f"Coqui's {name}"
        )
        return str(getattr(theirs, name)(text, language or None))
    text = unicodedata.normalize("NFC", text)
    for step in _STEPS[name]:
        text = step(text, language)
    return " ".join(text.split())
