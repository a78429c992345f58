import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import time

import psutil
import pytest
import torch

import fastio
from fastio.pipeline import Pipeline
from tests.loading.helpers import dataset_of, eventually, loader_threads, rows_of


class Recorder:
    """A transform that notes which batches have been built."""

    def __init__(self):
        self.built = []

    def __call__(self, batch):
        self.built.append(batch["index"].tolist())
        return batch


def shuffled(records, **options):
    options = {"batch_size": 8, "shuffle": True, "seed": 0, "num_workers": 2, **options}
    return fastio.Loader(dataset_of(records), **options)


def planned(loader, epoch):
    return [list(rows) for rows in loader.batch_sampler.plan(epoch)]


@pytest.mark.parametrize("workers", [1, 2])
def test_only_fastios_own_work_runs_on_into_the_next_epoch(records, monkeypatch, workers):
    recorder, decoded, run = Recorder(), [], Pipeline.run
    monkeypatch.setattr(
        Pipeline, "run", lambda *given: decoded.append(given[1].rows) or run(*given)
    )
    loader = shuffled(records, transform=recorder, num_workers=workers)
    batches = iter(loader)
    for _ in range(len(loader)):  # As trainers do, without reaching StopIteration.
        next(batches)
    del batches
    assert eventually(lambda: len(decoded) == len(loader) + 2 * workers)
    assert sorted(decoded) == sorted(planned(loader, 0) + planned(loader, 1)[: 2 * workers])
    assert sorted(recorder.built) == sorted(planned(loader, 0))
    loader.set_epoch(1)
    assert rows_of(loader) == planned(loader, 1)
    assert eventually(lambda: len(decoded) == 2 * len(loader) + 2 * workers)
    assert workers > 1 or recorder.built == planned(loader, 0) + planned(loader, 1)


def test_speculation_is_dropped_when_another_epoch_is_named(records):
    loader = shuffled(records)
    for epoch in (0, 5, 5, 0):
        loader.set_epoch(epoch)
        assert rows_of(loader) == planned(loader, epoch)


@pytest.mark.parametrize(
    ("options", "ahead"), [({"prefetch_factor": 3}, 6), ({"max_prefetch_bytes": 1}, 1)]
)
def test_prefetch_is_bounded_in_batches_and_bytes(records, options, ahead):
    recorder = Recorder()
    batches = iter(shuffled(records, batch_size=2, transform=recorder, **options))
    for _ in range(5):
        next(batches)
    assert eventually(lambda: len(recorder.built) >= 5 + ahead)
    time.sleep(0.1)
    assert len(recorder.built) == 5 + ahead


def test_order_holds_when_batches_finish_out_of_order(records):
    second_is_built = threading.Event()

    def hold_the_first(batch):
        if batch["index"][0] == 0:
            assert second_is_built.wait(30)
        second_is_built.set()
        return batch

    loader = shuffled(records, shuffle=False, transform=hold_the_first)
    assert [rows[0] for rows in rows_of(loader)] == [0, 8, 16, 24, 32, 40]


@pytest.mark.parametrize("ending", ["break", "interrupt", "close", "drop"])
def test_threads_stop_and_the_next_epoch_is_whole(records, ending):
    before = loader_threads()
    loader = shuffled(records)
    try:
        for step, _ in enumerate(loader):
            assert loader_threads() - before
            if step and ending == "break":
                break
            if step and ending == "interrupt":
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        pass
    if ending == "close":
        loader.close()
    elif ending == "drop":
        loader = shuffled(records)
        loader.set_epoch(1)
        gc.collect()
    assert eventually(lambda: not loader_threads() - before)
    assert rows_of(loader) == planned(loader, 1)


def test_a_bare_iter_starts_nothing(records):
    before, loader = loader_threads(), shuffled(records)
    iter(loader)
    assert not loader_threads() - before
    assert rows_of(loader) == planned(loader, 0)


def test_two_iterators_at_once_each_get_a_whole_epoch(records):
    loader = shuffled(records)
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert (rows_of(first), rows_of(second)) == (planned(loader, 0), planned(loader, 1))
    assert rows_of(loader) == planned(loader, 2)


@pytest.mark.parametrize("late", [0, 2, 5])
@pytest.mark.parametrize("options", [{}, {"threads": False}, {"sampler": range(41), "seed": None}])
def test_a_batch_that_timed_out_comes_next(records, options, late):
    release = multiprocessing.Event()

    def hold(batch):
        assert batch["index"][0] != 8 * late or release.wait(30)
        return batch

    loader = shuffled(records, shuffle=False, timeout=0.05, transform=hold, **options)
    batches, firsts, timeouts = iter(loader), [], 0
    while True:
        try:
            firsts.append(next(batches)["index"][0].item())
        except RuntimeError as error:
            assert "timed out" in str(error)
            if len(firsts) == late and (timeouts := timeouts + 1) == 2:
                state = loader.state_dict()
                assert not state or state["progress"] == [[1, late]] * bool(late)
                release.set()
        except StopIteration:
            break
    assert firsts == [0, 8, 16, 24, 32, 40]
    assert timeouts >= 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_live_loader_survives_pickling_and_fork(records):
    loader = shuffled(records)
    list(loader)
    assert rows_of(pickle.loads(pickle.dumps(loader))) == planned(loader, 1)
    if (child := os.fork()) == 0:
        try:
            os._exit(rows_of(loader) != planned(loader, 1))
        finally:
            os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert rows_of(loader) == planned(loader, 1)


def test_the_interpreter_exits_cleanly_in_mid_epoch(records):
    program = (
        "import fastio, sys\n"
        "dataset = fastio.SpeechDataset(sys.argv[1], features='vits-mel')\n"
        "batches = iter(fastio.Loader(dataset, 2))\n"
        "print(len(next(batches)['ids']), 'torchaudio' in sys.modules)\n"
    )
    folder = os.path.dirname(records[0]["path"])
    done = subprocess.run(
        [sys.executable, "-c", program, folder], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "2 False\n", "")


class Journal(torch.utils.data.Dataset):
    """Each item is its row and who made it. Every read leaves a line in a file."""

    def __init__(self, path, count=12):
        self.path, self.count = path, count
        path.touch()

    def __len__(self):
        return self.count

    def __getitem__(self, row):
        with self.path.open("a") as file:
            file.write(f"{row}\n")
        return {"index": row, "process": os.getpid(), "epoch": getattr(self, "epoch", -1)}

    def reads(self):
        return len(self.path.read_text().split())


class EpochAware(Journal):
    def set_epoch(self, epoch):
        self.epoch = epoch


def foreign(dataset, **options):
    options = {"batch_size": 3, "shuffle": True, "seed": 0, "num_workers": 2, **options}
    return fastio.Loader(dataset, lengths=range(len(dataset)), **options)


def values_of(batches, key):
    return {value for batch in batches for value in batch[key].tolist()}


@pytest.mark.parametrize("persistent", [False, True])
def test_worker_processes_outlast_an_epoch_only_if_they_are_persistent(tmp_path, persistent):
    loader = foreign(Journal(tmp_path / "reads"), num_workers=1, persistent_workers=persistent)
    batches = [*loader, *loader]
    assert rows_of(batches) == planned(loader, 0) + planned(loader, 1)
    assert len(values_of(batches, "process") - {os.getpid()}) == 2 - persistent
    assert loader.dataset.reads() == 24


@pytest.mark.parametrize("threads", [False, True])
def test_a_dataset_that_is_told_its_epoch_is_not_read_ahead_of_that(tmp_path, threads):
    loader = foreign(EpochAware(tmp_path / "reads"), threads=threads)
    for epoch in range(2):
        loader.set_epoch(epoch)
        assert values_of(loader, "epoch") == {epoch}
    assert loader.dataset.reads() == 24


def test_persistent_workers_outlast_a_break_and_another_epoch(tmp_path):
    loader = foreign(Journal(tmp_path / "reads"), num_workers=1, persistent_workers=True)
    workers = values_of([next(iter(loader))], "process")
    for epoch in (1, 5):
        loader.set_epoch(epoch)
        batches = list(loader)
        assert (rows_of(batches), values_of(batches, "process")) == (
            planned(loader, epoch),
            workers,
        )


@pytest.mark.parametrize("ending", ["break", "close", "drop"])
def test_worker_processes_stop(tmp_path, ending):
    loader = foreign(
        Journal(tmp_path / "reads"), num_workers=1, persistent_workers=ending != "break"
    )
    [worker] = values_of([next(iter(loader))] if ending == "break" else loader, "process")
    assert psutil.pid_exists(worker) == (ending != "break")
    if ending == "close":
        loader.close()
    elif ending == "drop":
        del loader
    assert not psutil.pid_exists(worker)
