"""Threads that build one large batch together. Here every batch counts as large."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import fastio
from fastio import augment
from fastio.pipeline import pipeline
from tests.faults.helpers import HANG_SECONDS, run_forked
from tests.loading.helpers import assert_same_batches, dataset_of, vits_dataset, write_clips


@pytest.fixture
def share(monkeypatch):
    return lambda: monkeypatch.setattr(pipeline, "_MIN_SHARED_BYTES", 0)


class Gate:
    """A transform that holds up its first row, and calls `then` in the others."""

    def __init__(self, then=lambda: None):
        self.is_entered, self.is_open, self.threads = threading.Event(), threading.Event(), []
        self._then = then

    def __call__(self, samples, generator):
        self.threads.append(threading.get_ident())
        if self.is_entered.is_set():
            self._then()
        else:
            self.is_entered.set()
            assert self.is_open.wait(HANG_SECONDS)
        return samples


def gated(records, gate):
    return dataset_of(records, augment=augment.OnWaveform(gate))


def test_the_batches_are_those_of_one_thread(tmp_path, share):
    records = write_clips(tmp_path, 60, rate=16000)
    broken = records[7]["path"]
    os.truncate(broken, os.path.getsize(broken) // 2)

    def batches(workers):
        steps = [augment.Speed(), augment.Gain(), augment.SpecAugment(key="mel")]
        dataset = vits_dataset(records, augment=steps, on_error="skip")
        loader = fastio.Loader(dataset, 10, shuffle=True, seed=0, num_workers=workers)
        return [*loader, *loader], list(dataset.skipped_rows)

    alone, _ = batches(0)
    share()
    together, skipped = batches(4)
    assert_same_batches(together, alone)
    assert skipped == [7]


def test_a_later_batch_first_does_the_rows_of_an_earlier_one(records, share):
    share()
    dataset = gated(records, gate := Gate())
    with ThreadPoolExecutor(1) as thread:
        earlier = thread.submit(dataset.__getitems__, [0, 1, 2, 3])
        assert gate.is_entered.wait(HANG_SECONDS)
        dataset.__getitems__([4, 5])
        assert gate.threads[1:] == [threading.get_ident()] * 5
        gate.is_open.set()
        expected = dataset_of(records).__getitems__([0, 1, 2, 3])
        assert_same_batches([fastio.collate(earlier.result())], [fastio.collate(expected)])


def test_an_exception_goes_to_the_batch_of_its_row(records, share):
    def fail_once():
        if len(gate.threads) == 2:
            raise LookupError("of the earlier batch")

    share()
    dataset = gated(records, gate := Gate(fail_once))
    with ThreadPoolExecutor(1) as thread:
        earlier = thread.submit(dataset.__getitems__, [0, 1, 2, 3])
        assert gate.is_entered.wait(HANG_SECONDS)
        assert fastio.collate(dataset.__getitems__([4, 5]))["index"].tolist() == [4, 5]
        gate.is_open.set()
        with pytest.raises(LookupError, match="earlier"):
            earlier.result()


def test_a_forked_child_does_only_its_own_rows(records, share):
    def in_child():
        dataset.__getitems__([4, 5])
        assert len(gate.threads) == 3

    share()
    dataset = gated(records, gate := Gate())
    with ThreadPoolExecutor(1) as thread:
        thread.submit(dataset.__getitems__, [0, 1, 2, 3])
        assert gate.is_entered.wait(HANG_SECONDS)
        try:
            run_forked(in_child)
        finally:
            gate.is_open.set()
