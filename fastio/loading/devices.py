"""Moves the tensors of a batch, whatever holds them."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import nullcontext
from typing import Any

import torch

from fastio.errors import SettingError


def checked_device(device: torch.device | str | int | None) -> torch.device | None:
    """Refuses a GPU that is not there, without starting CUDA."""
    if device is None:
        return None
    try:
        chosen = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise SettingError(f"device={device!r} is not a device: {error}") from None
    if chosen.type == "cuda" and (chosen.index or 0) >= (count := torch.cuda.device_count()):
        cause = f"torch sees {count} GPU(s)" if torch.version.cuda else "this torch has no CUDA"
        raise SettingError(
            f"device={device!r} is not available: {cause}; leave out device= to stay on the CPU"
        )
    return chosen


def with_index(device: torch.device) -> torch.device:
    """Plain "cuda" means the calling thread's current GPU, which other threads do not share."""
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def map_movable(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of the containers, with `change` applied to each tensor or other object with `to`."""
    if isinstance(value, str | bytes):
        return value
    if isinstance(value, Mapping):
        changed = copy.copy(value) if isinstance(value, MutableMapping) else {}
        changed.update({key: map_movable(each, change) for key, each in value.items()})
        return changed
    if callable(getattr(value, "to", None)):
        return change(value)
    if isinstance(value, list | tuple):
        members = [map_movable(each, change) for each in value]
        return type(value)(*members) if hasattr(value, "_fields") else type(value)(members)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, map_movable(getattr(value, field.name), change))
    return value


def is_dense_on_host(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cpu and value.layout == torch.strided


def pinned(batch: Any, device: torch.device | None = None) -> Any:
    """A copy in torch's pool of pinned memory, which reuses a buffer only after its copies end."""

    def pin(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.pin_memory() if is_dense_on_host(value) else value
        return value.pin_memory() if hasattr(value, "pin_memory") else value

    # A new thread is on GPU 0, where every rank would otherwise make a context.
    with torch.cuda.device(device) if device and device.type == "cuda" else nullcontext():
        return map_movable(batch, pin)


def moved(batch: Any, device: torch.device) -> Any:
    """Copies on the current stream."""
    return map_movable(batch, lambda value: value.to(device))
