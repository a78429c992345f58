"""A verdict names the next step of docs/switching.md."""

import importlib
import re
import sys

import pytest
from torch.utils.data import DataLoader, Subset

import fastio
from fastio.diagnose.recording.loaders import describe_loader
from fastio.diagnose.runs import read_log
from fastio.diagnose.verdicts import judge
from tests.diagnose.loops import steps, write_log
from tests.loading.helpers import write_clips

BUSY = [steps(9, 0.3, busy=1)]
PADDED = [[*steps(5, size=4, padded_size=8), *steps(5, size=5, padded_size=10)]]
RESTARTING = [steps(1, 6.0, 1.0, busy=1) + steps(3, step=1.0)] * 5
COMPAT = "from fastio import compat as torchaudio"


@pytest.fixture
def dataset_with(tmp_path, monkeypatch):
    """A dataset whose class inherits from one in a file with this first line."""

    def make(line):
        (tmp_path / "users_data.py").write_text(f"{line}\nclass Clips(list): pass\n")
        monkeypatch.syspath_prepend(tmp_path)
        base = importlib.import_module("users_data").Clips
        return type("Clips", (base,), {"__module__": "nowhere"})(range(9))

    yield make
    sys.modules.pop("users_data", None)


@pytest.fixture
def advice(tmp_path):
    def of(loader, epochs):
        log = write_log(tmp_path / "run.jsonl", epochs, **describe_loader(loader), cores=1)
        return " ".join(finding.advice for finding in judge(read_log(log)).findings)

    return of


@pytest.mark.parametrize(
    ("line", "kind", "options", "advised", "not_advised"),
    [
        ("import torchaudio", DataLoader, {}, f'{COMPAT}", and replace DataLoader', "Speech"),
        ("import torchaudio.compliance.kaldi as kaldi", DataLoader, {}, "two lines", "Speech"),
        ("from torchaudio.transforms import Resample", fastio.Loader, {}, COMPAT, "DataLoader"),
        (COMPAT, DataLoader, {}, "threads=True", COMPAT),
        ("from fastio.compat import load", fastio.Loader, {}, "threads=True", COMPAT),
        (COMPAT, fastio.Loader, {"threads": True}, "SpeechDataset(MANIFEST", "threads=True"),
        ("import soundfile", DataLoader, {}, "fastio.cached", "two lines"),
    ],
)
def test_slow_decoding(dataset_with, advice, line, kind, options, advised, not_advised):
    text = advice(kind(Subset(dataset_with(line), range(8)), **options), BUSY)
    assert advised in text and not_advised not in text


def test_speech_in_a_stock_loader_needs_only_the_loader(advice, tmp_path):
    dataset = fastio.SpeechDataset(fastio.Corpus.from_records(write_clips(tmp_path, 2)))
    text = advice(DataLoader(Subset(dataset, [0])), BUSY)
    assert "Loader as DataLoader" in text and "SpeechDataset" not in text


@pytest.mark.parametrize(
    ("line", "lengths"), [(COMPAT, "fastio.durations(paths)"), ("import json", "LENGTHS")]
)
def test_padding(dataset_with, advice, line, lengths):
    assert f"lengths={lengths})" in advice(DataLoader(dataset_with(line)), PADDED)


@pytest.mark.parametrize("threads", [False, True])
def test_only_speech_is_said_to_be_read_across_epochs(dataset_with, advice, threads):
    loader = fastio.Loader(dataset_with(COMPAT), num_workers=1, lengths=[1] * 9, threads=threads)
    text = advice(loader, RESTARTING)
    assert "over a SpeechDataset" in text and ("persistent_workers" in text) != threads


@pytest.mark.parametrize(("share", "may_be_the_gil"), [(0.25, True), (0.05, False)])
def test_threads_that_fill_one_core_may_wait_for_the_gil(
    dataset_with, advice, share, may_be_the_gil
):
    loader = fastio.Loader(dataset_with(COMPAT), num_workers=4, threads=True)
    text = advice(loader, [steps(9, 0.3, busy=0, workers_busy=share)])
    assert ("SpeechDataset(MANIFEST" in text) == may_be_the_gil


def test_the_two_lines_work_as_they_are_printed(dataset_with, advice):
    text = advice(DataLoader(dataset_with("import torchaudio")), BUSY)
    names = {}
    exec("\n".join(re.findall(r'with "(.*?)"', text)), names)
    assert names["DataLoader"] is fastio.Loader and names["torchaudio"] is fastio.compat
