"""Ogg Vorbis where PyAV is missing, and Ogg Opus where libopus is.

libsndfile misplaces a seek into the last page and stops after the first of joined streams. So the
native page reader finds the packets, and libsndfile only decodes them, as a stream of their own.
"""

import numpy as np
import soundfile
from numpy.typing import NDArray

from fastio import _core
from fastio.audio._bytes import ClipBytes
from fastio.audio._sndfile import open_soundfile
from fastio.audio.source import AudioSource
from fastio.errors import AudioError


class OggClip:
    has_exact_length = True

    def __init__(self, file: _core.OggFile) -> None:
        self._file = file
        self.sample_rate, self.channels, self.samples = file.info()

    def read(self, first: int, count: int, channel: int) -> NDArray[np.float32]:
        parts = [_decode(*excerpt) for excerpt in self._file.excerpts(first, count)]
        return _core.select_channels(np.vstack(parts) if parts[1:] else parts[0], channel)


def _decode(excerpt: bytes, skip: int, count: int) -> NDArray[np.float32]:
    try:
        with open_soundfile(ClipBytes(AudioSource("excerpt", data=excerpt))) as file:
            interleaved: NDArray[np.float32] = file.read(skip + count, "float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise AudioError(f"the file is damaged: {error.error_string}") from error
    if len(interleaved) < skip + count:
        raise AudioError("the file is damaged: some of its Ogg packets cannot be decoded")
    return interleaved[skip:]
