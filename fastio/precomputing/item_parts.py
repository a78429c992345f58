"""Takes items apart and joins them, along with what tells `collate` how to pad them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fastio.dataset.items import Item
from fastio.errors import SettingError
from fastio.pipeline import Batch, BatchFacts


def base_key(key: Any) -> Any:
    """A key goes with its lengths."""
    return key.removesuffix("_lens") if isinstance(key, str) else key


def only(item: Mapping[Any, Any], keys: Collection[Any]) -> Item:
    """These keys, in the item's order."""
    result = Item({key: value for key, value in item.items() if key in keys})
    paddings = item.paddings if isinstance(item, Item) else {}
    result.paddings = {key: each for key, each in paddings.items() if key in result}
    result.extents = {key: item.extents[key] for key in result.paddings if isinstance(item, Item)}
    return result


def joined(*parts: Any, hidden: Collection[str] = ()) -> Item:
    """The parts' keys in order. A key, with its lengths, comes from the first part that has it."""
    mappings = [part if isinstance(part, Mapping) else {"item": part} for part in parts]
    values, paddings, extents = _merged(parts, mappings, hidden)
    result = Item(values)
    result.set_paddings(paddings, extents)
    return result


def joined_batches(parts: Sequence[Batch], hidden: Collection[str]) -> Batch:
    """The same for batches of the same rows."""
    values, paddings, extents = _merged(parts, [part.values for part in parts], hidden)
    return Batch(values, paddings, extents, [], {}, BatchFacts(parts[0].facts.rows))


def _merged(
    parts: Sequence[Any], mappings: Sequence[Mapping[Any, Any]], hidden: Collection[str]
) -> tuple[dict[Any, Any], dict[str, Any], dict[str, Any]]:
    values: dict[Any, Any] = {}
    paddings, extents = {}, {}
    for part, own in zip(parts, mappings, strict=True):
        taken = {*values, *hidden}
        taken.update([f"{key}_lens" for key in taken])
        values |= {key: value for key, value in own.items() if key not in taken}
        for key in part.paddings if isinstance(part, Item | Batch) else ():
            if key not in taken:
                paddings[key], extents[key] = part.paddings[key], part.extents[key]
    return values, paddings, extents


def without(item: Any, dropped: list[str]) -> Any:
    if not dropped:
        return item
    if absent := [key for key in dropped if not isinstance(item, Mapping) or key not in item]:
        raise SettingError(f"drop names {absent[0]!r}, which the rows do not have")
    rest = only(item, [key for key in item if key not in dropped and base_key(key) not in dropped])
    return rest if isinstance(item, Item) else dict(rest)


def length_of(value: Any) -> int | None:
    """The first array's size along time, or else along its last axis."""
    if isinstance(value, Item) and value.extents:
        return next(value.extents[key] for key in value if key in value.extents)
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.shape[-1] if value.ndim else None
    if isinstance(value, list) and all(isinstance(each, int | float) for each in value):
        return len(value)
    members = value.values() if isinstance(value, Mapping) else value
    if isinstance(value, Mapping | list | tuple):
        return next((size for size in map(length_of, members) if size is not None), None)
    return None
