"""Packing where it meets a RowTokenizer, references, `Speed` and stored codes."""

from itertools import chain

import numpy as np
import pytest
import torch
from transformers import DataCollatorWithFlattening

import fastio
from fastio.errors import SettingError
from fastio.loader import windowed
from tests.cache.test_precompute_fn import Codec, codes_of
from tests.loading.helpers import assert_same_batches, dataset_of, rows_of

flatten = DataCollatorWithFlattening(return_flash_attn_kwargs=True)
PROMPTS = fastio.Reference(crop=False, min_seconds=0.3, max_seconds=1)


def with_slots(row):
    slots = row["features_lens"] + row.get("reference_features_lens", 0)
    text = list((row["text"] + row.get("reference_text", "")).encode())
    return {
        "input_ids": [1] * slots + text,
        "attention_mask": [1] * (slots + len(text)),
        "labels": [-100] * slots + text,
        "is_audio": [True] * slots + [False] * len(text),
    }


def with_codes(row):
    prompt = [*row["reference_text"].encode(), *row["reference_codes"][0]]
    return {
        "input_ids": [*prompt, *row["codes"][0]],
        "labels": [-100] * len(prompt) + [*row["codes"][0]],
    }


@pytest.mark.parametrize("planner", ["whole", "windows", "mix"])
@pytest.mark.parametrize("varying", [{}, {"reference": PROMPTS, "augment": fastio.augment.Speed()}])
def test_no_pack_exceeds_its_budget(records, planner, varying, monkeypatch):
    if planner == "windows":
        monkeypatch.setattr(windowed, "MAX_ROWS_AT_ONCE", 1)
    tokenizer = fastio.RowTokenizer(with_slots)
    dataset = dataset_of(records, features="vits-mel", tokenizer=tokenizer, **varying)
    source, steps = (fastio.Mix({"all": dataset}), 9) if planner == "mix" else (dataset, None)
    loader = fastio.Loader(source, max_batch_tokens=900, pack=True, shuffle=True, steps=steps)
    for _ in range(2):
        batches = list(loader)
        assert len(batches) == len(loader)
        assert steps or sorted(chain(*rows_of(batches))) == list(range(41))
        for batch in batches:
            texts = zip(batch["text"], batch.get("reference_text", [""] * 99), strict=False)
            slots = batch["features_lens"] + batch.get("reference_features_lens", 0)
            rows = [
                with_slots({"text": "".join(text), "features_lens": count})
                for text, count in zip(texts, slots.tolist(), strict=True)
            ]
            expected = flatten(rows)
            assert_same_batches([{key: batch[key] for key in expected}], [expected])
            assert torch.equal(batch["is_audio"], batch["input_ids"] == 1)
            assert batch["input_ids"].shape[1] <= 900 and "attention_mask" not in batch
    assert not loader.stats()["budget_overruns"]


def test_stored_codes_are_packed_with_their_prompts(records, tmp_path):
    options = {"fn": Codec(), "key": "codec", "drop": "audio", "progress": False}
    fastio.precompute(fastio.Corpus.from_records(records), tmp_path, **options)
    tokenizer = fastio.RowTokenizer(with_codes, key="with_codes")
    dataset = fastio.SpeechDataset(tmp_path, tokenizer=tokenizer, reference=PROMPTS)
    codes = [codes_of(record["path"]) for record in records]
    for batch in fastio.Loader(dataset, max_batch_tokens=1500, pack=True, shuffle=True):
        rows = []
        for row, other in zip(batch["index"], batch["reference_index"], strict=True):
            assert row != other and records[row]["speaker"] == records[other]["speaker"]
            prompt = {"reference_text": records[other]["text"], "reference_codes": codes[other]}
            rows.append(with_codes({"codes": codes[row], **prompt}))
        expected = flatten(rows)
        assert_same_batches([{key: batch[key] for key in expected}], [expected])
        assert batch["input_ids"].shape[1] <= 1500


def test_kept_tokens_follow_the_stored_codes(records, tmp_path):
    tokenizer = fastio.RowTokenizer(lambda row: row["codes"][0], key="first codebook")
    corpus = fastio.Corpus.from_records(records[:5])
    for levels in (100, 10):
        folder = tmp_path / str(levels)
        fastio.precompute(corpus, folder, fn=Codec(levels), key="codec", drop="audio")
        for item in fastio.SpeechDataset(folder, tokenizer=tokenizer):
            assert torch.equal(item["tokens"], item["codes"][0].long())


@pytest.mark.parametrize("split", ["train-clean-100", "dev-clean"])
def test_whole_prompts_leave_packs_80_percent_full(data, split):
    seconds = np.genfromtxt(
        data / "durations" / f"librispeech_{split}.tsv", skip_header=1, usecols=0
    )
    rows = [
        {"id": row, "text": "a", "duration": each, "speaker": row // 70}
        for row, each in enumerate(seconds[:2700].tolist())
    ]
    dataset = fastio.SpeechDataset(
        fastio.Corpus.from_records(rows, columns={"path": None}),
        tokenizer=fastio.RowTokenizer(
            lambda row: np.ones(int(50 * (row["duration"] + row["reference_duration"])), int)
        ),
        reference=fastio.Reference(crop=False, min_seconds=3, max_seconds=10),
    )
    loader = fastio.Loader(dataset, max_batch_tokens=8192, pack=True, shuffle=True, seed=0)
    sizes = [batch["tokens"].shape[1] for batch in loader]
    assert max(sizes) <= 8192 and np.mean(sizes) > 0.8 * 8192


def test_cached_keeps_a_row_tokenizers_arrays(records, tmp_path):
    dataset = dataset_of(records, features="vits-mel", tokenizer=fastio.RowTokenizer(with_slots))
    stored = fastio.cached(dataset, tmp_path, key="rows")
    for options in ({}, {"pack": True}):
        assert_same_batches(*(fastio.Loader(each, 8, **options) for each in (stored, dataset)))


def test_tokens_that_cannot_be_stored_are_refused(records, tmp_path):
    options = {"features": "vits-mel", "tokenizer": fastio.RowTokenizer(with_slots)}
    with pytest.raises(SettingError, match=r"use precompute\(fn=\)"):
        fastio.cached(dataset_of(records, reference=PROMPTS, **options), tmp_path, key="rows")
    corpus = fastio.Corpus.from_records(records)
    for tokenizer in (options["tokenizer"], lambda text: {"input_ids": [1], "labels": [2]}):
        with pytest.raises(SettingError, match="to the SpeechDataset that opens it"):
            fastio.precompute(corpus, tmp_path, features="vits-mel", tokenizer=tokenizer)
