import copy
import itertools
import os
import signal
import subprocess
import sys
import time
import tracemalloc
import weakref

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader

from fastio import FastioError, Loader, SpeechDataset, monitor
from fastio.diagnose import host
from fastio.diagnose.runs import read_log
from fastio.errors import FastioWarning
from tests.diagnose.loops import records, speech_corpus


@pytest.fixture
def log(tmp_path):
    return tmp_path / "logs" / "run.jsonl"


def test_it_stands_in_for_the_loader(log):
    def make():
        torch.manual_seed(0)
        return DataLoader(range(10), 3, shuffle=True)

    loader = make()
    expected = [batch.tolist() for _ in range(2) for batch in loader]
    watched = monitor(loader := make(), log=log)
    assert [batch.tolist() for _ in range(2) for batch in watched] == expected
    assert (len(watched), watched.batch_size, len(copy.copy(watched))) == (4, 3, 4)
    watched.timeout = 7
    assert loader.timeout == 7
    assert [step["rows"] for step in records(log)] == [3, 3, 3, 1] * 2


def test_the_epoch_goes_on_after_an_error_as_a_dataloaders_does(log):
    batches = iter(monitor(DataLoader([1, 0, 2, 3], collate_fn=lambda row: 6 // row[0]), log=log))
    assert next(batches) == 6
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert len(records(log)) == 1
    assert list(batches) == [3, 2]
    assert list(batches) == []
    assert (len(records(log)), len(records(log, "epoch"))) == (3, 1)


def test_waits_and_steps_are_kept_apart(log):
    def batches():
        for number in range(4):
            time.sleep(0.3 * (number == 1))
            yield number

    for number in monitor(batches(), log=log):
        time.sleep(0.3 * (number == 2))
    steps = records(log)
    assert [step["wait_seconds"] >= 0.3 for step in steps] == [False, True, False, False]
    assert [step["step_seconds"] >= 0.3 for step in steps] == [False, False, True, False]


LENGTHS = torch.tensor([10, 5])


@pytest.mark.parametrize(
    ("batch", "sizes"),
    [
        ({"mel": torch.zeros(2, 80, 10), "mel_lens": LENGTHS}, (15, 20)),
        ({"mel": np.zeros((2, 12, 80)), "mel_lengths": LENGTHS.numpy()}, (15, 24)),
        ({"attention_mask": torch.arange(16) < LENGTHS[:, None]}, (15, 32)),
        ({"attention_mask": np.arange(16384) < 1024 * LENGTHS.numpy()[:, None]}, (15360, 32768)),
        ({"attention_mask": torch.ones(2, 4, device="meta")}, None),
        ((torch.zeros(2, 10), LENGTHS, torch.zeros(2, 3)), (15, 20)),
        ((torch.zeros(2, 64), LENGTHS), None),
        ((torch.zeros(2, 3, 10, 10), LENGTHS), None),
        ({"mel": torch.zeros(2, 10), "mel_lens": LENGTHS / 10, 3: None}, None),
        (["a text", "another"], None),
    ],
)
def test_padding_of_foreign_batches(log, batch, sizes):
    list(monitor([batch], log=log))
    [step] = records(log)
    assert step["rows"] == 2
    assert (step.get("size"), step.get("padded_size")) == (sizes or (None, None))


def test_odd_batches_pass_and_sizes_may_be_given(log):
    batches = [None, {}, [], torch.tensor(1), "text", {"a_lens": 1}, (1, 2), object()]
    assert len(list(monitor(batches, log=log))) == len(batches)
    list(monitor(batches, log=log, sizes=lambda batch: (torch.tensor(3), 4)))
    assert records(log)[-1]["size"] == 3


def test_a_loaders_own_figures_are_logged(log, tmp_path):
    corpus = speech_corpus(tmp_path, [0.5] * 6)
    os.remove(corpus[3].path)
    loader = Loader(SpeechDataset(corpus, features="kaldi", on_error="skip"), 2)
    watched = monitor(loader, log=log)
    list(watched)
    totals = watched.verdict().totals
    assert (totals["rows"], totals["skipped_rows"]) == (5, 1)
    assert totals["stage_seconds"] == pytest.approx(watched.stats()["stage_seconds"], abs=1e-5)
    assert totals["stage_seconds"]["features"] > 0


def test_a_monitor_for_each_epoch_makes_one_run(log):
    for _ in range(3):
        for size in (12, 4):  # Training, then validation.
            list(monitor(DataLoader(range(size), 2), log=log))
    assert [len(read_log(log, number=number).ranks[0]) for number in (1, 2)] == [18, 6]
    assert len(read_log(log).ranks[0].epochs) == 3


def test_passes_may_overlap_or_be_left(log):
    watched = monitor(range(5), log=log)
    iter(watched)
    for number in watched:
        if number == 2:
            next(iter(watched))
    run = read_log(log).ranks[0]
    assert [epoch.steps for epoch in run.epochs] == [slice(0, 5), slice(5, 6)]
    assert np.isnan(run["step_seconds"]).tolist() == [False] * 5 + [True]


def test_an_error_in_the_loader_arrives_with_the_steps_logged(log):
    with pytest.raises(ZeroDivisionError):
        list(monitor((1 / number for number in (2, 1, 0)), log=log))
    assert len(records(log)) == 2


def test_it_keeps_no_batch_alive(log):
    batches = iter(monitor((torch.zeros(2) for _ in range(2)), log=log))
    batch = weakref.ref(next(batches))
    assert batch() is None


def test_memory_is_constant(log):
    tracemalloc.start()
    try:
        for number, _ in enumerate(monitor(itertools.repeat(np.zeros(2), 8000), log=log)):
            if number == 3000:
                early = tracemalloc.get_traced_memory()[1]
        assert tracemalloc.get_traced_memory()[1] < max(early + 50_000, 1 << 20)
    finally:
        tracemalloc.stop()


def test_a_killed_run_can_be_read_and_added_to(log):
    script = (
        "import os, sys, time, fastio\n"
        "for step in fastio.monitor(range(99), log=sys.argv[1]):\n"
        "    time.sleep(1.1 * (step == 9))\n"
        "    assert 'torch' not in sys.modules\n"
        "    if step == 10: os.kill(os.getpid(), 9)"
    )
    environment = {**os.environ, "RANK": "1", "WORLD_SIZE": "2"}
    done = subprocess.run([sys.executable, "-c", script, log], env=environment)
    assert done.returncode == -signal.SIGKILL
    [run] = read_log(log).ranks
    assert (run.rank, len(run)) == (1, 10)
    own = log.with_name("run.rank1.jsonl")
    own.write_bytes(own.read_bytes()[:-9])
    list(monitor(range(3), log=own))
    content = read_log(own)
    assert (len(content.ranks[0]), len(content.others[0]), content.damaged_lines) == (9, 3, 1)


def test_without_a_log_the_verdict_is_printed(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for _ in monitor(range(7)):
        time.sleep(0.05)
    assert "7 in 1 epoch" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_another_file_is_never_written_to(tmp_path):
    manifest = tmp_path / "train.jsonl"
    manifest.write_text('{"text": "hello"}\n')
    with pytest.raises(FastioError, match="not a fastio log"):
        monitor([], log=manifest)
    assert manifest.read_text() == '{"text": "hello"}\n'
    with pytest.raises(FastioError, match="cannot write"):
        monitor([], log=manifest / "run.jsonl")


def test_losing_the_log_does_not_stop_training(log):
    watched = monitor(range(5), log=log)
    log.unlink()
    log.parent.rmdir()
    with pytest.warns(FastioWarning, match="missing from the log"):
        assert len(list(watched)) == 5


@pytest.mark.parametrize(
    "options", [{"callback": 3}, {"callback_steps": 0}, {"memory_limit_bytes": -1}, {"sizes": "x"}]
)
def test_bad_options(options):
    with pytest.raises(FastioError, match=next(iter(options))):
        monitor([], **options)


def test_scalars_reach_tensorboard(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    def send(scalars, step):
        for name, value in scalars.items():
            writer.add_scalar(name, value, step)

    batch = {"mel": torch.zeros(2, 10), "mel_lens": LENGTHS}
    with SummaryWriter(tmp_path) as writer:
        list(monitor([batch] * 10, callback=send, callback_steps=4))
    events = EventAccumulator(str(tmp_path)).Reload().Scalars("fastio/padding")
    assert [(event.step, event.value) for event in events] == [(4, 0.25), (8, 0.25), (10, 0.25)]


@pytest.mark.skipif(sys.platform != "linux", reason="memory comes from /proc")
def test_memory_readings(log, tmp_path, monkeypatch):
    list(monitor([0], log=log))
    [step] = records(log)
    assert step["resident_bytes"] == pytest.approx(psutil.Process().memory_info().rss, rel=0.05)
    assert step["host_used_bytes"] < step["host_limit_bytes"] <= psutil.virtual_memory().total
    (tmp_path / "memory.stat").write_text("anon 700\nfile 250\nshmem 50\n")
    monkeypatch.setattr(host, "_limited_groups", lambda: [(tmp_path, 1000)])
    assert host.host_memory() == (750, 1000)
