"""The symbols into which F5-TTS cuts a transcript: characters, and pinyin for Chinese."""

from collections.abc import Mapping

from fastio._util.system import import_optional

_PURPOSE = "F5-TTS's tokenizer"
_PLAIN_MARKS = str.maketrans(";“”‘’", ",\"\"''")
_NEEDS_NO_SPACE = " :'\""


def is_f5_vocabulary(ids: Mapping[str, int]) -> bool:
    return ids.get(" ") == 0 and {"A", "z", "de", "zhong1"} <= ids.keys()


def f5_symbols(text: str) -> list[str]:
    """F5-TTS cuts any text into words with jieba, which decides where it adds spaces."""
    cut = import_optional("rjieba", package="rjieba", purpose=_PURPOSE).cut
    symbols: list[str] = []
    for word in cut(text.translate(_PLAIN_MARKS)):
        if word.isascii():
            is_joined = len(word) > 1 and symbols and symbols[-1] not in _NEEDS_NO_SPACE
            symbols += " " + word if is_joined else word
        elif not any(map(_is_chinese, word)):
            symbols += word
        else:
            # A reading depends on the word, which F5-TTS uses only if it is all Chinese.
            is_whole = all(map(_is_chinese, word))
            readings = _pinyin(word) if is_whole else [_pinyin(char)[0] for char in word]
            for char, reading in zip(word, readings, strict=False):
                symbols += [" ", reading] if _is_chinese(char) else [char]
    return symbols


def _is_chinese(char: str) -> bool:
    return "\u3100" <= char <= "\u9fff"


def _pinyin(word: str) -> list[str]:
    library = import_optional("pypinyin", package="pypinyin", purpose=_PURPOSE)
    return list(library.lazy_pinyin(word, style=library.Style.TONE3, tone_sandhi=True, errors=list))
