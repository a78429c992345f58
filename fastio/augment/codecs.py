"""A round trip through a lossy codec."""

import ctypes
import functools
from dataclasses import dataclass
from typing import Literal

from fastio._core import WaveformStep
from fastio._util.threads import late_import
from fastio.audio.decoders import libopus_candidates
from fastio.audio.resample import native_resampler
from fastio.augment.base import (
    Range,
    WaveformTransform,
    as_pair,
    bounds_of,
    check_number,
    is_one_value,
)
from fastio.augment.draws import Draws
from fastio.errors import MissingDependencyError, SettingError
from fastio.limits import Limits

# G.711 maps each sample by itself, so it works at any rate.
_RATES = {
    "mulaw": (),
    "alaw": (),
    "opus": (8000, 12000, 16000, 24000, 48000),
    "mp3": (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000),
    "gsm": (8000,),
}
_KBPS_BOUNDS = {"opus": (6, 256), "mp3": (8, 320)}
_DEFAULT_KBPS = {"opus": 16, "mp3": 32}
# In the order of the structs in csrc/augment/codecs.cpp.
_OPUS_FUNCTIONS = ["encoder_create", "encoder_ctl", "encode_float", "encoder_destroy"]
_OPUS_FUNCTIONS += ["decoder_create", "decode_float", "decoder_destroy"]
_SNDFILE_FUNCTIONS = ["open_virtual", "command", "write_float", "read_float", "close"]


@dataclass(frozen=True)
class Codec(WaveformTransform):
    """With probability `p`, encodes and decodes the clip. It keeps its length and its timing.

    Args:
        name: A codec that lacks the clip's rate works at its next higher one, or at its highest.
        kbps: A bit rate, or a range of them. By default 16 for Opus and 32 for MP3; the others have
            only one. MP3 takes the nearest that its standard has at the sample rate.
    """

    name: Literal["mulaw", "alaw", "opus", "mp3", "gsm"]
    kbps: Range | None = None
    p: float = 1.0

    def __post_init__(self) -> None:
        if self.name not in tuple(_RATES):
            raise SettingError(f"name must be one of {', '.join(_RATES)}, got {self.name!r}")
        check_number("p", self.p, 0, 1)
        if self.kbps is not None:
            if self.name not in _KBPS_BOUNDS:
                raise SettingError(f"{self.name} has one bit rate; leave out kbps")
            bounds_of(f"kbps of {self.name}", self.kbps, *_KBPS_BOUNDS[self.name])
        _functions(self.name)  # A missing library is reported now, and loaded before any fork.

    @property
    def is_fixed(self) -> bool:
        return self.p == 1 and is_one_value(self.kbps or 0)

    def step(self, draws: Draws, sample_rate: int, limits: Limits) -> WaveformStep | None:
        if not draws.is_chosen(self.p):
            return None
        rates = _RATES[self.name] or (sample_rate,)
        rate = next((each for each in rates if each >= sample_rate), rates[-1])
        kbps = draws.uniform(0, as_pair(self.kbps or _DEFAULT_KBPS.get(self.name, 0)))
        strength = _mp3_compression_level(kbps, rate) if self.name == "mp3" else 1000 * kbps
        there, back = (
            (source, target, native_resampler(source, target, "soxr") if source != target else None)
            for source, target in ((sample_rate, rate), (rate, sample_rate))
        )
        return WaveformStep.of_codec(self.name, strength, _functions(self.name), there, back)


def _mp3_compression_level(kbps: float, sample_rate: int) -> float:
    """libsndfile spreads its levels evenly over the bit rates of the MPEG version."""
    low, high = (32, 320) if sample_rate >= 32000 else (8, 160 if sample_rate >= 16000 else 64)
    # It rounds the bit rate down, and refuses a level of 1.
    return min(max((high - kbps - 0.5) / (high - low), 0), 0.9999)


@functools.cache
def _functions(name: str) -> list[int]:
    """The addresses of the library's functions that the codec needs."""
    if name == "opus":
        library = _libopus()
        found = (getattr(library, f"opus_{each}") for each in _OPUS_FUNCTIONS)
        return [ctypes.cast(function, ctypes.c_void_p).value or 0 for function in found]
    if name in ("mulaw", "alaw"):
        return []
    with late_import:
        import soundfile

    if name == "mp3" and "MP3" not in soundfile.available_formats():
        raise MissingDependencyError(
            "this libsndfile cannot write MP3; install soundfile's wheel, which has its own: "
            "pip install --force-reinstall --only-binary :all: soundfile"
        )
    found = (getattr(soundfile._snd, f"sf_{each}") for each in _SNDFILE_FUNCTIONS)
    return [int(soundfile._ffi.cast("uintptr_t", function)) for function in found]


def _libopus() -> ctypes.CDLL:
    for path in libopus_candidates():
        try:
            return ctypes.CDLL(path)
        except OSError:
            continue
    raise MissingDependencyError(
        "Codec('opus') needs libopus; install it with: pip install av, or: apt install libopus0"
    )
