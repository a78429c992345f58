"""Splits what a batched function returns into rows, each without its padding."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import torch

from fastio.dataset.collation import collate
from fastio.dataset.items import Item
from fastio.errors import AudioError, SettingError
from fastio.pipeline import Padding
from fastio.precomputing.item_parts import base_key, only

# Front ends round a batch's width up by less than this many frames.
_WIDTH_SLACK = 16
_TOLERANCE = 1e-3
# Another GPU, or half precision, moves values by about half of this, and flips a few codes.
_STORED_TOLERANCE, _MOST_CHANGED_CODES = 0.02, 0.1


class RowOutputs:
    def __init__(
        self, fn: Callable[[Any], Any], time_axis: int | None, reads: Collection[str] | None
    ) -> None:
        self._fn = fn
        self._time_axis = time_axis
        self._axes: dict[str, int] = {}
        self._fixed_sizes: dict[str, list[int]] = {}
        self.reads = None if reads is None else set(map(base_key, reads))
        """The keys that the function is given, without their `_lens`. At first, None is all."""
        self._has_tried_stored = False
        self._is_known_to_repeat = False
        self._sees_padding = False
        """Whether a row's values may depend on the padding that its batch gives it."""
        self._most_tried_padding: dict[int, float] = {}

    def __call__(self, items: Sequence[Any]) -> list[Item]:
        """The function's outputs for each item."""
        rows = [] if self._sees_padding else self._split(items)
        sizes = [_sizes_of(self._given(item)) for item in items]
        if rows and (len(set(sizes)) == 1 or self._ignores_padding(items, sizes, rows)):
            return rows
        self._sees_padding = True
        found: dict[int, Item] = {}
        for size in dict.fromkeys(sizes):
            positions = [position for position, each in enumerate(sizes) if each == size]
            found |= zip(positions, self._split([items[each] for each in positions]), strict=True)
        return [found[position] for position in range(len(items))]

    def require_as_stored(self, item: Callable[[], Any], stored: Any, key: str) -> None:
        """Computes one stored row again, once, in case the function has changed under its key."""
        if self._has_tried_stored:
            return
        self._has_tried_stored = True
        try:
            outputs = self._run([item()])
        except AudioError:  # The audio may have been removed since.
            return
        for name in outputs.keys() & stored.keys():
            now, then = outputs[name][0], torch.as_tensor(stored[name])
            if (padding := getattr(stored, "paddings", {}).get(name)) and now.ndim == then.ndim:
                now = now.narrow(
                    padding.axis, 0, min(now.shape[padding.axis], then.shape[padding.axis])
                )
            if not _is_much_the_same(now, then):
                raise SettingError(
                    f"fn now gives another {name!r} than is stored under key={key!r}. If the model "
                    "has changed, change key; to read the stored outputs, leave out fn"
                )

    def _ignores_padding(
        self, items: Sequence[Any], sizes: list[tuple[int, ...]], rows: list[Item]
    ) -> bool:
        """Tries the most padded rows alone, if they have much more padding than any before."""
        if not all(key.endswith("_lens") or _is_real(rows[0][key]) for key in self._fixed_sizes):
            return False  # A code changes only now and then, so no trial shows that none will.
        table = np.array(list(zip_longest(*sizes, fillvalue=0)))
        shares = 1 - table / np.maximum(table.max(axis=1, keepdims=True), 1)
        positions = set()
        for axis, share in enumerate(shares):
            if share.max() > 1.5 * self._most_tried_padding.get(axis, 0.0):
                self._most_tried_padding[axis] = share.max()
                positions.add(int(share.argmax()))
        for position in sorted(positions):
            [alone] = self._split([items[position]])
            if not all(_is_close(alone[key], rows[position][key]) for key in self._fixed_sizes):
                return False
        return True

    def _split(self, items: Sequence[Any]) -> list[Item]:
        outputs = self._run(items)
        if not self._is_known_to_repeat:
            self._require_same(outputs, self._run(items))
        rows = [Item() for _ in items]
        paddings: dict[str, Padding] = {}
        for key, values in outputs.items():
            lengths = outputs.get(f"{key}_lens")
            if lengths is not None:
                paddings[key] = Padding(self._axis_of(key, values, int(lengths.max())))
            self._require_fixed_sizes(key, values, paddings.get(key))
            for position, row in enumerate(rows):
                row[key] = values[position]
                if lengths is not None:
                    row[key] = row[key].narrow(paddings[key].axis, 0, int(lengths[position]))
                elif key.endswith("_lens"):
                    row[key] = int(row[key])
        for row in rows:
            row.paddings = paddings
            row.extents = {key: row[key].shape[padding.axis] for key, padding in paddings.items()}
        return rows

    def _given(self, item: Any) -> Any:
        if not isinstance(item, Mapping):
            if self.reads is not None:
                raise SettingError(f"reads names keys, but the items are of {type(item).__name__}")
            return item
        if self.reads is None:
            self.reads = set(map(base_key, item))
        if absent := self.reads - set(map(base_key, item)):
            raise SettingError(f"reads names {min(absent)!r}, which the rows do not have")
        given = only(item, [key for key in item if base_key(key) in self.reads])
        return given if isinstance(item, Item) else dict(given)

    def _run(self, items: Sequence[Any]) -> dict[str, torch.Tensor]:
        try:
            return self._call(collate(list(map(self._given, items))), len(items))
        except KeyError as error:
            if isinstance(items[0], Mapping) and error.args and error.args[0] in list(items[0]):
                raise SettingError(f"fn reads {error}, so add that to reads=") from error
            raise

    def _call(self, batch: Any, row_count: int) -> dict[str, torch.Tensor]:
        with torch.no_grad():
            result = self._fn(batch)
        if isinstance(result, tuple | list) and len(result) == 2:
            result = {"features": result[0], "features_lens": result[1]}
        outputs = {}
        for key, values in (
            result if isinstance(result, Mapping) else {"features": result}
        ).items():
            if not isinstance(values, torch.Tensor | np.ndarray) or values.shape[:1] != (
                row_count,
            ):
                found = list(values.shape) if hasattr(values, "shape") else type(values).__name__
                raise SettingError(
                    f"fn must return a tensor, (tensor, lengths) or a dict of tensors, each with "
                    f"the batch's {row_count} rows first; its {key!r} is {found}"
                )
            outputs[key] = torch.as_tensor(values).cpu()
        return outputs

    def _require_same(
        self, first: dict[str, torch.Tensor], second: dict[str, torch.Tensor]
    ) -> None:
        for key, values in first.items():
            one, other = values.double().nan_to_num(), second[key].double().nan_to_num()
            # GPUs may sum in another order each time, which is not what this looks for.
            if one.shape != other.shape or (one - other).norm() > 0.01 * one.norm():
                raise SettingError(
                    f"fn gave two different values of {key!r} for one batch, so it must not be "
                    "cached. Is dropout or augmentation on? Call the model's eval() first"
                )
        self._is_known_to_repeat = True

    def _axis_of(self, key: str, values: torch.Tensor, longest: int) -> int:
        """Counted from the end."""
        axes = range(1 - values.ndim, 0)
        if self._time_axis is not None:
            fitting = [axis for axis in axes if self._time_axis in (axis, axis + values.ndim)]
        elif key in self._axes:
            fitting = [self._axes[key]]
        else:
            slack = {axis: values.shape[axis] - longest for axis in axes}
            fitting = (
                [axis for axis in axes if slack[axis] == 0]
                or [axis for axis in axes if 0 < slack[axis] < _WIDTH_SLACK]
                or [axis for axis in axes if slack[axis] > 0]
            )
        if len(fitting) != 1 or values.shape[fitting[0]] < longest:
            raise SettingError(
                f"fn's {key!r} has shape {list(values.shape)} and lengths up to {longest}; say "
                "which axis they count with time_axis="
            )
        self._axes[key] = fitting[0]
        return fitting[0]

    def _require_fixed_sizes(self, key: str, values: torch.Tensor, padding: Padding | None) -> None:
        sizes = list(values.shape[1:])
        if padding:
            del sizes[padding.axis]
        if self._fixed_sizes.setdefault(key, sizes) != sizes:
            remedy = "pass time_axis=" if padding else f"return its lengths as '{key}_lens'"
            raise SettingError(
                f"fn's {key!r} changes shape with its batch, so rows would keep their padding; "
                f"{remedy}, and change key, since earlier batches may be stored"
            )


def _sizes_of(value: Any) -> tuple[int, ...]:
    """The sizes in an item that `collate` may pad."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return tuple(value.shape)
    if isinstance(value, list) and all(isinstance(each, int | float) for each in value):
        return (len(value),)
    members = value.values() if isinstance(value, Mapping) else value
    if isinstance(value, Mapping | list | tuple):
        return tuple(size for member in members for size in _sizes_of(member))
    return ()


def _is_real(values: torch.Tensor) -> bool:
    return values.is_floating_point() or values.is_complex()


def _is_much_the_same(now: torch.Tensor, then: torch.Tensor) -> bool:
    if now.shape != then.shape:
        return False
    if not _is_real(then):
        return bool((now != then).sum() <= _MOST_CHANGED_CODES * then.numel())
    now, then = (each.to(torch.complex128).nan_to_num(0, 0, 0) for each in (now, then))
    return bool((now - then).abs().norm() <= _STORED_TOLERANCE * then.abs().norm())


def _is_close(alone: torch.Tensor | int, batched: torch.Tensor | int) -> bool:
    one, other = (torch.as_tensor(each).nan_to_num() for each in (alone, batched))
    if one.shape != other.shape or not _is_real(one) or not one.numel():
        return torch.equal(one, other)
    return bool((one - other).abs().max() <= _TOLERANCE * one.abs().max())
