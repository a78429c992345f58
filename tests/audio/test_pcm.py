"""AIFF, AU, SPHERE and headerless telephone audio."""

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal

import fastio
from fastio import _core
from fastio.audio.probe import probe
from fastio.errors import AudioError
from fastio.limits import DEFAULT_LIMITS
from tests.audio.signals import (
    decoded,
    encoded,
    encoded_by_ffmpeg,
    id3v2_tag,
    in_memory,
    soundfile_samples,
    voice,
)
from tests.audio.sphere_writer import sphere, sphere_with_shorten

STEREO = (voice(30_400, 2) * 2**15).astype(np.int16)


@pytest.mark.parametrize(
    ("format", "endian", "subtypes"),
    [
        ("AIFF", "FILE", "PCM_S8 PCM_16 PCM_24 PCM_32 FLOAT DOUBLE ULAW ALAW"),
        ("AIFF", "LITTLE", "PCM_16"),
        ("AU", "BIG", "PCM_S8 PCM_16 PCM_24 PCM_32 FLOAT DOUBLE ULAW ALAW"),
        ("AU", "LITTLE", "PCM_16 PCM_24 FLOAT"),
        ("NIST", "BIG", "PCM_16 PCM_24"),
        ("NIST", "LITTLE", "PCM_S8 PCM_16 PCM_32 ULAW ALAW"),
    ],
)
def test_every_encoding_matches_soundfile(simd_level, format, endian, subtypes):
    noise = np.random.default_rng(0).uniform(-1, 1, (5001, 3))
    for subtype in subtypes.split():
        content = encoded(noise, format, subtype, rate=22050, endian=endian)
        expected = soundfile_samples(content)
        assert _core.probe_audio(in_memory(content), DEFAULT_LIMITS) == (22050, 3, 5001), subtype
        assert_array_equal(decoded(content), expected)
        assert_array_equal(decoded(content, 2, offset=0.1), expected[2, 2205:])
        for size in [20, len(content) - 100]:
            with pytest.raises(AudioError, match=r"^clip: the file is cut off"):
                probe(in_memory(content[:size]))


def test_sizes_that_a_pipe_leaves_and_tags():
    au, aiff = (
        encoded(STEREO, "AU"),
        encoded_by_ffmpeg(STEREO / np.float32(2**15), "aiff", "pcm_s16be"),
    )
    at = aiff.index(b"SSND") + 4
    for content in [
        au[:8] + b"\xff" * 4 + au[12:],
        aiff[:at] + bytes(4) + aiff[at + 4 :],
        aiff[:at] + b"\x7f\0\0\x08" + aiff[at + 4 :],
        aiff + b"ID3 \0\0\0\x1e" + id3v2_tag(20),
    ]:
        assert_array_equal(decoded(content), STEREO.T / 2**15)


@pytest.mark.parametrize(
    "fields",
    [
        {"sample_count": len(STEREO)},  # as in TIMIT, with no coding
        {"sample_count": STEREO.size, "sample_coding": "pcm"},
        {"header_bytes": 2048, "comment": "sample_rate -i 8000" * 60},
    ],
)
def test_sphere_headers(fields):
    format = {"channel_count": 2, "sample_rate": 16000, "sample_n_bytes": 2}
    content = sphere(STEREO.astype(">i2").tobytes(), **fields, **format, sample_byte_format="10")
    assert _core.probe_audio(in_memory(content), DEFAULT_LIMITS) == (16000, 2, len(STEREO))
    assert_array_equal(decoded(content), STEREO.T / 2**15)


@pytest.mark.parametrize("channels", [1, 2])
def test_sphere_with_shorten(channels):
    content = sphere_with_shorten(STEREO[:, :channels])
    expected = STEREO.T[:channels] / 2**15
    assert probe(in_memory(content)) == (16000, channels, 30_400, 1.9)
    assert_array_equal(decoded(content), expected)
    for first in [160, 16_000, 28_000]:
        segment = decoded(content, offset=first / 16000, duration=0.25)
        assert_array_equal(segment, expected[:, first : first + 4000])
    with pytest.raises(AudioError, match=r"^clip: the file is .*cut off"):
        decoded(content[: len(content) // 2])


def test_shorten_of_mu_law_is_refused_with_the_tool_that_converts_it():
    with pytest.raises(AudioError, match=r"^clip: .*sph2pipe"):
        probe(in_memory(sphere_with_shorten(STEREO[:300], "ulaw")))


@pytest.mark.parametrize(("name", "subtype"), [("a.ulaw", "ULAW"), ("b.AL", "ALAW")])
def test_telephone_audio_without_a_header(tmp_path, name, subtype):
    path, format = tmp_path / name, {"samplerate": 8000, "format": "RAW", "subtype": subtype}
    soundfile.write(path, STEREO[:, 0], **format)
    path.write_bytes(b"\xff\xfb\x90\0" + path.read_bytes())  # It starts as an MP3 file would.
    samples, rate = fastio.load(path)
    assert rate == 8000
    assert_array_equal(samples, soundfile.read(path, dtype="float32", channels=1, **format)[0])
    for format in ["WAV", "AU"]:  # A header counts for more than the name.
        path.write_bytes(encoded(STEREO, format, subtype))
        assert fastio.load(path)[1] == 16000
    path.write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(AudioError, match="git lfs pull"):
        fastio.load(path)
