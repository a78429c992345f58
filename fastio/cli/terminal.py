"""Keeps users' text from acting on the terminal."""

import unicodedata


def printable(text: str) -> str:
    """`text` with control characters, other than line feeds, and stray bytes written as escapes."""
    return "".join(
        ascii(char)[1:-1] if char != "\n" and unicodedata.category(char) in ("Cc", "Cs") else char
        for char in text
    )
