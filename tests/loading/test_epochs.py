"""What a program may do between epochs: make a new Loader, look at a batch, change things."""

import json
import shutil
import threading
from functools import partial
from itertools import islice
from types import SimpleNamespace

import pytest
import soundfile
import torch
from torch.utils.data import ConcatDataset, RandomSampler, Subset, WeightedRandomSampler

import fastio
from fastio.errors import AudioError, SettingError
from tests.loading.helpers import dataset_of, eventually, rows_of, write_clips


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
        assert [batch.repeats for batch in loader._index_sampler] == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize("names_epoch", [False, True])
@pytest.mark.parametrize("steps", [0, 2, 5, 6])
def test_a_look_after_loading_a_state_keeps_the_offset(records, steps, names_epoch):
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


def test_more_looks_after_loading_a_state_lose_no_row_and_make_progress(records):
    interrupted = shuffled(dataset_of(records), seed=1)
    batches = iter(interrupted)
    list(islice(batches, 2))
    state, rest = interrupted.state_dict(), rows_of(batches)
    for looks in (2, 3):
        interrupted.load_state_dict(state)
        seen = rows_of(next(iter(interrupted)) for _ in range(looks))
        assert seen == [rest[0], *rest][:looks]
        assert flat(rows_of(interrupted)) == flat(rest)


@pytest.mark.parametrize("steps", range(1, 4))
def test_a_state_saved_soon_after_a_look_on_one_rank_loses_no_row(steps):
    def make():
        return fastio.BucketSampler(range(40), batch_size=4, rank=0, world_size=2)

    sampler, resumed = make(), make()
    next(iter(sampler))
    done = list(islice(sampler, steps))
    resumed.load_state_dict(sampler.state_dict())
    rows = flat([*done, *resumed])
    assert sorted(set(rows)) == flat(make())
    assert len(rows) == 20 + 4 * (steps == 1)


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


def test_a_flag_that_is_set_only_for_validation_does_not_reach_the_next_epoch():
    dataset, is_validating, built = Configured(), threading.Event(), []

    def wait_for_validation(items):
        built.append(items)
        assert len(built) != 4 or is_validating.wait(30)
        return [item["tag"] for item in items]

    options = {"lengths": [1] * 12, "num_workers": 1, "threads": True}
    loader = fastio.Loader(dataset, 4, collate_fn=wait_for_validation, **options)
    list(loader)
    dataset.tag = 1
    is_validating.set()
    assert eventually(lambda: {"tag": 1} in built[-1])
    dataset.tag = 0
    assert list(loader) == [[0] * 4] * 3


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
