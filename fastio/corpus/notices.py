"""Warnings about a corpus, placed at the caller's own line."""

import os
import sys
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path

from fastio.errors import FastioWarning

_PACKAGE = os.path.join(Path(__file__).parents[1], "")

rewording: ContextVar[Callable[[str], str]] = ContextVar("rewording", default=str)
"""Puts URLs in the place of their local stand-ins."""


def warn(message: str) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(rewording.get()(message), FastioWarning, stacklevel=level)


def warn_left_out(source: Path, names: list[str], what: str) -> None:
    if names:
        warn(f"{source}: left out {len(names)} {what}, such as {min(names)!r}")
