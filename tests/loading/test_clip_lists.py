"""Batches of rows with no clip or several, beside the same clips as ordinary rows."""

import copy
import json
import pickle
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

import fastio
from fastio import Corpus, Loader, Mix, SpeechDataset, augment, collate
from fastio.errors import AudioError, FastioWarning, SettingError
from fastio.features.presets import PRESETS
from fastio.loader import windowed
from tests.loading.helpers import assert_same_batches, rows_of, write_clips

RATE = 22050
COUNTS = [2, 0, 1, 5, 0, 0, 3, 1, 1, 4, 2, 1] * 2
NOISY = [augment.Speed(), augment.Gain(db=(-6, 6)), augment.SpecAugment()]


@pytest.fixture(scope="module")
def rows(records):
    paths = iter([record["path"] for record in records])
    return [
        {"audios": list(islice(paths, count)), "text": "ab" * (1 + row % 7), "id": f"r{row}"}
        for row, count in enumerate(COUNTS)
    ]


def listing(rows, **options):
    return SpeechDataset(Corpus.from_records(rows), **options)


def ordinary(rows, **options):
    clips = [{"path": path, "text": "ba"} for row in rows for path in row["audios"]]
    return SpeechDataset(Corpus.from_records(clips), **options)


def batch_of(dataset, rows, **options):
    [batch] = Loader(dataset, batch_sampler=[rows], **options)
    return batch


def assert_is_heard(batch, paths):
    assert len(batch["audio"]) == len(paths) == batch["clip_counts"].sum()
    for audio, length, path in zip(batch["audio"], batch["audio_lens"], paths, strict=True):
        np.testing.assert_array_equal(audio[:length], soundfile.read(path, dtype="float32")[0])
        assert not audio[length:].any()


def paths_of(rows, batch):
    return [path for name in batch["ids"] for path in rows[int(name[1:])]["audios"]]


@pytest.mark.parametrize(
    "options",
    [
        {"features": {"spec": "vits-linear", "mel": "vits-mel"}, "pitch": True, "energy": True},
        {"features": {"a": "whisper", "b": "kaldi"}, "audio": {"wave": 24000}, "resampler": "soxr"},
        {"audio": True, "augment": augment.TrimSilence(top_db=3), "origin": True},
        {"features": "vits-mel", "segment_samples": 2048, "segment_start": "center"},
    ],
)
def test_the_clips_are_those_of_ordinary_rows(rows, options):
    batch = batch_of(listing(rows[:5], tokenizer=fastio.Characters(), **options), range(5))
    expected = batch_of(ordinary(rows[:5], **options), range(8))
    for key in expected.keys() - {"index", "ids", "text", "member"}:
        assert torch.equal(batch[key], expected[key]), key
    assert batch["clip_counts"].tolist() == COUNTS[:5]
    assert (batch["ids"][3], batch["tokens_lens"].tolist()) == ("r3", [2, 4, 6, 8, 10])


def test_a_batch_without_clips_has_the_axes_of_the_others(rows):
    names = [name for name in PRESETS if name in ("whisper", "kaldi", "wav2vec2", "w2v-bert")]
    assert len(names) >= 3
    for name in names:
        dataset = listing(rows, features=name, audio=True, augment=NOISY[:2])
        full, empty = (
            batch_of(dataset, each, feature_dtype=torch.bfloat16) for each in ([0], [1, 4])
        )
        assert empty.keys() == full.keys() and empty["clip_counts"].tolist() == [0, 0]
        for key in ("features", "features_lens", "audio", "audio_lens"):
            assert (len(empty[key]), empty[key].dtype) == (0, full[key].dtype)
            assert all(a in (0, b) for a, b in zip(empty[key].shape, full[key].shape, strict=True))
    assert batch_of(listing(rows, features="whisper"), [1])["features"].shape == (0, 80, 3000)


@pytest.mark.parametrize("chosen", [[0, 1, 3], [1, 4], [1, 2]])
def test_items_collate_to_the_same_batch(rows, chosen):
    options = {"features": {"a": "whisper", "b": "kaldi"}, "audio": True, "origin": True}
    dataset = listing(rows, tokenizer=fastio.Characters(), resampler="soxr", **options)
    items, pads = [dataset[row] for row in chosen], {"b": -7, "tokens": 9}
    assert [len(item["b"]) for item in items] == [item["clip_counts"] for item in items]
    assert [len(clip) for clip in items[-1]["b"]] == items[-1]["b_lens"]
    expected = batch_of(dataset, chosen, pad_values=pads)
    for given in (
        items,
        pickle.loads(pickle.dumps(items)),
        copy.deepcopy(items),
        [*map(dict, items)],
    ):
        assert_same_batches([collate(given, pad_values=pads)], [expected])


def test_a_subclass_may_change_an_items_clips(rows):
    class FirstTwo(SpeechDataset):
        def __getitem__(self, index):
            item = super().__getitem__(index)
            item["audio"] = [clip[:100] for clip in item["audio"][:2]]
            return item

    batch = batch_of(FirstTwo(Corpus.from_records(rows)), [3, 1, 2])
    assert (batch["clip_counts"].tolist(), batch["audio_lens"].tolist()) == ([2, 0, 1], [100] * 3)
    assert torch.equal(batch["audio"], batch_of(listing(rows), [3, 2])["audio"][[0, 1, 5], :100])


def test_each_clip_draws_its_own_and_the_same_in_any_batch(rows):
    twice = [{"audios": rows[2]["audios"] * 3}, {"audios": []}, *rows]
    dataset = listing(twice, augment=augment.Gain(db=(-6, 6)), sample_rate=RATE)
    first = batch_of(dataset, [0], seed=1)["audio"]
    assert len({clip[0].item() for clip in first}) == 3
    assert torch.equal(batch_of(dataset, [5, 1, 0], seed=1)["audio"][5:, : first.shape[1]], first)
    assert not torch.equal(batch_of(dataset, [0], seed=2)["audio"], first)


def test_threads_processes_and_a_stock_loader_agree(rows):
    dataset = listing(rows, features="vits-mel", augment=NOISY)
    options = {"max_batch_seconds": 10, "shuffle": True, "seed": 3}
    expected = list(Loader(dataset, num_workers=0, **options))
    assert_same_batches(Loader(dataset, num_workers=3, **options), expected)
    loader = Loader(dataset, **options)
    stock = DataLoader(
        dataset, batch_sampler=loader.batch_sampler, collate_fn=loader.collate_fn, num_workers=1
    )
    assert_same_batches(stock, expected)


def test_the_torch_back_end_agrees(rows):
    dataset = listing(rows[:8], features="vits-mel", audio=True, augment=NOISY)
    loaders = (Loader(dataset, batch_size=2, seed=1, backend=b) for b in ("torch", "native"))
    for ours, native in zip(*loaders, strict=True):
        assert ours.keys() == native.keys()
        torch.testing.assert_close(ours["features"], native["features"], atol=1e-3, rtol=0)
        assert torch.equal(ours["features_lens"], native["features_lens"])


@pytest.mark.parametrize("damage", ["missing", "cut"])
def test_a_bad_clip_drops_its_whole_row(rows, tmp_path, damage):
    [bad] = write_clips(tmp_path, 1, suffix="flac", seconds=(3, 3))
    path = Path(bad["path"])
    path.write_bytes(path.read_bytes()[:30_000]) if damage == "cut" else path.unlink()
    rows = copy.deepcopy(rows[:4])
    rows[3]["audios"][2] = rows[0]["audios"][1] = bad["path"]
    with pytest.raises(AudioError, match=path.name):
        batch_of(listing(rows), [1, 3])
    dataset = listing(rows, on_error="skip", max_skipped_fraction=1, sample_rate=RATE)
    [batch] = loader = Loader(dataset, batch_size=4)
    assert (batch["ids"], sorted(dataset.skipped_rows)) == (["r1", "r2"], [0, 3])
    assert_is_heard(batch, rows[2]["audios"])
    assert batch["audio"].shape[1] == batch["audio_lens"][0]
    assert (loader.stats()["rows"], loader.stats()["skipped_rows"]) == (2, 2)
    for batch in Loader(dataset, batch_size=1):
        assert batch["ids"] in (["r1"], ["r2"])
        assert_is_heard(batch, paths_of(rows, batch))


def test_a_cache_is_shared_with_ordinary_rows(rows, tmp_path):
    options = {"features": "vits-mel", "cache": tmp_path}
    expected = list(Loader(listing(rows, features="vits-mel"), batch_size=5))
    list(Loader(ordinary(rows[:6], **options), batch_size=5))
    for hits in (sum(COUNTS[:6]), sum(COUNTS)):
        loader = Loader(listing(rows, **options), batch_size=5, num_workers=0)
        assert_same_batches(loader, expected)
        assert loader.stats()["cache_hits"] == hits


def test_duration_bounds_hold_for_each_clip(rows):
    seconds = [[soundfile.info(path).duration for path in row["audios"]] for row in rows]
    kept = listing(rows, min_duration=0.4, max_duration=1.3).corpus.ids
    assert kept == [f"r{n}" for n, each in enumerate(seconds) if all(0.4 <= s <= 1.3 for s in each)]
    assert "r1" in kept and len(kept) < len(rows)
    long = [{"audios": [row["audios"][0] for row in rows if row["audios"]] * 4}]
    assert listing(long, features="whisper").corpus.durations[0] > 30


def test_subsets_and_concatenation_with_ordinary_rows(rows):
    plain, lists = ordinary(rows[:1]), listing(rows)
    dataset = ConcatDataset([plain, Subset(lists, [3, 1]), plain])
    first, second = rows[0]["audios"]
    for chosen, counts, paths in (
        ([5, 2, 0, 3], [1, 5, 1, 0], [second, *rows[3]["audios"], first]),
        ([1], [1], [second]),
        ([3, 3], [0, 0], []),
    ):
        batch = batch_of(dataset, chosen)
        assert batch["clip_counts"].tolist() == counts
        assert_is_heard(batch, paths)
    batches = [[1, 0], [5, 2, 0, 3], [4]]
    stock = DataLoader(dataset, batch_sampler=batches, collate_fn=collate)
    assert_same_batches(list(stock), [batch_of(dataset, chosen) for chosen in batches])
    [alone] = DataLoader(ConcatDataset([plain]), 2, collate_fn=collate)
    assert "clip_counts" not in alone


def test_a_subclass_of_ordinary_rows_beside_lists(rows):
    class Own(SpeechDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)

    dataset = ConcatDataset([Own(ordinary(rows[:1]).corpus), listing(rows[:2])])
    counts = [batch_of(dataset, each)["clip_counts"].tolist() for each in ([0, 1], [3, 0, 2])]
    assert counts == [[1, 1], [0, 1, 2]]


def within(batch, *, seconds, tokens=None, key="audio", rate=RATE):
    fits = batch[key].shape[0] * batch[key].shape[-1] <= seconds * rate
    return fits and (tokens is None or batch["tokens"].numel() <= tokens)


@pytest.mark.parametrize("in_windows", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": False},
        {"bucket": False},
        {"max_batch_tokens": 40},
        {"max_batch_tokens": 60, "pack": True},
        {"batch_size": 3, "pad_to_seconds": 0.5},
    ],
)
def test_budgets_count_every_clip_on_every_rank(rows, options, in_windows, monkeypatch):
    if in_windows:
        monkeypatch.setattr(windowed, "MAX_ROWS_AT_ONCE", 1)
    dataset = listing(rows * 4, tokenizer=fastio.Characters(), augment=augment.Speed())
    options = {"max_batch_seconds": 11, "shuffle": True, "seed": 0, "world_size": 2} | options
    loaders = [Loader(dataset, rank=rank, **options) for rank in range(2)]
    for _ in range(2):
        ranks = [list(loader) for loader in loaders]
        assert len(ranks[0]) == len(ranks[1]) == len(loaders[0]) < len(dataset) / 3
        batches = ranks[0] + ranks[1]
        assert sorted(row for batch in rows_of(batches) for row in batch) == [*range(len(dataset))]
        assert all(within(b, seconds=11, tokens=options.get("max_batch_tokens")) for b in batches)


def test_a_budget_is_well_used_and_holds_with_weights():
    random = np.random.default_rng(0)
    rows = [
        {
            "audios": [
                {"path": f"{row}-{n}.wav", "duration": random.uniform(1, 20)} for n in range(count)
            ]
        }
        for row, count in enumerate(random.choice([1, 1, 1, 2, 3, 8], 3000))
    ]
    with pytest.warns(FastioWarning, match="audio_root"):
        dataset = listing(rows, sample_rate=RATE)

    def padded(batches):
        clips = [[c["duration"] for row in batch for c in rows[row]["audios"]] for batch in batches]
        return np.array([len(each) * max(each) for each in clips])

    loader = Loader(dataset, max_batch_seconds=1000, shuffle=True, seed=0)
    first = list(loader.batch_sampler)
    assert padded(first).max() <= 1000 and padded(first).mean() > 900
    loader.set_epoch(1)
    assert not set(map(frozenset, first)) & set(map(frozenset, loader.batch_sampler))
    weighted = Loader(dataset, max_batch_seconds=1000, shuffle=True, weights=random.random(3000))
    assert padded(weighted.batch_sampler).max() <= 1000
    with pytest.warns(FastioWarning, match="exceed the batch budget by themselves"):
        Loader(dataset, max_batch_seconds=100)


def test_a_budget_on_seconds_bounds_rows_without_clips_too(rows):
    texts = listing([rows[1]] * 50, features="whisper")
    assert max(map(len, Loader(texts, max_batch_seconds=120).batch_sampler)) == 4
    assert len(Loader(texts, max_batch_seconds=120, batch_size=25)) == 2
    with pytest.raises(SettingError, match="use max_batch_tokens"):
        Loader(listing([rows[1]] * 50), max_batch_seconds=120)
    stated = listing([{"codes": [1], "duration": 2}] * 50)
    assert len(Loader(stated, max_batch_seconds=20)) == 5


@pytest.mark.parametrize("kind", ["whole", "windows", "mix"])
def test_resuming(rows, kind, monkeypatch):
    options = {"max_batch_seconds": 9, "shuffle": True, "seed": 5}
    dataset = listing(rows, augment=augment.Gain(db=(-6, 6)))
    if kind == "windows":
        monkeypatch.setattr(windowed, "MAX_ROWS_AT_ONCE", 1)
    elif kind == "mix":
        dataset, options["steps"] = Mix({"lists": dataset, "plain": ordinary(rows)}), 12
    expected, loader = list(Loader(dataset, **options)), Loader(dataset, **options)
    batches = iter(loader)
    done = [next(batches), next(batches)]
    (resumed := Loader(dataset, **options)).load_state_dict(
        json.loads(json.dumps(loader.state_dict()))
    )
    assert_same_batches([*done, *resumed], expected)


def test_resuming_after_a_bad_clip_was_repaired(rows, tmp_path):
    rows = [*rows, {"audios": [rows[0]["audios"][0], str(tmp_path / "late.wav")], "id": "late"}]

    def loader():
        return Loader(listing(rows, on_error="skip"), max_batch_seconds=9, shuffle=True, seed=1)

    plan, first = list(loader().batch_sampler), loader()
    batches = iter(first)
    next(batches)
    soundfile.write(tmp_path / "late.wav", np.zeros(3 * RATE), RATE)
    (resumed := loader()).load_state_dict(first.state_dict())
    assert rows_of(resumed) == plan[1:]


def test_a_mix_of_lists_ordinary_rows_and_text(rows):
    texts = listing([rows[1]] * 30, sample_rate=RATE, audio=True)
    parts = {
        "lists": listing([r for r in rows if r["audios"]]),
        "plain": ordinary(rows),
        "text": texts,
    }
    mix = Mix(parts, {"lists": 1, "plain": 1, "text": 2})
    seconds = dict.fromkeys(parts, 0.0)
    for batch in Loader(mix, max_batch_seconds=30, steps=60, seed=0):
        assert within(batch, seconds=30)
        lengths = batch["audio_lens"].split(batch["clip_counts"].tolist())
        for name, samples in zip(batch["source"], lengths, strict=True):
            seconds[name] += samples.sum().item() / RATE if len(samples) else 10
    assert np.array([*seconds.values()]) / sum(seconds.values()) == pytest.approx(
        [0.25, 0.25, 0.5], abs=0.08
    )


def test_tokens_alone_open_no_audio_file(rows):
    gone = [{**row, "audios": [f"{path}.gone" for path in row["audios"]]} for row in rows]
    with pytest.warns(FastioWarning, match="audio_root"):
        dataset = listing(gone, audio=False, tokenizer=fastio.Characters())
    batch = batch_of(dataset, [0, 1])
    assert (batch["tokens_lens"].tolist(), batch["clip_counts"].tolist()) == ([2, 4], [2, 0])


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"reference": fastio.Reference(by=None)}, "list the reference among"),
        ({"segment_samples": 512, "frame_extras": {"audios": 256}}, "a row of its own"),
        ({"timed": {"words": "spans"}}, "one clip in each row"),
    ],
)
def test_what_needs_one_clip_a_row_is_refused(rows, options, remedy):
    with pytest.raises(SettingError, match=remedy):
        listing(rows, **options)


def test_statistics_are_of_every_clip(rows):
    ours, plain = (
        make(rows, features="vits-mel").statistics("features") for make in (listing, ordinary)
    )
    assert ours["features"] == pytest.approx(plain["features"])


def test_llama_factorys_demo(data):
    dataset = SpeechDataset(data / "manifests/chat", features="whisper", extra="messages")
    [batch] = Loader(dataset, batch_size=3)
    assert (batch["features"].shape, batch["clip_counts"].tolist()) == ((3, 80, 3000), [1, 1, 1])
    assert batch["messages"][1][1] == {"content": "A woman is coughing.", "role": "assistant"}
