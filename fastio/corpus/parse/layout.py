"""Finds a table's separator, header and first row, and splits lines without changing their text."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

from fastio.corpus.discover.files import is_audio_name
from fastio.corpus.interpret import roles
from fastio.corpus.parse.chunks import Options
from fastio.corpus.parse.line_forms import FORMS, Form
from fastio.corpus.parse.text import read_head

ONE_ROW_A_LINE = "|\t"
"""With these separators, a quote is usually part of the transcript, and often never closed."""
_SEPARATORS = ONE_ROW_A_LINE + ";,"
_MAX_TITLE_LINES = 30
_MAX_LINES = 200
_MAX_CELLS_BEFORE_WORDS = 64
_CLIP_ID = re.compile(r"(?=.*\d)[\w./\\#@+-]{0,250}\w")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')

_Line = tuple[int, str]


@dataclass(frozen=True)
class Layout:
    separator: str
    """A space stands for any white space, and then the last cell is the rest of the line."""
    first_line: int
    """The number of the first line after any title and header."""
    header: list[str] | None
    width: int
    padded: bool
    """Whether the spaces around cells are there only for the eye."""
    form: Form | None = None
    """Splits a line, in place of the separator."""


def find_layout(path: Path, options: Options) -> Layout | None:
    """None if the file is not a table."""
    lines = read_head(path, options).split("\n")
    numbered = [pair for pair in enumerate(lines, 1) if not is_filler(pair[1])][:_MAX_LINES]
    return (
        _with_header(numbered, options)
        or _of_a_form(numbered)
        or _without_header(numbered)
        or _of_words(numbered, options)
    )


def is_filler(line: str) -> bool:
    """An empty row, or Excel's note of the separator."""
    return line.strip(' \xa0"' + _SEPARATORS) in ("", "sep=")


def _with_header(lines: list[_Line], options: Options) -> Layout | None:
    """Takes the line with the most known names, since a title may have one or two as well."""
    best, best_score = None, -1
    chosen = {role: name for role, name in options.columns.items() if name and not name.isdigit()}
    for position, (number, line) in enumerate(lines[:_MAX_TITLE_LINES]):
        # Commas in a line that has pipes or tabs belong to a transcript.
        for separator in [s for s in ONE_ROW_A_LINE if s in line] or ",;":
            names = [name.strip().removeprefix("#").strip() for name in _split(line, separator)]
            if any(map(is_audio_name, names)):
                return best  # The rows have begun.
            known = roles.assign(names, None, chosen)
            below = [_split(text, separator) for _, text in lines[position + 1 : position + 2]]
            if len(known) > best_score and _is_header(names, known, below, position):
                best_score = len(known)
                best = Layout(
                    separator, number + 1, names, len(names), _is_padded([line], separator)
                )
    return best


def _is_header(
    names: list[str], known: dict[str, str], below: list[list[str]], position: int
) -> bool:
    if len(known) > 1:
        return True
    # `name|text` is a header, but `0001|text` is a clip of one word.
    could_be = len(names) > 1 and all(names) and not re.search(r"\d", names[0])
    if any(len(cells) == len(names) and any(map(is_audio_name, cells)) for cells in below):
        return could_be or "path" in known
    return could_be and position == 0 and bool({"text", "path"} & set(known))


def _of_a_form(lines: list[_Line]) -> Layout | None:
    # A line that starts with a clip's name and a separator is a row of a table.
    others = [pair for pair in lines if not _starts_as_a_row(pair[1])]
    for form in FORMS:
        named = [n for n, line in others if (cells := form(line)) and is_clip_name(cells[0])]
        if len(named) > len(lines) / 2:
            return Layout(" ", named[0], None, width=2, padded=False, form=form)
    return None


def _starts_as_a_row(line: str) -> bool:
    first = re.split(r"[ ,;]", line.strip(), maxsplit=1)[0]
    return is_clip_name(first) and not first.isdigit() and not re.search("[:=]", first)


def _without_header(lines: list[_Line]) -> Layout | None:
    """Takes the separator that explains the most lines."""
    best, most = None, 0
    for separator in _SEPARATORS:
        split = [(number, _split(line, separator)) for number, line in lines]
        rows = list(dropwhile(lambda row: _is_title(row[1]), split))
        filled = [cells for _, cells in rows if len(cells) > 1 and _is_row(cells, separator)]
        if len(filled) > max(most, len(rows) / 2) and len(split) - len(rows) <= _MAX_TITLE_LINES:
            [(width, _)] = Counter(map(len, filled)).most_common(1)
            if separator in ONE_ROW_A_LINE:  # Any number of rows may lack a last, optional cell.
                width = 3 if width == 2 and len(rows[0][1]) == 3 else width
            while width > 2 and not any("".join(cells[width - 1 :]).strip() for cells in filled):
                width -= 1
            padded = _is_padded([line for number, line in lines if number >= rows[0][0]], separator)
            best, most = Layout(separator, rows[0][0], None, width, padded), len(filled)
    return best


def _of_words(lines: list[_Line], options: Options) -> Layout | None:
    """Lines that are a clip's name and its words, or only a path."""
    split = [(number, split_line(line, " ", 2)) for number, line in lines]
    named = [number for number, cells in split if len(cells) > 1 and is_clip_name(cells[0])]
    paths = [number for number, line in lines if is_audio_name(line.strip('" '))]
    # `take_1 b.wav` may be one file's name, but `a1 clips/b.wav` is not.
    is_keyed = all(len(cells) > 1 and "/" in cells[1] and "/" not in cells[0] for _, cells in split)
    if len(paths) > len(lines) / 2 and not (is_keyed and named):
        return Layout("|", paths[0], None, width=1, padded=False)
    if len(named) <= len(lines) / 2:
        return None
    positions = [int(name) for name in options.columns.values() if name and name.isdigit()]
    width = min(max([1, *positions]) + 1, _MAX_CELLS_BEFORE_WORDS)
    return Layout(" ", named[0], None, width, padded=False)


def is_clip_name(word: str) -> bool:
    return is_audio_name(word) or _CLIP_ID.fullmatch(word) is not None


def _is_title(cells: list[str]) -> bool:
    first = cells[0].strip()
    is_alone = len(cells) == 1 or (" " in first and not "".join(cells[1:]).strip())
    return (is_alone or first.startswith("# ")) and not is_audio_name(first)


def _is_row(cells: list[str], separator: str) -> bool:
    """Whether these are a clip's name and some text, rather than prose or a table of numbers."""
    if any(other in cells[0] for other in ONE_ROW_A_LINE):
        return False
    if separator == "|" or any(map(is_audio_name, cells)):
        return True
    is_name = separator == "\t" or len(cells[0].split()) == 1
    return is_name and any(map(str.isalpha, "".join(cells)))


def _is_padded(lines: list[str], separator: str) -> bool:
    return sum(line.partition(separator)[2].startswith(" ") for line in lines) > len(lines) / 2


def _split(line: str, separator: str) -> list[str]:
    """One line on its own, for looking at only."""
    if separator in ONE_ROW_A_LINE:
        return split_line(line, separator, 0)
    return _split_as_csv(line, separator) or line.split(separator)


def _split_as_csv(line: str, separator: str) -> list[str] | None:
    try:
        return next(csv.reader([line], delimiter=separator, strict=True, skipinitialspace=True))
    except csv.Error:
        return None


def split_line(line: str, separator: str, width: int) -> list[str]:
    """Removes only the quotes that a CSV writer must have added."""
    cells = line.rstrip().split(None, width - 1) if separator == " " else line.split(separator)
    if '"' not in line:
        return cells
    if len(cells) > 1 and _QUOTED.fullmatch(line):  # A spreadsheet had the row in one cell.
        return split_line(line[1:-1].replace('""', '"'), separator, width)
    if separator == " ":
        return cells
    quotes_everything = _QUOTED.fullmatch(cells[0])
    if (quotes_everything or 0 < width < len(cells)) and (parsed := _split_as_csv(line, separator)):
        quotes_a_separator = len(parsed) < len(cells) and not any(parsed[width:])
        if quotes_everything or quotes_a_separator:
            return parsed
    return [
        cell[1:-1].replace('""', '"') if '""' in cell and _QUOTED.fullmatch(cell) else cell
        for cell in cells
    ]
