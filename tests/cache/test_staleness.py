"""Whatever changes a row must change what a cache serves for it."""

import hashlib
import os

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import DataLoader, Subset

import fastio
from fastio.cache import keys, upkeep
from fastio.errors import FastioError, SettingError
from tests.cache.helpers import entries_of, epoch, flip, precompute
from tests.loading.helpers import assert_same_batches, dataset_of


def assert_cached_equals(dataset, folder):
    rows = fastio.cached(dataset, folder, key="same")
    assert_same_batches(DataLoader(rows, 5, collate_fn=fastio.collate), epoch(dataset)[0])


def rewrite(record):
    soundfile.write(record["path"], np.linspace(-0.5, 0.5, 3000), 16000)


def test_only_formats_whose_decoders_were_corrected_are_computed_again(
    tmp_path, folder, monkeypatch
):
    paths = [tmp_path / name for name in ("a.WAV", "b.flac", "c.mp3", "d.ogg")]
    for path in paths:
        soundfile.write(path, np.sin(np.arange(8000) / 9) / 2, 16000)
    records = [{"path": str(path)} for path in paths]
    earlier_stamps = set()
    for found in map(os.stat, paths):
        digest = hashlib.blake2b(f"{found.st_size}\0{found.st_mtime_ns}".encode(), digest_size=8)
        earlier_stamps.add(int.from_bytes(digest.digest(), "little") | 1 << 63)
    with monkeypatch.context() as patch:
        patch.setattr(keys, "_may_be_corrected", lambda clip: False)
        epoch(dataset_of(records, cache=folder))
        precompute(records, tmp_path / "precomputed")
        fastio.cached(dataset_of(records), tmp_path / "items", key="same")
    assert {entry[2] for entry in entries_of(folder)} == earlier_stamps
    assert epoch(dataset_of(records, cache=folder))[1] == (3, 1)
    assert epoch(dataset_of(records, cache=folder))[1] == (4, 0)
    assert epoch(fastio.SpeechDataset(tmp_path / "precomputed"))[1] == (4, 0)
    items = entries_of(tmp_path / "items")
    fastio.cached(dataset_of(records), tmp_path / "items", key="same")
    assert entries_of(tmp_path / "items") == items


def test_cached_follows_the_rounding_of_its_dataset(own_records, tmp_path, folder):
    for float16 in (True, False):
        cache = fastio.Cache("memory", float16=float16)
        assert_cached_equals(dataset_of(own_records, features="nemo", cache=cache), folder)


def test_cached_tells_apart_corpora_that_differ_only_in_their_audio(own_records, tmp_path, folder):
    """Unpacked archives often give all their files one time."""
    for name, level in (("noisy", 0.25), ("clean", 0.5)):
        (tmp_path / name).mkdir()
        soundfile.write(path := tmp_path / name / "clip.wav", np.full(800, level), 16000)
        os.utime(path, (0, 0))
        assert_cached_equals(dataset_of([{"path": str(path)}]), folder)


@pytest.mark.parametrize("name", ["f0", "F0"])
def test_cached_follows_the_arrays_of_extra_columns(own_records, tmp_path, folder, name):
    for value in (1.0, 2.0):
        np.save(tmp_path / "f0.npy", np.full(3, value))
        records = [{**record, "f0": str(tmp_path / "f0.npy")} for record in own_records[:2]]
        assert_cached_equals(dataset_of(records, extra=[name]), folder)


def test_cached_tells_apart_subsets_of_one_size(folder):
    numbers = Subset(range(100, 110), range(9, -1, -1))
    for fold in ([0, 1, 2], [3, 4, 5]):
        rows = fastio.cached(Subset(numbers, fold), folder, key="same")
        assert list(rows) == [109 - row for row in fold]


def test_cached_can_drop_what_it_cannot_store(folder):
    items = [{"image": object(), "pixels": torch.full([2], row)} for row in range(3)]
    assert fastio.cached(items, folder, key="a", drop="image")[2].keys() == {"pixels"}


def test_cached_does_not_take_memory_for_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SettingError, match="memory"):
        fastio.cached([1], "memory", key="a")


def test_unchecked_sources_still_make_a_snapshot(own_records, folder):
    precompute(own_records, folder, features="nemo", check_sources=False)
    expected, _ = epoch(fastio.SpeechDataset(folder))
    rewrite(own_records[0])
    epoch(dataset_of(own_records, features="nemo", cache=folder))
    upkeep.prune(folder)
    assert_same_batches(epoch(fastio.SpeechDataset(folder))[0], expected)


@pytest.mark.parametrize("precomputes", [False, True])
def test_unchecked_sources_with_stores_of_different_ages(own_records, folder, precomputes):
    features = {"a": "nemo", "b": "kaldi"}
    epoch(dataset_of(own_records, features="nemo", cache=folder))
    rewrite(own_records[0])
    if precomputes:
        epoch(dataset_of(own_records, features="kaldi", cache=folder))
        precompute(own_records, folder, features=features, check_sources=False)
        dataset = fastio.SpeechDataset(folder)
    else:
        cache = fastio.Cache(folder, check_sources=False)
        dataset = dataset_of(own_records, features=features, cache=cache)
        epoch(dataset)
    batches, counts = epoch(dataset)
    assert counts == (12, 0) and len(entries_of(folder)) == 25
    assert_same_batches(batches, epoch(dataset_of(own_records, features=features))[0])


def test_precompute_counts_failed_transcripts_towards_its_limit(own_records, folder):
    for record in own_records[2:]:
        record["text"] = "fail"
    with pytest.raises(FastioError, match=r"10 of 12 .*max_skipped_fraction"):
        precompute(own_records, folder, tokenizer=lambda text: [1 // (text != "fail")])


def test_precompute_judges_audio_that_was_cached_for_other_outputs(own_records, folder):
    soundfile.write(own_records[4]["path"], np.zeros(5), 16000)  # No frame of the spectrogram.
    precompute(own_records, folder, sample_rate=22050)
    [cause] = precompute(own_records, folder, features="vits-linear")["skipped"]
    assert own_records[4]["path"] in cause
    assert epoch(fastio.SpeechDataset(folder))[1] == (11, 0)


@pytest.mark.filterwarnings("ignore:a cache entry is damaged")
def test_a_precomputed_folder_follows_a_prune_however_slow_its_index(own_records, folder):
    precompute(own_records, folder, features="nemo")
    dataset = fastio.SpeechDataset(folder)
    dataset.clip_source.cache.stores._next_refresh = float("inf")
    flip(next(folder.glob("*/*.shard")), 0)
    upkeep.prune(folder)
    assert epoch(dataset)[1] == (12, 0)
