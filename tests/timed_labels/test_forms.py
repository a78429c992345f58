"""The three forms, their numbers, and every way to a batch."""

import pickle

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

import fastio
from fastio import augment
from fastio.errors import CorpusError, SettingError
from tests.loading.helpers import assert_same_batches
from tests.timed_labels.helpers import FORMS, assert_in_step, items_of, with_tracks, write_corpus

MEL = {"features": "hifigan", "audio": True, "timed": FORMS}
MOVED = {"segment_samples": 16384, "augment": augment.Speed()}


def assert_batches_in_step(batches, label_maps, rows):
    items = [item for batch in batches for item in items_of(batch)]
    assert len(items) == rows
    for item in items:
        assert_in_step(item, label_maps, 22050, 128, 256)


def tenths(tmp_path, *recordings, **options):
    """Rows of a second, whose frames are centred at 0.05 s, 0.15 s and so on."""
    soundfile.write(tmp_path / "a.wav", np.zeros(1000), 1000)
    records = [{"path": str(tmp_path / "a.wav"), "id": str(n)} for n in range(len(recordings))]
    corpus = with_tracks(records, [dict.fromkeys(FORMS, each) for each in recordings])
    features = fastio.Features(sample_rate=1000, n_fft=100, hop_length=100, center=False)
    return fastio.SpeechDataset(corpus, features=features, timed=FORMS, **options)


def test_a_batch_of_each_form(tmp_path):
    dataset = tenths(tmp_path, [(0.1, 0.3, "b"), (0.3, 0.5, "b"), (0.7, 1.4, "a")], [])
    assert dataset.label_maps == {"speakers": {"a": 0, "b": 1}, "phones": {"": 0, "a": 1, "b": 2}}
    [batch] = fastio.Loader(dataset, 2)
    assert batch["words"] == [[(0.1, 0.3, "b"), (0.3, 0.5, "b"), (0.7, 1.0, "a")], []]
    assert batch["speakers"].tolist() == [[-100, 1, 1, 1, 1, -100, -100, 0, 0, 0], [-100] * 10]
    assert batch["phones"].tolist() == [[0, 2, 2, 0, 1], [0] * 5]
    assert batch["phones_durations"].tolist() == [[1, 2, 2, 2, 3], [10, 0, 0, 0, 0]]
    assert batch["phones_lens"].tolist() == batch["phones_durations_lens"].tolist() == [5, 1]
    assert fastio.collate([dataset[1], dataset[1]])["words"] == [[], []]


@pytest.mark.parametrize(
    ("intervals", "phones", "durations"),
    [
        ([(0, 0.51, "a"), (0.51, 0.54, "b"), (0.54, 1, "c")], "abc", [5, 0, 5]),
        ([(0, 0.51, "a"), (0.54, 1, "c")], "ac", [5, 5]),
        ([(0, 0.25, "a"), (0.25, 1, "b")], "ab", [2, 8]),
        ([(0.5, 0.5, "a"), (2, 3, "b")], "_a_", [5, 0, 5]),
        ([(0, 0.6, "a"), (0.4, 1, "b")], "ab", [4, 6]),
        ([(0, 0.9, "a"), (0.2, 0.6, "b"), (0.3, 0.4, "c")], "abcba_", [2, 1, 1, 2, 3, 1]),
    ],
    ids=["short phone", "short gap", "on a centre", "point", "overlap", "interruptions"],
)
def test_awkward_intervals(tmp_path, intervals, phones, durations):
    numbers = {"": 9, "a": 0, "b": 1, "c": 2}
    item = tenths(tmp_path, intervals, label_maps={"phones": numbers, "speakers": numbers})[0]
    assert item["phones"].tolist() == [numbers[each.strip("_")] for each in phones]
    assert item["phones_durations"].tolist() == durations
    by_frame = np.repeat(item["phones"].numpy(), durations)
    assert item["speakers"].tolist() == np.where(by_frame == 9, -100, by_frame).tolist()
    assert item["words"] == [each for each in intervals if each[0] < 1]


@pytest.mark.parametrize("preset", ["hifigan", "whisper", "matcha", "w2v-bert", "wav2vec2", None])
def test_items_collate_to_the_batch_and_frames_are_as_wide_as_the_features(corpus, preset):
    dataset = fastio.SpeechDataset(corpus, features=preset, timed=FORMS)
    batches = list(fastio.Loader(dataset, 4))
    items = pickle.loads(pickle.dumps(list(dataset)))
    assert_same_batches([fastio.collate(items)], batches)
    assert_same_batches([fastio.collate([dict(item) for item in items])], batches)
    key = "features" if preset else "audio"
    axis = 1 if preset == "w2v-bert" else -1
    assert batches[0]["speakers"].shape[1] == batches[0][key].shape[axis]
    assert torch.equal(batches[0]["speakers_lens"], batches[0][f"{key}_lens"])
    assert (batches[0]["speakers"][0, batches[0]["speakers_lens"][0] :] == -100).all()


@pytest.mark.parametrize(
    "options",
    [
        {"threads": False, "num_workers": 1},
        {"threads": False, "num_workers": 1, "multiprocessing_context": "spawn"},
        {"device": "cpu"},
    ],
)
def test_every_kind_of_worker_gives_the_same(corpus, options):
    dataset = fastio.SpeechDataset(corpus, **MEL, **MOVED)
    expected = list(fastio.Loader(dataset, 3, seed=1))
    assert_batches_in_step(expected, dataset.label_maps, 4)
    assert_same_batches(fastio.Loader(dataset, 3, seed=1, **options), expected)


@pytest.mark.parametrize("preset", ["matcha", "whisper", "sensevoice", "wav2vec2"])
def test_the_torch_back_end_gives_the_same(corpus, preset):
    features = fastio.Features.preset(preset, needs_statistics=False)
    dataset = fastio.SpeechDataset(corpus, features=features, timed=FORMS, augment=augment.Speed())
    options = {"seed": 0} | ({} if preset == "whisper" else {"pad_to_seconds": 1})
    [native], [other] = (
        fastio.Loader(dataset, 4, backend=b, **options) for b in ("native", "torch")
    )
    assert other["speakers"].shape[1] in other["features"].shape[1:]
    assert_same_batches([other | {"features": 0}], [native | {"features": 0}])


@pytest.mark.parametrize("options", [{}, MOVED, {"augment": augment.TrimSilence()}])
def test_a_cache_changes_nothing(corpus, tmp_path, options):
    options = MEL | options | {"audio": False}
    expected = list(fastio.Loader(fastio.SpeechDataset(corpus, **options), 4, seed=0))
    for hits in (0, 4):
        dataset = fastio.SpeechDataset(corpus, cache=tmp_path, **options)
        loader = fastio.Loader(dataset, 4, seed=0, num_workers=0)
        assert_same_batches(loader, expected)
        assert loader.stats()["cache_hits"] == hits


@pytest.mark.parametrize("trims", [False, True])
def test_a_precomputed_folder_has_the_tracks(corpus, tmp_path, trims):
    options = {"features": "hifigan", "augment": [augment.TrimSilence()] * trims}
    dataset = fastio.SpeechDataset(corpus[1:], timed=FORMS, **options)
    fastio.precompute(corpus[1:], tmp_path, progress=False, **options)
    stored = fastio.SpeechDataset(tmp_path, timed=FORMS)
    assert stored.label_maps == dataset.label_maps
    [ours], [theirs] = fastio.Loader(stored, 3), fastio.Loader(dataset, 3)
    for spans, expected in zip(ours.pop("words"), theirs.pop("words"), strict=True):
        np.testing.assert_allclose([s[:2] for s in spans], [s[:2] for s in expected], atol=1e-9)
    assert_same_batches([ours], [theirs])


def test_storing_the_labels_is_refused(corpus, tmp_path):
    with pytest.raises(SettingError, match="timed"):
        fastio.precompute(corpus, tmp_path / "out", **MEL)
    with pytest.raises(SettingError, match="timed"):
        fastio.cached(fastio.SpeechDataset(corpus, **MEL), tmp_path / "cached", key="one")


def test_datasets_share_a_batch_if_their_numbers_agree(corpus, tmp_path):
    other = write_corpus(tmp_path, 2, rate=24000, labels="bc")
    first, second = fastio.SpeechDataset(corpus, **MEL), fastio.SpeechDataset(other, **MEL)
    for load in (
        lambda: fastio.Loader(ConcatDataset([first, second]), 6),
        lambda: fastio.Loader(fastio.Mix({"a": first, "b": second}), 6, steps=1),
        lambda: DataLoader(ConcatDataset([first, second]), 6, collate_fn=fastio.collate),
    ):
        with pytest.raises(SettingError, match="same label_maps="):
            list(load())

    maps = first.label_maps
    second = fastio.SpeechDataset(other, label_maps=maps, **MEL, **MOVED)
    both = ConcatDataset([Subset(first, [3, 1]), second])
    assert_batches_in_step(fastio.Loader(both, 4, shuffle=True), maps, 4)
    assert_batches_in_step(DataLoader(both, 4, collate_fn=fastio.collate), maps, 4)
    mixed = list(fastio.Loader(fastio.Mix({"a": first, "b": second}), 4, steps=3))
    assert {name for batch in mixed for name in batch["source"]} == {"a", "b"}
    assert_batches_in_step(mixed, maps, 12)
    joined = fastio.SpeechDataset(other + corpus, **MEL)
    assert_batches_in_step(fastio.Loader(joined, 6), joined.label_maps, 6)

    unlike = fastio.SpeechDataset(corpus, **MEL | {"timed": FORMS | {"words": "frames"}})
    plain = fastio.SpeechDataset(
        corpus, **MEL | {"timed": {"speakers": "frames", "phones": "durations"}}
    )
    for second in (unlike, plain):
        with pytest.raises(SettingError, match="same outputs"):
            fastio.Loader(ConcatDataset([first, second]), 4)


def test_bad_rows_and_rows_without_the_track(tmp_path):
    corpus = write_corpus(tmp_path)
    corpus = corpus.with_table(corpus.table.with_tracks(corpus.table.tracks, [0, -1, 2, 3]))
    with pytest.raises(CorpusError, match=r"1\.wav: it has no track 'words'"):
        list(fastio.Loader(fastio.SpeechDataset(corpus, **MEL), 4))
    (tmp_path / "0.wav").write_bytes(b"no audio")
    dataset = fastio.SpeechDataset(corpus, on_error="skip", **MEL)
    assert_batches_in_step(fastio.Loader(dataset, 4), dataset.label_maps, 2)
    assert sorted(dataset.skipped_rows) == [0, 1]


def test_references_and_statistics_take_no_labels(corpus):
    corpus = corpus.with_column("group", ["one"] * 4)
    dataset = fastio.SpeechDataset(corpus, reference=fastio.Reference(by="group"), **MEL)
    assert_batches_in_step(fastio.Loader(dataset, 4), dataset.label_maps, 4)
    assert dataset.statistics("audio") == fastio.SpeechDataset(
        corpus, sample_rate=22050
    ).statistics("audio")


def test_only_the_labels_of_its_rows_need_numbers(tmp_path):
    corpus = tenths(tmp_path, [(0, 1, "a")], [(0, 1, "b")]).corpus
    options = {"timed": {"speakers": "frames"}, "label_maps": {"speakers": {"a": 7}}}
    assert set(fastio.SpeechDataset(corpus[:1], **options)[0]["speakers"].tolist()) == {7}
    with pytest.raises(SettingError, match=r"no number for \['b'\] of .*a\.wav"):
        fastio.SpeechDataset(corpus, **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"timed": "folder"}, "pass timed= where that is opened"),
        ({"timed": {"words": "mask"}}, "one of the forms"),
        ({"timed": {"cues": "spans"}}, r"no track 'cues'; it has \['words'"),
        ({"label_maps": {"words": {"a": 1}}}, "label_maps is"),
        ({"timed": FORMS, "label_maps": {"phones": dict.fromkeys("abc", 1)}}, "number for ''"),
        ({"timed": FORMS, "label_maps": {"phones": ["a", "b"]}}, "dict of labels and integers"),
        ({"timed": FORMS, "features": {"words": "hifigan"}}, "two values for 'words'"),
        ({"timed": FORMS, "features": {"phones_durations": "hifigan"}}, "two values"),
    ],
)
def test_wrong_settings_are_refused(corpus, options, cause):
    with pytest.raises(SettingError, match=cause):
        fastio.SpeechDataset(corpus, **options)
