"""Items to a padded batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate, default_convert

from fastio import _core
from fastio.dataset.clip_lists import clip_forms, collate_clips
from fastio.dataset.items import MARK, Item, SpeechItems, specially_padded_keys
from fastio.dataset.packing import Packing
from fastio.errors import SettingError
from fastio.pipeline import Batch, Padding
from fastio.pipeline.batch import IGNORED_LABEL
from fastio.pipeline.outputs import CLIP_COUNTS
from fastio.pipeline.pipeline import integer_tensor
from fastio.pipeline.timed import Intervals

_NUMBERS = (int, float, Number, np.number, np.bool_)  # The first two are the quickest to check.


def collate(items: Sequence[Any], *, pad_values: Mapping[str, float] | None = None) -> Any:
    """Makes a batch of a `SpeechDataset`'s items, or of any arrays, tuples or dicts of them.

    Arrays and lists of numbers are padded at their ends: with `pad_values[key]`, else as their
    dataset says, else with -100 for `labels` and 0 for the rest. Dicts gain no keys.
    """
    pad_values = pad_values or {}
    if not items:
        raise SettingError("collate needs at least one item")
    built = items.batch if isinstance(items, SpeechItems) and items.is_untouched else None
    keys = built.values if built else items[0]
    for key in pad_values:
        if not isinstance(keys, Mapping) or key not in keys:
            raise SettingError(f"pad_values names {key!r}, which the items do not have")
    return _repadded(built, pad_values) if built else _collate_values(items, pad_values, None)


@dataclass(frozen=True)
class Finisher:
    """A Loader's `collate_fn`. Its options live here so that a trainer's rebuild keeps them."""

    collate_fn: Callable[..., Any]
    pad_values: Mapping[str, float] | None
    transform: Callable[[Any], Any] | None
    packing: Packing | None = None

    def __call__(self, items: Any) -> Any:
        options = {"pad_values": self.pad_values} if self.pad_values else {}
        batch = self.collate_fn(items, **options)
        if self.packing:
            batch = self.packing(batch, items)
        return self.transform(batch) if self.transform is not None else batch


def finishing(
    collate_fn: Callable[..., Any] | None,
    pad_values: Mapping[str, float] | None,
    transform: Callable[[Any], Any] | None,
    *,
    is_batched: bool,
    pads: bool,
    packing: Packing | None = None,
) -> Callable[[Any], Any] | None:
    """The `collate_fn` of a Loader with these options. `pads` makes `collate` the default.

    A function of the program's own does its own packing.
    """
    if transform is not None and not callable(transform):
        raise SettingError(f"transform must be a function of a batch, got {transform!r}")
    if isinstance(collate_fn, Finisher) and collate_fn == Finisher(
        inner := collate_fn.collate_fn, pad_values, transform, packing if inner is collate else None
    ):
        return collate_fn  # A trainer has read all these from a Loader, to build another.
    if packing and isinstance(collate_fn, Finisher) and collate_fn.collate_fn is collate:
        collate_fn = replace(collate_fn, packing=packing)  # As `hf.collator` gives it.
    if collate_fn is None and is_batched and (pads or pad_values or packing):
        collate_fn = collate
    packing = packing if collate_fn is collate else None
    if pad_values and collate_fn is not collate:
        raise SettingError("pad_values is for fastio.collate; another collate_fn does its own")
    if not pad_values and transform is None and not packing:
        return collate_fn
    default_fn = default_collate if is_batched else default_convert
    return Finisher(collate_fn or default_fn, pad_values and dict(pad_values), transform, packing)


def _repadded(batch: Batch, pad_values: Mapping[str, float]) -> dict[str, Any]:
    for key, value in pad_values.items():
        if key not in batch.paddings:
            raise SettingError(f"pad_values names {key!r}, which is not padded")
        tensor, axis = batch.values[key], batch.paddings[key].axis
        if not tensor.is_floating_point() and value != int(value):
            raise SettingError(f"{key!r} holds integers, so it cannot be padded with {value!r}")
        if tensor.dtype in (torch.float16, torch.bfloat16):  # By their bits, which NumPy can hold.
            value = torch.tensor(value, dtype=tensor.dtype).view(torch.int16).item()
            tensor = tensor.view(torch.int16)
        values, starts = tensor.numpy(), batch.fill_starts.get(key, batch.extents[key])
        if values.dtype in (np.float32, np.int16, np.int64) and values.size:
            unit = values.strides[axis] // values.itemsize
            lines = values.reshape(len(values), -1, values.shape[axis] * unit)
            _core.fill_padding(lines, starts, unit, values.dtype.type(value))
        else:
            for row, extent in zip(values, starts, strict=True):
                np.moveaxis(row, axis, 0)[extent:] = value
    return dict(batch.values)


def _collate_values(values: Sequence[Any], pad_values: Mapping[str, float], key: Any) -> Any:
    first = values[0]
    if isinstance(first, dict | Mapping):
        return _collate_dicts(values, pad_values)
    if all(map(_is_array, values)):
        axis, value, multiple = (
            mark[1][mark[0]] if (mark := getattr(first, MARK, None)) else Padding()
        )
        value = pad_values.get(key, IGNORED_LABEL if key == "labels" else value)
        return _pad_arrays(values, Padding(axis, value, multiple), key)
    if isinstance(first, tuple):
        columns = [_collate_values(c, pad_values, key) for c in zip(*values, strict=True)]
        return type(first)(*columns) if hasattr(first, "_fields") else columns
    if isinstance(first, Number | np.number | np.bool_ | np.ndarray | torch.Tensor):
        return default_collate(list(values))
    return list(values)


def _collate_dicts(items: Sequence[Any], pad_values: Mapping[str, float]) -> dict[str, Any]:
    first = items[0]
    if any(CLIP_COUNTS in item for item in items) and (forms := clip_forms(items)):
        of_clips, rest = collate_clips(items, forms, pad_values, _pad_arrays)
        return of_clips | _collate_dicts(rest, pad_values)
    for item in items:
        if item.keys() != first.keys():
            raise SettingError(f"items differ in their keys: {list(first)} and {list(item)}")
    paddings: dict[str, Padding] = {}
    if Item.recovered(first) is None:
        _refuse_lost_padding(first, pad_values)
    elif len(recovered := list(filter(None, map(Item.recovered, items)))) == len(items):
        items = recovered
        paddings = {key: each for key, each in items[0].paddings.items() if key in first}
        for key, padding in () if isinstance(first, Item) else paddings.items():
            if not hasattr(first[key], MARK):  # The program's own value may have other axes.
                paddings[key] = Padding(value=padding.value)
    batch = {}
    for key in first:
        values = [item[key] for item in items]
        if key in paddings:
            padding = paddings[key]._replace(value=pad_values.get(key, paddings[key].value))
            batch[key] = _pad_arrays(values, padding, key)
            for row, item in zip(batch[key], items, strict=True) if key in pad_values else ():
                if (
                    key in item.fill_starts
                    and np.shape(item[key])[padding.axis] == item.extents[key]
                ):
                    row.movedim(padding.axis, 0)[item.fill_starts[key] :] = padding.value
        else:
            batch[key] = _collate_values(values, pad_values, key)
    for key in paddings if isinstance(first, Item) else ():  # A program's own dict has its own.
        lengths = [_length(item, key) for item in items]
        batch[f"{key}_lens"] = integer_tensor(lengths)
    return batch


def _refuse_lost_padding(item: Mapping[Any, Any], pad_values: Mapping[str, float]) -> None:
    for key in specially_padded_keys & item.keys() - pad_values.keys() if "ids" in item else ():
        if f"{key}_lens" in item:
            raise SettingError(
                f"these dicts have none of their dataset's tensors left, so how {key!r} is padded "
                f"is not known. Change each item in place, or pass pad_values={{{key!r}: ...}}"
            )


def _length(item: Item, key: str) -> int:
    size = int(np.shape(item[key])[item.paddings[key].axis])
    return int(item.get(f"{key}_lens", size)) if size == item.extents[key] else size


def _is_array(value: Any) -> bool:
    if isinstance(value, list) and not isinstance(value, Intervals):
        return not value or isinstance(value[0], _NUMBERS) or _is_array(value[0])
    if isinstance(value, torch.Tensor):
        return value.ndim > 0
    return isinstance(value, np.ndarray) and value.ndim > 0 and value.dtype.kind in "biufc"


def _as_tensor(value: Any) -> torch.Tensor:
    """Python's floats are always float32: a trainer may change torch's default during a step."""
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, np.ndarray):
        return torch.tensor(value)
    array, first = np.array(value), value
    while isinstance(first, list) and first:
        first = first[0]
    is_untyped = array.dtype == np.float64 and not isinstance(first, np.generic | np.ndarray)
    return torch.from_numpy(array.astype(np.float32) if is_untyped else array)


def _pad_natively(values: Sequence[Any], padding: Padding) -> NDArray[Any] | None:
    """The usual rows: lists of ids, or arrays of one type that differ only in time."""
    if type(values[0]) is list:
        is_whole = padding.value % 1 == 0
        return (
            _core.pad_integer_lists([*values], int(padding.value), padding.multiple)
            if is_whole
            else None
        )
    try:
        arrays = [each.numpy() if type(each) is torch.Tensor else each for each in values]
    except (RuntimeError, TypeError):  # It needs gradients, is on a GPU, or is bfloat16.
        return None
    if type(first := arrays[0]) is not np.ndarray or not first.dtype.isnative:
        return None
    if first.dtype.kind not in ("biufc" if padding.value % 1 == 0 else "fc"):
        return None
    return _core.stack_arrays(arrays, padding.axis, padding.value, padding.multiple)


def _pad_arrays(values: Sequence[Any], padding: Padding, key: Any) -> torch.Tensor:
    """Stacks arrays, padding each axis to the longest."""
    if (padded := _pad_natively(values, padding)) is not None:
        return torch.from_numpy(padded)
    tensors = list(map(_as_tensor, values))
    # An empty list has no type of its own.
    like = next((tensor for tensor in tensors if tensor.numel()), tensors[0])
    for tensor in tensors:
        if tensor.ndim != like.ndim:
            raise SettingError(f"{key!r} has shapes {list(like.shape)} and {list(tensor.shape)}")
    dtype = like.dtype
    for tensor in tensors:
        dtype = torch.promote_types(dtype, tensor.dtype) if tensor.numel() else dtype
    if not (dtype.is_floating_point or dtype.is_complex) and padding.value % 1:
        raise SettingError(f"{key!r} holds integers, so it cannot be padded with {padding.value!r}")
    shape = [max(sizes) for sizes in zip(*(tensor.shape for tensor in tensors), strict=True)]
    shape[padding.axis] += -shape[padding.axis] % padding.multiple
    batch = like.new_full((len(tensors), *shape), padding.value, dtype=dtype)
    for row, tensor in zip(batch, tensors, strict=True):
        row[tuple(slice(size) for size in tensor.shape)] = tensor
    return batch
