"""Notices what a program changes between epochs, which a DataLoader would follow."""

import hashlib
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from fastio.errors import SettingError

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, np.generic)
_MAX_VALUES = 2000
_MAX_MEMBERS = 64
_MAX_DEPTH = 6
_CALLERS_CODE = ("augment", "function", "collate_fn", "transform")
"""The attributes under which fastio's own objects hold it."""
_LIBRARIES = {"fastio", "torch", "numpy", *sys.stdlib_module_names}


class FixedRows:
    """The rows that a dataset had when a Loader was made. Its plans hold only for those."""

    def __init__(self, *datasets: Any) -> None:
        self._datasets = list({id(dataset): dataset for dataset in datasets}.values())
        self._outline = [*_outline(self._datasets)]

    def require_unchanged(self) -> None:
        now = [*_outline(self._datasets)]
        if len(now) != len(self._outline) or not all(
            a[0] is b[0] and a[1] == b[1] for a, b in zip(now, self._outline, strict=True)
        ):
            raise SettingError(
                "the dataset's rows (a Subset's indices, a ConcatDataset's members or its length) "
                "have changed since this Loader was made for them; make a new Loader"
            )


def _outline(datasets: Iterable[Any]) -> Iterator[tuple[Any, object]]:
    for dataset in datasets:
        if isinstance(dataset, Subset):
            indices = np.ascontiguousarray(dataset.indices, np.int64)
            yield None, hashlib.sha256(indices.data).digest()
            yield from _outline([dataset.dataset])
        elif isinstance(dataset, ConcatDataset):
            yield None, len(dataset.datasets)
            yield from _outline(dataset.datasets)
        else:
            yield dataset, len(dataset)


class SettingsWatch:
    """Tells whether batches that were built ahead for the next epoch are stale.

    It compares what the program's own code can read while it builds a batch: the attributes,
    enclosing variables and globals within a few steps of the dataset and of `collate_fn`, which
    holds `transform`.
    """

    def __init__(self, dataset: Any, collate_fn: Any) -> None:
        self._dataset, self._collate_fn = dataset, collate_fn
        self._values = self._current_values()
        self._has_changed = False

    def check(self) -> None:
        """Notes a change that may be undone later, such as a flag that is set for validation."""
        self._compare(self._current_values())

    def begin_epoch(self) -> bool:
        """Whether anything has changed since the last call."""
        values = self._current_values()
        self._compare(values)
        has_changed, self._has_changed, self._values = self._has_changed, False, values
        return has_changed

    def _compare(self, now: Mapping[Any, object]) -> None:
        if any(now.get(path, value) != value for path, value in self._values.items()):
            self._has_changed = True

    def _current_values(self) -> dict[tuple[Any, ...], object]:
        # A function's list that only grows is a log of its calls, but a dataset's holds data.
        values = _read(self._dataset, "dataset", with_sizes=True)
        return values | _read(self._collate_fn, "collate_fn", with_sizes=False)


def _read(root: Any, name: str, *, with_sizes: bool) -> dict[tuple[Any, ...], object]:
    """Something comparable for each value, by its path, nearest first."""
    values: dict[tuple[Any, ...], object] = {}
    seen: set[int] = set()
    queue: deque[tuple[tuple[Any, ...], Any]] = deque([((name,), root)])
    while queue and len(values) < _MAX_VALUES:
        path, value = queue.popleft()
        if isinstance(value, _SCALARS):
            values[path] = value if value == value else "nan"
        elif isinstance(value, torch.Tensor):
            values[path] = id(value), value.is_inference() or value._version
        elif isinstance(value, np.ndarray):
            values[path] = id(value), value.flat[:_MAX_MEMBERS].tobytes()
        elif id(value) in seen or len(path) > _MAX_DEPTH:
            values[path] = id(value)
        else:
            seen.add(id(value))
            members = _members(value)
            if isinstance(value, dict | list | tuple | set):
                values[path] = id(value), with_sizes and len(value)
            else:
                values[path] = id(value), len(members)
            queue.extend(((*path, key), member) for key, member in members.items())
    return values


def _members(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, dict):
        return dict(islice(dict.items(value), _MAX_MEMBERS))
    if isinstance(value, list | tuple):
        return dict(enumerate(value[:_MAX_MEMBERS]))
    if isinstance(value, partial):
        return {"func": value.func, "args": value.args, **value.keywords}
    if isinstance(value, MethodType):
        return {"self": value.__self__, "func": value.__func__}
    if isinstance(value, FunctionType):
        return {} if _package_of(value) in _LIBRARIES else _variables(value)
    if isinstance(value, ModuleType | type):
        return {}
    members: dict[str, Any] = {}
    for kind in reversed(type(value).__mro__):
        if _package_of(kind) not in _LIBRARIES:
            members |= vars(kind)
    members |= getattr(value, "__dict__", {})
    members.pop("__slotnames__", None)  # Pickling adds it to a class.
    if _package_of(type(value)) == "fastio":
        return {name: members[name] for name in _CALLERS_CODE if name in members}
    return members


def _variables(function: FunctionType) -> dict[str, Any]:
    """The globals and enclosing variables that a function names."""
    code, scope = function.__code__, function.__globals__
    variables = {name: scope[name] for name in code.co_names if name in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # Not assigned yet.
            variables[name] = cell.cell_contents
    return variables


def _package_of(definition: Any) -> str:
    return str(definition.__module__).partition(".")[0]
