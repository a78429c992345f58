"""Moves the tensors of a batch, whatever holds them."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from typing import Any

import torch

from fastio.errors import SettingError
from fastio.pipeline.timed import Intervals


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


def map_movable(
    value: Any, change: Callable[[Any], Any], method: str = "to", *, skips_lens: bool = False
) -> Any:
    """A copy of the containers, with `change` applied to each tensor or object with `method`.

    `skips_lens` leaves alone the values of keys and fields whose names end in `_lens`.
    """

    def mapped(member: Any, name: object = None) -> Any:
        if skips_lens and isinstance(name, str) and name.endswith("_lens"):
            return member
        return map_movable(member, change, method, skips_lens=skips_lens)

    if isinstance(value, str | bytes | Intervals):
        return value
    if isinstance(value, Mapping):
        changed = copy.copy(value) if isinstance(value, MutableMapping) else {}
        changed.update({key: mapped(each, key) for key, each in value.items()})
        return changed
    if callable(getattr(value, method, None)):
        return change(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(mapped, value, value._fields))
    if isinstance(value, list | tuple):
        return type(value)([*map(mapped, value)])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, mapped(getattr(value, field.name), field.name))
    return value


def is_dense_on_host(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cpu and value.layout == torch.strided


def sent_to(value: Any, device: torch.device) -> Any:
    """A blocking copy to a GPU would wait for all the work that is queued there."""
    if is_gpu(device):
        with suppress(TypeError):  # Not every `to` takes this argument.
            return value.to(device, non_blocking=True)
    return value.to(device)
