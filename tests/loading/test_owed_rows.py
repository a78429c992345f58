"""Whatever a program does with its Loaders, training gets the rows that a plain model owes it."""

import json
from itertools import islice

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import fastio
from tests.loading.helpers import dataset_of

ROWS = 17
WORLD_SIZES = st.integers(1, 3)


class Job(RuleBasedStateMachine):
    """The model is `owed`, the rows that the running epoch has yet to give."""

    def __init__(self, dataset, options):
        super().__init__()
        self.dataset, self.options = dataset, options
        self.value, self.saved = 0, None

    @initialize(world_size=WORLD_SIZES)
    def start(self, world_size):
        options = {"shuffle": True, "seed": 0, "world_size": world_size, **self.options}
        self.loaders = [
            fastio.Loader(self.dataset, rank=rank, transform=self.stamp, **options)
            for rank in range(world_size)
        ]
        self.iterators, self.steps, self.peeks = None, 0, 0
        self.owed = self.owed_on_resuming = set(range(ROWS))

    def stamp(self, batch):
        return batch["index"].tolist(), self.value

    @rule(count=st.integers(1, 4))
    def steps_of_training(self, count):
        for _ in range(count):
            if self.iterators is None:
                self.iterators, self.steps = list(map(iter, self.loaders)), 0
                self.before = self.owed, self.owed_on_resuming
            repeated = self.loaders[0].stats()["repeated_rows"]
            batches = [next(each, None) for each in self.iterators]
            self.steps += 1
            self.peeks *= self.steps == 1
            if batches[0] is None:
                assert not any(batches) and not self.owed
                self.iterators = None
                self.owed = self.owed_on_resuming = set(range(ROWS))
                continue
            assert {value for _, value in batches} == {self.value}
            rows = [row for rows, _ in batches for row in rows]
            repeated = self.loaders[0].stats()["repeated_rows"] - repeated
            assert len(rows) - repeated == len(self.owed & set(rows))
            self.owed = self.owed_on_resuming = self.owed - set(rows)

    @precondition(lambda self: self.peeks < 8 and self.owed)
    @rule(rank=st.integers(0, 2), count=st.integers(1, 2))
    def peek(self, rank, count):
        self.peeks += 1
        is_inside_a_loop = self.iterators is not None
        # A pass of all its batches would be an epoch of its own.
        count = count if is_inside_a_loop and self.steps > 1 else 1
        list(islice(self.loaders[rank % len(self.loaders)], count))

    @precondition(lambda self: self.iterators and self.peeks < 8)
    @rule()
    def leave_the_loop(self):
        self.iterators = None
        if self.steps == 1:
            self.peeks += 1
            self.owed, self.owed_on_resuming = self.before
        else:
            self.owed_on_resuming = self.owed or set(range(ROWS))
            self.owed = set(range(ROWS))

    @precondition(lambda self: self.iterators is None)
    @rule()
    def change_what_the_transform_reads(self):
        self.value += 1

    @rule()
    def save(self):
        first, *others = (json.dumps(each.state_dict()) for each in self.loaders)
        assert set(others) <= {first}
        self.saved = first, self.owed_on_resuming

    @precondition(lambda self: self.saved)
    @rule(world_size=WORLD_SIZES)
    def resume(self, world_size):
        self.teardown()
        self.start(world_size)
        for loader in self.loaders:
            loader.load_state_dict(json.loads(self.saved[0]))
        self.owed = self.owed_on_resuming = self.saved[1]

    def teardown(self):
        self.iterators = None
        for loader in getattr(self, "loaders", ()):
            loader.close()


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 2, "num_workers": 0}, {"max_batch_seconds": 2, "num_workers": 2}],
    ids=str,
)
def test_training_gets_each_row_that_it_is_owed_once(records, options):
    dataset = dataset_of(records[:ROWS])
    run_state_machine_as_test(
        lambda: Job(dataset, options),
        settings=settings(max_examples=60, stateful_step_count=40, deadline=None, derandomize=True),
    )
