"""The store of seek tables, through Opus. The format is in csrc/audio/seek_file.h."""

import os
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from fastio.audio import decoders
from fastio.audio.decode import decode
from fastio.audio.source import AudioSource
from tests.audio.ogg_writer import join, noise_opus, split
from tests.audio.signals import bytes_read, encoded, in_memory, voice

CONTENT = noise_opus(200)
BYTES_PER_SECOND = len(CONTENT) / 200
FIXTURE = Path(__file__).with_name("fixtures") / "seek-table-v1"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def path(tmp_path):
    return settled(tmp_path / "long.opus", CONTENT)


def settled(path, content):
    """No table is kept of a file that has only just changed."""
    path.write_bytes(content)
    time.sleep(0.03)
    return path


def tables(cache):
    return list(cache.glob("seek-tables-v1/*/*"))


def check_segment(path, offset, content=CONTENT, start_byte=0):
    """Returns the bytes that five seconds took."""
    expected, _ = decode(in_memory(content), offset=offset, duration=5)
    before = bytes_read()
    source = AudioSource(str(path), start_byte, len(content))
    assert_array_equal(decode(source, offset=offset, duration=5)[0], expected)
    return bytes_read() - before


def test_a_recording_is_scanned_once(path, cache):
    assert check_segment(path, 100) > len(CONTENT)
    assert len(tables(cache)) == 1
    for offset in [0, 0.7, 29.5, 32.6, 64.61, 123.4, 195]:
        assert check_segment(path, offset) < 2 * 5 * BYTES_PER_SECOND


def test_vorbis(tmp_path, cache):
    content = encoded(voice(70 * 8000, rate=8000), "OGG", rate=8000, compression_level=0)
    path = settled(tmp_path / "long.ogg", content)
    check_segment(path, 0, content)
    assert len(tables(cache)) == 1
    assert check_segment(path, 41.3, content) < len(content) / 5


def test_members_of_an_archive_have_their_own(tmp_path, cache):
    other = noise_opus(70, seed=1)
    path = settled(tmp_path / "shard.tar", CONTENT + other)
    for _ in range(2):
        check_segment(path, 50)
        check_segment(path, 50, other, len(CONTENT))
    assert len(tables(cache)) == 2


def test_short_clips_are_read_once_and_leave_nothing(tmp_path, cache):
    content = noise_opus(20)
    assert check_segment(settled(tmp_path / "short.opus", content), 10, content) < 1.1 * len(
        content
    )
    assert not cache.exists()


def test_a_change_that_keeps_the_size_and_the_time_of_modification(path, cache):
    check_segment(path, 100)
    pages, status = split(CONTENT), path.stat()
    pages[10] = pages[10]._replace(body=pages[10].body.replace(b"\xb8", b"\xb0"))  # 10 ms frames
    os.utime(settled(path, join(pages)), ns=(status.st_atime_ns, status.st_mtime_ns))
    time.sleep(0.03)
    check_segment(path, 100, join(pages))
    assert len(tables(cache)) == 1


def test_a_damaged_table_is_built_again(path, cache):
    check_segment(path, 195)
    [table] = tables(cache)
    good = table.read_bytes()
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in [0, 75, 85, 100, -480]]
    for damaged in [b"", good[:200], good[:-1], *flipped]:
        table.write_bytes(damaged)
        check_segment(path, 195)
        check_segment(path, 195)
        assert table.read_bytes() == good


def test_threads_build_one_table(path, cache):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda offset: check_segment(path, offset), range(0, 190, 16)))
    assert len(tables(cache)) == 1


def test_without_a_folder_tables_thin_out_in_memory(tmp_path, cache, monkeypatch):
    cache.touch()
    monkeypatch.setattr(decoders, "_SEEK_TABLE_MEMORY_BYTES", 8000)  # two whole tables
    paths = [settled(tmp_path / f"{number}.opus", CONTENT) for number in range(6)]
    for path in paths:
        check_segment(path, 100)
    costs = [check_segment(path, 100) / BYTES_PER_SECOND for path in paths]
    assert 7.5 < min(costs) <= max(costs) < 16


def crc32c(content, crc=0):
    crc ^= 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def stamped(table, path):
    """`table` as if it had been made of the file at `path`."""
    file = path.stat()
    stamp = (file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns, 0, file.st_size)
    facts, blocks, points = struct.unpack_from("<3q", table, 72)
    head = table[:8] + struct.pack("<6q", *stamp) + table[56 : 96 + 8 * (facts + blocks)]
    result, checksum = head + struct.pack("<q", crc32c(head)), crc32c(head)
    for start in range(len(result), len(table), 16 * points + 8):
        block = table[start : start + 16 * points]
        result += block + struct.pack("<q", crc32c(block, checksum))
    return result


def test_version_1(path, cache):
    check_segment(path, 100)
    [table] = tables(cache)
    table.write_bytes(stamped(FIXTURE.read_bytes(), path))
    assert check_segment(path, 150) < 2 * 5 * BYTES_PER_SECOND
