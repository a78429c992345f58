"""Rows and padding of any batch, without waiting for a GPU."""

import sys
from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

_LENGTH_SUFFIXES = ("_lens", "_lengths", "_len", "_length")
_MASK_KEY = "attention_mask"
# A mask over waveforms has millions of entries, so only some of its columns are counted.
_MAX_MASK_COLUMNS = 1024


class HostCopy:
    """Values that may still be on their way from a GPU."""

    def __init__(self, values: Any) -> None:
        self._values, self._arrival = values, None
        if getattr(values, "is_cuda", False):
            self._values = values.to("cpu", non_blocking=True)
            self._arrival = sys.modules["torch.cuda"].current_stream(values.device).record_event()

    def read(self) -> Any:
        """Steps are written once the GPU has finished them, so this seldom has to wait."""
        if self._arrival is not None:
            self._arrival.synchronize()
        return self._values


class WithLengths(NamedTuple):
    lengths: HostCopy
    extents: tuple[int, ...]
    """The padded tensor's shape after the rows. One of these axes is time."""
    is_guess: bool = False
    """Only their place in a tuple suggests that these are lengths; they may be class labels."""

    def sizes(self) -> tuple[int, int] | None:
        """Positions that hold data, and all positions."""
        lengths = self.lengths.read().tolist()
        if not lengths or type(lengths[0]) is not int:
            return None
        longest = max(lengths)
        width = min([extent for extent in self.extents if extent >= longest], default=0)
        if not width or (self.is_guess and (width != longest or min(lengths) < 1)):
            return None
        return sum(lengths), width * len(lengths)


class WithMask(NamedTuple):
    ones: HostCopy
    """Entries that are set, among those `counted`."""
    counted: int
    positions: int

    def sizes(self) -> tuple[int, int]:
        return int(self.ones.read()) * self.positions // self.counted, self.positions


Padded = WithLengths | WithMask


def count_rows(batch: Any, depth: int = 3) -> int | None:
    if (shape := getattr(batch, "shape", None)) is not None:
        return int(shape[0]) if isinstance(shape, tuple) and shape else None
    if isinstance(batch, Mapping) and (bounds := batch.get("cu_seq_lens_q")) is not None:
        return len(batch["ids"]) if "ids" in batch else len(bounds) - 1  # A pack is one tensor row.
    members = list(batch.values()) if isinstance(batch, Mapping) else batch
    if not isinstance(members, list | tuple) or not members or not depth:
        return None
    if isinstance(members[0], str | int | float) and members is batch:
        return len(batch)
    for member in members:
        if rows := count_rows(member, depth - 1):
            return rows
    return None


def find_padded(batch: Any) -> Padded | None:
    """The batch's largest tensor that comes with lengths, or else its attention mask."""
    if isinstance(batch, Mapping):
        pairs: list[tuple[Any, Any]] = [
            (batch.get(key.rpartition("_")[0]), batch[key])
            for key in batch
            if isinstance(key, str) and key.endswith(_LENGTH_SUFFIXES)
        ]
        if pairs := [pair for pair in pairs if _match(*pair)]:
            values, lengths = max(pairs, key=lambda pair: prod(pair[0].shape))
            return WithLengths(HostCopy(lengths), tuple(values.shape)[1:])
        mask: Any = batch.get(_MASK_KEY)
        if getattr(mask, "ndim", 0) == 2 and _is_within_reach(mask) and all(mask.shape):
            return _count_mask(mask)
    elif isinstance(batch, list | tuple) and len(batch) > 1 and _match(batch[0], batch[1]):
        return WithLengths(HostCopy(batch[1]), tuple(batch[0].shape)[1:], is_guess=True)
    return None


def first_id(batch: Any) -> str | None:
    ids = batch.get("ids") if isinstance(batch, Mapping) else None
    return ids[0] if isinstance(ids, list) and ids and isinstance(ids[0], str) else None


def _match(values: Any, lengths: Any) -> bool:
    return (
        getattr(values, "ndim", 0) in (2, 3)
        and getattr(lengths, "ndim", 0) == 1
        and values.shape[0] == lengths.shape[0]
        and _is_within_reach(lengths)
        and not getattr(values, "is_nested", False)
    )


def _is_within_reach(values: Any) -> bool:
    """Reading from any other device would wait for it."""
    if isinstance(values, np.ndarray):
        return True
    return getattr(values, "is_cpu", False) or getattr(values, "is_cuda", False)


def _count_mask(mask: Any) -> WithMask:
    rows, width = mask.shape
    stride = -(-width // _MAX_MASK_COLUMNS)
    if stride > 1:
        mask = mask[:, stride // 2 :: stride]
    ones = np.count_nonzero(mask) if isinstance(mask, np.ndarray) else mask.count_nonzero()
    return WithMask(HostCopy(ones), rows * mask.shape[1], rows * width)
