"""Rows that list their clips, in precomputed folders, indexes, remote shards and `inspect`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import fastio
from fastio import Corpus, Loader, SpeechDataset, precompute
from fastio.batching.window_planner import WindowPlanner
from fastio.corpus.reading import Reading
from fastio.corpus.store.building import build_index
from fastio.diagnose.inspection import describe, inspect_corpus
from fastio.errors import FastioWarning, SettingError
from tests.corpus.helpers import RATE, encoded, samples, write_clip, write_lines, write_tar
from tests.loading.helpers import assert_same_batches
from tests.storage.conftest import server  # noqa: F401

COUNTS = [2, 0, 1, 3, 0, 1]
OPTIONS = {"features": "vits-mel", "tokenizer": fastio.Characters(), "extra": "messages"}
FIXTURE = Path(__file__).parent / "listing_v1"


def chat(row):
    return [{"role": "user", "content": "Hear"}, {"role": "assistant", "content": "ab" * (row + 1)}]


def write_manifest(folder):
    rows = [
        {"messages": chat(row), "audios": [f"wavs/{row}-{n}.wav" for n in range(count)]}
        for row, count in enumerate(COUNTS)
    ]
    for seed, name in enumerate(name for row in rows for name in row["audios"]):
        write_clip(folder / name, 0.1 + seed / 100, seed)
    return write_lines(folder / "train.jsonl", [row | {"speaker": "x"} for row in rows])


def batches(dataset):
    return [{k: v for k, v in b.items() if k != "index"} for b in Loader(dataset, batch_size=4)]


def test_a_precomputed_folder_needs_no_source(tmp_path):
    manifest, out = write_manifest(tmp_path / "source"), tmp_path / "out"
    direct = SpeechDataset(manifest, **OPTIONS)
    expected, subset = batches(direct), batches(SpeechDataset(direct.corpus[:1:-1], **OPTIONS))
    parts = [precompute(manifest, out, shard=(n, 2), progress=False, **OPTIONS) for n in (0, 1)]
    assert sum(part["computed"] for part in parts) == sum(COUNTS)
    assert precompute(manifest, out, progress=False, **OPTIONS)["reused"] == sum(COUNTS)
    shutil.rmtree(tmp_path / "source")
    assert_same_batches(batches(SpeechDataset(out)), expected)
    assert_same_batches(batches(SpeechDataset(Corpus(out)[:1:-1])), subset)
    assert "tokens" not in SpeechDataset(Corpus(out).clips, extra=())[0]


def test_a_folder_of_the_first_version_opens():
    dataset = SpeechDataset(FIXTURE)
    assert dataset.corpus.clip_counts.tolist() == COUNTS
    assert (dataset[3]["messages"], dataset[3]["tokens_lens"]) == (chat(3), 8)
    np.testing.assert_array_equal(dataset[3]["audio"][1], samples(0.14, 4))


def test_precompute_leaves_out_the_row_of_a_bad_clip(tmp_path):
    manifest = write_manifest(tmp_path)
    expected = batches(SpeechDataset(Corpus(manifest).select([0, 1, 2, 4, 5]), **OPTIONS))
    (tmp_path / "wavs/3-1.wav").write_bytes(b"RIFF")
    [cause] = precompute(manifest, tmp_path / "out", progress=False, **OPTIONS)["skipped"]
    assert "3-1.wav" in cause
    with pytest.warns(FastioWarning, match="leaves out"):
        assert_same_batches(batches(SpeechDataset(tmp_path / "out")), expected)


def test_precompute_leaves_out_the_clips_of_a_bad_row(tmp_path):
    corpus = Corpus(write_manifest(tmp_path)).with_column("score", [None, 1, 2, 3, 4, 5])
    precompute(corpus, tmp_path / "out", audio=True, extra="score", progress=False)
    expected = batches(SpeechDataset(corpus[1:], extra="score"))
    assert_same_batches(batches(SpeechDataset(tmp_path / "out")), expected)


def test_a_models_outputs_are_stored_for_the_clips(tmp_path):
    corpus = Corpus(write_manifest(tmp_path))
    options = {"key": "a", "fn": lambda b: {"twice": 2 * b["audio"], "twice_lens": b["audio_lens"]}}
    with pytest.raises(SettingError, match=r"corpus\.clips"):
        fastio.cached(SpeechDataset(corpus), tmp_path / "a", **options)
    with pytest.raises(SettingError, match="clips"):
        precompute(corpus, tmp_path / "b", **options)
    stored = fastio.cached(SpeechDataset(corpus.clips), tmp_path / "c", **options)
    np.testing.assert_array_equal(stored[4]["twice"], 2 * samples(0.14, 4))


def test_an_index_folder(tmp_path):
    manifest = write_manifest(tmp_path / "source")
    build_index(Reading.checked(manifest), tmp_path / "index")
    expected = batches(SpeechDataset(manifest, **OPTIONS))
    assert_same_batches(batches(SpeechDataset(tmp_path / "index", **OPTIONS)), expected)
    shutil.rmtree(tmp_path / "source/wavs")
    assert Corpus(tmp_path / "index").clips.durations == pytest.approx(0.1 + np.arange(7) / 100)


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_remote_shards_are_fetched_once_in_windows(server, kind):  # noqa: F811
    (folder := server.root / "bucket/set").mkdir(parents=True)
    seeds = [[row * 3 + n for n in range(COUNTS[row % 6])] for row in range(240)]
    for shard in range(4):
        rows = {row: [encoded(4, seed) for seed in seeds[row]] for row in range(240)[shard::4]}
        if kind == "tar":
            members = {}
            for row, clips in rows.items():
                members |= {f"{row}.{n}.wav": data for n, data in enumerate(clips)}
                members[f"{row}.json"] = json.dumps({"messages": chat(0)})
            write_tar(folder / f"{shard}.tar", members)
        else:
            cells = [{"id": str(row), "audios": [{"bytes": c} for c in rows[row]]} for row in rows]
            pq.write_table(
                pa.Table.from_pylist(cells), folder / f"{shard}.parquet", row_group_size=7
            )
    limits = fastio.Limits(max_window_bytes=6 << 20)
    dataset = SpeechDataset("s3://bucket/set", sample_rate=RATE, limits=limits)
    loader, seen = Loader(dataset, max_batch_seconds=40, shuffle=True, seed=0, num_workers=0), []
    assert isinstance(loader.batch_sampler.cursor.planner, WindowPlanner)
    server.requests.clear()
    for batch in loader:
        seen += map(int, batch["ids"])
        expected = [samples(4, seed) for row in batch["ids"] for seed in seeds[int(row)]]
        assert len(batch["audio"]) == len(expected) <= 10
        assert all(map(torch.equal, batch["audio"], map(torch.from_numpy, expected)))
    assert sorted(seen) == [*range(240)]
    assert sum(server.requests.values()) < sum(map(len, seeds)) / 3


def inspected(source, **options):
    options = {"batch_size": None, "max_batch_seconds": None} | options
    return inspect_corpus(Corpus(source), limits=fastio.Limits(), threads=1, **options)


def test_inspect_names_the_bad_clip_and_its_row(tmp_path):
    manifest = write_manifest(tmp_path)
    (tmp_path / "wavs/3-1.wav").unlink()
    result = inspected(manifest, max_batch_seconds=0.35)
    assert (result["rows"], result["clips"], result["readable_rows"]) == (6, 7, 5)
    [fault] = result["faults"]
    assert (fault["row"], fault["kind"], Path(fault["path"]).name) == (3, "missing", "3-1.wav")
    assert result["hours"] * 3600 == pytest.approx(0.77)
    assert 0.22 <= result["batching"]["random"]["largest_batch_seconds"] <= 0.35
    assert next(describe(result)).startswith("6 rows with 7 clips")
    assert inspected(manifest)["batching"]["bucketed"]["largest_batch_seconds"] == pytest.approx(
        0.64
    )


def test_inspect_of_rows_without_audio(tmp_path):
    result = inspected(write_lines(tmp_path / "a.jsonl", [{"messages": chat(0)}]))
    assert (result["rows"], result["clips"], result["faults"]) == (1, 0, [])
    assert [*describe(result)][-1] == "No faults."
