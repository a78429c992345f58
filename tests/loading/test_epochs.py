"""What a program may do between epochs: make a new Loader, peek at a batch, change things."""

import json
import shutil
import time
from functools import partial
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import ConcatDataset, DataLoader, RandomSampler, Subset, WeightedRandomSampler

import fastio
from fastio import augment
from fastio.errors import AudioError, SettingError
from tests.loading.helpers import dataset_of, rows_of, write_clips


def shuffled(dataset, **options):
    return fastio.Loader(dataset, **{"batch_size": 8, "shuffle": True, **options})


def flat(batches):
    return sorted(row for rows in batches for row in rows)


@pytest.mark.parametrize("kind", ["shuffled", "generator", "in order", "sampler", "processes"])
def test_a_new_loader_in_each_epoch_gives_new_batches_and_the_run_repeats(records, kind):
    dataset = dataset_of(records, segment_samples=512)

    def run():
        generator = torch.Generator().manual_seed(1)
        torch.manual_seed(1 if kind != "generator" else torch.seed())
        options = {
            "shuffled": {"shuffle": True},
            "generator": {"shuffle": True, "generator": generator},
            "in order": {},
            "sampler": {"sampler": RandomSampler(dataset)},
            "processes": {"sampler": range(41), "threads": False, "num_workers": 0},
        }[kind]
        crops = []
        for _ in range(4):
            [batch] = fastio.Loader(dataset, 41, **options)
            crops.append(batch["audio"][batch["index"].argsort()].numpy().tobytes())
        return crops

    first = run()
    assert len(set(first)) == 4
    assert run() == first


def test_new_loaders_that_drop_the_last_batch_leave_no_row_out_for_good(records):
    torch.manual_seed(0)
    epochs = [rows_of(shuffled(dataset_of(records), drop_last=True)) for _ in range(4)]
    assert len({row for epoch in epochs for row in flat(epoch)}) == 41


def test_copies_of_a_row_are_numbered_alike_at_any_world_size():
    def copies(world_size):
        options = {"batch_size": 3, "weights": [9, 1, 0, 4] * 5, "world_size": world_size}
        samplers = [fastio.BucketSampler(range(20), rank=r, **options) for r in range(world_size)]
        batches = [batch for sampler in samplers for batch in sampler]
        return sorted(pair for batch in batches for pair in zip(batch, batch.repeats, strict=True))

    pairs = copies(1)
    assert pairs == copies(3) == sorted(set(pairs))
    assert max(repeat for _, repeat in pairs) >= 1
    assert all(not repeat or (row, repeat - 1) in pairs for row, repeat in pairs)


def test_copies_from_a_callers_sampler_are_numbered_in_each_epoch(records):
    sampler = WeightedRandomSampler([1] + [0] * 40, 5)
    loader = fastio.Loader(dataset_of(records), 2, sampler=sampler)
    for _ in range(2):
        assert [batch.repeats for batch in loader._stamped] == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize("names_epoch", [False, True])
@pytest.mark.parametrize("steps", [0, 2, 5, 6])
def test_a_peek_after_loading_a_state_keeps_the_offset(records, steps, names_epoch):
    dataset = dataset_of(records)
    reference = shuffled(dataset, seed=1)
    epochs = [rows_of(reference) for _ in range(3)]
    interrupted = shuffled(dataset, seed=1)
    list(islice(interrupted, steps))
    epoch, step = divmod(steps, 6)

    resumed = shuffled(dataset)
    resumed.load_state_dict(interrupted.state_dict())
    assert rows_of([next(iter(resumed))]) == [epochs[epoch][step]]
    if names_epoch:
        resumed.set_epoch(epoch)
    assert rows_of(resumed) == epochs[epoch][step:]
    assert rows_of(resumed) == epochs[epoch + 1]


def position(loader):
    state = loader.state_dict()
    return state["epoch"], sum(steps for _, steps in state["progress"])


def numbers(**options):
    """Twenty steps of two rows."""
    options = {"lengths": range(40), "batch_size": 2, "shuffle": True, "seed": 0, **options}
    return fastio.Loader(range(40), collate_fn=list, **options)


PEEKS = {
    "dropped": lambda loader: next(iter(loader)),
    "kept": lambda loader: (kept := iter(loader), next(kept)),
    "three batches": lambda loader: list(islice(loader, 3)),
}


@pytest.mark.parametrize("peek", PEEKS)
@pytest.mark.parametrize("at", [1, 2, 5])
@pytest.mark.parametrize("options", [{}, {"rank": 0, "world_size": 2}], ids=str)
def test_a_peek_inside_the_loop_changes_no_state(peek, at, options):
    loader, plain = numbers(**options), numbers(**options)
    expected, found = list(plain), []
    for step, rows in enumerate(loader, 1):
        found.append(rows)
        if step == at:
            held = PEEKS[peek](loader)
        assert step == len(loader) or position(loader) == (0, step)
    del held
    assert found == expected
    assert list(loader) == list(plain)


@pytest.mark.parametrize("peeks", [1, 3])
def test_peeks_between_epochs_and_after_loading_change_nothing(peeks):
    loader, plain = numbers(), numbers()
    list(islice(plain, 2))
    for state in (loader.state_dict(), plain.state_dict()):
        for each in (loader, plain):
            each.load_state_dict(state)
        for _ in range(2):
            for _ in range(peeks):
                next(iter(loader))
            assert loader.state_dict() == plain.state_dict()
            assert list(loader) == list(plain)


def test_a_peek_that_is_kept_does_not_use_up_a_loaded_state():
    loader, expected = numbers(), list(numbers())
    list(islice(loader, 5))
    loader.load_state_dict(loader.state_dict())
    next(kept := iter(loader))
    assert list(loader) == expected[5:]
    assert position(loader) == (1, 0) and len(kept) == 20


def test_a_loop_of_nothing_but_peeks_moves_on():
    loader = numbers()
    assert len({tuple(next(iter(loader))) for _ in range(30)}) > 10
    assert len({tuple(next(iter(loader))) for _ in loader}) > 10


def test_a_whole_pass_inside_the_loop_leaves_the_state_with_the_loop():
    loader = numbers()
    for step, _ in enumerate(loader, 1):
        if step == 4:
            assert flat(loader) == list(range(40))
            assert position(loader) == (0, 4)
    (resumed := numbers()).load_state_dict(loader.state_dict())
    assert list(resumed) == list(loader)


def test_a_named_epoch_that_stops_after_one_step_saves_that_step():
    (loader := numbers()).set_epoch(3)
    next(iter(loader))
    assert position(loader) == (3, 1)


@pytest.mark.parametrize(
    ("saved", "names"), [("in loop", False), ("in loop", True), ("left", True)]
)
@pytest.mark.parametrize("world_size", [1, 2])
def test_nothing_is_left_of_an_epoch_that_was_saved_at_its_last_step(saved, names, world_size):
    loader = numbers()
    for step, _ in enumerate(loader, 1):
        state = loader.state_dict()
        if step == 20:
            break
    state = json.loads(json.dumps(state if saved == "in loop" else loader.state_dict()))
    resumed, plain = (numbers(rank=0, world_size=world_size) for _ in "12")
    resumed.load_state_dict(state)
    assert resumed.state_dict() == state and state["ending"] == saved
    epochs = []
    for epoch in range(2):
        if names:
            resumed.set_epoch(epoch)
        epochs.append(list(resumed))
    plain.set_epoch(1)
    assert epochs == [[], list(plain)]


def test_a_trainer_that_counted_the_saved_epoch_names_the_next():
    loader = numbers()
    states = [loader.state_dict() for _ in loader]
    (resumed := numbers()).load_state_dict(states[-1])
    resumed.set_epoch(1)
    assert list(resumed) == list(loader)


def test_a_samplers_state_under_a_stock_loaders_workers_needs_the_count():
    sampler, resumed = (fastio.BucketSampler(range(40), batch_size=2) for _ in "12")
    batches = iter(DataLoader(range(40), batch_sampler=sampler, num_workers=1, collate_fn=list))
    done = list(islice(batches, 3))
    with pytest.raises(SettingError, match="batches_delivered"):
        sampler.state_dict()
    resumed.load_state_dict(sampler.state_dict(batches_delivered=3))
    batches = iter(DataLoader(range(40), batch_sampler=resumed, collate_fn=list))
    done += islice(batches, 3)
    sampler.load_state_dict(resumed.state_dict())
    assert flat([*done, *sampler]) == list(range(40))


@pytest.mark.parametrize("options", [{}, {"shuffle": False, "sampler": range(8)}])
@pytest.mark.parametrize("change", ["assigned", "in place", "loader's", "inner", "member"])
def test_other_rows_under_a_loader_are_refused(records, change, options):
    inner = Subset(dataset_of(records), list(range(20)))
    joined = ConcatDataset([inner])
    subset = Subset(joined, list(range(10)))
    loader = shuffled(subset, **options)
    list(loader)
    subset.indices = list(range(10))  # The same rows.
    list(loader)
    if change == "assigned":
        subset.indices = range(10, 20)
    elif change == "in place":
        subset.indices[0] = 15
    elif change == "loader's":
        loader.dataset.indices = range(10, 20)
    elif change == "inner":
        inner.indices.reverse()
    else:
        joined.datasets[0] = dataset_of(records[:20])
    with pytest.raises(SettingError, match="make a new Loader"):
        list(loader)


def test_a_dataset_that_outgrows_its_lengths_is_refused():
    texts = [[1], [2, 3]]
    loader = fastio.Loader(texts, lengths=len)
    texts.append([4])
    with pytest.raises(SettingError, match="make a new Loader"):
        list(loader)


class Tagged(fastio.SpeechDataset):
    tag = 0

    def __getitem__(self, row):
        return {"tag": self.tag}


class Configured:
    tag = 0

    def __init__(self):
        self.config = SimpleNamespace(tags={"now": 0})

    def __len__(self):
        return 12

    def __getitem__(self, row):
        return {"tag": self.tag + self.config.tags["now"]}


@pytest.mark.parametrize("threads", [True, False])
@pytest.mark.parametrize("kind", ["subclass", "attribute", "nested", "closure", "partial"])
def test_a_change_between_epochs_holds_from_the_next_batch(records, kind, threads):
    dataset, options, tag = Configured(), {"lengths": [1] * 12}, torch.zeros((), dtype=torch.int64)
    if kind == "subclass":
        dataset, options = Tagged(fastio.Corpus.from_records(records[:12])), {}
    elif kind == "closure":
        options["transform"] = lambda batch: {"tag": batch["tag"] + epoch}
    elif kind == "partial":
        options["collate_fn"] = partial(lambda items, tag: {"tag": tag[None].clone()}, tag=tag)
    loader = fastio.Loader(dataset, 4, num_workers=1, threads=threads, **options)
    for epoch in range(3):
        if kind == "nested":
            dataset.config.tags["now"] = epoch
        elif kind == "partial":
            tag.fill_(epoch)
        elif kind != "closure":
            dataset.tag = epoch
        assert {value for batch in loader for value in batch["tag"].tolist()} == {epoch}


settings = SimpleNamespace(scale=1)


@pytest.mark.parametrize("threads", [True, False])
@pytest.mark.parametrize("hook", ["transform", "collate_fn", "augment"])
@pytest.mark.parametrize("kind", ["module", "array", "file", "teacher"])
def test_a_function_reads_its_values_only_once_their_epoch_has_begun(
    records, tmp_path, monkeypatch, threads, hook, kind
):
    array, path, teacher = np.zeros(500), tmp_path / "scale", torch.nn.Linear(1, 1)
    write, read = {
        "module": (partial(monkeypatch.setattr, settings, "scale"), lambda: settings.scale),
        "array": (partial(array.__setitem__, -1), lambda: array[-1]),
        "file": (lambda value: path.write_text(str(value)), lambda: int(path.read_text())),
        "teacher": (teacher.bias.data.fill_, teacher.bias.item),
    }[kind]
    functions = {
        "transform": lambda batch: {"audio": batch["audio"] * 0 + read()},
        "collate_fn": lambda items: {"audio": torch.full((1, 1), read())},
    }
    transforms = [augment.OnWaveform(lambda samples, _: samples * 0 + read())] * (hook == "augment")
    options = {hook: functions[hook]} if hook in functions else {}
    dataset = dataset_of(records[:8], augment=transforms)
    loader = fastio.Loader(dataset, 2, num_workers=1, prefetch_factor=4, threads=threads, **options)
    for epoch in range(3):
        write(epoch)
        assert {batch["audio"][0, 0].item() for batch in loader} == {epoch}
        time.sleep(0.02 * threads)  # Long enough to build ahead.


def test_files_of_labels_are_read_once_their_epoch_has_begun(records, tmp_path):
    path = str(tmp_path / "labels.npy")
    np.save(path, [0])
    dataset = dataset_of([{**record, "labels": path} for record in records[:4]], extra="labels")
    loader = fastio.Loader(dataset, 2, num_workers=2)
    for epoch in range(3):
        np.save(path, [epoch])
        assert {batch["labels"][0, 0].item() for batch in loader} == {epoch}
        time.sleep(0.02)


@pytest.mark.parametrize("saved", ["on the error", "earlier"])
@pytest.mark.parametrize("options", [{}, {"batch_size": None, "max_batch_seconds": 4}])
def test_a_run_resumes_once_its_bad_file_is_repaired(tmp_path, options, saved):
    records = write_clips(tmp_path, 30, rate=8000)
    broken = min(range(30), key=lambda row: soundfile.info(records[row]["path"]).frames)
    shutil.move(records[broken]["path"], tmp_path / "spare")

    def make():
        return shuffled(dataset_of(records, sample_rate=8000), **{"batch_size": 4, **options})

    torch.manual_seed(0)
    loader = make()
    plans = map(loader.batch_sampler.plan, range(99))
    loader.set_epoch(next(p.epoch for p in plans if broken not in flat(p[:2])))
    expected, done, states = loader.batch_sampler.upcoming_plan()[:], [], []
    with pytest.raises(AudioError):
        for batch in loader:
            done.append(batch["index"].tolist())
            states.append(loader.state_dict())
    state, steps = (states[0], 1) if saved == "earlier" else (loader.state_dict(), len(done))
    shutil.move(tmp_path / "spare", records[broken]["path"])

    resumed, again = make(), make()
    resumed.load_state_dict(json.loads(json.dumps(state)))
    batches = iter(resumed)
    first = next(batches)
    again.load_state_dict(resumed.state_dict())
    assert rows_of([first, *batches]) == expected[steps:]
    assert steps + 1 == len(expected) or rows_of(again) == expected[steps + 1 :]
    assert "provisional" not in resumed.state_dict()
    assert flat(rows_of(resumed)) == list(range(30))


def test_a_run_resumes_once_a_file_that_failed_to_decode_is_replaced_by_another_length(tmp_path):
    records = write_clips(tmp_path, 20, rate=8000, suffix="flac", seconds=(1, 2))
    with open(records[7]["path"], "r+b") as file:
        file.truncate(3000)
    loader, done = shuffled(dataset_of(records), batch_size=2, seed=2), []
    with pytest.raises(AudioError):
        for batch in loader:
            done.append(batch["index"].tolist())
    assert done
    soundfile.write(records[7]["path"], [0.1] * 900, 8000)
    resumed = shuffled(dataset_of(records), batch_size=2)
    resumed.load_state_dict(loader.state_dict())
    assert flat([*done, *rows_of(resumed)]) == list(range(20))

    soundfile.write(records[done[0][0]]["path"], [0.1] * 900, 8000)
    with pytest.raises(SettingError, match="the lengths differ"):
        shuffled(dataset_of(records), batch_size=2).load_state_dict(loader.state_dict())
