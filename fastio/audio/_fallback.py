"""The formats that have no native decoder."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import soundfile
from numpy.typing import NDArray

from fastio import _core
from fastio.audio.source import AudioSource
from fastio.errors import AudioError


class SndfileClip:
    def __init__(self, file: soundfile.SoundFile) -> None:
        self._file = file
        self.sample_rate: int = file.samplerate
        self.channels: int = file.channels
        self.samples: int = file.frames

    def read(self, first: int, count: int, channel: int) -> NDArray[np.float32]:
        if first:
            self._file.seek(first)
        return _core.select_channels(self._file.read(count, "float32", always_2d=True), channel)


@contextmanager
def open_with_library(source: AudioSource) -> Iterator[SndfileClip]:
    data = source.data
    if data is None:
        with open(source.path, "rb") as stream:
            stream.seek(source.start_byte)
            data = stream.read(source.size_bytes)
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            yield SndfileClip(file)
    except soundfile.LibsndfileError as error:
        raise AudioError(error.error_string) from error
