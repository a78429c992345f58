"""The face that a BucketSampler shows to trainers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from torch.utils.data import DistributedSampler

if TYPE_CHECKING:
    from fastio.batching.sampler import BucketSampler


class RowSampler(DistributedSampler[int]):
    """This rank's rows in the coming epoch.

    Trainers take a DistributedSampler as the sign that data is sharded already, and call
    `set_epoch` only on it. The base's constructor is not run, as it would fix the rank too early.
    """

    def __init__(self, batch_sampler: "BucketSampler", *, row_count: int, drop_last: bool) -> None:
        self._batch_sampler = batch_sampler
        self.dataset = range(row_count)  # type: ignore[assignment]
        self.shuffle = batch_sampler.shuffle
        self.drop_last = drop_last

    def __getattr__(self, name: str) -> int:
        if name in ("epoch", "seed", "rank", "num_replicas"):
            return int(getattr(self._batch_sampler, name.replace("num_replicas", "world_size")))
        if name == "num_samples":
            return len(self)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def set_epoch(self, epoch: int) -> None:
        self._batch_sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[int]:
        for batch in self._batch_sampler.upcoming_plan():
            yield from batch

    def __len__(self) -> int:
        return self._batch_sampler.upcoming_plan().row_count
