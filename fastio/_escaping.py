"""Keeps users' paths and text from acting on a terminal or forging a line of a log."""

import re

# Controls, stray bytes, line and paragraph separators, and the marks that reorder a line. Joiners
# stay, since Persian and Indic words need them.
_ACTIVE = re.compile(
    "[\x00-\x1f\x7f-\x9f\ud800-\udfff\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
)


def printable(text: str) -> str:
    """`text` as one line, with such characters written as Python escapes."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)
