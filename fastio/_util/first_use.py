"""Lets `fastio/__init__.py` act before a trainer can meet a sampler or a monitor.

The folders that make those lie above `integrations/`, so they cannot import it.
"""

from collections.abc import Callable

LISTENERS: list[Callable[[], None]] = []


def announce_use() -> None:
    for listener in LISTENERS:
        listener()
