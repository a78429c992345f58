"""What the cells of a column without a name can be: speakers, languages, transcripts and so on."""

import locale
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from difflib import SequenceMatcher
from enum import IntEnum
from functools import cache, cached_property
from statistics import median

from fastio.corpus.discover.files import TRANSCRIPT_SUFFIXES, is_audio_name
from fastio.corpus.discover.splits import are_split_names
from fastio.corpus.interpret.cells import parse_number
from fastio.corpus.table.labels import whole_number

_TOO_FEW_TO_REPEAT = 16
_ROWS_COMPARED = 50
_CHARACTERS_COMPARED = 200
_FILE = re.compile(r"\S+\.(npy|npz|pt|pth|pkl|bin|json|txt|lab|textgrid|h5|png|jpg)", re.I)
_SENTENCE_MARK = re.compile(r"""[.!?…,;:]["'”’»)]*$|[!?。！？，、।؟]""")
# Chinese, Japanese, Thai and their neighbours put no spaces between words.
_WORD = re.compile(
    r"[\u3040-\u309f\u3400-\u9fff]{1,2}|[\u30a0-\u30ff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{1,4}"
)
_LANGUAGE = re.compile(r"([a-z]+)([-_][a-z0-9]{2,8})*")
_MORE_LANGUAGES = (
    "jp kr cn mix auto ara ben cat ces cmn dan deu ell eng fas fin fra fre ger heb hin hun ind ita "
    "jpn kor mar nld nor pol por ron rus spa swa swe tam tel tha tur ukr urd vie yue zho"
)
_EMOTION = re.compile(
    r"other|neutral|normal|default|calm|happ(y|iness)|joy(ful)?|amused|excited|sad(ness)?|ang(ry|er)"
    r"|fear(ful)?|scared|disgust(ed)?|surprised?|bored|sleepy|whisper(ing)?",
    re.I,
)


# What else people note about a clip in one word.
_TRAIT = re.compile(
    r"f|m|(fe)?male|(wo)?man|yes|no|y|n|true|false|good|bad|ok|clean|noisy|real|fake|spoof|bonafide"
    r"|positive|negative|speech|music|noise|read|spontaneous|child|adult",
    re.I,
)


class Shape(IntEnum):
    NUMBER = 0
    """A whole one."""
    NAME = 1
    """One word, or a few that start with capitals."""
    PHRASE = 2
    """Up to three words, which may be either."""
    SENTENCE = 3


def shape_of(cell: str) -> Shape:
    if whole_number(cell) is not None:
        return Shape.NUMBER
    if _SENTENCE_MARK.search(cell):
        return Shape.SENTENCE
    words = cell.split()
    if len(words) > 3 or len(_WORD.findall(cell)) > 3:
        return Shape.SENTENCE
    return Shape.NAME if len(words) == 1 or cell.istitle() else Shape.PHRASE


class Evidence:
    """What one column's cells show."""

    def __init__(self, cells: Iterable[str | None]) -> None:
        self.cells = [(cell or "").strip() for cell in cells]
        self.counts = Counter(filter(None, self.cells))

    def all_are(self, test: Callable[[str], object]) -> bool:
        return bool(self.counts) and all(map(test, self.counts))

    def share(self, test: Callable[[str], object]) -> float:
        """Of the cells that are filled."""
        passed = sum(count for cell, count in self.counts.items() if test(cell))
        return passed / max(1, self.counts.total())

    @cached_property
    def shapes(self) -> Counter[Shape]:
        shapes: Counter[Shape] = Counter()
        for cell, count in self.counts.items():
            shapes[shape_of(cell)] += count
        return shapes

    def share_from(self, least: Shape) -> float:
        passed = sum(count for shape, count in self.shapes.items() if shape >= least)
        return passed / max(1, self.counts.total())

    @property
    def repeats(self) -> bool:
        """Whether a value has two rows or more, on average."""
        return 2 * len(self.counts) <= self.counts.total()

    @property
    def is_distinct(self) -> bool:
        return len(self.counts) == len(self.cells)

    @property
    def is_blank(self) -> bool:
        return set(self.counts) <= {"_", "-"}

    @cached_property
    def is_audio(self) -> bool:
        return self.share(is_audio_name) > 0.5

    @cached_property
    def is_files(self) -> bool:
        return self.all_are(_FILE.fullmatch)

    @cached_property
    def is_text_files(self) -> bool:
        return self.all_are(lambda cell: " " not in cell and cell.endswith(TRANSCRIPT_SUFFIXES))

    @cached_property
    def values(self) -> list[float] | None:
        """The numbers of the filled cells; None unless all are numbers."""
        if not self.all_are(lambda cell: not math.isinf(parse_number(cell))):
            return None
        return list(filter(math.isfinite, map(parse_number, self.counts.elements()))) or None

    @cached_property
    def is_numbers(self) -> bool:
        """Whole numbers that may stand for speakers: small ones, or ones that repeat."""
        if not self.values or not self.all_are(lambda cell: whole_number(cell) is not None):
            return False
        # Many different numbers of four digits may as well be milliseconds.
        limit = 10_000 if len(self.cells) <= _TOO_FEW_TO_REPEAT else 1000
        return median(self.values) < limit or len(self.counts) < 0.8 * self.counts.total()

    @cached_property
    def is_measures(self) -> bool:
        """Times, scores or counts of samples."""
        if not self.values or self.is_numbers:
            return False
        return any(value % 1 for value in self.values) or median(self.values) >= 10_000

    @cached_property
    def is_words(self) -> bool:
        if self.is_audio or self.is_files or self.values:
            return False
        return self.share(lambda cell: any(map(str.isalpha, cell))) >= 0.5

    @property
    def is_ids(self) -> bool:
        return self.is_distinct and self.all_are(lambda cell: " " not in cell and _has_digit(cell))

    @cached_property
    def is_languages(self) -> bool:
        return self.all_are(_is_language)

    @cached_property
    def is_emotions(self) -> bool:
        return self.all_are(_EMOTION.fullmatch)

    @cached_property
    def is_splits(self) -> bool:
        return bool(self.counts) and are_split_names(self.counts)

    @cached_property
    def is_traits(self) -> bool:
        """Labels that are no one's name. A list of emotions may have a few rare ones."""
        known = sum(bool(_EMOTION.fullmatch(c) or _TRAIT.fullmatch(c)) for c in self.counts)
        return self.is_splits or 2 * known > len(self.counts)

    def shows_speakers(self, paths: "Evidence") -> bool:
        """Whether these cannot be any other label: numbers, codes, or parts of the paths."""
        is_one = len(self.counts) == 1
        return is_one or self.all_are(_has_digit) or self.is_within(paths)

    def is_within(self, paths: "Evidence") -> bool:
        return all(cell in path for cell, path in zip(self.cells, paths.cells, strict=True))

    def names_speakers(self, texts: "Evidence", paths: "Evidence") -> bool:
        """Whether these are speakers beside those transcripts, and cannot be the other way."""
        if self.is_numbers:
            return True
        if (
            self.is_traits
            or self.shapes[Shape.SENTENCE]
            or not self.is_words
            or self.is_respelled_in(texts)
        ):
            return False
        if self.share_from(Shape.PHRASE) > 0.5:
            return self.repeats and len(self.counts) > 1 and texts.has_sentences
        is_large = len(self.cells) > _TOO_FEW_TO_REPEAT
        if self.is_distinct and is_large and not self.is_within(paths):
            return False
        if texts.has_sentences:
            return True
        if texts.has_phrases:
            return len(texts.counts) >= len(self.counts)
        # Among single words, only one speaker who never says a word twice stands out.
        is_word_list = texts.is_distinct and not texts.share(_has_digit)
        return len(self.counts) == 1 and len(self.cells) > 2 and is_word_list

    @property
    def has_sentences(self) -> bool:
        return self.share_from(Shape.SENTENCE) >= 1 / 3

    @property
    def has_phrases(self) -> bool:
        return self.share_from(Shape.PHRASE) >= 1 / 3

    def is_respelled_in(self, other: "Evidence") -> bool:
        """Whether `other` has the same transcripts, with numbers and the like written out."""
        pairs = [pair for pair in zip(self.cells, other.cells, strict=True) if all(pair)]
        pairs = pairs[:: max(1, len(pairs) // _ROWS_COMPARED)]
        return bool(pairs) and 2 * sum(_are_alike(*pair) for pair in pairs) >= len(pairs)


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _are_alike(raw: str, normalised: str) -> bool:
    old, new = (
        "".join(filter(str.isalpha, text[:_CHARACTERS_COMPARED].casefold()))
        for text in (raw, normalised)
    )
    if old == new:
        return True
    blocks = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    kept = sum(block.size for block in blocks)
    is_code = bool(old) and raw.isascii() and " " not in raw  # Such as p225.
    if _has_digit(raw) and not _has_digit(normalised) and not is_code:
        return kept >= 0.8 * len(old)
    # Writing things out hardly ever shortens a text.
    return len(new) >= 0.75 * len(old) and 2 * kept >= 0.6 * (len(old) + len(new))


def _is_language(cell: str) -> bool:
    code = _LANGUAGE.fullmatch(cell.lower())
    return code is not None and code[1] in _languages()


@cache
def _languages() -> frozenset[str]:
    """Two-letter codes and English names, from the standard library's table of locales."""
    names = {re.split(r"[-_.@]", name)[0] for name in locale.locale_alias}
    return frozenset(
        [*(name for name in names if len(name) not in (1, 3)), *_MORE_LANGUAGES.split()]
    )
