"""Moves the tensors of a batch, whatever holds them."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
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


def is_gpu(device: torch.device | str | None) -> bool:
    return device is not None and torch.device(device).type == "cuda"


def pinning_target(device: torch.device | str | None, *, asked: bool) -> torch.device | None:
    """The GPU for which worker threads should pin batches, if any."""
    if device is not None and is_gpu(device):
        return with_index(torch.device(device))
    return with_index(torch.device("cuda")) if asked and torch.cuda.is_available() else None


def with_index(device: torch.device) -> torch.device:
    """Plain "cuda" means the calling thread's current GPU, which other threads do not share."""
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def map_movable(value: Any, change: Callable[[Any], Any], method: str = "to") -> Any:
    """A copy of the containers, with `change` applied to each tensor or object with `method`."""
    if isinstance(value, str | bytes):
        return value
    if isinstance(value, Mapping):
        changed = copy.copy(value) if isinstance(value, MutableMapping) else {}
        changed.update({key: map_movable(each, change, method) for key, each in value.items()})
        return changed
    if callable(getattr(value, method, None)):
        return change(value)
    if isinstance(value, list | tuple):
        members = [map_movable(each, change, method) for each in value]
        return type(value)(*members) if hasattr(value, "_fields") else type(value)(members)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            member = map_movable(getattr(value, field.name), change, method)
            object.__setattr__(value, field.name, member)
    return value


def is_dense_on_host(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cpu and value.layout == torch.strided


def pinned(batch: Any, gpu: torch.device) -> Any:
    """A copy in torch's pool of pinned memory, which reuses a buffer only after its copies end."""

    def pin(value: Any) -> Any:
        is_pinnable = is_dense_on_host(value) or not isinstance(value, torch.Tensor)
        return value.pin_memory() if is_pinnable else value

    # A new thread is on GPU 0, where every rank would otherwise make a context.
    with torch.cuda.device(gpu):
        return map_movable(batch, pin, "pin_memory")


def moved(batch: Any, device: torch.device) -> Any:
    """Copies on the current stream."""
    return map_movable(batch, lambda value: sent_to(value, device))


def sent_to(value: Any, device: torch.device) -> Any:
    """A blocking copy to a GPU would wait for all the work that is queued there."""
    if is_gpu(device):
        with suppress(TypeError):  # Not every `to` takes this argument.
            return value.to(device, non_blocking=True)
    return value.to(device)
