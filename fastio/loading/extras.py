"""A corpus's extra columns in a batch."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch

from fastio.corpus import Corpus
from fastio.errors import CorpusError, FastioError, SettingError
from fastio.loading.collation import pad_arrays
from fastio.loading.items import Padding

ExtraArgument = str | Iterable[str] | Mapping[str, int]


class Extras:
    def __init__(self, corpus: Corpus, extra: ExtraArgument, also: Iterable[str] = ()) -> None:
        names = [extra] if isinstance(extra, str) else extra
        self.time_axes = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names, -1)
        self.time_axes |= {name: -1 for name in also if name not in self.time_axes}
        self._corpus = corpus
        for name in self.time_axes:
            corpus.extra_values(name, [])  # Refuses an unknown name.

    def read(self, row: int) -> dict[str, Any]:
        """One row's values. Raises a FastioError if it lacks one."""
        values = {name: self._corpus.extra_values(name, [row])[0] for name in self.time_axes}
        for name, value in values.items():
            if value is None:
                raise CorpusError(f"{self._corpus[row].path}: its row has no value for {name!r}")
        return values

    def column(
        self, name: str, values: Sequence[Any], rows: Sequence[int]
    ) -> tuple[Any, Padding | None, list[int]]:
        """The batch's value and, for arrays, their padding and lengths."""
        values = [v.item() if isinstance(v, np.ndarray) and not v.ndim else v for v in values]
        if all(isinstance(value, Real) for value in values):
            is_whole = all(isinstance(value, Integral) for value in values)
            dtype = torch.int64 if is_whole else torch.float64
            return torch.tensor(values, dtype=dtype), None, []
        if not any(isinstance(value, np.ndarray) for value in values):
            return values, None, []

        shapes, axis = [np.shape(value) for value in values], self.time_axes[name]
        dimensions = max(map(len, shapes))
        if not -dimensions <= axis < dimensions:
            raise SettingError(f"{name!r} has {dimensions} axes, so none is number {axis}")
        axis %= dimensions
        for row, shape in zip(rows, shapes, strict=True):
            if len(shape) != dimensions or np.any(
                np.delete(shape, axis) != np.delete(shapes[0], axis)
            ):
                raise FastioError(
                    f"{self._corpus[row].path}: its {name!r} has shape {list(shape)} beside "
                    f"{list(shapes[0])}, but only axis {axis} may vary; name the time axis with "
                    f"extra={{{name!r}: AXIS}}"
                )
        padding = Padding(axis - dimensions)
        return pad_arrays(values, padding, name), padding, [shape[axis] for shape in shapes]
