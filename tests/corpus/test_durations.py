import os

import numpy as np
import pytest

from fastio import Corpus, Limits
from fastio._util import progress as _progress
from fastio.errors import FastioWarning
from fastio.storage import durations
from tests.corpus.helpers import write, write_clip

pytestmark = pytest.mark.usefixtures("cache")

SECONDS = [(n + 1) / 100 for n in range(70)]


@pytest.fixture
def folder(tmp_path):
    for number, seconds in enumerate(SECONDS):
        write_clip(tmp_path / f"{number:02}.wav", seconds)
    return tmp_path


@pytest.fixture
def opened(monkeypatch):
    """The names of the files whose headers get read."""
    names, real = [], durations.probe

    def counting(source, **options):
        names.append(os.path.basename(source.path))
        return real(source, **options)

    monkeypatch.setattr(durations, "probe", counting)
    return names


def test_a_file_is_opened_once_until_it_changes(folder, opened):
    listing = sorted(os.listdir(folder))
    corpus = Corpus(folder)
    assert corpus.rows([0]).ids == ["00"]
    assert not opened
    assert corpus[:30].durations.tolist() == SECONDS[:30]
    assert corpus.durations.tolist() == Corpus(folder).durations.tolist() == SECONDS
    assert sorted(opened) == listing == sorted(os.listdir(folder))

    opened.clear()
    write_clip(folder / "05.wav", 1)
    assert Corpus(folder).durations[5] == 1
    assert opened == ["05.wav"]


def test_stated_durations_open_nothing(folder, opened):
    corpus = Corpus(write(folder / "m.csv", "path,duration\n00.wav,3\n01.wav,\n02.wav,0\n"))
    assert corpus.durations.tolist() == [3, 0.02, 0.03]
    assert sorted(opened) == ["01.wav", "02.wav"]
    with pytest.raises(ValueError, match="read-only"):
        corpus.durations[0] = 1


def test_unreadable_files_are_nan_and_tried_again(folder):
    write(folder / "01.wav", "not audio")
    corpus = Corpus(folder)
    (folder / "02.wav").unlink()
    np.testing.assert_array_equal(corpus.durations[:4], [0.01, np.nan, np.nan, 0.04])
    write_clip(folder / "03.wav", 0.5, channels=2)
    assert np.isnan(Corpus(folder, limits=Limits(max_channels=1)).durations[2])
    assert Corpus(folder).durations[2] == 0.5


def test_a_damaged_cache_is_never_served(folder, cache):
    assert Corpus(folder).durations.tolist() == SECONDS
    [path] = cache.glob("durations-v2/*[0-9a-f]")
    path.write_bytes(path.read_bytes().replace(np.float64(0.05).tobytes(), bytes(8)))
    assert Corpus(folder).durations.tolist() == SECONDS


def test_an_unwritable_cache_only_warns(folder, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(folder / "00.wav"))
    with pytest.warns(FastioWarning, match="FASTIO_CACHE_DIR"):
        assert Corpus(folder).durations.tolist() == SECONDS


def test_progress_shows_only_when_slow(folder, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    for quiet_seconds, is_shown in ((1000, False), (0, True)):
        monkeypatch.setattr(_progress, "_QUIET_SECONDS", quiet_seconds)
        assert len(Corpus(folder).durations) == 70
        output = capsys.readouterr()
        assert ("Reading audio headers" in output.err, output.out) == (is_shown, "")
