"""Spells out English numbers, amounts, times and abbreviations."""

import re
from functools import cache
from typing import Any

from fastio._util.system import import_optional

DIGIT = re.compile("[0-9]")
# The unit and its hundredth, each in the singular and plural.
CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "€": ("euro", "euros", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "¥": ("yen", "yen", "sen", "sen"),
}
ABBREVIATIONS = {
    "mrs": "missus",
    "mr": "mister",
    "dr": "doctor",
    "st": "saint",
    "co": "company",
    "jr": "junior",
    "maj": "major",
    "gen": "general",
    "drs": "doctors",
    "rev": "reverend",
    "lt": "lieutenant",
    "hon": "honorable",
    "sgt": "sergeant",
    "capt": "captain",
    "esq": "esquire",
    "ltd": "limited",
    "col": "colonel",
    "ft": "fort",
}
ABBREVIATION = re.compile(rf"\b({'|'.join(ABBREVIATIONS)})\.", re.IGNORECASE)

_LONGEST_NAMED_NUMBER_DIGITS = 36
_TIME = re.compile(r"\b([01]?[0-9]|2[0-3]):([0-5][0-9])(?![0-9:])(?: ?([ap])(?:m\b|\.m\b\.?))?")
_WHOLE = "[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+"
_ORDINAL = re.compile(rf"({_WHOLE})(st|nd|rd|th)\b")
_AMOUNT = re.compile(rf"([$€£¥])({_WHOLE})(?:\.([0-9]+))?( (?:thousand|[mb]illion|trillion)\b)?")
_NUMBER = re.compile(rf"((?<![\w-])-)?({_WHOLE})(?:\.([0-9]+))?( ?%|s\b)?")


@cache
def _inflect() -> Any:
    # On first need: the import takes seconds, and most corpora have their numbers spelled out.
    module = import_optional("inflect", package="inflect", purpose="Spelling out English numbers")
    return module.engine()


def number_words(number: int | str, **options: Any) -> str:
    return str(_inflect().number_to_words(number, **options))


def spell_digits(digits: str) -> str:
    return " ".join(number_words(int(digit)) for digit in digits)


def spell_integer(digits: str, *, may_be_year: bool = True) -> str:
    """1001 to 2999 read as years; a number too long to name reads digit by digit."""
    digits = digits.lstrip("0") or "0"
    if len(digits) > _LONGEST_NAMED_NUMBER_DIGITS:
        return spell_digits(digits)
    number = int(digits)
    if not (may_be_year and 1000 < number < 3000) or 2000 <= number < 2010:
        return number_words(number, andword="")
    century, year = divmod(number, 100)
    return f"{number_words(century)} {spell_pair(year) if year else 'hundred'}"


def spell_pair(number: int) -> str:
    """The second half of a year or a time."""
    return f"oh {number_words(number)}" if number < 10 else number_words(number)


def spell_out(text: str) -> str:
    """Lowercase `text` with numbers, amounts, times, abbreviations and "&" in words."""
    if DIGIT.search(text):
        text = _TIME.sub(_spell_time, text)
        text = _AMOUNT.sub(_spell_amount, text)
        text = _ORDINAL.sub(_spell_ordinal, text)
        text = _NUMBER.sub(_spell_number, text)
    text = ABBREVIATION.sub(_spell_abbreviation, text)
    return text.replace("&", " and ")


def _spell_abbreviation(match: re.Match[str]) -> str:
    return _set_apart(ABBREVIATIONS.get(match[1], match[0]), match)


def _spell_time(match: re.Match[str]) -> str:
    hour, minute, half = int(match[1]), int(match[2]), match[3]
    words = [number_words(hour)]
    if minute:
        words.append(spell_pair(minute))
    elif not half:
        words.append("o'clock" if 0 < hour <= 12 else "hundred")
    return " ".join([*words, f"{half} m"] if half else words)


def _spell_amount(match: re.Match[str]) -> str:
    sign, whole, fraction, scale = match.groups("")
    unit, units, hundredth, hundredths = CURRENCIES[sign]
    if scale or len(fraction) > 2:
        return f"{_spell_decimal(whole, fraction)}{scale} {units}"
    cents = int(fraction.ljust(2, "0"))
    words = []
    if whole.strip("0") or not cents:
        words += [_spell_decimal(whole, ""), unit if whole.lstrip("0") == "1" else units]
    if cents:
        words += [number_words(cents), hundredth if cents == 1 else hundredths]
    return _set_apart(" ".join(words), match)


def _spell_decimal(whole: str, fraction: str) -> str:
    words = spell_integer(whole.replace(",", ""), may_be_year=False).replace(",", "")
    return f"{words} point {spell_digits(fraction)}" if fraction else words


def _spell_ordinal(match: re.Match[str]) -> str:
    return _set_apart(_inflect().ordinal(_spell_decimal(match[1], "")), match)


def _spell_number(match: re.Match[str]) -> str:
    minus, whole, fraction, suffix = match.groups("")
    if minus or fraction or "%" in suffix or "," in whole:
        words = _spell_decimal(whole, fraction)
    else:
        words = spell_digits(whole) if whole[0] == "0" else spell_integer(whole).replace(",", "")
    if suffix:
        words = _inflect().plural_noun(words) if suffix == "s" else f"{words} percent"
    return _set_apart(f"minus {words}" if minus else words, match)


def _set_apart(words: str, match: re.Match[str]) -> str:
    """Keeps "mp3" from becoming "mpthree"."""
    start, end = match.span()
    before, after = match.string[max(start - 1, 0) : start], match.string[end : end + 1]
    return f"{' ' * before.isalnum()}{words}{' ' * after.isalnum()}"
