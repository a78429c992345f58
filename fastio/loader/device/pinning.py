"""The pinned host memory of one Loader."""

from collections import deque
from typing import Any, NamedTuple

from torch import Tensor

from fastio.loader.device import devices
from fastio.loader.device.gpu import Event, Gpu


class _Copy(NamedTuple):
    sources: list[Tensor]
    size_bytes: int
    end: Event


class PinnedMemory:
    """Pins batches, and holds each until its copy to the GPU has ended.

    A block goes back to the allocator only when the last tensor that views it is gone, so a block
    that is held here cannot be reused. If the Loader is dropped during a copy, torch's allocator
    waits for that itself. Workers may call `pin`; the rest is for the caller's thread.
    """

    def __init__(self, gpu: Gpu, max_bytes: int) -> None:
        self.gpu = gpu
        self._max_bytes = max_bytes
        self._copies: deque[_Copy] = deque()

    def pin(self, batch: Any) -> tuple[Any, int]:
        """The batch with all its tensors pinned, and the bytes that they take."""
        tensors = []

        def pinned(value: Any) -> Any:
            if devices.is_dense_on_host(value):
                tensors.append(self.gpu.pin(value))
                return tensors[-1]
            return value if isinstance(value, Tensor) else self.gpu.pin(value)

        return devices.map_movable(batch, pinned, "pin_memory"), _block_bytes(tensors)

    def hold(self, sources: list[Tensor], end: Event) -> None:
        """Keeps the sources of a copy until `end`. Waits if too many bytes are being copied."""
        self._copies.append(_Copy(sources, _block_bytes(sources), end))
        while self.bytes_being_copied() > self._max_bytes and len(self._copies) > 1:
            self._copies[0].end.synchronize()

    def bytes_being_copied(self) -> int:
        copies = self._copies
        while copies and copies[0].end.query():  # They share a stream, so they end in order.
            copies.popleft()
        return sum(copy.size_bytes for copy in copies)

    def close(self) -> None:
        while self._copies:
            self._copies[0].end.synchronize()
            self._copies.popleft()
        self.gpu.free_unused_pinned()


def _block_bytes(tensors: list[Tensor]) -> int:
    """torch rounds each pinned block up to a power of two."""
    storages = (tensor.untyped_storage() for tensor in tensors)
    sizes = {storage.data_ptr(): storage.nbytes() for storage in storages}
    return sum(1 << (size - 1).bit_length() for size in sizes.values() if size)
