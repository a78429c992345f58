"""Pitch and energy, one value for each frame of a front end."""

from __future__ import annotations

import importlib
import math
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastio import _core
from fastio.errors import AudioError, SettingError
from fastio.features import tables
from fastio.features.description import Features
from fastio.features.framing import Framing
from fastio.features.native import front_end_of

if TYPE_CHECKING:
    import torch

Samples = NDArray[np.float32]
Settings = NDArray[np.float64]

# Pitch is sought at a lower rate, which leaves this many samples in the shortest period.
_FEWEST_PERIOD_SAMPLES = 8
_FILTER_TAPS_PER_STEP = 16
_PITCH_KERNELS = "fastio.features.pitch_kernels"


class FrameTrack(ABC):
    """A value for each frame."""

    def __call__(self, waveform: ArrayLike, like: str | Features) -> torch.Tensor:
        """Float32 `[frames]` for samples `[L]`, at the rate and on the frames of `like`."""
        import torch

        features = Features.preset(like) if isinstance(like, str) else like
        self.check(features)
        samples = np.asarray(waveform)
        if samples.ndim != 1 or samples.dtype.kind != "f":
            raise SettingError(
                f"expected floating-point samples [L], got {samples.dtype} {list(samples.shape)}"
            )
        if not np.isfinite(samples).all():
            raise AudioError("the waveform has NaN or infinite samples")
        # Only the framing counts, and the statistics may be missing.
        frames = front_end_of(features.replace(needs_statistics=False)).frame_count(len(samples))
        clip, inputs = np.ascontiguousarray(samples, np.float32), self.kernel_inputs(features)
        return torch.from_numpy(_core.run_track(self.kernel_address(), clip, *inputs, frames))

    def check(self, features: Features) -> None:
        if features.n_fft is None:
            raise SettingError(f"{type(self).__name__} follows a spectrogram's frames; give one")

    def settings(self) -> dict[str, Any]:
        """The arguments as JSON. They name a cache's store, so a new one is left out by default."""
        return {}

    @abstractmethod
    def kernel_address(self) -> int:
        """Of a `TrackFunction` of csrc/pipeline/recipe.h."""

    @abstractmethod
    def kernel_inputs(self, like: Features) -> tuple[Samples, Settings]:
        """The kernel's table and settings, which decide every value."""


@dataclass(frozen=True, kw_only=True)
class Pitch(FrameTrack):
    """The fundamental frequency in Hz by YIN (de Cheveigné and Kawahara, 2002); 0 if unvoiced.

    Args:
        fmin, fmax: The range that is searched.
        threshold: A frame is voiced if its aperiodicity, from 0 to about 1, is below this.
        fill: `"interpolate"` draws a straight line in Hz over unvoiced frames, and holds the first
            and last voiced values to the ends. A clip without a voiced frame stays 0.
        log: Takes the natural logarithm of the values that are not 0.
    """

    fmin: float = 65.0
    fmax: float = 800.0
    threshold: float = 0.3
    fill: Literal["zeros", "interpolate"] = "zeros"
    log: bool = False

    def __post_init__(self) -> None:
        numbers: tuple[Any, ...] = (self.fmin, self.fmax, self.threshold)
        if not all(isinstance(number, Real) for number in numbers) or not (
            10 <= self.fmin < self.fmax < math.inf and 0 < self.threshold <= 1
        ):
            raise SettingError(f"{self} needs 10 <= fmin < fmax and 0 < threshold <= 1")
        if self.fill not in ("zeros", "interpolate") or self.log not in (True, False):
            raise SettingError(f"{self} needs fill 'zeros' or 'interpolate', and log True or False")

    def settings(self) -> dict[str, Any]:
        search = {name: float(getattr(self, name)) for name in ("fmin", "fmax", "threshold")}
        filling = {} if self.fill == "zeros" else {"fill": self.fill}
        return {**search, **filling, **({"log": True} if self.log else {})}

    def check(self, features: Features) -> None:
        super().check(features)
        if self.fmax > features.sample_rate / 4:
            raise SettingError(f"{self} needs a sample rate of at least {4 * self.fmax:g} Hz")

    def kernel_address(self) -> int:
        return int(importlib.import_module(_PITCH_KERNELS).pitch.address)

    def kernel_inputs(self, like: Features) -> tuple[Samples, Settings]:
        window_length, _, left_pad, _ = Framing.of(like)
        step = max(int(like.sample_rate / (self.fmax * _FEWEST_PERIOD_SAMPLES)), 1)
        frames = (window_length // 2 - left_pad - like.zero_pad, like.frame_hop)
        search = (step, like.sample_rate, self.fmin, self.fmax, self.threshold)
        finish = (self.fill == "interpolate", self.log)
        return _low_pass(step), np.array([*frames, *search, *finish], np.float64)


@dataclass(frozen=True)
class Energy(FrameTrack):
    """The L2 norm of each frame's magnitude spectrum, as in FastSpeech 2.

    It takes the front end's window and edges, but not its gain or pre-emphasis.
    """

    def kernel_address(self) -> int:
        return _core.energy_function()

    def kernel_inputs(self, like: Features) -> tuple[Samples, Settings]:
        repeats_end = {"constant": -1, "reflect": 0, "symmetric": 1}[like.pad_mode]
        frames = (like.frame_hop, Framing.of(like).left_pad, repeats_end, like.n_fft)
        fewest = like.fixed_length or like.min_length or 0
        settings = (*frames, fewest, like.zero_pad, like.zero_pad_multiple)
        return tables.window(like).astype(np.float32), np.array(settings, np.float64)


def start_compiling_pitch() -> None:
    """Numba takes seconds. `Pitch.kernel_address` waits for this thread, at the module's lock."""
    threading.Thread(
        target=importlib.import_module, args=[_PITCH_KERNELS], name="fastio-numba"
    ).start()


def _low_pass(step: int) -> Samples:
    """Keeps a quarter of the lower rate, where a parabola still fits the dips of the difference."""
    taps = 32 * math.ceil(_FILTER_TAPS_PER_STEP * step / 32)
    values = np.sinc((np.arange(taps) - taps // 2) / (2 * step)) * np.hanning(taps + 1)[:-1]
    return np.asarray(values / values.sum(), np.float32)
