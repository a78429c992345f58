import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastio import _core
from fastio.audio.decode import CHANNEL_MEAN
from fastio.audio.probe import probe
from fastio.errors import AudioError
from fastio.limits import DEFAULT_LIMITS
from tests.audio.signals import decoded, encoded, id3v2_tag, in_memory, soundfile_samples, voice

PLAIN = encoded(voice(1000), "WAV")
SAMPLES = soundfile_samples(PLAIN)
FMT, BODY = PLAIN[20:36], PLAIN[44:]


def chunk(name, body, size=None):
    return name + struct.pack("<I", len(body) if size is None else size) + body


def wav(*chunks, size=None):
    return chunk(b"RIFF", b"WAVE" + b"".join(chunks), size)


def fmt(channels=1, rate=16000, bits=16):
    block = channels * ((bits + 7) // 8)
    return chunk(b"fmt ", struct.pack("<HHIIHH", 1, channels, rate, 0, block % 65536, bits))


@pytest.mark.parametrize("channels", [1, 2, 5])
@pytest.mark.parametrize(
    ("format", "endian"), [("WAV", "LITTLE"), ("WAV", "BIG"), ("WAVEX", "FILE"), ("RF64", "FILE")]
)
def test_every_encoding_matches_soundfile(simd_level, format, endian, channels):
    noise = np.random.default_rng(0).uniform(-1, 1, (70_001 // channels, channels))
    for subtype in ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"]:
        content = encoded(noise, format, subtype, endian=endian)
        expected = soundfile_samples(content)
        assert _core.open_audio(in_memory(content), DEFAULT_LIMITS) is not None
        assert np.array_equal(decoded(content), expected)
        assert np.array_equal(decoded(content, CHANNEL_MEAN), expected.mean(axis=0))
        assert np.array_equal(decoded(content, channels - 1), expected[-1])


@pytest.mark.parametrize("bits", [36, 48, 53, 64])
def test_integers_wider_than_soundfile_reads(bits):
    width = (bits + 7) // 8
    values = [-1.0, -0.25, 0.0, 2.0**-30, 0.75]
    body = b"".join(
        int(value * 2 ** (8 * width - 1)).to_bytes(width, "little", signed=True) for value in values
    )
    assert decoded(wav(fmt(bits=bits), chunk(b"data", body))).tolist() == [values]


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
@pytest.mark.parametrize("riff_size", [0, 36, 0x7FFFF024, 0xFFFFFFFF, None])
def test_written_through_a_pipe(size, riff_size):
    content = wav(fmt(), chunk(b"data", BODY, size), size=riff_size)
    assert_array_equal(decoded(content), SAMPLES)
    assert probe(in_memory(content)) == (16000, 1, 1000, 1000 / 16000)


ODD_LAYOUTS = {
    "padded odd chunk": wav(fmt(), chunk(b"note", b"abc") + b"\0", chunk(b"data", BODY)),
    "unpadded odd chunk": wav(fmt(), chunk(b"note", b"abc"), chunk(b"data", BODY)),
    "long chunk": wav(chunk(b"JUNK", bytes(50_000)), fmt(), chunk(b"data", BODY)),
    "trailing chunk": wav(fmt(), chunk(b"data", BODY), chunk(b"LIST", b"INFO" * 9)),
    "fmt last": wav(chunk(b"data", BODY), fmt()),
    "half a sample over": wav(fmt(), chunk(b"data", BODY + b"\1")),
    "size counts the header": wav(fmt(), chunk(b"data", BODY, len(PLAIN) - 8)),
    "data size too large": wav(fmt(), chunk(b"data", BODY, 50 * len(BODY))),
    "ID3 tag": id3v2_tag(3000) + PLAIN,
}


@pytest.mark.parametrize("layout", ODD_LAYOUTS)
def test_odd_layouts(layout):
    assert_array_equal(decoded(ODD_LAYOUTS[layout]), SAMPLES)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (wav(fmt(), chunk(b"data", b"")), "no samples"),
        (wav(fmt(), chunk(b"data", b""), chunk(b"LIST", b"INFO" * 9)), "no samples"),
        (wav(fmt()), "before the WAV data chunk"),
        (wav(chunk(b"data", BODY)), "before the WAV fmt chunk"),
        (wav(chunk(b"fmt ", FMT[:8]), chunk(b"data", BODY)), "too short"),
        (wav(bytes(100_000)), "no fmt and data"),
        (wav(fmt(channels=0), chunk(b"data", BODY)), "no channels"),
        (wav(fmt(rate=0), chunk(b"data", BODY)), "no sample rate"),
        (wav(fmt(channels=500), chunk(b"data", BODY)), "max_channels"),
        (wav(fmt(rate=2**32 - 1), chunk(b"data", BODY)), "max_sample_rate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_headers(content, cause):
    with pytest.raises(AudioError, match=f"^clip: .*{cause}"):
        probe(in_memory(content))


def test_cut_off_anywhere():
    for length in [*range(12, 60), 1000, len(PLAIN) - 1]:
        with pytest.raises(AudioError, match="cut off"):
            probe(in_memory(PLAIN[:length]))


def test_header_that_claims_terabytes():
    sizes = chunk(b"ds64", struct.pack("<QQQI", 2**42, 2**42, 2**41, 0))
    content = b"RF64" + wav(sizes, fmt(), chunk(b"data", BODY, 0xFFFFFFFF))[4:]
    with pytest.raises(AudioError, match=f"promises {2**42} bytes"):
        decoded(content)


@pytest.mark.parametrize(
    ("subtype", "value"), [("FLOAT", np.nan), ("FLOAT", -np.inf), ("DOUBLE", 1e300)]
)
def test_samples_that_are_not_finite(simd_level, subtype, value):
    samples = voice(1003, 2).astype(np.float64)
    samples[-1, 1] = value
    with pytest.raises(AudioError, match="NaN or infinite"):
        decoded(encoded(samples, "WAV", subtype))
