"""Decides whether a call is native, and keeps the native objects that calls need."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd import forward_ad

Kernel = TypeVar("Kernel")

_VARIANTS_OF_A_SETTING = 4


def is_native(*tensors: Tensor) -> bool:
    """Whether they are plain float32 on the CPU, and nothing in torch is recording their use."""
    if (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch.is_autocast_enabled("cpu")
    ):
        return False
    for each in tensors:
        if type(each) is not Tensor or each.dtype is not torch.float32 or not each.is_cpu:
            return False
        if (each.requires_grad and torch.is_grad_enabled()) or not each.numel():
            return False
    return True


def array_of(tensor: Tensor) -> NDArray[np.float32]:
    """Of one that `is_native`, in C order."""
    return np.ascontiguousarray(tensor.numpy(force=True))


def kept_kernel(
    settings: Hashable, tables: Sequence[Tensor], build: Callable[[], Kernel]
) -> Kernel:
    """What `build` gave for these settings and these values of the tables.

    Values are compared, since torch's version counters miss writes through `.data`. A module thus
    holds nothing native, and one that is made anew for each clip finds its kernel here.
    """
    arrays: list[Any] = list(map(array_of, tables))
    variants = _variants(settings, *[array.shape for array in arrays])
    for contents, kernel in tuple(variants):
        if all(map(bytes.startswith, contents, arrays)):  # A memcmp, with no copy.
            return kernel  # type: ignore[no-any-return]
    kernel = build()
    variants.appendleft(([array.tobytes() for array in arrays], kernel))
    return kernel


@lru_cache(maxsize=32)
def _variants(*_key: Hashable) -> deque[tuple[list[bytes], Any]]:
    return deque(maxlen=_VARIANTS_OF_A_SETTING)
