"""Integer samples to floats between -1 and 1, and back."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastio.errors import SettingError

_FULL_SCALE = {torch.uint8: 2**7, torch.int16: 2**15, torch.int32: 2**31}


def to_floats(samples: Tensor) -> NDArray[np.floating[Any]]:
    """Without loss. Floats on the CPU are not copied."""
    if samples.dim() != 2:
        raise SettingError(f"audio has the shape [channels, frames], got {list(samples.shape)}")
    if samples.is_floating_point():
        return samples.to(torch.promote_types(samples.dtype, torch.float32)).numpy(force=True)
    if samples.dtype not in _FULL_SCALE:
        raise SettingError(f"samples are floats, int32, int16 or uint8, got {samples.dtype}")
    scaled = np.asarray(samples.numpy(force=True), np.float64) / _FULL_SCALE[samples.dtype]
    return scaled - 1 if samples.dtype == torch.uint8 else scaled


def from_floats(samples: NDArray[np.floating[Any]], dtype: torch.dtype) -> Tensor:
    if dtype.is_floating_point:
        return torch.from_numpy(samples).to(dtype)
    scale = _FULL_SCALE[dtype]
    levels = np.clip(np.rint(samples * scale), -scale, scale - 1)
    return torch.from_numpy(levels + scale if dtype == torch.uint8 else levels).to(dtype)
