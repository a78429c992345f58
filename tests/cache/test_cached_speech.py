"""`fastio.cached` on speech datasets: rows keyed one by one, and a result that is speech."""

import pickle
import shutil

import numpy as np
import pytest
import soundfile
import torch
import transformers
from torch.utils.data import ConcatDataset, DataLoader, Subset

import fastio
from fastio import augment
from fastio.cache import upkeep
from fastio.errors import CacheError, FastioWarning, SettingError
from tests.cache.helpers import entries_of, flip, precompute
from tests.loading.helpers import assert_same_batches, dataset_of, write_clips


class Encoder:
    """Every fourth sample. It notes the clips that it is given, by their lengths."""

    def __init__(self, prepare=lambda batch: batch):
        self.prepare, self.seen = prepare, set()

    def __call__(self, batch):
        batch = self.prepare(batch)
        self.seen.update(batch["audio_lens"].tolist())
        return {"codes": batch["audio"][:, ::4], "codes_lens": (batch["audio_lens"] + 3) // 4}


def speech(records, **options):
    return dataset_of(records, **{"tokenizer": fastio.Characters(), **options})


def outputs_in(folder):
    return sum(not str(entry[0]).startswith("inputs") for entry in entries_of(folder))


def encoded_rows(dataset, folder, prepare=lambda batch: batch, **options):
    """How many clips are encoded anew. The result must be right either way."""
    encoder, before = Encoder(prepare), outputs_in(folder)
    options = {"drop": "audio", "reads": ["audio"], **options}
    rows = fastio.cached(dataset, folder, key="a", fn=encoder, **options)
    for index in range(len(dataset)):
        ours, item = rows[index], dataset[index]
        assert ours["codes"].equal(item["audio"][::4]) and len(ours["codes"]) == rows.lengths[index]
        assert all(ours[key] == item[key] for key in ("index", "text", "ids"))
        assert ours["tokens"].equal(item["tokens"])
    assert len(encoder.seen) <= outputs_in(folder) - before + 1  # One stored row is tried.
    return outputs_in(folder) - before


def to_device(batch):
    return {key: value.to("cpu") for key, value in batch.items() if torch.is_tensor(value)}


@pytest.mark.parametrize("prepare", [lambda batch: batch, to_device, dict, lambda b: {**b}])
def test_only_a_changed_clip_is_encoded_again(own_records, folder, prepare):
    def count(dataset, **options):
        return encoded_rows(dataset, folder, prepare, **options)

    assert count(speech(own_records[:10])) == 10
    own_records[2]["text"] = "edited"
    assert count(speech(own_records[:10])) == 0
    assert count(speech(own_records[8:1:-1], max_duration=0.45)) == 0
    assert (
        count(speech(own_records[:10], tokenizer=fastio.Characters(add_blank=True)), drop=()) == 0
    )
    assert count(Subset(ConcatDataset([speech(own_records[6:]), speech(own_records)]), [5, 7])) == 1
    soundfile.write(own_records[1]["path"], [0.25] * 3000, 16000)
    assert count(speech(own_records[:10])) == 1
    assert count(speech(own_records[:3], sample_rate=8000)) == 3
    assert count(speech(own_records[:3], augment=augment.PeakNormalize())) == 3


@pytest.mark.parametrize("prepare", [lambda batch: batch, to_device, lambda batch: batch.copy()])
@pytest.mark.parametrize("name", ["tokens_lens", "index", "score"])
def test_a_column_that_fn_reads_is_part_of_the_key(own_records, folder, prepare, name):
    def check(records):
        dataset = speech(records, extra=["score"])
        rows = fastio.cached(dataset, folder, key="a", fn=lambda b: prepare(b).get(name) * 1.0)
        assert [row["features"] for row in rows] == [item[name] for item in dataset]
        assert [row["score"] for row in rows] == [record["score"] for record in records]

    records = [{**record, "score": number} for number, record in enumerate(own_records)]
    check(records)
    records[3] |= {"text": "x", "score": 99}
    check(records[::-1])


def test_codes_are_those_of_each_clip_alone(tmp_path, folder):
    torch.manual_seed(0)
    config = transformers.EncodecConfig(
        target_bandwidths=[1.5], num_filters=4, hidden_size=16, codebook_dim=16, codebook_size=256
    )
    model, seen = transformers.EncodecModel(config).eval(), []
    records = write_clips(tmp_path, 6, rate=24000, seconds=(0.2, 0.5))
    dataset = speech(records)
    with torch.no_grad():  # The codebooks start at zero, which would give one code for everything.
        frames = model.encoder(torch.cat([item["audio"] for item in dataset] * 4)[None, None])[0].T
        model.quantizer.layers[0].codebook.embed.copy_(frames[:256])

    def encode(batch):
        seen.append(len(batch["audio"]))
        codes = model.encode(batch["audio"][:, None]).audio_codes[0]
        return {"codes": codes, "codes_lens": -(-batch["audio_lens"] // 320)}

    alone = [model.encode(item["audio"][None, None]).audio_codes[0, 0] for item in dataset]
    assert len(torch.cat(alone, -1).unique()) > 20
    padded = encode(fastio.collate(list(dataset)))["codes"]
    assert not all(
        row[:, : own.shape[1]].equal(own) for row, own in zip(padded, alone, strict=True)
    )
    rows = fastio.cached(dataset, folder, key="encodec", fn=encode, drop=["audio"], reads="audio")
    assert all(row["codes"].equal(own) for row, own in zip(rows, alone, strict=True))

    seen.clear()
    records[1]["text"] = "edited"
    rows = fastio.cached(
        speech(records), folder, key="encodec", fn=encode, drop=["audio"], reads="audio"
    )
    assert (seen, rows[1]["text"], rows[1]["codes"].equal(alone[1])) == ([1], "edited", True)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 5},
        {"max_batch_seconds": 2, "max_batch_tokens": 120, "shuffle": True, "seed": 1},
        {"batch_size": 4, "balance": "speaker", "shuffle": True, "seed": 2, "threads": False},
        {"batch_size": 4, "balance": {"source": [1, 3]}, "shuffle": True, "seed": 3},
    ],
)
def test_the_result_gives_the_datasets_own_batches(own_records, tmp_path, folder, options):
    for number, record in enumerate(own_records):
        np.save(record["path"] + ".npy", np.arange(number + 1.0))
        record |= {"f0": record["path"] + ".npy", "speaker": "abc"[number // 4]}
    outputs = {"features": "nemo", "energy": True, "extra": ["f0"]}
    parts = [speech(rows, **outputs) for rows in (own_records[:7], own_records[7:])]
    dataset = Subset(ConcatDataset(parts), [11, *range(1, 10)])
    expected = list(fastio.Loader(dataset, **options))
    rows = fastio.cached(dataset, folder, key="a", num_workers=1)
    shutil.rmtree(tmp_path / "clips")
    assert_same_batches(fastio.Loader(pickle.loads(pickle.dumps(rows)), **options), expected)
    with pytest.raises(CacheError, match="outside the Subset"):
        rows.dataset[0]


@pytest.mark.parametrize("max_seconds", [None, 0.1])
def test_a_reference_has_the_codes_of_another_row(own_records, folder, max_seconds):
    records = [{**record, "speaker": "ab"[row % 2]} for row, record in enumerate(own_records)]
    dataset = Subset(speech(records, reference=fastio.Reference(max_seconds=max_seconds)), range(8))
    rows = fastio.cached(dataset, folder, key="a", fn=Encoder(), drop="audio")
    codes = [row["codes"].numpy().tobytes() for row in rows]
    for ours, theirs in zip(
        *(fastio.Loader(each, 4, seed=5) for each in (rows, dataset)), strict=True
    ):
        assert ours["reference_index"].equal(theirs["reference_index"])
        assert (ours["reference_codes_lens"] - theirs["reference_audio_lens"] / 4).abs().max() <= 1
        for values, length, row in zip(
            *(ours[f"reference_{key}"] for key in ("codes", "codes_lens", "index")), strict=True
        ):
            assert values[:length].numpy().tobytes() in codes[row]


def test_prune_keeps_what_each_dataset_still_uses(own_records, folder):
    train, held_out = own_records[:8], own_records[8:]
    for records in (train, held_out):
        encoded_rows(speech(records), folder, drop=())
    soundfile.write(train[0]["path"], [0.25] * 3000, 16000)
    encoded_rows(speech(train[:6]), folder, drop=())
    assert upkeep.prune(folder)[0] == 2
    assert upkeep.prune(folder, unused=True)[0] == 4
    assert upkeep.verify(folder) == (20, [])
    before = entries_of(folder)
    assert [encoded_rows(speech(each), folder, drop=()) for each in (train[:6], held_out)] == [0, 0]
    assert entries_of(folder) == before


def test_damage_to_kept_arrays_is_repaired_and_to_outputs_reported(own_records, folder):
    dataset = speech(own_records[:1])
    rows = fastio.cached(dataset, folder, key="a", fn=Encoder())
    flip(next(folder.glob("inputs-*/*.shard")), -1)
    with pytest.warns(FastioWarning, match="damaged"):
        assert rows[0]["audio"].equal(dataset[0]["audio"])
    flip(next(folder.glob("outputs-*/*.shard")), -1)
    with pytest.raises(CacheError, match="prune"):
        rows[0]
    upkeep.prune(folder)
    assert encoded_rows(dataset, folder) == 1


def test_fixed_transforms_are_stored_and_random_ones_refused(own_records, tmp_path, folder):
    fixed = [augment.TrimSilence(), augment.Loudness(-30)]
    expected = list(fastio.Loader(speech(own_records, augment=fixed), 5))
    for name, transforms in (("fixed", fixed), ("plain", [])):
        precompute(own_records, tmp_path / name, augment=transforms, tokenizer=fastio.Characters())
    assert encoded_rows(fastio.SpeechDataset(tmp_path / "plain"), folder) == 12
    for dataset in (speech(own_records, augment=fixed), fastio.SpeechDataset(tmp_path / "fixed")):
        assert_same_batches(fastio.Loader(fastio.cached(dataset, folder, key="b"), 5), expected)
        encoded_rows(dataset, folder)
    for options in ({"augment": augment.Speed()}, {"segment_samples": 800}, {"on_error": "skip"}):
        with pytest.raises(SettingError):
            fastio.cached(speech(own_records, **options), folder, key="a")
    with pytest.raises(SettingError, match="drop names"):
        fastio.cached(speech(own_records), folder, key="b", drop="features")


class Doubled(fastio.SpeechDataset):
    def __getitem__(self, index):
        item = super().__getitem__(index)
        item["audio"] *= 2
        return item


def test_a_subclass_keeps_its_own_items(own_records, folder):
    dataset = Doubled(fastio.Corpus.from_records(own_records), tokenizer=fastio.Characters())
    assert encoded_rows(Subset(dataset, [3, 1, 3]), folder) == 3
    rows = fastio.cached(dataset, folder, key="b")
    stock = DataLoader(dataset, 12, collate_fn=fastio.collate)
    assert_same_batches(fastio.Loader(rows, max_batch_seconds=99, bucket=False), stock)
    plain = fastio.cached(speech(own_records), folder, key="b")
    assert (2 * plain[0]["audio"]).equal(rows[0]["audio"])


@pytest.mark.parametrize("batch_size", [12, 2])
def test_results_are_numbered_together_like_their_datasets(own_records, folder, batch_size):
    speakers = [*"zzyy", *"aazz", *[None] * 4]
    records = [
        {**record, "speaker": name} for record, name in zip(own_records, speakers, strict=True)
    ]
    parts = [speech(records[first : first + 4]) for first in (0, 4, 8)]
    stored = ConcatDataset([fastio.cached(part, folder, key="a") for part in parts])
    for rows in (stored, fastio.cached(stored, folder, key="b")):
        assert_same_batches(
            *(fastio.Loader(each, batch_size) for each in (rows, ConcatDataset(parts)))
        )


def test_rows_of_a_subclass_without_speakers_get_minus_one(own_records):
    parts = [
        Doubled(fastio.Corpus.from_records([{**own_records[0], "speaker": name}]))
        for name in ("ann", None)
    ]
    [batch] = fastio.Loader(ConcatDataset(parts), 2)
    assert batch["speaker"].tolist() == [0, -1]


def test_a_second_stage_follows_the_key_of_the_first(own_records, folder):
    for scale in (1, 2):
        first = fastio.cached(
            speech(own_records[:2]),
            folder,
            key=f"x{scale}",
            fn=lambda b, n=scale: b["audio_lens"] * n,
        )
        second = fastio.cached(first, folder, key="next", fn=lambda b: {"y": b["features"] + 1})
        assert second[0]["y"] == first[0]["audio_lens"] * scale + 1


def test_a_cropped_reference_keeps_a_fixed_width(own_records, folder):
    dataset = speech(own_records[:2], features="whisper", reference=fastio.Reference(None, 0.1))
    [ours], [theirs] = (
        fastio.Loader(each, 2, seed=0)
        for each in (fastio.cached(dataset, folder, key="a"), dataset)
    )
    assert ours["reference_features"].shape == theirs["reference_features"].shape
    assert (ours["reference_features_lens"] - theirs["reference_features_lens"]).abs().max() <= 1


def test_without_reads_any_change_to_a_row_computes_it_again(own_records, folder):
    assert encoded_rows(speech(own_records), folder, reads=None) == 12
    own_records[2]["text"] = "edited"
    assert encoded_rows(speech(own_records), folder, reads=None) == 1


@pytest.mark.parametrize(
    ("reads", "message"), [("tokens", "add that to reads"), ("mel", "not have")]
)
def test_reads_must_name_what_fn_reads(own_records, folder, reads, message):
    with pytest.raises(SettingError, match=message):
        fastio.cached(speech(own_records), folder, key="a", fn=Encoder(), reads=[reads])


KINDS = [
    speech,
    lambda records: Doubled(fastio.Corpus.from_records(records)),
    lambda records: list(speech(records)),
]


@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize("is_integer", [False, True])
def test_other_weights_under_an_old_key_are_refused(own_records, folder, make, is_integer):
    def with_weight(weight):
        def encode(batch):
            values = batch["audio"] * weight
            return (values * 8).long() if is_integer else values, batch["audio_lens"]

        return fastio.cached(make(own_records), folder, key="a", fn=encode)

    first = with_weight(1)[0]["features"]
    assert with_weight(1.001)[0]["features"].equal(first)
    with pytest.raises(SettingError, match="change key"):
        with_weight(1.5)


@pytest.mark.parametrize("make", KINDS)
def test_a_stored_key_without_fn_gives_the_stored_outputs(own_records, folder, make):
    stored = fastio.cached(make(own_records[:9]), folder, key="a", fn=Encoder(), time_axis=-1)
    rows = fastio.cached(make(own_records[:9]), folder, key="a")
    assert all(
        ours["codes"].equal(theirs["codes"]) for ours, theirs in zip(rows, stored, strict=True)
    )
    with pytest.raises(CacheError, match="Pass fn"):
        fastio.cached(make(own_records), folder, key="a")
