"""Reads a text file however it was saved: any Unicode encoding or line end, gzipped or not."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fastio.corpus.chunks import Options
from fastio.errors import CorpusError

BLOCK_BYTES = 1 << 20
_HEAD_BYTES = 1 << 16
_GZIP_MAGIC = b"\x1f\x8b"
_BYTE_ORDER_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def place(path: Path, line: int) -> str:
    return f"{path}, line {line}"


def read_blocks(
    path: Path, options: Options, block_bytes: int = BLOCK_BYTES
) -> Iterator[tuple[int, bytes]]:
    """Whole lines as valid UTF-8 that end in LF, each block with the number of its first line."""
    limit = options.limits.max_line_bytes
    line, pending = 1, b""
    try:
        # With reads no longer than the limit, only a block's first line can exceed it.
        for piece in _utf8_pieces(path, options, max(4, min(block_bytes, limit))):
            data = pending + piece
            if b"\r" in data:
                # A final CR may be half of a CRLF, so it waits for the next piece.
                data = data[:-1].replace(b"\r\n", b"\n") + data[-1:]
                data = data[:-2] + b"\n" if data.endswith(b"\r\n") else data
                data = data[:-1].replace(b"\r", b"\n") + data[-1:]
            first_end = data.find(b"\n")
            if (len(data) if first_end < 0 else first_end) > limit:
                raise CorpusError(
                    f"{place(path, line)}: the line is longer than {limit} bytes; if that is "
                    "intended, pass limits=Limits(max_line_bytes=...)"
                )
            end = data.rfind(b"\n") + 1
            block, pending = data[:end], data[end:]
            if block:
                yield line, _without_marks(block)
                line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace")
        line += (pending.decode() + before).replace("\r\n", "\n").replace("\r", "\n").count("\n")
        raise CorpusError(
            f"{place(path, line)}: byte 0x{error.object[error.start]:02x} is not "
            f"{options.encoding or error.encoding} text. Save the file as UTF-8, or name its "
            "encoding, as in encoding='cp1252' (Excel in western Europe and the Americas)"
        ) from None
    # DOS ended files with Ctrl-Z.
    if last := pending.rstrip(b"\r\x1a"):
        yield line, _without_marks(last) + b"\n"


def _without_marks(block: bytes) -> bytes:
    """Files that were joined with `cat` have a byte order mark at the start of later lines too."""
    if codecs.BOM_UTF8[:1] not in block:
        return block
    return block.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")


def _utf8_pieces(path: Path, options: Options, size: int) -> Iterator[bytes]:
    decoder, is_utf8 = None, False
    for piece in read_bytes(path, options, size):
        if decoder is None:
            encoding = _encoding_of(piece, options)
            decoder, is_utf8 = codecs.getincrementaldecoder(encoding)(), encoding == "utf-8"
        if is_utf8 and piece.isascii() and not decoder.getstate()[0]:
            yield piece
        else:
            yield decoder.decode(piece).encode()
    if decoder is not None:
        yield decoder.decode(b"", final=True).encode()


def _encoding_of(start: bytes, options: Options) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    if options.encoding is not None:
        return options.encoding
    # UTF-16 without a mark: manifests start with ASCII, in which every other byte is then zero.
    even, odd = start[0:16:2], start[1:16:2]
    if len(odd) > 1 and all(even) and not any(odd):
        return "utf-16-le"
    return "utf-16-be" if len(odd) > 1 and all(odd) and not any(even) else "utf-8"


def read_bytes(path: Path, options: Options, size: int) -> Iterator[bytes]:
    """The file in pieces, unpacked if it is gzipped."""
    limit = options.limits.max_decompressed_bytes
    try:
        with open(path, "rb") as file:
            if not file.peek(2).startswith(_GZIP_MAGIC):
                yield from iter(lambda: file.read(size), b"")
                return
            with gzip.GzipFile(fileobj=file) as unpacked:
                while piece := unpacked.read(size):
                    if unpacked.tell() > limit:
                        raise CorpusError(
                            f"{path} unpacks to more than {limit} bytes; if that is intended, "
                            "pass limits=Limits(max_decompressed_bytes=...)"
                        )
                    yield piece
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CorpusError(f"{path}: the gzip file is damaged or cut off ({error})") from None
    except OSError as error:
        raise CorpusError(f"{path}: {error.strerror or error}") from None


def read_lines(path: Path, options: Options) -> Iterator[tuple[int, str]]:
    """Every line, blank ones too, with its number and without its end."""
    for first, block in read_blocks(path, options):
        # Not splitlines(), which also breaks at characters that transcripts may hold.
        yield from enumerate(block.decode().split("\n")[:-1], first)


def read_text(path: Path, options: Options) -> str:
    """A small file's lines, as one line."""
    return " ".join(filter(None, (line.strip() for _, line in read_lines(path, options))))


def read_document(path: Path, options: Options) -> str:
    """The whole file, for formats that are often written on one long line."""
    try:
        data = b"".join(_utf8_pieces(path, options, BLOCK_BYTES))
    except UnicodeDecodeError:
        data = b"".join(block for _, block in read_blocks(path, options))  # Names the line.
    return data.decode().removeprefix("\ufeff").rstrip("\x1a")


def decode(data: bytes, where: str, options: Options) -> str:
    """Text that is not a file of its own."""
    encoding = _encoding_of(data, options)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise CorpusError(
            f"{where} is not {encoding} text; name its encoding with encoding="
        ) from None


def read_head(path: Path, options: Options) -> str:
    """The file's first lines, for detecting its format; never fails on what it holds."""
    start = next(read_bytes(path, options, _HEAD_BYTES), b"")
    text = start.decode(_encoding_of(start, options), "replace").removeprefix("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return (text.rpartition("\n")[0] or text) if len(start) == _HEAD_BYTES else text


def read_keyed_lines(path: Path, options: Options) -> dict[str, tuple[int, str]]:
    """Lines of the form `KEY rest`, as each key's line number and rest."""
    entries: dict[str, tuple[int, str]] = {}
    for number, line in read_lines(path, options):
        if words := line.split(None, 1):
            if words[0] in entries:
                raise CorpusError(
                    f"{place(path, number)}: {words[0]!r} is on line {entries[words[0]][0]} too"
                )
            entries[words[0]] = number, "".join(words[1:]).rstrip()
    return entries
