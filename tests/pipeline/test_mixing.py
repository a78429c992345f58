"""Batches whose rows come from several datasets."""

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset, WeightedRandomSampler

import fastio
from fastio import _core, augment
from fastio.errors import AudioError, SettingError
from tests.augment.helpers import read
from tests.cache.helpers import epoch, precompute
from tests.loading.helpers import assert_same_batches, dataset_of, vits_dataset

RANDOM = {"augment": augment.Gain(), "segment_samples": 512}


def distinct_rows(loader, key="audio"):
    return len({row.numpy().tobytes() for batch in loader for row in batch[key]})


def test_a_concatenation_gives_the_batches_of_one_dataset(records, tmp_path):
    precompute(
        records[8:],
        tmp_path,
        features=vits_dataset(records).features,
        audio=True,
        tokenizer=fastio.Characters(),
    )
    parts = [vits_dataset(records[:4]), vits_dataset(records[4:8], cache="memory")]
    mixed = ConcatDataset([*parts, fastio.SpeechDataset(tmp_path)])
    ours, theirs = (epoch(each, shuffle=True, seed=0)[0] for each in (mixed, vits_dataset(records)))
    assert_same_batches(ours, [batch | {"index": batch["index"] % 4} for batch in theirs])


@pytest.mark.parametrize("parts", [1, 12, 300])
def test_a_batch_is_one_native_call_however_many_parts_it_has(records, monkeypatch, parts):
    dataset = ConcatDataset([dataset_of(records[:2]) for _ in range(parts)])
    jobs, new_job = [], _core.BatchJob
    monkeypatch.setattr(_core, "BatchJob", lambda *args: jobs.append(1) or new_job(*args))
    assert len(epoch(dataset, 24, shuffle=True)[0]) == len(jobs)


def test_parts_keep_their_own_transforms_and_their_own_way_with_bad_rows(records, tmp_path):
    gone = {"path": str(tmp_path / "gone.wav"), "text": "a", "speaker": "b"}
    loud = dataset_of([*records[:3], gone], augment=augment.Gain(db=20), on_error="skip")
    [batch] = fastio.Loader(ConcatDataset([loud, dataset_of(records[:3])]), 7)
    assert list(loud.skipped_rows) == [3]
    np.testing.assert_allclose(batch["audio"][:3], 10 * batch["audio"][3:], rtol=1e-6)
    with pytest.raises(AudioError, match=r"gone\.wav"):
        list(fastio.Loader(ConcatDataset([loud, dataset_of([*records[:3], gone])]), 8))


def test_parts_may_list_their_features_in_any_order(records):
    features = {"spec": "vits-linear", "mel": "vits-mel", "other": "hifigan"}
    parts = [
        dataset_of(records[:2], features=dict(order(features.items())))
        for order in (list, reversed)
    ]
    [batch] = fastio.Loader(ConcatDataset(parts), 4)
    assert all(torch.equal(batch[key][:2], batch[key][2:]) for key in features)


@pytest.mark.parametrize("is_precomputed", [False, True])
def test_two_alphabets_are_refused(records, tmp_path, is_precomputed):
    first = dataset_of(records, tokenizer=fastio.Characters(" wordne"))
    if is_precomputed:
        precompute(records, tmp_path, tokenizer=first.tokenizer)
        first = fastio.SpeechDataset(tmp_path)
    fastio.Loader(
        ConcatDataset([first, dataset_of(records, tokenizer=fastio.Characters(" wordne"))])
    )
    with pytest.raises(SettingError, match="one id would mean two symbols"):
        fastio.Loader(
            ConcatDataset([first, dataset_of(records, tokenizer=fastio.Characters(" endrow"))])
        )


@pytest.mark.parametrize(
    "options", [{"tokenizer": fastio.Characters()}, {"audio": {"wave": 22050}}]
)
def test_other_keys_are_refused_before_the_first_batch(records, options):
    with pytest.raises(SettingError, match="same outputs"):
        fastio.Loader(ConcatDataset([dataset_of(records), dataset_of(records, **options)]))


def test_rows_of_a_part_without_speakers_get_minus_one(records):
    nameless = dataset_of([{"path": record["path"]} for record in records[:3]])
    loader = fastio.Loader(ConcatDataset([nameless, dataset_of(records[:3])]), 2)
    assert [batch["speaker"].tolist() for batch in loader] == [[-1, -1], [-1, 1], [2, 0]]


def test_speakers_get_the_numbers_that_joining_the_corpora_gives(records):
    named = [{**record, "speaker": name} for record, name in zip(records, "xyzbyc", strict=False)]
    corpora = [fastio.Corpus.from_records(each) for each in (named[:3], named[3:])]
    [batch] = fastio.Loader(ConcatDataset(map(fastio.SpeechDataset, corpora)), 6)
    numbers = (corpora[0] + corpora[1]).speaker_map
    assert batch["speaker"].tolist() == [numbers[name] for name in "xyzbyc"] == [2, 3, 4, 0, 3, 1]


def test_row_i_of_each_part_has_draws_of_its_own(records):
    dataset = dataset_of(records[:3], **RANDOM)
    assert distinct_rows(fastio.Loader(ConcatDataset([dataset, dataset]), 4)) == 6
    assert (
        distinct_rows(fastio.Loader(ConcatDataset([dataset, dataset_of(records[:3], **RANDOM)]), 4))
        == 6
    )
    assert distinct_rows(fastio.Loader(Subset(dataset, [1, 1, 1, 2]), 3)) == 4
    masked = [dataset_of(records[:1], features="nemo", augment=augment.SpecAugment()) for _ in "ab"]
    assert distinct_rows(fastio.Loader(ConcatDataset(masked), 2), "features") == 2


def test_a_row_that_is_drawn_twice_has_draws_of_its_own(records):
    dataset = dataset_of(
        [{**r, "speaker": "ab"[row == 0]} for row, r in enumerate(records)], **RANDOM
    )
    options = {"shuffle": True, "balance": "speaker", "seed": 0}
    loader = fastio.Loader(dataset, 2, **options)
    assert sum(batch["index"].tolist().count(0) for batch in loader) > 3
    assert distinct_rows(loader) == 12
    ranks = [fastio.Loader(dataset, 2, rank=rank, world_size=2, **options) for rank in (0, 1)]
    assert distinct_rows([*ranks[0], *ranks[1]]) == 12
    sampler = WeightedRandomSampler([1] + [0] * 11, 8)
    assert distinct_rows(fastio.Loader(dataset, 2, sampler=sampler)) == 8
    assert distinct_rows([fastio.collate(dataset.__getitems__([0, 0, 0]))]) == 3


def test_a_joined_row_is_its_parts_end_to_end(records):
    corpus = fastio.Corpus.from_records(records).joined(4, gap_seconds=0.1)
    by_id = {
        row.id: read(record)
        for row, record in zip(fastio.Corpus.from_records(records), records, strict=True)
    }
    dataset = fastio.SpeechDataset(corpus, cache="memory")
    assert len(corpus) < 6
    for row in [*range(len(corpus))] * 2:
        pieces = [piece for part in corpus[row].parts for piece in (np.zeros(2205), by_id[part.id])]
        assert np.array_equal(dataset[row]["audio"], np.concatenate(pieces[1:]))
