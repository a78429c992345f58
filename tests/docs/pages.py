"""The manual's pages, and the samples in them."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.M | re.S)

_COMMAND = re.compile(r"^(?:\$ )?(fastio .*)", re.M)


class Sample(NamedTuple):
    path: Path
    line: int
    is_python: bool
    source: str
    """A Python block, or one `fastio` command of any other."""


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def samples_of(page):
    text = text_of(page)
    for block in FENCE.finditer(text):
        line, source = text.count("\n", 0, block.start(2)) + 1, textwrap.dedent(block[2])
        if block[1].startswith("py"):
            yield Sample(PAGES[page], line, True, source)
        else:
            for command in _COMMAND.findall(source.replace("\\\n", "")):
                yield Sample(PAGES[page], line, False, command)
