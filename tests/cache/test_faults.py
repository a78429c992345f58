"""Kills, full disks, rival writers and flipped bytes: no wrong batch, no committed entry lost."""

import multiprocessing
import os
import random
import resource
import shutil
import signal
import time
import warnings
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import pytest
import soundfile

import fastio
from fastio.cache import upkeep
from fastio.errors import CacheError, FastioWarning
from tests.cache.helpers import contents_of, entries_of, epoch, flip, kinds_in, precompute
from tests.loading.helpers import assert_same_batches, dataset_of

OUTPUTS = {"features": "nemo", "audio": True}


def forked(target):
    process = multiprocessing.get_context("fork").Process(target=target)
    process.start()
    return process


def segments(records, count):
    """Many distinct rows of few files."""
    return [
        {**records[n % len(records)], "offset": n / 16000, "duration": 0.1} for n in range(count)
    ]


def test_fifty_kills_lose_nothing_and_the_run_resumes(records, tmp_path):
    rows, chance = segments(records, 600), random.Random(0)
    corpus = fastio.Corpus.from_records(rows)
    fastio.precompute(corpus, tmp_path / "whole", **OUTPUTS)
    start = time.monotonic()
    forked(lambda: fastio.precompute(corpus, tmp_path / "timed", **OUTPUTS)).join()
    seconds, right = time.monotonic() - start, set(entries_of(tmp_path / "whole"))

    folder, committed, kills, cut_short = tmp_path / "cache", set(), 0, 0
    while kills < 50:
        writer = forked(lambda: fastio.precompute(corpus, folder, **OUTPUTS, progress=False))
        time.sleep(chance.uniform(0, seconds))
        writer.kill()
        writer.join()
        assert writer.exitcode in (0, -signal.SIGKILL)
        found = set(entries_of(folder))
        assert committed <= found <= right
        kills += writer.exitcode != 0
        cut_short += len(committed) < len(found) < len(right)
        committed = found
        if found == right:
            assert fastio.precompute(corpus, folder, **OUTPUTS)["computed"] == 0
            assert contents_of(folder) == contents_of(tmp_path / "whole")
            shutil.rmtree(folder)
            committed, seconds = set(), seconds * 0.9
    assert cut_short > 0
    fastio.precompute(corpus, folder, **OUTPUTS)
    assert upkeep.verify(folder) == (1200, [])
    expected, _ = epoch(fastio.SpeechDataset(corpus, **OUTPUTS), 100)
    assert_same_batches(epoch(fastio.SpeechDataset(folder), 100)[0], expected)


@contextmanager
def full_disk(size_bytes=100_000):
    """Files stop at this size, with a short write and then an error, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_training_goes_on_when_the_disk_fills(records, folder):
    expected, _ = epoch(dataset_of(records, **OUTPUTS))
    with pytest.warns(FastioWarning, match="takes no more rows") as caught, full_disk():
        batches, _ = epoch(dataset_of(records, cache=folder, **OUTPUTS))
    assert len(caught) == 1
    assert_same_batches(batches, expected)
    batches, (hits, misses) = epoch(dataset_of(records, cache=folder, **OUTPUTS))
    assert hits > 0 < misses
    assert_same_batches(batches, expected)


@pytest.mark.parametrize("is_new", [True, False])
def test_a_folder_or_store_that_finds_the_disk_full_costs_one_warning(records, folder, is_new):
    options = {"features": "nemo", "cache": fastio.Cache(folder.parent / "other", float16=True)}
    expected, _ = epoch(dataset_of(records, **options))
    options["cache"] = fastio.Cache(folder, float16=True)
    if not is_new:
        epoch(dataset_of(records[:1], cache=folder))
    with pytest.warns(FastioWarning, match="takes no more rows") as caught, full_disk(0):
        batches, _ = epoch(dataset_of(records, **options))
    assert len(caught) == 1
    assert_same_batches(batches, expected)
    with pytest.raises(CacheError, match="cannot write"), full_disk(0):
        precompute(records, folder, features="nemo")
    with pytest.raises(CacheError, match="cannot write"), full_disk(0):
        fastio.cached([1, 2], folder, key="a")
    epoch(dataset_of(records, **options))
    assert epoch(dataset_of(records, **options))[1] == (24, 0)


def test_precompute_stops_when_the_disk_fills_and_resumes(records, tmp_path, folder):
    with pytest.raises(CacheError, match="What was written is kept"), full_disk():
        precompute(records, folder, features="nemo")
    kept = len(entries_of(folder))
    assert precompute(records, folder, features="nemo")["reused"] == kept > 0
    precompute(records, tmp_path / "whole", features="nemo")
    assert contents_of(folder) == contents_of(tmp_path / "whole")


def test_prune_on_a_full_disk_frees_what_it_can_and_takes_nothing(records, folder):
    precompute(records, folder, features="kaldi")
    precompute(records, folder, jobs=1)
    precompute(records[:-1], folder)
    audio = set(folder.glob("audio-*/*"))
    with pytest.raises(CacheError, match="No sound entry was lost"), full_disk():
        upkeep.prune(folder, unused=True)
    assert not list(folder.glob("features-*/*.shard"))
    assert set(folder.glob("audio-*/*")) == audio
    assert upkeep.prune(folder, unused=True)[0] == 1


def test_two_writers_and_a_pruner(records, tmp_path, folder):
    rows = segments(records, 400)
    precompute(rows[:1], folder, **OUTPUTS)
    writers = [forked(lambda: precompute(rows, folder, **OUTPUTS)) for _ in range(2)]
    while any(writer.is_alive() for writer in writers):
        upkeep.prune(folder)
    assert [writer.exitcode for writer in writers] == [0, 0]
    upkeep.prune(folder)
    precompute(rows, tmp_path / "whole", **OUTPUTS)
    assert contents_of(folder) == contents_of(tmp_path / "whole")


def test_pruning_waits_for_a_run_that_is_dropping_its_old_entries(records, folder):
    precompute(records[:1], folder, **OUTPUTS)
    with ThreadPoolExecutor() as pool:
        with upkeep.pruning(folder, waits=False):
            pruned = pool.submit(upkeep.prune, folder)
            assert not wait([pruned], 0.2).done
        assert pruned.result() == (0, 0)


def damages(folder):
    """Damages each file in several ways, one at a time."""
    chance = random.Random(0)
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        sound = path.read_bytes()
        for position in [0, len(sound) - 1, *chance.sample(range(len(sound)), 6)]:
            flip(path, position, 1 << chance.randrange(8))
            yield path
            path.write_bytes(sound)
        for size in (0, len(sound) // 2):
            os.truncate(path, size)
            yield path
            path.write_bytes(sound)


def test_damage_never_reaches_a_batch(records, folder):
    precompute(records[:6], folder, features="nemo")
    expected, _ = epoch(fastio.SpeechDataset(folder))
    for path in damages(folder):
        try:
            assert_same_batches(epoch(fastio.SpeechDataset(folder))[0], expected)
        except CacheError as error:
            assert str(folder) in str(error)
        if path.suffix in (".shard", ".index") or path.name == "settings":
            assert upkeep.verify(folder)[1]


def test_damaged_entries_are_computed_again(records, tmp_path, folder):
    expected, _ = epoch(dataset_of(records[:6], cache=folder, **OUTPUTS))
    for path in damages(folder):
        if path.name == "fastio-cache":
            continue
        copy = shutil.copytree(folder, tmp_path / "copy")
        dataset = dataset_of(records[:6], cache=copy, **OUTPUTS)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FastioWarning)
            assert_same_batches(epoch(dataset)[0], expected)
        batches, counts = epoch(dataset)
        assert counts == (6, 0)
        assert_same_batches(batches, expected)
        shutil.rmtree(copy)


def test_a_shard_that_shrinks_during_training(records, folder):
    dataset = dataset_of(records, features="nemo", cache=folder)
    expected, _ = epoch(dataset)
    os.truncate(next(folder.glob("*/*.shard")), 50_000)
    with pytest.warns(FastioWarning, match=r"\.shard, at byte \d+: the file is cut off"):
        assert_same_batches(epoch(dataset)[0], expected)


def test_a_shard_of_another_store_is_not_served(records, folder):
    other = fastio.Features.preset("nemo", fmax=4000)
    epoch(dataset_of(records, features="nemo", cache=folder))
    files = list(folder.glob("*/*.*"))
    dataset_of(records, features=other, cache=folder)
    [store] = {path.parent for path in folder.glob("*/settings")} - {files[0].parent}
    for path in files:
        shutil.copy(path, store)
    assert epoch(dataset_of(records, features=other, cache=folder))[1] == (0, 24)


@pytest.mark.filterwarnings("ignore:a cache entry is damaged")
def test_prune_and_precompute_repair_a_folder(records, folder):
    precompute(records, folder, features="nemo")
    sound = contents_of(folder)
    flip(next(folder.glob("*/*.shard")), 1000)
    with pytest.raises(CacheError, match=r"clip0-0\.flac.*checksum.*fastio cache prune"):
        epoch(fastio.SpeechDataset(folder))
    dataset = fastio.SpeechDataset(folder, on_error="skip")
    assert epoch(dataset)[1] == (23, 0) and list(dataset.skipped_rows) == [0]
    flip(next(folder.glob("*/*.index")), 1000)
    assert upkeep.prune(folder)[0] == 2
    assert precompute(records, folder, features="nemo")["computed"] == 2
    assert contents_of(folder) == sound
    assert upkeep.verify(folder) == (24, [])


@pytest.mark.filterwarnings("ignore:a cache entry is damaged")
def test_prune_drops_only_what_is_superseded_and_only_its_own_files(own_records, folder):
    precompute(own_records, folder, features="kaldi")
    precompute(own_records, folder, features="nemo")
    soundfile.write(own_records[0]["path"], [0.25] * 3000, 16000)
    expected, _ = epoch(fastio.SpeechDataset(folder))
    epoch(dataset_of(own_records, features="nemo", cache=folder))
    assert upkeep.prune(folder) == (0, 0)  # The precomputed corpus still needs the old entry.
    assert_same_batches(epoch(fastio.SpeechDataset(folder))[0], expected)

    precompute(own_records, folder, features="nemo")
    stores = [path.parent for path in folder.glob("*/settings")]
    theirs = [folder / "notes.txt", *(store / f"{'a' * 32}.shard" for store in stores)]
    for path in theirs:
        path.write_text("not written by fastio")
    reader, before = fastio.SpeechDataset(folder), contents_of(folder)
    planned = upkeep.prune(folder, dry_run=True)
    assert contents_of(folder) == before
    assert upkeep.prune(folder) == planned and planned[0] == 1
    assert upkeep.prune(folder, unused=True)[0] == 12
    assert all(path.read_text() == "not written by fastio" for path in theirs)
    expected, _ = epoch(dataset_of(own_records, features="nemo"))
    assert_same_batches(epoch(reader)[0], expected)  # It follows the entries that moved.
    for path in theirs:
        path.unlink()
    upkeep.prune(folder, unused=True)
    assert kinds_in(folder) == ["features"]


def test_prune_leaves_a_shard_that_is_being_written(records, folder):
    dataset = dataset_of(records, cache=folder)
    dataset[0], dataset[1]
    [shard] = folder.glob("*/*.shard")
    flip(shard, 20)
    assert upkeep.prune(folder) == (0, 0)
    dataset.release_buffers()
    assert upkeep.prune(folder)[0] == 1
    assert not shard.exists()
