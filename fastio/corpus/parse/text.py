"""Reads a text file however it was saved: any Unicode encoding or line end, gzipped or not."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, pairwise
from pathlib import Path

from fastio.corpus.parse.chunks import Options
from fastio.errors import CorpusError

BLOCK_BYTES = 1 << 20
_LF = "\n"
_HEAD_BYTES = 1 << 16
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_ALLOWANCE_BYTES = 64 << 20
_MARKED_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")


def place(path: Path, line: int) -> str:
    return f"{path}, line {line}"


def _read_bytes(path: Path, options: Options, size: int) -> Generator[bytes, None, None]:
    """The file in pieces, unpacked if it is gzipped."""
    options.inputs.note(path)
    limits = options.limits
    try:
        with path.open("rb") as file:
            if not file.peek(2).startswith(_GZIP_MAGIC):
                yield from iter(lambda: file.read(size), b"")
                return
            excess, stored = 0.0, 0
            with gzip.GzipFile(fileobj=file) as unpacked:
                while piece := unpacked.read(size):
                    allowed = (file.tell() - stored) * limits.max_gzip_ratio
                    excess, stored = max(0, excess + len(piece) - allowed), file.tell()
                    if unpacked.tell() > (limit := limits.max_decompressed_bytes):
                        raise _too_large(path, f"{limit} bytes", "max_decompressed_bytes")
                    if excess > _GZIP_ALLOWANCE_BYTES:
                        ratio = f"{limits.max_gzip_ratio:g} times its size"
                        raise _too_large(path, ratio, "max_gzip_ratio")
                    yield piece
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CorpusError(f"{path}: the gzip file is damaged or cut off ({error})") from None
    except OSError as error:
        raise CorpusError(f"{path}: {error.strerror or error}") from None


def _too_large(path: Path, size: str, limit: str) -> CorpusError:
    return CorpusError(
        f"{path} unpacks to more than {size}; if that is intended, pass limits=Limits({limit}=...)"
    )


def _encoding_of(start: bytes, options: Options) -> str:
    detected = json.detect_encoding(start[:4])
    return detected if detected in _MARKED_ENCODINGS else options.encoding or detected


def read_start(path: Path, options: Options, size: int = 512) -> bytes:
    """The first bytes, unpacked if the file is gzipped."""
    with closing(_read_bytes(path, options, size)) as pieces:
        return next(pieces, b"")


def read_pieces(path: Path, options: Options, size: int = BLOCK_BYTES) -> Iterator[tuple[int, str]]:
    """The file as text whose lines end in LF, each piece with the number of its first line."""
    pieces = _read_bytes(path, options, max(size, 4))
    first = next(pieces, b"")
    encoding = _encoding_of(first, options)
    options.applied.add("encoding")
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    line = 1
    for piece in chain([first], pieces, [b""]):
        try:
            text = decoder.decode(piece, final=not piece)
        except UnicodeDecodeError as error:
            before = _with_lf(error.object[: error.start].decode(encoding, "replace"))
            raise CorpusError(
                f"{place(path, line + before.count(_LF))}: byte 0x{error.object[error.start]:02x} "
                f"is not {encoding.removesuffix('-sig')} text. Save the file as UTF-8, or name its "
                "encoding, as in encoding='cp1252' (Excel in western Europe and the Americas)"
            ) from None
        except UnicodeError as error:
            raise CorpusError(f"{path}: {error}; is encoding= right?") from None
        if text:
            yield line, text
            line += text.count(_LF)


def _with_lf(text: str) -> str:
    return text.replace("\r\n", _LF).replace("\r", _LF)


def read_blocks(
    path: Path, options: Options, block_bytes: int = BLOCK_BYTES
) -> Iterator[tuple[int, bytes]]:
    """Whole lines as valid UTF-8 that end in LF, each block with the number of its first line."""
    limit = options.limits.max_line_bytes
    rest = b""
    # A byte becomes at most three, so only a line that began in an earlier piece can be too long.
    pieces = read_pieces(path, options, min(block_bytes, limit // 4))
    for piece, following in pairwise(chain(pieces, [None])):
        assert piece is not None
        line, data = piece[0], rest + piece[1].encode("utf-8", "replace")
        end = data.rfind(b"\n") + 1
        if (data.find(b"\n") if end else len(data)) > limit:
            raise CorpusError(
                f"{place(path, line)}: the line is longer than {limit} bytes; if that is "
                "intended, pass limits=Limits(max_line_bytes=...)"
            )
        if following is None and end < len(data):
            data = data.rstrip(b"\x1a") + b"\n"  # DOS ended files with Ctrl-Z.
            end = len(data)
        if end:
            yield line, _without_marks(data[:end])
        rest = data[end:]


def _without_marks(block: bytes) -> bytes:
    """Files that were joined with `cat` have a byte order mark for each."""
    if codecs.BOM_UTF8[:1] not in block:  # One byte is far quicker to look for.
        return block
    return block.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")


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
    return "".join(text for _, text in read_pieces(path, options)).rstrip("\x1a")


def decode(data: bytes, where: str, options: Options) -> str:
    """Text that is not a file of its own."""
    encoding = _encoding_of(data, options)
    options.applied.add("encoding")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        raise CorpusError(
            f"{where} is not {encoding} text; name its encoding, as in encoding='cp1252'"
        ) from None


def read_head(path: Path, options: Options) -> str:
    """The file's first lines, for detecting its format; never fails on what it holds."""
    start = read_start(path, options, _HEAD_BYTES)
    text = _with_lf(start.decode(_encoding_of(start, options), "replace"))
    return (text.rpartition(_LF)[0] or text) if len(start) == _HEAD_BYTES else text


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
