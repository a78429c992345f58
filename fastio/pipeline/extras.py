"""The values of a corpus's extra column, as a batch holds them."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fastio.errors import FastioError, SettingError
from fastio.pipeline.batch import IGNORED_LABEL, Padding

_FEWEST_EMBEDDING_VALUES = 8  # More than a start and an end.


class StackedColumn(NamedTuple):
    values: Any
    padding: Padding | None = None
    """Only arrays have this and their lengths."""
    lengths: Sequence[int] = ()


def may_follow_time(name: str, cells: Sequence[Any], durations: NDArray[np.float64]) -> bool:
    """Whether a column may hold times, durations or frames, by some cells and their clips' lengths.

    Labels do not. Nor does an embedding, whose floats are as many in a long clip as in a short one.
    """
    arrays = [cell for cell in cells if isinstance(cell, np.ndarray) and cell.ndim]
    if name == "labels" or not arrays:
        return False
    known = durations[np.isfinite(durations)]
    has_one_shape = len({array.shape for array in arrays}) == 1 and arrays[0].dtype.kind == "f"
    lengths_differ = len(known) > 1 and known.max() > 1.1 * known.min()
    return not (has_one_shape and lengths_differ and arrays[0].size >= _FEWEST_EMBEDDING_VALUES)


def stack_column(
    name: str, cells: Sequence[Any], time_axis: int, paths: Sequence[str], width: int = 0
) -> StackedColumn:
    """Arrays are padded to the longest, or to `width` if that is more."""
    values = [v.item() if isinstance(v, np.ndarray) and not v.ndim else v for v in cells]
    if all(isinstance(value, Real) for value in values):
        is_whole = all(isinstance(value, Integral) for value in values)
        return StackedColumn(
            torch.from_numpy(np.array(values, np.int64 if is_whole else np.float64))
        )
    if not any(isinstance(value, np.ndarray) for value in values):
        return StackedColumn(values)

    arrays = [np.asarray(value) for value in values]
    dimensions = max(array.ndim for array in arrays)
    if not -dimensions <= time_axis < dimensions:
        raise SettingError(f"{name!r} has {dimensions} axes, so none is number {time_axis}")
    axis, shape = time_axis % dimensions, list(arrays[0].shape)
    others = (*shape[:axis], *shape[axis + 1 :])
    for path, array in zip(paths, arrays, strict=True):
        if array.ndim != dimensions or array.shape[:axis] + array.shape[axis + 1 :] != others:
            raise FastioError(
                f"{path}: its {name!r} has shape {list(array.shape)} beside {shape}, but only "
                f"axis {axis} may vary; name the time axis with extra={{{name!r}: AXIS}}"
            )
    lengths = [array.shape[axis] for array in arrays]
    shape[axis] = max(width, *lengths)
    # An empty list has no type of its own.
    types = {array.dtype for array in arrays if array.size} or {arrays[0].dtype}
    dtype, pad_value = np.result_type(*types), IGNORED_LABEL if name == "labels" else 0
    if pad_value and dtype.kind in "bu":
        dtype = np.dtype(np.int64)
    padded = np.full([len(arrays), *shape], pad_value, dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return StackedColumn(torch.from_numpy(padded), Padding(axis - dimensions, pad_value), lengths)
