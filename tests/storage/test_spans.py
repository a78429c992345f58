"""Spans of long remote recordings: the same samples as on a disk, for about their own bytes."""

import shutil

import numpy as np
import pytest

import fastio
from fastio.audio.decode import decode
from fastio.audio.part import Part
from fastio.audio.source import AudioSource
from fastio.errors import AudioError, StorageError
from fastio.limits import Limits
from fastio.storage.remote import RemoteFiles
from fastio.storage.shards import Shard
from fastio.storage.sources import Deferred, Sources, failure
from fastio.storage.versions import version_of
from tests.storage.recordings import KINDS, encode, recording, sound

SEEKABLE = ["webm", "front.webm", "mp3", "m4a", "flac", "wav"]
SCANNED = ["live.webm", "opus", "ogg", "vbr.mp3", "bare.mp3", "dash.m4a"]
SECONDS = 120.3
SPANS = [(61.013, 6.0), (0.0, 3.0), (117.0, -1.0), (30.5, 0.2), (9.99, 11.0), (115.0, 5.5)]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def serve(server, content, is_member=False, name="a"):
    (server.root / name).write_bytes(b"x" * 512 + content + b"y" * 512 if is_member else content)
    url = f"{server.url}/{name}"
    if is_member:
        return Deferred(url, 512, len(content), None, Shard(url, version_of(url)))
    return Deferred(url, 0, -1, None, RemoteFiles(""))


def samples_of(source, offset, duration, rate=None):
    return decode(
        source, offset=offset, duration=None if duration < 0 else duration, sample_rate=rate
    )[0]


def assert_same(part, content, rate=None):
    assert failure(part.source) is None
    local = AudioSource("local", data=content)
    spans = [part[1:3]]
    if part.crop_seconds > 1:  # A crop reads only some of it.
        spans.append((part.offset_seconds + 0.7, 0.2))
    for span in spans:
        np.testing.assert_array_equal(
            samples_of(part.source, *span, rate), samples_of(local, *span, rate)
        )


@pytest.mark.parametrize("is_member", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_spans_have_the_samples_of_a_local_file(server, kind, is_member):
    source = serve(server, content := recording(kind), is_member)
    for number, span in enumerate(SPANS):
        [part] = Sources(0).fetch([Part(source, *span)])
        assert_same(part, content, 16000 if number % 2 else None)
    for part in Sources(4).fetch([Part(source, *span) for span in SPANS]):
        assert_same(part, content)


@pytest.mark.parametrize("is_member", [False, True])
@pytest.mark.parametrize("kind", SEEKABLE + SCANNED)
def test_a_span_costs_about_its_own_bytes(server, kind, is_member):
    source = serve(server, content := recording(kind), is_member)
    if kind in SCANNED:
        Sources(0).fetch([Part(source, 20.0, 1.0)])
        assert len(content) <= server.sent_bytes < len(content) + 100_000
        server.clear()
    [part] = Sources(0).fetch([Part(source, 60.7, 12.0)])
    assert server.sent_bytes < 0.13 * len(content) + 100_000 and server.downloads <= 8
    assert_same(part, content)


@pytest.mark.parametrize("kind", ["webm", "opus", "vbr.mp3", "mp2"])
def test_spans_outside_any_window_fetch_a_recording_about_once(server, kind):
    source, sources = serve(server, content := recording(kind)), Sources(0)
    for offset in np.random.default_rng(0).permutation(np.arange(0.0, 120, 20)).tolist():
        sources.fetch([Part(source, offset, 20.0)])
    assert server.sent_bytes < 1.4 * len(content)


@pytest.mark.parametrize("kind", [*SEEKABLE, "vbr.mp3"])
def test_a_length_is_read_from_the_header_and_remembered(server, kind):
    path = serve(server, content := recording(kind)).path
    [seconds] = fastio.durations([path])
    assert seconds == fastio.durations([server.root / "a"])[0] == pytest.approx(SECONDS, abs=0.1)
    assert server.sent_bytes < min(60_000, len(content) / 10)
    server.clear()
    assert fastio.durations([path]) == seconds and not server.downloads


@pytest.mark.parametrize("kind", ["live.webm", "opus", "bare.mp3"])
def test_measuring_a_recording_without_a_stated_length_keeps_its_seek_table(server, kind):
    source = serve(server, content := recording(kind))
    assert fastio.durations([source.path]) == fastio.durations([server.root / "a"])
    server.clear()
    Sources(0).fetch([Part(source, 60.0, 6.0)])
    assert server.sent_bytes < len(content) / 5


def test_joined_mp3s_are_not_as_short_as_the_first_one_says(server):
    source = serve(server, content := recording("mp3") * 2)
    assert fastio.durations([source.path])[0] == pytest.approx(2 * SECONDS, abs=0.2)
    assert_same(Sources(0).fetch([Part(source, 200.0, 5.0)])[0], content)


RETIMINGS = {
    "lost packets": lambda number, pts: None if number in (700, 701, 3050) else pts,
    "a pause": lambda number, pts: pts + 960 * 100 * (number > 700),
    "a pause off the grid": lambda number, pts: pts + 48 * 1007 * (number > 700),
    "early packets": lambda number, pts: pts - 960 * (number > 700) - 960 * (number > 3050),
    "a slow clock": lambda number, pts: pts + number // 2,
    "jitter": lambda number, pts: pts + number * 7919 % 400,
}


@pytest.mark.parametrize("retiming", RETIMINGS)
def test_uneven_timestamps_move_no_span(server, cache, retiming):
    content = encode("webm", sound(90, 48000), 40_000, retime=RETIMINGS[retiming])
    source = serve(server, content)
    for span in [(12.0, 5.0), (40.0, 5.0), (59.0, 4.0), (62.5, 1.0), (86.0, -1.0)]:
        shutil.rmtree(cache, ignore_errors=True)
        assert_same(Sources(0).fetch([Part(source, *span)])[0], content, 16000)


def test_lost_packets_leave_later_audio_at_its_time():
    whole, holed = (
        AudioSource("a", data=encode("webm", sound(50, 48000), retime=retime))
        for retime in (None, RETIMINGS["lost packets"])
    )
    expected, found = samples_of(whole, 0, -1), samples_of(holed, 0, -1)
    assert len(found) == len(expected) and not found[700 * 960 : 701 * 960].any()
    np.testing.assert_allclose(found[20 * 48000 :], expected[20 * 48000 :], atol=1e-4)


@pytest.mark.parametrize("damage", ["cut", "hole"])
@pytest.mark.parametrize("kind", ["webm", "mp3", "opus", "flac"])
def test_a_damaged_span_is_refused_as_on_a_disk(server, kind, damage):
    content = recording(kind)
    middle = len(content) // 2
    rest = bytes(20_000) + content[middle + 20_000 :] if damage == "hole" else b""
    source = serve(server, content := content[:middle] + rest)
    [part] = Sources(0).fetch([Part(source, 45.0, 30.0)])
    causes = []
    for each in (part.source, AudioSource("local", data=content)):
        with pytest.raises(AudioError, match=r"damaged|cut off") as raised:
            samples_of(each, 45.0, 30.0)
        causes.append(raised.value.cause)
    assert causes[0] == causes[1]


def test_what_was_not_fetched_is_never_read_as_silence(server):
    [part] = Sources(0).fetch([Part(serve(server, recording("wav")), 60.0, 1.0)])
    with pytest.raises(AudioError, match="were not fetched"):
        samples_of(part.source, 30.0, 1.0)


@pytest.mark.parametrize("lack", ["has_ranges", "has_validators"])
def test_a_plain_server_gives_the_whole_recording_once(server, lack):
    setattr(server, lack, False)
    source, sources = serve(server, content := recording("mp3")), Sources(0)
    for span in SPANS:
        assert_same(sources.fetch([Part(source, *span)])[0], content)
    assert server.downloads == 2


@pytest.mark.parametrize("kind", ["wav", "opus"])
def test_a_file_that_is_replaced_is_not_read_by_its_old_header(server, kind):
    sources = Sources(0, limits=Limits(max_window_bytes=1))
    for number, content in enumerate([recording(kind), recording(kind, 70.0)]):
        source = serve(server, content)
        assert_same(sources.fetch([Part(source, 50.0 + number, 1.0)])[0], content)
        assert_same(Sources(0).fetch([Part(source, 30.0, 1.0)])[0], content)
        sources.fetch([Part(serve(server, recording("opus"), name="b"), 1.0, 100.0)])


def test_a_replaced_tar_is_never_read(server):
    source = serve(server, recording("webm"), is_member=True)
    serve(server, recording("front.webm"), is_member=True)
    assert failure(Sources(0).fetch([Part(source, 60.0, 1.0)])[0].source).kind == "changed"


def test_an_outage_is_no_bad_row_and_leaves_nothing_behind(server, monkeypatch):
    source, sources = serve(server, content := recording("webm")), Sources(0)
    sources.fetch([Part(source, 10.0, 1.0)])
    monkeypatch.setenv("FASTIO_MAX_OUTAGE_SECONDS", "0.05")
    server.outage = 503
    with pytest.raises(StorageError):
        sources.fetch([Part(source, 60.0, 1.0)])
    monkeypatch.setenv("FASTIO_MAX_OUTAGE_SECONDS", "20")
    server.outage, server.failures["a"] = None, ["reset"]
    assert_same(sources.fetch([Part(source, 60.0, 1.0)])[0], content)


def test_a_window_of_files_that_are_larger_than_planned_stays_within_its_room(
    server, spilled_bytes
):
    content = recording("wav")
    files = [serve(server, content, name=str(number)) for number in range(6)]
    parts = [Part(source, offset, 20.0) for source in files for offset in (10.0, 70.0)]
    sources = Sources(0, limits=Limits(max_window_bytes=len(content) // 2))
    sources.expect(0, lambda: parts, start=False)
    for part in parts:
        assert_same(sources.fetch([part])[0], content)
    assert 0 < spilled_bytes() < 0.75 * len(content)


@pytest.mark.parametrize("kind", ["wav", "mp3", "opus"])
def test_trimmed_short_files_take_one_request_each_side_by_side(server, kind):
    content = recording(kind, 3.0)
    parts = [Part(serve(server, content, name=str(number)), 0.5, 2.0) for number in range(4)]
    (sources := Sources(4)).expect(0, lambda: parts, start=False)
    assert not any(map(sources._reader.windows.share_of, parts))
    for part in sources.fetch(parts):
        assert_same(part, content)
    assert server.downloads == len(parts)


def test_trimmed_clips_of_a_tar_still_share_a_request(server):
    content = recording("wav", 8.0)
    whole = serve(server, content * 5, is_member=True)
    starts = range(512, 5 * len(content), len(content))
    parts = [Part(whole._replace(start_byte=n, size_bytes=len(content)), 2.0, 5.0) for n in starts]
    (sources := Sources(4)).expect(0, lambda: parts, start=True)
    for part in sources.fetch(parts):
        assert_same(part, content)
    assert server.downloads == 1
