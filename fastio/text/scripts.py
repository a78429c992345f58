"""Finds what a voice of espeak-ng would misread. It looks at the text, so no cache hides it.

espeak-ng never refuses. It hands words in some scripts to another language's voice, and for other
letters it says a name or a number, as in "Chinese letter".
"""

import re
import unicodedata
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from fastio.text.espeak.voices import Voice

# A script is the first word of a letter's Unicode name. Languages that are not listed use Latin.
_LANGUAGES_OF_SCRIPT = {
    "ARABIC": "ar fa ps sd ug ur",
    "ARMENIAN": "hy hyw",
    "BENGALI": "as bn bpy",
    "CHEROKEE": "chr",
    "CJK": "cmn yue",
    "CYRILLIC": "ab ba be bg bs cv hr kk ky mk mn nog ru sr tt uk uz",
    "DEVANAGARI": "hi kok mr ne",
    "ETHIOPIC": "am ti",
    "GEORGIAN": "ka",
    "GREEK": "el grc",
    "GUJARATI": "gu",
    "GURMUKHI": "pa",
    "HANGUL": "ko",
    "HEBREW": "he",
    "HIRAGANA": "ja",
    "KANNADA": "kn",
    "KATAKANA": "ja",
    "MALAYALAM": "ml",
    "MYANMAR": "my shn",
    "ORIYA": "or",
    "SHAVIAN": "en",
    "SINHALA": "si",
    "TAMIL": "ta",
    "TELUGU": "te",
    "THAI": "th",
    "LATIN": "bs chr en hr sr ug uz",
    "VIETNAMESE": "vi",
}
_READ_BY_ANY_VOICE = {
    *("LATIN", "ARMENIAN", "BENGALI", "DEVANAGARI", "GEORGIAN", "GUJARATI", "GURMUKHI"),
    *("HANGUL", "KANNADA", "MALAYALAM", "SINHALA", "TAMIL"),
}
_FEW_WORDS = 3
_PINYIN = re.compile(r"[A-Za-zü]+[1-6]")
_LONE_GREEK = re.compile(r"(?<![Ͱ-Ͽ])[Ͱ-Ͽ](?![Ͱ-Ͽ])")  # As in π, whose name is its reading.
# Quotes and hyphens that espeak-ng takes for their ASCII forms, and marks that it says in words.
_SPOKEN_MARKS = "‘’‐‑§¶‰"


class Misreading(NamedTuple):
    letters: list[str]
    cause: str
    """With `{}` for the letters, and the remedy."""


def misreading(text: str, voice: Voice) -> Misreading | None:
    """The letters that the voice names instead of reading, or reads in another language."""
    own = _scripts_of(voice.code, voice.rules)
    if "LATIN" in own and text.isascii():
        return None
    scripts = set(map(_script_of, set(text))) - {""}
    if scripts <= own:
        return None
    text = _LONE_GREEK.sub(" ", text) if "GREEK" not in own else text
    text = _PINYIN.sub(" ", text) if voice.dictionary in ("cmn", "yue", "zh") else text
    unread = scripts - own - _READ_BY_ANY_VOICE
    if named := [char for char in text if _script_of(char) in unread]:
        return Misreading(named, _why_named(voice, set(map(_script_of, named))))
    letters = [char for char in text if _script_of(char)]
    foreign = [char for char in letters if _script_of(char) not in own]
    if 2 * len(foreign) <= len(letters):
        return None
    words = sum(not set(map(_script_of, word)) - {""} <= own for word in _words(text))
    is_name = words == 1 and "".join(foreign).isascii()  # Such as "OK" or "YouTube".
    if is_name or (words <= _FEW_WORDS and len(foreign) < len(letters)):
        return None
    return Misreading(
        foreign,
        f"{{}} is not in the script of {voice.code!r}, and would be read in another language; give "
        "the row a language tag or choose that language",
    )


def vanished_marks(text: str, phonemes: str, kept: str) -> list[str]:
    """The punctuation beyond ASCII, such as a danda, that leaves no trace. `kept` always does."""
    if text.isascii():
        return []
    marks = {char for char in set(text) if _is_mark(char) and char not in phonemes + kept}
    return [char for char in text if char in marks] if marks else []


def _why_named(voice: Voice, scripts: set[str]) -> str:
    if scripts & {"IPA", "SCHWA"}:
        return (
            "{} is IPA, whose letters espeak-ng would spell out; if the transcripts are phonemes "
            "already, pass phonemized=True"
        )
    if "CJK" in scripts and voice.code == "cmn":
        return (
            "this espeak-ng's 'cmn' reads {} as English; use the language 'cmn-latn-pinyin' or "
            "espeak='loader'"
        )
    return (
        f"espeak-ng's {voice.code!r} cannot read {{}} and would say a name or number in its "
        "place; choose the row's language, or respell it with a cleaner"
    )


def _words(text: str) -> list[str]:
    runs = groupby(text, lambda char: unicodedata.category(char)[0] in "LM" or char in "'’")
    return ["".join(run) for is_word, run in runs if is_word]


@lru_cache(256)
def _scripts_of(code: str, rules: tuple[str, ...]) -> frozenset[str]:
    language, *subtags = code.split("-")
    own = {script for script, codes in _LANGUAGES_OF_SCRIPT.items() if language in codes.split()}
    if not own - {"VIETNAMESE"} or "latn" in subtags:
        own.add("LATIN")
    if language == "az":
        own.add("SCHWA")
    if (
        code == "cmn" and "1" in rules
    ):  # In 1.51, it turns characters to pinyin and that to English.
        own.remove("CJK")
    return frozenset(own)


@lru_cache(65_536)
def _script_of(char: str) -> str:
    """Empty for what is not a letter."""
    if char in "ˈˌ":
        return "IPA"
    if char == "々":
        return "CJK"
    if unicodedata.category(char) not in ("Lu", "Ll", "Lo") or char in "ªºµ":
        return ""
    if char in "əƏ":
        return "SCHWA"
    if "\u0250" <= char <= "\u02af":
        return "IPA"
    if "\u1ea0" <= char <= "\u1ef9":
        return "VIETNAMESE"
    return unicodedata.name(char, "UNNAMED").split()[0]


@lru_cache(65_536)
def _is_mark(char: str) -> bool:
    is_punctuation = unicodedata.category(char)[0] == "P"
    return is_punctuation and not char.isascii() and char not in _SPOKEN_MARKS
