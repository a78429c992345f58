"""The sizes that containers state. The libraries read what is left of a cut file without a word."""

import re
import struct

from fastio.audio._bytes import ClipBytes
from fastio.errors import AudioError

# Writers that cannot seek back leave a size of about 2 GiB or more.
MIN_PLACEHOLDER_BYTES = 0x7F000000

_ASF_HEADER = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
_ASF_DATA = bytes.fromhex("3626b2758e66cf11a6d900aa0062ce6c")
_FLV_FILE_SIZE = re.compile(rb"\0\x08filesize\0(.{8})", re.DOTALL)
_MAX_CHUNKS = 100_000


def require_stated_size(content: ClipBytes) -> None:
    """Raises an AudioError if the container says that its audio goes on past the file's end."""
    head = content.read_at(0, 128)
    if head.startswith(b"caff"):
        end = _caf_end(content)
    elif head.startswith(_ASF_HEADER):
        end = _asf_end(content, head)
    elif head.startswith(b"RIFF") and head[8:12] == b"AVI ":
        size = int.from_bytes(head[4:8], "little")
        end = 8 + size if size < MIN_PLACEHOLDER_BYTES else 0
    elif head.startswith(b"FLV") and (found := _FLV_FILE_SIZE.search(content.read_at(0, 1024))):
        end = struct.unpack(">d", found[1])[0]
    else:
        return
    if end > content.size:
        raise AudioError(
            f"the file is cut off: it holds {content.size} of the {end:.0f} bytes that its header "
            "promises"
        )


def _caf_end(content: ClipBytes) -> int:
    position = 8
    for _ in range(_MAX_CHUNKS):
        if len(chunk := content.read_at(position, 12)) < 12:
            break
        position += 12 + max(0, int.from_bytes(chunk[4:], "big", signed=True))  # -1: unknown
        if chunk.startswith(b"data"):
            break
    return position


def _asf_end(content: ClipBytes, head: bytes) -> int:
    """The end of the data object, which follows the header. A broadcast gives it no size."""
    start = int.from_bytes(head[16:24], "little")
    data = content.read_at(start, 24)
    return start + (int.from_bytes(data[16:], "little") if data.startswith(_ASF_DATA) else 0)
