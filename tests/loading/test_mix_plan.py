"""The plans of a Mix. No audio is read."""

import json
import logging
import pickle
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import soundfile
from torch.utils.data import ConcatDataset, Subset

import fastio
from fastio import Loader, Mix
from fastio.corpus.store import columns, opening
from fastio.errors import FastioWarning, SettingError
from fastio.loader.mix import remembering

SAVED = Path(__file__).with_name("mix_state_v1.json")


def unread(name, count, shortest, longest, **columns):
    steps = np.arange(count) * 37 % 101 / 100
    records = [
        {"path": __file__, "id": f"{name}{row}", "duration": round(seconds, 3)}
        | {column: values[row % len(values)] for column, values in columns.items()}
        for row, seconds in enumerate((shortest + steps * (longest - shortest)).tolist())
    ]
    return fastio.SpeechDataset(fastio.Corpus.from_records(records), sample_rate=16000)


@pytest.fixture(scope="module")
def parts():
    return {
        "long": unread("l", 900, 15, 30),
        "medium": unread("m", 400, 3, 12),
        "short": unread("s", 2500, 0.5, 2),
        "tiny": unread("t", 7, 1, 20),
    }


def only(parts, *names):
    return {name: parts[name] for name in names}


def rows_of(loader, steps=None):
    """Each step's (part, row) pairs. The rows are counted within their datasets."""
    dataset, batches = loader.dataset, iter(loader.batch_sampler)
    firsts = np.array([0, *dataset.cumulative_sizes])
    taken = []
    for batch in islice(batches, steps):
        own = batch - firsts[np.searchsorted(firsts, batch, "right") - 1]
        taken.append(list(zip(dataset.part_names(batch), own.tolist(), strict=True)))
    loader.saved = json.loads(json.dumps(loader.state_dict()))
    batches.close()
    return taken


def seconds_by_part(parts, steps):
    durations, seconds = {n: part.corpus.durations for n, part in parts.items()}, Counter()
    for name, row in (pair for step in steps for pair in step):
        seconds[name] += durations[name][row]
    return seconds


@pytest.mark.parametrize("size", [{"max_batch_seconds": 60}, {"batch_size": 8}])
def test_each_rank_gets_the_shares_of_seconds(parts, size):
    shares = {"long": 0.5, "medium": 0.3, "short": 0.2}
    mix = Mix(only(parts, *shares), shares)
    for rank in range(2):
        steps = rows_of(Loader(mix, steps=10_000, seed=1, rank=rank, world_size=2, **size))
        seconds = seconds_by_part(parts, steps)
        assert len(steps) == 10_000
        assert {n: seconds[n] / seconds.total() for n in shares} == pytest.approx(shares, rel=0.01)


def test_batches_are_full_and_within_the_budget(parts):
    mix = Mix(only(parts, "long", "medium", "short"))
    place = {"steps": 300, "seed": 0, "rank": 1, "world_size": 2}
    assert set(map(len, rows_of(Loader(mix, 8, **place)))) == {8}
    steps = rows_of(Loader(mix, max_batch_seconds=100, **place))
    padded = [len(s) * max(parts[n].corpus.durations[row] for n, row in s) for s in steps]
    assert max(padded) <= 100 and np.mean(padded) > 80
    assert seconds_by_part(parts, steps).total() / sum(padded) > 0.9


def test_parts_that_take_turns_reach_every_rank():
    mix = Mix({name: unread(name, 1, 1, 1) for name in "ab"})
    steps = rows_of(Loader(mix, 1, steps=400, seed=0, rank=0, world_size=2))
    assert 160 < sum(step == [("a", 0)] for step in steps) < 240


@pytest.mark.parametrize("seed", range(12))
def test_no_row_repeats_or_is_lost_through_any_changes(parts, seed):
    random = np.random.default_rng(seed)
    size = [{"max_batch_seconds": 90}, {"batch_size": 6}, {"max_batch_seconds": 200}][seed % 3]
    size["bucket"] = seed != 5
    unused, names, state = ["short", "medium", "tiny"][: 3 - seed % 2], ["long"], None
    counts = {name: np.zeros(len(part), int) for name, part in parts.items()}
    for _ in range(7):
        if unused and random.random() < 0.6:
            names.insert(int(random.integers(len(names) + 1)), unused.pop(0))
        shares = {name: float(random.choice([0, 0.02, 1, 3])) for name in names}
        shares["long"] += 1
        mix, world_size = Mix(only(parts, *names), shares), int(random.integers(1, 5))
        stop, steps = int(random.integers(1, 90)), int(random.integers(1000, 2000))
        ranks = [
            Loader(mix, steps=steps, seed=seed, rank=rank, world_size=world_size, **size)
            for rank in [*range(world_size), 0, 0]
        ]
        for loader in ranks if state else ():
            loader.load_state_dict(state)
        *ranks, unbroken, resumed = ranks
        for step in zip(*(rows_of(loader, stop) for loader in ranks), strict=True):
            assert all(step)
            for name, row in (pair for batch in step for pair in batch):
                counts[name][row] += 1
            assert all(np.ptp(each) <= 1 for each in counts.values())
        state = ranks[0].saved
        assert all(loader.saved == state for loader in ranks)
        resumed.load_state_dict(state)
        for name, totals in resumed.stats()["parts"].items():
            hours = counts[name] @ parts[name].corpus.durations / 3600
            assert totals == pytest.approx({"passes": counts[name].mean(), "hours": hours})
        expected = rows_of(unbroken, stop + 60)[stop:]
        assert rows_of(resumed, 60) == expected and resumed.saved == unbroken.saved


def test_new_shares_hold_from_the_next_window(parts):
    two, options = only(parts, "long", "short"), {"steps": 4000, "max_batch_seconds": 60}
    rows_of(first := Loader(Mix(two, {"long": 9, "short": 1}), **options), 30)
    later = Loader(Mix(two, {"long": 1, "short": 3}), **options)
    later.load_state_dict(first.saved)
    seconds = seconds_by_part(parts, rows_of(later)[300:])
    assert seconds["short"] / seconds.total() == pytest.approx(0.75, abs=0.01)


def test_epochs_are_stretches_of_one_run(parts):
    mix, options = Mix(only(parts, "long", "medium")), {"max_batch_seconds": 90, "seed": 0}
    whole = rows_of(Loader(mix, steps=130, **options))
    loader = Loader(mix, steps=50, **options)
    assert len(loader) == 50
    next(iter(loader.batch_sampler))  # A peek changes nothing.
    assert rows_of(loader) + rows_of(loader, 30) + rows_of(loader) == whole
    named = Loader(mix, steps=50, **options)
    named.set_epoch(1)
    assert rows_of(named) == whole[50:100]
    copied = pickle.loads(pickle.dumps(named))
    assert rows_of(copied, 30) == whole[100:]


def test_a_state_loads_with_other_steps(parts):
    mix, options = Mix(only(parts, "long", "medium")), {"max_batch_seconds": 90, "seed": 0}
    whole = rows_of(Loader(mix, steps=100, **options))

    def passes_after(stop, steps):
        rows_of(first := Loader(mix, steps=40, **options), stop)
        (loader := Loader(mix, steps=steps, **options)).load_state_dict(first.saved)
        return [rows_of(loader), rows_of(loader)[:10]]

    assert passes_after(30, 60) == [whole[30:60], whole[60:70]]
    assert passes_after(40, 60) == [whole[40:60], whole[60:70]]
    assert passes_after(40, 40) == [[], whole[40:50]]
    assert passes_after(30, 20) == [[], whole[30:40]]
    assert passes_after(None, 20) == [whole[40:60], whole[60:70]]


def test_shares_multiply_through_nested_mixes(parts):
    languages = unread("x", 90, 2, 2, language=["en"] * 8 + ["cy"])
    inner = Mix(languages, 1 / 3, by="language")
    mix = Mix({"web": Mix({"new": inner}), "books": parts["long"]}, {"web": 3, "books": 1})
    assert mix.shares == pytest.approx({"web/new/en": 0.5, "web/new/cy": 0.25, "books": 0.25}, 1e-4)
    assert mix.hours["web/new/cy"] == pytest.approx(20 / 3600)
    found = defaultdict(set)
    for name, row in (pair for step in rows_of(Loader(mix, 4, steps=100)) for pair in step):
        found[name].add(row)
    assert found["web/new/cy"] == set(range(8, 90, 9)) and len(found["web/new/en"]) == 80
    natural = Mix({"a": unread("a", 10, 1, 1), "b": unread("b", 10, 3, 3)})
    assert natural.shares == pytest.approx({"a": 0.25, "b": 0.75})


def test_a_part_whose_rows_changed_is_refused_by_name(parts):
    long, medium = parts["long"], parts["medium"]
    rows_of(first := Loader(Mix({"long": long, "b": Subset(medium, range(99))}), 8, steps=99), 9)
    others = [
        Subset(medium, range(98)),
        Subset(medium, range(1, 100)),
        Subset(unread("n", 400, 3, 12), range(99)),
        Subset(unread("m", 400, 3, 13), range(99)),
    ]
    for other in others:
        loader = Loader(Mix({"long": long, "b": other}), 8, steps=99, seed=0)
        before = loader.state_dict()
        with pytest.raises(SettingError, match="the part 'b'"):
            loader.load_state_dict(first.saved)
        assert loader.state_dict() == before


def test_a_dataset_may_gain_a_group():
    def loader_of(*datasets):
        corpus = sum((each.corpus for each in datasets[1:]), datasets[0].corpus)
        mix = Mix(fastio.SpeechDataset(corpus, sample_rate=16000), by="language")
        return mix, Loader(mix, 4, steps=99)

    old, new = unread("a", 200, 1, 5, language=["en", "fr"]), unread("b", 50, 1, 5, language=["de"])
    rows_of(first := loader_of(old)[1], 10)
    mix, loader = loader_of(new, old)
    loader.load_state_dict(first.saved)
    assert mix.language_map == {"en": 0, "fr": 1, "de": 2}
    assert loader.stats()["parts"]["en"] == first.stats()["parts"]["en"]


def test_a_part_can_leave_and_come_back(parts):
    both = only(parts, "long", "medium")
    given = rows_of(first := Loader(Mix(both), 8, steps=999), 20)
    alone = Loader(Mix(only(parts, "long")), 8, steps=999)
    with pytest.raises(SettingError, match="'medium', which this Mix lacks"):
        alone.load_state_dict(first.saved)
    (idle := Loader(Mix(both, {"long": 1, "medium": 0}), 8, steps=999)).load_state_dict(first.saved)
    given += rows_of(idle, 260)
    alone.load_state_dict(idle.saved)
    rows_of(alone, 5)
    (back := Loader(Mix(both), 8, steps=999)).load_state_dict(alone.saved)
    rows = [row for step in given + rows_of(back) for name, row in step if name == "medium"]
    assert sorted(rows[:400]) == sorted(rows[400:800]) == list(range(400))


def test_other_settings_need_the_window_to_be_dropped(parts):
    mix = Mix(only(parts, "long", "medium"))
    rows_of(first := Loader(mix, 8, steps=99), 9)
    with pytest.raises(SettingError, match=r"batch_size was 8.*\[\"window\"\] = None"):
        (loader := Loader(mix, 4, steps=99)).load_state_dict(first.saved)
    first.saved["mix"]["window"] = None
    loader.load_state_dict(first.saved)
    assert list(map(len, rows_of(loader))) == [4] * 90


@pytest.mark.parametrize("count", [3, 300])
def test_an_added_part_renumbers_no_speaker(count):
    def speaking(name):
        return unread(name, 300, 1, 5, speaker=[f"{name}{n}" for n in range(count)] + ["all"])

    a, b, c = map(speaking, "abc")
    rows_of(first := Loader(old := Mix({"c": c, "b": b}), 4, steps=99), 5)
    assert len(json.dumps(first.saved)) < 1500
    loader = Loader(new := Mix({"a": a, "b": b, "c": c}), 4, steps=99)
    loader.load_state_dict(first.saved)
    numbers = new.speaker_map
    assert old.speaker_map.items() < numbers.items() and len(set(numbers.values())) == len(numbers)
    rows_of(loader, 5)
    Loader(again := Mix({"b": b, "a": a, "c": c}), 4, steps=99).load_state_dict(loader.saved)
    assert again.speaker_map == numbers

    first.saved["mix"]["window"] = None
    without = Loader(rest := Mix({"b": b}), 4, steps=99)
    if count == 3:
        without.load_state_dict(first.saved)
        assert rest.speaker_map == old.speaker_map
    else:
        with pytest.raises(SettingError, match="speakers of the part 'b'"):
            without.load_state_dict(first.saved)


def test_indexed_speakers_are_numbered_as_listed_ones_are(tmp_path, monkeypatch):
    for name in "ab":
        speakers = [f"{name}é{n}" for n in range(20)] + ["all", "lla"]
        rows = [{"path": "a.wav", "text": "a", "duration": 1, "speaker": s} for s in speakers]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    soundfile.write(tmp_path / "a.wav", np.zeros(8000), 8000)

    def mix(names="ab"):
        return Mix({name: fastio.SpeechDataset(tmp_path / f"{name}.jsonl") for name in names})

    expected = mix().speaker_map
    assert sorted(expected.values()) == list(range(42))
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(opening, "MIN_ROWS", 1)
    monkeypatch.setattr(opening, "_SMALL_BYTES", 0)
    monkeypatch.setattr(columns, "MAX_COPIED_ROWS", 4)
    monkeypatch.setattr(remembering, "MIN_ROWS", 0)
    assert mix().speaker_map == expected and mix("ba").speaker_map["bé0"] < 22 <= expected["bé0"]
    monkeypatch.delattr("fastio.loader.mix.numbering._hashes_and_numbers")  # A second start.
    loader = Loader(indexed := mix(), 44, steps=1)
    numbering = loader.dataset.datasets[1].corpus.table.speakers.numbering
    assert isinstance(numbering, columns.MappedNumbering) and indexed.speaker_map == expected
    assert {n for batch in loader for n in batch["speaker"].tolist()} == set(range(42))
    assert json.loads(json.dumps(loader.state_dict()))["mix"]["numbers"]["speaker"] == expected


def saved_mix():
    languages = Mix(unread("x", 200, 1, 9, language=["en", "en", "cy"]), 0.5, by="language")
    mix = Mix({"web": languages, "books": unread("b", 150, 5, 20)}, {"web": 2, "books": 1})
    return Loader(mix, steps=60, max_batch_seconds=50, seed=7, rank=1, world_size=2)


def test_a_state_of_version_1_goes_on_as_it_did():
    saved = json.loads(SAVED.read_text())
    (loader := saved_mix()).load_state_dict(saved["state"])
    assert list(loader.batch_sampler) == saved["batches"]


def test_other_states_are_refused(parts):
    loader, state = saved_mix(), json.loads(SAVED.read_text())["state"]
    plain = Loader(parts["long"], 4)
    with pytest.raises(SettingError, match="is of a Mix"):
        plain.load_state_dict(state)
    with pytest.raises(SettingError, match="the saved state is not"):
        loader.load_state_dict(plain.state_dict())
    mix, window = state["mix"], state["mix"]["window"]
    with pytest.raises(SettingError, match="upgrade fastio"):
        loader.load_state_dict(state | {"mix": mix | {"version": 2}})
    damages = [{"parts": {}}, {"parts": {"books": {}}}, {"steps": "x"}, {"numbers": {"speaker": 1}}]
    damages += [{"window": window | each} for each in ({"batches_done": 999}, {"parts": 3})]
    for damage in damages:
        with pytest.raises(SettingError, match="damaged"):
            loader.load_state_dict(state | {"mix": mix | damage})
    loader.load_state_dict(state | {"epoch": 3})
    loader.set_epoch(0)
    with pytest.raises(SettingError, match="cannot go back"):
        rows_of(loader)


def test_wrong_arguments_are_refused(parts):
    long, two = parts["long"], only(parts, "long", "medium")
    refusals = {
        "or else one dataset": lambda: Mix(long),
        "no share to the part 'medium'": lambda: Mix(two, {"long": 1}),
        "'other', which has no row": lambda: Mix(two, {"long": 1, "medium": 1, "other": 1}),
        "'none', which has no row": lambda: Mix({"none": Subset(long, [])}, {"none": 1}),
        "a share above 0": lambda: Mix(two, {"long": 0, "medium": 0}),
        "needs a part": lambda: Mix({}),
        "must be 0 to 1": lambda: Mix(two, 2),
        "not negative": lambda: Mix(two, {"long": -1, "medium": 2}),
        "'a' must be a SpeechDataset": lambda: Mix({"a": [1, 2]}),
        "the name 'a/b'": lambda: Mix({"a/b": long, "a": Mix({"b": long})}),
        "pass steps=": lambda: Loader(Mix(two), 4),
        "at least 1": lambda: Loader(Mix(two), 4, steps=0),
        "steps is for a Mix": lambda: Loader(ConcatDataset([long]), 4, steps=5),
        "always shuffled": lambda: Loader(Mix(two), 4, shuffle=False, steps=5),
        "balance cannot": lambda: Loader(Mix(two), 4, steps=5, balance="source"),
        "no sampler": lambda: Loader(Mix(two), 4, sampler=[0, 1]),
    }
    for message, make in refusals.items():
        with pytest.raises(SettingError, match=message):
            make()
    with pytest.warns(FastioWarning, match="'long' has rows of up to 30 s"):
        Loader(Mix(two), steps=5, max_batch_seconds=20)


def test_a_part_too_small_to_sort_is_named(parts, caplog):
    with caplog.at_level(logging.WARNING, "fastio"):
        rows_of(Loader(Mix(only(parts, "long", "tiny"), 0), 8, steps=3))
    assert "'tiny' of the Mix gives all its rows" in caplog.text
