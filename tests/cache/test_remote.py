"""Corpora behind URLs, on a loopback server."""

import shutil
import sys
from pathlib import Path

import fsspec
import pytest
import soundfile
from fsspec.implementations.memory import MemoryFileSystem
from torch.utils.data import DataLoader

import fastio
from fastio.cache import sources
from fastio.errors import AudioError, CorpusError, MissingDependencyError
from fastio.storage import remote
from tests.cache.helpers import epoch
from tests.cache.object_server import ObjectServer
from tests.loading.helpers import assert_same_batches


@pytest.fixture
def local(records, tmp_path):
    folder = tmp_path / "bucket" / "corpus"
    (folder / "clips").mkdir(parents=True)
    lines = ["path,text"]
    for record in records:
        shutil.copy(record["path"], folder / "clips")
        lines.append(f"clips/{Path(record['path']).name},{record['text']}")
    (folder / "train.csv").write_text("\n".join(lines))
    return folder


@pytest.fixture
def server(tmp_path, local, monkeypatch):
    monkeypatch.setattr(remote, "FIRST_PAUSE_SECONDS", 0.001)
    with ObjectServer(tmp_path).running() as running:
        running.corpus = f"{running.url}/bucket/corpus"
        yield running


def expected_of(local):
    return epoch(fastio.SpeechDataset(local / "train.csv", features="nemo"), 12)[0]


def test_the_first_epoch_overlaps_its_requests_and_the_second_makes_none(server, local, folder):
    dataset = fastio.SpeechDataset(f"{server.corpus}/train.csv", features="nemo", cache=folder)
    server.delay_seconds, server.most_in_flight = 0.3, 0
    assert_same_batches(epoch(dataset, 12)[0], expected_of(local))
    assert server.most_in_flight > 6
    server.requests.clear()
    assert_same_batches(epoch(dataset, 12)[0], expected_of(local))
    assert not server.requests


def test_requests_run_ahead_of_the_threads_that_build_batches(server):
    dataset = fastio.SpeechDataset(f"{server.corpus}/train.csv", features="nemo")
    server.delay_seconds, server.most_in_flight = 0.3, 0
    server.requests.clear()
    batches = [range(start, start + 2) for start in range(0, 24, 2)]
    list(fastio.Loader(dataset, batch_sampler=batches, num_workers=1, prefetch_factor=6))
    assert server.most_in_flight > 2
    assert server.requests.total() == 24


def test_a_later_run_downloads_only_what_changed(server, local, folder):
    def run():
        dataset = fastio.SpeechDataset(f"{server.corpus}/train.csv", features="nemo", cache=folder)
        assert (dataset.corpus.durations == fastio.Corpus(local / "train.csv").durations).all()
        assert_same_batches(epoch(dataset, 12)[0], expected_of(local))

    run()
    soundfile.write(local / "clips" / "clip0-3.flac", [0.25] * 3000, 16000)
    server.requests.clear()
    run()
    downloads = {Path(name).name for method, name in server.requests if method == "GET"}
    assert downloads == {"train.csv", "clip0-3.flac"}


def test_precompute_downloads_each_clip_once(server, local, folder):
    corpus = fastio.Corpus(local / "train.csv", audio_root=server.corpus)
    fastio.precompute(corpus, folder, features="nemo")
    assert [count for (method, _), count in server.requests.items() if method == "GET"] == [1] * 24
    server.requests.clear()
    assert_same_batches(epoch(fastio.SpeechDataset(folder), 12)[0], expected_of(local))
    assert not server.requests


def test_urls_beside_files_in_forked_workers(server, local):
    records = [{"path": row.path, "text": row.text} for row in fastio.Corpus(local / "train.csv")]
    for record in records[::2]:
        record["path"] = record["path"].replace(str(local), server.corpus)
    dataset = fastio.SpeechDataset(fastio.Corpus.from_records(records), features="nemo")
    dataset[0]
    stock = DataLoader(dataset, 12, collate_fn=fastio.collate, num_workers=2, timeout=60)
    assert_same_batches(stock, expected_of(local))


@pytest.mark.parametrize(
    ("statuses", "requests", "message"),
    [
        ([503, 429, 500], 4, None),
        ([503] * 9, 4, "503.*after 4 attempts"),
        ([404], 1, "not found"),
        ([403], 1, "403"),
    ],
)
def test_retries_are_bounded(server, statuses, requests, message):
    dataset = fastio.SpeechDataset(f"{server.corpus}/train.csv", features="nemo")
    name = "bucket/corpus/clips/clip0-0.flac"
    server.failures[name] = list(statuses)
    if message:
        with pytest.raises(AudioError, match=f"{name}.*{message}"):
            dataset[0]
    else:
        assert dataset[0]["ids"] == "clip0-0"
    assert server.requests["GET", name] == requests


def test_manifest_errors_name_the_url(server, local):
    (local / "bad.jsonl").write_text('{"audio_filepath": "a.wav"}\n{"audio')
    for name, message in [("bad.jsonl", "line 2"), ("no.csv", "not found"), ("a.tar", "disk only")]:
        with pytest.raises(CorpusError, match=f"{server.corpus}/{name}.*{message}"):
            fastio.Corpus(f"{server.corpus}/{name}")


def test_a_folder_in_a_bucket(records, monkeypatch):
    """fsspec's file system in memory stands for a back end that can list."""
    bucket = type("Bucket", (MemoryFileSystem,), {"store": {}, "pseudo_dirs": [""]})()
    layout = {f"19/198/19-198-{n}.flac": Path(records[n]["path"]).read_bytes() for n in range(5)}
    layout["19/198/19-198.trans.txt"] = "".join(f"19-198-{n} TEXT {n}\n" for n in range(5)).encode()
    bucket.pipe({f"b/dev/{name}": data for name, data in layout.items()})

    class Unprefixed:
        def __getattr__(self, method):
            def call(url, **options):
                result = getattr(bucket, method)(url.removeprefix("gs://"), **options)
                return [name.lstrip("/") for name in result] if method == "find" else result

            return call

    monkeypatch.setattr(remote, "_file_system", lambda *_: Unprefixed())
    dataset = fastio.SpeechDataset("gs://b/dev")
    assert dataset.corpus[2].path == "gs://b/dev/19/198/19-198-2.flac"
    assert dataset[2]["text"] == "TEXT 2"
    assert dataset[2]["audio"].equal(fastio.load(records[2]["path"])[0])


def test_a_missing_back_end_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    assert "gs" not in fsspec.registry
    with pytest.raises(MissingDependencyError, match="pip install gcsfs"):
        remote._file_system("gs", 0)


@pytest.mark.parametrize(("system", "requests"), [("fuse.drive", 64), ("nfs4", 64), ("xfs", 0)])
def test_network_mounts_are_read_ahead(local, tmp_path, monkeypatch, system, requests):
    (tmp_path / "mounts").write_text(f"/dev/a / ext4 rw 0 0\ndrive {local} {system} rw 0 0\n")
    monkeypatch.setattr(sources, "_MOUNTS", tmp_path / "mounts")
    assert sources.Sources(fastio.Corpus(local / "train.csv"), None).requests == requests


@pytest.fixture
def s3_corpus(server, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy")
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": server.url})
    remote._file_system.cache_clear()
    yield "s3://bucket/corpus"
    remote._file_system.cache_clear()


def test_s3_takes_one_request_a_clip_and_then_none(server, s3_corpus, local, folder):
    corpus = fastio.Corpus(local / "train.csv", audio_root=s3_corpus)
    dataset = fastio.SpeechDataset(corpus, features="nemo", cache=folder)
    for downloads in (24, 0):
        server.requests.clear()
        assert_same_batches(epoch(dataset, 12)[0], expected_of(local))
        assert server.requests.total() == downloads
