"""Paths start from the first folder that holds any of the files, whatever else is missing."""

import os
import warnings

import pytest

from fastio import Corpus
from fastio.errors import CorpusError
from tests.corpus.helpers import write, write_lines


@pytest.fixture(autouse=True)
def most_files_may_be_missing(fail_on_unexpected_warnings):
    warnings.filterwarnings("ignore", ".*the audio is not at")


def touch(folder, names):
    for name in names:
        write(folder / name, b"")


def paths_of(manifest, names, **options):
    corpus = Corpus(write_lines(manifest, [{"audio_filepath": n} for n in names]), **options)
    return [row.path for row in corpus]


@pytest.mark.parametrize("pattern", ["wavs/{}.wav", "{}.wav", "./a_long_folder_name/{}.wav"])
@pytest.mark.parametrize("present", [range(1, 100), [0], [37], [99]], ids=str)
def test_missing_files_never_move_the_others(tmp_path, pattern, present):
    names = [pattern.format(n) for n in range(100)]
    touch(tmp_path, names)
    touch(tmp_path / "test", [names[n] for n in present])
    found = paths_of(tmp_path / "test/m.jsonl", names)
    assert found == [os.path.join(tmp_path, "test", name) for name in names]


def test_the_last_of_many_rows_counts_too(tmp_path):
    touch(tmp_path, ["wavs/a.wav", "test/wavs/z.wav"])
    path = write(tmp_path / "test/list.txt", "wavs/a.wav|Some words.\n" * 9000 + "wavs/z.wav|Z.\n")
    assert Corpus(path)[0].path == str(tmp_path / "test/wavs/a.wav")


@pytest.mark.parametrize("inner", ["", "wavs/"])
@pytest.mark.parametrize("bobs", ["001.wav", "002.wav"])
@pytest.mark.parametrize("order", [1, -1])
def test_audio_root_gives_no_row_anothers_file(tmp_path, inner, bobs, order):
    touch(tmp_path / "new/ann", [f"{inner}001.wav", f"{inner}002.wav"])
    names = [f"/old/ann/{inner}001.wav", f"/old/bob/{inner}{bobs}"]
    for root in (tmp_path / "new/ann", tmp_path / "new/ann" / inner):
        ann, bob = paths_of(tmp_path / "m.json", names[::order], audio_root=root)[::order]
        assert (ann, bob) == (f"{tmp_path}/new/ann/{inner}001.wav", names[1])


def test_a_missing_folder_stays_beside_the_others(tmp_path):
    touch(tmp_path / "new", ["ann/001.wav", "001.wav"])
    names = ["/old/bob/001.wav", "/old/ann/001.wav"]
    found = paths_of(tmp_path / "m.json", names, audio_root=tmp_path / "new")
    assert found == [f"{tmp_path}/new/bob/001.wav", f"{tmp_path}/new/ann/001.wav"]


def test_folders_may_be_merged_only_if_their_files_differ(tmp_path):
    touch(tmp_path / "all", ["a1.wav", "b1.wav"])
    options = {"audio_root": tmp_path / "all"}
    found = paths_of(tmp_path / "m.json", ["/old/ann/a1.wav", "/old/bob/b1.wav"], **options)
    assert found == [f"{tmp_path}/all/a1.wav", f"{tmp_path}/all/b1.wav"]
    with pytest.raises(CorpusError, match=r"'/old/ann/a1\.wav' and '/old/bob/a1\.wav' would both"):
        paths_of(tmp_path / "m.json", ["/old/ann/a1.wav", "/old/bob/a1.wav"], **options)
