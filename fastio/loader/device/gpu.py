"""Every CUDA call that loading makes.

Tests put a simulated device in the place of `gpu_for`.
"""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor


class Event(Protocol):
    def query(self) -> bool: ...
    def synchronize(self) -> None: ...


@dataclass(frozen=True)
class Gpu:
    device: torch.device

    def made_current(self) -> AbstractContextManager[Any]:
        """Each thread has its own current GPU, and a new thread starts on GPU 0."""
        return torch.cuda.device(self.device)

    def allocate_pinned(self, size_bytes: int) -> Tensor:
        """From torch's pool, which alone knows of the copies that a program starts itself."""
        return torch.empty(size_bytes, dtype=torch.uint8, device="cpu", pin_memory=True)

    def pin(self, value: Any) -> Any:
        """The value itself, if it is pinned already."""
        return value.pin_memory()

    def free_unused_pinned(self) -> None:
        # torch.accelerator.empty_host_cache is too new, and older releases have neither.
        if empty_cache := getattr(torch._C, "_host_emptyCache", None):
            empty_cache()

    @contextmanager
    def on_copy_stream(self) -> Iterator[None]:
        with torch.cuda.stream(copy_stream(self.device)):
            yield

    def start_copy(self, pinned: Tensor) -> Tensor:
        return pinned.to(self.device, non_blocking=True)

    def record_event(self) -> Event:
        event: Event = torch.cuda.current_stream(self.device).record_event()
        return event

    def wait_in_stream(self, event: Any) -> None:
        """The current stream waits. The host does not."""
        torch.cuda.current_stream(self.device).wait_event(event)

    def wait_for_workers(self) -> None:
        """The current stream waits for the default one, which is where workers' own work goes."""
        current, default = (
            torch.cuda.current_stream(self.device),
            torch.cuda.default_stream(self.device),
        )
        if current != default:
            current.wait_stream(default)

    def mark_used(self, tensor: Tensor) -> None:
        """Keeps memory that belongs to the copy stream until the current one is done with it."""
        if is_torch_allocated(tensor):
            tensor.record_stream(torch.cuda.current_stream(self.device))


def gpu_for(device: torch.device | None, *, pins: bool) -> Gpu | None:
    """The GPU that a Loader's threads use: its `device`, or else the caller's current one."""
    is_asked_for = device is not None and device.type == "cuda"
    if is_asked_for and device is not None and device.index is not None:
        return Gpu(device)
    if is_asked_for or torch.cuda.is_initialized() or (pins and torch.cuda.is_available()):
        return Gpu(torch.device("cuda", torch.cuda.current_device()))
    return None


def made_current(gpu: Gpu | None) -> AbstractContextManager[Any]:
    return gpu.made_current() if gpu else nullcontext()


def is_torch_allocated(tensor: Tensor) -> bool:
    """False for DALI's memory, on which `record_stream` asserts under cudaMallocAsync.

    DALI needs no such mark, since it waits for the device before it frees a batch.
    """
    return tensor.layout == torch.strided and tensor.untyped_storage().resizable()


@functools.cache
def copy_stream(device: torch.device) -> Any:
    """One for all loaders, since torch keeps freed memory apart for each stream."""
    return torch.cuda.Stream(device)
