import hashlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastio.audio.decode import CHANNEL_MEAN
from fastio.audio.probe import probe
from fastio.errors import AudioError
from tests.audio.flac_writer import flac, frame, stream_header
from tests.audio.signals import (
    ID3V1_TAG,
    decoded,
    encoded,
    ffmpeg_samples,
    id3v2_tag,
    in_memory,
    soundfile_samples,
    voice,
)

CLEAN = encoded(voice(50_000), "FLAC")
SAMPLES = soundfile_samples(CLEAN)


def with_sample_count(content, samples):
    packed = int.from_bytes(content[18:26], "big") >> 36 << 36 | samples
    return content[:18] + packed.to_bytes(8, "big") + content[26:]


def integers(samples, channels, bits):
    return (voice(samples, channels).T.astype(np.float64) * 2 ** (bits - 1)).astype(np.int64)


def scaled(values, bits):
    return (values / 2 ** (bits - 1)).astype(np.float32)


@pytest.mark.parametrize("channels", [1, 2, 3, 8])
@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
def test_matches_soundfile(simd_level, subtype, channels):
    samples = voice(41_003, channels)
    samples[:, -1] = samples[:, 0] * 0.9 + samples[:, -1] * 0.01  # invites side channels
    samples[8000:17000] = 0
    samples[25000:30000] = np.random.default_rng(0).uniform(-1, 1, (5000, channels))
    for level in [0.0, 0.6, 1.0]:
        content = encoded(samples, "FLAC", subtype, compression_level=level)
        expected = soundfile_samples(content)
        assert np.array_equal(decoded(content), expected)
        assert np.array_equal(decoded(content, CHANNEL_MEAN), expected.mean(axis=0))
        assert np.array_equal(decoded(content, channels - 1), expected[-1])


@pytest.mark.parametrize("samples", [1, 2, 15, 220, 4095, 4096, 4097, 8 * 4096, 8 * 4096 + 1])
def test_lengths_around_block_edges(simd_level, samples):
    content = encoded(voice(samples), "FLAC")
    assert_array_equal(decoded(content), soundfile_samples(content))


@pytest.mark.parametrize("bits", [8, 15, 16, 17, 24, 32])
@pytest.mark.parametrize("stereo", [None, "left-side", "side-right", "mid-side"])
def test_every_predictor_order_and_width(simd_level, bits, stereo):
    rng = np.random.default_rng(bits)
    values = integers(320, 2, bits)
    for order in [1, 4, 8, 9, 12, 13, 32]:
        shift = int(rng.integers(8, 14))
        coefficients = [2**shift, *rng.integers(-9, 9, order - 1).tolist()]
        content = flac(values, bits, stereo=stereo, coefficients=coefficients, shift=shift)
        assert np.array_equal(decoded(content), scaled(values, bits))
    assert_array_equal(ffmpeg_samples(content), scaled(values, bits))


@pytest.mark.parametrize(
    ("bits", "order"), [(18, 3), (24, 8), (24, 12), (25, 32), (27, 32), (28, 3), (29, 3)]
)
def test_the_largest_sums_that_a_predictor_can_make(simd_level, bits, order):
    top, rng = 2 ** (bits - 1), np.random.default_rng(order)
    values = rng.choice([-top, -top + 4095, -1, top - 1], (1, 256))
    values[:, 70:110], values[:, 140:180] = -top, top - 1
    for coefficients in [[-16384] * order, [16383] * order, rng.integers(-16384, 16384, order)]:
        # The smaller shifts would leave residuals that the format cannot hold.
        for shift in range(bits + (order - 1).bit_length() - 17, 16):
            coding = {"coefficients": list(map(int, coefficients)), "shift": shift}
            content = stream_header(1, bits, 256) + frame(values, bits, 0, **coding)
            assert_array_equal(decoded(content), scaled(values, bits))


@pytest.mark.parametrize("bits", [16, 32])
@pytest.mark.parametrize("stereo", ["left-side", "side-right", "mid-side"])
def test_side_channel_at_full_scale(simd_level, bits, stereo):
    top = 2 ** (bits - 1)
    values = np.random.default_rng(0).choice([-top, -top + 1, -1, 0, top - 1], (2, 128))
    assert_array_equal(decoded(flac(values, bits, stereo=stereo)), scaled(values, bits))


@pytest.mark.parametrize("rice", ["escape", -9, -5, -3, 0, 8, 30])
def test_residual_codings(simd_level, rice):
    values = integers(3072, 1, 16) >> 2 << 2
    values[:, 100:300] = 0
    coding = {"coefficients": [2, -1], "wasted": 2, "partitions": 4, "rice": rice}
    content = flac(values, 16, block_sizes=[256, 16, 2048, 752], **coding)
    assert_array_equal(soundfile_samples(content), scaled(values, 16))
    assert_array_equal(decoded(content), scaled(values, 16))


@pytest.mark.parametrize(
    "content",
    [
        id3v2_tag(5000) + CLEAN,
        CLEAN + ID3V1_TAG,
        with_sample_count(CLEAN, 0),
        id3v2_tag(10) + id3v2_tag(10) + with_sample_count(CLEAN, 0) + ID3V1_TAG,
        with_sample_count(CLEAN, 0) + bytes(100_000),
    ],
    ids=["ID3v2", "ID3v1", "no count", "all three", "no count, padded"],
)
def test_tags_and_missing_sample_count(content):
    assert probe(in_memory(content)).samples == 50_000
    assert_array_equal(decoded(content), SAMPLES)
    assert_array_equal(decoded(content, offset=3.0), SAMPLES[:, 48_000:])


@pytest.fixture(scope="module")
def long_recording():
    samples = voice(1_000_000)
    samples[200_000:700_000] = 0  # throws interpolation off
    return encoded(samples, "FLAC")


def test_segments_anywhere(long_recording):
    expected = soundfile_samples(long_recording)
    for first in [1, 4096, 999_999, *np.random.default_rng(0).integers(0, 10**6, 200)]:
        segment = decoded(long_recording, offset=first / 16000, duration=0.5)
        assert np.array_equal(segment, expected[:, first : first + 8000])


def test_a_segment_does_not_decode_what_lies_before_it(long_recording):
    damaged = long_recording[:20_000] + bytes(50_000) + long_recording[70_000:]
    assert_array_equal(decoded(damaged, offset=60), soundfile_samples(long_recording)[:, 960_000:])
    with pytest.raises(AudioError, match="damaged"):
        decoded(damaged)


def test_seeking_in_variable_blocks_cut_from_a_longer_stream():
    values = integers(60_000, 1, 16)
    content = with_sample_count(flac(values, 16, block_sizes=[100, 900], first_number=2**35), 0)
    assert_array_equal(decoded(content, offset=3.0), scaled(values, 16)[:, 48_000:])


def test_frame_larger_than_the_read_buffer():
    values = integers(40_000, 2, 24)
    content = flac(values, 24, block_sizes=[16, 39_984])
    assert_array_equal(decoded(content), scaled(values, 24))


def test_any_flipped_bit_in_a_frame_is_caught(simd_level):
    content = encoded(voice(1500), "FLAC")
    for position in range(content.index(b"\xff\xf8"), len(content)):
        damaged = bytearray(content)
        damaged[position] ^= 1 << position % 8
        with pytest.raises(AudioError, match=r"damaged|cut off"):
            decoded(damaged)


@pytest.mark.parametrize("samples", [50_000, 0], ids=["count", "no count"])
def test_cut_off(samples):
    content = with_sample_count(CLEAN, samples)
    for length in [4, 20, 42, 90, 1000, len(content) // 2, len(content) - 2, len(content) - 1]:
        with pytest.raises(AudioError, match=r"^clip: .*cut off"):
            decoded(content[:length])


BLOCK = integers(64, 1, 16)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (with_sample_count(CLEAN, 49_999), "more than the 49999 samples"),
        (with_sample_count(CLEAN, 4096), "more than the 4096 samples"),
        (CLEAN + CLEAN, "more than the 50000 samples"),
        (with_sample_count(CLEAN, 2**36 - 1), "cannot hold"),
        (stream_header(1, 16, 0), "no samples"),
        (stream_header(1, 16, 128) + frame(BLOCK, 16, 0) + frame(BLOCK, 16, 128), "missing"),
        (stream_header(1, 16, 0) + frame(BLOCK, 16, 0) + frame(BLOCK, 16, 64, rate_code=4), "8000"),
        (stream_header(2, 16, 64) + frame(BLOCK, 16, 0), "from 2 to 1 channels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_streams_that_contradict_themselves(content, cause):
    with pytest.raises(AudioError, match=f"^clip: .*{cause}"):
        decoded(content)


def test_bit_depth_may_change_mid_stream():
    content = stream_header(1, 16, 128) + frame(BLOCK, 16, 0)
    content += frame(BLOCK >> 8, 8, 64, bits_code=1)
    assert_array_equal(decoded(content), np.hstack([scaled(BLOCK, 16), scaled(BLOCK >> 8, 8)]))


def test_real_files_match_their_md5(data, simd_level):
    paths = [*data.glob("formats/flac/subset/*.flac"), *data.glob("formats/flac/*/0[789]*.flac")]
    paths += data.glob("librispeech/**/*.flac")
    assert len(paths) > 100
    for path in paths:
        content = path.read_bytes()
        bits = (int.from_bytes(content[18:26], "big") >> 36 & 31) + 1
        samples = decoded(content)
        stored = np.ascontiguousarray(samples.T * 2 ** (bits - 1), "<i4").view(np.uint8)
        stored = stored.reshape(-1, 4)[:, : (bits + 7) // 8]
        assert hashlib.md5(stored.tobytes()).digest() == content[26:42], path
        first = samples.shape[1] * 2 // 3
        offset = first / probe(in_memory(content)).sample_rate
        assert np.array_equal(decoded(content, offset=offset), samples[:, first:]), path


def test_real_files_that_soundfile_refuses(data, simd_level):
    paths = sorted((data / "formats/flac/uncommon").glob("0[1-5]*"))
    *rate_or_channels_change, depth_changes, widest = (path.read_bytes() for path in paths)
    for content in rate_or_channels_change:
        with pytest.raises(AudioError, match="format changes mid-stream"):
            decoded(content)
    assert np.array_equal(decoded(widest), ffmpeg_samples(widest))
    # No library reads this one. Its notes give 16, then 8, then 24 bits.
    samples = decoded(depth_changes)[0]
    for bits, start in [(16, len(samples) // 6), (8, len(samples) // 2), (24, -len(samples) // 6)]:
        steps = samples[start : start + 4000] * 2 ** (bits - 1)
        assert set(steps % 2) == {0, 1}
