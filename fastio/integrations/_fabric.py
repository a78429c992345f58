"""Keeps Lightning Fabric from setting a planned loader's epoch.

Fabric counts passes from 0 in every run, which would undo a loaded state and `set_epoch`.
"""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any

from fastio.batching import BucketSampler
from fastio.integrations._versions import require_hooks


def setup_dataloaders(
    original: Callable[..., Any], fabric: Any, *loaders: Any, **options: Any
) -> Any:
    if any(map(_is_planned, loaders)):
        _leave_epochs_alone(original.__module__.rpartition(".")[0])
    return original(fabric, *loaders, **options)


def _is_planned(loader: Any) -> bool:
    return isinstance(getattr(loader, "batch_sampler", None), BucketSampler)


@cache
def _leave_epochs_alone(package: str) -> None:
    wrappers: Any = importlib.import_module(f"{package}.wrappers")
    require_hooks("lightning", wrappers, "_set_sampler_epoch")
    set_epoch = wrappers._set_sampler_epoch

    def set_epoch_of_others(dataloader: Any, epoch: int) -> None:
        if not _is_planned(dataloader):
            set_epoch(dataloader, epoch)

    wrappers._set_sampler_epoch = set_epoch_of_others
