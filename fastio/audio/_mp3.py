"""MP3 with exact lengths and real seeking.

libsndfile stops at the length that it guessed, which can be a fraction of the clip. So it only
gets the frames that are needed, behind a few silent ones, and all trimming happens here.
"""

from collections.abc import Hashable

import numpy as np
import soundfile
from numpy.typing import NDArray

from fastio import _core
from fastio.audio._bytes import ClipBytes
from fastio.audio._mp3_index import Frame, Mp3Index, index_mp3, parse_frame
from fastio.audio._sndfile import open_soundfile
from fastio.audio.source import AudioSource
from fastio.errors import AudioError

# A frame's output overlaps that of the two before it.
_WARM_UP_FRAMES = 2
# A frame's data may start this far back, in the payloads of earlier frames.
_MAX_RESERVOIR_BYTES = 511
# The decoder's order of summing repeats after this. Keeping to it makes segments bit-exact.
_PERIOD_SAMPLES = 4608
_LOWEST_BIT_RATE, _HIGHEST_BIT_RATE = 1, 14

_MIN_REMEMBERED_BYTES = 1 << 20
_MAX_REMEMBERED_BYTES = 4 << 30  # of MP3; an index takes a few percent of that
_remembered: dict[Hashable, Mp3Index] = {}


class Mp3Clip:
    def __init__(self, content: ClipBytes, index: Mp3Index) -> None:
        self._content = content
        self._index = index
        self._format = _layout(index.header)
        self.sample_rate, self.channels = self._format.sample_rate, self._format.channels
        self.samples = index.samples

    def read(self, first: int, count: int, channel: int) -> NDArray[np.float32]:
        frame_samples = self._format.samples
        first += self._index.first_sample
        first_frame = max(0, first // frame_samples - _WARM_UP_FRAMES)
        end_frame = -(-(first + count) // frame_samples)
        silent_frames = 2 + (first_frame - 2) % (_PERIOD_SAMPLES // frame_samples)
        skipped = first + (silent_frames - first_frame) * frame_samples
        stream = AudioSource("", data=self._stream(silent_frames, first_frame, end_frame))
        try:
            with open_soundfile(ClipBytes(stream)) as file:
                interleaved = file.read(skipped + count, "float32", always_2d=True)[skipped:]
        except soundfile.LibsndfileError as error:
            raise AudioError(f"its MP3 frames cannot be decoded: {error.error_string}") from error
        if len(interleaved) < count:
            raise AudioError("the file is damaged: some of its MP3 frames cannot be decoded")
        return _core.select_channels(interleaved, channel)

    def _stream(self, silent_frames: int, first_frame: int, end_frame: int) -> bytes:
        reservoir = self._reservoir(first_frame)
        frames = self._frames(first_frame, end_frame)
        _mute_frames_without_data(frames, len(reservoir))
        # The length is guessed from the first frame's size, so the smallest makes it long enough.
        silence = self._silent_frame(_LOWEST_BIT_RATE) * (silent_frames - 1)
        return silence + self._silent_frame(_HIGHEST_BIT_RATE, reservoir) + frames

    def _frames(self, first: int, end: int) -> bytearray:
        starts = self._index.starts
        content = bytearray(self._content.read_at(starts[first], starts[end] - starts[first]))
        if self._index.has_gaps:
            offsets = [start - starts[first] for start in starts[first:end]]
            parts = (content[at : at + _layout(content[at : at + 4]).size_bytes] for at in offsets)
            return bytearray().join(parts)
        return content

    def _reservoir(self, frame: int) -> bytes:
        payloads = b""
        while frame > 0 and len(payloads) < _MAX_RESERVOIR_BYTES:
            frame -= 1
            content = self._frames(frame, frame + 1)
            payloads = bytes(content[_layout(content).payload_start :]) + payloads
        return payloads[-_MAX_RESERVOIR_BYTES:]

    def _silent_frame(self, bit_rate_code: int, payload_end: bytes = b"") -> bytes:
        sync, version, rates, mode = self._index.header
        no_checksum, sample_rate_bits = 1, 0b1100
        rates = bit_rate_code << 4 | rates & sample_rate_bits
        header = bytes([sync, version | no_checksum, rates, mode])
        layout = _layout(header)
        payload_end = payload_end[layout.payload_start - layout.size_bytes :]
        return header + payload_end.rjust(layout.size_bytes - len(header), b"\0")


def open_mp3(content: ClipBytes) -> Mp3Clip | None:
    """None if the clip is not an MP3."""
    index = _remembered.get(content.identity)
    if index is None:
        if (index := index_mp3(content)) is None:
            return None
        if content.identity is not None and content.size >= _MIN_REMEMBERED_BYTES:
            _remember(content.identity, index)
    return Mp3Clip(content, index)


def _remember(identity: Hashable, index: Mp3Index) -> None:
    """Spares each segment of a long recording a pass over all of it. Without a lock, for forks."""
    total_bytes = index.starts[-1]
    for older_identity, older in reversed(_remembered.copy().items()):
        total_bytes += older.starts[-1]
        if total_bytes > _MAX_REMEMBERED_BYTES:
            _remembered.pop(older_identity, None)
    _remembered[identity] = index


def _layout(content: bytes | bytearray) -> Frame:
    if (frame := parse_frame(bytes(content[:4]))) is None:
        raise AudioError("the file changed while it was being read")
    return frame


def _mute_frames_without_data(frames: bytearray, reservoir_bytes: int) -> None:
    """A file cut from a longer one starts with frames whose data is partly in the lost part."""
    position = 0
    while position < len(frames):
        frame = _layout(frames[position : position + 4])
        start, end = position + frame.side_info_start, position + frame.payload_start
        pointer_bits = 9 if frame.samples == 1152 else 8
        bytes_back = int.from_bytes(frames[start : start + 2], "big") >> (16 - pointer_bits)
        if bytes_back <= reservoir_bytes:
            return
        # The pointer stays, so that the decoder carries the reservoir on to the next frame.
        pointer = (bytes_back << (16 - pointer_bits)).to_bytes(2, "big")
        frames[start:end] = pointer.ljust(end - start, b"\0")
        reservoir_bytes += frame.size_bytes - frame.payload_start
        position += frame.size_bytes
