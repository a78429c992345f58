"""What a tokenizer may lose of a transcript: the choices for `on_unknown`."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from fastio.text.messages import name_symbol

OnUnknown = Literal["auto", "checkpoint", "warn", "raise"]


@lru_cache(65_536)
def is_letter(symbol: str) -> bool:
    """Digits and marks count too, as many scripts write their vowels as marks."""
    return any(
        unicodedata.category(char)[0] in "LMN" and not "\ufe00" <= char <= "\ufe0f"
        for char in symbol
    )


def count_letters(symbols: Sequence[str]) -> int:
    return sum(map(is_letter, symbols))


def refused_loss(policy: OnUnknown, lost: Sequence[str], row: Sequence[str]) -> str | None:
    """Names the loss, if `policy` refuses a `row` of symbols from which `lost` would go."""
    if policy == "warn":
        return None
    letters = list(filter(is_letter, lost))
    if policy == "checkpoint":
        is_most = letters and 2 * len(letters) > count_letters(row)
        return f"most of it, such as {name_symbol(letters[0])}," if is_most else None
    if letters:
        return name_symbol(letters[0])
    return name_symbol(lost[0]) if policy == "raise" else None
