"""Moves the tensors of a batch, whatever holds them."""

import copy
from collections.abc import Callable, MutableMapping
from typing import Any

import torch


def map_tensors(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, MutableMapping):
        changed = copy.copy(value)
        changed.update({key: map_tensors(each, change) for key, each in value.items()})
        return changed
    if isinstance(value, list | tuple):
        members = [map_tensors(each, change) for each in value]
        return type(value)(*members) if hasattr(value, "_fields") else type(value)(members)
    return value


def pinned(batch: Any) -> Any:
    return map_tensors(batch, torch.Tensor.pin_memory)


def moved(batch: Any, device: torch.device) -> Any:
    return map_tensors(batch, lambda tensor: tensor.to(device, non_blocking=True))
