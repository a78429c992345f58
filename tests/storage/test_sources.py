"""Fetching rows: read-ahead, blocks of shards and segments of recordings."""

import gzip
import os
import subprocess
import sys
import tempfile

import numpy as np
import pytest

from fastio.audio.part import Part
from fastio.audio.source import AudioSource
from fastio.limits import Limits
from fastio.storage import blocks, mounts
from fastio.storage.remote import RemoteFiles
from fastio.storage.shards import GzipShard, Shard
from fastio.storage.sources import Deferred, Sources, failure
from fastio.storage.versions import version_of
from tests.loading.helpers import eventually

ROW_BYTES = 100_000


def content_of(part):
    path, start, size, data = part.source
    assert failure(part.source) is None
    if data is not None:
        return data
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(size)


def rows_of(location, count, kind=Shard):
    shard = kind(str(location), version_of(str(location)))
    starts = range(0, count * ROW_BYTES, ROW_BYTES)
    return [Part(Deferred(shard.location, start, ROW_BYTES, None, shard)) for start in starts]


@pytest.fixture
def shard(server):
    content = np.random.default_rng(0).bytes(120 * ROW_BYTES)
    (server.root / "a.tar").write_bytes(content)
    return content


def test_rows_prefetched_far_ahead_are_fetched_once(server):
    for number in range(900):
        (server.root / str(number)).write_text(str(number))
    parts = [Part(AudioSource(f"{server.url}/{number}")) for number in range(900)]
    sources = Sources(None, [parts[0].source])
    sources.prefetch_files(parts)
    for start in range(0, 900, 100):
        fetched = sources.fetch(parts[start : start + 100])
        assert [int(content_of(part)) for part in fetched] == list(range(start, start + 100))
    assert server.downloads == 900


def test_as_many_requests_run_as_were_asked_for(server):
    server.failures = {str(number): ["stall"] for number in range(256)}
    sources = Sources(256)
    sources.prefetch_files([Part(AudioSource(f"{server.url}/{name}")) for name in server.failures])
    assert eventually(lambda: server.downloads == 256)


def test_a_failed_download_gives_its_cause_alone(server):
    [part] = Sources(0).fetch([Part(Deferred(f"{server.url}/a.wav", 0, -1, None, RemoteFiles("")))])
    assert str(failure(part.source)) == f"{server.url}/a.wav: not found"


def test_a_window_is_read_in_a_few_requests_and_dropped_two_later(server, shard, spilled_bytes):
    rows, sources = rows_of(f"{server.url}/a.tar", 120), Sources(8)
    server.clear()
    for start in range(0, 120, 30):
        window = rows[start : start + 30][::-1]
        sources.expect(start, lambda window=window: window, start=True)
        sources.prefetch_files(window)
        fetched = b"".join(map(content_of, sources.fetch(window)[::-1]))
        assert fetched == shard[start * ROW_BYTES :][: 30 * ROW_BYTES]
        assert spilled_bytes() <= 60 * ROW_BYTES
    assert (server.downloads, server.sent_bytes) == (4, len(shard))
    sources.close()
    assert eventually(lambda: spilled_bytes() == 0)


def test_a_row_outside_any_window_costs_its_own_bytes(server, shard):
    [part] = Sources(0).fetch(rows_of(f"{server.url}/a.tar", 3)[2:])
    assert content_of(part) == shard[2 * ROW_BYTES : 3 * ROW_BYTES]
    assert server.sent_bytes == ROW_BYTES


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("kind", [Shard, GzipShard])
def test_a_replaced_shard_is_never_read(server, kind, is_remote):
    pack = gzip.compress if kind is GzipShard else bytes
    path = server.root / "a.tar"
    path.write_bytes(pack(b"a" * ROW_BYTES))
    rows = rows_of(f"{server.url}/a.tar" if is_remote else path, 1, kind)
    assert content_of(Sources(0).fetch(rows)[0]) == b"a" * ROW_BYTES
    path.write_bytes(pack(b"b" * ROW_BYTES))
    os.utime(path, (1, 1))
    error = failure(Sources(0).fetch(rows)[0].source)
    assert "a.tar (at byte 0): it has changed" in str(error) and error.kind == "changed"


def test_a_failed_block_is_tried_again_later_but_not_for_each_row(server, shard, monkeypatch):
    rows, sources = rows_of(f"{server.url}/a.tar", 10), Sources(0)
    sources.expect("all", lambda: rows, start=False)
    server.failures["a.tar"] = [404]
    assert all(failure(part.source).kind == "missing" for part in sources.fetch(rows))
    monkeypatch.setattr(blocks, "RETRY_SECONDS", 0)
    assert b"".join(map(content_of, sources.fetch(rows))) == shard[: 10 * ROW_BYTES]
    assert server.downloads == 2


def test_unpacked_shards_are_kept_within_the_limit(tmp_path, spilled_bytes):
    sources = Sources(0, limits=Limits(max_window_bytes=ROW_BYTES))
    for number in range(6):
        path = tmp_path / f"{number}.tar.gz"
        path.write_bytes(gzip.compress(bytes([number]) * ROW_BYTES))
        [part] = sources.fetch(rows_of(path, 1, GzipShard))
        assert content_of(part) == bytes([number]) * ROW_BYTES
    assert spilled_bytes() == 2 * ROW_BYTES


def test_the_blocks_of_a_killed_process_are_cleared_up(spilled_bytes):
    program = (
        "import os; from fastio.storage.blocks import Block\n"
        "block = Block(lambda file: file.write(bytes(7))).load(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"TMPDIR": tempfile.tempdir})
    assert spilled_bytes() == 7
    block = blocks.Block(lambda file: file.write(bytes(3))).load()
    assert spilled_bytes() == block.size_bytes == 3


@pytest.mark.parametrize(("system", "requests"), [("fuse.drive", 64), ("nfs4", 64), ("xfs", 0)])
def test_network_mounts_are_read_ahead(tmp_path, monkeypatch, system, requests):
    (tmp_path / "mounts").write_text(f"/dev/a / ext4 rw 0 0\ndrive {tmp_path} {system} rw 0 0\n")
    monkeypatch.setattr(mounts, "_MOUNTS", tmp_path / "mounts")
    assert Sources(None, [AudioSource(str(tmp_path / "a.wav"))]).requests == requests


@pytest.mark.parametrize("is_prefetched", [False, True])
def test_neighbours_in_a_batch_share_a_request(server, shard, is_prefetched):
    rows, sources = rows_of(f"{server.url}/a.tar", 120), Sources(8)
    batch = [*rows[:20], rows[22]]
    if is_prefetched:
        sources.prefetch_files(batch)
    fetched = b"".join(map(content_of, sources.fetch(batch)))
    assert fetched == shard[: 20 * ROW_BYTES] + shard[22 * ROW_BYTES : 23 * ROW_BYTES]
    assert (server.downloads, server.sent_bytes) == (2, 21 * ROW_BYTES)
