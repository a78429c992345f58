import os
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastio
from fastio import _core
from fastio.audio import decoders
from fastio.audio.decode import CHANNEL_MEAN, decode
from fastio.audio.probe import probe
from fastio.audio.resample import resample
from fastio.cli.version import describe_installation
from fastio.errors import AudioError
from fastio.limits import DEFAULT_LIMITS, Limits
from tests.audio.ogg_writer import LAST, join, repaged, split
from tests.audio.signals import (
    ID3V1_TAG,
    decoded,
    encoded,
    encoded_by_ffmpeg,
    ffmpeg_samples,
    id3v2_tag,
    in_memory,
    soundfile_samples,
    voice,
)

SPEECH = voice(80_011)
CONTENTS = {codec: encoded(SPEECH, "OGG", codec) for codec in ["OPUS", "VORBIS"]}
FLAC = encoded_by_ffmpeg(voice(8 * 16000, 2), "ogg", "flac", rate=16000)
# Opus's speech mode rounds to integers inside its filters, so it never quite forgets a cold start.
SEGMENT_TOLERANCES = {"OPUS": 0.01, "VORBIS": 0}


@pytest.fixture(params=["VORBIS", "VORBIS without av", "OPUS", "OPUS without libopus"])
def codec(request, use_libopus, remove_av):
    if request.param.endswith("libopus"):
        use_libopus("libmissing.so")
    if request.param.endswith("av"):
        remove_av()
    return request.param.split()[0]


def assert_segments_match(content, codec, starts, count=3000):
    whole, rate = decoded(content), probe(in_memory(content)).sample_rate
    for first in starts:
        segment = decoded(content, offset=first / rate, duration=count / rate)
        expected = whole[:, first : first + count]
        assert_allclose(segment, expected, rtol=0, atol=SEGMENT_TOLERANCES[codec])


@pytest.mark.parametrize(
    ("rate", "channels", "samples"),
    [
        (8000, 1, 20_001),
        (16000, 2, 100),
        (48000, 1, 1),
        *[(24000, count, 9001) for count in range(3, 10)],
    ],
)
def test_it_matches_soundfile(codec, rate, channels, samples):
    content = encoded(voice(samples, channels, rate=rate), "OGG", codec, rate=rate)
    expected = soundfile_samples(content)
    assert probe(in_memory(content))[:3] == (rate, channels, samples)
    assert_allclose(decoded(content), expected, rtol=0, atol=1e-6)
    assert_allclose(decoded(content, channels - 1), expected[-1], rtol=0, atol=1e-6)
    assert_allclose(decoded(content, CHANNEL_MEAN), expected.mean(0), rtol=0, atol=1e-6)


def test_opus_from_ffmpeg_matches_ffmpeg():
    content = encoded_by_ffmpeg(voice(100_000, 2, rate=48000), "ogg", "libopus")
    assert_allclose(decoded(content), ffmpeg_samples(content), rtol=0, atol=1e-4)
    whole = decoded(content)  # At this bit rate it is all CELT, which does forget its start.
    assert_allclose(decoded(content, offset=1.5), whole[:, 72_000:], rtol=0, atol=1e-6)


def test_segments(codec):
    assert_segments_match(CONTENTS[codec], codec, [*range(1, 80_000, 7919), 80_010])


def test_segments_in_the_last_page_of_vorbis():
    content = encoded(voice(213_003, rate=22050), "OGG", rate=22050)
    assert_allclose(decoded(content), soundfile_samples(content), rtol=0, atol=1e-6)
    assert_segments_match(content, "VORBIS", [207_270, *range(190_000, 213_000, 2500)])


@pytest.mark.parametrize("segments", [1, 3])
def test_packets_that_span_pages(codec, segments):
    plain = encoded(voice(60_000, 2, rate=48000), "OGG", codec, rate=48000, compression_level=0)
    content = repaged(plain, segments)
    assert any(page.lacing[-1] == 255 for page in split(content)[30:])
    assert_array_equal(decoded(content), decoded(plain))
    assert_segments_match(content, codec, range(30_000, 60_000, 4001))


def test_joined_files_with_tags(codec):
    first, second = CONTENTS[codec], encoded(voice(20_000, seed=1), "OGG", codec)
    content = id3v2_tag(50) + first + ID3V1_TAG + second + first + bytes(100)
    assert_array_equal(decoded(content), np.hstack([*map(decoded, [first, second, first])]))
    assert_segments_match(content, codec, [79_000, 80_011, 99_000, 150_000])
    with pytest.raises(AudioError, match="change mid-stream"):
        decoded(first + encoded(voice(100, 2), "OGG", codec))


def test_other_streams_are_passed_over(codec):
    own, other = split(CONTENTS[codec]), split(FLAC)
    content = join([other[0], *own[:3], *other[1:], *own[3:]])
    assert_array_equal(decoded(content), decoded(CONTENTS[codec]))
    assert_segments_match(content, codec, [20_000, 60_000])


@pytest.mark.parametrize("first_page", [2, 3], ids=["late start", "jump"])
def test_granule_positions_do_not_move_the_samples(codec, first_page):
    pages = split(CONTENTS[codec])
    pages[first_page:] = [
        page._replace(granule=page.granule + 10**6) for page in pages[first_page:]
    ]
    assert_array_equal(decoded(join(pages)), decoded(CONTENTS[codec]))
    assert_segments_match(join(pages), codec, [70_000])


def test_vorbis_that_is_trimmed_at_its_start():
    pages = split(CONTENTS["VORBIS"])
    pages[2:] = [page._replace(granule=page.granule - 100) for page in pages[2:]]
    assert_array_equal(decoded(join(pages)), decoded(CONTENTS["VORBIS"])[:, 100:])


def with_opus_head(at, field):
    head, *rest = split(CONTENTS["OPUS"])
    return join([head._replace(body=head.body[:at] + field + head.body[at + len(field) :]), *rest])


def test_opus_gain_and_input_rate():
    quieter = decoded(with_opus_head(16, struct.pack("<h", -20 * 256)))
    assert_allclose(quieter, decoded(CONTENTS["OPUS"]) / 10, rtol=0, atol=1e-5)
    for stated, rate in [(0, 48000), (11025, 12000), (44100, 48000), (96000, 48000)]:
        assert probe(in_memory(with_opus_head(12, struct.pack("<I", stated)))).sample_rate == rate


def without_end_mark(content):
    *pages, last = split(content)
    return join([*pages, last._replace(flags=last.flags & ~LAST)])


def test_a_voice_note_without_an_end_mark(codec):
    whole, unmarked = decoded(CONTENTS[codec]), without_end_mark(CONTENTS[codec])
    assert probe(in_memory(unmarked)).samples == len(SPEECH)
    for content in [unmarked, unmarked + ID3V1_TAG]:
        assert_array_equal(decoded(content), whole)
    assert_array_equal(decoded(unmarked * 2), np.hstack([whole, whole]))


def test_without_an_end_mark_only_the_manifest_shows_a_cut_between_pages(codec, tmp_path):
    (tmp_path / "a.ogg").write_bytes(join(split(CONTENTS[codec])[:3]))
    (tmp_path / "list.jsonl").write_text('{"audio_filepath": "a.ogg", "duration": 5, "text": "a"}')
    with pytest.raises(AudioError, match=r"a\.ogg: it is listed as 5 s"):
        fastio.SpeechDataset(tmp_path / "list.jsonl", sample_rate=16000)[0]


def test_without_an_end_mark_other_signs_of_a_cut_still_count(codec):
    plain = encoded(voice(60_000, 2, rate=48000), "OGG", codec, rate=48000, compression_level=0)
    pages = split(repaged(plain, 1))
    inside_packet = max(i for i, page in enumerate(pages) if page.lacing == b"\xff")
    start = join(split(plain)[:3])
    for content in [join(pages[: inside_packet + 1]), start + b"Ogg", start + bytes(5000)]:
        with pytest.raises(AudioError, match=r"^clip: .*cut off.*end mark.*allow_partial"):
            probe(in_memory(content))
        assert decoded(content, limits=Limits(allow_partial_streams=True)).size


def test_flac_needs_no_library_and_its_segments_are_exact(remove_av):
    expected = ffmpeg_samples(FLAC)
    remove_av()
    for content in [FLAC, without_end_mark(FLAC), repaged(FLAC, 3)]:
        assert_array_equal(decoded(content), expected)
        for first in [1, 4608, 60_001, 120_000, 127_999]:
            segment = decoded(content, offset=first / 16000, duration=0.25)
            assert_array_equal(segment, expected[:, first : first + 4000])
    assert_array_equal(decoded(FLAC * 2, offset=7), np.hstack([expected[:, -16000:], expected]))


@pytest.mark.parametrize("rate", [12000, 16000, 22050, 48000])
def test_a_header_that_understates_the_band(use_libopus, rate):
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, (48_000, 1)).astype(np.float32)
    head, *rest = split(true := encoded_by_ffmpeg(noise, "ogg", "libopus"))
    body = head.body[:12] + struct.pack("<I", 8000) + head.body[16:]
    content = join([head._replace(body=body), *rest])
    assert probe(in_memory(content)).sample_rate == 8000

    def high_band(samples):
        return np.linalg.norm(np.fft.rfft(samples)[4500 : min(rate * 2 // 5, 16000)])

    expected = high_band(resample(ffmpeg_samples(true)[0], 48000, rate))
    for _ in range(2):
        samples = decoded(content, 0, sample_rate=rate)
        assert len(samples) == rate
        assert high_band(samples) == pytest.approx(expected, rel=0.03)
        use_libopus("libmissing.so")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda pages: join(pages)[:-10], "last Ogg page is incomplete"),
        (lambda pages: join(pages[:1]), "ends inside its Ogg headers"),
        (lambda pages: join(pages[:2] + pages[3:]), "lacks its first pages"),
        (lambda pages: join(pages[:3] + pages[4:]), "missing or repeated"),
        (lambda pages: join(pages[:4] + pages[3:]), "missing or repeated"),
        (lambda pages: join(pages[:3]) + bytes(9) + join(pages[3:])[9:], "missing or repeated"),
        (lambda pages: join(pages[2:]), "missing or repeated"),
        (lambda pages: join(pages)[:-9] + bytes(9), "fails its checksum"),
    ],
)
def test_damage(codec, spoil, cause):
    with pytest.raises(AudioError, match=f"^clip: the file is (cut off|damaged): .*{cause}"):
        decoded(spoil(split(CONTENTS[codec])))


@pytest.mark.parametrize("rate", [8000, 12000, 16000, 24000])
def test_opus_decodes_at_the_wanted_rate(use_libopus, rate):
    content = encoded(voice(48_001, rate=48000), "OGG", "OPUS", rate=48000)
    direct, direct_rate = decode(in_memory(content), wanted_rate=rate)
    resampled = resample(soundfile_samples(content)[0], 48000, rate)
    assert (direct_rate, len(direct)) == (rate, len(resampled))
    spectrum, expected = (abs(np.fft.rfft(x))[: rate * 2 // 5] for x in (direct, resampled))
    assert np.linalg.norm(spectrum - expected) < 0.01 * np.linalg.norm(expected)
    use_libopus("libmissing.so")
    assert_allclose(decoded(content, 0, sample_rate=rate), direct, rtol=0, atol=1e-6)


@pytest.mark.parametrize("rate", [11025, 24000])
def test_other_rates_are_resampled(rate):
    content = CONTENTS["OPUS"]
    assert_array_equal(decoded(content, sample_rate=rate), resample(decoded(content), 16000, rate))


def test_a_dataset_gives_what_load_gives(codec, tmp_path):
    path = tmp_path / "a.ogg"
    path.write_bytes(encoded(voice(48_001, 2, rate=48000), "OGG", codec, rate=48000))
    for rate in [16000, 22050]:
        row = fastio.SpeechDataset(tmp_path, sample_rate=rate)[0]
        assert_array_equal(row["audio"], fastio.load(path, sample_rate=rate)[0])


def test_both_the_wheels_and_the_systems_libopus_decode(use_libopus):
    wheel, system, *_ = decoders.libopus_candidates()
    assert os.path.exists(wheel)
    for path in [wheel, system]:
        version = use_libopus("libmissing.so", "libm.so.6", path)
        assert version.startswith("libopus 1."), path
        assert f"Opus: {version}" in describe_installation()
        clip = _core.open_audio(in_memory(CONTENTS["OPUS"]), DEFAULT_LIMITS)
        expected = soundfile_samples(CONTENTS["OPUS"])[0]
        assert_allclose(clip.read(0, clip.samples, 0), expected, rtol=0, atol=1e-6)
    assert use_libopus("libmissing.so") is None
    assert _core.open_audio(in_memory(CONTENTS["OPUS"]), DEFAULT_LIMITS) is None
    assert "pip install av" in describe_installation()
