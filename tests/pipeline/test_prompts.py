"""References that are whole rows, as the prompts of codec language models are."""

from collections import Counter

import numpy as np
import pytest
import scipy.stats
import torch
from torch.utils.data import ConcatDataset, Subset, SubsetRandomSampler

import fastio
from fastio import Reference, RowTokenizer, augment
from fastio.errors import SettingError, TextError
from tests.augment.helpers import items_of
from tests.loading.helpers import assert_same_batches, dataset_of, write_clips

WHOLE = Reference(crop=False)


def epochs(dataset, count=1, **options):
    loader = fastio.Loader(dataset, **{"num_workers": 0, "seed": 0, "shuffle": True, **options})
    return [batch for _ in range(count) for batch in loader]


def pairs_of(batches):
    columns = ((b["index"].tolist(), b["reference_index"].tolist()) for b in batches)
    return [pair for rows, references in columns for pair in zip(rows, references, strict=True)]


def codec_rows(count, speakers, seed=0):
    """Ten frames a second, with texts whose length has nothing to do with that."""
    random = np.random.default_rng(seed)
    return [
        {"id": f"u{n}", "text": "a" * int(random.integers(1, 40)), "speaker": f"s{n % speakers}"}
        | {"duration": frames / 10, "codes": random.integers(1, 99, frames).tolist()}
        for n, frames in enumerate(random.integers(10, 150, count).tolist())
    ]


def prompted(row):
    text = [ord(c) for c in row["reference_text"] + row["text"]]
    return [*text, *row["reference_codes"], *row["codes"]]


def assert_prompted(batch, rows):
    for place, (row, reference) in enumerate(pairs_of([batch])):
        other = {f"reference_{key}": value for key, value in rows[reference].items()}
        expected = prompted(rows[row] | other)
        assert batch["tokens"][place, : batch["tokens_lens"][place]].tolist() == expected


def test_an_uncropped_reference_brings_its_text_and_tokens(records):
    tokenizer = fastio.Characters()
    for reference in (Reference(), WHOLE, Reference(crop=False, max_seconds=1.4)):
        dataset = dataset_of(records, tokenizer=tokenizer, reference=reference)
        for item in items_of(dataset):
            text = dataset.corpus[item["reference_index"]].text
            assert item["reference_text"] == text
            assert item["reference_tokens"].tolist() == tokenizer(text)
    assert "reference_tokens" not in dataset_of(records, reference=WHOLE)[0]
    cropped = dataset_of(records, tokenizer=tokenizer, reference=Reference(max_seconds=0.5))
    assert not {"reference_text", "reference_tokens"} & cropped[0].keys()
    [batch] = epochs(ConcatDataset([dataset, cropped]), batch_size=99)
    assert "reference_audio" in batch and "reference_text" not in batch


def test_only_whole_clips_within_the_bounds_are_drawn_and_each_as_often(records):
    reference = Reference(by=None, crop=False, min_seconds=0.6, max_seconds=1.2)
    dataset = dataset_of(records, reference=reference)
    seconds = dataset.corpus.durations
    fitting = np.flatnonzero((seconds >= 0.6) & (seconds <= 1.2)).tolist()
    assert 2 < len(fitting) < len(dataset) == 12
    batches = epochs(dataset, 60, batch_size=12)
    counts = Counter(pairs_of(batches))
    assert set(counts) == {(a, b) for a in range(12) for b in fitting if a != b}
    outside = [count for (row, _), count in counts.items() if row not in fitting]
    assert scipy.stats.chisquare(outside).pvalue > 0.01
    lens = batches[0]["reference_audio_lens"] / 22050
    assert np.allclose(lens, seconds[batches[0]["reference_index"]])


def test_min_seconds_goes_with_cropping_too(records):
    dataset = dataset_of(records, reference=Reference(None, 1.0, min_seconds=1.0))
    assert {item["reference_audio_lens"] for item in items_of(dataset)} == {22050}


def test_rows_with_nothing_to_draw_are_left_out_and_counted():
    seconds = {"enough": [4, 5, 12], "one": [4, 12, 12], "none": [1, 12]}
    rows = [
        {"text": "a", "codes": [1], "speaker": name, "duration": each}
        for name, listed in seconds.items()
        for each in listed
    ]
    bounds = {"crop": False, "min_seconds": 3, "max_seconds": 10}
    dataset = dataset_of(rows, reference=Reference(**bounds))
    assert dataset.corpus.speakers == ["enough"] * 3
    assert dataset.filtered_rows == {"no_reference": 5}
    dataset = dataset_of(rows, reference=Reference(allow_self=True, **bounds))
    assert dataset.filtered_rows == {"no_reference": 2}
    assert [item["reference_index"] for item in items_of(dataset)[3:]] == [3, 3, 3]
    with pytest.raises(SettingError, match=r"leaves such rows out$"):
        fastio.Loader(Subset(dataset, [0, 1, 4]), 2)


def test_by_may_name_several_columns():
    rows = [row | {"mood": "ab"[n // 12]} for n, row in enumerate(codec_rows(24, 3))]
    rows.append(rows[0] | {"mood": None})
    dataset = dataset_of(rows, reference=Reference(by=("speaker", "mood")))
    assert dataset.filtered_rows == {"no_reference": 1}
    assert set(pairs_of(epochs(dataset, 30, batch_size=24))) == {
        (a, b)
        for a in range(24)
        for b in range(24)
        if a != b and (a % 3, a // 12) == (b % 3, b // 12)
    }


def test_with_crop_false_it_brings_its_extra_columns():
    rows = codec_rows(9, 2)
    for item in items_of(dataset_of(rows, extra="codes", reference=WHOLE)):
        assert item["reference_codes"].tolist() == rows[item["reference_index"]]["codes"]


def test_wrong_settings_are_refused():
    for options in (
        {"min_seconds": 5, "max_seconds": 4},
        {"min_seconds": -1},
        {"by": ("speaker", None)},
        {"column": "ref", "min_seconds": 1},
        {"column": "ref", "max_seconds": 1, "crop": False},
    ):
        with pytest.raises(SettingError):
            Reference(**options)
    rows = codec_rows(9, 2)
    with pytest.raises(SettingError, match=r"Reference\(crop=False\)"):
        dataset_of(rows, extra="codes", reference=Reference(max_seconds=3))
    untimed = [{key: row[key] for key in ("text", "speaker", "codes")} for row in rows]
    with pytest.raises(SettingError, match="a duration column"):
        dataset_of(untimed, reference=Reference(crop=False, max_seconds=3))
    assert len(dataset_of(untimed, reference=WHOLE)) == 9


def test_a_row_tokenizer_sees_the_reference_that_the_batch_has(records):
    def function(row):
        return [row["reference_features_lens"], len(row["reference_text"]), row["features_lens"]]

    options = {"features": "f5", "reference": WHOLE, "augment": augment.Speed()}
    dataset = dataset_of(records, tokenizer=RowTokenizer(function), **options)
    for batch in epochs(dataset, 2, batch_size=5):
        assert torch.equal(batch["tokens"][:, 0], batch["reference_features_lens"])
        assert batch["tokens"][:, 1].tolist() == list(map(len, batch["reference_text"]))
        assert torch.equal(batch["tokens"][:, 2], batch["features_lens"])


def test_a_row_tokenizer_sees_only_the_lens_of_a_crop_or_a_file(records):
    rows = [record | {"prompt": records[0]["path"]} for record in records]
    tokenizer = RowTokenizer(lambda row: [1] * (row["reference_audio_lens"] // 100), key="lens")
    for reference in (Reference(max_seconds=0.7), Reference(column="prompt")):
        [batch] = epochs(dataset_of(rows, tokenizer=tokenizer, reference=reference), batch_size=12)
        assert torch.equal(batch["tokens_lens"], batch["reference_audio_lens"] // 100)
        with pytest.raises(TextError, match="KeyError: 'reference_text'"):
            dataset_of(rows, tokenizer=RowTokenizer(prompted), reference=reference)


def test_the_plan_allows_for_exactly_the_longest_prompt_in_tokens():
    rows = codec_rows(30, 5)
    dataset = dataset_of(rows, tokenizer=RowTokenizer(prompted), reference=WHOLE)
    batches, longest = epochs(dataset, 50, max_batch_tokens=1500), np.zeros(30)
    for batch in batches:
        assert batch["tokens"].numel() <= 1500
        np.maximum.at(longest, batch["index"].numpy(), batch["tokens_lens"].numpy())
    assert_prompted(batches[0], rows)
    assert dataset.token_counts.tolist() == longest.tolist()


def test_a_large_groups_rows_each_draw_from_one_half_and_all_are_drawn_alike():
    rows = codec_rows(200, 1)
    dataset = dataset_of(rows, tokenizer=RowTokenizer(prompted), reference=WHOLE)
    pairs, seconds = pairs_of(epochs(dataset, 20, batch_size=200)), dataset.corpus.durations
    is_long = np.argsort(np.argsort(seconds, kind="stable")) >= 100
    sides = {(row, is_long[reference]) for row, reference in pairs}
    assert len(sides) == 200 and len({reference for _, reference in pairs}) == 200
    table = Counter((is_long[row], side) for row, side in sides)
    for batch in epochs(dataset, 3, max_batch_tokens=1500):
        assert batch["tokens"].numel() <= 1500
        assert_prompted(batch, rows)
    assert len(table) == 4 and scipy.stats.chisquare(list(table.values())).pvalue > 0.01


@pytest.mark.parametrize("allow_self", [False, True])
def test_a_small_subset_of_a_large_group_draws_from_either_half_within_its_budget(allow_self):
    rows, reference = codec_rows(60, 1), Reference(crop=False, allow_self=allow_self)
    dataset = dataset_of(rows, tokenizer=RowTokenizer(prompted), reference=reference)
    by_length = np.argsort(dataset.corpus.durations).tolist()
    for chosen in (by_length[:6], by_length[-6:], by_length[::59]):
        subset = Subset(dataset, chosen)
        found = epochs(subset, 9, max_batch_tokens=700)
        found += epochs(fastio.Mix({"a": subset}), max_batch_tokens=700, steps=30)
        assert max(batch["tokens"].numel() for batch in found) <= 700
        found += epochs(dataset, batch_size=2, shuffle=False, sampler=SubsetRandomSampler(chosen))
        assert all(row != other and other in chosen for row, other in pairs_of(found))
        for batch in found:
            assert_prompted(batch, rows)
    weights = np.isin(np.arange(60), by_length[-6:])
    with pytest.raises(SettingError, match="with a Subset instead"):
        epochs(dataset, max_batch_tokens=700, weights=weights * 1.0)


def test_a_prompt_that_comes_out_longer_than_planned_is_drawn_again():
    def function(row):
        is_odd_pair = (row["id"], row["reference_id"]) == ("u1", "u2")
        return [1] * (len(row["reference_codes"]) + 500 * is_odd_pair)

    rows = codec_rows(6, 1)
    rows[0]["duration"], rows[2]["codes"] = 0.1, [1]
    dataset = dataset_of(rows, tokenizer=RowTokenizer(function), reference=WHOLE)
    pairs = set(pairs_of(epochs(dataset, 40, batch_size=6)))
    assert {reference for row, reference in pairs if row == 1} == {0, 3, 4, 5}


def test_a_bad_prompt_costs_no_good_row():
    def function(row):
        assert "bad" not in (row["text"], row["reference_text"])
        return prompted(row)

    rows = codec_rows(8, 1)
    rows[0] |= {"text": "bad", "duration": 0.1}
    with pytest.raises(TextError, match=r"\(id u0\), with the reference .*AssertionError"):
        dataset_of(rows, tokenizer=RowTokenizer(function), reference=WHOLE)
    dataset = dataset_of(rows, tokenizer=RowTokenizer(function), reference=WHOLE, on_error="skip")
    for batch in epochs(dataset, 10, batch_size=8):
        assert sorted(batch["index"].tolist()) == [*range(1, 8)]
        assert_prompted(batch, rows)


def test_prompts_stay_within_a_split_and_resume_exactly():
    rows = codec_rows(40, 2)
    dataset = dataset_of(rows, tokenizer=RowTokenizer(prompted, key="resume"), reference=WHOLE)
    options = {"max_batch_tokens": 900, "shuffle": True, "seed": 3}
    first, second = (fastio.Loader(Subset(dataset, range(20)), **options) for _ in range(2))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert_same_batches(second, rest := list(batches))
    assert max(reference for _, reference in pairs_of(rest)) < 20


def test_a_key_spares_the_second_start_its_probes(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path))
    rows = codec_rows(20, 2)
    first = dataset_of(rows, tokenizer=RowTokenizer(prompted, key="k"), reference=WHOLE)
    second = dataset_of(rows, tokenizer=RowTokenizer(lambda row: 1 / 0, key="k"), reference=WHOLE)
    assert second.token_counts.tolist() == first.token_counts.tolist()


def test_budgets_count_the_tokens_and_seconds_of_whole_references(records):
    def part(rows):
        reference = Reference(None, 1.2, crop=False)
        return dataset_of(rows, tokenizer=fastio.Characters(), reference=reference)

    wordy = [record | {"text": record["text"] * 3} for record in records]
    mix = fastio.Mix({"a": part(records), "b": part(wordy)})
    for dataset, options in ((part(records), {}), (mix, {"steps": 40})):
        batches = epochs(dataset, 3, max_batch_tokens=400, max_batch_seconds=9, **options)
        assert max(b["tokens"].numel() + b["reference_tokens"].numel() for b in batches) <= 400
        assert max(b["audio"].numel() + b["reference_audio"].numel() for b in batches) <= 9 * 22050


def total_length(item):
    return item["audio_lens"] // 100 + 10 * len(item["reference_text"])


@pytest.mark.parametrize("speed", [(), augment.OneOf([augment.Speed(), augment.Gain()])])
def test_a_lengths_function_plans_for_the_longest_draw_and_always_alike(records, speed):
    dataset = dataset_of(records, reference=Reference(), augment=speed)
    for each in (dataset, ConcatDataset([Subset(dataset, [0, 3, 1, 4, 7]), dataset])):
        options = {"lengths": total_length, "max_batch_length": 1900}
        batches = epochs(each, 8, collate_fn=list, **options)
        assert max(len(batch) * max(map(total_length, batch)) for batch in batches) <= 1900
        assert_same_batches(epochs(each, **options), epochs(each, **options))
    longest = np.zeros(12)
    for batch in epochs(dataset, 100, batch_size=12, collate_fn=list):
        np.maximum.at(longest, [item["index"] for item in batch], list(map(total_length, batch)))
    assert np.array_equal(fastio.Loader(dataset, **options).lengths, longest)


def test_a_lengths_function_may_give_two_lengths(records):
    def both(item):
        return item["reference_audio_lens"], len(item["reference_text"])

    dataset = dataset_of(records, reference=Reference())
    own = [(item["audio_lens"], len(item["text"])) for item in items_of(dataset)]
    expected = [np.max([own[b] for b in range(a % 3, 12, 3) if b != a], axis=0) for a in range(12)]
    assert np.array_equal(fastio.Loader(dataset, 2, lengths=both).lengths, expected)


def test_a_lengths_function_passes_over_rows_that_will_be_skipped(tmp_path):
    records = write_clips(tmp_path, 9)
    records[4] |= {"path": str(tmp_path / "lost.wav"), "duration": 0.01}
    dataset = dataset_of(records, reference=Reference(), on_error="skip")
    batches = epochs(dataset, lengths=total_length, max_batch_length=3000)
    assert {row for row, _ in pairs_of(batches)} == set(range(9)) - {4}
    assert list(dataset.skipped_rows) == [4]


def test_a_lengths_function_allows_for_cached_references(records, tmp_path):
    def length(item):
        return item["audio_lens"] + item["reference_audio_lens"]

    dataset = fastio.cached(dataset_of(records, reference=Reference()), tmp_path, key="k")
    batches = epochs(dataset, 8, lengths=length, max_batch_length=150_000, collate_fn=list)
    assert max(len(batch) * max(map(length, batch)) for batch in batches) <= 150_000
