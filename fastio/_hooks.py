"""Lets `Corpus` open folders whose format belongs to a part of fastio above it.

`fastio/__init__.py` adds the openers, so that imports still flow one way.
"""

from collections.abc import Callable
from typing import Any

TABLE_OPENERS: list[Callable[[Any], Any]] = []
"""Each gives the `corpus.table.Table` of a source, or None if the source is not its kind."""


def open_stored_table(source: Any) -> Any:
    tables = (opener(source) for opener in TABLE_OPENERS)
    return next((table for table in tables if table is not None), None)
