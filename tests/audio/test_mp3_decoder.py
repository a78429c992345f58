"""The arithmetic of the Layer III decoder. test_mp3.py covers files, tags and lengths."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastio
from fastio.audio.decode import ALL_CHANNELS, CHANNEL_MEAN, decode
from fastio.audio.resample import resample
from tests.audio.mp3_writer import LINBITS_TABLES, MODES, RATES, SMALL_TABLES, random_mp3
from tests.audio.signals import (
    decoded,
    encoded,
    ffmpeg_samples,
    in_memory,
    soundfile_samples,
    voice,
)

STEP = 2**-15


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-5 * abs(expected).max())


def decibels_apart(actual, expected):
    return 10 * np.log10(np.square(expected).sum() / np.square(actual - expected).sum())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rate", RATES)
def test_every_table_block_type_and_stereo_mode_agrees_with_ffmpeg(rate, mode, simd_level):
    # No standard says what a mixed block is at 8 kHz, and no two decoders agree.
    for tables, is_mixed in [
        (SMALL_TABLES, False),
        (LINBITS_TABLES, False),
        (SMALL_TABLES, rate > 8000),
    ]:
        content = random_mp3(rate, mode, frames=16, tables=tables, is_mixed=is_mixed)
        assert_close(decoded(content), ffmpeg_samples(content))


def test_the_highest_position_turns_mpeg2_intensity_off():
    content = random_mp3(24000, "intensity", is_intensity_off=True)
    as_left_and_right = content.replace(b"\xff\xf3\xc4\x50", b"\xff\xf3\xc4\x00").replace(
        b"\xff\xf3\xc6\x50", b"\xff\xf3\xc6\x00"
    )
    assert_close(decoded(content)[0], ffmpeg_samples(as_left_and_right)[0])


@pytest.mark.parametrize("options", [{"checksum": True}, {"free_bytes": 1700}])
@pytest.mark.parametrize("rate", [48000, 32000])
def test_checksums_and_free_format(rate, options):
    content = random_mp3(rate, "mid-side", **options)
    expected = soundfile_samples(content)
    samples = decoded(content)
    assert samples.shape == (2, 30 * 1152)
    assert_close(samples[:, : expected.shape[1]], expected)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rate", [44100, 16000])
def test_mixing_down_and_segments(rate, mode, simd_level):
    content = random_mp3(rate, mode, frames=40, is_mixed=rate == 44100)
    both, last = decoded(content), int(mode != "mono")
    for channel, expected in [
        (ALL_CHANNELS, both),
        (CHANNEL_MEAN, both.mean(0)),
        (0, both[0]),
        (last, both[last]),
    ]:
        whole = decoded(content, channel)
        assert_close(whole, expected)
        for first in range(1, both.shape[1] - 6000, 1700):
            segment = decoded(content, channel, offset=first / rate, duration=6000 / rate)
            assert np.array_equal(segment, whole[..., first : first + 6000])


@pytest.mark.parametrize(
    ("rate", "wanted"), [(48000, 16000), (44100, 22050), (24000, 16000), (44100, 8000)]
)
def test_skipping_the_subbands_that_resampling_removes(rate, wanted, simd_level):
    samples = voice(2 * rate, 2, rate=rate)
    samples[::5000] = 0.9  # Clicks bring short blocks.
    content = encoded(samples, "MP3", rate=rate, compression_level=0.0)
    for span in [{}, {"offset": 0.7, "duration": 0.9}]:
        skipped = decoded(content, CHANNEL_MEAN, sample_rate=wanted, **span)
        full = resample(decoded(content, CHANNEL_MEAN, **span), rate, wanted)
        assert not np.array_equal(skipped, full)
        assert decibels_apart(skipped, full) > 110


def test_skipping_subbands_in_real_speech(data):
    paths = sorted(data.glob("commonvoice/*/clips/*.mp3"))[::6]
    assert paths
    for path in paths:
        content = path.read_bytes()
        skipped = decoded(content, CHANNEL_MEAN, sample_rate=16000)
        full = resample(*decode(in_memory(content)), 16000)
        assert decibels_apart(skipped, full) > 110
        for preset in ["parakeet", "whisper"]:
            features = fastio.Features.preset(preset)
            assert_allclose(features(skipped), features(full), rtol=0, atol=0.03)


def as_16_bit(samples):
    return np.clip(samples.T.ravel(), -1, 1 - STEP)


def test_conformance_streams(data, simd_level):
    paths = [path for path in data.glob("mp3_conformance/*.bit") if path.stem != "l3-he_mode"]
    assert len(paths) == 11
    for path in paths:
        expected = np.fromfile(path.with_suffix(".pcm"), "<i2") * STEP
        samples = decoded(path.read_bytes())
        assert samples.size - len(expected) in (0, 1152 * len(samples))  # Some lack the last frame.
        assert_allclose(as_16_bit(samples)[: len(expected)], expected, rtol=0, atol=STEP)


def test_the_stereo_part_of_the_conformance_stream_that_changes_mode(data, simd_level):
    content = (data / "mp3_conformance/l3-he_mode.bit").read_bytes()
    starts = [0]
    while starts[-1] < len(content) - 4:
        starts.append(starts[-1] + 417 + (content[starts[-1] + 2] >> 1 & 1))
    samples = as_16_bit(decoded(content[starts[10] : starts[110]]))
    expected = np.fromfile(data / "mp3_conformance/l3-he_mode.pcm", "<i2")[10 * 1152 :] * STEP
    settled = slice(3 * 2304, 100 * 2304)
    assert_allclose(samples[settled], expected[settled], rtol=0, atol=STEP)
