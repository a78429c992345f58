import contextlib
import gc
import os
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import soundfile
from torch.utils.data import DataLoader, Subset

import fastio
from fastio.errors import AudioError, SettingError
from tests.loading.helpers import (
    assert_same_batches,
    dataset_of,
    eventually,
    loader_threads,
    rows_of,
    vits_dataset,
    write_clips,
)


def flip_flac_byte(path):
    soundfile.write(path, np.random.default_rng(0).uniform(-1, 1, 30000), 22050, format="FLAC")
    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 2] ^= 0x10
    path.write_bytes(damaged)


DAMAGE = {
    "missing": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "text": lambda path: path.write_text("<html>Sign in to download</html>" * 9),
    "cut off": lambda path: os.truncate(path, 3000),
    "one sample": lambda path: soundfile.write(path, [0.1], 22050),
    "220 samples": lambda path: soundfile.write(path, [0.1] * 220, 22050),
    "short at another rate": lambda path: soundfile.write(path, [0.1] * 300, 44100),
    "nan": lambda path: soundfile.write(path, [0.1] * 9999 + [np.nan], 22050, "FLOAT"),
    "flac checksum": flip_flac_byte,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_reaches_the_caller_at_its_step_with_the_files_name(damage, workers, tmp_path):
    records = write_clips(tmp_path, 8)
    DAMAGE[damage](Path(records[5]["path"]))
    batches = iter(fastio.Loader(vits_dataset(records), batch_size=2, num_workers=workers))
    assert rows_of([next(batches), next(batches)]) == [[0, 1], [2, 3]]
    with pytest.raises(AudioError, match=r"clip0-5\.wav: \w+"):
        next(batches)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_skipped_row_leaves_its_batch_and_is_logged_once(damage, tmp_path, caplog):
    records = write_clips(tmp_path, 8)
    expected = list(fastio.Loader(vits_dataset(records), batch_sampler=[[0, 1, 2, 3], [4, 6, 7]]))
    DAMAGE[damage](Path(records[5]["path"]))
    loader = fastio.Loader(vits_dataset(records, on_error="skip"), batch_size=4)
    for _ in range(2):
        assert_same_batches(loader, expected)
    assert list(loader.dataset.skipped_rows) == [5]
    assert loader.stats()["skipped_rows"] == 2
    assert caplog.text.count("clip0-5.wav") == 1


def test_an_unreadable_file_is_planned_like_any_other(tmp_path):
    records = write_clips(tmp_path, 20)
    os.unlink(records[0]["path"])
    loader = fastio.Loader(dataset_of(records, on_error="skip"), max_batch_seconds=5, shuffle=True)
    rows = rows_of(loader)
    assert len(rows) == len(loader)
    assert sorted(row for batch in rows for row in batch) == list(range(1, 20))


def with_missing_files(tmp_path, count, missing, kind=fastio.SpeechDataset, **options):
    records = write_clips(tmp_path, count)
    for row in missing:
        os.unlink(records[row]["path"])
    return kind(fastio.Corpus.from_records(records), on_error="skip", **options)


class OwnItems(fastio.SpeechDataset):
    def __getitem__(self, index):
        try:
            return super().__getitem__(index)
        except Exception:
            return None


def test_a_wholly_bad_batch_on_a_rank_gets_a_counted_substitute_from_the_same_subset(tmp_path):
    subset, runs = Subset(with_missing_files(tmp_path, 30, (4, 5)), range(12)), []
    for workers in (0, 3):
        loader = fastio.Loader(subset, batch_size=2, num_workers=workers, rank=0, world_size=2)
        runs.append(rows_of(loader))
        assert (loader.stats()["substitute_rows"], loader.stats()["skipped_rows"]) == (1, 2)
    assert runs[0] == runs[1]
    assert runs[0][::2] == [[0, 1], [8, 9]]
    assert len(runs[0][1]) == 1 and runs[0][1][0] < 12


@pytest.mark.parametrize("kind", [fastio.SpeechDataset, OwnItems])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 3},
        {"batch_size": None},
        {"num_workers": 0, "device": "cpu"},
        {"num_workers": 1, "threads": False},
        {"sampler": range(7), "num_workers": 1, "threads": False},
        {"max_batch_seconds": 1.5},
    ],
    ids=str,
)
def test_without_shuffling_each_good_row_comes_once(tmp_path, kind, options):
    dataset = with_missing_files(tmp_path, 7, (0, 3, 6), kind)
    loader = fastio.Loader(dataset, **options)
    for _ in range(2):
        rows = [row for batch in loader for row in np.atleast_1d(batch["index"]).tolist()]
        assert sorted(rows) == [1, 2, 4, 5]
    assert (loader.stats()["skipped_rows"], loader.stats()["substitute_rows"]) == (6, 0)


def test_ranks_that_may_be_uneven_repeat_no_row_either(tmp_path):
    dataset = with_missing_files(tmp_path, 7, (0, 3))
    ranks = [fastio.Loader(dataset, rank=rank, world_size=2, uneven="allow") for rank in (0, 1)]
    assert sorted(row for each in ranks for [row] in rows_of(each)) == [1, 2, 4, 5, 6]


def test_a_peek_past_a_bad_batch_is_still_a_peek(tmp_path):
    loader = fastio.Loader(with_missing_files(tmp_path, 4, [0]))
    before = loader.state_dict()
    assert rows_of([next(iter(loader))]) == [[1]]
    assert loader.state_dict() == before


def test_a_step_that_one_rank_left_out_moves_no_other_ranks_state(tmp_path):
    dataset = with_missing_files(tmp_path, 10, [2])
    ranks = [fastio.Loader(dataset, rank=rank, world_size=2, uneven="allow") for rank in (0, 1)]
    assert [rows_of(islice(each, 2)) for each in ranks] == [[[0], [4]], [[1], [3]]]
    assert ranks[0].state_dict() == ranks[1].state_dict()


def test_a_substitute_is_never_a_row_of_weight_zero(tmp_path):
    dataset = with_missing_files(tmp_path, 12, [0])
    loader = fastio.Loader(dataset, 1, shuffle=True, weights=[1] * 3 + [0] * 9)
    rows = rows_of(loader)
    assert len(rows) == 12 and {row for [row] in rows} == {1, 2}


def test_under_a_sampler_of_unknown_rows_a_substitute_is_one_that_it_gave(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    dataset = with_missing_files(tmp_path, 12, [5])
    assert rows_of(fastio.Loader(dataset, 1, sampler=iter([7, 5]))) == [[7], [7]]


def test_a_stock_loader_takes_a_substitute_only_if_told_that_no_row_is_held_out(tmp_path):
    def load(**options):
        subset = Subset(with_missing_files(tmp_path, 6, [0], **options), [0, 1])
        return rows_of(DataLoader(subset, collate_fn=fastio.collate))

    with pytest.raises(SettingError, match="all_rows_in_training=True"):
        load()
    assert len(load(all_rows_in_training=True)) == 2


def test_a_run_that_skips_most_rows_stops(tmp_path):
    records = write_clips(tmp_path, 10)
    for record in records[2:8]:
        os.unlink(record["path"])
    with pytest.raises(fastio.FastioError, match=r"max_skipped_fraction=0.5.*clip0-"):
        list(fastio.Loader(dataset_of(records, on_error="skip"), batch_size=5, num_workers=0))
    lenient = dataset_of(records, on_error="skip", max_skipped_fraction=1)
    assert rows_of(fastio.Loader(lenient, batch_size=5)) == [[0, 1], [8, 9]]


def test_storage_that_goes_away_is_an_error_even_when_skipping(tmp_path):
    records = write_clips(tmp_path, 4)
    dataset = dataset_of(records, sample_rate=22050, on_error="skip", max_skipped_fraction=1)
    for record in records:
        os.unlink(record["path"])
    with pytest.raises(fastio.FastioError, match="every substitute"):
        dataset[0]


def test_a_transcript_that_cannot_be_tokenized_is_a_bad_row(records):
    def tokenizer(text):
        return [int(text)]

    rows = [{**record, "text": text} for record, text in zip(records, "12x4", strict=False)]
    with pytest.raises(fastio.FastioError, match=r"clip0-2\.wav"):
        dataset_of(rows, tokenizer=tokenizer)
    [batch] = fastio.Loader(dataset_of(rows, tokenizer=tokenizer, on_error="skip"), batch_size=4)
    assert batch["tokens"].tolist() == [[1], [2], [4]]


@pytest.mark.parametrize("threads", [True, False])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("options", [{}, {"sampler": range(8)}, {"device": "cpu"}], ids=str)
def test_the_epoch_goes_on_after_an_error_that_is_caught(options, workers, threads, tmp_path):
    records = write_clips(tmp_path, 8)
    os.unlink(records[2]["path"])
    loader = fastio.Loader(dataset_of(records), 2, num_workers=workers, threads=threads, **options)
    for _ in range(2):
        batches = iter(loader)
        next(batches)
        with pytest.raises(AudioError, match=r"clip0-2\.wav"):
            next(batches)
        assert rows_of(batches) == [[4, 5], [6, 7]]


def test_an_error_stops_the_threads_and_a_state_saved_then_retries_its_batch(tmp_path):
    records, before = write_clips(tmp_path, 8), loader_threads()
    loader = fastio.Loader(dataset_of(records), 2)
    os.rename(records[2]["path"], tmp_path / "away")
    gc.disable()
    try:
        with contextlib.suppress(AudioError):
            list(loader)
        assert eventually(lambda: not loader_threads() - before)
    finally:
        gc.enable()
    os.rename(tmp_path / "away", records[2]["path"])
    resumed = fastio.Loader(dataset_of(records), 2)
    resumed.load_state_dict(loader.state_dict())
    assert rows_of(resumed) == [[2, 3], [4, 5], [6, 7]]
