"""Reads a text file however it was saved: any Unicode encoding or line end, gzipped or not."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from fastio.corpus.parse.chunks import Options
from fastio.errors import CorpusError
from fastio.limits import Limits

BLOCK_BYTES = 1 << 20
_HEAD_CHARACTERS = 1 << 16
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_ALLOWANCE_BYTES = 256 << 20
_MARKED_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")

# A byte that does not decode becomes a lone surrogate, so that its line can be named.
_KEEP_BAD_BYTE = "fastio-keep-bad-byte"


def _keep_bad_byte(error: Any) -> tuple[str, int]:
    return chr(0xDC00 + error.object[error.start]), error.end


codecs.register_error(_KEEP_BAD_BYTE, _keep_bad_byte)


def place(path: Path, line: int) -> str:
    return f"{path}, line {line}"


@contextmanager
def open_text(path: Path, options: Options, errors: str = "strict") -> Iterator[TextIO]:
    """The file as text whose lines end in LF. Whatever goes wrong in reading is a CorpusError."""
    try:
        with _open_bytes(path, options, is_read_whole=errors != "replace") as file:
            yield io.TextIOWrapper(file, _encoding_of(file.peek(4), options), errors)
    except UnicodeError as error:
        if errors == "strict":
            for _ in read_blocks(path, options):  # Names the line.
                pass
        raise CorpusError(f"{path}: {error}; is encoding= right?") from None


def _encoding_of(start: bytes, options: Options) -> str:
    detected = json.detect_encoding(start[:4])
    return detected if detected in _MARKED_ENCODINGS else options.encoding or detected


@contextmanager
def _open_bytes(path: Path, options: Options, *, is_read_whole: bool) -> Iterator[Any]:
    options.inputs.note(path)
    try:
        with open(path, "rb") as file:
            if not file.peek(2).startswith(_GZIP_MAGIC):
                yield file
                return
            if is_read_whole:
                _check_unpacked_size(path, file, options.limits)
            with gzip.GzipFile(fileobj=file) as unpacked:
                yield unpacked
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CorpusError(f"{path}: the gzip file is damaged or cut off ({error})") from None
    except OSError as error:
        raise CorpusError(f"{path}: {error.strerror or error}") from None


def _check_unpacked_size(path: Path, file: io.BufferedReader, limits: Limits) -> None:
    """Unpacks the file and keeps nothing, which is far quicker than running out of memory."""
    excess, stored = 0.0, 0
    with gzip.GzipFile(fileobj=file) as unpacked:
        while piece := unpacked.read(BLOCK_BYTES):
            excess = max(0, excess + len(piece) - (file.tell() - stored) * limits.max_gzip_ratio)
            stored = file.tell()
            if unpacked.tell() > limits.max_decompressed_bytes:
                size, name = f"{limits.max_decompressed_bytes} bytes", "max_decompressed_bytes"
            elif excess > _GZIP_ALLOWANCE_BYTES:
                size, name = f"{limits.max_gzip_ratio:g} times its size", "max_gzip_ratio"
            else:
                continue
            raise CorpusError(
                f"{path} unpacks to more than {size}; if that is intended, pass "
                f"limits=Limits({name}=...)"
            )
    file.seek(0)


def read_bytes(path: Path, options: Options, size: int) -> Iterator[bytes]:
    """The file in pieces, unpacked if it is gzipped; for a look at its start."""
    with _open_bytes(path, options, is_read_whole=False) as file:
        yield from iter(lambda: file.read(size), b"")


def read_blocks(
    path: Path, options: Options, block_bytes: int = BLOCK_BYTES
) -> Iterator[tuple[int, bytes]]:
    """Whole lines as valid UTF-8 that end in LF, each block with the number of its first line."""
    limit = options.limits.max_line_bytes
    line = 1
    with open_text(path, options, _KEEP_BAD_BYTE) as file:
        # A character is at most four bytes, so only a block's last line can exceed the limit.
        while text := file.read(max(1, min(block_bytes, limit // 4))):
            text += "" if text.endswith("\n") else file.readline(limit + 1)
            block = _as_utf8(text, path, line, file.encoding)
            if len(block) - block.endswith(b"\n") - (block.rfind(b"\n", 0, -1) + 1) > limit:
                last = line + block.count(b"\n", 0, -1)
                raise CorpusError(
                    f"{place(path, last)}: the line is longer than {limit} bytes; if that is "
                    "intended, pass limits=Limits(max_line_bytes=...)"
                )
            if "\ufeff" in text:  # Files that were joined with `cat` have one for each.
                block = block.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
            if not block.endswith(b"\n"):
                block = block.rstrip(b"\x1a") + b"\n"  # DOS ended files with Ctrl-Z.
            yield line, block
            line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def _as_utf8(text: str, path: Path, first_line: int, encoding: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        line = first_line + text.count("\n", 0, error.start)
        raise CorpusError(
            f"{place(path, line)}: byte 0x{ord(text[error.start]) & 0xFF:02x} is not "
            f"{encoding.removesuffix('-sig')} text. Save the file as UTF-8, or name its "
            "encoding, as in encoding='cp1252' (Excel in western Europe and the Americas)"
        ) from None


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
    with open_text(path, options) as file:
        return file.read().rstrip("\x1a")


def decode(data: bytes, where: str, options: Options) -> str:
    """Text that is not a file of its own."""
    encoding = _encoding_of(data, options)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        raise CorpusError(
            f"{where} is not {encoding} text; name its encoding with encoding="
        ) from None


def read_head(path: Path, options: Options) -> str:
    """The file's first lines, for detecting its format; never fails on what it holds."""
    with open_text(path, options, "replace") as file:
        text = file.read(_HEAD_CHARACTERS)
    return (text.rpartition("\n")[0] or text) if len(text) == _HEAD_CHARACTERS else text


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
