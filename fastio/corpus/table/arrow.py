"""pyarrow, imported on first use: it costs 20 MB and 0.1 s, and many corpora never need it."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):  # Asked by tools that look through every module.
        raise AttributeError(name)
    is_module = name in ("compute", "ipc", "json", "parquet")
    value = (
        import_module(f"pyarrow.{name}") if is_module else getattr(import_module("pyarrow"), name)
    )
    globals()[name] = value
    return value
