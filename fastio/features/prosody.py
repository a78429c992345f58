"""Pitch and energy, one value for each frame of a front end."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastio.errors import AudioError, SettingError
from fastio.features import tables
from fastio.features.description import Features
from fastio.features.framing import Framing

if TYPE_CHECKING:
    import torch

Samples = NDArray[np.float32]
Integers = NDArray[np.int64]

# Pitch is sought at a lower rate, which leaves this many samples in the shortest period.
_FEWEST_PERIOD_SAMPLES = 8
_FILTER_TAPS_PER_STEP = 16


class FrameTrack:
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
        from fastio.features.native import front_end_of

        frames = front_end_of(features).frame_count(len(samples))
        result = np.zeros((1, frames), np.float32)
        lengths, counts = np.array([len(samples)]), np.array([frames])
        self.fill(np.array([samples], np.float32), lengths, features, result, counts)
        return torch.from_numpy(result[0])

    def check(self, features: Features) -> None:
        if features.n_fft is None:
            raise SettingError(f"{type(self).__name__} follows a spectrogram's frames; give one")

    def fill(
        self, samples: Samples, lengths: Integers, like: Features, result: Samples, counts: Integers
    ) -> None:
        """Writes `result[i, :counts[i]]` from `samples[i, :lengths[i]]`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Pitch(FrameTrack):
    """The fundamental frequency in Hz by YIN (de Cheveigné and Kawahara, 2002); 0 if unvoiced.

    Args:
        fmin, fmax: The range that is searched.
        threshold: A frame is voiced if its aperiodicity, from 0 to about 1, is below this.

    Example:
        >>> Pitch()(torch.sin(torch.arange(22050) * (2 * torch.pi * 220 / 22050)), "vits-mel")[40]
        tensor(220.0)
    """

    fmin: float = 65.0
    fmax: float = 800.0
    threshold: float = 0.3

    def __post_init__(self) -> None:
        numbers: tuple[Any, ...] = (self.fmin, self.fmax, self.threshold)
        if not all(isinstance(number, Real) for number in numbers) or not (
            10 <= self.fmin < self.fmax < math.inf and 0 < self.threshold <= 1
        ):
            raise SettingError(f"{self} needs 10 <= fmin < fmax and 0 < threshold <= 1")

    def check(self, features: Features) -> None:
        super().check(features)
        if self.fmax > features.sample_rate / 4:
            raise SettingError(f"{self} needs a sample rate of at least {4 * self.fmax:g} Hz")

    def fill(
        self, samples: Samples, lengths: Integers, like: Features, result: Samples, counts: Integers
    ) -> None:
        from fastio.features.prosody_kernels import track_pitch

        window_length, hop_length, left_pad, _ = Framing.of(like)
        step = max(int(like.sample_rate / (self.fmax * _FEWEST_PERIOD_SAMPLES)), 1)
        search = (like.sample_rate / step, *map(float, (self.fmin, self.fmax, self.threshold)))
        centres = (window_length // 2 - left_pad, hop_length)
        track_pitch(samples, lengths, _low_pass(step), step, centres, search, result, counts)


@dataclass(frozen=True)
class Energy(FrameTrack):
    """The L2 norm of each frame's magnitude spectrum, as in FastSpeech 2.

    It takes the front end's window and edges, but not its gain or pre-emphasis.
    """

    def fill(
        self, samples: Samples, lengths: Integers, like: Features, result: Samples, counts: Integers
    ) -> None:
        from fastio.features.prosody_kernels import measure_energy

        _, hop_length, left_pad, _ = Framing.of(like)
        repeats_end = {"constant": -1, "reflect": 0, "symmetric": 1}[like.pad_mode]
        framing = (like.n_fft or 0, hop_length, left_pad, repeats_end, like.fixed_length or 0)
        measure_energy(samples, lengths, _window(like), framing, result, counts)


@functools.lru_cache(maxsize=16)
def _window(features: Features) -> Samples:
    return tables.window(features).astype(np.float32)


@functools.lru_cache(maxsize=16)
def _low_pass(step: int) -> Samples:
    """Keeps a quarter of the lower rate, where a parabola still fits the dips of the difference."""
    taps = 32 * math.ceil(_FILTER_TAPS_PER_STEP * step / 32)
    values = np.sinc((np.arange(taps) - taps // 2) / (2 * step)) * np.hanning(taps + 1)[:-1]
    return np.asarray(values / values.sum(), np.float32)
