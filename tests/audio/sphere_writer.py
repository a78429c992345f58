"""Writes NIST SPHERE, also with the shorten compression that the LDC's corpora use."""

import numpy as np

_DIFFERENCE, _QUIT, _BLOCK_SIZE = 1, 4, 5
_SIGNED_LITTLE_ENDIAN = 5


def sphere(body, *, header_bytes=1024, **fields):
    lines = [
        f"{name} -i {value}" if isinstance(value, int) else f"{name} -s{len(value)} {value}"
        for name, value in fields.items()
    ]
    header = "\n".join(["NIST_1A", f"{header_bytes:7}", *lines, "end_head\n"])
    return header.encode().ljust(header_bytes) + body


def _rice(value, low_bits):
    return "0" * (value >> low_bits) + f"{1 << low_bits | value & (1 << low_bits) - 1:b}"


def _long(value):
    return _rice(value.bit_length(), 2) + _rice(value, value.bit_length())


def sphere_with_shorten(samples, coding="pcm"):
    """`samples` are `[L, C]` of int16, at 16 kHz."""
    count, channels = samples.shape
    # After the type and the channels: the block's size, and no predictor, means or skipped bytes.
    bits = [_long(field) for field in (_SIGNED_LITTLE_ENDIAN, channels, 256, 0, 0, 0)]
    differences = np.diff(samples.astype(int), axis=0, prepend=0)
    for block in np.split(differences, range(256, count, 256)):
        if len(block) < 256:
            bits += [_rice(_BLOCK_SIZE, 2), _long(len(block))]
        for channel in block.T.tolist():
            bits += [_rice(_DIFFERENCE, 2), _rice(9, 3)]
            bits += [_rice(2 * value if value >= 0 else -2 * value - 1, 10) for value in channel]
    text = "".join(bits) + _rice(_QUIT, 2)
    text += "0" * (-len(text) % 32)
    return sphere(
        b"ajkg\2" + int(text, 2).to_bytes(len(text) // 8, "big"),
        channel_count=channels,
        sample_count=count,
        sample_rate=16000,
        sample_n_bytes=2,
        sample_byte_format="01",
        sample_coding=f"{coding},embedded-shorten-v2.00",
    )
