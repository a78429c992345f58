import contextlib
import gc
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
from torch.utils.data import Subset

import fastio
from fastio.errors import AudioError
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


def test_a_wholly_bad_batch_gets_a_counted_substitute_from_the_same_subset(tmp_path):
    records = write_clips(tmp_path, 30)
    for row in (2, 3):
        os.unlink(records[row]["path"])
    runs = []
    for workers in (0, 3):
        subset = Subset(dataset_of(records, on_error="skip"), range(6))
        loader = fastio.Loader(subset, batch_size=2, num_workers=workers)
        runs.append(rows_of(loader))
        assert (loader.stats()["substitute_rows"], loader.stats()["skipped_rows"]) == (1, 2)
    assert runs[0] == runs[1]
    assert runs[0][::2] == [[0, 1], [4, 5]]
    assert runs[0][1] in ([0], [1], [4], [5])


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
