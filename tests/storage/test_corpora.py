"""Corpora behind URLs, on a loopback server."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from torch.utils.data import DataLoader

import fastio
from fastio.errors import AudioError, CorpusError
from tests.cache.helpers import epoch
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
def server(server, local):
    server.corpus = f"{server.url}/bucket/corpus"
    return server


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
        ([503] * 9, 10, None),
        ([404], 1, "not found"),
        ([403], 1, "403"),
    ],
)
def test_only_what_may_pass_is_asked_for_again(server, statuses, requests, message):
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
    for name, message in [("bad.jsonl", "line 2"), ("no.csv", "not found"), ("a.tar", "not found")]:
        with pytest.raises(CorpusError, match=f"{server.corpus}/{name}.*{message}"):
            fastio.Corpus(f"{server.corpus}/{name}")


@pytest.mark.parametrize("bucket", ["s3://hub/o/n", "gs://hub/o/n", "hf://datasets/o/n"])
def test_a_folder_in_a_bucket(server, records, bucket):
    chapter = server.root / "hub/o/n/dev/19/198"
    chapter.mkdir(parents=True)
    for n in range(5):
        shutil.copy(records[n]["path"], chapter / f"19-198-{n}.flac")
    (chapter / "19-198.trans.txt").write_text("".join(f"19-198-{n} TEXT {n}\n" for n in range(5)))
    dataset = fastio.SpeechDataset(f"{bucket}/dev")
    assert dataset.corpus[2].path == f"{bucket}/dev/19/198/19-198-2.flac"
    assert dataset[2]["text"] == "TEXT 2"
    assert dataset[2]["audio"].equal(fastio.load(records[2]["path"])[0])


def test_s3_takes_one_request_a_clip_and_then_none(server, local, folder):
    corpus = fastio.Corpus(local / "train.csv", audio_root="s3://bucket/corpus")
    dataset = fastio.SpeechDataset(corpus, features="nemo", cache=folder)
    for downloads in (24, 0):
        server.requests.clear()
        assert_same_batches(epoch(dataset, 12)[0], expected_of(local))
        assert server.requests.total() == downloads


@pytest.mark.parametrize("name", ["take#1.wav", "why?.wav", "100%25 sure.wav", "naïve+1.wav"])
@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_a_files_name_is_requested_as_it_is(server, local, name, scheme):
    soundfile.write(local / name, [0.25] * 1600, 16000)
    (local / "one.csv").write_text(f"path,text\n{name},Hello.")
    root = server.corpus if scheme == "http" else "s3://bucket/corpus"
    assert fastio.SpeechDataset(f"{root}/one.csv")[0]["audio"].tolist() == [0.25] * 1600


def test_a_manifest_that_is_cut_at_a_line_end_is_asked_for_again(server):
    server.has_lengths = False
    assert len(fastio.Corpus(f"{server.corpus}/train.csv")) == 24
    server.failures["bucket/corpus/train.csv"] = ["reset"] * 4
    assert len(fastio.Corpus(f"{server.corpus}/train.csv")) == 24
    assert not server.failures["bucket/corpus/train.csv"]


def test_a_server_without_validators_never_vouches_for_a_cache(server, local, folder):
    server.has_validators = False
    (local / "one.csv").write_text("path,text,duration\na.wav,Hello.,0.1")
    for level in (0.25, 0.5):
        soundfile.write(local / "a.wav", [level] * 1600, 16000)
        dataset = fastio.SpeechDataset(f"{server.corpus}/one.csv", cache=folder)
        assert epoch(dataset, 1)[0][0]["audio"].tolist() == [[level] * 1600]
        dataset.release_buffers()


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3"])
def test_precompute_downloads_a_recording_once_for_all_its_segments(server, tmp_path, suffix):
    path = server.root / f"long.{suffix}"
    soundfile.write(path, np.random.default_rng(0).uniform(-0.3, 0.3, 120 * 16000), 16000)
    url = f"{server.url}/{path.name}"
    rows = [{"path": url, "offset": 1.3 * n, "duration": 1} for n in range(92)]
    corpus = fastio.Corpus.from_records(rows)
    done = fastio.precompute(corpus, tmp_path / "out", features="nemo", progress=False)
    assert done["computed"] + done["reused"] == 92
    assert server.sent_bytes < 1.1 * path.stat().st_size + (512 << 10)
