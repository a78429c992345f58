"""What a planned Loader does in place of the wrapper that `accelerator.prepare` would make.

That wrapper would shard the batches a second time, and lose the Loader's threads and state.
Accelerate leaves a loader alone if its `_is_accelerate_prepared` is true; the Loader then owes it
device placement and the end-of-loader signal, and must make gathers work on batches of unequal
sizes. tests/distributed checks all this against the installed release.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from fastio.batching import BucketSampler, EpochPlan
from fastio.errors import FastioWarning, SettingError


class AccelerateLink:
    """Stands in Accelerate's list of running loaders, which reads its two public attributes."""

    def __init__(self, accelerator: Any, planner: BucketSampler, *, was_measured: bool) -> None:
        """`was_measured` says that the program has read this rank's `len(loader)` already."""
        _refuse_other_sharding(accelerator, planner)
        self.end_of_dataloader = False
        self.remainder = -1
        self._accelerator = accelerator
        self._was_measured = was_measured
        allow_unequal_gathers(accelerator)
        if "skip_first_batches" not in vars(accelerator):
            accelerator.skip_first_batches = partial(_skip, accelerator.skip_first_batches)

    @contextmanager
    def running(self, plan: EpochPlan, world_size: int) -> Iterator[None]:
        self.end_of_dataloader = False
        # Repeats are one-row batches of the highest ranks, so they end what is gathered last.
        self.remainder = world_size - plan.repeated_rows if plan.repeated_rows else 0
        schedulers = self._schedulers_to_slow()
        for scheduler in schedulers:
            scheduler.split_batches = True  # One step for each update.
        gradient_state = self._accelerator.gradient_state
        gradient_state._add_dataloader(self)
        try:
            yield
        finally:
            if gradient_state.initialized:  # A Trainer may have reset it since.
                gradient_state._remove_dataloader(self)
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


def _refuse_other_sharding(accelerator: Any, planner: BucketSampler) -> None:
    for name in ("split_batches", "dispatch_batches"):
        if getattr(accelerator, name) and accelerator.num_processes > 1:
            raise SettingError(f"a Loader that plans its batches shards them itself; unset {name}")
    layout = getattr(accelerator, "parallelism_config", None)
    if layout and layout.non_data_parallel_size > 1 and planner.world_size == layout.total_size:
        raise SettingError(
            "some of these processes share their batches, so pass the data-parallel rank and "
            "world_size to the Loader"
        )


def _skip(skip_first_batches: Any, dataloader: Any, num_batches: int = 0) -> Any:
    if getattr(dataloader, "_accelerate", None):
        return dataloader._after_steps(num_batches)
    return skip_first_batches(dataloader, num_batches)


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
