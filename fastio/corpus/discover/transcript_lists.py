"""Finds the text files that name a folder's clips, whatever they are called."""

import re
from pathlib import Path

from fastio.corpus.discover.files import is_audio_name, is_text_file, may_hold_transcripts, stem
from fastio.corpus.formats.format import Preview
from fastio.corpus.parse.chunks import Options
from fastio.corpus.table.hash_set import HashSet

_MARKS = re.compile(r"""[\s|,;:="'()\[\]{}]+""")
_LETTER = re.compile(r"[^\W\d_]")
_WORDS_EXAMINED = 4


def lists_of_clips(
    paths: list[Path], stems: HashSet, options: Options, *, has_sidecars: bool
) -> list[Preview]:
    """Those whose lines give the name of a clip and some words."""
    clip_count = len(stems)
    paths = [path for path in paths if may_hold_transcripts(path.name)]
    files = [Preview(path, options) for path in paths if is_text_file(path)]
    found = [(file, words) for file in files if (words := _words_a_clip(file, stems, clip_count))]
    # Beside sentences or the clips' own transcripts, a list of single words has speakers or labels.
    sentences = [file for file, words in found if words > 1]
    return sentences if sentences or has_sidecars else [file for file, _ in found]


def _words_a_clip(file: Preview, stems: HashSet, clip_count: int) -> float:
    """The mean number of words in the lines that name a clip; 0 unless many lines do."""
    text = file.head.replace('", "', '"\n"') if file.head.count("\n") < 2 else file.head
    lines = [words for line in text.split("\n") if (words := _MARKS.sub(" ", line).split())]
    named: dict[str, int] = {}
    for words in lines:
        names = list(map(_name, [*words[:_WORDS_EXAMINED], words[-1]]))
        is_clip = stems.holds(names)
        if is_clip.any():
            name = names[int(is_clip.argmax())]
            others = [word for word in words if _name(word) != name and _LETTER.search(word)]
            if others:  # Chinese has no spaces.
                named[name] = max(len(others), 0 if others[0].isascii() else len(others[0]) // 2)
    is_list = 2 * len(named) > min(len(lines), max(clip_count, 2))
    return sum(named.values()) / len(named) if is_list and len(named) >= min(2, clip_count) else 0


def _name(word: str) -> str:
    word = word.replace("\\", "/")
    return stem(word) if is_audio_name(word) else word.rpartition("/")[2]
