"""How transcripts, symbols and choices appear in errors and warnings."""

from collections import Counter
from collections.abc import Collection

from fastio.errors import SettingError

_QUOTED_CHARACTERS = 200
_LISTED_SYMBOLS = 10


def cannot_tokenize(text: object, cause: str) -> str:
    # repr keeps a transcript's control characters away from the terminal.
    quoted = repr(text)
    if len(quoted) > _QUOTED_CHARACTERS:
        quoted = quoted[:_QUOTED_CHARACTERS] + "..."
    return f"cannot tokenize {quoted}: {cause}"


def name_symbol(symbol: str) -> str:
    return f"{symbol!r} (U+{ord(symbol):04X})" if len(symbol) == 1 else repr(symbol)


def unknown_symbols_warning(counts: Counter[str]) -> str:
    listed = [f"{name_symbol(symbol)} x {n}" for symbol, n in counts.most_common(_LISTED_SYMBOLS)]
    if len(counts) > len(listed):
        listed.append(f"and {len(counts) - len(listed)} more")
    return f"symbols outside the tokenizer's vocabulary were lost: {', '.join(listed)}"


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise SettingError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
