"""Forks, copies and second iterators of a Loader that is in use."""

import os
import pickle
import threading
from itertools import islice

import pytest
from torch.utils.data import ConcatDataset, Subset

import fastio
from fastio.batching.planner import WholePlanner
from tests.faults.helpers import HANG_SECONDS, planned, run_forked
from tests.loading.helpers import assert_same_batches, dataset_of, rows_of

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")


def shuffled(dataset, **options):
    options = {"batch_size": 4, "shuffle": True, "seed": 0, "num_workers": 2, **options}
    return fastio.Loader(dataset, **options)


def test_a_fork_while_the_next_epoch_is_being_planned(records, monkeypatch):
    is_planning, may_finish, parent = threading.Event(), threading.Event(), os.getpid()
    plan = WholePlanner.plan

    def slow_plan(planner, seed, position, *ranks):
        if position.epoch == 1 and os.getpid() == parent:
            is_planning.set()
            may_finish.wait(2 * HANG_SECONDS)
        return plan(planner, seed, position, *ranks)

    monkeypatch.setattr(WholePlanner, "plan", slow_plan)
    loader = shuffled(dataset_of(records))
    list(loader)
    assert is_planning.wait(HANG_SECONDS)

    def iterate():
        assert rows_of(loader) == planned(loader, 1)

    try:
        run_forked(iterate)
    finally:
        may_finish.set()
    iterate()


@pytest.mark.parametrize("cache", ["memory", "folder"])
def test_forks_while_threads_read_and_fill_a_cache(records, tmp_path, cache):
    rows = [{**records[n % 24], "offset": n / 16000, "duration": 0.05} for n in range(200)]
    expected = list(islice(shuffled(dataset_of(rows, features="nemo")), 50))
    cache = cache if cache == "memory" else tmp_path
    loader = shuffled(dataset_of(rows, features="nemo", cache=cache, read_ahead=4), num_workers=4)

    def begin_anew():
        with pytest.raises(RuntimeError, match="cannot cross a fork"):
            next(batches)
        loader.set_epoch(0)
        assert_same_batches(islice(loader, 3), expected[:3])

    batches, delivered = iter(loader), []
    for _ in range(4):
        delivered += islice(batches, 10)
        run_forked(begin_anew)
    assert_same_batches([*delivered, *batches], expected)


def test_a_child_leaves_its_parents_worker_processes_alone(records):
    loader = shuffled(dataset_of(records), num_workers=1, threads=False, timeout=10)
    list(loader)

    def iterate():
        assert rows_of(loader) == planned(loader, 1)
        loader.close()

    run_forked(loader.close)
    run_forked(iterate)
    iterate()


@pytest.mark.parametrize("steps", [0, 2, 6])
@pytest.mark.parametrize("kind", ["plain", "memory", "folder", "wrapped", "processes"])
def test_pickling_before_during_and_after_an_epoch(records, tmp_path, kind, steps):
    cache = {"memory": "memory", "folder": tmp_path}.get(kind)
    dataset = dataset_of(
        records, features="nemo", tokenizer=lambda text: [len(text)], cache=cache, read_ahead=2
    )
    if kind == "wrapped":
        dataset = Subset(ConcatDataset([dataset, dataset]), range(12, 36))
    reference = shuffled(dataset, num_workers=0)
    first, second = list(reference), list(reference)
    loader = shuffled(dataset, threads=kind != "processes", num_workers=1)
    batches = iter(loader)
    delivered = list(islice(batches, steps))

    copy = pickle.loads(pickle.dumps(loader))
    assert copy.state_dict() == loader.state_dict()
    assert_same_batches(copy, second if steps else first)
    assert_same_batches(shuffled(pickle.loads(pickle.dumps(dataset))), first)
    assert_same_batches([*delivered, *batches], first)


@pytest.mark.parametrize("threads", [True, False])
def test_a_second_iterator_and_a_cold_cache(records, tmp_path, threads):
    reference = shuffled(dataset_of(records, features="nemo"))
    dataset = dataset_of(records, features="nemo", cache=tmp_path, read_ahead=2)
    loader = shuffled(dataset, threads=threads, num_workers=1)
    outer = iter(loader)
    delivered = [next(outer)]
    inner = list(loader)
    for epoch in ([*delivered, *outer], inner, loader):
        assert_same_batches(epoch, reference)
