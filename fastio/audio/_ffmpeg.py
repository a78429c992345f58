"""M4A, WebM and the other formats that only FFmpeg reads, through PyAV."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio._system import import_optional
from fastio.audio._bytes import ClipBytes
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
# Lossy decoders need some audio before a segment to settle.
_WARM_UP_SECONDS = 0.5
# Headers count the encoder's delay and padding in different ways.
_MAX_SHORTFALL_SECONDS = 0.3
# Without PyAV such a file is not a bad row, to be skipped: MP4, Matroska, AAC, WMA and others.
_SIGNATURES = re.compile(
    rb"....ftyp|\x1a\x45\xdf\xa3|\xff[\xf0\xf1\xf8\xf9]|\x30\x26\xb2\x75|#!AMR|wvpk|RIFF....AVI ",
    re.DOTALL,
)
_NOT_AUDIO = "it is not audio in a known format, or its header is damaged or cut off"


class FfmpegClip:
    """Its `samples` may be off by the codec's padding; a read to the end gives all there is."""

    def __init__(self, av: Any, content: ClipBytes, limits: Limits, cleanup: ExitStack) -> None:
        self._av, self._content, self._limits, self._cleanup = av, content, limits, cleanup
        with self._translated_errors(_NOT_AUDIO):
            container, stream = self._open()
            # Only a decoded frame has the true format: HE-AAC doubles its rate and channels.
            if (frame := next(self._frames(container, stream), None)) is None:
                raise AudioError(_NOT_AUDIO)
            self.sample_rate: int = frame.sample_rate
            self.channels: int = frame.layout.nb_channels
            self._origin_seconds: Fraction = (frame.pts or 0) * stream.time_base
            self._promised_seconds = _promised_seconds(container, stream)
            seconds = self._promised_seconds or self._demuxed_seconds(container, stream)
        self.samples: int = max(frame.samples, round(seconds * self.sample_rate))

    def read(self, first: int, count: int, channel: int) -> NDArray[np.float32]:
        end = first + count
        to_the_end, position, parts = end == self.samples, 0, []
        with self._translated_errors("the file is damaged or cut off"):
            for start, samples in self._decode_from(first):
                position = start + len(samples)
                if position > first:
                    parts.append(samples[max(0, first - start) :])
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
        return _core.select_channels(
            np.concatenate(parts)[: None if to_the_end else count], channel
        )

    @contextmanager
    def _translated_errors(self, cause: str) -> Iterator[None]:
        try:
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
        for number, packet in enumerate(container.demux(stream)):
            try:
                yield from packet.decode()
            except self._av.InvalidDataError:
                # A recording of a live stream may start in the middle of a frame.
                if number > 0 or _promised_seconds(container, stream):
                    raise

    def _demuxed_seconds(self, container: Any, stream: Any) -> Fraction:
        end = 0
        for packet in container.demux(stream):
            end = max(end, (end if packet.pts is None else packet.pts) + (packet.duration or 0))
        return Fraction(end * stream.time_base - self._origin_seconds)

    def _decode_from(self, first: int) -> Iterator[tuple[int, NDArray[np.float32]]]:
        """`[L, C]` pieces with their positions, from `first` or before it."""
        frames, position = self._seek(first)
        to_float = self._av.AudioResampler(format="flt")
        for frame in frames:
            if (frame.sample_rate, frame.layout.nb_channels) != (self.sample_rate, self.channels):
                raise AudioError("its sample rate or channels change mid-stream; re-encode it")
            try:
                converted = to_float.resample(frame)
            except ValueError:
                raise AudioError("its sample format changes mid-stream; re-encode it") from None
            for part in converted:
                yield position, part.to_ndarray().reshape(-1, self.channels)
                position += part.samples

    def _seek(self, first: int) -> tuple[Iterator[Any], int]:
        seconds = first / self.sample_rate - _WARM_UP_SECONDS
        if seconds > 0:
            container, stream = self._open()
            with suppress(self._av.FFmpegError):
                container.seek(
                    int((self._origin_seconds + seconds) / stream.time_base), stream=stream
                )
                frames = self._frames(container, stream)
                if (frame := next(frames, None)) is not None and frame.pts is not None:
                    start = (frame.pts * stream.time_base - self._origin_seconds) * self.sample_rate
                    if start <= first:
                        return chain([frame], frames), round(start)
        # Also where the container cannot seek, or lands too late.
        container, stream = self._open()
        return self._frames(container, stream), 0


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
