import struct
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastio
from fastio.audio.decode import decode
from fastio.audio.probe import probe
from fastio.audio.source import AudioSource
from fastio.errors import AudioError
from tests.audio.mp3_writer import random_mp3
from tests.audio.signals import (
    ID3V1_TAG,
    bytes_read,
    decoded,
    encoded,
    encoded_by_ffmpeg,
    ffmpeg_samples,
    id3v2_tag,
    in_memory,
    soundfile_samples,
    voice,
)


def loud_then_quiet():
    """A length guessed from its first frame is far too short."""
    samples = voice(144_000, rate=48000) / 50
    samples[:20_000] = np.random.default_rng(0).uniform(-0.5, 0.5, (20_000, 1))
    return encoded(samples, "MP3", rate=48000)


TAGGED = loud_then_quiet()
SAMPLES = soundfile_samples(TAGGED)
TAG_FRAME_BYTES = 384
UNTAGGED = TAGGED[TAG_FRAME_BYTES:]


def with_vbri_frame(frames):
    sizes = (TAG_FRAME_BYTES + len(frames)).to_bytes(4, "big") + (127).to_bytes(4, "big")
    return (TAGGED[:4] + bytes(32) + b"VBRI" + bytes(6) + sizes).ljust(
        TAG_FRAME_BYTES, b"\0"
    ) + frames


def assert_same(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize("mode", ["CONSTANT", "VARIABLE"])
@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000])
def test_whole_files_and_segments(rate, channels, mode, capfd):
    samples = voice(60_001, channels, rate=rate)
    content = encoded(samples, "MP3", rate=rate, bitrate_mode=mode, compression_level=0.8)
    whole = decoded(content)
    assert probe(in_memory(content))[:3] == (rate, channels, whole.shape[1])
    for first in [1, *np.random.default_rng(0).integers(0, 60_000, 20)]:
        segment = decoded(content, offset=first / rate, duration=1000 / rate)
        assert np.array_equal(segment, whole[:, first : first + 1000])
    assert capfd.readouterr().err == ""
    assert_same(whole, soundfile_samples(content))


@pytest.mark.parametrize("frames", [0, 50, 127, 10**6])
def test_a_wrong_frame_count_changes_nothing(frames):
    at = TAGGED.index(b"Xing") + 8
    content = TAGGED[:at] + frames.to_bytes(4, "big") + TAGGED[at + 4 :]
    assert probe(in_memory(content)).samples == 144_000
    assert_same(decoded(content), SAMPLES)


def test_variable_bit_rate_without_a_header_is_not_cut():
    assert soundfile_samples(UNTAGGED).shape[1] < 100_000
    assert_allclose(decoded(UNTAGGED), ffmpeg_samples(UNTAGGED), atol=1e-5)


def test_tags_and_padding():
    ape_tag = b"APETAGEX" + bytes(4) + (40).to_bytes(4, "little") + b"\xff" * 56
    assert_same(decoded(id3v2_tag(9000) + bytes(5000) + TAGGED + ape_tag + ID3V1_TAG), SAMPLES)


def test_variable_bit_rate_in_a_wav_file_is_not_cut():
    format_chunk = b"fmt " + struct.pack("<IHHIIHH", 16, 0x55, 1, 48000, 8000, 1, 0)
    body = b"WAVE" + format_chunk + b"data" + struct.pack("<I", len(UNTAGGED)) + UNTAGGED
    content = b"RIFF" + struct.pack("<I", len(body)) + body
    assert_same(decoded(content), decoded(UNTAGGED))
    with pytest.raises(AudioError, match="cut off"):
        decoded(content[:-1000])


@pytest.mark.parametrize("format", ["mp4", "matroska", "caf"])
def test_other_containers_keep_their_own_trimming(format):
    content = encoded_by_ffmpeg(voice(48_000, rate=48000), format, "libmp3lame")
    assert np.array_equal(decoded(content), ffmpeg_samples(content))


def test_a_tag_frame_of_another_channel_mode():
    as_stereo = TAGGED[:3] + bytes(16) + TAGGED[4 : TAG_FRAME_BYTES - 15]
    assert_same(decoded(as_stereo + UNTAGGED), SAMPLES)


def test_junk_before_the_first_frame():
    leftover_picture = np.random.default_rng(0).bytes(20_000)
    assert_same(decoded(id3v2_tag(100) + leftover_picture + TAGGED), SAMPLES)
    assert_same(decoded(b"<b>Warning</b>\n" + id3v2_tag(3000) + TAGGED), SAMPLES)
    assert_same(decoded(leftover_picture + UNTAGGED), decoded(UNTAGGED))
    cut_inside_a_frame = decoded(UNTAGGED[5001:])
    assert_same(cut_inside_a_frame[:, -100_000:], decoded(UNTAGGED)[:, -100_000:])


@pytest.mark.parametrize("lost_bytes", [1, 10, 90, 93, 95])
def test_an_incomplete_last_frame_is_dropped_unless_a_header_promised_it(lost_bytes):
    content = random_mp3(48000, "mono", free_bytes=96 * 3)
    assert np.array_equal(decoded(content[: -3 * lost_bytes]), decoded(content)[:, :-1152])
    assert np.array_equal(decoded(UNTAGGED[:-lost_bytes]), decoded(UNTAGGED)[:, :-1152])


def test_a_vbri_frame_plays_as_silence():
    content = with_vbri_frame(UNTAGGED)
    assert_same(decoded(content), np.pad(decoded(UNTAGGED), [(0, 0), (1152, 0)]))


def test_joined_files_are_read_to_the_end():
    samples = decoded((id3v2_tag(100) + TAGGED + ID3V1_TAG) * 2)
    second = 127 * 1152  # the first file's frames, and the second's tag frame
    assert_same(samples[:, :144_000], SAMPLES)
    assert_same(samples[:, second : second + 144_000], SAMPLES)


def test_a_piece_of_a_longer_stream(capfd):
    content = encoded(
        voice(96_000, rate=48000), "MP3", rate=48000, bitrate_mode="CONSTANT", compression_level=0.9
    )
    frame_bytes = content.index(content[:3], 4)
    piece = content[20 * frame_bytes :]
    samples = decoded(piece)
    assert capfd.readouterr().err == ""
    assert not samples[:, :1152].any()
    assert_same(samples[:, 10_000:], soundfile_samples(piece)[:, 10_000:])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TAGGED[:100], "cut off"),
        (TAGGED[:300] + b"x" * 200 + TAGGED[500:], "first two MP3 frames"),
        (TAGGED[:TAG_FRAME_BYTES], "holds 0 of its 126"),
        (TAGGED[: len(TAGGED) // 2], "cut off"),
        (TAGGED[:-10], "last MP3 frame is incomplete"),
        (with_vbri_frame(UNTAGGED)[:-2000], "holds 1.. of its 127"),
        (
            TAGGED[: TAG_FRAME_BYTES + 4] + b"\0" + b"\x7f" * 16 + TAGGED[TAG_FRAME_BYTES + 21 :],
            "frame at 0 s",
        ),
        (TAGGED[:3000] + b"x" * 1500 + TAGGED[4500:], "not MP3 frames"),
        (TAGGED[:3000] + bytes(3000) + TAGGED[6000:], "not MP3 frames"),
        (TAGGED + encoded(voice(9000), "MP3"), "changes mid-stream"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(content, cause):
    with pytest.raises(AudioError, match=f"^clip: .*{cause}"):
        decoded(content)


def test_without_a_xing_frame_zeros_are_padding_or_a_broken_download():
    half, long = len(UNTAGGED) // 2, UNTAGGED * 40
    for content, padding in [(UNTAGGED, bytes(1000)), (long, bytes(32 << 10) + ID3V1_TAG)]:
        assert probe(in_memory(content + padding)) == probe(in_memory(content))
    zeroed = UNTAGGED[:half] + bytes(half)
    for content in [zeroed, id3v2_tag(50_000) + zeroed + ID3V1_TAG, long + bytes(100_000)]:
        with pytest.raises(AudioError, match=r"^clip: the file is cut off: .*zeros"):
            probe(in_memory(content))


@pytest.mark.parametrize("span", [{}, {"offset": 0}])
def test_without_a_xing_frame_a_listed_duration_shows_a_cut(tmp_path, span):
    (tmp_path / "whole.mp3").write_bytes(UNTAGGED[:-10])
    (tmp_path / "cut.mp3").write_bytes(UNTAGGED[: len(UNTAGGED) * 2 // 3])
    rows = [{"path": str(tmp_path / f"{name}.mp3"), "duration": 3} for name in ["whole", "cut"]]
    corpus = fastio.Corpus.from_records([row | span for row in rows])
    dataset = fastio.SpeechDataset(corpus, sample_rate=48000)
    assert len(dataset[0]["audio"]) == pytest.approx(144_000, abs=2400)
    with pytest.raises(AudioError, match=r"cut\.mp3: .* 3 s"):
        dataset[1]


def test_a_clip_is_read_once(tmp_path):
    (path := tmp_path / "clip.mp3").write_bytes(content := UNTAGGED * 10)
    decode(source := AudioSource(str(path)))
    before = bytes_read()
    decode(source)
    assert bytes_read() - before < len(content) + 6000


def test_a_long_recording_is_scanned_once_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    path, copies = tmp_path / "long.mp3", 2**22 // len(UNTAGGED)
    source, expected = AudioSource(str(path)), decoded(UNTAGGED)[0]
    path.write_bytes((UNTAGGED + ID3V1_TAG) * copies)
    time.sleep(0.05)  # The table of a file that has only just changed is not kept.
    assert probe(source).samples == len(expected) * copies
    for copy in [0, 3, copies - 2]:
        before = bytes_read()
        segment, _ = decode(source, offset=copy * len(expected) / 48000 + 1, duration=5)
        assert bytes_read() - before < 4 * len(UNTAGGED)
        assert np.array_equal(segment[:48_000], expected[48_000:96_000])
    path.write_bytes(UNTAGGED * (copies + 1))
    assert probe(source).samples == len(expected) * (copies + 1)


def test_real_files_agree_with_soundfile(data):
    paths = list(data.rglob("*.mp3"))
    assert paths
    for path in paths:
        content = path.read_bytes()
        assert_allclose(decoded(content), soundfile_samples(content), rtol=0, atol=1e-5)
