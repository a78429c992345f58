"""Items keep their meaning in a program's own containers, loaders and copies."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import ConcatDataset, DataLoader, Subset

import fastio
from fastio.errors import SettingError
from tests.loading.helpers import assert_same_batches, dataset_of


class Tokenizer:
    pad_id = 7

    def __call__(self, text):
        return [1] * len(text)


class Wrapper:
    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, row):
        return {**self.dataset[row]}


@pytest.fixture
def items(records):
    features = fastio.Features.preset("kaldi", pad_value=-5)
    return list(dataset_of(records[:3], features=features, tokenizer=Tokenizer()))


@pytest.mark.parametrize(
    "change",
    [
        dict,
        copy.copy,
        lambda item: {**item, "more": 1},
        lambda item: item | {"features": item["features"] * 1},
        lambda item: {**item, "tokens": item["tokens"].tolist()},
        lambda item: {**pickle.loads(pickle.dumps(item))},
    ],
)
def test_a_dict_made_from_an_item_is_padded_as_its_dataset_says(items, change):
    batch, expected = fastio.collate(list(map(change, items))), fastio.collate(items)
    assert (expected["features"] == -5).any() and expected["tokens"].max() == 7
    assert_same_batches([{key: batch[key] for key in expected}], [expected])


def test_so_are_values_under_other_keys_and_in_tuples(items):
    expected = fastio.collate(items)
    renamed = fastio.collate([{"labels": item["tokens"], "x": item["features"]} for item in items])
    features, tokens = fastio.collate([(item["features"], item["tokens"]) for item in items])
    assert renamed["x"].equal(expected["features"]) and features.equal(expected["features"])
    assert tokens.equal(expected["tokens"]) and renamed["labels"].min() == -100


def test_a_dict_that_has_lost_its_padding_is_refused_with_a_remedy(items):
    bare = [{**item, "features": item["features"] * 1, "tokens": [1]} for item in items]
    with pytest.raises(SettingError, match="pad_values="):
        fastio.collate(bare)
    batch = fastio.collate(bare, pad_values={"features": -5, "tokens": 7})
    assert batch["features"].equal(fastio.collate(items)["features"])


def test_a_wrappers_own_lengths_and_axes_are_kept(items):
    changed = [{**each, "features": each["features"].T, "tokens_lens": 1} for each in items]
    batch, expected = fastio.collate(changed), fastio.collate(items)
    assert batch["features"].equal(expected["features"].mT)
    assert batch["features_lens"].equal(expected["features_lens"])
    assert batch["tokens_lens"].tolist() == [1] * 3


@pytest.mark.parametrize("change", [dict, lambda item: (item["features"], item["tokens"])])
def test_cached_keeps_the_padding_of_a_wrappers_items(items, tmp_path, change):
    for _ in range(2):
        batch = fastio.collate(list(fastio.cached(list(map(change, items)), tmp_path, key="a")))
        tokens = batch["tokens"] if change is dict else batch[1]
        assert tokens.equal(fastio.collate(items)["tokens"])


def test_a_plain_dict_of_an_item_loads_safely(items):
    torch.save(dict(items[0]), file := io.BytesIO())
    file.seek(0)
    assert torch.load(file, weights_only=True)["tokens_lens"] == len(items[0]["tokens"])


@pytest.mark.parametrize("default", [torch.float32, torch.bfloat16, torch.float64])
def test_floats_are_collated_in_one_type_whatever_torchs_default(default):
    items = [{"list": [0.1] * n, "rows": [[0.1, 1]] * n, "number": 0.1} for n in (0, 2)][::-1]
    items[1]["rows"] = [[1, 2]]
    torch.set_default_dtype(default)
    try:
        batch = fastio.collate(items)
    finally:
        torch.set_default_dtype(torch.float32)
    assert [each.dtype for each in batch.values()] == [torch.float32, torch.float32, torch.float64]


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, lambda row: list(np.array(row))])
@pytest.mark.parametrize("rows", [[[1, 2**40], [3]], [[1], [2.5, 3]], [[True], [False, True]]])
def test_rows_of_numbers_are_padded_as_torch_pads_them(form, rows):
    dtype = torch.tensor([value for row in rows for value in row]).dtype
    expected = pad_sequence([torch.tensor(row, dtype=dtype) for row in rows], batch_first=True)
    batch = fastio.collate(list(map(form, rows)))
    assert batch.to(dtype).equal(expected) and batch.is_floating_point() == dtype.is_floating_point


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda d: pickle.loads(pickle.dumps(d))]
)
def test_a_copy_of_a_dataset_keeps_its_tokenizer(records, duplicate):
    dataset = dataset_of(records[:2], tokenizer=fastio.Characters(" wordne"))
    twin = duplicate(duplicate(dataset))
    assert list(twin.tokenizer("word")) == list(dataset.tokenizer("word"))


def test_a_lambda_survives_a_deep_copy_and_is_missed_by_name_after_pickling(records):
    dataset = dataset_of(records[:2], tokenizer=lambda text: [len(text)])
    assert copy.deepcopy(dataset).tokenizer("ab") == [2]
    twin = pickle.loads(pickle.dumps(dataset))
    assert twin[0]["tokens"].equal(dataset[0]["tokens"])
    with pytest.raises(SettingError, match="top level of a module"):
        _ = twin.tokenizer


@pytest.mark.parametrize("column", ["speaker", "language"])
@pytest.mark.parametrize("wrap", [lambda each: each, lambda each: Subset(each, [0]), Wrapper])
def test_a_stock_loader_never_gives_two_names_one_number(records, column, wrap):
    def load(**options):
        parts = [
            fastio.SpeechDataset(
                fastio.Corpus.from_records([{**records[0], column: name}], **options)
            )
            for name in ("de", "en")
        ]
        loader = DataLoader(ConcatDataset(list(map(wrap, parts))), collate_fn=fastio.collate)
        return [batch[column].item() for batch in loader]

    with pytest.raises(SettingError, match=f"{column}_map="):
        load()
    assert load(**{f"{column}_map": {"de": 0, "en": 1}}) == [0, 1]


def test_a_stock_loader_refuses_two_alphabets(records):
    parts = [
        dataset_of(records[:1], tokenizer=fastio.Characters(s)) for s in (" wordne", " endrow")
    ]
    with pytest.raises(SettingError, match="two symbols"):
        list(DataLoader(ConcatDataset(parts), collate_fn=fastio.collate))


def test_member_is_each_rows_place_in_the_outermost_concatenation(records):
    part = dataset_of(records[:2], origin=True)
    dataset = ConcatDataset([ConcatDataset([part, part]), Subset(part, [1]), part])
    [batch] = fastio.Loader(Subset(dataset, [6, 0, 4, 3]), 4)
    assert batch["member"].tolist() == [2, 0, 1, 0]


def test_a_subclass_that_batches_its_own_way_is_refused_not_bypassed(records):
    class Batched(fastio.SpeechDataset):
        def __getitems__(self, rows):
            return rows

    with pytest.raises(SettingError, match="__getitems__"):
        fastio.Loader(Batched(fastio.Corpus.from_records(records)))
