"""Takes Ogg files apart and puts them together in ways that encoders at hand do not."""

import hashlib
import struct
import zlib
from typing import NamedTuple

CONTINUED, FIRST, LAST = 1, 2, 4
_HEADER = struct.Struct("<4sxBqIIIB")
_MIRROR = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Page(NamedTuple):
    flags: int
    granule: int
    serial: int
    sequence: int
    lacing: bytes
    body: bytes

    def encode(self):
        content = _HEADER.pack(b"OggS", *self[:4], 0, len(self.lacing)) + self.lacing + self.body
        # Ogg's checksum is zlib's, with the bits in the other order and no inversions.
        checksum = zlib.crc32(content.translate(_MIRROR), 0xFFFFFFFF) ^ 0xFFFFFFFF
        return content[:22] + checksum.to_bytes(4, "big").translate(_MIRROR) + content[26:]


def split(content):
    pages, position = [], 0
    while position < len(content):
        _, *fields, _, segments = _HEADER.unpack_from(content, position)
        start = position + _HEADER.size + segments
        lacing = content[start - segments : start]
        position = start + sum(lacing)
        pages.append(Page(*fields, lacing, content[start:position]))
    return pages


def join(pages):
    return b"".join(page.encode() for page in pages)


def repaged(content, segments):
    """With few segments on a page, so that packets span pages. Added pages state no position."""
    pages = []
    for page in split(content):
        body = page.body
        for start in range(0, len(page.lacing), segments):
            lacing, is_end = (
                page.lacing[start : start + segments],
                start + segments >= len(page.lacing),
            )
            flags = (page.flags & LAST if is_end else 0) | (0 if pages else FIRST)
            flags |= CONTINUED if pages and pages[-1].lacing[-1] == 255 else 0
            granule = page.granule if is_end else -1
            pages.append(Page(flags, granule, page.serial, len(pages), lacing, body[: sum(lacing)]))
            body = body[sum(lacing) :]
    return join(pages)


def noise_opus(seconds, *, seed=0):
    """16 kHz Opus at 32 kb/s, the same on every machine: any bits make a valid CELT frame."""
    head = b"OpusHead" + struct.pack("<BBHIhB", 1, 1, 0, 16000, -20000, 0)
    pages = [Page(FIRST, 0, 1, 0, b"\x13", head), Page(0, 0, 1, 1, b"\x10", b"OpusTags" + bytes(8))]
    for second in range(seconds):
        body = bytearray(hashlib.shake_128(f"{seed} {second}".encode()).digest(50 * 80))
        body[::80] = b"\xb8" * 50  # wideband CELT, one frame of 20 ms
        flags = LAST if second == seconds - 1 else 0
        pages.append(Page(flags, 48000 * (second + 1), 1, second + 2, bytes([80] * 50), body))
    return join(pages)
