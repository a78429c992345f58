"""Finds which keys of a batch a function reads."""

from collections.abc import Mapping
from typing import Any


def _by_key(method: Any) -> Any:
    def noting(self: "WatchedBatch", key: str, *default: Any) -> Any:
        self.asked.add(key)
        return method(self, key, *default)

    return noting


def _whole(method: Any) -> Any:
    def noting(self: "WatchedBatch", *arguments: Any) -> Any:
        self.was_taken_whole = True
        return method(self, *arguments)

    return noting


class WatchedBatch(dict[str, Any]):
    """A dict that notes the keys that are asked for, and whether all of it was gone through."""

    def __init__(self, batch: Mapping[str, Any]) -> None:
        super().__init__(batch)
        self.asked: set[str] = set()
        self.was_taken_whole = False

    __getitem__, __contains__ = map(_by_key, (dict.__getitem__, dict.__contains__))
    get, pop, setdefault = map(_by_key, (dict.get, dict.pop, dict.setdefault))
    # With an `__iter__` of its own, `dict(batch)` and `**batch` go through these too.
    __iter__, keys, values, items = map(_whole, (dict.__iter__, dict.keys, dict.values, dict.items))
    copy, popitem, __or__ = map(_whole, (dict.copy, dict.popitem, dict.__or__))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)
