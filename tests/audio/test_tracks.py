"""MP4, Matroska and bare AAC, whose packets fastio finds itself."""

import time
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastio
from fastio import _core
from fastio.audio import decoders
from fastio.audio.decode import CHANNEL_MEAN, decode
from fastio.audio.probe import probe
from fastio.audio.resample import resample
from fastio.audio.source import AudioSource
from fastio.errors import AudioError
from fastio.limits import DEFAULT_LIMITS
from tests.audio.signals import (
    ID3V1_TAG,
    bytes_read,
    decoded,
    encoded,
    encoded_by_ffmpeg,
    ffmpeg_samples,
    id3v2_tag,
    in_memory,
    remuxed,
    voice,
)
from tests.audio.track_writer import matroska, mp4, track_of

RATE = 48000
SPEECH = voice(100_003, 2, rate=RATE)
# A decoder draws the noise that stands in for some bands of AAC, so a segment would differ there.
ENCODERS = {"aac": {"aac_pns": "0", "aac_coder": "fast"}, "libopus": {"application": "lowdelay"}}
FRAGMENTS = {"frag_duration": "300000"}


def write(format, codec, samples=SPEECH, **options):
    if codec == "vorbis":  # PyAV has no encoder for it.
        return remuxed(encoded(samples, "OGG", rate=RATE), format, **options)
    return encoded_by_ffmpeg(samples, format, codec, encoder=ENCODERS.get(codec, ()), **options)


@cache
def track(codec):
    return track_of(write("matroska", codec))


def is_native(content):
    decoders.configure()
    return _core.open_audio(in_memory(content), DEFAULT_LIMITS) is not None


def assert_reads_as(content, expected):
    """Natively, whole and in segments."""
    assert is_native(content)
    whole, info = decoded(content), probe(in_memory(content))
    assert (info.channels, info.samples) == expected.shape
    assert_allclose(whole, expected, rtol=0, atol=1e-4)
    for first in [1, 1024, info.samples // 3, info.samples * 4 // 5, info.samples - 1]:
        segment = decoded(content, offset=first / info.sample_rate, duration=0.1)
        assert_allclose(segment, whole[:, first : first + info.sample_rate // 10], atol=1e-5)


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        *[("mp4", codec, {}) for codec in ["aac", "libopus", "flac"]],
        *[(format, "aac", {}) for format in ["ipod", "3gp"]],
        ("mp4", "aac", {"movflags": "faststart", "video": "mpeg4"}),
        ("mov", "aac", {"video": "mpeg4"}),
        ("mp4", "aac", {"movflags": "delay_moov", **FRAGMENTS}),
        ("webm", "libopus", {}),
        ("webm", "libopus", {"live": "1"}),
        ("matroska", "libopus", {"video": "mpeg4", "cluster_time_limit": "100"}),
        ("matroska", "flac", {}),
    ],
    ids=str,
)
def test_it_gives_the_samples_that_were_encoded(format, codec, options):
    content = write(format, codec, **options)
    assert_reads_as(content, ffmpeg_samples(content)[:, : len(SPEECH)])


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("adts", "aac", {}),
        ("matroska", "aac", {}),
        ("webm", "vorbis", {}),
        ("mp4", "aac", {"use_editlist": "0"}),
        ("mp4", "aac", FRAGMENTS),
        ("mp4", "aac", {"movflags": "dash+global_sidx", **FRAGMENTS}),
        ("mp4", "aac", {"movflags": "empty_moov+separate_moof", "video": "mpeg4", **FRAGMENTS}),
        ("mp4", "aac", {"movflags": "empty_moov+omit_tfhd_offset", "video": "mpeg4"}),
    ],
    ids=str,
)
def test_where_the_delay_or_the_padding_is_not_stated_it_matches_ffmpeg(format, codec, options):
    content = write(format, codec, **options)
    expected, samples = ffmpeg_samples(content), probe(in_memory(content)).samples
    assert max(len(SPEECH), expected.shape[1] - 1023) <= samples
    assert_reads_as(content, expected[:, :samples])


@pytest.mark.parametrize("codec", ["aac", "libopus", "vorbis"])
def test_channels_are_in_ffmpegs_order(codec):
    content = write("matroska", codec, voice(9000, 6, rate=RATE))
    expected = ffmpeg_samples(content)
    assert_reads_as(content, expected)
    assert_allclose(decoded(content, 4), expected[4], rtol=0, atol=1e-4)
    assert_allclose(decoded(content, CHANNEL_MEAN), expected.mean(0), rtol=0, atol=1e-4)


def test_aac_with_noise_bands_does_not_depend_on_what_was_read_before():
    content = encoded_by_ffmpeg(SPEECH, "mp4", "aac")
    first = decoded(content, offset=1)
    assert_array_equal(decoded(content), ffmpeg_samples(content)[:, : len(SPEECH)])
    assert_array_equal(decoded(content, offset=1), first)
    assert_allclose(first, decoded(content)[:, RATE:], rtol=0, atol=0.05)


@pytest.mark.parametrize("codec", ["aac", "libopus", "vorbis"])
@pytest.mark.parametrize("lacing", [None, "xiph", "ebml"])
def test_laces_and_a_browsers_live_stream(codec, lacing):
    content = matroska(track(codec), lacing=lacing, is_live=True)
    assert_reads_as(content, ffmpeg_samples(content))


def test_laces_of_one_size():
    constant = track_of(encoded_by_ffmpeg(SPEECH, "webm", "libopus", encoder={"vbr": "off"}))
    content = matroska(constant, lacing="fixed")
    assert_reads_as(content, ffmpeg_samples(content))


def test_a_live_stream_may_stop_anywhere_unless_it_states_a_duration():
    content = matroska(track("libopus"), is_live=True)
    last_block = len(track("libopus").packets[-1]) + 9
    for lost in [1, last_block - 3, last_block - 1]:
        assert_array_equal(decoded(content[:-lost]), decoded(content[:-last_block]))
    content = matroska(track("libopus"), is_live=True, seconds=2.1)
    assert decoded(content).shape[1] > len(SPEECH)
    with pytest.raises(AudioError, match=r"^clip: the file is cut off.*2\.1 s"):
        decoded(content[: len(content) // 2])


@pytest.mark.parametrize("is_live", [False, True])
def test_joined_matroska_files(is_live):
    one = matroska(track("libopus"), is_live=is_live)
    twice = track("libopus")._replace(
        packets=track("libopus").packets * 2, milliseconds=range(0, 9000, 20)
    )
    assert_reads_as(one * 2, ffmpeg_samples(matroska(twice)))
    aac = matroska(track("aac"), is_live=is_live)
    assert decoded(aac * 2, offset=3).shape[1] == 2 * decoded(aac).shape[1] - 3 * RATE
    with pytest.raises(AudioError, match="change mid-stream"):
        decoded(one + aac)


def test_padding_in_the_middle_is_dropped():
    content = matroska(track("libopus"), padding_ns={33: 7_000_000, 70: 20_000_000})
    expected = ffmpeg_samples(content)
    assert decoded(matroska(track("libopus"))).shape[1] - expected.shape[1] == 27 * 48
    assert_reads_as(content, expected)


def test_opus_decodes_at_the_wanted_rate_also_across_a_pause():
    times = [time + 1001 * (time >= 1000) for time in track("libopus").milliseconds]
    content = matroska(track("libopus")._replace(milliseconds=times))
    direct, rate = decode(in_memory(content), wanted_rate=16000)
    resampled = resample(decoded(content, CHANNEL_MEAN), RATE, 16000)
    assert (rate, len(direct)) == (16000, len(resampled))
    assert np.linalg.norm(direct - resampled) < 0.05 * np.linalg.norm(resampled)
    assert not direct[16000:31800].any()


@pytest.mark.parametrize(
    ("options", "first", "end"),
    [
        ({"chunks": (1, 2, 2, 9), "is_wide": True}, 0, None),
        ({"chunks": (1000,)}, 0, None),
        ({"edits": [(90_000, 2112)]}, 2112, 92_112),
        ({"edits": [(4800, -1), (30_000, 40_000)]}, 40_000, 70_000),
        ({"edits": [(0, 1024)]}, 1024, None),
        ({"gapless": (2112, 700, 99 * 1024 - 2812)}, 2112, -700),
        ({"gapless": (2112, 700, 500_000)}, 2112, None),  # copied from a longer file
        ({"gapless": (2112, 700, 99 * 1024 - 2812), "edits": [(99 * 1024, 0)]}, 2112, -700),
        ({"durations": [1024] * 98 + [24]}, 0, -1000),
        ({"durations": [1020, 1031] * 49 + [900]}, 0, None),  # Android's clock jitters.
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_tables_edits_and_gapless_tags(options, first, end):
    everything = ffmpeg_samples(mp4(track("aac")))
    assert everything.shape[1] == 99 * 1024
    assert_reads_as(mp4(track("aac"), **options), everything[:, first:end])


def test_an_edit_list_with_cuts_is_left_to_ffmpeg():
    content = mp4(track("aac"), edits=[(20_480, 1024), (20_480, 51_200)])
    assert not is_native(content)
    assert decoded(content).shape[1] == pytest.approx(40_960, abs=1024)


def test_tags_in_bare_aac():
    one = write("adts", "aac")
    content = id3v2_tag(60) + one + id3v2_tag(70) + one + ID3V1_TAG
    assert_reads_as(content, ffmpeg_samples(one * 2))
    with pytest.raises(AudioError, match="change mid-stream"):
        decoded(one + write("adts", "aac", SPEECH[:, :1]))


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("mp4", "aac", {}),
        ("mp4", "aac", {"movflags": "faststart"}),
        ("mp4", "aac", FRAGMENTS),
        ("webm", "libopus", {}),
        ("webm", "vorbis", {}),
        ("adts", "aac", {}),
    ],
    ids=str,
)
def test_a_damaged_file_is_named(tmp_path, format, codec, options):
    path, content = tmp_path / "talk.audio", write(format, codec, **options)
    third = len(content) // 3
    for spoilt in [content[: 2 * third], content[:third] + bytes(third) + content[2 * third :]]:
        path.write_bytes(spoilt)
        with pytest.raises(AudioError, match=r"talk\.audio: the file is (cut off|damaged)"):
            fastio.load(path)
        with pytest.raises(AudioError, match=r"talk\.audio: the file is (cut off|damaged)"):
            corpus = fastio.Corpus.from_records([{"path": str(path), "duration": 2}])
            fastio.SpeechDataset(corpus, sample_rate=16000)[0]


def test_a_hole_in_opus_does_not_shift_what_follows():
    content = write("mp4", "libopus")
    third = len(content) // 3
    with pytest.raises(AudioError, match=r"^clip: the file is damaged: an Opus packet"):
        decoded(content[:third] + bytes(4096) + content[third + 4096 :])


def test_damage_between_fragments_does_not_end_the_audio_early():
    content = write("mp4", "aac", **FRAGMENTS)
    assert_array_equal(decoded(content + ID3V1_TAG), decoded(content))
    at = content.rindex(b"moof") - 4
    for header in [b"\x7f" * 8, b"\x7f\0\0\0junk", bytes(8)]:
        with pytest.raises(AudioError, match=r"^clip: the file is (cut off|damaged)"):
            probe(in_memory(content[:at] + header + content[at + 8 :]))


def test_an_index_of_fragments_shows_a_cut_between_them():
    content = write("mp4", "aac", movflags="dash+global_sidx", **FRAGMENTS)
    with pytest.raises(AudioError, match=r"^clip: the file is cut off"):
        probe(in_memory(content[: content.rindex(b"moof") - 4]))


@pytest.mark.parametrize("kind", ["mp4", "fragments", "matroska", "adts"])
def test_a_long_recording_is_scanned_once(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    long = track("aac")._replace(packets=track("aac").packets * 100)
    content = mp4(long, chunks=(3, 4, 40))
    if kind != "mp4":
        options = {"movflags": "dash", "frag_duration": "2000000"} if kind == "fragments" else {}
        content = remuxed(content, kind.replace("fragments", "mp4"), **options)
    (path := tmp_path / "long").write_bytes(content)
    time.sleep(0.03)  # No table is kept of a file that has only just changed.
    before = bytes_read()
    assert probe(AudioSource(str(path))).seconds == pytest.approx(9900 * 1024 / RATE, abs=0.002)
    assert kind == "adts" or bytes_read() - before < len(content) / 4
    whole = ffmpeg_samples(content)
    fastio.load(path, duration=1)
    assert len(list(tmp_path.glob("cache/seek-tables-v1/*/*"))) == 1
    for offset in [0, 77, 209]:
        before = bytes_read()
        segment = fastio.load(path, offset=offset, duration=2, mono=False)[0]
        assert bytes_read() - before < len(content) / 20
        assert_array_equal(segment, whole[:, offset * RATE : (offset + 2) * RATE])


def test_webm_needs_only_one_of_pyav_and_libopus(remove_av, use_libopus):
    content = write("webm", "libopus")
    expected = ffmpeg_samples(content)
    use_libopus("libmissing.so")
    assert_allclose(decoded(content), expected, rtol=0, atol=3e-3)
    use_libopus("libopus.so.0")
    remove_av()
    assert_reads_as(content, expected)


def test_real_files_match_ffmpeg(data):
    suffixes = (".m4a", ".webm", ".mka", ".ogg")
    paths = [path for path in data.glob("formats/*/*/*") if path.suffix in suffixes]
    assert len(paths) >= 14
    # Where FFmpeg keeps the padding. The first length is iTunes's tag, the second the track's.
    lengths = {"bbb_1ch_8kHz_aac_lc.m4a": 24_000, "RL.m4a": 1_208_256}
    for path in paths:
        content = path.read_bytes()
        samples, expected = decoded(content), ffmpeg_samples(content)[:, : lengths.get(path.name)]
        assert is_native(content) != path.name.startswith(("alac", "mp3")), path
        if path.name == "no_info_duration.webm":  # Chrome paused for 211 ms after three packets.
            expected = np.insert(expected, [3 * 2880] * 211 * 48, 0, axis=1)
        tolerance = 1e-5 if path.suffix in (".webm", ".mka") else 0
        assert_allclose(samples, expected, rtol=0, atol=tolerance, err_msg=path.name)
