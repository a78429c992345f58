"""Keeps users' paths and text from acting on a terminal or forging a line of a log."""

import re

# Controls, stray bytes, line and paragraph separators, and the marks that reorder a line. Joiners
# stay, since Persian and Indic words need them.
_ACTIVE = re.compile(
    "[\x00-\x1f\x7f-\x9f\ud800-\udfff\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
)
_LOGIN = re.compile(r"(https?://|://(?=[^/\s@]*:))[^/\s]*@")
_QUERY = re.compile(r"""(https?://[^\s?]*)\?[^\s/]*=[^\s'"]*?(?=[:;,)]?(?:[\s'"]|$))""")


def without_secrets(text: str) -> str:
    """`text` without the passwords and signatures of any URLs in it."""
    return _QUERY.sub(r"\1", _LOGIN.sub(r"\1", text)) if "://" in text else text


def printable(text: str) -> str:
    """`text` as one line, with such characters written as Python escapes, and no secrets."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], without_secrets(text))
