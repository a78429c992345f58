"""A row whose costly values are found only if a `RowTokenizer`'s function reads them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from fastio.text.row_tokenizer import Row


class Unloaded(partial[Any]):
    """Stands in for the value that calling it gives."""


def _loading(method: Any, *, reads_all: bool) -> Any:
    def load_first(row: Row, *arguments: Any) -> Any:
        for key in list(row) if reads_all else arguments[:1]:
            if type(value := dict.get(row, key)) is Unloaded:
                row[key] = value()
        return method(row, *arguments)

    return load_first


class LazyRow(Row):
    """A dict that never shows an `Unloaded`."""

    __getitem__ = _loading(dict.__getitem__, reads_all=False)
    get = _loading(dict.get, reads_all=False)
    pop = _loading(dict.pop, reads_all=False)
    setdefault = _loading(dict.setdefault, reads_all=False)
    items = _loading(dict.items, reads_all=True)
    values = _loading(dict.values, reads_all=True)
    popitem = _loading(dict.popitem, reads_all=True)
    __eq__ = _loading(dict.__eq__, reads_all=True)
    __repr__ = _loading(dict.__repr__, reads_all=True)

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # With this, copies and `**row` use `__getitem__`.

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


def as_given(values: Row) -> Row:
    """A plain dict, which is quicker, if nothing is left to load."""
    return LazyRow(values) if Unloaded in map(type, values.values()) else values
