"""Columns that stay in an index file. They stand in for a table's arrays, strings and dicts.

Choosing many rows copies none of them. Whatever needs a whole column gets a real one.
"""

import weakref
from bisect import bisect_left
from collections.abc import ItemsView, Iterator, Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from fastio.corpus.store.file import PAGE_SHIFT, IndexFile
from fastio.corpus.table.strings import Indices, Strings

MAX_COPIED_ROWS = 1 << 16
"""Fewer rows than this are copied into ordinary columns."""

_STEP_ROWS = 1 << 13
_FEWEST_GATHERED_ROWS = 1 << 10
"""Arrow gathers strings faster than Python, but takes a while to import."""


class Selection:
    """Which of a file's rows a table has. Its columns share one."""

    def __init__(self, rows: NDArray[np.uint32] | None = None) -> None:
        self.rows = rows
        """None is all of them."""
        self._latest: weakref.ref[Selection] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Selection, (self.rows,)

    def take(self, rows: Indices) -> "Selection":
        """Each column of a table asks for the same rows, and they get the same object."""
        chosen = rows.astype(np.uint32) if self.rows is None else self.rows[rows]
        known = self._latest and self._latest()
        if not (known and known.rows is not None and np.array_equal(known.rows, chosen)):
            known = Selection(chosen)
            self._latest = weakref.ref(known)
        return known

    @cached_property
    def digest(self) -> str:
        return "" if self.rows is None else sha256(self.rows.data).hexdigest()


class MappedArray(NDArrayOperatorsMixin):
    """Stands in for a one-dimensional array."""

    ndim = 1

    def __init__(self, file: IndexFile, place: Mapping[str, Any], selection: Selection) -> None:
        self.file, self.place, self.selection = file, place, selection
        self.dtype = np.dtype(place["dtype"])
        self._start, self._width = place["start"], self.dtype.itemsize
        self._all = np.frombuffer(file.data, self.dtype, place["count"], self._start)
        self._values = self._all.data
        self._rows = None if selection.rows is None else selection.rows.data

    def __reduce__(self) -> tuple[Any, ...]:
        return MappedArray, (self.file, self.place, self.selection)

    def __len__(self) -> int:
        return len(self._all if self._rows is None else self._rows)

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _STEP_ROWS):
            yield from self[start : start + _STEP_ROWS].tolist()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer):  # It holds the GIL, once the page has been checked.
            row = key if self._rows is None else self._rows[key]
            byte = self._start + row % len(self._values) * self._width
            if not self.file.is_checked[byte >> PAGE_SHIFT]:
                self.file.check(byte, byte + 1)
            return self._values[row]
        if isinstance(key, slice):
            if self.selection.rows is not None:
                return self.at(self.selection.rows[key])
            return self._copy(range(len(self))[key])
        if (key := np.asarray(key)).dtype == bool:
            key = np.flatnonzero(key)
        if len(key) > MAX_COPIED_ROWS:
            return MappedArray(self.file, self.place, self.selection.take(key))
        return self.take(key)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self.selection.rows is not None:
            steps = range(0, len(self), MAX_COPIED_ROWS)
            whole = np.empty(len(self), self.dtype)
            for start in steps:
                whole[start : start + steps.step] = self[start : start + steps.step]
            return whole.astype(dtype or self.dtype, copy=False)
        self.file.check(self._start, self._start + self._all.nbytes)
        return self._all.astype(dtype or self.dtype, copy=bool(copy))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = (np.asarray(each) if isinstance(each, MappedArray) else each for each in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def take(self, rows: Indices) -> NDArray[Any]:
        """As a real array, however many the rows are."""
        return self.at(rows if self.selection.rows is None else self.selection.rows[rows])

    @property
    def data(self) -> "MappedArray":
        """Callers take an array's memoryview in order to index it by row."""
        return self

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def unchecked(self) -> Any:
        """All the file's rows, for a caller that checks the pages of those that it reads."""
        return self._all

    def to_bytes(self) -> bytes:
        """All the file's rows, whatever the selection."""
        stop = self._start + self._all.nbytes
        self.file.check(self._start, stop)
        return self.file.data[self._start : stop]

    def at(self, rows: NDArray[np.integer[Any]]) -> NDArray[Any]:
        """The values of these rows of the file, whatever the selection."""
        if not len(rows):
            return self._all[:0]
        if (first := int(rows.min())) >= 0 and (last := int(rows.max())) - first < 4 * len(rows):
            return self._copy(range(first, last + 1)).take(rows - first)
        places = self._start + rows.astype(np.int64) % len(self._all) * self._width
        self.file.check_spans(places, places + 1)
        return self._all.take(rows)

    def _copy(self, rows: range) -> NDArray[Any]:
        if rows.step != 1:
            return self.at(np.array(rows, np.int64))
        start, stop = (self._start + row * self._width for row in (rows.start, rows.stop))
        self.file.check(start, stop)
        values = self._all[rows.start : rows.stop].copy()
        if len(rows) >= _STEP_ROWS:
            self.file.let_go(start, stop)
        return values


class MappedStrings(Strings):
    """Stands in for `Strings`."""

    def __init__(self, content: MappedArray, limits: MappedArray, selection: Selection) -> None:
        rows = None if selection.rows is None else selection.rows.data
        vars(self).update(content=content, limits=limits, selection=selection, _rows=rows)

    content: MappedArray
    limits: MappedArray
    """The `bounds` of all the file's rows."""
    selection: Selection
    _rows: memoryview | None

    def __reduce__(self) -> tuple[Any, ...]:
        return MappedStrings, (self.content, self.limits, self.selection)

    def __len__(self) -> int:
        return len(self.limits) - 1 if self._rows is None else len(self._rows)

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), _STEP_ROWS):
            yield from self.copy(np.arange(start, min(start + _STEP_ROWS, len(self))))

    @property
    def data(self) -> bytes | bytearray:
        return self._whole.data

    @property
    def bounds(self) -> Indices:
        return self._whole.bounds

    def raw(self, row: int) -> bytes:
        row = row if self._rows is None else self._rows[row]
        file, first = self.content.file, self.content.place["start"]
        start, stop = first + self.limits[row], first + self.limits[row + 1]
        file.check(start, stop)
        return file.data[start:stop]

    def pick(self, rows: Sequence[int]) -> list[str]:
        return [self.raw(row).decode("utf-8", "surrogateescape") for row in rows]

    def take(self, rows: Indices) -> Strings:
        if len(rows) > MAX_COPIED_ROWS:
            return MappedStrings(self.content, self.limits, self.selection.take(rows))
        return self.copy(rows)

    def copy(self, rows: Indices) -> Strings:
        """These rows, as ordinary strings."""
        own = rows if self.selection.rows is None else self.selection.rows[rows].astype(np.int64)
        starts, stops = self.limits.at(own), self.limits.at(own + 1)
        if len(rows) and (starts[1:] == stops[:-1]).all():
            content = self.content[int(starts[0]) : int(stops[-1])].tobytes()
            return Strings(content, np.append(starts, stops[-1]) - starts[0])
        if len(rows) < _FEWEST_GATHERED_ROWS:
            return Strings.of_bytes(list(map(self.raw, rows.tolist())))
        file, first = self.content.file, self.content.place["start"]
        file.check_spans(first + starts, first + stops)
        return Strings(self.content.unchecked, self.limits.unchecked).take(own)

    @cached_property
    def _whole(self) -> Strings:
        return self.copy(np.arange(len(self)))


class MappedNumbering(Mapping[str, int]):
    """Stands in for the dict that numbers millions of speakers. `order` sorts the `names`."""

    def __init__(self, names: MappedStrings, numbers: Any, order: Any) -> None:
        self._names, self._numbers, self._order = names, numbers, order
        self._known: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __getitem__(self, name: str) -> int:
        if (number := self._known.get(name)) is None:
            place = bisect_left(self._order, name, key=self._names.__getitem__)
            if place == len(self) or self._names[self._order[place]] != name:
                raise KeyError(name)
            if len(self._known) > MAX_COPIED_ROWS:
                self._known.clear()
            number = self._known[name] = self._numbers[self._order[place]]
        return number

    @property
    def origin(self) -> str:
        """The same only for the same names and numbers."""
        return f"{self._numbers.file.digest} {self._numbers.place}"

    def columns(self) -> tuple[Strings, NDArray[np.int64]]:
        """The names and their numbers, without an object for each."""
        return self._names.copy(np.arange(len(self))), np.asarray(self._numbers)

    def items(self) -> ItemsView[str, int]:
        return dict(zip(self._names, self._numbers, strict=True)).items()
