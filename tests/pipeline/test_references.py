import json
from collections import Counter

import numpy as np
import pytest
import scipy.stats
import torch
from torch.utils.data import (
    BatchSampler,
    ConcatDataset,
    DataLoader,
    StackDataset,
    Subset,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

import fastio
from fastio import Reference, augment
from fastio.errors import AudioError, SettingError
from tests.augment.helpers import items_of, read, write
from tests.cache.helpers import epoch, precompute
from tests.loading.helpers import assert_same_batches, dataset_of


def pairs_of(loader, epochs=1):
    return [
        pair
        for _ in range(epochs)
        for batch in loader
        for pair in zip(batch["index"].tolist(), batch["reference_index"].tolist(), strict=True)
    ]


def test_a_reference_is_another_row_of_the_speaker_with_all_its_outputs(records):
    options = {"features": {"mel": "vocos", "fbank": "kaldi"}, "audio": {"audio": 24000}}
    plain = items_of(dataset_of(records, **options))
    for row, item in enumerate(items_of(dataset_of(records, **options, reference=Reference()))):
        other = item["reference_index"]
        assert other != row and records[other]["speaker"] == records[row]["speaker"]
        for key in ("mel", "fbank", "audio"):
            assert torch.equal(item[key], plain[row][key])
            assert torch.equal(item[f"reference_{key}"], plain[other][key])
            assert item[f"reference_{key}_lens"] == plain[other][f"{key}_lens"]


def test_every_other_row_of_the_group_is_as_likely(records):
    loader = fastio.Loader(dataset_of(records, reference=Reference()), 12, seed=0, num_workers=0)
    counts = Counter(pairs_of(loader, 60))
    assert set(counts) == {
        (a, b) for a in range(12) for b in range(12) if a != b and a % 3 == b % 3
    }
    assert scipy.stats.chisquare(list(counts.values())).pvalue > 0.01


def test_it_follows_from_seed_epoch_and_row_alone(records):
    dataset = dataset_of(records, reference=Reference(max_seconds=0.3))

    def by_row(batch_size, seed=1, **options):
        batches = fastio.Loader(dataset, batch_size, seed=seed, **options)
        return {
            row: clip.tolist()
            for batch in batches
            for row, clip in zip(batch["index"].tolist(), batch["reference_audio"], strict=True)
        }

    expected = by_row(1, num_workers=0)
    assert by_row(5, shuffle=True) == expected != by_row(5, seed=2)
    assert by_row(3, rank=0, world_size=2) | by_row(3, rank=1, world_size=2) == expected
    assert by_row(4, threads=False, num_workers=1) == expected


class OwnItems(fastio.SpeechDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)


@pytest.mark.parametrize("kind", [fastio.SpeechDataset, OwnItems])
def test_no_reference_comes_from_across_a_split(records, kind):
    rows, corpus = [0, 3, 6, 1, 4, 2], fastio.Corpus.from_records(records)
    with pytest.raises(SettingError, match=r"clip0-2\.wav.*allow_self=True"):
        fastio.Loader(Subset(kind(corpus, reference=Reference()), rows))
    dataset = kind(corpus, reference=Reference(allow_self=True))
    loader = fastio.Loader(Subset(dataset, rows), 4, seed=0, num_workers=0)
    rebuilt = DataLoader(
        loader.dataset, batch_sampler=loader.batch_sampler, collate_fn=loader.collate_fn
    )
    for each in (loader, rebuilt):
        pairs = set(pairs_of(each, 12))
        assert {other for _, other in pairs} == set(rows)
        assert [row for row, other in pairs if row == other] == [2]  # Alone in its group.


def test_filtered_and_unreadable_rows_are_never_references(records, tmp_path):
    records = [*records, {"path": str(tmp_path / "gone.wav"), "text": "a", "speaker": "b"}]
    dataset = dataset_of(records, reference=Reference(), on_error="skip", max_duration=1.2)
    batches = [batch for _ in range(8) for batch in epoch(dataset)[0]]
    assert list(dataset.skipped_rows) == [len(dataset) - 1]
    assert max(batch["reference_audio_lens"].max() for batch in batches) <= 1.2 * 22050


def test_groups_by_another_column_and_rows_without_one(records):
    books = ["a", "a", None, None, "b", "b", "b"]
    corpus = fastio.Corpus.from_records(records[:7]).with_column("book", books)
    items = items_of(fastio.SpeechDataset(corpus, reference=Reference("book", allow_self=True)))
    assert [item["reference_index"] for item in items[:4]] == [1, 0, 2, 3]
    paired = fastio.SpeechDataset(
        corpus, reference=Reference("book"), tokenizer=fastio.Characters()
    )
    assert paired.filtered_rows == {"no_reference": 2}
    for item in items_of(paired):
        assert item["index"] != item["reference_index"] and len(item["tokens"]) == len(item["text"])
    anyone = fastio.Loader(fastio.SpeechDataset(corpus, reference=Reference(by=None)), 7)
    assert {other for row, other in pairs_of(anyone, 60) if row == 0} == set(range(1, 7))


def test_a_long_reference_is_cropped_at_random_and_a_short_one_is_whole(records):
    dataset, starts = dataset_of(records, reference=Reference(max_seconds=0.8)), []
    for item in items_of(dataset) + items_of(dataset, epoch=1):
        whole, crop = read(records[item["reference_index"]]), item["reference_audio"].numpy()
        assert len(crop) == min(len(whole), 17640)
        starts.append(start := whole.tobytes().find(crop.tobytes()))
        assert start >= 0
    assert 0 in starts and len(set(starts)) > 6


@pytest.mark.parametrize("max_seconds", [None, 0.5])
def test_references_count_in_the_budget(records, max_seconds):
    dataset = dataset_of(records * 4, reference=Reference(max_seconds=max_seconds))
    loader = fastio.Loader(dataset, max_batch_seconds=8, shuffle=True)
    sizes = [
        batch["audio"].numel() + batch["reference_audio"].numel() for batch in [*loader, *loader]
    ]
    assert 0.7 * 8 * 22050 < max(sizes) <= 8 * 22050
    assert loader.stats()["padded_seconds"] == pytest.approx(sum(sizes) / 22050)


def test_only_fixed_transforms_reach_a_reference(records):
    transforms = [augment.Speed(), augment.PeakNormalize(peak=0.1), augment.Gain()]
    dataset = dataset_of(records, augment=transforms, segment_samples=2048, reference=Reference())
    for item in items_of(dataset):
        whole = read(records[item["reference_index"]])
        np.testing.assert_allclose(
            item["reference_audio"], 0.1 * whole / abs(whole).max(), rtol=1e-6
        )


@pytest.mark.parametrize("max_seconds", [None, 0.5])
def test_caches_change_nothing(records, tmp_path, max_seconds):
    options = {"features": "hifigan", "reference": Reference(max_seconds=max_seconds)}
    expected, _ = epoch(dataset_of(records, **options), seed=0)
    cached = dataset_of(records, **options, cache=tmp_path / "cache")
    precompute(records, tmp_path / "out", features="hifigan", audio=True)
    for dataset in (cached, cached, fastio.SpeechDataset(tmp_path / "out", **options)):
        assert_same_batches(epoch(dataset, seed=0)[0], expected)
    with pytest.raises(SettingError, match="never stored"):
        precompute(records, tmp_path / "other", **options)


def test_a_column_names_the_file(records, tmp_path):
    (tmp_path / "voices").mkdir()
    for number in range(2):
        (tmp_path / "voices" / f"{number}.wav").symlink_to(records[number]["path"])
    rows = [
        {"audio_filepath": record["path"], "text": "a", "voice": f"voices/{row % 3}.wav"}
        for row, record in enumerate(records[:3])
    ]
    (manifest := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows[::-1])))
    dataset = fastio.SpeechDataset(manifest, reference=Reference(column="voice"))
    for row in (1, 2):
        assert np.array_equal(dataset[row]["reference_audio"], read(records[2 - row]))
        assert dataset[row]["reference_index"] == -1
    with pytest.raises(AudioError, match=r"voices/2\.wav"):
        dataset[0]


def test_each_member_of_a_concatenation_draws_from_itself(records):
    parts = [dataset_of(each, reference=Reference()) for each in (records[:6], records[6:])]
    [batch] = fastio.Loader(ConcatDataset(parts), 12)
    for position, length in enumerate(batch["reference_audio_lens"]):
        other = records[position // 6 * 6 + (position + 3) % 6]
        assert np.array_equal(batch["reference_audio"][position, :length], read(other))


def test_a_corpus_without_speakers_is_refused_with_the_remedy(records):
    with pytest.raises(SettingError, match=r"Reference\(by=None\)"):
        dataset_of([{"path": record["path"]} for record in records], reference=Reference())


@pytest.mark.parametrize("kind", [fastio.SpeechDataset, OwnItems])
@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize("by_sampler", [False, True])
def test_no_way_to_split_borrows_a_row_from_outside(
    records, tmp_path, kind, batch_size, by_sampler
):
    records = [{**records[0], "path": str(tmp_path / "gone.wav")}, *records[1:]]
    dataset = kind(fastio.Corpus.from_records(records), reference=Reference(), on_error="skip")
    rows = [0, 3, 6, 4, 7]
    sampler = SubsetRandomSampler(rows) if by_sampler else None
    loader = fastio.Loader(
        dataset if by_sampler else Subset(dataset, rows), batch_size, sampler=sampler
    )
    found = [*loader, *loader, *loader]
    for key in ("index", "reference_index"):
        assert {int(each[key]) for each in found} == set(rows[1:])


@pytest.mark.parametrize("kind", [fastio.SpeechDataset, OwnItems])
@pytest.mark.parametrize("cache", [None, "memory"])
def test_a_bad_reference_costs_no_good_row(records, tmp_path, kind, cache):
    # A listed duration hides the fault until the file is read.
    gone = {"path": str(tmp_path / "gone.wav"), "text": "a", "duration": 1}
    bad = [{**gone, "speaker": speaker} for speaker in "bbbbc"]
    corpus = fastio.Corpus.from_records([*records[:2], records[3], *bad])
    skipping = {"on_error": "skip", "max_skipped_fraction": 1}
    for allow_self, expected in ((False, [(0, 2), (2, 0)]), (True, [(0, 2), (1, 1), (2, 0)])):
        dataset = kind(corpus, reference=Reference(allow_self=allow_self), cache=cache, **skipping)
        for batch_size in (8, 2):
            loader = fastio.Loader(dataset, batch_size, seed=0, num_workers=0)
            assert pairs_of(loader, 4) == expected * 4
    assert sorted(dataset.skipped_rows) == [3, 4, 5, 6, 7]
    strict = kind(corpus, reference=Reference(), cache=cache)
    with pytest.raises(AudioError, match=r"gone\.wav"):
        strict[1]


def test_a_long_row_outside_a_subset_takes_none_of_its_budget(records, tmp_path):
    long = records[0] | write(tmp_path / "long.wav", np.zeros(20 * 22050), 22050)
    inside = Subset(dataset_of([*records, long], reference=Reference()), range(12))
    alone = dataset_of(records, reference=Reference())
    assert_same_batches(*(fastio.Loader(d, max_batch_seconds=25, seed=0) for d in (inside, alone)))


@pytest.mark.parametrize("options", [{"float16": True}, {"store": "features"}])
def test_a_cropped_reference_goes_with_a_cache_of_features(records, tmp_path, options):
    outputs = {"features": "hifigan", "reference": Reference(max_seconds=0.3)}
    [expected], _ = epoch(dataset_of(records, **outputs), 12, seed=0)
    dataset = dataset_of(records, **outputs, cache=fastio.Cache(tmp_path, **options))
    for _ in range(2):
        [batch], counts = epoch(dataset, 12, seed=0)
        assert torch.equal(batch["reference_features"], expected["reference_features"])
        torch.testing.assert_close(batch["features"], expected["features"], atol=0.01, rtol=0)
    assert counts == (12, 0)


def test_a_named_file_is_trimmed_like_a_row(records, tmp_path):
    padded = write(tmp_path / "padded.wav", np.pad(read(records[0]), 20000), 22050)
    options = {"augment": augment.TrimSilence(), "reference": Reference(column="voice")}
    item = dataset_of([{**padded, "text": "a", "voice": padded["path"]}], **options)[0]
    assert item["audio_lens"] < 40000 and torch.equal(item["reference_audio"], item["audio"])


@pytest.mark.parametrize("options", [{}, {"threads": False, "persistent_workers": True}])
def test_references_follow_a_sampler_to_its_next_fold(records, options):
    sampler, dataset = SubsetRandomSampler([]), dataset_of(records, reference=Reference())
    loader = fastio.Loader(dataset, 3, sampler=sampler, num_workers=1, **options)
    for fold in (range(6), range(6, 12)):
        sampler.indices = list(fold)
        assert {other for _, other in pairs_of(loader)} == set(fold)


class OwnSampler:
    def __iter__(self):
        return iter(range(6))


def shortened(dataset):
    dataset.__class__ = type("Short", (fastio.SpeechDataset,), {"__len__": lambda self: 6})
    return dataset


FIRST_SIX = [1] * 6 + [0] * 6


@pytest.mark.parametrize("threads", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"weights": FIRST_SIX, "shuffle": True},
        {"balance": {"side": {"train": 1, "test": 0}}, "shuffle": True},
        {"sampler": WeightedRandomSampler(FIRST_SIX, 12)},
        {"sampler": range(6)},
        {"batch_sampler": [[0, 1, 2, 3], [4, 5]]},
        {"batch_sampler": BatchSampler(SubsetRandomSampler(range(6)), 2, False)},
        {"batch_sampler": fastio.BucketSampler([1] * 12, batch_size=3, weights=FIRST_SIX)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_row_that_is_never_drawn_is_no_reference(records, options, threads):
    rows = [{**record, "side": "train" if n < 6 else "test"} for n, record in enumerate(records)]
    dataset = dataset_of(rows, reference=Reference(by=None))
    loader = fastio.Loader(dataset, threads=threads, num_workers=1, **options)
    assert {other for _, other in pairs_of(loader, 3)} <= set(range(6))


@pytest.mark.parametrize(
    "load",
    [
        lambda dataset: fastio.Loader(dataset, sampler=OwnSampler()),
        lambda dataset: DataLoader(Subset(dataset, range(6)), collate_fn=fastio.collate),
        lambda dataset: DataLoader(dataset, sampler=range(6), batch_size=None, num_workers=1),
        lambda dataset: DataLoader(ConcatDataset([Subset(dataset, range(6))]), collate_fn=len),
        lambda dataset: fastio.Loader(StackDataset(dataset), threads=True, collate_fn=len),
        lambda dataset: fastio.Loader(StackDataset(dataset), None, threads=True),
        lambda dataset: fastio.Loader(
            dataset, sampler=type("Own", (SubsetRandomSampler,), {})([0, 3])
        ),
        lambda dataset: fastio.Loader(shortened(dataset)),
        lambda dataset: DataLoader(
            fastio.Loader(Subset(dataset, range(9))).dataset, sampler=range(6), collate_fn=len
        ),
        lambda dataset: DataLoader(
            dataset,
            batch_sampler=fastio.BucketSampler([1] * 12, batch_size=3, weights=FIRST_SIX),
            collate_fn=len,
        ),
    ],
)
def test_references_are_refused_where_the_rows_in_training_are_unknown(records, load):
    with pytest.raises(SettingError, match="all_rows_in_training=True"):
        next(iter(load(dataset_of(records, reference=Reference()))))
    assert next(iter(load(dataset_of(records, reference=Reference(), all_rows_in_training=True))))


def test_a_stock_loader_over_a_plan_of_all_rows_needs_no_telling(records):
    sampler = fastio.BucketSampler([1] * 12, batch_size=3)
    dataset = dataset_of(records, reference=Reference())
    stock = DataLoader(dataset, batch_sampler=sampler, collate_fn=fastio.collate)
    assert len(pairs_of(stock)) == 12


def test_a_corpus_of_speakers_with_one_clip_each_is_refused(records):
    with pytest.raises(SettingError, match="3 without another row of their group"):
        dataset_of(records[:3], reference=Reference())
