"""M4A, WebM and the other formats that only FFmpeg reads, through PyAV."""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio._util.system import import_optional
from fastio.audio._bytes import ClipBytes
from fastio.audio._fork_gate import without_forks
from fastio.errors import AudioError, MissingDependencyError
from fastio.limits import Limits

# Playlists (HLS, DASH, concat and others) would make FFmpeg open further files or the network. So
# only formats that hold their own audio are allowed, and no protocol is.
_OPTIONS = {
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dts,eac3,flac,flv,loas,matroska,mov,"
    "mp3,mpc,mpc8,mpeg,mpegts,nistsphere,ogg,rm,shn,tak,tta,voc,w64,wav,wv",
    "protocol_whitelist": "none",
}
# The others' durations are guessed from the bit rate, or may be missing.
_FORMATS_WITH_DURATION = {"ape", "matroska", "mov", "tta", "wv"}
# In these a jump in the timestamps is a join between recordings. In the others it is a pause.
_FORMATS_WITH_JOINS = {"mpeg", "mpegts"}
# Smaller jumps are the jitter of a recorder's clock.
_MIN_JUMP_SECONDS = 0.2
_MAX_PAUSE_SAMPLES = 1 << 48
# What Matroska may put between two packets, where nothing has been lost.
_MAX_FRAMING_BYTES = 64
# Lossy decoders need some audio before a segment to settle.
_WARM_UP_SECONDS = 0.5
# Headers count the encoder's delay and padding in different ways.
_MAX_SHORTFALL_SECONDS = 0.3
# Without PyAV such a file is not a bad row, to be skipped: MP4, Matroska, AAC, WMA and others.
_SIGNATURES = re.compile(
    rb"....ftyp|\x1a\x45\xdf\xa3|\xff[\xf0\xf1\xf8\xf9]|\x30\x26\xb2\x75|#!AMR|wvpk|RIFF....AVI ",
    re.DOTALL,
)
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_NOT_AUDIO = "it is not audio in a known format, or its header is damaged or cut off"


class FfmpegClip:
    """Its `samples` may be off by the codec's padding; a read to the end gives all there is.

    A pause in the timestamps is silence, as in a player, so that later times keep their meaning.
    """

    has_exact_length = False

    def __init__(self, av: Any, content: ClipBytes, limits: Limits, cleanup: ExitStack) -> None:
        self._av, self._content, self._limits, self._cleanup = av, content, limits, cleanup
        with self._calling_ffmpeg(_NOT_AUDIO):
            container, stream = self._open()
            # Only a decoded frame has the true format: HE-AAC doubles its rate and channels.
            if not (frames := list(islice(self._frames(container, stream), 4))):
                raise AudioError(_NOT_AUDIO)
            self.sample_rate: int = frames[0].sample_rate
            self.channels: int = frames[0].layout.nb_channels
            self._time_base: Fraction = stream.time_base
            self._origin = frames[0].pts or 0
            # The first frame may be shortened by the encoder's delay.
            self._first_frame_samples: int = frames[0].samples
            self._step_samples = math.gcd(*(frame.samples for frame in frames[1:]))
            self._has_joins = False
            self._promised_seconds = _promised_seconds(container, stream)
            seconds = self._promised_seconds or self._demuxed_seconds()
        self.samples: int = max(frames[0].samples, round(seconds * self.sample_rate))

    def read(self, first: int, count: int, channel: int) -> NDArray[np.float32]:
        end = first + count
        to_the_end, position, parts = end == self.samples, 0, []
        with self._calling_ffmpeg("the file is damaged or cut off"):
            for start, samples in self._decode_from(first):
                position = start + len(samples)
                if position > first:
                    parts.append(
                        samples[max(0, first - start) : None if to_the_end else end - start]
                    )
                if position >= end and not to_the_end:
                    break
                if position > end:  # the header understates the length
                    _core.select_span(self.sample_rate, position - first, 0, -1, self._limits, 0)
        is_short = end - position > _MAX_SHORTFALL_SECONDS * self.sample_rate
        if not parts or (is_short and self._promised_seconds):
            raise AudioError(
                f"the file is cut off: its audio ends before the "
                f"{self.samples / self.sample_rate:g} s that its header promises"
            )
        return _core.select_channels(np.concatenate(parts), channel)

    @contextmanager
    def _calling_ffmpeg(self, cause: str) -> Iterator[None]:
        try:
            with without_forks():
                yield
        except self._av.FFmpegError as error:
            raise AudioError(f"{cause} (FFmpeg: {error.strerror})") from error

    def _open(self) -> tuple[Any, Any]:
        self._content.seek(0)
        # Before version 19, which dropped this option, a tag that is not UTF-8 would raise.
        is_strict = int(self._av.__version__.split(".")[0]) < 19
        tags = {"metadata_errors": "replace"} if is_strict else {}
        container = self._av.open(self._content, "r", container_options=dict(_OPTIONS), **tags)
        self._cleanup.enter_context(container)
        if not container.streams.audio:
            raise AudioError("it has no audio stream")
        stream = container.streams.audio[0]
        if stream.codec_context is None:
            raise AudioError("FFmpeg has no decoder for its audio stream")
        stream.codec_context.thread_count = 1
        return container, stream

    def _frames(self, container: Any, stream: Any) -> Iterator[Any]:
        for number, packet in enumerate(_packets(container, stream)):
            try:
                yield from packet.decode()
            except self._av.InvalidDataError:
                # A recording of a live stream may start in the middle of a frame.
                if number > 0 or _promised_seconds(container, stream):
                    raise

    def _demuxed_seconds(self) -> Fraction:
        container, stream = self._open()
        may_join = container.format.name in _FORMATS_WITH_JOINS
        min_jump = _MIN_JUMP_SECONDS / stream.time_base
        origin, end = self._origin, None
        for packet in container.demux(stream):
            start = (end or 0) if packet.pts is None else packet.pts
            if may_join and end is not None and abs(start - end) > min_jump:
                origin, end, self._has_joins = origin + start - end, None, True
            end = max(start if end is None else end, start + (packet.duration or 0))
        return Fraction(((end or 0) - origin) * stream.time_base)

    def _position_of(self, frame: Any) -> int:
        """Its first sample. Timestamps are often in milliseconds, but frames come in steps."""
        tick_samples = float(self._time_base * self.sample_rate)
        position: float = (frame.pts - self._origin) * tick_samples
        if self._step_samples:
            error = math.remainder(position - self._first_frame_samples, self._step_samples)
            if tick_samples > 1 and abs(error) <= 2 * tick_samples:
                position -= error
        return round(position)

    def _decode_from(self, first: int) -> Iterator[tuple[int, NDArray[np.float32]]]:
        """`[L, C]` pieces with their positions, from `first` or before it."""
        frames, position = self._seek(first)
        for frame in frames:
            if (frame.sample_rate, frame.layout.nb_channels) != (self.sample_rate, self.channels):
                raise AudioError("its sample rate or channels change mid-stream; re-encode it")
            if frame.pts is not None and not self._has_joins:
                pause = self._position_of(frame) - position
                if pause > _MIN_JUMP_SECONDS * self.sample_rate:
                    # It takes no memory until `read` has held it against the limits.
                    shape = (min(pause, _MAX_PAUSE_SAMPLES), self.channels)
                    yield position, np.broadcast_to(np.float32(0), shape)
                    position += pause
            yield position, _to_floats(frame, self.channels)
            position += frame.samples

    def _seek(self, first: int) -> tuple[Iterator[Any], int]:
        seconds = first / self.sample_rate - _WARM_UP_SECONDS
        if seconds > 0 and not self._has_joins:
            container, stream = self._open()
            with suppress(self._av.FFmpegError):
                container.seek(self._origin + int(seconds / stream.time_base), stream=stream)
                frames = self._frames(container, stream)
                # A decoder may shorten the first frame after a seek, as if it were the file's.
                frame = next(islice(frames, 1, None), None)
                if frame and frame.pts is not None and (start := self._position_of(frame)) <= first:
                    return chain([frame], frames), start
        # Also where the container cannot seek, or lands too late.
        container, stream = self._open()
        return self._frames(container, stream), 0


def _to_floats(frame: Any, channels: int) -> NDArray[np.float32]:
    """`[L, C]`. FFmpeg's own conversion would start a pool of threads for each clip."""
    dtype = np.dtype(_SAMPLE_TYPES[frame.format.name.removesuffix("p")])
    if frame.format.is_planar:
        planes = [np.frombuffer(plane, dtype, frame.samples) for plane in frame.planes[:channels]]
        stored = np.stack(planes, axis=1)
    else:
        stored = np.frombuffer(frame.planes[0], dtype, frame.samples * channels)
    samples = stored.astype(np.float32).reshape(-1, channels)
    if dtype.kind != "f":
        samples *= 2.0 ** (1 - 8 * dtype.itemsize)
        samples -= dtype.kind == "u"
    return samples


def _packets(container: Any, stream: Any) -> Iterator[Any]:
    """FFmpeg passes over damage in Matroska, which would then look like a pause."""
    if not container.format.name.startswith("matroska"):
        yield from container.demux(stream)
        return
    min_jump = _MIN_JUMP_SECONDS / stream.time_base
    end_time, end_byte = None, 0
    for packet in container.demux():
        if packet.stream.index == stream.index:
            if packet.pts is not None and packet.pos is not None:
                is_jump = end_time is not None and packet.pts - end_time > min_jump
                if is_jump and packet.pos > end_byte + _MAX_FRAMING_BYTES:
                    raise AudioError(
                        f"the file is damaged: audio is missing before byte {packet.pos}"
                    )
                end_time, end_byte = (
                    packet.pts + (packet.duration or 0),
                    max(end_byte, packet.pos),
                )
            yield packet
        if end_byte is not None:
            end_byte += packet.size + (
                0 if packet.stream.index == stream.index else _MAX_FRAMING_BYTES
            )


def open_with_ffmpeg(content: ClipBytes, limits: Limits, cleanup: ExitStack) -> FfmpegClip:
    try:
        av = import_optional("av", package="av", purpose="reading M4A, WebM and similar formats")
    except MissingDependencyError as error:
        if _SIGNATURES.match(content.read_at(0, 12)):
            raise
        raise AudioError(f"{_NOT_AUDIO}; {error}") from None
    return FfmpegClip(av, content, limits, cleanup)


def _promised_seconds(container: Any, stream: Any) -> Fraction | None:
    if container.format.name.split(",")[0] not in _FORMATS_WITH_DURATION:
        return None
    if stream.duration:
        return Fraction(stream.duration * stream.time_base)
    if container.duration and len(container.streams) == 1:
        return Fraction(container.duration - max(0, container.start_time or 0), 1_000_000)
    return None
