"""Compressed WAV, W64, CAF and the other formats of libsndfile."""

import os
import re
from contextlib import ExitStack, nullcontext

import numpy as np
import soundfile
from numpy.typing import NDArray

from fastio import _core
from fastio.audio._bytes import ClipBytes
from fastio.audio._containers import MIN_PLACEHOLDER_BYTES
from fastio.errors import AudioError

_MAX_COPIED_BYTES = 8 << 20
_SKIP_SAMPLES = 1 << 16
_UNKNOWN_LENGTH = 2**63 - 1
# What libsndfile logs as it shortens an AIFF, AU or W64 file to what is there.
_SHORTENED = re.compile(r"^ *(?:SSND|Data Size|riff) *: (\d+) \(should be (\d+)\)", re.M)


class _SoundFile(soundfile.SoundFile):  # type: ignore[misc]
    # soundfile opens under one lock, to get the right message on failure. Slow storage would
    # queue every thread there, and a fork at that moment would hang the child.
    _sf_error_lock = nullcontext()

    def seekable(self) -> bool:
        # Otherwise soundfile seeks again after each read, which is slow in a compressed stream.
        return False

    def _init_virtual_io(self, file: ClipBytes) -> object:
        # Should soundfile stop calling this, its own callbacks give the same bytes, only slower.
        if not file.is_in_memory and file.size > _MAX_COPIED_BYTES:
            return super()._init_virtual_io(file)
        self._content = file.read_at(0, file.size)
        return soundfile._ffi.cast("SF_VIRTUAL_IO*", _core.open_memory_file(self._content))


def open_soundfile(content: ClipBytes) -> soundfile.SoundFile:
    """A thread may have only one open at a time."""
    if content.whole_file is not None:
        return _SoundFile(os.dup(content.whole_file), closefd=True)
    return _SoundFile(content)


class SndfileClip:
    has_exact_length = True

    def __init__(self, file: soundfile.SoundFile, content: ClipBytes) -> None:
        self._file, self._content = file, content
        self.sample_rate: int = file.samplerate
        self.channels: int = file.channels
        self.samples: int = file.frames
        self.subtype: str = file.subtype

    def read(self, first: int, count: int, channel: int) -> NDArray[np.float32]:
        try:
            self._skip(first)
            interleaved = self._file.read(count, "float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise AudioError(f"the file is damaged: {error.error_string}") from error
        self._content.require_unchanged()
        if len(interleaved) < count:
            raise AudioError(
                f"the file is damaged or cut off: it gives {first + len(interleaved)} of the "
                f"{self.samples} samples that its header promises"
            )
        return _core.select_channels(interleaved, channel)

    def _skip(self, samples: int) -> None:
        if samples and soundfile.SoundFile.seekable(self._file):
            self._file.seek(samples)
        else:  # GSM and some ADPCM codecs cannot seek
            for done in range(0, samples, _SKIP_SAMPLES):
                self._file.read(min(_SKIP_SAMPLES, samples - done), "int16")


def open_with_sndfile(content: ClipBytes, cleanup: ExitStack) -> SndfileClip | None:
    """None if libsndfile cannot read the clip, or would read only a part of it."""
    try:
        file = cleanup.enter_context(open_soundfile(content))
    except soundfile.LibsndfileError:
        return None
    # It guesses the length of MPEG audio from the first frame, and stops there.
    if file.frames == _UNKNOWN_LENGTH or file.subtype.startswith("MPEG"):
        return None
    _check_whole(file)
    return SndfileClip(file, content)


def _check_whole(file: soundfile.SoundFile) -> None:
    for sizes in _SHORTENED.findall(file.extra_info):
        promised, found = map(int, sizes)
        if found < promised < MIN_PLACEHOLDER_BYTES:
            raise AudioError(
                f"the file is cut off: it holds {found / promised:.1%} of what its header promises"
            )
