import threading

import pytest
import torch

import fastio
from fastio.loader.thread_pool import ThreadPool

PATIENCE_SECONDS = 30


@pytest.fixture
def pool():
    pool = ThreadPool(2, has_reserve=True)
    yield pool
    pool.shut_down(wait=True)


def test_the_reserve_works_only_in_a_hurry(pool):
    pool.set_hurry(False)
    second_has_run = threading.Event()
    first = pool.submit(lambda: second_has_run.wait(PATIENCE_SECONDS))
    pool.submit(second_has_run.set)
    assert not second_has_run.wait(0.2)
    pool.set_hurry(True)
    assert first.result()


def test_every_task_runs_once_however_the_hurry_changes(pool):
    ran, futures = [], []
    for number in range(5000):
        pool.set_hurry(number % 7 < 3)
        futures.append(pool.submit(lambda number=number: ran.append(number) or number))
    pool.set_hurry(False)
    assert [future.result(PATIENCE_SECONDS) for future in futures] == list(range(5000))
    assert sorted(ran) == list(range(5000))


def test_shutting_down_cancels_what_has_not_started(pool):
    pool.set_hurry(False)
    started, release = threading.Event(), threading.Event()
    running = pool.submit(lambda: started.set() or release.wait(PATIENCE_SECONDS))
    waiting = pool.submit(int)
    started.wait(PATIENCE_SECONDS)
    pool.shut_down(wait=False)
    release.set()
    assert waiting.cancelled()
    assert running.result()


def test_a_loader_calls_its_reserve_before_it_waits(monkeypatch):
    monkeypatch.setattr("fastio.loader.prefetch.usable_cores", lambda: 2)
    built = [threading.Event() for _ in range(20)]

    class StuckUntilTheNextRow:
        def __len__(self):
            return len(built)

        def __getitem__(self, row):
            assert row != 12 or built[13].wait(PATIENCE_SECONDS)
            built[row].set()
            return row

    rows = []
    for batch in fastio.Loader(StuckUntilTheNextRow(), num_workers=2, threads=True):
        rows.append(batch.item())
        if len(rows) < 9:  # A slow step, so that the queue is full and the reserve rests.
            built[len(rows) + 3].wait(PATIENCE_SECONDS)
    assert rows == list(range(20))


def test_workers_start_no_openmp_team_and_leave_the_callers_alone(pool):
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        assert pool.submit(torch.get_num_threads).result() == 1
        assert torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(before)
