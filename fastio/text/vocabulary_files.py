"""Reads the files in which recipes keep a vocabulary."""

import io
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fastio.errors import SettingError

_NUMBERED = re.compile(r"(.*?)[ \t]([0-9]{1,9})[ \t]*")


def read_symbols(path: str | os.PathLike[str]) -> Any:
    """A JSON list or object, lines of a symbol and its id, or a symbol on each line."""
    lines = read_lines(path)
    if Path(path).suffix.lower() == ".json":
        try:
            return json.loads("\n".join(lines))
        except (ValueError, RecursionError) as error:
            raise SettingError(f"{path} is not valid JSON: {error}") from None
    # A line of one space is that symbol. Other spaces at the end of a line are slips.
    lines = [line if len(line) == 1 else line.rstrip(" \t") for line in lines]
    while lines and not lines[-1]:
        lines.pop()
    listed = [(number, line) for number, line in enumerate(lines, start=1) if line]
    numbered = [(number, found) for number, line in listed if (found := _NUMBERED.fullmatch(line))]
    if numbered and len(numbered) == len(listed):
        ids = _unique(path, ((n, found[1] or " ", int(found[2])) for n, found in numbered))
        if len(set(ids.values())) < len(ids):
            raise SettingError(f"{path}: two symbols have one number; are those counts, not ids?")
        return ids
    for number, line in enumerate(lines, start=1):
        if not line or (len(line) > 1 and re.search("[ \t]", line)):
            raise SettingError(
                f"{path}, line {number}: {line!r:.40} is not one symbol, so the ids after it are "
                "in doubt. For a DeepSpeech alphabet, use Characters.from_alphabet"
            )
    return _unique(path, ((number, line, number - 1) for number, line in listed))


def read_alphabet(path: str | os.PathLike[str]) -> dict[str, int]:
    """DeepSpeech's: a label on each line, with comments."""
    labels = [
        (number, "#" if line == r"\#" else line)
        for number, line in enumerate(read_lines(path), start=1)
        if line and not line.startswith("#")
    ]
    return _unique(path, ((number, label, id_) for id_, (number, label) in enumerate(labels)))


def read_lines(path: str | os.PathLike[str]) -> list[str]:
    """Without their ends, and without empty lines at the end of the file."""
    try:
        content = Path(path).expanduser().read_bytes()
        text = io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except (OSError, UnicodeError) as error:
        raise SettingError(f"cannot read the vocabulary {path}: {error}") from error
    return text.rstrip("\n").split("\n")


def _unique(path: object, entries: Iterable[tuple[int, str, int]]) -> dict[str, int]:
    ids: dict[str, int] = {}
    for number, symbol, id_ in entries:
        if symbol in ids:
            raise SettingError(f"{path}, line {number}: the label {symbol!r} repeats")
        ids[symbol] = id_
    if not ids:
        raise SettingError(f"the vocabulary {path} has no labels")
    return ids
