"""torchaudio 2.8's names, arguments and numbers on fastio's kernels.

>>> from fastio import compat as torchaudio
>>> waveform, rate = torchaudio.load("clip.flac")

A name that is not here comes from the installed torchaudio. All is safe in forked workers.
"""

from fastio.compat import compliance, functional, sox_effects, transforms, utils
from fastio.compat._fallback import forwarding
from fastio.compat._files import AudioMetaData, info, load
from fastio.compat._saving import save
from fastio.compat.transforms import MelSpectrogram, Spectrogram

__all__ = [
    "AudioMetaData",
    "MelSpectrogram",
    "Spectrogram",
    "compliance",
    "functional",
    "info",
    "load",
    "save",
    "sox_effects",
    "transforms",
    "utils",
]

__version__ = "2.8.0"
"""The release of torchaudio that this follows, for code that branches on it."""


def list_audio_backends() -> list[str]:
    """The one whose formats are all read and written here."""
    return ["soundfile"]


def get_audio_backend() -> None:
    """None, as in torchaudio 2.8, which has no global back end."""


def set_audio_backend(backend: str | None) -> None:
    """Has no effect, as in torchaudio 2.8."""


__getattr__ = forwarding("torchaudio")
