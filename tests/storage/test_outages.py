"""A run outlives its storage, and what the storage does is never taken for a bad row."""

import errno
import logging
import os
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import numpy as np
import pytest
from torch.utils.data import DataLoader

import fastio
from fastio.augment import TrimSilence
from fastio.errors import AudioError, OutageError, SettingError, StorageError
from fastio.storage import blocks, remote, retrying, sources, windows
from fastio.storage.remote import transport
from tests.loading.helpers import eventually
from tests.storage import layouts, soak

ROWS = soak.SHARDS * soak.PER_SHARD
CLIP = "s3://bucket/0.wav"
FILES, SHARDS = "s3://bucket/train.csv", "hf://datasets/o/n"


@pytest.fixture
def store(server, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    soak.write_corpora(server.root)
    return server


@pytest.fixture
def go_down(store, monkeypatch):
    """For longer than the deadline."""

    def begin(fault=503):
        monkeypatch.setenv("FASTIO_MAX_OUTAGE_SECONDS", "0.05")
        store.outage = fault

    return begin


def rows_of(dataset, **options):
    return [int(name) for batch in fastio.Loader(dataset, 8, **options) for name in batch["ids"]]


def test_a_short_soak(tmp_path):
    reports, met = soak.run(tmp_path, [1, 0.5, 1, 0.7], trickle_seconds=0.3, step_seconds=0.05)
    assert len(met) == 4 and list(map(len, reports)) == [6, 6]
    for case in (case for report in reports for case in report.values()):
        assert case["equal"] and case["batches"] and not case["skipped"]


@pytest.mark.parametrize("fault", [503, 500, "reset"])
def test_an_outage_is_waited_out_and_said(store, caplog, monkeypatch, fault):
    monkeypatch.setattr(retrying, "_QUIET_SECONDS", 0.1)
    store.outage = fault
    with caplog.at_level(logging.WARNING, "fastio"), ThreadPoolExecutor(1) as pool:
        rows = pool.submit(lambda: rows_of(fastio.SpeechDataset(SHARDS, on_error="skip")))
        assert eventually(lambda: caplog.messages)
        store.outage = None
    assert rows.result() == list(range(ROWS))
    assert len(caplog.messages) == 1 and "waiting for it" in caplog.messages[0]


@pytest.mark.parametrize("source", [FILES, SHARDS])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_long_outage_is_never_a_bad_row(store, go_down, monkeypatch, source, workers):
    dataset = fastio.SpeechDataset(source, sample_rate=16000, on_error="skip")
    go_down()
    with pytest.raises(OutageError, match=r"503 .* FASTIO_MAX_OUTAGE_SECONDS") as caught:
        rows_of(dataset, num_workers=workers)
    assert caught.value.kind == "outage" and not dataset.skipped_rows
    store.outage = None
    monkeypatch.setenv("FASTIO_MAX_OUTAGE_SECONDS", "20")
    assert rows_of(dataset, num_workers=workers) == list(range(ROWS))


def test_an_outage_passes_through_worker_processes(store, go_down):
    dataset = fastio.SpeechDataset(FILES, sample_rate=16000, on_error="skip")
    go_down()
    with pytest.raises(OutageError):
        list(DataLoader(dataset, 8, collate_fn=fastio.collate, num_workers=1))


@pytest.mark.parametrize("layout", ["parquet", "gzipped"])
def test_an_outage_passes_through_the_libraries_that_unpack_shards(store, go_down, layout):
    name, _ = getattr(layouts, layout)(store.root / "bucket")
    dataset = fastio.SpeechDataset(f"s3://bucket/{name}", sample_rate=16000, on_error="skip")
    go_down()
    with pytest.raises(OutageError):
        dataset.__getitems__([0, 1])


def test_precompute_stops_at_an_outage_and_goes_on_afterwards(store, monkeypatch, tmp_path):
    def precompute():
        return fastio.precompute(FILES, tmp_path / "out", sample_rate=16000, progress=False)

    monkeypatch.setenv("FASTIO_MAX_OUTAGE_SECONDS", "0.05")
    store.failures["bucket/50.wav"] = [503] * 999
    with pytest.raises(OutageError, match=r"50\.wav"):
        precompute()
    store.failures.clear()
    precompute()
    assert rows_of(fastio.SpeechDataset(tmp_path / "out")) == list(range(ROWS))


@pytest.mark.parametrize(
    "work",
    [
        lambda corpus: corpus.durations,
        lambda corpus: fastio.durations([CLIP]),
        lambda corpus: fastio.SpeechDataset(corpus, sample_rate=16000, augment=TrimSilence()),
        lambda corpus: fastio.SpeechDataset(corpus, on_error="skip", min_duration=0.1),
        lambda corpus: corpus.joined(3),
    ],
)
def test_an_outage_is_never_a_missing_measurement(store, monkeypatch, work):
    corpus = fastio.Corpus(FILES)
    monkeypatch.setenv("FASTIO_MAX_OUTAGE_SECONDS", "0.05")
    store.failures = {f"bucket/{row}.wav": [503] * 999 for row in range(ROWS)}
    with pytest.raises(OutageError):
        work(corpus)
    store.failures.clear()
    assert not np.isnan(corpus.durations).any()


def test_an_outage_is_never_a_missing_neighbour_list_or_version(store, go_down, monkeypatch):
    (store.root / "bucket/train.csv").write_text("path,speaker\n0.wav,ann\n1.wav,bob")
    (store.root / "bucket/dev.csv").write_text("path,speaker\n2.wav,bob")
    corpus = fastio.Corpus("s3://bucket/dev.csv")
    assert corpus.speaker_map["bob"] == 1
    monkeypatch.setenv("FASTIO_MAX_OUTAGE_SECONDS", "0.05")
    store.failures["bucket/train.csv"] = [503] * 999
    with pytest.raises(OutageError, match=r"train\.csv"):
        fastio.Corpus("s3://bucket/dev.csv")
    go_down()
    with pytest.raises(OutageError):
        fastio.SpeechDataset(corpus, sample_rate=16000, cache=store.root / "cache")


def test_a_body_that_trickles_is_asked_for_again(store, monkeypatch):
    monkeypatch.setattr(transport, "TRICKLE_SECONDS", 0.1)
    store.failures["bucket/0.wav"] = ["trickle"]
    assert remote.read(CLIP)[0] == (store.root / "bucket/0.wav").read_bytes()
    assert store.downloads == 2


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, {"RateLimit": '"resolvers";r=0;t=60'}),
        (503, {"Retry-After": "60"}),
        (429, {"Retry-After": formatdate(160, usegmt=True), "Date": formatdate(100, usegmt=True)}),
    ],
)
def test_every_thread_waits_as_the_store_asks(store, monkeypatch, status, headers):
    class Clock:
        now = 0.0
        waiting = threading.Semaphore(0)
        released = threading.Event()

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            pauses.append(seconds)
            self.waiting.release()
            assert self.released.wait(20)

    pauses = []
    monkeypatch.setattr(retrying, "time", clock := Clock())
    monkeypatch.delenv("FASTIO_MAX_OUTAGE_SECONDS")
    store.failures["bucket/0.wav"] = [(status, headers, "")]
    with ThreadPoolExecutor(2) as pool:
        for url in (CLIP, "s3://bucket/1.wav"):
            read = pool.submit(remote.read, url)
            assert clock.waiting.acquire(timeout=20)
        asked = store.downloads
        clock.now = 60.0
        clock.released.set()
        assert read.result()[0] == (store.root / "bucket/1.wav").read_bytes()
    assert asked == 1 and pauses == pytest.approx([60, 60], abs=0.01)


def test_s3s_request_timeout_passes_though_it_is_a_400(store):
    store.failures["bucket/0.wav"] = [(400, {}, "<Error><Code>RequestTimeout</Code></Error>")]
    assert remote.read(CLIP)[0] and store.downloads == 2


def test_the_deadline_is_a_number(store, monkeypatch):
    monkeypatch.setenv("FASTIO_MAX_OUTAGE_SECONDS", "10m")
    with pytest.raises(SettingError, match="FASTIO_MAX_OUTAGE_SECONDS must be"):
        remote.read(CLIP)


def test_an_epoch_from_the_hub_resolves_each_shard_once_until_that_expires(store, monkeypatch):
    monkeypatch.setattr(windows, "BLOCK_BYTES", 1)  # A request for each row.
    dataset = fastio.SpeechDataset(SHARDS, sample_rate=16000)
    batches = np.random.default_rng(0).permutation(ROWS).reshape(-1, 8).tolist()

    def epoch():
        dataset.release_buffers()
        store.clear()
        loader = DataLoader(dataset, batch_sampler=batches, collate_fn=fastio.collate)
        assert [list(map(int, batch["ids"])) for batch in loader] == batches
        return store.resolves

    remote.forget_redirects()  # As on a rank that has not scanned the shards.
    assert epoch() == soak.SHARDS and store.downloads > ROWS / 2
    assert epoch() == 0
    store.clock_ahead_seconds = store.redirect_seconds
    assert epoch() == soak.SHARDS


def test_a_link_that_has_expired_on_the_way_is_asked_for_again(store):
    store.failures["hub/o/n/0.tar"] = [403]
    assert remote.read(f"{SHARDS}/0.tar", (0, 5))[0] == b"0.wav" and store.resolves == 2
    store.failures["hub/o/n/1.tar"] = [403] * 9
    with pytest.raises(remote.RemoteError, match="403"):
        remote.read(f"{SHARDS}/1.tar")


def test_a_redirect_to_a_shards_old_bytes_is_dropped(store):
    folder = store.root / "hub/o/n"
    assert fastio.SpeechDataset(SHARDS)[0]["ids"] == "0"
    shutil.copy(folder / "1.tar", folder / "0.tar")
    assert fastio.SpeechDataset(SHARDS)[0]["ids"] == str(soak.PER_SHARD)


def test_renewed_credentials_are_used(store, monkeypatch):
    store.token = "dummy"
    dataset = fastio.SpeechDataset(SHARDS, sample_rate=16000, on_error="skip")
    remote.forget_redirects()
    store.token = "renewed"
    with pytest.raises(StorageError, match=r"401 .*Invalid credentials.*renew"):
        dataset.__getitems__([0, 50])
    monkeypatch.setenv("HF_TOKEN", "renewed")
    assert rows_of(dataset) == list(range(ROWS))
    remote.read(CLIP)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "renewed")
    store.failures["bucket/0.wav"] = [(400, {}, "<Error><Code>ExpiredToken</Code></Error>")]
    assert remote.read(CLIP)[0] and "Credential=renewed/" in store.authorization


@pytest.mark.parametrize(
    ("source", "fault", "reason"),
    [
        (
            SHARDS,
            (403, {"X-Error-Code": "GatedRepo", "X-Error-Message": "Access is restricted."}, ""),
            "GatedRepo: Access is restricted",
        ),
        (
            FILES,
            (400, {}, "<Error><Code>ExpiredToken</Code><Message>It has expired.</Message></Error>"),
            "ExpiredToken: It has expired",
        ),
        (SHARDS, 403, "403 Forbidden"),
    ],
)
def test_a_refusal_gives_the_stores_reason_and_is_no_bad_row(store, source, fault, reason):
    dataset = fastio.SpeechDataset(source, sample_rate=16000, on_error="skip")
    store.outage = fault
    with pytest.raises(StorageError, match=reason) as caught:
        rows_of(dataset)
    assert caught.value.kind == "denied"
    with pytest.raises(fastio.FastioError, match=reason):
        fastio.Corpus(source)


def test_a_missing_object_is_still_a_bad_row(store):
    (store.root / "bucket/3.wav").unlink()
    dataset = fastio.SpeechDataset(FILES, sample_rate=16000, on_error="skip")
    assert set(range(ROWS)) - set(rows_of(dataset)) == {3}
    with pytest.raises(AudioError) as caught:
        fastio.durations([CLIP, "s3://bucket/3.wav"])
    assert (caught.value.path, caught.value.kind) == ("s3://bucket/3.wav", "missing")


@pytest.mark.parametrize("removed", ["blocks", "fastio's folder", "TMPDIR"])
def test_what_a_cleaner_removes_is_made_again(store, spilled_bytes, removed):
    dataset = fastio.SpeechDataset(SHARDS, sample_rate=16000)
    loader = fastio.Loader(dataset, max_batch_seconds=3, num_workers=0)
    before = [batch["audio"] for batch in loader]
    assert spilled_bytes()
    folder = blocks.own_folder()
    if removed == "blocks":
        for name in os.listdir(folder):
            os.unlink(os.path.join(folder, name))
    else:
        shutil.rmtree(tempfile.gettempdir() if removed == "TMPDIR" else folder)
    assert all(a.equal(batch["audio"]) for a, batch in zip(before, loader, strict=True))


def test_a_full_tmpdir_is_named_and_is_no_bad_row(store, spilled_bytes, monkeypatch):
    dataset = fastio.SpeechDataset(SHARDS, sample_rate=16000, on_error="skip")
    real = tempfile.mkstemp

    def on_a_full_disk(**options):
        descriptor, path = real(**options)
        os.unlink(path)
        os.symlink("/dev/full", path)
        return descriptor, path

    blocks.own_folder()
    monkeypatch.setattr(tempfile, "mkstemp", on_a_full_disk)
    with pytest.raises(StorageError, match=r"No space left.*set TMPDIR") as caught:
        rows_of(dataset)
    assert (caught.value.path, caught.value.kind) == (tempfile.gettempdir(), "no_room")


def test_a_mount_that_drops_is_waited_for(store, monkeypatch):
    faults = [errno.ENOTCONN, errno.ESTALE]

    def flaky_open(*arguments, **options):
        if faults:
            raise OSError(code := faults.pop(), os.strerror(code))
        return open(*arguments, **options)

    dataset = fastio.SpeechDataset(store.root / "bucket/train.csv", read_ahead=1, sample_rate=16000)
    monkeypatch.setattr(sources, "open", flaky_open, raising=False)
    assert dataset[0]["ids"] == "0" and not faults
    monkeypatch.setenv("FASTIO_MAX_OUTAGE_SECONDS", "0.05")
    faults += [errno.ENOTCONN] * 999
    with pytest.raises(OutageError, match="not connected"):
        dataset[1]
