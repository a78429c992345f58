"""A user's own function as a transform."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._core import FeatureStep, WaveformStep
from fastio.augment.base import FeatureTransform, WaveformTransform
from fastio.augment.draws import Draws
from fastio.errors import SettingError
from fastio.limits import Limits

Function = Callable[[Any, np.random.Generator], Any]


@dataclass(frozen=True)
class OnWaveform(WaveformTransform):
    """Calls `function(samples, random)` on each clip, or on its segment, from several threads.

    It gets a float32 tensor `[L]`, which it may overwrite, and a NumPy generator that is seeded
    for this row and epoch. It returns a tensor or array of the same shape.
    """

    function: Function

    def __post_init__(self) -> None:
        _check_callable(self.function)

    def step(self, draws: Draws, sample_rate: int, limits: Limits) -> WaveformStep:
        return WaveformStep.of_function(partial(_call, self.function, draws.key))


@dataclass(frozen=True)
class OnFeatures(FeatureTransform):
    """Like `OnWaveform`, for a row's unpadded features in the model's layout.

    Args:
        key: Which of the dataset's features to change, if it has several.
    """

    function: Function
    _: KW_ONLY
    key: str | None = None

    def __post_init__(self) -> None:
        _check_callable(self.function)

    def step(self, draws: Draws) -> FeatureStep:
        return FeatureStep.of_function(partial(_call, self.function, draws.key))


def _check_callable(function: Any) -> None:
    if not callable(function):
        raise SettingError(f"expected a function of (values, random), got {function!r}")


def _call(function: Function, seed: int, values: NDArray[np.float32]) -> NDArray[np.float32]:
    import torch

    result = function(torch.from_numpy(values), np.random.default_rng(seed))
    if isinstance(result, torch.Tensor):
        result = result.detach().float().numpy()
    name = getattr(function, "__qualname__", repr(function))
    if not isinstance(result, np.ndarray) or result.shape != values.shape:
        found = list(result.shape) if isinstance(result, np.ndarray) else type(result).__name__
        raise SettingError(
            f"{name} returned {found} for values of shape {list(values.shape)}; it must return "
            "the same shape, since batches are planned from the lengths"
        )
    values[...] = result
    if not np.isfinite(values).all():
        raise SettingError(f"{name} returned NaN or infinite values")
    return values
