"""Segments of long remote recordings."""

import io
import os
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from fastio import _core
from fastio._util.threads import late_import
from fastio.audio.part import Part
from fastio.errors import AudioError, StorageError
from fastio.limits import Limits
from fastio.storage import files, remote
from fastio.storage.blocks import Block, Blocks
from fastio.storage.fetched import Fetched

_PAGE_BYTES = 256 << 10
_GZIP_MAGIC = b"\x1f\x8b"
_SAMPLE_TYPES = {"PCM_16": "int16", "PCM_24": "int32", "PCM_32": "int32", "FLOAT": "float32"}


def fetch_segment(url: str, part: Part, blocks: Blocks, limits: Limits) -> Part:
    """WAV and FLAC are read in pages, around the segment.

    Only a whole lossy recording decodes to the same samples as on a disk, so that is downloaded,
    once for all the segments that are asked for while `blocks` holds it.
    """
    with suppress(remote.NoRangesError):
        try:
            cut = _from_pages(url, part, blocks, limits)
        except files.ChangedError:  # Since its first page was read.
            blocks.forget((url, 0))
            cut = _from_pages(url, part, blocks, limits)
        if cut:
            return cut
    whole = blocks.load((url, "whole"), partial(remote.download, url))
    return part._replace(source=_as_source(url, whole))


def _from_pages(url: str, part: Part, blocks: Blocks, limits: Limits) -> Part | None:
    head = blocks.load((url, 0), partial(_write_head, url))
    size_bytes, version = head.details
    start = _content(head)[:4]
    if size_bytes <= _PAGE_BYTES and not start.startswith(_GZIP_MAGIC):  # A Content-Encoding.
        return part._replace(source=_as_source(url, head))
    if version is None or start not in (b"RIFF", b"RF64", b"fLaC"):
        return None
    failures: list[Exception] = []

    def read_page(start: int, stop: int) -> tuple[int, bytes]:
        first = start - start % _PAGE_BYTES
        read = partial(files.read_range, url, version, first, first + _PAGE_BYTES)
        try:
            if first and not failures:
                return first, _content(
                    blocks.load((url, version, first), lambda to: to.write(read()))
                )
        except (OSError, StorageError) as error:  # It could not pass through libsndfile.
            failures.append(error)
        return first, bytes(_PAGE_BYTES) if failures else _content(head)

    wav = _cut(files.RangeFile(size_bytes, read_page), part, limits)
    if failures:
        raise failures[0]
    if wav is None:
        return None
    source = Fetched.of(remote.shown(url), data=wav, version=version)
    return part._replace(source=source, offset_seconds=0.0, crop_seconds=-1.0, listed_seconds=-1.0)


def _cut(file: files.RangeFile, part: Part, limits: Limits) -> bytes | None:
    """The segment as a WAV file. None leaves the recording to the decoder, which names faults."""
    with late_import:
        import soundfile

    with suppress(soundfile.LibsndfileError), soundfile.SoundFile(file) as recording:
        if not (kind := _SAMPLE_TYPES.get(recording.subtype)):
            return None
        try:
            _core.check_audio_format(recording.samplerate, recording.channels, limits)
            first, count = _core.select_span(
                recording.samplerate,
                recording.frames,
                part.offset_seconds,
                part.crop_seconds,
                limits,
                _core.MAX_OVERSHOOT_SECONDS,
            )
        except AudioError:
            return None
        recording.seek(first)
        samples, wav = recording.read(count, kind), io.BytesIO()
        if len(samples) == count:
            soundfile.write(wav, samples, recording.samplerate, recording.subtype, format="WAV")
            return wav.getvalue()
    return None


def _write_head(url: str, output: BinaryIO) -> remote.State:
    data, state = remote.read(url, (0, _PAGE_BYTES))
    output.write(data)
    return state


def _content(block: Block) -> bytes:
    with open(block.path, "rb", buffering=0) as file:
        return os.read(file.fileno(), block.size_bytes)


def _as_source(url: str, block: Block) -> Fetched:
    return Fetched.of(remote.shown(url), block=block, version=block.details.version)
