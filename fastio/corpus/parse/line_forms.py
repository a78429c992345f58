"""Lists whose lines set a clip's name off from its words by something other than a separator."""

import re
from collections.abc import Callable

_NAME = r"[^\s\"'|,;:=()]+"
_QUOTED = r'"((?:[^"\\]|\\.|"")*)"'
_FESTIVAL = re.compile(rf'\s*\(\s*({_NAME})\s+"(.*)"\s*\)\s*')
_BOTH_QUOTED = re.compile(rf'\s*"([^"|\t]+)" +{_QUOTED}\s*')
# Not `s3://bucket/a.wav` or `a.wav:0:16000`.
_AFTER_A_MARK = re.compile(rf"\s*({_NAME})[:=](?![/\\]|\d+(?:[:,;]|$))\s*")
_ESCAPE = re.compile(r'\\(["\\])')

Form = Callable[[str], list[str] | None]
"""Gives a line's name and words, or None if the line has another form."""


def _festival(line: str) -> list[str] | None:
    """`( a0 "Text." )`"""
    found = _FESTIVAL.fullmatch(line)
    return found and [found[1], _ESCAPE.sub(r"\1", found[2])]


def _both_quoted(line: str) -> list[str] | None:
    """`"a0.wav" "Text."`"""
    found = _BOTH_QUOTED.fullmatch(line)
    return found and [found[1], _ESCAPE.sub(r"\1", found[2].replace('""', '"'))]


def _after_a_mark(line: str) -> list[str] | None:
    """`a0:Text.` or `a0=Text.`"""
    found = _AFTER_A_MARK.match(line := line.strip())
    text = line[found.end() :] if found else ""
    return [found[1], text] if found and "|" not in text and "\t" not in text else None


def _name_last(line: str) -> list[str] | None:
    """`<s> Text. </s> (a0)`, as Sphinx and NIST write it."""
    text, bracket, name = line.strip().rpartition("(")
    if not (bracket and re.fullmatch(rf"{_NAME}\)", name)) or "|" in text or "\t" in text:
        return None
    return [name[:-1], text.strip().removeprefix("<s>").removesuffix("</s>").strip()]


FORMS: tuple[Form, ...] = (_festival, _both_quoted, _after_a_mark, _name_last)
