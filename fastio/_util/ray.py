"""Connects to a Ray cluster."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastio._util.system import import_optional
from fastio.errors import SettingError


@contextmanager
def cluster(address: str, work: str) -> Iterator[Any]:
    """The `ray` module, connected. A connection that the program has made itself is kept."""
    ray = import_optional("ray", package="ray", purpose=f"{work} on a Ray cluster")
    if ray.is_initialized():
        yield ray
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address=address)
    except (ConnectionError, ValueError) as error:
        raise SettingError(f"cannot reach Ray at {address!r}: {error}") from None
    try:
        yield ray
    finally:
        ray.shutdown()
