"""The entries of a list in a JSON document that is too large to parse at once."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastio.corpus.parse.chunks import Options
from fastio.corpus.parse.text import read_pieces
from fastio.errors import CorpusError

_PIECE_BYTES = 2 << 20
_BETWEEN_ENTRIES = re.compile(r"[\s,]*")


def read_list(path: Path, key: str, options: Options) -> Iterator[Any]:
    """The list is the first under `key`. Only a few of its entries are in memory at a time."""
    return _entries(
        (text for _, text in read_pieces(path, options, _PIECE_BYTES)), path, key, options
    )


def _entries(pieces: Iterator[str], path: Path, key: str, options: Options) -> Iterator[Any]:
    text = next(pieces, "")
    if (opening := re.search(rf'"{key}"\s*:\s*\[', text)) is None:
        raise CorpusError(f"{path} does not start with a list named {key!r}")
    decode = json.JSONDecoder().raw_decode
    position, line = opening.end(), 1
    while True:
        position = _BETWEEN_ENTRIES.match(text, position).end()  # type: ignore[union-attr]
        if text.startswith("]", position):
            return
        try:
            entry, position = decode(text, position)
        except (ValueError, RecursionError) as error:
            # The entry may just go on in the next piece.
            is_short = len(text) - position <= options.limits.max_line_bytes
            if not is_short or (piece := next(pieces, None)) is None:
                hint = "the file may be cut off" if is_short else "or past Limits.max_line_bytes"
                raise CorpusError(
                    f"{path}, line {line + getattr(error, 'lineno', 1) - 1}: not valid JSON "
                    f"({getattr(error, 'msg', error)}; {hint})"
                ) from None
            line += text.count("\n", 0, position)
            text, position = text[position:] + piece, 0
        else:
            yield entry
