"""A device that is as unforgiving as CUDA may be.

Copies wait in a stream until something lets them run, and read their source only then. Pinned
memory is overwritten and reused as soon as its last tensor is gone.
"""

import ctypes
import threading
import weakref
from collections import deque
from contextlib import contextmanager, nullcontext

import numpy as np
import torch


class SimulatedGpu:
    device = torch.device("cpu")

    def __init__(self):
        self.is_stalled = self.was_overrun = False
        self.blocks, self.unused = [], []
        self.live = {}  # Bytes by address.
        self.sources, self.marked = [], []  # Addresses.
        self.staged_dtypes = set()  # Of the tensors that were copied to be pinned.
        self.copies_done = self.copies_awaited = self.host_waits = 0
        self._stream = deque()
        self._thread = threading.local()
        self._lock = threading.RLock()

    @property
    def is_current(self):
        return getattr(self._thread, "depth", 0) > 0

    @contextmanager
    def made_current(self):
        self._thread.depth = getattr(self._thread, "depth", 0) + 1
        try:
            yield
        finally:
            self._thread.depth -= 1

    def allocate_pinned(self, size_bytes):
        assert self.is_current
        rounded = max(1 << (size_bytes - 1).bit_length(), 64)
        with self._lock:
            found = [at for at, block in enumerate(self.unused) if len(block) == rounded]
            if found:
                block = self.unused.pop(found[0])
            else:
                memory = np.full(rounded + 64, 0xFF, np.uint8)
                block = memory[-memory.ctypes.data % 64 :][:rounded]
                self.blocks.append(block)
            self.live[block.ctypes.data] = size_bytes
        lent = block[:size_bytes]
        weakref.finalize(lent, self._take_back, block)
        return torch.from_numpy(lent)

    def _take_back(self, block):
        self.was_overrun |= bool((block[self.live[block.ctypes.data] :] != 0xFF).any())
        block.fill(0xFF)
        with self._lock:
            del self.live[block.ctypes.data]
            self.unused.append(block)

    def pin(self, value):
        if value.untyped_storage().data_ptr() in self.live or not value.numel():
            return value
        self.staged_dtypes.add(value.dtype)
        return self.allocate_pinned(value.nbytes).view(value.dtype).view(value.shape).copy_(value)

    def free_unused_pinned(self):
        with self._lock:
            self.blocks = [block for block in self.blocks if block.ctypes.data in self.live]
            self.unused.clear()

    def on_copy_stream(self):
        return nullcontext()

    def start_copy(self, pinned):
        assert pinned.is_contiguous() and pinned.untyped_storage().data_ptr() in self.live
        copy = torch.zeros_like(pinned)
        self.sources.append(pinned.data_ptr())
        self._stream.append((copy, pinned.data_ptr()))
        if not self.is_stalled:
            self.run()
        return copy

    def run(self, until=None):
        while self._stream and (until is None or self.copies_done < until):
            copy, source = self._stream.popleft()
            ctypes.memmove(copy.data_ptr(), source, copy.nbytes)
            self.copies_done += 1

    def record_event(self):
        return SimulatedEvent(self, len(self.sources))

    def wait_in_stream(self, event):
        self.copies_awaited = event.copies

    def mark_used(self, tensor):
        self.marked.append(tensor.data_ptr())


class SimulatedEvent:
    def __init__(self, gpu, copies):
        self.gpu, self.copies = gpu, copies

    def query(self):
        return self.gpu.copies_done >= self.copies

    def synchronize(self):
        self.gpu.host_waits += not self.query()
        self.gpu.run(self.copies)
