"""Where each frame of an MP3 (MPEG audio, layer III) is. No header gives a reliable length."""

import re
from array import array
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from fastio.audio._bytes import ClipBytes
from fastio.errors import AudioError

_MPEG1, _MPEG2, _MPEG25 = 3, 2, 0
_RATE_DIVISORS = {_MPEG1: 1, _MPEG2: 2, _MPEG25: 4}
_MPEG1_KILOBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG2_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_DECODER_DELAY_SAMPLES = 529
_BLOCK_BYTES = 1 << 20
_SYNC = re.compile(rb"\xff(?=[\xe2\xe3\xf2\xf3\xfa\xfb])")


class Frame(NamedTuple):
    sample_rate: int
    channels: int
    samples: int
    size_bytes: int
    side_info_start: int
    payload_start: int


@dataclass(frozen=True)
class Mp3Index:
    header: bytes
    """The first frame's."""
    starts: "array[int]"
    """The byte at which each audio frame starts, and then the end of the last."""
    has_gaps: bool
    """Tags or padding lie between frames."""
    first_sample: int
    """Decoded samples before this one are the encoder's delay."""
    samples: int


def parse_frame(header: bytes) -> Frame | None:
    """What the four bytes of a frame header say, or None if they are something else."""
    if len(header) < 4 or not _SYNC.match(header):
        return None
    return _parse_frame_fields(header[1], header[2], header[3] >> 6 == 3)


@cache
def _parse_frame_fields(version_byte: int, rate_byte: int, is_mono: bool) -> Frame | None:
    version, bit_rate, rate = version_byte >> 3 & 3, rate_byte >> 4, rate_byte >> 2 & 3
    if not 0 < bit_rate < 15 or rate == 3:
        return None
    sample_rate = (44100, 48000, 32000)[rate] // _RATE_DIVISORS[version]
    if version == _MPEG1:
        samples, kilobits, side_info_bytes = 1152, _MPEG1_KILOBITS, 17 if is_mono else 32
    else:
        samples, kilobits, side_info_bytes = 576, _MPEG2_KILOBITS, 9 if is_mono else 17
    size_bytes = samples * 125 * kilobits[bit_rate - 1] // sample_rate + (rate_byte >> 1 & 1)
    start = 4 if version_byte & 1 else 6  # after the header and any checksum
    return Frame(sample_rate, 2 - is_mono, samples, size_bytes, start, start + side_info_bytes)


def index_mp3(content: ClipBytes) -> Mp3Index | None:
    """None unless the clip starts with layer III frames, after any tags."""
    start = _skip_tags_and_padding(content, 0)
    header = content.read_at(start, 4)
    if (first := parse_frame(header)) is None:
        return None
    if not _frames_start_at(content, start, frames=2):
        raise AudioError("the file is damaged or cut off within its first two MP3 frames")
    tag = _InfoTag.parse(content.read_at(start, first.size_bytes), first)
    starts, has_gaps = array("q"), False
    end = _walk(content, start + (first.size_bytes if tag else 0), first, starts)
    while (resumed := _find_more_frames(content, end, first)) is not None:
        end, has_gaps = _walk(content, resumed, first, starts), True

    frames, stream_bytes = len(starts), end - start
    if tag and frames < tag.frames - 1 and stream_bytes < tag.size_bytes:
        raise AudioError(f"the file is cut off: it holds {frames} of its {tag.frames} MP3 frames")
    if _SYNC.match(content.read_at(end, 2)) and not (tag and frames >= tag.frames > 0):
        raise AudioError("the file is cut off: its last MP3 frame is incomplete")
    first_sample, end_sample = 0, frames * first.samples
    if tag:
        first_sample = tag.delay_samples + _DECODER_DELAY_SAMPLES
        is_joined = frames > tag.frames and stream_bytes > tag.size_bytes > 0
        if not is_joined:
            end_sample -= max(0, tag.padding_samples - _DECODER_DELAY_SAMPLES)
    starts.append(end)
    return Mp3Index(header, starts, has_gaps, first_sample, max(0, end_sample - first_sample))


class _InfoTag(NamedTuple):
    """The Xing or Info frame that encoders put first, with LAME's additions. 0 means unknown."""

    frames: int
    size_bytes: int
    delay_samples: int
    padding_samples: int

    @classmethod
    def parse(cls, content: bytes, frame: Frame) -> "_InfoTag | None":
        start = 4 + frame.payload_start - frame.side_info_start  # a checksum does not move it
        if content[start : start + 4] not in (b"Xing", b"Info"):
            return None
        flags, position = int.from_bytes(content[start + 4 : start + 8], "big"), start + 8
        values = []
        for bit, size in enumerate([4, 4, 100, 4]):  # frames, bytes, seek table, quality
            size *= flags >> bit & 1
            values.append(int.from_bytes(content[position : position + size], "big"))
            position += size
        lame = content[position : position + 24]
        trim = int.from_bytes(lame[21:], "big") if len(lame) == 24 and lame[0] else 0
        return cls(values[0], values[1], trim >> 12, trim & 0xFFF)


def _walk(content: ClipBytes, position: int, like: Frame, starts: "array[int]") -> int:
    """Adds the unbroken run of whole frames from `position` to `starts`, and returns its end."""
    sizes: dict[bytes, int] = {}
    while True:
        block, offset = content.read_at(position, _BLOCK_BYTES), 0
        while True:
            header = block[offset : offset + 4]
            if (size := sizes.get(header)) is None:
                frame = parse_frame(header)
                if frame is None or frame[:2] != like[:2]:
                    break
                size = sizes[header] = frame.size_bytes
            if offset + size > len(block):
                break
            starts.append(position + offset)
            offset += size
        position += offset
        if offset == 0 or position == content.size:
            return position


def _find_more_frames(content: ClipBytes, end: int, like: Frame) -> int | None:
    """Where audio goes on after a break at `end`, as it does in files that were joined."""
    resumed = _skip_tags_and_padding(content, end)
    if _frames_start_at(content, resumed, frames=2):
        frame = parse_frame(content.read_at(resumed, 4))
        assert frame is not None
        if frame[:2] != like[:2]:
            raise AudioError(
                f"its format changes mid-stream from {like.channels} channel(s) at "
                f"{like.sample_rate} Hz to {frame.channels} at {frame.sample_rate} Hz; re-encode it"
            )
        # Zeros with no tag to mark a new file are a hole, such as a broken download leaves.
        has_tag = any(content.read_at(end, resumed - end))
        if has_tag or _InfoTag.parse(content.read_at(resumed, frame.size_bytes), frame):
            return resumed
    for position in range(resumed, content.size, _BLOCK_BYTES):
        for sync in _SYNC.finditer(content.read_at(position, _BLOCK_BYTES + 1)):
            if _frames_start_at(content, position + sync.start(), frames=4, or_to_the_end=False):
                raise AudioError(
                    f"the file is damaged: bytes {end} to {position + sync.start()} are not MP3 "
                    "frames; re-encode it to accept the gap"
                )
    return None


def _frames_start_at(
    content: ClipBytes, position: int, *, frames: int, or_to_the_end: bool = True
) -> bool:
    for found in range(frames):
        frame = parse_frame(content.read_at(position, 4))
        if frame is None:
            return (
                found > 0
                and or_to_the_end
                and _skip_tags_and_padding(content, position) == content.size
            )
        position += frame.size_bytes
    return position <= content.size


def _skip_tags_and_padding(content: ClipBytes, position: int) -> int:
    while head := content.read_at(position, 4096):
        if head.startswith(b"ID3") and len(head) >= 10:
            size = sum((byte & 0x7F) << 7 * i for i, byte in enumerate(reversed(head[6:10])))
            position += size + (20 if head[5] & 0x10 else 10)
        elif head.startswith(b"TAG"):
            position += 128
        elif head.startswith(b"APETAGEX"):
            position += 32 + int.from_bytes(head[12:16], "little")
        elif zeros := len(head) - len(head.lstrip(b"\0")):
            position += zeros
        else:
            break
    return position
