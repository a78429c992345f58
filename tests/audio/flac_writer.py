"""A small FLAC encoder, for the corners of the format that libFLAC's presets never reach."""

import numpy as np

STEREO_CODES = {"left-side": 8, "side-right": 9, "mid-side": 10}


def field(value, bits):
    return format(int(value) % (1 << bits), f"0{bits}b") if bits else ""


def to_bytes(bits):
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8, "big")


def with_crc(content, polynomial, bits):
    crc = 0
    for byte in content:
        crc ^= byte << (bits - 8)
        for _ in range(8):
            crc = (crc << 1 ^ (polynomial if crc >> (bits - 1) else 0)) % (1 << bits)
    return content + crc.to_bytes(bits // 8, "big")


def coded_number(number):
    if number < 0x80:
        return field(number, 8)
    length = next(length for length in range(2, 8) if number < 1 << (5 * length + 1))
    digits = field(number, 5 * length + 1)
    rest = (digits[start : start + 6] for start in range(7 - length, len(digits), 6))
    return "1" * length + "0" + digits[: 7 - length] + "".join("10" + six for six in rest)


def residual_partition(residuals, rice):
    if rice == "escape":
        width = max(abs(value) for value in [0, *residuals]).bit_length() + any(residuals)
        return "11111" + field(width, 5) + "".join(field(value, width) for value in residuals)
    codes = [2 * value if value >= 0 else -2 * value - 1 for value in residuals]
    k = min(30, max(0, (sum(codes) // max(1, len(codes))).bit_length() + rice))
    return field(k, 5) + "".join("0" * (code >> k) + "1" + field(code, k) for code in codes)


def subframe(samples, bits, *, coefficients=None, shift=0, wasted=0, partitions=1, rice=-1):
    """Verbatim without `coefficients`. `rice` is "escape", or is added to a fitting parameter."""
    samples, bits = [int(sample) >> wasted for sample in samples], bits - wasted
    flag = "1" + "0" * (wasted - 1) + "1" if wasted else "0"
    if len(set(samples)) == 1:
        return field(0, 7) + flag + field(samples[0], bits)
    if coefficients is None:
        return field(1, 7) + flag + "".join(field(sample, bits) for sample in samples)
    order, size = len(coefficients), len(samples) // partitions
    residuals = [
        sample - (sum(c * samples[i - 1 - lag] for lag, c in enumerate(coefficients)) >> shift)
        for i, sample in enumerate(samples)
    ]
    parts = [field(31 + order, 7), flag, *(field(sample, bits) for sample in samples[:order])]
    parts += [field(14, 4), field(shift, 5), *(field(c, 15) for c in coefficients)]
    parts += ["01", field(partitions.bit_length() - 1, 4)]
    for start in range(0, len(samples), size):
        parts.append(residual_partition(residuals[max(start, order) : start + size], rice))
    return "".join(parts)


def frame(
    samples, bits, number, *, stereo=None, rate_code=0, bits_code=0, by_sample=True, **coding
):
    """`samples` is `[C, L]` integers."""
    rows = [(row, bits) for row in samples]
    if stereo:
        side = samples[0] - samples[1], bits + 1
        mid = (samples[0] + samples[1]) >> 1, bits
        rows = {"left-side": [rows[0], side], "side-right": [side, rows[1]]}.get(
            stereo, [mid, side]
        )
    header = field(0xFFF8 + by_sample, 16) + field(7, 4) + field(rate_code, 4)
    header += field(STEREO_CODES.get(stereo, len(samples) - 1), 4) + field(bits_code, 3) + "0"
    header += coded_number(number) + field(samples.shape[1] - 1, 16)
    body = "".join(subframe(row, width, **coding) for row, width in rows)
    return with_crc(with_crc(to_bytes(header), 0x07, 8) + to_bytes(body), 0x8005, 16)


def stream_header(channels, bits, samples):
    sizes = field(16, 16) + field(65535, 16) + field(0, 48)
    layout = field(16000, 20) + field(channels - 1, 3) + field(bits - 1, 5) + field(samples, 36)
    return b"fLaC\x80\0\0\x22" + to_bytes(sizes + layout) + bytes(16)


def flac(samples, bits, *, block_sizes=(64,), first_number=0, **coding):
    content, start, sizes = stream_header(len(samples), bits, samples.shape[1]), 0, block_sizes
    while start < samples.shape[1]:
        content += frame(samples[:, start : start + sizes[0]], bits, first_number + start, **coding)
        start, sizes = start + sizes[0], np.roll(sizes, -1).tolist()
    return content
