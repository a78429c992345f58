"""Layer III streams with the features that encoders leave out. Their main data is random, which
is valid, since every Huffman table is a complete code."""

import numpy as np

RATES = [44100, 48000, 32000, 22050, 24000, 16000, 11025, 12000, 8000]
MODES = {"mono": 0xC0, "left-right": 0x00, "mid-side": 0x60, "intensity": 0x50, "both": 0x70}
SMALL_TABLES = [0, 1, 2, 3, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15]
LINBITS_TABLES = list(range(16, 32))
_NORMAL, _START, _SHORT, _STOP = range(4)
_THREE_BIT_POSITIONS = 258


def _packed(fields):
    bits = "".join(format(int(value), f"0{width}b") for value, width in fields)
    return int(bits, 2).to_bytes(len(bits) // 8, "big")


def _block_types(rng, count):
    types = [_NORMAL]
    while len(types) < count:
        is_narrow = types[-1] in (_START, _SHORT)
        types.append(rng.choice([_SHORT, _STOP] if is_narrow else [_NORMAL, _START]))
    return types


def _granule(rng, is_mpeg1, bits, compress, block_type, tables, is_mixed):
    has_linbits = max(tables) > 15
    pairs = rng.integers(0, max(0, bits - 200) // (26 if has_linbits else 13) + 1)
    fields = [(bits, 12), (pairs, 9), (rng.integers(8) + (125 if has_linbits else 165), 8)]
    fields += [(compress, 4 if is_mpeg1 else 9)]
    if block_type == _NORMAL:
        fields += [(0, 1), *((table, 5) for table in rng.choice(tables, 3))]
        fields += [(rng.integers(14), 4), (rng.integers(8), 3)]
    else:
        fields += [(1, 1), (block_type, 2), (is_mixed, 1)]
        fields += [*((table, 5) for table in rng.choice(tables, 2)), (rng.integers(512), 9)]
    return fields + [(rng.integers(2), 1) for _ in range(2 + is_mpeg1)]


def random_mp3(
    rate,
    mode,
    *,
    frames=30,
    tables=SMALL_TABLES,
    is_mixed=False,
    checksum=False,
    free_bytes=0,
    is_intensity_off=False,
    seed=0,
):
    rng = np.random.default_rng(seed)
    version, rate_code = divmod(RATES.index(rate), 3)
    is_mpeg1, channels = version == 0, 1 if mode == "mono" else 2
    granules = 1 + is_mpeg1
    has_mpeg2_positions = not is_mpeg1 and mode in ("intensity", "both")
    types = [_block_types(rng, frames * granules) for _ in range(channels)]
    if mode != "left-right":
        types = types[:1] * channels
    kilobits, bit_rate_code = [(256, 13), (128, 12), (64, 8)][version]
    data_bits = rng.integers(2, size=8 * 3000 * frames, dtype=np.uint8)
    parts, reservoir_bytes, data_bytes = [], 0, 0
    for frame in range(frames):
        padding = rng.integers(2)
        size = (free_bytes or 72_000 * granules * kilobits // rate) + padding
        rates = (0 if free_bytes else bit_rate_code) << 4 | rate_code << 2 | padding << 1
        header = bytes([0xFF, [0xFB, 0xF3, 0xE3][version] - checksum, rates, MODES[mode]])
        header += bytes(2 * checksum)
        payload_bytes = size - len(header) - [[9, 17], [17, 32]][is_mpeg1][channels - 1]
        available_bits = 8 * (reservoir_bytes + payload_bytes)
        bits = rng.integers(
            250, min(3600, available_bits // (granules * channels)), (granules, channels)
        )
        if mode in ("intensity", "both"):
            bits[:, 1] = rng.integers(200, 260, granules)

        fields = [(reservoir_bytes, 8 + is_mpeg1), (0, 7 - 2 * channels if is_mpeg1 else channels)]
        for own in types if is_mpeg1 else []:
            fields.append((0 if _SHORT in own[2 * frame : 2 * frame + 2] else rng.integers(16), 4))
        for (granule, channel), count in np.ndenumerate(bits):
            block_type = types[channel][frame * granules + granule]
            compress = rng.integers(16 if is_mpeg1 else 512)
            if channel == 1 and has_mpeg2_positions:
                compress = _THREE_BIT_POSITIONS + compress % 2
            fields += _granule(rng, is_mpeg1, count, compress, block_type, tables, is_mixed)
        # Decoders differ on a quadruple that runs past its granule. Ones make that one silent.
        ends = 8 * (data_bytes - reservoir_bytes) + bits.cumsum()
        for end in ends:
            data_bits[end - 30 : end + 4] = 1
        if has_mpeg2_positions:  # FFmpeg overlooks that all ones turn a band's intensity off.
            data_bits[ends[0] + 2 : ends[0] + 108 : 3] = 0
            data_bits[ends[0] : ends[0] + 108] |= is_intensity_off
        parts.append((header + _packed(fields), slice(data_bytes, data_bytes + payload_bytes)))
        data_bytes += payload_bytes
        reservoir_bytes = min((available_bits - bits.sum()) // 8, 256 * granules - 1)
    main_data = np.packbits(data_bits).tobytes()
    return b"".join(start + main_data[payload] for start, payload in parts)
