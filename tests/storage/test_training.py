"""Epochs over remote shards that are many windows long."""

import gzip
import io
import json
import os
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from torch.utils.data import ConcatDataset, DataLoader, Subset

import fastio
from fastio.batching.window_planner import WindowPlanner
from fastio.dataset.build import BatchBuilder
from fastio.errors import AudioError
from fastio.loader import sampling
from fastio.storage.remote import transport
from tests.storage import layouts

SHARDS, PER_SHARD = 8, 120
ROWS = SHARDS * PER_SHARD
LIMITS = fastio.Limits(max_window_bytes=4 << 20)
SOURCE = "s3://bucket/set"


def write_shard(path, first, shift=0):
    """Every sample of a clip is its row's number."""
    with tarfile.open(path, "w") as tar:
        for row in range(first, first + PER_SHARD):
            samples = np.full(20_000 + row * 7919 % 40_000, row + shift, np.int16)
            soundfile.write(file := io.BytesIO(), samples, 48_000, format="WAV")
            layouts.add(tar, f"{row}.wav", file.getvalue())
            details = {"text": "ab" * (1 + row % 9), "language": "de" if row < 100 else "en"}
            layouts.add(tar, f"{row}.json", json.dumps(details).encode())


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for number in range(SHARDS):
        write_shard(folder / f"{number}.tar", number * PER_SHARD)
    return folder


@pytest.fixture
def bucket(server, shards):
    (folder := server.root / "bucket/set").mkdir(parents=True)
    for path in shards.iterdir():
        (folder / path.name).symlink_to(path)
    return folder


def dataset_of(source=SOURCE, **options):
    return fastio.SpeechDataset(source, sample_rate=48_000, limits=LIMITS, **options)


def loader_of(dataset, **options):
    return fastio.Loader(dataset, **{"max_batch_seconds": 6, "shuffle": True, "seed": 1} | options)


def rows_of(batches):
    """Each batch's rows, which must have their own audio."""
    found = []
    for batch in batches:
        found.append(list(map(int, batch["ids"])))
        assert (batch["audio"][:, 19_999] * 32768).tolist() == found[-1]
    return found


def flat(batches):
    return sorted(row for batch in batches for row in batch)


@pytest.mark.parametrize("workers", [0, 2])
def test_ranks_fetch_each_byte_once_and_hold_two_windows(
    server, bucket, spilled_bytes, monkeypatch, workers
):
    monkeypatch.setattr(BatchBuilder, "is_frozen", False)  # Keeps the next epoch from being begun.
    datasets, stored = (
        [dataset_of() for _ in range(2)],
        sum(p.stat().st_size for p in bucket.iterdir()),
    )
    server.clear()
    epochs = []
    for rank, dataset in enumerate(datasets):
        loader, peak = loader_of(dataset, rank=rank, world_size=2, num_workers=workers), 0
        epochs.append([])
        for batch in loader:
            epochs[-1] += rows_of([batch])
            peak = max(peak, spilled_bytes())
        assert len(epochs[-1]) == len(loader) and peak < 0.7 * stored
        loader.close()
    assert flat(epochs[0] + epochs[1]) == list(range(ROWS)) and len(epochs[0]) == len(epochs[1])
    assert server.sent_bytes < 1.05 * stored and server.sent_bytes / server.downloads > 1e6


def test_a_corpus_that_fits_keeps_its_order_and_is_fetched_once(server, bucket):
    remote, local = (fastio.SpeechDataset(s, sample_rate=48_000) for s in (SOURCE, bucket))
    loaders = loader_of(remote), loader_of(local)
    server.clear()
    for _ in range(2):
        assert rows_of(loaders[0]) == rows_of(loaders[1])
    assert server.downloads <= 2 * SHARDS


def test_worker_processes_give_the_same_batches_and_fetch_only_their_own(server, bucket):
    loader = loader_of(dataset_of(), rank=1, world_size=4)
    expected = rows_of(loader)
    loader.close()
    loader.set_epoch(0)
    server.clear()
    stock = DataLoader(
        loader.dataset,
        batch_sampler=loader.batch_sampler,
        collate_fn=loader.collate_fn,
        num_workers=2,
    )
    assert rows_of(stock) == expected
    assert server.sent_bytes < 0.3 * sum(path.stat().st_size for path in bucket.iterdir())


def test_filters_budgets_and_subsets(bucket):
    dataset = dataset_of(tokenizer=fastio.Characters(), max_duration=1.1, max_tokens=16)
    subset = Subset(dataset, range(20, len(dataset)))
    loader = loader_of(subset, max_batch_tokens=60, pad_to_seconds=0.25)
    assert isinstance(loader.batch_sampler.cursor.planner, WindowPlanner)
    batches = list(loader)
    assert flat(rows_of(batches)) == sorted(map(int, dataset.corpus.ids[20:]))
    assert all(b["tokens"].numel() <= 60 and b["audio"].numel() <= 6 * 48_000 for b in batches)


@pytest.mark.parametrize("balance", [None, {"language": {"de": 1, "en": 3}}])
def test_shuffled_rows_are_still_fetched_in_blocks(server, bucket, balance):
    whole = dataset_of()
    parts = ConcatDataset([dataset_of(whole.corpus[:500]), dataset_of(whole.corpus[:499:-1])])
    kept = np.random.default_rng(0).permutation(ROWS)[10:]
    server.clear()
    loader = loader_of(Subset(parts, kept), balance=balance)
    batches = list(loader)
    loader.close()
    rows = np.array(flat(rows_of(batches)))
    assert all(batch["audio"].numel() <= 6 * 48_000 for batch in batches)
    if balance:
        assert (rows < 100).mean() == pytest.approx(0.25, abs=0.06)
    else:
        assert rows.tolist() == sorted(np.where(kept < 500, kept, ROWS + 499 - kept))
    assert server.sent_bytes < 1.3 * sum(path.stat().st_size for path in bucket.iterdir())
    assert server.sent_bytes / server.downloads > 1e6


def test_balance_by_language_and_by_source(bucket):
    whole = dataset_of()
    parts = ConcatDataset([dataset_of(whole.corpus[:100]), dataset_of(whole.corpus[100:])])
    for dataset, balance in [
        (whole, {"language": {"de": 1, "en": 3}}),
        (parts, {"source": [1, 3]}),
    ]:
        rows = np.array(flat(rows_of(loader_of(dataset, balance=balance))))
        assert (rows < 100).mean() == pytest.approx(0.25, abs=0.06)


def test_a_state_from_a_plan_without_windows_goes_on_under_that_plan(bucket, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sampling, "needs_windows", lambda speech: False)
        earlier = loader_of(dataset_of(), rank=0, world_size=8)
    batches = iter(earlier)
    next(batches), next(batches)
    (loader := loader_of(dataset_of(), rank=0, world_size=8)).load_state_dict(earlier.state_dict())
    assert rows_of(loader) == rows_of(batches)


def test_stalls_resets_and_throttling_cost_no_row(server, bucket, monkeypatch):
    dataset = dataset_of()
    monkeypatch.setattr(transport, "READ_SECONDS", 1.0)
    transport._pools.cache_clear()
    faults = [["stall"], ["stall midway"], ["reset", "reset"], [429] * 6, [503, "reset", 429]]
    server.failures = {f"bucket/set/{number}.tar": each for number, each in enumerate(faults)}
    assert flat(rows_of(loader_of(dataset))) == list(range(ROWS))
    assert not any(server.failures.values())


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_shard_replaced_in_mid_run_gives_no_wrong_row_and_costs_no_step(bucket, on_error):
    loader = loader_of(dataset_of(on_error=on_error))
    batches = iter(loader)
    rows = rows_of([next(batches)])
    (bucket / "3.tar").unlink()
    write_shard(bucket / "3.tar", 3 * PER_SHARD, shift=1)
    if on_error == "raise":
        with pytest.raises(AudioError, match=r"3\.tar .* has changed"):
            rows_of(batches)
        return
    rows += rows_of(batches)
    lost = set(range(ROWS)) - set(flat(rows))
    assert len(rows) == len(loader)
    assert lost and {row // PER_SHARD for row in lost} == {3}
    assert loader.stats()["skipped_rows"] == len(lost)


def test_a_job_killed_on_three_ranks_and_resumed_on_two_gives_each_row_once(bucket, tmp_path):
    def run(world_size, last_step):
        with socket.socket() as spare:
            spare.bind(("127.0.0.1", 0))
            port = spare.getsockname()[1]
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={world_size}"]
        command += ["--master-addr=127.0.0.1", f"--master-port={port}", "-m", "tests.storage.job"]
        return subprocess.run(
            [*command, SOURCE, tmp_path, str(last_step)],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"OMP_NUM_THREADS": "1", "TMPDIR": str(tmp_path)},
            capture_output=True,
            text=True,
            timeout=280,
        )

    assert "SIGKILL" in run(3, 17).stderr
    assert (resumed := run(2, 0)).returncode == 0, resumed.stderr[-3000:]
    logs = {path.name: path.read_text().splitlines() for path in tmp_path.glob("rows-*")}
    assert [len(logs[f"rows-3-{rank}"]) for rank in range(3)] == [17] * 3
    assert len(logs["rows-2-0"]) == len(logs["rows-2-1"])
    assert sorted(
        int(row) for log in logs.values() for line in log for row in line.split()
    ) == list(range(ROWS))
    assert not list(tmp_path.glob("fastio-blocks-*"))


def repack(bucket, kind):
    """The same rows as tar.gz, or as Parquet in row groups of 20."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    for path in list(bucket.iterdir()):
        if kind == "tar.gz":
            path.with_suffix(".tar.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
        else:
            with tarfile.open(path) as tar:
                clips = [(m.name, tar.extractfile(m).read()) for m in tar if ".wav" in m.name]
            cells = [{"audio": {"bytes": data, "path": name}, "text": "a"} for name, data in clips]
            options = {"row_group_size": 20, "compression": "none", "use_dictionary": False}
            pq.write_table(pa.Table.from_pylist(cells), path.with_suffix(".parquet"), **options)
        path.unlink()


@pytest.mark.parametrize("kind", ["tar.gz", "parquet"])
def test_a_few_rows_of_packed_shards_take_only_their_own_room(bucket, spilled_bytes, kind):
    whole = sum(path.stat().st_size for path in bucket.iterdir())
    repack(bucket, kind)
    rows, peak = [], 0
    for batch in loader_of(dataset_of(fastio.Corpus(SOURCE)[3::10]), num_workers=0):
        rows += rows_of([batch])
        peak = max(peak, spilled_bytes())
    assert flat(rows) == list(range(3, ROWS, 10)) and 0 < peak < 0.2 * whole


def test_groups_that_alternate_in_a_row_group_are_still_drawn_in_blocks(server, bucket):
    repack(bucket, "parquet")
    dataset = dataset_of(fastio.Corpus(SOURCE).with_column("side", [0, 1] * (ROWS // 2)))
    server.clear()
    loader = loader_of(dataset, balance={"side": {0: 1, 1: 3}}, num_workers=0)
    rows = np.array(flat(rows_of(loader)))
    loader.close()
    assert (rows % 2).mean() == pytest.approx(0.75, abs=0.06)
    assert server.sent_bytes < 2.4 * sum(path.stat().st_size for path in bucket.iterdir())


def test_a_damaged_row_group_is_skipped_and_costs_no_step(bucket):
    import pyarrow as pa
    import pyarrow.parquet as pq

    repack(bucket, "parquet")
    table = pq.read_table(path := bucket / "2.parquet")
    seconds = [(20_000 + row * 7919 % 40_000) / 48_000 for row in range(240, 360)]
    pq.write_table(table.append_column("duration", pa.array(seconds)), path, row_group_size=20)
    with open(path, "r+b") as file:
        file.seek(pq.read_metadata(path).row_group(1).column(0).dictionary_page_offset)
        file.write(bytes(64))
    loader = loader_of(dataset_of(on_error="skip"))
    batches = rows_of(loader)
    assert len(batches) == len(loader) and loader.stats()["skipped_rows"] == 20
    assert set(range(ROWS)) - set(flat(batches)) == set(range(260, 280))
