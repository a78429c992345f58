"""Cuts, pauses and joins in the formats that FFmpeg reads."""

import io
import json

import av
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastio
from fastio.audio.probe import probe
from fastio.errors import AudioError
from fastio.limits import Limits
from tests.audio.signals import decoded, encoded_by_ffmpeg, ffmpeg_samples, in_memory, voice

RATE = 48000
SPEECH = voice(4 * RATE, rate=RATE)


def packet_places(content):
    with av.open(io.BytesIO(content)) as container:
        return sorted({packet.pos for packet in container.demux(audio=0) if packet.pos})


def with_pause(content, format, seconds, **options):
    """The same packets, with those from 2 s on later by `seconds`."""
    result = io.BytesIO()
    with av.open(io.BytesIO(content)) as source, av.open(result, "w", format, options) as target:
        stream = target.add_stream_from_template(source.streams.audio[0], opaque=True)
        for packet in source.demux(audio=0):
            if packet.size:
                if packet.pts * packet.time_base >= 2:
                    packet.pts = packet.dts = packet.pts + round(seconds / packet.time_base)
                packet.stream = stream
                target.mux(packet)
    return result.getvalue()


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("asf", "wmav2", {}),
        ("avi", "pcm_s16le", {"video": "mpeg4"}),
        ("flv", "aac", {}),
        ("matroska", "aac", {"video": "mpeg4"}),
        ("mp4", "aac", {"movflags": "empty_moov", "frag_duration": "1500000"}),
        ("wv", "wavpack", {}),
    ],
)
def test_a_cut_between_packets(format, codec, options):
    content = encoded_by_ffmpeg(SPEECH, format, codec, **options)
    assert decoded(content).shape[1] == pytest.approx(len(SPEECH), rel=0.02)
    places = packet_places(content)
    with pytest.raises(AudioError, match=r"^clip: the file is cut off"):
        decoded(content[: places[len(places) // 2]])


@pytest.mark.parametrize(("format", "codec"), [("adts", "aac"), ("mpegts", "aac"), ("ac3", "ac3")])
def test_a_cut_that_only_the_manifest_shows(tmp_path, format, codec):
    content = encoded_by_ffmpeg(SPEECH, format, codec)
    places = packet_places(content)
    (tmp_path / "whole").write_bytes(content)
    (tmp_path / "cut").write_bytes(content[: places[len(places) // 2]])
    rows = [{"audio_filepath": name, "duration": 4, "text": "a"} for name in ["whole", "cut"]]
    (tmp_path / "list.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dataset = fastio.SpeechDataset(tmp_path / "list.jsonl", sample_rate=RATE)
    assert len(dataset[0]["audio"]) == pytest.approx(len(SPEECH), rel=0.02)
    with pytest.raises(AudioError, match=r"cut: .*4 s"):
        dataset[1]


def test_a_cut_inside_a_frame_of_bare_aac():
    content = encoded_by_ffmpeg(SPEECH, "adts", "aac")
    with pytest.raises(AudioError, match=r"^clip: .*cut off"):
        decoded(content[: packet_places(content)[50] + 40])


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("webm", "libopus", {}),
        ("webm", "libopus", {"live": "1"}),
        ("matroska", "flac", {}),
        ("mp4", "alac", {}),
        ("flv", "aac", {}),
    ],
)
def test_a_pause_in_the_timestamps_is_silence(format, codec, options):
    content = with_pause(encoded_by_ffmpeg(SPEECH, format, codec), format, 2, **options)
    sound, whole = ffmpeg_samples(content)[0], decoded(content, 0)
    assert len(whole) - len(sound) == pytest.approx(2 * RATE, abs=48)
    assert probe(in_memory(content)).seconds == pytest.approx(6, abs=0.05)
    assert_allclose(whole[: 2 * RATE - 2000], sound[: 2 * RATE - 2000], rtol=0, atol=1e-4)
    assert not whole[round(2.1 * RATE) : round(3.9 * RATE)].any()
    assert_allclose(whole[-RATE:], sound[-RATE:], rtol=0, atol=1e-4)
    for offset in [1.5, 3, 3.75, 5]:
        segment = decoded(content, 0, offset=offset, duration=0.75)
        assert_allclose(segment, whole[round(offset * RATE) :][:36000], rtol=0, atol=0.03)


def test_a_long_pause_is_held_against_the_limits():
    content = encoded_by_ffmpeg(SPEECH, "webm", "libopus")
    content = with_pause(content, "webm", 1e6)
    with pytest.raises(AudioError, match="max_seconds"):
        decoded(content)
    assert decoded(content, offset=1, duration=2, limits=Limits(max_seconds=3)).size == 2 * RATE


@pytest.mark.parametrize("options", [{}, {"live": "1"}, {"video": "mpeg4"}], ids=str)
def test_damage_is_no_pause(options):
    content = encoded_by_ffmpeg(SPEECH, "matroska", "libopus", cluster_time_limit="500", **options)
    places = packet_places(content)
    start, end = places[70] - 3, places[120]
    with pytest.raises(AudioError, match=r"^clip: the file is damaged"):
        decoded(content[:start] + bytes(end - start) + content[end:])


def test_joined_transport_streams():
    content = encoded_by_ffmpeg(SPEECH, "mpegts", "aac") * 2
    whole = decoded(content)
    assert_array_equal(whole, ffmpeg_samples(content))
    assert probe(in_memory(content)).samples == pytest.approx(whole.shape[1], abs=1024)
    assert_array_equal(decoded(content, offset=5, duration=1), whole[:, 5 * RATE : 6 * RATE])


@pytest.mark.parametrize("codec", ["flac", "alac", "pcm_s16le"])
def test_timestamps_in_milliseconds_do_not_shift_a_segment(codec):
    content = encoded_by_ffmpeg(SPEECH, "matroska", codec, rate=44100)
    whole = decoded(content)
    for first in [50_000, 100_001, 150_003]:
        segment = decoded(content, offset=first / 44100, duration=0.1)
        assert_array_equal(segment, whole[:, first : first + 4410])


@pytest.mark.parametrize("codec", ["u8", "s16le", "s24le", "s64le", "f32le", "f64le"])
def test_sample_formats(codec):
    stereo = voice(5000, 2)
    content = encoded_by_ffmpeg(stereo, "avi", f"pcm_{codec}")
    assert_allclose(decoded(content), stereo.T, rtol=0, atol=2**-7 if codec == "u8" else 2**-15)
