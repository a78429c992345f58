"""`Loader(pack=True)`, against transformers' own collator and a real model."""

from itertools import chain

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset
from transformers import DataCollatorWithFlattening, Qwen2Config, Qwen2ForCausalLM

import fastio
from fastio.diagnose.recording.batches import count_rows
from fastio.errors import SettingError
from fastio.loader import windowed
from tests.loading.helpers import assert_same_batches, dataset_of, rows_of

flatten = DataCollatorWithFlattening(return_flash_attn_kwargs=True)
LENGTHS = [3 + row * 37 % 29 for row in range(60)]


def sequences(form=list, *, labels=True):
    rows = []
    for row, length in enumerate(LENGTHS):
        ids = [(row + 5 * place) % 50 for place in range(length)]
        own = {"labels": form([-100] * (row % 3) + ids[row % 3 :])} if labels else {}
        rows.append({"input_ids": form(ids), "attention_mask": form([1] * length), **own})
    return rows


def packed(dataset, budget=100, **options):
    options = {"shuffle": True, "seed": 0, **options}
    return fastio.Loader(dataset, lengths=LENGTHS, max_batch_length=budget, pack=True, **options)


def only(batch, keys):
    return {key: batch[key] for key in keys}


@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
@pytest.mark.parametrize("labels", [True, False])
def test_a_batch_equals_the_flattening_collators(form, labels):
    rows = sequences(form, labels=labels)
    loader = packed(rows)
    expected = [flatten([rows[row] for row in batch]) for batch in loader.batch_sampler.plan(0)]
    assert_same_batches(loader, expected)
    assert len(loader) <= sum(LENGTHS) // 100 + 2


def test_without_a_plan_batches_are_only_flattened():
    rows = sequences()
    rows[1] = {key: [] for key in rows[0]}
    assert_same_batches(fastio.Loader(rows, 7, pack=True), DataLoader(rows, 7, collate_fn=flatten))
    bare, named = [[4, 5, 6], [7]], [{"input_ids": [4, 5, 6]}, {"input_ids": [7]}]
    assert_same_batches(fastio.Loader(bare, 2, pack=True), [flatten(named)])


def test_a_monitor_counts_the_rows_of_a_pack():
    assert sum(map(count_rows, packed(sequences()))) == len(LENGTHS)


def test_a_collate_fn_does_its_own_packing():
    assert_same_batches(packed(sequences(), collate_fn=flatten), packed(sequences()))


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("multiple", [None, 50])
def test_qwen2_has_the_same_loss_as_on_padded_rows(attention, multiple):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "attn_implementation": attention}
    model = Qwen2ForCausalLM(Qwen2Config(vocab_size=50, initializer_range=0.5, **sizes, **heads))
    rows = sequences()
    loader = packed(rows, pad_to_tokens=multiple)
    for batch, numbers in zip(loader, loader.batch_sampler.plan(0), strict=True):
        assert batch["input_ids"].shape[1] % (multiple or 1) == 0
        expected = model(**fastio.collate([rows[row] for row in numbers])).loss
        torch.testing.assert_close(model(**batch, use_cache=False).loss, expected)


def test_only_integers_that_are_as_long_as_the_ids_are_packed():
    rows = [
        {
            "input_ids": np.arange(2 * length).reshape(2, -1),
            "is_audio": np.arange(length) > 1,
            "position_ids": np.arange(length) + 2,
            "feature_mask": np.ones(7, int),
            "voice": np.ones(length, np.float32),
            "labels": length,
        }
        for length in (2, 3)
    ]
    [batch] = fastio.Loader(rows, 2, pack=True)
    assert batch["input_ids"].tolist() == [[[0, 1, 0, 1, 2], [2, 3, 3, 4, 5]]]
    assert batch["is_audio"].tolist() == [[False] * 4 + [True]]
    assert batch["position_ids"].tolist() == [[2, 3, 2, 3, 4]]
    assert [batch[key].shape for key in ("feature_mask", "voice")] == [(2, 7), (2, 3)]
    assert batch["labels"].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"input_ids": [1, 2], "attention_mask": [1, 0]}, {}, "rows without padding"),
        ({"input_ids": [1, 2], "labels": [1]}, {}, "one of 'labels' for each of 'input_ids'"),
        ({"ids": [1, 2]}, {}, "integer 'input_ids' or 'tokens'"),
        ({"input_ids": [0.5]}, {}, "integer 'input_ids' or 'tokens'"),
        (([1, 2], 0), {}, "integer 'input_ids' or 'tokens'"),
        ([1], {"batch_size": None}, "are for batches"),
        ([1], {"lengths": [1], "max_batch_length": 10, "pad_to_tokens": 4}, "past its budget"),
        ([1], {"collate_fn": flatten, "pad_to_tokens": 4}, "does not go with a collate_fn"),
    ],
)
def test_what_cannot_be_packed_is_refused(row, options, message):
    with pytest.raises(SettingError, match=message):
        list(fastio.Loader([row], pack=True, **options))


def test_speech_needs_a_tokenizer(records):
    with pytest.raises(SettingError, match="needs a tokenizer"):
        fastio.Loader(dataset_of(records), 4, pack=True)


class OwnItems(fastio.SpeechDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)


def wrapped(kind, records, folder):
    options = {"features": "vits-mel", "tokenizer": fastio.Characters()}
    dataset = dataset_of(records, **options)
    if kind == "concatenated":
        return ConcatDataset([Subset(dataset, range(20)), Subset(dataset, range(20, 41))])
    if kind == "cached":
        return fastio.cached(dataset, folder, key="rows")
    return OwnItems(dataset.corpus, **options) if kind == "subclass" else dataset


@pytest.mark.parametrize("kind", ["plain", "concatenated", "cached", "subclass", "windows"])
def test_speech_is_packed_beside_its_padded_audio(kind, records, tmp_path, monkeypatch):
    if kind == "windows":
        monkeypatch.setattr(windowed, "MAX_ROWS_AT_ONCE", 1)
    dataset = wrapped(kind, records, tmp_path)
    loader = fastio.Loader(dataset, max_batch_tokens=120, pack=True, shuffle=True, seed=1)
    batches = list(loader)
    assert ("window_rows" in loader.state_dict()["fingerprint"]) == (kind == "windows")
    assert sorted(chain(*rows_of(batches))) == list(range(41))
    assert len(batches) == len(loader) and not loader.stats()["budget_overruns"]
    assert 0.85 < sum(batch["tokens"].numel() for batch in batches) / (120 * len(batches)) <= 1
    for batch in batches:
        items = [dataset[row] for row in batch["index"]]
        expected = flatten([{"input_ids": item["tokens"]} for item in items])
        expected["tokens"] = expected.pop("input_ids")
        assert_same_batches([batch], [fastio.collate(items) | expected])
    loader.set_epoch(0)
    stock = DataLoader(
        loader.dataset, batch_sampler=loader.batch_sampler, collate_fn=loader.collate_fn
    )
    assert_same_batches(stock, batches)


def test_back_ends_processes_and_transforms_get_the_same_packs(records, tmp_path):
    dataset = wrapped("plain", records, tmp_path)
    keys = ["tokens", "labels", "position_ids", "cu_seq_lens_q", "max_length_k"]

    def batches(**options):
        options |= {"transform": lambda batch: only(batch, keys), "pad_to_tokens": 64}
        return list(fastio.Loader(dataset, max_batch_tokens=128, pack=True, **options))

    assert {batch["tokens"].shape[1] for batch in batches()} <= {64, 128}
    assert_same_batches(batches(backend="torch"), batches())
    assert_same_batches(batches(threads=False, num_workers=1), batches())


@pytest.mark.parametrize("world_size", [1, 2])
def test_a_mix_packs_and_resumes(records, world_size):
    parts = {
        name: dataset_of(own * 20, tokenizer=fastio.Characters())
        for name, own in (("a", records[:20]), ("b", records[20:]))
    }

    def loader(rank):
        options = {"seed": 0, "rank": rank, "world_size": world_size, "steps": 30}
        return fastio.Loader(fastio.Mix(parts), max_batch_tokens=120, pack=True, **options)

    ranks = [list(loader(rank)) for rank in range(world_size)]
    batches = list(chain(*ranks))
    sizes = [batch["tokens"].shape[1] for batch in batches]
    assert max(sizes) <= 120 and np.mean(sizes) > 0.94 * 120
    drawn = [row for b in batches for row in zip(b["source"], b["index"].tolist(), strict=True)]
    assert len(set(drawn)) == len(drawn)
    first, later = loader(0), loader(0)
    for _ in zip(range(11), first, strict=False):
        state = first.state_dict()
    later.load_state_dict(state)
    assert_same_batches(later, ranks[0][11:])
