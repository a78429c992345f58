"""pyarrow, imported on first use: it costs 20 MB and 0.1 s, and many corpora never need it."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):  # Asked by tools that look through every module.
        raise AttributeError(name)
    import pyarrow
    import pyarrow.json

    return getattr(pyarrow, name)
