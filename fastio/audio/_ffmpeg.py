"""The formats that only FFmpeg reads. csrc/audio/ffmpeg calls the copy that PyAV brings."""

import re
from contextlib import ExitStack
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio.audio._bytes import ClipBytes
from fastio.audio.source import AudioSource
from fastio.errors import AudioError, MissingDependencyError
from fastio.limits import Limits

# Without FFmpeg such a file is not a bad row, to be skipped: MP4, Matroska, AAC, WMA and others.
_SIGNATURES = re.compile(
    rb"....ftyp|\x1a\x45\xdf\xa3|\xff[\xf0\xf1\xf8\xf9]|\x30\x26\xb2\x75|#!AMR|wvpk|RIFF....AVI "
    rb"|NIST_1A",
    re.DOTALL,
)
_VERSIONS = "av>=14,<20"  # Those whose FFmpeg csrc/audio/ffmpeg/library.cpp accepts.


class FfmpegClip:
    """Its `samples` may be off by the codec's padding; a read to the end gives all there is."""

    has_exact_length = False

    def __init__(self, file: _core.FfmpegFile) -> None:
        self._file = file
        self.sample_rate, self.channels, self.samples = file.info()

    def read(self, first: int, count: int, channel: int) -> NDArray[np.float32]:
        return _core.select_channels(self._file.read(first, count), channel)


def open_with_ffmpeg(
    source: AudioSource, content: ClipBytes, limits: Limits, cleanup: ExitStack
) -> FfmpegClip:
    if (file := _core.open_ffmpeg(source, limits)) is not None:
        cleanup.callback(file.close)
        return FfmpegClip(file)
    package = f"'{_VERSIONS}'" if find_spec("av") else "av"
    advice = f"reading M4A and similar formats needs PyAV's FFmpeg; run: pip install {package}"
    if _SIGNATURES.match(content.read_at(0, 12)):
        raise MissingDependencyError(advice)
    raise AudioError(f"it is not audio in a known format, or its header is damaged; {advice}")
