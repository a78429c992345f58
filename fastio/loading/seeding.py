"""`seed=None`: a seed that follows `torch.manual_seed` and is the same on every rank."""

from collections import Counter
from dataclasses import dataclass

import torch
import torch.distributed

from fastio.batching.ranks import resolve_ranks

_seeds_shared: Counter[str] = Counter()


@dataclass(frozen=True)
class SharedSeed:
    """Called when the first plan is needed, by which time a process group may exist."""

    generator: torch.Generator | None
    rank: int | None
    world_size: int | None
    loader_name: str
    """The same on all ranks, and tells this loader from most others."""

    def __call__(self) -> int:
        seed = (self.generator or torch.default_generator).initial_seed()
        rank, world_size = resolve_ranks(self.rank, self.world_size)
        if world_size == 1:
            return seed
        distributed = torch.distributed
        in_group = distributed.is_available() and distributed.is_initialized()
        if not in_group or (rank, world_size) != resolve_ranks():
            return 0  # Nothing can tell the other ranks, and they must agree.
        # Through the store, since a collective would hang if one rank peeked at a batch early.
        store = distributed.distributed_c10d._get_default_store()
        _seeds_shared[self.loader_name] += 1
        key = f"fastio/seed/{self.loader_name}/{_seeds_shared[self.loader_name]}"
        if rank == 0:
            store.set(key, str(seed))
        return int(store.get(key))
