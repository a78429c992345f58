"""The CELT decoder against libopus. test_ogg.py covers files, lengths and damage."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastio import _core
from fastio.audio.decode import CHANNEL_MEAN
from fastio.errors import AudioError
from tests.audio.libopus import ANY_MODE, encode, music, ogg_opus, reference
from tests.audio.signals import decoded

RATES = [8000, 12000, 16000, 24000, 48000]


def assert_close(actual, expected):
    """Within 110 dB, but not to the bit, which would mean that libopus had decoded it."""
    error = np.square(actual - expected, dtype=float).sum()
    assert 0 < error < 1e-11 * np.square(expected, dtype=float).sum()


def assert_matches(packets, channels, rates=(16000, 48000)):
    content = ogg_opus(packets, channels)
    for rate in rates:
        expected, ranges = reference(packets, channels, rate)
        assert_close(decoded(content, sample_rate=rate), expected)
    assert _core.celt_final_ranges(packets) == ranges


def noise_packets(count, most_bytes, seed=0):
    """Any bits make a valid frame. Their length, bandwidth and channels change at each."""
    rng = np.random.default_rng(seed)
    firsts = 0x80 | rng.integers(32, size=count) << 2
    return [bytes([first]) + rng.bytes(rng.integers(2, most_bytes + 1)) for first in firsts]


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("packet_samples", [120, 240, 480, 960, 1920, 2880, 5760])
def test_every_frame_size_and_bit_rate(packet_samples, channels, simd_level):
    for kbps in [12, 24, 48, 96, 160, 256, 510]:
        assert_matches(encode(music(channels), packet_samples, kbps), channels)


@pytest.mark.parametrize(
    "settings",
    [
        *({"bandwidth": bandwidth} for bandwidth in [1101, 1103, 1104]),
        {"vbr": 0},
        {"complexity": 0},
        {"channels": 1},
        {"is_intra": 1},
        {"never_inverts": 1},
    ],
    ids=str,
)
def test_every_setting_of_the_encoder(settings):
    for packet_samples, kbps in [(960, 6), (960, 40), (240, 128), (2880, 64)]:
        assert_matches(encode(music(2), packet_samples, kbps, **settings), 2, RATES)


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("most_bytes", [8, 60, 300, 1275])
def test_frames_that_no_encoder_would_write(most_bytes, channels, simd_level):
    packets = noise_packets(600, most_bytes, seed=channels)
    assert _core.celt_final_ranges(packets) == reference(packets, channels)[1]
    # In short runs, or the loudest frame would hide all others.
    for start in range(0, len(packets), 6):
        assert_matches(packets[start : start + 6], channels, [RATES[start % 5]])


def test_a_mono_stream_with_stereo_packets():
    assert_matches(encode(music(2), 960, 32), 1)


@pytest.mark.parametrize("rate", RATES)
def test_gain_and_mixing_down(rate, simd_level):
    packets = encode(music(2), 960, 64)
    content, (expected, _) = ogg_opus(packets, 2, gain=-1500), reference(packets, 2, rate, -1500)
    for channel, wanted in [(0, expected[0]), (1, expected[1]), (CHANNEL_MEAN, expected.mean(0))]:
        assert_close(decoded(content, channel, sample_rate=rate), wanted)


@pytest.mark.parametrize("rate", [16000, 48000])
@pytest.mark.parametrize("packet_samples", [120, 480, 960])
def test_a_segment_is_that_part_of_the_whole(packet_samples, rate):
    # A steady tone keeps the post-filter's echoes going through the lead-in.
    tone = 0.3 * np.sin(np.arange(48_000)[:, None] * [0.021, 0.042], dtype=np.float32)
    content = ogg_opus(encode(np.concatenate([music(2), tone, music(2)]), packet_samples, 96), 2)
    whole = decoded(content, sample_rate=rate)
    for first in range(1, 3 * rate - 500, rate // 7):
        segment = decoded(content, sample_rate=rate, offset=first / rate, duration=500 / rate)
        assert_allclose(segment, whole[:, first : first + 500], rtol=0, atol=2e-6)


def test_every_way_to_frame_a_packet():
    short, same, long = (np.random.default_rng(size).bytes(size) for size in [40, 40, 300])
    assert_matches(
        [
            b"\xfd" + short + same,
            b"\xfe\x28" + short + long,
            b"\xfe\xfc\x0c" + long + short,
            b"\xff\x03" + 3 * short,
            b"\xff\x83\xfc\x0c\x28" + long + short + same,
            b"\xff\x42\xff\x02" + short + same + bytes(256),
            b"\xe7\xc2\x00\x28" + short + long,
        ],
        2,
    )


@pytest.mark.parametrize(
    "packet",
    [
        b"\xfd" + bytes(5),
        b"\xfe\x09" + bytes(8),
        b"\xfe\xfc",
        b"\xff\x42\x09" + bytes(8),
        b"\xff\x42\xff",
        b"\xff\x03" + bytes(10),
        b"\xfc" + bytes(1276),
    ],
    ids=range(7),
)
def test_a_badly_framed_packet_is_refused(packet):
    packets = [*encode(music(2)[:5000], 960, 64), packet]
    assert reference(packets, 2) is None
    with pytest.raises(AudioError, match=r"clip.*an Opus packet is not valid"):
        decoded(ogg_opus(packets, 2))


def test_other_modes_lost_frames_and_mappings_go_to_libopus():
    celt = encode(music(2), 960, 64)
    speech = encode(music(2), 960, 12, modes=ANY_MODE)
    assert speech[0][0] < 0x80
    for other in [speech[:1], [b"\xfc"], [b"\xfc\x00"]]:
        packets = celt[:20] + other + celt[20:]
        assert_array_equal(decoded(ogg_opus(packets, 2)), reference(packets, 2)[0])
    expected = reference(celt, 2)[0]
    assert_array_equal(decoded(ogg_opus(celt, 2, mapping=[1, 0])), expected[::-1])
    assert_close(decoded(ogg_opus(celt, 2, mapping=[0, 1])), expected)
