"""Recognises the few trainer classes that use a loader without saying who they are."""

import sys
from types import FrameType
from typing import Any

_DEPTH = 6


def calling_instance(class_name: str) -> Any:
    """The instance of that class whose method led to this call, or None."""
    frame: FrameType | None = sys._getframe(2)
    for _ in range(_DEPTH):
        if frame is None:
            break
        if frame.f_code.co_varnames[:1] == ("self",):
            instance = frame.f_locals.get("self")
            if any(kind.__name__ == class_name for kind in type(instance).__mro__):
                return instance
        frame = frame.f_back
    return None
