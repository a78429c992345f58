"""Warnings about a corpus, placed at the caller's own line."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from fastio._escaping import printable
from fastio.errors import FastioWarning

_PACKAGE = os.path.join(Path(__file__).parents[1], "")

_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)


@contextmanager
def hearing() -> Iterator[list[str]]:
    """Gives the warnings of the block, so that a corpus that is remembered can repeat them."""
    heard: list[str] = []
    outer = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(outer)


def warn(message: str) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    if (heard := _heard.get()) is not None:
        heard.append(printable(message))
    warnings.warn(message, FastioWarning, stacklevel=level)


def warn_left_out(source: Path | str, names: list[str], what: str) -> None:
    if names:
        warn(f"{source}: left out {len(names)} {what}, such as {min(names)!r}")
