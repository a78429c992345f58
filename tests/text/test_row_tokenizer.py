import contextlib
import copy
import json
import os
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset
from typer.testing import CliRunner

import fastio
from fastio import augment
from fastio.cli import app
from fastio.corpus.table.tracks import Tracks
from fastio.dataset import row_tokenizing
from fastio.errors import AudioError, FastioWarning, SettingError, TextError
from fastio.text import RowTokenizer
from fastio.text.table import find_losses
from tests.cache.helpers import precompute
from tests.loading.helpers import assert_same_batches, dataset_of, write_clips

SLOT = 7
FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("clips"), 12, seconds=(0.3, 1.2))


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "user-cache"))


def sequence(row):
    prompt, answer = [SLOT] * row["features_lens"], [100 + ord(c) for c in row["text"]]
    return {"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer}


def lens(row):
    return {f"saw_{key[:-5]}": np.ravel(row[key]) for key in row if key.endswith("_lens")}


class Counting:
    def __init__(self, function=sequence):
        self.function, self.ids = function, []

    def __call__(self, row):
        result = self.function(row)
        self.ids.append(row["id"])
        return result


def of(records, function=sequence, key=None, **options):
    options.setdefault("features", "kaldi")
    return dataset_of(records, tokenizer=RowTokenizer(function, key=key), **options)


def batches(dataset, batch_size=5, **options):
    return list(fastio.Loader(dataset, batch_size, **{"num_workers": 0, "seed": 0, **options}))


def rows_of(found):
    return [row for batch in found for row in batch["index"].tolist()]


def assert_sequences(batch):
    for place, text in enumerate(batch["text"]):
        expected = sequence({"features_lens": int(batch["features_lens"][place]), "text": text})
        for key, pad in (("input_ids", 0), ("labels", -100)):
            count = len(expected[key])
            assert batch[f"{key}_lens"][place] == count and batch[key].dtype == torch.int64
            assert batch[key][place].tolist() == expected[key] + [pad] * (
                len(batch[key][0]) - count
            )


def assert_saw_true_lens(dataset, **options):
    found = batches(dataset, **options)
    assert len(rows_of(found)) == len(dataset)
    for batch in found:
        keys = [key for key in batch if key.startswith("saw_") and not key.endswith("_lens")]
        assert keys
        for key in keys:
            assert batch[key][:, 0].tolist() == batch[f"{key[4:]}_lens"].tolist()


def test_each_array_is_a_padded_key_and_the_function_runs_once(records):
    function = Counting()
    dataset = of(records, function)
    for batch in batches(dataset) + batches(dataset, shuffle=True):
        assert_sequences(batch)
        assert "tokens" not in batch
    assert len(function.ids) == len(records)
    assert dataset.token_counts.tolist() == [len(dataset[i]["input_ids"]) for i in range(12)]
    assert_sequences(fastio.collate([dataset[0], dataset[1], dataset[2]]))


def test_the_function_sees_every_column(records, tmp_path):
    np.save(tmp_path / "codes.npy", np.arange(6).reshape(2, 3))
    extras = {"codes": str(tmp_path / "codes.npy"), "mood": "calm", "stress": [1, 0]}
    rows = [records[0] | extras | {"language": "de", "duration": 0.5}, records[1]]
    seen = []
    of(rows, lambda row: seen.append(row) or [1], features=None, sample_rate=22050)
    assert seen[0].pop("codes").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert seen[0].pop("stress").tolist() == [1, 0]
    assert seen[0] == records[0] | {
        "id": Path(records[0]["path"]).stem,
        "mood": "calm",
        "language": "de",
        "duration": 0.5,
        "audio_lens": soundfile.info(records[0]["path"]).frames,
    }
    assert seen[1]["codes"] is seen[1]["language"] is seen[1]["duration"] is None


def test_leading_axes_booleans_tensors_and_pad_values(records):
    def streams(row):
        count = row["features_lens"] // 10
        codes = torch.arange(6 * count).reshape(2, 3, count)
        return {"codes": codes, "is_audio": np.ones(count + 1, bool), "nothing": []}

    tokenizer = RowTokenizer(streams, pad_values={"codes": 1024})
    dataset = dataset_of(records, features="kaldi", tokenizer=tokenizer)
    [batch] = batches(dataset, 12, pad_to_tokens=16)
    assert batch["codes"].shape == (12, 2, 3, 16) and batch["nothing"].shape == (12, 0)
    for place, count in enumerate((batch["features_lens"] // 10).tolist()):
        expected = torch.arange(6 * count).reshape(2, 3, count)
        assert torch.equal(batch["codes"][place, ..., :count], expected)
        assert (batch["codes"][place, ..., count:] == 1024).all()
        assert torch.equal(dataset[place]["codes"], expected)
    assert batch["is_audio"].dtype == torch.bool
    assert batch["is_audio"].sum(1).tolist() == batch["is_audio_lens"].tolist()
    assert batches(of(records, lambda row: [3, 4]))[0]["tokens"].tolist() == [[3, 4]] * 5


@pytest.mark.parametrize(
    "options",
    [
        {"features": {"a": "whisper", "c": "vocos"}, "audio": {"audio": 8000}},
        {"features": "f5", "energy": True},
        {"features": "w2v-bert"},
        {"features": None},
        {"augment": augment.TrimSilence()},
        {"augment": augment.Speed()},
        {"features": "whisper", "augment": augment.OneOf([augment.Speed(), augment.Gain(db=-3)])},
        {"segment_samples": 8000},
        {"cache": "memory"},
        {"reference": fastio.Reference(max_seconds=0.5)},
    ],
    ids=str,
)
def test_it_sees_the_batchs_lens_though_listed_durations_are_rounded(records, options):
    rounded = [r | {"duration": round(soundfile.info(r["path"]).duration, 1)} for r in records]
    assert_saw_true_lens(of(rounded, lens, **options))


@pytest.mark.parametrize(("suffix", "subtype"), [("mp3", None), ("ogg", "OPUS"), ("aiff", None)])
def test_it_sees_the_lens_of_other_formats_spans_and_joined_rows(tmp_path, suffix, subtype):
    rows = []
    for number in range(4):
        path = tmp_path / f"{number}.{suffix}"
        noise = np.random.default_rng(number).uniform(-0.1, 0.1, 30001 + 4567 * number)
        soundfile.write(path, noise, 48000, subtype)
        rows += [{"path": str(path)}, {"path": str(path), "offset": 0.11, "duration": 0.333}]
    corpus, tokenizer = fastio.Corpus.from_records(rows), RowTokenizer(lens)
    for each in (corpus, corpus.joined(2, gap_seconds=0.05)):
        options = {"features": "kaldi", "audio": {"audio": 22050}, "tokenizer": tokenizer}
        assert_saw_true_lens(fastio.SpeechDataset(each, **options))


def test_it_sees_the_lens_of_features_that_a_device_computes(records):
    for options in ({}, {"augment": augment.Speed()}):
        assert_saw_true_lens(of(records, lens, **options), backend="torch", device="cpu")


def test_it_sees_a_list_for_a_row_of_several_clips(records):
    paths = [record["path"] for record in records]
    rows = [{"audios": paths[n : n + n % 3], "text": "a"} for n in range(6)]
    for options in ({}, {"augment": augment.Speed()}):
        dataset = of(rows, lambda row: [0, *row["features_lens"]], "clips", **options)
        [batch] = batches(dataset, 6)
        assert (batch["tokens_lens"] - 1).tolist() == batch["clip_counts"].tolist() == [0, 1, 2] * 2
        assert batch["tokens"][batch["tokens"] > 0].tolist() == batch["features_lens"].tolist()


def test_it_sees_the_frames_that_were_cut_with_a_segment(records):
    def units(record):
        return np.arange(soundfile.info(record["path"]).frames // 256)

    rows = [record | {"units": units(record)} for record in records]
    options = {"features": "vits-mel", "segment_samples": 4096, "frame_extras": "units"}
    [batch] = batches(of(rows, lambda row: row["units"] + 5, "units", **options), 12)
    assert torch.equal(batch["tokens"], batch["units"] + 5) and batch["units"][:, 0].any()


def test_it_sees_tracks_in_the_seconds_of_the_audio_that_is_delivered(records):
    def timed_dataset(last_label, **options):
        corpus = fastio.Corpus.from_records(records[:2])
        words = [{"words": [(0.0, 0.1, "a"), (0.2, 0.25, label)]} for label in ("b", last_label)]
        corpus = corpus.with_table(corpus.table.with_tracks(Tracks.of(words), [0, 1]))
        return fastio.SpeechDataset(corpus, tokenizer=RowTokenizer(function, key="k"), **options)

    function = Counting(lambda row: [round(1000 * word.start) for word in row["words"]])
    assert batches(timed_dataset("c"))[0]["tokens"].tolist() == [[0, 200]] * 2
    timed_dataset("d")
    assert len(function.ids) == 3
    slow = augment.Speed(factors=(0.5,))
    [batch] = batches(timed_dataset("c", augment=slow, timed={"words": "spans"}))
    assert batch["tokens"].tolist() == [[0, 400]] * 2
    with pytest.raises(TextError, match="KeyError: 'words'"):
        timed_dataset("c", augment=slow)


def test_audio_that_changes_under_a_dataset_is_an_error_and_a_new_dataset_sees_it(tmp_path):
    records = write_clips(tmp_path, 4)
    rows = [record | {"duration": 1.0} for record in records]
    dataset, skipping = of(rows, key="k"), of(rows, key="k", on_error="skip")
    shutil.copy(records[0]["path"], records[2]["path"])
    with pytest.raises(TextError, match=rf"{records[2]['path']}.*audio has changed"):
        batches(dataset)
    [batch] = batches(skipping)
    assert batch["index"].tolist() == [0, 1, 3] and list(skipping.skipped_rows) == [2]
    assert_sequences(batch)
    function = Counting()
    assert_sequences(batches(of(rows, function, "k"))[0])
    assert function.ids == [Path(records[2]["path"]).stem]


def test_an_unreadable_clip_reports_itself_when_it_is_loaded(records):
    rows = [*records[:3], {"path": "/nowhere/lost.wav", "text": "a", "duration": 1.0}]
    with pytest.raises(AudioError, match=r"lost\.wav"):
        batches(of(rows))
    assert rows_of(batches(of(rows, on_error="skip"))) == [0, 1, 2]
    with pytest.raises(AudioError, match=r"lost\.wav"), pytest.warns(FastioWarning):
        of(rows[3:])


@pytest.mark.parametrize("options", [{}, {"augment": augment.Speed()}], ids=str)
def test_no_batch_exceeds_its_token_budget(records, options):
    dataset = of(records, **options)
    loader = fastio.Loader(dataset, max_batch_tokens=400, shuffle=True, num_workers=0)
    found = [batch for _ in range(4) for batch in loader]
    assert sorted(rows_of(found)) == sorted([*range(12)] * 4)
    assert 300 < max(batch["input_ids"].numel() for batch in found) <= 400
    for batch in found:
        assert_sequences(batch)


def test_max_tokens_bounds_the_first_array(records):
    counts = of(records).token_counts
    dataset = of(records, max_tokens=int(np.median(counts)))
    assert dataset.token_counts.tolist() == counts[counts <= np.median(counts)].tolist()
    assert dataset.filtered_rows == {"max_tokens": 12 - len(dataset)}
    for batch in batches(dataset):
        assert_sequences(batch)


def test_a_draw_that_is_longer_than_planned_is_an_error(records):
    dataset = of(records, lambda row: [1] * (500 - row["features_lens"]), augment=augment.Speed())
    with pytest.raises(TextError, match=r"\.wav \(id .*the plan allows for"):
        batches(dataset)


def test_a_function_for_each_draw_is_not_run_before_its_epoch(records):
    state = {"id": 1}
    dataset = of(records, lambda row: [state["id"]], augment=augment.Speed())
    loader = fastio.Loader(dataset, 6, num_workers=2)
    for state["id"] in (1, 2, 3):
        assert [batch["tokens"].unique().tolist() for batch in loader] == [[state["id"]]] * 2


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (lambda: 1 / 0, r"raised ZeroDivisionError.*test_row_tokenizer.py, line"),
        (lambda: {}["codes"], "KeyError: 'codes'.*the row has .*features_lens"),
        (lambda: [0.5], "arrays of integers"),
        (lambda: ["a"], "arrays of integers"),
        (lambda: "text", "arrays of integers"),
        (lambda: None, "arrays of integers"),
        (lambda: 3, "arrays of integers"),
        (lambda: [[1], [1, 2]], "arrays of integers"),
        (lambda: torch.ones(2, requires_grad=True), "arrays of integers"),
        (dict, "ids, or arrays by name"),
        (lambda: [2**40], "more than 32 bits"),
        (lambda: {"ids_": [1]}, "returned 'ids_' int.*but for other rows 'tokens'"),
        (lambda: [[1], [2]], r"int\[2, time\], but for other rows"),
        (lambda: [True], "bool"),
    ],
)
def test_a_fault_of_the_function_names_the_row(records, result, cause):
    def function(row):
        return result() if row["path"] == records[2]["path"] else [1]

    with pytest.raises(TextError, match=rf"{records[2]['path']} \(id .*{cause}"):
        of(records[:4], function)
    dataset = of(records[:4], function, "k", on_error="skip")
    assert rows_of(batches(dataset)) == [0, 1, 3] and list(dataset.skipped_rows) == [2]


def test_a_fault_in_one_draw_costs_only_that_row(records):
    state = {"bad": None}

    def function(row):
        assert row["path"] != state["bad"]
        return sequence(row)

    strict = of(records, function, augment=augment.Speed())
    skipping = of(records, function, augment=augment.Speed(), on_error="skip")
    state["bad"] = records[3]["path"]
    with pytest.raises(TextError, match=rf"{state['bad']}.*AssertionError"):
        batches(strict)
    [batch] = batches(skipping, 12)
    assert batch["index"].tolist() == [0, 1, 2, *range(4, 12)]
    assert_sequences(batch)


def test_wrong_settings_are_refused(records):
    for arguments in ({"key": ""}, {"key": 1}, {"pad_values": {"a": 0.5}}, {"pad_values": 0}):
        with pytest.raises(SettingError):
            RowTokenizer(sequence, **arguments)
    with pytest.raises(SettingError, match="a function of a row"):
        RowTokenizer("sequence")
    with pytest.raises(SettingError, match="pad_values names 'label'"):
        dataset_of(records, tokenizer=RowTokenizer(lambda row: [1], pad_values={"label": 1}))
    for name in ("features", "ids", "text"):
        with pytest.raises(SettingError, match=f"two values for '{name}'"):
            of(records, lambda row, name=name: {name: [1]})
    with pytest.raises(TextError, match=r"no row can be tokenized.*ZeroDivisionError"):
        of(records, lambda row: 1 / 0, on_error="skip")


def test_a_text_tokenizer_keeps_the_labels_that_it_returns(records):
    def tokenizer(text):
        ids = [ord(c) for c in text]
        return {"input_ids": ids, "labels": [-100, *ids[1:]]}

    tokenizer.pad_token_id = 9
    [batch] = batches(dataset_of([records[0] | {"text": "abc"}, records[1] | {"text": "d"}],
                                 tokenizer=tokenizer))  # fmt: skip
    assert batch["tokens"].tolist() == [[97, 98, 99], [100, 9, 9]]
    assert batch["labels"].tolist() == [[-100, 98, 99], [-100, -100, -100]]
    options = {"features": "kaldi", "augment": augment.Speed(), "reference": fastio.Reference()}
    item = dataset_of(records, tokenizer=tokenizer, **options)[0]
    assert item["labels"].tolist() == tokenizer(item["text"])["labels"]
    assert find_losses(tokenizer, ["abc"]) == {}
    plain = dataset_of(records, tokenizer=lambda text: {"input_ids": [1], "attention_mask": [1]})
    assert "attention_mask" not in plain[0]


def test_a_key_computes_only_rows_that_have_changed(records, tmp_path):
    np.save(path := tmp_path / "codes.npy", np.arange(3))
    rows = [record | {"mood": "calm", "codes": [1]} for record in records]
    rows[5]["codes"] = str(path)
    names = [Path(record["path"]).stem for record in records]

    def computed(rows, key="v1", **options):
        function = Counting(lambda row: {**sequence(row), "codes_": row["codes"]})
        found = batches(of(rows, function, key, **options))
        assert_same_batches(found, batches(of(rows, function.function, **options)))
        return function.ids

    assert computed(rows) == names
    assert computed(rows) == computed(rows[::-2]) == []
    for change in ({"text": "new"}, {"mood": "calmer"}, {"speaker": "new"}, {"codes": [1, 2]}):
        assert computed([*rows[:4], rows[4] | change, *rows[5:]]) == [names[4]]
    np.save(path, np.arange(4))
    assert computed(rows) == [names[5]]
    assert computed(rows, key="v2") == computed(rows, features="vits-mel") == names
    assert computed(rows, key=None) == names


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize(
    "options", [{}, {"augment": augment.Speed()}, {"reference": fastio.Reference()}], ids=str
)
def test_a_function_that_reads_no_lens_has_no_clip_opened(records, monkeypatch, key, options):
    monkeypatch.setattr(row_tokenizing, "longest_lens", None)
    function = Counting(lambda row: [*row["text"].encode(), "features_lens" in row])
    [batch] = batches(of(records, function, key, **options), 12)
    for text, ids, count in zip(batch["text"], batch["tokens"], batch["tokens_lens"], strict=True):
        assert ids[:count].tolist() == [*text.encode(), 1]
    if key and "augment" in options:
        assert len(function.ids) == len(records)


@pytest.mark.parametrize("options", [{}, {"reference": fastio.Reference(crop=False)}], ids=str)
def test_an_array_file_is_opened_only_if_the_function_reads_it(records, tmp_path, options):
    rows = [record | {"voice": str(tmp_path / "lost.npy")} for record in records]
    assert rows_of(batches(of(rows, key="k", **options))) == [*range(12)]
    with pytest.raises(TextError, match=r"\(id .*lost\.npy"):
        of(rows, lambda row: row["voice"], **options)


def reading_despite_errors(row):
    with contextlib.suppress(BaseException):
        return row["features_lens"]
    return 0


@pytest.mark.parametrize(
    "read",
    [
        lambda row: row.get("features_lens", 0),
        lambda row: row.pop("features_lens"),
        lambda row: dict(row)["features_lens"],
        lambda row: row.copy()["features_lens"],
        lambda row: ({} | row)["features_lens"],
        lambda row: (row | {})["features_lens"],
        lambda row: (lambda features_lens, **rest: features_lens)(**row),
        lambda row: [*row.values()][-1],
        lambda row: int("{features_lens}".format_map(row)),
        lambda row: json.loads(json.dumps(row))["features_lens"],
        lambda row: pickle.loads(pickle.dumps(row))["features_lens"],
        lambda row: copy.deepcopy(row)["features_lens"],
        reading_despite_errors,
    ],
)
def test_every_way_of_reading_the_lens_gets_them(records, read):
    assert_saw_true_lens(of(records[:2], lambda row: {"saw_features": [read(row)]}))


def test_lens_that_only_a_late_row_reads_are_counted_then(records, forks_at_once):
    def function(row):
        return [row["features_lens"] if row["path"] == records[9]["path"] else 0]

    for each in (function, lambda row: 1 / 0):
        [batch] = batches(of(records, each, "k"), 12)
        assert batch["tokens"][:, 0].tolist() == [0] * 9 + [batch["features_lens"][9], 0, 0]


def test_a_function_that_returns_other_keys_under_its_old_key_is_refused(records):
    of(records[:6], key="k")
    with pytest.raises(TextError, match="but for other rows 'input_ids'"):
        of(records, lambda row: [1], "k")
    of(records[6:], lambda row: [1], "k")
    with pytest.raises(SettingError, match="change key"):
        of(records, lambda row: [1], "k")


def test_a_damaged_cache_is_computed_again(records, tmp_path):
    expected = batches(of(records, key="k"))
    segment = max((tmp_path / "user-cache").glob("tokens/*/*.tokens"), key=os.path.getsize)
    segment.write_bytes(segment.read_bytes()[:-3])
    with pytest.warns(FastioWarning, match="damaged"):
        assert_same_batches(batches(of(records, key="k")), expected)


def test_an_interrupted_start_keeps_its_rows(records):
    def interrupted(row):
        if row["path"] == records[8]["path"]:
            raise KeyboardInterrupt
        return sequence(row)

    with pytest.raises(KeyboardInterrupt):
        of(records, interrupted, "k")
    of(records, function := Counting(), "k")
    assert len(function.ids) == 4


@pytest.fixture
def forks_at_once(monkeypatch):
    monkeypatch.setattr(row_tokenizing, "_SECONDS_BEFORE_FORKING", -1)
    monkeypatch.setattr(row_tokenizing, "usable_cores", lambda: 2)


def test_with_a_key_it_runs_in_other_processes(records, forks_at_once):
    def function(row):
        return {**sequence(row), "process": [os.getpid()]}

    [batch] = batches(of(records, function, "k"), 12)
    assert_sequences(batch)
    assert os.getpid() not in batch["process"][1:]
    assert set(batches(of(records, function), 12)[0]["process"].ravel().tolist()) == {os.getpid()}


def test_faults_in_other_processes_are_reported(records, forks_at_once):
    with pytest.raises(TextError, match=rf"{records[7]['path']}.*ZeroDivisionError"):
        of(records, lambda row: [1 // (row["path"] != records[7]["path"])], "a")
    parent = os.getpid()
    with pytest.raises(TextError, match="a process died"):
        of(records, lambda row: [1] if os.getpid() == parent else os._exit(1), "b")


def codec_rows(count=30):
    random = np.random.default_rng(0)
    frames = random.integers(5, 40, count).tolist()
    return [
        {"id": f"u{n}", "text": "ab" * (1 + n % 4), "speaker": f"s{n % 3}", "duration": size / 10}
        | {"codes": random.integers(0, 1024, (2, size)).tolist()}
        for n, size in enumerate(frames)
    ]


def codec_sequence(row):
    text = np.tile([ord(c) for c in row["text"]], (2, 1))
    return {"input_ids": np.hstack([text, row["codes"]]), "is_text": [True] * len(row["text"])}


def assert_codec_sequences(found, rows):
    for batch in found:
        for name, ids, count in zip(
            batch["ids"], batch["input_ids"], batch["input_ids_lens"], strict=True
        ):
            expected = codec_sequence(rows[int(name[1:])])["input_ids"]
            assert ids[:, :count].tolist() == expected.tolist()


def test_codec_tokens_need_no_audio(tmp_path):
    rows = codec_rows()
    (manifest := tmp_path / "codes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dataset = fastio.SpeechDataset(manifest, tokenizer=RowTokenizer(codec_sequence, key="k"))
    found = batches(dataset, None, max_batch_tokens=120, shuffle=True)
    assert sorted(rows_of(found)) == [*range(30)] and "audio" not in found[0]
    assert max(batch["input_ids"][:, 0].numel() for batch in found) <= 120
    assert_codec_sequences(found, rows)


@pytest.mark.parametrize("options", [{"batch_size": 16}, {"max_batch_tokens": 400}], ids=str)
def test_rows_without_seconds_are_batched_by_their_tokens(options, monkeypatch):
    monkeypatch.setattr("fastio.loader.windowed.MAX_ROWS_AT_ONCE", 1)
    rows = [{"text": row["text"], "codes": row["codes"]} for row in codec_rows(600)]
    dataset = of(rows, codec_sequence, features=None)
    found = batches(dataset, **{"batch_size": None, "shuffle": True, **options})
    assert dataset.token_counts.sum() > 0.8 * sum(b["input_ids"][:, 0].numel() for b in found)


def test_codec_tokens_without_a_transcript_are_left_out():
    rows = codec_rows()
    del rows[3]["text"]
    dataset = of(rows, codec_sequence, features=None)
    assert dataset.filtered_rows == {"no_transcript": 1} and "u3" not in dataset.corpus.ids


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16])
def test_an_offset_does_not_wrap_narrow_codes(dtype):
    top = int(np.iinfo(dtype).max)
    rows = [{"text": "a", "codes": np.array([1, 100], dtype)}]
    dataset = of(rows, lambda row: top + row["codes"], features=None)
    assert dataset[0]["tokens"].tolist() == [top + 1, top + 100]


def test_codec_tokens_need_no_file_that_their_manifest_names():
    rows = [row | {"path": f"/nowhere/{row['id']}.wav"} for row in codec_rows()]
    with pytest.warns(FastioWarning, match="the audio is not at"):
        dataset = of(rows, codec_sequence, features=None, audio=False)
    assert_codec_sequences(batches(dataset, None, max_batch_tokens=120), rows)


def test_records_of_version_1_are_read(tmp_path):
    shutil.copytree(FIXTURES / "row_tokens_v1", tmp_path / "user-cache" / "tokens")
    rows = json.loads((FIXTURES / "row_tokens_v1.json").read_text())
    tokenizer = RowTokenizer(lambda row: 1 / 0, key="fixture")
    found = batches(dataset_of(rows, tokenizer=tokenizer))
    assert_codec_sequences(found, rows)
    assert found[0]["is_text"].dtype == torch.bool


def test_it_works_on_a_precomputed_folder_without_the_audio(tmp_path):
    (tmp_path / "clips").mkdir()
    records = write_clips(tmp_path / "clips", 6)
    expected = batches(of(records))[0]["input_ids"]
    precompute(records, tmp_path / "out", features="kaldi")
    shutil.rmtree(tmp_path / "clips")
    dataset = fastio.SpeechDataset(tmp_path / "out", tokenizer=RowTokenizer(sequence, key="k"))
    assert torch.equal(batches(dataset)[0]["input_ids"], expected)


@pytest.mark.parametrize("options", [{}, {"augment": augment.Speed()}], ids=str)
def test_every_way_of_loading_gives_the_same_batches(records, options):
    class OwnItems(fastio.SpeechDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)

    dataset = of(records, **options)
    expected = batches(dataset)
    assert_same_batches(batches(dataset, num_workers=2), expected)
    assert_same_batches(batches(dataset, num_workers=1, threads=False), expected)
    assert_same_batches(batches(pickle.loads(pickle.dumps(dataset))), expected)
    own = OwnItems(dataset.corpus, features="kaldi", tokenizer=dataset.tokenizer, **options)
    assert_same_batches(batches(own), expected)
    loader = fastio.Loader(dataset, 5, seed=0, num_workers=0)
    stock = DataLoader(dataset, batch_sampler=loader.batch_sampler, collate_fn=loader.collate_fn)
    assert_same_batches(list(stock), expected)


def test_datasets_share_batches_if_their_arrays_agree(records):
    first, second = of(records[:6]), of(records[6:], augment=augment.Speed())
    both = ConcatDataset([Subset(first, [4, 2, 0]), second])
    mix = fastio.Mix({"a": first, "b": second})
    for dataset, options in ((both, {"shuffle": True}), (mix, {"steps": 6})):
        for batch in batches(dataset, None, max_batch_tokens=400, **options):
            assert_sequences(batch)
            assert batch["input_ids"].numel() <= 400
    other = of(records, lambda row: {**sequence(row), "labels": [[1]]})
    with pytest.raises(SettingError, match="must have the same outputs"):
        batches(ConcatDataset([first, other]))


def test_rows_of_a_shard_or_its_index_are_cached_by_their_arrays(records, tmp_path):
    with tarfile.open(shard := tmp_path / "shard.tar", "w") as tar:
        for number, record in enumerate(records):
            np.save(array := tmp_path / "codes.npy", np.arange(number + 1))
            tar.add(record["path"], f"{number}.wav")
            tar.add(array, f"{number}.npy")
            (text := tmp_path / "text.txt").write_text(record["text"])
            tar.add(text, f"{number}.txt")
    assert (
        CliRunner().invoke(app, ["index", str(shard), "--out", str(tmp_path / "ix")]).exit_code == 0
    )
    function = Counting(lambda row: {**sequence(row), "codes": row["npy"]})
    for source in (shard, shard, tmp_path / "ix"):
        tokenizer = RowTokenizer(function, key="k")
        [batch] = batches(fastio.SpeechDataset(source, features="kaldi", tokenizer=tokenizer), 12)
        assert_sequences(batch)
        assert batch["codes_lens"].tolist() == [*range(1, 13)] and len(function.ids) == 12


def test_the_window_planner_keeps_the_budget(records, monkeypatch):
    monkeypatch.setattr("fastio.loader.windowed.MAX_ROWS_AT_ONCE", 1)
    loader = fastio.Loader(of(records), max_batch_tokens=400, shuffle=True, num_workers=0)
    assert type(loader.batch_sampler.cursor.planner).__name__ == "WindowPlanner"
    assert sorted(rows_of(found := list(loader))) == [*range(12)]
    assert max(batch["input_ids"].numel() for batch in found) <= 400
