import numpy as np
from numpy.typing import NDArray

from fastio.audio.source import AudioSource
from fastio.limits import Limits

# _binding/simd.pxi

SIMD_LEVELS: tuple[str, ...]

def supported_simd_levels() -> tuple[str, ...]: ...
def simd_level() -> str: ...
def set_simd_level(name: str) -> None: ...

# _binding/audio.pxi

MAX_OVERSHOOT_SECONDS: float

class NativeAudio:
    sample_rate: int
    channels: int
    samples: int
    def read(self, first: int, count: int, channel: int) -> NDArray[np.float32]: ...

def open_audio(source: AudioSource, limits: Limits) -> NativeAudio | None: ...
def select_span(
    rate: int, samples: int, offset: float, duration: float, limits: Limits, overshoot: float
) -> tuple[int, int]: ...
def check_audio_format(sample_rate: int, channels: int, limits: Limits) -> None: ...
def select_channels(interleaved: NDArray[np.float32], channel: int) -> NDArray[np.float32]: ...
