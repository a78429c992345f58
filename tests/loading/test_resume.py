import json
from pathlib import Path

import pytest
from torch.utils.data import ConcatDataset, Subset

import fastio
from fastio.errors import FastioWarning, SettingError
from fastio.loader import windowed
from tests.loading.helpers import dataset_of, rows_of

SAVED = json.loads(Path(__file__).with_name("loader_states_v1.json").read_text())


def shuffled(dataset, **options):
    return fastio.Loader(dataset, **{"batch_size": 5, "shuffle": True, "seed": 1, **options})


def position(loader):
    state = loader.state_dict()
    return state["epoch"], sum(steps for _, steps in state["progress"])


def pinned_loader(name):
    """Its audio is never opened."""
    if name == "foreign":
        return fastio.Loader(range(20), lengths=range(1, 21), max_batch_length=50, shuffle=True)
    records = [
        {"path": f"/a/{n}.wav", "text": f"t{n}", "duration": 1 + n / 4, "speaker": "aab"[n % 3]}
        for n in range(20)
    ]
    dataset = Subset(
        ConcatDataset([dataset_of(records[:8]), dataset_of(records[8:])]), range(1, 19)
    )
    return fastio.Loader(dataset, max_batch_seconds=12, shuffle=True, balance={"speaker": 0.5})


@pytest.mark.filterwarnings("ignore:.*the audio is not at")
@pytest.mark.parametrize("name", ["foreign", "speech"])
def test_a_version_1_state_resumes_as_when_it_was_saved(name):
    loader = pinned_loader(name)
    loader.load_state_dict(SAVED[name]["state"])
    assert loader.state_dict() == SAVED[name]["state"]
    assert list(loader.batch_sampler) == SAVED[name]["rest"]


@pytest.mark.filterwarnings("ignore:.*(the audio is not at|have no transcript)")
def test_a_version_1_state_with_untranscribed_rows_resumes_as_the_changelog_says(tmp_path):
    def loader_of(source):
        dataset = fastio.SpeechDataset(source, tokenizer=fastio.Characters(), sample_rate=16000)
        return fastio.Loader(dataset, max_batch_seconds=12, shuffle=True)

    lines = [f"/a/{n}.wav,{'ab' * (n % 5)},{1 + n / 4},{'aab'[n % 3]}" for n in range(20)]
    (path := tmp_path / "train.csv").write_text("\n".join(["path,text,duration,speaker", *lines]))
    saved = SAVED["untranscribed"]
    with pytest.raises(SettingError, match="rows was 20 and is 16"):
        loader_of(path).load_state_dict(saved["state"])

    keys = ("id", "path", "text", "offset", "duration", "speaker", "language", "channel")
    records = [{key: getattr(row, key) for key in keys} for row in fastio.Corpus(path)]
    (loader := loader_of(fastio.Corpus.from_records(records))).load_state_dict(saved["state"])
    assert list(loader.batch_sampler) == saved["rest"]


@pytest.mark.parametrize("workers", [{"num_workers": 0}, {"num_workers": 2}, {"threads": True}])
def test_a_foreign_dataset_resumes_from_every_step(workers):
    def make(**options):
        texts = [[n] * (1 + n % 7) for n in range(20)]
        return fastio.Loader(texts, lengths=len, max_batch_length=20, shuffle=True, **options)

    interrupted, states, expected = make(seed=3, **workers), [], []
    for batch in interrupted:
        states.append(interrupted.state_dict())
        expected.append(batch.tolist())
    expected += [batch.tolist() for batch in interrupted]
    for done, state in enumerate(states, 1):
        resumed = make()
        resumed.load_state_dict(state)
        rest = [*resumed, *resumed]
        assert [batch.tolist() for batch in rest] == expected[done:]


def test_resuming_opens_no_file_that_was_delivered(records):
    interrupted = shuffled(dataset_of(records))
    batches = iter(interrupted)
    done = {row for _ in range(3) for row in next(batches)["index"].tolist()}
    durations = interrupted.dataset.corpus.durations
    moved = [
        {**record, "duration": durations[row], "id": interrupted.dataset.corpus[row].id}
        | ({"path": record["path"] + ".gone"} if row in done else {})
        for row, record in enumerate(records)
    ]
    resumed = shuffled(dataset_of(moved, sample_rate=22050), num_workers=0)
    resumed.load_state_dict(interrupted.state_dict())
    assert rows_of(resumed) == rows_of(batches)


@pytest.mark.parametrize("change", ["text", "order", "subset"])
def test_another_corpus_with_the_same_lengths_is_refused(records, change):
    records = [{**record, "duration": 1.0} for record in records]
    state = shuffled(Subset(dataset_of(records), range(40))).state_dict()
    if change == "text":
        records[7] = {**records[7], "text": "other"}
    elif change == "order":
        records[:2] = records[1::-1]
    loader = shuffled(
        Subset(dataset_of(records), range(1, 41) if change == "subset" else range(40))
    )
    before = loader.state_dict()
    with pytest.raises(SettingError, match="another corpus"):
        loader.load_state_dict({**state, "epoch": 5})
    assert loader.state_dict() == before


def test_other_settings_and_versions_are_refused(records):
    state = shuffled(dataset_of(records)).state_dict()
    with pytest.raises(SettingError, match="batch_size was 5 and is 6"):
        shuffled(dataset_of(records), batch_size=6).load_state_dict(state)
    with pytest.raises(SettingError, match="upgrade fastio"):
        shuffled(dataset_of(records)).load_state_dict({**state, "version": 2})
    with pytest.raises(SettingError, match="has no plan"):
        fastio.Loader(range(5)).load_state_dict(state)


def test_a_loader_without_a_plan_says_that_it_cannot_resume():
    loader = fastio.Loader(range(5))
    with pytest.warns(FastioWarning, match="starts from the first batch"):
        loader.load_state_dict(loader.state_dict())


@pytest.mark.parametrize("through_sampler", [False, True])
@pytest.mark.parametrize("steps", [3, 9])
def test_naming_an_epoch_again_saves_its_start(records, through_sampler, steps):
    loader = shuffled(dataset_of(records))
    for _ in zip(range(steps), loader, strict=False):
        pass
    assert position(loader) == ((1, 0) if steps == 9 else (0, 3))
    (loader.sampler if through_sampler else loader).set_epoch(0)
    assert position(loader) == (0, 0)


def test_the_state_follows_the_iterator_that_last_went_on(records):
    loader = shuffled(dataset_of(records))
    first, second = iter(loader), iter(loader)
    found = [next(each) and position(loader) for each in (first, second, first, second, first)]
    assert found == [(0, 1), (0, 1), (0, 2), (1, 2), (0, 3)]


def without_audio(count):
    records = [
        {"path": f"/a/{n}.wav", "text": "ab" * (1 + n % 7), "duration": 1 + n * 37 % 101 / 8}
        for n in range(count)
    ]
    return dataset_of(records, tokenizer=fastio.Characters(), sample_rate=16000)


@pytest.mark.filterwarnings("ignore:.*the audio is not at")
def test_a_version_1_state_that_was_planned_in_windows_goes_on_in_them():
    saved = json.loads(Path(__file__).with_name("loader_window_state_v1.json").read_text())
    whole = without_audio(300)
    dataset = ConcatDataset([Subset(whole, range(150, 300)), Subset(whole, range(140))])
    loader = fastio.Loader(dataset, max_batch_cost=2000, shuffle=True)
    before = loader.state_dict()
    with pytest.raises(SettingError, match="another corpus"):
        loader.load_state_dict({**saved["state"], "corpus": "0"})
    assert loader.state_dict() == before
    loader.load_state_dict(saved["state"])
    assert loader.state_dict() == saved["state"]
    assert list(loader.batch_sampler) == saved["rest"]


@pytest.mark.filterwarnings("ignore:.*the audio is not at")
def test_a_budget_on_two_lengths_takes_no_more_steps_just_past_the_size_for_windows(monkeypatch):
    dataset = without_audio(300)
    steps = len(fastio.Loader(dataset, max_batch_cost=2000, shuffle=True))
    monkeypatch.setattr(windowed, "MAX_ROWS_AT_ONCE", 299)
    assert len(fastio.Loader(dataset, max_batch_cost=2000, shuffle=True)) == steps
    assert "window_rows" in shuffled(dataset).state_dict()["fingerprint"]


def test_a_dataset_under_many_subsets_is_digested_once(records, monkeypatch):
    dataset, calls, digest = dataset_of(records), [], fastio.Corpus.fingerprint
    monkeypatch.setattr(fastio.Corpus, "fingerprint", lambda self: calls.append(1) or digest(self))
    shuffled(ConcatDataset([Subset(dataset, [row]) for row in range(40)])).state_dict()
    assert len(calls) == 1
