"""Epochs over windows of long recordings in remote tars. benchmarks/yodas.py has a long one."""

import json
import tarfile
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader
from typer.testing import CliRunner

import fastio
from fastio.cli import app
from fastio.dataset.build import BatchBuilder
from fastio.storage.shards import SeekableShard, Shard
from tests.storage import layouts, recordings

SOURCE = "s3://bucket/data/en/audio/*.tar"
VIDEOS, SECONDS = 6, 400
LIMITS = fastio.Limits(max_window_bytes=8 << 20)
FIXTURE = Path(__file__).with_name("fixtures") / "states-of-segments-in-tars.json"


@pytest.fixture(scope="module")
def contents():
    """Each is longer than a block."""
    samples = recordings.sound(10, 48000)
    kinds = ("webm", "opus")
    return {
        kind: recordings.encode(kind, samples, 192_000, repeats=SECONDS // 10) for kind in kinds
    }


@pytest.fixture(autouse=True)
def one_epoch(monkeypatch, tmp_path):
    monkeypatch.setattr(BatchBuilder, "is_frozen", False)  # Keeps the next from being begun.
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))


def upload(server, content, language="en"):
    """Gives the bytes of the shards."""
    folder = server.root / f"bucket/data/{language}/audio"
    videos = [(f"{language}{number}", content, SECONDS) for number in range(VIDEOS)]
    for number in range(2):
        recordings.write_yodas(folder / f"{number:04}.tar", videos[number::2])
    return sum(path.stat().st_size for path in folder.iterdir())


def loader_of(corpus, limits=LIMITS, **options):
    dataset = fastio.SpeechDataset(corpus, sample_rate=8000, limits=limits)
    options = {"max_batch_seconds": 120, "shuffle": True, "seed": 1} | options
    return fastio.Loader(dataset, **options)


def ids_of(loader):
    steps = [batch["ids"] for batch in loader]
    loader.close()
    return steps


def flat(ranks):
    return sorted(name for steps in ranks for ids in steps for name in ids)


def test_four_ranks_fetch_each_window_once_and_three_go_on(server, contents):
    stored = upload(server, contents["webm"])
    corpus = fastio.Corpus(SOURCE).windows(30)
    assert server.sent_bytes < 0.12 * stored
    server.clear()
    four = [ids_of(loader_of(corpus, rank=rank, world_size=4)) for rank in range(4)]
    assert flat(four) == sorted(corpus.ids) and server.sent_bytes < 1.3 * stored

    stopped = loader_of(corpus, rank=0, world_size=4, num_workers=0)
    batches = iter(stopped)
    done = [next(batches)["ids"] for _ in range(3)]
    state = json.loads(json.dumps(stopped.state_dict()))
    stopped.close()
    assert done == four[0][:3]
    loaders = [loader_of(corpus, rank=rank, world_size=3) for rank in range(3)]
    for loader in loaders:
        loader.load_state_dict(state)
    server.clear()
    three = list(map(ids_of, loaders))
    assert flat([*(steps[:3] for steps in four), *three]) == sorted(corpus.ids)
    assert server.sent_bytes < 1.5 * stored * len(flat(three)) / len(corpus)


@pytest.mark.parametrize("limits", [LIMITS, fastio.Limits()])
@pytest.mark.parametrize("kind", ["webm", "opus"])
def test_a_filter_that_keeps_few_windows_fetches_few(server, contents, kind, limits):
    stored = upload(server, contents[kind])
    whole = fastio.Corpus(SOURCE).windows(30)
    corpus = whole[3::7]
    server.clear()
    loaders = [loader_of(corpus, limits, rank=rank, world_size=3) for rank in range(3)]
    batches = [batch for loader in loaders for batch in loader]
    assert server.sent_bytes < 1.5 * stored * corpus.durations.sum() / (VIDEOS * SECONDS)
    assert flat([[batch["ids"] for batch in batches]]) == sorted(corpus.ids)

    rows = {row.id: row for row in corpus}
    for batch in batches[:2]:
        for name, audio, length in zip(
            batch["ids"], batch["audio"], batch["audio_lens"], strict=True
        ):
            span = {"offset": rows[name].offset, "duration": rows[name].duration}
            expected, _ = fastio.load(contents[kind], sample_rate=8000, **span)
            assert torch.equal(audio[:length], torch.as_tensor(expected).flatten())


@pytest.mark.parametrize("kind", ["webm", "opus"])
def test_ranks_of_a_mix_fetch_only_their_own_windows(server, contents, kind):
    stored = upload(server, contents[kind]) + upload(server, contents[kind], "de")
    corpora = {name: fastio.Corpus(SOURCE.replace("en", name)).windows(30) for name in ("en", "de")}
    server.clear()
    seconds = 0
    for rank in range(3):
        parts = {
            name: fastio.SpeechDataset(
                corpus, sample_rate=8000, limits=fastio.Limits(max_window_bytes=1)
            )
            for name, corpus in corpora.items()
        }
        options = {"steps": 4, "rank": rank, "world_size": 3, "seed": 0, "shuffle": True}
        loader = fastio.Loader(fastio.Mix(parts, {"en": 3, "de": 1}), batch_size=2, **options)
        seconds += sum(batch["audio_lens"].sum().item() for batch in loader) / 8000
        loader.close()
    # The next window has been begun too.
    assert server.sent_bytes < 2 * 1.4 * stored * seconds / (2 * VIDEOS * SECONDS)


def test_worker_processes_fetch_only_their_own_windows(server, contents):
    stored = upload(server, contents["webm"])
    loader = loader_of(corpus := fastio.Corpus(SOURCE).windows(30), rank=0, world_size=8)
    server.clear()
    parts = {"batch_sampler": loader.batch_sampler, "collate_fn": loader.collate_fn}
    rows = sum(len(batch["ids"]) for batch in DataLoader(loader.dataset, num_workers=2, **parts))
    assert server.sent_bytes < 1.5 * stored * rows / len(corpus)


@pytest.mark.parametrize(("kind", "shard"), [("webm", SeekableShard), ("opus", Shard)])
def test_only_seekable_recordings_are_spread_over_the_epoch(
    server, contents, tmp_path, kind, shard
):
    upload(server, contents[kind])
    CliRunner().invoke(app, ["index", SOURCE, "--out", index := str(tmp_path / "index")])
    for source in (str(server.root / "bucket/data/en/audio/*.tar"), SOURCE, index):
        corpus = fastio.Corpus(source).windows(30)
        assert {type(root.fetcher) for root in corpus.table.roots} == {shard}
    blocks = len(loader_of(corpus).batch_sampler.cursor.planner.blocks.costs)
    assert blocks > 1.5 * VIDEOS if kind == "webm" else blocks <= VIDEOS


def segments_in_tars(server):
    """NeMo's tarred layout, in which several rows may name one member."""
    (folder := server.root / "bucket/set").mkdir(parents=True)
    rows = []
    for shard in range(3):
        with tarfile.open(folder / f"audio_{shard}.tar", "w") as tar:
            for number in range(2 * shard, 2 * shard + 2):
                layouts.add(tar, f"{number}.wav", recordings.recording("wav"))
                rows += [
                    {
                        "audio_filepath": f"{number}{f'-sub{n}' if n else ''}.wav",
                        "offset": 10.0 * n,
                        "duration": 2.0 + (n + number) % 7,
                        "text": "a",
                        "shard_id": shard,
                    }
                    for n in range(12)
                ]
    (folder / "tarred_audio_manifest.json").write_text("\n".join(map(json.dumps, rows)))
    corpus = fastio.Corpus("s3://bucket/set/tarred_audio_manifest.json")
    dataset = fastio.SpeechDataset(corpus, sample_rate=16000, limits=LIMITS)
    options = {"max_batch_seconds": 30, "shuffle": True, "seed": 3}
    return {
        "windows": fastio.Loader(dataset, **options),
        "mix": fastio.Loader(fastio.Mix({"all": dataset}), steps=12, **options),
    }


@pytest.mark.parametrize("name", ["windows", "mix"])
def test_earlier_states_of_segments_in_tars_resume(server, name):
    saved, loader = json.loads(FIXTURE.read_text())[name], segments_in_tars(server)[name]
    loader.load_state_dict(saved["state"])
    assert [batch["index"].tolist() for batch in loader] == saved["rest"]


@pytest.mark.parametrize("as_files", [False, True])
def test_crops_references_and_caches_equal_those_of_a_local_copy(server, tmp_path, as_files):
    kinds = ["webm", "mp3", "m4a", "flac", "wav", "opus"]
    (folder := server.root / "bucket/set").mkdir(parents=True)
    with tarfile.open(folder / "0.tar", "w") as tar:
        for kind in kinds:
            layouts.add(tar, f"{kind}.{kind}", recordings.recording(kind))
            layouts.add(tar, f"{kind}.json", json.dumps({"speaker": "a"}).encode())
            (folder / f"{kind}.{kind}").write_bytes(recordings.recording(kind))
    found = []
    for place in (str(folder), "s3://bucket/set"):
        rows = [{"path": f"{place}/{kind}.{kind}", "speaker": "a"} for kind in kinds]
        whole = fastio.Corpus.from_records(rows) if as_files else fastio.Corpus(f"{place}/0.tar")
        corpus = whole.windows(4, at="grid", hop_seconds=37)
        cached = fastio.SpeechDataset(corpus, features="whisper", cache=tmp_path / str(len(found)))
        cropped = fastio.SpeechDataset(
            corpus,
            sample_rate=16000,
            segment_samples=8000,
            augment=[fastio.augment.Speed()],
            reference=fastio.Reference(max_seconds=1),
        )
        found.append([])
        for dataset in (cached, cached, cropped):
            loader = fastio.Loader(dataset, batch_size=8, shuffle=True, seed=0)
            found[-1] += [v for batch in loader for v in batch.values() if torch.is_tensor(v)]
            loader.close()
    assert all(torch.equal(local, remote) for local, remote in zip(*found, strict=True))
