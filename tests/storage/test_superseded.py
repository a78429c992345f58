"""A cache holds one copy of a corpus, however often that is restaged."""

import gc
import shutil

import pytest
import soundfile

import fastio
from fastio.cache import upkeep
from tests.storage import layouts

CLIPS = 6


@pytest.fixture
def corpus(tmp_path):
    (folder := tmp_path / "corpus").mkdir()
    for n in range(CLIPS):
        (folder / f"{n}.flac").write_bytes(layouts.encoded(n))
    (folder / "list.csv").write_text(
        "path,text\n" + "".join(f"{n}.flac,A.\n" for n in range(CLIPS))
    )
    return folder


@pytest.fixture
def train(tmp_path):
    def run(folder, rows=slice(None)):
        """Gives the dataset, which has filled the cache."""
        gc.collect()
        corpus = fastio.Corpus(folder / "list.csv")[rows]
        dataset = fastio.SpeechDataset(corpus, sample_rate=16000, cache=tmp_path / "cache")
        for row in range(len(dataset)):
            assert dataset[row]["audio"].tolist() == soundfile.read(corpus[row].path)[0].tolist()
        dataset.release_buffers()
        return dataset

    return run


def entries(corpus):
    return sum(store["entries"] for store in upkeep.describe(corpus.parent / "cache")["stores"])


def chmod(folder, _):
    for path in folder.iterdir():
        path.chmod(path.stat().st_mode ^ 0o010)
    return folder


def touch(folder, _):
    for path in folder.iterdir():
        path.touch()
    return folder


def copy_with_times(folder, number):
    return shutil.copytree(folder, folder.with_name(f"job-{number}"))


def stage_anew(folder, number):
    copy = shutil.copytree(folder, folder.with_name(f"job-{number}"), copy_function=shutil.copy)
    shutil.rmtree(folder)
    return copy


@pytest.mark.parametrize("change", [chmod, touch, copy_with_times, stage_anew])
def test_the_old_copy_is_dropped(corpus, train, change):
    for number in range(3):
        train(corpus)
        assert entries(corpus) == CLIPS
        corpus = change(corpus, number)
    assert len(list(corpus.parent.glob("cache/fastio-state-*"))) == 1


def test_nothing_is_dropped_while_a_run_uses_it(corpus, train):
    running = train(corpus)
    train(copy_with_times(corpus, 0))
    assert entries(corpus) == 2 * CLIPS
    del running
    train(copy_with_times(corpus, 1))
    assert entries(corpus) == CLIPS


def test_other_rows_and_a_twin_corpus_keep_their_entries(corpus, train):
    twin = shutil.copytree(corpus, corpus.with_name("noisy"))
    for n in range(CLIPS):
        (twin / f"{n}.flac").write_bytes(layouts.encoded(n + 9))
    for folder, rows in [(corpus, slice(2)), (corpus, slice(2, None)), (twin, slice(None))]:
        train(folder, rows)
    train(corpus)
    assert entries(corpus) == 2 * CLIPS


def test_a_corpus_that_is_away_keeps_its_entries(corpus, train):
    train(corpus)
    for n in range(1, CLIPS):
        (corpus / f"{n}.flac").unlink()
    gc.collect()
    fastio.SpeechDataset(corpus / "list.csv", sample_rate=16000, cache=corpus.parent / "cache")
    assert entries(corpus) == CLIPS


def test_a_precomputed_folder_keeps_its_rows(corpus, train):
    fastio.precompute(corpus / "list.csv", corpus.parent / "cache", sample_rate=16000, jobs=1)
    train(stage_anew(corpus, 0))
    assert fastio.SpeechDataset(corpus.parent / "cache")[5]["audio"].tolist() == list(
        layouts.samples(5)
    )
