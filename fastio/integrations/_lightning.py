"""Keeps Lightning and Fabric from losing a planned loader's position."""

import copy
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
    """Fabric counts passes from 0 in every run, which would undo a loaded state."""
    wrappers: Any = importlib.import_module(f"{package}.wrappers")
    require_hooks("lightning", wrappers, "_set_sampler_epoch")
    set_epoch = wrappers._set_sampler_epoch

    def set_epoch_of_others(dataloader: Any, epoch: int) -> None:
        if not _is_planned(dataloader):
            set_epoch(dataloader, epoch)

    wrappers._set_sampler_epoch = set_epoch_of_others


def load_fit_loop(
    original: Callable[..., None], loop: Any, state_dict: dict[str, Any], *args: Any, **kwargs: Any
) -> None:
    """Mends two faults of Lightning 2.4, which NeMo pins.

    It saves a step's checkpoint before it counts that step, so a resumed epoch asks for one batch
    too many and gets the first again. And after a whole epoch it loads no state, and so no seed.
    """
    loaders = state_dict.get("state_dict", {}).get("combined_loader") or []
    states = [each for each in loaders if {"epoch", "progress", "fingerprint"} <= {*each}]
    if not states or hasattr(loop, "restart_stage"):  # That came with Lightning's own repair.
        return original(loop, state_dict, *args, **kwargs)
    require_hooks("lightning", loop, "_restarting")
    original(loop, _with_steps_counted(state_dict, states[0]["epoch"]), *args, **kwargs)
    loop._restarting = True


def _with_steps_counted(saved: dict[str, Any], loaders_epoch: int) -> dict[str, Any]:
    state = copy.deepcopy(saved)
    batches, epochs = state["epoch_loop.batch_progress"], state["epoch_progress"]
    is_uncounted = batches["current"]["completed"] < batches["current"]["processed"]
    ends_epoch = is_uncounted and loaders_epoch > epochs["current"]["processed"]
    for span in ("total", "current"):
        batches[span]["completed"] = batches[span]["processed"]
        epochs[span]["processed"] += ends_epoch
        epochs[span]["completed"] = epochs[span]["processed"]
    if ends_epoch:
        batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)
    return state
