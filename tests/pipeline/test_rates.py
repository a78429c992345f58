"""Outputs at several sample rates."""

import pickle

import librosa
import numpy as np
import pytest
import torch

import fastio
from fastio import augment
from fastio.errors import SettingError
from tests.augment.helpers import items_of, read, write
from tests.cache.helpers import epoch, kinds_in, precompute
from tests.loading.helpers import assert_same_batches, dataset_of, write_clips

HIGH = {"features": {"mel": "vocos"}, "audio": {"audio": 24000}}
LOW = {"features": {"fbank": "kaldi"}, "audio": {"audio_16k": 16000}}
BOTH = {name: HIGH[name] | LOW[name] for name in HIGH}


def assert_equals_each_rate_alone(records, **options):
    both = epoch(dataset_of(records, **BOTH, **options), seed=3)[0]
    alone = [epoch(dataset_of(records, **each, **options), seed=3)[0] for each in (HIGH, LOW)]
    assert_same_batches(both, [high | low for high, low in zip(*alone, strict=True)])


@pytest.mark.parametrize(
    ("suffix", "rate"),
    [
        ("flac", 24000),
        ("wav", 44100),
        ("wav", 11127),
        ("mp3", 24000),
        ("mp3", 48000),
        ("aiff", 24000),
    ],
)
def test_each_output_equals_that_of_a_dataset_with_only_its_rate(tmp_path, suffix, rate):
    records = write_clips(tmp_path, 4, rate=rate, suffix=suffix)
    assert_equals_each_rate_alone([*records[1:], {**records[0], "offset": 0.05, "duration": 0.1}])


def test_waveforms_are_librosas(records):
    for item, record in zip(
        items_of(dataset_of(records, **BOTH, resampler="soxr")), records, strict=True
    ):
        for key, rate in BOTH["audio"].items():
            expected = librosa.resample(read(record), orig_sr=22050, target_sr=rate)
            np.testing.assert_allclose(item[key], expected, atol=1e-5)


def test_augmentation_makes_the_same_choices_at_every_rate(records, sounds):
    transforms = [augment.Speed(), augment.Reverb(sounds, p=0.5), augment.Noise(sounds, p=0.5)]
    transforms.append(augment.Gain())
    assert_equals_each_rate_alone(records, augment=transforms)
    for item in items_of(dataset_of(records, **BOTH, augment=transforms)):
        assert item["audio_lens"] / 24000 == pytest.approx(item["audio_16k_lens"] / 16000, abs=3e-4)


def test_segments_cover_the_same_time_and_start_on_a_frame_of_every_output(tmp_path):
    # Each sample tells its time.
    records = [write(tmp_path / "ramp.wav", np.arange(4 * 48000) / 48000 / 4, 48000)] * 20
    items = items_of(dataset_of(records, **BOTH, resampler="soxr", segment_samples=7680))
    starts = set()
    for item in items:
        assert (item["audio_lens"], item["audio_16k_lens"]) == (7680, 5120)
        high, low = (4 * item[key][at].item() for key, at in (("audio", 3000), ("audio_16k", 2000)))
        assert high == pytest.approx(low, abs=1e-5)
        starts.add(start := round(high * 24000) - 3000)
        assert start % 256 == 0 and start * 2 / 3 % 160 == 0
    assert len(starts) > 5


@pytest.mark.parametrize("where", ["memory", "folder", "precomputed"])
def test_caches_serve_every_rate(records, tmp_path, where):
    expected, _ = epoch(dataset_of(records, **BOTH))
    if where == "precomputed":
        precompute(records, tmp_path, **BOTH)
        dataset = fastio.SpeechDataset(tmp_path)
        np.testing.assert_allclose(
            dataset.corpus.durations, [len(read(r)) / 22050 for r in records], atol=1e-4
        )
        assert kinds_in(tmp_path)[:4] == ["audio", "audio", "features", "features"]
    else:
        dataset = dataset_of(records, **BOTH, cache="memory" if where == "memory" else tmp_path)
        assert_same_batches(epoch(dataset)[0], expected)
    batches, counts = epoch(dataset)
    assert counts == (12, 0)
    assert_same_batches(batches, expected)
    assert_same_batches(epoch(pickle.loads(pickle.dumps(dataset)))[0], expected)


def test_a_cache_of_one_rate_gains_the_other(records, tmp_path):
    epoch(dataset_of(records, **LOW, cache=tmp_path))
    batches, counts = epoch(dataset_of(records, **BOTH, cache=tmp_path))
    assert counts == (0, 12)
    assert_same_batches(batches, epoch(dataset_of(records, **BOTH))[0])


def test_widths_are_rounded_to_the_same_time_at_every_rate(records):
    options = {"pad_to_seconds": 2, "feature_dtype": torch.bfloat16}
    [batch] = fastio.Loader(dataset_of(records, **BOTH), 12, **options)
    assert (batch["audio"].shape[1], batch["audio_16k"].shape[1]) == (48000, 32000)
    assert batch["mel"].dtype == batch["fbank"].dtype == torch.bfloat16


def test_a_clip_must_suit_every_rate(tmp_path):
    short = write(tmp_path / "short.wav", np.zeros(560), 24000)
    with pytest.raises(fastio.FastioError, match=r"short\.wav.*too short"):
        dataset_of([short], **BOTH)[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({**BOTH, "segment_samples": 8192}, "multiple of 3"),
        ({**BOTH, "audio": True}, "say which the waveform has"),
        ({**BOTH, "sample_rate": 8000}, "rate of no output"),
        ({"audio": {"audio": 0}}, "whole number"),
        ({"audio": "yes"}, "dict of keys and rates"),
    ],
)
def test_unclear_settings_are_refused(records, options, cause):
    with pytest.raises(SettingError, match=cause):
        dataset_of(records, **options)


def test_a_device_back_end_takes_one_rate(records):
    with pytest.raises(SettingError, match="several rates"):
        fastio.Loader(dataset_of(records, **BOTH), backend="torch")


@pytest.mark.parametrize(
    "stored",
    [{"audio": {"low": 16000, "audio": 22050}}, {"features": "kaldi", "audio": {"a": 22050}}],
)
def test_a_precomputed_folder_gives_other_readers_its_highest_rate(records, tmp_path, stored):
    precompute(records[:6], tmp_path, **stored)
    both = fastio.Corpus(tmp_path) + fastio.Corpus.from_records(records[6:])
    for item, record in zip(fastio.SpeechDataset(both, sample_rate=22050), records, strict=True):
        assert np.array_equal(item["audio"], read(record))
