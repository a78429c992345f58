import os

import av
import numpy as np
import pytest
import soundfile
import torch
from scipy.signal import find_peaks
from torch.utils.data import ConcatDataset, Subset

import fastio
from fastio import augment
from fastio.errors import SettingError
from tests.augment.helpers import items_of
from tests.loading.helpers import assert_same_batches, dataset_of, write_clips

SECONDS, CROP = 20, 4096
# Each with its rate, and how far a crop may be from the whole decode. Formats that are not
# libsndfile's have FFmpeg's codec in place of a subtype.
FORMATS = {
    "wav": (48000, "PCM_24", 0),
    "flac": (44100, None, 0),
    "aiff": (22050, None, 0),
    "caf": (44100, "ALAC_16", 0),
    "w64": (35467, None, 1e-4),
    "mp3": (44100, None, 1e-5),
    "ogg": (44100, None, 0),
    "opus": (48000, "libopus", 1e-4),
    "webm": (48000, "libopus", 1e-4),
    "m4a": (44100, "aac", 1e-4),
}


def write_long(path, rate, subtype):
    random = np.random.default_rng(0)
    samples = random.uniform(-0.3, 0.3, (SECONDS * rate, 2)).astype(np.float32)
    if subtype not in ("libopus", "aac"):
        with soundfile.SoundFile(path, "w", rate, 2, subtype) as file:
            for second in np.split(samples, SECONDS):
                file.write(second)
        return
    with av.open(str(path), "w") as container:
        # A decoder draws other noise for the bands that AAC replaces with it.
        options = {"aac_pns": "0"} if subtype == "aac" else {}
        stream = container.add_stream(subtype, rate, options, layout="stereo")
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", "stereo")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])


@pytest.fixture(scope="module")
def long_records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    for suffix, (rate, subtype, _) in FORMATS.items():
        write_long(folder / f"a.{suffix}", rate, subtype)
    return {suffix: {"path": str(folder / f"a.{suffix}")} for suffix in FORMATS}


def bytes_read():
    with open("/proc/self/io") as counts:
        return int(counts.readline().split()[1])


def assert_crops_of(wholes, crops, rate, tolerance=0, *, key="audio", offset=0):
    for whole, crop in zip(wholes, crops, strict=True):
        first = round((crop["start_seconds"] - offset) / crop["speed"] * rate)
        expected = whole[key][first : first + len(crop[key])]
        torch.testing.assert_close(crop[key], expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("resampler", ["soxr", "torchaudio"])
@pytest.mark.parametrize("suffix", FORMATS)
def test_a_crop_is_that_part_of_the_whole(long_records, suffix, resampler):
    options = {"sample_rate": 16000, "resampler": resampler}
    for span in ({}, {"offset": 3.3, "duration": 0.3}):
        record = {**long_records[suffix], **span}
        whole = dataset_of([record], **options)[0]
        crops = items_of(dataset_of([record] * 6, segment_samples=CROP, origin=True, **options))
        assert len({crop["start_seconds"] for crop in crops}) == 6
        assert_crops_of([whole] * 6, crops, 16000, FORMATS[suffix][2], offset=span.get("offset", 0))


# Of the others, a short file is mostly read to count its packets.
@pytest.mark.parametrize("suffix", sorted(FORMATS.keys() - {"mp3", "ogg", "opus", "webm", "m4a"}))
@pytest.mark.parametrize(
    "options",
    [
        {"sample_rate": 24000},
        {"features": "f5"},
        {"audio": {"audio": 24000, "low": 16000}},
        {"sample_rate": 24000, "augment": [augment.Speed(factors=[0.9]), augment.Gain()]},
    ],
)
def test_a_crop_reads_little_of_its_file(long_records, suffix, options):
    dataset = dataset_of([long_records[suffix]], segment_samples=3072, **options)
    dataset[0]
    before = bytes_read()
    dataset[0]
    assert bytes_read() - before < os.path.getsize(long_records[suffix]["path"]) / 2


@pytest.mark.parametrize("factor", [0.9, 1.1, 1.037])
def test_a_crop_follows_speed(records, factor):
    options = {"sample_rate": 16000, "augment": augment.Speed(factors=[factor]), "origin": True}
    wholes = items_of(dataset_of(records, **options))
    crops = items_of(dataset_of(records, segment_samples=CROP, **options))
    assert [crop["speed"] for crop in crops] == pytest.approx([factor] * len(records))
    assert_crops_of(wholes, crops, 16000, 1e-4 * (factor == 1.037))


def test_crops_at_several_rates_start_together(records):
    options = {"audio": {"audio": 24000, "low": 16000}}
    wholes = items_of(dataset_of(records, **options))
    crops = items_of(dataset_of(records, segment_samples=3000, origin=True, **options))
    assert_crops_of(wholes, crops, 24000)
    assert_crops_of(wholes, crops, 16000, key="low")


def test_a_crop_of_joined_clips_spans_their_seams(records):
    corpus = fastio.Corpus.from_records(records).joined(5)
    options = {"sample_rate": 16000, "segment_samples": 20000}
    # A transform of the whole clip makes the cut come after it.
    unchanged = [augment.Speed(factors=[1.0]), augment.Gain(db=0), augment.Speed(factors=[1.0])]
    expected = fastio.SpeechDataset(corpus, augment=unchanged, **options)
    for epoch in range(3):
        ours = items_of(fastio.SpeechDataset(corpus, **options), epoch=epoch)
        assert_same_batches(ours, items_of(expected, epoch=epoch))
    with pytest.raises(SettingError, match="no one start"):
        fastio.SpeechDataset(corpus, origin=True, **options)


@pytest.mark.parametrize("suffix", ["aiff", "wav"])  # Stored as float32, and at its own rate.
@pytest.mark.parametrize("channel", [0, None])
def test_a_warm_cache_is_read_in_part_and_still_checked(long_records, tmp_path, suffix, channel):
    record = {**long_records[suffix], "channel": channel}
    options = {"sample_rate": 22050, "segment_samples": CROP}
    plain, dataset = (
        dataset_of([record], **options),
        dataset_of([record], cache=tmp_path, **options),
    )
    for epoch in range(4):
        before = bytes_read()
        items = items_of(dataset, epoch=epoch)
        assert epoch < 2 or bytes_read() - before < 60_000
        assert_same_batches(items, items_of(plain, epoch=epoch))
    [shard] = tmp_path.rglob("*.shard")
    with open(shard, "r+b") as file:
        file.seek(100)
        file.write(bytes(shard.stat().st_size - 100))
    with pytest.warns(fastio.errors.FastioWarning, match="checksum"):
        assert_same_batches(items_of(dataset), items_of(plain))


def test_origin_counts_in_the_recording_after_trimming(tmp_path):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 48000).astype(np.float32)
    samples[:24000] = 0
    soundfile.write(tmp_path / "a.wav", samples, 16000, "FLOAT")
    record = {"path": str(tmp_path / "a.wav"), "offset": 0.5, "duration": 2.5}
    options = {"augment": augment.TrimSilence(), "origin": True, "segment_samples": 800}
    crops = items_of(dataset_of([record] * 5, **options))
    assert_crops_of([{"audio": torch.from_numpy(samples)}] * 5, crops, 16000)


def test_origin_has_its_keys_and_types_in_every_batch(records):
    dataset = dataset_of(records, origin=True, features="hifigan")
    for options in ({}, {"backend": "torch", "device": "cpu"}):
        [batch] = fastio.Loader(Subset(dataset, [3, 1]), 2, **options)
        by_items = fastio.collate([dataset[3], dataset[1]])
        for key, value in {"start_seconds": 0.0, "speed": 1.0, "member": 0}.items():
            assert batch[key].tolist() == by_items[key].tolist() == [value] * 2
            assert batch[key].dtype == by_items[key].dtype
    with pytest.raises(SettingError, match="two values for 'speed'"):
        dataset_of([{**records[0], "speed": 2}], origin=True, extra="speed")
    with pytest.raises(SettingError, match="same outputs"):
        list(fastio.Loader(ConcatDataset([dataset, dataset_of(records, features="hifigan")]), 2))


def test_origin_is_refused_where_it_is_not_kept(records, tmp_path):
    corpus, folder = fastio.Corpus.from_records([{**records[0], "offset": 0.1}]), tmp_path / "a"
    with pytest.raises(SettingError, match="never stored"):
        fastio.precompute(corpus, folder, origin=True)
    with pytest.raises(SettingError, match="never stored"):
        fastio.cached(fastio.SpeechDataset(corpus, origin=True), tmp_path / "b", key="one")
    fastio.precompute(corpus, folder)
    for source in (folder, fastio.Corpus(folder) + corpus):
        with pytest.raises(SettingError, match="as its cache="):
            fastio.SpeechDataset(source, origin=True)
    assert fastio.SpeechDataset(corpus, origin=True, cache=folder)[0]["start_seconds"] == 0.1


@pytest.mark.parametrize("cache", [None, "memory"])
def test_a_short_clip_is_repeated(tmp_path, cache):
    records = write_clips(tmp_path, 3, seconds=(0.01, 0.2)) + write_clips(
        tmp_path, 1, seconds=(1, 1), seed=1
    )
    options = {"segment_samples": 8192, "cache": cache, "sample_rate": 24000}
    dataset = dataset_of(records, segment_fill="repeat", augment=augment.Dither(), **options)
    wholes = items_of(dataset_of(records, sample_rate=24000))
    for _ in range(2):
        *short, long = items_of(dataset)
        for whole, item in zip(wholes, short, strict=False):
            error = item["audio"].numpy() - np.resize(whole["audio"], 8192)
            assert np.std(error[-2000:]) == pytest.approx(1e-5, rel=0.2)
        assert torch.equal(
            long["audio"],
            items_of(dataset_of(records, augment=augment.Dither(), **options))[-1]["audio"],
        )
    for wrong in ({"segment_fill": "repeat"}, {"segment_fill": "wrap", "segment_samples": 8}):
        with pytest.raises(SettingError, match="segment_fill"):
            dataset_of(records, **wrong)


@pytest.mark.parametrize("rates", [(16000, 24000), (48000, 16000), (22050, 16000), (8000, 44100)])
@pytest.mark.parametrize("samples", [401, 443])
def test_repeats_keep_time_at_every_rate(tmp_path, rates, samples):
    pulse = np.exp(-(((np.arange(samples) - 200) / 20) ** 2))
    soundfile.write(tmp_path / "a.wav", pulse, 22050, "FLOAT")
    audio = dict(zip(("first", "second"), rates, strict=True))
    options = {"audio": audio, "segment_samples": 2 * rates[0], "segment_fill": "repeat"}
    item = dataset_of([{"path": str(tmp_path / "a.wav")}], **options)[0]
    first, second = (find_peaks(item[key], 0.5)[0][:90] / rate for key, rate in audio.items())
    assert len(first) == 90
    np.testing.assert_allclose(first, second, atol=1.5 / min(rates))
