"""Keeps Lightning and Fabric from losing a planned loader's rows. `_patches` installs these."""

import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from fastio.diagnose.recording.monitoring import monitored_like, unmonitored
from fastio.errors import SettingError
from fastio.integrations._loaders import is_planned, sampler_of, shard_as
from fastio.integrations._versions import require_hooks


def prepare_dataloader(
    original: Callable[..., Any], connector: Any, dataloader: Any, *args: Any, **kwargs: Any
) -> Any:
    with _keeping_samplers([dataloader], connector.trainer.strategy):
        prepared = original(connector, unmonitored(dataloader), *args, **kwargs)
    return monitored_like(dataloader, prepared)


def setup_dataloaders(
    original: Callable[..., Any], fabric: Any, *loaders: Any, **options: Any
) -> Any:
    if any(sampler_of(each) is not None for each in loaders):
        _leave_epochs_alone(original.__module__.rpartition(".")[0])
    with _keeping_samplers(loaders, fabric.strategy):
        prepared = original(fabric, *map(unmonitored, loaders), **options)
    if len(loaders) == 1:
        return monitored_like(loaders[0], prepared)
    return list(map(monitored_like, loaders, prepared))


@contextmanager
def _keeping_samplers(loaders: Sequence[Any], strategy: Any) -> Iterator[None]:
    """Shards each BucketSampler as the strategy would, and has it survive a loader's rebuild.

    Lightning makes a batch sampler anew from the arguments that it finds under these names, with
    `explicit_cls` as the class. It warns if it cannot turn `drop_last` off to predict.
    """
    saved = []
    for loader in loaders:
        if (sampler := sampler_of(loader)) is None:
            continue
        if share := getattr(strategy, "distributed_sampler_kwargs", None):
            shard_as(loader, share["rank"], share["num_replicas"], processes=strategy.world_size)
        try:
            sampler.cursor.require_same_length()
        except SettingError as error:
            raise SettingError(
                f"{error}. In configure_optimizers, use self.trainer.estimated_stepping_batches"
            ) from None
        replaceable = ["sampler"] if sampler.settings.drop_last else ["sampler", "drop_last"]
        arguments = {
            "__pl_saved_args": (),
            "__pl_saved_arg_names": (),
            "__pl_saved_kwargs": {"explicit_cls": lambda kept=sampler, **replaced: kept},
            "__pl_saved_default_kwargs": dict.fromkeys(replaceable),
        }
        saved.append((sampler, arguments))
    for sampler, arguments in saved:
        vars(sampler).update(arguments)
    try:
        yield
    finally:
        for sampler, arguments in saved:
            for name in arguments:
                vars(sampler).pop(name, None)


@cache
def _leave_epochs_alone(package: str) -> None:
    """Fabric counts passes from 0 in every run, which would undo a loaded state."""
    wrappers: Any = importlib.import_module(f"{package}.wrappers")
    require_hooks("lightning", wrappers, "_set_sampler_epoch")
    set_epoch = wrappers._set_sampler_epoch

    def set_epoch_of_others(dataloader: Any, epoch: int) -> None:
        if sampler_of(dataloader) is None:
            set_epoch(dataloader, epoch)

    wrappers._set_sampler_epoch = set_epoch_of_others


def init_deepspeed(original: Callable[..., None], strategy: Any) -> None:
    """Lightning has copied the sampler's `batch_size`, which is None if the sizes vary."""
    if strategy.config.get("train_micro_batch_size_per_gpu", 1) is None:
        # Lightning's own default. DeepSpeed uses the number only to log its throughput.
        strategy.config["train_micro_batch_size_per_gpu"] = 1
    original(strategy)


def load_loader_states(original: Callable[..., None], loop: Any) -> None:
    """Makes the fit loop's counts of epochs and steps agree with the loader's position."""
    require_hooks("lightning", loop, "_combined_loader", "_combined_loader_states_to_load")
    loaders = loop._combined_loader.flattened if loop._combined_loader is not None else []
    states = [each for each in loop._combined_loader_states_to_load if "fingerprint" in each]
    if not states or not any(map(is_planned, loaders)):
        return original(loop)
    require_hooks("lightning", loop, "_restarting")
    _count_saved_step(loop, states[0]["epoch"])
    # After a whole epoch Lightning would load no state, and so no seed.
    was_restarting, loop._restarting = loop._restarting, True
    try:
        original(loop)
    finally:
        loop._restarting = was_restarting
    _recount_steps(loop, states[0]["progress"])


def _count_saved_step(loop: Any, loaders_epoch: int) -> None:
    """Lightning saves a step's checkpoint before it counts that step.

    In 2.4, which NeMo pins, a resumed epoch would ask for one batch too many.
    """
    batches, epochs = loop.epoch_loop.batch_progress, loop.epoch_progress
    is_uncounted = batches.current.completed < batches.current.processed
    # limit_train_batches ends an epoch that the loader has not finished.
    is_last = batches.is_last_batch or loaders_epoch > epochs.current.processed
    ends_epoch = is_uncounted and is_last
    for span in ("total", "current"):
        steps, passes = getattr(batches, span), getattr(epochs, span)
        steps.completed = steps.processed
        passes.processed += ends_epoch
        passes.completed = passes.processed
    if ends_epoch:
        batches.reset_on_run()
    loop.restarting = True  # It decides anew from the counts.
    loop._restarting = True


def _recount_steps(loop: Any, progress: Sequence[Sequence[int]]) -> None:
    """Lightning ends an epoch by its own count of steps, which another world size makes false."""
    combined, batches = loop._combined_loader, loop.epoch_loop.batch_progress
    loader = next(filter(is_planned, combined.flattened))
    steps, sampler = len(loader), loader.batch_sampler
    limit = (min if combined._mode == "min_size" else max)(combined.limits)
    if not progress and batches.is_last_batch and limit < math.inf:
        done = limit
    elif not progress or progress[-1][0] == sampler.world_size:
        return
    elif len(combined.flattened) == 1 and (left := len(sampler.upcoming_plan())) <= steps:
        if limit < steps:  # limit_train_batches ends the epoch by a count anyway.
            return
        done = steps - left
    else:
        raise SettingError(
            f"the checkpoint is from within an epoch on {progress[-1][0]} rank(s), and Lightning "
            f"cannot count the rest of it on {sampler.world_size} with these loaders; resume on "
            f"{progress[-1][0]}, or from the end of an epoch"
        )
    shift = done - batches.current.processed
    for name in ("ready", "started", "processed", "completed"):
        setattr(batches.current, name, getattr(batches.current, name) + shift)
