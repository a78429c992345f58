"""Who is calling. torch tells a dataset or a sampler nothing of the loader that uses it.

This serves only a use whose result would otherwise be wrong.
"""

import sys
from collections.abc import Iterator
from types import FrameType


def calls_from(module: str, function: str) -> Iterator[FrameType]:
    """This thread's unfinished calls of that function, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name == function and frame.f_globals.get("__name__") == module:
            yield frame
        frame = frame.f_back
