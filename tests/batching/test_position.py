"""Epochs, saved states and resuming."""

import json
from itertools import islice
from pathlib import Path

import pytest

from fastio import BucketSampler
from fastio.errors import SettingError
from tests.batching.measures import on_ranks, speech_like

SECONDS = speech_like(40)[:, 0]
VERSION_1 = json.loads(Path(__file__).with_name("states_v1.json").read_text())


def ten_steps(lengths=SECONDS, **options):
    return BucketSampler(lengths, **{"batch_size": 4, "seed": 7} | options)


def state_after(steps):
    sampler = ten_steps()
    sampler.set_epoch(2)
    list(islice(sampler, steps))
    return json.loads(json.dumps(sampler.state_dict()))


def resumed(steps):
    sampler = ten_steps(seed=99)
    sampler.load_state_dict(state_after(steps))
    return sampler


def test_each_started_pass_moves_on_but_a_bare_iter_does_not():
    sampler = ten_steps()
    iter(sampler)
    assert list(islice(sampler, 2))[1].epoch == sampler.epoch == 0
    assert list(sampler) == list(sampler.plan(1))
    waiting = iter(sampler)
    sampler.set_epoch(5)
    assert list(waiting) == list(sampler.plan(5))
    assert sampler.begin_epoch().epoch == sampler.epoch == 6
    sampler.set_epoch(6)
    assert list(sampler) == list(sampler.plan(6))


def test_looking_ahead_changes_nothing_and_is_not_computed_twice():
    sampler = resumed(3)
    state = sampler.state_dict()
    assert len(sampler.plan(2)) == len(sampler.plan(3)) == 10
    upcoming = sampler.upcoming_plan()
    assert sampler.state_dict() == state == state_after(3)
    assert sampler.begin_epoch() is upcoming
    assert upcoming.key == sampler.plan(2, start_step=3).key


@pytest.mark.parametrize("steps", range(10))
def test_resuming_gives_the_rest_and_then_whole_epochs(steps):
    sampler = resumed(steps)
    assert len(sampler) == 10
    assert list(sampler) == ten_steps().plan(2)[steps:]
    assert list(sampler) == ten_steps().plan(3)[:]


def test_a_state_after_the_last_batch_resumes_at_the_next_epoch():
    assert list(resumed(10)) == list(ten_steps().plan(3))


def test_naming_the_same_epoch_keeps_the_offset_once():
    sampler = resumed(3)
    for expected in (7, 10):
        sampler.set_epoch(2)
        assert len(list(sampler)) == expected


def test_naming_another_epoch_starts_it_whole():
    sampler = resumed(3)
    sampler.set_epoch(4)
    assert sampler.state_dict()["epoch"] == 4
    assert list(sampler) == list(ten_steps().plan(4))


def test_a_resumed_pass_can_be_saved_again_with_the_callers_count():
    sampler = resumed(3)
    list(sampler)
    assert sampler.state_dict(batches_delivered=2) == state_after(5)
    assert sampler.state_dict(batches_delivered=7) == state_after(10)
    with pytest.raises(SettingError, match="this pass has 7 batches"):
        sampler.state_dict(batches_delivered=8)


def test_naming_the_epoch_just_after_starting_it_loses_no_count():
    sampler = resumed(3)
    batches = iter(sampler)
    next(batches)
    sampler.set_epoch(2)
    next(batches)
    assert sampler.state_dict() == state_after(5)


def test_an_iterator_from_before_an_epoch_was_named_moves_nothing():
    sampler = resumed(10)
    sampler.set_epoch(1)
    abandoned = iter(sampler)
    next(abandoned)
    sampler.set_epoch(2)
    next(iter(sampler))
    next(abandoned)
    assert sampler.state_dict() == state_after(1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lengths": SECONDS[:-1]}, "rows was 40 and is 39"),
        ({"lengths": SECONDS[::-1]}, "the lengths differ"),
        ({"batch_size": 5}, "batch_size was 4 and is 5"),
        ({"max_batch_length": 99}, "max_batch_length was None and is 99"),
        ({"bucket": False}, "bucket was True and is False"),
        ({"weights": SECONDS}, "the weights differ"),
    ],
)
def test_other_data_or_settings_are_refused(changes, message):
    sampler = ten_steps(seed=1, **changes)
    before = sampler.state_dict()
    with pytest.raises(SettingError, match=message):
        sampler.load_state_dict(state_after(3))
    assert sampler.state_dict() == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"version": 2}, "version 2.*upgrade"),
        ({"seed": "7"}, "damaged: seed"),
        ({"epoch": -1}, "damaged: epoch"),
        ({"progress": 3}, "damaged"),
        ({"progress": [[0, 3]]}, "damaged: a world size"),
        ({"progress": [[1, 11]]}, "the epoch has 10 steps"),
        ({"fingerprint": {}}, "lacks 'rows'"),
    ],
)
def test_a_damaged_state_is_refused(damage, message):
    sampler = ten_steps()
    with pytest.raises(SettingError, match=message):
        sampler.load_state_dict(state_after(3) | damage)
        list(sampler)


def test_another_objects_state_is_refused():
    with pytest.raises(SettingError, match="not a state from fastio"):
        ten_steps().load_state_dict({"epoch": 1})


@pytest.mark.parametrize("case", VERSION_1["cases"], ids=lambda case: case["name"])
def test_version_1_states_resume_as_they_always_have(case):
    """Users hold such states. If this fails, fix the planner; never regenerate the file."""
    lengths = VERSION_1["lengths"] * case["copies"]
    if case["columns"] == 1:
        lengths = [first for first, _ in lengths]
    weights = [row % 4 for row in range(len(lengths))] if case["weighted"] else None
    samplers = on_ranks(lengths, len(case["batches"]), weights=weights, **case["options"])
    for sampler, expected in zip(samplers, case["batches"], strict=True):
        sampler.load_state_dict(case["state"])
        assert sampler.state_dict() == case["state"]
        assert list(sampler) == expected


def test_a_version_1_state_with_provisional_lengths_resumes_as_it_always_has():
    state = json.loads(Path(__file__).with_name("state_v1_provisional.json").read_text())
    guessed = [5, 1, 4.5, 8, 2, 7, 3, 6]
    repaired = BucketSampler([5, 1, 9, 8, 2, 7, 3, 6], max_batch_length=16)
    repaired.load_state_dict(state)
    assert repaired.state_dict() == state
    assert list(repaired) == BucketSampler(guessed, max_batch_length=16, seed=3).plan(0)[1:]


@pytest.mark.parametrize("pairs", [[[-1, 2]], [[0, -2]], [[0, "2"]], [[0]], 3, [[0, 2]]])
def test_damaged_provisional_lengths_are_refused(pairs):
    with pytest.raises(SettingError, match=r"damaged|the lengths differ"):
        ten_steps().load_state_dict(state_after(3) | {"provisional": pairs})


def test_a_version_1_state_from_an_epochs_last_step_resumes_as_it_always_has():
    state = json.loads(Path(__file__).with_name("state_v1_ending.json").read_text())
    sampler = BucketSampler([5, 1, 9, 8], batch_size=2)
    sampler.load_state_dict(state)
    assert [list(sampler), list(sampler)] == [[], sampler.plan(1)[:]]
    assert sampler.seed == 3
