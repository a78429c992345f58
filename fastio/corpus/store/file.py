"""The index's container: arrays, a checksum for each page of them, and JSON. See FORMAT.md."""

import fcntl
import itertools
import json
import mmap
import os
import struct
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from fastio._util.atomic import replacing
from fastio.errors import CorpusError
from fastio.storage import user_cache

VERSION = 2
"""Version 1 is the same, but for keys that it lacks."""
PAGE_SHIFT = 16

_PAGE_BYTES = 1 << PAGE_SHIFT
_PAGES_AHEAD = 32
_RESIDENT_PAGES = 256
_MAGIC = b"fastio index"
_FOOTER = struct.Struct("<QQ32sI12s")
"""The number of pages, the JSON's size, the digest of checksums and JSON, version and magic."""

# For all files together, since a mix may have hundreds.
_pages_read = itertools.count(1)
_recently_read: dict[int, "weakref.ref[IndexFile]"] = {}


class DamagedIndexError(CorpusError):
    """Building the index again mends it."""


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._checksums: list[int] = []
        self._size = 0
        self.contents: dict[str, Any] = {}
        """The JSON, which refers to the arrays."""

    def add(self, pieces: Iterable[NDArray[Any]], dtype: Any) -> dict[str, Any]:
        """Writes the pieces as one array, and says where."""
        start, kind = self._size, np.dtype(dtype).newbyteorder("<")
        for piece in pieces:
            self._write(np.ascontiguousarray(piece, kind).view(np.uint8).data)
        place = {"start": start, "count": (self._size - start) // kind.itemsize, "dtype": kind.str}
        self._write(memoryview(bytes(-self._size % 8)))
        return place

    def finish(self) -> None:
        text = json.dumps(self.contents, separators=(",", ":")).encode()
        trailer = np.array(self._checksums, "<u4").tobytes() + text
        footer = len(self._checksums), len(text), sha256(trailer).digest(), VERSION, _MAGIC
        self._file.writelines([trailer, _FOOTER.pack(*footer)])

    def _write(self, data: memoryview) -> None:
        """A page at a time, since Linux maps a file in pieces as large as the writes were."""
        while data:
            if not (used := self._size % _PAGE_BYTES):
                self._checksums.append(0)
            piece, data = data[: _PAGE_BYTES - used], data[_PAGE_BYTES - used :]
            self._file.write(piece)
            self._checksums[-1] = zlib.crc32(piece, self._checksums[-1])
            self._size += len(piece)


@contextmanager
def writing(path: Path) -> Iterator[Writer]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        yield (writer := Writer(file))
        writer.finish()


class IndexFile:
    """Mapped, so that a node holds it once. Each page is checked when it is first read.

    Args:
        is_disposable: Whether to delete it if it is damaged, so that the next start builds it.
    """

    def __init__(self, path: Path, is_disposable: bool, digest: str | None = None) -> None:
        self.path, self._is_disposable = path, is_disposable
        with open(path, "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) < _FOOTER.size:
                raise self.damage("it is cut off")
            if is_disposable:
                user_cache.mark_used(path)
                with suppress(OSError):  # The mapping keeps the lock, so the file is not dropped.
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            self.data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        self.data.madvise(mmap.MADV_RANDOM)
        pages, text_bytes, stated, version, magic = _FOOTER.unpack(self.data[-_FOOTER.size :])
        if magic != _MAGIC:
            raise self.damage("it is cut off, or not an index")
        if not 1 <= version <= VERSION:
            raise CorpusError(
                f"{path} is an index of version {version}, and this release reads versions "
                f"1 to {VERSION}; upgrade fastio"
            )
        self._size = max(size - _FOOTER.size - text_bytes - 4 * pages, 0)
        self.data.madvise(mmap.MADV_WILLNEED, self._size - self._size % mmap.PAGESIZE)
        trailer = self.data[self._size : -_FOOTER.size]
        if sha256(trailer).digest() != stated:
            raise self.damage("its checksum is wrong")
        self.digest: str = stated.hex()
        if digest not in (None, self.digest):
            raise CorpusError(f"{path} has been built anew since the corpus was opened")
        self._checksums = np.frombuffer(trailer, "<u4", pages).tolist()
        self.contents: dict[str, Any] = json.loads(trailer[4 * pages :])
        self.is_checked = bytearray(pages + 1)
        """For each page."""

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexFile, (self.path, self._is_disposable, self.digest)

    def check(self, start: int, stop: int) -> None:
        """To be called before these bytes are read."""
        last = (stop + _PAGE_BYTES - 1) >> PAGE_SHIFT
        is_asked_for = False
        while (page := self.is_checked.find(0, start >> PAGE_SHIFT, last)) >= 0:
            start = page << PAGE_SHIFT
            if not is_asked_for or page % _PAGES_AHEAD == 0:  # In case that they are on the disk.
                self.data.madvise(
                    mmap.MADV_WILLNEED, start, min(last - page, _PAGES_AHEAD) << PAGE_SHIFT
                )
                is_asked_for = True
            content = memoryview(self.data)[start : min(start + _PAGE_BYTES, self._size)]
            if zlib.crc32(content) != self._checksums[page]:
                raise self.damage(f"the checksum at byte {start} is wrong")
            self.is_checked[page] = 1
            if next(_pages_read) % _RESIDENT_PAGES == 0:
                for key in list(_recently_read):
                    if (reference := _recently_read.pop(key, None)) and (file := reference()):
                        file.let_go(0, file._size)
            _recently_read[id(self)] = weakref.ref(self)

    def check_spans(self, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> None:
        """`check` for many, which are seldom longer than a page."""
        firsts = starts >> PAGE_SHIFT
        for page in np.unique(
            firsts[np.frombuffer(self.is_checked, np.uint8)[firsts] == 0]
        ).tolist():
            self.check(page << PAGE_SHIFT, (page << PAGE_SHIFT) + 1)
        for span in np.flatnonzero((stops - 1) >> PAGE_SHIFT > firsts).tolist():
            self.check(int(starts[span]), int(stops[span]))

    def let_go(self, start: int, stop: int) -> None:
        """Unmaps pages, so that they do not count as this process's. The page cache keeps them."""
        start -= start % mmap.PAGESIZE
        if stop > start:
            self.data.madvise(mmap.MADV_DONTNEED, start, stop - start)

    def damage(self, cause: str) -> DamagedIndexError:
        remedy = "run `fastio index` again"
        if self._is_disposable:
            remedy = "the next start will build it again"
            with suppress(OSError):
                self.path.unlink()
        return DamagedIndexError(
            f"the index {self.path} is damaged ({cause}); {remedy}", kind="damaged"
        )
