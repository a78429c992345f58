"""Writes Matroska and MP4 in the ways that real writers do, and FFmpeg's own do not."""

import io
import struct
from itertools import pairwise
from typing import NamedTuple

import av

_CODEC_IDS = {"aac": b"A_AAC", "opus": b"A_OPUS", "vorbis": b"A_VORBIS", "flac": b"A_FLAC"}
_UNKNOWN_SIZE = b"\x01" + b"\xff" * 7


class Track(NamedTuple):
    codec: str
    setup: bytes
    rate: int
    channels: int
    packets: list[bytes]
    milliseconds: list[int]


def track_of(content):
    with av.open(io.BytesIO(content)) as container:
        context = container.streams.audio[0].codec_context
        packets = [packet for packet in container.demux(audio=0) if packet.size]
        times = [round(1000 * (each.pts - packets[0].pts) * each.time_base) for each in packets]
        format = (context.extradata, context.sample_rate, context.layout.nb_channels)
        return Track(context.name, *format, [bytes(packet) for packet in packets], times)


def _number(value):
    return (1 << 28 | value).to_bytes(4, "big")


def element(id, *parts, is_sized=True):
    body = b"".join(p.to_bytes(8, "big", signed=True) if isinstance(p, int) else p for p in parts)
    return bytes.fromhex(id) + (_number(len(body)) if is_sized else _UNKNOWN_SIZE) + body


def _block(frames, milliseconds, lacing):
    sizes = [len(frame) for frame in frames[:-1]]
    flags, table = 0, b""
    if lacing == "xiph":
        flags, table = 2, b"".join(b"\xff" * (size // 255) + bytes([size % 255]) for size in sizes)
    elif lacing == "ebml" and sizes:
        steps = [size - last + 2**27 - 1 for last, size in pairwise(sizes)]
        flags, table = 6, b"".join(map(_number, [sizes[0], *steps]))
    elif lacing == "fixed":
        flags = 4
    count = bytes([len(sizes)]) if flags else b""
    return b"\x81" + struct.pack(">hB", milliseconds, flags) + count + table + b"".join(frames)


def matroska(track, *, lacing=None, is_live=False, padding_ns=(), seconds=None):
    """Laces hold five frames. `padding_ns` maps a packet's number to the time that it drops."""
    step, clusters = 5 if lacing else 1, []
    for first in range(0, len(track.packets), 20):
        start, blocks = track.milliseconds[first], []
        for i in range(first, min(first + 20, len(track.packets)), step):
            block = _block(track.packets[i : i + step], track.milliseconds[i] - start, lacing)
            blocks.append(
                element("a0", element("a1", block), element("75a2", padding_ns[i]))
                if i in padding_ns
                else element("a3", block)
            )
        clusters.append(element("1f43b675", element("e7", start), *blocks, is_sized=not is_live))
    audio = element("b5", struct.pack(">d", track.rate)), element("9f", track.channels)
    codec = element("86", _CODEC_IDS[track.codec]), element("63a2", track.setup)
    entry = element("ae", element("d7", 1), element("83", 2), *codec, element("e1", *audio))
    duration = element("4489", struct.pack(">f", seconds * 1000)) if seconds else b""
    head = element("1549a966", element("2ad7b1", 10**6), duration), element("1654ae6b", entry)
    segment = element("18538067", *head, *clusters, is_sized=not is_live)
    return element("1a45dfa3", element("4282", b"matroska")) + segment


def box(name, *parts):
    body = b"".join(struct.pack(">i", p) if isinstance(p, int) else p for p in parts)
    return struct.pack(">I", 8 + len(body)) + name.encode() + body


def mp4(track, *, edits=(), gapless=None, durations=None, chunks=(7,), is_wide=False):
    """AAC. `edits` are (samples, first sample); `chunks` are the packets of each, in turn."""
    count, start = len(track.packets), box("ftyp", b"M4A ", 0)
    media, offsets, runs, first = b"", [], [], 0
    while first < count:
        size = min(chunks[len(offsets) % len(chunks)], count - first)
        media += b"other tracks"
        offsets.append(len(start) + 16 + len(media))
        if not runs or runs[-2] != size:
            runs += [len(offsets), size, 1]
        media += b"".join(track.packets[first : first + size])
        first += size
    durations = durations or [1024] * count
    config = bytes([5, len(track.setup)]) + track.setup
    decoder = bytes([4, 13 + len(config), 0x40, 0x15]) + bytes(11) + config
    descriptors = box("esds", 0, bytes([3, 3 + len(decoder), 0, 1, 0]) + decoder)
    format = struct.pack(">HHIHH", track.channels, 16, 0, track.rate, 0)
    places = [struct.pack(">Q" if is_wide else ">I", offset) for offset in offsets]
    table = box(
        "stbl",
        box("stsd", 0, 1, box("mp4a", 0, 1, 0, 0, format, descriptors)),
        box("stts", 0, count, *[number for each in durations for number in (1, each)]),
        box("stsc", 0, len(runs) // 3, *runs),
        box("stsz", 0, 0, count, *map(len, track.packets)),
        box("co64" if is_wide else "stco", 0, len(places), *places),
    )
    times = (0, 0, 0, track.rate, sum(durations))
    handler = box("hdlr", 0, 0, b"soun", bytes(13))
    entries = [number for edit in edits for number in (*edit, 0x10000)]
    trak = box(
        "trak",
        box("tkhd", 1, 0, 0, 1, bytes(68)),
        box("edts", box("elst", 0, len(edits), *entries)) if edits else b"",
        box("mdia", box("mdhd", *times, 0), handler, box("minf", table)),
    )
    tags = b""
    if gapless:
        text = " 00000000 {:08X} {:08X} {:016X} 00000000".format(*gapless).encode()
        label = box("mean", 0, b"com.apple.iTunes"), box("name", 0, b"iTunSMPB")
        items = box("ilst", box("----", *label, box("data", 1, 0, text)))
        tags = box("udta", box("meta", 0, box("hdlr", 0, 0, b"mdirappl", bytes(9)), items))
    wide_media = struct.pack(">I4sQ", 1, b"mdat", 16 + len(media)) + media
    return start + wide_media + box("moov", box("mvhd", *times, bytes(80)), trak, tags)
