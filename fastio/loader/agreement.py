"""Makes the ranks of a job take the same seed, and checks that they share each epoch.

All of it goes through the process group's store. A collective would hang, or pair up with one of
the program's own, whenever a single rank used a Loader alone.
"""

import hashlib
import os
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed

from fastio.batching.cursor import Cursor, Pass
from fastio.batching.ranks import has_left_process_group, has_process_group, resolve_ranks
from fastio.errors import FastioWarning, SettingError

_SEED_WAIT_SECONDS = 60.0
_PEER_WAIT_SECONDS = 30.0
_MAX_POLL_SECONDS = 0.02

# Counted by the loader's name. Ranks that run the same program keep the same counts.
_seeds_used: Counter[str] = Counter()
_passes_ended: Counter[str] = Counter()


@dataclass
class SharedSeed:
    """`seed=None`: rank 0 draws the seed from torch's generator, as DataLoader's sampler would.

    It is called when the first plan is needed, by which time a process group may exist.
    """

    generator: torch.Generator | None
    rank: int | None
    world_size: int | None
    loader_name: str
    """The same on all ranks, and tells this loader from most others."""
    _drawn: int | None = field(default=None, init=False)
    _number: int | None = field(default=None, init=False)

    def __call__(self) -> int:
        rank, world_size = resolve_ranks(self.rank, self.world_size)
        if world_size == 1:
            return self._own_seed()
        if (store := _store_of(rank, world_size)) is None:
            return 0  # Nothing can tell the other ranks, and they must agree.
        own_seed, self._number = self._own_seed(), _seeds_used[self.loader_name]
        key = f"seed/{self.loader_name}/{self._number}"
        if rank and not _wait_until(lambda: store.check([key]), _SEED_WAIT_SECONDS):
            warnings.warn(
                f"rank 0 has not used this Loader within {_SEED_WAIT_SECONDS:g} s, so all ranks "
                f"take the seed of the first to ask; pass seed= to fix it in advance",
                FastioWarning,
                stacklevel=1,
            )
        return int(store.compare_set(key, "", str(own_seed)))  # The first value stays.

    def mark_used(self) -> None:
        """Gives the next such Loader a new seed. A Loader that was only looked at must not."""
        if self._number is not None:
            _seeds_used[self.loader_name] = max(_seeds_used[self.loader_name], self._number + 1)

    def _own_seed(self) -> int:
        if self._drawn is None:
            generator = self.generator or torch.default_generator
            seed = torch.empty((), dtype=torch.int64, device=generator.device)
            self._drawn = int(seed.random_(generator=generator))
        return self._drawn


class PassCheck:
    """Raises before a pass ends if the other ranks are not taking the rest of its rows.

    A pass that is left early is not checked, so one rank may look at as many batches as it likes.
    Each rank reports one step before it waits, since its pass may be a step longer than another's.
    """

    def __init__(self, cursor: Cursor, this_pass: Pass) -> None:
        self._rank, self._world_size = cursor.ranks()
        if self._world_size > 1 and cursor.given_ranks == (None, None) and has_left_process_group():
            raise SettingError(
                f"the process group has been destroyed, but the launcher's variables still give "
                f"this process only 1/{self._world_size} of the rows. For all of them, pass "
                "world_size=1; for that share, pass rank and world_size"
            )
        self._store = _store_of(self._rank, self._world_size)
        self._pass, self._process = this_pass, os.getpid()
        self._key: str | None = None
        if self._store is None:
            return
        start = this_pass.start
        self._name = _digest(cursor.planner.fingerprint)
        self._place = f"after {sum(steps for _, steps in start.progress)} steps"
        if cursor.planner.settings.shuffle:  # Otherwise all epochs have the same batches.
            self._place = f"epoch {start.epoch} of seed {cursor.seed}, {self._place}"
        self._store.add(f"running/{self._name}", 1)

    def before_next_batch(self) -> None:
        this_pass = self._pass
        if self._store is None or (this_pass.is_peek and this_pass.batch_count):
            return
        left = this_pass.batch_count - this_pass.delivered
        if left <= 2 and self._key is None:
            self._report()
        if left <= 1 and this_pass.batch_count:
            store, self._store = self._store, None
            # A rank 0 that hosts the store takes it along when it ends, having seen all reports.
            with suppress(RuntimeError):
                self._compare(store)

    def leave(self) -> None:
        is_live = not sys.is_finalizing() and self._process == os.getpid() and has_process_group()
        if self._store is not None and self._key is None and is_live:
            with suppress(RuntimeError):
                self._store.add(f"running/{self._name}", -1)
        self._store = None

    def _report(self) -> None:
        self._key = f"pass/{self._name}/{_passes_ended[self._name]}"
        _passes_ended[self._name] += 1
        self._store.add(f"{self._key}/{self._place}", 1)
        self._store.add(self._key, 1)
        self._store.add(f"running/{self._name}", -1)

    def _compare(self, store: Any) -> None:
        world_size, alike_key = self._world_size, f"{self._key}/{self._place}"
        # Rank 0 is often late for good reason, such as saving a checkpoint.
        seconds = store.timeout.total_seconds() / 2 if self._rank else _PEER_WAIT_SECONDS
        _wait_until(lambda: store.add(self._key, 0) >= world_size, seconds)
        # Read against the order of writing, so that a rank that reports meanwhile is not missed.
        running = store.add(f"running/{self._name}", 0)
        reported = store.add(self._key, 0)
        if store.add(alike_key, 0) < reported:
            raise SettingError(
                f"the ranks are not in the same epoch, so some rows came twice and others never. "
                f"Rank {self._rank} began this pass at {self._place}, but another rank did not. "
                "Give every rank the same seed, set_epoch and load_state_dict"
            )
        if running + reported < world_size:
            for key in (self._key, alike_key):
                store.add(key, -1)
            _passes_ended[self._name] -= 1
            raise SettingError(
                f"this Loader gives rank {self._rank} only its share of the rows, but after "
                f"{seconds:g} s just {running + reported} of the {world_size} ranks are iterating "
                "one with the same rows and settings. For all the rows on one rank, pass "
                "world_size=1. If the other ranks are only late, put a barrier before the loop"
            )


def _store_of(rank: int, world_size: int) -> Any:
    """The default process group's store, if that group is made of just these ranks."""
    if world_size == 1 or not has_process_group() or (rank, world_size) != resolve_ranks():
        return None
    store = torch.distributed.distributed_c10d._get_default_store()
    # torchrun's store outlives the processes that it restarts.
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return torch.distributed.PrefixStore(f"fastio/{restarts}", store)  # type: ignore[attr-defined]


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    start = time.monotonic()
    while not condition():
        if (waited := time.monotonic() - start) > seconds:
            return False
        time.sleep(min(waited / 10, _MAX_POLL_SECONDS))
    return True


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
