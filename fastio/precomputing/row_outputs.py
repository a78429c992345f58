"""Splits what a batched function returns into rows, each without its padding."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import numpy as np
import torch

from fastio.dataset.collation import collate
from fastio.dataset.items import Item
from fastio.errors import SettingError
from fastio.pipeline import Padding
from fastio.precomputing.item_parts import base_key, only
from fastio.precomputing.read_keys import WatchedBatch

# Front ends round a batch's width up by less than this many frames.
_WIDTH_SLACK = 16
_TOLERANCE = 1e-3
# Not the labels: a default may happen to equal them throughout one batch.
_TRIED_COLUMNS = ("index", "ids", "text", "tokens")


class RowOutputs:
    def __init__(self, fn: Callable[[Any], Any], time_axis: int | None) -> None:
        self._fn = fn
        self._time_axis = time_axis
        self._axes: dict[str, int] = {}
        self._fixed_sizes: dict[str, list[int]] = {}
        self.reads: set[str] = set()
        """The keys that the function has read so far, without their `_lens`."""
        self._withheld: set[str] | None = None
        """The keys that a function which goes through its whole batch is not given."""
        self._is_known_to_repeat = False
        self._sees_padding = False
        """Whether a row's values may depend on the padding that its batch gives it."""
        self._most_tried_padding: dict[int, float] = {}

    def __call__(self, items: Sequence[Any]) -> list[Item]:
        """The function's outputs for each item."""
        rows = [] if self._sees_padding else self._split(items)
        sizes = [_sizes_of(only(i, self.reads) if isinstance(i, Mapping) else i) for i in items]
        if rows and (len(set(sizes)) == 1 or self._ignores_padding(items, sizes, rows)):
            return rows
        self._sees_padding = True
        found: dict[int, Item] = {}
        for size in dict.fromkeys(sizes):
            positions = [position for position, each in enumerate(sizes) if each == size]
            found |= zip(positions, self._split([items[each] for each in positions]), strict=True)
        return [found[position] for position in range(len(items))]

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

    def _run(self, items: Sequence[Any]) -> dict[str, torch.Tensor]:
        batch = collate(items)
        if not isinstance(items[0], Item):
            self.reads |= set(batch) if isinstance(batch, Mapping) else set()
            return self._call(batch, len(items))
        try:
            outputs, watched = self._watch(batch, self._withheld or set())
        except KeyError:
            if not self._withheld:
                raise
            self._withheld = set()
            outputs, watched = self._watch(batch, set())
        if watched.was_taken_whole and self._withheld is None:
            self._withheld = self._idle_columns(batch, outputs)
            return self._run(items)
        withheld = self._withheld or set()
        read = watched.asked | (batch.keys() if watched.was_taken_whole else set())
        self.reads |= set(map(base_key, read)) - withheld
        return outputs

    def _idle_columns(self, batch: dict[str, Any], outputs: dict[str, torch.Tensor]) -> set[str]:
        """Those that the function does as well without, as when it only moves them to a GPU."""
        idle: set[str] = set()
        for key in filter(batch.__contains__, _TRIED_COLUMNS):
            with suppress(Exception):
                fewer, watched = self._watch(batch, idle | {key})
                if key not in watched.asked and fewer.keys() == outputs.keys():
                    idle |= {key} if all(_is_close(fewer[k], outputs[k]) for k in fewer) else set()
        return idle

    def _watch(
        self, batch: dict[str, Any], withheld: set[str]
    ) -> tuple[dict[str, torch.Tensor], WatchedBatch]:
        watched = WatchedBatch({k: v for k, v in batch.items() if base_key(k) not in withheld})
        return self._call(watched, len(next(iter(batch.values())))), watched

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


def _is_close(alone: torch.Tensor | int, batched: torch.Tensor | int) -> bool:
    one, other = (torch.as_tensor(each).nan_to_num() for each in (alone, batched))
    if one.shape != other.shape or not _is_real(one) or not one.numel():
        return torch.equal(one, other)
    return bool((one - other).abs().max() <= _TOLERANCE * one.abs().max())
