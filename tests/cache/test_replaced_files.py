"""A cache never serves another file's audio."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import fastio
from tests.cache.helpers import epoch, precompute
from tests.loading.helpers import dataset_of


def write(path, level):
    """Every such file has the same size and modification time."""
    Path(path).parent.mkdir(exist_ok=True)
    soundfile.write(path, np.full(800, level), 16000)
    os.utime(path, (1000, 1000))
    return [{"path": str(path)}]


def level_of(dataset):
    return epoch(dataset)[0][0]["audio"][0, 0].item()


@pytest.mark.parametrize("options", [{}, {"read_ahead": 4}, {"segment_samples": 100}])
def test_a_file_that_is_replaced_after_opening_read_and_restored(tmp_path, folder, options):
    records = write(path := tmp_path / "clip.wav", 0.25)
    dataset = dataset_of(records, cache=folder, **options)
    path.rename(tmp_path / "original.wav")
    soundfile.write(path, np.full(900, 0.5), 16000)
    assert level_of(dataset) == 0.5
    (tmp_path / "original.wav").rename(path)
    assert level_of(dataset) == level_of(dataset_of(records, cache=folder)) == 0.25
    unchecked = fastio.Cache(folder, check_sources=False)
    assert level_of(dataset_of(records, cache=unchecked)) == 0.25


def overwrite(here, other):
    shutil.copy2(other / "clip.wav", here / "clip.wav")


def rename(here, other):
    (other / "clip.wav").rename(here / "clip.wav")


def link(here, other):
    (here / "clip.wav").unlink()
    (here / "clip.wav").symlink_to(other / "clip.wav")


def swap_folders(here, other):
    shutil.rmtree(here)
    other.rename(here)


@pytest.mark.parametrize("replace", [overwrite, rename, link, swap_folders])
def test_a_replacement_of_the_same_size_and_modification_time(tmp_path, replace):
    write(tmp_path / "other" / "clip.wav", 0.5)
    oldest_ns = (tmp_path / "other" / "clip.wav").stat().st_ctime_ns
    records = write(path := tmp_path / "here" / "clip.wav", 0.25)
    while path.stat().st_ctime_ns == oldest_ns:  # The clock of file times ticks coarsely.
        write(path, 0.25)

    def levels():
        precompute(records, tmp_path / "out", progress=False)
        rows = fastio.cached(dataset_of(records), tmp_path / "items", key="same")
        datasets = (
            dataset_of(records, cache=tmp_path / "cache"),
            fastio.SpeechDataset(tmp_path / "out"),
        )
        return [*map(level_of, datasets), rows[0]["audio"][0].item()]

    assert levels() == [0.25] * 3
    replace(tmp_path / "here", tmp_path / "other")
    assert levels() == [0.5] * 3
    assert epoch(dataset_of(records, cache=tmp_path / "cache"))[1] == (1, 0)


def test_any_part_of_a_joined_row_may_change(tmp_path, folder):
    records = write(tmp_path / "a.wav", 0.25) + write(tmp_path / "b.wav", 0.25)
    for level in (0.25, 0.5):
        if level == 0.5:
            write(tmp_path / "b.wav", level)
        corpus = fastio.Corpus.from_records(records).joined(1, keep_order=True)
        assert fastio.SpeechDataset(corpus, cache=folder)[0]["audio"][-1] == level
