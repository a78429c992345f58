"""What a planned Loader does in place of the wrapper that `accelerator.prepare` would make.

That wrapper would shard the batches a second time, and lose the Loader's threads and state. So the
Loader is returned as it is. It then owes Accelerate device placement and the end-of-loader signal,
and must make gathers work on batches of unequal sizes. `_patches` installs the wrappers.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from fastio.batching import BucketSampler, EpochPlan
from fastio.diagnose.recording.monitoring import monitored_like, unmonitored
from fastio.errors import FastioWarning, SettingError
from fastio.integrations._loaders import is_planned, shard_as
from fastio.integrations._versions import require_hooks


def prepare(original: Callable[..., Any], accelerator: Any, *objects: Any, **options: Any) -> Any:
    """The original prepares only instances of DataLoader, and a monitor is none."""
    prepared = original(accelerator, *map(unmonitored, objects), **options)
    if len(objects) == 1:
        return monitored_like(objects[0], prepared)
    return tuple(map(monitored_like, objects, prepared))


def prepare_data_loader(
    original: Callable[..., Any],
    accelerator: Any,
    data_loader: Any,
    device_placement: bool | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if not is_planned(data_loader):
        sampler = getattr(data_loader, "batch_sampler", None)
        _refuse_second_sharding(sampler, accelerator.num_processes)
        loader = original(accelerator, unmonitored(data_loader), device_placement, *args, **kwargs)
        return monitored_like(data_loader, loader)

    require_hooks("accelerate", accelerator, "_dataloaders", "_schedulers")
    for name in ("split_batches", "dispatch_batches"):
        if getattr(accelerator, name) and accelerator.num_processes > 1:
            raise SettingError(f"a Loader that plans its batches shards them itself; unset {name}")
    shard_by_replica(accelerator, data_loader)
    measured_sizes = data_loader.batch_sampler.cursor.measured_world_sizes
    was_measured = max(measured_sizes, default=1) > 1 and data_loader.observer is None
    data_loader.observer = AccelerateLink(accelerator, was_measured=was_measured)
    data_loader.use_stateful_dataloader = accelerator.use_stateful_dataloader
    places = accelerator.device_placement if device_placement is None else device_placement
    if places and data_loader.device is None:
        data_loader.device = accelerator.device
    if data_loader not in accelerator._dataloaders:
        accelerator._dataloaders.append(data_loader)  # For `save_state`.
    allow_unequal_gathers(accelerator)
    return data_loader


def skip_first_batches(
    original: Callable[..., Any], dataloader: Any, num_batches: int = 0, **kwargs: Any
) -> Any:
    """The original makes a stock DataLoader, whose epoch its callers may fail to set."""
    if is_planned(dataloader):
        return dataloader.after_steps(num_batches)
    return monitored_like(dataloader, original(unmonitored(dataloader), num_batches, **kwargs))


def gather_for_metrics(
    original: Callable[..., Any], accelerator: Any, input_data: Any, use_gather_object: bool = False
) -> Any:
    """Leaves out a batch that only keeps its rank in step."""
    from accelerate.utils import recursively_apply

    link = accelerator.gradient_state.active_dataloader
    if isinstance(link, AccelerateLink):
        try:
            # Every rank must gather in one way, whether or not it has anything to give.
            as_rows = recursively_apply(torch.atleast_1d, input_data, error_on_other_type=True)
        except TypeError:
            use_gather_object = True
        if not link.is_counted:
            input_data = [] if use_gather_object else emptied(as_rows)
        elif accelerator.num_processes > 1 and not use_gather_object:
            input_data = as_rows
    return original(accelerator, input_data, use_gather_object)


def emptied(tensors: Any) -> Any:
    """The same structure, without rows."""
    from accelerate.utils import recursively_apply

    return recursively_apply(lambda tensor: torch.atleast_1d(tensor)[:0], tensors)


def shard_batch_sampler(
    original: Callable[..., None], shard: Any, *args: Any, **kwargs: Any
) -> None:
    original(shard, *args, **kwargs)
    _refuse_second_sharding(shard.batch_sampler, shard.num_processes)


@contextmanager
def as_running_loader(accelerator: Any, loader: Any) -> Iterator[None]:
    """Makes Accelerate read `end_of_dataloader` and `remainder` from `loader`."""
    state = accelerator.gradient_state
    require_hooks("accelerate", state, "_add_dataloader", "_remove_dataloader")
    state._add_dataloader(loader)
    try:
        yield
    finally:
        if state.initialized:  # A Trainer may have reset it since.
            state._remove_dataloader(loader)


class AccelerateLink:
    """Follows a Loader's passes, and stands for it in Accelerate's list of running loaders."""

    def __init__(self, accelerator: Any, *, was_measured: bool) -> None:
        """`was_measured` says that the program has read this rank's `len(loader)` already."""
        self.end_of_dataloader = False
        self.is_substitute = False
        self.remainder = 0  # `gather_for_metrics` above leaves Accelerate nothing to cut off.
        self._ends_with_repeat = False
        self._accelerator = accelerator
        self._was_measured = was_measured

    @property
    def is_counted(self) -> bool:
        """Whether the current batch's rows are delivered here, and not only in another batch."""
        return not (self.is_substitute or (self.end_of_dataloader and self._ends_with_repeat))

    @contextmanager
    def running(self, plan: EpochPlan, world_size: int) -> Iterator[None]:
        self.end_of_dataloader = self.is_substitute = False
        # Repeats are one-row batches of the highest ranks.
        rank = self._accelerator.process_index // processes_per_replica(self._accelerator)
        self._ends_with_repeat = plan.repeated_rows > 0 and rank >= world_size - plan.repeated_rows
        schedulers = self._schedulers_to_slow()
        for scheduler in schedulers:
            scheduler.split_batches = True  # One step for each update.
        try:
            with as_running_loader(self._accelerator, self):
                yield
        finally:
            for scheduler in schedulers:
                scheduler.split_batches = False

    def _schedulers_to_slow(self) -> list[Any]:
        """Those that would take a step for each process, as if sized from an unsharded length."""
        schedulers = [
            scheduler
            for scheduler in self._accelerator._schedulers
            if self._was_measured and scheduler.step_with_optimizer and not scheduler.split_batches
        ]
        if schedulers:
            warnings.warn(
                "len(loader) was read before accelerator.prepare and is already this rank's share, "
                "so prepared schedulers take one step for each update, not one for each process. "
                "If yours is sized in updates x processes, read the length only after prepare.",
                FastioWarning,
                stacklevel=1,
            )
        return schedulers


def allow_unequal_gathers(accelerator: Any) -> None:
    """Lets this accelerator gather tensors whose number of rows differs between ranks."""
    if "gather" not in vars(accelerator):
        accelerator.gather = partial(_gather, accelerator.gather)


def processes_per_replica(accelerator: Any) -> int:
    """How many neighbouring processes need the same batches: tensor and context parallelism."""
    if deepspeed := getattr(accelerator.state, "deepspeed_plugin", None):
        return int(deepspeed.deepspeed_config.get("tensor_parallel", {}).get("autotp_size") or 1)
    # Accelerate 1.3 has neither kind.
    if (mesh := getattr(accelerator, "_prepare_device_mesh", lambda: None)()) is None:
        return 1
    return math.prod(mesh[name].size() for name in ("tp", "cp") if name in mesh.mesh_dim_names)


def shard_by_replica(accelerator: Any, loader: Any) -> None:
    size, processes = processes_per_replica(accelerator), accelerator.num_processes
    shard_as(loader, accelerator.process_index // size, processes // size, processes=processes)


def _refuse_second_sharding(batch_sampler: Any, processes: int) -> None:
    if isinstance(batch_sampler, BucketSampler) and processes > 1 and batch_sampler.world_size > 1:
        raise SettingError(
            "Accelerate is sharding a BucketSampler that shards itself, which would lose rows; "
            "give accelerator.prepare a fastio.Loader, or give the sampler world_size=1"
        )


def _gather(gather: Any, tensor: Any) -> Any:
    from accelerate.utils import recursively_apply

    return recursively_apply(partial(_gather_rows, gather), tensor, error_on_other_type=True)


def _gather_rows(gather: Any, rows: torch.Tensor) -> Any:
    if rows.ndim == 0:
        return gather(rows)
    shapes = gather(torch.tensor([rows.shape], device=rows.device)).tolist()
    if any(shape[1:] != shapes[0][1:] for shape in shapes):
        raise SettingError(
            f"cannot gather tensors of the shapes {shapes}; use accelerator.pad_across_processes"
        )
    counts = [shape[0] for shape in shapes]
    most = max(counts)
    if min(counts) == most:
        return gather(rows)
    padded = torch.cat([rows, rows.new_zeros(most - len(rows), *rows.shape[1:])])
    shares = gather(padded).split(most)
    return torch.cat([share[:count] for share, count in zip(shares, counts, strict=True)])
