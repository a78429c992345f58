"""`SpeechDataset(..., cache=...)`."""

import os
import pickle

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import DataLoader

import fastio
from fastio import _core
from fastio.errors import AudioError, CacheError, FastioWarning, SettingError
from fastio.features.presets import PRESETS
from tests.cache.helpers import epoch, kinds_in, shard_bytes
from tests.loading.helpers import VITS, assert_same_batches, dataset_of, write_clips


def assert_cache_changes_nothing(records, cache, **options):
    expected, _ = epoch(dataset_of(records, **options))
    dataset = dataset_of(records, cache=cache, **options)
    for counts in [(0, len(records)), (len(records), 0)]:
        batches, found = epoch(dataset)
        assert found == counts
        assert_same_batches(batches, expected)
    return expected


@pytest.mark.parametrize("preset", sorted(PRESETS))
def test_every_preset_is_bit_identical(records, folder, preset):
    preset = fastio.Features.preset(preset, needs_statistics=False)
    expected = assert_cache_changes_nothing(records[:7], folder, features=preset)
    batches, counts = epoch(dataset_of(records[:7], features=preset, cache=folder))
    assert counts == (7, 0)
    assert_same_batches(batches, expected)


@pytest.mark.parametrize("cache", ["folder", "memory"])
@pytest.mark.parametrize("store", ["auto", "audio", "features"])
def test_several_outputs_are_bit_identical(records, folder, cache, store, simd_level):
    features = {
        **VITS,
        "other": fastio.Features.preset("kaldi", sample_rate=22050, resampler="soxr"),
    }
    cache = fastio.Cache(folder if cache == "folder" else cache, store=store)
    options = {"features": features, "audio": True, "tokenizer": fastio.Characters()}
    assert_cache_changes_nothing(records[:8], cache, **options)


def test_mp3_stereo_and_segments_are_bit_identical(tmp_path, folder):
    clips = write_clips(tmp_path, 3, rate=48000, suffix="mp3", channels=2, seconds=(1, 1.5))
    clips += write_clips(tmp_path, 2, rate=16000, channels=2, seconds=(1, 1.5), seed=1)
    spans = [{}, {"offset": 0.1, "duration": 0.5}, {"offset": 0.1}, {"channel": 0}, {"channel": 1}]
    records = [{**clip, **span} for clip in clips for span in spans]
    assert_cache_changes_nothing(records, folder, features="nemo", audio=True)


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ({"features": "nemo"}, ["features"]),
        ({"features": "parakeet"}, ["features"]),
        ({"features": "vits-linear"}, ["audio"]),
        ({"features": VITS, "audio": True}, ["audio"]),
        ({"features": "hifigan", "audio": True}, ["audio", "features"]),
        ({"features": "wav2vec2"}, ["audio"]),
        ({}, ["audio"]),
    ],
)
def test_what_is_stored(records, folder, options, kinds):
    dataset_of(records, cache=folder, **options)
    assert kinds_in(folder) == kinds


def test_sixteen_bit_audio_and_whisper_take_no_spare_room(records, tmp_path):
    samples = sum(soundfile.info(record["path"]).frames for record in records)
    epoch(dataset_of(records, cache=tmp_path / "audio"))
    assert shard_bytes(tmp_path / "audio") == 2 * samples
    epoch(dataset_of(records, features="whisper", cache=tmp_path / "whisper"))
    assert shard_bytes(tmp_path / "whisper") < 80 * 4 * (samples / 160 + 4 * len(records))


def test_samples_that_sixteen_bits_cannot_hold(tmp_path, folder, simd_level):
    values = [1.0, -1.0, -0.0, 2.0**-16, 32767 / 32768, 1e30, 65537.0, -1.5]
    records = [{"path": str(tmp_path / f"{number}.wav")} for number in range(len(values))]
    for record, value in zip(records, values, strict=True):
        soundfile.write(record["path"], np.r_[np.zeros(5000), value], 16000, "FLOAT")
    expected = [item["audio"] for item in dataset_of(records, cache=folder)]
    for item, audio in zip(dataset_of(records, cache=folder), expected, strict=True):
        assert torch.equal(item["audio"].view(torch.int32), audio.view(torch.int32))


@pytest.mark.parametrize("preset", ["nemo", "kaldi", "whisper", "power"])
def test_float16_rounds_as_torch_does_in_every_epoch(records, folder, preset, simd_level):
    # The powers reach far down into float16's subnormal numbers.
    features = fastio.Features(sample_rate=16000, n_mels=20, scale=0.01)
    features = features if preset == "power" else preset
    expected, _ = epoch(dataset_of(records, features=features))
    for batch in expected:
        batch["features"] = batch["features"].half().float()
    dataset = dataset_of(records, features=features, cache=fastio.Cache(folder, float16=True))
    assert_same_batches(epoch(dataset)[0], expected)
    assert_same_batches(epoch(dataset)[0], expected)


def test_values_beyond_float16_are_kept_exactly(records, folder):
    loud = fastio.Features(sample_rate=16000, n_mels=20, scale=32768)
    assert_cache_changes_nothing(records, fastio.Cache(folder, float16=True), features=loud)


def test_checksums_are_crc32c(simd_level):
    def by_bits(data):
        crc = 0xFFFFFFFF
        for byte in data:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
        return crc ^ 0xFFFFFFFF

    assert _core.crc32c(b"123456789") == 0xE3069283
    data = np.random.default_rng(0).bytes(13_000)
    for size in [0, 1, 7, 8, 9, 6143, 6144, 6145, 13_000]:
        assert _core.crc32c(data[:size]) == by_bits(data[:size])
    assert _core.crc32c(data[99:], _core.crc32c(data[:99])) == _core.crc32c(data)


def test_a_changed_file_alone_is_computed_again(own_records, folder):
    epoch(dataset_of(own_records, features="nemo", cache=folder))
    path = own_records[3]["path"]
    samples, rate = soundfile.read(path)
    soundfile.write(path, samples[::-1], rate)  # The same size.
    batches, counts = epoch(dataset_of(own_records, features="nemo", cache=folder))
    assert counts == (11, 1)
    assert_same_batches(batches, epoch(dataset_of(own_records, features="nemo"))[0])


def test_only_settings_that_change_values_change_the_store(records, folder):
    nemo = fastio.Features.preset("nemo", fmax=7000)
    epoch(dataset_of(records, features=nemo, cache=folder))
    for changes, hits in [
        ({"fmax": 7001}, 0),
        ({"preemphasis": 0.5}, 0),
        ({"sample_rate": 22050}, 0),
        ({"fmax": 7000.0, "pad_value": -3, "pad_to_multiple": 7}, 24),
    ]:
        features = {"renamed": nemo.replace(**changes)}
        batches, counts = epoch(dataset_of(records[::-1], features=features, cache=folder))
        assert counts[0] == hits
        assert_same_batches(batches, epoch(dataset_of(records[::-1], features=features))[0])


def test_changed_text_is_served_with_cached_audio(records, folder):
    options = {"features": "nemo", "tokenizer": fastio.Characters()}
    epoch(dataset_of(records, cache=folder, **options))
    edited = [{**record, "text": "new " + record["text"]} for record in records]
    batches, counts = epoch(dataset_of(edited, cache=folder, **options))
    assert counts == (24, 0)
    assert_same_batches(batches, epoch(dataset_of(edited, **options))[0])


def test_sources_are_checked_on_opening_only(own_records, folder):
    unchecked = fastio.Cache(folder, check_sources=False)
    expected, _ = epoch(dataset_of(own_records, features="nemo", cache=unchecked))
    dataset = dataset_of(own_records, features="nemo", cache=folder)
    for record in own_records:
        os.remove(record["path"])
    assert_same_batches(epoch(dataset)[0], expected)
    with pytest.warns(FastioWarning, match="the audio is not at"):
        corpus = fastio.Corpus.from_records(own_records)
    dataset = fastio.SpeechDataset(corpus, features="nemo", cache=unchecked)
    assert_same_batches(epoch(dataset)[0], expected)
    with pytest.raises(AudioError, match=r"clip0-0\.wav"):
        fastio.SpeechDataset(corpus, features="nemo", cache=folder)[0]


def test_embedded_audio_is_keyed_by_content(own_records, folder):
    import datasets

    def corpus(records):
        cells = [{"bytes": np.fromfile(r["path"], "u1").tobytes(), "path": None} for r in records]
        return fastio.Corpus(datasets.Dataset.from_dict({"audio": cells}))

    epoch(fastio.SpeechDataset(corpus(own_records), cache=folder))
    own_records[0], own_records[1] = own_records[1], own_records[0]
    batches, counts = epoch(fastio.SpeechDataset(corpus(own_records), cache=folder))
    assert counts == (10, 2)
    assert_same_batches(batches, epoch(fastio.SpeechDataset(corpus(own_records)))[0])


def test_bad_rows_are_skipped_and_no_row_is_stored_twice(own_records, folder):
    soundfile.write(own_records[2]["path"], np.r_[np.zeros(4000), np.nan], 16000, "FLOAT")
    options = {"features": "nemo", "on_error": "skip"}
    expected, _ = epoch(dataset_of(own_records, **options))
    dataset = dataset_of(own_records, cache=folder, **options)
    for counts in [(0, 11), (11, 0)]:
        batches, found = epoch(dataset)
        assert found == counts
        assert_same_batches(batches, expected)
    assert shard_bytes(folder) == sum(320 * batch["features_lens"].sum() for batch in expected)


@pytest.mark.parametrize("cache", ["folder", "memory"])
def test_forked_workers_of_a_stock_loader_fill_it_for_everyone(records, folder, cache):
    dataset = dataset_of(records, features="nemo", cache=folder if cache == "folder" else cache)
    dataset[0]  # The workers inherit a shard that is being written.
    ours = fastio.Loader(dataset, batch_size=5)
    stock = DataLoader(
        dataset,
        batch_sampler=ours.batch_sampler,
        collate_fn=ours.collate_fn,
        num_workers=2,
        multiprocessing_context="fork",
    )
    expected, _ = epoch(dataset_of(records, features="nemo"))
    assert_same_batches(stock, expected)
    assert_same_batches(stock, expected)
    assert_same_batches(ours, expected)
    assert ours.stats()["cache_misses"] == 0
    assert ours.stats()["stage_seconds"]["read"] > 0 == ours.stats()["stage_seconds"]["decode"]


def test_ranks_see_each_others_rows(records, folder):
    ranks = [dataset_of(records, features="nemo", cache=folder) for _ in range(2)]
    for rank, dataset in enumerate(ranks):
        assert epoch(dataset, rank=rank, world_size=2)[1][0] == 0
    assert [epoch(dataset)[1] for dataset in ranks] == [(24, 0), (24, 0)]


def test_a_pickled_dataset_finds_its_cache(records, folder):
    dataset = dataset_of(records, features="nemo", cache=folder)
    expected, _ = epoch(dataset)
    batches, counts = epoch(pickle.loads(pickle.dumps(dataset)))
    assert counts == (24, 0)
    assert_same_batches(batches, expected)


def test_memory_stops_at_its_cap(records):
    dataset = dataset_of(records, features="nemo", cache=fastio.Cache("memory", max_bytes=200_000))
    with pytest.warns(FastioWarning, match="max_bytes=200000"):
        expected, _ = epoch(dataset)
    batches, (hits, _) = epoch(dataset)
    assert_same_batches(batches, expected)
    sizes = 320 * torch.cat([batch["features_lens"] for batch in batches])
    assert sizes[:hits].sum() <= 200_000 < (sizes[: hits + 1] + 256).sum()


def test_read_ahead_gives_the_same_batches_and_errors(own_records):
    records = [*own_records, {**own_records[0], "offset": 0.05, "duration": 0.1}]
    os.remove(own_records[4]["path"])
    plain, ahead = (dataset_of(records, on_error="skip", read_ahead=count) for count in (0, 8))
    assert_same_batches(epoch(ahead)[0], epoch(plain)[0])
    assert ahead.skipped_rows == plain.skipped_rows != {}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda folder: True, "a folder or 'memory'"),
        (lambda folder: "s3://bucket/cache", "local or mounted"),
        (lambda folder: fastio.Cache(folder, store="all"), "store must be"),
        (lambda folder: fastio.Cache(folder, max_bytes=1 << 30), "max_bytes caps"),
        (lambda folder: fastio.Cache("memory", max_bytes=0), "max_bytes must"),
        (lambda folder: fastio.Cache(folder, float16=True), "keeps only audio"),
        (lambda folder: fastio.Cache(folder, store="features"), "keeps only audio"),
    ],
)
def test_bad_options(records, folder, make, message):
    with pytest.raises(SettingError, match=message):
        dataset_of(records, cache=make(folder))


def test_folders_that_cannot_be_used(records, folder):
    folder.write_text("a file")
    with pytest.raises(CacheError, match="cannot write"):
        dataset_of(records, cache=folder)
    folder.unlink()
    folder.mkdir()
    for content, message in [
        ("my notes", "fastio did not write it"),
        ('{"format": "fastio-cache", "version": 2}', "upgrade fastio"),
    ]:
        (folder / "fastio-cache").write_text(content)
        with pytest.raises(CacheError, match=message):
            dataset_of(records, cache=folder)
        assert [path.read_text() for path in folder.iterdir()] == [content]
