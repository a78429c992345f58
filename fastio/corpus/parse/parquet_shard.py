"""A Parquet file with embedded audio, which is read a row group at a time."""

import functools
from dataclasses import dataclass
from typing import Any, BinaryIO

from fastio.corpus.parse import embedded, embedded_lists
from fastio.storage import files
from fastio.storage.shards import BLOCK_BYTES, Extent, Shard

GROUP_SHIFT = 32
"""A row's position is its group's number, shifted by this, plus its number in the group.

Where rows list their clips, it is the clips that are numbered so.
"""
CLIPS_AT_ONCE = 32


@dataclass(frozen=True)
class ParquetShard(Shard):
    column: str

    is_packed = True

    def extent(self, start: int, size_bytes: int) -> Extent:
        group = start >> GROUP_SHIFT
        return group << GROUP_SHIFT, (group + 1) << GROUP_SHIFT

    def bytes_through(self, start: int, size_bytes: int) -> int:
        return (start % (1 << GROUP_SHIFT) + 1) * size_bytes

    def place(self, start: int) -> str:
        group, row = divmod(start, 1 << GROUP_SHIFT)
        return f"row {row} of row group {group}"

    def unpack(self, extent: Extent, output: BinaryIO) -> list[int]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        bounds = [0]
        try:
            with files.opened(self.location, self.version, ahead_bytes=1 << 16) as stored:
                file = pq.ParquetFile(stored, metadata=_footer(self), buffer_size=2 * BLOCK_BYTES)
                group = [extent[0] >> GROUP_SHIFT]
                for batch in file.iter_batches(CLIPS_AT_ONCE, group, [self.column], False):
                    cells = batch.column(0)
                    if embedded_lists.is_nested(cells.type):
                        cells = [clip for cell in cells for clip in embedded_lists.clips_in(cell)]
                    for cell in cells:
                        bounds.append(
                            bounds[-1] + output.write(embedded.encoded_audio(cell) or b"")
                        )
        except pa.ArrowException as error:
            raise OSError(f"it is damaged ({error})") from None
        return bounds


@functools.lru_cache(256)
def _footer(shard: ParquetShard) -> Any:
    import pyarrow.parquet as pq

    with files.opened(shard.location, shard.version, ahead_bytes=0) as stored:
        return pq.read_metadata(stored)
