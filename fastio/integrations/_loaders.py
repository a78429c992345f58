"""What the trainers' wrappers ask of a loader."""

from typing import Any

from fastio.batching import BucketSampler
from fastio.errors import SettingError


def sampler_of(loader: Any) -> BucketSampler | None:
    """The BucketSampler of a Loader, of a stock DataLoader, or of a monitor around one."""
    sampler = getattr(loader, "batch_sampler", None)
    return sampler if isinstance(sampler, BucketSampler) else None


def is_planned(loader: Any) -> bool:
    """Whether it is a Loader that plans its batches, or a monitor around one."""
    return sampler_of(loader) is not None and hasattr(loader, "after_steps")


def shard_as(loader: Any, rank: int, replicas: int, *, processes: int) -> None:
    """Shards by the trainer's data-parallel rank, where several processes hold one replica."""
    if replicas == processes or (sampler := sampler_of(loader)) is None:
        return
    given_rank, given_size = sampler.cursor.given_ranks
    if given_rank is None and given_size in (None, replicas):
        sampler.cursor.given_ranks = (rank, replicas)
    elif given_size in (None, processes):
        raise SettingError(
            f"these {processes} processes hold {replicas} replica(s) of the model, and those of "
            "one replica need the same batches; remove rank and world_size, and fastio takes the "
            "data-parallel ones"
        )
