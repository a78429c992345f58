"""Files that hold many clips, and the least of each that can be read on its own."""

import gzip
import shutil
import tempfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import BinaryIO, ClassVar

from fastio.storage import files, remote
from fastio.storage.blocks import own_folder

SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".parquet")

BLOCK_BYTES = 4 << 20
"""What one request takes, and the run of a shard that an epoch's plan keeps together."""

Extent = tuple[int, int]
"""A first position and the one after the last, in a shard's own unit."""


def span_in(bounds: list[int] | None, position: int, size_bytes: int) -> tuple[int, int]:
    """A row's start and size in an unpacked extent, from what `Shard.unpack` gave."""
    if bounds:
        return bounds[position], bounds[position + 1] - bounds[position]
    return position, size_bytes


@dataclass(frozen=True)
class Shard:
    """An uncompressed tar file: a row is a range of its bytes."""

    location: str
    version: str
    """That which was indexed. No other is ever read."""

    is_packed: ClassVar[bool] = False
    """Whether reading a row costs unpacking its neighbours."""

    @property
    def is_in_place(self) -> bool:
        """Whether a decoder can open the shard itself."""
        return not self.is_packed and not remote.is_url(self.location)

    @property
    def folder_and_name(self) -> tuple[str, str]:
        """Together, the path that its rows show. A signature, which expires, is no part of it."""
        folder, _, name = remote.shown(self.location).rpartition("/")
        return f"{folder}/", name

    def extent(self, start: int, size_bytes: int) -> Extent:
        """The least that holds a row."""
        return start, start + size_bytes

    def bytes_through(self, start: int, size_bytes: int) -> int:
        """In a packed shard, about how much of its extent ends with this row."""
        return start + size_bytes

    def unpack_rows(
        self, extent: Extent, sizes: Mapping[int, int], output: BinaryIO
    ) -> dict[int, tuple[int, int]]:
        """Writes some rows of a packed extent, and gives each one's start and size there."""
        spans = {}
        with tempfile.TemporaryFile(dir=own_folder()) as whole:
            bounds = self.unpack(extent, whole)
            for position, size_bytes in sizes.items():
                start, size = span_in(bounds, position - extent[0], size_bytes)
                whole.seek(start)
                spans[position] = output.tell(), output.write(whole.read(size))
        return spans

    def place(self, start: int) -> str:
        """Where a row is, for messages."""
        return f"at byte {start}"

    def unpack(self, extent: Extent, output: BinaryIO) -> list[int] | None:
        """Writes an extent. Where positions are rows, gives the bounds of their bytes."""
        if extent[0] < extent[1]:
            files.download_range(self.location, self.version, *extent, output)
        return None


@dataclass(frozen=True)
class SeekableShard(Shard):
    """A tar file of long recordings, whose headers say at which bytes a span lies."""


@dataclass(frozen=True)
class GzipShard(Shard):
    """A tar.gz file: a row is a range of what it unpacks to."""

    is_packed = True

    def extent(self, start: int, size_bytes: int) -> Extent:
        return 0, 0

    def unpack(self, extent: Extent, output: BinaryIO) -> None:
        try:
            with (
                files.opened(self.location, self.version, ahead_bytes=2 * BLOCK_BYTES) as file,
                gzip.open(file) as unpacked,
            ):
                shutil.copyfileobj(unpacked, output, 1 << 20)
        except (EOFError, zlib.error) as error:
            raise OSError(f"it is damaged ({error})") from None
