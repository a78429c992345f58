"""The arguments of one call of `cached` or `precompute(fn=)`, and a pass over missing rows."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from fastio._util.progress import progress_bar
from fastio.batching.ranks import resolve_ranks
from fastio.cache import layout
from fastio.cache.layout import Settings
from fastio.cache.stores import Stores
from fastio.errors import CacheError, SettingError
from fastio.precomputing.item_bytes import encode_item
from fastio.precomputing.item_parts import length_of
from fastio.precomputing.row_outputs import RowOutputs

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class CacheRequest:
    stores: Stores
    key: str
    outputs: RowOutputs | None
    time_axis: int | None
    dropped: list[str]
    batch_size: int
    num_workers: int

    @classmethod
    def checked(
        cls,
        folder: Path,
        key: Any,
        fn: Callable[[Any], Any] | None,
        *,
        reads: Iterable[str] | None,
        time_axis: int | None,
        drop: Iterable[str],
        batch_size: int,
        num_workers: int = 0,
    ) -> "CacheRequest":
        if not isinstance(key, str) or not key:
            raise SettingError(f"key must be a text that names the dataset and fn, got {key!r}")
        if fn is None and (time_axis is not None or reads is not None):
            raise SettingError("reads and time_axis are for fn, which was not given")
        if fn is not None and not callable(fn):
            raise SettingError(f"fn must be a function of a batch, got {fn!r}")
        if operator.index(batch_size) < 1:
            raise SettingError(f"batch_size must be 1 or more, got {batch_size!r}")
        outputs = None
        if fn is not None:
            outputs = RowOutputs(fn, time_axis, None if reads is None else _names(reads))
        return cls(Stores(folder), key, outputs, time_axis, _names(drop), batch_size, num_workers)

    @cached_property
    def has_outputs(self) -> bool:
        """Whether rows have a function's outputs: that given, or one that is stored by this key."""
        stored: Any = (
            {"kind": "outputs", "key": self.key},
            {"kind": "items", "key": self.key, "fn": True},
        )
        return self.outputs is not None or any(map(self.stores_like, stored))

    def require_function(self, missing: int) -> None:
        if missing and self.has_outputs and self.outputs is None:
            raise CacheError(
                f"{self.stores.folder} has a function's outputs under key={self.key!r}, but not "
                f"for {missing} of these rows. Pass fn to compute them, or change key to do without"
            )

    def stores_like(self, settings: Mapping[str, Any]) -> list[Settings]:
        """The folder's stores that have these settings, among others."""
        assert self.stores.folder
        found = map(layout.read_settings, sorted(self.stores.folder.glob(f"{settings['kind']}-*")))
        return [
            each for each in found if each and all(each.get(k) == settings[k] for k in settings)
        ]

    def batches(self, dataset: Any, missing: Rows) -> Iterator[tuple[list[int], list[Any]]]:
        """Rows and their items. Another rank may have stored them by the time that they come."""
        size = self.batch_size
        batches = [missing[at : at + size].tolist() for at in range(0, len(missing), size)]
        # Ranks start at different places, and each passes over what another has stored.
        rank, world_size = resolve_ranks()
        start = len(batches) * rank // world_size
        batches = batches[start:] + batches[:start]
        # With a generator of its own, a first run leaves torch's random state as a later one does.
        loader = DataLoader(
            dataset,
            batch_sampler=batches,
            collate_fn=list,
            num_workers=self.num_workers,
            generator=torch.Generator(),
        )
        with progress_bar("Caching", len(missing)) as advance:
            for rows, items in zip(batches, loader, strict=True):
                self.stores.refresh()
                yield rows, items
                self.stores.require_written()
                advance(len(rows))


def _names(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else sorted(given)


def add_item(stores: Stores, settings: Settings, key: NDArray[np.uint64], item: Any) -> None:
    stores[settings].add(key.tolist(), length_of(item) or 0, encode_item(item))


def read_payload(
    stores: Stores, settings: Settings, keys: NDArray[np.uint64], row: int, *, can_repair: bool
) -> bytearray | None:
    """None, with a warning, for a lost entry that the caller can compute again."""
    store = stores[settings]
    [payload], damage = store.read(keys, [row])
    if payload is None:  # Pruning may have moved it.
        store.refresh()
        [payload], _ = store.read(keys, [row])
    if payload is None and not can_repair:
        raise CacheError(
            f"row {row} is lost from {stores} ({'; '.join(damage)}). Run `fastio cache "
            f"prune {stores.folder}`, and cached() computes the missing rows again"
        )
    if payload is None:
        stores.warn_of_damage(damage)
    return payload
