"""Makes the ranks of a job take the same seed, and checks that they share each epoch.

All of it goes through the process group's store. A collective would hang, or pair up with one of
the program's own, whenever a single rank used a Loader alone.
"""

import hashlib
import logging
import os
import sys
import time
import warnings
from collections import Counter, defaultdict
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
_PATIENCE_SECONDS = 30.0
_MAX_POLL_SECONDS = 0.02
_ALL_ROWS = "For all the rows on one rank, pass world_size=1"

_logger = logging.getLogger("fastio")

# Counted by the loader's name. Ranks that run the same program keep the same counts.
_seeds_used: Counter[str] = Counter()
_passes_ended: Counter[str] = Counter()
_begun: defaultdict[str, set[str]] = defaultdict(set)  # Seeds and starting points.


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
    """Raises if the other ranks are shown not to be taking the rest of a pass's rows.

    In its first steps, and ever more rarely, it compares with the next rank and waits for nothing.
    So a run that is stopped early is checked too, and one rank may look at batches by itself.
    Before its last batch it waits for all ranks. Each reports one step before it waits, since its
    pass may be a step longer than another's.
    """

    def __init__(self, cursor: Cursor, this_pass: Pass) -> None:
        self._rank, self._world_size = cursor.ranks()
        if cursor.given_ranks == (None, None) and has_left_process_group():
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
        start, self._name = this_pass.start, _digest(cursor.planner.fingerprint)
        self._place = f"after {sum(steps for _, steps in start.progress)} steps"
        self._choices = {"start": self._place}
        if cursor.planner.settings.shuffle:  # Otherwise all epochs have the same batches.
            self._place = f"epoch {start.epoch} of seed {cursor.seed}, {self._place}"
            self._choices = {"seed": f"seed {cursor.seed}", "start": self._place}
        for choice in self._choices.values():
            _begun[self._name].add(choice)
            self._store.set(f"begun/{self._name}/{self._rank}/{choice}", "1")
        self._store.add(f"running/{self._name}", 1)
        self._store.set(f"waiting/{self._rank}", "")

    def before_next_batch(self) -> None:
        this_pass = self._pass
        if self._store is None or (this_pass.is_peek and this_pass.batch_count):
            return
        done, left = this_pass.delivered, this_pass.batch_count - this_pass.delivered
        if left <= 2 and self._key is None:
            self._report()
        # A rank 0 that hosts the store takes it along when it ends, having seen all reports.
        with suppress(RuntimeError):
            if left <= 1 and this_pass.batch_count:
                store, self._store = self._store, None
                self._compare_with_all(store)
            elif done == 1:
                for kind, choice in self._choices.items():
                    self._store.set(f"latest/{self._name}/{self._rank}/{kind}", choice)
            elif done.bit_count() == 1:
                self._compare_with_next()

    def leave(self) -> None:
        is_live = not sys.is_finalizing() and self._process == os.getpid() and has_process_group()
        if self._store is not None and self._key is None and is_live:
            with suppress(RuntimeError):
                self._store.add(f"running/{self._name}", -1)
                self._store.set(f"latest/{self._name}/{self._rank}/start", "")
        self._store = None

    def _compare_with_next(self) -> None:
        """A rank that is ahead has begun this pass; one behind is in a pass that this one began."""
        store, other = self._store, (self._rank + 1) % self._world_size
        for kind, own in self._choices.items():
            theirs = _read(store, f"latest/{self._name}/{other}/{kind}")
            is_new = theirs and theirs not in _begun[self._name]
            if is_new and not store.check([f"begun/{self._name}/{other}/{own}"]):
                if self._key is None:
                    self._report()  # The other ranks then meet the mismatch at their end.
                raise _mismatch(f"Rank {self._rank} is at {own}, and rank {other} at {theirs}")

    def _report(self) -> None:
        self._key = f"pass/{self._name}/{_passes_ended[self._name]}"
        _passes_ended[self._name] += 1
        self._store.add(f"{self._key}/{self._place}", 1)
        self._store.add(self._key, 1)
        self._store.add(f"running/{self._name}", -1)

    def _compare_with_all(self, store: Any) -> None:
        alike_key, size = f"{self._key}/{self._place}", self._world_size
        have_all_ended = _wait_until(lambda: store.add(self._key, 0) >= size, _PATIENCE_SECONDS)
        if not have_all_ended and (cause := self._await_absent_ranks(store)):
            for key in (self._key, alike_key):
                store.add(key, -1)
            _passes_ended[self._name] -= 1
            raise SettingError(f"{self._describe_share()}, but {cause}. {_ALL_ROWS}")
        # Read against the order of writing, so that a rank that reports meanwhile is not missed.
        reported = store.add(self._key, 0)
        if store.add(alike_key, 0) < reported:
            raise _mismatch(
                f"Rank {self._rank} began this pass at {self._place}, but another rank did not"
            )

    def _await_absent_ranks(self, store: Any) -> str | None:
        """Why they will not come, or None once all have begun. Being late proves nothing."""

        def have_all_begun() -> bool:
            running = store.add(f"running/{self._name}", 0)
            return bool(running + store.add(self._key, 0) >= self._world_size)

        if have_all_begun():
            return None
        share, own_key = self._describe_share(), f"waiting/{self._rank}"
        _logger.warning("%s, and is waiting for ranks that have not begun. %s", share, _ALL_ROWS)
        seconds = store.timeout.total_seconds()
        deadline, cause = time.monotonic() + seconds, None
        store.set(own_key, self._name)
        while not (cause or _wait_until(have_all_begun, min(_PATIENCE_SECONDS, 1))):
            theirs = _read(store, f"waiting/{(self._rank + 1) % self._world_size}")
            if theirs and theirs not in _begun:  # The key stays, to have that rank refused too.
                return "another rank is waiting in a Loader with other rows or settings"
            if time.monotonic() > deadline:
                cause = f"other ranks have not begun in the group's time-out of {seconds:g} s"
        store.set(own_key, "")
        return cause

    def _describe_share(self) -> str:
        return f"this Loader gives rank {self._rank} only 1/{self._world_size} of the rows"


def _mismatch(evidence: str) -> SettingError:
    return SettingError(
        "the ranks are not in the same epoch, so some rows come twice and others never. "
        f"{evidence}. Give every rank the same seed (without its rank added), set_epoch and "
        "load_state_dict"
    )


def _read(store: Any, key: str) -> str:
    return str(store.get(key).decode()) if store.check([key]) else ""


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
