import io
import socket

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastio
from fastio.audio.decode import ALL_CHANNELS, decode
from fastio.audio.formats import AUDIO_SUFFIXES, is_audio
from fastio.audio.probe import probe
from fastio.audio.source import AudioSource
from fastio.errors import AudioError, MissingDependencyError
from tests.audio.signals import (
    decoded,
    encoded,
    encoded_by_ffmpeg,
    ffmpeg_samples,
    in_memory,
    soundfile_samples,
    voice,
)

SPEECH = voice(4 * 48000, 2, rate=48000)


@pytest.mark.parametrize(
    ("format", "subtype"),
    [
        *[(format, "PCM_16") for format in ("W64", "CAF")],
        *[("WAV", subtype) for subtype in ("MS_ADPCM", "IMA_ADPCM", "GSM610")],
        ("CAF", "ALAC_16"),
        ("AIFF", "IMA_ADPCM"),
        ("AU", "G721_32"),
    ],
)
def test_formats_of_libsndfile(format, subtype):
    content = encoded(voice(100_000), format, subtype)
    expected = soundfile_samples(content)
    assert probe(in_memory(content))[:3] == (16000, 1, expected.shape[1])
    assert_array_equal(decoded(content), expected)
    for first in [160, 70_000, 96_000]:
        segment = decoded(content, offset=first / 16000, duration=0.25)
        assert_array_equal(segment, expected[:, first : first + 4000])
    with pytest.raises(AudioError, match=r"^clip: .*cut off"):
        decoded(content[: len(content) * 3 // 4])


def test_a_tag_that_is_not_utf_8_is_no_fault():
    content = encoded_by_ffmpeg(SPEECH, "mp4", "aac")
    assert b"Lavf" in content  # The encoder's tag.
    in_latin_1 = content.replace(b"Lavf", "café".encode("latin-1"))
    assert_array_equal(decoded(in_latin_1), decoded(content))


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("mp4", "alac", {}),
        ("mp2", "mp2", {}),
        ("wv", "wavpack", {}),
        ("asf", "wmav2", {}),
        ("mov", "pcm_s16le", {"video": "mpeg4"}),
        ("matroska", "ac3", {"video": "mpeg4"}),
        ("avi", "pcm_s16le", {"video": "mpeg4"}),
    ],
)
def test_formats_of_ffmpeg(format, codec, options):
    content = encoded_by_ffmpeg(SPEECH, format, codec, **options)
    expected = ffmpeg_samples(content)
    assert_array_equal(decoded(content), expected)
    assert probe(in_memory(content)) == pytest.approx((48000, 2, len(SPEECH), 4), rel=0.02)
    for first in [4800, 3 * 48000]:
        segment = decoded(content, offset=first / 48000, duration=0.5)
        assert_allclose(segment, expected[:, first : first + 24000], rtol=0, atol=0.03)


@pytest.mark.parametrize(
    ("suffix", "format", "codec", "video"),
    [
        (".3gp", "3gp", "aac", "mpeg4"),
        (".mkv", "matroska", "libopus", "mpeg4"),
        (".mov", "mov", "pcm_s16be", "mpeg4"),
        (".wv", "wv", "wavpack", None),
    ],
)
def test_what_counts_as_audio(tmp_path, suffix, format, codec, video):
    content = encoded_by_ffmpeg(SPEECH[:48000], format, codec, video=video)
    assert suffix in AUDIO_SUFFIXES
    assert is_audio(in_memory(content))
    assert_allclose(decoded(content), SPEECH[:48000].T, atol=0.15)
    assert not is_audio(in_memory(content[:60]))
    assert not is_audio(in_memory(b"a.wav|some text\n" * 20))


def amr(header=b"#!AMR\n", frame_type=b"\x3c", frame_bytes=31):
    """Four seconds. PyAV has no encoder for it, but any bits make a valid frame."""
    rng = np.random.default_rng(0)
    return header + b"".join(frame_type + rng.bytes(frame_bytes) for _ in range(200))


@pytest.mark.parametrize(
    ("content", "rate"),
    [(amr(), 8000), (amr(b"#!AMR-WB\n", b"\x14", 32), 16000)],
    ids=["narrow", "wide"],
)
def test_amr(content, rate):
    expected = ffmpeg_samples(content)
    assert_array_equal(decoded(content), expected)
    assert probe(in_memory(content)) == (rate, 1, 4 * rate, 4)
    assert_allclose(decoded(content, offset=3), expected[:, 3 * rate :], rtol=0, atol=0.05)


@pytest.mark.parametrize(("format", "codec"), [("mp4", "aac"), ("webm", "libopus")])
def test_cut_off_containers(format, codec):
    content = encoded_by_ffmpeg(SPEECH, format, codec)
    with pytest.raises(AudioError, match=r"^clip: .*cut off"):
        decoded(content[: len(content) // 2])


@pytest.mark.parametrize(
    "kind", ["mp4 aac", "matroska aac", "adts aac", "asf wmav2", "wv wavpack", "avi mp2", "amr"]
)
def test_without_av_the_error_gives_the_install_command(remove_av, tmp_path, kind):
    content = amr() if kind == "amr" else encoded_by_ffmpeg(SPEECH[:4800], *kind.split())
    remove_av()
    with pytest.raises(MissingDependencyError, match=r"^clip: .*pip install av"):
        decoded(content)
    with pytest.raises(AudioError, match=r"^clip: it is not audio.*pip install av"):
        decoded(b"some text" * 20)
    (tmp_path / "a.wav").write_bytes(content)
    with pytest.raises(MissingDependencyError):  # It is not a bad row.
        fastio.SpeechDataset(tmp_path, sample_rate=16000, on_error="skip")[0]


def test_compat_load_gives_no_more_than_was_asked():
    content = encoded_by_ffmpeg(SPEECH[:48000], "asf", "wmav2")
    samples = probe(in_memory(content)).samples
    assert fastio.compat.load(io.BytesIO(content), samples - 3000, 10)[0].shape == (2, 10)


@pytest.mark.parametrize(
    ("name", "playlist"),
    [
        ("list.ffconcat", "ffconcat version 1.0\nfile {target}\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_opens_nothing_else(tmp_path, monkeypatch, name, playlist):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.aac").write_bytes(encoded_by_ffmpeg(SPEECH[:48000], "adts", "aac"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for target in ["other.aac", f"http://127.0.0.1:{server.getsockname()[1]}/other.aac"]:
            (tmp_path / name).write_text(playlist.format(target=target))
            with pytest.raises(AudioError, match="not audio"):
                decode(AudioSource(name))
        with pytest.raises(BlockingIOError):
            server.accept()


def test_real_files(data):
    paths = [path for path in data.glob("formats/[ow][ta]*/*/*") if path.suffix != ".txt"]
    assert len(paths) > 70
    for path in paths:
        source = AudioSource(str(path))
        samples, rate = decode(source, channel=ALL_CHANNELS)
        assert probe(source).seconds == pytest.approx(samples.shape[1] / rate, abs=0.03), path
        if path.stem.endswith(("36bit", "45bit", "53bit", "64bit")):
            assert_allclose(samples[:, 0], [-1, -1, 0], atol=1e-6)
            continue
        oracle = ffmpeg_samples if path.suffix == ".m4a" else soundfile_samples
        tolerance = 1e-5 if path.suffix in (".mp3", ".opus", ".ogg") else 0
        expected = oracle(path.read_bytes())
        if path.name == "RL.m4a":  # FFmpeg keeps its padding.
            expected = expected[:, :1_208_256]
        assert_allclose(samples, expected, rtol=0, atol=tolerance, err_msg=path.name)


def test_real_flac_streams_without_a_header(data):
    paths = list(data.glob("formats/flac/uncommon/1[01]*"))
    assert len(paths) == 2
    for path in paths:
        samples, rate = decode(AudioSource(str(path)))
        assert len(samples) > 5 * rate
        assert 0.01 < np.std(samples) < 0.5
