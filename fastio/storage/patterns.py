"""Patterns that name many remote objects, such as `shard-{000..127}.tar` and `EN/*.tar`."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from fastio.errors import CorpusError

# NeMo writes the braces as _OP_ and _CL_, since its configuration files would expand them.
RANGE = re.compile(r"(?:\{|_OP_)(\d{1,9})\.\.(\d{1,9})(?:\}|_CL_)")
# Folders and manifests may have ? and [ in their names, so those count only in a shard's name.
_WILDCARD = re.compile(r"\*|[?[](?=[^/]*\.(tar|tar\.gz|tgz|parquet)$)")
_MAX_NAMES = 1_000_000


def expand_ranges(pattern: str) -> Iterator[str]:
    count = 1
    for first, last in RANGE.findall(pattern):
        if not 0 < (count := count * (int(last) - int(first) + 1)) <= _MAX_NAMES:
            raise CorpusError(f"{pattern}: its ranges must name 1 to {_MAX_NAMES:,} files")
    if not (numbers := RANGE.search(pattern)):
        yield pattern
        return
    for number in range(int(numbers[1]), int(numbers[2]) + 1):
        digits = str(number).zfill(len(numbers[1]))
        yield from expand_ranges(pattern[: numbers.start()] + digits + pattern[numbers.end() :])


def is_glob(url: str) -> bool:
    return bool(_WILDCARD.search(url))


def split_glob(url: str) -> tuple[str, str]:
    """The folder before the first wildcard, and the rest. Without one, all is the folder."""
    if not (wildcard := _WILDCARD.search(url)):
        return url.rstrip("/"), ""
    folder = url[: wildcard.start()].rpartition("/")[0]
    return folder, url[len(folder) + 1 :]


def matches(pattern: str, name: str) -> bool:
    """As in a shell: `*` stays within a folder, and `**` stands for any number of folders."""
    first, _, rest = pattern.partition("/")
    top, is_deeper, below = name.partition("/")
    if first == "**":
        return not rest or matches(rest, name) or bool(is_deeper and matches(pattern, below))
    fits = (top == first or fnmatchcase(top, first)) and bool(rest) == bool(is_deeper)
    return fits and (not rest or matches(rest, below))
